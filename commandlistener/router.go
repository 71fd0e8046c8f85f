package commandlistener

import (
	"context"
	"slices"
	"time"

	"nxwriter/internal/job"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
)

// router passes commands to jobs by job_id. It implements job.CommandSource.
type router struct {
	reader          *topicReader
	offsets         *groupOffsets
	unmatchedSet    *unmatchedCommands
	topics          []string        // the command topic and the pool topic
	connectedSignal <-chan struct{} // closed once the reader follows those
}

func (r *router) listTopics(controlTopic string) []string {
	if controlTopic == "" || slices.Contains(r.topics, controlTopic) {
		return r.topics
	}
	return append(slices.Clone(r.topics), controlTopic)
}

// listPartitions leaves out a topic that has been deleted or is forbidden, which the reader reports.
func (r *router) listPartitions(ctx context.Context, controlTopic string) (partitions []kafka.Partition, err error) {
	accessByTopic, err := r.reader.cluster.DescribeAccess(ctx, r.listTopics(controlTopic)...)
	for _, access := range accessByTopic {
		if access.ReadErr == nil {
			partitions = append(partitions, access.Partitions...)
		}
	}
	return partitions, err
}

// Subscribe begins before the job's start, to find the commands that overtook it.
func (r *router) Subscribe(ctx context.Context, record jobstore.Record, deliver func(job.Request)) error {
	select {
	case <-r.connectedSignal:
	case <-ctx.Done():
		return ctx.Err()
	}
	from := offsetMap{}
	for {
		partitions, err := r.listPartitions(ctx, record.ControlTopic)
		if err == nil {
			var results map[kafka.Partition]kafka.SeekResult
			results, err = r.reader.cluster.SeekTime(ctx, partitions, min(record.SentNs, time.Now().UnixNano())-int64(job.MaxCommandLead))
			for partition, result := range results {
				from[partition] = max(result.LogStartOffset, min(result.Offset, job.GetFirstUnhandled(&record, partition)))
			}
		}
		if err == nil {
			break
		} else if !kafka.SleepContext(ctx, kafka.RetryBackoff) {
			return ctx.Err()
		}
	}
	r.reader.followTopics(ctx, r.listTopics(record.ControlTopic), from)
	topics := r.listTopics(record.ControlTopic)
	return r.reader.subscribe(ctx, from, func(request job.Request) {
		if (request.JobID == record.JobID || request.JobID == record.RootJobID && request.JobID != "") && slices.Contains(topics, request.Ref.Topic) {
			deliver(request)
		}
	})
}

func (r *router) CatchUp(ctx context.Context, controlTopic string) error {
	return r.reader.catchUp(ctx, r.listTopics(controlTopic))
}

func (r *router) Load(ctx context.Context, request *job.Request) error {
	return r.reader.loadRequest(ctx, request)
}

// GetHistory takes the pool's committed offsets as the end of the handled commands, or the high watermark where it has none.
func (r *router) GetHistory(ctx context.Context, jobID, controlTopic string) (map[kafka.Partition]int64, []jobstore.CommandRef, error) {
	firstUnhandled, err := retryRequest(ctx, func() (offsetMap, error) {
		partitions, err := r.listPartitions(ctx, controlTopic)
		if err != nil {
			return nil, err
		}
		return r.reader.cluster.ListEndOffsets(ctx, partitions)
	})
	if err != nil {
		return nil, nil, err
	}
	lowerOffsets(firstUnhandled, r.offsets.fetchOffsets(ctx))
	pendingRefs, answeredRefs := r.unmatchedSet.getHistory(jobID)
	for _, ref := range pendingRefs {
		lowerOffsets(firstUnhandled, offsetMap{ref.Partition(): ref.Offset})
	}
	return firstUnhandled, answeredRefs, nil
}

// lowerOffsets limits each of offsets to the partition's offset in limits, if it has one.
func lowerOffsets(offsets, limits offsetMap) {
	for partition, limit := range limits {
		if offset, found := offsets[partition]; found {
			offsets[partition] = min(offset, limit)
		}
	}
}
