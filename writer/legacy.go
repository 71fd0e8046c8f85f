package writer

import (
	"bytes"
	"encoding/gob"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// This file migrates the stream states in the gob checkpoint of release 03e429b.
// gob matches fields by name, so these types keep that release's field names.

// legacyVersionPrefix begins the name of a field that holds the versions of a constant.
const legacyVersionPrefix = "\x00version of "

type legacyStream struct {
	Path, Module string
	Progress     legacyProgress
	Columns      []legacyColumn // the time, the event index if any, and the two cue columns if any
	Fields       []legacyField
	Parts        map[string]legacyStream
}

type legacyProgress struct {
	Events, Leaders, Leader, LastCue   int
	Newest, Previous, Repeats, Merged  int64
	Disordered, KeepRepeats, Described bool
	Histograms                         []legacyHistogram
	Constants                          []legacyConstant
}

type legacyColumn struct {
	Path string
	Form struct {
		Element struct {
			Type  ndarray.Type
			Width int
		}
		Row       []int
		ChunkRows int
		Deflate   bool
	}
	Rows int
	Last []byte
}

type legacyField struct {
	Name        string
	Column      legacyColumn
	Lengths     []legacyColumn
	Residual    *legacyColumn
	Words       *legacyField
	Extent      []int
	Blank, Gaps bool
	Meaning     legacyMeaning
}

type legacyMeaning struct {
	Known       bool
	Units, Axes string
	Warned      []string
}

type legacyHistogram struct {
	Time       int64
	Row, Cells int
	Whole      []int
	Blocks     []histogramBlock
	Versions   map[int]int
}

type legacyConstant struct {
	Path, Group, Field             string
	Meaning                        legacyMeaning
	Digests                        []digest
	Version, Heirs                 int
	Withheld, EarlierDue, InWindow bool
	First                          ndarray.Array
	FirstAttributes                []ndarray.Attribute
	Earlier                        valueState
	EarlierTime                    int64
}

// migrateStreamStates converts the contents of a job's checkpoint file to the result of encodeStreamStates.
func migrateStreamStates(legacyGob []byte) (streams []byte, warnings []string, err error) {
	var header struct{ Version int }
	var checkpoint struct {
		File struct {
			Streams  map[int]legacyStream
			Warnings []string
		}
	}
	decoder := gob.NewDecoder(bytes.NewReader(legacyGob))
	if err := errors.Join(decoder.Decode(&header), decoder.Decode(&checkpoint)); err != nil {
		return nil, nil, fmt.Errorf("decode the checkpoint of release 03e429b: %w", err)
	}
	streams, err = migrateStreams(checkpoint.File.Streams)
	return streams, checkpoint.File.Warnings, err
}

func migrateStreams(legacy map[int]legacyStream) ([]byte, error) {
	states := streamStates{Version: streamStateVersion, IsMigrated: true, Streams: map[int]*streamState{}}
	for i, stream := range legacy {
		states.Streams[i] = migrateStream(stream)
	}
	return json.Marshal(states)
}

func migrateColumn(old legacyColumn) *columnState {
	return new(legacyColumnState(old.Path, hdf5.Element(old.Form.Element), old.Form.Row, old.Form.ChunkRows, old.Form.Deflate, old.Rows, old.Last))
}

func migrateStream(old legacyStream) *streamState {
	p := old.Progress
	state := &streamState{
		Path: old.Path, Module: old.Module, LastCueIndex: p.LastCue, HasSignal: p.Described, MergedBlockCount: p.Merged,
		Order: rowOrder{
			NewestTimeNs: p.Newest, LastTimeNs: p.Previous, NeedsSort: p.Disordered, KeepsDuplicates: p.KeepRepeats,
			DuplicateCount: p.Repeats, InitialValueCount: p.Leaders, InitialValueRow: p.Leader,
		},
	}
	columns := []**columnState{&state.Time, &state.CueIndex, &state.CueTime}
	if len(old.Columns) > 0 {
		state.FieldRowCount = old.Columns[0].Rows
	}
	if schema, isKnown := schemas.ByName(old.Module); isKnown && schema.Layout == schemas.Events {
		columns = slices.Insert(columns, 1, &state.EventIndex)
		state.FieldRowCount, state.Order.KeepsDuplicates = p.Events, true
	}
	for i, c := range old.Columns[:min(len(old.Columns), len(columns))] {
		*columns[i] = migrateColumn(c)
	}
	for _, f := range old.Fields {
		state.Fields = append(state.Fields, migrateField(f))
	}
	for _, h := range p.Histograms {
		state.PartialHistograms = append(state.PartialHistograms,
			partialHistogram{TimeNs: h.Time, Row: h.Row, BinCount: h.Cells, Shape: h.Whole, Blocks: h.Blocks, EdgeVersions: h.Versions})
	}
	for _, c := range p.Constants {
		state.Constants = append(state.Constants, c.migrate(old.Fields))
	}
	for name, part := range old.Parts {
		state.Parts = append(state.Parts, partState{[]byte(name), migrateStream(part)})
	}
	return state
}

func migrateField(old legacyField) fieldState {
	state := fieldState{
		Name: []byte(old.Name), Column: *migrateColumn(old.Column), UnitsAndAxes: old.Meaning.migrate(),
		UsedShape: old.Extent, IsTypeGuessed: old.Blank, HasGaps: old.Gaps,
	}
	form := old.Column.Form
	state.PayloadBytes = old.Column.Rows * ndarray.Count(form.Row) * max(form.Element.Type.Size(), form.Element.Width)
	if strings.HasPrefix(old.Name, legacyVersionPrefix) {
		state.Name, state.IsMetadata = nil, true
	}
	for _, length := range old.Lengths {
		state.Lengths = append(state.Lengths, *migrateColumn(length))
	}
	if old.Residual != nil {
		state.Residual = migrateColumn(*old.Residual)
	}
	if old.Words != nil {
		state.Text = new(migrateField(*old.Words))
	}
	return state
}

func (old legacyMeaning) migrate() unitsAndAxes {
	return unitsAndAxes{IsSet: old.Known, Units: old.Units, Axes: old.Axes, Conflicts: old.Warned}
}

func (old legacyConstant) migrate(fields []legacyField) constantState {
	state := constantState{
		Path: old.Path, UnitsAndAxes: old.Meaning.migrate(), VersionCount: len(old.Digests), Versions: map[string]int{},
		CurrentVersion: old.Version, VersionsPath: old.Group,
		VersionField: slices.IndexFunc(fields, func(f legacyField) bool { return f.Name == old.Field }),
		IsDeferred:   old.Withheld,
		DeferredValue: valueState{
			Type: old.First.Type, Shape: old.First.Shape, Data: old.First.Data,
			Unit: []byte(textOf(old.FirstAttributes, "units")), Label: []byte(textOf(old.FirstAttributes, "long_name")),
		},
		HeldValue: old.Earlier, HeldTimeNs: old.EarlierTime, IsHeldPending: old.EarlierDue, IsInWindow: old.InWindow, InheritingRowCount: old.Heirs,
	}
	for version, sum := range old.Digests {
		if sum != (digest{}) {
			state.Versions[hex.EncodeToString(sum[:])] = version
		}
	}
	return state
}
