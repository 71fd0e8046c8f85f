package schemas

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// Limits on an Arrow schema.
const (
	maxArrowColumns = 4096
	maxArrowDepth   = 24
	maxArrowName    = 8192 // bytes, with those of the enclosing objects
)

// The members of Arrow's Type union that are read.
const (
	arrowNull      = 1
	arrowInt       = 2
	arrowFloat     = 3
	arrowText      = 5
	arrowBool      = 6
	arrowDate      = 8
	arrowTimestamp = 10
	arrowList      = 12
	arrowStruct    = 13
	arrowFixedList = 16
	arrowDuration  = 18
	arrowLargeText = 20
	arrowLargeList = 21
)

// arrowField describes a column, or a level of a nested one.
type arrowField struct {
	name       string // of the log
	path       string // the keys that lead to it, which unlike name are unambiguous
	isVariant  bool   // it, or a struct around it, has ArrowVariantKey
	isInList   bool
	units      []byte
	kind       uint8        // with the large kinds folded into the others
	storedType ndarray.Type // of the numbers, or of the offsets
	unitNs     int64        // ns per unit of a date, timestamp or duration
	size       int          // of a fixed-size list
	children   []*arrowField

	indexType  ndarray.Type // set if the values are in a dictionary
	dictionary uint64
}

func (d *arrowDecoder) readSchema(schema flat.Table) {
	if schema.Uint16(0, "endianness") != 0 {
		schema.Failf("endianness", "big-endian streams are not read")
	}
	lookupArrowMetadata(schema, 2, ArrowSourceKey) // checks it
	d.arrivals.text = string(lookupArrowMetadata(schema, 2, ArrowArrivalKey))
	d.fields = d.readFields(schema, 1, &arrowField{kind: arrowStruct}, 0)
	assignUniqueNames(d.fields, map[string]int{}, map[string]string{})
}

// assignUniqueNames numbers the later columns of one name, such as "a.b" and "b"
// inside "a". The variants of one key keep a common name.
func assignUniqueNames(fields []*arrowField, useCounts map[string]int, namesByPath map[string]string) {
	for _, f := range fields {
		if f.kind == arrowStruct || len(f.children) > 0 {
			assignUniqueNames(f.children, useCounts, namesByPath)
			continue
		}
		if name, found := namesByPath[f.path]; found && f.isVariant {
			f.name = name
			continue
		}
		for useCounts[f.name]++; useCounts[f.name] > 1; useCounts[f.name]++ {
			f.name = fmt.Sprint(f.name, "_", useCounts[f.name])
		}
		namesByPath[f.path] = f.name
	}
}

func (d *arrowDecoder) readFields(t flat.Table, slot int, parent *arrowField, depth int) (fields []*arrowField) {
	list := t.List(slot, maxArrowColumns, "fields")
	if d.columns += list.Len(); d.columns > maxArrowColumns || depth > maxArrowDepth {
		t.Failf("fields", "there are over %d, or they are nested over %d deep", maxArrowColumns, maxArrowDepth)
	}
	for i := 0; i < list.Len() && !t.Failed(); i++ {
		fields = append(fields, d.readField(list.Table(i, "fields"), parent, depth))
	}
	return fields
}

func (d *arrowDecoder) readField(t flat.Table, parent *arrowField, depth int) *arrowField {
	f := &arrowField{name: parent.name, path: parent.path, units: parent.units, kind: t.Uint8(2, "type")}
	f.isVariant, f.isInList = parent.isVariant, parent.isInList || parent.isList()
	if parent.kind == arrowStruct {
		key := t.Bytes(0, "name")
		// Inside a list, one row may have values of several variants, so each is a log of its own.
		if variantKey := lookupArrowMetadata(t, 6, ArrowVariantKey); len(variantKey) > 0 && !f.isInList {
			key, f.isVariant = variantKey, true
		}
		if len(f.name)+len(key) > maxArrowName {
			t.Failf("name", "is over %d bytes long", maxArrowName)
			return f
		}
		f.name, f.path = joinLogName(f.name, key), f.path+strconv.Quote(string(key))
	}
	if units := lookupArrowMetadata(t, 6, "units"); units != nil {
		f.units = units
	}
	f.readType(t.Table(3, "type"))
	if f.kind == arrowStruct || f.isList() {
		f.children = d.readFields(t, 5, f, depth+1)
	}
	if f.isList() && len(f.children) != 1 {
		f.failf(t, "a list has %d types of element", len(f.children))
	}
	if t.Has(4) {
		encoding := t.Table(4, "dictionary")
		f.dictionary, f.indexType = encoding.Uint64(0, "id"), f.readInteger(encoding.Table(1, "indexType"))
		if d.encoded[f.dictionary] != nil || f.kind == arrowStruct || f.isList() {
			f.failf(t, "shared and nested dictionaries are not read")
		}
		d.encoded[f.dictionary] = f
	}
	return f
}

func (f *arrowField) isList() bool { return f.kind == arrowList || f.kind == arrowFixedList }

func (f *arrowField) failf(t flat.Table, format string, args ...any) {
	t.Failf(fmt.Sprintf("column %q", f.name), format, args...)
}

func (f *arrowField) readType(t flat.Table) {
	// The first field of most types is a unit or precision.
	unit := int(t.Uint16(0, "type"))
	if !t.Has(0) && (f.kind == arrowDate || f.kind == arrowDuration) {
		unit = 1 // milliseconds
	}
	switch {
	case f.kind == arrowNull || f.kind == arrowBool || f.kind == arrowStruct:
	case f.kind == arrowInt:
		f.storedType = f.readInteger(t)
	case f.kind == arrowFloat && (unit == 1 || unit == 2):
		f.storedType = []ndarray.Type{1: ndarray.Float32, 2: ndarray.Float64}[unit]
	case (f.kind == arrowTimestamp || f.kind == arrowDuration) && unit < 4:
		f.storedType, f.unitNs = ndarray.Int64, []int64{1e9, 1e6, 1e3, 1}[unit]
	case f.kind == arrowDate && unit < 2:
		f.storedType, f.unitNs = []ndarray.Type{ndarray.Int32, ndarray.Int64}[unit], []int64{86400e9, 1e6}[unit]
	case f.kind == arrowText || f.kind == arrowList:
		f.storedType = ndarray.Int32
	case f.kind == arrowLargeText:
		f.kind, f.storedType = arrowText, ndarray.Int64
	case f.kind == arrowLargeList:
		f.kind, f.storedType = arrowList, ndarray.Int64
	case f.kind == arrowFixedList && t.Uint32(0, "listSize") <= maxElements:
		f.size = int(t.Uint32(0, "listSize"))
	default:
		f.failf(t, "Arrow type %d is not read; use integers, float32, float64, booleans, strings, "+
			"timestamps, dates, durations, lists or structs", f.kind)
	}
}

func (f *arrowField) readInteger(t flat.Table) ndarray.Type {
	bits, signed := t.Uint32(0, "bitWidth"), t.Uint8(1, "is_signed") != 0
	for integer := ndarray.Int8; integer <= ndarray.Uint64; integer++ {
		if int(bits) == 8*integer.Size() && signed == integer.IsSigned() {
			return integer
		}
	}
	f.failf(t, "integers of %d bits are not read", bits)
	return ndarray.Uint8
}

// invalidNameCharacters matches the characters that are invalid in the name of an HDF5 group.
var invalidNameCharacters = regexp.MustCompile(`[/\x00-\x1f\x7f]|^\.+$`)

// joinLogName joins a key to the name of the enclosing object.
func joinLogName(outer string, key []byte) string {
	name := invalidNameCharacters.ReplaceAllStringFunc(strings.ToValidUTF8(string(key), "\ufffd"), func(match string) string {
		return strings.Repeat(fmt.Sprintf("%%%02X", match[0]), len(match))
	})
	if name == "" {
		name = "_"
	}
	if outer == "" {
		return name
	}
	return outer + "." + name
}
