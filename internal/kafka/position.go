package kafka

import (
	"fmt"
	"uuid"
)

// Partition identifies one partition of a topic.
type Partition struct {
	Topic string `json:"topic"`
	ID    int32  `json:"partition"`
}

func (p Partition) String() string { return fmt.Sprintf("topic %q partition %d", p.Topic, p.ID) }

// UnknownLeaderEpoch is the LeaderEpoch of a Position that is not checked for log truncation.
const UnknownLeaderEpoch = -1

// At returns the Position of an offset, with no topic id or leader epoch.
func (p Partition) At(offset int64) Position {
	return Position{Partition: p, Offset: offset, LeaderEpoch: UnknownLeaderEpoch}
}

// Position is the next record to consume. TopicID and LeaderEpoch let a
// Consumer detect that the topic was recreated or its log truncated.
type Position struct {
	Partition
	TopicID uuid.UUID `json:"topic_id,omitzero"` // zero if unknown
	Offset  int64     `json:"offset"`
	// LeaderEpoch is an epoch that the log had at or after Offset-1, or UnknownLeaderEpoch.
	LeaderEpoch int32 `json:"leader_epoch"`
}

// WithOffset returns another offset of the same partition, with no leader epoch.
func (p Position) WithOffset(offset int64) Position {
	p.Offset, p.LeaderEpoch = offset, UnknownLeaderEpoch
	return p
}

// IsOtherTopic reports whether topicID shows that the topic was deleted and recreated.
func (p Position) IsOtherTopic(topicID uuid.UUID) bool {
	return p.TopicID != topicID && p.TopicID != uuid.Nil() && topicID != uuid.Nil()
}

// Record is a Kafka record without its key and headers. Value is never reused or modified.
type Record struct {
	Value       []byte
	Offset      int64
	Time        int64 // ns since the Unix epoch
	LeaderEpoch int32
}

// LossKind is the reason that records cannot be consumed.
type LossKind int

// The values of Loss.Kind.
const (
	LossDeleted        LossKind = iota // by retention or DeleteRecords
	LossCompacted                      // by log compaction
	LossTruncated                      // by a broker that lost the end of its log
	LossTopicRecreated                 // with the whole topic
	LossOversized                      // the batch exceeds the decompression limit
)

// Loss describes the offsets from FirstOffset up to, but not including, EndOffset that cannot be consumed.
type Loss struct {
	Kind                   LossKind
	FirstOffset, EndOffset int64
}

func (l *Loss) String() string {
	offsets := fmt.Sprintf("offsets %d to %d", l.FirstOffset, l.EndOffset-1)
	switch l.Kind {
	case LossDeleted:
		return offsets + " were deleted from Kafka before they were read"
	case LossCompacted:
		return offsets + " were removed by log compaction"
	case LossTruncated:
		return fmt.Sprintf("the log was truncated from offset %d to %d", l.EndOffset, l.FirstOffset)
	case LossTopicRecreated:
		return "the topic was deleted and recreated"
	default:
		return offsets + " cannot be read: the decompressed batch exceeds the limit on its bytes or records"
	}
}
