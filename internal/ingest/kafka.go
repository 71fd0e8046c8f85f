package ingest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"nxwriter/internal/kafka"
)

// recordOverheadBytes covers the framing of a record and of its batch.
const recordOverheadBytes = 512

// Kafka is a Broker. Its producers are idempotent and wait for all replicas.
type Kafka struct {
	Config kafka.Config
	// BatchDelay is how long a message may wait for others to share its request.
	BatchDelay time.Duration
	Log        zerolog.Logger
}

// CountPartitions waits for a topic to exist. A broker that creates topics on first use does so.
func (k Kafka) CountPartitions(ctx context.Context, topic string) (partitionCount int, err error) {
	client, err := k.Config.Client(kgo.RequestRetries(0)) // RetryRequest retries, and keeps the cause
	if err != nil {
		return 0, err
	}
	defer client.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &topic}}, true
	err = RetryRequest(ctx, k.Log, topic, func() error {
		response, err := request.RequestWith(ctx, client)
		if err != nil {
			return fmt.Errorf("request metadata from %s: %w", strings.Join(k.Config.Brokers, ","), err)
		}
		for _, metadata := range response.Topics {
			partitionCount, err = len(metadata.Partitions), kerr.ErrorForCode(metadata.ErrorCode)
		}
		if err == nil && partitionCount == 0 || errors.Is(err, kerr.UnknownTopicOrPartition) {
			return errors.New("the topic does not exist")
		}
		return err
	}, kafka.IsNonRetriable)
	return partitionCount, err
}

// NewProducer creates a separate client for the route.
func (k Kafka) NewProducer(_ context.Context, route Route) (Producer, error) {
	options := []kgo.Opt{
		kgo.ProducerLinger(k.BatchDelay),
		kgo.ProducerBatchMaxBytes(int32(route.MaxBytes + len(route.Key) + len(route.Topic) + recordOverheadBytes)),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.UnknownTopicRetries(-1),
		kgo.AlwaysRetryEOF(), // a broker that is shutting down closes connections as one that requires TLS does
	}
	if route.Partition != PartitionByKey {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	client, err := k.Config.Client(options...)
	if err != nil {
		return nil, err
	}
	return kafkaProducer{client, route}, nil
}

type kafkaProducer struct {
	*kgo.Client
	route Route
}

func (p kafkaProducer) Send(ctx context.Context, m Message, done func(error)) {
	record := &kgo.Record{Topic: p.route.Topic, Partition: int32(p.route.Partition), Key: []byte(p.route.Key), Value: m.Value}
	for _, key := range slices.Sorted(maps.Keys(m.Headers)) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: key, Value: []byte(m.Headers[key])})
	}
	p.Produce(ctx, record, func(_ *kgo.Record, err error) {
		if errors.Is(err, kerr.MessageTooLarge) {
			err = fmt.Errorf("the broker's message size limit is below --max-bytes: %w", err)
		}
		done(err)
	})
}
