package writer

import (
	"encoding/binary"
	"fmt"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/writer/checksum"
)

// virtualFramesLayout is a framesLayout whose frames are in data files.
type virtualFramesLayout struct {
	*framesLayout
	payload *virtualPayload
	frame   [1]schemas.Field // reused
}

func newVirtualFramesLayout(t *table) *virtualFramesLayout {
	frames := newFramesLayoutWithoutFields(t)
	return &virtualFramesLayout{framesLayout: frames, payload: newVirtualPayload(t)}
}

func (l *virtualFramesLayout) write(m *schemas.Message, from, to int) error {
	if !hasReferences(m) {
		l.frame[0] = m.Fields[0]
		if err := l.checkFrame(&l.frame[0], l.payload.fields[0]); err != nil {
			return err
		}
		r, err := l.payload.store(l.frame[:], from, to)
		if err != nil {
			return err
		}
		r.summary = int64(checksum.Of(l.frame[0].Data))
		m = l.payload.replacePayload(m, from, to)
		l.payload.appendReference(r)
	}
	l.file.dataFiles.logSamples(l.table, m)
	return l.framesLayout.write(m, 0, 1)
}

func (l *virtualFramesLayout) finalize(out *finalWrites) {
	l.payload.finalize()
	l.annotateLog(out)
}

// latest takes the type and shape from the data files, because a shard has no virtual dataset.
func (l *virtualFramesLayout) latest() string {
	for _, s := range slices.Backward(l.file.dataFiles.Segments) {
		if s.StreamPath == l.path {
			return fmt.Sprintf("%v %v", s.Datasets[0].Type, s.Datasets[0].RowShape)
		}
	}
	return ""
}

func (l *virtualFramesLayout) restoreState(state *streamState) error {
	l.payload.restoreFields()
	return l.framesLayout.restoreState(state)
}

// virtualEventsLayout is an eventsLayout whose events are in data files. Its table has a row for each pulse.
type virtualEventsLayout struct {
	*eventsLayout
	payload    *virtualPayload
	eventCount int
}

func newVirtualEventsLayout(t *table) *virtualEventsLayout {
	events := newEventsLayoutWithoutFields(t)
	return &virtualEventsLayout{eventsLayout: events, payload: newVirtualPayload(t)}
}

func (l *virtualEventsLayout) write(m *schemas.Message, from, to int) (err error) {
	if !hasReferences(m) {
		if m, err = l.storeEvents(m, from, to); err != nil {
			return err
		}
	}
	l.file.dataFiles.logSamples(l.table, m)
	if err := l.matchFields(m.Fields, 0, len(m.Times), m.Times[0], l); err != nil {
		return err
	}
	l.appendTimes(m.Times)
	for data := range slices.Chunk(m.Fields[0].Data, referenceBytes) {
		l.index.appendInt(int64(l.eventCount))
		l.eventCount += int(decodeReference(data).rowCount)
	}
	l.appendFields(m.Fields, 0, len(m.Times))
	return nil
}

func (l *virtualEventsLayout) storeEvents(m *schemas.Message, from, to int) (*schemas.Message, error) {
	stored, err := l.payload.store(m.Fields, m.Starts[from], m.Starts[to])
	if err != nil {
		return nil, err
	}
	replaced := l.payload.replacePayload(m, from, to)
	for pulse := from; pulse < to; pulse++ {
		first, end := m.Starts[pulse], m.Starts[pulse+1]
		r := reference{stored.segmentIndex, stored.firstRow + int64(first-m.Starts[from]), int64(end - first), 0}
		if end > first {
			offsets := &m.Fields[0]
			r.summary = int64(ndarray.Load(offsets.Type, offsets.Data[(end-1)*offsets.RowSize():]).Float64())
		}
		l.payload.appendReference(r)
	}
	return replaced, nil
}

// sortAndTrim moves only the references, and then derives event_index from them.
func (l *virtualEventsLayout) sortAndTrim(window Window) {
	if !l.sortAndTrimRows(window, nil) {
		return
	}
	l.index.truncate(l.time.rowCount)
	l.eventCount = 0
	var indices []byte
	l.payload.scanReferences(func(row int, r reference) {
		indices = binary.LittleEndian.AppendUint64(indices, uint64(l.eventCount))
		l.eventCount += int(r.rowCount)
		if len(indices) == sortBatchBytes || row == l.time.rowCount-1 {
			l.index.overwrite(row+1-len(indices)/8, indices)
			indices = indices[:0]
		}
	})
}

func (l *virtualEventsLayout) finalize(*finalWrites) {
	if l.spec.CueInterval > 0 {
		readTime, lastEvent := newIntReader(l.time), -1
		l.payload.scanReferences(func(row int, r reference) {
			if lastEvent += int(r.rowCount); int64(lastEvent-l.lastCueIndex) >= l.spec.CueInterval {
				l.appendCue(lastEvent, readTime(row)+r.summary)
			}
		})
	}
	l.payload.finalize()
	l.setPlot()
}

func (l *virtualEventsLayout) counts() Counts {
	counts := l.table.counts()
	counts.Events = int64(l.eventCount)
	return counts
}

func (l *virtualEventsLayout) saveState(state *streamState) {
	l.eventsLayout.saveState(state)
	state.EventCount = l.eventCount
}

func (l *virtualEventsLayout) restoreState(state *streamState) error {
	l.payload.restoreFields()
	l.eventCount = state.EventCount
	return l.eventsLayout.restoreState(state)
}
