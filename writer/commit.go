package writer

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/structure"
	"nxwriter/writer/journal"
	"nxwriter/writer/storage"
)

var (
	// ErrNoCheckpoint means that the journal does not exist, as before Create has completed.
	ErrNoCheckpoint = storage.ErrNoCheckpoint
	// ErrFenced means that another process has taken the file over.
	ErrFenced = storage.ErrFenced
)

// DefaultJournalPath is the journal's path if Options.JournalPath is empty: a hidden file beside the file at path.
func DefaultJournalPath(path string) string {
	digest := sha256.Sum256([]byte(filepath.Base(path))) // the name itself may be too long for a suffix
	return filepath.Join(filepath.Dir(path), fmt.Sprintf(".nxwriter-%x.journal", digest[:8]))
}

func (f *File) getStorageOptions() storage.Options {
	return storage.Options{JournalPath: cmp.Or(f.options.JournalPath, DefaultJournalPath(f.handle.Name())), Intercept: f.options.Intercept}
}

// checkpointState is the state in the journal's checkpoint record: three sections, each preceded by its length.
type checkpointState struct {
	warnings []string
	streams  []byte // from encodeStreamStates; empty if no stream has had a message
	caller   []byte
}

func (s checkpointState) encode() ([]byte, error) {
	warnings, err := json.Marshal(s.warnings, jsontext.AllowInvalidUTF8(true))
	var data []byte
	for _, section := range [][]byte{warnings, s.streams, s.caller} {
		data = append(binary.LittleEndian.AppendUint64(data, uint64(len(section))), section...)
	}
	return data, err
}

func decodeCheckpointState(data []byte) (s checkpointState, err error) {
	var warnings []byte
	for i, section := range []*[]byte{&warnings, &s.streams, &s.caller} {
		if len(data) < 8 || binary.LittleEndian.Uint64(data) > uint64(len(data)-8) {
			return s, fmt.Errorf("%w: section %d of the checkpoint's state is truncated", journal.ErrCorrupt, i+1)
		}
		end := 8 + int(binary.LittleEndian.Uint64(data))
		if end > 8 {
			*section = data[8:end]
		}
		data = data[end:]
	}
	return s, json.Unmarshal(warnings, &s.warnings)
}

// SaveCheckpoint makes all samples, the streams' states and the caller's state durable together.
func (f *File) SaveCheckpoint(state []byte) error {
	if f.dataFiles.saveCheckpoint(); f.flush(nil) != nil {
		return f.err
	}
	f.runLibraryCall("save", "a checkpoint", func() error {
		streams, err := f.encodeStreamStates()
		if err != nil {
			return err
		}
		return commit(f.storage, checkpointState{f.warnings, streams, state})
	})
	if f.err == nil {
		f.dataFiles.removeClosedJournals()
	}
	return f.err
}

func commit(file *storage.File, state checkpointState) error {
	data, err := state.encode()
	if err != nil {
		return err
	}
	return file.Checkpoint(data)
}

// NeedsCheckpoint reports whether SaveCheckpoint is due before the checkpoint interval has elapsed, because
// the disk is almost full or a data file has been closed.
func (f *File) NeedsCheckpoint() bool {
	return f.storage.IsLowOnSpace() || f.dataFiles.needsCheckpoint()
}

// Suspend restores the file to its last checkpoint and closes it, so that any reader opens it and Reopen
// continues it. It also works after an error, and returns that error.
func (f *File) Suspend() error {
	if f.isReleased {
		return f.err
	}
	f.dataFiles.suspend()
	for _, b := range f.encoding {
		<-b.done
	}
	f.encoding = nil
	f.setError("close", "the file", f.closeLibrary())
	if f.storage == nil {
		return f.release(false)
	}
	_, err := f.storage.RollBack()
	if err == nil {
		err = markClosed(f.storage, f.handle.Name())
	}
	f.setError("suspend", "the file", err)
	return f.release(err == nil || errors.Is(err, ErrNoCheckpoint))
}

// markClosed clears the superblock's flags that say that a writer has the file open.
func markClosed(file *storage.File, name string) error {
	h5, err := hdf5.OpenOn(file, name, hdf5.Recover)
	if err != nil {
		return err
	}
	if err := h5.Close(); err != nil {
		return err
	}
	return file.Finish()
}

// Reopen revokes the write access of any earlier owner, restores the file to its last checkpoint, and opens it
// for writing. It returns the state that was passed to SaveCheckpoint. This is the only recovery path: it serves
// after a suspension, a kill at any moment, a power cut and a takeover. The File takes over handle, also on failure.
func Reopen(handle *os.File, s *structure.Structure, options Options) (*File, []byte, error) {
	f := newFile(handle, options)
	var state checkpointState
	f.runLibraryCall("recover", "the file", func() (err error) {
		var data []byte
		if f.storage, data, err = storage.Recover(handle, f.getStorageOptions()); err != nil {
			return err
		}
		if state, err = decodeCheckpointState(data); err == nil {
			f.h5, err = hdf5.OpenOn(f.storage, handle.Name(), hdf5.Recover)
		}
		return err
	})
	if f.restore(s, state); f.err != nil {
		return nil, nil, f.Suspend()
	}
	return f, state.caller, nil
}

func (f *File) restore(s *structure.Structure, state checkpointState) {
	f.warnings = state.warnings
	f.writeGroups(s, false)
	for _, c := range f.allColumns {
		c.exists = c.hasLayout()
	}
	f.runLibraryCall("restore", "the streams", func() error { return f.restoreStreamStates(state.streams) })
	f.createLinks()
	f.startSWMR()
	f.flushStorage()
}

// ReadCheckpointState returns the state that was passed to the last SaveCheckpoint.
func ReadCheckpointState(journalPath string) ([]byte, error) {
	data, err := storage.ReadState(journalPath)
	if err != nil {
		return nil, err
	}
	state, err := decodeCheckpointState(data)
	return state.caller, err
}

// IsClosed reports whether the journal notes that its file was completely closed, by Close, Suspend or RollBack.
func IsClosed(journalPath string) (bool, error) { return storage.IsFinished(journalPath) }

// RollBack is Reopen followed by Suspend, for a caller that has no structure. The caller closes handle.
func RollBack(handle *os.File, journalPath string) error {
	file, _, err := storage.Recover(handle, storage.Options{JournalPath: journalPath})
	if err != nil {
		return err
	}
	return errors.Join(markClosed(file, handle.Name()), file.Close(), rollBackDataFiles(handle, journalPath))
}

// ImportCheckpoint creates the journal of a job that release 03e429b suspended. legacyGob is the contents
// of that job's checkpoint file, and state the caller's state for Reopen to return. The caller closes handle.
func ImportCheckpoint(handle *os.File, journalPath string, legacyGob, state []byte) error {
	streams, warnings, err := migrateStreamStates(legacyGob)
	if err != nil {
		return fmt.Errorf("migrate the checkpoint: %w", err)
	}
	file, err := storage.Adopt(handle, storage.Options{JournalPath: journalPath})
	if err != nil {
		return err
	}
	return errors.Join(commit(file, checkpointState{warnings, streams, state}), file.Close())
}
