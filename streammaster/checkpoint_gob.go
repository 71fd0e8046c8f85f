package streammaster

import (
	"bytes"
	"encoding/gob"
	"errors"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
)

// gobCheckpoint has this package's fields of the checkpoint that releases
// before the journal wrote. gob matches fields by name, so these cannot change.
type gobCheckpoint struct {
	Stop  int64
	Notes struct {
		Warnings, Failures []string
		IfReached          map[string]int64 // failures that apply if the stop is at or after the time
	}
	Topics map[string]struct {
		ID         [16]byte
		Searched   bool
		Bytes      int64
		Partitions []struct {
			Counts       report.Partition
			From, Origin int64 // Origin is 1 + the offset, or 0
			Rereads      struct {
				Beyond int64 // 1 + the offset, or 0
				Passes []struct{ Until, Stop int64 }
			}
		}
	}
}

func migrateGobCheckpoint(encodedState []byte) (checkpoint, error) {
	var old gobCheckpoint
	decoder := gob.NewDecoder(bytes.NewReader(encodedState))
	if err := errors.Join(decoder.Decode(new(struct{ Version int })) /* the header */, decoder.Decode(&old)); err != nil {
		return checkpoint{}, err
	}
	migratedState := checkpoint{
		StopNs: old.Stop, Topics: map[string]savedTopic{},
		Diagnostics: diagnostics{Warnings: old.Notes.Warnings, Failures: old.Notes.Failures},
	}
	for failure, timeNs := range old.Notes.IfReached {
		if timeNs <= old.Stop {
			migratedState.Diagnostics.Failures = append(migratedState.Diagnostics.Failures, failure)
		}
	}
	for name, oldTopic := range old.Topics {
		topic := savedTopic{topicCheckpoint: topicCheckpoint{IsSearched: oldTopic.Searched, Bytes: oldTopic.Bytes}}
		for _, p := range oldTopic.Partitions {
			partition := partitionCheckpoint{
				Next: kafka.Partition{Topic: name, ID: p.Counts.ID}.At(p.Counts.Offset), FirstOffset: p.From, Counts: p.Counts,
				Origin: decodeOptionalOffset(p.Origin), Rereads: rereads{FirstAfterStop: decodeOptionalOffset(p.Rereads.Beyond)},
			}
			partition.Next.TopicID = oldTopic.ID
			for _, pass := range p.Rereads.Passes {
				partition.Rereads.Passes = append(partition.Rereads.Passes, readPass{pass.Until, pass.Stop})
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		migratedState.Topics[name] = topic
	}
	return migratedState, nil
}

func decodeOptionalOffset(offsetPlusOne int64) *int64 {
	if offsetPlusOne == 0 {
		return nil
	}
	return new(offsetPlusOne - 1)
}
