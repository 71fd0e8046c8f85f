// Package streammaster consumes one job's partitions from Kafka into its file:
// it seeks, merges partitions by sample time, checkpoints, and decides when the
// job is complete. Its Auditor checks closed jobs for late data.
//
// The goroutine in StreamMaster.Run owns all of a job's state. Fetches, metadata
// requests, seeks and searches run concurrently and send it their results.
// StopCondition does no I/O and reads no clock. Times are ns since the Unix epoch.
package streammaster

import (
	"context"
	"sync/atomic"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/writer"
)

// FileWriterTask is a file and the window to write into it.
type FileWriterTask struct {
	JobID, FileName string
	File            *writer.File
	Window          writer.Window
	// Warnings and Failures are known before the job runs, and go into its report.
	Warnings, Failures []string
	// SentNs is when the start command was sent, or 0 for now. It distinguishes a live job from a replay.
	SentNs int64
	// IndexDirectory holds the index of the last-value search, unless it is empty.
	IndexDirectory string
	// IncludesPartition limits the job to a subset of its topics' partitions, unless it is nil.
	IncludesPartition func(kafka.Partition) bool
	// IsRemote is empty, or says for each of File.Streams whether other processes write it.
	IsRemote []bool
	// IsShard makes the job wait for StreamMaster.Seal before it closes. Shards is nil unless the job coordinates some.
	IsShard bool
	Shards  ShardSet

	// Checkpoint is the state that File was recovered with, or nil.
	Checkpoint []byte
	// Origins are those of an earlier attempt or revision: see ClosedJob.Origins.
	Origins []kafka.Position
	// Revision goes into the report. The job fails if a stream has fewer
	// samples written than in Baseline, the previous revision's report.
	Revision int
	Baseline []report.Stream

	// CatchUp, unless nil, is called before the close. It returns once the commands sent so far have been applied.
	CatchUp func(context.Context) error
	// SaveOrigins, unless nil, is called when another partition has had a sample of the window. If the
	// file is ever lost, these Origins show whether Kafka still has all of the window.
	SaveOrigins func([]kafka.Position) error
}

// Outcome is the result of StreamMaster.Run.
type Outcome struct {
	// Report lacks the fields that only the caller knows: service id, path and metadata.
	Report report.Finished
	// Err is the error that ended the job, if any. The file is then as of the latest checkpoint.
	Err error
	// Suspended reports that the context ended, and that the job can be resumed.
	Suspended bool
	// Audit is nil if the job was aborted, Err is set, or --late-data-window has elapsed.
	Audit *ClosedJob
	// Shard is the final state of a shard that has closed its files.
	Shard *ShardState
}

// Budget is the memory that the jobs of a process share.
type Budget struct {
	totalBytes int64
	jobCount   atomic.Int64
	limiter    *kafka.DecompressionLimiter
}

// NewBudget creates a Budget of totalBytes.
func NewBudget(totalBytes int64) *Budget {
	return &Budget{totalBytes: totalBytes, limiter: kafka.NewDecompressionLimiter(totalBytes / 2)}
}

// Half returns half of one job's share, in bytes. One half is for fetched records and one for the file's buffers.
func (b *Budget) Half() int {
	const minBytes = 2 << 20
	return int(max(minBytes, b.totalBytes/max(1, b.jobCount.Load())/2))
}
