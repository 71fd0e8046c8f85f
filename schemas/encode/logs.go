package encode

import (
	"nxwriter/fbs/al00"
	"nxwriter/fbs/ep01"
	"nxwriter/fbs/f142"
	"nxwriter/fbs/f144"
	"nxwriter/fbs/se00"
	"nxwriter/fbs/tdct"
	"nxwriter/internal/ndarray"
)

// F144 builds a record of a scalar, or of an array if value has a shape.
func (b *Builder) F144(source string, time int64, value ndarray.Array) []byte {
	fb, name := b.beginRecord(source)
	tag, member := b.addLogValue(value)
	f144.LogStart(fb)
	f144.LogAddSourceName(fb, name)
	f144.LogAddTimestamp(fb, time)
	f144.LogAddValueType(fb, tag)
	f144.LogAddValue(fb, member)
	return b.finishRecord(f144.LogEnd(fb), "f144")
}

// F142 is like F144, with an alarm state.
func (b *Builder) F142(source string, time int64, value ndarray.Array, status f142.Status, severity f142.Severity) []byte {
	fb, name := b.beginRecord(source)
	tag, member := b.addLogValue(value)
	f142.LogStart(fb)
	f142.LogAddSourceName(fb, name)
	f142.LogAddValueType(fb, f142.Value(tag))
	f142.LogAddValue(fb, member)
	f142.LogAddTimestamp(fb, uint64(time))
	f142.LogAddStatus(fb, status)
	f142.LogAddSeverity(fb, severity)
	return b.finishRecord(f142.LogEnd(fb), "f142")
}

func (b *Builder) addLogValue(value ndarray.Array) (f144.Value, offset) {
	element := f144.Value(indexOfType(numberTypes, value.Type))
	if len(value.Shape) == 0 {
		return f144.ValueInt8 + element, b.addScalarMember(value)
	}
	return f144.ValueInt8Array + element, b.addVectorMember(value)
}

// AL00 builds a record of an alarm state.
func (b *Builder) AL00(source string, time int64, severity al00.Severity, message string) []byte {
	fb, name := b.beginRecord(source)
	text := fb.CreateString(message)
	al00.AlarmStart(fb)
	al00.AlarmAddSourceName(fb, name)
	al00.AlarmAddTimestamp(fb, time)
	al00.AlarmAddSeverity(fb, severity)
	al00.AlarmAddMessage(fb, text)
	return b.finishRecord(al00.AlarmEnd(fb), "al00")
}

// EP01 builds a record of a connection state.
func (b *Builder) EP01(source string, time int64, status ep01.Status) []byte {
	fb, name := b.beginRecord(source)
	ep01.ConnectionStart(fb)
	ep01.ConnectionAddTimestamp(fb, time)
	ep01.ConnectionAddStatus(fb, status)
	ep01.ConnectionAddSourceName(fb, name)
	return b.finishRecord(ep01.ConnectionEnd(fb), "ep01")
}

// TDCT builds a record of a chopper's top-dead-centre times.
func (b *Builder) TDCT(source string, times []int64) []byte {
	fb, name := b.beginRecord(source)
	timestamps := addNumbers(b, times)
	tdct.PassesStart(fb)
	tdct.PassesAddName(fb, name)
	tdct.PassesAddTimestamps(fb, timestamps)
	return b.finishRecord(tdct.PassesEnd(fb), "tdct")
}

// Waveform is the content of an se00 or senv record.
type Waveform struct {
	Time   int64   // of the first value
	Step   float64 // ns between values
	Times  []int64 // of each value, in place of even steps
	Values ndarray.Array
}

var waveformTypes = append(numberTypes[:8:8], ndarray.Float64, ndarray.Float32)

// SE00 builds a record of a sampled signal.
func (b *Builder) SE00(source string, w Waveform) []byte {
	return b.finishRecord(b.buildWaveform(source, w, waveformTypes), "se00")
}

// SENV is like SE00, for integers only.
func (b *Builder) SENV(source string, w Waveform) []byte {
	return b.finishRecord(b.buildWaveform(source, w, waveformTypes[:8]), "senv")
}

func (b *Builder) buildWaveform(source string, w Waveform, types []ndarray.Type) offset {
	fb, name := b.beginRecord(source)
	tag := se00.ValuesInt8Array + se00.Values(indexOfType(types, w.Values.Type))
	values, times := b.addVectorMember(w.Values), offset(0)
	if w.Times != nil {
		times = addNumbers(b, w.Times)
	}
	se00.WaveformStart(fb)
	se00.WaveformAddName(fb, name)
	se00.WaveformAddChannel(fb, -1)
	se00.WaveformAddPacketTimestamp(fb, w.Time)
	se00.WaveformAddTimeDelta(fb, w.Step)
	se00.WaveformAddTimestampLocation(fb, se00.LocationStart)
	se00.WaveformAddValuesType(fb, tag)
	se00.WaveformAddValues(fb, values)
	se00.WaveformAddTimestamps(fb, times)
	return se00.WaveformEnd(fb)
}
