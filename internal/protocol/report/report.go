// Package report defines the answers, status
// and final reports of the JSON protocol. Times are ms since 1970.
package report

import (
	"encoding/json/jsontext"
	"path/filepath"
	"slices"
	"uuid"
)

// The values of Header.Type.
const (
	TypeAnswer   = "answer"
	TypeStatus   = "status"
	TypeFinished = "finished"
)

// Header begins every report.
type Header struct {
	Type      string `json:"type"`
	ServiceID string `json:"service_id"`
	Time      int64  `json:"time"`
}

// Answer is sent once for each command.
type Answer struct {
	Header
	Cmd       string   `json:"cmd"`
	JobID     string   `json:"job_id"`
	CommandID string   `json:"command_id"`
	OK        bool     `json:"ok"`
	Code      int      `json:"code"`
	Message   string   `json:"message"`
	Warnings  []string `json:"warnings"`
}

// Status is sent periodically.
type Status struct {
	Header
	Host         string `json:"host"`
	Version      string `json:"version"`
	IntervalMS   int64  `json:"interval_ms"`
	UptimeS      int64  `json:"uptime_s"`
	MaxJobs      int    `json:"max_jobs"`
	JobsFinished int64  `json:"jobs_finished"` // since the service started, failed ones included
	JobsFailed   int64  `json:"jobs_failed"`
	DiskFree     int64  `json:"disk_free_bytes"`
	DiskSize     int64  `json:"disk_size_bytes"`
	Jobs         []Job  `json:"jobs"`

	ShardCount int            `json:"shards,omitzero"`    // that this writer runs; their coordinators list them
	NotReady   string         `json:"not_ready,omitzero"` // why the writer cannot take commands
	Waiting    []WaitingStart `json:"waiting"`
	Audits     int            `json:"audits"`               // finished files for which late data can still arrive
	Revisions  int64          `json:"revisions"`            // since the service started, failed ones included
	Superseded []Superseded   `json:"superseded,omitempty"` // the latest, oldest first

	PendingHandovers int               `json:"pending_handovers,omitzero"` // reports for which --on-finished has not succeeded yet
	HandoverFailures int64             `json:"handover_failures,omitzero"` // failed moves and runs of that program, since the service started
	FailingHandovers []FailingHandover `json:"failing_handovers,omitempty"`
}

// FailingHandover is a report for which --on-finished has failed, and is retried.
type FailingHandover struct {
	JobID        string `json:"job_id"`
	Path         string `json:"path"`
	FailureCount int    `json:"failures"`
	Error        string `json:"error"`
}

// WaitingStart is a start that no writer of the pool has taken yet.
type WaitingStart struct {
	JobID    string `json:"job_id"`
	FileName string `json:"file_name"`
	SentTime int64  `json:"sent_time"`
}

// Superseded is a finished file for which late data has arrived.
type Superseded struct {
	JobID string `json:"job_id"`
	Path  string `json:"path"`
	// The path, number and outcome of the revision that replaces it.
	By       string `json:"superseded_by"`
	Revision int    `json:"revision"`
	OK       bool   `json:"ok"`
}

// The values of Job.State.
const (
	StateStarting = "starting" // creating or recovering the file, or seeking
	StateWaiting  = "waiting"  // the start time is still to come
	StateWriting  = "writing"
	StateDraining = "draining" // the stop time has passed
	StateClosing  = "closing"
)

// Job is a running job.
type Job struct {
	JobID       string   `json:"job_id"`
	Revision    int      `json:"revision,omitzero"` // from 2; absent for a job's first file
	State       string   `json:"state"`
	FileName    string   `json:"file_name"`
	StartTime   int64    `json:"start_time"`
	StopTime    *int64   `json:"stop_time"` // null while open
	Size        int64    `json:"size_bytes"`
	QueuedBytes int64    `json:"queued_bytes"` // fetched or staged, and not yet in the file
	Warnings    []string `json:"warnings"`
	Topics      []Topic  `json:"topics"`
	Streams     []Stream `json:"streams"`
	Shards      []Shard  `json:"shards,omitempty"` // the other fields include them
}

// The values of Shard.State, besides those of Job.State.
const (
	ShardUnassigned = "unassigned" // no writer has claimed it yet
	ShardUnknown    = "unknown"    // its writer has stopped reporting
	ShardDiskFull   = "disk_full"
	ShardClosed     = "closed"
	ShardFailed     = "failed"
)

// Shard is one writer's part of a running job.
type Shard struct {
	Number         int     `json:"number"`
	State          string  `json:"state"`
	ServiceID      string  `json:"service_id"` // of its latest writer, if it has had one
	Lag            int64   `json:"lag"`
	BytesPerSecond float64 `json:"bytes_per_second"`
	Size           int64   `json:"size_bytes"`
}

// IsReporting reports whether Lag and BytesPerSecond are current.
func (s *Shard) IsReporting() bool {
	return slices.Contains([]string{StateStarting, StateWaiting, StateWriting, StateDraining}, s.State)
}

// Topic holds a job's consumption metrics for one topic.
type Topic struct {
	Name              string  `json:"name"`
	Missing           bool    `json:"missing,omitzero"` // it does not exist yet
	Messages          int64   `json:"messages"`
	Bytes             int64   `json:"bytes"`
	MessagesPerSecond float64 `json:"messages_per_second"`
	BytesPerSecond    float64 `json:"bytes_per_second"`
	Lag               int64   `json:"lag"` // messages in Kafka that are still to be handled
	// The writer's clock minus the Kafka time, and minus the data time, of the latest message.
	KafkaLatencyMS int64       `json:"kafka_latency_ms"`
	DataLatencyMS  int64       `json:"data_latency_ms"`
	Partitions     []Partition `json:"partitions"`
	// KafkaError is set while the topic's brokers are unreachable. Lag and the latencies are then out of date.
	KafkaError string `json:"kafka_error,omitzero"`
}

// Partition counts the records of one partition.
type Partition struct {
	ID          int32 `json:"id"`
	Offset      int64 `json:"offset"` // of the next record
	Received    int64 `json:"received"`
	Processed   int64 `json:"processed"`      // those of a requested source
	TooShort    int64 `json:"too_short"`      // to have an identifier
	Unknown     int64 `json:"unknown_schema"` // identifier not in the table
	Malformed   int64 `json:"malformed"`
	KafkaErrors int64 `json:"kafka_errors"`
	Gaps        int64 `json:"gaps"` // times that offsets were lost
}

// The values of Stream.LastValue.
const (
	LastValueFound    = "found"
	LastValueNotFound = "not_found"
	// LastValueIncomplete means that the search exceeded its budget or failed: the value may be missing or outdated.
	LastValueIncomplete = "incomplete"
)

// Stream holds the counts of one stream. Every message is rejected whole or gives samples (values,
// frames or pulses), and every sample is written, outside the window, a duplicate or misdated.
type Stream struct {
	Path      string `json:"path"` // of its group
	Topic     string `json:"topic"`
	Source    string `json:"source"`
	Module    string `json:"module"`
	Companion bool   `json:"companion,omitzero"`
	// The stream's keys that are needed to decode its records.
	TimeColumn    string `json:"time_column,omitzero"`
	FrameEncoding string `json:"frame_encoding,omitzero"`

	Messages int64 `json:"messages"`
	Rejected int64 `json:"rejected"`
	Written  int64 `json:"written"`
	Outside  int64 `json:"outside_window"`
	Repeats  int64 `json:"repeats"`
	Misdated int64 `json:"misdated"`        // written to nxwriter_misdated
	Late     int64 `json:"late,omitzero"`   // written, though they reached Kafka after --time-after-stop
	Events   int64 `json:"events,omitzero"` // in the written pulses
	// DroppedFrames counts the frame ids that are missing. It is known only at the close.
	DroppedFrames int64 `json:"dropped_frames,omitzero"`

	Gaps    []Gap `json:"gaps,omitempty"`
	Stalled bool  `json:"stalled,omitzero"` // the last of Gaps has not ended yet

	LastValue  string `json:"last_value,omitzero"`  // the result of the search for a sample from before the start
	LatestTime int64  `json:"latest_time,omitzero"` // of the newest sample written
	Latest     string `json:"latest,omitzero"`      // that sample, abbreviated
}

// Gap is an interval of the window in which a stream has no sample, in ms since 1970.
type Gap struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Finished is sent once the file is closed and synced.
type Finished struct {
	Header
	JobID      string         `json:"job_id"`
	FileName   string         `json:"file_name"`           // as in the command
	Path       string         `json:"path"`                // with the output prefix
	Revision   int            `json:"revision,omitzero"`   // 1 for a job's first file
	Supersedes string         `json:"supersedes,omitzero"` // the file name of the previous revision
	OK         bool           `json:"ok"`
	Message    string         `json:"message"`
	Warnings   []string       `json:"warnings"`
	StartTime  int64          `json:"start_time"`
	StopTime   *int64         `json:"stop_time"`
	Size       int64          `json:"size_bytes"`
	Streams    []Stream       `json:"streams"`
	Offsets    []OffsetRange  `json:"offsets,omitempty"`
	Metadata   jsontext.Value `json:"metadata"`

	Window    Window     `json:"window,omitzero"` // zero unless the file was closed
	Checksums Checksums  `json:"checksums,omitempty"`
	DataFiles []DataFile `json:"data_files,omitempty"`
}

// Window has a job's exact times, in ns since 1970.
type Window struct {
	StartNs       int64 `json:"start_ns"`
	StopNs        int64 `json:"stop_ns"`
	LateDataEndNs int64 `json:"late_data_end_ns"`
}

// IsZero is true in the reports of release 03e429b.
func (w Window) IsZero() bool { return w == Window{} }

// Checksums maps a dataset's path to the CRC-32C of its elements. A virtual dataset has none.
type Checksums = map[string]uint32

// DataFile is a file beside the master file that holds rows of its virtual datasets.
type DataFile struct {
	Path      string    `json:"path"` // the bare name in the master file's own report, and otherwise like Finished.Path
	Size      int64     `json:"size_bytes"`
	ServiceID string    `json:"service_id"`
	Checksums Checksums `json:"checksums,omitempty"`
}

// SetPath sets Path, and the paths of the data files beside it. It does not modify a copy of the report.
func (f *Finished) SetPath(path string) {
	f.Path, f.DataFiles = path, slices.Clone(f.DataFiles)
	for i, dataFile := range f.DataFiles {
		f.DataFiles[i].Path = filepath.Join(filepath.Dir(path), filepath.Base(dataFile.Path))
	}
}

// WithoutChecksums returns the report without its largest part, which the file's own report has.
func (f Finished) WithoutChecksums() Finished {
	f.Checksums, f.DataFiles = nil, slices.Clone(f.DataFiles)
	for i := range f.DataFiles {
		f.DataFiles[i].Checksums = nil
	}
	return f
}

// OffsetRange is the part of a partition that a job consumed.
type OffsetRange struct {
	Topic       string    `json:"topic"`
	TopicID     uuid.UUID `json:"topic_id,omitzero"`
	Partition   int32     `json:"partition"`
	FirstOffset int64     `json:"first_offset"`
	NextOffset  int64     `json:"next_offset"`
}
