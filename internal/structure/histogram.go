package structure

import (
	"strconv"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

// EdgesName is the dataset for the bin edges that messages give an axis, counted from 1.
func EdgesName(axis int) string { return "edges_" + strconv.Itoa(axis) }

// AxisAttribute marks the bin edges of an axis, counted from 1.
func AxisAttribute(axis int) ndarray.Attribute {
	return ndarray.Attribute{Name: "axis", Value: ndarray.Scalar(ndarray.Uint64, ndarray.Int(int64(axis)))}
}

// readHistogram reads the shape and bin edges of an hs00 or hs01 stream.
func (p *parser) readHistogram(n *streamNode, config *node) {
	n.errorType = p.readStreamType(config.Get("error_type"))
	edgeType := p.readStreamType(config.Get("edge_type"))
	shape := config.Get("shape")
	dimensions := p.readList(shape)
	if len(dimensions) == 0 {
		return
	}
	if len(dimensions) > maxRank {
		p.reportLimit(shape, "more than the limit of %d dimensions", maxRank)
		return
	}
	var bins []int
	var axes []schemas.Column
	for i, dimension := range dimensions {
		if !p.checkKind(dimension, jsondoc.Object) {
			return
		}
		p.checkKeys(dimension, binKeys)
		size := p.readCount(p.requireKey(dimension, "size"))
		if size == 0 {
			p.report(Warning, dimension, "without a size from 1, the first message decides the shape")
			return
		}
		bins = append(bins, size)
		axis := schemas.Column{Attributes: []ndarray.Attribute{{Name: "units", Value: ndarray.String(p.readText(dimension.Get("unit")))}, AxisAttribute(i + 1)}}
		if name, edges, ok := p.readEdges(dimension, edgeType, size); ok {
			axis.Name = name
			n.datasets = append(n.datasets, &Dataset{Name: name, Value: edges, Attributes: axis.Attributes})
		}
		axes = append(axes, axis)
	}
	n.bins, n.axes = bins, axes
	p.reserveBytes(shape, n.dtype.Size(), bins...)
	n.attributes.setIfAbsent("created_from_json", ndarray.String(string(config.Raw)))
}

// readEdges is not ok for a dimension whose edges are absent or invalid.
func (p *parser) readEdges(dimension *node, t ndarray.Type, bins int) (name string, value ndarray.Array, ok bool) {
	edges := dimension.Get("edges")
	if edges == nil {
		return "", value, false
	}
	name = p.readName(p.requireKey(dimension, "dataset_name", "label"))
	value, ok = p.readDataValue(edges, t)
	ok = name != "" && ok && p.reshape(edges, &value, []int{bins + 1})
	return name, value, ok
}
