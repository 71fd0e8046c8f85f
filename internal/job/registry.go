package job

import (
	"context"
	"slices"
	"sync"
	"time"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/protocol/ess"
	"nxwriter/internal/protocol/report"
)

const maxRecentReports = 20

// Registry holds a copy of the state of this process's jobs. It is safe for concurrent use, and does no I/O.
type Registry struct {
	maxJobs int

	mutex           sync.Mutex
	entries         []*registryEntry
	changeSignal    chan struct{} // closed and replaced on every change
	retiring        bool
	supersededFiles []report.Superseded
	counts          struct{ finished, failed, revisions, handoverFailures int64 }
}

// registryEntry is guarded by the registry's mutex.
type registryEntry struct {
	job       Job
	visible   bool              // in status reports: from the start's answer to the final report
	getStatus func() report.Job // nil until the job has a StreamMaster
}

func (r *Registry) update(change func()) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	change()
	close(r.changeSignal)
	r.changeSignal = make(chan struct{})
}

// waitUntil evaluates condition under the mutex after each change. It returns false if ctx ends first.
func (r *Registry) waitUntil(ctx context.Context, condition func() bool) bool {
	for {
		r.mutex.Lock()
		satisfied, changeSignal := condition(), r.changeSignal
		r.mutex.Unlock()
		if satisfied {
			return ctx.Err() == nil
		}
		select {
		case <-changeSignal:
		case <-ctx.Done():
			return false
		}
	}
}

// registerJob adds a job. With needsSlot, it returns nil if no slot is free.
func (r *Registry) registerJob(job Job, needsSlot bool) (entry *registryEntry) {
	r.update(func() {
		if !needsSlot || r.hasFreeSlotLocked() {
			entry = &registryEntry{job: job}
			r.entries = append(r.entries, entry)
		}
	})
	return entry
}

func (r *Registry) unregisterJob(entry *registryEntry) {
	r.update(func() {
		r.entries = slices.DeleteFunc(r.entries, func(other *registryEntry) bool { return other == entry })
	})
}

// addReport removes a job from the status reports, and counts its final report.
func (r *Registry) addReport(entry *registryEntry, finalReport report.Finished, supersededPath string) {
	r.update(func() {
		entry.visible = false
		if r.counts.finished++; !finalReport.OK {
			r.counts.failed++
		}
		if finalReport.Revision > 1 {
			r.counts.revisions++
			r.supersededFiles = appendRecent(r.supersededFiles, report.Superseded{JobID: finalReport.JobID, Path: supersededPath, By: finalReport.Path, Revision: finalReport.Revision, OK: finalReport.OK})
		}
	})
}

func appendRecent[T any](items []T, item T) []T {
	return appendCopy(items[max(0, len(items)+1-maxRecentReports):], item)
}

func (r *Registry) countLocked(predicate func(*Job) bool) (count int) {
	for _, entry := range r.entries {
		if predicate(&entry.job) {
			count++
		}
	}
	return count
}

func (r *Registry) count(predicate func(*Job) bool) int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.countLocked(predicate)
}

func (r *Registry) containsJob(predicate func(*Job) bool) bool { return r.count(predicate) > 0 }

// hasFreeSlotLocked counts a job and its shards as one.
func (r *Registry) hasFreeSlotLocked() bool {
	jobIDs := map[string]bool{}
	for _, entry := range r.entries {
		if entry.job.HoldsSlot() {
			jobIDs[entry.job.Record.JobID] = true
		}
	}
	return !r.retiring && len(jobIDs) < r.maxJobs
}

// HasFreeSlot reports whether the process can take a start.
func (r *Registry) HasFreeSlot() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.hasFreeSlotLocked()
}

// WaitForSlot waits until HasFreeSlot equals free. It returns false if ctx ends first.
func (r *Registry) WaitForSlot(ctx context.Context, free bool) bool {
	return r.waitUntil(ctx, func() bool { return r.hasFreeSlotLocked() == free })
}

// AcceptsCommands reports whether a job with the id is being created or written by this process.
func (r *Registry) AcceptsCommands(jobID string) bool {
	key := jobstore.JobKey(jobID)
	return r.containsJob(func(job *Job) bool { return job.Record.Key == key && job.State < StateMoving })
}

// Retire makes the process take no more jobs.
func (r *Registry) Retire() { r.update(func() { r.retiring = true }) }

func (r *Registry) isRetiring() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.retiring
}

// WaitUntilRetired waits until, after Retire, only audits and notifications are left. It returns false if ctx ends first.
func (r *Registry) WaitUntilRetired(ctx context.Context) bool {
	return r.waitUntil(ctx, func() bool {
		return r.retiring && r.countLocked(func(job *Job) bool { return !job.State.isBackground() }) == 0
	})
}

// ReportStatus adds the jobs to status, and passes it to use. No job's final report is sent until use, which must not block, returns.
func (r *Registry) ReportStatus(status report.Status, use func(report.Status, []ess.Heartbeat)) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	status.MaxJobs, status.Jobs, status.Superseded = r.maxJobs, []report.Job{}, r.supersededFiles
	status.JobsFinished, status.JobsFailed, status.Revisions = r.counts.finished, r.counts.failed, r.counts.revisions
	status.Audits = r.countLocked(func(job *Job) bool { return job.State == StateAuditing })
	status.HandoverFailures = r.counts.handoverFailures
	status.ShardCount = r.countLocked(func(job *Job) bool { return job.Record.IsShard() && job.State <= StateClosing })
	var heartbeats []ess.Heartbeat
	for _, entry := range r.entries {
		if record := &entry.job.Record; record.Notification != nil {
			if status.PendingHandovers++; record.Notification.FailureCount > 0 && len(status.FailingHandovers) < maxRecentReports {
				status.FailingHandovers = append(status.FailingHandovers, report.FailingHandover{
					JobID: record.JobID, Path: record.Finished.Path, FailureCount: record.Notification.FailureCount, Error: record.Notification.LastError,
				})
			}
		}
		if entry.visible {
			status.Jobs = append(status.Jobs, entry.describeJob())
		}
		if record := &entry.job.Record; (entry.visible || delaysWrdn(record) && entry.job.State == StateAwaitingSuccessor) && sendsHeartbeats(record) {
			heartbeats = append(heartbeats, newHeartbeat(record))
		}
	}
	use(status, heartbeats)
}

func (e *registryEntry) describeJob() report.Job {
	record := &e.job.Record
	status := report.Job{
		JobID: record.JobID, State: report.StateStarting, FileName: record.FileName, StartTime: record.StartNs / 1e6,
		Warnings: []string{}, Topics: []report.Topic{}, Streams: []report.Stream{},
	}
	if e.getStatus != nil {
		status = e.getStatus()
	}
	status.StopTime, status.Revision = report.StopTime(record.StopNs), record.Revision.Number
	return status
}

// sendsHeartbeats is false after a job's first wrdn, because ESS's clients have then closed the run.
func sendsHeartbeats(record *jobstore.Record) bool {
	return !record.IsRevision() && !record.IsShard() && (!record.ESS || !record.Stalled)
}

func newHeartbeat(record *jobstore.Record) ess.Heartbeat {
	return ess.Heartbeat{
		ControlTopic: record.ControlTopic, JobID: record.JobID, FileName: record.FileName,
		StartNs: record.StartNs, StopNs: record.StopNs, StopGrace: time.Duration(record.StopGraceNs),
	}
}
