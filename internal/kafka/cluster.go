package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"uuid"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Cluster requests metadata and offsets, and creates Consumers. It is safe for concurrent use.
type Cluster struct {
	config         Config
	client         *kgo.Client
	requestTimeout time.Duration
	// brokerAddresses are those of the latest metadata, so that a new consumer
	// session can connect while the configured brokers are down.
	brokerAddresses atomic.Pointer[[]string]
}

// Connect creates a Cluster, which opens connections on first use. Each request
// for metadata or offsets fails after requestTimeout, or 10 s if that is 0.
func (c Config) Connect(requestTimeout time.Duration) (*Cluster, error) {
	client, err := c.Client(kgo.RetryTimeout(2*time.Second), kgo.MaxDecompressBatchBytes(largeBatchBytes))
	if err != nil {
		return nil, err
	}
	if requestTimeout == 0 {
		requestTimeout = 10 * time.Second
	}
	return &Cluster{config: c, client: client, requestTimeout: requestTimeout}, nil
}

// Close closes the connections. Consumers are closed separately.
func (c *Cluster) Close() { c.client.Close() }

func (c *Cluster) listSeedBrokers() []string {
	if addresses := c.brokerAddresses.Load(); addresses != nil {
		return slices.Concat(*addresses, c.config.Brokers)
	}
	return c.config.Brokers
}

// TopicMetadata is the brokers' description of a topic.
type TopicMetadata struct {
	ID         uuid.UUID
	Partitions []PartitionMetadata
	Err        error // why the topic cannot be read, such as kerr.UnknownTopicOrPartition
}

// PartitionMetadata is the brokers' description of a partition.
type PartitionMetadata struct {
	Partition
	Leader      int32 // broker id, or -1
	LeaderEpoch int32
}

// requestMetadata adds the named topics to request, and sends it with the request timeout.
func (c *Cluster) requestMetadata(ctx context.Context, request *kmsg.MetadataRequest, names []string) (*kmsg.MetadataResponse, error) {
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout)
	defer cancel()
	return request.RequestWith(ctx, c.client)
}

// DescribeTopics describes the named topics, or all but the internal ones if
// names is empty. It creates none.
func (c *Cluster) DescribeTopics(ctx context.Context, names ...string) (map[string]TopicMetadata, error) {
	response, err := c.requestMetadata(ctx, kmsg.NewPtrMetadataRequest(), names)
	if err != nil {
		return nil, err
	}
	addresses := make([]string, len(response.Brokers))
	for i, broker := range response.Brokers {
		addresses[i] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	c.brokerAddresses.Store(&addresses)
	topics := make(map[string]TopicMetadata, len(response.Topics))
	for _, responseTopic := range response.Topics {
		if responseTopic.Topic == nil || responseTopic.IsInternal && len(names) == 0 {
			continue
		}
		topic := TopicMetadata{ID: responseTopic.TopicID, Err: kerr.ErrorForCode(responseTopic.ErrorCode)}
		for _, p := range responseTopic.Partitions {
			topic.Partitions = append(topic.Partitions, PartitionMetadata{Partition{*responseTopic.Topic, p.Partition}, p.Leader, p.LeaderEpoch})
		}
		topics[*responseTopic.Topic] = topic
	}
	return topics, nil
}

// ErrUnreachable is the error of ListTopics for brokers that did not respond.
var ErrUnreachable = errors.New("cannot reach Kafka")

// ListTopics describes all topics, for a command that should fail after timeout if the brokers are unreachable.
func (c Config) ListTopics(ctx context.Context, timeout time.Duration) (map[string]TopicMetadata, error) {
	cluster, err := c.Connect(timeout)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	topics, err := cluster.DescribeTopics(ctx)
	if err != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("%w at %s: %v; check --brokers, and the SASL and TLS settings (-X)", ErrUnreachable, strings.Join(c.Brokers, ","), err)
	}
	return topics, ctx.Err()
}

// ListPartitions lists the partitions of topics that must all exist.
func (c *Cluster) ListPartitions(ctx context.Context, names ...string) ([]Partition, error) {
	topics, err := c.DescribeTopics(ctx, names...)
	var partitions []Partition
	for name, topic := range topics {
		if topic.Err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, topic.Err)
		}
		for _, p := range topic.Partitions {
			partitions = append(partitions, p.Partition)
		}
	}
	return partitions, err
}

// Retention is a topic's retention.ms and retention.bytes. Each is negative if unlimited.
type Retention struct {
	Time  time.Duration
	Bytes int64
}

// DescribeRetention reads a topic's retention limits. It needs the DescribeConfigs permission.
func (c *Cluster) DescribeRetention(ctx context.Context, topic string) (Retention, error) {
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout)
	defer cancel()
	resourceConfigs, err := kadm.NewClient(c.client).DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return Retention{}, err
	}
	resource, err := resourceConfigs.On(topic, nil)
	retention := Retention{Time: -1, Bytes: -1}
	for _, config := range resource.Configs {
		switch limit, _ := strconv.ParseInt(config.MaybeValue(), 10, 64); config.Key {
		case "retention.ms":
			retention.Time = time.Duration(min(limit, maxTimestampMs)) * time.Millisecond
		case "retention.bytes":
			retention.Bytes = limit
		}
	}
	return retention, errors.Join(err, resource.Err)
}
