package schemas

import (
	"bytes"
	"fmt"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// DA00 is a set of named arrays with their units and axes.
var DA00 = &Schema{
	Name: "da00", ID: da00.id, Source: da00.source, Decode: decodeDA00,
	Layout: DataArray, Class: "NXdata", TimeName: "time",
	Chunk: bulkChunk, CueInterval: CuesEmpty,
}

var (
	da00 = header{id: idOf("da00"), name: "source_name", required: true}

	variableTypes = []ndarray.Type{
		ndarray.Unknown, ndarray.Int8, ndarray.Uint8, ndarray.Int16, ndarray.Uint16, ndarray.Int32, ndarray.Uint32, ndarray.Int64, ndarray.Uint64, ndarray.Float32, ndarray.Float64, ndarray.Text,
	}
)

const maxVariables = 1024

func decodeDA00(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := da00.open(&r, record, m)
	m.addTime(root, 1, "timestamp")
	root.Require(2, "data")
	variables := root.List(2, maxVariables, "data")
	if err := r.Err(); err != nil {
		return err
	}
	for i := range variables.Len() {
		m.addVariable(variables.Table(i, "name"))
		if err := r.Err(); err != nil {
			return fmt.Errorf("data[%d].%w", i, err)
		}
	}
	return nil
}

func (m *Message) addVariable(v flat.Table) {
	name := v.Bytes(0, "name")
	if len(name) == 0 {
		v.Failf("name", "is empty")
	}
	for i := range m.Fields {
		if bytes.Equal(m.Fields[i].Name, name) {
			v.Failf("name", "%.100q is also that of data[%d]", name, i)
		}
	}
	element := lookupType(v, variableTypes, v.Uint8(4, "data_type"), "data_type")
	data := v.RequiredVector(7, 1, "data")
	var f *Field
	if element == ndarray.Text {
		// The shape and axes of text only describe its characters.
		f = m.addText(name, data)
	} else {
		f = m.addField(name, element, data)
		v.Require(6, "shape")
		f.Shape, f.Axes = m.readShape(v, 6, ndarray.Int64, "shape"), m.readAxes(v)
		// ESS's Python library gives a lone number the shape of its bytes.
		if size := element.Size(); size == 8 && len(data) == size && len(f.Shape) == 1 && f.Shape[0] == size {
			f.Shape, f.Axes = nil, nil
		}
		checkPayload(v, f, "data")
	}
	f.Unit, f.Label, f.Source = v.Bytes(1, "unit"), v.Bytes(2, "label"), v.Bytes(3, "source")
}

func (m *Message) readAxes(v flat.Table) [][]byte {
	axes, start := v.List(5, maxRank, "axes"), len(m.names)
	for i := range axes.Len() {
		m.names = append(m.names, axes.Bytes(i, "axes"))
	}
	return slices.Clip(m.names[start:])
}
