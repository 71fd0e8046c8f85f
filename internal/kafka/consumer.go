package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	pollTimeout       = 500 * time.Millisecond
	defaultFetchBytes = 1 << 20
	// fetchMaxWait also bounds the delay before a resumed partition is fetched.
	fetchMaxWait = 200 * time.Millisecond
)

// ConsumerOptions configure a Consumer. The zero value is valid.
type ConsumerOptions struct {
	// FetchBytes is the target size of one fetch after decompression. Default: 1 MiB.
	FetchBytes int
	// MaxBatchBytes bounds a decompressed batch; a larger one is a Loss. Default: MaxDataBatchBytes.
	MaxBatchBytes int
	// Limiter, if set, bounds the memory of large decompressed batches. Each Fetch must then be released.
	Limiter *DecompressionLimiter
	// CompactionSinceNs, if positive, reports compacted offsets as a Loss, once for each
	// partition, if the record after them has at least this timestamp.
	CompactionSinceNs int64
	// SkipHeader, if set, drops the records that have a header with this key.
	SkipHeader string
	// DisablePrefetch fetches only during Poll.
	DisablePrefetch bool
}

// Fetch is the result of a Poll for one partition. It holds committed records only.
type Fetch struct {
	Next          Position // after Records, and after transaction markers and aborted records
	Records       []Record
	SizeBytes     int   // the memory that Records hold
	HighWatermark int64 // 0 if unknown
	Generation    int   // of the Assign call that the Fetch follows from
	Loss          *Loss // offsets before Next that were not consumed
	Err           error // why the partition made no further progress; the Consumer retries

	limiter       *DecompressionLimiter
	reservedBytes int64
}

// Release returns the Fetch's memory to ConsumerOptions.Limiter.
func (f *Fetch) Release() {
	f.limiter.release(f.reservedBytes)
	f.reservedBytes = 0
}

// SplitOff removes the first recordCount records, which must not be all, and returns them as a Fetch of their own.
func (f *Fetch) SplitOff(recordCount int) Fetch {
	first := Fetch{
		Next: f.Next, Records: f.Records[:recordCount], SizeBytes: f.SizeBytes / len(f.Records) * recordCount,
		HighWatermark: f.HighWatermark, Generation: f.Generation,
	}
	last := &first.Records[recordCount-1]
	first.Next.Offset, first.Next.LeaderEpoch = last.Offset+1, last.LeaderEpoch
	f.Records, f.SizeBytes = f.Records[recordCount:], f.SizeBytes-first.SizeBytes
	return first
}

// Consumer consumes directly assigned partitions through franz-go's consumer,
// which handles leader changes, throttling and fetch sessions. One goroutine
// calls Poll and then Close; any goroutine may call the other methods.
type Consumer struct {
	cluster *Cluster
	options ConsumerOptions
	session *consumerSession // used by Poll only

	mu            sync.Mutex
	assignments   map[Partition]*assignment
	generation    int
	needsRestart  bool // the session's positions are out of date
	interruptPoll context.CancelFunc
}

// assignment is the state of one assigned partition.
type assignment struct {
	next       Position
	generation int
	isPaused   bool

	expectedOffset   int64 // the log is known to extend to here
	probeAt          time.Time
	probeInterval    time.Duration
	isKnownCompacted bool
}

func (a *assignment) advancePosition(next Position) {
	a.next, a.probeInterval, a.probeAt = next, pollTimeout, time.Now().Add(pollTimeout)
}

// NewConsumer creates a Consumer with no partitions.
func (c *Cluster) NewConsumer(options ConsumerOptions) *Consumer {
	options.FetchBytes = cmp.Or(options.FetchBytes, defaultFetchBytes)
	options.MaxBatchBytes = cmp.Or(options.MaxBatchBytes, MaxDataBatchBytes)
	return &Consumer{cluster: c, options: options, assignments: map[Partition]*assignment{}, interruptPoll: func() {}}
}

// Assign starts or moves the consumption of partitions. It returns the
// Generation of their Fetches from now on.
func (c *Consumer) Assign(positions ...Position) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.generation++
	for _, position := range positions {
		partitionState := &assignment{generation: c.generation}
		partitionState.advancePosition(position)
		c.assignments[position.Partition] = partitionState
	}
	c.needsRestart = true
	c.interruptPoll()
	return c.generation
}

// Unassign stops the consumption of a partition.
func (c *Consumer) Unassign(p Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.assignments, p)
	c.needsRestart = true
	c.interruptPoll()
}

// SetPaused pauses or resumes a partition. A Poll in progress may still return its records.
func (c *Consumer) SetPaused(p Partition, isPaused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if partitionState := c.assignments[p]; partitionState != nil && partitionState.isPaused != isPaused {
		if partitionState.isPaused = isPaused; !isPaused {
			partitionState.probeAt = time.Now().Add(partitionState.probeInterval)
			c.interruptPoll()
		}
	}
}

// SetFetchBytes changes ConsumerOptions.FetchBytes.
func (c *Consumer) SetFetchBytes(fetchBytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.options.FetchBytes = fetchBytes
}

// ExpectOffsets declares offsets that the partitions' logs are known to reach.
// Fetch.Next then reaches them even if log compaction has left only empty batches.
func (c *Consumer) ExpectOffsets(offsets map[Partition]int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for p, offset := range offsets {
		if partitionState := c.assignments[p]; partitionState != nil && offset > partitionState.expectedOffset {
			if partitionState.expectedOffset <= partitionState.next.Offset {
				partitionState.advancePosition(partitionState.next)
			}
			partitionState.expectedOffset = offset
		}
	}
}

// Close closes the connections.
func (c *Consumer) Close() {
	c.session.close()
	c.session = nil
}

// Poll waits for records, for at most 500 ms. An unreachable broker causes no
// Fetch.Err; the Consumer retries until the broker responds.
func (c *Consumer) Poll(ctx context.Context) []Fetch {
	pollCtx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	isActive, err := c.preparePoll(cancel)
	if err != nil || !isActive {
		<-pollCtx.Done()
		return c.failAssignments(err)
	}
	fetches, offsetGaps := c.convertFetches(c.session.client.PollFetches(pollCtx))
	c.session.attachReservation(fetches)
	for i := range fetches {
		fetch := &fetches[i]
		if gap, hasGap := offsetGaps[fetch.Next.Partition]; hasGap {
			c.checkCompaction(ctx, fetch, gap)
		}
		if fetch.Err != nil {
			c.recoverPosition(ctx, fetch)
		}
	}
	return append(fetches, c.skipEmptyBatches(ctx)...)
}

// preparePoll applies the assignments to the session, and reports whether any partition is not paused.
func (c *Consumer) preparePoll(interrupt context.CancelFunc) (isActive bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interruptPoll = interrupt
	if c.needsRestart {
		c.Close()
		if len(c.assignments) > 0 {
			if c.session, err = newConsumerSession(c.cluster, c.options, c.assignments); err != nil {
				return false, err
			}
		}
		c.needsRestart = false
	}
	for _, partitionState := range c.assignments {
		isActive = isActive || !partitionState.isPaused
	}
	// Pausing discards prefetched records, so it is avoided if not polling has the same effect.
	if isActive {
		c.session.applyPauses(c.assignments)
		c.session.limitFetchBytes(int64(c.options.FetchBytes))
	}
	return isActive, nil
}

func (c *Consumer) failAssignments(err error) (fetches []Fetch) {
	if err == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, partitionState := range c.assignments {
		fetches = append(fetches, Fetch{Next: partitionState.next, Generation: partitionState.generation, Err: err})
	}
	return fetches
}

// convertFetches advances the assignments past the polled records. It also
// returns the partitions' first offset gaps that need a check for compaction.
func (c *Consumer) convertFetches(polledFetches kgo.Fetches) (fetches []Fetch, offsetGaps map[Partition]Loss) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.needsRestart {
		return nil, nil
	}
	for _, response := range polledFetches {
		for _, topic := range response.Topics {
			for i := range topic.Partitions {
				responsePartition := &topic.Partitions[i]
				partitionState := c.assignments[Partition{topic.Topic, responsePartition.Partition}]
				if partitionState == nil {
					continue
				}
				fetch := Fetch{Next: partitionState.next, Generation: partitionState.generation, HighWatermark: max(0, responsePartition.HighWatermark), Err: classifyFetchError(responsePartition)}
				if fetch.Next.IsOtherTopic(topic.TopicID) {
					fetch.Err, c.needsRestart = kerr.InconsistentTopicID, true
				} else if len(responsePartition.Records) > 0 {
					fetch.Next.TopicID = cmp.Or(fetch.Next.TopicID, topic.TopicID)
					if gap := fetch.takeRecords(responsePartition.Records, c.options.CompactionSinceNs, c.options.SkipHeader); gap != nil && !partitionState.isKnownCompacted {
						if offsetGaps == nil {
							offsetGaps = map[Partition]Loss{}
						}
						offsetGaps[fetch.Next.Partition] = *gap
					}
					partitionState.advancePosition(fetch.Next)
					partitionState.expectedOffset = max(partitionState.expectedOffset, responsePartition.LastStableOffset)
				}
				fetches = append(fetches, fetch)
			}
		}
	}
	return fetches, offsetGaps
}

func classifyFetchError(responsePartition *kgo.FetchPartition) error {
	err := responsePartition.Err
	if err == nil || errors.Is(err, errDecompressionDeferred) {
		return nil
	}
	// Only a response has a high watermark, so an error that is not the broker's arose in decoding it.
	if _, isFromBroker := errors.AsType[*kerr.Error](err); !isFromBroker && responsePartition.HighWatermark > 0 {
		return fmt.Errorf("%w: %w", kerr.CorruptMessage, err)
	}
	return err
}

// takeRecords copies the data records into f and recycles their structs. It
// returns the first offset gap before a record at or after a positive gapsSinceNs.
func (f *Fetch) takeRecords(records []*kgo.Record, gapsSinceNs int64, skipHeader string) (gap *Loss) {
	f.Records = make([]Record, 0, len(records))
	for _, record := range records {
		timestampNs := toTimestampNs(record.Timestamp.UnixMilli())
		if record.Offset > f.Next.Offset && gap == nil && gapsSinceNs > 0 && timestampNs >= gapsSinceNs {
			gap = &Loss{LossCompacted, f.Next.Offset, record.Offset}
		}
		isSkipped := record.Attrs.IsControl()
		f.SizeBytes += len(record.Key) + len(record.Value) + int(unsafe.Sizeof(Record{}))
		for _, header := range record.Headers {
			f.SizeBytes += len(header.Key) + len(header.Value)
			isSkipped = isSkipped || skipHeader != "" && header.Key == skipHeader
		}
		if !isSkipped {
			f.Records = append(f.Records, Record{record.Value, record.Offset, timestampNs, record.LeaderEpoch})
		}
		f.Next.Offset, f.Next.LeaderEpoch = record.Offset+1, record.LeaderEpoch
		record.Recycle()
	}
	return gap
}
