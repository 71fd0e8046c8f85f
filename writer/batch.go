package writer

import (
	"fmt"
	"math"
	"runtime"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/writer/checksum"
	"nxwriter/writer/storage"
)

// This file takes staged rows to the file. The library only allocates their chunks;
// compression and I/O run on other goroutines, outside its lock.

// maxAllocationsPerFlush is limited because the library's flush takes time quadratic
// in the number of datasets that have allocated a chunk since the last one.
const maxAllocationsPerFlush = 1000

// batch is consecutive rows of one column.
type batch struct {
	column           *column
	firstRow, endRow int
	data             []byte
	tailBytes        int // the prefix of data that continues the column's unencoded partial chunk

	chunks   []hdf5.Chunk      // to allocate
	segments []storage.Segment // of data: the tail, if any, and then one for each chunk

	// For a batch that is encoded in the background:
	done              chan struct{}
	memoryBytes       int
	checksum          checksum.CRC // of the new rows
	newBytes          int
	isChecksumUnknown bool
}

// batchQueue holds the batches that are being encoded, in the order in which they must be committed.
type batchQueue struct {
	encoding        []*batch
	encodingBytes   int
	allocationCount int   // since the library's last flush
	unencoded       batch // reused
	isFinalFlush    bool
}

// storeStagedRows stores all staged rows.
func (c *column) storeStagedRows() {
	if len(c.stage) == 0 {
		return
	}
	f := c.file
	if c.cachedRow = c.cachedRow[:0]; c.rowBytes <= maxCachedRowBytes {
		c.cachedRow = append(c.cachedRow, c.stage[len(c.stage)-c.rowBytes:]...)
	}
	b := batch{column: c, firstRow: c.storedRows, endRow: c.rowCount, newBytes: len(c.stage)}
	reencoded := c.loadPartialChunk()
	if partialRows := b.firstRow % c.ChunkRows; partialRows > 0 && reencoded == nil {
		b.tailBytes = min(len(c.stage), (c.ChunkRows-partialRows)*c.rowBytes)
	}
	switch {
	case f.err != nil:
	case c.codec == nil || b.tailBytes == len(c.stage):
		c.updateStageChecksum()
		c.checksum = c.stageChecksum
		b.data, b.chunks, b.segments = c.stage, f.unencoded.chunks[:0], f.unencoded.segments[:0]
		f.unencoded = b
		f.unencoded.split()
		if f.unencoded.commit() {
			c.takeStage()
		}
	default:
		if b.data = c.takeStage(); reencoded != nil {
			b.firstRow, b.data = b.firstRow-len(reencoded)/c.rowBytes, append(reencoded, b.data...)
		}
		maxPartialBytes, encoded := c.getMaxEncodedPartialBytes(), b
		f.startEncoding(&encoded, func() { encoded.encode(maxPartialBytes) })
	}
	c.stage, c.stageLimit, c.stageChecksumBytes, c.storedRows = c.stage[:0], 0, 0, c.rowCount
}

// loadPartialChunk prepares for rows that continue a stored chunk. It sets tailOffset or,
// if that chunk is encoded and must be stored anew, returns its rows.
func (c *column) loadPartialChunk() []byte {
	partialRows := c.storedRows % c.ChunkRows
	if partialRows == 0 {
		return nil
	}
	if c.codec != nil {
		c.file.commitBatches(0)
	}
	if c.tailOffset != 0 {
		return nil
	}
	chunks := c.locateChunks(c.storedRows/c.ChunkRows, 1)
	if len(chunks) == 1 && !chunks[0].IsEncoded {
		c.tailOffset = chunks[0].Offset
		return nil
	}
	return c.read(c.storedRows-partialRows, partialRows, nil)
}

// getMaxEncodedPartialBytes limits the encoded size of a partial chunk. Once the chunk grows, that version is
// dead space, because a live reader may still read it. So it is encoded only if the rows since the last
// Flush save more than that. Otherwise it is stored unencoded, fills in place, and stays unencoded.
func (c *column) getMaxEncodedPartialBytes() int {
	switch newBytes := (c.rowCount - c.flushedRows) * c.rowBytes; {
	case c.file.isFinalFlush:
		return math.MaxInt
	case newBytes >= c.chunkBytes()/4:
		return newBytes / 2
	default:
		return 0
	}
}

// split divides data into the tail and unencoded chunks.
func (b *batch) split() {
	chunkBytes := b.column.chunkBytes()
	if b.tailBytes > 0 {
		b.segments = append(b.segments, storage.Segment{Length: b.tailBytes})
	}
	for start := b.tailBytes; start < len(b.data); start += chunkBytes {
		b.chunks = append(b.chunks, hdf5.Chunk{Size: chunkBytes})
		b.segments = append(b.segments, storage.Segment{Start: start, Length: min(chunkBytes, len(b.data)-start)})
	}
}

// encode replaces data by the tail and the encoded chunks. It reads only those members of the column
// that do not change while a batch is queued.
func (b *batch) encode(maxPartialBytes int) {
	c, input := b.column, b.data
	b.checksum = checksum.Of(input[len(input)-b.newBytes:])
	b.split()
	output := storage.GetBuffer(len(input) + len(input)/8 + storage.Alignment*len(b.chunks)*min(1, c.chunkBytes()/storage.MinDirectBytes))
	output = append(output, input[:b.tailBytes]...)
	segments := b.segments[len(b.segments)-len(b.chunks):]
	for i, segment := range segments {
		if c.chunkBytes() >= storage.MinDirectBytes {
			output = append(output, make([]byte, -len(output)&(storage.Alignment-1))...)
		}
		start, maxBytes := len(output), math.MaxInt
		if segment.Length < c.chunkBytes() {
			maxBytes = maxPartialBytes
		}
		output, b.chunks[i] = c.encodeChunk(output, input[segment.Start:][:segment.Length], maxBytes)
		segments[i] = storage.Segment{Start: start, Length: len(output) - start}
	}
	b.data = output
	storage.PutBuffer(input)
}

// encodeChunk appends the rows of one chunk to output: encoded if that takes at most maxBytes and less than the chunk's size.
func (c *column) encodeChunk(output, rows []byte, maxBytes int) ([]byte, hdf5.Chunk) {
	start, chunkBytes := len(output), c.chunkBytes()
	if maxBytes > 0 {
		padded := rows
		if len(rows) < chunkBytes {
			padded = append(append(storage.GetBuffer(chunkBytes), rows...), make([]byte, chunkBytes-len(rows))...)
			defer storage.PutBuffer(padded)
		}
		if output = c.codec.Encode(output, padded, c.Size()); len(output)-start <= min(maxBytes, chunkBytes-1) {
			return output, hdf5.Chunk{Size: len(output) - start, IsEncoded: true}
		}
	}
	return append(output[:start], rows...), hdf5.Chunk{Size: chunkBytes}
}

// appendChunk adds one row that is already encoded with the column's codec. It is stored as it is if
// the column has one row in each chunk. An error means that it cannot be decoded, and was not added.
func (c *column) appendChunk(encoded []byte) error {
	// An encoded chunk must differ in size from an unencoded one, or the library would keep the filter mask at an overwrite.
	if c.ChunkRows != 1 || len(encoded) == c.rowBytes {
		row := make([]byte, c.rowBytes)
		err := c.codec.Decode(row, encoded, c.Size())
		if err == nil {
			c.append(row, 1)
		}
		return err
	}
	c.markDirty()
	c.storeStagedRows()
	b := &batch{
		column: c, firstRow: c.rowCount, endRow: c.rowCount + 1, newBytes: c.rowBytes, data: append(storage.GetBuffer(len(encoded)), encoded...),
		chunks: []hdf5.Chunk{{Size: len(encoded), IsEncoded: true}}, segments: []storage.Segment{{Length: len(encoded)}},
	}
	c.rowCount, c.storedRows, c.cachedRow = b.endRow, b.endRow, c.cachedRow[:0]
	c.file.startEncoding(b, func() {
		row := storage.GetBuffer(c.rowBytes)[:c.rowBytes]
		defer storage.PutBuffer(row)
		b.isChecksumUnknown = c.codec.Decode(row, b.data, c.Size()) != nil
		b.checksum = checksum.Of(row)
	})
	return nil
}

// startEncoding runs encode in the background. It first commits earlier batches until
// there are at most two for each core, and their memory is within the budget.
func (f *File) startEncoding(b *batch, encode func()) {
	b.done, b.memoryBytes = make(chan struct{}), 2*max(len(b.data), b.newBytes)
	f.commitBatches(2*runtime.GOMAXPROCS(0) - 1)
	for len(f.encoding) > 0 && f.encodingBytes+b.memoryBytes > f.options.Memory() {
		f.commitBatches(len(f.encoding) - 1)
	}
	f.encoding, f.encodingBytes = append(f.encoding, b), f.encodingBytes+b.memoryBytes
	go func() {
		defer close(b.done)
		encode()
	}()
}

// commitBatches commits the oldest batches until at most maxQueued remain.
func (f *File) commitBatches(maxQueued int) {
	for len(f.encoding) > maxQueued {
		b := f.encoding[0]
		f.encoding, f.encodingBytes = slices.Delete(f.encoding, 0, 1), f.encodingBytes-b.memoryBytes
		<-b.done
		c := b.column
		c.checksum, c.isChecksumUnknown = c.checksum.Concat(b.checksum, b.newBytes), c.isChecksumUnknown || b.isChecksumUnknown
		if !b.commit() {
			storage.PutBuffer(b.data)
		}
	}
}

// commit allocates the batch's chunks and writes them. It reports whether the storage has taken over b.data.
func (b *batch) commit() (isTaken bool) {
	c, f := b.column, b.column.file
	if f.allocationCount >= maxAllocationsPerFlush {
		f.flushMetadata()
	}
	firstChunk := (b.firstRow + b.tailBytes/c.rowBytes) / c.ChunkRows
	c.withDataset("append to", func() error {
		if err := c.AllocateChunks(b.endRow, firstChunk, b.chunks); err != nil {
			return err
		}
		if b.tailBytes > 0 {
			b.segments[0].Offset = c.tailOffset + int64(b.firstRow%c.ChunkRows*c.rowBytes)
		}
		for i, chunk := range b.chunks {
			f.storage.Allocate(chunk.Offset, chunk.Size)
			b.segments[len(b.segments)-len(b.chunks)+i].Offset = chunk.Offset
		}
		if len(b.chunks) > 0 {
			c.noteAllocation(b.chunks[len(b.chunks)-1])
		}
		isTaken = f.storage.WritePayload(b.data, b.segments)
		return f.storage.Err()
	})
	return isTaken
}

func (c *column) noteAllocation(lastChunk hdf5.Chunk) {
	c.file.allocationCount++
	c.file.decodedOffset = 0
	if c.tailOffset, c.needsReopen = lastChunk.Offset, c.codec != nil; lastChunk.IsEncoded {
		c.tailOffset = 0
	}
}

// locateChunks returns nil after an error.
func (c *column) locateChunks(firstChunk, count int) []hdf5.Chunk {
	if c.file.commitBatches(0); c.needsReopen {
		c.close()
	}
	chunks := make([]hdf5.Chunk, count)
	ok := c.withDataset("locate chunks of", func() error {
		if err := c.LocateChunks(firstChunk, chunks); err != nil {
			return fmt.Errorf("chunks %d to %d: %w", firstChunk, firstChunk+count-1, err)
		}
		return nil
	})
	if !ok {
		return nil
	}
	return chunks
}
