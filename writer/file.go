// Package writer owns the NeXus file: its static structure, and the
// StreamWriters that lay samples out in it.
//
// One goroutine at a time may use a File and its StreamWriters. They copy what
// they are given. Samples are staged in memory, reach live readers at Flush, and
// survive a kill or a power cut after SaveCheckpoint or Close.
//
// The first storage error is sticky: from then on nothing more is written, and
// Err, Flush, SaveCheckpoint and Close return that error.
package writer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/structure"
	"nxwriter/writer/storage"
)

const (
	// maxQueuedBytes is the size at which the storage's write queue is flushed between library calls.
	maxQueuedBytes = 4 << 20
	// maxDeferral limits how long Flush holds back a stream with column.holdsPartialChunk.
	maxDeferral = 5 * time.Second
	maxWarnings = 1000
)

// Options configure a File.
type Options struct {
	// Template is a file to copy the initial contents from, or nil.
	Template *os.File
	// Memory returns the bytes that staging, compression and sorting may currently use.
	Memory func() int
	// Compression is the default for streams that do not set a compression.
	Compression structure.Compression
	// JournalPath is the path of the file's journal. If it is empty, the journal is at
	// DefaultJournalPath, and is removed when the file is closed or suspended.
	JournalPath string
	// FileMode is the mode of the finished file. With 0 the file only loses its write permissions.
	FileMode  fs.FileMode
	DataFiles DataFileOptions
	// Intercept, if set, is called before each library call and each group of system calls, and fails it by returning an error.
	Intercept func(action string) error
}

// Window is a job's span of data time, in ns since 1970, with both ends included.
type Window struct{ Start, Stop int64 }

// File is a NeXus file being written.
type File struct {
	options Options
	handle  *os.File
	storage *storage.File
	h5      *hdf5.File
	err     error

	streams      []*StreamWriter
	links        []link   // all, whether or not their targets exist yet
	runTimePaths []string // paths of the start_time and end_time datasets
	valuePaths   []string // paths of the datasets of fixed size that get a checksum
	entryPath    string   // the group for the report
	warnings     []string

	resamples        []resample
	declaredPlotName string // of an NXdata that the structure has in the entry

	dataFiles *dataFileSet

	columnSet
	batchQueue
	chunkCache
	pending           pendingObjects
	isLive            bool
	isReleased        bool // the storage and the handle are closed
	lastCompleteFlush time.Time
}

// Create truncates a file, writes the static part of a structure, opens the file to live readers,
// and saves a checkpoint with a nil state. The File takes over handle, also on failure.
func Create(handle *os.File, s *structure.Structure, window Window, options Options) (*File, error) {
	f := newFile(handle, options)
	f.create()
	f.writeRootAttributes(s)
	f.writeGroups(s, true)
	f.writeValues(f.getRunTimeValues(window))
	f.createLinks()
	f.startSWMR()
	if f.SaveCheckpoint(nil) != nil {
		return nil, f.Suspend()
	}
	return f, nil
}

// CreateTemplate writes only the groups, datasets and attributes of a
// structure, for later files to begin from. It closes handle.
func CreateTemplate(handle *os.File, s *structure.Structure) error {
	f := newFile(handle, Options{})
	f.create()
	f.writeVersion("template_version", s.TemplateVersion)
	s.Walk(func(path string, g *structure.Group) { f.writeStatic(path, g) })
	return f.closeFinished()
}

func newFile(handle *os.File, options Options) *File {
	f := &File{
		options: options, handle: handle, entryPath: "/", lastCompleteFlush: time.Now(),
		columnSet: columnSet{batchBytes: maxBatchBytes, openColumns: map[*column]struct{}{}},
	}
	f.dataFiles = &dataFileSet{master: f}
	return f
}

func (f *File) create() {
	f.runLibraryCall("create", "the file", func() (err error) {
		if f.storage, err = storage.Create(f.handle, f.getStorageOptions()); err == nil && f.options.Template == nil {
			f.h5, err = hdf5.CreateOn(f.storage, f.handle.Name())
		}
		return err
	})
	if f.options.Template != nil {
		f.runLibraryCall("copy", "the template", f.copyTemplate)
	}
}

// copyTemplate copies the template's bytes or, if its format predates SWMR as h5py's default does, its objects.
func (f *File) copyTemplate() error {
	template, err := hdf5.Open(f.options.Template.Name(), hdf5.Read)
	if err != nil {
		return err
	}
	defer template.Close()
	isCurrentFormat, err := template.SupportsSWMR()
	if err != nil {
		return err
	}
	if !isCurrentFormat {
		if f.h5, err = hdf5.CreateOn(f.storage, f.handle.Name()); err != nil {
			return err
		}
		return f.h5.CopyContents(template)
	}
	buffer := make([]byte, maxQueuedBytes/4)
	for {
		n, readErr := f.options.Template.ReadAt(buffer, f.storage.Size())
		f.storage.Write(buffer[:n], f.storage.Size())
		if err := cmp.Or(f.storage.Flush(), readErr); errors.Is(err, io.EOF) {
			f.h5, err = hdf5.OpenOn(f.storage, f.handle.Name(), hdf5.ReadWrite)
			return err
		} else if err != nil {
			return err
		}
	}
}

// runLibraryCall runs a library call unless an earlier one has failed, and reports whether the File is free of errors.
func (f *File) runLibraryCall(action, object string, call func() error) bool {
	if f.err == nil && f.storage != nil && f.storage.QueuedBytes() > maxQueuedBytes {
		f.flushStorage()
	}
	if f.err == nil && f.options.Intercept != nil {
		f.setError(action, object, f.options.Intercept(action))
	}
	if f.err == nil {
		f.setError(action, object, call())
	}
	return f.err == nil
}

// setError makes err the sticky error, unless it is nil or there is one already.
func (f *File) setError(action, object string, err error) {
	if err == nil || f.err != nil {
		return
	}
	if f.storage != nil && f.storage.IsFenced() { // any error may come from reading what the next owner wrote
		err = ErrFenced
	}
	f.err = fmt.Errorf("%s %s: %w", action, object, err)
}

// withObject opens the object at path for one library call.
func (f *File) withObject(action, path string, use func(hdf5.Object) error) bool {
	return f.runLibraryCall(action, path, func() error { return closeAfter(f.h5.Open(path))(use) })
}

// closeAfter takes the results of opening an object, and returns a function that uses and closes it.
func closeAfter(object hdf5.Object, err error) func(use func(hdf5.Object) error) error {
	return func(use func(hdf5.Object) error) error {
		if err != nil {
			return err
		}
		return errors.Join(use(object), object.Close())
	}
}

// exists reports whether a link exists at path.
func (f *File) exists(path string) bool { return f.err == nil && f.h5.Has(path) }

// directory is the one that contains the file.
func (f *File) directory() string { return filepath.Dir(f.handle.Name()) }

// Streams returns a writer for each stream of the structure, in its order.
func (f *File) Streams() []*StreamWriter { return f.streams }

// Err is the first storage error.
func (f *File) Err() error { return f.err }

// IsDiskFull reports whether err means that the disk or the quota is full.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// Warnings lists what a reader of the file should know.
func (f *File) Warnings() []string { return slices.Clip(f.warnings) }

func (f *File) warn(format string, args ...any) {
	if len(f.warnings) < maxWarnings {
		if text := fmt.Sprintf(format, args...); !slices.Contains(f.warnings, text) {
			f.warnings = append(f.warnings, text)
		}
	}
}

// Size is the file's size in bytes, without preallocated space.
func (f *File) Size() int64 { return f.storage.Size() }

// Changed reports whether Flush has anything to write.
func (f *File) Changed() bool {
	return len(f.dirtyColumns) > 0 || !f.pending.isEmpty() || f.dataFiles.current != nil && f.dataFiles.current.Changed()
}

// Flush makes the staged samples visible to live readers. A compressed bulk
// stream that has filled no batch is held back, for at most maxDeferral.
func (f *File) Flush() error {
	f.dataFiles.flush()
	if time.Since(f.lastCompleteFlush) >= maxDeferral {
		return f.flush(nil)
	}
	deferred := map[*group]bool{}
	for _, c := range f.dirtyColumns {
		if c.holdsPartialChunk && c.codec != nil && c.rowCount%c.ChunkRows != 0 {
			deferred[c.group] = true
		}
	}
	for _, c := range f.dirtyColumns {
		if len(deferred) > 0 && c.storedRows > c.flushedRows { // the group's other datasets must follow
			delete(deferred, c.group)
		}
	}
	return f.flush(deferred)
}

func (f *File) flush(deferred map[*group]bool) error {
	f.flushLibrary(deferred)
	f.flushStorage()
	return f.err
}

// flushLibrary passes the staged rows and the library's cached metadata to the storage.
func (f *File) flushLibrary(deferred map[*group]bool) {
	if len(deferred) == 0 {
		f.lastCompleteFlush = time.Now()
	}
	isChanged := f.Changed()
	f.createPending()
	f.dirtyColumns = slices.DeleteFunc(f.dirtyColumns, func(c *column) bool {
		if c.isDirty = deferred[c.group]; !c.isDirty {
			c.storeStagedRows()
			c.flushedRows = c.rowCount
		}
		return !c.isDirty
	})
	if f.commitBatches(0); isChanged {
		f.flushMetadata()
	}
}

// flushMetadata moves the library's cached metadata to the storage's write queue.
func (f *File) flushMetadata() {
	f.runLibraryCall("flush", "the file", func() error { return f.h5.Flush() })
	f.allocationCount = 0
}

func (f *File) flushStorage() {
	if f.err == nil {
		f.setError("flush", "the file", f.storage.Flush())
	}
}

// Finish makes each stream hold exactly the final window, in order, and adds
// what can only be known at the end. No sample may follow.
func (f *File) Finish(window Window) error {
	if f.createPending(); f.err != nil {
		return f.err
	}
	f.isFinalFlush = true
	if f.dataFiles.finish(); f.dataFiles.isShard() {
		f.finishShard(window)
	} else {
		f.finalizeContents(window)
	}
	f.flushLibrary(nil) // live readers see the result at Close
	return f.err
}

// Close adds the report to a finished file, syncs it and makes it read-only. After an error it acts like Suspend.
func (f *File) Close(report []byte, now time.Time) error {
	f.writeReport(report, now)
	return f.closeFinished()
}

func (f *File) closeFinished() error {
	f.runLibraryCall("close", "the file", f.closeLibrary)
	f.runLibraryCall("close", "the file", func() error { return f.storage.Finish() })
	if !f.runLibraryCall("set the mode of", "the file", func() error { return setFinalMode(f.handle, f.options.FileMode) }) {
		return f.Suspend()
	}
	return f.release(true)
}

func setFinalMode(handle *os.File, mode fs.FileMode) error {
	info, err := handle.Stat()
	if err != nil {
		return err
	}
	if err := handle.Chmod(cmp.Or(mode, info.Mode()&0o444)); err != nil {
		return err
	}
	return handle.Sync()
}

func (f *File) closeLibrary() error {
	if f.h5 == nil {
		return nil
	}
	f.closeColumns()
	h5 := f.h5
	f.h5 = nil
	return h5.Close()
}

// release closes the storage and the handle. isConsistent says that the file no longer needs its journal to be readable.
func (f *File) release(isConsistent bool) error {
	f.isReleased = true
	if f.storage != nil {
		f.setError("close", "the file", f.storage.Close())
		if isConsistent && f.options.JournalPath == "" {
			f.setError("remove", "the journal", RemoveJournal(f.getStorageOptions().JournalPath))
		}
	}
	f.setError("close", "the file", f.handle.Close())
	return f.err
}
