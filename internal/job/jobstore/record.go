package jobstore

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
)

// Version is the version of the record format. Every release reads all earlier versions.
const Version = 1

// Record is the durable state of a job. docs/job-store.md describes its keys.
type Record struct {
	// Key is the job's directory, relative to the store. The store sets it.
	Key     string `json:"-"`
	Version int    `json:"version"`

	JobID        string `json:"job_id"`
	FileName     string `json:"file_name"`
	Instrument   string `json:"instrument_name,omitzero"`
	Metadata     string `json:"metadata,omitzero"`
	ESS          bool   `json:"ess,omitzero"` // the client expects x5f2 and wrdn
	ControlTopic string `json:"control_topic,omitzero"`
	// Only a writer with the same command topic or pool topic takes the job over.
	CommandTopic string `json:"command_topic"`
	PoolTopic    string `json:"pool_topic,omitzero"`

	MaxDataFileBytes int64 `json:"max_data_file_size,omitzero"`
	ShardCount       int   `json:"shards,omitzero"`
	// Sealed is set once the stop of a job with shards is final, so that they may close.
	Sealed bool  `json:"sealed,omitzero"`
	Shard  Shard `json:"shard,omitzero"`

	StartNs     int64 `json:"start"`
	StopNs      int64 `json:"stop"`
	StopGraceNs int64 `json:"stop_grace,omitzero"` // replaces --time-after-stop if positive
	Aborted     bool  `json:"aborted,omitzero"`

	// The jobs before and after this one in a chain of switches.
	Predecessor string `json:"predecessor,omitzero"`
	Successor   string `json:"successor,omitzero"`
	// RootJobID is the id of the pl72 that began the chain, under which ESS's clients know all its jobs.
	RootJobID string `json:"root_job_id,omitzero"`
	// SwitchCanceled is set if a stop preceded the time of a switch to or from this job. StopNs then holds for both jobs.
	SwitchCanceled bool `json:"called_off,omitzero"`

	// Commands lists the handled commands. The first one created the job.
	Commands   []CommandRef   `json:"commands"`
	Unanswered []report.Reply `json:"unanswered,omitempty"` // replies that Kafka has not acknowledged
	Warnings   []string       `json:"warnings,omitempty"`

	// These fields separate the job's commands from earlier commands with the same job id.
	SentNs         int64        `json:"sent,omitzero"`      // when Commands[0] was sent
	FirstUnhandled []Offset     `json:"fresh,omitempty"`    // where the unhandled commands began when the job was created
	HandledEarlier []CommandRef `json:"answered,omitempty"` // commands for the job id that had been handled by then
	Rerun          bool         `json:"rerun,omitzero"`     // a finished job had the same id

	File    FileID   `json:"file,omitzero"`
	Damaged []string `json:"damaged,omitempty"` // the file names of earlier attempts
	Origins []Offset `json:"origins,omitempty"` // only in records of release 03e429b: where the samples of the window begin

	CrashCount      int   `json:"crashes,omitzero"`  // crashes since MaxProgress last rose
	MaxProgress     int64 `json:"progress,omitzero"` // the highest checkpoint progress so far
	ResumedProgress int64 `json:"resumed,omitzero"`  // the progress from which the current owner began

	ResumeAtFreeBytes int64 `json:"resume_at_free,omitzero"` // positive while the job waits for disk space
	Stalled           bool  `json:"stalled,omitzero"`        // the job has been reported as failed for a full disk

	// Finished is set once the file is final, and Announced once Kafka has acknowledged that report.
	Finished  *report.Finished `json:"finished,omitzero"`
	Announced bool             `json:"announced,omitzero"`

	// MovesTo is the directory that the final file still has to be moved to.
	MovesTo string `json:"moves_to,omitzero"`
	// Notification marks a job that only runs --on-finished with Finished.
	Notification *Notification `json:"notification,omitzero"`

	// Audit describes a closed file to the auditor, which watches for its late data.
	Audit    jsontext.Value `json:"audit,omitzero"`
	Revision Revision       `json:"revision,omitzero"`
}

// Notification holds the failed runs of --on-finished for one report.
type Notification struct {
	FailureCount int    `json:"failures,omitzero"`
	LastError    string `json:"error,omitzero"`
}

// Revision marks a job that rewrites a finished file if late data arrives. It is zero for other jobs.
type Revision struct {
	Number         int    `json:"number"`                   // 2 or more
	Supersedes     string `json:"supersedes"`               // the file name of the previous revision
	SupersedesPath string `json:"supersedes_path,omitzero"` // its reported path
	// Baseline has the previous revision's streams. The job fails if it writes fewer samples of one.
	Baseline []report.Stream `json:"baseline,omitempty"`
	LateData bool            `json:"late_data,omitzero"` // the audit is over, and the file has to be written
}

// IsRevision reports whether the job rewrites a finished file.
func (r *Record) IsRevision() bool { return r.Revision.Number > 0 }

// CountCrash records the previous owner's progress, and whether it crashed. A crash
// counts unless the job can resume from beyond the progress at which that owner began.
func (r *Record) CountCrash(crashed bool, progress int64, resumable bool) {
	if progress > r.MaxProgress {
		r.MaxProgress, r.CrashCount = progress, 0
	}
	if !resumable {
		progress = 0
	}
	if crashed && progress <= r.ResumedProgress {
		r.CrashCount++
	}
	r.ResumedProgress = progress
}

// FileID distinguishes a file from a later one with the same name. The zero value identifies no file.
type FileID struct {
	Inode uint64 `json:"inode"`
	// BirthNs guards against the reuse of inodes. It is 0 if the file system has no birth times.
	BirthNs int64 `json:"born,omitzero"`
}

// Exists reports whether id identifies a file.
func (id FileID) Exists() bool { return id.Inode != 0 }

// Is reports whether both ids identify the same file.
func (id FileID) Is(other FileID) bool {
	return id.Exists() && id.Inode == other.Inode && (id.BirthNs == other.BirthNs || id.BirthNs == 0 || other.BirthNs == 0)
}

// CommandRef identifies a command by its Kafka record.
type CommandRef struct {
	Topic       string `json:"topic"`
	PartitionID int32  `json:"partition"`
	Offset      int64  `json:"offset"`
	KafkaTimeNs int64  `json:"time"`
	// A stop with the CommandID and StopNs of an earlier stop is a duplicate.
	CommandID string `json:"command_id,omitzero"`
	StopNs    int64  `json:"stop,omitzero"`
}

// Partition returns the command's partition.
func (c CommandRef) Partition() kafka.Partition {
	return kafka.Partition{Topic: c.Topic, ID: c.PartitionID}
}

// Offset is the stored form of an offset in a partition.
type Offset struct {
	Topic       string `json:"topic"`
	PartitionID int32  `json:"partition"`
	Offset      int64  `json:"offset"`
	TopicID     []byte `json:"topic_id,omitempty"`
}

// Partition returns the offset's partition.
func (o Offset) Partition() kafka.Partition {
	return kafka.Partition{Topic: o.Topic, ID: o.PartitionID}
}

// jsonOptions accept the text and metadata that commands may contain.
var jsonOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.FormatNilSliceAsNull(true))

func readJSON(path string, value any, options ...json.Options) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value, append(options, jsonOptions)...); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value, jsonOptions, jsontext.Multiline(true))
	if err != nil {
		return err
	}
	return writeFile(path, data)
}

func readRecord(path string) (record Record, err error) {
	if err = readJSON(path, &record); err == nil && (record.Version > Version || len(record.Commands) == 0) {
		err = fmt.Errorf("%s: not a job record of version %d or lower", path, Version)
	}
	return record, err
}
