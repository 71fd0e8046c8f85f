package schemas

import (
	"math"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// SE00 is a segment of a sampled signal.
var SE00 = &Schema{
	Name: "se00", ID: se00.id, Source: se00.source, Decode: decodeSE00,
	Layout: Log, Class: "NXlog", TimeName: "time", Columns: waveformColumns,
	Chunk: waveformChunk, CueInterval: CueEachMessage,
	Companions: []*Schema{EP01, AL00},
}

var (
	se00 = header{id: idOf("se00"), name: "name", required: true}

	waveformColumns = []Column{{Name: "value", Fallback: ndarray.Int64, ShapedByType: true}}
	waveformTypes   = []ndarray.Type{
		ndarray.Unknown, ndarray.Int8, ndarray.Uint8, ndarray.Int16, ndarray.Uint16, ndarray.Int32, ndarray.Uint32, ndarray.Int64, ndarray.Uint64, ndarray.Float64, ndarray.Float32,
	}
)

func decodeSE00(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	m.addWaveform(se00.open(&r, record, m), waveformTypes)
	return r.Err()
}

func (m *Message) addWaveform(root flat.Table, types []ndarray.Type) {
	values := readUnionMember(root, 5, "values")
	element := lookupType(root, types, root.Uint8(5, "values"), "values")
	m.addSamples(root, element, values.RequiredVector(0, element.Size(), "values"), 7)
}

// addSamples adds values, timed by the vector in timesSlot or else by the packet.
func (m *Message) addSamples(root flat.Table, element ndarray.Type, values []byte, timesSlot int) {
	m.addField(valueName, element, values)
	samples := len(values) / element.Size()
	switch times := root.Vector(timesSlot, 8, "timestamps"); len(times) / 8 {
	case 0:
		m.addUniformTimes(root, samples)
	case samples:
		m.addTimes(root, times, "timestamps")
	default:
		root.Failf("timestamps", "has %d entries for %d values", len(times)/8, samples)
	}
}

func (m *Message) addUniformTimes(root flat.Table, samples int) {
	first := checkTime(root, root.Uint64(2, "packet_timestamp"), "packet_timestamp")
	step := root.Float64(3, "time_delta")
	if step < 0 || math.IsNaN(step) || samples < 2 {
		step = 0
	}
	if math.Round(step*float64(samples-1)) >= float64(math.MaxInt64-first) && step > 0 {
		root.Failf("time_delta", "%g ns takes the last of %d samples past the year 2262", step, samples)
	}
	if root.Failed() {
		return
	}
	m.SharedTime = samples > 1 && step < 1
	m.Times = slices.Grow(m.Times, samples)[:samples]
	for i := range m.Times {
		m.Times[i] = first + int64(math.Round(float64(i)*step))
	}
}
