package schemas

import (
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// EV44 is neutron events, of any number of pulses.
var EV44 = &Schema{
	Name: "ev44", ID: ev44.id, Source: ev44.source, Decode: ev44.decode,
	Layout: Events, Class: "NXevent_data", TimeName: "event_time_zero",
	Columns: []Column{
		scalarColumn(eventTimeOffset, ndarray.Int32, nanoseconds),
		scalarColumn(eventID, ndarray.Int32),
	},
	Chunk: bulkChunk, CueInterval: 100_000_000,
}

var (
	ev44 = eventFormat{
		header:  header{id: idOf("ev44"), name: "source_name", required: true},
		element: ndarray.Int32, timesName: "reference_time", indexName: "reference_time_index", pixelsName: "pixel_id",
	}

	eventTimeOffset = []byte("event_time_offset")
	eventID         = []byte("event_id")
)

// eventFormat describes ev44 or one of the schemas that have the same slots.
type eventFormat struct {
	header
	element                          ndarray.Type // of time_of_flight and the pixel IDs
	timesName, indexName, pixelsName string
	hasWeights                       bool
}

// emptyPulseIndex is the index that some producers give a pulse without events.
const emptyPulseIndex = -1

func (f *eventFormat) decode(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := f.open(&r, record, m)
	if f.required {
		root.Require(2, f.timesName)
		root.Require(3, f.indexName)
	}
	m.ID, m.HasID = int64(root.Uint64(1, "message_id")), true
	m.addTimes(root, root.Vector(2, 8, f.timesName), f.timesName)
	eventCount := m.addFlightTimes(root, 4, f.element)
	m.addPerEvent(root, 5, f.pixelsName, eventID, f.element, eventCount)
	if f.hasWeights {
		m.addPerEvent(root, 6, "weight", eventWeight, ndarray.Int16, eventCount)
	}
	f.readStarts(root, m, eventCount)
	return r.Err()
}

// readStarts fills m.Starts. A pulse with emptyPulseIndex starts where the next pulse does.
func (f *eventFormat) readStarts(root flat.Table, m *Message, eventCount int) {
	indices, pulseCount := root.Vector(3, 4, f.indexName), len(m.Times)
	if len(indices)/4 != pulseCount {
		root.Failf(f.indexName, "has %d entries for %d pulses", len(indices)/4, pulseCount)
		return
	}
	m.Starts = slices.Grow(m.Starts, pulseCount+1)[:pulseCount+1]
	m.Starts[pulseCount] = eventCount
	for i := pulseCount - 1; i >= 0; i-- {
		start, next := int(int32(le.Uint32(indices[4*i:]))), m.Starts[i+1]
		switch {
		case start == emptyPulseIndex:
			start = next
		case start < 0 || start > eventCount:
			root.Failf(f.indexName, "%d is out of range for %d events", start, eventCount)
		case start > next:
			root.Failf(f.indexName, "decreases from %d to %d", start, next)
		}
		m.Starts[i] = start
	}
	switch first := m.Starts[0]; {
	case first > 0 && first == eventCount:
		root.Failf(f.timesName, "has no pulse for the %d events", eventCount)
	case first > 0:
		root.Failf(f.indexName, "starts at %d; expected 0", first)
	}
}

// addFlightTimes adds event_time_offset and returns the number of events.
func (m *Message) addFlightTimes(root flat.Table, slot int, element ndarray.Type) int {
	data := root.Vector(slot, element.Size(), "time_of_flight")
	m.addField(eventTimeOffset, element, data)
	return len(data) / element.Size()
}

// addPerEvent adds a vector that has an entry for each event, unless it is empty.
func (m *Message) addPerEvent(t flat.Table, slot int, name string, dataset []byte, element ndarray.Type, events int) {
	data := t.Vector(slot, element.Size(), name)
	if len(data) == 0 {
		return
	}
	if len(data) != events*element.Size() {
		t.Failf(name, "has %d entries, but time_of_flight has %d", len(data)/element.Size(), events)
	}
	m.addField(dataset, element, data)
}
