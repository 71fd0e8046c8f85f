package source

import (
	"testing"

	"nxwriter/internal/kafka"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
	"nxwriter/writer"
)

type discardingSink struct{ *memorySink }

func (discardingSink) Write(*schemas.Message, int, int) error { return nil }

// BenchmarkDeliver measures the routing, decoding and filtering of a record, without the Sink.
func BenchmarkDeliver(b *testing.B) {
	const recordCount, periodNs = 4096, second / 1000
	encodeEvents := func(eventCount int) func(int64) []byte {
		return func(offsetNs int64) []byte {
			values := make([]int32, eventCount)
			return new(encode.Builder).EV44("x", encode.Events{PulseTimes: []int64{startNs + offsetNs}, PulseStarts: []int32{0}, TimeOfFlight: values, PixelID: values})
		}
	}
	for _, load := range []struct {
		name, module string
		encodeRecord func(offsetNs int64) []byte
	}{
		{"f144", "f144", func(offsetNs int64) []byte { return encodeLog(offsetNs, 1) }},
		{"ev44 of 200 events", "ev44", encodeEvents(200)},
		{"ev44 of 12400 events", "ev44", encodeEvents(12_400)},
	} {
		b.Run(load.name, func(b *testing.B) {
			var records [][]byte
			for i := range int64(recordCount) {
				records = append(records, load.encodeRecord(i*periodNs))
			}
			sink := discardingSink{newFixture(nil, load.module).sink}
			var router *Router
			var decodedRecord Decoded
			b.SetBytes(int64(len(records[0])))
			b.ReportAllocs()
			for i := int64(0); b.Loop(); i = (i + 1) % recordCount {
				if i == 0 {
					router = NewRouter([]*Source{New(sink, testOptions)})
				}
				timeNs := startNs + i*periodNs
				router.Decode(kafka.Record{Value: records[i], Offset: i, Time: timeNs}, &decodedRecord)
				router.Deliver(&decodedRecord, &Delivery{Window: writer.Window{Start: startNs, Stop: stopNs}, KafkaTimeNs: timeNs, ArrivalNs: timeNs, FilteredUntilNs: FirstRead})
			}
		})
	}
}
