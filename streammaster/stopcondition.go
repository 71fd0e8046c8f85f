package streammaster

import (
	"math"
	"time"

	"nxwriter/internal/config"
)

const (
	// producerTimeoutNs is how long librdkafka waits for a hung broker by default (socket.timeout.ms).
	producerTimeoutNs = int64(time.Minute)

	// A partition is past the late-data window after this many consecutive
	// records whose timestamps are after it. One producer with a wrong clock can
	// cause such a sequence, so it must be long, and longer while some stream
	// has had no sample after the stop.
	minRecordsPastWindow         = 1000
	minBytesPastWindow           = 64 << 20
	minBytesPastWindowUnverified = 1 << 30
	recordOverheadBytes          = 64
)

func addSaturating(timeNs, durationNs int64) int64 {
	return min(timeNs, math.MaxInt64-durationNs) + durationNs
}

// StopCondition holds the rules for when a job has all of its records. The job
// waits until DeadlineNs, and then consumes each partition to the end that the
// log had at that time, however large the backlog.
type StopCondition struct {
	timeAfterStopNs, lateDataWindowNs int64
	stopNs, graceNs                   int64

	// The latest disruption of Kafka, and the latest one that restarts --time-after-stop.
	lastDisruptionNs, countedDisruptionNs int64
	// inFlightUntilNs is when the data that is known to be delayed should have arrived.
	inFlightUntilNs int64
	// hasDeadlineSnapshot reports that Kafka was healthy at or after the deadline.
	hasDeadlineSnapshot bool
}

func newStopCondition(settings config.Job, stopNs int64) StopCondition {
	timeAfterStopNs := int64(settings.TimeAfterStop)
	return StopCondition{timeAfterStopNs: timeAfterStopNs, lateDataWindowNs: int64(settings.LateDataWindow), stopNs: stopNs, graceNs: timeAfterStopNs}
}

// SetStop moves the stop. A negative grace stands for --time-after-stop.
func (c *StopCondition) SetStop(stopNs int64, grace time.Duration) {
	if stopNs > c.stopNs {
		c.hasDeadlineSnapshot, c.countedDisruptionNs = false, c.lastDisruptionNs
	}
	if c.stopNs, c.graceNs = stopNs, int64(grace); grace < 0 {
		c.graceNs = c.timeAfterStopNs
	}
}

// ObserveDisruption records a broker failure, a leader change, stalled
// replication or a resume. Producers may have been unable to deliver until
// nowNs, so --time-after-stop restarts, unless it has already elapsed undisturbed.
func (c *StopCondition) ObserveDisruption(nowNs int64) {
	if c.lastDisruptionNs = nowNs; !c.hasDeadlineSnapshot {
		c.countedDisruptionNs = nowNs
	}
}

// ObserveSnapshot records the request time of a metadata snapshot that showed no disruption.
func (c *StopCondition) ObserveSnapshot(requestedNs int64) {
	c.hasDeadlineSnapshot = c.hasDeadlineSnapshot || requestedNs >= c.DeadlineNs()
}

// SetInFlightUntil replaces the time by which delayed sources and blocked producers should reach the stop.
func (c *StopCondition) SetInFlightUntil(timeNs int64) { c.inFlightUntilNs = timeNs }

// DeadlineNs returns the time until which the job waits for records to reach Kafka.
func (c *StopCondition) DeadlineNs() int64 {
	evidenceNs := max(c.countedDisruptionNs+c.timeAfterStopNs, c.inFlightUntilNs)
	return max(addSaturating(c.stopNs, c.graceNs), min(evidenceNs, c.LateDataEndNs()))
}

// LateDataEndNs returns the end of --late-data-window, which is not before the end of --time-after-stop.
func (c *StopCondition) LateDataEndNs() int64 {
	return addSaturating(c.stopNs, max(c.lateDataWindowNs, c.timeAfterStopNs))
}

// partitionOffsets are a partition's end offsets in one metadata snapshot.
type partitionOffsets struct{ highWatermark, logEnd int64 }

// ObserveOffsets sets a partition's end from the first snapshot at or after the
// deadline. Within the late-data window, the end includes unreplicated records.
func (c *StopCondition) ObserveOffsets(end *partitionEnd, requestedNs int64, offsets partitionOffsets) {
	deadlineNs := c.DeadlineNs()
	if requestedNs >= deadlineNs && end.snapshotNs < deadlineNs {
		end.offset, end.snapshotNs = offsets.logEnd, requestedNs
	}
	if requestedNs >= c.LateDataEndNs() {
		end.offset = min(end.offset, offsets.highWatermark)
	}
}

// IsComplete reports whether the records before nextOffset are all that the job needs of a partition.
func (c *StopCondition) IsComplete(end *partitionEnd, nextOffset int64) bool {
	return end.isPastWindow || end.snapshotNs >= c.DeadlineNs() && nextOffset >= end.offset
}

// partitionEnd is what is known of where a job's records end in one partition.
type partitionEnd struct {
	offset     int64
	snapshotNs int64 // when offset was requested, or 0

	// The current sequence of records after the late-data window.
	recordCount, sizeBytes int
	isPastWindow           bool
}

// observeRecord ends a replay long before the end of the log. isRelevant
// reports that the record had a sample of the window, and isVerified that every
// stream of the topic has had a sample after the stop.
func (e *partitionEnd) observeRecord(timestampNs, lateDataEndNs, nowNs int64, sizeBytes int, isRelevant, isVerified bool) {
	switch {
	case isRelevant || timestampNs <= lateDataEndNs:
		e.recordCount, e.sizeBytes = 0, 0
	case timestampNs <= nowNs: // a timestamp in the future is no evidence
		e.recordCount, e.sizeBytes = e.recordCount+1, e.sizeBytes+sizeBytes+recordOverheadBytes
		e.isPastWindow = e.recordCount >= minRecordsPastWindow &&
			(e.sizeBytes >= minBytesPastWindowUnverified || isVerified && e.sizeBytes >= minBytesPastWindow)
	}
}

// resetSequence discards the conclusions from an earlier stop.
func (e *partitionEnd) resetSequence() { e.recordCount, e.sizeBytes, e.isPastWindow = 0, 0, false }
