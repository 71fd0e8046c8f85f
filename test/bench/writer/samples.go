package main

import (
	"bytes"
	"math/rand/v2"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	arrowmemory "github.com/apache/arrow-go/v18/arrow/memory"

	"nxwriter/fbs/al00"
	"nxwriter/fbs/ep01"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

// noise is what messages take their values from, each at an offset of its own.
type noise struct {
	timesOfFlight, pixels []int32
	counts                []byte // a camera's, as uint16
}

const noiseLength = 1 << 21

var seededNoise = sync.OnceValue(func() (n noise) {
	random := rand.New(rand.NewPCG(1, 2))
	for range noiseLength {
		n.timesOfFlight, n.pixels = append(n.timesOfFlight, random.Int32N(71_000_000)), append(n.pixels, 1+random.Int32N(3_000_000))
		n.counts = append(n.counts, byte(100+4*random.NormFloat64()), 0)
	}
	return n
})

func sliceValues[T any](values []T, i, n int) []T { return values[i*(n+7919)%(len(values)-n):][:n] }

func toUnsigned(values []int32) []uint32 {
	out := make([]uint32, len(values))
	for i, v := range values {
		out[i] = uint32(v)
	}
	return out
}

// encodeSample makes a stream's message number i, valid until the builder's next.
func (f *feed) encodeSample(b *encode.Builder, i int, time int64) []byte {
	noise, n := seededNoise(), f.size
	value := ndarray.Scalar(f.dtype, ndarray.Int(int64(i%100)))
	switch f.schema {
	case schemas.EV44:
		return b.EV44(f.source, encode.Events{PulseTimes: []int64{time}, PulseStarts: []int32{0}, TimeOfFlight: sliceValues(noise.timesOfFlight, i, n), PixelID: sliceValues(noise.pixels, i, n)})
	case schemas.EV42:
		return b.EV42(f.source, encode.Pulse{Time: time, TimeOfFlight: toUnsigned(sliceValues(noise.timesOfFlight, i, n)), DetectorID: toUnsigned(sliceValues(noise.pixels, i, n))})
	case schemas.F144:
		return b.F144(f.source, time, value)
	case schemas.F142:
		return b.F142(f.source, time, value, 0, 0)
	case schemas.AL00:
		return b.AL00(f.source, time, al00.Severity(i%3), "limit reached")
	case schemas.EP01:
		return b.EP01(f.source, time, ep01.Status(i%4))
	case schemas.TDCT:
		return b.TDCT(f.source, makeSequence(time, n))
	case schemas.SE00:
		return b.SE00(f.source, encode.Waveform{Time: time, Step: 1, Values: encode.Array(sliceValues(noise.pixels, i, n))})
	case schemas.SENV:
		return b.SENV(f.source, encode.Waveform{Time: time, Step: 1, Values: encode.Array(sliceValues(noise.pixels, i, n))})
	case schemas.AD00:
		return b.AD00(f.source, time, noise.getFrame(i, n))
	case schemas.ADAR:
		return b.ADAr(f.source, time, noise.getFrame(i, n))
	case schemas.DA00:
		return b.DA00(f.source, time, encode.Variable{Name: "signal", Axes: []string{"x"}, Value: encode.Array(sliceValues(noise.pixels, i, n))})
	case schemas.HS00:
		return b.HS00(f.source, encode.Histogram{Time: time, Axes: []encode.Axis{{Bins: n}}, Data: encode.Array(toUnsigned(sliceValues(noise.pixels, i, n)))})
	case schemas.HS01:
		return b.HS01(f.source, encode.Histogram{Time: time, Axes: []encode.Axis{{Bins: n}}, Data: encode.Array(sliceValues(noise.pixels, i, n))})
	default:
		return arrowBatch(f.source, makeSequence(time, n), sliceValues(noise.pixels, i, n))
	}
}

func (n noise) getFrame(i, side int) ndarray.Array {
	return ndarray.Array{Type: ndarray.Uint16, Shape: []int{side, side}, Data: n.counts[i*7919%(noiseLength-side*side)*2:][:2*side*side]}
}

func makeSequence(from int64, n int) []int64 {
	times := make([]int64, n)
	for i := range times {
		times[i] = from + int64(i)
	}
	return times
}

func arrowBatch(source string, times []int64, values []int32) []byte {
	metadata := arrow.MetadataFrom(map[string]string{schemas.ArrowSourceKey: source})
	schema := arrow.NewSchema([]arrow.Field{{Name: "t", Type: arrow.FixedWidthTypes.Timestamp_ns}, {Name: "v", Type: arrow.PrimitiveTypes.Int32}}, &metadata)
	rows := array.NewRecordBuilder(arrowmemory.DefaultAllocator, schema)
	for _, t := range times {
		rows.Field(0).(*array.TimestampBuilder).Append(arrow.Timestamp(t))
	}
	rows.Field(1).(*array.Int32Builder).AppendValues(values, nil)
	var record bytes.Buffer
	stream := ipc.NewWriter(&record, ipc.WithSchema(schema))
	_ = stream.Write(rows.NewRecordBatch()) // a bytes.Buffer does not fail
	_ = stream.Close()
	return record.Bytes()
}
