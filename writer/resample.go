package writer

import (
	"math"
	"path"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
)

// resample is a dataset with one value of a log for each sample of another stream.
type resample struct {
	groupPath string
	structure.Resample
}

// writeResamples follows finalize, so the streams are sorted.
func (f *File) writeResamples(streams []*StreamWriter) {
	if len(f.resamples) == 0 {
		return
	}
	tables := map[string]*table{}
	for _, w := range streams {
		if t := w.layout.samples(); t.time != nil && (tables[w.path] == nil || !t.isStateLog()) {
			tables[w.path] = t
		}
	}
	for _, r := range f.resamples {
		log, at := tables[r.Log], tables[r.At]
		switch datasetPath := path.Join(r.groupPath, r.Name); {
		case log == nil || len(log.fields) == 0 || log.fieldRowCount != log.rowCount():
			f.warn("%s: is not written, because %s has no log of values", datasetPath, r.Log)
		case at == nil:
			f.warn("%s: is not written, because %s has no samples", datasetPath, r.At)
		case f.exists(datasetPath):
			f.warn("%s: is not written, because a dataset of that name exists", datasetPath)
		default:
			f.writeResample(r, log, at.time)
		}
	}
}

func (f *File) writeResample(r resample, log *table, times *column) {
	value := log.fields[0]
	element, isLinear := value.Element, r.Method == structure.ResampleLinear && value.Type != ndarray.Text
	if isLinear {
		element.Type = ndarray.Float64
	}
	f.createPending()
	attributes := r.Attributes
	if units := textOf(f.readAttributes(value.path), "units"); units != "" || element.Type.IsFloat() {
		attributes = mergeAttributes(attributes, []ndarray.Attribute{newTextAttribute("units", units)})
	}
	out := (&group{file: f, path: r.groupPath}).registerColumn(r.Name, attributes...)
	out.setLayout(newChunkedLayout(element, value.RowShape, min(largeChunkBytes, times.rowCount*element.Size()*ndarray.Count(value.RowShape)), nil))
	f.createPending()

	missingRow := make([]byte, out.rowBytes)
	if element.Type != ndarray.Text {
		missingRow = slices.Repeat(ndarray.Scalar(element.Type, ndarray.Missing(element.Type)).Data, ndarray.Count(value.RowShape))
	}
	readTime, readLogTime, readValue := newIntReader(times), newIntReader(log.time), newRowCache(value.column)
	var previous, interpolated []byte
	var previousNs int64
	next, missingCount := 0, 0 // next is the first log row that is later than the current time
	for row := 0; row < times.rowCount && f.err == nil; row++ {
		timeNs, passed := readTime(row), next
		for ; next < log.rowCount() && readLogTime(next) <= timeNs; next++ {
			previousNs = readLogTime(next)
		}
		if next > passed {
			previous = append(previous[:0], readValue(next-1)...)
		}
		switch {
		case next == 0:
			missingCount++
			out.append(missingRow, 1)
		case !isLinear:
			out.append(previous, 1)
		case next == log.rowCount() || timeNs == previousNs:
			interpolated = interpolate(interpolated[:0], value.Type, previous, previous, 0)
			out.append(interpolated, 1)
		default:
			fraction := float64(timeNs-previousNs) / float64(readLogTime(next)-previousNs)
			interpolated = interpolate(interpolated[:0], value.Type, previous, readValue(next), fraction)
			out.append(interpolated, 1)
		}
	}
	out.storeStagedRows()
	out.close()
	if missingCount > 0 {
		f.warn("%s: %d of %d samples of %s precede the first value of %s, and have none", out.path, missingCount, times.rowCount, r.At, r.Log)
	}
}

// interpolate appends the float64 elements that lie a fraction of the way between two rows.
func interpolate(out []byte, elementType ndarray.Type, from, to []byte, fraction float64) []byte {
	for offset := 0; offset < len(from); offset += elementType.Size() {
		value, end := ndarray.Load(elementType, from[offset:]).Float64(), ndarray.Load(elementType, to[offset:]).Float64()
		if value != end && fraction != 0 {
			value = math.FMA(fraction, end-value, value)
		}
		out, _ = ndarray.Float(value).Append(out, ndarray.Float64)
	}
	return out
}
