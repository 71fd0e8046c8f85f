package reporter

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/ess"
)

const (
	// rejectedTopicBackoff is how long periodic reports skip a topic that has rejected a record.
	rejectedTopicBackoff = 30 * time.Second
	// largeRecordBytes is the size from which the outbox collects garbage around a record. The echo of a large
	// pl72 then reuses the memory of the parsed structure, and the writer's own read of the echo reuses that of the echo.
	largeRecordBytes = 8 << 20
)

type outboundRecord struct {
	ess.Record
	// fallbacks encode ever shorter values, which are tried in order while the broker rejects the record as too large.
	fallbacks []func() []byte
}

// outboundBatch is the records of one report.
type outboundBatch struct {
	records  []outboundRecord
	periodic bool
	// onDelivered runs once Kafka has acknowledged or permanently rejected every record. It may be nil.
	onDelivered func()
}

// outbox produces one record at a time, so that reports keep their order across topics and a rejected
// record affects no other. It retries for as long as Kafka is unavailable.
type outbox struct {
	client     *kgo.Client
	log        zerolog.Logger
	rejectedAt map[string]time.Time // by topic

	mutex  sync.Mutex
	queue  []outboundBatch
	wakeUp chan struct{}
}

func newOutbox(cluster kafka.Config, log zerolog.Logger) (*outbox, error) {
	// All records go to partition 0, which orders them.
	client, err := cluster.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(2),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }))
	return &outbox{client: client, log: log, rejectedAt: map[string]time.Time{}, wakeUp: make(chan struct{}, 1)}, err
}

// enqueue keeps only the latest periodic batch, so that the queue is bounded during an outage.
func (o *outbox) enqueue(batch outboundBatch) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.queue = append(slices.DeleteFunc(o.queue, func(queuedBatch outboundBatch) bool { return queuedBatch.periodic && batch.periodic }), batch)
	select {
	case o.wakeUp <- struct{}{}:
	default:
	}
}

func (o *outbox) dequeue() (batch outboundBatch, found bool) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if found = len(o.queue) > 0; found {
		batch = o.queue[0]
		o.queue = slices.Delete(o.queue, 0, 1)
	}
	return batch, found
}

func (o *outbox) run(ctx context.Context) {
	defer o.client.Close()
	defer context.AfterFunc(ctx, o.client.Close)() // a record in flight ignores its context
	for ctx.Err() == nil {
		batch, found := o.dequeue()
		if !found {
			select {
			case <-o.wakeUp:
			case <-ctx.Done():
			}
		}
		for i, record := range batch.records {
			isLarge := len(record.Value) >= largeRecordBytes
			if isLarge {
				runtime.GC()
			}
			if !batch.periodic || time.Since(o.rejectedAt[record.Topic]) > rejectedTopicBackoff {
				o.produceRecord(ctx, record)
			}
			if batch.records[i] = (outboundRecord{}); isLarge {
				runtime.GC()
				runtime.GC() // the second cycle empties the client's buffer pools
			}
		}
		if batch.onDelivered != nil && ctx.Err() == nil {
			batch.onDelivered()
		}
	}
}

func (o *outbox) produceRecord(ctx context.Context, outbound outboundRecord) {
	for delay := time.Until(outbound.NotBefore); kafka.SleepContext(ctx, delay); delay = kafka.RetryBackoff {
		record := &kgo.Record{Topic: outbound.Topic, Value: outbound.Value}
		if outbound.Header != "" {
			record.Headers = []kgo.RecordHeader{{Key: outbound.Header}}
		}
		switch err := o.client.ProduceSync(ctx, record).FirstErr(); {
		case err == nil:
			return
		case errors.Is(err, kerr.UnknownTopicID): // the topic was recreated
			o.client.PurgeTopicsFromClient(record.Topic)
		case errors.Is(err, kerr.MessageTooLarge) && len(outbound.fallbacks) > 0:
			outbound.Value, outbound.fallbacks = outbound.fallbacks[0](), outbound.fallbacks[1:]
		case kafka.IsNonRetriable(err):
			o.log.Error().Err(err).Str("topic", record.Topic).Msg("Kafka rejected a report")
			if !errors.Is(err, kerr.MessageTooLarge) {
				o.rejectedAt[record.Topic] = time.Now()
			}
			return
		}
	}
}
