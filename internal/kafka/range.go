package kafka

import (
	"context"
	"fmt"
)

// ReadRange calls handle for a partition's committed records from firstOffset
// up to, but not including, endOffset, until handle returns false. It skips
// lost records. It waits through open transactions, quotas and outages until
// ctx ends, and fails only on that or on a non-retriable error.
func (c *Cluster) ReadRange(ctx context.Context, p Partition, firstOffset, endOffset int64, handle func(Record) bool) error {
	if firstOffset >= endOffset {
		return nil
	}
	consumer := c.NewConsumer(ConsumerOptions{DisablePrefetch: true})
	defer consumer.Close()
	consumer.Assign(p.At(firstOffset))
	consumer.ExpectOffsets(map[Partition]int64{p: endOffset})
	for ctx.Err() == nil {
		for _, fetch := range consumer.Poll(ctx) {
			for _, record := range fetch.Records {
				if record.Offset >= endOffset || !handle(record) {
					return nil
				}
			}
			if loss := fetch.Loss; fetch.Next.Offset >= endOffset || loss != nil && (loss.Kind == LossTruncated || loss.Kind == LossTopicRecreated) {
				return nil
			}
			if IsNonRetriable(fetch.Err) {
				return fmt.Errorf("%v offset %d: %w", p, fetch.Next.Offset, fetch.Err)
			}
		}
	}
	return ctx.Err()
}

// ScanTopics calls handle for the records that topics hold now, from sinceNs up
// to each partition's last stable offset, until handle returns false.
func (c *Cluster) ScanTopics(ctx context.Context, sinceNs int64, topics []string, handle func(Partition, Record) bool) error {
	partitions, err := c.ListPartitions(ctx, topics...)
	if err != nil {
		return err
	}
	starts, err := c.SeekTime(ctx, partitions, sinceNs)
	if err != nil {
		return err
	}
	endOffsets, err := c.ListStableOffsets(ctx, partitions)
	for p, endOffset := range endOffsets {
		shouldContinue := true
		err := c.ReadRange(ctx, p, starts[p].Offset, endOffset, func(record Record) bool {
			shouldContinue = handle(p, record)
			return shouldContinue
		})
		if err != nil || !shouldContinue {
			return err
		}
	}
	return err
}
