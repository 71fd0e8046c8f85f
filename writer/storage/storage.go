// Package storage is the byte-level layer under HDF5: a file whose contents
// change atomically from one checkpoint to the next.
//
// Writes are queued in memory and reach the file, in order, at Flush. Before a
// write replaces checkpointed bytes, these are saved in the journal and the
// journal is synced. Recover therefore restores the last checkpoint whichever
// later writes reached the disk. Large payload bypasses the queue, and is written
// concurrently with direct I/O before any write that was queued after it.
//
// One goroutine at a time may use a File. The first error is sticky: after it
// nothing is written until RollBack.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"nxwriter/writer/journal"
)

// Options configure a File.
type Options struct {
	// JournalPath is the journal's path. Its directory must exist. The paths with the suffixes ".new" and ".fence" are used too.
	JournalPath string
	// Intercept, if set, is called before each group of system calls with its name, and fails it by returning an error.
	Intercept func(operation string) error
}

// File is a file with a rollback journal.
type File struct {
	options Options
	handle  *os.File
	fence   *fence
	err     error

	size     int64 // the end of all writes, including queued ones
	queue    writeQueue
	payload  payloadWriter
	capacity capacity

	journal        *os.File // nil before the first checkpoint
	encoder        journal.Encoder
	checkpointSize int64
	savedLengths   map[int64]int // by offset: the extents that the journal has
}

func newFile(handle *os.File, options Options) (*File, error) {
	f := &File{options: options, handle: handle, savedLengths: map[int64]int{}}
	ok := f.run("fence", func() (err error) {
		f.fence, err = acquireFence(options.JournalPath + fenceSuffix)
		return err
	})
	if !ok {
		return nil, f.err
	}
	f.payload.open(handle, f.fence)
	return f, nil
}

// Create truncates the file, discards its journal and revokes the write access
// of any earlier owner. The caller closes handle after Close.
func Create(handle *os.File, options Options) (*File, error) {
	f, err := newFile(handle, options)
	if err != nil {
		return nil, err
	}
	ok := f.run("truncate", func() error {
		// Until the first checkpoint, the temporary journal tells an incomplete file from one whose journal is lost.
		if err := cmp.Or(os.WriteFile(options.JournalPath+temporarySuffix, nil, 0o666), removeIfExists(options.JournalPath)); err != nil {
			return err
		}
		return cmp.Or(syncParent(options.JournalPath), f.truncate(0))
	})
	if !ok {
		return nil, errors.Join(f.err, f.Close())
	}
	return f, nil
}

// run performs an operation unless an earlier one has failed, and reports whether the File is free of errors.
func (f *File) run(operation string, call func() error) bool {
	if f.err != nil {
		return false
	}
	var err error
	if f.options.Intercept != nil {
		err = f.options.Intercept(operation)
	}
	if err == nil {
		err = call()
	}
	if err != nil {
		f.err = fmt.Errorf("%s: %w", operation, err)
	}
	return err == nil
}

// IsFenced reports whether another owner has taken the file over.
func (f *File) IsFenced() bool { return errors.Is(f.fence.check(), ErrFenced) }

// Size is the file's logical size. The size on disk is larger while space is preallocated.
func (f *File) Size() int64 { return f.size }

// Extend raises the logical size to at least size.
func (f *File) Extend(size int64) { f.size = max(f.size, size) }

// Read fills data with the bytes at offset, including queued writes. Bytes that were never written are zero.
// Call WaitForPayload first to read what WritePayload wrote.
func (f *File) Read(data []byte, offset int64) error {
	if err := f.readFromDisk(data, offset); err != nil {
		return err
	}
	f.queue.overlay(data, offset)
	return nil
}

func (f *File) readFromDisk(data []byte, offset int64) error {
	n, err := f.handle.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		clear(data[n:])
		return nil
	}
	return err
}

// Write queues a copy of data for writing at offset.
func (f *File) Write(data []byte, offset int64) {
	f.queue.add(data, offset, offset < f.checkpointSize)
	f.Extend(offset + int64(len(data)))
}

// QueuedBytes is the memory that Flush would release.
func (f *File) QueuedBytes() int { return f.queue.memoryBytes() }

// Flush makes all writes visible to other processes. They are not durable until Checkpoint.
func (f *File) Flush() error {
	f.WaitForPayload()
	f.reserve(f.size)
	f.saveOriginals()
	if len(f.queue.writes) > 0 {
		f.run("write", f.applyQueue)
	}
	if f.err == nil {
		f.queue.reset()
	}
	return f.err
}

func (f *File) applyQueue() error {
	if err := f.fence.check(); err != nil {
		return err
	}
	for _, write := range f.queue.writes {
		if err := f.fence.writeAt(f.handle, f.queue.dataOf(write), write.offset); err != nil {
			return err
		}
	}
	f.capacity.startWriteback(f.handle, f.size, len(f.queue.data))
	return nil
}

// Finish flushes, releases the preallocated space, syncs, and notes in the journal that the
// file is complete. Recover still restores the last checkpoint until the journal is removed.
func (f *File) Finish() error {
	if f.Flush() != nil {
		return f.err
	}
	f.run("truncate", func() error { return f.truncate(f.size) })
	f.syncFile()
	if f.journal != nil {
		f.appendToJournal(f.encoder.AppendClosed(nil))
	}
	return f.err
}

// Close releases the File's resources and discards queued writes.
func (f *File) Close() error {
	err := cmp.Or(f.payload.close(), f.fence.close())
	if f.journal != nil {
		err = cmp.Or(err, f.journal.Close())
	}
	return err
}
