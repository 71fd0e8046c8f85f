package schemas

import "nxwriter/schemas/flat"

// TDCT is the times at which a chopper passed top dead centre.
var TDCT = &Schema{
	Name: "tdct", ID: tdct.id, Source: tdct.source, Decode: decodeTDCT,
	Layout: Log, Class: "NXlog", TimeName: "time",
	Chunk: waveformChunk, CueInterval: CueEachMessage,
	Companions: []*Schema{EP01, AL00},
}

var tdct = header{id: idOf("tdct"), name: "name", required: true}

func decodeTDCT(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := tdct.open(&r, record, m)
	m.addTimes(root, root.RequiredVector(1, 8, "timestamps"), "timestamps")
	return r.Err()
}
