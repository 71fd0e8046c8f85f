package lastvalue

import (
	"bytes"
	"cmp"
	"strconv"

	"github.com/zeebo/xxh3"

	"nxwriter/internal/kafka"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/source"
)

const (
	// maxStoredValueBytes is the size above which an entry has only the record's offset.
	maxStoredValueBytes = 16 << 10
	// maxEntryCount limits the memory of a segment on a topic whose source names are unbounded.
	maxEntryCount = 500_000
)

// itemKind says which record of a source an entry refers to.
type itemKind string

const (
	newestMessage  itemKind = "message"  // the one with the newest sample
	newestPart     itemKind = "part"     // the one with the newest sample of one log of a bundle
	newestVariable itemKind = "variable" // the newest that has one variable of a data array
	newestEdges    itemKind = "edges"    // the newest that has the edges of one axis of a histogram
	lastState      itemKind = "state"    // the last alarm or connection state by arrival
)

// entryKey identifies an entry among those of a source.
type entryKey struct {
	Schema string   `json:"schema"`
	Kind   itemKind `json:"kind"`
	Name   string   `json:"name,omitzero"`
}

// entry refers to a record.
type entry struct {
	Offset      int64  `json:"offset"`
	KafkaTimeNs int64  `json:"kafka_time_ns"`
	SampleNs    int64  `json:"sample_ns"`
	Value       []byte `json:"value,omitzero"` // nil above maxStoredValueBytes

	// Of a run of identical records, such as a forwarder's repeats, the entry refers to the first.
	Digest     uint64 `json:"digest,omitzero"`    // the hash of Value, or 0 if that is not stored
	IsRunStart bool   `json:"run_start,omitzero"` // a different record is known to precede it
	IsRepeated bool   `json:"repeated,omitzero"`
}

// mergeEntries returns the entry of two consecutive ranges of a partition.
func mergeEntries(kind itemKind, olderEntry, newerEntry entry) entry {
	switch {
	case kind != lastState && olderEntry.SampleNs > newerEntry.SampleNs:
		return olderEntry
	case !newerEntry.IsRunStart && olderEntry.Digest == newerEntry.Digest && olderEntry.Digest != 0:
		olderEntry.IsRepeated = true
		return olderEntry
	default:
		newerEntry.IsRunStart = true
		return newerEntry
	}
}

// recordID identifies a record, and thereby all before it, even if its log has been truncated and has grown again.
type recordID struct {
	Offset      int64 `json:"offset"`
	LeaderEpoch int32 `json:"leader_epoch"`
}

// segment summarises the records of a partition from FirstOffset up to EndOffset.
type segment struct {
	FirstOffset, EndOffset int64
	// OldestTimeNs is the greatest Kafka time of the records near FirstOffset, or math.MaxInt64 if
	// there is no record. One slow clock therefore cannot make the segment seem to reach further back.
	OldestTimeNs int64
	LastRecord   recordID // zero if there is none
	Sources      map[string]map[entryKey]entry
	entryCount   int
}

func (s *segment) isOverfull() bool { return s.entryCount > maxEntryCount }

// addEntry merges in an entry whose offset is higher than those of the segment.
func (s *segment) addEntry(entries map[entryKey]entry, key entryKey, newerEntry entry) {
	if olderEntry, exists := entries[key]; exists {
		newerEntry = mergeEntries(key.Kind, olderEntry, newerEntry)
	} else {
		s.entryCount++
	}
	entries[key] = newerEntry
}

func (s *segment) getEntries(sourceName []byte) map[entryKey]entry {
	entries := s.Sources[string(sourceName)]
	if entries == nil {
		if entries = map[entryKey]entry{}; s.Sources == nil {
			s.Sources = map[string]map[entryKey]entry{}
		}
		s.Sources[string(sourceName)] = entries
	}
	return entries
}

// addRecord indexes the samples before limitNs of a decoded record, which follows those of the segment.
func (s *segment) addRecord(record kafka.Record, sourceName []byte, schema *schemas.Schema, message *schemas.Message, limitNs int64) {
	entries := s.getEntries(sourceName)
	foundEntry := entry{Offset: record.Offset, KafkaTimeNs: record.Time, Value: record.Value}
	if len(record.Value) <= maxStoredValueBytes {
		foundEntry.Digest = xxh3.Hash(record.Value)
	}
	isState := source.IsStateSchema(schema)
	if isState && len(message.Times) > 0 && message.Times[0] <= 0 { // it will take its Kafka time
		message.Times[0] = record.Time
	}
	add := func(kind itemKind, name string, foundEntry entry) {
		s.addEntry(entries, entryKey{schema.Name, kind, name}, foundEntry)
	}
	for i := range message.Parts {
		part := &message.Parts[i]
		if index := source.FindNewestSampleBefore(&part.Message, limitNs); index >= 0 {
			foundEntry.SampleNs = part.Times[index]
			add(newestPart, part.Name, foundEntry)
		}
	}
	index := source.FindNewestSampleBefore(message, limitNs)
	if index < 0 {
		return
	}
	foundEntry.SampleNs = message.Times[index]
	add(newestMessage, "", foundEntry)
	for axis := range message.Block.Edges {
		if message.Block.Edges[axis].Type != ndarray.Unknown {
			add(newestEdges, strconv.Itoa(axis), foundEntry)
		}
	}
	if schema.Layout == schemas.DataArray {
		for i := range message.Fields {
			add(newestVariable, string(message.Fields[i].Name), foundEntry)
		}
	}
	if isState {
		add(lastState, "", foundEntry)
	}
}

// detachValues copies or drops the entries' values, so that they do not retain whole fetches.
func (s *segment) detachValues() {
	copies := map[int64][]byte{}
	for _, entries := range s.Sources {
		for key, e := range entries {
			if copies[e.Offset] == nil && len(e.Value) <= maxStoredValueBytes {
				copies[e.Offset] = bytes.Clone(e.Value)
			}
			e.Value = copies[e.Offset]
			entries[key] = e
		}
	}
}

// appendSegment extends s by the segment that begins at its EndOffset.
func (s *segment) appendSegment(newerSegment *segment) {
	if s.EndOffset = newerSegment.EndOffset; s.OldestTimeNs == noTime {
		s.OldestTimeNs = newerSegment.OldestTimeNs
	}
	s.LastRecord = cmp.Or(newerSegment.LastRecord, s.LastRecord)
	for sourceName, newerEntries := range newerSegment.Sources {
		entries := s.getEntries([]byte(sourceName))
		for key, e := range newerEntries {
			s.addEntry(entries, key, e)
		}
	}
}
