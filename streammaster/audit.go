package streammaster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/source"
	"nxwriter/writer"
)

// ClosedJob is the JSON-serialisable description of a closed job that an Auditor needs.
type ClosedJob struct {
	StartNs int64 `json:"start_ns"`
	StopNs  int64 `json:"stop_ns"`
	// DeadlineNs is the end of --late-data-window.
	DeadlineNs int64                           `json:"deadline_ns"`
	Streams    map[string][]source.AuditStream `json:"streams"` // by topic
	// EndPositions follow the last record that the job consumed of each partition.
	EndPositions []kafka.Position `json:"end_positions"`
	// Origins are each partition's first record with a sample of the window, or
	// else its end position. Kafka may delete earlier records without harm to a revision.
	Origins []kafka.Position `json:"origins"`
}

func describeClosedJob(state *jobState) *ClosedJob {
	job := &ClosedJob{StartNs: state.window.Start, StopNs: state.window.Stop, DeadlineNs: state.stop.LateDataEndNs(), Streams: map[string][]source.AuditStream{}}
	for name, t := range state.topicsByName {
		job.Streams[name] = t.router.AuditStreams()
	}
	job.EndPositions, job.Origins = listPositions(state)
	return job
}

// listPositions returns ClosedJob.EndPositions and ClosedJob.Origins.
func listPositions(state *jobState) (ends, origins []kafka.Position) {
	for p := range state.allPartitions {
		origin := p.Next
		if p.Origin != nil {
			origin = origin.WithOffset(*p.Origin)
		}
		ends, origins = append(ends, p.Next), append(origins, origin)
	}
	for i := range state.shards {
		shard := &state.shards[i].State
		ends, origins = mergePositions(ends, shard.EndPositions), mergePositions(origins, shard.Origins)
	}
	return ends, origins
}

// audit is the state of one Watch call.
type audit struct {
	ctx                context.Context
	stopNs, deadlineNs int64
	matchers           map[string]*source.Matcher            // by topic
	partitions         map[kafka.Partition]*auditedPartition // those with records left to check
	hasEnds            bool                                  // a snapshot from after the deadline has set the partitions' ends

	hasLateData bool
	err         error
	done        chan struct{}
}

type auditedPartition struct {
	next kafka.Position
	end  partitionEnd
}

func newAudit(ctx context.Context, job ClosedJob) *audit {
	a := &audit{
		ctx: ctx, stopNs: job.StopNs, deadlineNs: job.DeadlineNs, done: make(chan struct{}),
		matchers: map[string]*source.Matcher{}, partitions: map[kafka.Partition]*auditedPartition{},
	}
	for topic, streams := range job.Streams {
		a.matchers[topic] = source.NewMatcher(streams, writer.Window{Start: job.StartNs, Stop: job.StopNs})
	}
	for _, position := range job.EndPositions {
		if a.matchers[position.Topic] != nil {
			a.partitions[position.Partition] = &auditedPartition{next: position}
		}
	}
	return a
}

func (a *audit) applySnapshot(snapshot *metadataSnapshot) {
	for name := range a.matchers {
		if _, isDescribed := snapshot.topics[name]; !isDescribed { // the snapshot was requested before this audit began
			return
		}
	}
	for p, partition := range a.partitions {
		if topic := snapshot.topics[p.Topic]; topic.Err != nil {
			a.err = fmt.Errorf("topic %q cannot be read: %w", p.Topic, topic.Err)
		} else if partition.next.IsOtherTopic(topic.ID) {
			a.err = fmt.Errorf("%v: %v", p, &kafka.Loss{Kind: kafka.LossTopicRecreated})
		}
	}
	if a.hasEnds {
		return
	}
	a.hasEnds = snapshot.requestedNs >= a.deadlineNs
	for p, offsets := range snapshot.offsets {
		if a.matchers[p.Topic] == nil {
			continue
		}
		if a.partitions[p] == nil { // created after the close
			a.partitions[p] = &auditedPartition{next: p.At(0)}
		}
		a.partitions[p].end.offset = offsets.highWatermark
	}
}

// checkFetch takes the result of findEarliestTimes for fetch.Records.
func (a *audit) checkFetch(fetch *kafka.Fetch, earliestTimesNs []int64) {
	p := fetch.Next.Partition
	partition := a.partitions[p]
	if partition == nil {
		return
	}
	matcher, nowNs := a.matchers[p.Topic], time.Now().UnixNano()
	for i, record := range fetch.Records {
		if a.hasLateData || partition.end.isPastWindow || a.hasEnds && record.Offset >= partition.end.offset {
			break
		}
		if record.Offset >= partition.next.Offset {
			a.hasLateData = earliestTimesNs[i] <= a.stopNs && matcher.Matches(record)
			partition.end.observeRecord(record.Time, a.deadlineNs, nowNs, len(record.Value), false, false)
		}
	}
	if loss := fetch.Loss; loss != nil && (loss.EndOffset > partition.next.Offset || loss.Kind == kafka.LossTruncated || loss.Kind == kafka.LossTopicRecreated) {
		a.err = fmt.Errorf("%v: %v", p, loss)
	} else if kafka.IsNonRetriable(fetch.Err) {
		a.err = fmt.Errorf("%v cannot be read: %w", p, fetch.Err)
	}
	if fetch.Next.Offset > partition.next.Offset {
		partition.next = fetch.Next
	}
}

// finishIfDone reports whether the audit has ended, and then releases its Watch call.
func (a *audit) finishIfDone() bool {
	if a.hasEnds {
		maps.DeleteFunc(a.partitions, func(_ kafka.Partition, p *auditedPartition) bool {
			return p.end.isPastWindow || p.next.Offset >= p.end.offset
		})
	}
	if a.err = errors.Join(a.err, a.ctx.Err()); a.hasLateData {
		a.err = nil
	} else if a.err == nil && (!a.hasEnds || len(a.partitions) > 0) {
		return false
	}
	close(a.done)
	return true
}
