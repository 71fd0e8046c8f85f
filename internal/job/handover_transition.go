package job

import (
	"fmt"
	"time"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
)

const (
	// maxMoveAttempts is low because clients wait for the final report, which follows the move.
	maxMoveAttempts = 3
	maxRetryDelay   = 5 * time.Minute
)

// getRetryDelay doubles from 1 s after the first failure.
func getRetryDelay(failureCount int) time.Duration {
	return min(time.Second<<min(failureCount-1, 10), maxRetryDelay)
}

// beginHandover moves a final file if the record asks for that, and otherwise reports it.
func beginHandover(job Job, effects []Effect) (Job, []Effect) {
	if job.Record.MovesTo != "" {
		job.State = StateMoving
		return job, append(effects, MoveRun{})
	}
	job.State = StateReporting
	return job, append(effects, newAnnouncement(&job.Record, *job.Record.Finished))
}

// endMove retries a failed move, or reports the run where it now is.
func endMove(job Job, event MoveEnded) (Job, []Effect) {
	finalReport := *job.Record.Finished
	if job.MoveAttempts++; event.Err != nil && job.MoveAttempts < maxMoveAttempts {
		return job, []Effect{MoveRun{getRetryDelay(job.MoveAttempts)}}
	} else if event.Err != nil {
		finalReport.Warnings = appendCopy(finalReport.Warnings, fmt.Sprintf("the run was not moved to %s: %v", job.Record.MovesTo, event.Err))
	} else {
		finalReport.SetPath(outputdir.Join(job.Record.MovesTo, job.Record.FileName))
	}
	job.Record.Finished, job.Record.MovesTo = &finalReport, ""
	return beginHandover(job, []Effect{SaveRecord{}})
}

// newNotificationRecord returns the job that runs --on-finished for a reported file. It is a job
// of its own, so that a failing program delays neither the audit nor the wrdn of a predecessor.
func newNotificationRecord(record *jobstore.Record) jobstore.Record {
	return jobstore.Record{
		JobID: record.JobID, FileName: record.FileName, CommandTopic: record.CommandTopic, PoolTopic: record.PoolTopic,
		Commands: record.Commands[:1], Finished: record.Finished, Notification: &jobstore.Notification{},
	}
}

func endProgram(job Job, event ProgramEnded) (Job, []Effect) {
	if event.Err == nil {
		job.State = StateFinished
		return job, []Effect{Delete{}}
	}
	failureCount := job.Record.Notification.FailureCount + 1
	job.Record.Notification = &jobstore.Notification{FailureCount: failureCount, LastError: event.Err.Error()}
	return job, []Effect{SaveRecord{}, RunProgram{getRetryDelay(failureCount)}}
}
