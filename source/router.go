package source

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"nxwriter/demux"
	"nxwriter/internal/kafka"
	"nxwriter/schemas"
)

// maxOrderLead limits how far a fast clock can delay its partition in the merge.
const maxOrderLead = time.Second

// Router decodes the records of one topic and delivers them to its Sources. Decode is safe for
// concurrent use. All other methods, and those of the Sources, belong to one goroutine.
type Router struct {
	allSources []*Source
	sources    []*Source // without the remote ones
	demux      demux.Demux[*Source]
}

// NewRouter returns the Router for the sources of one topic.
func NewRouter(sources []*Source) *Router {
	r := &Router{allSources: sources, sources: slices.DeleteFunc(slices.Clone(sources), (*Source).IsRemote)}
	for _, s := range sources {
		r.demux.Add(s.declaredSpec.Schema, s.declaredSpec.Source, s)
	}
	return r
}

// Decoded is a routed and decoded record. Reusing one for many records avoids allocation.
type Decoded struct {
	// OrderNs is the key by which partitions are merged. Kafka time breaks ties.
	OrderNs int64
	// FirstSampleNs is the time of the first sample, or the Kafka time if there is none.
	FirstSampleNs int64

	record       kafka.Record
	recordSchema *schemas.Schema
	targets      []*Source
	routeErr     error

	// The result of decoding the record with schema and context.
	schema    *schemas.Schema
	context   schemas.Context
	message   schemas.Message
	digest    uint64
	decodeErr error
}

// decode decodes the record, unless the previous call did so with the same arguments.
func (d *Decoded) decode(schema *schemas.Schema, context schemas.Context) error {
	if schema != d.schema || context != d.context {
		d.schema, d.context = schema, context
		if d.decodeErr = schema.Decode(d.record.Value, &d.message, context); d.decodeErr == nil {
			d.digest = computeDigest(&d.message)
		}
	}
	return d.decodeErr
}

// Decode routes and decodes record, and reports whether a stream can store it.
// Deliver must follow in either case, while record.Value is still valid.
func (r *Router) Decode(record kafka.Record, destination *Decoded) bool {
	destination.record, destination.schema, destination.OrderNs, destination.FirstSampleNs = record, nil, record.Time, record.Time
	destination.recordSchema, destination.targets, destination.routeErr = r.demux.Route(record.Value)
	for _, target := range destination.targets {
		schema := selectSchema(target.declaredSpec.Schema, destination.recordSchema)
		if schema == nil || target.isRemote {
			continue
		}
		if destination.decode(schema, target.declaredSpec.DecodeContext(record.Time)) == nil && hasSamples(&destination.message) {
			destination.FirstSampleNs, _ = destination.message.Span()
			if !IsStateSchema(schema) {
				destination.OrderNs = min(destination.FirstSampleNs, record.Time+int64(maxOrderLead))
			}
		}
		return true
	}
	return false
}

// Class is the outcome of routing and decoding a record.
type Class uint8

// The classes of records.
const (
	Routed        Class = iota // decoded for at least one stream
	Unrouted                   // no stream subscribes to its source and schema
	UnknownSchema              // its file identifier is not that of a supported schema
	TooShort                   // it has no file identifier
	Malformed                  // its source name or its content cannot be decoded
)

// Result describes a delivered record.
type Result struct {
	InWindow  bool // it has a sample of the window that is no duplicate
	AfterStop bool // it must be delivered again if the stop moves later
	Fresh     bool // its samples are newer than those of the source's previous messages
	Class     Class
	Err       error // the cause, for TooShort and Malformed
}

// Deliver passes a decoded record to its Sources. The records of a partition must come in offset order.
func (r *Router) Deliver(decodedRecord *Decoded, delivery *Delivery) Result {
	switch err := decodedRecord.routeErr; {
	case err == nil:
	case errors.Is(err, demux.ErrUnknownSchema):
		return Result{Class: UnknownSchema}
	case errors.Is(err, demux.ErrTooShort):
		return Result{Class: TooShort, Err: err}
	default:
		return Result{Class: Malformed, Err: err}
	}
	result := Result{Class: Unrouted}
	for _, target := range decodedRecord.targets {
		if target.isRemote {
			continue
		}
		isRouted, err := target.deliverRecord(decodedRecord, delivery, &result)
		if err != nil {
			result.Class, result.Err = Malformed, fmt.Errorf("source %q: %w", target.declaredSpec.Source, err)
		} else if isRouted && result.Class == Unrouted {
			result.Class = Routed
		}
	}
	return result
}

// ExpectedCompleteNs returns the wall time at which every source with a measured delay will have
// delivered its samples up to stopNs, or 0 if no source shows evidence of data in flight.
func (r *Router) ExpectedCompleteNs(stopNs int64) (expectedNs int64) {
	for _, s := range r.sources {
		expectedNs = max(expectedNs, s.state.Delays.expectedCompleteNs(stopNs, s.options))
	}
	return expectedNs
}

// HasPassedStop reports whether every stream, other than companions, has had a sample after stopNs.
func (r *Router) HasPassedStop(stopNs int64) bool {
	return !slices.ContainsFunc(r.sources, func(s *Source) bool {
		return !s.declaredSpec.Companion && s.state.Delays.findNewest().NewestNs <= stopNs
	})
}

// WriteInitialValues writes the values from before the start without waiting for a first sample of the window.
func (r *Router) WriteInitialValues() {
	for _, s := range r.sources {
		s.writeInitialValues(false)
	}
}

// Flush writes everything that the Sources have buffered. It must be called before the file is finished.
func (r *Router) Flush() {
	for _, s := range r.sources {
		s.releaseStateChanges()
		s.writeInitialValues(true)
	}
}

// listSchemas returns the schemas with which s decodes the records that can reach it.
func (r *Router) listSchemas(s *Source) (acceptedSchemas []*schemas.Schema) {
	sourceName := []byte(s.declaredSpec.Source)
	for _, recordSchema := range schemas.All {
		schema := selectSchema(s.sink.Spec().Schema, recordSchema)
		if schema == nil || schemas.ByID(recordSchema.ID) != recordSchema {
			continue
		}
		for _, target := range r.demux.Lookup(recordSchema.ID, sourceName) {
			if target == s {
				acceptedSchemas = append(acceptedSchemas, schema)
			}
		}
	}
	return acceptedSchemas
}
