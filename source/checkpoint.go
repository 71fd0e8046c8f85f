package source

import (
	"bytes"
	"encoding/gob"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"

	"nxwriter/schemas"
)

const checkpointVersion = 1

// checkpoint is the stored state of a job's Sources. The keys are their indices.
type checkpoint struct {
	Version int                      `json:"version"`
	Sources map[int]sourceCheckpoint `json:"sources"`
	// Searched has the indices of the Sources that have no other state than an applied search.
	Searched []int `json:"searched,omitempty"`
}

type sourceCheckpoint struct {
	Messages sourceState            `json:"messages"`
	Samples  seriesState            `json:"samples,omitzero"`
	Parts    map[string]seriesState `json:"parts,omitempty"`
}

// EncodeStates returns the state of sources as versioned JSON. Equal states give equal bytes.
func EncodeStates(sources []*Source) ([]byte, error) {
	storedCheckpoint := checkpoint{Version: checkpointVersion, Sources: map[int]sourceCheckpoint{}}
	for i, s := range sources {
		if state := &s.state; state.MessageCount+state.MismatchCount == 0 && state.UnsearchedUntilNs+state.CoveredLeadNs == 0 && state.History == (messageHistory{}) {
			if state.SearchApplied {
				storedCheckpoint.Searched = append(storedCheckpoint.Searched, i)
			}
			continue
		}
		entry := sourceCheckpoint{Messages: s.state, Samples: s.main.compactState(), Parts: make(map[string]seriesState, len(s.parts))}
		for name, part := range s.parts {
			entry.Parts[name] = part.compactState()
		}
		storedCheckpoint.Sources[i] = entry
	}
	// A part's name or an error may hold bytes of a message that are not UTF-8.
	return json.Marshal(storedCheckpoint, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.OmitZeroStructFields(true), json.Deterministic(true))
}

// compactState returns the state without the values of an initial sample that the Sink has already.
func (s seriesState) compactState() seriesState {
	if !s.Initial.IsUnwritten {
		s.Initial.Sample = schemas.Message{Times: s.Initial.Sample.Times}
	}
	return s
}

// RestoreStates sets new Sources to the state that EncodeStates returned.
// Their Sinks must have been restored from the same checkpoint.
func RestoreStates(sources []*Source, data []byte) error {
	var storedCheckpoint checkpoint
	if err := json.Unmarshal(data, &storedCheckpoint, jsontext.AllowDuplicateNames(true)); err != nil {
		return fmt.Errorf("decode the streams' checkpoint: %w", err)
	}
	if storedCheckpoint.Version != checkpointVersion {
		return fmt.Errorf("the streams' checkpoint has version %d; expected %d", storedCheckpoint.Version, checkpointVersion)
	}
	return restoreCheckpoint(sources, storedCheckpoint)
}

func restoreCheckpoint(sources []*Source, storedCheckpoint checkpoint) error {
	if storedCheckpoint.Sources == nil {
		storedCheckpoint.Sources = map[int]sourceCheckpoint{}
	}
	for _, i := range storedCheckpoint.Searched {
		storedCheckpoint.Sources[i] = sourceCheckpoint{Messages: sourceState{SearchApplied: true}}
	}
	for i, entry := range storedCheckpoint.Sources {
		if i < 0 || i >= len(sources) {
			return fmt.Errorf("the checkpoint has stream %d, but the structure has %d streams", i, len(sources))
		}
		s := sources[i]
		entry.Messages.Gaps.maxSilenceNs = s.state.Gaps.maxSilenceNs
		s.state, s.main.seriesState = entry.Messages, entry.Samples
		for name, state := range entry.Parts {
			part, err := s.getPart(name)
			if err != nil {
				return fmt.Errorf("%s: restore column %q: %w", s.sink.Path(), name, err)
			}
			part.seriesState = state
		}
	}
	return nil
}

// legacyState has the fields of a Source in the gob checkpoint of job records of version 1. Gob matches them by name.
type legacyState struct {
	Counts struct {
		Messages, Rejected, Samples, Late, Ahead, Behind, Unasked int64
		UnaskedSchema                                             string
	}
	Held struct {
		Sample    schemas.Message
		Unwritten bool
	}
	Parts map[string]legacyState
}

func (l legacyState) toSeriesState() seriesState {
	return seriesState{SampleCount: l.Counts.Samples, LateCount: l.Counts.Late, Initial: initialValue{Sample: l.Held.Sample, IsUnwritten: l.Held.Unwritten}}
}

// RestoreLegacyStates is RestoreStates for a whole gob checkpoint of a job record of version 1.
func RestoreLegacyStates(sources []*Source, gobCheckpoint []byte) error {
	var legacy struct {
		Sources map[int]legacyState
		Topics  map[string]struct{ Searched bool }
	}
	decoder := gob.NewDecoder(bytes.NewReader(gobCheckpoint))
	if err := errors.Join(decoder.Decode(new(struct{ Version int })) /* the header */, decoder.Decode(&legacy)); err != nil {
		return fmt.Errorf("decode the streams' gob checkpoint: %w", err)
	}
	storedCheckpoint := checkpoint{Sources: map[int]sourceCheckpoint{}}
	for i, state := range legacy.Sources {
		counts := state.Counts
		entry := sourceCheckpoint{Samples: state.toSeriesState(), Parts: map[string]seriesState{}, Messages: sourceState{
			MessageCount: counts.Messages, RejectedCount: counts.Rejected,
			MismatchCount: counts.Unasked, MismatchSchema: counts.UnaskedSchema,
			Delays: delayTracker{AheadCount: counts.Ahead, BehindCount: counts.Behind},
		}}
		if counts.Messages > counts.Rejected { // their times are unknown, so they count for any window
			entry.Messages.FirstDecodedNs = 1
		}
		if heldMessage := &state.Held.Sample; len(heldMessage.Times) > 0 { // so that a forwarder's repeat of it is a duplicate
			entry.Messages.History.addOlder(heldMessage.Times[0], computeDigest(heldMessage), 0)
		}
		for name, part := range state.Parts {
			entry.Parts[name] = part.toSeriesState()
		}
		storedCheckpoint.Sources[i] = entry
	}
	if err := restoreCheckpoint(sources, storedCheckpoint); err != nil {
		return err
	}
	for _, s := range sources {
		s.state.SearchApplied = legacy.Topics[s.declaredSpec.Topic].Searched
		if s.sink.Counts().Rows > 0 { // the checkpoint has no gaps, so none is known up to its newest sample
			s.state.Gaps.NewestNs = s.sink.Counts().NewestTimeNs
		}
	}
	return nil
}
