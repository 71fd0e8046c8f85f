package commandlistener

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"nxwriter/internal/job"
	"nxwriter/internal/kafka"
)

const (
	logRetention     = 10 * time.Minute
	maxLogLength     = 10_000
	maxLoggedPayload = 16 << 10 // bytes; a larger command is logged unloaded
)

type offsetMap = map[kafka.Partition]int64

// subscription receives the commands at or after its offsets. A partition without an offset is read from its start.
type subscription struct {
	from offsetMap
	// deliver runs under the log's mutex, and must not block.
	deliver func(job.Request)
}

func (s *subscription) deliverIfDue(request job.Request) {
	if request.Ref.Offset >= s.from[request.Ref.Partition()] {
		s.deliver(request)
	}
}

// commandLog keeps the recent commands, and passes new ones to subscriptions. It is safe for concurrent use, and does no I/O.
type commandLog struct {
	mutex    sync.Mutex
	requests []job.Request
	// requests holds every command of a partition from its offset in first up to that in next.
	first, next   offsetMap
	subscriptions map[*subscription]struct{}
	advanceSignal chan struct{} // closed and replaced when next changes
}

func newCommandLog() *commandLog {
	return &commandLog{first: offsetMap{}, next: offsetMap{}, subscriptions: map[*subscription]struct{}{}, advanceSignal: make(chan struct{})}
}

// unloadLarge drops the payload of a request that exceeds maxBytes.
func unloadLarge(request job.Request, maxBytes int) job.Request {
	if len(request.Payload) > maxBytes {
		request.Payload, request.Structure, request.Metadata, request.Unloaded = nil, nil, "", true
	}
	return request
}

// addPartition begins a partition at an offset unless the log has it, and returns the partition's next offset.
func (l *commandLog) addPartition(partition kafka.Partition, offset int64) int64 {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if _, found := l.next[partition]; !found {
		l.first[partition], l.next[partition] = offset, offset
	}
	return l.next[partition]
}

func (l *commandLog) removeTopic(topic string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	isRemoved := func(partition kafka.Partition, _ int64) bool { return partition.Topic == topic }
	maps.DeleteFunc(l.first, isRemoved)
	maps.DeleteFunc(l.next, isRemoved)
	l.requests = slices.DeleteFunc(l.requests, func(request job.Request) bool { return request.Ref.Topic == topic })
}

// truncatePartition drops a partition's offsets from the given one on, which Kafka is going to reuse.
func (l *commandLog) truncatePartition(partition kafka.Partition, offset int64) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.requests = slices.DeleteFunc(l.requests, func(request job.Request) bool {
		return request.Ref.Partition() == partition && request.Ref.Offset >= offset
	})
	l.first[partition] = min(l.first[partition], offset)
	for subscription := range l.subscriptions {
		subscription.from[partition] = min(subscription.from[partition], offset)
	}
}

// appendRequests adds the commands of one poll, which has read up to next.
func (l *commandLog) appendRequests(requests []job.Request, next offsetMap) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, request := range requests {
		l.requests = append(l.requests, unloadLarge(request, maxLoggedPayload))
		for subscription := range l.subscriptions {
			subscription.deliverIfDue(request)
		}
	}
	for partition, offset := range next {
		if _, found := l.next[partition]; found {
			l.next[partition] = offset
		}
	}
	close(l.advanceSignal)
	l.advanceSignal = make(chan struct{})
}

// pruneRequests drops the oldest commands beyond maxLogLength, and expired ones up to the first that isNeeded.
func (l *commandLog) pruneRequests(isNeeded func(*job.Request) bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for len(l.requests) > 0 {
		oldestRequest := &l.requests[0]
		if len(l.requests) <= maxLogLength && (time.Since(time.Unix(0, oldestRequest.ReceivedNs)) < logRetention || isNeeded(oldestRequest)) {
			break
		}
		l.first[oldestRequest.Ref.Partition()] = oldestRequest.Ref.Offset + 1
		*oldestRequest, l.requests = job.Request{}, l.requests[1:]
	}
}

// subscribe delivers older and the logged commands, and then new ones until ctx ends. older must hold the commands
// before the offsets in olderEnd. If the log does not reach back to those, subscribe only returns where it begins.
func (l *commandLog) subscribe(ctx context.Context, s *subscription, olderRequests []job.Request, olderEnd offsetMap) (missingEnd offsetMap) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	missingEnd = offsetMap{}
	for partition, offset := range olderEnd {
		if first := l.first[partition]; first > offset {
			missingEnd[partition] = first
		}
	}
	if len(missingEnd) > 0 {
		return missingEnd
	}
	for _, request := range sortByTime(slices.Concat(olderRequests, l.requests)) {
		s.deliverIfDue(request)
	}
	l.subscriptions[s] = struct{}{}
	context.AfterFunc(ctx, func() {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		delete(l.subscriptions, s)
	})
	return nil
}

// getNextOffsets returns the offsets up to which every subscription has received its commands.
func (l *commandLog) getNextOffsets() offsetMap {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return maps.Clone(l.next)
}

// waitForOffsets waits until the log has reached the given offsets.
func (l *commandLog) waitForOffsets(ctx context.Context, offsets offsetMap) error {
	for {
		l.mutex.Lock()
		maps.DeleteFunc(offsets, func(partition kafka.Partition, offset int64) bool { return l.next[partition] >= offset })
		advanceSignal := l.advanceSignal
		l.mutex.Unlock()
		if len(offsets) == 0 {
			return nil
		}
		select {
		case <-advanceSignal:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// filterRequests returns the logged commands that satisfy predicate.
func (l *commandLog) filterRequests(predicate func(*job.Request) bool) (requests []job.Request) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for i := range l.requests {
		if predicate(&l.requests[i]) {
			requests = append(requests, l.requests[i])
		}
	}
	return requests
}
