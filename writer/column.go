package writer

import (
	"encoding/binary"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/writer/checksum"
	"nxwriter/writer/codec"
	"nxwriter/writer/storage"
)

const (
	// A column stores its staged rows once they reach the batch size, which shrinks under memory pressure.
	maxBatchBytes = 1 << 20
	minBatchBytes = 64 << 10
	// checksumStepBytes is how much is staged between updates of the checksum, which is three times as fast on data in the CPU's cache.
	checksumStepBytes = 64 << 10
	// maxOpenDatasets is limited because each open dataset costs memory, and time in every flush.
	maxOpenDatasets = 4096
	// maxCachedRowBytes is the row size up to which a column caches its last stored row.
	maxCachedRowBytes = 4 << 10
)

// columnSet is a File's bookkeeping of its columns.
type columnSet struct {
	allColumns      []*column
	dirtyColumns    []*column // changed since the last Flush
	bufferedColumns []*column // may have a staging buffer
	openColumns     map[*column]struct{}
	overflowColumn  *column // the most recently opened
	stagedBytes     int     // the capacity of all staging buffers
	batchBytes      int
	scratch         []byte
	fillBuffer      []byte
}

// Staged is the memory in bytes that holds rows which are not yet written.
func (f *File) Staged() int {
	if dataFile := f.dataFiles.current; dataFile != nil {
		return f.stagedBytes + f.encodingBytes + dataFile.Staged()
	}
	return f.stagedBytes + f.encodingBytes
}

// releaseBuffers stores all staged rows, frees their buffers and halves the batch size.
func (f *File) releaseBuffers() {
	for _, c := range f.bufferedColumns {
		c.storeStagedRows()
		storage.PutBuffer(c.takeStage())
		c.isBuffered = false
	}
	f.bufferedColumns, f.batchBytes = f.bufferedColumns[:0], max(f.batchBytes/2, minBatchBytes)
}

// column is a dataset that grows by rows. Its last rows may be staged in memory.
// Every change is atomic with respect to checkpoints.
type column struct {
	hdf5.ExtendibleDataset // opened on demand
	file                   *File
	group                  *group
	path                   string
	address                uint64 // of the dataset's object header, once it has been opened
	attributes             []ndarray.Attribute
	rowBytes               int
	codec                  codec.Codec // nil without compression

	rowCount    int
	storedRows  int // passed on to the file; the others are in stage
	flushedRows int // rows at the last Flush
	stage       []byte
	stageLimit  int    // appends that stay below it need no other check
	cachedRow   []byte // a copy of the last stored row, or empty

	checksum checksum.CRC // of the stored rows
	// stageChecksum covers the stored rows and the first stageChecksumBytes of stage, unless that is 0.
	stageChecksum      checksum.CRC
	stageChecksumBytes int
	tailOffset         int64 // file offset of the last chunk if that is partial and not encoded; 0 if unknown

	virtual *virtualDataset // nil if the column has its own rows

	// holdsPartialChunk lets Flush defer the stream for a few seconds, so that a compressed column's chunks fill.
	holdsPartialChunk bool

	exists, isDirty, isBuffered bool
	isChecksumUnknown           bool
	needsReopen                 bool // before chunks are located; see hdf5.ExtendibleDataset.AllocateChunks
}

func (c *column) assignLayout(layout hdf5.DatasetLayout) {
	c.DatasetLayout, c.rowBytes, c.codec = layout, layout.RowBytes(), getCodec(layout.Filters)
}

// hasLayout reports whether the column's layout is known.
func (c *column) hasLayout() bool { return c.rowBytes > 0 }

func (c *column) chunkBytes() int { return c.ChunkRows * c.rowBytes }

func (c *column) rowsPerBatch() int { return max(1, maxBatchBytes/c.rowBytes) }

func (c *column) markDirty() {
	if !c.isDirty {
		c.isDirty, c.file.dirtyColumns = true, append(c.file.dirtyColumns, c)
	}
}

// append adds a copy of rowCount rows.
func (c *column) append(data []byte, rowCount int) {
	c.markDirty()
	if len(c.stage)+len(data) < c.stageLimit {
		c.stage, c.rowCount = append(c.stage, data...), c.rowCount+rowCount
		return
	}
	for len(data) > 0 {
		batchBytes := c.growStage(len(data))
		n := min(len(data), batchBytes-len(c.stage))
		for first := 0; first < n; first += checksumStepBytes { // slices.Chunk would move the callers' buffers to the heap
			if c.stage = append(c.stage, data[first:min(n, first+checksumStepBytes)]...); c.codec == nil { // otherwise the goroutine that encodes it does this
				c.updateStageChecksum()
			}
		}
		c.rowCount, c.stageLimit, data = c.rowCount+n/c.rowBytes, min(cap(c.stage), batchBytes, len(c.stage)+checksumStepBytes), data[n:]
		if len(c.stage) == batchBytes {
			c.storeStagedRows()
		}
	}
}

func (c *column) updateStageChecksum() {
	if c.stageChecksumBytes == 0 {
		c.stageChecksum = c.checksum
	}
	c.stageChecksum, c.stageChecksumBytes = c.stageChecksum.Append(c.stage[c.stageChecksumBytes:]), len(c.stage)
}

func (c *column) appendInt(value int64) {
	var data [8]byte
	binary.LittleEndian.PutUint64(data[:], uint64(value))
	c.append(data[:], 1)
}

func (c *column) appendInts(values []int64) {
	if len(values) == 1 {
		c.appendInt(values[0])
		return
	}
	data := c.file.scratch[:0]
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, uint64(value))
	}
	c.file.scratch = data
	c.append(data, len(values))
}

// fill adds rows in which every element equals element.
func (c *column) fill(rowCount int, element []byte) {
	if rowCount <= 0 {
		return
	}
	step := min(rowCount, c.rowsPerBatch())
	data := append(slices.Grow(c.file.fillBuffer[:0], step*c.rowBytes), element...)
	for len(data) < step*c.rowBytes {
		data = append(data, data[:min(len(data), step*c.rowBytes-len(data))]...)
	}
	if len(data) <= maxBatchBytes {
		c.file.fillBuffer = data
	}
	for ; rowCount > 0 && c.file.err == nil; rowCount -= step {
		step = min(step, rowCount)
		c.append(data[:step*c.rowBytes], step)
	}
}

// getBatchBytes returns the size at which the staged rows are stored. A batch ends on a
// chunk boundary, unless the chunks are uncompressed and larger than a batch.
func (c *column) getBatchBytes() int {
	end := c.storedRows + max(c.file.batchBytes/c.rowBytes, c.rowCount-c.storedRows+1)
	if boundary := end - end%c.ChunkRows; boundary > c.rowCount {
		end = boundary
	} else if c.codec != nil {
		end = boundary + c.ChunkRows
	}
	return (end - c.storedRows) * c.rowBytes
}

// growStage makes room for extraBytes, or for as many as complete the batch, and returns the batch's size.
func (c *column) growStage(extraBytes int) (batchBytes int) {
	f := c.file
	batchBytes = c.getBatchBytes()
	if min(len(c.stage)+extraBytes, batchBytes) > cap(c.stage) {
		if f.stagedBytes > f.options.Memory() {
			f.releaseBuffers()
			batchBytes = c.getBatchBytes()
		}
		size := max(len(c.stage)+extraBytes, 2*cap(c.stage), (c.storedRows-c.flushedRows)*c.rowBytes, 64)
		previous := c.stage
		c.stage, f.stagedBytes = append(storage.GetBuffer(min(size, batchBytes)), previous...), f.stagedBytes-cap(previous)
		storage.PutBuffer(previous)
		if f.stagedBytes += cap(c.stage); !c.isBuffered {
			c.isBuffered, f.bufferedColumns = true, append(f.bufferedColumns, c)
		}
	}
	return batchBytes
}

// takeStage passes the staging buffer to the caller.
func (c *column) takeStage() []byte {
	stage := c.stage
	c.file.stagedBytes -= cap(stage)
	c.stage, c.stageLimit, c.stageChecksumBytes = nil, 0, 0
	return stage
}

// withDataset runs a library call on the open dataset, and reports whether the File is free of errors.
func (c *column) withDataset(action string, call func() error) bool {
	f := c.file
	if !c.exists {
		f.createPending()
	}
	if !c.IsOpen() && !f.runLibraryCall("open", c.path, c.open) {
		return false
	}
	return f.runLibraryCall(action, c.path, call)
}

func (c *column) open() (err error) {
	f := c.file
	if previous := f.overflowColumn; len(f.openColumns) >= maxOpenDatasets && previous != nil {
		previous.close() // columns are visited in cycles, so evicting the most recent keeps the most open
	}
	if c.address != 0 {
		c.Object, err = f.h5.OpenAt(c.address)
	} else if c.Object, err = f.h5.Open(c.path); err == nil {
		c.address, err = c.Address()
	}
	if c.IsOpen() {
		f.openColumns[c], f.overflowColumn = struct{}{}, c
	}
	return err
}

func (c *column) close() {
	if !c.IsOpen() {
		return
	}
	c.file.setError("close", c.path, c.Close())
	c.Object, c.needsReopen = hdf5.Object{}, false
	delete(c.file.openColumns, c)
}

func (f *File) closeColumns() {
	for c := range f.openColumns {
		c.close()
	}
}

// markRemoved detaches the column from its dataset, which the caller unlinks.
func (c *column) markRemoved() {
	c.file.commitBatches(0)
	c.close()
	storage.PutBuffer(c.takeStage())
	c.exists, c.address, c.storedRows = false, 0, c.rowCount
}

// Checksums returns, by path, the CRC-32C of each stream dataset's elements: uncompressed, little-endian and
// in row-major order. Call it after Finish. Datasets that release 03e429b began have no checksum.
func (f *File) Checksums() map[string]uint32 {
	checksums := make(map[string]uint32, len(f.allColumns))
	for _, c := range f.allColumns {
		if c.exists && !c.isChecksumUnknown {
			checksums[c.path] = uint32(c.checksum)
		}
	}
	return checksums
}

// columnState is a column's part of a checkpoint.
type columnState struct {
	Path            string       `json:"path"`
	Type            ndarray.Type `json:"type,omitzero"`
	Width           int          `json:"width,omitzero"`
	RowShape        []int        `json:"row_shape,omitempty"`
	ChunkRows       int          `json:"chunk_rows,omitzero"`
	Compression     string       `json:"compression,omitzero"`
	Rows            int          `json:"rows,omitzero"`
	LastRow         []byte       `json:"last_row,omitempty"`
	Checksum        checksum.CRC `json:"crc32c,omitzero"`
	ChecksumUnknown bool         `json:"crc32c_unknown,omitzero"`
}

// legacyColumnState converts the state that release 03e429b kept.
func legacyColumnState(path string, element hdf5.Element, rowShape []int, chunkRows int, isDeflated bool, rowCount int, lastRow []byte) columnState {
	s := columnState{
		Path: path, Type: element.Type, Width: element.Width, RowShape: rowShape, ChunkRows: chunkRows,
		Rows: rowCount, LastRow: lastRow, ChecksumUnknown: rowCount > 0,
	}
	if isDeflated {
		s.Compression = codec.Deflate.Name()
	}
	return s
}

// getState requires that no rows are staged.
func (c *column) getState() columnState {
	return columnState{
		Path: c.path, Type: c.Type, Width: c.Width, RowShape: c.RowShape, ChunkRows: c.ChunkRows, Compression: c.getCompressionName(),
		Rows: c.rowCount, LastRow: c.cachedRow, Checksum: c.checksum, ChecksumUnknown: c.isChecksumUnknown,
	}
}

func (c *column) getCompressionName() string {
	if c.codec == nil {
		return ""
	}
	return c.codec.Name()
}

func (c *column) restore(s columnState) *column {
	element := hdf5.Element{Type: s.Type, Width: s.Width}
	c.assignLayout(hdf5.DatasetLayout{Element: element, RowShape: s.RowShape, ChunkRows: s.ChunkRows, Filters: getFilters(codec.ByName(s.Compression), element)})
	c.path, c.rowCount, c.storedRows, c.flushedRows, c.cachedRow = s.Path, s.Rows, s.Rows, s.Rows, s.LastRow
	c.checksum, c.isChecksumUnknown, c.exists = s.Checksum, s.ChecksumUnknown, c.hasLayout()
	return c
}

func getFilters(compression codec.Codec, element hdf5.Element) (filters []hdf5.Filter) {
	if compression != nil {
		for _, filter := range compression.Filters(element.Size()) {
			filters = append(filters, hdf5.Filter(filter))
		}
	}
	return filters
}

func getCodec(filters []hdf5.Filter) codec.Codec {
	if len(filters) == 0 {
		return nil
	}
	ids := make([]int, len(filters))
	for i, filter := range filters {
		ids[i] = filter.ID
	}
	return codec.ByFilterIDs(ids...)
}
