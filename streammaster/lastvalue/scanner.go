package lastvalue

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nxwriter/demux"
	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/source"
)

const (
	noTime = math.MaxInt64

	firstStepRecords    = 8
	stepGrowthFactor    = 16
	maxStepBytes        = 16 << 20
	maxConcurrentSteps  = 4
	recordOverheadBytes = 64
	// maxChargedStepTime keeps an outage, a quota or an open transaction from using up the time budget at once.
	maxChargedStepTime = 5 * time.Second
)

var errBudget = errors.New("it reached --last-value-search-bytes or --last-value-search-time")

// scanGoal is the purpose of one backward scan.
type scanGoal interface {
	// listNeeds yields each target that may need records of c's partition, and the Kafka time from which it does.
	listNeeds(c *cursor) iter.Seq2[*source.SearchTarget, int64]
	// addStep processes the records that precede those of the previous step of its partition.
	addStep(s *step)
}

// cursor is how far back a partition has been scanned.
type cursor struct {
	partition              kafka.Partition
	offset, logStartOffset int64
	timeNs                 int64 // the Kafka time of the records at offset, or noTime before the first step
	stepRecords            int64
	// seekOffset is that of the first record that the goal may need, or math.MaxInt64 before seekOldestNeed.
	seekOffset int64
}

// listUnresolved returns the targets that need the records before c.
func listUnresolved(g scanGoal, c *cursor) (targets []*source.SearchTarget) {
	for target, fromNs := range g.listNeeds(c) {
		if c.timeNs >= fromNs || c.offset > c.seekOffset {
			targets = append(targets, target)
		}
	}
	return targets
}

// step is a range of a partition, read from Kafka or taken from the index.
type step struct {
	cursor *cursor
	// beforeStart summarises the subscribed sources' samples before the start. Only its
	// entries before endOffset and the start are valid, since it may be a segment of the index.
	beforeStart *segment
	endOffset   int64
	// early describes, by source name, the records that have a sample at or after the start.
	early map[string]*earlyRecords

	all       *segment // for the index, or nil if it has the range already
	byteCount int64
	err       error
}

// earlyRecords are the records of one source, within a step, whose samples are ahead of their Kafka time.
type earlyRecords struct {
	// firstOffset is that of the first one that a run can reach, or -1.
	firstOffset int64
	// maxLeadNs is the greatest lead up to --late-data-window, and hasLongLead says that a reachable one exceeds that.
	maxLeadNs   int64
	hasLongLead bool
	// beginsStep says that the source's first record in the step has no sample before the start.
	beginsStep bool
}

// scanner reads the partitions of a topic backwards, through the index and within one budget.
type scanner struct {
	reader     Reader
	partitions []kafka.Partition
	options    Options
	index      *index
	streams    map[string][]*structure.Stream // by source name

	bounds          map[kafka.Partition]kafka.SeekResult // as of the latest scan that needed them
	isIndexVerified map[kafka.Partition]bool
	byteCount       atomic.Int64
	elapsed         time.Duration
}

// seekTime locates timeNs in each partition, and retries until it succeeds or fails with a non-retriable error.
func (s *scanner) seekTime(ctx context.Context, timeNs int64) (map[kafka.Partition]kafka.SeekResult, error) {
	for {
		results, err := s.reader.SeekTime(ctx, s.partitions, timeNs)
		if err == nil || kafka.IsNonRetriable(err) {
			return results, err
		}
		if !kafka.SleepContext(ctx, kafka.RetryBackoff) {
			return nil, ctx.Err()
		}
	}
}

// scanBackward passes the records before endOffsets to g until it needs no more. It
// returns the cursors that have not reached the start of their log, also with an error.
func (s *scanner) scanBackward(ctx context.Context, endOffsets map[int32]int64, g scanGoal) ([]*cursor, error) {
	var cursors []*cursor
	for _, p := range s.partitions {
		cursors = append(cursors, &cursor{partition: p, offset: endOffsets[p.ID], timeNs: noTime, stepRecords: firstStepRecords, seekOffset: math.MaxInt64})
	}
	if cursors = slices.DeleteFunc(cursors, isExhausted); !slices.ContainsFunc(cursors, func(c *cursor) bool { return len(listUnresolved(g, c)) > 0 }) {
		return cursors, nil
	}
	var err error
	if s.bounds, err = s.seekTime(ctx, 0); err != nil {
		return cursors, err
	}
	for _, c := range cursors {
		c.logStartOffset = s.bounds[c.partition].LogStartOffset
		s.index.trimSegments(c.partition.ID, c.logStartOffset, s.bounds[c.partition].HighWatermark)
		if err := s.dropTruncatedSegments(ctx, c.partition); err != nil {
			return cursors, err
		}
	}
	if cursors, err = s.advanceCursors(ctx, cursors, g); err == nil {
		err = s.seekOldestNeed(ctx, cursors, g)
	}
	if err != nil {
		return cursors, err
	}
	return s.advanceCursors(ctx, cursors, g)
}

func isExhausted(c *cursor) bool { return c.offset <= c.logStartOffset }

// dropTruncatedSegments removes a partition's last segments from the index until one ends with a record that the log still has.
func (s *scanner) dropTruncatedSegments(ctx context.Context, p kafka.Partition) error {
	for !s.isIndexVerified[p] && len(s.index.partitions[p.ID]) > 0 {
		segments := s.index.partitions[p.ID]
		expected := segments[len(segments)-1].LastRecord
		isRetained := expected.LeaderEpoch == s.options.LeaderEpochs[p.ID]
		if !isRetained {
			err := s.reader.ReadRange(ctx, p, expected.Offset, expected.Offset+1, func(record kafka.Record) bool {
				isRetained = record.LeaderEpoch == expected.LeaderEpoch
				return false
			})
			if err != nil {
				return err
			}
		}
		if isRetained {
			break
		}
		s.index.partitions[p.ID], s.index.isModified = segments[:len(segments)-1], true
	}
	s.isIndexVerified[p] = true
	return nil
}

// seekOldestNeed asks Kafka where the records that g needs begin. A cursor's timeNs only estimates
// that: it is too early behind records with old Kafka times, such as a forwarder's repeats.
func (s *scanner) seekOldestNeed(ctx context.Context, cursors []*cursor, g scanGoal) error {
	oldestNs := int64(noTime)
	for _, c := range cursors {
		for _, fromNs := range g.listNeeds(c) {
			oldestNs = min(oldestNs, fromNs)
		}
	}
	if oldestNs == noTime {
		return nil
	}
	results, err := s.seekTime(ctx, oldestNs)
	for _, c := range cursors {
		// Behind a record with a Kafka time in the future, the seek shows nothing.
		if result := results[c.partition]; err == nil && result.TimestampNs < s.options.StartNs {
			c.seekOffset = result.Offset
		}
	}
	return err
}

// advanceCursors moves cursors back until g needs no more records, and returns those that are not exhausted.
func (s *scanner) advanceCursors(ctx context.Context, cursors []*cursor, g scanGoal) (_ []*cursor, err error) {
	for {
		// The partitions that are least far back come first: they have the newest values.
		slices.SortStableFunc(cursors, func(a, b *cursor) int { return cmp.Compare(b.timeNs, a.timeNs) })
		var unreadCursors []*cursor
		for _, c := range cursors {
			if len(unreadCursors) < maxConcurrentSteps && s.skipIndexed(c, g) {
				unreadCursors = append(unreadCursors, c)
			}
		}
		if len(unreadCursors) > 0 {
			err = s.readSteps(ctx, unreadCursors, g)
		}
		if cursors = slices.DeleteFunc(cursors, isExhausted); len(unreadCursors) == 0 || err != nil {
			return cursors, err
		}
	}
}

// skipIndexed moves c back over the segments that cover all unresolved targets.
// It reports whether the records before c must be read from Kafka.
func (s *scanner) skipIndexed(c *cursor, g scanGoal) bool {
	for c.offset > c.logStartOffset {
		targets := listUnresolved(g, c)
		if len(targets) == 0 {
			break
		}
		indexedSegment, _ := s.index.findSegment(c.partition.ID, c.offset)
		if indexedSegment == nil {
			return true
		}
		for _, target := range targets {
			for key, e := range indexedSegment.Sources[target.Spec.Source] {
				if (e.Offset >= c.offset || e.SampleNs >= s.options.StartNs) && findSchema(target, key) != nil {
					return true // a later record has replaced the entry that is needed
				}
			}
		}
		g.addStep(&step{cursor: c, beforeStart: indexedSegment, endOffset: c.offset})
		c.offset, c.timeNs = indexedSegment.FirstOffset, min(c.timeNs, indexedSegment.OldestTimeNs)
	}
	return false
}

// readSteps reads one step before each cursor, concurrently.
func (s *scanner) readSteps(ctx context.Context, cursors []*cursor, g scanGoal) (err error) {
	settings := &s.options.Settings
	if s.byteCount.Load() > settings.SearchBytes || s.elapsed > settings.SearchTime {
		return errBudget
	}
	began := time.Now()
	steps := make([]*step, len(cursors))
	var readers sync.WaitGroup
	for i, c := range cursors {
		readers.Go(func() { steps[i] = s.readStep(ctx, c) })
	}
	readers.Wait()
	s.elapsed += min(time.Since(began), maxChargedStepTime)
	nextBytes := min(maxStepBytes, (settings.SearchBytes-s.byteCount.Load())/int64(2*len(cursors)))
	for _, read := range steps {
		if read.err != nil {
			err = read.err
			continue
		}
		g.addStep(read)
		c, summary := read.cursor, read.beforeStart
		recordCount := c.offset - summary.FirstOffset
		c.stepRecords = max(firstStepRecords, min(stepGrowthFactor*c.stepRecords, recordCount*nextBytes/max(1, read.byteCount), math.MaxInt32))
		if c.offset = summary.FirstOffset; summary.OldestTimeNs != noTime {
			c.timeNs = summary.OldestTimeNs
		}
		if read.all != nil {
			s.index.addSegment(c.partition.ID, read.all)
		}
	}
	return err
}

// readStep reads the step before c, which is either inside one segment of the index or outside all.
func (s *scanner) readStep(ctx context.Context, c *cursor) *step {
	indexedSegment, firstOffset := s.index.findSegment(c.partition.ID, c.offset)
	read := s.readRange(ctx, c.partition, max(firstOffset, c.offset-c.stepRecords, c.logStartOffset), c.offset, indexedSegment == nil)
	read.cursor = c
	return read
}

func (s *scanner) readRange(ctx context.Context, p kafka.Partition, firstOffset, endOffset int64, isForIndex bool) *step {
	bounds := segment{FirstOffset: firstOffset, EndOffset: endOffset, OldestTimeNs: noTime}
	read := &step{beforeStart: new(bounds), endOffset: endOffset, early: map[string]*earlyRecords{}}
	if isForIndex {
		read.all = new(bounds)
	}
	var message schemas.Message
	var recordCount, oldestTimeNs int64
	var lastRecord recordID
	horizonNs := max(time.Now().UnixNano(), s.options.StartNs) + int64(s.options.Settings.LateDataWindow)
	err := s.reader.ReadRange(ctx, p, firstOffset, endOffset, func(record kafka.Record) bool {
		if recordCount++; recordCount <= 2*firstStepRecords {
			oldestTimeNs = max(oldestTimeNs, record.Time)
		}
		lastRecord = recordID{record.Offset, record.LeaderEpoch}
		s.addRecord(read, record, &message, horizonNs)
		size := int64(len(record.Value) + recordOverheadBytes)
		read.byteCount += size
		if s.byteCount.Add(size) > s.options.Settings.SearchBytes && record.Offset+1 < endOffset {
			read.err = errBudget // the newest records of the step are unread, so it is discarded
		}
		return read.err == nil
	})
	read.err = cmp.Or(err, read.err)
	for _, summary := range []*segment{read.beforeStart, read.all} {
		if summary != nil && recordCount > 0 {
			summary.OldestTimeNs, summary.LastRecord = oldestTimeNs, lastRecord
			summary.detachValues()
		}
	}
	return read
}

// addRecord decodes a record with each schema of its identifier, and adds it to the step's segments.
func (s *scanner) addRecord(read *step, record kafka.Record, message *schemas.Message, horizonNs int64) {
	recordSchema, sourceName, err := demux.Identify(record.Value)
	if err != nil {
		return
	}
	streams := s.streams[string(sourceName)]
	isIndexed := read.all != nil && !read.all.isOverfull()
	for _, schema := range schemas.All {
		if schema.ID != recordSchema.ID || streams == nil && !isIndexed {
			continue
		}
		if schema.Decode(record.Value, message, selectContext(streams, record.Time)) != nil {
			continue
		}
		if isIndexed {
			read.all.addRecord(record, sourceName, schema, message, math.MaxInt64)
		}
		if streams != nil {
			isFirst := read.beforeStart.Sources[string(sourceName)] == nil
			read.beforeStart.addRecord(record, sourceName, schema, message, s.options.StartNs)
			s.addEarlyRecord(read, record, sourceName, message, isFirst, horizonNs)
		}
	}
}

func (s *scanner) addEarlyRecord(read *step, record kafka.Record, sourceName []byte, message *schemas.Message, isFirst bool, horizonNs int64) {
	sampleNs := source.FindFirstSampleFrom(message, s.options.StartNs)
	if sampleNs == math.MaxInt64 {
		return
	}
	early := read.early[string(sourceName)]
	firstNs, lastNs := message.Span()
	if early == nil {
		early = &earlyRecords{firstOffset: -1, beginsStep: isFirst && firstNs >= s.options.StartNs}
		read.early[string(sourceName)] = early
	}
	if sampleNs > horizonNs {
		return
	}
	if early.firstOffset < 0 {
		early.firstOffset = record.Offset
	}
	if leadNs := max(lastNs, sampleNs) - record.Time; leadNs <= int64(s.options.Settings.LateDataWindow) {
		early.maxLeadNs = max(early.maxLeadNs, leadNs)
	} else {
		early.hasLongLead = true
	}
}

// selectContext returns the context of the first stream that has a time_column or a frame_encoding.
func selectContext(streams []*structure.Stream, kafkaTimeNs int64) schemas.Context {
	defaultContext := schemas.Context{KafkaTime: kafkaTimeNs}
	for _, stream := range streams {
		if context := stream.DecodeContext(kafkaTimeNs); context != defaultContext {
			return context
		}
	}
	return defaultContext
}
