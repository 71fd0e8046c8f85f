package source

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
	"nxwriter/writer"
)

const (
	second  = int64(time.Second)
	day     = 86400 * second
	startNs = 20_000 * day
	stopNs  = startNs + 100*second
)

var testOptions = Options{LateDataWindow: 5 * time.Minute, TimeAfterStop: 10 * time.Second}

// row is a stored sample: its time relative to the start, and the first number of its first field.
type row struct {
	offsetNs int64
	value    float64
}

// memorySink keeps rows as they are written, without sorting or trimming them.
type memorySink struct {
	spec               *structure.Stream
	initialRows        []row
	rows, misdatedRows []row
	kafkaTimesNs       []int64 // of the misdated rows
	parts              map[string]*memorySink
	writeErr           error
}

func appendRows(rows []row, message *schemas.Message, first, end int) []row {
	for i := first; i < end; i++ {
		newRow := row{offsetNs: message.Times[i] - startNs}
		if len(message.Fields) > 0 {
			newRow.value = ndarray.Load(message.Fields[0].Type, getSampleData(message, &message.Fields[0], i)).Float64()
		}
		rows = append(rows, newRow)
	}
	return rows
}

func (s *memorySink) Path() string                                { return "/" + s.spec.Source }
func (s *memorySink) Spec() *structure.Stream                     { return s.spec }
func (s *memorySink) SetSchema(schema *schemas.Schema)            { s.spec = s.spec.As(schema) }
func (s *memorySink) HoldConstants(*schemas.Message, int64, bool) {}
func (s *memorySink) Latest() string                              { return "" }

func (s *memorySink) Part(name string) (Sink, error) {
	s.parts[name] = &memorySink{spec: s.spec}
	return s.parts[name], nil
}

func (s *memorySink) Write(message *schemas.Message, first, end int) error {
	if s.writeErr == nil {
		s.rows = appendRows(s.rows, message, first, end)
	}
	return s.writeErr
}

func (s *memorySink) WriteInitialValue(message *schemas.Message, index int) error {
	s.initialRows = appendRows(s.initialRows[:0], message, index, index+1)
	return nil
}

func (s *memorySink) WriteMisdated(message *schemas.Message, first, end int, kafkaTimeNs int64) error {
	s.misdatedRows, s.kafkaTimesNs = appendRows(s.misdatedRows, message, first, end), append(s.kafkaTimesNs, kafkaTimeNs-startNs)
	return nil
}

func (s *memorySink) Counts() writer.Counts {
	return writer.Counts{Rows: int64(len(s.initialRows) + len(s.rows)), Misdated: int64(len(s.misdatedRows))}
}

// fixture is a Router for the streams of source "x". sink is that of the first.
type fixture struct {
	*testing.T
	router        *Router
	sinks         []*memorySink
	sink          *memorySink
	window        writer.Window
	partition     int32
	nextOffset    int64
	decodedRecord Decoded
}

// newFixture takes the stream's module, and further members of its config.
func newFixture(t *testing.T, module string, config ...string) *fixture {
	const document = `{"children":[{"type":"group","name":"x","children":[{"module":%q,"config":{%s}}]}]}`
	parsedStructure := structure.Parse(fmt.Appendf(nil, document, module, strings.Join(append(config, `"topic":"t","source":"x"`), ",")))
	f := &fixture{T: t, window: writer.Window{Start: startNs, Stop: stopNs}}
	for _, spec := range parsedStructure.Root.Groups[0].Streams {
		f.sinks = append(f.sinks, &memorySink{spec: spec, parts: map[string]*memorySink{}})
	}
	f.sink, f.router = f.sinks[0], f.newRouter()
	return f
}

func (f *fixture) newRouter() *Router {
	var sources []*Source
	for _, sink := range f.sinks {
		sources = append(sources, New(sink, testOptions))
	}
	return NewRouter(sources)
}

// deliverRecord passes on a record that reached Kafka arrivalOffsetNs after the start.
func (f *fixture) deliverRecord(arrivalOffsetNs int64, value []byte) Result {
	f.nextOffset++
	return f.deliverAt(f.nextOffset-1, arrivalOffsetNs, value, FirstRead)
}

func (f *fixture) deliverAt(offset, arrivalOffsetNs int64, value []byte, filteredUntilNs int64) Result {
	arrivalNs := startNs + arrivalOffsetNs
	f.router.Decode(kafka.Record{Value: value, Offset: offset, Time: arrivalNs}, &f.decodedRecord)
	return f.router.Deliver(&f.decodedRecord, &Delivery{
		Window: f.window, Partition: f.partition, KafkaTimeNs: arrivalNs, ArrivalNs: arrivalNs, FilteredUntilNs: filteredUntilNs,
	})
}

// applySearch gives the first stream the records that a search found, and the others none.
func (f *fixture) applySearch(values ...[]byte) {
	results := make([]SearchResult, len(f.sinks))
	for _, value := range values {
		results[0].Records = append(results[0].Records, FoundRecord{kafka.Record{Value: value, Time: startNs - 1000*second}, f.sink.spec.Schema})
	}
	f.router.ApplySearch(results, startNs)
}

// restoreFromCheckpoint replaces the Sources by new ones that are restored from a checkpoint.
func (f *fixture) restoreFromCheckpoint() {
	data, err := EncodeStates(f.router.sources)
	if f.router = f.newRouter(); err == nil {
		err = RestoreStates(f.router.sources, data)
	}
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) finishJob() Summary {
	f.router.Flush()
	return Summarize(f.router.sources, f.window, func(string) int64 { return f.window.Stop }, true)
}

func (f *fixture) getStatus(nowOffsetNs int64) report.Stream {
	return f.router.sources[0].Report(f.window, startNs+nowOffsetNs)
}

func (f *fixture) assertRows(name string, actual []row, expected ...row) {
	f.Helper()
	if !slices.Equal(actual, expected) {
		f.Errorf("%s rows are %v; expected %v", name, actual, expected)
	}
}

func containsText(texts []string, part string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, part) })
}

const openStop = math.MaxInt64

// The encoders take times relative to the start.

func encodeLog(offsetNs int64, value float64) []byte {
	return bytes.Clone(new(encode.Builder).F144("x", startNs+offsetNs, encode.Scalar(value)))
}

// encodeWaveform returns samples whose values are their offsets.
func encodeWaveform(offsetsNs ...int64) []byte {
	waveform := encode.Waveform{Time: startNs, Values: encode.Array(offsetsNs)}
	for _, offsetNs := range offsetsNs {
		waveform.Times = append(waveform.Times, startNs+offsetNs)
	}
	return bytes.Clone(new(encode.Builder).SE00("x", waveform))
}

// encodePulses returns pulses with one event each.
func encodePulses(messageID int64, timeOfFlight int32, offsetsNs ...int64) []byte {
	events := encode.Events{MessageID: messageID}
	for i, offsetNs := range offsetsNs {
		events.PulseTimes, events.PulseStarts = append(events.PulseTimes, startNs+offsetNs), append(events.PulseStarts, int32(i))
		events.TimeOfFlight, events.PixelID = append(events.TimeOfFlight, timeOfFlight), append(events.PixelID, 1)
	}
	return bytes.Clone(new(encode.Builder).EV44("x", events))
}
