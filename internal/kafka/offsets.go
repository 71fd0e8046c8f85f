package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxTimestampMs keeps a timestamp within int64 when it is converted to ns.
const maxTimestampMs = 1 << 43

func toTimestampNs(timestampMs int64) int64 { return min(max(timestampMs, 0), maxTimestampMs) * 1e6 }

// offsetQuery holds the fields of a ListOffsets request that select an offset.
type offsetQuery struct {
	timestampMs    int64
	replicaID      int32
	isolationLevel int8
}

var (
	highWatermarkQuery = offsetQuery{timestampMs: -1, replicaID: -1}
	lastStableQuery    = offsetQuery{timestampMs: -1, replicaID: -1, isolationLevel: 1}
	logStartQuery      = offsetQuery{timestampMs: -2, replicaID: -1}
	logEndQuery        = offsetQuery{timestampMs: -1, replicaID: -2} // Kafka's debugging replica id
)

// ListEndOffsets returns each partition's high watermark.
func (c *Cluster) ListEndOffsets(ctx context.Context, partitions []Partition) (map[Partition]int64, error) {
	return c.listOffsets(ctx, partitions, highWatermarkQuery, nil)
}

// ListStableOffsets returns each partition's last stable offset, which is below
// the high watermark while a transaction is open.
func (c *Cluster) ListStableOffsets(ctx context.Context, partitions []Partition) (map[Partition]int64, error) {
	return c.listOffsets(ctx, partitions, lastStableQuery, nil)
}

// ListLogEndOffsets returns each leader's log end offset, which is above the
// high watermark while records await replication.
func (c *Cluster) ListLogEndOffsets(ctx context.Context, partitions []Partition) (map[Partition]int64, error) {
	return c.listOffsets(ctx, partitions, logEndQuery, nil)
}

// SeekResult locates a timestamp in a partition.
type SeekResult struct {
	LogStartOffset int64
	Offset         int64 // of the first record at or after the timestamp, or HighWatermark
	TimestampNs    int64 // of that record, or 0
	HighWatermark  int64
	// LeaderEpoch is valid for a Position at or before Offset.
	LeaderEpoch int32
}

// SeekTime locates timestampNs in each partition.
func (c *Cluster) SeekTime(ctx context.Context, partitions []Partition, timestampNs int64) (map[Partition]SeekResult, error) {
	// The high watermarks come first, or records that arrive between the requests would be skipped.
	atEnd, atTime := map[Partition]listedOffset{}, map[Partition]listedOffset{}
	highWatermarks, err := c.listOffsets(ctx, partitions, highWatermarkQuery, atEnd)
	if err != nil {
		return nil, err
	}
	_, err = c.listOffsets(ctx, partitions, offsetQuery{timestampMs: max(0, timestampNs/1e6), replicaID: -1}, atTime)
	if err != nil {
		return nil, err
	}
	logStarts, err := c.listOffsets(ctx, partitions, logStartQuery, nil)
	if err != nil {
		return nil, err
	}
	results := make(map[Partition]SeekResult, len(partitions))
	for _, p := range partitions {
		seekResponse := atTime[p]
		if seekResponse.Offset < 0 {
			seekResponse = atEnd[p]
		}
		results[p] = SeekResult{logStarts[p], seekResponse.Offset, toTimestampNs(atTime[p].Timestamp), highWatermarks[p], seekResponse.LeaderEpoch}
		if seekResponse.Offset < logStarts[p] { // it was deleted between the requests
			results[p] = SeekResult{logStarts[p], logStarts[p], 0, max(highWatermarks[p], logStarts[p]), UnknownLeaderEpoch}
		}
	}
	return results, nil
}

type listedOffset = kmsg.ListOffsetsResponseTopicPartition

// listOffsets also stores each partition's whole response in details, unless that is nil.
func (c *Cluster) listOffsets(ctx context.Context, partitions []Partition, query offsetQuery, details map[Partition]listedOffset) (map[Partition]int64, error) {
	offsets := make(map[Partition]int64, len(partitions))
	if len(partitions) == 0 {
		return offsets, nil
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID, request.IsolationLevel = query.replicaID, query.isolationLevel
	topicIndexes := map[string]int{}
	for _, p := range partitions {
		index, isListed := topicIndexes[p.Topic]
		if !isListed {
			index, topicIndexes[p.Topic] = len(request.Topics), len(request.Topics)
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.Topic})
		}
		requestPartition := kmsg.NewListOffsetsRequestTopicPartition()
		requestPartition.Partition, requestPartition.Timestamp = p.ID, query.timestampMs
		request.Topics[index].Partitions = append(request.Topics[index].Partitions, requestPartition)
	}
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout)
	defer cancel()
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, err
	}
	for _, topic := range response.Topics {
		for _, responsePartition := range topic.Partitions {
			p := Partition{topic.Topic, responsePartition.Partition}
			if err := kerr.ErrorForCode(responsePartition.ErrorCode); err != nil {
				return nil, fmt.Errorf("%v: %w", p, err)
			}
			if offsets[p] = responsePartition.Offset; details != nil {
				details[p] = responsePartition
			}
		}
	}
	if len(offsets) < len(partitions) {
		return nil, errors.New("the ListOffsets response omits a requested partition")
	}
	return offsets, nil
}
