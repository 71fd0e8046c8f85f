package job

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/rs/zerolog"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/protocol/command"
	"nxwriter/streammaster"
	"nxwriter/writer"
)

// maxCrashCount is the number of crashes without checkpoint progress after which a job fails.
const maxCrashCount = 5

// jobFile creates, recovers and removes a job's file. A method that changes the record also saves it.
type jobFile struct {
	directory      *outputdir.Directory
	templatePrefix string
	options        writer.Options
	lease          *jobstore.Lease
	log            zerolog.Logger

	// masterPath is the coordinator's file, if the job is a shard.
	masterPath string

	// These are set by build and by recover.
	task       streammaster.FileWriterTask
	bulkTopics []string
}

func (f *jobFile) getWriterOptions() writer.Options {
	options := f.options
	options.JournalPath = f.lease.JournalPath()
	return options
}

// createEmpty reserves the job's file name.
func (f *jobFile) createEmpty(record *jobstore.Record) (*os.File, error) {
	handle, err := f.directory.Create(record.FileName)
	if errors.Is(err, fs.ErrExist) {
		return nil, statusError{http.StatusConflict, err}
	} else if err != nil {
		return nil, NewBadRequestError(err)
	}
	if record.File, err = f.directory.ID(record.FileName); err == nil {
		err = f.lease.Save(*record)
	}
	if err != nil {
		handle.Close()
		if !errors.Is(err, jobstore.ErrLost) { // after a takeover, the name may belong to the new owner's file
			err = errors.Join(err, f.directory.Remove(record.FileName))
		}
		return nil, err
	}
	return handle, nil
}

// writeStaticPart writes the static part of the file that createEmpty returned.
func (f *jobFile) writeStaticPart(plan *Plan, handle *os.File) (err error) {
	f.bulkTopics = plan.BulkTopics()
	f.task, err = plan.CreateTask(handle, f.templatePrefix, f.getWriterOptions())
	return err
}

// removeFile deletes the file of a job that has not been accepted.
func (f *jobFile) removeFile(record *jobstore.Record) error {
	if f.task.File != nil {
		_ = f.task.File.Suspend() // the content no longer matters
	}
	owned, err := f.isOwned(record)
	if owned && f.lease.Renew() == nil {
		err = f.directory.Remove(record.FileName)
	}
	return err
}

// isOwned reports whether the file with the job's name is the one that the job created.
func (f *jobFile) isOwned(record *jobstore.Record) (bool, error) {
	id, err := f.directory.ID(record.FileName)
	return record.File.Is(id), err
}

// isNameFree reports whether a name is unused, or is that of an empty file that a crashed owner created but did not record.
func isNameFree(directory *outputdir.Directory, name string) (bool, error) {
	info, err := directory.Stat(name)
	return err == nil && (info == nil || info.Mode().IsRegular() && info.Size() == 0), err
}

// recoverFile reopens the file at its last checkpoint, whatever ended the previous owner.
func (f *jobFile) recoverFile(record *jobstore.Record) error {
	isOwned, err := f.isOwned(record)
	if err != nil {
		return err
	}
	if isOwned {
		if err := f.importLegacyCheckpoint(record); err != nil {
			return err
		}
	}
	state, stateErr := writer.ReadCheckpointState(f.lease.JournalPath()) // reopen reports its error
	record.CountCrash(!f.lease.Suspended(), streammaster.GetProgress(state), isOwned && stateErr == nil)
	if err = errors.Join(f.lease.Save(*record), f.lease.MarkResumed()); err != nil {
		return err
	}
	if record.Aborted && !record.IsSharded() || record.CrashCount >= maxCrashCount { // only a close joins the shards' samples
		return f.abandonFile(record, isOwned)
	}
	plan, err := f.loadPlan(record)
	if err != nil {
		return err
	}
	if isOwned {
		err = f.reopenFile(record, plan)
	} else {
		if stateErr == nil || record.MaxProgress > 0 { // otherwise a power cut may have undone the file's creation
			f.warnOfRebuild(record, errors.New("the file had been moved or deleted"))
		}
		err = f.replaceFile(record, plan)
	}
	if err != nil {
		return err
	}
	if f.task.Origins, err = f.lease.LoadOrigins(); err != nil {
		f.log.Warn().Err(err).Msg("cannot read where the job's records begin") // the job then relies on Kafka's timestamps
	}
	return f.lease.ForgetOwners()
}

// importLegacyCheckpoint gives a journal to a job that release 03e429b suspended.
func (f *jobFile) importLegacyCheckpoint(record *jobstore.Record) error {
	checkpoint, err := f.lease.LoadLegacyCheckpoint()
	if checkpoint == nil {
		return err
	}
	record.MaxProgress, record.ResumedProgress = 0, 0 // that release measured progress differently
	err = f.withHandle(record, func(handle *os.File) error {
		return writer.ImportCheckpoint(handle, f.lease.JournalPath(), checkpoint, checkpoint)
	})
	if isSystemError(err) {
		return markRetriable(err)
	} else if err != nil { // reopen finds no journal
		f.log.Warn().Err(err).Msg("cannot import the checkpoint of release 03e429b")
	}
	return f.lease.RemoveLegacyCheckpoint()
}

func (f *jobFile) withHandle(record *jobstore.Record, use func(*os.File) error) error {
	handle, err := f.directory.Reopen(record.FileName)
	if err != nil {
		return err
	}
	return errors.Join(use(handle), handle.Close())
}

// isSystemError distinguishes a failed system call from a file or journal with invalid contents.
func isSystemError(err error) bool {
	_, isErrno := errors.AsType[syscall.Errno](err)
	return isErrno || errors.Is(err, writer.ErrFenced)
}

// markRetriable makes the job try again soon. A full disk has its own handling.
func markRetriable(err error) error {
	if writer.IsDiskFull(err) {
		return err
	}
	return fmt.Errorf("%w: %w", outputdir.ErrUnreachable, err)
}

// loadPlan drops invalid nodes, because the job has been accepted.
func (f *jobFile) loadPlan(record *jobstore.Record) (*Plan, error) {
	document, err := f.lease.LoadStructure()
	if err != nil {
		return nil, err
	}
	plan, err := NewPlan(command.Command{
		JobID: record.JobID, FileName: record.FileName, Instrument: record.Instrument, Structure: document,
		Start: record.StartNs, Stop: record.StopNs, Dialect: command.Dialect{DropsInvalidNodes: true},
		MaxDataFileBytes: new(record.MaxDataFileBytes), ShardCount: record.ShardCount,
	})
	if err == nil && record.IsShard() {
		plan.RestrictToShard(record.Shard, f.masterPath)
	}
	return plan, err
}

func (f *jobFile) reopenFile(record *jobstore.Record, plan *Plan) error {
	handle, err := f.directory.Reopen(record.FileName)
	if err != nil {
		return markRetriable(err)
	}
	jobstore.MarkWriting(handle)
	file, state, err := writer.Reopen(handle, plan.structure, plan.configureDataFiles(f.getWriterOptions()))
	switch {
	case err == nil:
		f.log.Info().Msg("resuming from the last checkpoint")
		f.task, f.bulkTopics = plan.newTask(file), plan.BulkTopics()
		f.task.Checkpoint = state
		return nil
	case errors.Is(err, writer.ErrNoCheckpoint): // the previous owner did not complete the file's creation
		if handle, err = f.directory.Reopen(record.FileName); err != nil {
			return markRetriable(err)
		}
		return f.writeStaticPart(plan, handle)
	case isSystemError(err):
		return markRetriable(err)
	}
	// Something other than a crash has damaged the file or its journal. The file is kept, because it may hold data that Kafka has deleted.
	damagedName, nameErr := f.directory.DamagedName(record.FileName)
	if nameErr != nil {
		return nameErr
	}
	record.Damaged = appendCopy(record.Damaged, damagedName)
	f.warnOfRebuild(record, err)
	if err := f.lease.Save(*record); err != nil {
		return err
	}
	if err := f.directory.Rename(record.FileName, damagedName); err != nil {
		return err
	}
	return f.replaceFile(record, plan)
}

func (f *jobFile) warnOfRebuild(record *jobstore.Record, reason error) {
	if warning := "the file was rebuilt from Kafka: " + reason.Error(); !slices.Contains(record.Warnings, warning) {
		f.log.Warn().AnErr("reason", reason).Msg("rebuilding the file from Kafka")
		record.Warnings = appendCopy(record.Warnings, warning)
	}
}

// replaceFile creates a new file for a job that has none.
func (f *jobFile) replaceFile(record *jobstore.Record, plan *Plan) error {
	isFree, err := isNameFree(f.directory, record.FileName)
	if err = errors.Join(err, writer.RemoveJournal(f.lease.JournalPath()), f.lease.RemoveLegacyCheckpoint()); err != nil {
		return err
	}
	if isFree {
		_ = f.directory.Remove(record.FileName) // it may not exist
	}
	handle, err := f.createEmpty(record)
	if err != nil {
		return err
	}
	return f.writeStaticPart(plan, handle)
}

// abandonFile makes the file readable if it can, and returns the reason why the job ends.
func (f *jobFile) abandonFile(record *jobstore.Record, isOwned bool) error {
	reason := errors.New("aborted")
	if !record.Aborted {
		reason = fmt.Errorf("the writer crashed %d times with this job, without checkpoint progress", record.CrashCount)
	}
	if !isOwned {
		return reason
	}
	if err := f.withHandle(record, func(handle *os.File) error { return writer.RollBack(handle, f.lease.JournalPath()) }); err != nil {
		return fmt.Errorf("%w; the file could not be recovered: %v", reason, err) //nolint:errorlint // ENOSPC here must not stall the job
	}
	return reason
}

// checkOutcome adds the state of the job's files to the outcome of an attempt.
func (f *jobFile) checkOutcome(record *jobstore.Record, outcome streammaster.Outcome) Result {
	result := Result{Report: outcome.Report, Err: outcome.Err, Suspended: outcome.Suspended, DiskFull: writer.IsDiskFull(outcome.Err)}
	result.FreeBytes, _ = f.directory.Space()
	if outcome.Audit != nil {
		result.Audit, _ = json.Marshal(outcome.Audit, jsontext.AllowInvalidUTF8(true)) // every field is encodable
	}
	if outcome.Shard != nil {
		result.Shard, _ = json.Marshal(outcome.Shard, jsontext.AllowInvalidUTF8(true)) // likewise
	}
	finalReport := &result.Report
	if owned, err := f.isOwned(record); finalReport.OK && err != nil {
		finalReport.OK, finalReport.Message = false, err.Error()
	} else if finalReport.OK && !owned {
		finalReport.OK, finalReport.Message = false, "the file was moved or deleted while it was being written"
	}
	if damagedNames := slices.DeleteFunc(slices.Clone(record.Damaged), f.directory.IsAbsent); len(damagedNames) > 0 {
		finalReport.Warnings = append(finalReport.Warnings, "what was written before is kept, as it may hold more; run nxwriter recover on "+strings.Join(damagedNames, ", "))
	}
	return result
}
