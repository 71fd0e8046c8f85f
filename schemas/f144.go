package schemas

import (
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// F144 is one value of a log: a number, or an array of them.
var F144 = &Schema{
	Name: "f144", ID: f144.id, Source: f144.source, Decode: decodeF144,
	Layout: Log, Class: "NXlog", TimeName: "time",
	Columns: []Column{{Name: "value", Fallback: ndarray.Float64, ShapedByType: true, Attributes: []ndarray.Attribute{emptyUnits}}},
	Chunk:   logChunk, CueInterval: CuesEmpty, Statistics: true, LastValue: true,
	Companions: []*Schema{EP01, AL00},
}

var f144 = header{id: idOf("f144"), name: "source_name", required: true}

// logTypes has the element type of each tag of the Value union: the scalars,
// then the arrays.
var logTypes = []ndarray.Type{
	ndarray.Unknown,
	ndarray.Int8, ndarray.Uint8, ndarray.Int16, ndarray.Uint16, ndarray.Int32, ndarray.Uint32, ndarray.Int64, ndarray.Uint64, ndarray.Float32, ndarray.Float64,
	ndarray.Int8, ndarray.Uint8, ndarray.Int16, ndarray.Uint16, ndarray.Int32, ndarray.Uint32, ndarray.Int64, ndarray.Uint64, ndarray.Float32, ndarray.Float64,
}

const firstArrayTag = 11

func decodeF144(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := f144.open(&r, record, m)
	m.addTime(root, 1, "timestamp")
	value := readUnionMember(root, 2, "value")
	m.addLogValue(value, root.Uint8(2, "value"), nil)
	return r.Err()
}

// addLogValue adds a member of the Value union.
func (m *Message) addLogValue(value flat.Table, tag uint8, scalarShape []int) {
	element := lookupType(value, logTypes, tag, "value")
	if tag < firstArrayTag {
		m.addField(valueName, element, value.Scalar(0, element.Size(), "value")).Shape = scalarShape
		return
	}
	data := value.Vector(0, element.Size(), "value")
	m.addField(valueName, element, data).Shape = m.vectorShape(len(data) / element.Size())
}
