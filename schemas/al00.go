package schemas

import (
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// AL00 is a change of alarm state.
var AL00 = &Schema{
	Name: "al00", Aliases: []string{"alarm_info"}, ID: al00.id, Source: al00.source, Decode: decodeAL00,
	Layout: Log, Class: "NXlog", TimeName: "alarm_time",
	Columns: []Column{scalarColumn(alarmSeverity, ndarray.Int16), textColumn(alarmMessage, 200)},
	Chunk:   logChunk, CueInterval: NoCues, LastValue: true,
}

var (
	al00 = header{id: idOf("al00"), name: "source_name"}

	alarmSeverity  = []byte("alarm_severity")
	alarmMessage   = []byte("alarm_message")
	noAlarmMessage = []byte("NO ALARM MESSAGE")
)

func decodeAL00(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := al00.open(&r, record, m)
	m.addTime(root, 1, "timestamp")
	m.addField(alarmSeverity, ndarray.Int16, root.Scalar(2, 2, "severity"))
	text := root.Bytes(3, "message")
	if len(text) == 0 {
		text = noAlarmMessage
	}
	m.addText(alarmMessage, text)
	return r.Err()
}
