package streammaster

import (
	"slices"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/source"
)

// ShardState is what a shard tells its coordinator: periodically, and in its Outcome. It is stored as JSON.
type ShardState struct {
	// IsComplete reports that the shard has all of its records up to StopNs, and only waits for Seal.
	IsComplete bool  `json:"is_complete"`
	StopNs     int64 `json:"stop_ns"`

	// Status has no streams, and only the warnings that may clear.
	Status      report.Job                   `json:"status"`
	Warnings    []string                     `json:"warnings,omitempty"`
	Failures    []string                     `json:"failures,omitempty"`
	Streams     map[string]source.ShardState `json:"streams"`       // by path
	ReadUntilNs map[string]int64             `json:"read_until_ns"` // by topic

	Offsets      []report.OffsetRange `json:"offsets,omitempty"`
	EndPositions []kafka.Position     `json:"end_positions,omitempty"`
	Origins      []kafka.Position     `json:"origins,omitempty"`
}

// Seal tells a shard that its stop is final, so that it closes once it is complete.
func (m *StreamMaster) Seal() {
	m.requests.update(func(request *stopRequest) { request.isSealed = true })
}

// ShardState returns a shard's state as of its latest status, or nil before the first. A change gives a new pointer.
func (m *StreamMaster) ShardState() *ShardState { return m.shardState.Load() }

// buildShardState takes a status without streams.
func buildShardState(task *FileWriterTask, state *jobState, status report.Job) *ShardState {
	shard := &ShardState{
		IsComplete: state.isComplete, StopNs: state.window.Stop, Status: status,
		Warnings: slices.Concat(task.Warnings, state.diagnostics.Warnings, report.Abridge(task.File.Warnings(), maxDiagnosticCount)),
		Failures: slices.Clone(state.diagnostics.Failures),
		Streams:  map[string]source.ShardState{}, ReadUntilNs: map[string]int64{}, Offsets: listOffsets(state),
	}
	for _, s := range state.sources {
		if !s.IsRemote() {
			shard.Streams[s.Path()] = s.ExportShardState()
		}
	}
	for _, t := range state.topics {
		shard.ReadUntilNs[t.name] = t.findReadUntil()
	}
	shard.EndPositions, shard.Origins = listPositions(state)
	return shard
}
