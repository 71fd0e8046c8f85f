// Package embedded runs a Kafka broker inside the process, for the
// demo and for a service started without brokers. It keeps records in memory.
package embedded

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"nxwriter/internal/kafka"
)

const (
	retainedBytes     = 256 << 20 // for each partition
	retentionInterval = time.Second
)

// Broker is a one-node cluster on loopback.
type Broker struct {
	Addr string // host:port

	cluster       *kfake.Cluster
	closing       chan struct{}
	closeOnce     sync.Once
	retentionLoop sync.WaitGroup
}

// Start listens on a free port. The topics get one partition each, as do
// those that producers ask to have created. A partition keeps its newest 256 MiB.
func Start(topics ...string) (*Broker, error) { return start(retainedBytes, topics) }

func start(retentionBytes int, topics []string) (*Broker, error) {
	cluster, err := kfake.NewCluster(
		kfake.NumBrokers(1),
		kfake.AllowAutoTopicCreation(),
		kfake.DefaultNumPartitions(1),
		kfake.SeedTopics(1, topics...),
		kfake.BrokerConfigs(map[string]string{
			"message.max.bytes":   strconv.Itoa(kafka.MaxRecordBytes),
			"log.retention.bytes": strconv.Itoa(retentionBytes),
			"log.retention.ms":    "-1", // records may be dated in the past
		}),
	)
	if err != nil {
		return nil, fmt.Errorf("start the embedded broker: %w", err)
	}
	b := &Broker{Addr: cluster.ListenAddrs()[0], cluster: cluster, closing: make(chan struct{})}
	b.retentionLoop.Go(b.applyRetention)
	return b, nil
}

// applyRetention is needed because kfake applies a broker-wide retention only when asked.
func (b *Broker) applyRetention() {
	for {
		select {
		case <-b.closing:
			return
		case <-time.After(retentionInterval):
			b.cluster.ApplyRetention()
		}
	}
}

// Close stops the broker and drops its records.
func (b *Broker) Close() {
	b.closeOnce.Do(func() {
		close(b.closing)
		b.retentionLoop.Wait()
		b.cluster.Close()
	})
}
