package schemas

import (
	"errors"
	"fmt"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// Arrow is a complete Arrow IPC stream, whose columns are logs.
//
// It is not decoded with arrow-go. In v18.9 the IPC reader allocates by the vector lengths in
// the metadata, which its size limits and allocator do not cover: changing one byte of a
// 1,800-byte stream made it request 64 GiB, a fatal error that recover cannot catch.
var Arrow = &Schema{
	Name: "arrow", ID: ArrowID, Source: arrowSource, Decode: decodeArrow,
	Layout: Bundle, Class: "NXcollection", TimeName: "time",
	Columns: []Column{{Name: "value", Fallback: ndarray.Float64}},
	Chunk:   waveformChunk, CueInterval: CuesEmpty, LastValue: true,
}

// Keys of an Arrow schema's custom metadata.
const (
	ArrowSourceKey = "source"
	// ArrowArrivalKey says when the rows arrived, as "rows@ns,rows@ns".
	ArrowArrivalKey = "arrival"
)

// ArrowVariantKey, in a field's custom metadata, gives the JSON key whose values are
// split by type between this field and its siblings. They are one log.
const ArrowVariantKey = "variant_of"

// The kinds of IPC message.
const (
	arrowEnd = iota
	arrowSchema
	arrowDictionary
	arrowBatch
)

const maxArrowMetadata = 256 // keys

var errArrowTruncated = errors.New("the Arrow stream is truncated")

// arrowFrame is one message of a stream.
type arrowFrame struct {
	kind       uint8
	header     flat.Table
	body, rest []byte
}

func readArrowFrame(r *flat.Reader, stream []byte) (f arrowFrame, err error) {
	if len(stream) < 8 {
		return f, errArrowTruncated
	}
	if le.Uint32(stream) != arrowMarker {
		return f, errors.New("an Arrow message lacks its marker")
	}
	size, stream := int(le.Uint32(stream[4:])), stream[8:]
	if size == 0 {
		return arrowFrame{rest: stream}, nil
	}
	if size < flat.HeaderSize || size > len(stream) {
		return f, errArrowTruncated
	}
	root := r.Open(stream[:size], ID(stream[4:])) // there is no identifier to check
	f.kind, f.header, stream = root.Uint8(1, "header"), readUnionMember(root, 1, "header"), stream[size:]
	if f.kind < arrowSchema || f.kind > arrowBatch {
		root.Failf("header", "unknown kind %d", f.kind)
	}
	bodySize := root.Uint64(3, "bodyLength")
	if bodySize > uint64(len(stream)) {
		return f, errArrowTruncated
	}
	f.body, f.rest = stream[:bodySize], stream[bodySize:]
	return f, r.Err()
}

func readArrowSchema(r *flat.Reader, record []byte) (arrowFrame, error) {
	f, err := readArrowFrame(r, record)
	if err == nil && f.kind != arrowSchema {
		err = errors.New("the Arrow stream does not begin with a schema")
	}
	return f, err
}

// lookupArrowMetadata looks a key up in the list of keys and values in a slot.
func lookupArrowMetadata(t flat.Table, slot int, key string) []byte {
	const name = "custom_metadata"
	pairs := t.List(slot, maxArrowMetadata, name)
	for i := range pairs.Len() {
		if pair := pairs.Table(i, name); string(pair.Bytes(0, name)) == key {
			return pair.Bytes(1, name)
		}
	}
	return nil
}

func arrowSource(record []byte) ([]byte, error) {
	var r flat.Reader
	f, err := readArrowSchema(&r, record)
	if err != nil {
		return nil, err
	}
	source := lookupArrowMetadata(f.header, 2, ArrowSourceKey)
	return source, r.Err()
}

// arrowDecoder reads one record.
type arrowDecoder struct {
	Context
	m *Message
	// budgetBytes is the remaining limit on memory and work for the record. Padding,
	// compression and shared buffers can expand a small record to a very large message.
	budgetBytes int

	fields       []*arrowField
	columns      int
	encoded      map[uint64]*arrowField // by dictionary id
	dictionaries map[uint64]*arrowArray
	arrivals     arrowArrivals
}

var errArrowExpansion = errors.New("the Arrow stream expands to more than the limit for a record of its size")

func (d *arrowDecoder) consumeBudget(count, size int) error {
	if size > 0 && count > d.budgetBytes/size {
		return errArrowExpansion
	}
	d.budgetBytes -= count * size
	return nil
}

func decodeArrow(record []byte, m *Message, in Context) error {
	m.reset()
	d := arrowDecoder{
		Context: in, m: m, budgetBytes: min(16<<20+256*len(record), 512<<20+4*len(record)),
		encoded: map[uint64]*arrowField{}, dictionaries: map[uint64]*arrowArray{},
	}
	var r flat.Reader
	f, err := readArrowSchema(&r, record)
	if err != nil {
		return err
	}
	d.readSchema(f.header)
	for err = r.Err(); err == nil; {
		switch f, err = readArrowFrame(&r, f.rest); {
		case err != nil:
		case f.kind == arrowBatch:
			err = d.addBatch(&r, f)
		case f.kind == arrowDictionary:
			err = d.addDictionary(&r, f)
		case f.kind == arrowSchema || len(f.rest) > 0:
			err = errors.New("the record holds more than one Arrow stream")
		default:
			return nil
		}
	}
	return err
}

func (d *arrowDecoder) addDictionary(r *flat.Reader, f arrowFrame) error {
	id := f.header.Uint64(0, "id")
	field := d.encoded[id]
	if field == nil || f.header.Uint8(2, "isDelta") != 0 {
		return fmt.Errorf("dictionary %d belongs to no column, or is a delta", id)
	}
	body := d.newBody(f.header.Table(1, "data"), f.body)
	values := *field
	values.indexType = ndarray.Unknown
	d.dictionaries[id] = body.readArray(&values, 0)
	return r.Err()
}

func (d *arrowDecoder) addBatch(r *flat.Reader, f arrowFrame) error {
	rows := f.header.Uint64(0, "length")
	if rows > maxElements {
		return fmt.Errorf("a batch has %d rows; the limit is %d", rows, maxElements)
	}
	body := d.newBody(f.header, f.body)
	var leaves []arrowLeaf
	for _, field := range d.fields {
		leaves = body.readArray(field, int(rows)).appendLeaves(leaves, nil)
	}
	if err := r.Err(); err != nil || rows == 0 {
		return err
	}
	logs := groupLeavesByLog(leaves)
	times, err := d.assignTimes(logs, int(rows))
	if err != nil {
		return err
	}
	for _, log := range logs {
		partCount := len(d.m.Parts)
		if err := d.addParts(log, times); err != nil {
			return fmt.Errorf("column %q: %w", log.name, err)
		}
		if len(d.m.Parts) == partCount && log.name != d.TimeColumn && log.variants[0].values().kind != arrowNull {
			d.m.Absent = append(d.m.Absent, log.name)
		}
	}
	return nil
}
