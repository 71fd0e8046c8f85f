package writer

import (
	"encoding/binary"
	"fmt"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// This file is the master's side of a bulk stream whose payload is in data files. In place of its payload,
// each sample has a reference, which is sorted and trimmed like any other row. The close turns
// the references into virtual datasets, so no payload is ever moved.

const (
	// referenceFieldName is the dataset of references in an open file. No decoder gives a field this name.
	referenceFieldName = "nxwriter_references"
	referenceBytes     = 32
	// referenceLocationBytes is the part of a reference that differs between two copies of a sample.
	referenceLocationBytes = 24
	// maxLiveSegments limits the virtual datasets of an open file, each version of which remains as dead space.
	maxLiveSegments = 1000
)

var referenceColumn = schemas.Column{Name: referenceFieldName, Type: ndarray.Int64, Shape: []int{referenceBytes / 8}, Shaped: true}

// reference locates one sample's rows in a segment. summary is a frame's checksum, or the time offset of a pulse's last event.
type reference struct{ segmentIndex, firstRow, rowCount, summary int64 }

func (r reference) appendTo(data []byte) []byte {
	for _, value := range []int64{r.segmentIndex, r.firstRow, r.rowCount, r.summary} {
		data = binary.LittleEndian.AppendUint64(data, uint64(value))
	}
	return data
}

func decodeReference(data []byte) reference {
	return reference{getInt(data, 0), getInt(data, 1), getInt(data, 2), getInt(data, 3)}
}

func newReferenceField() schemas.Field {
	return schemas.Field{Name: []byte(referenceFieldName), Type: referenceColumn.Type, Shape: referenceColumn.Shape}
}

// hasReferences reports whether a message's payload has been replaced by a reference for each sample.
func hasReferences(m *schemas.Message) bool {
	return len(m.Fields) == 1 && string(m.Fields[0].Name) == referenceFieldName
}

// virtualPayload holds the fields of a table that are virtual datasets. The table's own first field has the references.
type virtualPayload struct {
	table  *table
	fields []*field

	// Storage for the current message, which is reused.
	targets     []*field
	givenFields []schemas.Field
	message     schemas.Message
}

func newVirtualPayload(t *table) *virtualPayload {
	p := &virtualPayload{table: t}
	p.message.Fields = []schemas.Field{newReferenceField()}
	t.addField(referenceFieldName, referenceColumn, true)
	t.uncomparedBytes = referenceLocationBytes
	for _, declaredColumn := range t.spec.Columns {
		p.fields = append(p.fields, t.newField(declaredColumn.Name, declaredColumn, false))
	}
	return p
}

func (p *virtualPayload) findField(name string) *field {
	if index := slices.IndexFunc(p.fields, func(f *field) bool { return f.name == name }); index >= 0 {
		return p.fields[index]
	}
	return nil
}

// ensureField adds a field that only another schema of the stream's layout has.
func (p *virtualPayload) ensureField(name string) *field {
	f := p.findField(name)
	if f == nil {
		f = &field{column: p.table.registerColumn(name), table: p.table, name: name}
		p.fields = append(p.fields, f)
	}
	return f
}

// store appends the rows from first up to end to a data file, and returns their reference.
func (p *virtualPayload) store(fields []schemas.Field, first, end int) (reference, error) {
	p.targets, p.givenFields = p.targets[:0], p.givenFields[:0]
	for _, inputField := range fields {
		isRequested := p.findField(string(inputField.Name)) != nil || findColumn(p.table.spec.Schema.Columns, inputField.Name) < 0
		switch {
		case inputField.RowSize() > maxRowBytes:
			return reference{}, fmt.Errorf("%s: a row of %d bytes exceeds the limit of %d", p.table.path, inputField.RowSize(), maxRowBytes)
		case isRequested && end > first && inputField.RowSize() > 0:
			p.targets, p.givenFields = append(p.targets, p.ensureField(string(inputField.Name))), append(p.givenFields, inputField)
		}
	}
	if len(p.targets) == 0 {
		return reference{segmentIndex: -1, rowCount: int64(end - first)}, nil
	}
	segmentIndex, firstRow, isSwitched := p.table.file.dataFiles.append(p.table.path, p.targets, p.givenFields, first, end)
	if isSwitched {
		p.publishLiveView()
	}
	return reference{int64(segmentIndex), int64(firstRow), int64(end - first), 0}, nil
}

// replacePayload returns the samples of m from index from up to index to, with the references that the caller then appends.
func (p *virtualPayload) replacePayload(m *schemas.Message, from, to int) *schemas.Message {
	p.message.Times, p.message.ID, p.message.HasID, p.message.Attributes = m.Times[from:to], m.ID, m.HasID, m.Attributes
	p.message.Fields[0].Data = p.message.Fields[0].Data[:0]
	return &p.message
}

func (p *virtualPayload) appendReference(r reference) {
	p.message.Fields[0].Data = r.appendTo(p.message.Fields[0].Data)
}

func (p *virtualPayload) scanReferences(visit func(row int, r reference)) {
	p.table.fields[0].scan(func(firstRow int, data []byte) bool {
		for i := range len(data) / referenceBytes {
			visit(firstRow+i, decodeReference(data[i*referenceBytes:]))
		}
		return true
	})
}

// segmentMapping is an hdf5.Mapping of every dataset of a segment.
type segmentMapping struct {
	hdf5.Mapping
	segment *segment
}

// publishLiveView maps the stream's segments in the order of arrival. The last one grows with its data file.
// The view ends before an interleaved segment, whose rows are not consecutive in that order.
func (p *virtualPayload) publishLiveView() {
	dataFiles := p.table.file.dataFiles
	var mappings []segmentMapping
	rowCount, isComplete := 0, true
	for i := range dataFiles.Segments {
		if s := &dataFiles.Segments[i]; s.StreamPath == p.table.path {
			if isComplete = !s.IsInterleaved; !isComplete {
				break
			}
			mappings = append(mappings, segmentMapping{hdf5.Mapping{FirstRow: rowCount, RowCount: s.RowCount, BlockCount: 1}, s})
			rowCount += s.RowCount
		}
	}
	isUnchanged := !isComplete && p.fields[0].virtual != nil && len(p.fields[0].virtual.mappings) <= len(mappings)
	if dataFiles.isShard() || len(mappings) > maxLiveSegments || isUnchanged {
		return
	}
	if isComplete {
		mappings[len(mappings)-1].IsUnlimited = true
	}
	for _, f := range p.fields {
		if f.hasLayout() || slices.Contains(p.targets, f) {
			p.defineDataset(f, rowCount, mappings)
		}
	}
}

// virtualDataset is the definition of a column that has no rows of its own.
type virtualDataset struct {
	rowCount int
	mappings []hdf5.Mapping
}

// defineDataset replaces a field's dataset by a virtual one, of a type and shape that hold all of its segments.
func (p *virtualPayload) defineDataset(f *field, rowCount int, mappings []segmentMapping) {
	file, definition := p.table.file, &virtualDataset{rowCount: rowCount}
	elementType, rowShape := f.declared.Type, f.declared.Shape
	for _, mapping := range mappings {
		for _, source := range mapping.segment.Datasets {
			if source.Field != f.name {
				continue
			}
			if len(definition.mappings) == 0 && (elementType == ndarray.Unknown || !holdsType(elementType, source.Type)) {
				elementType = source.Type
			}
			elementType, rowShape = findCommonType(elementType, source.Type), findCommonShape(rowShape, source.RowShape)
			mapping.SourceFile, mapping.SourcePath, mapping.SourceRowShape = file.dataFiles.Files[mapping.segment.FileIndex].Name, source.Path, source.RowShape
			definition.mappings = append(definition.mappings, mapping.Mapping)
		}
	}
	if f.declared.Type != ndarray.Unknown && elementType != f.declared.Type {
		file.warn("%s: stored as %v, because dtype %v cannot hold the type of its messages", f.path, elementType, f.declared.Type)
	}
	if elementType == ndarray.Unknown {
		elementType = f.Type
	}
	f.virtual, f.isChecksumUnknown = definition, true
	f.setLayout(hdf5.DatasetLayout{Element: hdf5.Element{Type: elementType}, RowShape: rowShape, ChunkRows: 1})
}

// findCommonType returns the smallest type that holds both, or else float64.
func findCommonType(a, b ndarray.Type) ndarray.Type {
	for _, candidate := range []ndarray.Type{a, b, ndarray.Int16, ndarray.Int32, ndarray.Int64} {
		if holdsType(candidate, a) && holdsType(candidate, b) {
			return candidate
		}
	}
	return ndarray.Float64
}

func findCommonShape(a, b []int) []int {
	shape := make([]int, max(len(a), len(b)))
	for axis := range shape {
		shape[len(shape)-1-axis] = max(lengthFromEnd(a, axis), lengthFromEnd(b, axis))
	}
	return shape
}

// finalize replaces the references by the virtual datasets, which become the table's first fields.
func (p *virtualPayload) finalize() {
	t := p.table
	t.finalizeFields()
	builder := mappingBuilder{segments: t.file.dataFiles.Segments, lastIndices: map[int64]int{}}
	p.scanReferences(func(_ int, r reference) { builder.add(r) })
	mappings := builder.finish()
	var fields []*field
	for i, f := range p.fields {
		if f.ensureDataset(); len(mappings) > 0 || f.virtual != nil || builder.rowCount > 0 {
			p.defineDataset(f, builder.rowCount, mappings)
			if len(f.virtual.mappings) == 0 && builder.rowCount > 0 && i > 0 { // as in eventsLayout.finalize
				f.remove()
				continue
			}
			p.describePadding(f, builder.rowCount)
		}
		f.rowCount, f.storedRows, f.flushedRows = builder.rowCount, builder.rowCount, builder.rowCount
		fields = append(fields, f)
	}
	t.fields[0].remove()
	t.fields = append(fields, t.fields[1:]...)
}

// describePadding notes the rows that have no values in the data files, or fewer than the dataset's shape.
func (p *virtualPayload) describePadding(f *field, rowCount int) {
	mappedRowCount, isUniform := 0, true
	for _, mapping := range f.virtual.mappings {
		mappedRowCount += mapping.RowCount * mapping.BlockCount
		isUniform = isUniform && sameShape(mapping.SourceRowShape, f.RowShape)
	}
	if isUniform && mappedRowCount == rowCount {
		return
	}
	if !p.table.spec.Schema.Frames {
		p.table.file.warn("%s: some events came without this value, and have 0", f.path)
		return
	}
	f.addLengthColumns(len(f.RowShape))
	p.scanReferences(func(_ int, r reference) {
		for axis, c := range f.lengths {
			length := 0
			if r.segmentIndex >= 0 {
				length = lengthFromEnd(p.table.file.dataFiles.Segments[r.segmentIndex].Datasets[0].RowShape, axis)
			}
			c.appendInt(int64(length))
		}
	})
}

// mappingBuilder turns references, in their final order, into few mappings: one for each
// run of consecutive rows of a segment, or for runs of equal length at a regular stride.
type mappingBuilder struct {
	segments    []segment
	mappings    []segmentMapping
	lastIndices map[int64]int // in mappings, by segment index
	run         reference     // ends at rowCount
	rowCount    int
}

func (b *mappingBuilder) add(r reference) {
	switch {
	case r.rowCount == 0:
	case r.segmentIndex == b.run.segmentIndex && r.firstRow == b.run.firstRow+b.run.rowCount:
		b.run.rowCount += r.rowCount
	default:
		b.endRun()
		b.run = r
	}
	b.rowCount += int(r.rowCount)
}

func (b *mappingBuilder) endRun() {
	if b.run.rowCount == 0 || b.run.segmentIndex < 0 {
		return
	}
	run := hdf5.Mapping{SourceFirstRow: int(b.run.firstRow), RowCount: int(b.run.rowCount), FirstRow: b.rowCount - int(b.run.rowCount), BlockCount: 1}
	if index, exists := b.lastIndices[b.run.segmentIndex]; exists {
		last := &b.mappings[index]
		distance := run.FirstRow - last.FirstRow
		isRegular := last.BlockCount == 1 || distance == last.BlockCount*last.Stride
		if isRegular && run.RowCount == last.RowCount && run.SourceFirstRow == last.SourceFirstRow+last.BlockCount*last.RowCount {
			last.Stride, last.BlockCount = distance/last.BlockCount, last.BlockCount+1
			return
		}
	}
	if len(b.mappings)%(maxMappingCount/2) == 0 { // so that no mapping spans this row: see findMappingRange
		clear(b.lastIndices)
	}
	b.lastIndices[b.run.segmentIndex] = len(b.mappings)
	b.mappings = append(b.mappings, segmentMapping{run, &b.segments[b.run.segmentIndex]})
}

func (b *mappingBuilder) finish() []segmentMapping {
	b.endRun()
	return b.mappings
}

// restoreFields redeclares the fields that the checkpoint's segments have.
func (p *virtualPayload) restoreFields() {
	for _, s := range p.table.file.dataFiles.Segments {
		for _, dataset := range s.Datasets {
			if s.StreamPath == p.table.path {
				p.ensureField(dataset.Field).virtual = &virtualDataset{}
			}
		}
	}
}
