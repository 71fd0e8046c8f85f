package job

import (
	"path/filepath"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/protocol/report"
)

// A shard is a job in the store that takes no commands and sends no reports. It follows its coordinator's
// record, and leaves its result in its own. It is deleted once the coordinator's file is final.

// followCoordinator applies the coordinator's stop to a shard, and then its seal. coordinator is nil once it has ended.
func followCoordinator(job Job, coordinator *jobstore.Record) (Job, []Effect) {
	record := &job.Record
	if coordinator != nil {
		record.Successor = coordinator.Successor // which frees the slot for the successor's shard
	}
	switch {
	case record.Aborted:
		return job, nil
	case coordinator == nil:
		return job, []Effect{UpdateWindow{WindowChange{StopNs: record.StopNs, Abort: true}}}
	case coordinator.Aborted || coordinator.StopNs != record.StopNs || coordinator.StopGraceNs != record.StopGraceNs:
		return job, []Effect{UpdateWindow{WindowChange{StopNs: coordinator.StopNs, GraceNs: coordinator.StopGraceNs, Abort: coordinator.Aborted}}}
	case coordinator.Sealed:
		return job, []Effect{SealShard{}}
	default:
		return job, nil
	}
}

// endShard stores a shard's result for its coordinator.
func endShard(job Job, result Result) (Job, []Effect) {
	job.State, job.Record.Shard.Result, job.Record.Audit = StateJoinable, result.Shard, nil
	job.Record.Finished = &report.Finished{OK: result.Err == nil, Metadata: []byte("{}")}
	if result.Err != nil {
		job.Record.Finished.Message = result.Err.Error()
	}
	return job, []Effect{SaveRecord{}, Release{FileSuspended: true}}
}

// adoptEndedShard deletes a shard whose coordinator needs it no longer.
func adoptEndedShard(job Job, event Adopted) (Job, []Effect) {
	if event.CoordinatorEnded {
		job.State = StateFinished
		return job, []Effect{Delete{}}
	}
	job.State = StateJoinable
	return job, []Effect{Release{}}
}

// newShardRecord returns the record with which a shard begins.
func newShardRecord(coordinator *jobstore.Record, number int, assignment jobstore.Assignment) jobstore.Record {
	key := coordinator.ShardKey(number)
	record := jobstore.Record{
		Key: key, JobID: coordinator.JobID, FileName: filepath.Base(key) + ".h5", CommandTopic: coordinator.CommandTopic, PoolTopic: coordinator.PoolTopic,
		MaxDataFileBytes: coordinator.MaxDataFileBytes, ShardCount: coordinator.ShardCount, StartNs: coordinator.StartNs, StopNs: coordinator.StopNs,
		Commands: coordinator.Commands[:1], Audit: coordinator.Audit, // a revision's has the origins
		Shard: jobstore.Shard{Number: number, CoordinatorKey: coordinator.Key, MasterFileName: coordinator.FileName, Assignment: assignment},
	}
	if !coordinator.IsRevision() {
		record.SentNs = coordinator.SentNs
	}
	return record
}
