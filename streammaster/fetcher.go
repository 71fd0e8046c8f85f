package streammaster

import (
	"context"
	"sync"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/source"
)

const (
	// maxConsumerCount bounds a job's connections. Up to this count each
	// partition has its own consumer, so that it is fetched and decompressed in
	// parallel, and pausing it discards no prefetched records.
	maxConsumerCount = 32
	minFetchBytes    = 64 << 10
	maxFetchBytes    = 2 << 20
	// tailPollInterval keeps a low-rate partition from costing one fetch for each record.
	tailPollInterval = 10 * time.Millisecond
)

// fetcher distributes partitions over consumers. It polls each, and decodes its records, in a goroutine.
type fetcher struct {
	results chan *recordBatch

	ctx         context.Context
	cluster     *kafka.Cluster
	options     kafka.ConsumerOptions
	routers     map[string]*source.Router // by topic
	consumers   []*kafka.Consumer
	byPartition map[kafka.Partition]*kafka.Consumer
	pollers     sync.WaitGroup
}

// newFetcher creates a fetcher that polls until ctx ends. It decodes the records of the topics in routers.
func newFetcher(ctx context.Context, cluster *kafka.Cluster, options kafka.ConsumerOptions, routers map[string]*source.Router) *fetcher {
	options.FetchBytes = minFetchBytes
	return &fetcher{
		results: make(chan *recordBatch, 2), ctx: ctx, cluster: cluster, options: options, routers: routers,
		byPartition: map[kafka.Partition]*kafka.Consumer{},
	}
}

// findConsumer returns the consumer for a partition, and starts it if necessary.
func (f *fetcher) findConsumer(p kafka.Partition) *kafka.Consumer {
	if f.byPartition[p] == nil {
		if len(f.consumers) < maxConsumerCount {
			consumer := f.cluster.NewConsumer(f.options)
			f.consumers = append(f.consumers, consumer)
			f.pollers.Go(func() { f.pollConsumer(consumer) })
		}
		f.byPartition[p] = f.consumers[len(f.byPartition)%maxConsumerCount]
	}
	return f.byPartition[p]
}

// resizeFetches divides budgetBytes among the partitions that have a backlog.
// Each holds up to four fetches: two queued, one polled and one prefetched.
func (f *fetcher) resizeFetches(budgetBytes, backlogCount int) {
	f.options.FetchBytes = min(max(budgetBytes/(4*max(1, backlogCount)), minFetchBytes), maxFetchBytes)
	for _, consumer := range f.consumers {
		consumer.SetFetchBytes(f.options.FetchBytes)
	}
}

// waitForPollers returns once the pollers have ended with ctx, and releases their unreceived batches.
func (f *fetcher) waitForPollers() {
	f.pollers.Wait()
	for len(f.results) > 0 {
		(<-f.results).release()
	}
}

func (f *fetcher) pollConsumer(consumer *kafka.Consumer) {
	defer consumer.Close()
	// The consumer sends its next request only after the previous response was polled.
	for previousPollNs := time.Now().UnixNano(); f.ctx.Err() == nil; {
		fetches := consumer.Poll(f.ctx)
		if len(fetches) == 0 {
			continue
		}
		pollNs, isAtTail := time.Now().UnixNano(), true
		for _, fetch := range fetches {
			isAtTail = isAtTail && fetch.Next.Offset >= fetch.HighWatermark && fetch.SizeBytes < minFetchBytes
			router := f.routers[fetch.Next.Topic]
			for router != nil && len(fetch.Records) > maxBatchRecords {
				f.sendBatch(newRecordBatch(fetch.SplitOff(maxBatchRecords), router, previousPollNs))
			}
			f.sendBatch(newRecordBatch(fetch, router, previousPollNs))
		}
		if previousPollNs = pollNs; isAtTail {
			kafka.SleepContext(f.ctx, tailPollInterval)
		}
	}
}

func (f *fetcher) sendBatch(batch *recordBatch) {
	select {
	case f.results <- batch:
	case <-f.ctx.Done():
		batch.release()
	}
}
