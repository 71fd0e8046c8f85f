package reporter_test

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/config"
	"nxwriter/internal/protocol/ess"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/protocol/reporter"
)

// topic takes reports of both protocols, so that their order shows.
const topic, maxRecordBytes = "reports", 20_000

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newReporter returns a Reporter that sends nothing until deliver is called, which returns the records.
func newReporter(t *testing.T) (r *reporter.Reporter, deliver func(count int) []*kgo.Record) {
	cluster := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, topic),
		kfake.BrokerConfigs(map[string]string{"message.max.bytes": fmt.Sprint(maxRecordBytes)})))
	t.Cleanup(cluster.Close)
	s := config.Serve{CommandTopic: topic, StatusTopic: topic}
	s.UseBroker(cluster.ListenAddrs()[0])
	r = must(reporter.New(s, "me", zerolog.Nop()))
	return r, func(count int) (records []*kgo.Record) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		var goroutines sync.WaitGroup
		goroutines.Go(func() { r.Run(ctx) })
		defer goroutines.Wait()
		defer cancel()
		r.Flush(time.Minute)
		client := must(s.Kafka.Client(kgo.ConsumeTopics(topic)))
		defer client.Close()
		for len(records) < count && ctx.Err() == nil {
			records = append(records, client.PollFetches(ctx).Records()...)
		}
		if len(records) != count {
			t.Fatalf("got %d records; expected %d", len(records), count)
		}
		return records
	}
}

func decodeRecord[T any](t *testing.T, record *kgo.Record) (value T) {
	t.Helper()
	if err := json.Unmarshal(record.Value, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestEchoPrecedesBothAnswers(t *testing.T) {
	r, deliver := newReporter(t)
	answer := report.Answer{Cmd: "start", JobID: "job", OK: true, Code: 201, Message: "started", Warnings: []string{"a", "b"}}
	r.SendReply(report.Reply{Answer: answer, ESSTopic: topic, StopNs: 7e6}, []byte("pl72"), 0, nil)

	records := deliver(3)

	if echo := records[0]; string(echo.Value) != "pl72" || len(echo.Headers) != 1 || echo.Headers[0].Key != ess.EchoHeader {
		t.Errorf("the echo is %q with headers %v", echo.Value, echo.Headers)
	}
	expected := ess.Answer{
		ServiceID: "me", JobID: "job", Action: ess.StartJob, Outcome: ess.Success, StatusCode: 201, StopTime: 7, Message: "started\nWarnings: a; b",
	}
	if actual := must(ess.DecodeAnswer(records[1].Value)); actual != expected {
		t.Errorf("got %+v; expected %+v", actual, expected)
	}
	if actual := decodeRecord[report.Answer](t, records[2]); actual.Type != report.TypeAnswer || !slices.Equal(actual.Warnings, answer.Warnings) {
		t.Errorf("got %+v", actual)
	}
}

func TestOnlyTheLatestStatusWaitsAndKeepsItsOrder(t *testing.T) {
	r, deliver := newReporter(t)
	r.SendStatus(report.Status{}, []ess.Heartbeat{{JobID: "job"}})
	r.SendWrdn(report.Finished{JobID: "job", Message: "disk full"}, topic, 0, nil)
	r.SendStatus(report.Status{}, nil)

	records := deliver(3)

	expected := ess.Finished{ServiceID: "me", JobID: "job", ErrorEncountered: true, Metadata: "{}", Message: "disk full"}
	if actual := must(ess.DecodeFinished(records[0].Value)); actual != expected {
		t.Errorf("got %+v; expected %+v", actual, expected)
	}
	if state := must(ess.DecodeStatus(records[1].Value)).StatusJSON; !strings.Contains(state, `"state":"idle","job_id":""`) {
		t.Errorf("the heartbeat says %s", state)
	}
}

func TestRefusedReportsAreShortenedOrSkippedWithoutBlockingOthers(t *testing.T) {
	r, deliver := newReporter(t)
	random, streams := rand.New(rand.NewPCG(1, 2)), make([]report.Stream, maxRecordBytes/4)
	for i := range streams {
		streams[i].Source = fmt.Sprint(random.Uint64()) // compression must not make it fit
	}
	r.SendWrdn(report.Finished{JobID: "lost"}, "absent", 0, nil)
	r.SendStatus(report.Status{Jobs: []report.Job{{JobID: "job", Streams: streams}}}, nil)
	r.SendFinished(report.Finished{JobID: "job", OK: true, Streams: streams}, nil)

	records := deliver(3)[1:] // after the idle x5f2

	if job := decodeRecord[report.Status](t, records[0]).Jobs[0]; len(job.Streams) != 0 || len(job.Warnings) != 1 {
		t.Errorf("the status lists %d streams and warns %q", len(job.Streams), job.Warnings)
	}
	if f := decodeRecord[report.Finished](t, records[1]); !f.OK || len(f.Streams) != 0 || len(f.Warnings) != 1 {
		t.Errorf("the report has ok = %v, lists %d streams and warns %q", f.OK, len(f.Streams), f.Warnings)
	}
}
