package commandlistener

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"nxwriter/internal/job"
	"nxwriter/internal/job/jobstore"
)

const maxUnmatchedCount = 10_000

// unmatchedCommands holds the commands from the pool that a job is expected to answer, until one has
// or the pool must. It is safe for concurrent use, and does no I/O.
type unmatchedCommands struct {
	mutex            sync.Mutex
	pendingRequests  map[jobstore.CommandRef]job.Request
	answeredCommands []answeredCommand // the latest that were answered without a job
}

type answeredCommand struct {
	jobID string
	ref   jobstore.CommandRef
}

func (u *unmatchedCommands) addRequest(request job.Request) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if len(u.pendingRequests) < maxUnmatchedCount {
		u.pendingRequests[request.Ref] = unloadLarge(request, maxLoggedPayload)
	}
}

// listPending returns the oldest first.
func (u *unmatchedCommands) listPending() []job.Request {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return slices.SortedFunc(maps.Values(u.pendingRequests), func(a, b job.Request) int { return cmp.Compare(a.ReceivedNs, b.ReceivedNs) })
}

// resolveRequest removes a pending request and reports true, unless mustWait is true at that moment.
func (u *unmatchedCommands) resolveRequest(request *job.Request, isAnswered bool, mustWait func() bool) bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if mustWait() {
		return false
	}
	delete(u.pendingRequests, request.Ref)
	if isAnswered {
		u.answeredCommands = append(u.answeredCommands[max(0, len(u.answeredCommands)-maxUnmatchedCount):], answeredCommand{request.JobID, request.Ref})
	}
	return true
}

// getHistory returns the pending and the answered commands for a job id.
func (u *unmatchedCommands) getHistory(jobID string) (pendingRefs, answeredRefs []jobstore.CommandRef) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for ref, request := range u.pendingRequests {
		if request.JobID == jobID {
			pendingRefs = append(pendingRefs, ref)
		}
	}
	for _, command := range u.answeredCommands {
		if command.jobID == jobID {
			answeredRefs = append(answeredRefs, command.ref)
		}
	}
	return pendingRefs, answeredRefs
}
