// Package jobstore keeps the state of jobs in the output directory, so that they outlive their writer.
//
//	.nxwriter/jobs/KEY/N/        a job that has not been reported finished
//	.nxwriter/revisions/ID/N/    a finished job that waits for late data, or writes a revision
//	.nxwriter/notify/ID/N/       a report for which --on-finished has not succeeded
//	.nxwriter/shards/ID/N/       a shard of a job or a revision, whose file is in shard-indices/
//	.nxwriter/done/KEY.json      the record of a finished job
//	.nxwriter/answers/KEY/       the commands that were answered after their job had finished
//	.nxwriter/reports/           the final report of every file
//	.nxwriter/listeners/         the command offsets of writers with a --service-name
//	.nxwriter/new/               jobs that are being created or deleted
//
// Each new owner renames N to N+1, so every later write of an earlier owner fails.
package jobstore

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
)

// DirectoryName is the store's name in the output directory.
const DirectoryName = ".nxwriter"

const (
	jobsDirectory      = "jobs"
	revisionsDirectory = "revisions"
	notifyDirectory    = "notify"
	doneDirectory      = "done"
	answersDirectory   = "answers"
	reportsDirectory   = "reports"
	listenersDirectory = "listeners"
	tempDirectory      = "new"

	recordFile    = "record.json"
	structureFile = "structure.json"

	finishedRetention = 90 * 24 * time.Hour
)

// Store holds the jobs of one output directory. Any number of goroutines and processes may share it.
type Store struct {
	root       string
	heartbeats heartbeatTracker
}

// Open creates the store's directories if they are missing.
func Open(outputDirectory string) (*Store, error) {
	s := &Store{root: filepath.Join(outputDirectory, DirectoryName), heartbeats: heartbeatTracker{heartbeats: map[string]heartbeat{}}}
	for _, name := range []string{jobsDirectory, revisionsDirectory, notifyDirectory, shardsDirectory, doneDirectory, reportsDirectory, listenersDirectory, tempDirectory} {
		if err := os.MkdirAll(s.joinPath(name), 0o777); err != nil {
			return nil, err
		}
	}
	return s, errors.Join(syncPath(s.root), syncPath(outputDirectory))
}

func (s *Store) joinPath(names ...string) string {
	return filepath.Join(s.root, filepath.Join(names...))
}

// IndexDirectory returns the directory for the index of last values.
func (s *Store) IndexDirectory() string { return s.joinPath("index") }

func hashName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}

// JobKey returns the Record.Key of the running job with the given id.
func JobKey(jobID string) string { return filepath.Join(jobsDirectory, hashName(jobID)) }

// NotificationKey returns the Record.Key of the job that runs --on-finished for a report.
func NotificationKey(finalReport *report.Finished) string {
	return filepath.Join(notifyDirectory, ReportID(finalReport))
}

func (s *Store) donePath(jobID string) string {
	return s.joinPath(doneDirectory, hashName(jobID)+".json")
}

// Create stores a new job atomically and durably. It returns fs.ErrExist if a running job has the same id.
func (s *Store) Create(record Record, structure []byte) (*Lease, error) {
	tempPath := s.joinPath(tempDirectory, rand.Text())
	defer os.RemoveAll(tempPath)
	lease := &Lease{store: s, key: cmp.Or(record.Key, JobKey(record.JobID)), directory: filepath.Join(tempPath, "1")}
	for _, step := range []func() error{
		func() error { return os.MkdirAll(lease.directory, 0o777) },
		lease.createOwnerFile,
		func() error { return writeFile(lease.joinPath(structureFile), structure) },
		func() error { return lease.Save(record) },
		func() error { return syncPath(tempPath) },
		func() error { return os.Rename(tempPath, s.joinPath(lease.key)) },
		func() error { return syncPath(filepath.Dir(s.joinPath(lease.key))) },
	} {
		if err := step(); err != nil {
			lease.Release()
			return nil, err
		}
	}
	lease.directory = s.joinPath(lease.key, "1")
	return lease, nil
}

// findGeneration returns the directory KEY/N of an unfinished job, and N.
func (s *Store) findGeneration(key string) (directory string, generation int, err error) {
	entries, err := os.ReadDir(s.joinPath(key))
	for _, entry := range entries {
		if generation, err := strconv.Atoi(entry.Name()); err == nil {
			return s.joinPath(key, entry.Name()), generation, nil
		}
	}
	return "", 0, cmp.Or(err, fs.ErrNotExist)
}

func (s *Store) readRunning(key string) (record Record, err error) {
	for range 2 { // a new owner may rename the directory between the two calls
		var directory string
		if directory, _, err = s.findGeneration(key); err != nil {
			break
		}
		if record, err = readRecord(filepath.Join(directory, recordFile)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	record.Key = key
	return record, err
}

// Find returns a job's record, and whether it has been reported finished. It returns fs.ErrNotExist for an unknown job.
func (s *Store) Find(jobID string) (record Record, done bool, err error) {
	if record, err = s.readRunning(JobKey(jobID)); !errors.Is(err, fs.ErrNotExist) {
		return record, record.Announced, err
	}
	record, err = readRecord(s.donePath(jobID))
	return record, err == nil, err
}

// Running returns the records of all unfinished jobs and revisions, and an error for those that it cannot read.
func (s *Store) Running() ([]Record, error) {
	return s.listRecords(func(string) bool { return true })
}

// ListOrphans is Running for the jobs whose owners are dead or have not renewed their lease within timeout.
func (s *Store) ListOrphans(timeout time.Duration) ([]Record, error) {
	return s.listRecords(func(key string) bool {
		directory, _, _ := s.findGeneration(key) // reading the record reports any error
		return !errors.Is(s.heartbeats.checkOwners(directory, "", timeout), ErrOwned)
	})
}

func (s *Store) listRecords(include func(key string) bool) (records []Record, err error) {
	for _, parent := range []string{jobsDirectory, revisionsDirectory, notifyDirectory, shardsDirectory} {
		entries, listErr := os.ReadDir(s.joinPath(parent))
		err = errors.Join(err, listErr)
		for _, entry := range entries {
			key := filepath.Join(parent, entry.Name())
			if !include(key) {
				continue
			}
			if record, readErr := s.readRunning(key); readErr == nil {
				records = append(records, record)
			} else if !errors.Is(readErr, fs.ErrNotExist) {
				err = errors.Join(err, readErr)
			}
		}
	}
	return records, err
}

// Prune deletes expired records and reports, and the temporary files of killed writers.
func (s *Store) Prune() {
	for directory, retention := range map[string]time.Duration{
		doneDirectory: finishedRetention, answersDirectory: finishedRetention, reportsDirectory: finishedRetention, tempDirectory: time.Hour,
	} {
		entries, _ := os.ReadDir(s.joinPath(directory)) // the next call retries this and the removals
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > retention {
				_ = os.RemoveAll(s.joinPath(directory, entry.Name()))
			}
		}
	}
}

// listenerOffset is an element of a file in listeners/.
type listenerOffset struct {
	Topic  string
	ID     int32
	Offset int64
}

// LoadListenerOffsets returns the offsets up to which the named writer has read the commands, if it has run before.
func (s *Store) LoadListenerOffsets(serviceName string) (map[kafka.Partition]int64, error) {
	var storedOffsets []listenerOffset
	err := readJSON(s.joinPath(listenersDirectory, hashName(serviceName)+".json"), &storedOffsets, json.MatchCaseInsensitiveNames(true))
	offsets := map[kafka.Partition]int64{}
	for _, entry := range storedOffsets {
		offsets[kafka.Partition{Topic: entry.Topic, ID: entry.ID}] = entry.Offset
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return offsets, err
}

// SaveListenerOffsets stores the offsets that LoadListenerOffsets returns.
func (s *Store) SaveListenerOffsets(serviceName string, offsets map[kafka.Partition]int64) error {
	var storedOffsets []listenerOffset
	for partition, offset := range offsets {
		storedOffsets = append(storedOffsets, listenerOffset{partition.Topic, partition.ID, offset})
	}
	return writeJSON(s.joinPath(listenersDirectory, hashName(serviceName)+".json"), storedOffsets)
}

// writeFile replaces a file atomically and durably.
func writeFile(path string, data []byte) error {
	tempPath := path + "." + strconv.Itoa(os.Getpid()) + ".tmp"
	err := os.WriteFile(tempPath, data, 0o666)
	if err == nil {
		err = syncPath(tempPath)
	}
	if err == nil {
		err = os.Rename(tempPath, path)
	}
	if err != nil {
		_ = os.Remove(tempPath)
	} else {
		err = syncPath(filepath.Dir(path))
	}
	return err
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
