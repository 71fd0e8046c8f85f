package writer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"path"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
)

// maxPartialHistogramCount is how many of the latest histograms can still receive blocks.
const maxPartialHistogramCount = 256

var (
	countsName      = []byte("histograms")
	errorsName      = []byte("errors")
	infoName        = []byte("info")
	timestampsName  = []byte("timestamps")
	timestampsShape = []int{2}
)

// histogramLayout is an NXdata with a row for each histogram, which may arrive in blocks.
type histogramLayout struct {
	*table
	edges            constantSet // by axis
	partial          []partialHistogram
	mergedBlockCount int64

	// Storage for the current message, which is reused.
	messageFields []schemas.Field
	timestamp     []byte
}

// partialHistogram is a row that is assembled from blocks.
type partialHistogram struct {
	TimeNs       int64            `json:"time_ns"`
	Row          int              `json:"row"`
	BinCount     int              `json:"bin_count"` // received so far
	Shape        []int            `json:"shape"`
	Blocks       []histogramBlock `json:"blocks"`
	EdgeVersions map[int]int      `json:"edge_versions,omitempty"` // by axis, where not 0
}

type histogramBlock struct {
	Offset   []int  `json:"offset"`
	Shape    []int  `json:"shape"`
	Checksum uint32 `json:"checksum"`
}

func (b histogramBlock) overlaps(other histogramBlock) bool {
	for axis := range b.Offset {
		if b.Offset[axis] >= other.Offset[axis]+other.Shape[axis] || other.Offset[axis] >= b.Offset[axis]+b.Shape[axis] {
			return false
		}
	}
	return true
}

func (b histogramBlock) equals(other histogramBlock) bool {
	return b.Checksum == other.Checksum && slices.Equal(b.Offset, other.Offset) && slices.Equal(b.Shape, other.Shape)
}

func newHistogramLayout(t *table) *histogramLayout {
	t.padsWithZeros, t.isDetectorData = true, true
	t.declareTimes(smallChunkBytes, timeAttributes)
	t.declareFields()
	return &histogramLayout{table: t, edges: constantSet{table: t}, timestamp: make([]byte, 16)}
}

func (l *histogramLayout) resolveField(inputField *schemas.Field) (*field, error) {
	return l.addUndeclaredField(inputField.Name, slices.Equal(inputField.Name, timestampsName))
}

// edgesOf returns the constant for the bin edges of an axis, counted from 0.
func (l *histogramLayout) edgesOf(axis int) *constant {
	for next := len(l.edges.list); next <= axis; next++ {
		declaredColumn := schemas.Column{Attributes: []ndarray.Attribute{structure.AxisAttribute(next + 1)}}
		if next < len(l.spec.Fixed) {
			declaredColumn = l.spec.Fixed[next]
		}
		if declaredColumn.Name != "" {
			l.edges.add(declaredColumn.Name, declaredColumn.Attributes)
		} else {
			l.edges.add(structure.EdgesName(next+1), declaredColumn.Attributes).isDeferred = l.spec.Columns[0].Shaped
		}
	}
	return l.edges.list[axis]
}

func (l *histogramLayout) holdConstants(m *schemas.Message, timeNs int64, laterInLog bool) {
	for axis := range m.Block.Edges {
		if edges := &m.Block.Edges[axis]; edges.Type != ndarray.Unknown {
			l.edgesOf(axis).hold(edges, timeNs, laterInLog)
		}
	}
}

// timestampField returns a row of "timestamps": the time, and 1 if the histogram is complete.
func (l *histogramLayout) timestampField(timeNs int64, isComplete bool) schemas.Field {
	binary.LittleEndian.PutUint64(l.timestamp, uint64(timeNs))
	if l.timestamp[8] = 0; isComplete {
		l.timestamp[8] = 1
	}
	return schemas.Field{Name: timestampsName, Type: ndarray.Uint64, Shape: timestampsShape, Data: l.timestamp}
}

func (l *histogramLayout) write(m *schemas.Message, _, _ int) error {
	i := slices.IndexFunc(m.Fields, func(f schemas.Field) bool { return slices.Equal(f.Name, countsName) })
	if i < 0 {
		return errors.New("the histogram has no data")
	}
	for axis := range m.Block.Edges {
		l.edges.update(l.edgesOf(axis), &m.Block.Edges[axis], m.Times[0])
	}
	l.edges.applyHeld()
	if !slices.Equal(m.Fields[i].Shape, m.Block.Whole) {
		return l.writeBlock(m, &m.Fields[i])
	}
	l.messageFields = append(append(l.messageFields[:0], m.Fields...), l.timestampField(m.Times[0], true))
	if err := l.matchFields(l.messageFields, 0, 1, m.Times[0], l); err != nil {
		return err
	}
	if l.appendRows(m, l.messageFields, 0, 1) {
		l.edges.appendVersions()
	}
	return nil
}

func (l *histogramLayout) writeBlock(m *schemas.Message, counts *schemas.Field) (err error) {
	block := histogramBlock{slices.Clone(m.Block.Offset), slices.Clone(counts.Shape), crc32.ChecksumIEEE(counts.Data)}
	h := l.findPartial(m)
	if h != nil && slices.ContainsFunc(h.Blocks, block.equals) {
		l.order.DuplicateCount++
		return nil
	}
	if h == nil || slices.ContainsFunc(h.Blocks, block.overlaps) { // other counts for the same bins are another histogram
		if h, err = l.appendPartial(m); err != nil {
			return err
		}
	}
	for i := range m.Fields {
		if inputField := &m.Fields[i]; inputField.Type != ndarray.Text {
			if err := l.writeBlockField(h, inputField, block.Offset); err != nil {
				return err
			}
		}
	}
	if h.Blocks = append(h.Blocks, block); len(h.Blocks) > 1 {
		l.mergedBlockCount++
	}
	if h.BinCount += ndarray.Count(block.Shape); h.BinCount == ndarray.Count(h.Shape) {
		l.findField(timestampsName).overwrite(h.Row, l.timestampField(h.TimeNs, true).Data)
	}
	return nil
}

// findPartial returns the latest histogram that has the block's time, shape and edges, or nil.
func (l *histogramLayout) findPartial(m *schemas.Message) *partialHistogram {
	versions := l.edges.currentVersions()
	for i, h := range slices.Backward(l.partial) {
		if h.TimeNs == m.Times[0] && slices.Equal(h.Shape, m.Block.Whole) && maps.Equal(h.EdgeVersions, versions) {
			return &l.partial[i]
		}
	}
	return nil
}

// appendPartial appends a row of zeros for a block's histogram.
func (l *histogramLayout) appendPartial(m *schemas.Message) (*partialHistogram, error) {
	var fields []schemas.Field
	for _, f := range m.Fields {
		if f.Type != ndarray.Text {
			if f.Shape = m.Block.Whole; f.RowSize() > maxRowBytes {
				return nil, fmt.Errorf("a histogram of shape %v is over %d bytes", f.Shape, maxRowBytes)
			}
			f.Data = make([]byte, f.RowSize())
		}
		fields = append(fields, f)
	}
	fields = append(fields, l.timestampField(m.Times[0], false))
	if err := l.matchFields(fields, 0, 1, m.Times[0], l); err != nil {
		return nil, err
	}
	l.partial = append(l.partial[max(0, len(l.partial)-maxPartialHistogramCount):],
		partialHistogram{TimeNs: m.Times[0], Row: l.rowCount(), Shape: slices.Clone(m.Block.Whole), EdgeVersions: l.edges.currentVersions()})
	l.appendSamples(m.Times[:1], fields, 0)
	l.edges.appendVersions()
	return &l.partial[len(l.partial)-1], nil
}

func (l *histogramLayout) writeBlockField(h *partialHistogram, inputField *schemas.Field, offset []int) (err error) {
	f := l.findField(inputField.Name)
	if f == nil {
		if f, err = l.resolveField(inputField); err != nil {
			return err
		}
	}
	if !f.hasLayout() { // the block determines the type, and the whole histogram the shape
		if err := f.adapt(&schemas.Field{Type: inputField.Type, Shape: h.Shape}, 0, 0); err != nil {
			return err
		}
		f.padTo(l.rowCount())
	}
	if element, needsResidual := f.chooseElement(inputField, inputField.Data); needsResidual || f.residual != nil {
		return fmt.Errorf("%s: no type holds both this block and the earlier values", f.path)
	} else if element != f.Element {
		f.warnOfConversion(element, f.RowShape)
		f.rewrite(element, f.RowShape, false)
	}
	origin, shape := make([]int, len(f.RowShape)+1), slices.Repeat([]int{1}, len(f.RowShape)+1)
	if len(offset) >= len(origin) {
		return fmt.Errorf("%s: the block has %d axes, but the histograms have %d", f.path, len(offset), len(f.RowShape))
	}
	origin[0] = h.Row
	copy(origin[len(origin)-len(offset):], offset)
	copy(shape[len(shape)-len(offset):], inputField.Shape)
	if data := f.convertElements(nil, inputField, inputField.Data); len(data) > 0 {
		f.writeBlock(origin, shape, data)
	}
	return nil
}

func (l *histogramLayout) sortAndTrim(window Window) {
	l.edges.applyHeld()
	l.table.sortAndTrim(window)
}

func (l *histogramLayout) finalize(out *finalWrites) {
	// A dataset of zeros for errors that never came would say that the counts are exact.
	l.fields = slices.DeleteFunc(l.fields, func(f *field) bool { return f.name == string(errorsName) && !f.hasLayout() })
	if l.findField(timestampsName) == nil {
		f := l.addField(string(timestampsName), schemas.Column{Name: string(timestampsName)}, true)
		f.setLayout(f.chooseForm(hdf5.Element{Type: ndarray.Uint64}, timestampsShape))
	}
	l.finalizeFields()
	counts, dataPath := l.findField(countsName), path.Join(l.path, "data")
	l.file.queueValue(dataPath, l.readLastComplete(), counts.attributes)
	if l.findField(infoName) != nil {
		l.file.addLink(path.Join(l.path, "info_timestamp"), l.time.path)
	}

	options := signalOptions{signal: counts.column, constants: append(l.edges.paths(), dataPath), keepsAllNames: true}
	options.axes = slices.Repeat([]string{noAxisField}, 1+len(counts.RowShape))
	for axis, c := range l.edges.list[:min(len(l.edges.list), len(counts.RowShape))] {
		options.axes[1+axis] = path.Base(c.path)
	}
	l.annotateSignal(out, options)
	l.edges.markVersionTargets(out)
	if errors := l.findField(errorsName); errors != nil && !counts.Type.IsFloat() {
		// scippnexus attaches errors that have the signal's units as variances, which fails for integers.
		out.setAttributes(errors.path, newTextAttribute("units", ""))
	}
}

// readLastComplete returns the last complete histogram, or zeros, and links its edges to their main names.
func (l *histogramLayout) readLastComplete() ndarray.Array {
	counts, timestamps := l.findField(countsName), l.findField(timestampsName)
	value := ndarray.Array{Type: counts.Type, Shape: counts.RowShape, Data: make([]byte, counts.rowBytes)}
	for row := l.rowCount() - 1; row >= 0; row-- {
		if getInt(timestamps.read(row, 1, nil), 1) == 1 && l.edges.hasVersionsOf(row) {
			counts.read(row, 1, value.Data)
			if l.edges.linkVersionsOf(row) {
				return counts.removePadding(row, value)
			}
			break
		}
	}
	return value
}

func (l *histogramLayout) counts() Counts {
	counts := l.table.counts()
	counts.MergedBlocks = l.mergedBlockCount
	return counts
}

func (l *histogramLayout) saveState(state *streamState) {
	l.table.saveState(state)
	state.Constants, state.PartialHistograms, state.MergedBlockCount = l.edges.saveState(), l.partial, l.mergedBlockCount
}

func (l *histogramLayout) restoreState(state *streamState) error {
	l.partial, l.mergedBlockCount = state.PartialHistograms, state.MergedBlockCount
	if err := l.table.restoreState(state); err != nil {
		return err
	}
	if count := len(state.Constants); count > 0 {
		l.edgesOf(count - 1)
	}
	return l.edges.restoreState(state.Constants)
}
