package source

import "time"

const (
	// clockTolerance is how far sample times may differ from Kafka's without a warning.
	clockTolerance = 5 * time.Second
	// A stream counts as inactive after this many of its longest intervals, plus maxArrivalJitter.
	silentIntervalCount = 3
	maxArrivalJitter    = 2 * time.Second
)

// delayTracker measures how long after their own time a stream's samples reach Kafka.
type delayTracker struct {
	Partitions []partitionDelay `json:"partitions,omitempty"`
	IsUnsorted bool             `json:"unsorted,omitzero"`    // a partition has had a message older than its predecessor
	MaxLeadNs  int64            `json:"max_lead_ns,omitzero"` // of a sample over its record's Kafka time
	// The messages that are dated more than clockTolerance after, and before, their arrival.
	AheadCount  int64 `json:"ahead,omitzero"`
	BehindCount int64 `json:"behind,omitzero"`
}

// partitionDelay describes the message with the stream's newest sample on one partition.
type partitionDelay struct {
	Partition int32 `json:"partition"`
	NewestNs  int64 `json:"newest_ns"`
	ArrivalNs int64 `json:"arrival_ns"`
	DelayNs   int64 `json:"delay_ns"` // of its first sample
	// MaxIntervalNs is the longest time between the arrivals of two such messages.
	MaxIntervalNs int64 `json:"max_interval_ns"`
}

// observeMessage takes the first and last sample times of a message, and reports whether it measured a delay.
// Only a sample that is newer than an earlier one does: a single old sample may be a forwarder's repeat.
func (t *delayTracker) observeMessage(firstNs, lastNs int64, delivery *Delivery, lateDataWindowNs int64) (isFresh bool) {
	if firstNs > delivery.KafkaTimeNs+int64(clockTolerance) {
		t.AheadCount++
	}
	if lastNs < delivery.ArrivalNs-lateDataWindowNs || lastNs > delivery.ArrivalNs+lateDataWindowNs {
		return false
	}
	t.MaxLeadNs = max(t.MaxLeadNs, lastNs-delivery.KafkaTimeNs)
	hasPredecessor, index := len(t.Partitions) > 0, 0
	for index < len(t.Partitions) && t.Partitions[index].Partition != delivery.Partition {
		index++
	}
	if index == len(t.Partitions) {
		t.Partitions = append(t.Partitions, partitionDelay{Partition: delivery.Partition})
	}
	entry := &t.Partitions[index]
	if lastNs <= entry.NewestNs {
		t.IsUnsorted = t.IsUnsorted || lastNs < entry.NewestNs
		return false
	}
	if entry.NewestNs != 0 {
		entry.MaxIntervalNs = max(entry.MaxIntervalNs, delivery.ArrivalNs-entry.ArrivalNs)
	}
	entry.NewestNs, entry.ArrivalNs = lastNs, delivery.ArrivalNs
	if !hasPredecessor {
		return false
	}
	if entry.DelayNs = delivery.ArrivalNs - firstNs; entry.DelayNs > lateDataWindowNs {
		entry.DelayNs = delivery.ArrivalNs - lastNs
	}
	if lastNs < delivery.ArrivalNs-int64(clockTolerance) {
		t.BehindCount++
	}
	return true
}

// expectedCompleteNs returns when the samples up to stopNs will have arrived on the slowest partition,
// allowing for a quarter more than the measured delay. The wait for a partition ends earlier if the stream
// passes the stop there, or becomes inactive. It returns 0 if there is nothing to wait for.
func (t *delayTracker) expectedCompleteNs(stopNs int64, options Options) (expectedNs int64) {
	for _, entry := range t.Partitions {
		silentFromNs := entry.ArrivalNs + silentIntervalCount*entry.MaxIntervalNs + int64(min(options.TimeAfterStop, maxArrivalJitter))
		if entry.DelayNs > 0 && entry.NewestNs < stopNs && silentFromNs > stopNs {
			expectedNs = max(expectedNs, min(stopNs+entry.DelayNs+entry.DelayNs/4, silentFromNs))
		}
	}
	return expectedNs
}

// findNewest returns the entry of the partition that has the newest sample.
func (t *delayTracker) findNewest() (newestDelay partitionDelay) {
	for _, entry := range t.Partitions {
		if entry.NewestNs > newestDelay.NewestNs {
			newestDelay = entry
		}
	}
	return newestDelay
}
