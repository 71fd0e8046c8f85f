package dashboard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/client"
	"nxwriter/internal/protocol/report"
)

const (
	trendInterval   = 2 * time.Second
	maxTrendPoints  = 300
	overviewTimeout = 5 * time.Second
)

// pool holds the latest status of every writer, and the last ten minutes of their load.
type pool struct {
	service    Service
	onFinished func([]report.Finished)

	mu          sync.Mutex
	overview    client.Overview
	followErr   error
	trend       []trendPoint
	eventCounts map[streamKey][]eventCount
}

type streamKey struct{ jobID, path string }

// eventCount is the number of events that a stream had up to a data time.
type eventCount struct{ timeMs, count int64 }

// trendPoint is the load of all jobs at one time. Its values are nil if that of any job is unknown.
type trendPoint struct {
	TimeMs         int64    `json:"time"`
	BytesPerSecond *float64 `json:"bytes_per_second"`
	Lag            *int64   `json:"lag"`
}

type writerStatus struct {
	client.Writer
	Jobs []jobStatus `json:"jobs"`
}

type jobStatus struct {
	report.Job
	Conditions []report.Condition `json:"conditions"` // of its streams
}

func (p *pool) followStatusTopic(ctx context.Context, settings config.Serve) {
	target := config.Client{Kafka: settings.Kafka, CommandTopic: settings.CommandTopic, StatusTopic: settings.StatusTopic, Timeout: overviewTimeout}
	for {
		follower, err := client.Dial(ctx, target)
		if err == nil {
			err = follower.Watch(ctx, time.Second/2, func(overview client.Overview) error {
				p.onFinished(overview.Finished)
				p.mu.Lock()
				defer p.mu.Unlock()
				p.overview, p.followErr = overview, nil
				return nil
			})
			follower.Close()
		}
		p.mu.Lock()
		p.followErr = err
		p.mu.Unlock()
		if !kafka.SleepContext(ctx, time.Second) {
			return
		}
	}
}

// listWriters returns this writer, then the others. The error says why those may be missing or outdated.
func (p *pool) listWriters() ([]writerStatus, error) {
	localStatus := p.service.Status()
	p.mu.Lock()
	overview, err := p.overview, p.followErr
	p.mu.Unlock()

	overviewAgeMs := max(0, time.Now().UnixMilli()-overview.Time)
	writers, hasHeardItself := []writerStatus{newWriterStatus(client.Writer{Status: localStatus})}, false
	for _, writer := range overview.Writers {
		writer.AgeMS += overviewAgeMs
		writer.Silent = writer.Silent || overviewAgeMs > overviewTimeout.Milliseconds()
		if writer.ServiceID == localStatus.ServiceID {
			hasHeardItself = !writer.Silent
		} else {
			writers = append(writers, newWriterStatus(writer))
		}
	}
	if err == nil && !hasHeardItself && localStatus.UptimeS > int64(overviewTimeout.Seconds()) {
		err = errors.New("no report arrives on the status topic")
	}
	return writers, err
}

func newWriterStatus(writer client.Writer) writerStatus {
	status := writerStatus{Writer: writer}
	for _, job := range writer.Jobs {
		status.Jobs = append(status.Jobs, jobStatus{job, job.StreamConditions()})
	}
	return status
}

func listWaitingStarts(writers []writerStatus) []report.WaitingStart {
	overview := client.Overview{}
	for _, writer := range writers {
		overview.Writers = append(overview.Writers, writer.Writer)
	}
	return overview.ListWaitingStarts()
}

func (p *pool) findStream(jobID, path, module string) (report.Job, report.Stream, error) {
	writers, _ := p.listWriters() // the page shows that error already
	for _, writer := range writers {
		for _, job := range writer.Jobs {
			index := slices.IndexFunc(job.Streams, func(s report.Stream) bool { return s.Path == path && s.Module == module })
			if job.JobID == jobID && index >= 0 {
				return job.Job, job.Streams[index], nil
			}
		}
	}
	return report.Job{}, report.Stream{}, fmt.Errorf("stream %q of running job %q: %w", path, jobID, fs.ErrNotExist)
}

func (p *pool) recordTrends(ctx context.Context) {
	for {
		writers, _ := p.listWriters() // silent writers make the point unknown
		p.addTrendPoint(time.Now().UnixMilli(), writers)
		if !kafka.SleepContext(ctx, trendInterval) {
			return
		}
	}
}

func (p *pool) addTrendPoint(nowMs int64, writers []writerStatus) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var bytesPerSecond float64
	var lag int64
	isKnown, eventCounts := true, map[streamKey][]eventCount{}
	for _, writer := range writers {
		for _, job := range writer.Jobs {
			for _, topic := range job.Topics {
				bytesPerSecond, lag = bytesPerSecond+topic.BytesPerSecond, lag+topic.Lag
				isKnown = isKnown && !writer.Silent && topic.KafkaError == ""
			}
			for _, stream := range job.Streams {
				if stream.Events == 0 {
					continue
				}
				key := streamKey{job.JobID, stream.Path}
				counts := p.eventCounts[key]
				if len(counts) == 0 || stream.LatestTime > counts[len(counts)-1].timeMs {
					counts = appendPoint(counts, eventCount{stream.LatestTime, stream.Events})
				}
				eventCounts[key] = counts
			}
		}
	}
	point := trendPoint{TimeMs: nowMs}
	if isKnown {
		point.BytesPerSecond, point.Lag = &bytesPerSecond, &lag
	}
	p.trend, p.eventCounts = appendPoint(p.trend, point), eventCounts
}

// appendPoint drops the oldest points beyond maxTrendPoints. It never modifies one that is stored.
func appendPoint[T any](points []T, point T) []T {
	return append(points[max(0, len(points)+1-maxTrendPoints):], point)
}

func (p *pool) getTrend() []trendPoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.trend
}

func (p *pool) getEventCounts(key streamKey) []eventCount {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.eventCounts[key]
}
