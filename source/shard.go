package source

import (
	"cmp"
	"iter"
	"slices"

	"nxwriter/schemas"
	"nxwriter/writer"
)

// The shards of a job each see a part of a bulk stream, so none can judge the stream. They pass their
// ShardState to the coordinator's Source of that stream, which receives no records and reports on the whole.

// ShardState is what one shard knows of a stream. It is stored as JSON.
type ShardState struct {
	Messages sourceState   `json:"messages"`
	Samples  seriesState   `json:"samples,omitzero"`
	Counts   writer.Counts `json:"counts"`
	Latest   string        `json:"latest,omitzero"`
}

// MarkRemote keeps records from a Source whose stream another process writes. It must precede NewRouter.
func (s *Source) MarkRemote() { s.isRemote = true }

// IsRemote reports whether MarkRemote has been called.
func (s *Source) IsRemote() bool { return s.isRemote }

// Path returns the path of the stream's group.
func (s *Source) Path() string { return s.sink.Path() }

// ExportShardState returns a copy of the state of a bulk stream's Source.
func (s *Source) ExportShardState() ShardState {
	state := ShardState{Messages: s.state, Samples: s.main.seriesState, Counts: s.sink.Counts(), Latest: s.sink.Latest()}
	state.Messages.Retries, state.Messages.Held = retryHistory{}, heldMessages{}
	state.Messages.Delays.Partitions, state.Messages.Gaps.Gaps = slices.Clone(s.state.Delays.Partitions), slices.Clone(s.state.Gaps.Gaps)
	state.Samples.Initial.Sample = schemas.Message{Times: slices.Clone(s.main.Initial.Sample.Times)}
	state.Samples.Initial.IsUnwritten = false
	return state
}

// mergedSink reports the sum of the shards' counts until their samples are in the coordinator's Sink.
type mergedSink struct {
	Sink
	counts writer.Counts
	latest string
}

func (s *mergedSink) Counts() writer.Counts { return s.counts }
func (s *mergedSink) Latest() string        { return s.latest }

// MergeShardStates replaces the state of a remote Source by the sum of the shards' states.
func (s *Source) MergeShardStates(shards []ShardState) {
	sink := &mergedSink{Sink: s.sink}
	s.state, s.main = sourceState{Gaps: gapTracker{maxSilenceNs: s.state.Gaps.maxSilenceNs}}, series{sink: sink}
	for i := range shards {
		shard := &shards[i]
		s.state.add(&shard.Messages)
		s.main.add(&shard.Samples)
		if shard.Counts.Rows > 0 && shard.Counts.NewestTimeNs >= sink.counts.NewestTimeNs {
			sink.counts.NewestTimeNs, sink.latest = shard.Counts.NewestTimeNs, shard.Latest
		}
		sink.counts.Rows += shard.Counts.Rows
		sink.counts.Events += shard.Counts.Events
		sink.counts.Duplicates += shard.Counts.Duplicates
		sink.counts.Misdated += shard.Counts.Misdated
	}
}

// UseJoinedSamples follows MergeShardStates once the Sink is final. The counts are then the
// Sink's own, and the gaps are those between timesNs, the stream's sample times in ascending order.
func (s *Source) UseJoinedSamples(timesNs iter.Seq[int64]) {
	s.main.sink, s.state.Gaps = s.sink, gapTracker{maxSilenceNs: s.state.Gaps.maxSilenceNs}
	for timeNs := range timesNs {
		s.state.Gaps.observeSamples(timeNs)
	}
}

func (s *sourceState) add(other *sourceState) {
	s.Gaps.add(&other.Gaps)
	s.MessageCount += other.MessageCount
	s.FirstDecodedNs = minNonZero(s.FirstDecodedNs, other.FirstDecodedNs)
	s.RejectedCount += other.RejectedCount
	s.MismatchCount += other.MismatchCount
	s.MismatchSchema, s.WriteError = cmp.Or(s.MismatchSchema, other.MismatchSchema), cmp.Or(s.WriteError, other.WriteError)
	s.FirstMalformedNs, s.FirstMismatchNs = minNonZero(s.FirstMalformedNs, other.FirstMalformedNs), minNonZero(s.FirstMismatchNs, other.FirstMismatchNs)
	s.DecodeWarning, s.UnsearchedUntilNs = cmp.Or(s.DecodeWarning, other.DecodeWarning), max(s.UnsearchedUntilNs, other.UnsearchedUntilNs)
	s.CoveredLeadNs, s.Delays.MaxLeadNs = minNonZero(s.CoveredLeadNs, other.CoveredLeadNs), max(s.Delays.MaxLeadNs, other.Delays.MaxLeadNs)
	s.Delays.AheadCount += other.Delays.AheadCount
	s.Delays.BehindCount += other.Delays.BehindCount
	s.Delays.Partitions = append(s.Delays.Partitions, other.Delays.Partitions...)
	entries := slices.Concat(s.History[:], other.History[:])
	slices.SortStableFunc(entries, func(a, b historyEntry) int { return cmp.Compare(b.FirstArrivalNs, a.FirstArrivalNs) })
	copy(s.History[:], entries)
}

func minNonZero(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func (s *seriesState) add(other *seriesState) {
	s.SampleCount += other.SampleCount
	s.LateCount += other.LateCount
	s.DuplicateCount += other.DuplicateCount
	if other.Initial.exists() && (!s.Initial.exists() || other.Initial.Sample.Times[0] >= s.Initial.Sample.Times[0]) {
		s.Initial = other.Initial
	}
}

// add takes the tracker of another part of the stream. One part's gap may be another's samples,
// so only the pause after the newest sample is kept if several parts have samples.
func (t *gapTracker) add(other *gapTracker) {
	if other.NewestNs == 0 {
		return
	}
	if t.Gaps = nil; t.NewestNs == 0 {
		t.Gaps = other.Gaps
	}
	if other.NewestNs > t.NewestNs {
		t.NewestNs, t.PeriodNs, t.Regularity = other.NewestNs, other.PeriodNs, other.Regularity
	}
}
