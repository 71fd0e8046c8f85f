package streammaster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/writer"
)

const (
	// A sample of a partition ends after this many records or bytes.
	sampleRecordCount = 1000
	sampleBytes       = 256 << 10
	// quietRecordCount is the most records that a partition retains if it counts as quiet.
	quietRecordCount = 16
	// timestampSkewNs is how far Kafka timestamps may be out of order without counting as wrong.
	timestampSkewNs = int64(time.Minute)
)

// seeker finds the offsets at which a job begins, and checks that Kafka has
// deleted no record of the window. It shares no mutable state with the job.
type seeker struct {
	cluster       *kafka.Cluster
	settings      config.Job
	window        writer.Window
	lateDataEndNs int64
	sentNs        int64
	origins       []kafka.Position
}

// partitionStart is the result of a seek in one partition.
type partitionStart struct {
	position kafka.Position
	loss     string // why records of the window may be missing, or ""
}

// seekPartitions returns the start of each of a topic's partitions, in the same order.
func (s *seeker) seekPartitions(ctx context.Context, topic kafka.TopicMetadata, partitions []kafka.Partition) ([]partitionStart, error) {
	targetNs := s.window.Start - int64(s.settings.TimeBeforeStart)
	results, err := s.cluster.SeekTime(ctx, partitions, targetNs)
	if err != nil {
		return nil, err
	}
	starts := make([]partitionStart, len(partitions))
	for i, p := range partitions {
		start, result := &starts[i], results[p]
		start.position = kafka.Position{Partition: p, TopicID: topic.ID, Offset: result.Offset, LeaderEpoch: result.LeaderEpoch}
		if result.TimestampNs > min(time.Now().UnixNano()+timestampSkewNs, s.lateDataEndNs) {
			if start.position.Offset, err = s.bisectTimestamps(ctx, p, result, targetNs-timestampSkewNs); err != nil {
				return nil, err
			}
		}
		index := slices.IndexFunc(s.origins, func(origin kafka.Position) bool { return origin.Partition == p })
		switch {
		case index < 0:
			start.loss, err = s.checkDeletion(ctx, p, result)
		case s.origins[index].IsOtherTopic(topic.ID):
			start.loss = (&kafka.Loss{Kind: kafka.LossTopicRecreated}).String()
		case s.origins[index].Offset < result.LogStartOffset:
			start.loss = fmt.Sprintf("offsets %d to %d of the window are no longer in Kafka", s.origins[index].Offset, result.LogStartOffset-1)
		default:
			start.position.Offset = min(start.position.Offset, s.origins[index].Offset)
		}
		if err == nil && start.loss == "" {
			start.loss, err = s.checkCompaction(ctx, p, result)
		}
		if err != nil {
			return nil, err
		}
	}
	return starts, nil
}

// sampleTimestamps returns the timestamps of the first records from firstOffset up to endOffset.
func (s *seeker) sampleTimestamps(ctx context.Context, p kafka.Partition, firstOffset, endOffset int64) (timestampsNs []int64, err error) {
	sizeBytes := 0
	err = s.cluster.ReadRange(ctx, p, firstOffset, endOffset, func(record kafka.Record) bool {
		timestampsNs, sizeBytes = append(timestampsNs, record.Time), sizeBytes+len(record.Value)
		return len(timestampsNs) < sampleRecordCount && sizeBytes < sampleBytes
	})
	return timestampsNs, err
}

// bisectTimestamps replaces a seek that ended at a record dated after the whole
// job, after which Kafka's time index cannot be used. It skips records only while
// their timestamps increase and are before targetNs.
func (s *seeker) bisectTimestamps(ctx context.Context, p kafka.Partition, result kafka.SeekResult, targetNs int64) (int64, error) {
	low, high, lowTimestampNs := result.Offset, result.HighWatermark, int64(0)
	for probe := low + 1; probe < high; probe = (low + high + 1) / 2 {
		timestampsNs, err := s.sampleTimestamps(ctx, p, probe, high)
		if err != nil {
			return 0, err
		}
		// Other records that are dated after the whole job are as wrong as the first.
		plausibleNs := slices.DeleteFunc(slices.Clone(timestampsNs), func(timestampNs int64) bool { return timestampNs >= result.TimestampNs })
		if 2*len(plausibleNs) <= len(timestampsNs) || slices.Max(plausibleNs) >= targetNs || slices.Max(plausibleNs) <= lowTimestampNs {
			high = probe
		} else {
			low, lowTimestampNs = probe, slices.Max(plausibleNs)
		}
		if high-low <= int64(len(timestampsNs)) {
			break
		}
	}
	return low, nil
}

// isLive reports whether the start command asked for a window that began then or later.
func (s *seeker) isLive() bool {
	return s.window.Start >= s.sentNs-s.liveToleranceNs() && s.window.Stop >= s.sentNs
}

func (s *seeker) liveToleranceNs() int64 { return int64(max(s.settings.TimeBeforeStart, time.Second)) }

// checkDeletion describes the records before the log start offset, unless there
// is evidence that they preceded the window.
func (s *seeker) checkDeletion(ctx context.Context, p kafka.Partition, result kafka.SeekResult) (loss string, err error) {
	ageNs := time.Now().UnixNano() - s.window.Start
	if result.LogStartOffset == 0 || s.isLive() && ageNs <= s.liveToleranceNs() {
		return "", nil
	}
	if result.Offset-result.LogStartOffset >= sampleRecordCount {
		return "", nil
	}
	retention, retentionErr := s.cluster.DescribeRetention(ctx, p.Topic)
	hasExpired := retentionErr == nil && retention.Time >= 0 && int64(retention.Time) <= ageNs
	isQuiet := result.HighWatermark-result.LogStartOffset <= quietRecordCount
	isRetained := retentionErr == nil && !hasExpired && (retention.Bytes < 0 || isQuiet)
	if s.isLive() && (isRetained || isQuiet && !hasExpired) { // the job was delayed, as in the pool
		return "", nil
	}
	timestampsNs, err := s.sampleTimestamps(ctx, p, result.LogStartOffset, result.HighWatermark)
	if err != nil {
		return "", err
	}
	// A few records from long before the start may be old values that were repeated during the window.
	if count := countRecordsBefore(timestampsNs, s.window.Start); count > 0 &&
		(isRetained || count > quietRecordCount || timestampsNs[count-1] >= s.window.Start-int64(s.settings.LateDataWindow)) {
		return "", nil
	}
	if hasExpired {
		return fmt.Sprintf("the topic's retention of %v does not reach back to the start, and the records before offset %d were deleted", retention.Time, result.LogStartOffset), nil
	}
	return fmt.Sprintf("the records before offset %d were deleted, and Kafka retains none that shows that they preceded the start", result.LogStartOffset), nil
}

// countRecordsBefore counts the leading timestampsNs that precede startNs. It
// returns 0 if an equally old record follows them, because the partition then
// receives old timestamps, as when a forwarder repeats an unchanged value.
func countRecordsBefore(timestampsNs []int64, startNs int64) int {
	count := slices.IndexFunc(timestampsNs, func(timestampNs int64) bool { return timestampNs >= startNs })
	if count < 0 {
		return len(timestampsNs)
	}
	if slices.Min(timestampsNs[count:]) <= timestampsNs[0] {
		return 0
	}
	return count
}

// checkCompaction describes compacted records directly before a first record
// that is inside the window. The consumer reports the later ones.
func (s *seeker) checkCompaction(ctx context.Context, p kafka.Partition, result kafka.SeekResult) (loss string, err error) {
	if s.isLive() || result.Offset == result.LogStartOffset || result.TimestampNs < s.window.Start {
		return "", nil
	}
	offset, err := s.cluster.FindNextRecord(ctx, p, result.Offset-1)
	if err != nil || offset < result.Offset {
		return "", err
	}
	return fmt.Sprintf("records before offset %d were removed by log compaction", result.Offset), nil
}
