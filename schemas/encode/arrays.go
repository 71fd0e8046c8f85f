package encode

import (
	"nxwriter/fbs/ad00"
	"nxwriter/fbs/da00"
	"nxwriter/fbs/hs01"
	"nxwriter/internal/ndarray"
)

// Frame is the content of an ad00 or ADAr record. An attribute is numbers or a single text.
type Frame struct {
	ID         int32
	Time       int64
	Value      ndarray.Array
	Attributes []ndarray.Attribute
}

// Frame builds an ad00 record.
func (b *Builder) Frame(source string, frame Frame) []byte {
	return b.finishRecord(b.buildFrame(source, frame), "ad00")
}

// AD00 builds an ad00 record with the frame ID 0 and no attributes.
func (b *Builder) AD00(source string, time int64, value ndarray.Array) []byte {
	return b.Frame(source, Frame{Time: time, Value: value})
}

// ADAr is like AD00.
func (b *Builder) ADAr(source string, time int64, value ndarray.Array) []byte {
	return b.finishRecord(b.buildFrame(source, Frame{Time: time, Value: value}), "ADAr")
}

func (b *Builder) buildFrame(source string, frame Frame) offset {
	fb, name := b.beginRecord(source)
	var attributes offset
	if len(frame.Attributes) > 0 {
		tables := make([]offset, len(frame.Attributes))
		for i, attribute := range frame.Attributes {
			tables[i] = b.buildFrameAttribute(attribute)
		}
		attributes = b.addList(tables)
	}
	shape, data := b.addShape(frame.Value.Shape, ndarray.Int64), fb.CreateByteVector(frame.Value.Data)
	ad00.FrameStart(fb)
	ad00.FrameAddSourceName(fb, name)
	ad00.FrameAddId(fb, frame.ID)
	ad00.FrameAddTimestamp(fb, frame.Time)
	ad00.FrameAddDimensions(fb, shape)
	ad00.FrameAddDataType(fb, ad00.Type(indexOfType(numberTypes, frame.Value.Type)))
	ad00.FrameAddData(fb, data)
	ad00.FrameAddAttributes(fb, attributes)
	return ad00.FrameEnd(fb)
}

func (b *Builder) buildFrameAttribute(attribute ndarray.Attribute) offset {
	fb, value, element := &b.fb, attribute.Value, ad00.TypeText
	if value.Type == ndarray.Text {
		value.Data = []byte(value.Text[0])
	} else {
		element = ad00.Type(indexOfType(numberTypes, value.Type))
	}
	name, data := fb.CreateString(attribute.Name), fb.CreateByteVector(value.Data)
	ad00.AttributeStart(fb)
	ad00.AttributeAddName(fb, name)
	ad00.AttributeAddDataType(fb, element)
	ad00.AttributeAddData(fb, data)
	return ad00.AttributeEnd(fb)
}

// Variable is one array of a da00 record. Its Value is numbers or a single text.
type Variable struct {
	Name, Unit, Label, Source string
	Axes                      []string
	Value                     ndarray.Array
}

// DA00 builds a record of named arrays.
func (b *Builder) DA00(source string, time int64, variables ...Variable) []byte {
	fb, name := b.beginRecord(source)
	tables := make([]offset, len(variables))
	for i, v := range variables {
		tables[i] = b.buildVariable(v)
	}
	data := b.addList(tables)
	da00.DataArrayStart(fb)
	da00.DataArrayAddSourceName(fb, name)
	da00.DataArrayAddTimestamp(fb, time)
	da00.DataArrayAddData(fb, data)
	return b.finishRecord(da00.DataArrayEnd(fb), "da00")
}

func (b *Builder) buildVariable(v Variable) offset {
	fb, element := &b.fb, da00.TypeText
	if v.Value.Type == ndarray.Text {
		v.Value.Data = []byte(v.Value.Text[0])
		v.Value.Shape = []int{len(v.Value.Data)}
	} else {
		element = da00.TypeInt8 + da00.Type(indexOfType(numberTypes, v.Value.Type))
	}
	names := make([]offset, len(v.Axes))
	for i, axis := range v.Axes {
		names[i] = fb.CreateString(axis)
	}
	axes, shape, data := b.addList(names), b.addShape(v.Value.Shape, ndarray.Int64), fb.CreateByteVector(v.Value.Data)
	name, unit, label, source := fb.CreateString(v.Name), b.addOptionalString(v.Unit), b.addOptionalString(v.Label), b.addOptionalString(v.Source)
	da00.VariableStart(fb)
	da00.VariableAddName(fb, name)
	da00.VariableAddUnit(fb, unit)
	da00.VariableAddLabel(fb, label)
	da00.VariableAddSource(fb, source)
	da00.VariableAddDataType(fb, element)
	da00.VariableAddAxes(fb, axes)
	da00.VariableAddShape(fb, shape)
	da00.VariableAddData(fb, data)
	return da00.VariableEnd(fb)
}

// Histogram is the content of an hs00 or hs01 record: a block with the shape
// of Data, at Offset within the Axes. Arrays of type ndarray.Unknown are omitted.
type Histogram struct {
	Time         int64
	Axes         []Axis
	Offset       []int
	Data, Errors ndarray.Array
	Info         string
}

// Axis is one dimension of a whole histogram.
type Axis struct {
	Bins        int
	Unit, Label string
	Edges       ndarray.Array
}

// HS00 builds a record of a histogram, whose integers are uint32 or uint64.
func (b *Builder) HS00(source string, h Histogram) []byte {
	return b.finishRecord(b.buildHistogram(source, h, []ndarray.Type{ndarray.Uint32, ndarray.Uint64, ndarray.Float64, ndarray.Float32}), "hs00")
}

// HS01 builds a record of a histogram, whose integers are int32 or int64.
func (b *Builder) HS01(source string, h Histogram) []byte {
	return b.finishRecord(b.buildHistogram(source, h, []ndarray.Type{ndarray.Int32, ndarray.Int64, ndarray.Float64, ndarray.Float32}), "hs01")
}

func (b *Builder) buildHistogram(source string, h Histogram, types []ndarray.Type) offset {
	fb, name := b.beginRecord(source)
	tables := make([]offset, len(h.Axes))
	for i, axis := range h.Axes {
		tables[i] = b.buildAxis(axis, types)
	}
	axes, info := b.addList(tables), b.addOptionalString(h.Info)
	shape, origin := b.addShape(h.Data.Shape, ndarray.Int32), b.addShape(h.Offset, ndarray.Int32)
	dataTag, data := b.addBins(h.Data, types)
	errorsTag, errors := b.addBins(h.Errors, types)
	hs01.HistogramStart(fb)
	hs01.HistogramAddSource(fb, name)
	hs01.HistogramAddTimestamp(fb, h.Time)
	hs01.HistogramAddDimMetadata(fb, axes)
	hs01.HistogramAddCurrentShape(fb, shape)
	hs01.HistogramAddOffset(fb, origin)
	hs01.HistogramAddDataType(fb, dataTag)
	hs01.HistogramAddData(fb, data)
	hs01.HistogramAddErrorsType(fb, errorsTag)
	hs01.HistogramAddErrors(fb, errors)
	hs01.HistogramAddInfo(fb, info)
	return hs01.HistogramEnd(fb)
}

func (b *Builder) buildAxis(a Axis, types []ndarray.Type) offset {
	unit, label := b.addOptionalString(a.Unit), b.addOptionalString(a.Label)
	tag, edges := b.addBins(a.Edges, types)
	hs01.AxisStart(&b.fb)
	hs01.AxisAddLength(&b.fb, int32(a.Bins))
	hs01.AxisAddUnit(&b.fb, unit)
	hs01.AxisAddLabel(&b.fb, label)
	hs01.AxisAddBinBoundariesType(&b.fb, tag)
	hs01.AxisAddBinBoundaries(&b.fb, edges)
	return hs01.AxisEnd(&b.fb)
}

func (b *Builder) addBins(a ndarray.Array, types []ndarray.Type) (hs01.Array, offset) {
	if a.Type == ndarray.Unknown {
		return hs01.ArrayNONE, 0
	}
	return hs01.Array(1 + indexOfType(types, a.Type)), b.addVectorMember(a)
}
