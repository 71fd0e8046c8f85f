package streammaster

import (
	"slices"
	"time"
	"uuid"

	"nxwriter/internal/kafka"
	"nxwriter/schemas"
	"nxwriter/source"
)

// searchHoldNs is how long a topic's records wait for its initial values, which live readers expect first.
const searchHoldNs = int64(time.Second)

// topicCheckpoint is the state of a topic, without its partitions, that survives a restart.
type topicCheckpoint struct {
	IsSearched bool  `json:"is_searched"` // the search for initial values has been applied
	Bytes      int64 `json:"bytes"`
}

// topicReader holds one topic's partitions and streams.
type topicReader struct {
	topicCheckpoint
	name        string
	isRemote    bool // all of its streams are, so the job does not fetch it
	sources     []*source.Source
	router      *source.Router
	diagnostics *diagnostics
	partitions  []*partitionReader // by id
	merger      merger
	mergeAtNs   int64

	err          error // why the topic cannot be read, as of the latest snapshot
	seekErr      error // the non-retriable error of the latest seek
	isPositioned bool  // every partition of the latest snapshot has a position
	isSeeking    bool
	isSearching  bool
	holdUntilNs  int64 // while isSearching
	rate         rateMeter
}

func (t *topicReader) findPartition(id int32) (index int, isFound bool) {
	return slices.BinarySearchFunc(t.partitions, id, func(p *partitionReader, id int32) int { return int(p.Next.ID - id) })
}

func (t *topicReader) addPartition(checkpoint partitionCheckpoint) *partitionReader {
	checkpoint.Counts.ID = checkpoint.Next.ID
	p := &partitionReader{partitionCheckpoint: checkpoint, router: t.router, diagnostics: t.diagnostics}
	index, _ := t.findPartition(checkpoint.Next.ID)
	t.partitions = slices.Insert(t.partitions, index, p)
	return p
}

// enqueueBatch discards a batch that precedes the partition's current assignment.
func (t *topicReader) enqueueBatch(batch *recordBatch, nowNs int64) {
	if index, isFound := t.findPartition(batch.Next.ID); isFound && t.partitions[index].generation == batch.Generation {
		t.partitions[index].enqueueBatch(batch, nowNs)
		t.mergeAtNs = 0
	} else {
		batch.release()
	}
}

// deliverRecords merges the queued records into the streams, and sets mergeAtNs.
func (t *topicReader) deliverRecords(stop *StopCondition, c deliveryContext, isForced bool) {
	if t.isSearching && c.nowNs < t.holdUntilNs && !isForced {
		t.mergeAtNs = t.holdUntilNs
		return
	}
	if slices.ContainsFunc(t.partitions, func(p *partitionReader) bool { return p.end.recordCount >= minRecordsPastWindow }) {
		c.hasPassedStop = t.router.HasPassedStop(c.window.Stop)
	}
	t.mergeAtNs = t.merger.mergeRecords(t.partitions, stop, &c, isForced)
	for _, p := range t.partitions {
		t.Bytes, p.deliveredBytes = t.Bytes+p.deliveredBytes, 0
	}
}

// refreshStreamState updates the values that take a pass over all streams, and
// returns when the topic's delayed data should have reached the stop, or 0.
func (t *topicReader) refreshStreamState(stopNs, timeAfterStopNs int64) (inFlightUntilNs int64) {
	t.merger.maxHoldNs = timeAfterStopNs
	if slices.ContainsFunc(t.sources, mayBeLog) {
		t.merger.maxHoldNs = min(timeAfterStopNs, maxLogHoldNs)
	}
	inFlightUntilNs = t.router.ExpectedCompleteNs(stopNs)
	for _, p := range t.partitions {
		if p.health.blockedUntilNs != 0 && !p.isAfterStop {
			inFlightUntilNs = max(inFlightUntilNs, p.health.blockedUntilNs+timeAfterStopNs)
		}
	}
	return inFlightUntilNs
}

func mayBeLog(s *source.Source) bool {
	spec := s.Spec()
	return !spec.Companion && (spec.Schema == nil || spec.Schema.LastValue || spec.Schema.Layout == schemas.Bundle)
}

// applySnapshot updates the known partitions. It returns the others, and
// whether a leader changed or replication is stalled.
func (t *topicReader) applySnapshot(snapshot *metadataSnapshot, stop *StopCondition, startNs, hangStartNs int64) (unknownPartitions []kafka.Partition, isDisrupted bool) {
	for _, metadata := range snapshot.topics[t.name].Partitions {
		index, isFound := t.findPartition(metadata.ID)
		if !isFound {
			unknownPartitions = append(unknownPartitions, metadata.Partition)
			continue
		}
		p := t.partitions[index]
		isDisrupted = p.health.observeLeader(metadata, hangStartNs) || isDisrupted
		offsets, hasOffsets := snapshot.offsets[metadata.Partition]
		if !hasOffsets {
			continue
		}
		if snapshot.receivedNs < startNs {
			p.PreStartOffset = offsets.highWatermark
		}
		p.consumer.ExpectOffsets(map[kafka.Partition]int64{metadata.Partition: offsets.highWatermark})
		stalledSinceNs := p.health.observeOffsets(snapshot.requestedNs, offsets, p.fetchOffset)
		isDisrupted = isDisrupted || stalledSinceNs != 0
		if stalledSinceNs != 0 && stalledSinceNs < stop.LateDataEndNs() && snapshot.requestedNs >= stop.LateDataEndNs() {
			t.diagnostics.addFailure("%v: the records from offset %d were not replicated within --late-data-window, and cannot be read", metadata.Partition, offsets.highWatermark)
		}
	}
	return unknownPartitions, isDisrupted
}

// observeEnds passes a snapshot's offsets to the stop condition.
func (t *topicReader) observeEnds(snapshot *metadataSnapshot, stop *StopCondition) {
	for _, p := range t.partitions {
		if offsets, hasOffsets := snapshot.offsets[p.Next.Partition]; hasOffsets {
			stop.ObserveOffsets(&p.end, snapshot.requestedNs, offsets)
		}
	}
	t.mergeAtNs = 0
}

// isRecreated reports whether topicID differs from the one that a partition is consumed with.
func (t *topicReader) isRecreated(topicID uuid.UUID) bool {
	return slices.ContainsFunc(t.partitions, func(p *partitionReader) bool { return p.Next.IsOtherTopic(topicID) })
}

// dropRecreatedPartitions fails the job and removes the partitions of a topic with another id.
func (t *topicReader) dropRecreatedPartitions(topicID uuid.UUID) {
	t.partitions = slices.DeleteFunc(t.partitions, func(p *partitionReader) bool {
		if !p.Next.IsOtherTopic(topicID) {
			return false
		}
		t.diagnostics.addLoss(p.Next.Partition, &kafka.Loss{Kind: kafka.LossTopicRecreated})
		p.unassign()
		return true
	})
}

// isFinished reports whether the job needs no more of the topic, or cannot get it.
func (t *topicReader) isFinished(stop *StopCondition) bool {
	return t.err != nil || t.isPositioned && !t.isSearching &&
		!slices.ContainsFunc(t.partitions, func(p *partitionReader) bool { return !p.isFinished(stop) })
}

// reportUnread adds a failure for each part of the topic that a finished job could not read.
func (t *topicReader) reportUnread(stop *StopCondition) {
	if t.err != nil {
		t.diagnostics.addFailure("topic %q cannot be read: %v", t.name, t.err)
		return
	}
	for _, p := range t.partitions {
		if p.resolvePendingLoss(false); !stop.IsComplete(&p.end, p.Next.Offset) {
			t.diagnostics.addFailure("%v cannot be read from offset %d: %v", p.Next.Partition, p.Next.Offset, p.fetchErr)
		}
	}
}

// findReadUntil returns the time before which every record that reached the topic has been delivered.
func (t *topicReader) findReadUntil() (readUntilNs int64) {
	for i, p := range t.partitions {
		if partitionNs := p.findReadUntil(); i == 0 || partitionNs < readUntilNs {
			readUntilNs = partitionNs
		}
	}
	return readUntilNs
}
