package live

import (
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// maxClockLead is how far a sample's time may be ahead of the system clock.
// Such a sample stays in memory until a window reaches it.
const maxClockLead = time.Minute

// dropCounts counts the samples that no window includes.
type dropCounts struct {
	late    uint64 // arrived after their window was computed
	skipped uint64 // malformed, unusable, ahead of the clock, or past the stream limit

	lastLateSource string
}

// topicState records whether a topic is known to carry scalar logs.
type topicState int

const (
	topicWithoutLogs topicState = iota + 1 // has records, but no scalar log so far
	topicChecked                           // has a scalar log, or was reported in a warning
)

// tickBounds classifies a sample by its time.
type tickBounds struct {
	windowStartNs int64 // of the next window; a sample at or before it is ignored
	computedEndNs int64 // of the last computed window; a sample at or before it is late
	maxTimeNs     int64 // a sample after it is skipped
}

// decoder converts records into ticks, and assigns a stream index to each new scalar log.
type decoder struct {
	options        *Options
	names          []string // by stream index
	indexByName    map[string]int
	missingStreams map[int]bool        // named in the options, but without a sample so far
	lastTicks      map[int]kernel.Tick // of the current session, by stream index
	topicStates    map[string]topicState
	drops          dropCounts

	message schemas.Message
	bounds  tickBounds
	ticks   []kernel.Tick

	skipLog, missingLog zerolog.Logger
}

func newDecoder(o *Options) *decoder {
	d := &decoder{
		options: o, indexByName: map[string]int{}, missingStreams: map[int]bool{},
		lastTicks: map[int]kernel.Tick{}, topicStates: map[string]topicState{},
		skipLog: o.newThrottledLog(), missingLog: o.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Hour}),
	}
	for _, name := range o.listNamedLogs() {
		d.missingStreams[d.registerStream(name)] = true
	}
	return d
}

// registerStream returns the index of the named stream, which it adds if new.
func (d *decoder) registerStream(name string) int {
	index, known := d.indexByName[name]
	if !known {
		index = len(d.names)
		d.indexByName[name], d.names = index, append(d.names, name)
		if len(name) > d.options.NameBytes {
			d.options.Log.Warn().Str("source", name).Msgf("results truncate this name to --name-bytes=%d", d.options.NameBytes)
		}
	}
	return index
}

// decodeRecords returns the records' samples that a future window includes.
// The result is valid until the next call.
func (d *decoder) decodeRecords(records []*kgo.Record, bounds tickBounds) []kernel.Tick {
	d.ticks, d.bounds = d.ticks[:0], bounds
	for _, record := range records {
		if record.Attrs.IsControl() {
			continue
		}
		d.topicStates[record.Topic] = max(d.topicStates[record.Topic], topicWithoutLogs)
		d.decodeRecord(record)
	}
	return d.ticks
}

func (d *decoder) skipSample(record *kgo.Record, err error) {
	d.drops.skipped++
	d.skipLog.Warn().Str("topic", record.Topic).Int32("partition", record.Partition).Int64("offset", record.Offset).Err(err).Msg("skipping a sample")
}

// decodeRecord decodes any schema that the writer stores as one or more NXlogs.
func (d *decoder) decodeRecord(record *kgo.Record) {
	id, _ := schemas.Identify(record.Value)
	schema := schemas.ByID(id)
	if schema == nil || schema.Layout != schemas.Log && schema.Layout != schemas.Bundle {
		return
	}
	source, err := schema.Source(record.Value)
	if err != nil {
		d.skipSample(record, err)
		return
	}
	name := string(source)
	if len(d.options.Topics) > 1 {
		name = record.Topic + "/" + name
	}
	if schema.Layout == schemas.Log && !d.isSelected(name) {
		return
	}
	recordContext := schemas.Context{KafkaTime: record.Timestamp.UnixNano(), TimeColumn: d.options.TimeColumns[name]}
	if err := schema.Decode(record.Value, &d.message, recordContext); err != nil {
		d.skipSample(record, fmt.Errorf("source %.200q: %w", name, err))
		return
	}
	d.addSamples(record, name, &d.message)
	for i := range d.message.Parts {
		part := &d.message.Parts[i]
		d.addSamples(record, name+"/"+part.Name, &part.Message)
	}
}

func (d *decoder) isSelected(name string) bool {
	_, known := d.indexByName[name]
	return known || d.options.Match.MatchString(name)
}

// findScalarValues returns the field that has one number for each time, or nil.
func findScalarValues(message *schemas.Message) *schemas.Field {
	for i := range message.Fields {
		if field := &message.Fields[i]; string(field.Name) == "value" && field.Type.Size() > 0 && ndarray.Count(field.Shape) == 1 {
			return field
		}
	}
	return nil
}

func (d *decoder) addSamples(record *kgo.Record, name string, message *schemas.Message) {
	values := findScalarValues(message)
	if values == nil || !d.isSelected(name) {
		return
	}
	d.topicStates[record.Topic] = topicChecked
	_, known := d.indexByName[name]
	for row, timeNs := range message.Times {
		value := ndarray.Load(values.Type, values.Data[row*values.Type.Size():])
		switch {
		case values.Gaps && value == ndarray.Missing(values.Type):
		case timeNs > d.bounds.maxTimeNs:
			d.skipSample(record, fmt.Errorf("source %.200q: time %s is more than %v ahead of the system clock",
				name, time.Unix(0, timeNs).UTC().Format(time.RFC3339), maxClockLead))
		case !known && len(d.names) >= kernel.MaxStreams:
			d.skipSample(record, fmt.Errorf("source %.200q exceeds the limit of %d logs; select logs with --match", name, kernel.MaxStreams))
		default:
			known = true
			d.addTick(kernel.Tick{Stream: d.registerStream(name), TimeNs: timeNs, Value: value.Float64()})
		}
	}
}

func (d *decoder) addTick(tick kernel.Tick) {
	delete(d.missingStreams, tick.Stream)
	switch {
	case d.lastTicks[tick.Stream] == tick: // forwarders resend an unchanged value with its original time; it is not late
	case tick.TimeNs <= d.bounds.computedEndNs:
		d.drops.late++
		d.drops.lastLateSource = d.names[tick.Stream]
	case tick.TimeNs > d.bounds.windowStartNs:
		d.ticks = append(d.ticks, tick)
	}
	d.lastTicks[tick.Stream] = tick
}

// resetDuplicateDetection prepares for records that were decoded in an earlier session.
func (d *decoder) resetDuplicateDetection() { clear(d.lastTicks) }

// takeDropCounts returns the counts since its previous call.
func (d *decoder) takeDropCounts() (counts dropCounts) {
	counts, d.drops = d.drops, dropCounts{}
	return counts
}

// warnAboutMissingLogs reports topics and log names that may be misspelled.
func (d *decoder) warnAboutMissingLogs() {
	for _, topic := range d.options.Topics {
		if d.topicStates[topic] == topicWithoutLogs {
			d.topicStates[topic] = topicChecked
			d.options.Log.Warn().Str("topic", topic).Msg("this topic has messages, but so far no scalar log that --match selects")
		}
	}
	var names []string
	for index, name := range d.names[:min(len(d.names), MaxMatrix+1)] {
		if d.missingStreams[index] {
			names = append(names, name)
		}
	}
	if len(names) > 0 {
		d.missingLog.Warn().Strs("sources", names).Msg("no scalar sample has been received from these logs")
	}
}
