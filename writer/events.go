package writer

import (
	"slices"
	"sort"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// pulseTimeAttributes give the epoch as "offset", which NXevent_data defines, and as "start".
// scippnexus converts times to dates only if it can parse exactly one attribute as a date.
// It cannot parse a fraction finer than 1 ns, so "offset" has ten decimals.
var pulseTimeAttributes = append(slices.Clip(timeAttributes), newTextAttribute("offset", "1970-01-01T00:00:00.0000000000Z"))

// eventsLayout is an NXevent_data: a time and an index for each pulse, and fields with a row for each event.
type eventsLayout struct {
	*table
	index *column
}

func newEventsLayoutWithoutFields(t *table) *eventsLayout {
	const pulseChunkBytes = 4 * smallChunkBytes
	t.padsWithZeros, t.isDetectorData, t.order.KeepsDuplicates = true, true, true
	t.declareTimes(pulseChunkBytes, pulseTimeAttributes)
	return &eventsLayout{table: t, index: t.addIntegerColumn("event_index", ndarray.Int64, pulseChunkBytes)}
}

func newEventsLayout(t *table) *eventsLayout {
	l := newEventsLayoutWithoutFields(t)
	t.declareFields()
	for _, f := range t.fields {
		f.isOptional = f.name == "event_id" || f.name == "event_weight"
	}
	return l
}

// resolveField skips the schema's optional columns that the stream has not asked for.
func (l *eventsLayout) resolveField(inputField *schemas.Field) (*field, error) {
	if findColumn(l.spec.Schema.Columns, inputField.Name) >= 0 {
		return nil, nil
	}
	return l.table.resolveField(inputField)
}

func (l *eventsLayout) write(m *schemas.Message, from, to int) error {
	first, end := m.Starts[from], m.Starts[to]
	if err := l.matchFields(m.Fields, first, end, m.Times[from], l); err != nil {
		return err
	}
	l.appendTimes(m.Times[from:to])
	for _, start := range m.Starts[from:to] {
		l.index.appendInt(int64(l.fieldRowCount + start - first))
	}
	l.appendFields(m.Fields, first, end)
	if lastEvent := l.fieldRowCount - 1; l.spec.CueInterval > 0 && int64(lastEvent-l.lastCueIndex) >= l.spec.CueInterval {
		l.appendCue(lastEvent, m.Times[to-1]+l.decodeOffset(l.fields[0].lastRow(true)))
	}
	return nil
}

func (l *eventsLayout) decodeOffset(row []byte) int64 {
	return int64(ndarray.Load(l.fields[0].Type, row).Float64())
}

func (l *eventsLayout) readEventTime(event int) int64 {
	pulse := sort.Search(l.time.rowCount, func(row int) bool { return l.index.readInt(row) > int64(event) }) - 1
	return l.time.readInt(max(pulse, 0)) + l.decodeOffset(l.fields[0].read(event, 1, nil))
}

func (l *eventsLayout) sortAndTrim(window Window) {
	if l.sortAndTrimRows(window, l.index) {
		l.updateCues(l.fieldRowCount, l.readEventTime)
	}
}

// finalize removes the fields that no event had, such as a monitor's ids: scippnexus cannot load them.
func (l *eventsLayout) finalize(*finalWrites) {
	l.finalizeFields()
	l.fields = slices.DeleteFunc(l.fields, func(f *field) bool {
		isAbsent := f.rowCount < l.fieldRowCount
		if isAbsent {
			f.remove()
		}
		return isAbsent
	})
	l.setPlot()
}

func (l *eventsLayout) setPlot() {
	l.plot = plot{signal: l.index, axes: []string{l.time.path}, title: "Events before each pulse"}
}

func (l *eventsLayout) counts() Counts {
	counts := l.table.counts()
	counts.Events = int64(l.fieldRowCount)
	return counts
}

func (l *eventsLayout) latest() string { return "" }

func (l *eventsLayout) saveState(state *streamState) {
	l.table.saveState(state)
	state.EventIndex = saveColumn(l.index)
}

func (l *eventsLayout) restoreState(state *streamState) error {
	restoreColumn(l.index, state.EventIndex)
	return l.table.restoreState(state)
}
