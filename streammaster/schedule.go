package streammaster

import (
	"time"

	"nxwriter/internal/config"
)

const (
	statusInterval = 500 * time.Millisecond
	// flushCostPerStream estimates the first flush, whose duration cannot be measured in advance.
	flushCostPerStream = 50 * time.Microsecond
)

// schedule holds the timing of a job's periodic tasks.
type schedule struct {
	flush, checkpoint, status periodicTask
	// backlogDeadlineNs is until when the initial backlog takes precedence over flushes and checkpoints.
	backlogDeadlineNs int64
}

func newSchedule(settings config.Job, streamCount int, nowNs int64) schedule {
	// The first checkpoint is early, so that a job that is restarted often still makes progress.
	firstCheckpointNs := nowNs + int64(min(settings.FlushInterval, settings.CheckpointInterval))
	return schedule{
		backlogDeadlineNs: nowNs + int64(3*streamCount)*flushCostPerStream.Nanoseconds(),
		flush:             periodicTask{interval: settings.FlushInterval, minIdleRatio: 3, dueNs: nowNs + int64(settings.FlushInterval)},
		checkpoint:        periodicTask{interval: settings.CheckpointInterval, minIdleRatio: 3, dueNs: firstCheckpointNs},
		status:            periodicTask{interval: statusInterval, minIdleRatio: 50, dueNs: nowNs + int64(statusInterval)},
	}
}

// deferForBacklog postpones the first flush and checkpoint of a job with so many
// streams that they would take longer than consuming its backlog.
func (s *schedule) deferForBacklog(nowNs int64, hasBacklog func() bool) {
	if nowNs < s.backlogDeadlineNs && nowNs >= min(s.flush.dueNs, s.checkpoint.dueNs) && hasBacklog() {
		s.flush.dueNs, s.checkpoint.dueNs = nowNs+int64(statusInterval), nowNs+int64(statusInterval)
	}
}

// periodicTask runs each interval, or less often if it takes so long, as with very
// many streams, that less than minIdleRatio times its duration would be left for writing.
type periodicTask struct {
	interval     time.Duration
	minIdleRatio int64
	dueNs        int64
	earliestNs   int64
}

func (t *periodicTask) runIfDue(nowNs int64, run func() error) error {
	if nowNs < t.dueNs {
		return nil
	}
	began := time.Now()
	err := run()
	t.earliestNs = nowNs + t.minIdleRatio*time.Since(began).Nanoseconds()
	t.dueNs = max(nowNs+int64(t.interval), t.earliestNs)
	return err
}

// scheduleEarliest makes the task due as soon as minIdleRatio allows.
func (t *periodicTask) scheduleEarliest() { t.dueNs = t.earliestNs }
