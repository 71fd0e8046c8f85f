package writer

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/writer/checksum"
	"nxwriter/writer/storage"
)

// This file reads and changes the rows that a column already has. Offsets are in bytes from its first row.

// chunkCache holds the most recently decoded chunk.
type chunkCache struct {
	decodedOffset int64 // in the file; 0 if the cache is empty
	decoded       []byte
}

// chunkRange is the part of a byte range that lies in one chunk.
type chunkRange struct {
	hdf5.Chunk
	index int
	start int    // in the decoded chunk
	data  []byte // the part of the caller's buffer
}

// splitByChunk divides data, which corresponds to stored bytes at offset.
func (c *column) splitByChunk(data []byte, offset int) iter.Seq[chunkRange] {
	return func(yield func(chunkRange) bool) {
		chunkBytes := c.chunkBytes()
		firstChunk, start := offset/chunkBytes, offset%chunkBytes
		chunks := c.locateChunks(firstChunk, (start+len(data)+chunkBytes-1)/chunkBytes)
		c.file.storage.WaitForPayload()
		for i, chunk := range chunks {
			n := min(len(data), chunkBytes-start)
			if !yield(chunkRange{chunk, firstChunk + i, start, data[:n]}) {
				return
			}
			data, start = data[n:], 0
		}
	}
}

// splitAtStage divides data, which corresponds to the bytes at offset, and returns the part of the stage for its second part.
func (c *column) splitAtStage(data []byte, offset int) (storedPart, stagedPart, stage []byte) {
	storedBytes := c.storedRows * c.rowBytes
	n := min(max(storedBytes-offset, 0), len(data))
	return data[:n], data[n:], c.stage[min(max(offset-storedBytes, 0), len(c.stage)):]
}

func (c *column) decodeChunk(chunk hdf5.Chunk) ([]byte, error) {
	f := c.file
	if f.decodedOffset == chunk.Offset {
		return f.decoded, nil
	}
	encoded := storage.GetBuffer(chunk.Size)[:chunk.Size]
	defer storage.PutBuffer(encoded)
	f.decodedOffset, f.decoded = 0, slices.Grow(f.decoded[:0], c.chunkBytes())[:c.chunkBytes()]
	if err := f.storage.Read(encoded, chunk.Offset); err != nil {
		return nil, err
	}
	if err := c.codec.Decode(f.decoded, encoded, c.Size()); err != nil {
		return nil, err
	}
	f.decodedOffset = chunk.Offset
	return f.decoded, nil
}

func (c *column) readBytes(data []byte, offset int) {
	storedPart, stagedPart, stage := c.splitAtStage(data, offset)
	if copy(stagedPart, stage); len(storedPart) == 0 {
		return
	}
	for part := range c.splitByChunk(storedPart, offset) {
		c.file.runLibraryCall("read", c.path, func() error {
			if !part.IsEncoded {
				return c.file.storage.Read(part.data, part.Offset+int64(part.start))
			}
			decoded, err := c.decodeChunk(part.Chunk)
			if err == nil {
				copy(part.data, decoded[part.start:])
			}
			return err
		})
	}
}

// read returns rows, in buffer if its capacity suffices. After an error they are undefined.
func (c *column) read(firstRow, rowCount int, buffer []byte) []byte {
	buffer = slices.Grow(buffer[:0], rowCount*c.rowBytes)[:rowCount*c.rowBytes]
	if c.checkRange("read", firstRow*c.rowBytes, len(buffer)) {
		c.readBytes(buffer, firstRow*c.rowBytes)
	}
	return buffer
}

func (c *column) checkRange(action string, offset, length int) bool {
	if offset < 0 || offset+length > c.rowCount*c.rowBytes {
		c.file.setError(action, c.path, fmt.Errorf("%d bytes at offset %d are outside its %d rows", length, offset, c.rowCount))
	}
	return c.file.err == nil && length > 0
}

// scan calls visit with all rows, a batch at a time, until it returns false.
func (c *column) scan(visit func(firstRow int, data []byte) bool) {
	var buffer []byte
	for firstRow := 0; firstRow < c.rowCount; firstRow += c.rowsPerBatch() {
		buffer = c.read(firstRow, min(c.rowsPerBatch(), c.rowCount-firstRow), buffer)
		if c.file.err != nil || !visit(firstRow, buffer) {
			return
		}
	}
}

func (c *column) readInt(row int) int64 { return getInt(c.read(row, 1, nil), 0) }

func getInt(data []byte, index int) int64 { return int64(binary.LittleEndian.Uint64(data[8*index:])) }

// lastRow returns nil if there is no row, or if it is not in memory and mayRead is false.
func (c *column) lastRow(mayRead bool) []byte {
	switch {
	case len(c.stage) > 0:
		return c.stage[len(c.stage)-c.rowBytes:]
	case len(c.cachedRow) > 0:
		return c.cachedRow
	case mayRead && c.rowCount > 0:
		return c.read(c.rowCount-1, 1, nil)
	}
	return nil
}

// overwrite replaces existing rows. The journal keeps their checkpointed contents until the next checkpoint.
func (c *column) overwrite(firstRow int, data []byte) {
	const maxUpdateBytes = 8 << 20 // updateBytes holds two copies of its range
	offset := firstRow * c.rowBytes
	for part := range slices.Chunk(data, max(maxUpdateBytes-maxUpdateBytes%max(c.rowBytes, 1), c.rowBytes)) {
		c.updateBytes(offset, len(part), func(current []byte) { copy(current, part) })
		offset += len(part)
	}
}

// writeBlock overwrites a block of elements. origin and shape have an entry for every axis.
func (c *column) writeBlock(origin, shape []int, data []byte) {
	if len(origin) != len(c.RowShape)+1 || len(shape) != len(origin) || len(data) != c.Size()*ndarray.Count(shape) {
		c.file.setError("overwrite", c.path, fmt.Errorf("%d bytes are not a block of shape %v at %v", len(data), shape, origin))
	}
	if c.file.err != nil || len(data) == 0 {
		return
	}
	strides, first, last := make([]int, len(shape)), 0, 0
	for axis := range strides {
		strides[axis] = c.Size() * ndarray.Count(c.RowShape[axis:])
		first, last = first+origin[axis]*strides[axis], last+(origin[axis]+shape[axis]-1)*strides[axis]
	}
	c.updateBytes(first, last+c.Size()-first, func(current []byte) { copyBlock(current, data, shape, strides) })
}

// copyBlock copies contiguous data of the given shape into destination, which has the given strides in bytes.
func copyBlock(destination, data []byte, shape, strides []int) {
	if len(shape) == 1 {
		copy(destination, data)
		return
	}
	step := len(data) / shape[0]
	for i := range shape[0] {
		copyBlock(destination[i*strides[0]:], data[i*step:][:step], shape[1:], strides[1:])
	}
}

// updateBytes lets update change a range. Only the chunks whose contents change are written.
func (c *column) updateBytes(offset, length int, update func(current []byte)) {
	if !c.checkRange("overwrite", offset, length) {
		return
	}
	before := storage.GetBuffer(length)[:length]
	defer storage.PutBuffer(before)
	c.readBytes(before, offset)
	after := append(storage.GetBuffer(length), before...)
	defer storage.PutBuffer(after)
	update(after)

	c.markDirty()
	c.stageChecksumBytes = 0
	storedPart, stagedPart, stage := c.splitAtStage(after, offset)
	if copy(stage, stagedPart); len(storedPart) == 0 {
		return
	}
	c.cachedRow = c.cachedRow[:0]
	c.checksum = c.checksum.Replace(before[:len(storedPart)], storedPart, c.storedRows*c.rowBytes-offset-len(storedPart))
	remainingBytes := before
	for part := range c.splitByChunk(storedPart, offset) {
		if !slices.Equal(part.data, remainingBytes[:len(part.data)]) {
			c.withDataset("overwrite", func() error { return c.overwriteChunk(part) })
		}
		remainingBytes = remainingBytes[len(part.data):]
	}
}

func (c *column) overwriteChunk(part chunkRange) error {
	f := c.file
	if !part.IsEncoded {
		f.storage.Write(part.data, part.Offset+int64(part.start))
		return nil
	}
	decoded, err := c.decodeChunk(part.Chunk)
	if err != nil {
		return err
	}
	copy(decoded[part.start:], part.data)
	encoded, chunk := c.encodeChunk(storage.GetBuffer(len(decoded)), decoded, math.MaxInt)
	defer storage.PutBuffer(encoded)
	chunks := []hdf5.Chunk{chunk}
	f.decodedOffset, c.tailOffset, c.needsReopen = 0, 0, true
	if err = c.AllocateChunks(c.storedRows, part.index, chunks); err == nil {
		f.storage.Write(encoded, chunks[0].Offset)
	}
	return err
}

// truncate drops the rows from rowCount on. The rows that remain of the last chunk
// are staged again, so that later appends go to new space.
func (c *column) truncate(rowCount int) {
	if rowCount >= c.rowCount {
		return
	}
	c.markDirty()
	c.stageChecksumBytes = 0
	if rowCount >= c.storedRows {
		c.stage, c.rowCount = c.stage[:(rowCount-c.storedRows)*c.rowBytes], rowCount
		return
	}
	boundary := rowCount - rowCount%c.ChunkRows
	remainder := c.read(boundary, rowCount-boundary, nil)
	c.file.commitBatches(0)
	c.truncateChecksum(boundary)
	c.withDataset("truncate", func() error { return c.Resize(boundary) })
	c.rowCount, c.storedRows, c.flushedRows = boundary, boundary, min(c.flushedRows, boundary)
	c.stage, c.stageLimit, c.cachedRow, c.tailOffset = c.stage[:0], 0, c.cachedRow[:0], 0
	c.append(remainder, rowCount-boundary)
}

// truncateChecksum reads either the rows that remain or those that are dropped, whichever are fewer.
func (c *column) truncateChecksum(rowCount int) {
	if droppedRows := c.storedRows - rowCount; droppedRows < rowCount {
		c.checksum = c.checksum.TrimSuffix(c.computeChecksum(rowCount, c.storedRows), droppedRows*c.rowBytes)
	} else {
		c.checksum, c.isChecksumUnknown = c.computeChecksum(0, rowCount), false
	}
}

func (c *column) computeChecksum(firstRow, endRow int) (crc checksum.CRC) {
	var buffer []byte
	for ; firstRow < endRow && c.file.err == nil; firstRow += c.rowsPerBatch() {
		buffer = c.read(firstRow, min(c.rowsPerBatch(), endRow-firstRow), buffer)
		crc = crc.Append(buffer)
	}
	return crc
}

// replace empties the column and gives it a new dataset with another layout. The caller
// must call replay, which passes the previous rows to visit. The previous dataset is not modified.
func (c *column) replace(layout hdf5.DatasetLayout) (replay func(visit func(data []byte, rowCount int))) {
	f := c.file
	f.commitBatches(0)
	c.close()
	if c.exists {
		f.withObject("examine", c.path, func(o hdf5.Object) (err error) {
			c.address, err = o.Address() // valid after the dataset is unlinked
			return err
		})
		c.attributes = mergeAttributes(f.readAttributes(c.path), c.attributes)
	}
	previous := *c
	previous.stage = c.takeStage()
	c.rowCount, c.storedRows, c.flushedRows, c.cachedRow = 0, 0, 0, nil
	c.address, c.tailOffset, c.checksum, c.isChecksumUnknown = 0, 0, 0, false
	c.setLayout(layout)
	return func(visit func([]byte, int)) {
		defer previous.close()
		var buffer []byte
		step := max(1, maxBatchBytes/max(c.rowBytes, previous.rowBytes))
		for firstRow := 0; firstRow < previous.rowCount && f.err == nil; firstRow += step {
			rowCount := min(step, previous.rowCount-firstRow)
			buffer = previous.read(firstRow, rowCount, buffer)
			visit(buffer, rowCount)
		}
	}
}
