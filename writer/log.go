package writer

import (
	"math"
	"path"
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// logLayout is an NXlog: a time and, in each field, a row for each sample.
type logLayout struct {
	*table
	// statistics is kept up to date while writing, so that closing need not read the values.
	statistics        statistics
	statisticsInvalid bool
}

func newLogLayout(t *table) *logLayout {
	t.declareTimes(t.spec.Schema.Chunk, timeAttributes)
	t.declareFields()
	return &logLayout{table: t, statistics: newStatistics()}
}

func (l *logLayout) write(m *schemas.Message, from, to int) error {
	if err := l.matchFields(m.Fields, from, to, m.Times[from], l); err != nil {
		return err
	}
	if l.appendRows(m, m.Fields, from, to) && l.spec.Statistics && len(m.Fields) > 0 && m.Fields[0].Type != ndarray.Text {
		inputField := &m.Fields[0]
		rowSize := inputField.RowSize()
		l.statistics.add(inputField.Type, inputField.Data[from*rowSize:to*rowSize], l.fields[0].Type)
	}
	return nil
}

func (l *logLayout) sortAndTrim(window Window) {
	l.statisticsInvalid = l.statisticsInvalid || l.needsSort(window)
	l.table.sortAndTrim(window)
}

func (l *logLayout) finalize(out *finalWrites) {
	l.finalizeFields()
	l.annotateLog(out)
	if !l.spec.Statistics {
		return
	}
	value := l.fields[0]
	if l.statisticsInvalid || value.Type == ndarray.Text {
		l.statistics = value.computeStatistics()
	}
	units := slices.DeleteFunc(slices.Clone(value.attributes), func(a ndarray.Attribute) bool { return a.Name != "units" })
	results := l.statistics.results()
	for i, name := range []string{"minimum_value", "maximum_value", "average_value"} {
		scalar := ndarray.Scalar(ndarray.Float64, ndarray.Float(results[i]))
		out.values = append(out.values, objectSpec{path: path.Join(l.path, name), value: scalar, attributes: units})
	}
}

// isStateLog reports whether the table holds alarms or connection states, which share the group of another log.
func (t *table) isStateLog() bool { return strings.HasSuffix(t.spec.Schema.TimeName, "_time") }

// annotateLog makes the first field the signal, or the time if there is no field.
func (t *table) annotateLog(out *finalWrites) {
	t.plot = plot{signal: t.time}
	if len(t.fields) == 0 {
		return
	}
	t.plot = plot{signal: t.fields[0].column, axes: []string{t.time.path}}
	if !t.isStateLog() && (len(t.fields) > 1 || t.fields[0].hasExtraColumns() || t.isMisdated || t.class == "NXdata") {
		t.annotateSignal(out, signalOptions{signal: t.fields[0].column})
	}
}

func (l *logLayout) saveState(state *streamState) {
	l.table.saveState(state)
	if l.spec.Statistics && !l.statisticsInvalid {
		s := &l.statistics
		state.Statistics = &statisticsState{math.Float64bits(s.minimum), math.Float64bits(s.maximum), math.Float64bits(s.sum), s.count}
	}
}

func (l *logLayout) restoreState(state *streamState) error {
	l.statisticsInvalid = state.Statistics == nil
	if s := state.Statistics; s != nil {
		l.statistics = statistics{math.Float64frombits(s.MinimumBits), math.Float64frombits(s.MaximumBits), math.Float64frombits(s.SumBits), s.Count}
	}
	return l.table.restoreState(state)
}

// statistics cover the elements that are not NaN.
type statistics struct {
	minimum, maximum, sum float64
	count                 int
}

func newStatistics() statistics { return statistics{minimum: math.Inf(1), maximum: math.Inf(-1)} }

// add includes elements of elementType, as a dataset of storedType holds them.
func (s *statistics) add(elementType ndarray.Type, data []byte, storedType ndarray.Type) {
	for size := elementType.Size(); len(data) > 0; data = data[size:] {
		value := ndarray.Load(elementType, data).Float64()
		if storedType == ndarray.Float32 {
			value = float64(float32(value))
		}
		if !math.IsNaN(value) {
			*s = statistics{min(s.minimum, value), max(s.maximum, value), s.sum + value, s.count + 1}
		}
	}
}

// results returns the minimum, maximum and mean, which are NaN without elements.
func (s *statistics) results() [3]float64 {
	if s.count == 0 {
		return [3]float64{math.NaN(), math.NaN(), math.NaN()}
	}
	return [3]float64{s.minimum, s.maximum, s.sum / float64(s.count)}
}

// computeStatistics reads all rows, without their padding.
func (f *field) computeStatistics() statistics {
	s := newStatistics()
	if f.Type == ndarray.Text {
		return s
	}
	var lengths []byte
	f.scan(func(first int, data []byte) bool {
		if f.lengths == nil {
			s.add(f.Type, data, f.Type)
			return true
		}
		rowCount := len(data) / f.rowBytes
		lengths = f.lengths[0].read(first, rowCount, lengths)
		for i := range rowCount {
			s.add(f.Type, data[i*f.rowBytes:][:min(f.rowBytes, int(getInt(lengths, i))*f.Size())], f.Type)
		}
		return true
	})
	return s
}
