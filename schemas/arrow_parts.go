package schemas

import (
	"bytes"
	"errors"
	"slices"

	"nxwriter/internal/ndarray"
)

const (
	arrowPartCost = 768 // bytes of the budget
	// A part of text ends where padding would take more than this many times
	// the text, and this many bytes.
	paddingFactor, paddingAllowance = 8, 4 << 10
)

var nanosecondUnits = []byte("ns")

// rank is the number of lists on the path.
func (l arrowLeaf) rank() (rank int) {
	for _, a := range l {
		if a.isList() {
			rank++
		}
	}
	return rank
}

// hasValue reports whether a row has a value, or a list of them.
func (l arrowLeaf) hasValue(row int) bool {
	for _, a := range l {
		if a.isList() || a.isNull(row) {
			return !a.isNull(row)
		}
	}
	_, _, present := l.values().resolve(row)
	return present
}

// isPlain reports whether the values' buffer is already that of one Part.
func (l arrowLeaf) isPlain() bool {
	v := l.values()
	return v.kind != arrowNull && v.kind != arrowBool && v.kind != arrowText && v.unitNs <= 1 && v.entries == nil &&
		!slices.ContainsFunc(l, func(a *arrowArray) bool { return a.validity != nil || a.kind == arrowList })
}

// minShape is the shape of a row whose lists of variable length are empty.
func (l arrowLeaf) minShape() (shape []int) {
	for _, a := range l {
		if a.isList() {
			shape = append(shape, a.size)
		}
	}
	return shape
}

// measureValue grows shape to hold value i, and returns the length of its longest text.
func (l arrowLeaf) measureValue(i int, shape []int) (width int) {
	switch a := l[0]; {
	case a.isNull(i):
	case a.kind == arrowStruct:
		return l[1:].measureValue(i, shape)
	case a.isList():
		first, end := a.valueRange(i)
		shape[0] = max(shape[0], end-first)
		for j := first; j < end && (len(shape) > 1 || l.values().kind == arrowText); j++ {
			width = max(width, l[1:].measureValue(j, shape[1:]))
		}
	case a.kind == arrowText:
		if a, i, present := a.resolve(i); present {
			first, end := a.valueRange(i)
			return end - first
		}
	}
	return width
}

// copyValues writes value i over out, which holds one such value of the given shape.
// It skips elements that are null or beyond the end of a list.
func (l arrowLeaf) copyValues(i int, shape []int, out []byte) (fits bool) {
	a, i, present := l[0].resolve(i)
	switch {
	case !present:
	case a.kind == arrowStruct:
		return l[1:].copyValues(i, shape, out)
	case a.isList():
		first, end := a.valueRange(i)
		step := len(out) / max(shape[0], 1)
		for j := range end - first {
			if !l[1:].copyValues(first+j, shape[1:], out[j*step:][:step]) {
				return false
			}
		}
	case a.kind == arrowText:
		first, end := a.valueRange(i)
		copy(out, a.data[first:end])
	case a.kind == arrowBool:
		out[0] = bitAt(a.data, i)
	case a.unitNs != 0:
		ns, fits := a.toNanoseconds(i, a.unitNs)
		le.PutUint64(out, uint64(ns))
		return fits
	default:
		copy(out, a.data[i*len(out):])
	}
	return true
}

func (f *arrowField) valueField(shape []int, width int) Field {
	field := Field{Name: valueName, Type: f.storedType, Shape: slices.Clone(shape), Unit: f.units}
	switch {
	case f.kind == arrowText:
		field.Type, field.Width = ndarray.Text, width
	case f.kind == arrowBool:
		field.Type = ndarray.Uint8
	case f.kind == arrowNull:
		field.Type, field.Gaps = ndarray.Float64, true
	case f.unitNs != 0:
		field.Type, field.Unit = ndarray.Int64, nanosecondUnits
	}
	return field
}

// arrowLog is the columns of one log: usually one, or else the variants of a key.
type arrowLog struct {
	name     string
	variants []arrowLeaf
	// skipRow, if not nil, marks the rows that have no sample in this log.
	skipRow []bool
}

func groupLeavesByLog(leaves []arrowLeaf) (logs []*arrowLog) {
	logsByName := map[string]*arrowLog{}
	for _, leaf := range leaves {
		name := leaf.values().name
		if logsByName[name] == nil {
			logsByName[name] = &arrowLog{name: name}
			logs = append(logs, logsByName[name])
		}
		logsByName[name].variants = append(logsByName[name].variants, leaf)
	}
	return logs
}

// findVariant returns the index of the variant that has a value in a row, or -1.
func (l *arrowLog) findVariant(row int) int {
	if l.skipRow != nil && l.skipRow[row] {
		return -1
	}
	return slices.IndexFunc(l.variants, func(leaf arrowLeaf) bool { return leaf.hasValue(row) })
}

// addParts adds a log as one Part for each run of rows of one variant and shape.
func (d *arrowDecoder) addParts(log *arrowLog, times []int64) error {
	if leaf := log.variants[0]; len(log.variants) == 1 {
		values := leaf.values()
		if values.kind == arrowNull && leaf.rank() == 0 {
			return nil
		}
		if leaf.isPlain() && log.skipRow == nil {
			field := values.valueField(leaf.minShape(), 0)
			size, err := d.reservePart(&field, len(times))
			if err == nil {
				field.Data = values.data[:size]
				d.addPart(log.name, field, times)
			}
			return err
		}
	}
	var minShapes [][]int
	for _, leaf := range log.variants {
		minShapes = append(minShapes, leaf.minShape())
		for _, a := range leaf {
			if err := d.consumeBudget(a.length, 1); err != nil {
				return err
			}
		}
	}
	var run arrowRun
	var shape []int
	for row := range times {
		variant := log.findVariant(row)
		if variant < 0 {
			continue
		}
		shape = append(shape[:0], minShapes[variant]...)
		width := max(log.variants[variant].measureValue(row, shape), 1)
		padded := (len(run.rows) + 1) * max(run.width, width)
		if variant != run.variant || !slices.Equal(shape, run.shape) || padded > paddingFactor*(run.totalWidth+width)+paddingAllowance {
			if err := d.addRun(log.variants[run.variant], run, times); err != nil {
				return err
			}
			run = arrowRun{variant: variant, rows: run.rows[:0], shape: append(run.shape[:0], shape...)}
		}
		run.rows, run.width, run.totalWidth = append(run.rows, row), max(run.width, width), run.totalWidth+width
	}
	return d.addRun(log.variants[run.variant], run, times)
}

// arrowRun is the rows of one Part.
type arrowRun struct {
	variant           int
	rows, shape       []int
	width, totalWidth int // of the rows' text: the largest, and the sum
}

func (d *arrowDecoder) addRun(leaf arrowLeaf, run arrowRun, batchTimes []int64) error {
	if len(run.rows) == 0 {
		return nil
	}
	field := leaf.values().valueField(run.shape, run.width)
	size, err := d.reservePart(&field, len(run.rows))
	if err != nil {
		return err
	}
	if field.Type == ndarray.Text {
		field.Data = make([]byte, size)
	} else {
		field.Data = slices.Repeat(ndarray.Scalar(field.Type, ndarray.Missing(field.Type)).Data, size/field.Type.Size())
	}
	if !run.copyValues(leaf, field.Data) {
		return errors.New("a time is past the range of int64 nanoseconds")
	}
	if err := d.convertGapsToNaN(&field, leaf, run); err != nil {
		return err
	}
	times := batchTimes[run.rows[0] : run.rows[len(run.rows)-1]+1]
	if len(times) > len(run.rows) {
		if err := d.consumeBudget(len(run.rows), 8); err != nil {
			return err
		}
		times = make([]int64, len(run.rows))
		for i, row := range run.rows {
			times[i] = batchTimes[row]
		}
	}
	d.addPart(leaf.values().name, field, times)
	return nil
}

func (r arrowRun) copyValues(leaf arrowLeaf, out []byte) (fits bool) {
	rowSize := len(out) / len(r.rows)
	for i, row := range r.rows {
		if !leaf.copyValues(row, r.shape, out[i*rowSize:][:rowSize]) {
			return false
		}
	}
	return true
}

// convertGapsToNaN turns lists of integers that have gaps into floats with NaN, if those are exact.
func (d *arrowDecoder) convertGapsToNaN(field *Field, leaf arrowLeaf, run arrowRun) error {
	t := field.Type
	if len(run.shape) == 0 || t == ndarray.Text || t.IsFloat() || !bytes.Contains(field.Data, ndarray.Scalar(t, ndarray.Missing(t)).Data) {
		return nil
	}
	count := len(field.Data) / t.Size()
	if err := d.consumeBudget(count, 8+t.Size()); err != nil {
		return err
	}
	// A value may itself be the largest integer, so fill a second buffer with zeros: only gaps differ.
	zeroFilled, floats, exact := make([]byte, len(field.Data)), make([]byte, 0, 8*count), true
	run.copyValues(leaf, zeroFilled)
	for at := 0; at < len(zeroFilled); at += t.Size() {
		n := ndarray.Load(t, zeroFilled[at:])
		if n != ndarray.Load(t, field.Data[at:]) {
			n, field.Gaps = ndarray.Missing(ndarray.Float64), true
		}
		floats, _ = n.Append(floats, ndarray.Float64)
		exact = exact && n.Residual() == 0
	}
	if field.Gaps && exact {
		field.Type, field.Data = ndarray.Float64, floats
	}
	return nil
}

// reservePart charges a Part to the budget, and returns the size of its data.
func (d *arrowDecoder) reservePart(field *Field, rows int) (size int, err error) {
	elements := 1
	for _, length := range field.Shape {
		if elements *= max(length, 1); elements > maxElements {
			return 0, errArrowExpansion
		}
	}
	if err := d.consumeBudget(1, arrowPartCost); err != nil {
		return 0, err
	}
	return rows * field.RowSize(), d.consumeBudget(rows, field.RowSize())
}

func (d *arrowDecoder) addPart(name string, field Field, times []int64) {
	part := Part{Name: name}
	// Rows share a time when they came in one read, or their device counts whole seconds.
	part.Times, part.SharedTime, part.Fields = slices.Clip(times), true, []Field{field}
	d.m.Parts = append(d.m.Parts, part)
}
