package streammaster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"nxwriter/internal/kafka"
)

const (
	snapshotIntervalNs = int64(time.Second)
	// unresponsiveNs is the duration of a snapshot from which a broker counts as hung.
	unresponsiveNs = int64(4 * time.Second)
)

// metadataSnapshot is the state of a set of topics at one time.
type metadataSnapshot struct {
	requestedNs, receivedNs int64
	topics                  map[string]kafka.TopicMetadata
	offsets                 map[kafka.Partition]partitionOffsets // nil if err is set
	err                     error
}

func takeSnapshot(ctx context.Context, cluster *kafka.Cluster, topicNames []string) *metadataSnapshot {
	snapshot := &metadataSnapshot{requestedNs: time.Now().UnixNano()}
	if len(topicNames) > 0 {
		if snapshot.topics, snapshot.err = cluster.DescribeTopics(ctx, topicNames...); snapshot.err == nil {
			snapshot.offsets, snapshot.err = listEndOffsets(ctx, cluster, snapshot.topics)
		}
	}
	snapshot.receivedNs = time.Now().UnixNano()
	return snapshot
}

func listEndOffsets(ctx context.Context, cluster *kafka.Cluster, topics map[string]kafka.TopicMetadata) (map[kafka.Partition]partitionOffsets, error) {
	var partitions []kafka.Partition
	for name, topic := range topics {
		if topic.Err != nil && !kafka.IsNonRetriable(topic.Err) {
			return nil, fmt.Errorf("topic %q: %w", name, topic.Err)
		}
		for _, p := range topic.Partitions {
			partitions = append(partitions, p.Partition)
		}
	}
	var logEnds map[kafka.Partition]int64
	var logEndErr error
	var requests sync.WaitGroup
	requests.Go(func() { logEnds, logEndErr = cluster.ListLogEndOffsets(ctx, partitions) })
	highWatermarks, err := cluster.ListEndOffsets(ctx, partitions)
	requests.Wait()
	if kafka.IsNonRetriable(logEndErr) { // not every implementation of the protocol reveals log end offsets
		logEndErr = nil
	}
	if err = cmp.Or(err, logEndErr); err != nil {
		return nil, err
	}
	offsets := make(map[kafka.Partition]partitionOffsets, len(partitions))
	for p, highWatermark := range highWatermarks {
		offsets[p] = partitionOffsets{highWatermark, max(highWatermark, logEnds[p])}
	}
	return offsets, nil
}

// clusterHealth schedules a job's snapshots, and tracks outages from their results.
type clusterHealth struct {
	nextSnapshotNs    int64
	pendingSinceNs    int64 // when the snapshot in progress was requested, or 0
	healthySnapshotNs int64 // when the latest successful snapshot was requested, or 0

	err           error // of the latest snapshot
	outageStartNs int64 // of the current outage, or 0
	// hangStartNs is when a broker first hung during the current outage, or 0.
	hangStartNs int64
}

// findSnapshotTime returns when the next snapshot is due: periodically, and at each of eventTimesNs.
func (h *clusterHealth) findSnapshotTime(eventTimesNs ...int64) int64 {
	dueNs := h.nextSnapshotNs
	for _, eventNs := range eventTimesNs {
		if h.err == nil && h.healthySnapshotNs < eventNs {
			dueNs = min(dueNs, eventNs)
		}
	}
	return dueNs
}

var errUnresponsive = errors.New("a broker does not respond")

// observeSnapshot returns the hangStartNs that applies to leader changes in snapshot.
func (h *clusterHealth) observeSnapshot(snapshot *metadataSnapshot) (hangStartNs int64) {
	h.pendingSinceNs, h.err = 0, snapshot.err
	if snapshot.receivedNs-snapshot.requestedNs >= unresponsiveNs {
		h.err, h.hangStartNs = cmp.Or(h.err, errUnresponsive), cmp.Or(h.hangStartNs, snapshot.requestedNs)
	}
	hangStartNs = h.hangStartNs
	if h.err != nil {
		h.outageStartNs, h.nextSnapshotNs = cmp.Or(h.outageStartNs, snapshot.requestedNs), snapshot.receivedNs+int64(kafka.RetryBackoff)
	} else {
		h.outageStartNs, h.hangStartNs = 0, 0
		h.healthySnapshotNs, h.nextSnapshotNs = snapshot.requestedNs, snapshot.receivedNs+snapshotIntervalNs
	}
	return hangStartNs
}

// checkReachable returns the cause of the current outage, which includes a snapshot that is overdue.
func (h *clusterHealth) checkReachable(nowNs int64) error {
	if h.err == nil && h.pendingSinceNs != 0 && nowNs-h.pendingSinceNs >= unresponsiveNs {
		return errUnresponsive
	}
	return h.err
}
