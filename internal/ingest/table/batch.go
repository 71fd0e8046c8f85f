package table

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Batch is a parser's rows as Arrow arrays. It shares the parser's memory, and
// is valid until the parser is used again.
type Batch struct {
	root        *column
	fields      []arrow.Field
	arrays      []arrow.Array
	hasSequence bool
	headerBytes int
}

// Batch views the rows. If there is a sequence column, it begins at firstRow.
func (p *Parser) Batch(firstRow int64) (*Batch, error) {
	if p.rowType == nil {
		p.rowType = arrow.StructOf(p.schema.toArrowFields()...)
	}
	b := &Batch{root: p.root, fields: p.rowType.Fields(), hasSequence: p.options.SequenceColumn != ""}
	for _, data := range p.root.toArrowData(p.rowType).Children() {
		b.arrays = append(b.arrays, array.MakeFromData(data))
	}
	if b.hasSequence {
		numbers := make([]int64, p.RowCount())
		for i := range numbers {
			numbers[i] = firstRow + int64(i)
		}
		field := arrow.Field{Name: p.options.SequenceColumn, Type: arrow.PrimitiveTypes.Int64}
		buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.Int64Traits.CastToBytes(numbers))}
		b.fields = slices.Insert(b.fields, 0, field)
		b.arrays = slices.Insert(b.arrays, 0, array.MakeFromData(array.NewData(field.Type, len(numbers), buffers, nil, 0, 0)))
	}
	if p.headerBytes == 0 {
		emptyStream, err := b.AppendStream(nil, 0, 0, nil)
		if err != nil {
			return nil, err
		}
		p.headerBytes = len(emptyStream)
	}
	b.headerBytes = p.headerBytes
	return b, nil
}

// MaxStreamBytes bounds what AppendStream adds for the rows in [first, end), metadata aside.
func (b *Batch) MaxStreamBytes(first, end int) int {
	size := b.headerBytes + b.root.maxBodyBytes(first, end)
	if b.hasSequence {
		size += 8*(end-first) + 64
	}
	return size
}

// AppendStream appends to out a complete IPC stream of the rows in [first, end),
// with the given custom metadata in its schema.
func (b *Batch) AppendStream(out []byte, first, end int, metadata *arrow.Metadata) ([]byte, error) {
	schema := arrow.NewSchema(b.fields, metadata)
	rows := array.NewRecordBatch(schema, b.arrays, int64(b.root.length)).NewSlice(int64(first), int64(end))
	stream := bytes.NewBuffer(out)
	w := ipc.NewWriter(stream, ipc.WithSchema(schema))
	err := w.Write(rows)
	if err == nil {
		err = w.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("serialise a record batch: %w", err)
	}
	return stream.Bytes(), nil
}
