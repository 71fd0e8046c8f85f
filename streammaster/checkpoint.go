package streammaster

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"nxwriter/source"
)

const checkpointVersion = 1

// checkpoint is the JSON state that is committed together with the file. With
// the job's command, it is all that a job needs to continue exactly there.
type checkpoint struct {
	Version     int                   `json:"version"`
	StopNs      int64                 `json:"stop_ns"`
	Diagnostics diagnostics           `json:"diagnostics"`
	Topics      map[string]savedTopic `json:"topics"`
	Sources     jsontext.Value        `json:"sources"` // see source.EncodeStates
	// ShardProgress is the shards' part of GetProgress, as a coordinator may read no topic itself.
	ShardProgress int64 `json:"shard_progress,omitzero"`
}

type savedTopic struct {
	topicCheckpoint
	Partitions []partitionCheckpoint `json:"partitions"`
}

// GetProgress returns a measure of a checkpoint that increases only with its offsets. It is 0 if encoded is in no current format.
func GetProgress(encodedState []byte) (progress int64) {
	var savedState checkpoint
	_ = json.Unmarshal(encodedState, &savedState) // restoreCheckpoint reports an invalid one
	for _, topic := range savedState.Topics {
		for _, partition := range topic.Partitions {
			progress += 1 + partition.Next.Offset
		}
	}
	return progress + savedState.ShardProgress
}

func encodeCheckpoint(state *jobState) (encodedState []byte, err error) {
	savedState := checkpoint{Version: checkpointVersion, StopNs: state.window.Stop, Diagnostics: state.diagnostics, Topics: map[string]savedTopic{}}
	if savedState.Sources, err = source.EncodeStates(state.sources); err != nil {
		return nil, fmt.Errorf("encode the checkpoint: %w", err)
	}
	for _, t := range state.topics {
		topic := savedTopic{topicCheckpoint: t.topicCheckpoint}
		for _, p := range t.partitions {
			topic.Partitions = append(topic.Partitions, p.partitionCheckpoint)
		}
		savedState.Topics[t.name] = topic
	}
	for i := range state.shards {
		for _, offsets := range state.shards[i].State.Offsets {
			savedState.ShardProgress += 1 + offsets.NextOffset
		}
	}
	return json.Marshal(savedState, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

// restoreCheckpoint does nothing if encoded is nil.
func restoreCheckpoint(state *jobState, encodedState []byte) error {
	if encodedState == nil {
		return nil
	}
	savedState, err := decodeCheckpoint(encodedState, state.sources)
	if err != nil {
		return fmt.Errorf("restore the checkpoint: %w", err)
	}
	// If the stop has moved since, applyStopRequest will handle that.
	state.window.Stop = savedState.StopNs
	state.stop.SetStop(savedState.StopNs, DefaultGrace)
	savedState.Diagnostics.log = state.diagnostics.log
	state.diagnostics = savedState.Diagnostics
	for _, t := range state.topics {
		t.topicCheckpoint = savedState.Topics[t.name].topicCheckpoint
		for _, partition := range savedState.Topics[t.name].Partitions {
			t.addPartition(partition)
		}
	}
	return nil
}

// decodeCheckpoint restores sources and returns the rest.
func decodeCheckpoint(encodedState []byte, sources []*source.Source) (savedState checkpoint, err error) {
	if !jsontext.Value(encodedState).IsValid() {
		if savedState, err = migrateGobCheckpoint(encodedState); err != nil {
			return savedState, err
		}
		return savedState, source.RestoreLegacyStates(sources, encodedState)
	}
	if err := json.Unmarshal(encodedState, &savedState); err != nil {
		return savedState, err
	}
	if savedState.Version != checkpointVersion {
		return savedState, fmt.Errorf("its version is %d, and this release reads version %d", savedState.Version, checkpointVersion)
	}
	return savedState, source.RestoreStates(sources, savedState.Sources)
}
