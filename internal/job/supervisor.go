package job

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/streammaster"
)

const (
	pollInterval = 100 * time.Millisecond
	// releaseFlushTimeout is how long a job waits for its reports before it is suspended. The record keeps the undelivered ones.
	releaseFlushTimeout = time.Second
)

// supervisor owns one Job. Its goroutine passes events to Transition and runs the effects. Other goroutines only push to inbox.
type supervisor struct {
	manager *Manager
	log     zerolog.Logger
	entry   *registryEntry
	lease   *jobstore.Lease
	file    *jobFile
	chain   chainReader
	// eventQueue holds events, requests, barriers and the streammaster.Outcome.
	eventQueue *Queue[any]

	serviceCtx context.Context // ends when the process exits
	ctx        context.Context // also ends when the job leaves this process
	cancel     context.CancelFunc
	workers    sync.WaitGroup // the StreamMaster, the audit and the handover

	job            Job
	master         *masterRunner
	successor      *supervisor // from CreateSuccessor to StartSuccessor
	startPayload   []byte      // until the start is answered
	saveFailed     bool
	publishedState *streammaster.ShardState // of a shard
}

func newSupervisor(ctx context.Context, manager *Manager, entry *registryEntry, job Job, lease *jobstore.Lease) *supervisor {
	job.Handover = manager.Settings.Handover
	s := &supervisor{
		manager: manager, log: manager.Log.With().Str("job_id", job.Record.JobID).Logger(),
		entry: entry, lease: lease, chain: chainReader{store: manager.Store}, eventQueue: NewQueue[any](), serviceCtx: ctx, job: job,
	}
	s.file = &jobFile{
		directory: manager.Directory, templatePrefix: manager.Settings.TemplatePrefix,
		options: NewWriterOptions(manager.Settings.Job, manager.budget, manager.ServiceID), lease: lease, log: s.log,
	}
	if shard := &job.Record.Shard; job.Record.IsShard() {
		s.log = s.log.With().Int("shard", shard.Number).Logger()
		s.file.directory, s.file.masterPath, s.file.log = manager.ShardIndices, manager.Directory.Path(shard.MasterFileName), s.log
	}
	jobCtx, cancelJob := context.WithCancel(ctx)
	leaseCtx, cancelLease := context.WithCancel(context.Background()) // a suspension may take longer than --takeover-after
	s.ctx, s.cancel = jobCtx, func() { cancelJob(); cancelLease() }
	go func() {
		for kafka.SleepContext(leaseCtx, min(time.Second, manager.Settings.TakeoverAfter/4)) {
			if errors.Is(lease.Renew(), jobstore.ErrLost) {
				s.eventQueue.Push(LeaseLost{})
				return
			}
		}
	}()
	return s
}

// run handles first, and then all other events until the job's state is terminal.
func (s *supervisor) run(first Event) {
	s.applyEvent(first)
	for !s.job.State.IsTerminal() {
		var shutdown <-chan struct{}
		if !s.job.State.hasMaster() {
			shutdown = s.serviceCtx.Done()
		}
		var poll <-chan time.Time
		if !s.job.State.isBackground() || s.saveFailed {
			poll = time.After(pollInterval)
		}
		select {
		case <-s.eventQueue.Ready():
			s.drainInbox()
		case <-poll:
		case <-shutdown:
			if !s.job.State.isBackground() {
				s.manager.Reporter.Flush(releaseFlushTimeout)
			}
			s.eventQueue.Push(ShutdownRequested{})
			s.drainInbox()
		}
		s.pollEvents()
	}
}

func (s *supervisor) drainInbox() {
	for item := range s.eventQueue.Drain {
		switch item := item.(type) {
		case Request:
			s.applyEvent(CommandReceived{item, time.Now().UnixNano(), s.chain.findRecord(s.job.Record.Successor), s.chain.findRecord(item.NewJobID)})
		case streammaster.Outcome:
			s.applyEvent(s.checkLease(MasterEnded{s.newResult(&s.job.Record, item)}))
		case barrier:
			s.pollEvents()
			close(item)
		default:
			s.applyEvent(item)
		}
	}
}

// pollEvents derives events from the sources that push none: the StreamMaster's status and the records of linked jobs.
func (s *supervisor) pollEvents() {
	record := &s.job.Record
	switch s.job.State {
	case StateWriting:
		if !s.job.Idle && time.Now().UnixNano() > record.StopNs && s.master.IsIdle() {
			s.applyEvent(BecameIdle{})
		}
		if record.IsShard() {
			s.pollAsShard()
			break
		}
		for _, event := range s.chain.readNeighbours(record) {
			s.applyEvent(event)
		}
	case StateAwaitingSuccessor:
		if event, hasEnded := s.chain.checkEnd(record); hasEnded {
			s.applyEvent(event)
		}
	}
	if s.saveFailed && !s.job.State.IsTerminal() {
		s.saveFailed = s.lease.Save(*record) != nil
	}
}

// checkLease returns event, or LeaseLost if another writer is now responsible for the job's reports.
func (s *supervisor) checkLease(event Event) Event {
	if errors.Is(s.lease.Renew(), jobstore.ErrLost) {
		return LeaseLost{}
	}
	return event
}

// applyEvent passes an event to Transition and runs the effects. An effect that results in an event is the last that runs.
func (s *supervisor) applyEvent(event Event) {
	for event != nil && !s.job.State.IsTerminal() {
		var effects []Effect
		s.job, effects = Transition(s.job, event)
		s.manager.Registry.update(func() { s.entry.job = s.job })
		event = nil
		for i := 0; i < len(effects) && event == nil; i++ {
			event = s.runEffect(effects[i])
		}
	}
}

// runEffect returns the event that results from an effect, or nil.
func (s *supervisor) runEffect(effect Effect) Event {
	manager, record := s.manager, &s.job.Record
	switch effect := effect.(type) {
	case RecoverFile:
		return s.openFile(s.file.recoverFile)
	case RunMaster:
		s.runMaster()
	case ShowStatus:
		manager.Registry.update(func() { s.entry.visible = true })
		manager.SendStatus()
	case SaveRecord:
		err := s.lease.Save(*record)
		if errors.Is(err, jobstore.ErrLost) && !s.job.State.IsTerminal() {
			return LeaseLost{}
		} else if s.saveFailed = err != nil; s.saveFailed {
			manager.sampledLog.Error().Err(err).Str("job_id", record.JobID).Msg("cannot save the job's record")
		}
	case SendReply:
		s.sendReply(effect)
	case CreateSuccessor:
		var err error
		if s.successor, err = manager.createSuccessor(s.serviceCtx, s, effect.Change); err == nil {
			effect.Change.Warnings = s.successor.file.task.Warnings
		}
		return SuccessorCreated{effect.Change, err}
	case StartSuccessor:
		successor := s.successor
		s.successor = nil
		manager.supervisors.Go(func() { successor.run(FileOpened{Record: successor.job.Record}) })
	case DeleteSuccessor:
		s.successor.deleteJob()
		s.successor = nil
	case UpdateWindow:
		return WindowUpdated{effect.Change, s.master.updateWindow(&effect.Change)}
	case SealShard:
		s.master.Seal()
	case Announce:
		s.announceReport(effect)
	case MoveRun:
		s.startMove(effect.Delay)
	case QueueNotification:
		return s.queueNotification(effect.Record)
	case RunProgram:
		s.startProgram(effect.Delay)
	case SendWrdn:
		manager.Reporter.SendWrdn(effect.Report, record.ControlTopic, record.SentNs, s.newPushFunc(ReportDelivered{}))
	case Retire:
		s.retireJob(effect.NextRevision)
	case Audit:
		s.startAudit()
	case Delete:
		s.deleteJob()
	case Release:
		s.releaseJob(effect.FileSuspended)
	}
	return nil
}

func (s *supervisor) newPushFunc(event Event) func() { return func() { s.eventQueue.Push(event) } }

// openFile runs open on a copy of the record, and returns the resulting event.
func (s *supervisor) openFile(open func(*jobstore.Record) error) Event {
	record := s.job.Record
	switch err := open(&record); {
	case err == nil:
		return s.checkLease(FileOpened{record, s.file.task.Warnings})
	case errors.Is(err, outputdir.ErrUnreachable) && s.job.State == StateRecovering:
		s.manager.sampledLog.Error().Err(err).Str("job_id", record.JobID).Msg("cannot resume the job yet")
		return ShutdownRequested{}
	default:
		return s.checkLease(FileFailed{record, s.newFailure(&record, err)})
	}
}

func (s *supervisor) newResult(record *jobstore.Record, outcome streammaster.Outcome) Result {
	result := s.file.checkOutcome(record, outcome)
	result.Report.Header = s.manager.Reporter.NewHeader(report.TypeFinished)
	result.Report.SetPath(s.manager.Directory.Path(record.FileName))
	return result
}

func (s *supervisor) newFailure(record *jobstore.Record, err error) Result {
	return s.newResult(record, streammaster.Outcome{Err: err, Report: report.Finished{
		Message: err.Error(), StartTime: record.StartNs / 1e6, StopTime: report.StopTime(record.StopNs), Warnings: []string{}, Streams: []report.Stream{},
	}})
}

func (s *supervisor) runMaster() {
	record, task := s.job.Record, s.file.task
	s.log.Info().Str("file", cmp.Or(s.file.masterPath, s.manager.Directory.Path(record.FileName))).Str("start", formatTime(record.StartNs)).Str("stop", formatTime(record.StopNs)).Msg("writing")
	task.SaveOrigins = s.lease.SaveOrigins
	if len(s.file.bulkTopics) > 0 && !record.IsShard() {
		shards := newStoredShards(s)
		task.Shards = shards
		s.workers.Go(func() { shards.run(s.ctx) })
	}
	s.master = newMasterRunner(s.manager, record, task, s.eventQueue, s.log)
	s.manager.Registry.update(func() { s.entry.getStatus = s.master.Status })
	s.workers.Go(func() { s.master.run(s.ctx) })
}

func (s *supervisor) sendReply(effect SendReply) {
	payload, sentNs := s.startPayload, s.job.Record.SentNs
	if request := effect.Request; request != nil && request.ESSTopic != "" {
		_ = s.manager.Commands.Load(s.ctx, request) // without the payload, only the echo is missing
		payload, sentNs = request.Payload, request.SentNs
	}
	s.startPayload = nil
	if reply := &effect.Reply; reply.Code == http.StatusCreated {
		s.log.Info().Msg(reply.Message)
	} else if !reply.OK {
		s.manager.sampledLog.Warn().Str("cmd", reply.Cmd).Str("job_id", reply.JobID).Str("error", reply.Message).Msg("refused a command")
	}
	s.manager.Reporter.SendReply(effect.Reply, payload, sentNs, s.newPushFunc(ReplyDelivered{}))
}

func (s *supervisor) announceReport(effect Announce) {
	manager, record, finalReport := s.manager, &s.job.Record, effect.Report
	if finalReport.OK {
		s.log.Info().Str("file", finalReport.Path).Int64("bytes", finalReport.Size).Int("warnings", len(finalReport.Warnings)).Msg("finished")
	} else {
		s.log.Error().Str("file", finalReport.Path).Str("reason", finalReport.Message).Msg("failed")
	}
	if err := manager.Store.History().Save(&finalReport); err != nil {
		s.log.Warn().Err(err).Msg("cannot add the report to the history")
	}
	manager.Registry.addReport(s.entry, finalReport, cmp.Or(record.Revision.SupersedesPath, manager.Directory.Path(finalReport.Supersedes)))
	if effect.Wrdn {
		manager.Reporter.SendFinished(finalReport, nil)
		manager.Reporter.SendWrdn(finalReport, record.ControlTopic, record.SentNs, s.newPushFunc(ReportDelivered{}))
	} else {
		manager.Reporter.SendFinished(finalReport, s.newPushFunc(ReportDelivered{}))
	}
}

func (s *supervisor) startAudit() {
	record := s.job.Record
	s.workers.Go(func() {
		var closedJob streammaster.ClosedJob
		var event AuditEnded
		err := json.Unmarshal(record.Audit, &closedJob)
		if err == nil {
			event.LateData, err = s.manager.auditor.Watch(s.ctx, closedJob)
		}
		if err != nil {
			event.Result = s.newFailure(&record, fmt.Errorf("cannot tell whether late data for %q has reached Kafka: %w", record.Revision.Supersedes, err))
		}
		if s.ctx.Err() == nil {
			s.eventQueue.Push(s.checkLease(event))
		}
	})
}

func (s *supervisor) retireJob(nextRevision *jobstore.Record) {
	defer s.unregisterJob()
	var err error
	if record := s.job.Record; !record.IsRevision() {
		finalReport := record.Finished.WithoutChecksums()
		finalReport.Streams, record.Finished, record.Audit = nil, &finalReport, nil // the history has the streams
		err = s.lease.SaveDone(record)
	}
	if nextRevision != nil {
		lease, key, moveErr := s.lease.MoveToRevisions()
		if err = errors.Join(err, moveErr); moveErr == nil {
			nextRevision.Key = key
			s.manager.resumeJob(s.serviceCtx, *nextRevision, lease, Adopted{})
		} else {
			s.lease.Release() // the next owner reports the job again, and retries
		}
	} else {
		err = errors.Join(err, s.lease.Delete())
	}
	if err != nil {
		s.log.Error().Err(err).Msg("cannot retire the job's record")
	}
}

func (s *supervisor) deleteJob() {
	if err := errors.Join(s.file.removeFile(&s.job.Record), s.lease.Delete()); err != nil {
		s.log.Error().Err(err).Msg("cannot delete the job")
	}
	s.unregisterJob()
}

func (s *supervisor) releaseJob(fileSuspended bool) {
	s.cancel()
	s.workers.Wait()
	if s.successor != nil { // the next owner adopts it
		s.successor.releaseJob(s.successor.file.task.File.Suspend() == nil)
	}
	if fileSuspended {
		if err := s.lease.MarkSuspended(); err != nil {
			s.log.Warn().Err(err).Msg("cannot mark the job as suspended")
		}
	}
	record := &s.job.Record
	if s.job.State == StateStalled {
		s.manager.stalledJobs.Store(record.Key, record.ResumeAtFreeBytes)
	}
	s.lease.Release()
	s.unregisterJob()
	switch {
	case s.job.State == StateLost:
		s.log.Warn().Msg("another writer has taken the job over")
	case s.job.State == StateSuspended && s.serviceCtx.Err() != nil && (fileSuspended || record.Announced):
		s.log.Info().Msg("suspended; the next writer on this output directory resumes it")
		if sendsHeartbeats(record) {
			s.manager.SendSuspension(newHeartbeat(record))
		}
	}
}

func (s *supervisor) unregisterJob() {
	s.cancel()
	s.manager.Registry.unregisterJob(s.entry)
}
