package commandlistener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/job"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

// dispatcher handles the commands that no running job does: it creates jobs for starts, and answers the unmatched commands.
type dispatcher struct {
	jobs         *job.Manager
	reader       *topicReader
	offsets      *groupOffsets
	unmatchedSet *unmatchedCommands
	peers        *peerJobs
	sampledLog   zerolog.Logger
}

// dispatchPooled handles a command on one of this writer's partitions. After an error, the command is unhandled.
func (d *dispatcher) dispatchPooled(ctx context.Context, request job.Request) error {
	switch {
	case request.Kind != command.Start && (request.JobID != "" || request.Dialect.AnsweredOnlyByJob): // its job answers it, even if it is invalid
		d.unmatchedSet.addRequest(request)
	case request.Err != nil || request.ServiceID == "":
		return d.dispatchStart(ctx, request)
	}
	return nil
}

// dispatchAddressed handles a start whose service_id names this writer, and reports whether it did.
func (d *dispatcher) dispatchAddressed(ctx context.Context, request job.Request) bool {
	if err := d.dispatchStart(ctx, request); errors.Is(err, job.ErrNoSlot) {
		d.sendReply(ctx, request, job.NewErrorReply(&request, err))
	}
	return ctx.Err() == nil
}

// dispatchStart creates a job or answers the request, unless it returns job.ErrNoSlot or ctx's error.
func (d *dispatcher) dispatchStart(ctx context.Context, request job.Request) error {
	controlErr := d.checkControlTopic(ctx, request.ControlTopic)
	if controlErr != nil {
		request.ESSTopic = d.jobs.Settings.CommandTopic
	}
	var reply *report.Reply
	err := cmp.Or(request.Err, controlErr)
	if err == nil {
		err = d.reader.loadRequest(ctx, &request)
	}
	if err == nil {
		reply, err = d.jobs.Start(ctx, request)
	}
	switch {
	case errors.Is(err, job.ErrNoSlot), err != nil && ctx.Err() != nil:
		return cmp.Or(ctx.Err(), err)
	case errors.Is(err, job.ErrRunning): // that job answers the repeated start
		d.unmatchedSet.addRequest(request)
	case err != nil:
		d.sendReply(ctx, request, job.NewErrorReply(&request, err))
	case reply != nil:
		d.sendReply(ctx, request, *reply)
	}
	return nil
}

func (d *dispatcher) checkControlTopic(ctx context.Context, topic string) error {
	if topic == "" || topic == d.jobs.Settings.CommandTopic {
		return nil
	}
	accessByTopic, err := retryRequest(ctx, func() (map[string]kafka.TopicAccess, error) { return d.reader.cluster.DescribeAccess(ctx, topic) })
	if err = cmp.Or(err, accessByTopic[topic].ReadErr, accessByTopic[topic].WriteErr); err != nil {
		return job.NewBadRequestError(fmt.Errorf("control_topic: %w", err))
	}
	return nil
}

func (d *dispatcher) sendReply(ctx context.Context, request job.Request, reply report.Reply) {
	if !reply.OK {
		d.sampledLog.Warn().Str("cmd", reply.Cmd).Str("job_id", reply.JobID).Str("error", reply.Message).Msg("refused a command")
	}
	if request.ESSTopic != "" {
		_ = d.reader.loadRequest(ctx, &request) // without the payload, only the echo is missing
	}
	d.jobs.Reporter.SendReply(reply, request.Payload, request.SentNs, nil)
}

// resolveUnmatched checks the commands that no job has handled against the job store, until ctx ends.
func (d *dispatcher) resolveUnmatched(ctx context.Context) {
	var resolvedRefs map[jobstore.CommandRef]bool
	for kafka.SleepContext(ctx, job.UnmatchedTimeout/8) {
		isStartWaiting := map[string]bool{}
		pendingRequests := d.unmatchedSet.listPending()
		for _, start := range d.reader.commands.filterRequests(d.offsets.isWaitingStart) {
			isStartWaiting[start.JobID] = true
		}
		for _, request := range pendingRequests {
			reply, isResolved, stage := d.decideReply(&request, isStartWaiting[request.JobID])
			// A job that this writer has created since the store was read must find the command still pending.
			hasNewJob := func() bool { return stage != jobRunning && d.jobs.Registry.AcceptsCommands(request.JobID) }
			if isResolved && d.unmatchedSet.resolveRequest(&request, reply != nil, hasNewJob) && reply != nil {
				// The pool also answers if the claim cannot be stored, because a full writer then does not.
				if stage != jobDone || !errors.Is(d.jobs.Store.ClaimAnswer(request.JobID, request.Ref), fs.ErrExist) {
					d.sendReply(ctx, request, *reply)
				}
			}
		}
		if !d.jobs.Registry.HasFreeSlot() {
			resolvedRefs = d.answerForFinishedJobs(ctx, isStartWaiting, resolvedRefs)
		}
	}
}

// answerForFinishedJobs answers the stops and switches for finished jobs that the pool has not read, which it cannot while
// every writer is full. It returns the commands that need no further check, for the next call's wasResolved.
func (d *dispatcher) answerForFinishedJobs(ctx context.Context, isStartWaiting map[string]bool, wasResolved map[jobstore.CommandRef]bool) map[jobstore.CommandRef]bool {
	isResolved := map[jobstore.CommandRef]bool{}
	fetchOffsets := sync.OnceFunc(func() { d.offsets.fetchOffsets(ctx) })
	for _, request := range d.reader.commands.filterRequests(d.offsets.isUncommitted) {
		if wasResolved[request.Ref] || request.Kind == command.Start || request.JobID == "" || request.Dialect.AnsweredOnlyByJob {
			isResolved[request.Ref] = true
			continue
		}
		record, isDone, err := d.findOwner(&request)
		if err != nil || isStartWaiting[request.JobID] {
			continue
		}
		var reply *report.Reply
		if reply, isResolved[request.Ref] = job.ResolveUnmatched(&request, &record, isDone, false); reply == nil || !isDone {
			continue
		}
		if fetchOffsets(); d.offsets.isUncommitted(&request) && d.jobs.Store.ClaimAnswer(request.JobID, request.Ref) == nil {
			d.sendReply(ctx, request, *reply)
		}
	}
	return isResolved
}

// jobStage is what the job store shows of a job.
type jobStage int

const (
	jobUnknown jobStage = iota
	jobRunning
	jobDone
)

// decideReply returns the pool's reply, if one is due, and the stage of the request's job.
func (d *dispatcher) decideReply(request *job.Request, isStartWaiting bool) (reply *report.Reply, isResolved bool, stage jobStage) {
	timedOut := time.Since(time.Unix(0, request.ReceivedNs)) > job.UnmatchedTimeout
	record, isDone, err := d.findOwner(request)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if !timedOut || !d.jobs.Registry.HasFreeSlot() || isStartWaiting {
			return nil, false, jobUnknown
		}
		if request.Dialect.AnsweredOnlyByJob || d.peers.handlesRequest(request) {
			return nil, true, jobUnknown
		}
		return new(job.NewErrorReply(request, cmp.Or(request.Err, job.NewStatusError(http.StatusNotFound, "job_id: no writer has a job %q", request.JobID)))), true, jobUnknown
	case err != nil:
		d.sampledLog.Error().Err(err).Str("job_id", request.JobID).Msg("cannot read a job's record")
		return nil, false, jobUnknown
	}
	if stage = jobRunning; isDone {
		stage = jobDone
	}
	if request.Dialect.AnsweredOnlyByJob {
		return nil, true, stage
	}
	if reply, isResolved = job.ResolveUnmatched(request, &record, isDone, timedOut); !isResolved && request.Abort {
		d.jobs.WakeStalled(&record)
	}
	return reply, isResolved, stage
}

// findOwner returns the record of the job that a request names or, if that passes it on, of a successor.
func (d *dispatcher) findOwner(request *job.Request) (record jobstore.Record, isDone bool, err error) {
	record, isDone, err = d.jobs.Store.Find(request.JobID)
	for err == nil && record.Successor != "" {
		successor, isSuccessorDone, err := d.jobs.Store.Find(record.Successor)
		if err != nil || !job.PassesToSuccessor(request, &record, &successor) {
			break
		}
		record, isDone = successor, isSuccessorDone
	}
	return record, isDone, err
}
