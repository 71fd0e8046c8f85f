package schemas

import (
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// EP01 is a change in the connection to an EPICS process variable.
var EP01 = &Schema{
	Name: "ep01", Aliases: []string{"epics_con_info"}, ID: ep01.id, Source: ep01.source, Decode: ep01.decodeConnection,
	Layout: Log, Class: "NXlog", TimeName: "connection_status_time",
	Columns: []Column{scalarColumn(connectionStatus, ndarray.Int16)},
	Chunk:   logChunk, CueInterval: NoCues, LastValue: true,
}

var (
	ep01 = header{id: idOf("ep01"), slot: 2, name: "source_name", required: true}

	connectionStatus = []byte("connection_status")
)

func (h *header) decodeConnection(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := h.open(&r, record, m)
	m.addTime(root, 0, "timestamp")
	m.addField(connectionStatus, ndarray.Int16, root.Scalar(1, 2, "status"))
	return r.Err()
}
