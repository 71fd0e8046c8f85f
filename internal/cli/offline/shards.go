package offline

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/internal/job"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
	"nxwriter/streammaster"
)

// localShards implements streammaster.ShardSet with goroutines.
type localShards struct {
	indexDirectory string
	masters        []*streammaster.StreamMaster
	running        sync.WaitGroup

	mutex sync.Mutex
	ended map[int]streammaster.Shard // by index in masters
}

// start runs the shards of a command, whose master file exists. The caller must call stop, also after an error.
func (s *localShards) start(ctx context.Context, start command.Command, topics []string, settings config.Job, budget *streammaster.Budget, log zerolog.Logger) error {
	assignment, err := job.AssignPartitions(ctx, settings, topics, start.ShardCount)
	if err != nil {
		return err
	}
	if s.indexDirectory, err = os.MkdirTemp(filepath.Dir(start.FileName), ".nxwriter-shards-"); err != nil {
		return err
	}
	s.ended = map[int]streammaster.Shard{}
	for index := range job.CountShards(assignment) {
		plan, err := job.NewPlan(start)
		if err != nil {
			return err
		}
		plan.RestrictToShard(jobstore.Shard{Number: index + 1, Assignment: assignment}, start.FileName)
		indexPath := filepath.Join(s.indexDirectory, fmt.Sprint(index+1, ".h5"))
		task, err := createTask(plan, indexPath, settings, budget)
		if err != nil {
			return err
		}
		master := streammaster.New(task, settings, budget, log)
		s.masters = append(s.masters, master)
		s.running.Go(func() { s.recordOutcome(index, indexPath, master.Run(context.WithoutCancel(ctx))) })
	}
	return nil
}

func (s *localShards) recordOutcome(index int, indexPath string, outcome streammaster.Outcome) {
	shard := streammaster.Shard{Condition: report.ShardFailed, Failure: outcome.Report.Message}
	if outcome.Shard != nil {
		shard = streammaster.Shard{Condition: report.ShardClosed, IndexPath: indexPath, State: *outcome.Shard}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.ended[index] = shard
}

// List implements streammaster.ShardSet.
func (s *localShards) List() (shards []streammaster.Shard) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for index, master := range s.masters {
		shard, hasEnded := s.ended[index]
		if !hasEnded {
			shard.State = *master.ShardState()
		}
		shards = append(shards, shard)
	}
	return shards
}

// Close implements streammaster.ShardSet. It ignores its context, which never ends in Write.
func (s *localShards) Close(context.Context) ([]streammaster.Shard, error) {
	for _, master := range s.masters {
		master.Seal()
	}
	s.running.Wait()
	return s.List(), nil
}

func (s *localShards) abort() {
	for _, master := range s.masters {
		master.Abort()
	}
}

// stop ends the shards that still run, and removes their indices.
func (s *localShards) stop() {
	s.abort()
	s.running.Wait()
	_ = os.RemoveAll(s.indexDirectory) // the master does not refer to them
}
