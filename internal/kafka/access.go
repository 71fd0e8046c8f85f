package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// TopicAccess is what this client may do with a topic.
type TopicAccess struct {
	Partitions []Partition
	// ReadErr and WriteErr are set if the topic does not exist, or the ACLs deny the operation.
	ReadErr, WriteErr error
}

// DescribeAccess checks the named topics. It fails if the state of one is not yet known.
func (c *Cluster) DescribeAccess(ctx context.Context, names ...string) (map[string]TopicAccess, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations = true
	response, err := c.requestMetadata(ctx, request, names)
	if err != nil {
		return nil, err
	}
	topics := map[string]TopicAccess{}
	for _, topic := range response.Topics {
		name, topicErr := *cmp.Or(topic.Topic, new("")), kerr.ErrorForCode(topic.ErrorCode)
		if topicErr != nil && !IsNonRetriable(topicErr) {
			return nil, fmt.Errorf("topic %q: %w", name, topicErr)
		}
		checkOperation := func(operation kmsg.ACLOperation) error {
			switch {
			case topicErr != nil:
				return fmt.Errorf("topic %q: %w", name, topicErr)
			case topic.AuthorizedOperations > 0 && topic.AuthorizedOperations&(1<<operation) == 0: // brokers before 2.3 send no operations
				return fmt.Errorf("topic %q: no %v permission: %w", name, operation, kerr.TopicAuthorizationFailed)
			}
			return nil
		}
		access := TopicAccess{ReadErr: checkOperation(kmsg.ACLOperationRead), WriteErr: checkOperation(kmsg.ACLOperationWrite)}
		for _, partition := range topic.Partitions {
			access.Partitions = append(access.Partitions, Partition{name, partition.Partition})
		}
		topics[name] = access
	}
	return topics, nil
}

// EnsureTopic creates a topic with one partition, unless it exists.
func (c *Cluster) EnsureTopic(ctx context.Context, name string) error {
	if _, err := c.ListPartitions(ctx, name); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return err
	}
	const defaultReplicationFactor = -1
	if _, err := kadm.NewClient(c.client).CreateTopic(ctx, 1, defaultReplicationFactor, nil, name); !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	return nil
}

// FetchGroupOffsets returns the offsets that a consumer group has committed.
func (c *Cluster) FetchGroupOffsets(ctx context.Context, group string) (map[Partition]int64, error) {
	offsetResponses, err := kadm.NewClient(c.client).FetchOffsets(ctx, group)
	offsets := map[Partition]int64{}
	offsetResponses.Each(func(offset kadm.OffsetResponse) {
		if err = cmp.Or(err, offset.Err); offset.Err == nil && offset.At >= 0 {
			offsets[Partition{offset.Topic, offset.Partition}] = offset.At
		}
	})
	if errors.Is(err, kerr.GroupIDNotFound) {
		err = nil
	}
	return offsets, err
}

// CommitGroupOffsets commits offsets for a consumer group that has no members.
func (c *Cluster) CommitGroupOffsets(ctx context.Context, group string, offsets map[Partition]int64) error {
	var commits kadm.Offsets
	for partition, offset := range offsets {
		commits.AddOffset(partition.Topic, partition.ID, offset, UnknownLeaderEpoch)
	}
	return kadm.NewClient(c.client).CommitAllOffsets(ctx, group, commits)
}

// ConsumeSince returns a Consumer of all partitions of a topic, from the first record at or after sinceNs.
func (c *Cluster) ConsumeSince(ctx context.Context, topic string, sinceNs int64) (*Consumer, error) {
	partitions, err := c.ListPartitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	results, err := c.SeekTime(ctx, partitions, sinceNs)
	if err != nil {
		return nil, err
	}
	consumer := c.NewConsumer(ConsumerOptions{})
	for partition, result := range results {
		consumer.Assign(partition.At(result.Offset))
	}
	return consumer, nil
}

// Records yields the records of all partitions until ctx ends, and then closes the Consumer. It skips lost records.
func (c *Consumer) Records(ctx context.Context) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		defer c.Close()
		for ctx.Err() == nil {
			for _, fetch := range c.Poll(ctx) {
				for _, record := range fetch.Records {
					if !yield(record) {
						return
					}
				}
			}
		}
	}
}
