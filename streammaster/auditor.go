package streammaster

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/schemas"
	"nxwriter/source"
)

// auditSnapshotIntervalNs is how often the Auditor looks for new partitions.
const auditSnapshotIntervalNs = int64(5 * time.Second)

// Auditor checks closed jobs for samples that reach Kafka after their close. It
// consumes each partition once, however many jobs need it.
type Auditor struct {
	settings      config.Job
	budget        *Budget
	log           zerolog.Logger
	newAudits     chan *audit
	audits        []*audit                           // owned by Run, as are the following
	positions     map[kafka.Partition]kafka.Position // of the assigned partitions
	generations   map[kafka.Partition]int
	healthyNs     int64 // when the latest successful snapshot was requested
	nextRequestNs int64
}

// NewAuditor creates an Auditor. Watch makes progress only while Run is running.
func NewAuditor(settings config.Job, budget *Budget, log zerolog.Logger) *Auditor {
	return &Auditor{
		settings: settings, budget: budget, log: log, newAudits: make(chan *audit),
		positions: map[kafka.Partition]kafka.Position{}, generations: map[kafka.Partition]int{},
	}
}

// Watch returns true as soon as a new sample of job's window arrives, and false
// once all records up to job.DeadlineNs have been checked. An error other than
// that of ctx says why Kafka cannot show either.
func (a *Auditor) Watch(ctx context.Context, job ClosedJob) (hasLateData bool, err error) {
	audit := newAudit(ctx, job)
	select {
	case a.newAudits <- audit:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	select {
	case <-audit.done:
		return audit.hasLateData, audit.err
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// Run serves Watch until ctx ends.
func (a *Auditor) Run(ctx context.Context) {
	cluster, err := a.settings.Kafka.Connect(a.settings.MetadataTimeout)
	if err != nil {
		a.log.Error().Err(err).Msg("closed jobs cannot be audited for late data")
		return
	}
	defer cluster.Close()
	fetcher := newFetcher(ctx, cluster, kafka.ConsumerOptions{Limiter: a.budget.limiter}, nil)
	defer fetcher.waitForPollers()
	var requests sync.WaitGroup
	defer requests.Wait()
	snapshots := make(chan *metadataSnapshot, 1)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for isRequesting := false; ; {
		if timer.Stop(); !isRequesting && len(a.audits) > 0 {
			timer.Reset(time.Until(time.Unix(0, a.findSnapshotTime())))
		}
		auditCount, needsReassignment := len(a.audits), false
		select {
		case audit := <-a.newAudits:
			a.audits, needsReassignment = append(a.audits, audit), true
		case batch := <-fetcher.results:
			a.checkFetch(&batch.Fetch)
			batch.release()
		case <-timer.C:
			names := a.listTopics()
			isRequesting = true
			requests.Go(func() { snapshots <- takeSnapshot(ctx, cluster, names) })
		case snapshot := <-snapshots:
			isRequesting, needsReassignment = false, true
			a.applySnapshot(snapshot)
		case <-ctx.Done():
			return
		}
		if a.audits = slices.DeleteFunc(a.audits, (*audit).finishIfDone); needsReassignment || len(a.audits) != auditCount {
			a.assignPartitions(fetcher)
		}
	}
}

func (a *Auditor) listTopics() []string {
	names := map[string]bool{}
	for _, audit := range a.audits {
		for name := range audit.matchers {
			names[name] = true
		}
	}
	return slices.Collect(maps.Keys(names))
}

// findSnapshotTime returns when the next snapshot is due: periodically, and at each deadline.
func (a *Auditor) findSnapshotTime() int64 {
	dueNs := a.healthyNs + auditSnapshotIntervalNs
	for _, audit := range a.audits {
		if !audit.hasEnds {
			dueNs = min(dueNs, audit.deadlineNs)
		}
	}
	return max(dueNs, a.nextRequestNs)
}

func (a *Auditor) applySnapshot(snapshot *metadataSnapshot) {
	if a.nextRequestNs = snapshot.receivedNs + int64(kafka.RetryBackoff); snapshot.err != nil {
		return
	}
	a.healthyNs = snapshot.requestedNs
	for _, audit := range a.audits {
		audit.applySnapshot(snapshot)
	}
}

func (a *Auditor) checkFetch(fetch *kafka.Fetch) {
	p := fetch.Next.Partition
	if a.generations[p] != fetch.Generation {
		return
	}
	a.positions[p] = fetch.Next
	earliestTimesNs := findEarliestTimes(fetch.Records)
	for _, audit := range a.audits {
		audit.checkFetch(fetch, earliestTimesNs)
	}
}

// findEarliestTimes returns a lower bound on each record's Kafka and sample
// times, so that most records are decoded once and not for every audit.
func findEarliestTimes(records []kafka.Record) []int64 {
	var message schemas.Message
	timesNs := make([]int64, len(records))
	for i, record := range records {
		id, _ := schemas.Identify(record.Value)
		// The times of a bundle depend on its stream's time_column.
		if schema := schemas.ByID(id); schema == nil || schema.Layout == schemas.Bundle || schema.Decode(record.Value, &message, schemas.Context{KafkaTime: record.Time}) != nil {
			timesNs[i] = math.MinInt64
		} else {
			timesNs[i] = min(record.Time, source.FindFirstSampleFrom(&message, math.MinInt64))
		}
	}
	return timesNs
}

// assignPartitions consumes each partition from the lowest offset that an audit still needs.
func (a *Auditor) assignPartitions(fetcher *fetcher) {
	neededPositions, endOffsets := map[kafka.Partition]kafka.Position{}, map[kafka.Partition]int64{}
	for _, audit := range a.audits {
		for p, partition := range audit.partitions {
			if lowest, isNeeded := neededPositions[p]; !isNeeded || partition.next.Offset < lowest.Offset {
				neededPositions[p] = partition.next
			}
			endOffsets[p] = max(endOffsets[p], partition.end.offset)
		}
	}
	fetcher.resizeFetches(a.budget.Half()/2, len(neededPositions))
	for p := range a.positions {
		if _, isNeeded := neededPositions[p]; !isNeeded {
			fetcher.findConsumer(p).Unassign(p)
			delete(a.positions, p)
			delete(a.generations, p)
		}
	}
	for p, position := range neededPositions {
		consumer := fetcher.findConsumer(p)
		if current, isAssigned := a.positions[p]; !isAssigned || current.Offset != position.Offset {
			a.positions[p], a.generations[p] = position, consumer.Assign(position)
		}
		consumer.ExpectOffsets(map[kafka.Partition]int64{p: endOffsets[p]})
	}
}
