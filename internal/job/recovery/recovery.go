// Package recovery implements `nxwriter recover`, which makes a crashed writer's file readable without a broker.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/writer"
)

// Result describes what RecoverFile did.
type Result string

// The results.
const (
	WasClosed  Result = "was closed properly, and is unchanged"
	RolledBack Result = "is readable, and rolled back to its last checkpoint"
	Truncated  Result = "is readable, and truncated to the rows that all datasets of each stream have"
)

// idlePeriod is how long a file without a job record must stay unmodified to count as having no writer.
const idlePeriod = 2500 * time.Millisecond

// RecoverFile rolls a file back to the checkpoint in its journal; its job can still be resumed.
// A file without a journal, such as a copy, is repaired as far as its contents allow.
func RecoverFile(ctx context.Context, path string) (Result, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	lease, err := claimJob(path, outputdir.Identify(path, info))
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	journalPath := writer.DefaultJournalPath(path)
	if lease != nil {
		defer lease.Release()
		journalPath = lease.JournalPath()
	}
	isClosed, journalErr := writer.IsClosed(journalPath)
	// After a power cut during the close, the superblock may say closed while other writes are lost. So a
	// job's journal overrules it. A journal beside the file may be left from an earlier file of that name.
	if isJournalTrusted := journalErr == nil && lease != nil; (isClosed || !isJournalTrusted) && hdf5.IsClosed(path) {
		return WasClosed, nil
	}
	if info.Mode()&0o200 == 0 {
		return "", fmt.Errorf("%s is read-only", path)
	}
	if lease == nil {
		if err := checkIsIdle(path, info); err != nil {
			return "", err
		}
	}
	if journalErr != nil {
		return Truncated, repairInChildProcess(ctx, path)
	}
	handle, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	if err = errors.Join(writer.RollBack(handle, journalPath), handle.Close()); err == nil && lease == nil {
		err = writer.RemoveJournal(journalPath)
	}
	return RolledBack, err
}

// checkIsIdle detects another program, or a writer on another machine, only by its modifications.
func checkIsIdle(path string, before fs.FileInfo) error {
	time.Sleep(min(idlePeriod, time.Until(before.ModTime().Add(idlePeriod))))
	hasWriter, _ := jobstore.HasWriter(path)
	if after, err := os.Stat(path); err != nil || hasWriter || !after.ModTime().Equal(before.ModTime()) {
		return errors.Join(err, fmt.Errorf("%s is being written", path))
	}
	return nil
}

// claimJob takes the lease of the job that writes a file, if a parent directory has its record.
func claimJob(path string, id jobstore.FileID) (*jobstore.Lease, error) {
	directory, err := filepath.Abs(path)
	for err == nil && directory != filepath.Dir(directory) {
		directory = filepath.Dir(directory)
		if _, err := os.Stat(filepath.Join(directory, jobstore.DirectoryName)); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		store, err := jobstore.Open(directory)
		if err != nil {
			return nil, err
		}
		records, err := store.Running()
		for _, record := range records {
			if record.File.Is(id) {
				return store.Claim(record, math.MaxInt64)
			}
		}
		if err != nil { // the unreadable record may be that of a live writer
			return nil, err
		}
	}
	return nil, err
}
