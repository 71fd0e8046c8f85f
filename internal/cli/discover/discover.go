// Package discover lists the sources in a cluster by sampling the newest
// records of each topic, and generates a structure that writes them.
package discover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
	"nxwriter/schemas/flat"
	"nxwriter/writer/codec"
)

// Limits bound the sample of one topic.
type Limits struct {
	Bytes int64
	Time  time.Duration
}

// Topic summarizes the sampled records of a topic.
type Topic struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Error      string `json:"error,omitempty"` // why it could not be read
	Missing    bool   `json:"missing,omitzero"`
	Sampled    int64  `json:"sampled"`
	// Whole says that no record was omitted, so that no source can have been missed.
	Whole bool  `json:"whole"`
	Other int64 `json:"other"` // records of no known data schema
	// UnknownSchemas counts those of the Other records that are FlatBuffers, by file identifier.
	UnknownSchemas map[string]int64 `json:"unknown_schemas,omitempty"`
	Malformed      int64            `json:"malformed"`
	Sources        []Source         `json:"sources"`
}

// Source is one source's messages of one schema.
type Source struct {
	Name              string  `json:"name"`
	Schema            string  `json:"schema"`
	Type              string  `json:"type"` // of its newest message
	Messages          int64   `json:"messages"`
	MessagesPerSecond float64 `json:"messages_per_second"`
	BytesPerSecond    float64 `json:"bytes_per_second"`
	Latest            int64   `json:"latest_time"` // Kafka's, in ms since 1970

	encodedFrame *schemas.Column // the type and shape of bslz4 frames, or nil
}

// SampleTopics samples the named topics, or all if none is named.
func SampleTopics(ctx context.Context, cluster kafka.Config, limits Limits, names ...string) ([]Topic, error) {
	knownTopics, err := cluster.ListTopics(ctx, limits.Time)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(knownTopics))
	}
	reader, err := cluster.Connect(limits.Time)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	topics := []Topic{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		s := sample{Topic: Topic{Name: name}, counters: map[sourceKey]*sourceCounters{}}
		if _, exists := knownTopics[name]; !exists {
			s.Missing, s.Error = true, fmt.Sprintf("the brokers have no topic %q%s", name, jsondoc.Suggest(name, slices.Sorted(maps.Keys(knownTopics))))
		} else if err := s.readTopic(ctx, reader, limits); err != nil {
			s.Whole, s.Error = false, fmt.Sprintf("cannot read topic %q: %v", name, err)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		topics = append(topics, s.summarize())
	}
	return topics, nil
}

// sourceKey includes the partition, because each partition's sample covers a different period.
type sourceKey struct {
	source    string
	schema    *schemas.Schema
	partition int32
}

type sourceCounters struct {
	messages, bytes int64
	first, last     int64 // Kafka times
	valueType       string
	encodedFrame    *schemas.Column
}

type sample struct {
	Topic
	counters map[sourceKey]*sourceCounters
	message  schemas.Message
}

func (s *sample) readTopic(ctx context.Context, reader *kafka.Cluster, limits Limits) error {
	ctx, cancel := context.WithTimeout(ctx, limits.Time)
	defer cancel()
	partitions, err := reader.ListPartitions(ctx, s.Name)
	if err != nil {
		return err
	}
	starts, err := reader.SeekTime(ctx, partitions, 0)
	if err != nil {
		return err
	}
	endOffsets, err := reader.ListStableOffsets(ctx, partitions)
	s.Partitions, s.Whole = len(partitions), true
	for p, endOffset := range endOffsets {
		err := s.readBackward(ctx, reader, p, starts[p].LogStartOffset, endOffset, limits.Bytes/int64(len(partitions)))
		if ctx.Err() != nil && s.Sampled > 0 { // the time limit ends the sample, as under a quota
			s.Whole = false
			return nil
		} else if err != nil {
			return err
		}
	}
	return err
}

// readBackward reads offset ranges of increasing length from the end of a partition, until maxBytes is exceeded.
func (s *sample) readBackward(ctx context.Context, reader *kafka.Cluster, p kafka.Partition, firstOffset, endOffset, maxBytes int64) error {
	const growth, recordOverhead = 8, 64
	var bytesRead int64
	for end, recordCount := endOffset, int64(4); end > firstOffset; {
		if bytesRead > maxBytes {
			s.Whole = false
			return nil
		}
		from := max(firstOffset, end-recordCount)
		err := reader.ReadRange(ctx, p, from, end, func(record kafka.Record) bool {
			bytesRead += int64(len(record.Value)) + recordOverhead
			s.addRecord(p.ID, record)
			return true
		})
		if err != nil {
			return err
		}
		remainingRecords := (maxBytes - bytesRead) / max(1, bytesRead/(endOffset-from))
		end, recordCount = from, max(1, min(recordCount*growth, remainingRecords+1))
	}
	return nil
}

func (s *sample) addRecord(partition int32, record kafka.Record) {
	s.Sampled++
	id, _ := schemas.Identify(record.Value)
	schema := schemas.ByID(id)
	if schema == nil {
		s.Other++
		if isDataFlatBuffer(record.Value, id) {
			if s.UnknownSchemas == nil {
				s.UnknownSchemas = map[string]int64{}
			}
			s.UnknownSchemas[string(id[:])]++
		}
		return
	}
	source, err := schema.Source(record.Value)
	if err != nil || !s.decodeRecord(schema, record) {
		s.Malformed++
		return
	}
	k := sourceKey{string(source), schema, partition}
	if s.counters[k] == nil {
		s.counters[k] = &sourceCounters{first: record.Time, last: record.Time}
	}
	t := s.counters[k]
	t.messages, t.bytes, t.first = t.messages+1, t.bytes+int64(len(record.Value)), min(t.first, record.Time)
	if record.Time >= t.last {
		t.last, t.valueType, t.encodedFrame = record.Time, describeValueType(schema, &s.message), nil
		if schema.Frames && s.message.Fields[0].Encoded {
			t.encodedFrame = &schemas.Column{Type: s.message.Fields[0].Type, Shape: slices.Clone(s.message.Fields[0].Shape)}
		}
	}
}

// decodeRecord reports whether a record is well-formed, as it is or with frame_encoding.
func (s *sample) decodeRecord(schema *schemas.Schema, record kafka.Record) bool {
	if schema.Decode(record.Value, &s.message, schemas.Context{KafkaTime: record.Time}) == nil {
		return true
	}
	if !schema.Frames || schema.Decode(record.Value, &s.message, schemas.Context{KafkaTime: record.Time, EncodedFrame: &schemas.Column{}}) != nil {
		return false
	}
	frame := &s.message.Fields[0]
	return codec.CheckBSLZ4(frame.Data, frame.RowSize(), frame.ElementSize()) == nil
}

var (
	fileIdentifier = regexp.MustCompile(`^[0-9A-Za-z]{4}$`)
	controlIDs     = []string{"pl72", "6s4t", "answ", "x5f2", "wrdn"}
)

// isDataFlatBuffer reports whether a record has a root table and an identifier other than the control protocol's.
func isDataFlatBuffer(record []byte, id schemas.ID) bool {
	var reader flat.Reader
	reader.Open(record, id)
	return reader.Err() == nil && fileIdentifier.Match(id[:]) && !slices.Contains(controlIDs, string(id[:]))
}

// DescribeUnknownSchemas returns a sentence that names UnknownSchemas, or "" if there are none.
func (t Topic) DescribeUnknownSchemas() string {
	if len(t.UnknownSchemas) == 0 {
		return ""
	}
	var counts []string
	for _, id := range slices.Sorted(maps.Keys(t.UnknownSchemas)) {
		counts = append(counts, fmt.Sprintf("%s (%d of %d messages)", id, t.UnknownSchemas[id], t.Sampled))
	}
	return fmt.Sprintf("topic %q has schemas that nxwriter cannot write: %s", t.Name, strings.Join(counts, ", "))
}

func (s *sample) summarize() Topic {
	merged := map[sourceKey]*Source{}
	for k, t := range s.counters {
		k.partition = 0
		if merged[k] == nil {
			merged[k] = &Source{Name: k.source, Schema: k.schema.Name}
		}
		source := merged[k]
		source.Messages += t.messages
		if t.last/1e6 >= source.Latest {
			source.Latest, source.Type, source.encodedFrame = t.last/1e6, t.valueType, t.encodedFrame
		}
		if t.last > t.first {
			rate := float64(t.messages-1) / time.Duration(t.last-t.first).Seconds()
			source.MessagesPerSecond += rate
			source.BytesPerSecond += rate * float64(t.bytes) / float64(t.messages)
		}
	}
	s.Sources = []Source{}
	for _, source := range merged {
		s.Sources = append(s.Sources, *source)
	}
	slices.SortFunc(s.Sources, func(a, b Source) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Schema, b.Schema)) })
	return s.Topic
}

// describeValueType returns the type and shape of a message's value, or the names of its fields.
func describeValueType(schema *schemas.Schema, m *schemas.Message) string {
	switch {
	case schema.Layout == schemas.Events:
		return "events"
	case schema == schemas.AL00:
		return "alarms"
	case schema == schemas.EP01:
		return "connection states"
	}
	var names []string
	for _, field := range m.Fields {
		if len(m.Fields) == 1 || string(field.Name) == "value" {
			return field.Type.String() + ndarray.ShapeSuffix(field.Shape)
		}
		names = append(names, string(field.Name))
	}
	for _, part := range m.Parts {
		names = append(names, part.Name)
	}
	return cmp.Or(strings.Join(names, ", "), "times")
}
