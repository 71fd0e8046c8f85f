package writer

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
)

// maxFieldCount limits the fields or parts that messages can add to one stream.
const maxFieldCount = 4096

const (
	epochText    = "1970-01-01T00:00:00Z"
	cueIndexName = "cue_index"
	cueTimeName  = "cue_timestamp_zero"
)

var timeAttributes = []ndarray.Attribute{newTextAttribute("units", "ns"), newTextAttribute("start", epochText)}

// table is the part that all layouts share: a time column with a row for each sample,
// the fields, and the cues. It also provides the default methods of a layout.
type table struct {
	*group
	spec  *structure.Stream
	class string
	order rowOrder
	// streamPath is the path of the stream's own group, also in its misdated table.
	streamPath string
	// uncomparedBytes is the prefix of a row's values in which duplicates may differ.
	uncomparedBytes int

	time              *column // nil in a bundle
	cueIndex, cueTime *column // nil if the schema has no cues
	lastCueIndex      int

	// A misdated stream is ordered by kafkaTime, to which each row adds kafkaTimeNs.
	isMisdated  bool
	kafkaTime   *column
	kafkaTimeNs int64

	fields       []*field
	fieldsByName map[string]*field // nil while a linear search is faster
	// fieldRowCount is the length of the fields: the number of samples or, for events, of events.
	fieldRowCount int
	// matched has the field for each of the current message's, or nil if that is not stored.
	matched []*field
	// padsWithZeros replaces absent values by 0 instead of ndarray.Missing.
	padsWithZeros bool
	// isDetectorData is false for logs, whose compressed rows must reach live readers before a chunk is full.
	isDetectorData bool

	plot plot // set by finalize
}

// rowOrder tracks whether a table needs sorting, without reading its rows.
type rowOrder struct {
	NewestTimeNs int64 `json:"newest_time_ns"`
	LastTimeNs   int64 `json:"last_time_ns"`
	// NeedsSort is set once rows may be out of order or duplicates.
	NeedsSort       bool  `json:"needs_sort,omitzero"`
	KeepsDuplicates bool  `json:"keeps_duplicates,omitzero"`
	DuplicateCount  int64 `json:"duplicate_count,omitzero"`
	// Of the rows from before the start, only InitialValueRow is kept.
	InitialValueCount int `json:"initial_value_count,omitzero"`
	InitialValueRow   int `json:"initial_value_row,omitzero"`
}

func (o *rowOrder) observe(timeNs int64) {
	if timeNs > o.NewestTimeNs {
		o.NewestTimeNs = timeNs
	} else if timeNs < o.NewestTimeNs || !o.KeepsDuplicates {
		o.NeedsSort = true
	}
	o.LastTimeNs = timeNs
}

func newTable(w *StreamWriter) *table {
	return &table{
		group: w.group, streamPath: w.path, spec: w.spec, class: w.class, isMisdated: w.isMisdated, lastCueIndex: -1,
		order: rowOrder{NewestTimeNs: math.MinInt64, KeepsDuplicates: w.isMisdated},
	}
}

// declareTimes adds the time column and the cues.
func (t *table) declareTimes(chunkBytes int, attributes []ndarray.Attribute) {
	t.time = t.addIntegerColumn(t.spec.Schema.TimeName, ndarray.Uint64, chunkBytes, attributes...)
	if t.isMisdated {
		t.kafkaTime = t.addIntegerColumn(kafkaTimeName, ndarray.Uint64, smallChunkBytes, timeAttributes...)
	}
	if t.spec.CueInterval != schemas.NoCues {
		t.cueIndex = t.addIntegerColumn(cueIndexName, ndarray.Int64, smallChunkBytes)
		t.cueTime = t.addIntegerColumn(cueTimeName, ndarray.Int64, smallChunkBytes, timeAttributes...)
	}
}

func (t *table) declareFields() {
	for _, declaredColumn := range t.spec.Columns {
		t.addField(declaredColumn.Name, declaredColumn, false)
	}
}

func (t *table) addIntegerColumn(name string, elementType ndarray.Type, chunkBytes int, attributes ...ndarray.Attribute) *column {
	c := t.addColumn(name, attributes...)
	c.setLayout(newChunkedLayout(hdf5.Element{Type: elementType}, nil, chunkBytes, nil))
	return c
}

// addColumn keeps the names from the structure, which are unique, and makes later ones unique.
func (t *table) addColumn(name string, attributes ...ndarray.Attribute) *column {
	if t.file.isLive {
		name = t.getUnusedName(name)
	}
	return t.registerColumn(name, attributes...)
}

// addField adds the field that messages call name. With an empty name, no message field matches it.
func (t *table) addField(name string, declaredColumn schemas.Column, isMetadata bool) *field {
	const maxLinearSearchCount = 8
	f := t.newField(name, declaredColumn, isMetadata)
	t.fields = append(t.fields, f)
	if t.fieldsByName != nil {
		t.fieldsByName[name] = f
	} else if len(t.fields) > maxLinearSearchCount {
		t.fieldsByName = map[string]*field{}
		for _, other := range t.fields {
			t.fieldsByName[other.name] = other
		}
	}
	return f
}

// addUndeclaredField adds a field that only the messages describe.
func (t *table) addUndeclaredField(name []byte, isMetadata bool) (*field, error) {
	if len(t.fields) >= maxFieldCount {
		return nil, fmt.Errorf("more than %d variables", maxFieldCount)
	}
	return t.addField(string(name), schemas.Column{Name: escapeReservedName(string(name), t.class)}, isMetadata), nil
}

// findField returns nil if the table has no field of that name.
func (t *table) findField(name []byte) *field {
	switch {
	case len(name) == 0:
		return nil
	case t.fieldsByName != nil:
		return t.fieldsByName[string(name)]
	}
	for _, f := range t.fields {
		if f.name == string(name) {
			return f
		}
	}
	return nil
}

// fieldResolver decides on a message field that the table has no field for. It returns nil to skip it.
type fieldResolver interface {
	resolveField(inputField *schemas.Field) (*field, error)
}

func (t *table) resolveField(inputField *schemas.Field) (*field, error) {
	return t.addUndeclaredField(inputField.Name, false)
}

// matchFields sets t.matched, and prepares each field for its rows from first up to end.
func (t *table) matchFields(fields []schemas.Field, first, end int, timeNs int64, resolver fieldResolver) (err error) {
	t.matched = t.matched[:0]
	for i := range fields {
		inputField := &fields[i]
		f := t.findField(inputField.Name)
		if f == nil {
			f, err = resolver.resolveField(inputField)
		}
		if f != nil {
			err = f.prepare(inputField, first, end, timeNs)
		}
		if err != nil {
			return err
		}
		t.matched = append(t.matched, f)
	}
	return nil
}

// appendRows appends matched samples that have a row in each field, unless the only sample
// is a duplicate of the last row. It reports whether it appended them.
func (t *table) appendRows(m *schemas.Message, fields []schemas.Field, from, to int) bool {
	t.order.KeepsDuplicates = t.order.KeepsDuplicates || m.SharedTime
	if to-from == 1 && m.Times[from] == t.order.LastTimeNs && !t.order.KeepsDuplicates && t.equalsLastRow(fields, from) {
		t.order.DuplicateCount++
		return false
	}
	t.appendSamples(m.Times[from:to], fields, from)
	return true
}

// appendSamples appends matched samples, whose values begin at row first of the fields.
func (t *table) appendSamples(times []int64, fields []schemas.Field, first int) {
	t.appendTimes(times)
	t.appendFields(fields, first, first+len(times))
	switch firstRow, interval := t.time.rowCount-len(times), t.spec.CueInterval; {
	case interval == schemas.CueEachMessage:
		t.appendCue(firstRow, times[0])
	case interval > 0:
		for int64(t.time.rowCount-1-t.lastCueIndex) >= interval {
			row := t.lastCueIndex + int(interval)
			t.appendCue(row, times[row-firstRow])
		}
	}
}

// equalsLastRow may miss a duplicate, which sorting then drops.
func (t *table) equalsLastRow(fields []schemas.Field, row int) bool {
	if t.time.rowCount == 0 || len(t.matched) != len(t.fields) {
		return false
	}
	for i, f := range t.matched {
		if f == nil || f.rowCount != t.time.rowCount || !f.lastRowEquals(&fields[i], row) {
			return false
		}
	}
	return true
}

func (t *table) appendTimes(times []int64) {
	t.time.appendInts(times)
	for _, timeNs := range times {
		if t.isMisdated {
			timeNs = t.kafkaTimeNs
			t.kafkaTime.appendInt(timeNs)
		}
		t.order.observe(timeNs)
	}
}

// appendFields appends the rows from first up to end to the matched fields, and pads the others.
func (t *table) appendFields(fields []schemas.Field, first, end int) {
	for i, f := range t.matched {
		if f != nil && end > first {
			f.padTo(t.fieldRowCount)
			f.appendRows(&fields[i], first, end)
		}
	}
	t.fieldRowCount += end - first
	t.padFields()
}

func (t *table) padFields() {
	for _, f := range t.fields {
		if f.rowCount < t.fieldRowCount && f.hasLayout() && !f.skipsPadding() {
			f.padTo(t.fieldRowCount)
		}
	}
}

func (t *table) appendCue(index int, timeNs int64) {
	t.cueIndex.appendInt(int64(index))
	t.cueTime.appendInt(timeNs)
	t.lastCueIndex = index
}

// updateCues drops the cues from index end on, and sets the times of the others, after rows have moved.
func (t *table) updateCues(end int, readTime func(index int) int64) {
	if t.cueIndex == nil {
		return
	}
	cueCount := 0
	t.cueIndex.scan(func(first int, indices []byte) bool {
		var times []byte
		for i := 0; i < len(indices)/8 && getInt(indices, i) < int64(end); i++ {
			times = binary.LittleEndian.AppendUint64(times, uint64(readTime(int(getInt(indices, i)))))
			cueCount++
		}
		if len(times) > 0 && !slices.Equal(times, t.cueTime.read(first, len(times)/8, nil)) {
			t.cueTime.overwrite(first, times)
		}
		return len(times) == len(indices)
	})
	t.cueIndex.truncate(cueCount)
	t.cueTime.truncate(cueCount)
}

// newRowCache returns a function that reads a row, which is valid until the next call. It is fast for ascending rows.
func newRowCache(c *column) func(row int) []byte {
	const blockBytes = 32 << 10
	var first int
	var block []byte
	return func(row int) []byte {
		if row < first || row >= first+len(block)/c.rowBytes {
			first, block = row, c.read(row, min(c.rowCount-row, max(1, blockBytes/c.rowBytes)), block)
		}
		return block[(row-first)*c.rowBytes:][:c.rowBytes]
	}
}

// newIntReader is newRowCache for a column of 64-bit integers.
func newIntReader(c *column) func(row int) int64 {
	readRow := newRowCache(c)
	return func(row int) int64 { return getInt(readRow(row), 0) }
}

func (t *table) samples() *table { return t }

func (t *table) rowCount() int {
	if t.time == nil {
		return 0
	}
	return t.time.rowCount
}

func (t *table) counts() Counts {
	return Counts{Rows: int64(t.rowCount()), Duplicates: t.order.DuplicateCount, NewestTimeNs: t.order.NewestTimeNs}
}

func (t *table) latest() string {
	if t.rowCount() == 0 || len(t.fields) == 0 {
		return ""
	}
	return t.fields[0].formatLastRow()
}

func (t *table) holdConstants(*schemas.Message, int64, bool) {}

func (t *table) sortAndTrim(window Window) {
	if t.sortAndTrimRows(window, nil) {
		t.updateCues(t.time.rowCount, newIntReader(t.time))
	}
}

// finalizeFields gives every field a dataset of its final shape.
func (t *table) finalizeFields() {
	for _, f := range t.fields {
		f.ensureDataset()
	}
	t.padFields()
	for _, f := range t.fields {
		f.shrinkToFit()
	}
}
