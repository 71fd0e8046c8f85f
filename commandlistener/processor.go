package commandlistener

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"nxwriter/internal/job"
)

const (
	idleCommitInterval = 30 * time.Second
	maxQueuedBytes     = 64 << 20 // later commands wait unloaded
)

// processor handles commands one at a time, and commits the offsets up to which it has.
type processor struct {
	accepts func(*job.Request) bool
	// handle returns false to end the processing and leave the request to the next processor.
	handle func(job.Request) bool
	// isUrgent selects the requests that are committed one by one.
	isUrgent func(*job.Request) bool
	commit   func(offsetMap) (succeeded bool)
}

// run processes the commands from the given offsets on, until ctx ends.
func (p processor) run(ctx context.Context, reader *topicReader, from offsetMap) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	queue := job.NewQueue[job.Request]()
	var queuedBytes atomic.Int64
	err := reader.subscribe(ctx, from, func(request job.Request) {
		if p.accepts(&request) {
			if queuedBytes.Load() > maxQueuedBytes {
				request = unloadLarge(request, maxLoggedPayload)
			}
			queuedBytes.Add(int64(len(request.Payload)))
			queue.Push(request)
		}
	})
	handledOffsets, committedOffsets := maps.Clone(from), offsetMap(nil)
	commit := func() {
		if !maps.Equal(handledOffsets, committedOffsets) && p.commit(maps.Clone(handledOffsets)) {
			committedOffsets = maps.Clone(handledOffsets)
		}
	}
	for ; err == nil; err = ctx.Err() {
		next := reader.commands.getNextOffsets() // every command before these is in the queue
		for request := range queue.Drain {
			if queuedBytes.Add(-int64(len(request.Payload))); !p.handle(request) {
				commit()
				return
			}
			if handledOffsets[request.Ref.Partition()] = request.Ref.Offset + 1; p.isUrgent(&request) {
				commit()
			}
		}
		for partition, offset := range handledOffsets {
			handledOffsets[partition] = max(offset, next[partition])
		}
		commit()
		select {
		case <-queue.Ready():
		case <-time.After(idleCommitInterval): // heartbeats on the command topic advance the offsets too
		case <-ctx.Done():
		}
	}
}
