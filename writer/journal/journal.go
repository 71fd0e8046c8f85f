// Package journal encodes and decodes a file's rollback journal: one checkpoint,
// followed by the original contents of the checkpointed byte ranges that have
// been overwritten since. docs/journal.md specifies the format.
package journal

import (
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"
)

// Version is the format version that this package writes and reads.
const Version = 1

const (
	magic             = "NXWJRNL\n"
	saltBytes         = 8
	fileHeaderBytes   = len(magic) + 4 + saltBytes
	recordHeaderBytes = 4 + 8 // type, body length
	checksumBytes     = 4
	extentHeaderBytes = 8 + 4 // offset, data length
)

// Record types.
const (
	checkpointRecord uint32 = iota + 1
	undoRecord
	closedRecord
)

var (
	byteOrder  = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Checkpoint is a durable state of the file.
type Checkpoint struct {
	FileSize int64
	State    []byte // opaque to this package
}

// Extent is a byte range of the file and its contents.
type Extent struct {
	Offset int64
	Data   []byte
}

// Encoder encodes consecutive records. Each record's checksum covers all earlier
// bytes of the journal, so a record is valid only at its position in its journal.
type Encoder struct {
	size     int64
	checksum uint32
}

// Size is the journal's length in bytes after the last encoded record.
func (e *Encoder) Size() int64 { return e.size }

// Begin returns the initial contents of a journal, and the Encoder of the records that follow.
func Begin(checkpoint Checkpoint) ([]byte, Encoder) {
	data := byteOrder.AppendUint32([]byte(magic), Version)
	data = append(data, make([]byte, saltBytes)...)
	rand.Read(data[len(data)-saltBytes:])
	encoder := Encoder{size: int64(len(data)), checksum: crc32.Checksum(data, castagnoli)}
	data = encoder.appendRecord(data, checkpointRecord, func(body []byte) []byte {
		return append(byteOrder.AppendUint64(body, uint64(checkpoint.FileSize)), checkpoint.State...)
	})
	return data, encoder
}

// AppendUndo appends a record with the contents that extents have before they are overwritten.
// Each extent is shorter than 4 GiB and lies within the checkpoint's FileSize.
func (e *Encoder) AppendUndo(dst []byte, extents []Extent) []byte {
	return e.appendRecord(dst, undoRecord, func(body []byte) []byte {
		for _, extent := range extents {
			body = byteOrder.AppendUint64(body, uint64(extent.Offset))
			body = byteOrder.AppendUint32(body, uint32(len(extent.Data)))
			body = append(body, extent.Data...)
		}
		return body
	})
}

// AppendClosed appends the record that marks the file as completely closed and synced.
func (e *Encoder) AppendClosed(dst []byte) []byte {
	return e.appendRecord(dst, closedRecord, func(body []byte) []byte { return body })
}

func (e *Encoder) appendRecord(dst []byte, recordType uint32, appendBody func([]byte) []byte) []byte {
	start := len(dst)
	dst = appendBody(append(dst, make([]byte, recordHeaderBytes)...))
	record := dst[start:]
	byteOrder.PutUint32(record, recordType)
	byteOrder.PutUint64(record[4:], uint64(len(record)-recordHeaderBytes))
	e.checksum = crc32.Update(e.checksum, castagnoli, record)
	e.size += int64(len(record) + checksumBytes)
	return byteOrder.AppendUint32(dst, e.checksum)
}
