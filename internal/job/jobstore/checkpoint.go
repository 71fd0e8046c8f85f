package jobstore

import (
	"encoding/json/v2"
	"errors"
	"io/fs"
	"os"

	"nxwriter/internal/kafka"
)

const (
	journalFile = "journal"
	originsFile = "origins.json"
	// suspendedFile marks a job whose last owner exited without a crash.
	suspendedFile = "suspended"
	// legacyCheckpointFile is where release 03e429b kept its checkpoint.
	legacyCheckpointFile = "checkpoint"
)

// JournalPath is the path of the journal of the job's file. A takeover makes it invalid.
func (l *Lease) JournalPath() string { return l.joinPath(journalFile) }

// SaveOrigins stores the position of each partition's first record with a sample of the window.
func (l *Lease) SaveOrigins(origins []kafka.Position) error {
	return mapLeaseError(writeJSON(l.joinPath(originsFile), origins))
}

// LoadOrigins returns nil if SaveOrigins was never called.
func (l *Lease) LoadOrigins() (origins []kafka.Position, err error) {
	data, err := os.ReadFile(l.joinPath(originsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &origins)
	return origins, err
}

// MarkSuspended records that the owner has closed the job's file and is exiting without a crash.
func (l *Lease) MarkSuspended() error {
	return mapLeaseError(writeFile(l.joinPath(suspendedFile), nil))
}

// Suspended reports whether the last owner called MarkSuspended.
func (l *Lease) Suspended() bool {
	_, err := os.Stat(l.joinPath(suspendedFile))
	return err == nil
}

// MarkResumed undoes MarkSuspended.
func (l *Lease) MarkResumed() error { return l.removeDurably(suspendedFile) }

// LoadLegacyCheckpoint returns the checkpoint of a job that release 03e429b suspended, or nil for any other job.
func (l *Lease) LoadLegacyCheckpoint() ([]byte, error) {
	var data []byte
	_, err := os.Stat(l.joinPath(suspendedFile))
	if err == nil {
		data, err = os.ReadFile(l.joinPath(legacyCheckpointFile))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// RemoveLegacyCheckpoint must precede any change to the job's file.
func (l *Lease) RemoveLegacyCheckpoint() error { return l.removeDurably(legacyCheckpointFile) }

func (l *Lease) removeDurably(name string) error {
	if err := os.Remove(l.joinPath(name)); errors.Is(err, fs.ErrNotExist) {
		return l.Renew()
	} else if err != nil {
		return err
	}
	return mapLeaseError(syncPath(l.directory))
}
