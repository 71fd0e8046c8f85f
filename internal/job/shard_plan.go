package job

import (
	"context"
	"fmt"
	"slices"

	"nxwriter/internal/config"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
	"nxwriter/streammaster"
	"nxwriter/writer"
)

// BulkTopics returns the topics that the plan's shards read, in the order of the structure. It is empty for a job without shards.
func (p *Plan) BulkTopics() (topics []string) {
	if p.ShardCount < 2 {
		return nil
	}
	for _, stream := range p.structure.Streams() {
		if writer.IsBulk(stream) && !slices.Contains(topics, stream.Topic) {
			topics = append(topics, stream.Topic)
		}
	}
	return topics
}

// AssignPartitions divides the current partitions of topics among at most shardCount shards. A missing topic counts as one partition.
func AssignPartitions(ctx context.Context, settings config.Job, topics []string, shardCount int) (jobstore.Assignment, error) {
	cluster, err := settings.Kafka.Connect(settings.MetadataTimeout)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	described, err := cluster.DescribeTopics(ctx, topics...)
	if err != nil {
		return nil, err
	}
	partitionCounts := make([]int, len(topics))
	for i, topic := range topics {
		if err := described[topic].Err; err != nil && !kafka.IsNonRetriable(err) {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
		partitionCounts[i] = max(1, len(described[topic].Partitions))
	}
	return dividePartitions(topics, partitionCounts, shardCount), nil
}

// dividePartitions spreads each topic over as many shards as it can, because the topics' rates are unknown. The
// shards get consecutive partitions in ascending order, so that joining them orders equal times as one writer does.
func dividePartitions(topics []string, partitionCounts []int, shardCount int) jobstore.Assignment {
	assignment, usedCount := jobstore.Assignment{}, 0
	for i, topic := range topics {
		shards := make([]int, min(partitionCounts[i], shardCount))
		for j := range shards {
			shards[j], usedCount = 1+usedCount%shardCount, usedCount+1
		}
		slices.Sort(shards)
		for partition := range partitionCounts[i] {
			assignment[topic] = append(assignment[topic], shards[partition*len(shards)/partitionCounts[i]])
		}
	}
	return assignment
}

// CountShards returns the number of shards that have partitions.
func CountShards(assignment jobstore.Assignment) (count int) {
	for _, shards := range assignment {
		count = max(count, slices.Max(shards))
	}
	return count
}

// RestrictToShard makes the plan that of one shard of the file at masterPath. It keeps the bulk streams of the
// shard's topics, and the other streams of their sources, without which their messages would count as mismatched.
func (p *Plan) RestrictToShard(shard jobstore.Shard, masterPath string) {
	type sourceKey struct{ topic, source string }
	isRead := map[sourceKey]bool{}
	for _, stream := range p.structure.Streams() {
		if writer.IsBulk(stream) && slices.Contains(shard.Assignment[stream.Topic], shard.Number) {
			isRead[sourceKey{stream.Topic, stream.Source}] = true
		}
	}
	root := pruneGroup(p.structure.Root, func(stream *structure.Stream) bool { return isRead[sourceKey{stream.Topic, stream.Source}] })
	p.structure, p.shard, p.masterPath, p.Instrument = &structure.Structure{Root: root}, shard, masterPath, ""
}

// pruneGroup returns a copy of group with only the streams to keep, and the groups that lead to them.
func pruneGroup(group *structure.Group, keeps func(*structure.Stream) bool) *structure.Group {
	pruned := &structure.Group{Name: group.Name, Attributes: group.Attributes}
	pruned.Streams = slices.DeleteFunc(slices.Clone(group.Streams), func(stream *structure.Stream) bool { return !keeps(stream) })
	for _, child := range group.Groups {
		if child = pruneGroup(child, keeps); len(child.Streams)+len(child.Groups) > 0 {
			pruned.Groups = append(pruned.Groups, child)
		}
	}
	return pruned
}

// configureShards tells a task which streams and partitions are those of other processes.
func (p *Plan) configureShards(task *streammaster.FileWriterTask) {
	if p.ShardCount < 2 {
		return
	}
	shard := p.shard
	if task.IsShard = shard.Number > 0; task.IsShard {
		task.IncludesPartition = func(partition kafka.Partition) bool { return shard.Assignment.GetShard(partition) == shard.Number }
	}
	for _, stream := range p.structure.Streams() {
		task.IsRemote = append(task.IsRemote, writer.IsBulk(stream) != task.IsShard)
	}
}
