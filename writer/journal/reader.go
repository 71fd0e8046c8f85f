package journal

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
)

// ErrCorrupt means that a journal has no valid checkpoint, or a record that has
// a valid checksum and invalid contents.
var ErrCorrupt = errors.New("the journal is corrupt")

// errEndOfJournal means that no complete record with a valid checksum follows.
var errEndOfJournal = errors.New("incomplete record")

// Reader reads a journal. Its memory use is the checkpoint plus one record.
type Reader struct {
	Checkpoint Checkpoint

	source          io.ReaderAt
	size            int64
	afterCheckpoint Encoder
	buffer          []byte
}

// NewReader reads the header and the checkpoint of a journal of size bytes.
func NewReader(source io.ReaderAt, size int64) (*Reader, error) {
	if size < int64(fileHeaderBytes) {
		return nil, fmt.Errorf("%w: %d bytes are less than its header", ErrCorrupt, size)
	}
	header := make([]byte, fileHeaderBytes)
	if _, err := source.ReadAt(header, 0); err != nil {
		return nil, err
	}
	if string(header[:len(magic)]) != magic {
		return nil, fmt.Errorf("%w: wrong magic number %q", ErrCorrupt, header[:len(magic)])
	}
	if version := byteOrder.Uint32(header[len(magic):]); version != Version {
		return nil, fmt.Errorf("the journal has format version %d; this release reads version %d", version, Version)
	}
	r := &Reader{source: source, size: size}
	r.afterCheckpoint = Encoder{size: int64(len(header)), checksum: crc32.Checksum(header, castagnoli)}
	recordType, body, err := r.readRecord(&r.afterCheckpoint)
	if err != nil && !errors.Is(err, errEndOfJournal) {
		return nil, err
	}
	if recordType != checkpointRecord || len(body) < 8 || byteOrder.Uint64(body) > math.MaxInt64 {
		return nil, fmt.Errorf("%w: its first record is not a valid checkpoint", ErrCorrupt)
	}
	r.Checkpoint, r.buffer = Checkpoint{FileSize: int64(byteOrder.Uint64(body)), State: body[8:]}, nil
	return r, nil
}

// EncoderAfterCheckpoint continues the journal once it has been truncated to the Encoder's Size.
func (r *Reader) EncoderAfterCheckpoint() Encoder { return r.afterCheckpoint }

// readRecord reads the record at position and advances position. The body is valid until the next call.
func (r *Reader) readRecord(position *Encoder) (recordType uint32, body []byte, err error) {
	maxBodyBytes := r.size - position.size - recordHeaderBytes - checksumBytes
	if maxBodyBytes < 0 {
		return 0, nil, errEndOfJournal
	}
	var header [recordHeaderBytes]byte
	if _, err := r.source.ReadAt(header[:], position.size); err != nil {
		return 0, nil, err
	}
	bodyBytes := byteOrder.Uint64(header[4:])
	if bodyBytes > uint64(maxBodyBytes) {
		return 0, nil, errEndOfJournal
	}
	r.buffer = slices.Grow(r.buffer[:0], int(bodyBytes)+checksumBytes)[:bodyBytes+checksumBytes]
	if _, err := r.source.ReadAt(r.buffer, position.size+recordHeaderBytes); err != nil {
		return 0, nil, err
	}
	body = r.buffer[:bodyBytes]
	checksum := crc32.Update(crc32.Update(position.checksum, castagnoli, header[:]), castagnoli, body)
	if checksum != byteOrder.Uint32(r.buffer[bodyBytes:]) {
		return 0, nil, errEndOfJournal
	}
	*position = Encoder{size: position.size + recordHeaderBytes + int64(len(r.buffer)), checksum: checksum}
	return byteOrder.Uint32(header[:]), body, nil
}

// scan validates the records after the checkpoint and returns the positions of the undo records.
func (r *Reader) scan() (undoPositions []Encoder, isClosed bool, err error) {
	for position := r.afterCheckpoint; ; {
		start := position
		recordType, body, err := r.readRecord(&position)
		switch {
		case errors.Is(err, errEndOfJournal):
			return undoPositions, isClosed, nil
		case err != nil:
			return nil, false, err
		case recordType == undoRecord:
			if _, err := r.parseExtents(body); err != nil {
				return nil, false, fmt.Errorf("record at offset %d: %w", start.size, err)
			}
			undoPositions = append(undoPositions, start)
		case recordType != closedRecord:
			return nil, false, fmt.Errorf("%w: the record at offset %d has type %d", ErrCorrupt, start.size, recordType)
		}
		isClosed = recordType == closedRecord
	}
}

func (r *Reader) parseExtents(body []byte) (extents []Extent, err error) {
	for len(body) > 0 {
		if len(body) < extentHeaderBytes {
			return nil, fmt.Errorf("%w: truncated extent header", ErrCorrupt)
		}
		offset, length := byteOrder.Uint64(body), uint64(byteOrder.Uint32(body[8:]))
		body = body[extentHeaderBytes:]
		if fileSize := uint64(r.Checkpoint.FileSize); length > uint64(len(body)) || offset > fileSize || length > fileSize-offset {
			return nil, fmt.Errorf("%w: extent of %d bytes at offset %d is out of bounds", ErrCorrupt, length, offset)
		}
		extents, body = append(extents, Extent{int64(offset), body[:length]}), body[length:]
	}
	return extents, nil
}

// IsClosed reports whether the last valid record marks the file as closed.
func (r *Reader) IsClosed() (bool, error) {
	_, isClosed, err := r.scan()
	return isClosed, err
}

// Undo calls restore with each saved extent, newest first, so that the oldest
// contents of overlapping extents prevail. It validates all records before the
// first call. An extent's Data is valid during the call.
func (r *Reader) Undo(restore func(Extent) error) error {
	positions, _, err := r.scan()
	if err != nil {
		return err
	}
	for _, position := range slices.Backward(positions) {
		_, body, err := r.readRecord(&position)
		if err != nil {
			return err
		}
		extents, err := r.parseExtents(body)
		if err != nil {
			return err
		}
		for _, extent := range slices.Backward(extents) {
			if err := restore(extent); err != nil {
				return err
			}
		}
	}
	return nil
}
