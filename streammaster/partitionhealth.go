package streammaster

import (
	"nxwriter/internal/kafka"
)

// offsetAtTime is a partition's end offset at a time on the writer's clock.
type offsetAtTime struct{ offset, timeNs int64 }

// partitionHealth derives, from a partition's snapshots and fetches, when its
// records arrived and whether its replication or leadership is disrupted.
// Record timestamps cannot show that, because the producer sets them.
type partitionHealth struct {
	highWatermark int64
	leaderEpoch   *int32 // nil before the first snapshot

	// notYetArrived holds an offset whose record was not in Kafka at that time.
	notYetArrived offsetAtTime
	// replicating is the log end offset of a snapshot, until the high watermark reaches it.
	replicating offsetAtTime
	// readUntilNs is a time before which every record that arrived has been delivered.
	readUntilNs int64

	// blockedUntilNs is when producers time out on a hung former leader, or 0.
	blockedUntilNs int64
}

// observeFetch returns a time before which no record of a fetch from firstOffset had arrived, or 0.
func (h *partitionHealth) observeFetch(firstOffset int64, fetch *kafka.Fetch, requestedAfterNs int64) (arrivedAfterNs int64) {
	if firstOffset >= h.notYetArrived.offset {
		arrivedAfterNs = h.notYetArrived.timeNs
	}
	if len(fetch.Records) > 0 {
		if h.highWatermark = fetch.HighWatermark; fetch.Next.Offset >= fetch.HighWatermark {
			h.notYetArrived = offsetAtTime{fetch.HighWatermark, max(requestedAfterNs, arrivedAfterNs)}
		}
	}
	return arrivedAfterNs
}

// observeLeader reports whether the leader has changed. hangStartNs is as in clusterHealth.
func (h *partitionHealth) observeLeader(metadata kafka.PartitionMetadata, hangStartNs int64) (hasChanged bool) {
	if h.leaderEpoch != nil && metadata.LeaderEpoch <= *h.leaderEpoch {
		return false
	}
	hasChanged, h.leaderEpoch = h.leaderEpoch != nil, new(metadata.LeaderEpoch)
	if hasChanged && hangStartNs != 0 {
		h.blockedUntilNs = hangStartNs + producerTimeoutNs
	}
	return hasChanged
}

// observeOffsets returns since when replication has been stalled, or 0.
func (h *partitionHealth) observeOffsets(requestedNs int64, offsets partitionOffsets, fetchOffset int64) (stalledSinceNs int64) {
	h.highWatermark = offsets.highWatermark
	if fetchOffset >= offsets.logEnd && requestedNs > h.notYetArrived.timeNs {
		h.notYetArrived = offsetAtTime{offsets.logEnd, requestedNs}
	}
	if offsets.highWatermark >= min(h.replicating.offset, offsets.logEnd) {
		h.replicating = offsetAtTime{offsets.logEnd, requestedNs}
	}
	if requestedNs-h.replicating.timeNs < snapshotIntervalNs {
		return 0
	}
	return h.replicating.timeNs
}

// observeDelivery advances readUntilNs, given the arrival time of the record before nextOffset.
func (h *partitionHealth) observeDelivery(nextOffset, arrivalNs int64) {
	h.readUntilNs = max(h.readUntilNs, arrivalNs)
	if nextOffset >= h.replicating.offset {
		h.readUntilNs = max(h.readUntilNs, h.replicating.timeNs)
	}
}
