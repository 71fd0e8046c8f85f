package live

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/encode"
)

func newOptions(topics ...string) Options {
	return Options{
		Topics: topics, Match: regexp.MustCompile(""), Window: time.Minute, Every: time.Second, AllowedLateness: 2 * time.Second,
		Top: 2, OutputTopic: "out", Name: "correlation", NameBytes: 4,
	}
}

func TestSchedule(t *testing.T) {
	s := newSchedule(time.UnixMilli(100_500), time.Second, 2*time.Second)
	for _, step := range []struct {
		nowMs, nextEndMs, skippedCount int64
		timeUntilDue                   time.Duration
	}{
		{nowMs: 100_500, nextEndMs: 98_000, timeUntilDue: -500 * time.Millisecond},
		{nowMs: 100_600, nextEndMs: 99_000, timeUntilDue: 400 * time.Millisecond},
		{nowMs: 132_999, nextEndMs: 100_000, timeUntilDue: -30_999 * time.Millisecond},
		{nowMs: 134_000, nextEndMs: 132_000, skippedCount: 31},
	} {
		now := time.UnixMilli(step.nowMs)
		if skipped := s.skipBacklog(now); skipped != step.skippedCount || s.nextEndNs != step.nextEndMs*1e6 || s.timeUntilDue(now) != step.timeUntilDue {
			t.Errorf("skipped %d, next end %d, due in %v; expected %+v", skipped, s.nextEndNs, s.timeUntilDue(now), step)
		}
		s.advanceWindow()
	}
}

const second = int64(time.Second)

func encodeF144(source string, seconds int64, value ndarray.Array) []byte {
	return new(encode.Builder).F144(source, seconds*second, value)
}

func decodeValues(d *decoder, topic string, values ...[]byte) []kernel.Tick {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: value})
	}
	return d.decodeRecords(records, tickBounds{windowStartNs: 40 * second, computedEndNs: 50 * second, maxTimeNs: 160 * second})
}

func TestRecordsAreFilteredIntoTicks(t *testing.T) {
	o := newOptions("logs")
	o.Match, o.With = regexp.MustCompile("^t"), "named"
	d, one := newDecoder(&o), encode.Scalar(1.0)
	actual := decodeValues(d, "logs",
		encodeF144("t1", 90, encode.Scalar(int16(-3))),
		encodeF144("t1", 90, encode.Scalar(int16(-3))), // a duplicate
		encodeF144("t1", 40, one),                      // late
		encodeF144("named", 50, one),                   // late, though inside the next window
		encodeF144("t1", 161, one),                     // ahead of the clock
		encodeF144("t1", 90, one)[:12],                 // malformed
		encodeF144("t2", 91, encode.Array([]float32{2.5})),
		encodeF144("t3", 91, encode.Array([]float32{1, 2})),
		encodeF144("unmatched", 92, one),
		encodeF144("named", 93, one),
		new(encode.Builder).TDCT("t4", []int64{1}),
		nil,
	)
	expected := []kernel.Tick{{Stream: 1, TimeNs: 90 * second, Value: -3}, {Stream: 2, TimeNs: 91 * second, Value: 2.5}, {TimeNs: 93 * second, Value: 1}}
	if !slices.Equal(actual, expected) || !slices.Equal(d.names, []string{"named", "t1", "t2"}) {
		t.Errorf("got %v of %q, expected %v", actual, d.names, expected)
	}
	if drops := d.takeDropCounts(); drops != (dropCounts{late: 2, skipped: 2, lastLateSource: "named"}) {
		t.Errorf("dropped %+v", drops)
	}
	d.resetDuplicateDetection()
	if ticks := decodeValues(d, "logs", encodeF144("named", 93, one)); len(ticks) != 1 {
		t.Error("a sample of a new session was dropped as a duplicate")
	}
}

func TestTopicWithoutScalarLogsIsReportedOnce(t *testing.T) {
	var logOutput strings.Builder
	o := newOptions("empty", "mixed", "other")
	o.Log, o.NameBytes = zerolog.New(&logOutput), MaxNameBytes
	d, timestamps := newDecoder(&o), new(encode.Builder).TDCT("t", []int64{1})
	decodeValues(d, "mixed", timestamps, encodeF144("x", 90, encode.Scalar(1.0)))
	for range 2 {
		decodeValues(d, "mixed", timestamps)
		decodeValues(d, "other", timestamps)
		d.warnAboutMissingLogs()
	}
	if actual := logOutput.String(); strings.Count(actual, "\n") != 1 || !strings.Contains(actual, `"topic":"other"`) {
		t.Errorf("logged %q", actual)
	}
}

func TestOneSourceOnTwoTopicsIsTwoStreams(t *testing.T) {
	o := newOptions("a", "b")
	d := newDecoder(&o)
	for _, topic := range o.Topics {
		decodeValues(d, topic, encodeF144("x", 90, encode.Scalar(1.0)))
	}
	if expected := []string{"a/x", "b/x"}; !slices.Equal(d.names, expected) {
		t.Errorf("got %q, expected %q", d.names, expected)
	}
}

func TestSourcesPastTheLimitAreCounted(t *testing.T) {
	o := newOptions("logs")
	d := newDecoder(&o)
	for index := range kernel.MaxStreams {
		d.registerStream(fmt.Sprint(index))
	}
	ticks := decodeValues(d, "logs", encodeF144("new", 90, encode.Scalar(1.0)), encodeF144("7", 90, encode.Scalar(1.0)))
	if len(ticks) != 1 || ticks[0].Stream != 7 || d.drops.skipped != 1 {
		t.Errorf("got %v, and dropped %+v", ticks, d.drops)
	}
}

func TestShortRankingKeepsItsShape(t *testing.T) {
	o := newOptions("logs")
	variables := (&publisher{options: &o}).encodePairs([]kernel.Pair{{Second: 1, Correlation: 0.5}}, []string{"ab", "xyzå"})
	if r := variables[0].Value; r.At(0).Float64() != 0.5 || !math.IsNaN(r.At(1).Float64()) {
		t.Errorf("correlations %v and %v", r.At(0), r.At(1))
	}
	for i, expected := range []string{"ab\x00\x00\x00\x00\x00\x00", "xyz\x00\x00\x00\x00\x00"} { // no partial UTF-8 sequence
		if actual := variables[1+i].Value; !bytes.Equal(actual.Data, []byte(expected)) || !slices.Equal(actual.Shape, []int{2, 4}) {
			t.Errorf("names %q of shape %v, expected %q", actual.Data, actual.Shape, expected)
		}
	}
}

func TestLargestResultsFitABatch(t *testing.T) {
	o := newOptions("logs")
	o.Top, o.Matrix, o.NameBytes = MaxTop, make([]string, MaxMatrix), MaxNameBytes
	p := publisher{options: &o}
	full := kernel.Result{SampleCounts: make([]int, MaxMatrix), Matrix: make([]float64, MaxMatrix*MaxMatrix)}
	for _, variables := range [][]encode.Variable{p.encodeFindings(nil, nil), p.encodeMatrix(full)} {
		if size := len(new(encode.Builder).DA00("source", 1, variables...)); size > maxBatchBytes*9/10 {
			t.Errorf("a result of %d bytes", size)
		}
	}
}

func TestInvalidOptionsAreRejected(t *testing.T) {
	for expected, invalidate := range map[string]func(*Options){
		"--topic is required": func(o *Options) { o.Topics = nil },
		"--every is 0s":       func(o *Options) { o.Every = 0 },
		"--top is 501":        func(o *Options) { o.Top = 501 },
		"TOPIC/SOURCE":        func(o *Options) { o.Topics, o.Matrix = []string{"a", "b"}, []string{"a/x", "y"} },
	} {
		o := newOptions("logs")
		invalidate(&o)
		if err := Run(t.Context(), o); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}
