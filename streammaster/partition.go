package streammaster

import (
	"cmp"
	"slices"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/source"
	"nxwriter/writer"
)

// maxNamedRejections bounds the warnings about bad records for each partition.
const maxNamedRejections = 10

// partitionCheckpoint is the state of a partition that survives a restart.
type partitionCheckpoint struct {
	Next        kafka.Position   `json:"next"` // the next record to deliver
	FirstOffset int64            `json:"first_offset"`
	Counts      report.Partition `json:"counts"`
	Rereads     rereads          `json:"rereads,omitzero"`
	// Origin is the first offset that had a sample of the window, or nil.
	Origin *int64 `json:"origin,omitzero"`
	// PreStartOffset is a high watermark from before the window began.
	PreStartOffset int64 `json:"pre_start_offset,omitzero"`
	// The record at PostStartOffset had not arrived at PostStartNs, the first such time from the start on, or 0.
	PostStartOffset int64 `json:"post_start_offset,omitzero"`
	PostStartNs     int64 `json:"post_start_ns,omitzero"`
	// PendingLoss describes deleted records that are a failure unless the next record precedes the start.
	PendingLoss string `json:"pending_loss,omitzero"`
}

// deliveryContext holds the job's values that apply to every record of one merge.
type deliveryContext struct {
	window                           writer.Window
	nowNs, deadlineNs, lateDataEndNs int64
	hasPassedStop                    bool // every stream of the topic has had a sample after the stop
}

// partitionReader queues one partition's fetches and delivers their records to the topic's router.
type partitionReader struct {
	partitionCheckpoint
	router      *source.Router
	diagnostics *diagnostics
	health      partitionHealth
	end         partitionEnd

	consumer    *kafka.Consumer
	generation  int // of its assignment, or 0 while it is unassigned
	isPaused    bool
	fetchOffset int64 // after the latest fetch
	fetchErr    error // of the latest fetch
	lastFetchNs int64 // when it last made progress, or was assigned or resumed

	queue       []*recordBatch
	queuedBytes int
	// The merge keys of the first queued record, as of findHead.
	headOrderNs, headKafkaTimeNs int64

	delivery       source.Delivery // reused for each record
	last           deliveredRecord
	deliveredBytes int64 // since the topic last collected them
	isAfterStop    bool  // it has had a sample after the stop
}

// deliveredRecord holds the times of the latest record that a stream subscribes to.
type deliveredRecord struct {
	orderNs, fetchedNs, arrivalNs, deliveredNs int64
	kafkaTimeNs, sampleTimeNs                  int64
	freshLatencyNs                             int64 // of the latest sample that was not a repeat
}

// assign starts or restarts fetching at Next.
func (p *partitionReader) assign(nowNs int64) {
	p.discardQueue()
	p.generation, p.isPaused = p.consumer.Assign(p.Next), false
	p.fetchOffset, p.lastFetchNs = p.Next.Offset, nowNs
}

func (p *partitionReader) unassign() {
	p.discardQueue()
	p.consumer.Unassign(p.Next.Partition)
	p.generation = 0
}

func (p *partitionReader) discardQueue() {
	for _, batch := range p.queue {
		batch.release()
	}
	p.queue, p.queuedBytes = nil, 0
}

// applyBackPressure pauses fetching while more than limitBytes are queued.
func (p *partitionReader) applyBackPressure(limitBytes int, nowNs int64) {
	if isFull := p.queuedBytes > limitBytes; isFull != p.isPaused {
		p.isPaused, p.lastFetchNs = isFull, nowNs
		p.consumer.SetPaused(p.Next.Partition, isFull)
	}
}

// hasBacklog reports whether Kafka is known to have records that are not yet fetched.
func (p *partitionReader) hasBacklog() bool {
	return p.fetchOffset < p.health.highWatermark && p.fetchErr == nil && !p.end.isPastWindow
}

func (p *partitionReader) enqueueBatch(batch *recordBatch, nowNs int64) {
	if p.fetchErr = batch.Err; batch.Err != nil {
		p.Counts.KafkaErrors++
	}
	batch.receivedNs, batch.arrivedAfterNs = nowNs, p.health.observeFetch(p.fetchOffset, &batch.Fetch, batch.requestedAfterNs)
	if batch.Next.Offset != p.fetchOffset {
		p.lastFetchNs = nowNs
	}
	p.queue = append(p.queue, batch)
	p.fetchOffset, p.queuedBytes = batch.Next.Offset, p.queuedBytes+batch.SizeBytes
}

// findHead delivers records until one that a stream subscribes to is first, and reports whether there is one.
func (p *partitionReader) findHead(c *deliveryContext) bool {
	if bound := p.health.notYetArrived; p.PostStartNs == 0 && bound.timeNs >= c.window.Start {
		p.PostStartOffset, p.PostStartNs = bound.offset, bound.timeNs
	}
	for len(p.queue) > 0 {
		switch batch := p.queue[0]; {
		case p.end.isPastWindow:
			p.unassign()
		case len(batch.Records) == 0:
			p.dequeueBatch(c)
		case batch.decodedRecords[0].isRouted:
			p.headOrderNs, p.headKafkaTimeNs = batch.decodedRecords[0].OrderNs, batch.Records[0].Time
			return true
		default:
			p.deliverHead(c)
		}
	}
	return false
}

// dequeueBatch removes the first batch, which has no records left.
func (p *partitionReader) dequeueBatch(c *deliveryContext) {
	batch := p.queue[0]
	if batch.Loss != nil {
		p.handleLoss(batch.Loss, c)
	}
	p.Next, p.queuedBytes = batch.Next, p.queuedBytes-batch.SizeBytes
	batch.release()
	p.queue = slices.Delete(p.queue, 0, 1)
}

func (p *partitionReader) handleLoss(loss *kafka.Loss, c *deliveryContext) {
	switch loss.Kind {
	case kafka.LossDeleted:
		if c.nowNs < c.window.Start || loss.EndOffset <= p.PreStartOffset {
			return
		}
		if p.Origin == nil {
			p.PendingLoss = cmp.Or(p.PendingLoss, loss.String())
			return
		}
	case kafka.LossTruncated, kafka.LossTopicRecreated: // the offsets now identify other records
		p.end, p.Rereads, p.PreStartOffset, p.PostStartNs = partitionEnd{}, rereads{}, 0, 0
		if loss.Kind == kafka.LossTruncated && c.nowNs < c.window.Start {
			return
		}
	}
	p.Counts.Gaps++
	p.diagnostics.addLoss(p.Next.Partition, loss)
}

// resolvePendingLoss makes PendingLoss a failure unless it isBeforeStart.
func (p *partitionReader) resolvePendingLoss(isBeforeStart bool) {
	if p.PendingLoss != "" && !isBeforeStart {
		p.Counts.Gaps++
		p.diagnostics.addLoss(p.Next.Partition, p.PendingLoss)
	}
	p.PendingLoss = ""
}

// deliverHead delivers and dequeues the first record.
func (p *partitionReader) deliverHead(c *deliveryContext) {
	batch := p.queue[0]
	record, head := &batch.Records[0], &batch.decodedRecords[0]
	if p.PendingLoss != "" {
		p.resolvePendingLoss(record.Time < c.window.Start)
	}
	kafkaTimeNs := min(record.Time, c.nowNs)
	arrivalNs := max(kafkaTimeNs, batch.arrivedAfterNs)
	if record.Offset >= p.PostStartOffset { // after a resume, nothing else shows this
		arrivalNs = max(arrivalNs, p.PostStartNs)
	}
	p.delivery = source.Delivery{
		Window: c.window, Partition: p.Next.ID, KafkaTimeNs: kafkaTimeNs, ArrivalNs: arrivalNs,
		Late: arrivalNs > c.deadlineNs, FilteredUntilNs: p.Rereads.findFilteredUntil(record.Offset),
	}
	result := p.router.Deliver(&head.Decoded, &p.delivery)
	if p.delivery.FilteredUntilNs == source.FirstRead {
		p.countRecord(record, head.isRouted, &result)
	}
	if result.AfterStop {
		p.Rereads.observeAfterStop(record.Offset)
		p.isAfterStop = true
	}
	if result.InWindow && p.Origin == nil {
		p.Origin = new(record.Offset)
	}
	if p.last.arrivalNs = arrivalNs; head.isRouted {
		p.last.orderNs, p.last.fetchedNs, p.last.deliveredNs = head.OrderNs, batch.receivedNs, c.nowNs
		if p.last.kafkaTimeNs, p.last.sampleTimeNs = record.Time, head.FirstSampleNs; result.Fresh {
			p.last.freshLatencyNs = c.nowNs - head.FirstSampleNs
		}
	}
	p.end.observeRecord(record.Time, c.lateDataEndNs, c.nowNs, len(record.Value), result.InWindow, c.hasPassedStop)
	p.Next.Offset, p.Next.LeaderEpoch = record.Offset+1, record.LeaderEpoch
	batch.Records, batch.decodedRecords = batch.Records[1:], batch.decodedRecords[1:]
}

func (p *partitionReader) countRecord(record *kafka.Record, isRouted bool, result *source.Result) {
	p.Counts.Received++
	p.deliveredBytes += int64(len(record.Value))
	if isRouted {
		p.Counts.Processed++
	}
	switch result.Class {
	case source.UnknownSchema:
		p.Counts.Unknown++
	case source.TooShort:
		p.Counts.TooShort++
	case source.Malformed:
		p.Counts.Malformed++
	}
	if result.Err != nil && result.Class != source.UnknownSchema && p.Counts.TooShort+p.Counts.Malformed <= maxNamedRejections {
		p.diagnostics.addWarning("%v offset %d: %v", p.Next.Partition, record.Offset, result.Err)
	}
}

// moveStop rewinds to the first record whose samples the new stop may include.
func (p *partitionReader) moveStop(oldStopNs, newStopNs, nowNs int64) {
	offset := p.Rereads.moveStop(p.Next.Offset, oldStopNs, newStopNs)
	p.end.resetSequence()
	p.isAfterStop = p.isAfterStop && newStopNs < oldStopNs
	if offset != p.Next.Offset {
		p.Next.Offset = offset
		p.assign(nowNs)
	} else if p.generation == 0 {
		p.assign(nowNs)
	}
}

// isFinished reports whether the partition is complete, or cannot be read any further.
func (p *partitionReader) isFinished(stop *StopCondition) bool {
	return stop.IsComplete(&p.end, p.Next.Offset) ||
		kafka.IsNonRetriable(p.fetchErr) && len(p.queue) == 0 && p.end.snapshotNs >= stop.DeadlineNs()
}

// findReadUntil returns the time before which every record that reached the partition has been delivered.
func (p *partitionReader) findReadUntil() int64 {
	p.health.observeDelivery(p.Next.Offset, p.last.arrivalNs)
	return p.health.readUntilNs
}
