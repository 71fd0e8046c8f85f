package writer

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/writer/storage"
)

// This file stores the payload of bulk streams in numbered data files beside the master file.
// A data file is only appended to, and never opened for writing again once it has been closed.

const (
	// dataFileBaseBytes and datasetBaseBytes bound the metadata of a data file and of each of its datasets.
	dataFileBaseBytes = 16 << 10
	datasetBaseBytes  = 16 << 10
	// minChunksPerDataFile keeps the unused part of the last chunks small relative to the file.
	minChunksPerDataFile = 32
	// maxSegmentsPerStream ends a data file whose stream keeps changing its type or shape.
	maxSegmentsPerStream = 64
)

// DataFileOptions configure the data files. They must be the same for Create and Reopen.
type DataFileOptions struct {
	// MaxBytes is the size limit of a data file, unless it has a single message. With 0 there are no data files.
	MaxBytes int64
	// ServiceID identifies this process in the DataFiles that it writes.
	ServiceID string
	// Shard, if not 0, makes the File the index of that shard, for File.JoinShard.
	// Its data files are then named after, and placed beside, MasterPath.
	Shard      int
	MasterPath string
}

// IsBulk reports whether a stream's payload goes to data files. It is false for an "auto" stream without a schema.
func IsBulk(spec *structure.Stream) bool {
	return spec.Schema != nil && (spec.Schema.Frames || spec.Schema.Layout == schemas.Events)
}

// DataFile describes a data file. SizeBytes and Checksums are set once it is closed.
type DataFile struct {
	Name      string            `json:"name"`
	SizeBytes int64             `json:"size_bytes"`
	ServiceID string            `json:"service_id"`
	Checksums map[string]uint32 `json:"checksums"` // as File.Checksums
}

// segment is the rows of one stream in one data file that have the same fields, types and shapes.
type segment struct {
	FileIndex  int              `json:"file"`
	StreamPath string           `json:"stream"`
	Datasets   []segmentDataset `json:"datasets"`
	RowCount   int              `json:"rows"`
	// IsInterleaved is set if the stream has returned to this segment from a later one.
	IsInterleaved bool `json:"interleaved,omitzero"`
}

type segmentDataset struct {
	Field    string       `json:"field"`
	Path     string       `json:"path"`
	Type     ndarray.Type `json:"type"`
	RowShape []int        `json:"row_shape,omitempty"`
}

// dataFileState is the data files' part of a checkpoint.
type dataFileState struct {
	Files    []DataFile `json:"files"`
	Segments []segment  `json:"segments"`
	// LastNumber is in the name of the newest file, which IsOpen says is the last of Files and not closed.
	LastNumber int          `json:"last_number"`
	IsOpen     bool         `json:"is_open,omitzero"`
	ShardLog   *columnState `json:"shard_log,omitzero"`
}

// dataFileSet is the data files of one File. Its errors become the master's sticky error.
type dataFileSet struct {
	dataFileState
	master *File

	current      *File
	openSegments map[string][]*openSegment // of current, by stream path, in the order of their last use
	// payloadBytes is the uncompressed size of current's rows, and overheadBytes a bound of the rest.
	payloadBytes, overheadBytes int64
	// closedJournals belong to files that have been closed since the master's last checkpoint.
	closedJournals []string
	shardLog       *column
	nestedCount    int // the datasets in mappingGroupPath
}

type openSegment struct {
	index   int // in dataFileState.Segments
	columns []*column
}

// DataFiles lists the data files. Call it after Finish.
func (f *File) DataFiles() []DataFile { return f.dataFiles.Files }

// DataFileBytes returns the current size of all data files.
func (f *File) DataFileBytes() (sizeBytes int64) {
	for _, file := range f.dataFiles.Files {
		sizeBytes += file.SizeBytes
	}
	if current := f.dataFiles.current; current != nil {
		sizeBytes += current.Size()
	}
	return sizeBytes
}

func (s *dataFileSet) isEnabled() bool { return s.master.options.DataFiles.MaxBytes > 0 }

func (s *dataFileSet) getMasterPath() string {
	return cmp.Or(s.master.options.DataFiles.MasterPath, s.master.handle.Name())
}

func (s *dataFileSet) getPath(name string) string {
	return filepath.Join(filepath.Dir(s.getMasterPath()), name)
}

// getName returns STEM.data-NUMBER.EXT or, in a shard, STEM.data-SHARD-NUMBER.EXT.
func (s *dataFileSet) getName(number int) string {
	masterName, shard := filepath.Base(s.getMasterPath()), ""
	if s.master.options.DataFiles.Shard > 0 {
		shard = fmt.Sprintf("%d-", s.master.options.DataFiles.Shard)
	}
	extension := filepath.Ext(masterName)
	return fmt.Sprintf("%s.data-%s%06d%s", strings.TrimSuffix(masterName, extension), shard, number, extension)
}

func (s *dataFileSet) getJournalPath(number int) string {
	return getDataJournalPath(s.master.getStorageOptions().JournalPath, number)
}

// propagateError reports whether the master is free of errors.
func (s *dataFileSet) propagateError(err error) bool {
	s.master.setError("write data file", s.getName(s.LastNumber), err)
	return s.master.err == nil
}

// append stores the rows from first up to end of fields, which correspond to targets. It returns
// their segment's index, the row in it at which they begin, and whether the stream has changed its segment.
func (s *dataFileSet) append(streamPath string, targets []*field, fields []schemas.Field, first, end int) (segmentIndex, firstRow int, isSwitched bool) {
	var byteCount int64
	for i := range fields {
		byteCount += int64((end - first) * fields[i].RowSize())
	}
	open := s.openSegments[streamPath]
	position := slices.IndexFunc(open, func(o *openSegment) bool { return s.Segments[o.index].matches(fields) })
	if s.current != nil && (s.estimateSize() > s.master.options.DataFiles.MaxBytes-byteCount || position < 0 && len(open) == maxSegmentsPerStream) {
		s.closeCurrent()
		open, position = nil, -1
	}
	if s.current == nil && !s.createNext() {
		return 0, 0, false
	}
	if isSwitched = position < 0 || position < len(open)-1; position < 0 {
		s.openSegments[streamPath] = append(open, s.createSegment(streamPath, targets, fields))
	} else if isSwitched {
		resumedSegment := open[position]
		s.Segments[resumedSegment.index].IsInterleaved = true
		s.openSegments[streamPath] = append(slices.Delete(open, position, position+1), resumedSegment)
	}

	open = s.openSegments[streamPath]
	target := open[len(open)-1]
	for i, c := range target.columns {
		if inputField := &fields[i]; inputField.Encoded {
			s.current.setError("append to", c.path, c.appendChunk(inputField.Data))
		} else {
			c.append(inputField.Data[first*c.rowBytes:end*c.rowBytes], end-first)
		}
	}
	s.propagateError(s.current.err)
	s.payloadBytes += byteCount
	s.Segments[target.index].RowCount += end - first
	return target.index, s.Segments[target.index].RowCount - (end - first), isSwitched
}

func (g *segment) matches(fields []schemas.Field) bool {
	return slices.EqualFunc(g.Datasets, fields, func(d segmentDataset, inputField schemas.Field) bool {
		return d.Field == string(inputField.Name) && d.Type == inputField.Type && slices.Equal(d.RowShape, inputField.Shape)
	})
}

// estimateSize returns an upper bound of the current file's size.
func (s *dataFileSet) estimateSize() int64 {
	const chunkIndexRatio = 64
	storedBytes := s.current.Size() + int64(s.current.Staged())
	return min(s.payloadBytes+s.payloadBytes/chunkIndexRatio, storedBytes) + s.overheadBytes
}

// createNext skips the numbers of existing files, as no file is ever replaced.
func (s *dataFileSet) createNext() bool {
	var handle *os.File
	err := fs.ErrExist
	for s.master.err == nil && errors.Is(err, fs.ErrExist) {
		s.LastNumber++
		handle, err = os.OpenFile(s.getPath(s.getName(s.LastNumber)), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	}
	if !s.propagateError(err) {
		return false
	}
	options := s.master.options
	file := newFile(handle, Options{Memory: options.Memory, JournalPath: s.getJournalPath(s.LastNumber), FileMode: options.FileMode, Intercept: options.Intercept})
	file.create()
	file.setAttributes("/", newTextAttribute("master_file", filepath.Base(s.getMasterPath())))
	file.startSWMR()
	if file.SaveCheckpoint(nil) != nil {
		if err = file.Suspend(); !s.master.storage.IsFenced() { // after a takeover, the name may belong to the new owner's file
			err = errors.Join(err, os.Remove(handle.Name()))
		}
		return s.propagateError(err)
	}
	s.Files = append(s.Files, DataFile{Name: filepath.Base(handle.Name()), ServiceID: options.DataFiles.ServiceID})
	s.current, s.IsOpen, s.openSegments = file, true, map[string][]*openSegment{}
	s.payloadBytes, s.overheadBytes = 0, dataFileBaseBytes
	return true
}

// createSegment gives each field a dataset at its path in the master, with underscores appended if that is in use.
func (s *dataFileSet) createSegment(streamPath string, targets []*field, fields []schemas.Field) *openSegment {
	groupPath := "/"
	for name := range strings.SplitSeq(strings.Trim(streamPath, "/"), "/") {
		groupPath = path.Join(groupPath, name)
		s.current.queueGroup(groupPath, "NXcollection")
		s.overheadBytes += datasetBaseBytes / 8
	}
	parent := &group{file: s.current, path: groupPath}
	newSegment, open := segment{FileIndex: len(s.Files) - 1, StreamPath: streamPath}, &openSegment{index: len(s.Segments)}
	for i, target := range targets {
		inputField := &fields[i]
		layout := target.chooseForm(elementOf(inputField), inputField.Shape)
		layout.ChunkRows = max(1, int(min(int64(layout.ChunkRows), s.master.options.DataFiles.MaxBytes/minChunksPerDataFile/int64(layout.RowBytes()))))
		c := parent.registerColumn(parent.getUnusedName(path.Base(target.path)), target.attributes...)
		c.holdsPartialChunk = true
		c.setLayout(layout)
		s.overheadBytes += int64(datasetBaseBytes + c.chunkBytes() - c.rowBytes)
		open.columns = append(open.columns, c)
		newSegment.Datasets = append(newSegment.Datasets, segmentDataset{string(inputField.Name), c.path, inputField.Type, slices.Clone(inputField.Shape)})
	}
	s.current.createPending()
	s.current.flushStorage() // before the master refers to the datasets
	s.Segments = append(s.Segments, newSegment)
	return open
}

// needsCheckpoint is true after a file has been closed, so that a recovery soon keeps it.
func (s *dataFileSet) needsCheckpoint() bool {
	return len(s.closedJournals) > 0 || s.current != nil && s.current.NeedsCheckpoint()
}

func (s *dataFileSet) getState() *dataFileState {
	if !s.isEnabled() {
		return nil
	}
	s.ShardLog = saveColumn(s.shardLog)
	return &s.dataFileState
}

func (s *dataFileSet) flush() {
	if s.current != nil {
		s.propagateError(s.current.Flush())
	}
}

// saveCheckpoint must precede the master's, so that every row that the master refers to is durable.
// The data file's state is its checksums.
func (s *dataFileSet) saveCheckpoint() {
	if s.current == nil || s.master.err != nil {
		return
	}
	err := s.current.flush(nil)
	state, encodeErr := json.Marshal(s.current.Checksums())
	if s.propagateError(cmp.Or(err, encodeErr)) {
		s.propagateError(s.current.SaveCheckpoint(state))
	}
}

func (s *dataFileSet) closeCurrent() {
	if s.current == nil {
		return
	}
	s.current.isFinalFlush = true
	if s.saveCheckpoint(); s.master.err != nil {
		return
	}
	file := s.current
	s.current = nil
	if s.propagateError(file.closeFinished()) {
		s.propagateError(s.recordClosed())
	}
}

// recordClosed completes the entry of the file that was open, from the file and its journal.
func (s *dataFileSet) recordClosed() error {
	entry, journalPath := &s.Files[len(s.Files)-1], s.getJournalPath(s.LastNumber)
	state, err := ReadCheckpointState(journalPath)
	if err != nil {
		return err
	}
	info, err := os.Stat(s.getPath(entry.Name))
	if err != nil {
		return err
	}
	entry.SizeBytes, s.IsOpen, s.closedJournals = info.Size(), false, append(s.closedJournals, journalPath)
	return json.Unmarshal(state, &entry.Checksums)
}

// removeClosedJournals must follow the master's checkpoint.
func (s *dataFileSet) removeClosedJournals() {
	for _, journalPath := range s.closedJournals {
		s.propagateError(storage.RemoveJournal(journalPath))
	}
	s.closedJournals = nil
}

// finish closes the last file, and checks that all are still there: HDF5 would read a missing one as zeros.
func (s *dataFileSet) finish() {
	s.closeCurrent()
	for _, file := range s.Files {
		info, err := os.Stat(s.getPath(file.Name))
		if err == nil && info.Size() != file.SizeBytes {
			err = fmt.Errorf("it has %d bytes; expected %d", info.Size(), file.SizeBytes)
		}
		s.master.setError("find data file", file.Name, err)
	}
}

func (s *dataFileSet) suspend() {
	if s.current != nil {
		s.propagateError(s.current.Suspend())
		s.current = nil
	}
}
