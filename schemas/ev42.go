package schemas

import (
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// EV42 is the neutron events of one pulse.
var EV42 = &Schema{
	Name: "ev42", ID: ev42.id, Source: ev42.source, Decode: decodeEV42,
	Layout: Events, Class: "NXevent_data", TimeName: "event_time_zero",
	Columns: append([]Column{
		scalarColumn(eventTimeOffset, ndarray.Uint32, nanoseconds),
		scalarColumn(eventID, ndarray.Uint32),
	}, adcColumns()...),
	Chunk: bulkChunk, CueInterval: CuesEmpty,
}

var ev42 = header{id: idOf("ev42"), name: "source_name"}

const adcPulseDebugTag = 2

// adcVectors are the fields of AdcPulseDebug, by slot.
var adcVectors = []struct {
	name       string
	dataset    []byte
	element    ndarray.Type
	attributes []ndarray.Attribute
}{
	{"amplitude", []byte("adc_pulse_amplitude"), ndarray.Uint32, nil},
	{"peak_area", []byte("adc_pulse_peak_area"), ndarray.Uint32, nil},
	{"background", []byte("adc_pulse_background"), ndarray.Uint32, nil},
	{"threshold_time", []byte("adc_pulse_threshold_time"), ndarray.Uint64, []ndarray.Attribute{nanoseconds, sinceEpoch}},
	{"peak_time", []byte("adc_pulse_peak_time"), ndarray.Uint64, []ndarray.Attribute{nanoseconds, sinceEpoch}},
}

func adcColumns() []Column {
	columns := make([]Column, len(adcVectors))
	for i, v := range adcVectors {
		columns[i] = scalarColumn(v.dataset, v.element, v.attributes...)
		columns[i].Optional = true
	}
	return columns
}

func decodeEV42(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := ev42.open(&r, record, m)
	m.ID, m.HasID = int64(root.Uint64(1, "message_id")), true
	m.addTime(root, 2, "pulse_time")
	events := m.addFlightTimes(root, 3, ndarray.Uint32)
	m.addPerEvent(root, 4, "detector_id", eventID, ndarray.Uint32, events)
	m.Starts = append(m.Starts, 0, events)
	if root.Uint8(5, "facility_specific_data") == adcPulseDebugTag {
		adc := root.Table(6, "facility_specific_data")
		for slot, v := range adcVectors {
			m.addPerEvent(adc, slot, v.name, v.dataset, v.element, events)
		}
	}
	return r.Err()
}
