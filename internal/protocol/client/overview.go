package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

const (
	// overviewPeriod is how far back an overview looks, and how long a silent writer without jobs stays in it.
	overviewPeriod   = time.Minute
	maxFinishedCount = 10
)

// Overview is the writers that have sent a status.
type Overview struct {
	Time     int64             `json:"time"`
	Writers  []Writer          `json:"writers"`
	Finished []report.Finished `json:"finished"` // oldest first
}

// Writer is a writer's latest status.
type Writer struct {
	report.Status
	AgeMS  int64 `json:"age_ms"`
	Silent bool  `json:"silent"` // it has missed several status intervals status intervals
}

// Alive reports whether any writer still sends status.
func (o Overview) Alive() bool {
	return slices.ContainsFunc(o.Writers, func(w Writer) bool { return !w.Silent })
}

// ListWaitingStarts returns the starts that a live writer lists as waiting and that none has taken, oldest first.
func (o Overview) ListWaitingStarts() []report.WaitingStart {
	starts := map[string]report.WaitingStart{}
	for _, writer := range o.Writers {
		for _, start := range writer.Waiting {
			if !writer.Silent {
				starts[start.JobID] = start
			}
		}
	}
	for _, writer := range o.Writers {
		for _, job := range writer.Jobs {
			delete(starts, job.JobID)
		}
	}
	return slices.SortedFunc(maps.Values(starts), func(a, b report.WaitingStart) int {
		return cmp.Or(cmp.Compare(a.SentTime, b.SentTime), cmp.Compare(a.JobID, b.JobID))
	})
}

func (o Overview) hasFreeSlot() bool {
	return slices.ContainsFunc(o.Writers, func(w Writer) bool { return !w.Silent && len(w.Waiting) == 0 && len(w.Jobs) < w.MaxJobs })
}

// statusView keeps the latest reports. It reads no clock.
type statusView struct {
	writers      map[string]receivedReport
	startTimesMs map[string]int64 // when each writer last took a start
	finalReports []report.Finished
}

func newStatusView() statusView {
	return statusView{writers: map[string]receivedReport{}, startTimesMs: map[string]int64{}}
}

func (v *statusView) addReport(message receivedReport) {
	switch {
	case message.answer != nil && message.answer.Cmd == string(command.Start) && message.answer.Code == http.StatusCreated:
		v.startTimesMs[message.answer.ServiceID] = max(v.startTimesMs[message.answer.ServiceID], message.answer.Time)
	case message.status != nil:
		if old, known := v.writers[message.status.ServiceID]; known && old.status.Time > message.status.Time {
			return // the initial scan and the live consumer overlap
		}
		for _, job := range message.status.Jobs { // it may have been taken over
			v.removeJob(job.JobID)
		}
		v.writers[message.status.ServiceID] = message
	case message.finalReport != nil:
		v.removeJob(message.finalReport.JobID)
		v.finalReports = slices.DeleteFunc(v.finalReports, func(f report.Finished) bool { return f.JobID == message.finalReport.JobID })
		v.finalReports = append(v.finalReports[max(0, len(v.finalReports)+1-maxFinishedCount):], *message.finalReport)
	}
}

// isCurrent is false between a writer's answer to a start and the status that shows the job.
func (v *statusView) isCurrent(view Overview) bool {
	return !slices.ContainsFunc(view.Writers, func(w Writer) bool { return !w.Silent && v.startTimesMs[w.ServiceID] > w.Time })
}

func (v *statusView) removeJob(jobID string) {
	for id, message := range v.writers {
		status := *message.status
		status.Jobs = slices.DeleteFunc(slices.Clone(status.Jobs), func(job report.Job) bool { return job.JobID == jobID })
		v.writers[id] = receivedReport{receivedAt: message.receivedAt, status: &status}
	}
}

func (v *statusView) getOverview(now time.Time) Overview {
	view := Overview{Time: now.UnixMilli(), Writers: []Writer{}, Finished: append([]report.Finished{}, v.finalReports...)}
	for _, id := range slices.Sorted(maps.Keys(v.writers)) {
		message := v.writers[id]
		age := max(0, now.Sub(message.receivedAt))
		silent := age > 2*time.Second+3*time.Duration(message.status.IntervalMS)*time.Millisecond
		if silent && age > overviewPeriod && len(message.status.Jobs) == 0 {
			delete(v.writers, id)
			continue
		}
		view.Writers = append(view.Writers, Writer{*message.status, age.Milliseconds(), silent})
	}
	return view
}

// scanReports passes on the records of the status topic that are at most age old.
func (c *Client) scanReports(ctx context.Context, age time.Duration, handle func(kafka.Record)) error {
	err := c.cluster.ScanTopics(ctx, time.Now().Add(-age).UnixNano(), []string{c.settings.StatusTopic}, func(_ kafka.Partition, record kafka.Record) bool {
		handle(record)
		return true
	})
	if err != nil {
		return fmt.Errorf("read topic %q: %w", c.settings.StatusTopic, err)
	}
	return nil
}

func (c *Client) loadRecentReports(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.settings.Timeout)
	defer cancel()
	return c.scanReports(ctx, overviewPeriod, func(record kafka.Record) { c.view.addReport(decodeReport(record.Value, time.Unix(0, record.Time))) })
}

// Overview describes the writers. If none is alive it waits for one, and on timeout
// returns the partial overview with ErrNoAnswer.
func (c *Client) Overview(ctx context.Context) (view Overview, err error) {
	if err := c.loadRecentReports(ctx); err != nil {
		return view, err
	}
	waitCtx, cancel := context.WithTimeout(ctx, c.settings.Timeout)
	defer cancel()
	err = c.receiveUntil(waitCtx, func(receivedReport) bool {
		view = c.view.getOverview(time.Now())
		return view.Alive() && c.view.isCurrent(view)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w within %v: %s", ErrNoAnswer, c.settings.Timeout, c.describeSilence())
	}
	return view, err
}

// Watch shows an overview at each interval, until ctx ends or show fails.
func (c *Client) Watch(ctx context.Context, interval time.Duration, show func(Overview) error) error {
	failure := c.loadRecentReports(ctx)
	var dueAt time.Time
	_ = c.receiveUntil(ctx, func(receivedReport) bool { // its only error is ctx's, which ends Watch normally
		if now := time.Now(); failure == nil && !now.Before(dueAt) {
			dueAt, failure = now.Add(interval), show(c.view.getOverview(now))
		}
		return failure != nil
	})
	return failure
}

// OnlyJob returns the id of the one job that has not reached its stop.
func (c *Client) OnlyJob(ctx context.Context) (string, error) {
	view, err := c.Overview(ctx)
	if err != nil {
		return "", err
	}
	return view.findOnlyJob()
}

func (o Overview) findOnlyJob() (string, error) {
	var id string
	var runningJobs []string
	for _, w := range o.Writers {
		for _, job := range w.Jobs {
			if job.State != report.StateClosing && (job.StopTime == nil || *job.StopTime > o.Time) {
				id, runningJobs = job.JobID, append(runningJobs, fmt.Sprintf("%s (%s)", job.JobID, job.FileName))
			}
		}
	}
	if len(runningJobs) != 1 {
		return "", fmt.Errorf("name the job; running now: %s", cmp.Or(strings.Join(runningJobs, ", "), "none"))
	}
	return id, nil
}
