package streammaster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/source"
	"nxwriter/streammaster/lastvalue"
)

// maxConcurrentSearches bounds the memory and connections of a job's last-value searches.
const maxConcurrentSearches = 4

// jobReader is the Kafka side of a running job: it keeps the topics positioned,
// fetched and merged. Its methods run on the job's goroutine.
type jobReader struct {
	task     *FileWriterTask
	settings config.Job
	budget   *Budget
	state    *jobState
	health   clusterHealth

	cluster  *kafka.Cluster
	fetcher  *fetcher
	snapshot *metadataSnapshot // the latest

	// Background work runs until ctx ends, and sends a function that applies its result.
	ctx         context.Context
	cancel      context.CancelFunc
	completions chan func()
	workers     sync.WaitGroup
	searchSlots chan struct{}

	hasWarnedOfOutage bool
	// isResuming holds until Kafka has responded to a job that has run before.
	isResuming bool
}

func newJobReader(ctx context.Context, task *FileWriterTask, settings config.Job, budget *Budget, state *jobState) (*jobReader, error) {
	cluster, err := settings.Kafka.Connect(settings.MetadataTimeout)
	if err != nil {
		return nil, err
	}
	r := &jobReader{
		task: task, settings: settings, budget: budget, state: state, cluster: cluster,
		completions: make(chan func()), searchSlots: make(chan struct{}, maxConcurrentSearches),
		isResuming: task.Checkpoint != nil || task.Origins != nil,
	}
	r.ctx, r.cancel = context.WithCancel(ctx)
	routers := make(map[string]*source.Router, len(state.topics))
	for _, t := range state.topics {
		routers[t.name] = t.router
	}
	r.fetcher = newFetcher(r.ctx, cluster, kafka.ConsumerOptions{Limiter: budget.limiter, CompactionSinceNs: max(1, state.window.Start)}, routers)
	state.refreshStreamState(settings)
	r.assignPartitions()
	return r, nil
}

// close stops the background work and releases the queued records.
func (r *jobReader) close() {
	r.cancel()
	r.workers.Wait()
	r.fetcher.waitForPollers()
	r.cluster.Close()
	for p := range r.state.allPartitions {
		p.discardQueue()
	}
}

func (r *jobReader) runInBackground(work func() (apply func())) {
	r.workers.Go(func() {
		if apply := work(); r.ctx.Err() == nil { // or else the result may be incomplete
			select {
			case r.completions <- apply:
			case <-r.ctx.Done():
			}
		}
	})
}

// assignPartitions starts fetching the partitions that have no consumer yet.
func (r *jobReader) assignPartitions() {
	r.resizeFetches()
	for p := range r.state.allPartitions {
		if p.consumer == nil {
			p.consumer = r.fetcher.findConsumer(p.Next.Partition)
			p.assign(time.Now().UnixNano())
		}
	}
}

func (r *jobReader) resizeFetches() {
	backlogCount := 0
	for p := range r.state.allPartitions {
		if p.Next.Offset < p.health.highWatermark || p.consumer == nil {
			backlogCount++
		}
	}
	r.fetcher.resizeFetches(r.budget.Half(), backlogCount)
}

// runStep starts the work that is due and delivers the queued records. It returns when to step again.
func (r *jobReader) runStep(nowNs int64) (nextStepNs int64) {
	state, nextStepNs := r.state, int64(never)
	if r.health.pendingSinceNs == 0 {
		if nextStepNs = r.health.findSnapshotTime(state.window.Stop, state.stop.DeadlineNs()); nowNs >= nextStepNs {
			r.requestSnapshot(nowNs)
			nextStepNs = never
		}
	}
	// Without memory to queue them, records are written out of order and sorted at the close.
	isForced := state.countQueuedBytes() > r.budget.Half() || r.budget.limiter.HasWaiters()
	for _, t := range state.topics {
		if nowNs >= t.mergeAtNs || isForced {
			t.deliverRecords(&state.stop, state.newDeliveryContext(nowNs), isForced)
			for _, p := range t.partitions {
				p.applyBackPressure(r.fetcher.options.FetchBytes, nowNs)
			}
		}
		nextStepNs = min(nextStepNs, t.mergeAtNs)
	}
	return nextStepNs
}

// isComplete reports whether the deadline has passed and every topic has been consumed up to it.
func (r *jobReader) isComplete(nowNs int64) bool {
	stop := &r.state.stop
	isComplete := func() bool {
		return r.health.healthySnapshotNs >= stop.DeadlineNs() && nowNs >= stop.DeadlineNs() &&
			!slices.ContainsFunc(r.state.topics, func(t *topicReader) bool { return !t.isFinished(stop) })
	}
	if !isComplete() {
		return false
	}
	r.state.refreshStreamState(r.settings) // the latest records may show that more are in flight
	return isComplete()
}

func (r *jobReader) requestSnapshot(nowNs int64) {
	r.health.pendingSinceNs = nowNs
	names := make([]string, len(r.state.topics))
	for i, t := range r.state.topics {
		names[i] = t.name
	}
	r.runInBackground(func() func() {
		snapshot := takeSnapshot(r.ctx, r.cluster, names)
		return func() { r.applySnapshot(snapshot) }
	})
}

func (r *jobReader) applySnapshot(snapshot *metadataSnapshot) {
	state, nowNs := r.state, time.Now().UnixNano()
	r.snapshot = snapshot
	hangStartNs := r.health.observeSnapshot(snapshot)
	isDisrupted := r.health.err != nil || r.isResuming
	r.isResuming = r.isResuming && r.health.err != nil
	for _, t := range state.topics {
		metadata, isDescribed := snapshot.topics[t.name]
		if !isDescribed {
			continue
		}
		if t.err = cmp.Or(metadata.Err, t.seekErr); metadata.Err != nil {
			r.health.nextSnapshotNs = nowNs + int64(kafka.RetryBackoff)
			continue
		}
		if t.isRecreated(metadata.ID) {
			t.deliverRecords(&state.stop, state.newDeliveryContext(nowNs), true)
			t.dropRecreatedPartitions(metadata.ID)
		}
		unknownPartitions, isTopicDisrupted := t.applySnapshot(snapshot, &state.stop, state.window.Start, hangStartNs)
		isDisrupted = isDisrupted || isTopicDisrupted
		r.positionPartitions(t, metadata, unknownPartitions)
	}
	if isDisrupted {
		state.stop.ObserveDisruption(snapshot.receivedNs)
	} else {
		state.stop.ObserveSnapshot(snapshot.requestedNs)
	}
	for _, t := range state.topics {
		t.observeEnds(snapshot, &state.stop)
	}
	r.assignPartitions()
	r.warnOfOutage(nowNs)
}

func (r *jobReader) warnOfOutage(nowNs int64) {
	isLong := r.health.err != nil && nowNs-r.health.outageStartNs >= int64(r.settings.KafkaErrorTimeout)
	if isLong && !r.hasWarnedOfOutage {
		r.state.diagnostics.addWarning("Kafka was unreachable from %s for over %v: %v", formatTime(r.health.outageStartNs), r.settings.KafkaErrorTimeout, r.health.err)
	}
	r.hasWarnedOfOutage = isLong
}

func formatTime(timeNs int64) string { return time.Unix(0, timeNs).UTC().Format(time.RFC3339Nano) }

// positionPartitions seeks a topic's first partitions. Those that are created
// during the job are consumed from their beginning.
func (r *jobReader) positionPartitions(t *topicReader, metadata kafka.TopicMetadata, unknownPartitions []kafka.Partition) {
	if includes := r.task.IncludesPartition; includes != nil {
		unknownPartitions = slices.DeleteFunc(unknownPartitions, func(p kafka.Partition) bool { return !includes(p) })
	}
	switch {
	case t.isSeeking:
	case len(unknownPartitions) > 0 && len(t.partitions) == 0 && !t.IsSearched && !t.isSearching:
		r.startSeek(t, metadata, unknownPartitions)
	default:
		for _, p := range unknownPartitions {
			position := p.At(0)
			position.TopicID = metadata.ID
			t.addPartition(partitionCheckpoint{Next: position})
		}
		if t.isPositioned = true; !t.IsSearched && !t.isSearching && len(t.partitions) > 0 { // resumed during the search
			var partitions []kafka.Partition
			for _, p := range t.partitions {
				partitions = append(partitions, p.Next.Partition)
			}
			r.startSearch(t, r.newSearch(t, metadata, partitions))
		}
	}
}

func (r *jobReader) newSearch(t *topicReader, metadata kafka.TopicMetadata, partitions []kafka.Partition) *lastvalue.Search {
	options := lastvalue.Options{Settings: r.settings, StartNs: r.state.window.Start, IndexDirectory: r.task.IndexDirectory, LeaderEpochs: map[int32]int32{}}
	for _, p := range metadata.Partitions {
		options.LeaderEpochs[p.ID] = p.LeaderEpoch
	}
	return lastvalue.NewSearch(r.cluster, t.name, metadata.ID, partitions, t.router.SearchTargets(), options)
}

func (r *jobReader) startSeek(t *topicReader, metadata kafka.TopicMetadata, partitions []kafka.Partition) {
	t.isSeeking = true
	search := r.newSearch(t, metadata, partitions)
	seeker := seeker{
		cluster: r.cluster, settings: r.settings, window: r.state.window,
		lateDataEndNs: r.state.stop.LateDataEndNs(), sentNs: r.task.SentNs, origins: r.task.Origins,
	}
	r.runInBackground(func() func() {
		starts, err := seeker.seekPartitions(r.ctx, metadata, partitions)
		if err == nil {
			err = moveBackByLead(r.ctx, search, starts)
		}
		return func() { r.applySeek(t, search, starts, err) }
	})
}

// moveBackByLead moves starts back to include the samples of sources whose clocks run ahead.
func moveBackByLead(ctx context.Context, search *lastvalue.Search, starts []partitionStart) error {
	offsets := make(map[int32]int64, len(starts))
	for _, start := range starts {
		offsets[start.position.ID] = start.position.Offset
	}
	offsets, err := search.FindFirstOffsets(ctx, offsets)
	for i := range starts {
		starts[i].position.Offset = offsets[starts[i].position.ID]
	}
	return err
}

func (r *jobReader) applySeek(t *topicReader, search *lastvalue.Search, starts []partitionStart, err error) {
	if t.isSeeking, t.seekErr = false, nil; kafka.IsNonRetriable(err) {
		t.seekErr = err
	}
	if t.err = t.seekErr; err != nil {
		return // the next snapshot starts another seek
	}
	for _, start := range starts {
		t.addPartition(partitionCheckpoint{Next: start.position, FirstOffset: start.position.Offset})
		if start.loss != "" {
			r.state.diagnostics.addLoss(start.position.Partition, start.loss)
		}
	}
	for _, failure := range search.Failures() {
		r.state.diagnostics.addFailure("%s", failure)
	}
	r.assignPartitions()
	unknownPartitions, _ := t.applySnapshot(r.snapshot, &r.state.stop, r.state.window.Start, 0)
	t.observeEnds(r.snapshot, &r.state.stop)
	r.startSearch(t, search)
	r.positionPartitions(t, r.snapshot.topics[t.name], unknownPartitions)
}

func (r *jobReader) startSearch(t *topicReader, search *lastvalue.Search) {
	t.isSearching, t.holdUntilNs = true, time.Now().UnixNano()+searchHoldNs
	firstOffsets := make(map[int32]int64, len(t.partitions))
	for _, p := range t.partitions {
		firstOffsets[p.Next.ID] = p.FirstOffset
	}
	r.runInBackground(func() func() {
		r.searchSlots <- struct{}{}
		result, _ := search.FindInitialValues(r.ctx, firstOffsets) // it fails only if ctx has ended
		<-r.searchSlots
		return func() {
			t.isSearching, t.IsSearched, t.mergeAtNs = false, true, 0
			t.router.ApplySearch(result.Streams, r.state.window.Start)
			for _, warning := range result.Warnings {
				r.state.diagnostics.addWarning("%s", warning)
			}
		}
	})
}
