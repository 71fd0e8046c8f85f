package ingest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"nxwriter/internal/ingest"
	"nxwriter/internal/ingest/device"
	"nxwriter/internal/ingest/table"
	"nxwriter/internal/kafka"
	"nxwriter/schemas"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startDevice returns options for a device that prints text and disconnects.
func startDevice(t *testing.T, text string) ingest.Options {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, text)
			_ = conn.Close()
		}
	}()
	o := ingest.DefaultOptions()
	o.DeviceAddress, o.Once, o.Topic, o.Source, o.BufferBytes = listener.Addr().String(), true, "data", "probe", 4<<10
	return o
}

func startKafka(t *testing.T, partitions int32, options ...kfake.Opt) ingest.Kafka {
	cluster := must(kfake.NewCluster(append(options, kfake.NumBrokers(1), kfake.SeedTopics(partitions, "data", "dead"))...))
	t.Cleanup(cluster.Close)
	return ingest.Kafka{Config: kafka.Config{Brokers: cluster.ListenAddrs()}}
}

func consumeRecords(t *testing.T, broker ingest.Kafka, topic string, count int64) (records []*kgo.Record) {
	t.Helper()
	client := must(broker.Config.Client(kgo.ConsumeTopics(topic)))
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for int64(len(records)) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

func formatRows(t *testing.T, record *kgo.Record) []string {
	t.Helper()
	reader := must(ipc.NewReader(bytes.NewReader(record.Value)))
	var text strings.Builder
	for reader.Next() {
		if err := array.RecordToJSON(reader.RecordBatch(), &text); err != nil {
			t.Fatal(err)
		}
	}
	return strings.Fields(text.String())
}

// The schema changes twice and a key gains variants, far apart in the
// stream: only the order of the lines may decide.
func TestParallelWorkersKeepOrderAndLimits(t *testing.T) {
	var text strings.Builder
	var expected []string
	for i := range 6000 {
		x, late := fmt.Sprint(i), ""
		if i >= 2000 {
			x += ".5"
		}
		if i >= 4000 {
			late = `,"z":true`
		}
		members := fmt.Sprintf(`"v":[%s0],"x":%s%s}`, strings.Repeat("7,", i%9), x, late)
		fmt.Fprintf(&text, "{%s\r\n", members)
		if i > 4000 {
			members = strings.Replace(members, `"z":true`, `"z":null,"z_bool":true`, 1)
		}
		expected = append(expected, fmt.Sprintf(`{"n":%d,%s`, len(expected), members))
		if i >= 4000 && i%20 == 0 {
			text.WriteString("\n{\"z\":1}\n{\"z\":[1,true}\n")
			expected = append(expected, fmt.Sprintf(`{"n":%d,"v":null,"x":null,"z":1,"z_bool":null}`, len(expected)))
		}
	}
	for _, limits := range []struct{ rows, bytes int }{{37, 1e6}, {0, 4000}} {
		broker, o := startKafka(t, 3), startDevice(t, strings.TrimSpace(text.String()))
		o.WorkerCount, o.SequenceColumn, o.MaxRows, o.MaxBytes = 5, "n", limits.rows, int64(limits.bytes)
		totals := must(ingest.Run(t.Context(), o, broker))
		var actual []string
		for _, record := range consumeRecords(t, broker, "data", totals.AcknowledgedMessages) {
			rows := formatRows(t, record)
			if actual = append(actual, rows...); len(record.Value) > limits.bytes || limits.rows > 0 && len(rows) > limits.rows {
				t.Fatalf("a message has %d rows in %d bytes; the limits are %v", len(rows), len(record.Value), limits)
			}
		}
		if !slices.Equal(actual, expected) || totals.AcknowledgedRows != 6100 || totals.RefusedLines != 100 {
			t.Errorf("limits %v: %d rows that differ from the lines; totals %+v", limits, len(actual), totals)
		}
	}
}

func TestRefusedLinesDoNotAffectOthers(t *testing.T) {
	long, large := `{"s":"`+strings.Repeat("x", 9000)+`"}`, `{"s":"`+strings.Repeat("y", 3000)+`"}`
	broker, o := startKafka(t, 1), startDevice(t, "{\"s\":\"a\"}\nOK\n"+long+"\n"+large+"\n{\"s\":\"b\"}\n{\"s\":")
	var log bytes.Buffer
	o.DeadLetterTopic, o.MaxBytes, o.Log = "dead", 2000, zerolog.New(zerolog.SyncWriter(&log))
	totals := must(ingest.Run(t.Context(), o, broker))

	var rows, deadLetters []string
	for _, record := range consumeRecords(t, broker, "data", totals.AcknowledgedMessages) {
		rows = append(rows, formatRows(t, record)...)
	}
	for _, record := range consumeRecords(t, broker, "dead", totals.RefusedLines) {
		h := record.Headers // sorted by key
		deadLetters = append(deadLetters, fmt.Sprintf("%s %s %s %.7s %.5s", h[2].Value, h[3].Value, h[4].Value, record.Value, h[1].Value))
	}
	slices.Sort(deadLetters)
	expected := []string{`2 10 false OK not a`, `3 13 true {"s":"x no li`, `4 9022 true {"s":"y takes`, `6 12041 false {"s": malfo`}
	if !slices.Equal(rows, []string{`{"s":"a"}`, `{"s":"b"}`}) || !slices.Equal(deadLetters, expected) {
		t.Errorf("rows %q\ndead letters %q", rows, deadLetters)
	}
	if !strings.Contains(log.String(), `"connection":1,"line":4,"offset":9022`) {
		t.Errorf("the log lacks a position:\n%s", &log)
	}
}

// ingestToMessages runs to the end, and returns the rows of each message.
func ingestToMessages(t *testing.T, o ingest.Options) (messages [][]string) {
	t.Helper()
	broker := startKafka(t, 1)
	for _, record := range consumeRecords(t, broker, "data", must(ingest.Run(t.Context(), o, broker)).AcknowledgedMessages) {
		messages = append(messages, formatRows(t, record))
	}
	return messages
}

func TestTextAmongTheFirstTimestampsGoesToItsOwnColumn(t *testing.T) {
	const in, out, bad = `{"t":"2031-05-17T08:30:00+02:00"}`, `{"t":"2031-05-17T06:30:00Z","t_text":null}`, `{"t":""}`
	for index := range 3 {
		actual := ingestToMessages(t, startDevice(t, strings.Repeat(in+"\n", index)+bad+"\n"+strings.Repeat(in+"\n", 2-index)))
		if !slices.Equal(slices.Concat(actual...), slices.Insert([]string{out, out}, index, `{"t":null,"t_text":""}`)) {
			t.Errorf("text in row %d: got %s", index, actual)
		}
	}
}

func TestArrivalDecidesARepeatedHour(t *testing.T) {
	o := startDevice(t, `{"future":"2200-10-26T02:30:00","past":"2020-10-25T02:30:00"}`)
	o.TimeZone = must(time.LoadLocation("Europe/Stockholm"))
	if actual := ingestToMessages(t, o)[0][0]; actual != `{"future":"2200-10-26T00:30:00Z","past":"2020-10-25T01:30:00Z"}` {
		t.Errorf("got %s", actual)
	}
}

func TestDottedNameForNestedKeysIsWarnedOfOnce(t *testing.T) {
	o := startDevice(t, strings.Repeat(`{"heater":{"power":1.5},"peaks":[{"at":1}],"a.b":1}`+"\n{\"x\":1}\n{\"x\":true}\n", 200))
	var log bytes.Buffer
	o.Schema = must(table.ParseSchema([]byte(`{"heater.power":"float64 W","peaks.at":"int8","a.b":"int8"}`)))
	o.Log = zerolog.New(zerolog.SyncWriter(&log))
	ingestToMessages(t, o)
	actual := strings.ReplaceAll(log.String(), `\"`, `"`)
	if strings.Count(actual, "declare it as") != 2 ||
		!strings.Contains(actual, `{"heater": {"power": ...}}`) || !strings.Contains(actual, `{"peaks": [{"at": ...}]}`) {
		t.Errorf("the log:\n%s", actual)
	}
}

func TestRowsPassDeadLettersThatLackTheirTopic(t *testing.T) {
	broker, o := startKafka(t, 1), startDevice(t, "{\"a\":1}\nfirst\nsecond\n{\"a\":2}\n")
	o.DeadLetterTopic, o.MaxRows = "late", 1
	result := make(chan error, 1)
	go func() {
		_, err := ingest.Run(t.Context(), o, broker)
		result <- err
	}()
	consumeRecords(t, broker, "data", 2)

	client := must(broker.Config.Client())
	defer client.Close()
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: "late", NumPartitions: 1, ReplicationFactor: 1}}
	must(create.RequestWith(t.Context(), client))
	if err := <-result; err != nil {
		t.Fatal(err)
	}
	if deadLetters := consumeRecords(t, broker, "late", 2); string(deadLetters[0].Value) != "first" || string(deadLetters[1].Value) != "second" {
		t.Errorf("dead letters %q and %q", deadLetters[0].Value, deadLetters[1].Value)
	}
}

func TestEachProducerKeepsOrderInItsPartition(t *testing.T) {
	broker, o := startKafka(t, 3), startDevice(t, strings.Repeat("{\"a\":1}\n", 90))
	o.ProducerCount, o.MaxRows, o.SequenceColumn, broker.BatchDelay = 4, 1, "n", time.Millisecond
	totals := must(ingest.Run(t.Context(), o, broker))
	for _, record := range consumeRecords(t, broker, "data", 90) {
		if actual, expected := formatRows(t, record)[0], fmt.Sprintf(`{"a":1,"n":%d}`, 3*record.Offset+int64(record.Partition)); actual != expected {
			t.Fatalf("got %s; expected %s; totals %+v", actual, expected, totals)
		}
	}
}

func TestNonRetriableErrorEndsTheRun(t *testing.T) {
	broker := startKafka(t, 1, kfake.BrokerConfigs(map[string]string{"message.max.bytes": "200"}))
	_, err := ingest.Run(t.Context(), startDevice(t, strings.Repeat("{\"a\":1}\n", 1e5)), broker)
	if !errors.Is(err, kerr.MessageTooLarge) || !strings.Contains(err.Error(), "not acknowledged") {
		t.Errorf("got %v", err)
	}
}

func TestBrokerThatDisconnectsLosesNothing(t *testing.T) {
	cluster := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "data")))
	defer cluster.Close()
	requests := 0
	cluster.ControlKey(kmsg.ApiVersions.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		requests++
		return nil, errors.New("closing the connection"), requests == 3 // the first two find the topic
	})
	broker := ingest.Kafka{Config: kafka.Config{Brokers: cluster.ListenAddrs()}}
	if totals, err := ingest.Run(t.Context(), startDevice(t, "{\"a\":1}\n"), broker); err != nil || totals.AcknowledgedRows != 1 {
		t.Errorf("totals %+v, error %v", totals, err)
	}
}

// unresponsiveBroker takes messages and never answers.
type unresponsiveBroker struct{ sent func() }

func (unresponsiveBroker) CountPartitions(context.Context, string) (int, error) { return 1, nil }
func (b unresponsiveBroker) NewProducer(context.Context, ingest.Route) (ingest.Producer, error) {
	return b, nil
}
func (b unresponsiveBroker) Send(context.Context, ingest.Message, func(error)) { b.sent() }
func (unresponsiveBroker) Close()                                              {}

func TestRunWithoutLinesNeedsNoBroker(t *testing.T) {
	broker := startKafka(t, 1)
	o := startDevice(t, "\n")
	o.Topic = "absent"
	if _, err := ingest.Run(t.Context(), o, broker); err != nil {
		t.Error(err)
	}
}

func TestDrainTimeoutIsAnError(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	o := startDevice(t, "{\"a\":1}\n{\"a\":2}\n")
	o.DrainTimeout = time.Millisecond
	if _, err := ingest.Run(ctx, o, unresponsiveBroker{stop}); !strings.Contains(fmt.Sprint(err), "2 rows that were read are not acknowledged") {
		t.Errorf("got %v", err)
	}
}

func TestDrainTimeoutNamesItsCause(t *testing.T) {
	cluster := must(kfake.NewCluster(kfake.NumBrokers(1)))
	broker := ingest.Kafka{Config: kafka.Config{Brokers: cluster.ListenAddrs()}}
	cluster.Close()
	ctx, stop := context.WithCancel(t.Context())
	o := startDevice(t, "{\"a\":1}\n")
	o.DrainTimeout = time.Millisecond
	o.Log = zerolog.New(io.Discard).Hook(zerolog.HookFunc(func(_ *zerolog.Event, _ zerolog.Level, message string) {
		if message == "connection ended" {
			stop()
		}
	}))
	if _, err := ingest.Run(ctx, o, broker); !strings.Contains(fmt.Sprint(err), broker.Config.Brokers[0]) {
		t.Errorf("got %v", err)
	}
}

func TestSimulatedDeviceReachesTheWritersDecoder(t *testing.T) {
	broker := startKafka(t, 1)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		if err := device.Run(ctx, broker.Config, "data", "cryostat", zerolog.Nop()); err != nil {
			t.Error(err)
		}
	})
	record := consumeRecords(t, broker, "data", 1)[0].Value
	var m schemas.Message
	if err := schemas.Arrow.Decode(record, &m, schemas.Context{TimeColumn: device.TimeColumn}); err != nil {
		t.Fatal(err)
	}
	actual := []string{string(must(schemas.Arrow.Source(record)))}
	for _, part := range m.Parts {
		actual = append(actual, fmt.Sprintf("%s %s%v %s", part.Name, part.Fields[0].Type, part.Fields[0].Shape, part.Fields[0].Unit))
	}
	expected := []string{
		"cryostat", "temperature float64[] K", "setpoint float64[] K", "field float64[3] T",
		"heater.power float64[] W", "heater.on uint8[] ", "state string[] ",
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got  %q\nwant %q", actual, expected)
	}
}
