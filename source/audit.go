package source

import (
	"nxwriter/demux"
	"nxwriter/internal/kafka"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/writer"
)

// AuditStream is what a Matcher needs to know of a stream of a closed job. It is stored as JSON.
type AuditStream struct {
	Source     string   `json:"source"`
	Schemas    []string `json:"schemas"`
	TimeColumn string   `json:"time_column,omitzero"`
	// The type and shape of the frames of a stream with frame_encoding.
	FrameType  ndarray.Type `json:"frame_type,omitzero"`
	FrameShape []int        `json:"frame_shape,omitempty"`

	LateDataWindowNs  int64          `json:"late_data_window_ns"`
	NeedsInitialValue bool           `json:"needs_initial_value,omitzero"`
	InitialValueNs    int64          `json:"initial_value_ns,omitzero"`
	History           messageHistory `json:"history,omitzero"`
	LastState         lastState      `json:"last_state,omitzero"`
}

// AuditStreams describes the Sources as they are after Flush.
func (r *Router) AuditStreams() []AuditStream {
	streams := make([]AuditStream, len(r.allSources))
	for i, s := range r.allSources {
		stream := AuditStream{
			Source: s.declaredSpec.Source, TimeColumn: s.declaredSpec.TimeColumn, LateDataWindowNs: int64(s.options.LateDataWindow),
			NeedsInitialValue: s.main.needsInitialValue(), History: s.state.History, LastState: s.state.StateChanges.Last,
		}
		for _, schema := range r.listSchemas(s) {
			stream.Schemas = append(stream.Schemas, schema.Name)
		}
		if frame := s.declaredSpec.DecodeContext(0).EncodedFrame; frame != nil {
			stream.FrameType, stream.FrameShape = frame.Type, frame.Shape
		}
		for target := range s.allSeries {
			if target.Initial.exists() {
				stream.InitialValueNs = max(stream.InitialValueNs, target.Initial.Sample.Times[0])
			}
		}
		streams[i] = stream
	}
	return streams
}

// Matcher recognises the records that would have changed the file of a closed job.
// It is not safe for concurrent use.
type Matcher struct {
	window        writer.Window
	demux         demux.Demux[matcherRoute]
	decodedRecord Decoded
}

type matcherRoute struct {
	stream  *AuditStream
	schema  *schemas.Schema
	context schemas.Context
}

// NewMatcher returns the Matcher for the streams of one topic. It does not modify streams.
func NewMatcher(streams []AuditStream, window writer.Window) *Matcher {
	m := &Matcher{window: window}
	for _, stream := range streams {
		context := schemas.Context{TimeColumn: stream.TimeColumn}
		if stream.FrameShape != nil {
			context.EncodedFrame = &schemas.Column{Type: stream.FrameType, Shape: stream.FrameShape, Shaped: true}
		}
		for _, name := range stream.Schemas {
			if schema, _ := schemas.ByName(name); schema != nil {
				m.demux.Add(schema, stream.Source, matcherRoute{&stream, schema, context})
			}
		}
	}
	return m
}

// Matches takes the records that follow the job's end positions, in offset order. It reports whether one has
// a sample of the window, a misdated sample or a newer initial value, and is no duplicate.
func (m *Matcher) Matches(record kafka.Record) bool {
	recordSchema, routes, _ := m.demux.Route(record.Value)
	m.decodedRecord.record, m.decodedRecord.schema = record, nil
	for _, route := range routes {
		route.context.KafkaTime = record.Time
		if route.schema.ID != recordSchema.ID || m.decodedRecord.decode(route.schema, route.context) != nil || !hasSamples(&m.decodedRecord.message) {
			continue
		}
		if m.changesStream(route.stream) {
			return true
		}
	}
	return false
}

func (m *Matcher) changesStream(stream *AuditStream) bool {
	decodedRecord, kafkaTimeNs := &m.decodedRecord, m.decodedRecord.record.Time
	firstNs, _ := decodedRecord.message.Span()
	delivery := Delivery{Window: m.window, Partition: stream.LastState.Partition, KafkaTimeNs: kafkaTimeNs, ArrivalNs: kafkaTimeNs}
	var isMisdated bool
	if IsStateSchema(decodedRecord.schema) {
		changes := stateChanges{Last: stream.LastState}
		timeNs, isDuplicate := changes.assignTime(firstNs, decodedRecord.digest, &delivery, stream.LateDataWindowNs)
		if stream.LastState = changes.Last; isDuplicate {
			return false
		}
		decodedRecord.message.Times[0] = timeNs
		decodedRecord.schema = nil // the next stream must not see the assigned time
	} else {
		filter := sampleFilter{Delivery: &delivery, lateDataWindowNs: stream.LateDataWindowNs}
		if filter.isDuplicate, filter.isFrozen = stream.History.observeMessage(decodedRecord, firstNs, kafkaTimeNs); filter.isDuplicate {
			return false
		}
		isMisdated = filter.arrivedInWindow() && filter.hasWrongTime(firstNs)
	}
	isNewerInitialValue := stream.NeedsInitialValue &&
		FindFirstSampleFrom(&decodedRecord.message, max(stream.InitialValueNs+1, kafkaTimeNs-stream.LateDataWindowNs)) < m.window.Start
	return isMisdated || isNewerInitialValue || FindFirstSampleFrom(&decodedRecord.message, m.window.Start) <= m.window.Stop
}
