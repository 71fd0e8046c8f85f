package live

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/kafka"
)

// listOffsetsTimeout bounds one query of the topics' offsets.
const listOffsetsTimeout = 30 * time.Second

type topicPartition struct {
	topic     string
	partition int32
}

// consumer reads the committed records of all partitions of some topics, and
// passes them to a handler. It is not safe for concurrent use. After an error
// it must be replaced.
type consumer struct {
	client        *kgo.Client
	admin         *kadm.Client
	topics        []string
	nextOffsets   map[topicPartition]int64
	handleRecords func([]*kgo.Record) error
}

func checkTopicsExist(ctx context.Context, config kafka.Config, topics []string) error {
	client, err := config.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	details, err := kadm.NewClient(client).ListTopics(ctx, topics...)
	for _, topic := range details.Sorted() {
		if topic.Err != nil {
			return fmt.Errorf("topic %q: %w", topic.Topic, topic.Err)
		}
	}
	return err
}

// newConsumer positions a consumer at the first records whose Kafka time is at least startNs.
func newConsumer(ctx context.Context, config kafka.Config, topics []string, startNs int64, handleRecords func([]*kgo.Record) error) (*consumer, error) {
	// Control records are kept so that nextOffsets advances over the end of a transaction.
	client, err := config.Client(kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxWait(500*time.Millisecond), kgo.FetchMaxBytes(8<<20))
	if err != nil {
		return nil, err
	}
	c := &consumer{client, kadm.NewClient(client), topics, map[topicPartition]int64{}, handleRecords}
	// The end offsets are listed first: a record that arrives between the two queries must not be skipped.
	endOffsets, err := c.listOffsets(ctx, c.admin.ListCommittedOffsets)
	var startOffsets map[topicPartition]int64
	if err == nil {
		startOffsets, err = c.listOffsets(ctx, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
			return c.admin.ListOffsetsAfterMilli(ctx, max(0, startNs/1e6), topics...)
		})
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	for key, endOffset := range endOffsets {
		c.assignPartition(key, min(startOffsets[key], endOffset))
	}
	return c, nil
}

func (c *consumer) Close() { c.client.Close() }

func (c *consumer) assignPartition(key topicPartition, offset int64) {
	c.nextOffsets[key] = offset
	c.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{key.topic: {key.partition: kgo.NewOffset().At(offset)}})
}

func (c *consumer) listOffsets(ctx context.Context, list func(context.Context, ...string) (kadm.ListedOffsets, error)) (map[topicPartition]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, listOffsetsTimeout)
	defer cancel()
	listedOffsets, err := list(ctx, c.topics...)
	if err != nil {
		return nil, fmt.Errorf("list offsets of topics %q: %w", c.topics, err)
	}
	offsets := map[topicPartition]int64{}
	for topic, partitions := range listedOffsets {
		for partition, entry := range partitions {
			if entry.Err != nil {
				return nil, fmt.Errorf("topic %q: %w", topic, entry.Err)
			}
			offsets[topicPartition{topic, partition}] = entry.Offset
		}
	}
	return offsets, nil
}

// consumeWhile handles records while condition holds, for at most timeout.
func (c *consumer) consumeWhile(ctx context.Context, timeout time.Duration, condition func() bool) error {
	pollCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for pollCtx.Err() == nil && condition() {
		fetches := c.client.PollFetches(pollCtx)
		for _, failure := range fetches.Errors() {
			if !errors.Is(failure.Err, pollCtx.Err()) {
				return fmt.Errorf("fetch topic %q partition %d: %w", failure.Topic, failure.Partition, failure.Err)
			}
		}
		records := fetches.Records()
		for _, record := range records {
			c.nextOffsets[topicPartition{record.Topic, record.Partition}] = record.Offset + 1
		}
		if err := c.handleRecords(records); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// consumeToEnd handles the records that the topics hold now, including those
// of new partitions, and reports whether it finished within timeout.
func (c *consumer) consumeToEnd(ctx context.Context, timeout time.Duration) (finished bool, _ error) {
	// These are the high watermarks, so an open transaction delays the result instead of making samples late.
	endOffsets, err := c.listOffsets(ctx, c.admin.ListEndOffsets)
	if err != nil {
		return false, err
	}
	for key, endOffset := range endOffsets {
		if nextOffset, assigned := c.nextOffsets[key]; !assigned {
			c.assignPartition(key, 0)
		} else if endOffset < nextOffset {
			return false, fmt.Errorf("topic %q partition %d was truncated or recreated: end offset %d is below the consumed offset %d",
				key.topic, key.partition, endOffset, nextOffset)
		}
	}
	isBehind := func() bool {
		for key, endOffset := range endOffsets {
			if c.nextOffsets[key] < endOffset {
				return true
			}
		}
		return false
	}
	if err := c.consumeWhile(ctx, timeout, isBehind); err != nil || !isBehind() {
		return err == nil, err
	}
	// Records that were deleted before they were fetched never arrive.
	startOffsets, err := c.listOffsets(ctx, c.admin.ListStartOffsets)
	for key := range endOffsets {
		c.nextOffsets[key] = max(c.nextOffsets[key], startOffsets[key])
	}
	return !isBehind(), err
}
