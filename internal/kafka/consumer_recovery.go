package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// This file handles the cases in which a Consumer's position is not at a readable record.

// updateAssignment calls update unless the partition was reassigned after fetch, and reports whether it did.
func (c *Consumer) updateAssignment(fetch *Fetch, update func(*assignment)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	partitionState := c.assignments[fetch.Next.Partition]
	if partitionState == nil || partitionState.generation != fetch.Generation {
		return false
	}
	update(partitionState)
	return true
}

// recoverPosition turns a fetch.Err that invalidates the position into a Loss,
// and restarts the session at the next readable offset.
func (c *Consumer) recoverPosition(ctx context.Context, fetch *Fetch) {
	next, loss := fetch.Next, (*Loss)(nil)
	tooLarge, isTooLarge := errors.AsType[*kgo.ErrDecompressTooLarge](fetch.Err)
	dataLoss, isDataLoss := errors.AsType[*kgo.ErrDataLoss](fetch.Err)
	switch {
	case isTooLarge:
		next.Offset, next.LeaderEpoch = tooLarge.NextOffset, tooLarge.Epoch
		loss, fetch.Err = &Loss{LossOversized, tooLarge.Offset, tooLarge.NextOffset}, nil
	case isDataLoss || errors.Is(fetch.Err, kerr.OffsetOutOfRange) || errors.Is(fetch.Err, kerr.UnknownTopicID) || errors.Is(fetch.Err, kerr.InconsistentTopicID):
		validOffset := next.Offset
		if isDataLoss {
			validOffset = min(validOffset, dataLoss.ResetTo)
		}
		if next, loss, fetch.Err = c.cluster.findValidPosition(ctx, next, validOffset); loss == nil {
			SleepContext(ctx, RetryBackoff)
		}
	default:
		return
	}
	fetch.Next, fetch.Loss = next, loss
	c.updateAssignment(fetch, func(partitionState *assignment) {
		partitionState.advancePosition(next)
		partitionState.expectedOffset, c.needsRestart = 0, true
	})
}

// findValidPosition returns the position nearest to validOffset that the log has, and what lies between that and position.
func (c *Cluster) findValidPosition(ctx context.Context, position Position, validOffset int64) (Position, *Loss, error) {
	// The topic's id is read last, or the offsets of a topic that is recreated in between would look like a truncation.
	results, seekErr := c.SeekTime(ctx, []Partition{position.Partition}, 0)
	topics, err := c.DescribeTopics(ctx, position.Topic)
	topic := topics[position.Topic]
	if err = errors.Join(err, topic.Err); err != nil {
		return position, nil, err
	}
	if position.IsOtherTopic(topic.ID) {
		position.TopicID = topic.ID
		return position.WithOffset(0), &Loss{Kind: LossTopicRecreated}, nil
	}
	if seekErr != nil {
		return position, nil, seekErr
	}
	bounds := results[position.Partition]
	switch offset := max(min(validOffset, bounds.HighWatermark), bounds.LogStartOffset); {
	case validOffset < position.Offset || offset < position.Offset:
		return position.WithOffset(offset), &Loss{LossTruncated, min(offset, validOffset), position.Offset}, nil
	case offset > position.Offset:
		return position.WithOffset(offset), &Loss{LossDeleted, position.Offset, offset}, nil
	default:
		return position, nil, nil
	}
}

// checkCompaction sets fetch.Loss unless gap holds the records of an aborted transaction.
func (c *Consumer) checkCompaction(ctx context.Context, fetch *Fetch, gap Loss) {
	for ctx.Err() == nil {
		offset, err := c.cluster.FindNextRecord(ctx, fetch.Next.Partition, gap.FirstOffset)
		if err == nil && offset == gap.FirstOffset {
			return
		}
		if err == nil || IsNonRetriable(err) {
			break
		}
		SleepContext(ctx, RetryBackoff)
	}
	fetch.Loss = &gap
	c.updateAssignment(fetch, func(partitionState *assignment) { partitionState.isKnownCompacted = true })
}

// skipEmptyBatches advances one partition that has made no progress toward its
// expectedOffset, if the reason is that only empty batches follow.
func (c *Consumer) skipEmptyBatches(ctx context.Context) []Fetch {
	fetch, expectedOffset := c.findStalledPartition()
	if expectedOffset == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // other partitions wait meanwhile
	defer cancel()
	offset := fetch.Next.Offset
	for offset < expectedOffset {
		nextOffset, err := c.cluster.FindNextRecord(ctx, fetch.Next.Partition, offset)
		if err != nil || nextOffset == offset {
			break
		}
		offset = nextOffset
	}
	if offset < expectedOffset { // a record follows, which the session will deliver
		return nil
	}
	if c.options.CompactionSinceNs > 0 {
		fetch.Loss = &Loss{LossCompacted, fetch.Next.Offset, expectedOffset}
	}
	fetch.Next = fetch.Next.WithOffset(expectedOffset)
	if !c.updateAssignment(&fetch, func(partitionState *assignment) { partitionState.advancePosition(fetch.Next) }) {
		return nil
	}
	return []Fetch{fetch}
}

// findStalledPartition returns the position of a partition whose probe is due and its expectedOffset, or else 0.
func (c *Consumer) findStalledPartition() (Fetch, int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for _, partitionState := range c.assignments {
		if !partitionState.isPaused && partitionState.next.Offset < partitionState.expectedOffset && now.After(partitionState.probeAt) {
			partitionState.probeInterval = min(4*partitionState.probeInterval, time.Minute)
			partitionState.probeAt = now.Add(partitionState.probeInterval)
			return Fetch{Next: partitionState.next, Generation: partitionState.generation}, partitionState.expectedOffset
		}
	}
	return Fetch{}, 0
}
