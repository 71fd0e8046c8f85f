package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"nxwriter/writer/journal"
)

const (
	temporarySuffix = ".new"
	fenceSuffix     = ".fence"
	// undoRecordBytes is the target size of an undo record, which bounds the memory for writing and reading it.
	undoRecordBytes = 1 << 20
)

// ErrNoCheckpoint means that the file has had no checkpoint yet.
var ErrNoCheckpoint = errors.New("the file has no checkpoint")

// Checkpoint makes all writes and state durable together. The commit point is the rename of the new journal.
func (f *File) Checkpoint(state []byte) error {
	if f.Flush() != nil {
		return f.err
	}
	f.syncFile()
	path := f.options.JournalPath
	data, encoder := journal.Begin(journal.Checkpoint{FileSize: f.size, State: state})
	var next *os.File
	f.run("write journal", func() (err error) {
		if err = f.fence.check(); err != nil {
			return err
		}
		if next, err = os.OpenFile(path+temporarySuffix, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666); err != nil {
			return err
		}
		return f.fence.writeAt(next, data, 0)
	})
	f.run("sync new journal", func() error { return syncData(next) })
	if !f.run("rename journal", func() error { return os.Rename(path+temporarySuffix, path) }) {
		if next != nil {
			next.Close()
		}
		if f.journal != nil && !f.IsFenced() {
			os.Remove(path + temporarySuffix)
		}
		return f.err
	}
	if f.journal != nil {
		f.journal.Close()
	}
	f.journal, f.encoder, f.checkpointSize, f.capacity.isLow = next, encoder, f.size, false
	clear(f.savedLengths)
	f.syncJournalDirectory()
	return f.err
}

func (f *File) syncJournalDirectory() {
	f.run("sync journal directory", func() error { return syncParent(f.options.JournalPath) })
}

// syncFile also syncs the file's directory entry until a checkpoint has done so.
func (f *File) syncFile() {
	f.run("sync", func() error {
		if err := syncData(f.handle); err != nil || f.journal != nil {
			return err
		}
		return syncParent(f.handle.Name())
	})
}

// saveOriginals makes the checkpointed bytes that the queue overwrites durable in the journal.
func (f *File) saveOriginals() {
	var extents []journal.Extent
	var originals, record []byte
	appendRecord := func() {
		record = f.encoder.AppendUndo(record[:0], extents)
		f.appendToJournal(record)
		extents, originals = extents[:0], originals[:0]
	}
	for _, write := range f.queue.writes {
		length := int(min(int64(write.length), f.checkpointSize-write.offset))
		if !write.needsUndo || f.err != nil || f.savedLengths[write.offset] >= length {
			continue
		}
		f.savedLengths[write.offset] = length
		for saved := 0; saved < length; saved += undoRecordBytes {
			start := len(originals)
			originals = append(originals, make([]byte, min(length-saved, undoRecordBytes))...)
			extent := journal.Extent{Offset: write.offset + int64(saved), Data: originals[start:]}
			if err := f.readFromDisk(extent.Data, extent.Offset); err != nil {
				f.err = err
				return
			}
			if extents = append(extents, extent); len(originals) >= undoRecordBytes {
				appendRecord()
			}
		}
	}
	if len(extents) > 0 {
		appendRecord()
	}
	if record != nil {
		f.syncJournal()
	}
}

// appendToJournal writes the record that f.encoder has just encoded.
func (f *File) appendToJournal(record []byte) {
	f.run("write journal", func() error {
		if err := f.fence.check(); err != nil {
			return err
		}
		if len(record) > Alignment && getFreeBytes(f.journal) < int64(len(record))+keptFreeBytes/2 {
			return errDiskFull
		}
		return f.fence.writeAt(f.journal, record, f.encoder.Size()-int64(len(record)))
	})
}

func (f *File) syncJournal() { f.run("sync journal", func() error { return syncData(f.journal) }) }

// Recover revokes the write access of any earlier owner, restores the file to its last checkpoint, and
// returns that checkpoint's state. Its duration depends only on what was overwritten since the
// checkpoint. It may be interrupted and repeated. The caller closes handle after Close.
func Recover(handle *os.File, options Options) (*File, []byte, error) {
	f, err := newFile(handle, options)
	if err != nil {
		return nil, nil, err
	}
	var state []byte
	if f.journal, err = openJournal(options.JournalPath, os.O_RDWR); err == nil {
		state, err = f.RollBack()
	} else if errors.Is(err, ErrNoCheckpoint) {
		err = cmp.Or(f.checkIsNew(), err)
	}
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return f, state, nil
}

// checkIsNew fails unless a file without a journal is empty or was still being created.
func (f *File) checkIsNew() error {
	if _, err := os.Stat(f.options.JournalPath + temporarySuffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if info, err := f.handle.Stat(); err != nil || info.Size() == 0 {
		return err
	}
	return errors.New("the file has no journal")
}

// Adopt is Recover for a consistent file without a journal: it takes the file as it is. The caller closes handle after Close.
func Adopt(handle *os.File, options Options) (*File, error) {
	info, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	f, err := newFile(handle, options)
	if err == nil {
		f.size, f.capacity.size = info.Size(), info.Size()
	}
	return f, err
}

// RollBack discards all changes since the last checkpoint, clears the sticky error, and returns the checkpoint's state.
func (f *File) RollBack() (state []byte, err error) {
	if f.journal == nil {
		return nil, ErrNoCheckpoint
	}
	_ = f.payload.wait() // the failed payload is discarded
	f.err = nil
	f.queue.reset()
	clear(f.savedLengths)
	var reader *journal.Reader
	f.syncJournalDirectory() // the owner that renamed the journal may not have lived to sync it
	f.run("roll back", func() (err error) {
		if reader, err = newJournalReader(f.journal); err != nil {
			return err
		}
		return f.restoreOriginals(reader)
	})
	f.syncFile()
	f.run("truncate journal", func() error {
		f.encoder = reader.EncoderAfterCheckpoint()
		return f.fence.truncate(f.journal, f.encoder.Size())
	})
	if f.syncJournal(); f.err != nil {
		return nil, f.err
	}
	return reader.Checkpoint.State, nil
}

func (f *File) restoreOriginals(reader *journal.Reader) error {
	info, err := f.handle.Stat()
	if err != nil {
		return err
	}
	size := reader.Checkpoint.FileSize
	if info.Size() < size {
		return fmt.Errorf("the file has %d bytes, but had %d at its checkpoint", info.Size(), size)
	}
	f.size, f.checkpointSize = size, size
	if err := f.truncate(size); err != nil {
		return err
	}
	return reader.Undo(func(extent journal.Extent) error { return f.fence.writeAt(f.handle, extent.Data, extent.Offset) })
}

// ReadState returns the state of the checkpoint in the journal at path.
func ReadState(path string) ([]byte, error) {
	return withJournalReader(path, func(reader *journal.Reader) ([]byte, error) { return reader.Checkpoint.State, nil })
}

// IsFinished reports whether the journal at path notes that Finish succeeded.
func IsFinished(path string) (bool, error) {
	return withJournalReader(path, (*journal.Reader).IsClosed)
}

// RemoveJournal removes the journal at path and its auxiliary files, which makes the file's contents final.
func RemoveJournal(path string) error {
	return errors.Join(removeIfExists(path+temporarySuffix), revokeFence(path+fenceSuffix), removeIfExists(path), syncParent(path))
}

func withJournalReader[T any](path string, use func(*journal.Reader) (T, error)) (result T, err error) {
	file, err := openJournal(path, os.O_RDONLY)
	if err != nil {
		return result, err
	}
	defer file.Close()
	reader, err := newJournalReader(file)
	if err != nil {
		return result, err
	}
	return use(reader)
}

func openJournal(path string, flag int) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoCheckpoint
	}
	return file, err
}

func newJournalReader(file *os.File) (*journal.Reader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return journal.NewReader(file, info.Size())
}

func removeIfExists(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// syncParent syncs the directory that contains path.
func syncParent(path string) error {
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}
