// Package source classifies each sample of a stream: it is written, kept as the initial
// value, stored separately as misdated, or dropped as a duplicate or as outside the window. It also measures
// each stream's delay and gaps. It reads no clock, and its only output is a Sink.
//
// A Router decodes the records of a topic and delivers them to Sources. A Source classifies each
// message, and its series (one, or one for each log of a bundle) filter the samples.
package source

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/writer"
)

// FirstRead is Delivery.FilteredUntilNs for a record that has not been delivered before.
const FirstRead = math.MinInt64

// Options are the service's settings that Sources depend on.
type Options struct {
	LateDataWindow time.Duration
	TimeAfterStop  time.Duration
}

// Delivery is the context of a record. Times are in ns since 1970.
type Delivery struct {
	Window    writer.Window
	Partition int32
	// KafkaTimeNs is the record's timestamp, which the producer chose, limited to the current time.
	KafkaTimeNs int64
	// ArrivalNs is when the record reached Kafka: KafkaTimeNs, unless it is known to have been later.
	ArrivalNs int64
	// Late means that the record arrived after --time-after-stop.
	Late bool
	// FilteredUntilNs is FirstRead or, for a record that is delivered again because the stop
	// moved later, the stop up to which its samples have been handled.
	FilteredUntilNs int64
}

func (d *Delivery) isFirstRead() bool { return d.FilteredUntilNs == FirstRead }

func (d *Delivery) arrivedInWindow() bool {
	return d.ArrivalNs >= d.Window.Start && d.ArrivalNs <= d.Window.Stop
}

// receivedNs is the Kafka time to store for a record that arrived during the window.
// A timestamp from before the start is then the producer's error.
func (d *Delivery) receivedNs() int64 {
	if d.KafkaTimeNs < d.Window.Start {
		return d.ArrivalNs
	}
	return d.KafkaTimeNs
}

// Source is one stream of a job.
type Source struct {
	sink         Sink
	declaredSpec *structure.Stream // as in the structure; it is immutable, so Router.Decode may read it
	options      Options
	state        sourceState
	main         series
	parts        map[string]*series
	isRemote     bool // immutable, like declared
}

// sourceState is the part of a checkpoint that concerns a Source's messages.
type sourceState struct {
	MessageCount   int64  `json:"messages,omitzero"` // delivered or found by the search, including the rejected
	RejectedCount  int64  `json:"rejected,omitzero"` // malformed, or refused by the Sink
	MismatchCount  int64  `json:"mismatch,omitzero"` // in a schema of another layout
	MismatchSchema string `json:"mismatch_schema,omitzero"`
	// The earliest times from the start on, by arrival or by sample, of the well-formed, malformed and mismatched messages, or 0.
	FirstDecodedNs   int64  `json:"first_decoded_ns,omitzero"`
	FirstMalformedNs int64  `json:"first_malformed_ns,omitzero"`
	FirstMismatchNs  int64  `json:"first_mismatch_ns,omitzero"`
	WriteError       string `json:"write_error,omitzero"`    // the first one
	DecodeWarning    string `json:"decode_warning,omitzero"` // the first Message.Warning

	IsAuto            bool  `json:"auto,omitzero"` // its schema is that of its first message
	SearchApplied     bool  `json:"search_applied,omitzero"`
	UnsearchedUntilNs int64 `json:"unsearched_until_ns,omitzero"` // as in SearchResult
	CoveredLeadNs     int64 `json:"covered_lead_ns,omitzero"`     // as in SearchResult

	History      messageHistory `json:"history,omitzero"`
	Held         heldMessages   `json:"held,omitzero"`
	Retries      retryHistory   `json:"retries,omitzero"`
	StateChanges stateChanges   `json:"state_changes,omitzero"`
	Delays       delayTracker   `json:"delays,omitzero"`
	Gaps         gapTracker     `json:"gaps,omitzero"`
}

// New returns the Source that writes to sink.
func New(sink Sink, options Options) *Source {
	s := &Source{sink: sink, declaredSpec: sink.Spec(), options: options, main: series{sink: sink}}
	s.state.Gaps.maxSilenceNs = int64(s.declaredSpec.MaxSilence)
	return s
}

// Spec returns the stream's configuration. Its Schema is nil until an "auto" stream has had a message.
func (s *Source) Spec() *structure.Stream { return s.sink.Spec() }

// deliverRecord handles a record and adds its findings to result. The error is that of a malformed message.
func (s *Source) deliverRecord(decodedRecord *Decoded, delivery *Delivery, result *Result) (isRouted bool, err error) {
	schema := selectSchema(s.Spec().Schema, decodedRecord.recordSchema)
	if schema == nil {
		s.countMismatch(decodedRecord, delivery)
		return false, nil
	}
	err = decodedRecord.decode(schema, s.declaredSpec.DecodeContext(decodedRecord.record.Time))
	if delivery.isFirstRead() {
		s.countMessage(decodedRecord, delivery)
	}
	if err != nil {
		return true, err
	}
	s.resolveSchema(schema)
	s.state.DecodeWarning = cmp.Or(s.state.DecodeWarning, decodedRecord.message.Warning)
	switch {
	case !hasSamples(&decodedRecord.message):
	case IsStateSchema(schema):
		err = s.acceptStateChange(decodedRecord, delivery, result)
	default:
		err = s.acceptSamples(decodedRecord, delivery, result)
	}
	if err != nil {
		if delivery.isFirstRead() {
			s.state.RejectedCount++
		}
		s.recordWriteError(fmt.Errorf("partition %d offset %d: %w", delivery.Partition, decodedRecord.record.Offset, err))
	}
	return true, nil
}

// resolveSchema gives an "auto" stream the schema of its first message.
func (s *Source) resolveSchema(schema *schemas.Schema) {
	if s.Spec().Schema == nil {
		s.state.IsAuto = true
		s.sink.SetSchema(schema)
	}
}

func (s *Source) countMessage(decodedRecord *Decoded, delivery *Delivery) {
	s.state.MessageCount++
	if decodedRecord.decodeErr == nil {
		updateFirstTime(&s.state.FirstDecodedNs, decodedRecord, delivery)
	} else {
		s.state.RejectedCount++
		updateFirstTime(&s.state.FirstMalformedNs, decodedRecord, delivery)
	}
}

// updateFirstTime lowers firstNs to a record's arrival or to one of its sample times, unless those precede the start.
func updateFirstTime(firstNs *int64, decodedRecord *Decoded, delivery *Delivery) {
	timeNs := cmp.Or(*firstNs, math.MaxInt64)
	if delivery.ArrivalNs >= delivery.Window.Start {
		timeNs = min(timeNs, delivery.ArrivalNs)
	}
	if decodedRecord.decodeErr == nil {
		timeNs = min(timeNs, FindFirstSampleFrom(&decodedRecord.message, delivery.Window.Start))
	}
	if timeNs != math.MaxInt64 {
		*firstNs = timeNs
	}
}

// countMismatch counts a message of the source that no stream can store.
func (s *Source) countMismatch(decodedRecord *Decoded, delivery *Delivery) {
	if !delivery.isFirstRead() || IsStateSchema(decodedRecord.recordSchema) || IsStateSchema(s.declaredSpec.Schema) {
		return
	}
	for _, other := range decodedRecord.targets {
		if selectSchema(other.Spec().Schema, decodedRecord.recordSchema) != nil {
			return
		}
	}
	s.state.MismatchCount++
	s.state.MismatchSchema = decodedRecord.recordSchema.Name
	_ = decodedRecord.decode(decodedRecord.recordSchema, schemas.Context{KafkaTime: decodedRecord.record.Time}) // if it is malformed, its arrival counts
	updateFirstTime(&s.state.FirstMismatchNs, decodedRecord, delivery)
}

func (s *Source) recordWriteError(err error) {
	if err != nil && s.state.WriteError == "" {
		s.state.WriteError = err.Error()
	}
}

// acceptSamples classifies a message as a whole, and passes its samples to the series.
func (s *Source) acceptSamples(decodedRecord *Decoded, delivery *Delivery, result *Result) error {
	message, lateNs := &decodedRecord.message, int64(s.options.LateDataWindow)
	if s.state.Retries.isRetry(decodedRecord, delivery, s.state.Delays.IsUnsorted, lateNs) {
		if delivery.isFirstRead() {
			s.main.dropDuplicates(len(message.Times))
		}
		return nil
	}
	filter := sampleFilter{
		Delivery: delivery, result: result, gaps: &s.state.Gaps, lateDataWindowNs: lateNs,
		digest: decodedRecord.digest, searchApplied: s.state.SearchApplied,
	}
	// Until the stop is final, a record that arrives after it may yet fall into the window. Those that
	// arrive much later are checked only if the stop does move, which saves that work in replays.
	isUnchecked := delivery.isFirstRead() || delivery.ArrivalNs-lateNs > delivery.FilteredUntilNs
	isCheckDeferred := delivery.ArrivalNs-lateNs > delivery.Window.Stop
	result.AfterStop = result.AfterStop || isCheckDeferred
	if isUnchecked {
		firstNs, lastNs := message.Span()
		filter.isDuplicate, filter.isFrozen = s.state.History.observeMessage(decodedRecord, firstNs, delivery.ArrivalNs)
		filter.storesMisdated = !isCheckDeferred
		if delivery.isFirstRead() && !filter.isDuplicate {
			result.Fresh = s.state.Delays.observeMessage(firstNs, lastNs, delivery, lateNs) || result.Fresh
			if err := s.trackFrozenClock(decodedRecord, &filter); err != nil {
				return err
			}
		}
	}
	return s.forEachSeries(message, func(target *series, samples *schemas.Message) error { return target.filterSamples(samples, &filter) })
}

// forEachSeries calls visit with the message, or with each part of a bundle, and the series that stores it.
func (s *Source) forEachSeries(message *schemas.Message, visit func(*series, *schemas.Message) error) error {
	if len(message.Parts) == 0 {
		return visit(&s.main, message)
	}
	for i := range message.Parts {
		part, err := s.getPart(message.Parts[i].Name)
		if err == nil {
			err = visit(part, &message.Parts[i].Message)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Source) getPart(name string) (*series, error) {
	if part := s.parts[name]; part != nil {
		return part, nil
	}
	sink, err := s.sink.Part(name)
	if err != nil {
		return nil, err
	}
	if s.parts == nil {
		s.parts = map[string]*series{}
	}
	s.parts[name] = &series{sink: sink}
	return s.parts[name], nil
}

// allSeries yields the main series and those of the parts.
func (s *Source) allSeries(yield func(*series) bool) {
	if !yield(&s.main) {
		return
	}
	for _, part := range s.parts {
		if !yield(part) {
			return
		}
	}
}

// acceptStateChange writes an alarm or a connection state, or queues it until the search has found its predecessor.
func (s *Source) acceptStateChange(decodedRecord *Decoded, delivery *Delivery, result *Result) error {
	if !delivery.isFirstRead() { // the first read wrote it whatever the stop
		return nil
	}
	changes := &s.state.StateChanges
	if timeNs := decodedRecord.message.Times[0]; timeNs >= delivery.Window.Start && timeNs <= delivery.Window.Stop && !changes.repeatsLast(timeNs, decodedRecord.digest) {
		result.InWindow = true
	}
	if s.main.needsInitialValue() && !s.state.SearchApplied && changes.enqueue(&decodedRecord.message, decodedRecord.digest, delivery) {
		return nil
	}
	s.releaseStateChanges()
	return changes.writeState(&s.main, &decodedRecord.message, decodedRecord.digest, delivery, int64(s.options.LateDataWindow))
}

func (s *Source) releaseStateChanges() {
	s.recordWriteError(s.state.StateChanges.writeQueued(&s.main, int64(s.options.LateDataWindow)))
}

func (s *Source) writeInitialValues(includeProvisional bool) {
	for target := range s.allSeries {
		if includeProvisional || !target.Initial.IsProvisional {
			s.recordWriteError(target.writeInitialValue())
		}
	}
}
