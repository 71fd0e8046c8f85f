package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/schemas"
)

// The limits of one preview. A single record may exceed maxPreviewBytes.
const (
	maxPreviewBytes      = 16 << 20
	maxPreviewSamples    = 1000
	maxPreviewPartitions = 16
	previewTimeout       = 10 * time.Second
	recordCountGrowth    = 8
)

// previewer reads the records that a job has consumed last, again, for one preview at a time.
type previewer struct {
	cluster *kafka.Cluster
	slot    *semaphore.Weighted
}

func newPreviewer(cluster *kafka.Cluster) *previewer {
	return &previewer{cluster: cluster, slot: semaphore.NewWeighted(1)}
}

func (p *previewer) readPreview(ctx context.Context, job report.Job, stream report.Stream) (preview, error) {
	ctx, cancel := context.WithTimeout(ctx, previewTimeout)
	defer cancel()
	if err := p.slot.Acquire(ctx, 1); err != nil {
		return preview{}, fmt.Errorf("wait for other previews: %w", err)
	}
	defer p.slot.Release(1)

	schema, isKnown := schemas.ByName(stream.Module)
	topicIndex := slices.IndexFunc(job.Topics, func(topic report.Topic) bool { return topic.Name == stream.Topic })
	if !isKnown || topicIndex < 0 {
		return preview{}, nil
	}
	topic := job.Topics[topicIndex]
	if topic.KafkaError != "" {
		return preview{}, fmt.Errorf("topic %q: %s", topic.Name, topic.KafkaError)
	}
	partitions := slices.SortedFunc(slices.Values(topic.Partitions), func(a, b report.Partition) int { return cmp.Compare(b.Processed, a.Processed) })
	partitions = partitions[:min(len(partitions), maxPreviewPartitions)]
	collector := &sampleCollector{schema: schema, source: stream.Source}
	for _, partition := range partitions {
		if err := p.scanBackward(ctx, topic.Name, partition, maxPreviewBytes/len(partitions), collector); err != nil {
			return preview{}, fmt.Errorf("read topic %q partition %d: %w", topic.Name, partition.ID, err)
		}
	}
	return collector.buildPreview(), nil
}

// scanBackward reads ever longer ranges that end where the previous one began, until it has enough samples or maxBytes.
func (p *previewer) scanBackward(ctx context.Context, topic string, partition report.Partition, maxBytes int, collector *sampleCollector) error {
	firstOffset, endOffset := max(0, partition.Offset-partition.Received), partition.Offset
	readBytes, weight := 0, 0
	for recordCount := int64(1); recordCount > 0 && endOffset > firstOffset && weight < maxPreviewSamples; {
		startOffset := max(firstOffset, endOffset-recordCount)
		err := p.cluster.ReadRange(ctx, kafka.Partition{Topic: topic, ID: partition.ID}, startOffset, endOffset, func(record kafka.Record) bool {
			readBytes += len(record.Value)
			weight += collector.addRecord(record)
			return readBytes < 2*maxBytes
		})
		if err != nil {
			return err
		}
		endOffset = startOffset
		meanRecordBytes := int64(readBytes)/(partition.Offset-endOffset) + 1
		recordCount = min(recordCountGrowth*max(recordCount, 16), int64(maxBytes-readBytes)/meanRecordBytes)
	}
	return nil
}
