package streammaster

import (
	"sync"
	"time"
)

// DefaultGrace is the grace of SetStop that stands for --time-after-stop.
const DefaultGrace time.Duration = -1

// stopRequest is the combined effect of a job's stop and abort commands.
type stopRequest struct {
	stopNs    int64
	grace     time.Duration
	isAborted bool
	isSealed  bool // only for a shard
}

// stopRequests passes the latest stopRequest from other goroutines to StreamMaster.Run.
type stopRequests struct {
	changeSignal chan struct{}

	mu            sync.Mutex
	latestRequest stopRequest
	isClosing     bool
}

// update modifies the request, and reports false if the job is already closing.
func (r *stopRequests) update(modify func(*stopRequest)) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosing {
		return false
	}
	modify(&r.latestRequest)
	select {
	case r.changeSignal <- struct{}{}:
	default:
	}
	return true
}

func (r *stopRequests) load() (latestRequest stopRequest, isClosing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latestRequest, r.isClosing
}

// closeIfApplied refuses further updates and reports true, unless one has arrived since applied.
func (r *stopRequests) closeIfApplied(appliedRequest stopRequest) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isClosing = r.latestRequest == appliedRequest
	return r.isClosing
}

// close refuses further updates.
func (r *stopRequests) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isClosing = true
}
