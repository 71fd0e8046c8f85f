package discover

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/kafka"
	"nxwriter/internal/kafka/embedded"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas/encode"
	"nxwriter/writer/codec"
)

func TestSampleTopics(t *testing.T) {
	broker, err := embedded.Start("motion", "empty")
	if err != nil {
		t.Fatal(err)
	}
	defer broker.Close()
	cluster := kafka.Config{Brokers: []string{broker.Addr}}
	var builder encode.Builder
	var records []*kgo.Record
	add := func(value []byte) {
		records = append(records, &kgo.Record{Topic: "motion", Value: bytes.Clone(value), Timestamp: time.UnixMilli(1e12 + 100*int64(len(records)))})
	}
	add(builder.F144("slow", 1, encode.Array([]int32{1, 2, 3}, 3)))
	add([]byte(`{"not": "data"}`))
	add(builder.F144("cut", 1, encode.Scalar(1.0))[:20])
	for _, id := range []string{"mo01", "x5f2"} {
		record := builder.F144("other", 1, encode.Scalar(1.0))
		copy(record[4:], id)
		add(record)
	}
	for range 1000 {
		add(builder.F144("fast", 1, encode.Scalar(1.5)))
	}
	producer, _ := cluster.Client()
	defer producer.Close()
	if err := producer.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}

	topics, err := SampleTopics(t.Context(), cluster, Limits{1 << 20, time.Minute})
	expected := []Topic{
		{Name: "empty", Partitions: 1, Whole: true, Sources: []Source{}},
		{Name: "motion", Partitions: 1, Whole: true, Sampled: 1005, Other: 3, UnknownSchemas: map[string]int64{"mo01": 1}, Malformed: 1, Sources: []Source{
			{Name: "fast", Schema: "f144", Type: "float64", Messages: 1000, MessagesPerSecond: 10, BytesPerSecond: 10 * float64(len(records[5].Value)), Latest: 1e12 + 100_400},
			{Name: "slow", Schema: "f144", Type: "int32[3]", Messages: 1, Latest: 1e12},
		}},
	}
	if err != nil || !reflect.DeepEqual(topics, expected) {
		t.Errorf("got %+v, %v\nexpected %+v", topics, err, expected)
	}

	topics, err = SampleTopics(t.Context(), cluster, Limits{10_000, time.Minute}, "motion", "motoin")
	if err != nil || topics[0].Whole || topics[0].Sampled > 100 || len(topics[0].Sources) != 1 || !topics[1].Missing {
		t.Errorf("a small sample and a mistyped topic gave %+v, %v", topics, err)
	}
}

func TestStructureHasEachSourceOnce(t *testing.T) {
	document, warnings := Structure([]Topic{{Name: "idle"}, {Name: "t", Sources: []Source{
		{Name: "", Schema: "f144"}, {Name: "..", Schema: "ev44"},
		{Name: "a/b", Schema: "al00"}, {Name: "a/b", Schema: "f144"}, {Name: "a:b", Schema: "f144"},
		{Name: "lone", Schema: "ep01"}, {Name: "温度", Schema: "se00"},
	}}})
	s := structure.Parse(document)
	var actual []string
	for at, stream := range s.Streams() {
		if !stream.Companion {
			actual = append(actual, at[len("/entry/instrument/t/"):]+" "+stream.Source+" "+stream.Schema.Name)
		}
	}
	if expected := []string{"__ .. ev44", "a_b a/b f144", "a_b_2 a:b f144", "lone lone ep01", "温度 温度 se00"}; !slices.Equal(actual, expected) || len(warnings) != 1 {
		t.Errorf("got %q, %q; expected %q and a warning", actual, warnings, expected)
	}
	for _, problem := range s.Problems {
		if problem.Severity > structure.Advice {
			t.Error(problem)
		}
	}
}

func TestEncodedFramesAreDiscovered(t *testing.T) {
	payload := codec.ByName("bslz4").Encode(nil, make([]byte, 2*20*30), 2)
	s := sample{Topic: Topic{Name: "camera"}, counters: map[sourceKey]*sourceCounters{}}
	for _, data := range [][]byte{payload, payload[:len(payload)-1]} {
		s.addRecord(0, kafka.Record{Value: new(encode.Builder).AD00("x", 1, ndarray.Array{Type: ndarray.Uint16, Shape: []int{20, 30}, Data: data})})
	}
	topic := s.summarize()
	if topic.Malformed != 1 || len(topic.Sources) != 1 || topic.Sources[0].Type != "uint16[20×30]" {
		t.Fatalf("got %+v", topic)
	}
	document, _ := Structure([]Topic{topic})
	streams := structure.Parse(document).Root.Groups[0].Groups[0].Groups[0].Groups[0].Streams
	if len(streams) != 1 || streams[0].FrameEncoding != structure.BSLZ4 || !slices.Equal(streams[0].Columns[0].Shape, []int{20, 30}) {
		t.Errorf("got %s", document)
	}
}
