package sim

import (
	"context"
	"encoding/json/v2"
	"maps"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/kafka"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

type node struct {
	Module   string
	Config   struct{ Topic, Source string }
	Children []node
}

type streamSchema struct {
	stream
	schema string
}

func (n node) collectSchemas(schemaSet map[streamSchema]bool) {
	if schema, ok := schemas.ByName(n.Module); ok {
		for _, s := range append([]*schemas.Schema{schema}, schema.Companions...) {
			schemaSet[streamSchema{stream{n.Config.Topic, n.Config.Source}, s.Name}] = true
		}
	}
	for _, child := range n.Children {
		child.collectSchemas(schemaSet)
	}
}

func decode(t *testing.T, record *kgo.Record) (streamSchema, schemas.Message) {
	t.Helper()
	id, _ := schemas.Identify(record.Value)
	schema := schemas.ByID(id)
	var m schemas.Message
	if err := schema.Decode(record.Value, &m, schemas.Context{}); err != nil {
		t.Fatal(err)
	}
	source, _ := schema.Source(record.Value)
	return streamSchema{stream{record.Topic, string(source)}, schema.Name}, m
}

func TestRunProducesExactlyTheStreamsOfTheStructure(t *testing.T) {
	var root node
	if err := json.Unmarshal(Structure(), &root, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	expected, actual := map[streamSchema]bool{}, map[streamSchema]bool{}
	root.collectSchemas(expected)

	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, Topics...))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics(Topics...))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	done := make(chan error)
	go func() { done <- Run(ctx, kafka.Config{Brokers: cluster.ListenAddrs()}, zerolog.Nop()) }()
	for len(actual) < len(expected) && ctx.Err() == nil {
		for _, record := range client.PollFetches(ctx).Records() {
			f, _ := decode(t, record)
			actual[f] = true
		}
	}
	cancel()
	if err := <-done; err != nil {
		t.Errorf("Run: %v", err)
	}
	if len(expected) == 0 || !maps.Equal(actual, expected) {
		t.Errorf("fed %v\nexpected %v", actual, expected)
	}
}

func TestEventsHitTheDetectorAndAlarmsClear(t *testing.T) {
	in, alarms := newInstrument(), 0
	for pulse := range 3 * pulseRate {
		for _, record := range in.generatePulse(time.Unix(1e9, 0).Add(time.Duration(pulse) * pulsePeriod)) {
			switch f, m := decode(t, record); f {
			case streamSchema{motors[0].stream, "al00"}:
				alarms++
			case streamSchema{detector, "ev44"}:
				pixels := ndarray.Array{Type: ndarray.Int32, Data: m.Fields[1].Data}
				for i := range m.Starts[1] {
					if pixel := pixels.At(i).Float64(); pixel < 1 || pixel > detectorSide*detectorSide {
						t.Fatalf("pixel %v is not a detector_number", pixel)
					}
				}
			}
		}
	}
	if alarms != 3 {
		t.Errorf("got %d alarm states; expected the first, a warning and its end", alarms)
	}
}
