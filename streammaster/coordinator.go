package streammaster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/source"
)

// A sharded job closes in two phases, so that a stop can be moved for all shards or for none. The
// coordinator first waits until it and every shard are complete for one stop. It then seals that stop,
// waits for the shards to close, and joins them.

// shardPollInterval is how often a complete coordinator checks its shards.
const shardPollInterval = 50 * time.Millisecond

// Shard is the coordinator's view of one shard.
type Shard struct {
	ServiceID string
	// Condition replaces State.Status.State unless it is empty. It is one of report's shard states.
	Condition string
	State     ShardState
	// Either IndexPath or Failure is set once the shard has ended.
	IndexPath, Failure string
}

// HasEnded reports whether the shard has closed its files, or has failed.
func (s *Shard) HasEnded() bool { return s.IndexPath != "" || s.Failure != "" }

// ShardSet is the coordinator's access to its shards, which are numbered from 1.
type ShardSet interface {
	// List returns the latest known state of all shards, without I/O.
	List() []Shard
	// Close seals the current stop, and waits until all shards have ended or ctx has.
	Close(ctx context.Context) ([]Shard, error)
}

// canClose reports whether the other parts of a job let a complete StreamMaster close.
func (m *StreamMaster) canClose(request stopRequest) bool {
	if m.task.Shards == nil {
		return !m.task.IsShard || request.isSealed
	}
	return !slices.ContainsFunc(m.task.Shards.List(), func(shard Shard) bool {
		return !shard.HasEnded() && (!shard.State.IsComplete || shard.State.StopNs != m.state.window.Stop)
	})
}

// mergeShards makes the remote Sources describe the sum of the shards.
func (s *jobState) mergeShards(shards []Shard) {
	s.shards = shards
	for _, streamSource := range s.sources {
		if !streamSource.IsRemote() {
			continue
		}
		var states []source.ShardState
		for i := range shards {
			if state, isFound := shards[i].State.Streams[streamSource.Path()]; isFound {
				states = append(states, state)
			}
		}
		streamSource.MergeShardStates(states)
	}
}

// finishFile joins the shards, if there are any, and finishes the file.
func (m *StreamMaster) finishFile() error {
	file, state := m.task.File, m.state
	for _, shard := range state.shards {
		if shard.IndexPath != "" {
			_ = file.JoinShard(shard.IndexPath, state.window) // Finish returns the same error
		}
	}
	if err := file.Finish(state.window); err != nil || state.shards == nil {
		return err
	}
	for i, stream := range file.Streams() {
		if state.sources[i].IsRemote() {
			state.sources[i].UseJoinedSamples(stream.ScanTimes)
		}
	}
	return file.Err()
}

// findReadUntil returns the time before which the job and its shards have delivered every record of a topic.
func (s *jobState) findReadUntil(topic string) int64 {
	var timesNs []int64
	if t := s.topicsByName[topic]; !t.isRemote {
		timesNs = append(timesNs, t.findReadUntil())
	}
	for i := range s.shards {
		if state := &s.shards[i].State; state.ReadUntilNs == nil { // it has not reported yet
			return 0
		} else if timeNs, isFound := state.ReadUntilNs[topic]; isFound {
			timesNs = append(timesNs, timeNs)
		}
	}
	if len(timesNs) == 0 {
		return 0
	}
	return slices.Min(timesNs)
}

// listShardDiagnostics returns the shards' messages. One that several have is listed once.
func listShardDiagnostics(shards []Shard) (warnings, failures []string) {
	for i := range shards {
		shard := &shards[i]
		if shard.Failure != "" {
			failures = append(failures, fmt.Sprintf("shard %d failed, and its samples are not in the file: %s", i+1, shard.Failure))
		}
		warnings, failures = appendNew(warnings, shard.State.Warnings), appendNew(failures, shard.State.Failures)
	}
	return warnings, failures
}

func appendNew(messages, candidates []string) []string {
	for _, message := range candidates {
		if !slices.Contains(messages, message) {
			messages = append(messages, message)
		}
	}
	return messages
}

// addShardStatus adds the shards, and their topics, sizes and current warnings, to a job's status.
func addShardStatus(status *report.Job, shards []Shard) {
	warnings, failures := listShardDiagnostics(shards)
	status.Warnings = appendNew(status.Warnings, slices.Concat(failures, warnings))
	ownTopicCount := len(status.Topics)
	for i := range shards {
		shard, shardStatus := &shards[i], &shards[i].State.Status
		entry := report.Shard{Number: i + 1, State: shardStatus.State, ServiceID: shard.ServiceID, Size: shardStatus.Size}
		if shard.Condition != "" {
			entry.State = shard.Condition
		}
		for _, topic := range shardStatus.Topics {
			entry.Lag, entry.BytesPerSecond = entry.Lag+topic.Lag, entry.BytesPerSecond+topic.BytesPerSecond
			switch index := slices.IndexFunc(status.Topics, func(other report.Topic) bool { return other.Name == topic.Name }); {
			case index < 0:
				status.Topics = append(status.Topics, topic)
			case index >= ownTopicCount: // the coordinator counts all partitions of its own topics
				addTopicStatus(&status.Topics[index], topic)
			}
		}
		status.Shards, status.Size, status.QueuedBytes = append(status.Shards, entry), status.Size+entry.Size, status.QueuedBytes+shardStatus.QueuedBytes
		status.Warnings = appendNew(status.Warnings, shardStatus.Warnings)
	}
}

func addTopicStatus(sum *report.Topic, part report.Topic) {
	sum.Messages, sum.Bytes, sum.Lag = sum.Messages+part.Messages, sum.Bytes+part.Bytes, sum.Lag+part.Lag
	sum.MessagesPerSecond, sum.BytesPerSecond = sum.MessagesPerSecond+part.MessagesPerSecond, sum.BytesPerSecond+part.BytesPerSecond
	sum.KafkaLatencyMS, sum.DataLatencyMS = max(sum.KafkaLatencyMS, part.KafkaLatencyMS), max(sum.DataLatencyMS, part.DataLatencyMS)
	sum.Partitions, sum.KafkaError = slices.Concat(sum.Partitions, part.Partitions), max(sum.KafkaError, part.KafkaError)
}

// mergeOffsets adds a shard's ranges. A partition that the coordinator has read too gets the union of both.
func mergeOffsets(ranges, added []report.OffsetRange) []report.OffsetRange {
	for _, r := range added {
		index := slices.IndexFunc(ranges, func(other report.OffsetRange) bool { return other.Topic == r.Topic && other.Partition == r.Partition })
		if index < 0 {
			ranges = append(ranges, r)
		} else {
			ranges[index].FirstOffset, ranges[index].NextOffset = min(ranges[index].FirstOffset, r.FirstOffset), max(ranges[index].NextOffset, r.NextOffset)
		}
	}
	return ranges
}

// mergePositions adds a shard's positions. Of two in one partition it keeps the earlier, so that an audit or a revision skips no record.
func mergePositions(positions, added []kafka.Position) []kafka.Position {
	for _, position := range added {
		if index := slices.IndexFunc(positions, func(other kafka.Position) bool { return other.Partition == position.Partition }); index < 0 {
			positions = append(positions, position)
		} else if position.Offset < positions[index].Offset {
			positions[index] = position
		}
	}
	return positions
}
