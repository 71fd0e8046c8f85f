package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FindNextRecord returns the lowest offset from the given one on that may hold
// a record, including aborted records and transaction markers. A result above
// offset means that log compaction removed the records between.
//
// It sends a raw fetch request for one batch, because franz-go's consumer
// skips empty batches and aborted records without reporting their offsets.
func (c *Cluster) FindNextRecord(ctx context.Context, p Partition, offset int64) (int64, error) {
	responsePartition, err := c.fetchOneBatch(ctx, p, offset)
	if err != nil {
		return offset, fmt.Errorf("%v offset %d: %w", p, offset, err)
	}
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: offset, Topic: p.Topic, Partition: p.ID}
	processedFetch, nextOffset := kgo.ProcessFetchPartition(options, responsePartition, c.defaultDecompressor(), nil)
	if len(processedFetch.Records) > 0 {
		return processedFetch.Records[0].Offset, nil
	}
	if tooLarge, ok := errors.AsType[*kgo.ErrDecompressTooLarge](processedFetch.Err); ok {
		return max(offset, tooLarge.Offset), nil
	}
	return nextOffset, processedFetch.Err
}

func (c *Cluster) defaultDecompressor() kgo.Decompressor {
	return c.client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
}

func (c *Cluster) fetchOneBatch(ctx context.Context, p Partition, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	topics, err := c.DescribeTopics(ctx, p.Topic)
	if err != nil {
		return nil, err
	}
	topic := topics[p.Topic]
	index := slices.IndexFunc(topic.Partitions, func(partitionMetadata PartitionMetadata) bool { return partitionMetadata.Partition == p })
	if index < 0 {
		return nil, kerr.UnknownTopicOrPartition
	}
	requestPartition := kmsg.NewFetchRequestTopicPartition()
	requestPartition.Partition, requestPartition.CurrentLeaderEpoch = p.ID, topic.Partitions[index].LeaderEpoch
	requestPartition.FetchOffset, requestPartition.PartitionMaxBytes = offset, 1 // a broker returns the first batch whole
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.SessionEpoch, request.MaxBytes = -1, -1, 1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{requestPartition}}}

	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout)
	defer cancel()
	response, err := request.RequestWith(ctx, c.client.Broker(int(topic.Partitions[index].Leader)))
	if err != nil {
		return nil, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return nil, errors.Join(kerr.ErrorForCode(response.ErrorCode), kerr.ThrottlingQuotaExceeded)
	}
	return &response.Topics[0].Partitions[0], nil
}
