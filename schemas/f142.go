package schemas

import (
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// F142 is the predecessor of F144. Its rows are always arrays, and may be text.
var F142 = &Schema{
	Name: "f142", ID: f142.id, Source: f142.source, Decode: decodeF142,
	Layout: Log, Class: "NXlog", TimeName: "time",
	Columns: []Column{{Name: "value", Fallback: ndarray.Float64, Shape: oneElement, ShapedByType: true}},
	Chunk:   logChunk, CueInterval: CuesEmpty, Statistics: true, LastValue: true,
	Companions: []*Schema{EP01, F142Alarms},
}

// F142Alarms is the changes of alarm state that f142 records carry.
var F142Alarms = &Schema{
	Name: "f142_alarms", ID: f142.id, Source: f142.source, Decode: decodeF142Alarms,
	Layout: Log, Class: "NXlog", TimeName: "alarm_time",
	Columns: []Column{textColumn(alarmStatus, 32), scalarColumn(alarmSeverity, ndarray.Int16)},
	Chunk:   logChunk, CueInterval: NoCues, LastValue: true,
}

var (
	f142 = header{id: idOf("f142"), name: "source_name"}

	oneElement  = []int{1}
	alarmStatus = []byte("alarm_status")

	alarmStatusNames = [...]string{
		"NO_ALARM", "READ", "WRITE", "HIHI", "HIGH", "LOLO", "LOW", "STATE", "COS", "COMM", "TIMED",
		"HWLIMIT", "CALC", "SCAN", "LINK", "SOFT", "BAD_SUB", "UDF", "DISABLE", "SIMM", "READ_ACCESS", "WRITE_ACCESS",
	}
	// al00Severities renumbers MINOR, MAJOR, NO_ALARM, INVALID and NO_CHANGE.
	al00Severities = [...][2]byte{{1}, {2}, {0}, {3}, {3}}
)

const (
	// Producers from before 2021 may send these members of the Value union.
	stringTag, stringArrayTag = 21, 22

	statusSlot, severitySlot           = 4, 5
	statusUnchanged, severityUnchanged = 22, 4

	// maxPaddedText bounds an array of strings once all are as long as the longest.
	maxPaddedText = 16 << 20
)

func decodeF142(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	m.addF142Value(f142.open(&r, record, m))
	return r.Err()
}

func (m *Message) addF142Value(root flat.Table) {
	tag := root.Uint8(1, "value")
	if tag == 0 {
		return
	}
	m.addTime(root, 3, "timestamp")
	switch value := readUnionMember(root, 1, "value"); tag {
	case stringTag:
		m.addText(valueName, value.Bytes(0, "value")).Shape = oneElement
	case stringArrayTag:
		m.addStrings(value)
	default:
		m.addLogValue(value, tag, oneElement)
	}
}

func (m *Message) addStrings(value flat.Table) {
	list := value.List(0, 1<<16, "value")
	width := 1
	for i := range list.Len() {
		m.names = append(m.names, list.Bytes(i, "value"))
		width = max(width, len(m.names[i]))
	}
	if width*list.Len() > maxPaddedText {
		value.Failf("value", "%d strings of up to %d bytes are over the limit of %d bytes", list.Len(), width, maxPaddedText)
		return
	}
	for _, text := range m.names {
		m.text = append(m.text, text...)
		for range width - len(text) {
			m.text = append(m.text, 0)
		}
	}
	f := m.addField(valueName, ndarray.Text, m.text)
	f.Shape, f.Width = m.vectorShape(list.Len()), width
}

func decodeF142Alarms(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := f142.open(&r, record, m)
	m.addF142Value(root) // only to check it: a malformed record is rejected by both schemas
	m.reset()
	if !root.Has(statusSlot) || hasForwarderInfo(root) {
		return r.Err()
	}
	status, severity := root.Uint16(statusSlot, "status"), uint16(severityUnchanged)
	if root.Has(severitySlot) {
		severity = root.Uint16(severitySlot, "severity")
	}
	switch {
	case status > statusUnchanged:
		root.Failf("status", "unknown value %d", status)
	case severity > severityUnchanged:
		root.Failf("severity", "unknown value %d", severity)
	case status != statusUnchanged:
		m.addTime(root, 3, "timestamp")
		m.text = append(m.text, alarmStatusNames[status]...)
		m.addText(alarmStatus, m.text)
		m.addField(alarmSeverity, ndarray.Int16, al00Severities[severity][:])
	}
	return r.Err()
}

// hasForwarderInfo recognises records from before 2019-09, which have a
// union's tag and offset where the two 16-bit alarm fields now are.
func hasForwarderInfo(root flat.Table) bool {
	return root.Room(statusSlot) == 1 || root.Room(severitySlot) >= 4
}
