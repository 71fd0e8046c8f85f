package writer

import (
	"maps"
	"os"
	"slices"
	"testing"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

// recordEncoders has a record of each layout, whose values are derived from its time.
var recordEncoders = map[string]func(timeNs int64) []byte{
	"f144": func(timeNs int64) []byte { return new(encode.Builder).F144("x", timeNs, encode.Scalar(timeNs)) },
	"al00": func(timeNs int64) []byte { return new(encode.Builder).AL00("x", timeNs, 1, "high") },
	"ev44": func(timeNs int64) []byte { return encodePulse(timeNs, int32(timeNs/second)) },
	"ad00": func(timeNs int64) []byte {
		attributes := []ndarray.Attribute{{Name: "Exposure", Value: encode.Scalar(0.5)}, {Name: "Mode", Value: ndarray.String("on")}}
		return new(encode.Builder).Frame("x", encode.Frame{Time: timeNs, Value: encode.Array([]int64{timeNs, 0}, 1, 2), Attributes: attributes})
	},
	"da00": func(timeNs int64) []byte { return encodeWithEdges(timeNs/second, "us", 0, 1) },
	"hs01": func(timeNs int64) []byte { return encodeHistogram(timeNs/second, "us", 0, 1) },
}

func TestWritingAllocatesNothing(t *testing.T) {
	for module, encodeRecord := range recordEncoders {
		s := newSingleStream(t, module, "")
		m := s.decode(encodeRecord(second))
		if count := testing.AllocsPerRun(1000, func() { m.Times[0]++; _ = s.Write(m, 0, 1) }); count > 0 || s.Counts().Rows != 1001 {
			t.Errorf("%s: %v allocations for each of %d messages", module, count, s.Counts().Rows)
		}
		s.check(s.file.Suspend())
	}
}

func TestMisdatedSamplesAreKeptInTheirLayout(t *testing.T) {
	for module, encodeRecord := range recordEncoders {
		s := newSingleStream(t, module, "")
		for _, sample := range []struct{ seconds, kafkaSeconds int64 }{{50, 3}, {50, 3}, {70, 2}, {5, 4}, {60, 10}} {
			s.check(s.WriteMisdated(s.decode(encodeRecord(sample.seconds*second)), 0, 1, sample.kafkaSeconds*second))
			s.resume(module, "")
		}
		s.closeAt(9 * second)
		readMisdated := func(name string) []byte { return s.readPath("/nxwriter_misdated/x/" + name).Data }
		if !slices.Equal(readMisdated(s.spec.Schema.TimeName), encodeInt64(70*second, 50*second, 50*second)) ||
			!slices.Equal(readMisdated("kafka_timestamp"), encodeInt64(2*second, 3*second, 3*second)) {
			t.Errorf("%s: the misdated times differ", module)
		}
		if counts := s.Counts(); counts.Misdated != 3 || counts.Rows != 0 {
			t.Errorf("%s: the counts are %+v", module, counts)
		}
		if module == "ev44" && !s.readPath("/nxwriter_misdated/x/event_id").Equal(encode.Array([]int32{70, 50, 50})) {
			t.Error("the misdated events differ")
		}
	}
}

func TestNoGroupRemainsWithoutMisdatedSamples(t *testing.T) {
	s := newSingleStream(t, "f144", "")
	s.check(s.WriteMisdated(s.decode(recordEncoders["f144"](5)), 0, 1, 2))
	s.closeAt(9)
	if s.closedFile.Has("/nxwriter_misdated") || s.Counts().Misdated != 0 {
		t.Errorf("the group remains, with the counts %+v", s.Counts())
	}
}

func TestPaddingTakesLittleSpace(t *testing.T) {
	const scalarCount, arrayLength = 20_000, 500
	scalar, array := newField("value", encode.Scalar(0.0)), newField("value", encode.Array(slices.Repeat([]float64{7}, arrayLength)))
	for _, arrayRow := range []int{0, scalarCount} {
		s := newSingleStream(t, "f144", "")
		for row := range scalarCount + 1 {
			scalar.Data = encode.Scalar(float64(row) / 3).Data
			s.writeFields(int64(row+1), map[bool]schemas.Field{false: scalar, true: array}[row == arrayRow])
		}
		s.closeAt(1e9)
		info, err := os.Stat(s.file.handle.Name())
		s.check(err)
		value := s.readDataset("value")
		if info.Size() > 6<<20 || value.At(arrayRow*arrayLength+arrayLength-1).Float64() != 7 || value.At(300*arrayLength).Float64() != 100 {
			t.Errorf("array in row %d: the file has %d bytes, and the shape %v", arrayRow, info.Size(), value.Shape)
		}
	}
}

func TestFramesTakeTheTypeThatHoldsTheFirstMessage(t *testing.T) {
	for _, test := range []struct {
		dtype    string
		frame    ndarray.Array
		expected ndarray.Type
	}{
		{"int16", encode.Array([]uint16{1}), ndarray.Uint16},
		{"uint32", encode.Array([]int8{1}), ndarray.Int8},
		{"float", encode.Array([]int32{1}), ndarray.Int32},
		{"int64", encode.Array([]float32{1}), ndarray.Float32},
		{"int32", encode.Array([]uint16{1}), ndarray.Int32},
		{"double", encode.Array([]uint32{1}), ndarray.Float64},
	} {
		for _, shape := range []string{"", `"array_size":[1],`} {
			s := newSingleStream(t, "ad00", shape+`"dtype":"`+test.dtype+`",`)
			s.check(s.writeRecord(new(encode.Builder).AD00("x", 1, test.frame)))
			s.closeAt(9)
			if actual := s.readDataset("value"); actual.Type != test.expected || actual.At(0).Float64() != 1 {
				t.Errorf("dtype %s %s: stored %v; expected the type %v", test.dtype, shape, actual, test.expected)
			}
		}
	}
}

func TestStreamStatesOfAnotherVersionAreRefused(t *testing.T) {
	s := newSingleStream(t, "f144", "")
	defer func() { s.check(s.file.Suspend()) }()
	for _, states := range []string{
		`{"version":2}`, `{"version":1,"streams":{"9":{}}}`, `{"version":1,"streams":{"0":{"path":"/y","module":"f144"}}}`,
	} {
		if s.file.restoreStreamStates([]byte(states)) == nil {
			t.Errorf("%s was accepted", states)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	for _, module := range slices.Sorted(maps.Keys(recordEncoders)) {
		b.Run(module, func(b *testing.B) {
			s := newSingleStream(b, module, "")
			m := s.decode(recordEncoders[module](second))
			b.ReportAllocs()
			for b.Loop() {
				m.Times[0]++
				if err := s.Write(m, 0, 1); err != nil {
					b.Fatal(err)
				}
			}
			s.check(s.file.Suspend())
		})
	}
}
