package schemas

import (
	"slices"

	"nxwriter/internal/ndarray"
)

// AN44 is ANSTO's variant of EV44, in which each event may have a weight.
var AN44 = &Schema{
	Name: "an44", ID: an44.id, Source: an44.source, Decode: an44.decode,
	Layout: Events, Class: "NXevent_data", TimeName: "event_time_zero",
	Columns: slices.Concat(EV44.Columns, []Column{scalarColumn(eventWeight, ndarray.Int16)}),
	Chunk:   bulkChunk, CueInterval: EV44.CueInterval,
}

var (
	an44 = eventFormat{
		header:  header{id: idOf("an44"), name: "source_name", required: true},
		element: ndarray.Int32, timesName: "reference_time", indexName: "reference_time_index", pixelsName: "pixel_id", hasWeights: true,
	}

	eventWeight = []byte("event_weight")
)
