package schemas

import "nxwriter/internal/ndarray"

// EV43 is the predecessor of EV44, with unsigned numbers and no required field.
var EV43 = &Schema{
	Name: "ev43", ID: ev43.id, Source: ev43.source, Decode: ev43.decode,
	Layout: Events, Class: "NXevent_data", TimeName: "event_time_zero",
	Columns: []Column{
		scalarColumn(eventTimeOffset, ndarray.Uint32, nanoseconds),
		scalarColumn(eventID, ndarray.Uint32),
	},
	Chunk: bulkChunk, CueInterval: EV44.CueInterval,
}

var ev43 = eventFormat{
	header:  header{id: idOf("ev43"), name: "source_name"},
	element: ndarray.Uint32, timesName: "pulse_time", indexName: "pulse_index", pixelsName: "detector_id",
}
