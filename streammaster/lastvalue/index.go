package lastvalue

import (
	"cmp"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"uuid"
)

const (
	indexVersion = 1
	// maxSegmentCount limits the segments of a partition. The shortest are dropped.
	maxSegmentCount = 32
)

// index has the segments of a topic that searches have read, for all its sources. It is a cache:
// a search has the same result without it. Concurrent jobs overwrite each other's additions.
type index struct {
	path       string // empty if it is not stored
	topicID    uuid.UUID
	partitions map[int32][]*segment // disjoint, in offset order
	isModified bool
}

// newIndex returns an empty index. Streams that need a setting to decode their records
// yield other entries, so the file's name depends on decodeSettings.
func newIndex(directory, topic string, topicID uuid.UUID, decodeSettings []string) *index {
	x := &index{topicID: topicID, partitions: map[int32][]*segment{}}
	if directory != "" && topicID != (uuid.UUID{}) {
		hash := sha256.Sum256(fmt.Appendf(nil, "%q %q", topic, slices.Compact(slices.Sorted(slices.Values(decodeSettings)))))
		x.path = filepath.Join(directory, fmt.Sprintf("%x.json", hash[:16]))
	}
	return x
}

// findSegment returns the segment that has the record before endOffset, or nil. firstOffset
// is where that segment begins, or else the unindexed range that has the record.
func (x *index) findSegment(partition int32, endOffset int64) (foundSegment *segment, firstOffset int64) {
	for _, s := range x.partitions[partition] {
		if s.FirstOffset < endOffset && endOffset <= s.EndOffset {
			return s, s.FirstOffset
		} else if s.EndOffset < endOffset {
			firstOffset = s.EndOffset
		}
	}
	return nil, firstOffset
}

// addSegment takes ownership of a segment that overlaps no other, and joins it to its neighbours.
func (x *index) addSegment(partition int32, newSegment *segment) {
	segments := append(x.partitions[partition], newSegment)
	slices.SortFunc(segments, func(a, b *segment) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	joinedSegments := segments[:1]
	for _, s := range segments[1:] {
		if last := joinedSegments[len(joinedSegments)-1]; last.EndOffset == s.FirstOffset {
			last.appendSegment(s)
		} else {
			joinedSegments = append(joinedSegments, s)
		}
	}
	var shortest *segment
	if len(joinedSegments) > maxSegmentCount {
		shortest = slices.MinFunc(joinedSegments, func(a, b *segment) int { return cmp.Compare(a.EndOffset-a.FirstOffset, b.EndOffset-b.FirstOffset) })
	}
	x.partitions[partition] = slices.DeleteFunc(joinedSegments, func(s *segment) bool { return s == shortest || s.isOverfull() })
	x.isModified = true
}

// trimSegments drops what refers to records that the partition no longer has.
func (x *index) trimSegments(partition int32, logStartOffset, highWatermark int64) {
	x.partitions[partition] = slices.DeleteFunc(x.partitions[partition], func(s *segment) bool {
		return s.EndOffset <= logStartOffset || s.EndOffset > highWatermark
	})
	for _, s := range x.partitions[partition] {
		if s.FirstOffset < logStartOffset {
			s.FirstOffset = logStartOffset
			for _, entries := range s.Sources {
				for key, e := range entries {
					if e.Offset >= logStartOffset {
						continue
					}
					if delete(entries, key); e.IsRepeated { // its repeats have no entry of their own
						e.Offset = logStartOffset
						entries[key] = e
					}
				}
			}
			maps.DeleteFunc(s.Sources, func(_ string, entries map[entryKey]entry) bool { return len(entries) == 0 })
		}
	}
}

type indexFile struct {
	Version  int             `json:"version"`
	TopicID  uuid.UUID       `json:"topic_id"`
	Segments []storedSegment `json:"segments"`
}

type storedSegment struct {
	Partition    int32         `json:"partition"`
	FirstOffset  int64         `json:"first_offset"`
	EndOffset    int64         `json:"end_offset"`
	OldestTimeNs int64         `json:"oldest_time_ns"`
	LastRecord   recordID      `json:"last_record"`
	Entries      []storedEntry `json:"entries"`
}

type storedEntry struct {
	Source string   `json:"source"`
	Item   entryKey `json:"item"`
	Entry  entry    `json:"entry"`
}

// load reads the index. It ignores a file that is torn, of another version or of a deleted topic.
func (x *index) load() error {
	if x.path == "" {
		return nil
	}
	data, err := os.ReadFile(x.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var file indexFile
	if isUsable := json.Unmarshal(data, &file) == nil && file.Version == indexVersion && file.TopicID == x.topicID; !isUsable {
		return nil
	}
	for _, storedForm := range file.Segments {
		s := &segment{FirstOffset: storedForm.FirstOffset, EndOffset: storedForm.EndOffset, OldestTimeNs: storedForm.OldestTimeNs, LastRecord: storedForm.LastRecord}
		for _, e := range storedForm.Entries {
			s.addEntry(s.getEntries([]byte(e.Source)), e.Item, e.Entry)
		}
		x.partitions[storedForm.Partition] = append(x.partitions[storedForm.Partition], s)
	}
	return nil
}

// save replaces the file atomically, if the index has changed.
func (x *index) save() error {
	if x.path == "" || !x.isModified {
		return nil
	}
	file := indexFile{Version: indexVersion, TopicID: x.topicID}
	for partition, segments := range x.partitions {
		for _, s := range segments {
			storedForm := storedSegment{Partition: partition, FirstOffset: s.FirstOffset, EndOffset: s.EndOffset, OldestTimeNs: s.OldestTimeNs, LastRecord: s.LastRecord}
			for sourceName, entries := range s.Sources {
				for key, e := range entries {
					storedForm.Entries = append(storedForm.Entries, storedEntry{sourceName, key, e})
				}
			}
			file.Segments = append(file.Segments, storedForm)
		}
	}
	data, err := json.Marshal(file, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(x.path), 0o777); err != nil {
		return err
	}
	temporaryPath := x.path + "." + uuid.New().String()
	if err = os.WriteFile(temporaryPath, data, 0o660); err == nil {
		err = os.Rename(temporaryPath, x.path)
	}
	if err != nil {
		_ = os.Remove(temporaryPath) // err is the one to report
	}
	x.isModified = false
	return err
}
