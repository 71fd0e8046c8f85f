package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/source"
	"nxwriter/writer"
	"nxwriter/writer/codec"
)

// maxLaterRecordCount is the number of consecutive records dated after --late-data-window that ends the search for late samples.
const maxLaterRecordCount = 1000

// comparison collects the samples that Kafka holds, a topic at a time, and looks for them in the file.
type comparison struct {
	*verifier
	file    *hdf5.File
	cluster *kafka.Cluster
	window  writer.Window
	// lateDataEndNs is the Kafka time up to which a sample of the window belongs in the file.
	lateDataEndNs int64

	// The record that is being delivered.
	partitionID   int32
	firstSampleNs int64

	sampleCount              int64
	totalOffsets, doneOffset int64
	// uncomparedPaths lists, by reason, the streams and fields that cannot be compared.
	uncomparedPaths map[string][]string
}

func (v *verifier) compareWithKafka(ctx context.Context, finalReport *report.Finished) error {
	if finalReport.Window.IsZero() {
		v.addUnchecked("the comparison with Kafka, because the file has no report of its offsets, as in files from an earlier release")
		return nil
	}
	if _, err := v.Kafka.ListTopics(ctx, v.Timeout); err != nil {
		return err
	}
	if err := hdf5.RegisterDecoder(codec.DecodeFilter, codec.PluginFilterIDs...); err != nil { // for the sources of virtual datasets
		return err
	}
	c := &comparison{
		verifier: v, window: writer.Window{Start: finalReport.Window.StartNs, Stop: finalReport.Window.StopNs},
		lateDataEndNs: finalReport.Window.LateDataEndNs, uncomparedPaths: map[string][]string{},
	}
	var err error
	if c.cluster, err = v.Kafka.Connect(v.Timeout); err != nil {
		return err
	}
	defer c.cluster.Close()
	if c.file, err = hdf5.Open(v.Path, hdf5.Read); err != nil {
		return err
	}
	defer c.file.Close()

	streams, offsets := map[string][]report.Stream{}, map[string][]report.OffsetRange{}
	for _, stream := range finalReport.Streams {
		streams[stream.Topic] = append(streams[stream.Topic], stream)
	}
	for _, offsetRange := range finalReport.Offsets {
		offsets[offsetRange.Topic] = append(offsets[offsetRange.Topic], offsetRange)
		c.totalOffsets += offsetRange.NextOffset - offsetRange.FirstOffset
	}
	for _, topic := range slices.Sorted(maps.Keys(offsets)) {
		if err := c.compareTopic(ctx, topic, streams[topic], offsets[topic]); err != nil {
			return err
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(c.uncomparedPaths)) {
		v.addUnchecked("Kafka's values for %s: %s", formatExamples(c.uncomparedPaths[reason]), reason)
	}
	v.KafkaSampleCount = &c.sampleCount
	return nil
}

func (c *comparison) compareTopic(ctx context.Context, topic string, streams []report.Stream, offsets []report.OffsetRange) error {
	topicMetadata, err := c.cluster.DescribeTopics(ctx, topic)
	if err != nil {
		return err
	}
	metadata := topicMetadata[topic]
	switch topicID := offsets[0].TopicID; {
	case errors.Is(metadata.Err, kerr.UnknownTopicOrPartition):
		c.addUnchecked("topic %q: Kafka no longer has it", topic)
		return nil
	case metadata.Err != nil:
		return fmt.Errorf("topic %q: %w", topic, metadata.Err)
	case kafka.Position{TopicID: topicID}.IsOtherTopic(metadata.ID):
		c.addUnchecked("topic %q: Kafka no longer has it, but a later topic of that name", topic)
		return nil
	}
	partitions := make([]kafka.Partition, len(offsets))
	for i, offsetRange := range offsets {
		partitions[i] = kafka.Partition{Topic: topic, ID: offsetRange.Partition}
	}
	bounds, err := c.cluster.SeekTime(ctx, partitions, 0)
	if err != nil {
		return err
	}
	endOffsets, err := c.cluster.ListStableOffsets(ctx, partitions)
	if err != nil {
		return err
	}

	sinks, sources := make([]*streamSamples, len(streams)), make([]*source.Source, len(streams))
	for i, stream := range streams {
		sinks[i] = newStreamSamples(c, stream)
		sources[i] = source.New(sinks[i], source.Options{LateDataWindow: time.Duration(c.lateDataEndNs - c.window.Stop)})
	}
	router, hasAllRecords := source.NewRouter(sources), true
	for i, p := range partitions {
		isWhole, err := c.readPartition(ctx, router, p, offsets[i], bounds[p].LogStartOffset, endOffsets[p])
		if err != nil {
			return err
		}
		hasAllRecords = hasAllRecords && isWhole
	}
	for _, sink := range sinks {
		sink.compareWithFile(ctx, hasAllRecords)
	}
	return ctx.Err()
}

// readPartition delivers the records that the job consumed, and those of --late-data-window
// after them. It reports whether Kafka has a record at each of the consumed offsets.
func (c *comparison) readPartition(ctx context.Context, router *source.Router, p kafka.Partition, consumedRange report.OffsetRange, logStartOffset, endOffset int64) (isWhole bool, err error) {
	firstOffset := min(max(consumedRange.FirstOffset, logStartOffset), consumedRange.NextOffset)
	nextOffset := max(firstOffset, min(consumedRange.NextOffset, endOffset))
	for _, lost := range [][2]int64{{consumedRange.FirstOffset, firstOffset}, {nextOffset, consumedRange.NextOffset}} {
		if lost[0] < lost[1] {
			c.addUnchecked("%v: Kafka no longer has offsets %d to %d", p, lost[0], lost[1]-1)
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stallTimer := time.AfterFunc(c.Timeout, func() {
		cancel(fmt.Errorf("%v: %w: no record within --timeout=%v", p, kafka.ErrUnreachable, c.Timeout))
	})
	defer stallTimer.Stop()
	var decodedRecord source.Decoded
	var recordCount, laterRecordCount int64
	err = c.cluster.ReadRange(ctx, p, max(firstOffset, logStartOffset), endOffset, func(record kafka.Record) bool {
		stallTimer.Reset(c.Timeout)
		if record.Offset < consumedRange.NextOffset {
			recordCount++
			c.ReportProgress("comparing with Kafka", float64(c.doneOffset+record.Offset-consumedRange.FirstOffset)/float64(c.totalOffsets))
		} else if record.Time > c.lateDataEndNs {
			laterRecordCount++
			return laterRecordCount < maxLaterRecordCount
		}
		router.Decode(record, &decodedRecord)
		laterRecordCount, c.partitionID, c.firstSampleNs = 0, p.ID, decodedRecord.FirstSampleNs
		router.Deliver(&decodedRecord, &source.Delivery{
			Window: c.window, Partition: p.ID, KafkaTimeNs: record.Time, ArrivalNs: record.Time, FilteredUntilNs: source.FirstRead,
		})
		return true
	})
	if err != nil && ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	c.doneOffset += consumedRange.NextOffset - consumedRange.FirstOffset
	if absentCount := nextOffset - firstOffset - recordCount; absentCount > 0 {
		c.addUnchecked("%v: %d offsets have no record: they were compacted or deleted, or are transaction markers or aborted records", p, absentCount)
	}
	return recordCount == consumedRange.NextOffset-consumedRange.FirstOffset, err
}
