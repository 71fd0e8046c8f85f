package flat

import "math"

const vtableHeader = 4 // the sizes of the vtable and of the table

var zeros [8]byte

// Table is a table whose vtable lies inside the record. One that is absent or
// invalid has no fields.
type Table struct {
	r                  *Reader
	pos, vtable, slots int
}

// Failf records an error with the table's Reader.
func (t Table) Failf(name, format string, args ...any) { t.r.Failf(name, format, args...) }

// Failed reports whether the table's Reader has an error.
func (t Table) Failed() bool { return t.r.err != nil }

// offset is where a field starts within the table, or 0 if it is absent.
func (t Table) offset(slot int) int {
	if slot >= t.slots {
		return 0
	}
	return int(le.Uint16(t.r.record[t.vtable+vtableHeader+2*slot:]))
}

// Has reports whether a field is present.
func (t Table) Has(slot int) bool { return t.offset(slot) != 0 }

// Require makes a field's absence an error.
func (t Table) Require(slot int, name string) {
	if !t.Has(slot) {
		t.Failf(name, "is required but absent")
	}
}

// Room returns the distance in bytes from a field to the next one, or 0 if it is absent.
// Builders pad a field by less than its own size, so this distinguishes versions
// of a schema that keep different types in one slot.
func (t Table) Room(slot int) int {
	start := t.offset(slot)
	if start == 0 {
		return 0
	}
	end := int(le.Uint16(t.r.record[t.vtable+2:]))
	for other := range t.slots {
		if next := t.offset(other); next > start {
			end = min(end, next)
		}
	}
	return end - start
}

// locateField is a field's position in the record, or 0 if it is absent or invalid.
func (t Table) locateField(slot, size int, name string) int {
	offset := t.offset(slot)
	if offset == 0 {
		return 0
	}
	if t.pos+offset+size > len(t.r.record) {
		t.r.failOutOfBounds(name)
		return 0
	}
	return t.pos + offset
}

// Scalar returns the bytes of a number, which are zeros if it is absent. They
// must not be changed.
func (t Table) Scalar(slot, size int, name string) []byte {
	pos := t.locateField(slot, size, name)
	if pos == 0 {
		return zeros[:size:size]
	}
	return t.r.record[pos : pos+size : pos+size]
}

// Uint8 reads a number, or a union's tag.
func (t Table) Uint8(slot int, name string) uint8 { return t.Scalar(slot, 1, name)[0] }

// Uint16 reads a number.
func (t Table) Uint16(slot int, name string) uint16 { return le.Uint16(t.Scalar(slot, 2, name)) }

// Uint32 reads a number.
func (t Table) Uint32(slot int, name string) uint32 { return le.Uint32(t.Scalar(slot, 4, name)) }

// Uint64 reads a number.
func (t Table) Uint64(slot int, name string) uint64 { return le.Uint64(t.Scalar(slot, 8, name)) }

// Float64 reads a number.
func (t Table) Float64(slot int, name string) float64 {
	return math.Float64frombits(t.Uint64(slot, name))
}

// Vector returns the bytes of a vector of numbers, or nil if it is absent.
func (t Table) Vector(slot, elementSize int, name string) []byte {
	pos := t.locateField(slot, offsetSize, name)
	if pos == 0 {
		return nil
	}
	return t.r.readVector(t.r.followOffset(pos), elementSize, name)
}

// RequiredVector is Vector for a field whose absence is an error.
func (t Table) RequiredVector(slot, elementSize int, name string) []byte {
	t.Require(slot, name)
	return t.Vector(slot, elementSize, name)
}

// Bytes returns a string without copying it, or nil if it is absent.
func (t Table) Bytes(slot int, name string) []byte { return t.Vector(slot, 1, name) }

// Text returns a copy of a string.
func (t Table) Text(slot int, name string) string { return string(t.Bytes(slot, name)) }

// Table returns a nested table, or a union's member.
func (t Table) Table(slot int, name string) Table {
	pos := t.locateField(slot, offsetSize, name)
	if pos == 0 {
		return Table{r: t.r}
	}
	return t.r.readTable(t.r.followOffset(pos), name)
}

// List is a vector of tables or strings.
type List struct {
	r          *Reader
	start, len int
}

// List returns a vector of tables or strings. More than limit entries are an error.
func (t Table) List(slot, limit int, name string) List {
	pos := t.locateField(slot, offsetSize, name)
	if pos == 0 {
		return List{}
	}
	pos = t.r.followOffset(pos)
	n := len(t.r.readVector(pos, offsetSize, name)) / offsetSize
	if n > limit {
		t.Failf(name, "has %d entries; the limit is %d", n, limit)
		return List{}
	}
	return List{r: t.r, start: pos + offsetSize, len: n}
}

// Len is the number of entries.
func (l List) Len() int { return l.len }

// Table returns entry i of a vector of tables.
func (l List) Table(i int, name string) Table { return l.r.readTable(l.locateEntry(i), name) }

// Bytes returns entry i of a vector of strings.
func (l List) Bytes(i int, name string) []byte { return l.r.readVector(l.locateEntry(i), 1, name) }

func (l List) locateEntry(i int) int { return l.r.followOffset(l.start + offsetSize*i) }
