package live

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/kafka"
	"nxwriter/internal/kafka/embedded"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFirstResultCoversWhatKafkaAlreadyHolds(t *testing.T) {
	broker, err := embedded.Start("logs", "out")
	requireNoError(t, err)
	defer broker.Close()
	o := newOptions("logs")
	o.Kafka, o.Window, o.With = kafka.Config{Brokers: []string{broker.Addr}}, time.Hour, "down"
	client, err := o.Kafka.Client(kgo.DefaultProduceTopic("logs"), kgo.ConsumeTopics("out"))
	requireNoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	var builder encode.Builder
	startNs := time.Now().Add(-time.Minute).UnixNano()
	for i, value := range []float64{1, 5, 2, 8} {
		for source, sign := range map[string]float64{"up": 1, "down": -1, "flat": 0} {
			record := builder.F144(source, startNs+int64(i)*second, encode.Scalar(sign*value))
			requireNoError(t, client.ProduceSync(ctx, &kgo.Record{Value: slices.Clone(record)}).FirstErr())
		}
	}
	runErrors := make(chan error)
	go func() { runErrors <- Run(ctx, o) }()
	fetches := client.PollRecords(ctx, 1)
	cancel()
	requireNoError(t, <-runErrors)
	requireNoError(t, fetches.Err())

	var result schemas.Message
	requireNoError(t, schemas.DA00.Decode(fetches.Records()[0].Value, &result, schemas.Context{}))
	data := map[string][]byte{}
	for _, field := range result.Fields {
		data[string(field.Name)] = field.Data
	}
	r, samples := ndarray.Load(ndarray.Float64, data["correlation"]).Float64(), ndarray.Load(ndarray.Int32, data["first_samples"])
	names := strings.ReplaceAll(string(data["first_name"])+" "+string(data["second_name"]), "\x00", "")
	if !(math.Abs(r+1) < 1e-12) || names != "down up" || samples != ndarray.Int(4) {
		t.Errorf("got %v for %q from %v samples, expected -1 for down and up from 4", r, names, samples)
	}
}
