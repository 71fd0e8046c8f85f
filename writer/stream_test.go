package writer

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

// singleStream is a file with the one stream /x.
type singleStream struct {
	*StreamWriter
	t          testing.TB
	closedFile *hdf5.File
}

func newSingleStream(t testing.TB, module, config string) *singleStream {
	s := &singleStream{t: t}
	handle, err := os.Create(filepath.Join(t.TempDir(), "x.nxs"))
	s.check(err)
	const document = `{"children":[{"type":"group","name":"x","children":[{"module":%q,"config":{%s"topic":"t","source":"x"}}]}]}`
	file, err := Create(handle, structure.Parse(fmt.Appendf(nil, document, module, config)), Window{1, math.MaxInt64}, Options{Memory: func() int { return 1 << 20 }, JournalPath: handle.Name() + ".journal"})
	s.check(err)
	s.StreamWriter = file.Streams()[0]
	return s
}

func (s *singleStream) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *singleStream) decode(record []byte) *schemas.Message {
	var m schemas.Message
	s.check(s.spec.Schema.Decode(record, &m, s.spec.DecodeContext(0)))
	return &m
}

func (s *singleStream) writeRecord(record []byte) error {
	m := s.decode(record)
	return s.Write(m, 0, len(m.Times))
}

func (s *singleStream) closeAt(stop int64) {
	s.check(s.file.Finish(Window{1, stop}))
	s.check(s.file.Close([]byte("{}"), time.Now()))
	var err error
	s.closedFile, err = hdf5.Open(s.file.handle.Name(), hdf5.Read)
	s.check(err)
	s.t.Cleanup(func() { s.closedFile.Close() })
}

// readPath returns an array without a Type if the closed file lacks the dataset.
func (s *singleStream) readPath(datasetPath string) (value ndarray.Array) {
	if s.closedFile.Has(datasetPath) {
		s.check(closeAfter(s.closedFile.Open(datasetPath))(func(o hdf5.Object) (err error) { value, err = o.Value(); return err }))
	}
	return value
}

func (s *singleStream) readDataset(name string) ndarray.Array { return s.readPath("/x/" + name) }

func encodePulse(time int64, pixels ...int32) []byte {
	return new(encode.Builder).EV44("x", encode.Events{PulseTimes: []int64{time}, PulseStarts: []int32{0}, TimeOfFlight: pixels, PixelID: pixels})
}

func TestEventIndexGoesPast32Bits(t *testing.T) {
	const many = 1 << 32
	s := newSingleStream(t, "ev44", "")
	s.check(s.writeRecord(encodePulse(1, 0)))
	s.check(s.file.Flush())
	// The first pulse gets its other events as a hole in the file.
	for _, f := range s.layout.samples().fields {
		f.withDataset("resize", func() error { return f.Resize(many) })
		f.rowCount, f.storedRows, s.layout.samples().fieldRowCount = many, many, many
	}
	for _, record := range [][]byte{encodePulse(2, 1), encodePulse(4, 5, 6), encodePulse(9, 9), encodePulse(3, 2, 3, 4), encodePulse(5, 7)} {
		s.check(s.writeRecord(record))
	}
	s.closeAt(8)

	if actual, expected := s.readDataset("event_index"), encode.Array([]int64{0, many, many + 1, many + 4, many + 6}); !actual.Equal(expected) {
		t.Errorf("event_index is %v; expected %v", actual, expected)
	}
	s.check(closeAfter(s.closedFile.Open("x/event_id"))(func(o hdf5.Object) error {
		series, rows, err := o.AsExtendibleDataset()
		expected := encode.Array([]int32{1, 2, 3, 4, 5, 6, 7}).Data
		actual := make([]byte, len(expected))
		if s.check(series.Read(many, actual)); rows != many+7 || !slices.Equal(actual, expected) {
			t.Errorf("%d events, which end in %v", rows, actual)
		}
		return err
	}))
}

func TestEventsWithoutIDsKeepTheOthersAligned(t *testing.T) {
	s := newSingleStream(t, "ev44", "")
	s.check(s.writeRecord(new(encode.Builder).EV44("x", encode.Events{PulseTimes: []int64{2}, PulseStarts: []int32{0}, TimeOfFlight: []int32{7, 8}})))
	s.check(s.writeRecord(encodePulse(1, 5)))
	s.closeAt(9)

	if actual := s.readDataset("event_id"); !actual.Equal(encode.Array([]int32{5, 0, 0})) || len(s.file.Warnings()) != 1 {
		t.Errorf("actual %v and %q", actual, s.file.Warnings())
	}
}

func TestEqualSamplesThatShareTheirPacketsTimeAreKept(t *testing.T) {
	s := newSingleStream(t, "se00", "")
	for _, time := range []int64{5, 3} {
		s.check(s.writeRecord(new(encode.Builder).SE00("x", encode.Waveform{Time: time, Values: encode.Array([]int64{time, time, 0})})))
	}
	s.closeAt(9)

	if actual := s.readDataset("value"); !actual.Equal(encode.Array([]int64{3, 3, 0, 5, 5, 0})) {
		t.Errorf("actual %v", actual)
	}
}
