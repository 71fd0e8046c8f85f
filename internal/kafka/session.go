package kafka

import (
	"context"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// consumerSession is a franz-go client that consumes from fixed start
// positions. A Consumer replaces it to move a position, which discards the
// prefetched records and cached topic ids in one step.
type consumerSession struct {
	client       *kgo.Client
	cancel       context.CancelFunc
	decompressor *boundedDecompressor
	isPaused     map[Partition]bool

	// The size of the latest record batch, as fetched and decompressed.
	batchBytes, decompressedBatchBytes atomic.Int64
}

func newConsumerSession(cluster *Cluster, options ConsumerOptions, assignments map[Partition]*assignment) (*consumerSession, error) {
	offsets := map[string]map[int32]kgo.Offset{}
	for p, partitionState := range assignments {
		if offsets[p.Topic] == nil {
			offsets[p.Topic] = map[int32]kgo.Offset{}
		}
		offsets[p.Topic][p.ID] = kgo.NewOffset().At(partitionState.next.Offset).WithEpoch(partitionState.next.LeaderEpoch)
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &consumerSession{cancel: cancel, isPaused: map[Partition]bool{}}
	s.decompressor = &boundedDecompressor{ctx: ctx, smallDecompressor: cluster.defaultDecompressor(), maxBatchBytes: options.MaxBatchBytes, limiter: options.Limiter}
	maxConcurrentFetches := -1
	if options.DisablePrefetch {
		maxConcurrentFetches = 0
	}
	var err error
	s.client, err = cluster.config.Client(
		kgo.SeedBrokers(cluster.listSeedBrokers()...), kgo.ConsumePartitions(offsets), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(int32(options.FetchBytes)), kgo.FetchMaxPartitionBytes(int32(options.FetchBytes)),
		kgo.FetchMaxWait(fetchMaxWait), kgo.MaxConcurrentFetches(maxConcurrentFetches),
		kgo.WithPools(&sharedRecordPool), kgo.WithDecompressor(s.decompressor), kgo.WithHooks(s),
		kgo.RetryBackoffFn(s.computeBackoff), kgo.DisableClientMetrics(),
	)
	if err != nil {
		cancel()
		return nil, err
	}
	return s, nil
}

func (s *consumerSession) computeBackoff(failureCount int) time.Duration {
	if s.decompressor.hasDeferred.Swap(false) {
		return 5 * time.Millisecond
	}
	return min(time.Duration(failureCount)*100*time.Millisecond, time.Second)
}

// close does not wait for the client, which can take a second to end its fetch sessions on a hung broker.
func (s *consumerSession) close() {
	if s == nil {
		return
	}
	s.cancel()
	go func() {
		s.client.Close()
		s.decompressor.limiter.release(s.decompressor.takeReservation())
	}()
}

func (s *consumerSession) applyPauses(assignments map[Partition]*assignment) {
	for p, partitionState := range assignments {
		if partitionState.isPaused == s.isPaused[p] {
			continue
		}
		partitions := map[string][]int32{p.Topic: {p.ID}}
		if s.isPaused[p] = partitionState.isPaused; partitionState.isPaused {
			s.client.PauseFetchPartitions(partitions)
		} else {
			s.client.ResumeFetchPartitions(partitions)
		}
	}
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *consumerSession) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, metrics kgo.FetchBatchMetrics) {
	const batchHeaderBytes = 61
	s.batchBytes.Store(int64(metrics.CompressedBytes + batchHeaderBytes))
	s.decompressedBatchBytes.Store(int64(metrics.UncompressedBytes + batchHeaderBytes))
}

// limitFetchBytes sets the fetch size to a whole number of batches like the latest one, which decompress
// to about targetBytes. A broker fills any remainder with a partial batch that must be fetched again.
func (s *consumerSession) limitFetchBytes(targetBytes int64) {
	if decompressedBytes := s.decompressedBatchBytes.Load(); decompressedBytes > 0 {
		batchBytes := s.batchBytes.Load()
		limit := max(1, targetBytes/max(decompressedBytes, batchBytes))*batchBytes + batchBytes/64
		limit = min(max(limit, targetBytes/32), MaxRecordBytes)
		s.client.UpdateFetchMaxBytes(int32(limit), int32(limit))
	}
}

// attachReservation moves the limiter's bytes for the polled batches to the largest of fetches.
func (s *consumerSession) attachReservation(fetches []Fetch) {
	limiter, reservedBytes := s.decompressor.limiter, s.decompressor.takeReservation()
	if len(fetches) == 0 {
		limiter.release(reservedBytes)
		return
	}
	largest := &fetches[0]
	for i := range fetches {
		if fetches[i].SizeBytes > largest.SizeBytes {
			largest = &fetches[i]
		}
	}
	largest.limiter, largest.reservedBytes = limiter, reservedBytes
}

// recordPool implements kgo.PoolRecords, with one pool for each power-of-two capacity.
type recordPool [16]sync.Pool

var sharedRecordPool recordPool

func (p *recordPool) GetRecords(count int) []kgo.Record {
	class := bits.Len(uint(max(count, 1) - 1))
	if class >= len(p) {
		return make([]kgo.Record, count)
	}
	if records, ok := p[class].Get().(*[]kgo.Record); ok {
		return *records
	}
	return make([]kgo.Record, 1<<class)
}

func (p *recordPool) PutRecords(records []kgo.Record) {
	if class := bits.Len(uint(cap(records) - 1)); class < len(p) && cap(records) == 1<<class {
		p[class].Put(&records)
	}
}
