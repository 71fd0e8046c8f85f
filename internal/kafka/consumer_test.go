package kafka

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var testPartition = Partition{Topic: "data"}

// fixture is a fake broker on an in-memory network, in simulated time.
type fixture struct {
	*testing.T
	broker  *kfake.Cluster
	config  Config
	cluster *Cluster
}

func runWithBroker(t *testing.T, topicConfigs map[string]string, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f, network := &fixture{T: t}, new(kfake.VirtualNetwork)
		var err error
		f.broker, err = kfake.NewCluster(kfake.NumBrokers(1), kfake.Ports(9092), kfake.ListenFn(network.Listen))
		f.requireNoError(err)
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for the clients' last requests
		t.Cleanup(f.broker.Close)
		f.requireNoError(f.broker.CreateTopic(testPartition.Topic, 1, topicConfigs))
		f.config = Config{Brokers: f.broker.ListenAddrs()}.With(kgo.Dialer(network.DialContext))
		f.cluster, err = f.config.Connect(0)
		f.requireNoError(err)
		t.Cleanup(f.cluster.Close)
		test(f)
	})
}

func (f *fixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) newProducer(options ...kgo.Opt) *kgo.Client {
	producer, err := f.config.Client(append(options, kgo.DefaultProduceTopic(testPartition.Topic))...)
	f.requireNoError(err)
	f.Cleanup(producer.Close)
	return producer
}

// produceValues sends one batch for each value, which is also the record's key.
func (f *fixture) produceValues(producer *kgo.Client, values ...string) {
	for _, value := range values {
		f.requireNoError(producer.ProduceSync(f.Context(), kgo.KeyStringRecord(value, value)).FirstErr())
	}
}

func (f *fixture) newConsumer(options ConsumerOptions, position Position) *Consumer {
	consumer := f.cluster.NewConsumer(options)
	f.Cleanup(consumer.Close)
	consumer.Assign(position)
	return consumer
}

// expectEvents polls for 5 s and compares the values and losses. It returns the final position.
func (f *fixture) expectEvents(consumer *Consumer, expected ...string) (next Position) {
	f.Helper()
	var events []string
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); {
		for _, fetch := range consumer.Poll(f.Context()) {
			for _, record := range fetch.Records {
				events = append(events, string(record.Value))
			}
			if next = fetch.Next; fetch.Loss != nil {
				events = append(events, fetch.Loss.String())
			}
		}
	}
	if !slices.Equal(events, expected) {
		f.Fatalf("got %q, expected %q", events, expected)
	}
	return next
}

func TestConsumerPassesMarkersAndAbortedRecords(t *testing.T) {
	runWithBroker(t, nil, func(f *fixture) {
		producer := f.newProducer(kgo.TransactionalID("transaction"))
		for _, commit := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
			f.requireNoError(producer.BeginTransaction())
			f.produceValues(producer, fmt.Sprint(commit))
			f.requireNoError(producer.EndTransaction(f.Context(), commit))
		}
		next := f.expectEvents(f.newConsumer(ConsumerOptions{CompactionSinceNs: 1}, testPartition.At(0)), "true")
		if next.Offset != 4 {
			f.Errorf("next offset = %d, expected 4", next.Offset)
		}
	})
}

func TestReadRangeWaitsForOpenTransaction(t *testing.T) {
	runWithBroker(t, nil, func(f *fixture) {
		plainProducer, transactional := f.newProducer(), f.newProducer(kgo.TransactionalID("transaction"))
		f.produceValues(plainProducer, "a")
		f.requireNoError(transactional.BeginTransaction())
		f.produceValues(transactional, "b")
		f.produceValues(plainProducer, "c", "d")
		scannedCount := 0
		f.requireNoError(f.cluster.ScanTopics(f.Context(), 0, []string{testPartition.Topic}, func(Partition, Record) bool { scannedCount++; return true }))
		time.AfterFunc(12*time.Second, func() { _ = transactional.EndTransaction(context.Background(), kgo.TryCommit) })
		var values string
		f.requireNoError(f.cluster.ReadRange(f.Context(), testPartition, 0, 3, func(r Record) bool { values += string(r.Value); return true }))
		if values != "abc" || scannedCount != 1 {
			f.Errorf("ReadRange gave %q and ScanTopics %d records, expected abc and 1", values, scannedCount)
		}
	})
}

func TestConsumerReportsLosses(t *testing.T) {
	t.Run("deleted", func(t *testing.T) {
		runWithBroker(t, nil, func(f *fixture) {
			f.produceValues(f.newProducer(), "a", "b", "c")
			f.requireNoError(f.broker.DeleteRecords(testPartition.Topic, 0, 2))
			f.expectEvents(f.newConsumer(ConsumerOptions{}, testPartition.At(0)), "offsets 0 to 1 were deleted from Kafka before they were read", "c")
		})
	})
	t.Run("truncated", func(t *testing.T) {
		runWithBroker(t, nil, func(f *fixture) {
			f.produceValues(f.newProducer(), "a")
			f.expectEvents(f.newConsumer(ConsumerOptions{}, testPartition.At(5)), "the log was truncated from offset 5 to 1")
		})
	})
	t.Run("truncated and regrown", func(t *testing.T) {
		runWithBroker(t, nil, func(f *fixture) {
			producer := f.newProducer()
			f.produceValues(producer, "a")
			next := f.expectEvents(f.newConsumer(ConsumerOptions{}, testPartition.At(0)), "a")
			f.broker.ShufflePartitionLeaders()
			f.produceValues(producer, "b", "c")
			next.Offset = 2 // as if the earlier leader epoch had had another record
			f.expectEvents(f.newConsumer(ConsumerOptions{}, next), "the log was truncated from offset 2 to 1", "b", "c")
		})
	})
	t.Run("compacted", func(t *testing.T) {
		runWithBroker(t, map[string]string{"cleanup.policy": "compact"}, func(f *fixture) {
			f.produceValues(f.newProducer(), "a", "b", "b", "c")
			f.broker.Compact()
			f.expectEvents(f.newConsumer(ConsumerOptions{CompactionSinceNs: 1}, testPartition.At(0)), "a", "b", "c", "offsets 1 to 1 were removed by log compaction")
		})
	})
	t.Run("recreated", func(t *testing.T) {
		runWithBroker(t, nil, func(f *fixture) {
			f.produceValues(f.newProducer(), "a")
			next := f.expectEvents(f.newConsumer(ConsumerOptions{}, testPartition.At(0)), "a")
			f.requireNoError(f.broker.DeleteTopic(testPartition.Topic))
			f.requireNoError(f.broker.CreateTopic(testPartition.Topic, 1, nil))
			f.produceValues(f.newProducer(), "b", "c")
			f.expectEvents(f.newConsumer(ConsumerOptions{}, next), "the topic was deleted and recreated", "b", "c")
		})
	})
}

func TestConsumerBoundsDecompression(t *testing.T) {
	runWithBroker(t, nil, func(f *fixture) {
		producer := f.newProducer(kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		for _, sizeBytes := range []int{9 << 20, 11 << 20, 9 << 20} {
			f.requireNoError(producer.ProduceSync(f.Context(), kgo.SliceRecord(make([]byte, sizeBytes))).FirstErr())
		}
		limiter := NewDecompressionLimiter(10 << 20)
		consumer := f.newConsumer(ConsumerOptions{Limiter: limiter, MaxBatchBytes: 10 << 20}, testPartition.At(0))
		var first []Fetch
		for len(first) == 0 {
			first = consumer.Poll(f.Context())
		}
		f.expectEvents(consumer, (&Loss{LossOversized, 1, 2}).String())
		if len(first[0].Records) != 1 || !limiter.HasWaiters() {
			f.Fatalf("first fetch has %d records and HasWaiters = %v, expected 1 and true", len(first[0].Records), limiter.HasWaiters())
		}
		first[0].Release()
		f.expectEvents(consumer, string(make([]byte, 9<<20)))
	})
}

func TestReadRangeEndsAtEmptyBatch(t *testing.T) {
	runWithBroker(t, nil, func(f *fixture) {
		f.produceValues(f.newProducer(), "a", "b", "c")
		// Compaction has left only the header of the batch of offsets 1 and 2.
		batch := kmsg.RecordBatch{FirstOffset: 1, LastOffsetDelta: 1, Magic: 2, Length: 49, ProducerID: -1}
		encodedBatch := batch.AppendTo(nil)
		binary.BigEndian.PutUint32(encodedBatch[17:], crc32.Checksum(encodedBatch[21:], crc32.MakeTable(crc32.Castagnoli)))
		f.broker.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			f.broker.KeepControl()
			topics := request.(*kmsg.FetchRequest).Topics
			if len(topics) == 0 || topics[0].Partitions[0].FetchOffset != 1 {
				return nil, nil, false
			}
			partition := kmsg.NewFetchResponseTopicPartition()
			partition.HighWatermark, partition.LastStableOffset, partition.RecordBatches = 3, 3, encodedBatch
			response := request.ResponseKind().(*kmsg.FetchResponse)
			response.Topics = []kmsg.FetchResponseTopic{{Topic: topics[0].Topic, TopicID: topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{partition}}}
			return response, nil, true
		})
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		f.requireNoError(f.cluster.ReadRange(ctx, testPartition, 1, 3, func(record Record) bool {
			f.Errorf("got the record at offset %d", record.Offset)
			return true
		}))
	})
}
