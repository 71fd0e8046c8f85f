package streammaster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
)

// StreamMaster runs one FileWriterTask. Any goroutine may call the methods other than Run.
type StreamMaster struct {
	task     FileWriterTask
	settings config.Job
	budget   *Budget

	requests   stopRequests
	status     atomic.Pointer[report.Job]
	isIdle     atomic.Bool
	shardState atomic.Pointer[ShardState]

	// Owned by Run.
	state            *jobState
	savedState       []byte // of the latest checkpoint
	savedOriginCount int
}

// New prepares a task. Run must follow, to close the file.
func New(task FileWriterTask, settings config.Job, budget *Budget, log zerolog.Logger) *StreamMaster {
	nowNs := time.Now().UnixNano()
	task.SentNs = min(cmp.Or(task.SentNs, nowNs), nowNs)
	m := &StreamMaster{task: task, settings: settings, budget: budget}
	m.requests.changeSignal, m.requests.latestRequest = make(chan struct{}, 1), stopRequest{stopNs: task.Window.Stop, grace: DefaultGrace}
	m.state = newJobState(&m.task, settings, log)
	m.publishStatus(&clusterHealth{}, nowNs)
	return m
}

// SetStop moves the stop, after which the job waits for grace or, with
// DefaultGrace, for --time-after-stop. It reports false if the job is already closing.
func (m *StreamMaster) SetStop(stopNs int64, grace time.Duration) bool {
	return m.requests.update(func(request *stopRequest) { request.stopNs, request.grace = stopNs, grace })
}

// Abort closes the file with what has been fetched. It reports false if the job is already closing.
func (m *StreamMaster) Abort() bool {
	return m.requests.update(func(request *stopRequest) { request.isAborted = true })
}

// IsIdle reports whether the job is past its stop, has no backlog, and only waits for late records.
func (m *StreamMaster) IsIdle() bool { return m.isIdle.Load() }

// Status returns the job's latest periodic status.
func (m *StreamMaster) Status() report.Job {
	status := *m.status.Load()
	request, isClosing := m.requests.load()
	if status.StopTime = report.StopTime(request.stopNs); isClosing {
		status.State = report.StateClosing
	}
	return status
}

// Run writes and closes the file. If ctx ends first, it suspends the job.
func (m *StreamMaster) Run(ctx context.Context) Outcome {
	m.budget.jobCount.Add(1)
	defer m.budget.jobCount.Add(-1)
	err := restoreCheckpoint(m.state, m.task.Checkpoint)
	if err == nil {
		err = m.consumeRecords(ctx)
	}
	m.requests.close()
	if err == nil && m.task.Shards != nil {
		var shards []Shard
		if shards, err = m.task.Shards.Close(ctx); err == nil {
			m.state.mergeShards(shards)
		}
	}
	if err == nil {
		return m.closeFile()
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = m.saveCheckpoint()
	}
	if err = cmp.Or(err, m.task.File.Suspend()); err != nil {
		return m.buildOutcome(err)
	}
	return Outcome{Suspended: true}
}

// consumeRecords delivers records until the job is complete or aborted, or an error occurs.
func (m *StreamMaster) consumeRecords(ctx context.Context) error {
	reader, err := newJobReader(ctx, &m.task, m.settings, m.budget, m.state)
	if err != nil {
		return err
	}
	defer reader.close()
	m.task.Checkpoint = nil
	schedule := newSchedule(m.settings, len(m.state.sources), time.Now().UnixNano())
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		nowNs := time.Now().UnixNano()
		request, _ := m.requests.load()
		if m.state.applyStopRequest(request, nowNs) {
			schedule.status.scheduleEarliest()
			reader.health.nextSnapshotNs = nowNs
			m.state.refreshStreamState(m.settings)
		}
		nextStepNs := reader.runStep(nowNs)
		if err := m.task.File.Err(); err != nil {
			return err
		}
		if isComplete := reader.isComplete(nowNs); isComplete != m.state.isComplete {
			m.state.isComplete = isComplete
			schedule.status.scheduleEarliest()
		}
		if m.state.isComplete && m.task.Shards != nil {
			nextStepNs = min(nextStepNs, nowNs+int64(shardPollInterval))
		}
		if request.isAborted || m.state.isComplete && m.canClose(request) {
			if m.beginClose(ctx, request) {
				m.deliverRemaining(request)
				return nil
			}
			nextStepNs = nowNs
		}
		m.isIdle.Store(m.state.isIdle(nowNs))
		if err := m.runPeriodicTasks(&schedule, reader, nowNs); err != nil {
			return err
		}

		timer.Reset(time.Until(time.Unix(0, min(nextStepNs, schedule.flush.dueNs, schedule.status.dueNs, schedule.checkpoint.dueNs))))
		select {
		case batch := <-reader.fetcher.results:
			m.state.topicsByName[batch.Next.Topic].enqueueBatch(batch, time.Now().UnixNano())
		case apply := <-reader.completions:
			apply()
			schedule.status.scheduleEarliest()
		case <-m.requests.changeSignal:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (m *StreamMaster) runPeriodicTasks(schedule *schedule, reader *jobReader, nowNs int64) error {
	schedule.deferForBacklog(nowNs, m.state.hasBacklog)
	if m.task.File.NeedsCheckpoint() {
		schedule.checkpoint.dueNs, m.savedState = 0, nil
	}
	err := schedule.flush.runIfDue(nowNs, func() error {
		m.state.writeInitialValues(nowNs)
		return m.task.File.Flush()
	})
	if err != nil {
		return err
	}
	if err := schedule.checkpoint.runIfDue(nowNs, m.saveCheckpoint); err != nil {
		return err
	}
	return schedule.status.runIfDue(nowNs, func() error {
		m.state.refreshStreamState(m.settings)
		reader.resizeFetches()
		m.publishStatus(&reader.health, nowNs)
		return nil
	})
}

func (m *StreamMaster) publishStatus(health *clusterHealth, nowNs int64) {
	if m.task.Shards != nil {
		m.state.mergeShards(m.task.Shards.List())
	}
	status := buildStatus(&m.task, m.settings, m.state, health, nowNs)
	if m.status.Store(status); m.task.IsShard {
		m.shardState.Store(buildShardState(&m.task, m.state, *status))
	}
}

func (m *StreamMaster) saveCheckpoint() error {
	state, err := encodeCheckpoint(m.state)
	if err != nil || bytes.Equal(state, m.savedState) { // every write to the file changes the state
		return err
	}
	m.savedState = state
	if err := m.saveOrigins(); err != nil {
		return err
	}
	return m.task.File.SaveCheckpoint(state)
}

func (m *StreamMaster) saveOrigins() error {
	origins := slices.Clone(m.task.Origins)
	for p := range m.state.allPartitions {
		if p.Origin != nil && !slices.ContainsFunc(m.task.Origins, func(origin kafka.Position) bool { return origin.Partition == p.Next.Partition }) {
			origins = append(origins, p.Next.WithOffset(*p.Origin))
		}
	}
	if m.task.SaveOrigins == nil || len(origins) == max(m.savedOriginCount, len(m.task.Origins)) {
		return nil
	}
	m.savedOriginCount = len(origins)
	return m.task.SaveOrigins(origins)
}

// beginClose refuses further stop requests and reports true, unless one has arrived since applied.
func (m *StreamMaster) beginClose(ctx context.Context, appliedRequest stopRequest) bool {
	if m.task.CatchUp != nil && !appliedRequest.isAborted && m.task.CatchUp(ctx) != nil {
		kafka.SleepContext(ctx, kafka.RetryBackoff)
		return false
	}
	return m.requests.closeIfApplied(appliedRequest)
}

func (m *StreamMaster) deliverRemaining(request stopRequest) {
	state := m.state
	for _, t := range state.topics {
		t.deliverRecords(&state.stop, state.newDeliveryContext(time.Now().UnixNano()), true)
		if t.router.Flush(); !request.isAborted {
			t.reportUnread(&state.stop)
		}
	}
}

// closeFile completes the file, with the report inside it.
func (m *StreamMaster) closeFile() Outcome {
	file, window, now := m.task.File, &m.state.window, time.Now()
	if emptyStopNs := window.Start - 1; window.Stop < emptyStopNs { // so that the file does not end before it starts
		m.state.diagnostics.addWarning("the job was stopped at %s, before it began", formatTime(window.Stop))
		window.Stop = emptyStopNs
	}
	if err := m.finishFile(); err != nil {
		_ = file.Suspend() // it returns the same error
		return m.buildOutcome(err)
	}
	outcome := m.buildOutcome(nil)
	outcome.Report.Header = report.Header{Type: report.TypeFinished, Time: now.UnixMilli()}
	encodedReport, err := json.Marshal(outcome.Report, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err = cmp.Or(err, file.Close(encodedReport, now)); err != nil {
		return m.buildOutcome(err)
	}
	outcome.Report.Size = file.Size()
	if request, _ := m.requests.load(); m.task.IsShard {
		outcome.Shard = buildShardState(&m.task, m.state, *m.status.Load())
	} else if !request.isAborted && now.UnixNano() < m.state.stop.LateDataEndNs() {
		outcome.Audit = describeClosedJob(m.state)
	}
	return outcome
}

func (m *StreamMaster) buildOutcome(err error) Outcome {
	if request, _ := m.requests.load(); request.isAborted {
		m.state.diagnostics.addFailure("aborted")
	}
	return Outcome{Report: buildFinalReport(&m.task, m.state, err), Err: err}
}
