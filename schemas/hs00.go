package schemas

import (
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// HS00 is a histogram, or one block of it.
var HS00 = &Schema{
	Name: "hs00", ID: hs00.id, Source: hs00.source, Decode: hs00.decode,
	Layout: Histogram, Class: "NXdata", TimeName: "time", Columns: histogramColumns,
	Chunk: bulkChunk, CueInterval: NoCues,
}

var (
	hs00 = histogramFormat{
		header: header{id: idOf("hs00"), name: "source"},
		types:  []ndarray.Type{ndarray.Unknown, ndarray.Uint32, ndarray.Uint64, ndarray.Float64, ndarray.Float32},
	}

	histogramsName = []byte("histograms")
	errorsName     = []byte("errors")
	infoName       = []byte("info")

	histogramColumns = []Column{
		{Name: string(histogramsName), Fallback: ndarray.Float64},
		{Name: string(errorsName), Fallback: ndarray.Float64},
		textColumn(infoName, 200),
	}
)

// histogramFormat is a version of the schema: its Array union's tags index types.
type histogramFormat struct {
	header
	types []ndarray.Type
}

func (h *histogramFormat) decode(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := h.open(&r, record, m)
	root.Require(4, "current_shape")
	shape := m.readShape(root, 4, ndarray.Int32, "current_shape")
	h.readBlock(root, m, shape)
	h.addBins(root, m, 6, "data", histogramsName, shape)
	h.addBins(root, m, 8, "errors", errorsName, shape)
	if info := root.Bytes(10, "info"); len(info) > 0 {
		m.addText(infoName, info)
	}
	if len(m.Fields) > 0 {
		m.addTime(root, 1, "timestamp")
	}
	return r.Err()
}

func (h *histogramFormat) addBins(root flat.Table, m *Message, slot int, name string, dataset []byte, shape []int) {
	if element, data := unionVector(root, slot, h.types, name); len(data) > 0 {
		f := m.addField(dataset, element, data)
		f.Shape = shape
		checkPayload(root, f, name)
	}
}

// readBlock fills m.Block. Without dim_metadata the histogram ends where the block does.
func (h *histogramFormat) readBlock(root flat.Table, m *Message, shape []int) {
	rank := len(shape)
	offset := m.readShape(root, 5, ndarray.Int32, "offset")
	if len(offset) == 0 {
		offset = m.newShape(rank)
	}
	axes := root.List(2, maxRank, "dim_metadata")
	switch {
	case len(offset) != rank:
		root.Failf("offset", "has %d entries for %d dimensions", len(offset), rank)
		return
	case axes.Len() != rank && axes.Len() != 0:
		root.Failf("dim_metadata", "has %d entries for %d dimensions", axes.Len(), rank)
		return
	}
	fullShape := m.newShape(rank)
	for i := range fullShape {
		end := offset[i] + shape[i]
		fullShape[i] = end
		if axes.Len() > 0 {
			fullShape[i] = h.addAxis(axes.Table(i, "dim_metadata"), m)
		}
		if end > fullShape[i] {
			root.Failf("current_shape", "the block ends at %d on axis %d, which has %d bins", end, i, fullShape[i])
		}
	}
	checkSize(root, fullShape, "dim_metadata")
	m.Block.Offset, m.Block.Whole = offset, fullShape
}

// addAxis adds an axis's edges and returns its number of bins.
func (h *histogramFormat) addAxis(axis flat.Table, m *Message) int {
	const name = "dim_metadata.bin_boundaries"
	bins := int(axis.Uint32(0, "dim_metadata.length"))
	edges := Field{Unit: axis.Bytes(1, "dim_metadata.unit"), Label: axis.Bytes(2, "dim_metadata.label")}
	if element, data := unionVector(axis, 3, h.types, name); len(data) > 0 {
		if count := len(data) / element.Size(); count != bins+1 {
			axis.Failf(name, "has %d entries for %d bins", count, bins)
		}
		edges.Type, edges.Data, edges.Shape = element, data, m.vectorShape(bins+1)
	}
	m.Block.Edges = append(m.Block.Edges, edges)
	return bins
}
