package job

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

// handleCommand is the part of Transition that applies or declines a command, exactly once.
func handleCommand(job Job, event CommandReceived) (Job, []Effect) {
	request, record := &event.Request, &job.Record
	if slices.Contains(record.Commands, request.Ref) || !isAddressedTo(request, record, event.Successor) {
		return job, nil
	}
	ordering := getOrdering(request, record)
	switch {
	case request.Kind == command.Start && (ordering.beforeStart || request.Err != nil): // the pool answers it
		return job, nil
	case request.Err != nil:
		return answerWithoutChange(job, *request, NewErrorReply(request, request.Err))
	case ordering.beforeStart && !hasOvertakenStart(request, record):
		return answerWithoutChange(job, *request, NewErrorReply(request, errBeforeStart))
	case request.Kind == command.Start:
		return answerWithoutChange(job, *request, newRepeatedStartReply(request, record))
	}

	change := WindowChange{Request: request}
	if ordering.beforeStart {
		change.Caveat = "that was sent before the start"
	} else if correctSlowClock(request, record) && !request.Abort {
		change.Caveat = "by the writer's clock, as its sender's dates it before the start"
	}
	if job.State == StateClosing {
		return deferChange(job, change)
	}
	decide := decideStop
	if request.Kind == command.Switch {
		decide = decideSwitch
	}
	switch reply := decide(&change, record, &event); {
	case reply != nil:
		return answerWithoutChange(job, *request, *reply)
	case change.Successor != nil:
		return job, []Effect{CreateSuccessor{change}}
	default:
		return job, []Effect{UpdateWindow{change}}
	}
}

// correctSlowClock replaces the time of a request that follows the job's start, but is dated
// before it, by the time at which it was received. It reports whether the request's "now" has changed.
func correctSlowClock(request *Request, record *jobstore.Record) bool {
	if request.SentNs >= record.SentNs {
		return false
	}
	request.SentNs = request.ReceivedNs - request.ReceivedNs%int64(time.Millisecond)
	if request.StopIsNow {
		request.Stop = request.SentNs
	} else if request.SwitchIsNow {
		request.Start = request.SentNs
	}
	return request.StopIsNow || request.SwitchIsNow
}

// decideStop completes change, or returns the reply to a stop that changes nothing.
func decideStop(change *WindowChange, record *jobstore.Record, event *CommandReceived) *report.Reply {
	stop := change.Request
	change.StopNs, change.GraceNs, change.Abort = stop.Stop, int64(stop.Dialect.StopGrace), stop.Abort
	switch {
	case isDuplicateStop(stop, record): // it must not undo the stops that were sent in between
		return new(newUnchangedReply(stop, "the command has already been applied"))
	case record.Aborted:
		return new(newUnchangedReply(stop, "the job has been aborted"))
	case stop.Abort:
		change.StopNs = min(stop.Stop, record.StopNs)
	case stop.Stop == record.StopNs, stop.StopIsNow && record.StopNs <= stop.Stop:
		return new(newUnchangedReply(stop, "the job stops at "+formatTime(record.StopNs)))
	case record.SwitchCanceled && stop.Stop > record.StopNs:
		return newCanceledSwitchReply(stop, record)
	case record.Successor != "" && (!isSwitchPending(stop, event.Successor) || stop.Stop > record.StopNs):
		return new(newConflictReply(stop, "the job has been switched to %q; stop that one", record.Successor))
	case stop.Stop < record.StartNs && !stop.StopIsNow && !stop.Dialect.AcceptsAnyStopTime:
		return new(newReply(stop, http.StatusBadRequest, fmt.Sprintf("stop_time: %s is before the job's start, %s", formatTime(stop.Stop), formatTime(record.StartNs))))
	case record.Predecessor != "" && stop.Stop < record.StartNs && isSwitchPending(stop, record) && event.NowNs < record.StartNs:
		change.CancelsSwitchWith = record.Predecessor // after the switch time, the predecessor may have closed its file
	default:
		change.CancelsSwitchWith = record.Successor
	}
	return nil
}

func isDuplicateStop(stop *Request, record *jobstore.Record) bool {
	return stop.ID != "" && !stop.Abort && slices.ContainsFunc(record.Commands[1:], func(handledRef jobstore.CommandRef) bool {
		return handledRef.CommandID == stop.ID && handledRef.StopNs == stop.Ref.StopNs
	})
}

// decideSwitch completes change, or returns the reply to a switch that changes nothing. The two jobs share
// only the switch time: this one stops 1 ns before it, and the successor reads Kafka from there.
func decideSwitch(change *WindowChange, record *jobstore.Record, event *CommandReceived) *report.Reply {
	request, newJob := change.Request, event.NewJob
	stopNs := request.Stop
	if stopNs == command.Open {
		stopNs = record.StopNs
	}
	switch isRepeat := record.Successor == request.NewJobID; {
	case isRepeat && record.SwitchCanceled:
		return newCanceledSwitchReply(request, record)
	case isRepeat && newJob != nil && !isSatisfiedBy(request, newJob):
		return new(newConflictReply(request, "the job has already been switched to the file %q at %s", newJob.FileName, formatTime(newJob.StartNs)))
	case isRepeat:
		return new(newUnchangedReply(request, "the job has already been switched"))
	case newJob != nil && newJob.Commands[0] == request.Ref: // the previous owner crashed between saving the two records
		change.StopNs = newJob.StartNs - 1
	case newJob != nil:
		return new(newConflictReply(request, "new_job_id: %q is the job of the file %q", request.NewJobID, newJob.FileName))
	case record.Aborted:
		return new(newConflictReply(request, "the job has been aborted"))
	case record.SwitchCanceled:
		return newCanceledSwitchReply(request, record)
	case record.Successor != "":
		return new(newConflictReply(request, "the job has been switched to %q; switch that one", record.Successor))
	case request.Start < record.StartNs:
		return new(newReply(request, http.StatusBadRequest, fmt.Sprintf("switch_time: %s is before the job's start, %s", formatTime(request.Start), formatTime(record.StartNs))))
	case request.Start > stopNs:
		return new(newReply(request, http.StatusBadRequest,
			fmt.Sprintf("switch_time: %s is after the job's stop, %s; give a later stop_time", formatTime(request.Start), formatTime(stopNs))))
	default:
		change.StopNs = request.Start - 1
		change.Successor = &command.Command{
			Kind: command.Start, ESS: record.ESS, ControlTopic: record.ControlTopic, JobID: request.NewJobID, FileName: request.FileName,
			Instrument: request.Instrument, Start: request.Start, Stop: stopNs,
		}
	}
	return nil
}

// isSatisfiedBy reports whether an existing successor is what a repeated switch asks for. One that has begun satisfies "now".
func isSatisfiedBy(request *Request, successor *jobstore.Record) bool {
	return outputdir.IsSameFile(request.FileName, successor.FileName) &&
		(request.Start == successor.StartNs || request.Start == request.SentNs && successor.StartNs <= request.SentNs)
}

func newCanceledSwitchReply(request *Request, record *jobstore.Record) *report.Reply {
	return new(newConflictReply(request, "a stop at %s has canceled the job's switch; start a new job", formatTime(record.StopNs)))
}

// followCanceledSwitch adopts the stop time of a linked job that has canceled their switch. Only
// the job that the stop names decides, and its record informs the other, whichever writer runs that.
func followCanceledSwitch(record, linkedRecord *jobstore.Record) []Effect {
	isLinked := linkedRecord.Successor == record.JobID || linkedRecord.Predecessor == record.JobID // its id may have been reused
	if !isLinked || !linkedRecord.SwitchCanceled || record.Aborted || linkedRecord.StopNs >= record.StopNs {
		return nil
	}
	return []Effect{UpdateWindow{WindowChange{StopNs: linkedRecord.StopNs, GraceNs: linkedRecord.StopGraceNs, CancelsSwitchWith: linkedRecord.JobID}}}
}

// commitChange records and answers a change that the StreamMaster has accepted.
func commitChange(job Job, change WindowChange) (Job, []Effect) {
	record, request := &job.Record, change.Request
	record.StopNs, record.StopGraceNs, record.Aborted = change.StopNs, change.GraceNs, change.Abort
	record.SwitchCanceled = record.SwitchCanceled || change.CancelsSwitchWith != ""
	job.Idle = false
	effects := []Effect{SaveRecord{}}
	if request == nil {
		return job, effects
	}
	message := describeChange(&change)
	if change.Caveat != "" {
		record.Warnings = appendCopy(record.Warnings, fmt.Sprintf("applied a %s %s: %s", request.Kind, change.Caveat, message))
	}
	record.Commands, record.Successor = appendCopy(record.Commands, request.Ref), cmp.Or(request.NewJobID, record.Successor)
	if change.Successor != nil {
		effects = append(effects, StartSuccessor{})
	}
	if !getOrdering(request, record).answeredByPool {
		reply := newReply(request, http.StatusCreated, message, change.Warnings...)
		record.Unanswered, effects = appendCopy(record.Unanswered, reply), append(effects, SendReply{reply, request})
	}
	return job, effects
}

func describeChange(change *WindowChange) string {
	switch {
	case change.Abort:
		return "aborting"
	case change.Request.Kind == command.Switch:
		return fmt.Sprintf("switching to job %q at %s", change.Request.NewJobID, formatTime(change.Request.Start))
	case change.CancelsSwitchWith != "":
		return fmt.Sprintf("stopping at %s together with job %q; the switch is canceled", formatTime(change.StopNs), change.CancelsSwitchWith)
	default:
		return "stopping at " + formatTime(change.StopNs)
	}
}

// deferChange keeps a command that came while the file is being closed, to answer it once the outcome is known.
func deferChange(job Job, change WindowChange) (Job, []Effect) {
	job.State = StateClosing
	if change.Request != nil && !getOrdering(change.Request, &job.Record).answeredByPool {
		job.Deferred = appendCopy(job.Deferred, *change.Request)
	}
	if change.Successor != nil {
		return job, []Effect{DeleteSuccessor{}}
	}
	return job, nil
}

// answerWithoutChange records and sends a reply, unless the pool answers the request.
func answerWithoutChange(job Job, request Request, reply report.Reply) (Job, []Effect) {
	record := &job.Record
	if getOrdering(&request, record).answeredByPool {
		return job, nil
	}
	record.Commands, record.Unanswered = appendCopy(record.Commands, request.Ref), appendCopy(record.Unanswered, reply)
	return job, []Effect{SaveRecord{}, SendReply{reply, &request}}
}
