package schemas

import "nxwriter/internal/ndarray"

// HS01 is HS00 with signed integers.
var HS01 = &Schema{
	Name: "hs01", ID: hs01.id, Source: hs01.source, Decode: hs01.decode,
	Layout: Histogram, Class: "NXdata", TimeName: "time", Columns: histogramColumns,
	Chunk: bulkChunk, CueInterval: NoCues,
}

var hs01 = histogramFormat{
	header: header{id: idOf("hs01"), name: "source"},
	types:  []ndarray.Type{ndarray.Unknown, ndarray.Int32, ndarray.Int64, ndarray.Float64, ndarray.Float32},
}
