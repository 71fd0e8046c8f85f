package schemas

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// arrowArray is a checked array: every index below length can be read.
type arrowArray struct {
	*arrowField
	length                  int
	validity, offsets, data []byte // validity is nil if no value is null
	inner                   []*arrowArray
	entries                 *arrowArray // of a dictionary, which data indexes
}

func bitAt(bits []byte, i int) byte { return bits[i/8] >> (i % 8) & 1 }

func (a *arrowArray) isNull(i int) bool {
	return a.kind == arrowNull || a.validity != nil && bitAt(a.validity, i) == 0
}

// integerAt reads a uint64 past the range of int64 as negative.
func integerAt(t ndarray.Type, data []byte, i int) int64 {
	if t == ndarray.Int64 {
		return int64(le.Uint64(data[8*i:]))
	}
	var raw [8]byte
	wide, exact := ndarray.Load(t, data[i*t.Size():]).Append(raw[:0], ndarray.Int64)
	if !exact {
		return -1
	}
	return int64(le.Uint64(wide))
}

// valueRange is the range that value i takes of a list's elements, or of the text.
func (a *arrowArray) valueRange(i int) (first, end int) {
	switch {
	case a.kind == arrowFixedList:
		return i * a.size, (i + 1) * a.size
	case a.storedType == ndarray.Int32:
		return int(le.Uint32(a.offsets[4*i:])), int(le.Uint32(a.offsets[4*i+4:]))
	default:
		return int(le.Uint64(a.offsets[8*i:])), int(le.Uint64(a.offsets[8*i+8:]))
	}
}

// resolve finds value i of an array that is not nested, and reports whether there is one.
func (a *arrowArray) resolve(i int) (_ *arrowArray, _ int, present bool) {
	if a.entries == nil || a.isNull(i) {
		return a, i, !a.isNull(i)
	}
	return a.entries.resolve(int(integerAt(a.indexType, a.data, i)))
}

// arrowLeaf is the path from a top-level column to an array that is not nested.
type arrowLeaf []*arrowArray

func (l arrowLeaf) values() *arrowArray { return l[len(l)-1] }

func (a *arrowArray) appendLeaves(leaves []arrowLeaf, outer arrowLeaf) []arrowLeaf {
	leafPath := append(slices.Clip(outer), a)
	if a.kind != arrowStruct && !a.isList() {
		return append(leaves, leafPath)
	}
	for _, inner := range a.inner {
		leaves = inner.appendLeaves(leaves, leafPath)
	}
	return leaves
}

// arrowBody reads the arrays of a batch in order. Errors are recorded in the batch's flat.Reader.
type arrowBody struct {
	*arrowDecoder
	batch                flat.Table
	nodes, buffers, body []byte
}

const (
	arrowPairSize  = 16  // a node or a buffer is two int64
	arrowArrayCost = 512 // bytes of the budget
)

func (d *arrowDecoder) newBody(batch flat.Table, body []byte) *arrowBody {
	return &arrowBody{d, batch, batch.Vector(1, arrowPairSize, "nodes"), batch.Vector(2, arrowPairSize, "buffers"), body}
}

func (b *arrowBody) nextPair(f *arrowField, list *[]byte) (first, second uint64) {
	if len(*list) == 0 {
		f.failf(b.batch, "the batch lacks its arrays")
		return 0, 0
	}
	pair := *list
	*list = pair[arrowPairSize:]
	return le.Uint64(pair), le.Uint64(pair[8:])
}

// readBuffer returns the next buffer, which must have at least size bytes.
func (b *arrowBody) readBuffer(f *arrowField, size int) []byte {
	offset, length := b.nextPair(f, &b.buffers)
	if offset > uint64(len(b.body)) || length > uint64(len(b.body))-offset {
		f.failf(b.batch, "a buffer lies outside the batch")
		return nil
	}
	data := b.body[offset:][:length:length]
	if b.batch.Has(3) && length > 0 {
		var err error
		if data, err = b.decompress(data); err != nil {
			f.failf(b.batch, "%v", err)
		}
	}
	if len(data) < size {
		f.failf(b.batch, "a buffer has %d bytes; expected %d", len(data), size)
	}
	return data
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
})

func (b *arrowBody) decompress(buffer []byte) ([]byte, error) {
	if len(buffer) < 8 {
		return nil, errArrowTruncated
	}
	size, compressed := int(le.Uint64(buffer)), buffer[8:]
	if size == -1 { // stored uncompressed
		return compressed, nil
	}
	if size < 0 || b.consumeBudget(size, 1) != nil {
		return nil, errArrowExpansion
	}
	data := make([]byte, size)
	switch codec := b.batch.Table(3, "compression").Uint8(0, "codec"); codec {
	case 0:
		reader := lz4.NewReader(bytes.NewReader(compressed))
		defer reader.Reset(nil) // returns its block buffers to the pool
		_, err := io.ReadFull(reader, data)
		return data, err
	case 1:
		decoder, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		return decoder.DecodeAll(compressed, data[:0])
	default:
		return nil, fmt.Errorf("unknown compression %d", codec)
	}
}

// readArray reads the next array, which must have at least the given length.
func (b *arrowBody) readArray(f *arrowField, minLength int) *arrowArray {
	a := &arrowArray{arrowField: f}
	length, nulls := b.nextPair(f, &b.nodes)
	if length < uint64(minLength) || length > maxElements {
		f.failf(b.batch, "has %d values; expected %d to %d", length, minLength, maxElements)
	} else if b.consumeBudget(int(length)+arrowArrayCost, 1) != nil {
		f.failf(b.batch, "%v", errArrowExpansion)
	}
	if b.batch.Failed() || f.kind == arrowNull && f.indexType == ndarray.Unknown {
		return a
	}
	a.length = int(length)
	bitmapSize := (a.length + 7) / 8
	if nulls == 0 {
		b.readBuffer(f, 0)
	} else {
		a.validity = b.readBuffer(f, bitmapSize)
	}
	switch {
	case f.indexType != ndarray.Unknown:
		b.readIndices(a)
	case f.kind == arrowStruct:
		for _, member := range f.children {
			a.inner = append(a.inner, b.readArray(member, a.length))
		}
	case f.kind == arrowFixedList:
		a.inner = append(a.inner, b.readArray(f.children[0], a.length*f.size))
	case f.kind == arrowList:
		a.inner = append(a.inner, b.readArray(f.children[0], b.readOffsets(a)))
	case f.kind == arrowText:
		a.data = b.readBuffer(f, b.readOffsets(a))
	case f.kind == arrowBool:
		a.data = b.readBuffer(f, bitmapSize)
	default:
		a.data = b.readBuffer(f, a.length*f.storedType.Size())
	}
	return a
}

// readOffsets returns the last offset.
func (b *arrowBody) readOffsets(a *arrowArray) (last int) {
	size := 0 // an empty array may have no offsets at all
	if a.length > 0 {
		size = (a.length + 1) * a.storedType.Size()
	}
	a.offsets = b.readBuffer(a.arrowField, size)
	for i := 0; i < a.length && !b.batch.Failed(); i++ {
		var first int
		if first, last = a.valueRange(i); first < 0 || last < first {
			a.failf(b.batch, "the offsets decrease at value %d", i)
			return 0
		}
	}
	return last
}

func (b *arrowBody) readIndices(a *arrowArray) {
	a.data, a.entries = b.readBuffer(a.arrowField, a.length*a.indexType.Size()), b.dictionaries[a.dictionary]
	if a.entries == nil {
		a.failf(b.batch, "its dictionary is missing")
	}
	for i := 0; i < a.length && !b.batch.Failed(); i++ {
		if index := integerAt(a.indexType, a.data, i); !a.isNull(i) && (index < 0 || index >= int64(a.entries.length)) {
			a.failf(b.batch, "value %d is not in its dictionary", i)
		}
	}
}
