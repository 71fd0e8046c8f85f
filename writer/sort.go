package writer

import (
	"bytes"
	"encoding/binary"
	"math"

	"nxwriter/writer/spill"
)

// This file sorts a table's rows in place by time, stably, and drops those that do not belong in
// the file: after the stop, superseded initial values, and duplicates. It writes only rows that move.

const (
	// sortBatchBytes is the approximate size of one read or write.
	sortBatchBytes = 1 << 20
	maxSpanCount   = 1 << 18
	// recordHeaderBytes precede the values in a row's record: its index, and that of its first event.
	recordHeaderBytes = 16
)

// rowSpan is a range of rows that can be sorted independently of the others.
type rowSpan struct {
	first, end     int
	minKey, maxKey int64
	needsRewrite   bool
}

// rowSorter moves rows as records: the header, the row of each of rowColumns, and the rows of
// each of eventColumns. The key is the time or, in a misdated stream, the Kafka time.
type rowSorter struct {
	table                    *table
	window                   Window
	key, eventIndex          *column
	rowColumns, eventColumns []*column
	rowBytes, eventBytes     int // summed over those
	batchRowCount            int
	readSampleTime           func(row int) int64 // only in a misdated stream
	spill                    spill.Sorter

	// The rows and events before these are final.
	outputRow, outputEvent int
}

func (t *table) needsSort(window Window) bool {
	return t.rowCount() > 0 && (t.order.NeedsSort || t.order.NewestTimeNs > window.Stop || t.order.InitialValueCount > 1 || t.isMisdated)
}

// sortAndTrimRows reports whether rows may have moved. If eventIndex is not nil, the fields have a row for each event.
func (t *table) sortAndTrimRows(window Window, eventIndex *column) bool {
	if !t.needsSort(window) {
		return false
	}
	s := newRowSorter(t, window, eventIndex)
	defer s.spill.Close()
	for _, span := range s.findSpans() {
		switch {
		case t.file.err != nil:
			return false
		case span.minKey > window.Stop && span.minKey >= window.Start:
		case !span.needsRewrite && s.outputRow == span.first:
			s.outputRow, s.outputEvent = span.end, s.readFirstEvent(span.end)
		default:
			s.rewriteSpan(span)
		}
	}
	for _, c := range append(s.rowColumns, s.key) {
		c.truncate(s.outputRow)
	}
	if t.fieldRowCount = s.outputRow; eventIndex != nil {
		eventIndex.truncate(s.outputRow)
		t.fieldRowCount = s.outputEvent
	}
	for _, c := range s.eventColumns {
		c.truncate(s.outputEvent)
	}
	if t.order.NewestTimeNs = math.MinInt64; s.outputRow > 0 {
		t.order.NewestTimeNs = s.key.readInt(s.outputRow - 1)
	}
	return true
}

func newRowSorter(t *table, window Window, eventIndex *column) *rowSorter {
	s := &rowSorter{table: t, window: window, key: t.time, eventIndex: eventIndex}
	s.spill = spill.Sorter{Directory: t.file.directory(), MemoryLimit: t.file.options.Memory()}
	if t.isMisdated {
		s.key, s.rowColumns, s.readSampleTime = t.kafkaTime, []*column{t.time}, newIntReader(t.time)
	}
	for _, f := range t.fields {
		switch columns := append(f.extraColumns(), f.column); {
		case f.rowCount == 0:
		case eventIndex != nil:
			s.eventColumns = append(s.eventColumns, columns...)
		default:
			s.rowColumns = append(s.rowColumns, columns...)
		}
	}
	s.rowBytes, s.eventBytes = sumRowSizes(s.rowColumns), sumRowSizes(s.eventColumns)
	s.batchRowCount = max(1, min(sortBatchBytes, s.spill.MemoryLimit/4)/s.meanRecordBytes())
	return s
}

func sumRowSizes(columns []*column) (size int) {
	for _, c := range columns {
		size += c.rowBytes
	}
	return size
}

func (s *rowSorter) meanRecordBytes() int {
	return recordHeaderBytes + s.rowBytes + s.eventBytes*s.table.fieldRowCount/s.key.rowCount
}

// findSpans reads only the keys.
func (s *rowSorter) findSpans() []rowSpan {
	spanRowCount := max(s.batchRowCount, s.key.rowCount/maxSpanCount)
	isOrdered := func(before, key int64) bool { return key > before || key == before && s.table.order.KeepsDuplicates }
	var spans []rowSpan
	s.key.scan(func(first int, keys []byte) bool {
		for i := range len(keys) / 8 {
			row, key := first+i, getInt(keys, i)
			if row%spanRowCount == 0 {
				spans = append(spans, rowSpan{first: row, minKey: key, maxKey: math.MinInt64})
			}
			span := &spans[len(spans)-1]
			span.needsRewrite = span.needsRewrite || !isOrdered(span.maxKey, key) || !s.isKept(row, key)
			span.end, span.minKey, span.maxKey = row+1, min(span.minKey, key), max(span.maxKey, key)
		}
		return true
	})
	joinedSpans := spans[:0]
	for _, span := range spans {
		for len(joinedSpans) > 0 && !isOrdered(joinedSpans[len(joinedSpans)-1].maxKey, span.minKey) {
			before := joinedSpans[len(joinedSpans)-1]
			span, joinedSpans = rowSpan{before.first, span.end, min(before.minKey, span.minKey), max(before.maxKey, span.maxKey), true}, joinedSpans[:len(joinedSpans)-1]
		}
		joinedSpans = append(joinedSpans, span)
	}
	return joinedSpans
}

// isKept is valid for rows that have not been overwritten.
func (s *rowSorter) isKept(row int, key int64) bool {
	switch {
	case s.readSampleTime != nil:
		timeNs := s.readSampleTime(row)
		return key <= s.window.Stop && (timeNs < s.window.Start || timeNs > s.window.Stop)
	case key < s.window.Start:
		return row == s.table.order.InitialValueRow
	default:
		return key <= s.window.Stop
	}
}

// readFirstEvent is valid for rows that have not been overwritten.
func (s *rowSorter) readFirstEvent(row int) int {
	switch {
	case s.eventIndex == nil:
		return 0
	case row == s.key.rowCount:
		return s.table.fieldRowCount
	default:
		return int(s.eventIndex.readInt(row))
	}
}

// rewriteSpan sorts only the late rows, whose key is less than an earlier one, and merges them with the
// others, which are in order. The merge buffers as many bytes as the late rows have, so if these
// exceed the memory limit, all rows go through the sorter's temporary file instead.
func (s *rowSorter) rewriteSpan(span rowSpan) {
	inOrder := s.newRowReader(span, func(isLate bool) bool { return !isLate })
	if !s.spillRows(s.newRowReader(span, func(isLate bool) bool { return isLate }), s.spill.MemoryLimit/4) {
		s.spill.Close()
		s.spillRows(s.newRowReader(span, func(bool) bool { return true }), math.MaxInt)
		inOrder = &rowReader{}
	}
	out := rowWriter{rowSorter: s, input: inOrder, columnData: make([][]byte, len(s.rowColumns)+len(s.eventColumns))}
	mergeUpTo := func(key int64) {
		for record, ok := inOrder.peek(); ok && record.key <= key; record, ok = inOrder.peek() {
			inOrder.pop()
			out.add(record.key, record.data)
		}
	}
	s.table.file.runLibraryCall("sort", s.table.path, func() error {
		return s.spill.Drain(func(key int64, data []byte) {
			mergeUpTo(key) // a late row arrived after all others of its key
			out.add(key, data)
		})
	})
	mergeUpTo(math.MaxInt64)
	out.flush()
}

// spillRows adds a reader's records to the sorter. It returns false once they exceed maxBytes.
func (s *rowSorter) spillRows(reader *rowReader, maxBytes int) bool {
	s.table.file.runLibraryCall("sort", s.table.path, func() error {
		for record, ok := reader.peek(); ok && maxBytes >= 0; record, ok = reader.peek() {
			reader.pop()
			maxBytes -= len(record.data)
			if err := s.spill.Add(record.key, record.data); err != nil {
				return err
			}
		}
		return nil
	})
	return maxBytes >= 0
}

type rowRecord struct {
	key  int64
	data []byte
}

// rowReader reads selected rows of a span into a queue. The zero rowReader has none.
type rowReader struct {
	*rowSorter
	isSelected          func(isLate bool) bool
	nextRow, nextEvent  int // the first that have not been read
	end                 int
	maxKey              int64
	queue               []rowRecord
	keys, index, buffer []byte
}

func (s *rowSorter) newRowReader(span rowSpan, isSelected func(isLate bool) bool) *rowReader {
	return &rowReader{
		rowSorter: s, isSelected: isSelected, maxKey: math.MinInt64,
		nextRow: span.first, nextEvent: s.readFirstEvent(span.first), end: span.end,
	}
}

func (r *rowReader) peek() (_ rowRecord, ok bool) {
	for len(r.queue) == 0 && r.nextRow < r.end {
		r.readBatch()
	}
	if len(r.queue) == 0 {
		return rowRecord{}, false
	}
	return r.queue[0], true
}

func (r *rowReader) pop() { r.queue[0], r.queue = rowRecord{}, r.queue[1:] }

// readAhead queues the rows and events that are about to be overwritten.
func (r *rowReader) readAhead(endRow, endEvent int) {
	for r.nextRow < r.end && (r.nextRow < endRow || r.nextEvent < endEvent) {
		r.readBatch()
	}
}

func (r *rowReader) readBatch() {
	first, starts := r.nextRow, r.readEventStarts()
	rowCount := len(starts) - 1
	r.keys = r.key.read(first, rowCount, r.keys)
	if r.nextRow, r.nextEvent = first+rowCount, starts[rowCount]; r.table.file.err != nil {
		r.nextRow = r.end
		return
	}
	var selected []int
	size := 0
	for i := range rowCount {
		if key := getInt(r.keys, i); r.isKept(first+i, key) {
			if r.isSelected(key < r.maxKey) {
				selected = append(selected, i)
				size += recordHeaderBytes + r.rowBytes + (starts[i+1]-starts[i])*r.eventBytes
			}
			r.maxKey = max(r.maxKey, key)
		}
	}
	if len(selected) == 0 {
		return
	}
	arena := make([]byte, size)
	for _, i := range selected {
		size = recordHeaderBytes + r.rowBytes + (starts[i+1]-starts[i])*r.eventBytes
		header := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(arena[:0:size], uint64(first+i)), uint64(starts[i]))
		r.queue, arena = append(r.queue, rowRecord{getInt(r.keys, i), header}), arena[size:]
	}
	records := r.queue[len(r.queue)-len(selected):]
	for _, c := range r.rowColumns {
		r.buffer = c.read(first, rowCount, r.buffer)
		for k, i := range selected {
			records[k].data = append(records[k].data, r.buffer[i*c.rowBytes:][:c.rowBytes]...)
		}
	}
	for _, c := range r.eventColumns {
		r.buffer = c.read(starts[0], starts[rowCount]-starts[0], r.buffer)
		for k, i := range selected {
			records[k].data = append(records[k].data, r.buffer[(starts[i]-starts[0])*c.rowBytes:(starts[i+1]-starts[0])*c.rowBytes]...)
		}
	}
}

// readEventStarts returns the first event of each row of the next batch, and of the row after it.
func (r *rowReader) readEventStarts() []int {
	rowCount := min(r.batchRowCount, r.end-r.nextRow)
	starts := make([]int, rowCount+1)
	if r.eventIndex == nil {
		return starts
	}
	r.index = r.eventIndex.read(r.nextRow, rowCount, r.index)
	for i := range rowCount {
		starts[i] = int(getInt(r.index, i))
	}
	starts[rowCount] = r.readFirstEvent(r.nextRow + rowCount)
	for rowCount > 1 && (starts[rowCount]-starts[0])*r.eventBytes > 4*sortBatchBytes { // pulses far above the mean size
		rowCount /= 2
	}
	return starts[:rowCount+1]
}

// rowWriter writes sorted records at the output position.
type rowWriter struct {
	*rowSorter
	input *rowReader

	// The last record, to detect duplicates.
	hasPrevious    bool
	previousKey    int64
	previousValues []byte

	// The buffered records. Those after the first movedRowCount are already in their position.
	keys, index                    []byte
	columnData                     [][]byte
	eventCount, size               int
	movedRowCount, movedEventCount int
}

// isDuplicate compares a record with its predecessor, which for equal keys is the previous to arrive.
func (w *rowWriter) isDuplicate(key int64, values []byte) bool {
	if w.hasPrevious && key == w.previousKey && bytes.Equal(values, w.previousValues) {
		return true
	}
	w.hasPrevious, w.previousKey, w.previousValues = true, key, append(w.previousValues[:0], values...)
	return false
}

func (w *rowWriter) add(key int64, record []byte) {
	values := record[recordHeaderBytes:]
	if order := &w.table.order; !order.KeepsDuplicates && w.isDuplicate(key, values[w.table.uncomparedBytes:]) {
		order.DuplicateCount++
		return
	}
	eventCount := (len(values) - w.rowBytes) / max(w.eventBytes, 1)
	row, firstEvent := w.outputRow+len(w.keys)/8, w.outputEvent+w.eventCount
	isMoved := getInt(record, 0) != int64(row) || getInt(record, 1) != int64(firstEvent)
	if !isMoved && len(w.keys) == 0 {
		w.outputRow, w.outputEvent = row+1, firstEvent+eventCount
		return
	}
	w.keys = binary.LittleEndian.AppendUint64(w.keys, uint64(key))
	w.index = binary.LittleEndian.AppendUint64(w.index, uint64(firstEvent))
	for k, c := range w.rowColumns {
		w.columnData[k], values = append(w.columnData[k], values[:c.rowBytes]...), values[c.rowBytes:]
	}
	for i, c := range w.eventColumns {
		k, size := len(w.rowColumns)+i, eventCount*c.rowBytes
		w.columnData[k], values = append(w.columnData[k], values[:size]...), values[size:]
	}
	if w.eventCount += eventCount; isMoved {
		w.movedRowCount, w.movedEventCount = len(w.keys)/8, w.eventCount
	}
	if w.size += len(record); w.size >= sortBatchBytes {
		w.flush()
	}
}

func (w *rowWriter) flush() {
	overwrite := func(c *column, first, count int, data []byte) {
		if c != nil && count > 0 {
			c.overwrite(first, data[:count*c.rowBytes])
		}
	}
	w.input.readAhead(w.outputRow+w.movedRowCount, w.outputEvent+w.movedEventCount)
	overwrite(w.key, w.outputRow, w.movedRowCount, w.keys)
	overwrite(w.eventIndex, w.outputRow, w.movedRowCount, w.index)
	for k, c := range w.rowColumns {
		overwrite(c, w.outputRow, w.movedRowCount, w.columnData[k])
	}
	for i, c := range w.eventColumns {
		overwrite(c, w.outputEvent, w.movedEventCount, w.columnData[len(w.rowColumns)+i])
	}
	w.outputRow, w.outputEvent = w.outputRow+len(w.keys)/8, w.outputEvent+w.eventCount
	for k := range w.columnData {
		w.columnData[k] = w.columnData[k][:0]
	}
	w.keys, w.index = w.keys[:0], w.index[:0]
	w.eventCount, w.size, w.movedRowCount, w.movedEventCount = 0, 0, 0, 0
}
