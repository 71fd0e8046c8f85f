package streammaster

import (
	"math"
	"slices"
	"sort"
	"time"
)

const (
	// maxLogHoldNs bounds the wait for a skewed partition on a topic with logs, which live readers follow.
	maxLogHoldNs = int64(700 * time.Millisecond)
	// maxBacklogHoldNs bounds the wait for a partition whose backlog does not arrive, as behind an open transaction.
	maxBacklogHoldNs = int64(2 * time.Second)

	never = math.MaxInt64
)

// merger delivers the queued records of a topic's partitions in order of sample
// time, so that the file seldom needs sorting. While a partition with an empty
// queue may still yield an earlier record, the others are held: their queues
// fill, fetching pauses, and their records wait in Kafka.
type merger struct {
	// maxHoldNs is the largest skew between partitions that is merged.
	maxHoldNs int64
	// activeSinceNs is when records began to arrive after the topic had been idle for maxHoldNs.
	activeSinceNs int64
	lastFetchedNs int64
	lastHeldNs    int64 // when a record was last held

	ready             []*partitionReader // those with a head, the earliest last
	awaitedPartitions []*partitionReader // those without one that may hold the others back
}

// mergeRecords delivers records until none is left or one is held, and returns when to
// merge again. With isForced it holds none.
func (m *merger) mergeRecords(partitions []*partitionReader, stop *StopCondition, c *deliveryContext, isForced bool) (retryNs int64) {
	m.ready, m.awaitedPartitions = m.ready[:0], m.awaitedPartitions[:0]
	classify := func(p *partitionReader) {
		if p.findHead(c) {
			m.insertReady(p)
		} else if !isForced && !p.isFinished(stop) {
			m.awaitedPartitions = append(m.awaitedPartitions, p)
		}
	}
	for _, p := range partitions {
		classify(p)
	}
	for _, p := range m.ready {
		if fetchedNs := p.queue[0].receivedNs; fetchedNs > m.lastFetchedNs {
			if fetchedNs-max(m.lastFetchedNs, m.lastHeldNs) > m.maxHoldNs {
				m.activeSinceNs = fetchedNs
			}
			m.lastFetchedNs = fetchedNs
		}
	}
	for len(m.ready) > 0 {
		p := m.ready[len(m.ready)-1]
		if releaseNs := m.findReleaseTime(p, c.nowNs); releaseNs > c.nowNs {
			m.lastHeldNs = c.nowNs
			return releaseNs
		}
		p.deliverHead(c)
		if len(m.ready) > 1 || !p.findHead(c) {
			m.ready = m.ready[:len(m.ready)-1]
			classify(p)
		}
	}
	return never
}

func (m *merger) insertReady(p *partitionReader) {
	index := len(m.ready)
	if index > 0 {
		index = sort.Search(index, func(i int) bool { return !precedes(p, m.ready[i]) })
	}
	m.ready = slices.Insert(m.ready, index, p)
}

// precedes orders the heads of two partitions by sample time, and then by Kafka timestamp.
func precedes(a, b *partitionReader) bool {
	if a.headOrderNs != b.headOrderNs {
		return a.headOrderNs < b.headOrderNs
	}
	return a.headKafkaTimeNs < b.headKafkaTimeNs
}

// findReleaseTime returns until when the head of p waits for the awaited
// partitions, and removes those that can hold back no record any more.
func (m *merger) findReleaseTime(p *partitionReader, nowNs int64) (releaseNs int64) {
	for i := len(m.awaitedPartitions) - 1; i >= 0; i-- {
		other := m.awaitedPartitions[i]
		var untilNs int64
		if other.hasBacklog() {
			untilNs = other.lastFetchNs + maxBacklogHoldNs
			releaseNs = max(releaseNs, untilNs)
		} else if untilNs = max(other.last.fetchedNs, m.activeSinceNs) + m.maxHoldNs; other.last.orderNs < p.headOrderNs {
			arrivalNs := min(p.headKafkaTimeNs, p.queue[0].receivedNs)
			releaseNs = max(releaseNs, min(untilNs, arrivalNs+m.maxHoldNs))
		}
		if untilNs <= nowNs {
			m.awaitedPartitions = slices.Delete(m.awaitedPartitions, i, i+1)
		}
	}
	return releaseNs
}
