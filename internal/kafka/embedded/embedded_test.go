package embedded

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/kafka"
)

func TestLargeRecordsOnANewTopicAreKeptWithinRetention(t *testing.T) {
	const recordBytes = 3 << 20
	broker, err := start(2*recordBytes+1024, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer broker.Close()
	client, err := kafka.Config{Brokers: []string{broker.Addr}}.Client(kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	for range 5 {
		record := &kgo.Record{Topic: "new", Value: make([]byte, recordBytes), Timestamp: time.Unix(1, 0)}
		if err := client.ProduceSync(ctx, record).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	for broker.cluster.PartitionInfo("new", 0).LogStartOffset < 3 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	client.AddConsumeTopics("new")
	if records := client.PollFetches(ctx).Records(); len(records) == 0 || records[0].Offset != 3 || len(records[0].Value) != recordBytes {
		t.Errorf("got %d records, expected them from offset 3", len(records))
	}
}
