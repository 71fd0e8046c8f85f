package structure

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// streamConfig holds a stream node's settings, independent of the schema.
type streamConfig struct {
	base Stream // the settings that need no schema

	dtype, errorType ndarray.Type
	arraySize        []int
	shapeFromData    bool // array_size is present but invalid
	units            string
	noStatistics     bool
	optionalColumns  bool
	noAlarms         bool
	noConnection     bool

	bins                 []int // a histogram's shape
	variables, constants []schemas.Column
	fixedConstants, axes []schemas.Column // for Stream.Fixed
}

// As returns a copy of an "auto" stream, resolved as if the node had
// named that schema. The schema's companions are not part of it.
func (s *Stream) As(schema *schemas.Schema) *Stream {
	config := cmp.Or(s.config, &streamConfig{base: *s})
	return config.resolve(schema)
}

// DecodeContext returns the context in which to decode a record of the stream.
func (s *Stream) DecodeContext(kafkaTimeNs int64) schemas.Context {
	context := schemas.Context{KafkaTime: kafkaTimeNs, TimeColumn: s.TimeColumn}
	if s.FrameEncoding != "" {
		context.EncodedFrame = &s.Columns[0]
	}
	return context
}

// Names lists the datasets that a stream may put in its group, as far as they are
// known before its first message.
func (s *Stream) Names() []string {
	if s.Schema == nil {
		return []string{"time", "value"}
	}
	if s.Schema.Layout == schemas.Bundle {
		return nil
	}
	names := []string{s.Schema.TimeName}
	for _, column := range slices.Concat(s.Columns, s.Constants) {
		names = append(names, column.Name)
	}
	if s.Schema.Frames {
		names = append(names, "frame_id")
	}
	if s.Schema.Layout == schemas.Events {
		names = append(names, "event_index")
	}
	if s.Schema.Layout == schemas.Histogram {
		names = append(names, "timestamps", "data", "info_timestamp")
		if !s.Columns[0].Shaped {
			for axis := range maxRank {
				names = append(names, EdgesName(axis+1))
			}
		}
	}
	if s.CueInterval != schemas.NoCues {
		names = append(names, "cue_index", "cue_timestamp_zero")
	}
	if s.Statistics {
		names = append(names, "minimum_value", "maximum_value", "average_value")
	}
	return names
}

// derivedName matches the datasets and groups that the writer adds beside a dataset when its
// messages require them. The first submatch is the name of that dataset.
var derivedName = regexp.MustCompile(`^(.+)_(?:length(?:_\d+)?|residual|text|versions?|by_row)$`)

// mayCreate reports whether the stream's messages can add a dataset or group that Names does not list.
func (s *Stream) mayCreate(name string) bool {
	switch {
	case s.Schema == nil, s.Schema.Layout == schemas.Bundle, s.Schema.Layout == schemas.DataArray && len(s.Columns) == 0:
		return true
	case s.Schema.Frames && strings.HasPrefix(name, "frame_attribute_"), s.Schema.Layout == schemas.Histogram && strings.HasPrefix(name, "edges_"):
		return true
	}
	match := derivedName.FindStringSubmatch(name)
	return match != nil && slices.ContainsFunc(slices.Concat(s.Columns, s.Constants, s.Fixed), func(c schemas.Column) bool { return c.Name == match[1] })
}

func (c *streamConfig) resolve(schema *schemas.Schema) *Stream {
	s := c.base
	s.Schema, s.config = schema, c
	if schema == nil {
		return &s
	}
	s.Statistics = schema.Statistics && !c.noStatistics
	if s.CueInterval == 0 || schema.CueInterval == schemas.NoCues || schema.CueInterval == schemas.CueEachMessage {
		s.CueInterval = schema.CueInterval
	}
	if s.LastValue == ByDefault {
		s.LastValue = None
		if schema.LastValue {
			s.LastValue = Search
		}
	}
	if schema.Layout == schemas.DataArray {
		s.Columns, s.Constants = slices.Clone(c.variables), slices.Clone(c.constants)
		s.Fixed = c.fixedConstants
	}
	if schema.Layout == schemas.Histogram {
		s.Fixed = c.axes
	}
	for _, column := range schema.Columns {
		if !column.Optional || c.optionalColumns {
			s.Columns = append(s.Columns, c.configureColumn(column, schema))
		}
	}
	return &s
}

// configureColumn applies the node's type, shape and units to a column whose schema does not fix them.
func (c *streamConfig) configureColumn(column schemas.Column, schema *schemas.Schema) schemas.Column {
	column.Optional = false
	if column.Type != ndarray.Unknown {
		return column
	}
	column.Type = c.dtype
	if column.Name == "errors" {
		column.Type = c.errorType
	}

	isWaveform := schema.CueInterval == schemas.CueEachMessage // each element is a sample
	isScalar := column.ShapedByType && ndarray.Count(c.arraySize) == 1
	switch {
	case schema.Layout == schemas.Histogram:
		column.Shape, column.Shaped = c.bins, c.bins != nil
	case c.arraySize != nil && !isWaveform && !isScalar:
		column.Shape, column.Shaped = c.arraySize, true
	case column.ShapedByType && column.Type != ndarray.Unknown && !c.shapeFromData:
		column.Shaped = true
	}

	if c.units != "" {
		var attributes attributeSet
		for _, attribute := range column.Attributes {
			attributes.set(attribute.Name, attribute.Value)
		}
		attributes.set("units", ndarray.String(c.units))
		column.Attributes = attributes.list
	}
	return column
}

// newCompanions returns the streams that are written beside one of the schema, which is nil for "auto".
func (c *streamConfig) newCompanions(schema *schemas.Schema) (streams []*Stream) {
	companion := &streamConfig{base: Stream{
		Topic: c.base.Topic, Source: c.base.Source, Companion: true, OnDemand: schema == nil,
		LastValue: c.base.LastValue, LastValueTopic: c.base.LastValueTopic, Compression: c.base.Compression,
	}}
	for _, other := range cmp.Or(schema, schemas.F144).Companions {
		if other == schemas.EP01 && !c.noConnection || other != schemas.EP01 && !c.noAlarms {
			streams = append(streams, companion.resolve(other))
		}
	}
	return streams
}
