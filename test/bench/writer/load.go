package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

// load describes a backlog. Its messages are distributed round-robin over the sources and the partitions.
type load struct {
	name     string
	module   string
	messages int
	size     int // of a message: events, values, or a frame's side

	sources, partitions int // 1 if unset
	unrequestedSources  int // further sources, which the structure does not name
	config              map[string]any
	file                string // a structure to use in place of module and sources

	codec      kgo.CompressionCodec
	batchBytes int32 // of the producer's record batches; librdkafka's 1 MB if unset
	shuffled   int   // messages are sent in random order within runs of this many
	// isBeforeWindow puts everything before the window, and leaves the requested source only the first message.
	isBeforeWindow bool
}

// feed is one source's messages.
type feed struct {
	topic, source string
	paths         []string // the groups that request them
	schema        *schemas.Schema
	dtype         ndarray.Type
	size          int
}

// backlog is a load in Kafka.
type backlog struct {
	load
	structure   []byte
	start, stop time.Time
	topics      []string
	feeds       []*feed
	feedCycle   []*feed
	bytes       int64
	expected    digests
}

const span = 100 * time.Second

var uncompressed = kgo.NoCompression()

func uniqueName(stem string) string { return fmt.Sprintf("bench_%s_%08x", stem, rand.Uint32()) }

func newGroup(name string, children ...any) any {
	return map[string]any{"type": "group", "name": name, "children": children}
}

func newEntry(children ...any) []byte {
	document, _ := json.Marshal(map[string]any{"children": []any{newGroup("entry", children...)}}) // it is plain data
	return document
}

func (l load) buildStructure() ([]byte, error) {
	if l.file != "" {
		return readStructure(l.file)
	}
	topic := uniqueName("data")
	var groups []any
	for i := range max(1, l.sources) {
		config := map[string]any{"topic": topic, "source": fmt.Sprint("source", i)}
		for key, value := range l.config {
			config[key] = value
		}
		groups = append(groups, newGroup(fmt.Sprint("stream", i), map[string]any{"module": l.module, "config": config}))
	}
	return newEntry(groups...), nil
}

func readStructure(path string) ([]byte, error) {
	compressedData, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	decompressor, err := gzip.NewReader(bytes.NewReader(compressedData))
	if err != nil {
		return nil, err
	}
	document, err := io.ReadAll(decompressor)
	return regexp.MustCompile(`"topic":\s*"`).ReplaceAll(document, []byte("${0}"+uniqueName("data"))), err
}

// planBacklog reads the structure for the feeds that it needs.
func (l load) planBacklog() (q *backlog, err error) {
	q = &backlog{load: l, start: time.Now().Add(-time.Hour).Truncate(time.Second)}
	q.stop = q.start.Add(span)
	if q.structure, err = l.buildStructure(); err != nil {
		return nil, err
	}
	feedsByKey := map[[3]string]*feed{}
	for path, s := range structure.Parse(q.structure).Streams() {
		if s.Companion {
			continue
		}
		key := [3]string{s.Topic, s.Source, s.Schema.Name}
		if feedsByKey[key] == nil {
			f := &feed{topic: s.Topic, source: s.Source, schema: s.Schema, dtype: ndarray.Float64, size: l.size}
			if len(s.Columns) > 0 {
				f.dtype = cmp.Or(s.Columns[0].Type, f.dtype)
			}
			if l.file != "" && s.Schema.Layout != schemas.Events {
				f.size = 14
			}
			feedsByKey[key], q.feeds = f, append(q.feeds, f)
		}
		feedsByKey[key].paths = append(feedsByKey[key].paths, path)
		if !slices.Contains(q.topics, s.Topic) {
			q.topics = append(q.topics, s.Topic)
		}
	}
	if !l.isBeforeWindow {
		q.feedCycle = slices.Clone(q.feeds)
	}
	for i := range l.unrequestedSources {
		other := *q.feeds[0]
		other.source, other.paths = fmt.Sprint("other", i), nil
		q.feedCycle = append(q.feedCycle, &other)
	}
	return q, nil
}

// buildMessage builds the message with index i in time order.
func (q *backlog) buildMessage(b *encode.Builder, i int) (f *feed, at int64, record []byte) {
	f, at = q.feedCycle[i%len(q.feedCycle)], q.start.UnixNano()+int64(i+1)*(int64(span)/int64(q.messages+1))
	if q.isBeforeWindow {
		if at -= int64(24 * time.Hour); i == 0 {
			f = q.feeds[0]
		}
	}
	return f, at, f.encodeSample(b, i, at)
}

// withBacklog puts a load into Kafka for as long as measure takes, unless --only excludes it.
func (b *bench) withBacklog(l load, measure func(*backlog) error) error {
	if !b.isSelected(l.name) {
		return nil
	}
	q, err := l.planBacklog()
	if err == nil {
		defer b.deleteTopics(q.topics...)
		err = b.createTopics(max(1, l.partitions), q.topics...)
	}
	if err == nil {
		err = b.produceBacklog(q)
	}
	if err == nil {
		q.expected, err = q.computeDigests()
	}
	if err == nil {
		syscall.Sync() // or the broker's write-back would disturb the first run
		b.touchBytes = 2 * q.bytes
		err = measure(q)
		b.touchBytes = 0
	}
	if err != nil {
		return fmt.Errorf("%s: %w", l.name, err)
	}
	return nil
}

func (b *bench) newProducer(l load, hooks ...kgo.Hook) (*kgo.Client, error) {
	return b.cluster.Client(kgo.WithHooks(hooks...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(l.codec), kgo.MaxBufferedRecords(200_000), kgo.MaxBufferedBytes(64<<20),
		kgo.ProducerBatchMaxBytes(cmp.Or(l.batchBytes, 1_000_000)))
}

// onBatch is called for each record batch that a producer has sent.
type onBatch func(kgo.ProduceBatchMetrics)

func (f onBatch) OnProduceBatchWritten(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.ProduceBatchMetrics) {
	f(m)
}

func (b *bench) produceBacklog(q *backlog) error {
	ctx, fail := context.WithCancelCause(b.ctx)
	defer fail(nil)
	client, err := b.newProducer(q.load, onBatch(func(m kgo.ProduceBatchMetrics) {
		if q.codec != uncompressed && m.CompressedBytes >= m.UncompressedBytes {
			fail(errors.New("the producer sent a batch uncompressed"))
		}
	}))
	if err != nil {
		return err
	}
	defer client.Close()
	onDelivered := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
	}
	var builder encode.Builder
	random, run := rand.New(rand.NewPCG(3, 4)), max(1, q.shuffled)
	for first := 0; first < q.messages && ctx.Err() == nil; first += run {
		for _, i := range random.Perm(min(run, q.messages-first)) {
			f, at, record := q.buildMessage(&builder, first+i)
			q.bytes += int64(len(record))
			partition := (first + i) / len(q.feedCycle) % max(1, q.partitions)
			client.Produce(ctx, &kgo.Record{Topic: f.topic, Partition: int32(partition), Timestamp: time.Unix(0, at), Value: bytes.Clone(record)}, onDelivered)
		}
	}
	_ = client.Flush(ctx) // fails only with ctx
	return context.Cause(ctx)
}

func (b *bench) createTopics(partitions int, names ...string) error {
	createResponses, err := b.admin.CreateTopics(b.ctx, int32(partitions), -1, map[string]*string{"max.message.bytes": new("1073741824")}, names...)
	for err = cmp.Or(err, createResponses.Error()); err == nil; time.Sleep(10 * time.Millisecond) {
		if ends, unreadyErr := b.admin.ListEndOffsets(b.ctx, names...); cmp.Or(unreadyErr, ends.Error()) == nil {
			break
		}
		err = b.ctx.Err()
	}
	return err
}

func (b *bench) deleteTopics(names ...string) {
	atOnce := "0"
	_, _ = b.admin.AlterTopicConfigs(context.Background(), []kadm.AlterConfig{{Name: "file.delete.delay.ms", Value: &atOnce}}, names...)
	_, _ = b.admin.DeleteTopics(context.Background(), names...)
}
