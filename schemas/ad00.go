package schemas

import (
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// AD00 is one frame of an area detector.
var AD00 = &Schema{
	Name: "ad00", ID: ad00.id, Source: ad00.source, Decode: ad00.decodeFrame,
	Layout: Log, Frames: true, Class: "NXlog", TimeName: "time",
	Columns: []Column{{Name: "value", Fallback: ndarray.Float64, Attributes: []ndarray.Attribute{emptyUnits}}},
	Chunk:   bulkChunk, CueInterval: 1000,
}

var (
	ad00 = header{id: idOf("ad00"), name: "source_name", required: true}

	// frameTypes ends with c_string, whose characters are stored as numbers in a frame.
	frameTypes = []ndarray.Type{
		ndarray.Int8, ndarray.Uint8, ndarray.Int16, ndarray.Uint16, ndarray.Int32, ndarray.Uint32, ndarray.Int64, ndarray.Uint64, ndarray.Float32, ndarray.Float64, ndarray.Int8,
	}
)

const (
	frameTextTypeCode  = 10
	maxFrameAttributes = 1 << 16
)

func (h *header) decodeFrame(record []byte, m *Message, context Context) error {
	var r flat.Reader
	root := h.open(&r, record, m)
	m.ID, m.HasID = int64(int32(root.Uint32(1, "id"))), true
	m.addTime(root, 2, "timestamp")
	element := lookupType(root, frameTypes, root.Uint8(4, "data_type"), "data_type")
	frame := m.addField(valueName, element, root.RequiredVector(5, 1, "data"))
	root.Require(3, "dimensions")
	frame.Shape = m.readShape(root, 3, ndarray.Int64, "dimensions")
	if context.EncodedFrame != nil {
		markEncoded(root, frame, context.EncodedFrame)
	} else {
		checkPayload(root, frame, "data")
	}
	attributes := root.List(6, maxFrameAttributes, "attributes")
	for i := 0; i < attributes.Len() && !root.Failed(); i++ {
		m.addFrameAttribute(attributes.Table(i, "attributes"))
	}
	return r.Err()
}

// markEncoded returns a compressed frame its declared type and shape. The record may
// describe either the decompressed frame or, as a vector of bytes, the payload.
// Without a declared type, the record's own type and shape apply.
func markEncoded(root flat.Table, frame *Field, declaredColumn *Column) {
	if declaredColumn.Type == ndarray.Unknown {
		declaredColumn = &Column{Type: frame.Type, Shape: frame.Shape}
	}
	describesPayload := frame.Type.Size() == 1 && len(frame.Shape) == 1 && frame.Shape[0] == len(frame.Data)
	if !describesPayload && (frame.Type != declaredColumn.Type || !slices.Equal(frame.Shape, declaredColumn.Shape)) {
		root.Failf("dimensions", "the encoded frame is %s %v, but dtype and array_size declare %s %v", frame.Type, frame.Shape, declaredColumn.Type, declaredColumn.Shape)
	}
	frame.Type, frame.Shape, frame.Encoded = declaredColumn.Type, declaredColumn.Shape, true
}

// addFrameAttribute keeps the raw bytes of an attribute whose data_type is unknown or
// does not match its length, so that such an attribute does not invalidate the frame.
func (m *Message) addFrameAttribute(table flat.Table) {
	attribute := Field{
		Name: table.Bytes(0, "attributes.name"), Label: table.Bytes(1, "attributes.description"), Source: table.Bytes(2, "attributes.source"),
		Type: ndarray.Uint8, Data: table.Vector(4, 1, "attributes.data"),
	}
	switch code := table.Uint8(3, "attributes.data_type"); {
	case code == frameTextTypeCode:
		attribute.setText(attribute.Data)
	case code < frameTextTypeCode && len(attribute.Data)%frameTypes[code].Size() == 0:
		attribute.Type = frameTypes[code]
	}
	if count := len(attribute.Data) / attribute.ElementSize(); count != 1 {
		attribute.Shape = m.vectorShape(count)
	}
	m.Attributes = append(m.Attributes, attribute)
}
