package writer

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/writer/codec"
)

// field is the column for one quantity of a stream, with the extra columns
// that keep its values exact where one type and shape cannot.
type field struct {
	*column
	table        *table
	name         string // in messages; empty for a field that the layout appends to itself
	declared     schemas.Column
	unitsAndAxes unitsAndAxes

	lengths   []*column // of each row along each axis, last axis first; once rows differ in shape
	residual  *column   // the difference between each integer and its float64; once one is not 0
	textField *field    // text that was sent to a numeric field

	usedShape    []int // the largest row so far, if Row has spare capacity
	payloadBytes int   // sent in messages, as opposed to padding

	isMetadata    bool // has small, uncompressed chunks
	isOptional    bool // is not padded while it has no rows
	isSparse      bool // is compressed because it is mostly padding
	isTypeGuessed bool // no row has had an element
	hasGaps       bool // ndarray.Missing stands for absent elements
	hasWarned     bool // of a fault that may recur with every message
}

func (t *table) newField(name string, declaredColumn schemas.Column, isMetadata bool) *field {
	f := &field{column: t.addColumn(declaredColumn.Name, declaredColumn.Attributes...), table: t, name: name, declared: declaredColumn, isMetadata: isMetadata}
	f.holdsPartialChunk = t.isDetectorData && !isMetadata
	if declaredColumn.Type != ndarray.Unknown && declaredColumn.Shaped {
		f.setLayout(f.chooseForm(hdf5.Element{Type: declaredColumn.Type, Width: declaredColumn.Width}, declaredColumn.Shape))
	}
	return f
}

func elementOf(inputField *schemas.Field) hdf5.Element {
	return hdf5.Element{Type: inputField.Type, Width: inputField.Width}
}

// chooseForm returns the storage for rows of a type and shape.
func (f *field) chooseForm(element hdf5.Element, rowShape []int) hdf5.DatasetLayout {
	const minTextWidth = 8
	// A partial chunk is stored uncompressed, which at a low rate would be most of a large one.
	const maxCompressedScalarChunkBytes = 64 << 10
	spec := f.table.spec
	if element.Type == ndarray.Text {
		element.Width = max(element.Width, minTextWidth)
	}
	rowShape = slices.Clone(rowShape)
	for axis := range rowShape {
		rowShape[axis] = max(rowShape[axis], 1) // a chunk cannot be empty
	}
	chunkBytes, compression := spec.Schema.Chunk, f.table.chooseCodec()
	switch {
	case f.isSparse:
		chunkBytes, compression = largeChunkBytes, cmp.Or(compression, codec.Deflate)
	case f.isMetadata:
		chunkBytes, compression = smallChunkBytes, nil
	case spec.FrameEncoding != "":
		form := newChunkedLayout(element, rowShape, 0, compression)
		form.ChunkRows = 1 // each message is a chunk
		return form
	case spec.Chunk > 0:
		chunkBytes = spec.Chunk * element.Size()
	case compression != nil && len(rowShape) == 0:
		chunkBytes = min(chunkBytes, maxCompressedScalarChunkBytes)
	}
	return newChunkedLayout(element, rowShape, chunkBytes, compression)
}

// chooseCodec returns nil for a stream without compression.
func (t *table) chooseCodec() codec.Codec {
	if t.spec.Companion {
		return nil
	}
	return codec.ByName(string(cmp.Or(t.spec.Compression, t.file.options.Compression)))
}

// ensureDataset chooses a type and shape for a field that never received a value.
func (f *field) ensureDataset() {
	if !f.hasLayout() {
		f.setLayout(f.chooseForm(hdf5.Element{Type: cmp.Or(f.declared.Type, f.declared.Fallback, ndarray.Float64)}, f.declared.Shape))
	}
}

// prepare makes the field able to store a message field's rows from first up to end exactly.
func (f *field) prepare(inputField *schemas.Field, first, end int, timeNs int64) error {
	if !f.unitsAndAxes.matchesLast(inputField) {
		if !f.unitsAndAxes.IsSet {
			f.addAttributes(messageAttributes(inputField, "time"))
		}
		f.unitsAndAxes.check(f.file, f.path, f.attributes, inputField, timeNs, "time")
	}
	if f.matchesExactly(inputField) {
		return nil
	}
	return f.adapt(inputField, first, end)
}

func (f *field) addAttributes(attributes []ndarray.Attribute) {
	if len(attributes) > 0 {
		if f.attributes = mergeAttributes(f.attributes, attributes); f.exists {
			f.file.queueAttributes(f.path, attributes...)
		}
	}
}

// matchesExactly reports whether a message field's rows can be stored without conversion.
func (f *field) matchesExactly(inputField *schemas.Field) bool {
	return inputField.Type == f.Type && inputField.Width == f.Width && slices.Equal(inputField.Shape, f.RowShape) && !f.hasExtraColumns()
}

func (f *field) hasExtraColumns() bool {
	return f.lengths != nil || f.residual != nil || f.textField != nil
}

// appendRows appends the rows that prepare was called for.
func (f *field) appendRows(inputField *schemas.Field, first, end int) {
	rowSize := inputField.RowSize()
	f.payloadBytes += (end - first) * rowSize
	f.hasGaps = f.hasGaps || inputField.Gaps && !inputField.Type.IsFloat()
	switch {
	case inputField.Encoded:
		f.file.setError("append to", f.path, f.appendChunk(inputField.Data))
	case f.matchesExactly(inputField):
		f.append(inputField.Data[first*rowSize:end*rowSize], end-first)
	case f.textField != nil && inputField.Type == ndarray.Text:
		f.textField.padTo(f.rowCount)
		f.textField.appendRows(inputField, first, end)
		f.padTo(f.textField.rowCount)
	default:
		f.compressIfSparse(f.rowCount + end - first)
		for ; first < end; first += f.rowsPerBatch() {
			rowCount := min(f.rowsPerBatch(), end-first)
			f.appendConverted(inputField, inputField.Data[first*rowSize:][:rowCount*rowSize], rowCount)
		}
		if f.textField != nil {
			f.textField.padTo(f.rowCount)
		}
	}
}

func (f *field) appendConverted(inputField *schemas.Field, data []byte, rowCount int) {
	f.file.scratch = f.convertRows(f.file.scratch[:0], inputField, data, rowCount)
	f.append(f.file.scratch, rowCount)
	if f.residual != nil {
		f.residual.append(f.computeResiduals(inputField, data, rowCount), rowCount)
	}
	for axis, c := range f.lengths {
		for range rowCount {
			c.appendInt(int64(lengthFromEnd(inputField.Shape, axis)))
		}
	}
}

// lastRowEquals reports whether the last row is known to equal a message field's row.
func (f *field) lastRowEquals(inputField *schemas.Field, row int) bool {
	if f.hasExtraColumns() || inputField.Encoded {
		return false
	}
	last, rowSize := f.lastRow(true), inputField.RowSize()
	f.file.scratch = f.convertRows(f.file.scratch[:0], inputField, inputField.Data[row*rowSize:][:rowSize], 1)
	return bytes.Equal(last, f.file.scratch)
}

func (f *field) skipsPadding() bool { return f.name == "" || f.isOptional && f.rowCount == 0 }

// padTo appends rows for values that messages lacked, until the field has rowCount.
func (f *field) padTo(rowCount int) {
	if f.rowCount >= rowCount {
		return
	}
	if f.isOptional && !f.hasWarned {
		f.hasWarned = true
		f.file.warn("%s: some events came without this value, and have 0", f.path)
	}
	f.compressIfSparse(rowCount)
	var buffer [8]byte
	element := buffer[:1]
	if f.Type != ndarray.Text && !f.table.padsWithZeros {
		element, _ = ndarray.Missing(f.Type).Append(buffer[:0], f.Type)
		f.hasGaps = true
	}
	f.fill(rowCount-f.rowCount, element)
	for _, c := range f.lengths {
		c.fill(rowCount-c.rowCount, []byte{0})
	}
	if f.residual != nil {
		f.residual.fill(rowCount-f.residual.rowCount, []byte{0})
	}
	if f.textField != nil {
		f.textField.padTo(rowCount)
	}
}

// extraColumns returns the columns that belong to the field besides its own.
func (f *field) extraColumns() []*column {
	columns := slices.Clip(f.lengths)
	if f.residual != nil {
		columns = append(columns, f.residual)
	}
	if f.textField != nil {
		columns = append(append(columns, f.textField.column), f.textField.extraColumns()...)
	}
	return columns
}

func (f *field) extraColumnName(suffix string) string { return path.Base(f.path) + "_" + suffix }

func (f *field) formatLastRow() string {
	const maxTextBytes = 80
	row := f.lastRow(false)
	switch {
	case ndarray.Count(f.RowShape) > 1:
		return fmt.Sprintf("%v %v", f.Type, f.RowShape)
	case row == nil:
		return ""
	case f.Type == ndarray.Text:
		return decodeText(row[:min(len(row), maxTextBytes)])
	case f.Type == ndarray.Float32:
		return fmt.Sprint(float32(ndarray.Load(f.Type, row).Float64()))
	default:
		return ndarray.Load(f.Type, row).String()
	}
}
