package schemas

import "nxwriter/internal/ndarray"

// ADAR is the predecessor of AD00, with the same fields.
var ADAR = &Schema{
	Name: "ADAr", ID: adar.id, Source: adar.source, Decode: adar.decodeFrame,
	Layout: Log, Frames: true, Class: "NXlog", TimeName: "time",
	Columns: []Column{{Name: "value", Fallback: ndarray.Float64}},
	Chunk:   bulkChunk, CueInterval: 1000,
}

var adar = header{id: idOf("ADAr"), name: "source_name", required: true}
