package jobstore

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"nxwriter/internal/kafka"
)

const (
	shardsDirectory  = "shards"
	indicesDirectory = "shard-indices"

	assignmentFile  = "assignment.json"
	shardStatusFile = "status.json"
)

// Assignment maps each topic with bulk streams to the number of the shard that reads each of its partitions.
type Assignment map[string][]int

// GetShard returns the shard of a partition, or 0 for another topic. A new partition goes to the shard of the last.
func (a Assignment) GetShard(partition kafka.Partition) int {
	shards := a[partition.Topic]
	if len(shards) == 0 {
		return 0
	}
	return shards[min(int(partition.ID), len(shards)-1)]
}

// Shard marks a job that writes a part of another job's bulk streams. Its file is the shard's index, in ShardIndexDirectory.
type Shard struct {
	Number         int        `json:"number"`
	CoordinatorKey string     `json:"coordinator"`
	MasterFileName string     `json:"master_file_name"`
	Assignment     Assignment `json:"assignment"`
	// Result is set with Record.Finished if the shard has closed its files.
	Result jsontext.Value `json:"result,omitzero"`
}

// IsShard reports whether the job is a shard of another.
func (r *Record) IsShard() bool { return r.Shard.Number > 0 }

// IsSharded reports whether the job coordinates shards or is one.
func (r *Record) IsSharded() bool { return r.ShardCount > 1 }

// ShardKey returns the Record.Key of a shard of the job, which r or its coordinator describes.
// It differs between revisions, and between jobs with one id.
func (r *Record) ShardKey(number int) string {
	fileName := r.FileName
	if r.IsShard() {
		fileName = r.Shard.MasterFileName
	}
	start := r.Commands[0]
	return filepath.Join(shardsDirectory, fmt.Sprint(hashName(fmt.Sprintf("%q %q %q %d %d %d", r.JobID, fileName, start.Topic, start.PartitionID, start.Offset, start.KafkaTimeNs)), "-", number))
}

// ShardIndexDirectory returns the directory of the shards' indices.
func (s *Store) ShardIndexDirectory() string { return s.joinPath(indicesDirectory) }

// ShardsModTime returns when a shard was last created or deleted, or the zero time if that is unknown.
func (s *Store) ShardsModTime() time.Time {
	info, err := os.Stat(s.joinPath(shardsDirectory))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// FindByKey returns the record of an unfinished job, revision or shard, or fs.ErrNotExist.
func (s *Store) FindByKey(key string) (Record, error) { return s.readRunning(key) }

// SaveAssignment stores a coordinator's assignment durably.
func (l *Lease) SaveAssignment(assignment Assignment) error {
	return mapLeaseError(writeJSON(l.joinPath(assignmentFile), assignment))
}

// LoadAssignment returns fs.ErrNotExist before SaveAssignment.
func (l *Lease) LoadAssignment() (assignment Assignment, err error) {
	err = readJSON(l.joinPath(assignmentFile), &assignment)
	return assignment, err
}

// SaveShardStatus replaces a shard's status atomically. It does not sync it.
func (l *Lease) SaveShardStatus(status any) error {
	path := l.joinPath(shardStatusFile)
	data, err := json.Marshal(status, jsonOptions)
	if err == nil {
		err = os.WriteFile(path+".tmp", data, 0o666)
	}
	if err == nil {
		err = os.Rename(path+".tmp", path)
	}
	return mapLeaseError(err)
}

// LoadShardStatus reads what a shard's latest owner has passed to SaveShardStatus.
func (s *Store) LoadShardStatus(key string, status any) error {
	directory, _, err := s.findGeneration(key)
	if err != nil {
		return err
	}
	return readJSON(filepath.Join(directory, shardStatusFile), status)
}
