package streammaster

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"sync/atomic"
	"testing"

	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
	"nxwriter/writer"
)

// TestShardedRunEqualsTheModel is TestLastRevisionEqualsTheModel with data files, and with up to four shards.
func TestShardedRunEqualsTheModel(t *testing.T) {
	forEachModelCase(t, *caseCount/2, func(run *modelRun, seed uint64) {
		run.shardCount, run.maxDataFileBytes = int(seed%5), []int64{1, 256 << 10, math.MaxInt64}[seed%3]
		run.isDisrupted = run.shardCount > 0 // the close takes longer
	})
}

// testShards implements ShardSet. Like other processes, the shards go on while their coordinator is suspended.
type testShards struct {
	coordinator atomic.Pointer[StreamMaster]
	jobs        []*testJob
}

// startShards makes a job that has not run the coordinator of count shards.
func (j *testJob) startShards(count int) {
	var isBulk, isOther []bool
	for _, stream := range structure.Parse(j.document).Streams() {
		isBulk, isOther = append(isBulk, writer.IsBulk(stream)), append(isOther, !writer.IsBulk(stream))
	}
	j.shards = &testShards{}
	for index := range count {
		shard := &testJob{fixture: j.fixture, task: j.task, document: j.document, dataFiles: j.dataFiles, path: filepath.Join(j.TempDir(), fmt.Sprint(index))}
		shard.dataFiles.Shard, shard.dataFiles.MasterPath = index+1, j.path
		shard.task.IsShard, shard.task.IsRemote, shard.task.Shards, shard.task.Baseline = true, isOther, nil, nil
		shard.task.IncludesPartition = func(partition kafka.Partition) bool { return int(partition.ID)%count == index }
		j.shards.jobs = append(j.shards.jobs, shard.run())
	}
	j.task.IsRemote, j.task.Shards = isBulk, j.shards
}

func (s *testShards) List() (shards []Shard) {
	for _, job := range s.jobs {
		if coordinator := s.coordinator.Load(); coordinator != nil {
			request, _ := coordinator.requests.load()
			job.master.SetStop(request.stopNs, request.grace)
		}
		shards = append(shards, Shard{State: *job.master.ShardState()})
	}
	return shards
}

func (s *testShards) Close(context.Context) (shards []Shard, err error) {
	for _, job := range s.jobs {
		job.master.Seal()
	}
	for _, job := range s.jobs {
		if <-job.done; job.outcome.Shard == nil {
			return nil, fmt.Errorf("a shard has not closed: %+v", job.outcome)
		}
		shards = append(shards, Shard{State: *job.outcome.Shard, IndexPath: job.path})
	}
	return shards, nil
}
