package writer

import (
	"encoding/hex"
	"encoding/json/v2"
	"fmt"
	"maps"
	"path"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// This file defines the streams' part of a checkpoint: what, besides the structure and the
// file, a StreamWriter needs to continue. Names from messages are bytes, because they need not be UTF-8.

const streamStateVersion = 1

type streamStates struct {
	Version int `json:"version"`
	// IsMigrated marks states from release 03e429b, whose structure parser left out some streams.
	IsMigrated bool `json:"is_migrated,omitzero"`
	// Streams are indexed as in File.Streams. Those that the structure describes completely are omitted.
	Streams   map[int]*streamState `json:"streams"`
	DataFiles *dataFileState       `json:"data_files,omitzero"`
}

type streamState struct {
	Path   string `json:"path"`
	Module string `json:"module"`

	Order         rowOrder     `json:"order"`
	Time          *columnState `json:"time,omitzero"`
	KafkaTime     *columnState `json:"kafka_time,omitzero"`
	CueIndex      *columnState `json:"cue_index,omitzero"`
	CueTime       *columnState `json:"cue_time,omitzero"`
	LastCueIndex  int          `json:"last_cue_index"`
	FieldRowCount int          `json:"field_row_count,omitzero"`
	Fields        []fieldState `json:"fields,omitempty"`

	// Each of these belongs to particular layouts.
	Statistics        *statisticsState   `json:"statistics,omitzero"`
	EventIndex        *columnState       `json:"event_index,omitzero"`
	EventCount        int                `json:"event_count,omitzero"` // of a stream in data files
	HasSignal         bool               `json:"has_signal,omitzero"`
	Constants         []constantState    `json:"constants,omitempty"`
	PartialHistograms []partialHistogram `json:"partial_histograms,omitempty"`
	MergedBlockCount  int64              `json:"merged_block_count,omitzero"`

	Parts    []partState  `json:"parts,omitempty"`
	Misdated *streamState `json:"misdated,omitzero"`
}

type partState struct {
	Name  []byte       `json:"name"`
	State *streamState `json:"state"`
}

// statisticsState has IEEE 754 bits, because JSON has no NaN or infinity.
type statisticsState struct {
	MinimumBits uint64 `json:"minimum_bits"`
	MaximumBits uint64 `json:"maximum_bits"`
	SumBits     uint64 `json:"sum_bits"`
	Count       int    `json:"count"`
}

type fieldState struct {
	Name          []byte        `json:"name"`
	Column        columnState   `json:"column"`
	Lengths       []columnState `json:"lengths,omitempty"`
	Residual      *columnState  `json:"residual,omitzero"`
	Text          *fieldState   `json:"text,omitzero"`
	UnitsAndAxes  unitsAndAxes  `json:"units_and_axes,omitzero"`
	UsedShape     []int         `json:"used_shape,omitempty"`
	PayloadBytes  int           `json:"payload_bytes,omitzero"`
	IsMetadata    bool          `json:"is_metadata,omitzero"`
	IsSparse      bool          `json:"is_sparse,omitzero"`
	IsTypeGuessed bool          `json:"is_type_guessed,omitzero"`
	HasGaps       bool          `json:"has_gaps,omitzero"`
}

type constantState struct {
	Path           string         `json:"path"`
	UnitsAndAxes   unitsAndAxes   `json:"units_and_axes,omitzero"`
	VersionCount   int            `json:"version_count,omitzero"`
	Versions       map[string]int `json:"versions,omitempty"` // by SHA-256 digest, in hexadecimal
	CurrentVersion int            `json:"current_version,omitzero"`
	VersionsPath   string         `json:"versions_path,omitzero"`
	VersionField   int            `json:"version_field,omitzero"` // its index in Fields, if VersionsPath is set

	IsDeferred         bool       `json:"is_deferred,omitzero"`
	DeferredValue      valueState `json:"deferred_value,omitzero"`
	HeldValue          valueState `json:"held_value,omitzero"`
	HeldTimeNs         int64      `json:"held_time_ns,omitzero"`
	IsHeldPending      bool       `json:"is_held_pending,omitzero"`
	IsInWindow         bool       `json:"is_in_window,omitzero"`
	InheritingRowCount int        `json:"inheriting_row_count,omitzero"`
}

type valueState struct {
	Type   ndarray.Type `json:"type"`
	Width  int          `json:"width,omitzero"`
	Shape  []int        `json:"shape,omitempty"`
	Data   []byte       `json:"data"`
	Unit   []byte       `json:"unit,omitempty"`
	Label  []byte       `json:"label,omitempty"`
	Source []byte       `json:"source,omitempty"`
	Axes   [][]byte     `json:"axes,omitempty"`
}

// encodeStreamStates describes the streams as of the Flush that must precede it.
func (f *File) encodeStreamStates() ([]byte, error) {
	states := streamStates{Version: streamStateVersion, Streams: map[int]*streamState{}, DataFiles: f.dataFiles.getState()}
	for i, w := range f.streams {
		if w.hasState {
			states.Streams[i] = w.saveState()
		}
	}
	return json.Marshal(states)
}

// restoreStreamStates applies the result of encodeStreamStates to streams that were just declared.
func (f *File) restoreStreamStates(data []byte) error {
	var states streamStates
	if err := json.Unmarshal(data, &states); err != nil {
		return fmt.Errorf("decode the stream states: %w", err)
	}
	if states.Version != streamStateVersion {
		return fmt.Errorf("the stream states have version %d; expected %d", states.Version, streamStateVersion)
	}
	for _, w := range f.streams {
		if states.IsMigrated && !f.exists(w.path) {
			return fmt.Errorf("%s: the file lacks this stream, which release 03e429b did not write", w.path)
		}
	}
	if err := f.dataFiles.recover(states.DataFiles); err != nil {
		return err
	}
	for i, state := range states.Streams {
		if i < 0 || i >= len(f.streams) {
			return fmt.Errorf("the checkpoint has stream %d, but the structure has %d streams", i, len(f.streams))
		}
		if err := f.streams[i].restoreState(state); err != nil {
			return fmt.Errorf("%s: %w", f.streams[i].path, err)
		}
	}
	return nil
}

func (w *StreamWriter) saveState() *streamState {
	state := &streamState{Path: w.path, Module: w.spec.Schema.Name}
	w.layout.saveState(state)
	if len(w.parts) > 0 {
		for _, name := range slices.Sorted(maps.Keys(w.parts)) {
			state.Parts = append(state.Parts, partState{[]byte(name), w.parts[name].saveState()})
		}
	}
	if w.misdated != nil {
		state.Misdated = w.misdated.saveState()
	}
	return state
}

func (w *StreamWriter) restoreState(state *streamState) error {
	if schema, isKnown := schemas.ByName(state.Module); isKnown && w.spec.Schema == nil {
		w.spec = w.spec.As(schema)
	}
	if w.path != state.Path || w.spec.Schema == nil || w.spec.Schema.Name != state.Module {
		return fmt.Errorf("the checkpoint has a %s stream at %s in its position", state.Module, state.Path)
	}
	w.hasState = true
	if err := w.ensureLayout().restoreState(state); err != nil {
		return err
	}
	for _, part := range state.Parts {
		if err := w.addPart(string(part.Name), part.State.Path).restoreState(part.State); err != nil {
			return err
		}
	}
	if state.Misdated == nil {
		return nil
	}
	w.addMisdated(state.Misdated.Path)
	return w.misdated.restoreState(state.Misdated)
}

func saveColumn(c *column) *columnState {
	if c == nil {
		return nil
	}
	return new(c.getState())
}

// restoreColumn takes a nil state for an empty column that has its declared name.
func restoreColumn(c *column, state *columnState) {
	switch {
	case c == nil:
	case state == nil:
		c.restore(c.getState())
	default:
		c.restore(*state)
	}
}

func (t *table) saveState(state *streamState) {
	state.Order, state.LastCueIndex, state.FieldRowCount = t.order, t.lastCueIndex, t.fieldRowCount
	state.Time, state.KafkaTime = saveColumn(t.time), saveColumn(t.kafkaTime)
	if c := t.cueIndex; c != nil && (c.rowCount > 0 || path.Base(c.path) != cueIndexName || path.Base(t.cueTime.path) != cueTimeName) {
		state.CueIndex, state.CueTime = saveColumn(c), saveColumn(t.cueTime)
	}
	for _, f := range t.fields {
		state.Fields = append(state.Fields, f.saveState())
	}
}

func (t *table) restoreState(state *streamState) error {
	t.order, t.lastCueIndex, t.fieldRowCount = state.Order, state.LastCueIndex, state.FieldRowCount
	restoreColumn(t.time, state.Time)
	restoreColumn(t.kafkaTime, state.KafkaTime)
	restoreColumn(t.cueIndex, state.CueIndex)
	restoreColumn(t.cueTime, state.CueTime)
	for i, savedState := range state.Fields {
		f := t.findField(savedState.Name)
		if f == nil {
			f = t.addField(string(savedState.Name), schemas.Column{}, savedState.IsMetadata)
		}
		if i >= len(t.fields) || t.fields[i] != f {
			return fmt.Errorf("field %d of the checkpoint, %q, is not that of the structure", i, savedState.Name)
		}
		f.restoreState(savedState)
	}
	return nil
}

func (f *field) saveState() fieldState {
	state := fieldState{
		Name: []byte(f.name), Column: f.getState(), Residual: saveColumn(f.residual), UnitsAndAxes: f.unitsAndAxes,
		UsedShape: f.usedShape, PayloadBytes: f.payloadBytes,
		IsMetadata: f.isMetadata, IsSparse: f.isSparse, IsTypeGuessed: f.isTypeGuessed, HasGaps: f.hasGaps,
	}
	for _, c := range f.lengths {
		state.Lengths = append(state.Lengths, c.getState())
	}
	if f.textField != nil {
		state.Text = new(f.textField.saveState())
	}
	return state
}

func (f *field) restoreState(state fieldState) {
	f.restore(state.Column)
	f.unitsAndAxes, f.usedShape, f.payloadBytes = state.UnitsAndAxes, state.UsedShape, state.PayloadBytes
	f.isSparse, f.isTypeGuessed, f.hasGaps = state.IsSparse, state.IsTypeGuessed, state.HasGaps
	for _, length := range state.Lengths {
		f.lengths = append(f.lengths, f.table.registerColumn("").restore(length))
	}
	if state.Residual != nil {
		f.residual = f.table.registerColumn("").restore(*state.Residual)
	}
	if state.Text != nil {
		f.textField = f.table.newField(f.name, schemas.Column{}, f.isMetadata)
		f.textField.restoreState(*state.Text)
	}
}

func (s *constantSet) saveState() (states []constantState) {
	for _, c := range s.list {
		state := constantState{
			Path: c.path, UnitsAndAxes: c.unitsAndAxes, VersionCount: c.versionCount, Versions: map[string]int{},
			CurrentVersion: c.currentVersion, VersionsPath: c.versionsPath, VersionField: max(0, slices.Index(s.fields, c.versionField)),
			IsDeferred: c.isDeferred, DeferredValue: saveValue(&c.deferredValue),
			HeldTimeNs: c.heldTimeNs, IsHeldPending: c.isHeldPending, IsInWindow: c.isInWindow, InheritingRowCount: c.inheritingRowCount,
		}
		if c.isHeldPending {
			state.HeldValue = saveValue(&c.heldValue)
		}
		for sum, version := range c.versions {
			state.Versions[hex.EncodeToString(sum[:])] = version
		}
		states = append(states, state)
	}
	return states
}

// restoreState follows that of the table.
func (s *constantSet) restoreState(states []constantState) error {
	if len(states) > len(s.list) {
		return fmt.Errorf("the checkpoint has %d constants, but the structure has %d", len(states), len(s.list))
	}
	for i, state := range states {
		if state.Path == "" { // release 03e429b had not seen this constant yet
			continue
		}
		c := s.list[i]
		c.path, c.unitsAndAxes, c.versionCount, c.currentVersion = state.Path, state.UnitsAndAxes, state.VersionCount, state.CurrentVersion
		c.isDeferred, c.deferredValue, c.heldValue = state.IsDeferred, state.DeferredValue.toField(), state.HeldValue.toField()
		c.heldTimeNs, c.isHeldPending, c.isInWindow, c.inheritingRowCount = state.HeldTimeNs, state.IsHeldPending, state.IsInWindow, state.InheritingRowCount
		if c.versionsPath = state.VersionsPath; c.versionsPath != "" {
			if state.VersionField < 0 || state.VersionField >= len(s.fields) {
				return fmt.Errorf("%s: the checkpoint has no field %d for its versions", c.path, state.VersionField)
			}
			c.versionField = s.fields[state.VersionField]
		}
		for hexDigest, version := range state.Versions {
			sum, err := hex.DecodeString(hexDigest)
			if err != nil || len(sum) != len(digest{}) {
				return fmt.Errorf("%s: the checkpoint has the invalid digest %q", c.path, hexDigest)
			}
			c.versions[digest(sum)] = version
		}
	}
	return nil
}

func saveValue(f *schemas.Field) valueState {
	return valueState{Type: f.Type, Width: f.Width, Shape: f.Shape, Data: f.Data, Unit: f.Unit, Label: f.Label, Source: f.Source, Axes: f.Axes}
}

func (v valueState) toField() schemas.Field {
	return schemas.Field{Type: v.Type, Width: v.Width, Shape: v.Shape, Data: v.Data, Unit: v.Unit, Label: v.Label, Source: v.Source, Axes: v.Axes}
}
