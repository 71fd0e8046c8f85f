package job

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/protocol/report"
)

// resumeMarginBytes is how much space must be freed on a full disk before a stalled job resumes.
const resumeMarginBytes = 8 << 20

// Transition returns the job's next state and the effects to run. It does no I/O, reads no
// clock and does not modify its arguments. It ignores an event that does not apply in the job's state.
func Transition(job Job, event Event) (Job, []Effect) {
	switch event := event.(type) {
	case Adopted:
		return adoptJob(job, event)
	case FileOpened:
		job.Record = event.Record
		return beginWriting(job, event.Warnings)
	case FileFailed:
		job.Record = event.Record
		if job.State == StateCreating {
			return rejectJob(job, event.Result.Err)
		}
		return endAttempt(job, event.Result)
	case CommandReceived:
		if job.State.hasMaster() {
			return handleCommand(job, event)
		}
	case LinkedJobRead:
		if job.State == StateWriting {
			return job, followCanceledSwitch(&job.Record, &event.Record)
		}
	case CoordinatorRead:
		if job.State == StateWriting {
			return followCoordinator(job, event.Record)
		}
	case StopSealed:
		if job.State.hasMaster() {
			job.State, job.Record.Sealed = StateClosing, true
			return job, []Effect{SaveRecord{}}
		}
	case SuccessorCreated:
		if errors.Is(event.Err, context.Canceled) { // the process exits, and the next owner reads the switch again
			job.State = StateClosing
			break
		} else if event.Err != nil {
			return answerWithoutChange(job, *event.Change.Request, NewErrorReply(event.Change.Request, event.Err))
		}
		return job, []Effect{UpdateWindow{event.Change}}
	case WindowUpdated:
		if !event.InTime {
			return deferChange(job, event.Change)
		}
		return commitChange(job, event.Change)
	case BecameIdle:
		job.Idle = true
	case MasterEnded:
		return endAttempt(job, event.Result)
	case ReplyDelivered:
		if len(job.Record.Unanswered) > 0 {
			job.Record.Unanswered = job.Record.Unanswered[1:]
			return job, []Effect{SaveRecord{}}
		}
	case MoveEnded:
		return endMove(job, event)
	case ReportDelivered:
		if job.State != StateReporting {
			break
		} else if job.Handover.OnFinished != "" && !job.Record.Announced {
			return job, []Effect{QueueNotification{newNotificationRecord(&job.Record)}}
		}
		return completeReporting(job)
	case NotificationQueued:
		return completeReporting(job)
	case ProgramEnded:
		return endProgram(job, event)
	case ChainEnded:
		if job.State == StateAwaitingSuccessor {
			job.State = StateReporting
			return job, []Effect{SendWrdn{addFailures(*job.Record.Finished, event.Failures)}}
		}
	case AuditEnded:
		return endAudit(job, event)
	case ShutdownRequested:
		if !job.State.hasMaster() { // a StreamMaster ends with MasterEnded
			job.State = StateSuspended
			return job, []Effect{Release{}}
		}
	case LeaseLost:
		job.State = StateLost
		return job, []Effect{Release{}}
	}
	return job, nil
}

// adoptJob continues from the stage that the record shows.
func adoptJob(job Job, event Adopted) (Job, []Effect) {
	record := &job.Record
	if event.FileNameTaken { // the previous owner crashed before it could reject the start
		return rejectJob(job, newFileExistsError(record.FileName))
	}
	effects := resendReplies(record)
	switch {
	case record.IsShard() && record.Finished != nil:
		return adoptEndedShard(job, event)
	case record.IsShard():
		job.State, effects = StateRecovering, []Effect{RecoverFile{}}
	case record.Notification != nil:
		job.State, effects = StateNotifying, []Effect{RunProgram{}}
	case record.Announced:
		job.State = StateAwaitingSuccessor
	case record.Finished != nil:
		return beginHandover(job, effects)
	case record.IsRevision() && !record.Revision.LateData:
		job.State, effects = StateAuditing, append(effects, SaveRecord{}, Audit{})
	default:
		job.State, effects = StateRecovering, append(effects, ShowStatus{}, RecoverFile{})
	}
	return job, effects
}

func resendReplies(record *jobstore.Record) (effects []Effect) {
	for _, reply := range record.Unanswered {
		effects = append(effects, SendReply{Reply: reply})
	}
	return effects
}

func beginWriting(job Job, warnings []string) (Job, []Effect) {
	isNew := job.State == StateCreating
	if job.State = StateWriting; job.Record.Sealed {
		job.State = StateClosing
	}
	switch {
	case isNew:
		job.Record.Unanswered = slices.Clone(job.Record.Unanswered)
		for i := range job.Record.Unanswered { // the start's reply; a switch's new job has none
			job.Record.Unanswered[i].Warnings = warnings
		}
		return job, append(resendReplies(&job.Record), RunMaster{}, ShowStatus{})
	case job.Record.ResumeAtFreeBytes > 0:
		job.Record.ResumeAtFreeBytes = 0
		return job, []Effect{SaveRecord{}, RunMaster{}}
	default:
		return job, []Effect{RunMaster{}}
	}
}

func rejectJob(job Job, err error) (Job, []Effect) {
	job.State = StateRejected
	effects := []Effect{Delete{}}
	for _, reply := range job.Record.Unanswered {
		reply.OK, reply.Code, reply.Message = false, getStatusCode(err), err.Error()
		effects = append(effects, SendReply{Reply: reply})
	}
	return job, effects
}

// endAttempt handles the end of the StreamMaster, or the failure to start one.
func endAttempt(job Job, result Result) (Job, []Effect) {
	record := &job.Record
	finalReport := completeReport(record, result.Report)
	switch {
	case result.Suspended:
		job.State = StateSuspended
		return job, []Effect{Release{FileSuspended: true}}
	case result.DiskFull && !record.Aborted:
		finalReport.Message += "; the job resumes once there is disk space"
		effects := []Effect{SaveRecord{}}
		if record.ResumeAtFreeBytes == 0 && !record.IsShard() { // otherwise nothing was written since the last such report
			effects = append(effects, Announce{Report: finalReport, Wrdn: record.ESS && !record.Stalled})
		}
		job.State, record.Stalled, record.ResumeAtFreeBytes = StateStalled, true, result.FreeBytes+resumeMarginBytes
		return job, append(effects, Release{FileSuspended: true})
	case record.IsShard():
		return endShard(job, result)
	}
	record.Finished, record.Audit = &finalReport, result.Audit
	if finalReport.OK {
		record.MovesTo = job.Handover.FinishedDirectory
	}
	effects := []Effect{SaveRecord{}}
	for _, request := range job.Deferred {
		reply := newLateReply(&request, record)
		record.Commands, record.Unanswered = appendCopy(record.Commands, request.Ref), appendCopy(record.Unanswered, reply)
		effects = append(effects, SendReply{reply, &request})
	}
	job.Deferred = nil
	return beginHandover(job, effects)
}

// completeReport adds the record's fields to the StreamMaster's report.
func completeReport(record *jobstore.Record, finalReport report.Finished) report.Finished {
	finalReport.JobID, finalReport.FileName, finalReport.Metadata = record.JobID, record.FileName, []byte(cmp.Or(record.Metadata, "{}"))
	finalReport.Revision, finalReport.Supersedes = max(1, record.Revision.Number), record.Revision.Supersedes
	for _, warning := range record.Warnings {
		if !slices.Contains(finalReport.Warnings, warning) {
			finalReport.Warnings = appendCopy(finalReport.Warnings, warning)
		}
	}
	return finalReport
}

// newAnnouncement omits the wrdn of a job that has sent one for a full disk, because its client has closed the run.
func newAnnouncement(record *jobstore.Record, finalReport report.Finished) Announce {
	return Announce{Report: finalReport, Wrdn: record.ESS && !record.Stalled && !delaysWrdn(record)}
}

// delaysWrdn is true for a switched pl72 job. Its client would take the wrdn as the end of the run, and never stop the successor.
func delaysWrdn(record *jobstore.Record) bool {
	return record.ESS && record.Successor != "" && record.RootJobID == "" && !record.Stalled && !record.IsRevision()
}

// addFailures makes the first file's wrdn fail with its successors, because ESS's clients take it as the outcome of the whole run.
func addFailures(finalReport report.Finished, failures []string) report.Finished {
	if len(failures) > 0 {
		finalReport.OK, finalReport.Message = false, strings.TrimPrefix(finalReport.Message+"; "+strings.Join(failures, "; "), "; ")
	}
	return finalReport
}

func completeReporting(job Job) (Job, []Effect) {
	if delaysWrdn(&job.Record) && !job.Record.Announced {
		job.State, job.Record.Announced = StateAwaitingSuccessor, true
		return job, []Effect{SaveRecord{}}
	}
	job.State = StateFinished
	return job, []Effect{Retire{newRevisionRecord(&job.Record)}}
}

// newRevisionRecord returns the job that audits a finished file and rewrites it if necessary, or nil.
func newRevisionRecord(record *jobstore.Record) *jobstore.Record {
	if record.Audit == nil {
		return nil
	}
	revision := jobstore.Revision{
		Number: max(1, record.Revision.Number) + 1, Supersedes: record.FileName, SupersedesPath: record.Finished.Path, Baseline: record.Revision.Baseline,
	}
	if record.Finished.OK || !record.IsRevision() { // a failed revision must not lower the baseline
		revision.Baseline = slices.DeleteFunc(slices.Clone(record.Finished.Streams), func(stream report.Stream) bool { return stream.Written == 0 })
	}
	return &jobstore.Record{
		JobID: record.JobID, FileName: outputdir.NextRevisionName(record.FileName, revision.Number-1), Instrument: record.Instrument,
		Metadata: record.Metadata, ESS: record.ESS, ControlTopic: record.ControlTopic, CommandTopic: record.CommandTopic, PoolTopic: record.PoolTopic,
		StartNs: record.StartNs, StopNs: record.StopNs, SentNs: record.SentNs, Commands: record.Commands[:1],
		MaxDataFileBytes: record.MaxDataFileBytes, ShardCount: record.ShardCount, Audit: record.Audit, Revision: revision,
	}
}

func endAudit(job Job, event AuditEnded) (Job, []Effect) {
	switch {
	case event.Result.Err != nil:
		return endAttempt(job, event.Result)
	case event.LateData:
		job.State, job.Record.Revision.LateData = StateRecovering, true
		return job, []Effect{SaveRecord{}, ShowStatus{}, RecoverFile{}}
	default:
		job.State = StateFinished
		return job, []Effect{Delete{}}
	}
}

// appendCopy appends without writing to the array that earlier values of a Job share.
func appendCopy[T any](items []T, item T) []T { return append(slices.Clip(items), item) }
