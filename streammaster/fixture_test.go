package streammaster

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/schemas/encode"
)

const (
	millisecond = int64(time.Millisecond)
	second      = int64(time.Second)
	minute      = int64(time.Minute)
	hour        = int64(time.Hour)
)

// fixture is a fake broker on an in-memory network. Time is simulated, so long
// timeouts take no real time and are exact on a loaded machine.
type fixture struct {
	*testing.T
	broker   *kfake.Cluster
	producer *kgo.Client
	settings config.Job
	budget   *Budget

	network kfake.VirtualNetwork
	// These apply to the connections of jobs, not of the producer.
	isDown, isHung atomic.Bool
	readBytes      atomic.Int64
	requestDelay   time.Duration
}

func runSimulated(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, budget: NewBudget(128 << 20), requestDelay: time.Millisecond}
		var err error
		f.broker, err = kfake.NewCluster(kfake.NumBrokers(1), kfake.Ports(9092), kfake.ListenFn(f.network.Listen),
			kfake.BrokerConfigs(map[string]string{"message.max.bytes": "100000000", "log.retention.ms": "-1"}))
		f.requireNoError(err)
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for the clients' last requests
		t.Cleanup(f.broker.Close)
		kafkaConfig := kafka.Config{Brokers: f.broker.ListenAddrs()}
		f.producer, err = kafkaConfig.Client(kgo.Dialer(f.network.DialContext), kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(1100<<10), kgo.ProducerLinger(0), kgo.DisableIdempotentWrite())
		f.requireNoError(err)
		t.Cleanup(f.producer.Close)
		kafkaConfig = kafkaConfig.With(kgo.Dialer(f.dial))
		f.settings = config.Job{
			Kafka: kafkaConfig, LastValueKafka: kafkaConfig, TimeBeforeStart: 2 * time.Second, TimeAfterStop: 2 * time.Second,
			LateDataWindow: 5 * time.Minute, FlushInterval: time.Second, CheckpointInterval: 10 * time.Second,
			KafkaErrorTimeout: 30 * time.Second, MetadataTimeout: 10 * time.Second, SearchTime: 30 * time.Second, SearchBytes: 1 << 30,
		}
		test(f)
	})
}

func nowNs() int64 { return time.Now().UnixNano() }

func sleepUntil(timeNs int64) { time.Sleep(time.Duration(timeNs - nowNs())) }

func containsText(messages []string, part string) bool {
	return slices.ContainsFunc(messages, func(message string) bool { return strings.Contains(message, part) })
}

func (f *fixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) createTopic(name string, partitionCount int32) {
	f.requireNoError(f.broker.CreateTopic(name, partitionCount, nil))
}

// produceAsync sends a record without waiting for the broker.
func (f *fixture) produceAsync(topic string, partition int32, kafkaTimeNs int64, value []byte) {
	record := &kgo.Record{Topic: topic, Partition: partition, Timestamp: time.Unix(0, kafkaTimeNs), Value: bytes.Clone(value)}
	f.producer.Produce(context.Background(), record, func(_ *kgo.Record, err error) {
		if err != nil {
			f.Error(err)
		}
	})
}

func (f *fixture) flushProducer() { f.requireNoError(f.producer.Flush(context.Background())) }

func (f *fixture) produceRecord(topic string, partition int32, kafkaTimeNs int64, value []byte) {
	f.produceAsync(topic, partition, kafkaTimeNs, value)
	f.flushProducer()
}

// produceValue sends an f144 value to partition 0, with its own time as the Kafka timestamp.
func (f *fixture) produceValue(topic, sourceName string, timeNs int64, value float64) {
	f.produceRecord(topic, 0, timeNs, encodeValue(sourceName, timeNs, value))
}

// produceFiller sends records of a source that no stream subscribes to.
func (f *fixture) produceFiller(topic string, timeNs int64, recordCount, sizeBytes int) {
	value := new(encode.Builder).F144("filler", timeNs, encode.Array(make([]uint8, sizeBytes)))
	for range recordCount {
		f.produceAsync(topic, 0, timeNs, value)
	}
	f.flushProducer()
}

func encodeValue(sourceName string, timeNs int64, value float64) []byte {
	return new(encode.Builder).F144(sourceName, timeNs, encode.Scalar(value))
}

func encodePulse(sourceName string, timeNs int64, eventCount int) []byte {
	events := make([]int32, eventCount)
	return new(encode.Builder).EV44(sourceName, encode.Events{PulseTimes: []int64{timeNs}, PulseStarts: []int32{0}, TimeOfFlight: events, PixelID: events})
}

func (f *fixture) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := f.network.DialContext(ctx, network, address)
	return faultyConn{conn, f}, err
}

type faultyConn struct {
	net.Conn
	fixture *fixture
}

func (c faultyConn) Write(request []byte) (int, error) {
	switch time.Sleep(c.fixture.requestDelay); {
	case c.fixture.isDown.Load():
		return 0, &net.OpError{Op: "write", Err: errors.New("the network is down")}
	case c.fixture.isHung.Load():
		return len(request), nil
	default:
		return c.Conn.Write(request)
	}
}

func (c faultyConn) Read(buffer []byte) (int, error) {
	count, err := c.Conn.Read(buffer)
	c.fixture.readBytes.Add(int64(count))
	return count, err
}
