package table

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// column collects values in Arrow's layout. Unlike Arrow's builders it can roll
// back a partly appended line, and keeps its memory from one batch to the next.
type column struct {
	Type
	length      int
	data        []byte  // numbers, text, or a byte for each boolean
	offsets     []int32 // where each text or list begins, and the last one ends
	nullIndexes []int32 // ascending
	columns     []*column
	nullBytes   int // the memory that one null takes

	objectKeys map[string]*objectKey
	prediction objectPrediction
	minute     minutePrediction
	// The largest magnitudes of an integer or timestamp type, by sign.
	maxPositive, maxNegative uint64
}

// objectKey has the columns of one key of an object.
type objectKey struct {
	typedColumns []*column // every variant but text, in the order in which a value tries them
	textColumn   *column   // may be nil
	isDeclared   bool
	hasNumbers   bool
	prediction   keyPrediction
}

func newColumn(t *Type) *column {
	c := &column{Type: *t, offsets: []int32{0}, nullBytes: 16, objectKeys: map[string]*objectKey{}}
	for _, childType := range t.children {
		child := newColumn(childType)
		c.columns = append(c.columns, child)
		c.nullBytes += c.fixedChildCount() * child.nullBytes
	}
	for name, indexes := range t.variants {
		key := &objectKey{isDeclared: t.children[indexes[0]].isDeclared}
		for _, index := range indexes {
			if variant := c.columns[index]; variant.kind == kindText {
				key.textColumn = variant
			} else {
				key.typedColumns, key.hasNumbers = append(key.typedColumns, variant), key.hasNumbers || variant.isNumber()
			}
		}
		c.objectKeys[name] = key
	}
	switch t.kind {
	case kindBool:
		c.widthBytes = 1
	case kindUnsigned:
		c.maxPositive = ^uint64(0) >> (64 - 8*t.widthBytes)
	case kindSigned, kindTimestamp:
		c.maxNegative = 1 << (8*t.widthBytes - 1)
		c.maxPositive = c.maxNegative - 1
	}
	return c
}

func (c *column) hasOffsets() bool { return c.kind == kindText || c.kind == kindList }

// fixedChildCount is the number of values in each child column that every value has, even a null.
func (c *column) fixedChildCount() int {
	switch c.kind {
	case kindObject:
		return 1
	case kindFixedList:
		return c.listSize
	default:
		return 0
	}
}

// childIndex is where value i begins in the child columns, or in the text.
func (c *column) childIndex(i int) int {
	if c.hasOffsets() {
		return int(c.offsets[i])
	}
	return i * c.fixedChildCount()
}

func (c *column) appendBits(bits uint64) {
	length := len(c.data)
	if cap(c.data)-length < 8 {
		c.data = append(c.data, make([]byte, 8)...)
	}
	binary.LittleEndian.PutUint64(c.data[length:length+8], bits)
	c.data = c.data[:length+c.widthBytes] // reslicing in place avoids a write barrier
	c.length++
}

func (c *column) appendText(text []byte) {
	c.data = append(c.data, text...)
	c.offsets = append(c.offsets, int32(len(c.data)))
	c.length++
}

// finishList ends a list whose elements have been appended. It reports false if a fixed size does not match.
func (c *column) finishList() bool {
	elementCount := c.columns[0].length
	if c.kind == kindList {
		c.offsets = append(c.offsets, int32(elementCount))
	} else if elementCount != (c.length+1)*c.listSize {
		return false
	}
	c.length++
	return true
}

func (c *column) appendNull() {
	c.nullIndexes = append(c.nullIndexes, int32(c.length))
	if c.hasOffsets() {
		c.offsets = append(c.offsets, c.offsets[c.length])
		c.length++
		return
	}
	for _, child := range c.columns {
		for range c.fixedChildCount() {
			child.appendNull()
		}
	}
	c.appendBits(0)
}

// truncate keeps the first length values, and drops any unfinished one.
func (c *column) truncate(length int) {
	nullCount := min(len(c.nullIndexes), length)
	for nullCount > 0 && int(c.nullIndexes[nullCount-1]) >= length {
		nullCount--
	}
	c.length, c.nullIndexes = length, c.nullIndexes[:nullCount]
	for _, child := range c.columns {
		child.truncate(c.childIndex(length))
	}
	switch c.kind {
	case kindList:
		c.offsets = c.offsets[:length+1]
	case kindText:
		c.data, c.offsets = c.data[:c.childIndex(length)], c.offsets[:length+1]
	default:
		c.data = c.data[:length*c.widthBytes]
	}
}

// maxBodyBytes bounds the serialised size of the values in [first, end).
func (c *column) maxBodyBytes(first, end int) int {
	const paddingBytes = 64 // after each buffer
	count := end - first
	size := paddingBytes
	if len(c.nullIndexes) > 0 {
		size += count/8 + paddingBytes
	}
	if c.hasOffsets() {
		size += 4*(count+1) + paddingBytes
	}
	switch c.kind {
	case kindText:
		size += c.childIndex(end) - c.childIndex(first)
	case kindBool:
		size += count / 8
	default:
		size += count * c.widthBytes
	}
	for _, child := range c.columns {
		size += child.maxBodyBytes(c.childIndex(first), c.childIndex(end))
	}
	return size
}

// toArrowData views the column, whose Arrow type is dataType, without copying its values.
func (c *column) toArrowData(dataType arrow.DataType) arrow.ArrayData {
	buffers := []*memory.Buffer{c.buildValidityBitmap()}
	if c.hasOffsets() {
		buffers = append(buffers, memory.NewBufferBytes(arrow.Int32Traits.CastToBytes(c.offsets)))
	}
	var children []arrow.ArrayData
	switch c.kind {
	case kindNull:
		buffers[0] = nil
	case kindBool:
		bitmap := make([]byte, (c.length+7)/8)
		for i, bit := range c.data {
			bitmap[i/8] |= bit << (i % 8)
		}
		buffers = append(buffers, memory.NewBufferBytes(bitmap))
	case kindList, kindFixedList, kindObject:
		fields := dataType.(arrow.NestedType).Fields()
		for _, child := range c.columns {
			if child.kind != kindIgnored {
				children = append(children, child.toArrowData(fields[len(children)].Type))
			}
		}
	default:
		buffers = append(buffers, memory.NewBufferBytes(c.data))
	}
	return array.NewData(dataType, c.length, buffers, children, len(c.nullIndexes), 0)
}

func (c *column) buildValidityBitmap() *memory.Buffer {
	if len(c.nullIndexes) == 0 {
		return nil
	}
	bitmap := make([]byte, (c.length+7)/8)
	bitutil.SetBitsTo(bitmap, 0, int64(c.length), true)
	for _, index := range c.nullIndexes {
		bitutil.ClearBit(bitmap, int(index))
	}
	return memory.NewBufferBytes(bitmap)
}
