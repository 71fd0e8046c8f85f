package lastvalue

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"uuid"

	"github.com/twmb/franz-go/pkg/kerr"

	"nxwriter/fbs/al00"
	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
	"nxwriter/source"
)

const (
	second  = int64(time.Second)
	hour    = 3600 * second
	day     = 24 * hour
	startNs = 19_000 * day
)

// memoryTopic is a Reader. Offsets are indices into its partitions.
type memoryTopic struct {
	*testing.T
	id             uuid.UUID
	partitions     [][]kafka.Record
	logStartOffset int64 // of every partition
	leaderEpoch    int32 // of every partition
	options        Options
	readErr        error
	readCount      atomic.Int64 // records
}

func newTopic(t *testing.T, partitionCount int) *memoryTopic {
	return &memoryTopic{T: t, id: uuid.New(), partitions: make([][]kafka.Record, partitionCount), options: Options{
		IndexDirectory: filepath.Join(t.TempDir(), "index"), LeaderEpochs: map[int32]int32{},
		Settings: config.Job{TimeBeforeStart: 10 * time.Second, LateDataWindow: 5 * time.Minute, SearchTime: time.Hour, SearchBytes: 1 << 30},
	}}
}

func (m *memoryTopic) SeekTime(_ context.Context, partitions []kafka.Partition, timestampNs int64) (map[kafka.Partition]kafka.SeekResult, error) {
	results := map[kafka.Partition]kafka.SeekResult{}
	for _, p := range partitions {
		records := m.partitions[p.ID]
		offset := slices.IndexFunc(records, func(r kafka.Record) bool { return r.Time >= timestampNs && r.Offset >= m.logStartOffset })
		if offset < 0 {
			offset = len(records)
		}
		results[p] = kafka.SeekResult{LogStartOffset: m.logStartOffset, Offset: int64(offset), HighWatermark: int64(len(records))}
	}
	return results, nil
}

func (m *memoryTopic) ReadRange(_ context.Context, p kafka.Partition, firstOffset, endOffset int64, handle func(kafka.Record) bool) error {
	for _, record := range m.partitions[p.ID][firstOffset:endOffset] {
		if m.readCount.Add(1); m.readErr != nil || !handle(record) {
			break
		}
	}
	return m.readErr
}

func (m *memoryTopic) produceRecord(partition int, kafkaTimeNs int64, value []byte) {
	m.partitions[partition] = append(m.partitions[partition], kafka.Record{
		Value: bytes.Clone(value), Offset: int64(len(m.partitions[partition])), Time: kafkaTimeNs, LeaderEpoch: m.leaderEpoch,
	})
}

func (m *memoryTopic) produceFiller(partition int, timeNs int64, count int) {
	for range count {
		m.produceRecord(partition, timeNs, encodeLog("filler", timeNs, 0))
	}
}

type outcome struct {
	Result
	firstOffsets map[int32]int64
	failures     []string
	readCount    int64
}

func (m *memoryTopic) runSearch(startNs int64, targets ...source.SearchTarget) outcome {
	var partitions []kafka.Partition
	for id := range m.partitions {
		partitions = append(partitions, kafka.Partition{Topic: "t", ID: int32(id)})
	}
	seeks, _ := m.SeekTime(m.Context(), partitions, startNs-int64(m.options.Settings.TimeBeforeStart))
	offsets := map[int32]int64{}
	for p, seek := range seeks {
		offsets[p.ID], m.options.LeaderEpochs[p.ID] = seek.Offset, m.leaderEpoch
	}
	m.options.StartNs = startNs
	m.readCount.Store(0)
	search := NewSearch(m, "t", m.id, partitions, targets, m.options)
	firstOffsets, offsetsErr := search.FindFirstOffsets(m.Context(), offsets)
	result, err := search.FindInitialValues(m.Context(), firstOffsets)
	if err := errors.Join(offsetsErr, err); err != nil {
		m.Fatal(err)
	}
	return outcome{result, firstOffsets, search.Failures(), m.readCount.Load()}
}

func (o outcome) assertRecords(t *testing.T, target int, expected ...[]byte) {
	t.Helper()
	result := o.Streams[target]
	if !slices.EqualFunc(result.Records, expected, func(foundRecord source.FoundRecord, value []byte) bool { return bytes.Equal(foundRecord.Value, value) }) || result.UnsearchedUntilNs != 0 {
		t.Errorf("target %d: got %d records and unsearched time %d; expected %d other records", target, len(result.Records), result.UnsearchedUntilNs, len(expected))
	}
}

func newTarget(module, sourceName string, config ...string) source.SearchTarget {
	const document = `{"children":[{"type":"group","name":"x","children":[{"module":%q,"config":{%s}}]}]}`
	members := strings.Join(append(config, fmt.Sprintf(`"topic":"t","source":%q`, sourceName)), ",")
	spec := structure.Parse(fmt.Appendf(nil, document, module, members)).Root.Groups[0].Streams[0]
	if spec.Schema == nil {
		return source.SearchTarget{Spec: spec, Schemas: []*schemas.Schema{schemas.F144, schemas.EV44}}
	}
	return source.SearchTarget{Spec: spec, Schemas: []*schemas.Schema{spec.Schema}}
}

func encodeLog(sourceName string, timeNs int64, value float64) []byte {
	return new(encode.Builder).F144(sourceName, timeNs, encode.Scalar(value))
}

func encodeAlarm(timeNs int64, severity al00.Severity) []byte {
	return new(encode.Builder).AL00("x", timeNs, severity, "text")
}

func encodePulse(timeNs int64) []byte {
	return new(encode.Builder).EV44("x", encode.Events{PulseTimes: []int64{timeNs}, PulseStarts: []int32{0}})
}

func TestNewestValueOfAnyPartitionIsFound(t *testing.T) {
	m := newTopic(t, 3)
	newestRecord, largeRecord := encodeLog("x", startNs-3*day, 2), new(encode.Builder).F144("y", startNs-2*day, encode.Array(make([]float64, maxStoredValueBytes)))
	m.produceRecord(0, startNs-3*day, encodeLog("x", startNs-3*day, 1))
	m.produceRecord(0, startNs-3*day, newestRecord)
	m.produceFiller(0, startNs-day, 5000)
	m.produceRecord(1, startNs-hour, encodeLog("x", startNs-4*day, 3)) // an older value, sent again
	m.produceRecord(2, startNs-2*day, largeRecord)

	for range 2 { // from Kafka, and from the index
		searchOutcome := m.runSearch(startNs, newTarget("f144", "x"), newTarget("auto", "y"), newTarget("f144", "z"))
		searchOutcome.assertRecords(t, 0, newestRecord)
		searchOutcome.assertRecords(t, 1, largeRecord)
		searchOutcome.assertRecords(t, 2)
	}
}

func TestSecondSearchReadsOnlyUnindexedRecords(t *testing.T) {
	m := newTopic(t, 2)
	m.produceRecord(0, startNs-day, encodeLog("other", startNs-day, 1))
	m.produceFiller(0, startNs-hour, 5000)
	m.produceFiller(1, startNs-hour, 5000)
	if searchOutcome := m.runSearch(startNs, newTarget("al00", "x")); searchOutcome.readCount != 10_001 {
		t.Errorf("the first search read %d records", searchOutcome.readCount)
	}
	m.produceFiller(1, startNs, 100)

	searchOutcome := m.runSearch(startNs+hour, newTarget("al00", "x"), newTarget("f144", "other"))
	if searchOutcome.assertRecords(t, 1, encodeLog("other", startNs-day, 1)); searchOutcome.readCount != 100 {
		t.Errorf("the second search read %d records; expected 100", searchOutcome.readCount)
	}
}

func TestSearchOfAnEarlierStartUsesTheIndex(t *testing.T) {
	m := newTopic(t, 1)
	unchangedRecord, movedRecord := encodeLog("parked", startNs-day, 1), encodeLog("x", startNs-60*second, 1)
	m.produceRecord(0, startNs-day, unchangedRecord)
	m.produceFiller(0, startNs-hour, 5000)
	m.produceRecord(0, startNs-60*second, movedRecord)
	m.produceRecord(0, startNs, unchangedRecord)
	m.produceRecord(0, startNs, encodeLog("x", startNs, 2))
	targets := []source.SearchTarget{newTarget("f144", "x"), newTarget("f144", "parked"), newTarget("al00", "x")}
	m.runSearch(startNs+hour, targets...)

	searchOutcome := m.runSearch(startNs, targets...)
	searchOutcome.assertRecords(t, 0, movedRecord)
	if searchOutcome.assertRecords(t, 1, unchangedRecord); searchOutcome.readCount > 500 {
		t.Errorf("it read %d records", searchOutcome.readCount)
	}
}

func TestRepeatedValueIsFoundAfterFirstRecordIsDeleted(t *testing.T) {
	m, value := newTopic(t, 1), encodeLog("x", startNs-day, 1)
	for i := range int64(3) {
		m.produceRecord(0, startNs-hour+i, value)
	}
	m.runSearch(startNs, newTarget("f144", "x"))
	m.logStartOffset = 2
	m.runSearch(startNs, newTarget("f144", "x")).assertRecords(t, 0, value)
}

func TestUnusableIndexIsRebuilt(t *testing.T) {
	for name, invalidate := range map[string]func(m *memoryTopic, indexPath string) error{
		"a torn file":       func(_ *memoryTopic, indexPath string) error { return os.Truncate(indexPath, 50) },
		"a recreated topic": func(m *memoryTopic, _ string) error { m.id = uuid.New(); return nil },
		"a truncated log":   func(m *memoryTopic, _ string) error { m.partitions[0] = m.partitions[0][:5]; return nil },
	} {
		t.Run(name, func(t *testing.T) {
			m := newTopic(t, 1)
			m.produceRecord(0, startNs-day, encodeLog("x", startNs-day, 1))
			m.produceFiller(0, startNs-hour, 10)
			m.runSearch(startNs, newTarget("f144", "x"))
			paths, _ := filepath.Glob(filepath.Join(m.options.IndexDirectory, "*"))
			if err := invalidate(m, paths[0]); err != nil {
				t.Fatal(err)
			}
			m.partitions[0][0].Value = encodeLog("x", startNs-day, 2)
			m.runSearch(startNs, newTarget("f144", "x")).assertRecords(t, 0, m.partitions[0][0].Value)
		})
	}
}

func TestSearchOverBudgetIsIncompleteAndResumes(t *testing.T) {
	m := newTopic(t, 1)
	m.options.Settings.SearchBytes = 100 << 10
	oldRecord, recentRecord := encodeLog("deep", startNs-day, 1), encodeLog("shallow", startNs-60*second, 2)
	m.produceRecord(0, startNs-day, oldRecord)
	m.produceFiller(0, startNs-hour, 2000)
	m.produceRecord(0, startNs-60*second, recentRecord)
	targets := []source.SearchTarget{newTarget("f144", "deep"), newTarget("f144", "shallow")}

	searchOutcome := m.runSearch(startNs, targets...)
	if searchOutcome.assertRecords(t, 1, recentRecord); searchOutcome.Streams[0].UnsearchedUntilNs < startNs-hour || searchOutcome.readCount > 1000 {
		t.Errorf("got %+v", searchOutcome)
	}
	m.runSearch(startNs, targets...)
	m.runSearch(startNs, targets...)
	m.runSearch(startNs, targets...).assertRecords(t, 0, oldRecord)
}

func TestRefusedReadLeavesTheSearchIncomplete(t *testing.T) {
	m := newTopic(t, 1)
	m.produceFiller(0, startNs-hour, 10)
	m.readErr = kerr.TopicAuthorizationFailed
	if searchOutcome := m.runSearch(startNs, newTarget("f144", "x")); searchOutcome.Streams[0].UnsearchedUntilNs == 0 || len(searchOutcome.Warnings) != 1 {
		t.Errorf("got %+v", searchOutcome)
	}
}

func TestLastStateComesAfterTheNewestOne(t *testing.T) {
	m := newTopic(t, 1)
	disconnectedRecord, connectedRecord := encodeAlarm(startNs-hour, 2), encodeAlarm(startNs-day, 0)
	m.produceRecord(0, startNs-hour, disconnectedRecord)
	for timeNs := startNs - hour/2; timeNs < startNs; timeNs += 5 * second {
		m.produceRecord(0, timeNs, connectedRecord)
	}
	for range 2 {
		searchOutcome := m.runSearch(startNs, newTarget("al00", "x"))
		if searchOutcome.assertRecords(t, 0, disconnectedRecord, connectedRecord); searchOutcome.Streams[0].Records[1].Time != startNs-hour/2 {
			t.Errorf("the last state is not the first of its repeats: %+v", searchOutcome.Streams[0].Records[1])
		}
	}
}

func TestEachConstantHasItsOwnRecord(t *testing.T) {
	m := newTopic(t, 1)
	encodeArray := func(timeNs int64, name string) []byte {
		return new(encode.Builder).DA00("x", timeNs, encode.Variable{Name: name, Value: encode.Array([]float64{1, 2})})
	}
	edges := encodeArray(startNs-day, "edges")
	m.produceRecord(0, startNs-2*day, encodeArray(startNs-2*day, "edges"))
	m.produceRecord(0, startNs-day, edges)
	for i := range int64(100) {
		m.produceRecord(0, startNs-hour+i, encodeArray(startNs-hour+i, "signal"))
	}
	m.runSearch(startNs, newTarget("da00", "x", `"constants":[{"name":"edges","data":[0,1]}]`)).assertRecords(t, 0, edges, encodeArray(startNs-hour+99, "signal"))
}

func TestFirstOffsetsFollowTheLead(t *testing.T) {
	for name, test := range map[string]struct {
		leadNs, searchBytes int64
		isFailure           bool
	}{
		"no lead":                         {0, 1 << 30, false},
		"40 s, which needs no budget":     {40 * second, 2000, false},
		"an hour":                         {hour, 1 << 30, false},
		"records without a Kafka time":    {startNs + day, 1 << 30, false},
		"an hour, and too small a budget": {hour, 20_000, true},
	} {
		m := newTopic(t, 2)
		m.options.Settings.SearchBytes = test.searchBytes
		for i := range int64(4000) {
			timeNs := startNs + (i-1000)*second
			m.produceRecord(int(i%2), max(0, timeNs-test.leadNs), encodePulse(timeNs))
		}
		searchOutcome := m.runSearch(startNs, newTarget("ev44", "x"))
		if (len(searchOutcome.failures) > 0) != test.isFailure {
			t.Errorf("%s: the failures are %q", name, searchOutcome.failures)
		}
		for partition, offset := range searchOutcome.firstOffsets {
			if !test.isFailure && (offset > 500 || offset < 490) {
				t.Errorf("%s: partition %d begins at offset %d; the window begins at 500", name, partition, offset)
			}
		}
		if test.leadNs == 0 && searchOutcome.readCount > 2*firstStepRecords {
			t.Errorf("%s: it read %d records", name, searchOutcome.readCount)
		}
	}
}

func TestDeletedRecordsOfASourceThatRunsAheadAreAFailure(t *testing.T) {
	for logStartOffset, isFailure := range map[int64]bool{40: false, 55: true, 85: true} {
		m := newTopic(t, 1)
		for i := range int64(200) {
			timeNs := startNs + (i-50)*second
			m.produceRecord(0, timeNs-40*second, encodePulse(timeNs))
		}
		m.logStartOffset = logStartOffset
		if failures := m.runSearch(startNs, newTarget("ev44", "x")).failures; (len(failures) > 0) != isFailure {
			t.Errorf("with the log start offset %d: %q", logStartOffset, failures)
		}
	}
}

func TestSearchForSilentEventStreamEndsAtLateDataWindow(t *testing.T) {
	m := newTopic(t, 1)
	m.produceFiller(0, startNs-hour, 5000)
	m.produceFiller(0, startNs-60*second, 100)
	if searchOutcome := m.runSearch(startNs, newTarget("ev44", "x")); searchOutcome.readCount > 200 || searchOutcome.Streams[0].UnsearchedUntilNs != 0 {
		t.Errorf("got %+v", searchOutcome)
	}
}

// TestSearchesEqualAFullRead runs searches at random starts, which share an index, while the topic grows and is trimmed.
func TestSearchesEqualAFullRead(t *testing.T) {
	sourceNames := []string{"a", "b", "c"}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := newTopic(t, 1+random.IntN(3))
		type sample struct {
			partition      int
			offset, timeNs int64
			value          []byte
		}
		sent, nowNs := map[string][]sample{}, startNs
		for range 6 {
			for range random.IntN(12) {
				nowNs += 1 + random.Int64N(hour)
				name, partition := sourceNames[random.IntN(3)], random.IntN(len(m.partitions))
				timeNs := nowNs - random.Int64N(2)*random.Int64N(day)
				sent[name] = append(sent[name], sample{partition, int64(len(m.partitions[partition])), timeNs, encodeLog(name, timeNs, 1)})
				m.produceRecord(partition, nowNs, encodeLog(name, timeNs, 1))
				m.produceFiller(random.IntN(len(m.partitions)), nowNs, random.IntN(60))
			}
			if len(m.partitions) == 1 && random.IntN(3) == 0 {
				m.logStartOffset += random.Int64N(1+int64(len(m.partitions[0]))-m.logStartOffset) / 2
			}
			name, searchStartNs := sourceNames[random.IntN(3)], nowNs+hour-random.Int64N(2)*random.Int64N(day)
			searchOutcome := m.runSearch(searchStartNs, newTarget("f144", name))
			candidates := slices.DeleteFunc(slices.Clone(sent[name]), func(s sample) bool {
				return s.offset < m.logStartOffset || s.offset >= searchOutcome.firstOffsets[int32(s.partition)] || s.timeNs >= searchStartNs
			})
			if len(candidates) == 0 {
				searchOutcome.assertRecords(t, 0)
			} else {
				searchOutcome.assertRecords(t, 0, slices.MaxFunc(candidates, func(a, b sample) int { return cmp.Compare(a.timeNs, b.timeNs) }).value)
			}
			if t.Failed() {
				t.Fatalf("seed %d", seed)
			}
		}
	}
}

// A forwarder may give its repeats the Kafka time of their samples.
func TestRecordsWithOldKafkaTimesDoNotEndAScan(t *testing.T) {
	t.Run("for the newest value", func(t *testing.T) {
		m, newestRecord := newTopic(t, 2), encodeLog("x", startNs-hour, 2)
		m.produceRecord(0, startNs-hour, newestRecord)
		m.produceFiller(0, startNs-day, 500)
		m.produceRecord(1, startNs-2*hour, encodeLog("x", startNs-2*hour, 1))
		for range 2 { // from Kafka, and from the index
			m.runSearch(startNs, newTarget("f144", "x")).assertRecords(t, 0, newestRecord)
		}
	})
	t.Run("for a lead", func(t *testing.T) {
		m := newTopic(t, 1)
		m.produceRecord(0, startNs-30*second, encodePulse(startNs+10*second))
		m.produceFiller(0, startNs-day, 500)
		for range 2 {
			if offset := m.runSearch(startNs, newTarget("ev44", "x")).firstOffsets[0]; offset != 0 {
				t.Errorf("the job begins at offset %d; expected 0", offset)
			}
		}
	})
}

func TestIndexIsVerifiedAfterALeaderChange(t *testing.T) {
	for _, isTruncated := range []bool{false, true} {
		m, expected := newTopic(t, 1), encodeLog("x", startNs-day, 1)
		m.produceRecord(0, startNs-day, expected)
		m.produceFiller(0, startNs-hour, 1000)
		m.runSearch(startNs, newTarget("f144", "x"))
		if m.leaderEpoch++; isTruncated {
			m.partitions[0], expected = m.partitions[0][:500], encodeLog("x", startNs-hour, 2)
			m.produceRecord(0, startNs-hour, expected)
			m.produceFiller(0, startNs-hour, 1000)
		}
		searchOutcome := m.runSearch(startNs, newTarget("f144", "x"))
		if searchOutcome.assertRecords(t, 0, expected); !isTruncated && searchOutcome.readCount > 1 {
			t.Errorf("it read %d records of an unchanged log", searchOutcome.readCount)
		}
	}
}
