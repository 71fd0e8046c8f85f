// Package lastvalue searches the records of a topic that precede a job's first offsets. It finds the
// state at the start (values, alarms, connection states, constants and histogram edges), and the
// samples of the window that a fast clock has put there.
//
// A scanner reads the partitions backwards in growing steps for a goal. It summarises each step as a
// segment, which names the newest record of every source, and keeps the segments in a persistent
// index. A later search therefore reads only the records that no search has read before.
package lastvalue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"uuid"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/source"
)

const (
	// maxCoalescedOffsetGap is how far apart two large records may be to be fetched in one read.
	maxCoalescedOffsetGap = 16
	// checkLogStart looks for a lead above minSignificantLead in this many records.
	logStartRecordCount = 64
	minSignificantLead  = time.Second
)

// Reader is the part of kafka.Cluster that a Search uses. It must be safe for concurrent use.
type Reader interface {
	SeekTime(ctx context.Context, partitions []kafka.Partition, timestampNs int64) (map[kafka.Partition]kafka.SeekResult, error)
	ReadRange(ctx context.Context, p kafka.Partition, firstOffset, endOffset int64, handle func(kafka.Record) bool) error
}

// Options configure a Search.
type Options struct {
	Settings config.Job
	StartNs  int64
	// IndexDirectory holds the index of each topic, and is created if needed. If it is empty, no index is stored.
	IndexDirectory string
	// LeaderEpochs are the current ones, by partition. A log may have been truncated since an earlier epoch.
	LeaderEpochs map[int32]int32
}

// Result is the state at the start.
type Result struct {
	Streams  []source.SearchResult // in the order of the targets
	Warnings []string
}

// Search is one job's search of one topic. Its calls share one budget, and must not overlap.
type Search struct {
	topic         string
	targets       []source.SearchTarget
	scanner       scanner
	isIndexLoaded bool
	isLeadUnknown map[*source.SearchTarget]bool // FindFirstOffsets ended before it found the stream

	warnings, failures []string
}

// NewSearch prepares the search of a topic's partitions for targets. It does no I/O.
func NewSearch(reader Reader, topic string, topicID uuid.UUID, partitions []kafka.Partition, targets []source.SearchTarget, options Options) *Search {
	streams := map[string][]*structure.Stream{}
	var decodeSettings []string
	for _, target := range targets {
		spec := target.Spec
		streams[spec.Source] = append(streams[spec.Source], spec)
		if spec.DecodeContext(0) != (schemas.Context{}) {
			decodeSettings = append(decodeSettings, fmt.Sprintf("%q %q %q", spec.Source, spec.TimeColumn, spec.FrameEncoding))
		}
	}
	return &Search{topic: topic, targets: targets, isLeadUnknown: map[*source.SearchTarget]bool{}, scanner: scanner{
		reader: reader, partitions: partitions, options: options, streams: streams, isIndexVerified: map[kafka.Partition]bool{},
		index: newIndex(options.IndexDirectory, topic, topicID, decodeSettings),
	}}
}

func (s *Search) addWarning(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf("topic %q: %s", s.topic, fmt.Sprintf(format, args...)))
}

func (s *Search) addFailure(format string, args ...any) {
	s.failures = append(s.failures, fmt.Sprintf("topic %q: %s", s.topic, fmt.Sprintf(format, args...)))
}

// Failures returns the reasons why samples of the window may precede the offsets of FindFirstOffsets.
func (s *Search) Failures() []string { return s.failures }

func (s *Search) scanBackward(ctx context.Context, endOffsets map[int32]int64, g scanGoal) ([]*cursor, error) {
	if !s.isIndexLoaded {
		s.isIndexLoaded = true
		if err := s.scanner.index.load(); err != nil {
			s.addWarning("read the last-value index: %v", err)
		}
	}
	return s.scanner.scanBackward(ctx, endOffsets, g)
}

// FindFirstOffsets takes each partition's offset at --time-before-start before the start, and returns the offsets
// at which the job must begin to read, which are earlier if a source runs ahead. It fails only if ctx ends.
func (s *Search) FindFirstOffsets(ctx context.Context, offsets map[int32]int64) (map[int32]int64, error) {
	options := s.scanner.options
	g := newLeadGoal(s.targets, maps.Clone(offsets), options)
	cursors, err := s.scanBackward(ctx, offsets, g)
	for _, t := range g.targets {
		if t.hasLongLead && slices.ContainsFunc(cursors, func(c *cursor) bool { return t.isFollowed[c.partition.ID] }) {
			s.addFailure("source %q has samples of the window in records with a much earlier Kafka time, and the search for the first of them ended: %v", t.Spec.Source, err)
		}
	}
	for _, c := range cursors {
		for _, target := range listUnresolved(g, c) {
			s.isLeadUnknown[target] = true
		}
	}
	if g.maxLeadNs > 0 {
		results, err := s.scanner.seekTime(ctx, options.StartNs-g.maxLeadNs-g.marginNs)
		if err != nil {
			s.addFailure("seek back by the lead of a source whose clock is fast: %v", err)
		}
		for p, result := range results {
			g.firstOffsets[p.ID] = min(g.firstOffsets[p.ID], result.Offset)
		}
	}
	for p, bounds := range s.scanner.bounds {
		if bounds.LogStartOffset > 0 && g.firstOffsets[p.ID] <= bounds.LogStartOffset {
			s.checkLogStart(ctx, p, bounds)
		}
	}
	return g.firstOffsets, ctx.Err()
}

// checkLogStart fails the job if a source's oldest record in a partition precedes the start by its Kafka time,
// but not by its samples. The deleted records before it may then have had samples of the window.
func (s *Search) checkLogStart(ctx context.Context, p kafka.Partition, bounds kafka.SeekResult) {
	if bounds.TimestampNs >= s.scanner.options.StartNs || bounds.LogStartOffset >= bounds.HighWatermark {
		return
	}
	endOffset := min(bounds.LogStartOffset+logStartRecordCount, bounds.HighWatermark)
	read := s.scanner.readRange(ctx, p, bounds.LogStartOffset, endOffset, false)
	for _, name := range slices.Sorted(maps.Keys(read.early)) {
		if early := read.early[name]; early.beginsStep && (early.hasLongLead || early.maxLeadNs > int64(minSignificantLead)) {
			s.addFailure("source %q runs ahead of Kafka's clock, and the deleted records before offset %d of partition %d may have had samples of the window",
				name, bounds.LogStartOffset, p.ID)
		}
	}
}

// FindInitialValues searches the records before firstOffsets for the state at the start. It fails only if ctx ends.
func (s *Search) FindInitialValues(ctx context.Context, firstOffsets map[int32]int64) (Result, error) {
	g := newStateGoal(s.targets, s.scanner.options)
	s.readCompactedCopies(ctx, g.targets)
	cursors, scanErr := s.scanBackward(ctx, firstOffsets, g)
	if err := s.scanner.index.save(); err != nil {
		s.addWarning("store the last-value index: %v", err)
	}
	records := make([][]candidate, len(g.targets))
	for i, t := range g.targets {
		records[i] = t.listRecords()
	}
	fetchErr := s.fetchValues(ctx, records)

	var unsearchedUntilNs int64
	for _, c := range cursors {
		unsearchedUntilNs = max(unsearchedUntilNs, g.unsearchedUntilNs(c))
	}
	results := make([]source.SearchResult, len(g.targets))
	for i, t := range g.targets {
		if len(cursors) > 0 && unsearchedUntilNs >= t.thresholdNs() {
			results[i].UnsearchedUntilNs = max(1, unsearchedUntilNs)
		}
		if s.isLeadUnknown[&s.targets[i]] {
			results[i].CoveredLeadNs = int64(max(g.options.Settings.TimeBeforeStart, minSignificantLead))
		}
		for _, foundCandidate := range records[i] {
			if foundCandidate.Value == nil { // deleted since it was indexed, or unreadable
				results[i].UnsearchedUntilNs = max(results[i].UnsearchedUntilNs, foundCandidate.SampleNs, foundCandidate.KafkaTimeNs)
				continue
			}
			record := kafka.Record{Value: foundCandidate.Value, Offset: foundCandidate.Offset, Time: foundCandidate.KafkaTimeNs}
			results[i].Records = append(results[i].Records, source.FoundRecord{Record: record, Schema: foundCandidate.schema})
		}
	}
	if err := cmp.Or(fetchErr, scanErr); err != nil && !errors.Is(err, errBudget) {
		s.addWarning("the search for last values failed: %v", err)
	}
	return Result{results, s.warnings}, ctx.Err()
}

func (s *Search) readCompactedCopies(ctx context.Context, targets []*stateTarget) {
	byTopic := map[string][]*stateTarget{}
	for _, t := range targets {
		if t.Spec.LastValue == structure.Compacted {
			byTopic[t.Spec.LastValueTopic] = append(byTopic[t.Spec.LastValueTopic], t)
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		if err := readCompactedCopy(ctx, topic, byTopic[topic], s.scanner.options); err != nil {
			s.addWarning("searched, because last_value_topic %q cannot be read: %v", topic, err)
		}
	}
}

// fetchValues reads the records that were too large for their entries.
func (s *Search) fetchValues(ctx context.Context, records [][]candidate) error {
	missingValues := map[int32]map[int64][]*candidate{}
	for _, candidates := range records {
		for i := range candidates {
			if c := &candidates[i]; c.Value == nil {
				if missingValues[c.partition] == nil {
					missingValues[c.partition] = map[int64][]*candidate{}
				}
				missingValues[c.partition][c.Offset] = append(missingValues[c.partition][c.Offset], c)
			}
		}
	}
	for partition, byOffset := range missingValues {
		for offsets := slices.Sorted(maps.Keys(byOffset)); len(offsets) > 0; {
			count := 1
			for count < len(offsets) && offsets[count]-offsets[count-1] <= maxCoalescedOffsetGap {
				count++
			}
			err := s.scanner.reader.ReadRange(ctx, kafka.Partition{Topic: s.topic, ID: partition}, offsets[0], offsets[count-1]+1, func(record kafka.Record) bool {
				for _, c := range byOffset[record.Offset] {
					c.Value = slices.Clone(record.Value)
				}
				return true
			})
			if err != nil {
				return err
			}
			offsets = offsets[count:]
		}
	}
	return nil
}
