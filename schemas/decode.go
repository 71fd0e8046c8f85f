package schemas

import (
	"encoding/binary"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

var le = binary.LittleEndian

// Limits on a declared shape.
const (
	maxRank     = 31 // HDF5 allows 32, and time takes one
	maxElements = 1 << 28
)

// Default chunks, in bytes. The first chunks set the size of a small file.
const (
	logChunk      = 2 << 10
	waveformChunk = 32 << 10
	bulkChunk     = 256 << 10
)

var (
	valueName = []byte("value")

	nanoseconds = ndarray.Attribute{Name: "units", Value: ndarray.String("ns")}
	emptyUnits  = ndarray.Attribute{Name: "units", Value: ndarray.String("")}
	sinceEpoch  = ndarray.Attribute{Name: "start", Value: ndarray.String("1970-01-01T00:00:00Z")}
)

// header holds a schema's file identifier and the slot of its source name.
type header struct {
	id       ID
	slot     int    // of the source name
	name     string // of that field
	required bool
}

func (h *header) readSource(root flat.Table) []byte {
	source := root.Bytes(h.slot, h.name)
	if source == nil && h.required {
		root.Require(h.slot, h.name)
	}
	return source
}

func (h *header) source(record []byte) ([]byte, error) {
	var r flat.Reader
	source := h.readSource(r.Open(record, h.id))
	return source, r.Err()
}

// open empties m, checks the record's header and returns its root table.
func (h *header) open(r *flat.Reader, record []byte, m *Message) flat.Table {
	m.reset()
	root := r.Open(record, h.id)
	h.readSource(root)
	return root
}

func (m *Message) reset() {
	m.Warning = ""
	m.Times, m.Fields, m.Starts, m.Parts = m.Times[:0], m.Fields[:0], m.Starts[:0], m.Parts[:0]
	m.ID, m.HasID, m.Attributes = 0, false, m.Attributes[:0]
	m.SharedTime, m.Absent = false, m.Absent[:0]
	m.Block.Offset, m.Block.Whole, m.Block.Edges = nil, nil, m.Block.Edges[:0]
	m.lengths, m.names, m.text = m.lengths[:0], m.names[:0], m.text[:0]
}

// addField adds a field of scalars, which the caller may describe further.
func (m *Message) addField(name []byte, t ndarray.Type, data []byte) *Field {
	m.Fields = append(m.Fields, Field{})
	f := &m.Fields[len(m.Fields)-1]
	f.Name, f.Type, f.Data = name, t, data
	return f
}

var emptyText = []byte{0} // an element takes at least a byte

// setText makes f a field of one string.
func (f *Field) setText(text []byte) {
	if len(text) == 0 {
		text = emptyText
	}
	f.Type, f.Data, f.Width = ndarray.Text, text, len(text)
}

// addText adds a field of one string.
func (m *Message) addText(name, text []byte) *Field {
	f := m.addField(name, ndarray.Text, nil)
	f.setText(text)
	return f
}

// addTime adds a sample timed by a field of t.
func (m *Message) addTime(t flat.Table, slot int, name string) {
	m.Times = append(m.Times, checkTime(t, t.Uint64(slot, name), name))
}

// addTimes adds a sample for each time in a vector.
func (m *Message) addTimes(t flat.Table, times []byte, name string) {
	m.Times = slices.Grow(m.Times, len(times)/8)
	for ; len(times) > 0 && !t.Failed(); times = times[8:] {
		m.Times = append(m.Times, checkTime(t, le.Uint64(times), name))
	}
}

// checkTime rejects a timestamp that is not valid both as int64, in a Message,
// and as uint64, in the file.
func checkTime(t flat.Table, bits uint64, name string) int64 {
	if int64(bits) < 0 {
		t.Failf(name, "%d ns is not between the years 1970 and 2262", int64(bits))
	}
	return int64(bits)
}

// newShape returns rank zeros that are valid until the next Decode.
func (m *Message) newShape(rank int) []int {
	start := len(m.lengths)
	for range rank {
		m.lengths = append(m.lengths, 0)
	}
	return slices.Clip(m.lengths[start:])
}

func (m *Message) vectorShape(length int) []int {
	shape := m.newShape(1)
	shape[0] = length
	return shape
}

// readShape reads a vector of lengths, each a signed integer of type stored.
// An unsigned length that this misreads is over the limit anyway.
func (m *Message) readShape(t flat.Table, slot int, storedType ndarray.Type, name string) []int {
	lengths := ndarray.Array{Type: storedType, Data: t.Vector(slot, storedType.Size(), name)}
	rank := len(lengths.Data) / storedType.Size()
	if rank > maxRank {
		t.Failf(name, "has %d dimensions; the limit is %d", rank, maxRank)
		return nil
	}
	shape := m.newShape(rank)
	for i := range shape {
		length := lengths.At(i)
		if n := length.Float64(); n < 0 || n > maxElements {
			t.Failf(name, "%s is not between 0 and %d", length, maxElements)
			return nil
		}
		shape[i] = int(length.Float64())
	}
	checkSize(t, shape, name)
	return shape
}

// checkSize rejects a shape of over maxElements, even if an empty axis makes its product 0.
func checkSize(t flat.Table, shape []int, name string) {
	elements := 1
	for _, length := range shape {
		if elements *= max(length, 1); elements > maxElements {
			t.Failf(name, "%v is over the limit of %d elements", shape, maxElements)
			return
		}
	}
}

// checkPayload requires a field's data to be exactly one row.
func checkPayload(t flat.Table, f *Field, name string) {
	if len(f.Data) != f.RowSize() {
		t.Failf(name, "has %d bytes, but shape %v of %s takes %d", len(f.Data), f.Shape, f.Type, f.RowSize())
	}
}

// lookupType returns the type that an enum value or union tag stands for.
func lookupType(t flat.Table, types []ndarray.Type, code uint8, name string) ndarray.Type {
	if int(code) >= len(types) || types[code] == ndarray.Unknown {
		t.Failf(name, "unknown type code %d", code)
		return ndarray.Uint8
	}
	return types[code]
}

// readUnionMember returns the table of a union whose tag is in slot and is not 0.
func readUnionMember(t flat.Table, slot int, name string) flat.Table {
	t.Require(slot+1, name)
	return t.Table(slot+1, name)
}

// unionVector reads a union of vectors, whose tags index types. An absent one
// has the type ndarray.Unknown.
func unionVector(t flat.Table, slot int, types []ndarray.Type, name string) (ndarray.Type, []byte) {
	tag := t.Uint8(slot, name)
	if tag == 0 {
		return ndarray.Unknown, nil
	}
	element := lookupType(t, types, tag, name)
	return element, readUnionMember(t, slot, name).Vector(0, element.Size(), name)
}

// scalarColumn is a column whose type and shape are fixed.
func scalarColumn(name []byte, t ndarray.Type, attributes ...ndarray.Attribute) Column {
	return Column{Name: string(name), Type: t, Shaped: true, Attributes: attributes}
}

// textColumn is a column of one string to a row.
func textColumn(name []byte, width int) Column {
	return Column{Name: string(name), Type: ndarray.Text, Width: width, Shaped: true}
}
