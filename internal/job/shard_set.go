package job

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"
	"time"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/streammaster"
)

// shardStatusTimeout is how long a shard's status may stay unchanged before its state counts as unknown.
const shardStatusTimeout = 5 * time.Second

// shardStatus is the file through which a running shard informs its coordinator.
type shardStatus struct {
	ServiceID string                  `json:"service_id"`
	TimeNs    int64                   `json:"time_ns"`
	State     streammaster.ShardState `json:"state"`
}

// storedShards implements streammaster.ShardSet on the job store. It creates the records of a
// coordinator's shards, which writers claim like any other job without an owner, and reads them.
type storedShards struct {
	manager     *Manager
	lease       *jobstore.Lease
	coordinator jobstore.Record
	topics      []string
	eventQueue  *Queue[any]

	latest atomic.Pointer[[]streammaster.Shard]

	// Owned by run.
	assignment jobstore.Assignment
	watchers   []shardWatcher
}

// shardWatcher holds what is known of one shard.
type shardWatcher struct {
	streammaster.Shard
	statusTimeNs int64     // by the shard's clock
	changedAt    time.Time // when statusTimeNs last changed
}

func newStoredShards(s *supervisor) *storedShards {
	shards := &storedShards{manager: s.manager, lease: s.lease, coordinator: s.job.Record, topics: s.file.bulkTopics, eventQueue: s.eventQueue}
	shards.latest.Store(new(slices.Repeat([]streammaster.Shard{{Condition: report.ShardUnassigned}}, s.job.Record.ShardCount)))
	return shards
}

// List implements streammaster.ShardSet.
func (s *storedShards) List() []streammaster.Shard { return *s.latest.Load() }

// Close implements streammaster.ShardSet.
func (s *storedShards) Close(ctx context.Context) ([]streammaster.Shard, error) {
	s.eventQueue.Push(StopSealed{})
	for !haveEnded(s.List()) {
		if !kafka.SleepContext(ctx, pollInterval/4) {
			return nil, ctx.Err()
		}
	}
	return s.List(), nil
}

func haveEnded(shards []streammaster.Shard) bool {
	return !slices.ContainsFunc(shards, func(shard streammaster.Shard) bool { return !shard.HasEnded() })
}

// run polls the shards until they or ctx have ended.
func (s *storedShards) run(ctx context.Context) {
	for delay := time.Duration(0); !haveEnded(s.List()) && kafka.SleepContext(ctx, delay); delay = pollInterval {
		if err := s.poll(ctx); err != nil && ctx.Err() == nil {
			s.manager.sampledLog.Error().Err(err).Str("job_id", s.coordinator.JobID).Msg("cannot create or read the job's shards")
		}
	}
}

func (s *storedShards) poll(ctx context.Context) (err error) {
	if s.assignment == nil {
		if s.assignment, err = s.loadAssignment(ctx); err != nil {
			s.assignment = nil
			return err
		}
		s.watchers = slices.Repeat([]shardWatcher{{Shard: streammaster.Shard{Condition: report.ShardUnassigned}}}, CountShards(s.assignment))
	}
	shards := make([]streammaster.Shard, len(s.watchers))
	for i := range s.watchers {
		if !s.watchers[i].HasEnded() {
			err = errors.Join(err, s.refresh(&s.watchers[i], i+1))
		}
		shards[i] = s.watchers[i].Shard
	}
	s.latest.Store(&shards)
	return err
}

// loadAssignment makes and stores the assignment if no previous owner has.
func (s *storedShards) loadAssignment(ctx context.Context) (jobstore.Assignment, error) {
	assignment, err := s.lease.LoadAssignment()
	if !errors.Is(err, fs.ErrNotExist) {
		return assignment, err
	}
	if assignment, err = AssignPartitions(ctx, s.manager.Settings.Job, s.topics, s.coordinator.ShardCount); err != nil {
		return nil, err
	}
	return assignment, s.lease.SaveAssignment(assignment)
}

func (s *storedShards) refresh(watcher *shardWatcher, number int) error {
	record, err := s.manager.Store.FindByKey(s.coordinator.ShardKey(number))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return s.create(number)
	case err != nil:
		return err
	}
	var status shardStatus
	if s.manager.Store.LoadShardStatus(record.Key, &status) == nil && status.TimeNs != watcher.statusTimeNs { // a power cut may have damaged it
		watcher.Shard, watcher.statusTimeNs, watcher.changedAt = streammaster.Shard{ServiceID: status.ServiceID, State: status.State}, status.TimeNs, time.Now()
	}
	switch {
	case record.Finished != nil && record.Shard.Result == nil:
		watcher.Condition, watcher.Failure, watcher.State = report.ShardFailed, record.Finished.Message, streammaster.ShardState{}
	case record.Finished != nil:
		var result streammaster.ShardState
		if err := json.Unmarshal(record.Shard.Result, &result, jsontext.AllowInvalidUTF8(true)); err != nil {
			return fmt.Errorf("decode the result of shard %d: %w", number, err)
		}
		watcher.Condition, watcher.IndexPath, watcher.State = report.ShardClosed, s.manager.ShardIndices.Path(record.FileName), result
	case record.ResumeAtFreeBytes > 0:
		watcher.Condition = report.ShardDiskFull
	case watcher.statusTimeNs != 0 && time.Since(watcher.changedAt) > shardStatusTimeout:
		watcher.Condition = report.ShardUnknown
	}
	return nil
}

// create stores a shard without an owner.
func (s *storedShards) create(number int) error {
	document, err := s.lease.LoadStructure()
	if err != nil {
		return err
	}
	lease, err := s.manager.Store.Create(newShardRecord(&s.coordinator, number, s.assignment), document)
	if err != nil {
		return fmt.Errorf("store shard %d: %w", number, err)
	}
	defer lease.Release()
	return lease.MarkSuspended() // so that its first owner counts no crash
}

// findCoordinator returns the record of a shard's coordinator, or nil if that needs the shard no longer.
func (m *Manager) findCoordinator(shard *jobstore.Record) (*jobstore.Record, error) {
	coordinator, err := m.Store.FindByKey(shard.Shard.CoordinatorKey)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case coordinator.Finished != nil, coordinator.ShardKey(shard.Shard.Number) != shard.Key: // a later job has its id
		return nil, nil
	}
	return &coordinator, nil
}

// pollAsShard reads the coordinator's record, and publishes the shard's state.
func (s *supervisor) pollAsShard() {
	if coordinator, err := s.manager.findCoordinator(&s.job.Record); err == nil {
		s.applyEvent(CoordinatorRead{coordinator})
	}
	if !s.job.State.hasMaster() {
		return
	}
	if state := s.master.ShardState(); state != s.publishedState {
		s.publishedState = state
		if err := s.lease.SaveShardStatus(shardStatus{s.manager.ServiceID, time.Now().UnixNano(), *state}); err != nil && !errors.Is(err, jobstore.ErrLost) {
			s.manager.sampledLog.Error().Err(err).Str("job_id", s.job.Record.JobID).Msg("cannot save the shard's status")
		}
	}
}
