package schemas_test

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"

	"nxwriter/fbs/al00"
	"nxwriter/fbs/ep01"
	"nxwriter/fbs/f142"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

type offset = flatbuffers.UOffsetT

// buildTable adds a table by hand, for records that no current producer makes.
// A slot holds an offset, a uint8, a uint64 or nil.
func buildTable(b *flatbuffers.Builder, slots ...any) offset {
	b.StartObject(len(slots))
	for slot, value := range slots {
		switch value := value.(type) {
		case offset:
			b.PrependUOffsetTSlot(slot, value, 0)
		case uint8:
			b.PrependUint8Slot(slot, value, 0)
		case uint64:
			b.PrependUint64Slot(slot, value, 0)
		}
	}
	return b.EndObject()
}

func finishTable(b *flatbuffers.Builder, s *schemas.Schema, slots ...any) []byte {
	b.FinishWithFileIdentifier(buildTable(b, slots...), s.ID[:])
	return b.FinishedBytes()
}

func buildVector[T any](b *flatbuffers.Builder, size int, prepend func(T), values ...T) offset {
	b.StartVector(size, len(values), size)
	for _, value := range slices.Backward(values) {
		prepend(value)
	}
	return b.EndVector(len(values))
}

func f142Text(tag uint8, value func(*flatbuffers.Builder) offset) []byte {
	b := flatbuffers.NewBuilder(0)
	return finishTable(b, schemas.F142, nil, tag, buildTable(b, value(b)), uint64(5))
}

func f142Strings(repeats int, texts ...string) []byte {
	return f142Text(22, func(b *flatbuffers.Builder) offset {
		var entries []offset
		for _, text := range texts {
			entries = append(entries, b.CreateString(text))
		}
		return buildVector(b, 4, b.PrependUOffsetT, slices.Repeat(entries, repeats)...)
	})
}

func f142Of2018() []byte {
	b := flatbuffers.NewBuilder(0)
	return finishTable(b, schemas.F142, nil, uint8(2), buildTable(b, uint8(9)), uint64(5), uint8(1), buildTable(b, uint64(77)))
}

func senvOf2020(times ...uint64) []byte {
	b := flatbuffers.NewBuilder(0)
	values, stamps := buildVector(b, 2, b.PrependUint16, 7, 8), offset(0)
	if times != nil {
		stamps = buildVector(b, 8, b.PrependUint64, times...)
	}
	return finishTable(b, schemas.SENV, b.CreateString("s"), nil, uint64(5), math.Float64bits(10), uint8(1), values, stamps, uint64(3))
}

func f144Member(tag uint8) []byte {
	b := flatbuffers.NewBuilder(0)
	return finishTable(b, schemas.F144, b.CreateString("s"), nil, tag, buildTable(b))
}

func TestRecordsThatDecode(t *testing.T) {
	var b encode.Builder
	pair := encode.Array([]int32{1, 2})
	block := encode.Histogram{
		Time: 5, Offset: []int{1}, Data: encode.Array([]float64{3, 4}), Errors: encode.Array([]float32{1, 2}), Info: "i",
		Axes: []encode.Axis{{Bins: 3, Unit: "m", Label: "x", Edges: encode.Array([]float32{0, 1, 2, 3})}},
	}
	const blockText = `times [5]; histograms float64[2] 3 4; errors float32[2] 1 2; info string[] "i"; block at [1] of [3]; edges float32[4] 0 1 2 3 unit=m label=x`
	check := func(s *schemas.Schema, record []byte, expected string) {
		t.Helper()
		expectDecoded(t, s, record, new(schemas.Message), strings.Split(expected, "; "))
	}

	check(schemas.EV44, b.EV44("s", encode.Events{}), "times []; starts [0]; event_time_offset int32[]")
	check(schemas.EV44, b.EV44("s", encode.Events{PulseTimes: []int64{5, 6}, PulseStarts: []int32{0, 1}, TimeOfFlight: []int32{1}, PixelID: []int32{2}}),
		"times [5 6]; starts [0 1 1]; event_time_offset int32[] 1; event_id int32[] 2")
	check(schemas.EV44, b.EV44("s", encode.Events{MessageID: 9, PulseTimes: []int64{5}, PulseStarts: []int32{-1}}), "times [5]; id 9; starts [0 0]; event_time_offset int32[]")
	check(schemas.EV44, b.EV44("s", encode.Events{PulseTimes: []int64{3, 4, 5, 6, 7}, PulseStarts: []int32{-1, 0, -1, 1, -1}, TimeOfFlight: []int32{1, 2}}),
		"times [3 4 5 6 7]; starts [0 0 1 1 2 2]; event_time_offset int32[] 1 2")
	check(schemas.EV42, b.EV42("s", encode.Pulse{Time: 5, TimeOfFlight: []uint32{1}, ADC: &encode.ADC{PeakArea: []uint32{2}, PeakTime: []uint64{3}}}),
		"times [5]; starts [0 1]; event_time_offset uint32[] 1; adc_pulse_peak_area uint32[] 2; adc_pulse_peak_time uint64[] 3")

	check(schemas.F144, b.F144("s", 5, encode.Scalar(-2.5)), "times [5]; value float64[] -2.5")
	check(schemas.F144, b.F144("s", 5, pair), "times [5]; value int32[2] 1 2")
	check(schemas.F144, f144Member(10), "times [0]; value float64[] 0")
	check(schemas.F144, f144Member(20), "times [0]; value float64[0]")
	check(schemas.F142, b.F142("s", 5, encode.Scalar[int16](-3), f142.StatusLOW, f142.SeverityMINOR), "times [5]; value int16[1] -3")
	check(schemas.F142Alarms, b.F142("s", 5, pair, f142.StatusLOW, f142.SeverityMINOR), `times [5]; alarm_status string[] "LOW"; alarm_severity int16[] 1`)
	check(schemas.F142, f142Text(21, func(b *flatbuffers.Builder) offset { return b.CreateString("on") }), `times [5]; value string[1] "on"`)
	check(schemas.F142, f142Strings(1, "a", "", "abc"), `times [5]; value string[3] "a" "" "abc"`)
	check(schemas.F142, f142Of2018(), "times [5]; value uint8[1] 9")
	check(schemas.F142Alarms, f142Of2018(), "times []")
	check(schemas.AL00, b.AL00("s", 5, al00.SeverityInvalid, "hot"), `times [5]; alarm_severity int16[] 3; alarm_message string[] "hot"`)
	check(schemas.EP01, b.EP01("s", 5, ep01.StatusConnected), "times [5]; connection_status int16[] 2")

	check(schemas.TDCT, b.TDCT("s", []int64{5, 6}), "times [5 6]")
	check(schemas.SE00, b.SE00("s", encode.Waveform{Time: 5, Step: math.NaN(), Values: pair}), "times [5 5]; shared time; value int32[] 1 2")
	check(schemas.SE00, b.SE00("s", encode.Waveform{Time: 5, Values: encode.Array([]float32{})}), "times []; value float32[]")
	check(schemas.SENV, b.SENV("s", encode.Waveform{Times: []int64{8, 9}, Values: pair}), "times [8 9]; value int32[] 1 2")
	check(schemas.SENV, senvOf2020(), "times [5 15]; value uint16[] 7 8")
	check(schemas.SENV, senvOf2020(20, 30), "times [20 30]; value uint16[] 7 8")

	check(schemas.AD00, b.AD00("s", 5, encode.Array([]uint16{1, 2}, 2, 1)), "times [5]; value uint16[2 1] 1 2")
	truncated := ndarray.Array{Type: ndarray.Int32, Data: []byte{1, 2, 3}}
	check(schemas.AD00, b.Frame("s", encode.Frame{ID: -3, Time: 5, Value: pair, Attributes: []ndarray.Attribute{{Name: "odd", Value: truncated}, {Name: "empty", Value: ndarray.String("")}}}),
		`times [5]; id -3; value int32[2] 1 2; @odd uint8[3] 1 2 3; @empty string[] ""`)
	check(schemas.ADAR, b.ADAr("s", 5, pair), "times [5]; value int32[2] 1 2")
	check(schemas.DA00, b.DA00("s", 5,
		encode.Variable{Name: "a", Unit: "m", Label: "A", Source: "z", Axes: []string{"x"}, Value: pair},
		encode.Variable{Name: "b", Value: ndarray.String("text")}, encode.Variable{Name: "c", Value: encode.Scalar(0.5)}),
		`times [5]; a int32[2] 1 2 unit=m label=A source=z axes=x; b string[] "text"; c float64[] 0.5`)
	check(schemas.HS00, b.HS00("s", block), blockText)
	check(schemas.HS01, b.HS01("s", block), blockText)
	check(schemas.HS01, b.HS01("s", encode.Histogram{Time: 5, Offset: []int{2}, Data: pair}), "times [5]; histograms int32[2] 1 2; block at [2] of [4]")
}

func TestMalformedRecordsNameTheInvalidField(t *testing.T) {
	var b encode.Builder
	pair := encode.Array([]int32{1, 2})
	check := func(record []byte, expected string) {
		t.Helper()
		id, _ := schemas.Identify(record)
		if err := decodeChecked(t, schemas.ByID(id), record, new(schemas.Message)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v; expected %s", err, expected)
		}
	}
	events := func(pulses int, starts []int32, pixels ...int32) []byte {
		return b.EV44("s", encode.Events{PulseTimes: make([]int64, pulses), PulseStarts: starts, TimeOfFlight: pixels[:2], PixelID: pixels})
	}
	frame := func(shape ...int) []byte { return b.AD00("s", 5, encode.Array([]int32{1, 2}, shape...)) }
	histogram := func(offset []int, axes ...encode.Axis) []byte {
		return b.HS01("s", encode.Histogram{Offset: offset, Axes: axes, Data: pair})
	}

	check(events(0, nil, 1, 2), "reference_time: has no pulse for the 2 events")
	check(events(2, []int32{0}, 1, 2), "reference_time_index: has 1 entries for 2 pulses")
	check(events(1, []int32{1}, 1, 2), "reference_time_index: starts at 1")
	check(events(3, []int32{0, 2, 1}, 1, 2), "reference_time_index: decreases from 2 to 1")
	check(events(2, []int32{0, 3}, 1, 2), "reference_time_index: 3 is out of range for 2 events")
	check(events(2, []int32{0, -2}, 1, 2), "reference_time_index: -2 is out of range")
	check(events(1, []int32{-1}, 1, 2), "reference_time: has no pulse for the 2 events")
	check(events(2, []int32{-1, 1}, 1, 2), "reference_time_index: starts at 1")
	check(events(1, []int32{0}, 1, 2, 3), "pixel_id: has 3 entries, but time_of_flight has 2")
	check(b.EV42("s", encode.Pulse{ADC: &encode.ADC{Amplitude: []uint32{1}}}), "amplitude: has 1 entries")

	check(b.F144("s", -1, pair), "timestamp: -1 ns is not between")
	check(f144Member(0), "value: unknown type code 0")
	check(f144Member(21), "value: unknown type code 21")
	check(f142Strings(1000, strings.Repeat("x", 1000)), "value: the record's vectors overlap")
	check(f142Strings(1, append(make([]string, 5000), strings.Repeat("x", 5000))...), "value: 5001 strings of up to 5000 bytes")
	check(b.SE00("s", encode.Waveform{Times: []int64{1}, Values: pair}), "timestamps: has 1 entries for 2 values")
	check(b.SE00("s", encode.Waveform{Step: math.Inf(1), Values: pair}), "time_delta: +Inf ns")
	check(b.SE00("s", encode.Waveform{Time: math.MaxInt64 - 1, Step: 2, Values: pair}), "time_delta: 2 ns")

	check(frame(3), "data: has 8 bytes, but shape [3] of int32 takes 12")
	check(frame(1), "data: has 8 bytes, but shape [1] of int32 takes 4")
	check(frame(-1, -2), "dimensions: -1 is not between")
	check(frame(0, 1<<28, 1<<28, 1<<28), "dimensions: [0 268435456 268435456 268435456] is over the limit")
	check(frame(make([]int, 32)...), "dimensions: has 32 dimensions")
	variable := encode.Variable{Name: "a", Value: pair}
	check(b.DA00("s", 5, variable, variable), `data[1].name: "a" is also that of data[0]`)
	check(b.DA00("s", 5, encode.Variable{Value: pair}), "data[0].name: is empty")
	check(b.DA00("s", 5, slices.Repeat([]encode.Variable{variable}, 1025)...), "data: has 1025 entries")
	check(b.DA00("s", 5, encode.Variable{Name: "a", Value: encode.Array([]int32{1}, 2)}), "data[0].data: has 4 bytes")
	check(histogram([]int{0, 0}), "offset: has 2 entries for 1 dimensions")
	check(histogram([]int{1}, encode.Axis{Bins: 2}), "current_shape: the block ends at 3")
	check(histogram(nil, encode.Axis{Bins: 2, Edges: pair}), "bin_boundaries: has 2 entries for 2 bins")
	check(histogram(nil, encode.Axis{Bins: 1 << 30}), "dim_metadata: [1073741824] is over the limit")
	check(bytes.TrimRight(b.TDCT("name", []int64{5}), "me\x00"), "name: lies outside the record")
}

func TestEncodedFramesTakeTheDeclaredTypeAndShape(t *testing.T) {
	var b encode.Builder
	var m schemas.Message
	payload := []byte{1, 2, 3, 4, 5}
	context := schemas.Context{EncodedFrame: &schemas.Column{Type: ndarray.Uint16, Shape: []int{2, 3}}}
	decode := func(element ndarray.Type, shape ...int) error {
		return schemas.AD00.Decode(b.AD00("s", 5, ndarray.Array{Type: element, Shape: shape, Data: payload}), &m, context)
	}
	for element, shape := range map[ndarray.Type][]int{ndarray.Uint16: {2, 3}, ndarray.Uint8: {5}} {
		if err := decode(element, shape...); err != nil {
			t.Fatal(err)
		}
		if f := m.Fields[0]; !f.Encoded || f.Type != ndarray.Uint16 || !slices.Equal(f.Shape, []int{2, 3}) || !bytes.Equal(f.Data, payload) {
			t.Errorf("%s %v: got %+v", element, shape, f)
		}
	}
	for element, shape := range map[ndarray.Type][]int{ndarray.Uint16: {3, 2}, ndarray.Int16: {2, 3}} {
		if err := decode(element, shape...); err == nil || !strings.Contains(err.Error(), "declare uint16 [2 3]") {
			t.Errorf("%s %v: got %v; expected a mismatch with the declaration", element, shape, err)
		}
	}
}
