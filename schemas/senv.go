package schemas

import (
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// SENV is the predecessor of SE00, for integers only.
var SENV = &Schema{
	Name: "senv", ID: senv.id, Source: senv.source, Decode: decodeSENV,
	Layout: Log, Class: "NXlog", TimeName: "time", Columns: waveformColumns,
	Chunk: waveformChunk, CueInterval: CueEachMessage,
	Companions: []*Schema{EP01, AL00},
}

var senv = header{id: idOf("senv"), name: "name", required: true}

func decodeSENV(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := senv.open(&r, record, m)
	// Before 2021-02 the slot of the union's one-byte tag held the offset of
	// the values themselves, and the timestamps were one slot earlier.
	if root.Room(5) >= 4 {
		m.addSamples(root, ndarray.Uint16, root.Vector(5, 2, "values"), 6)
	} else {
		m.addWaveform(root, waveformTypes[:9])
	}
	return r.Err()
}
