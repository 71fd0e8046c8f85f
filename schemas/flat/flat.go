// Package flat reads FlatBuffers that cannot be trusted. Go's own runtime
// checks no bounds, so every byte from Kafka is read through this package.
//
// A Reader keeps its first error and then returns empty values, so a
// decoder reads all that it needs and asks for the error once. Each accessor
// takes the field's slot, and its name for that error. Nothing is copied, and
// only errors allocate.
package flat

import (
	"encoding/binary"
	"fmt"
)

var le = binary.LittleEndian

const (
	// HeaderSize covers the root offset and the file identifier.
	HeaderSize = 8
	offsetSize = 4

	// Vectors may share bytes, as repeated strings do. These limit the total size
	// of a record's vectors, so that a small record cannot expand to a very large message.
	sharingFactor, sharingAllowance = 4, 64 << 10
)

// Reader reads one record.
type Reader struct {
	record         []byte
	remainingBytes int // bytes of vectors that may still be returned
	err            error
}

// Open starts on a record that must have the file identifier id, and returns its root table.
func (r *Reader) Open(record []byte, id [4]byte) Table {
	r.record, r.remainingBytes, r.err = record, sharingFactor*len(record)+sharingAllowance, nil
	if len(record) < HeaderSize {
		r.Failf("header", "the record has only %d bytes", len(record))
		return Table{r: r}
	}
	if actualID := [4]byte(record[offsetSize:]); actualID != id {
		r.Failf("header", "the file identifier is %q; expected %q", actualID, id)
		return Table{r: r}
	}
	return r.readTable(r.followOffset(0), "root table")
}

// Err returns the first error.
func (r *Reader) Err() error { return r.err }

// Failf records an error in the named field, unless there is an earlier one.
func (r *Reader) Failf(name, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s: %s", name, fmt.Sprintf(format, args...))
	}
}

func (r *Reader) failOutOfBounds(name string) {
	r.Failf(name, "lies outside the record of %d bytes", len(r.record))
}

// followOffset returns where the offset at pos leads.
func (r *Reader) followOffset(pos int) int { return pos + int(le.Uint32(r.record[pos:])) }

func (r *Reader) readTable(pos int, name string) Table {
	if record := r.record; pos+offsetSize <= len(record) {
		vtable := pos - int(int32(le.Uint32(record[pos:])))
		if vtable >= 0 && vtable+vtableHeader <= len(record) {
			size := int(le.Uint16(record[vtable:]))
			if size >= vtableHeader && vtable+size <= len(record) {
				return Table{r: r, pos: pos, vtable: vtable, slots: (size - vtableHeader) / 2}
			}
		}
	}
	r.failOutOfBounds(name)
	return Table{r: r}
}

func (r *Reader) readVector(pos, elementSize int, name string) []byte {
	start := pos + offsetSize
	if start > len(r.record) {
		r.failOutOfBounds(name)
		return nil
	}
	size := int(le.Uint32(r.record[pos:])) * elementSize
	if start+size > len(r.record) {
		r.failOutOfBounds(name)
		return nil
	}
	if r.remainingBytes -= size; r.remainingBytes < 0 {
		r.Failf(name, "the record's vectors overlap to over %d times its size", sharingFactor)
		return nil
	}
	return r.record[start : start+size : start+size]
}
