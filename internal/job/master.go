package job

import (
	"context"
	"encoding/json/v2"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
	"nxwriter/streammaster"
)

// catchUpTimeout bounds one attempt to catch up on commands, during which the StreamMaster reads no data.
const catchUpTimeout = time.Second

// barrier is an item of a supervisor's inbox. The supervisor closes it once the items before it are handled.
type barrier chan struct{}

// masterRunner runs a job's StreamMaster, and the subscription to the commands that change its window.
type masterRunner struct {
	*streammaster.StreamMaster
	manager          *Manager
	record           jobstore.Record // as of the StreamMaster's creation
	isResumed        bool
	eventQueue       *Queue[any]
	subscribedSignal chan struct{} // closed once the job's earlier commands are in inbox
}

func newMasterRunner(manager *Manager, record jobstore.Record, task streammaster.FileWriterTask, eventQueue *Queue[any], log zerolog.Logger) *masterRunner {
	r := &masterRunner{manager: manager, record: record, isResumed: task.Checkpoint != nil, eventQueue: eventQueue, subscribedSignal: make(chan struct{})}
	task.Warnings, task.Origins = slices.Concat(task.Warnings, record.Warnings), slices.Concat(task.Origins, getOrigins(&record))
	task.Revision, task.Baseline, task.IndexDirectory = max(1, record.Revision.Number), record.Revision.Baseline, manager.Store.IndexDirectory()
	if !record.IsRevision() { // a revision is a replay
		task.SentNs = record.SentNs
	}
	if r.takesCommands() {
		task.CatchUp = r.catchUp
	}
	r.StreamMaster = streammaster.New(task, manager.Settings.Job, manager.budget, log)
	r.updateWindow(&WindowChange{StopNs: record.StopNs, GraceNs: record.StopGraceNs, Abort: record.Aborted})
	return r
}

func (r *masterRunner) takesCommands() bool { return !r.record.IsRevision() && !r.record.IsShard() }

// getOrigins returns the positions before which Kafka may delete records without harm to the job.
func getOrigins(record *jobstore.Record) []kafka.Position {
	var closedJob streammaster.ClosedJob
	_ = json.Unmarshal(record.Audit, &closedJob) // only a revision has one, and its audit has decoded it before
	for _, storedOffset := range record.Origins {
		origin := storedOffset.Partition().At(storedOffset.Offset)
		copy(origin.TopicID[:], storedOffset.TopicID)
		closedJob.Origins = append(closedJob.Origins, origin)
	}
	return closedJob.Origins
}

// run pushes the job's commands, and finally the streammaster.Outcome, to the inbox. It suspends the file if ctx ends.
func (r *masterRunner) run(ctx context.Context) {
	if r.takesCommands() {
		go func() {
			if r.manager.Commands.Subscribe(ctx, r.record, func(request Request) { r.eventQueue.Push(request) }) == nil {
				close(r.subscribedSignal)
			}
		}()
		if r.isResumed { // a stop or abort from the downtime may make the backlog unnecessary
			_ = r.catchUp(ctx) // the StreamMaster catches up again before it closes
		}
	}
	outcome := r.Run(ctx)
	if outcome.Suspended || outcome.Err != nil {
		r.manager.Reporter.Flush(releaseFlushTimeout)
	}
	r.eventQueue.Push(outcome)
}

// updateWindow reports false if the StreamMaster is already closing the file.
func (r *masterRunner) updateWindow(change *WindowChange) (inTime bool) {
	grace := streammaster.DefaultGrace
	if change.GraceNs > 0 {
		grace = min(time.Duration(change.GraceNs), r.manager.Settings.TimeAfterStop)
	}
	return r.SetStop(change.StopNs, grace) && (!change.Abort || r.Abort())
}

// catchUp waits until the supervisor has handled the commands that are now in Kafka.
func (r *masterRunner) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	waitFor := func(done <-chan struct{}) error {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := errors.Join(waitFor(r.subscribedSignal), r.manager.Commands.CatchUp(ctx, r.record.ControlTopic)); err != nil {
		return err
	}
	commandsHandled := make(barrier)
	r.eventQueue.Push(commandsHandled)
	return waitFor(commandsHandled)
}
