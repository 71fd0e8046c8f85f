package writer

import (
	"bytes"
	"path"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// dataArrayLayout is an NXdata whose variables are named and described by the messages.
type dataArrayLayout struct {
	*table
	constants constantSet // the spec's Constants, then its Fixed
	// hasSignal is set once the group has its attribute "signal".
	hasSignal    bool
	skippedNames map[string]bool // of the variables that have been warned of
}

func newDataArrayLayout(t *table) *dataArrayLayout {
	t.isDetectorData = true
	t.declareTimes(smallChunkBytes, timeAttributes)
	t.declareFields()
	l := &dataArrayLayout{table: t, constants: constantSet{table: t}}
	for _, declaredColumn := range slices.Concat(t.spec.Constants, t.spec.Fixed) {
		l.constants.add(declaredColumn.Name, declaredColumn.Attributes)
	}
	return l
}

// findConstant returns nil unless the structure declares the variable as a constant.
func (l *dataArrayLayout) findConstant(name []byte) *constant {
	if i := findColumn(l.spec.Constants, name); i >= 0 {
		return l.constants.list[i]
	}
	if i := findColumn(l.spec.Fixed, name); i >= 0 {
		return l.constants.list[len(l.spec.Constants)+i]
	}
	return nil
}

func findColumn(columns []schemas.Column, name []byte) int {
	for i := range columns {
		if columns[i].Name == string(name) {
			return i
		}
	}
	return -1
}

// resolveField stores an undeclared variable only if the structure lists no variables.
func (l *dataArrayLayout) resolveField(inputField *schemas.Field) (*field, error) {
	switch {
	case l.findConstant(inputField.Name) != nil:
	case len(l.spec.Columns) == 0:
		return l.table.resolveField(inputField)
	case !l.skippedNames[string(inputField.Name)] && len(l.skippedNames) < maxFieldCount:
		if l.skippedNames == nil {
			l.skippedNames = map[string]bool{}
		}
		l.skippedNames[string(inputField.Name)] = true
		l.file.warn("%s: variable %q is not written, because the structure lists only others", l.path, inputField.Name)
	}
	return nil, nil
}

func (l *dataArrayLayout) write(m *schemas.Message, from, to int) error {
	if err := l.matchFields(m.Fields, from, to, m.Times[from], l); err != nil {
		return err
	}
	if !l.hasSignal && len(l.fields) > 0 {
		l.declareSignal(m)
	}
	for i, f := range l.matched {
		if f != nil {
			continue
		}
		if c := l.findConstant(m.Fields[i].Name); c != nil {
			l.constants.update(c, &m.Fields[i], m.Times[from])
		}
	}
	l.constants.applyHeld()
	if l.appendRows(m, m.Fields, from, to) {
		l.constants.appendVersions()
	}
	return nil
}

func (l *dataArrayLayout) holdConstants(m *schemas.Message, timeNs int64, laterInLog bool) {
	for i := range m.Fields {
		if c := l.findConstant(m.Fields[i].Name); c != nil {
			c.hold(&m.Fields[i], timeNs, laterInLog)
		}
	}
}

// declareSignal tells live readers the signal and its axes, unless the structure does.
func (l *dataArrayLayout) declareSignal(m *schemas.Message) {
	l.hasSignal = true
	signal := l.chooseSignal()
	attributes := []ndarray.Attribute{newTextAttribute("signal", path.Base(signal.path))}
	if i := slices.Index(l.matched, signal); i >= 0 && len(m.Fields[i].Axes) == len(m.Fields[i].Shape) {
		attributes = append(attributes, textList("axes", append([]string{"time"}, axisNames(&m.Fields[i])...)))
	}
	l.file.queueAttributes(l.path, attributes...)
}

// chooseSignal returns the variable that the group names, or else an undeclared one called
// "signal", or else the first. The table must have a field.
func (l *dataArrayLayout) chooseSignal() *field {
	var names []string
	if l.file.exists(l.path) { // a misdated stream's group may be pending
		names = textsOf(l.file.readAttributes(l.path), "signal")
	}
	for _, f := range l.fields {
		if slices.Contains(names, path.Base(f.path)) {
			return f
		}
	}
	if namedField := l.findField([]byte("signal")); namedField != nil && len(l.spec.Columns) == 0 {
		return namedField
	}
	return l.fields[0]
}

func (l *dataArrayLayout) sortAndTrim(window Window) {
	l.constants.applyHeld()
	l.table.sortAndTrim(window)
}

func (l *dataArrayLayout) finalize(out *finalWrites) {
	for _, c := range l.constants.list[:len(l.spec.Constants)] {
		if c.versionCount == 0 && !l.isMisdated {
			l.file.warn("%s: is missing, because the structure gives it no data and no message had it", c.path)
		}
	}
	l.finalizeFields()
	l.file.createPending()
	options := signalOptions{signal: l.time, constants: l.constants.paths()}
	if len(l.fields) > 0 {
		signal := l.chooseSignal()
		options.signal, options.isSignalArbitrary = signal.column, signal == l.fields[0] && signal.name != "signal"
	}
	if len(l.spec.Columns) == 0 && l.rowCount() > 0 {
		l.fields = slices.DeleteFunc(l.fields, func(f *field) bool {
			isFolded := f.column != options.signal && f.foldConstantAxis()
			if isFolded {
				options.foldedVariables = append(options.foldedVariables, f.path)
			}
			return isFolded
		})
	}
	l.annotateSignal(out, options)
	l.constants.markVersionTargets(out)
}

// foldConstantAxis replaces a field by its first row if it is the coordinate of its own axis
// and all rows are equal. It reports whether it did.
func (f *field) foldConstantAxis() bool {
	if len(f.RowShape) != 1 || f.Type == ndarray.Text || len(f.extraColumns()) > 0 {
		return false
	}
	attributes := f.file.readAttributes(f.path)
	isConstant := textOf(attributes, "axes") == "time:"+f.name
	if !isConstant {
		return false
	}
	firstRow := f.read(0, 1, nil)
	f.scan(func(_ int, rows []byte) bool {
		for row := range slices.Chunk(rows, f.rowBytes) {
			isConstant = isConstant && bytes.Equal(row, firstRow)
		}
		return isConstant
	})
	if isConstant {
		f.remove()
		value := ndarray.Array{Type: f.Type, Shape: f.RowShape, Data: firstRow}
		f.file.queueValue(f.path, value, mergeAttributes([]ndarray.Attribute{newMessageAttribute("axes", f.name)}, attributes))
	}
	return isConstant
}

func (l *dataArrayLayout) saveState(state *streamState) {
	l.table.saveState(state)
	state.HasSignal, state.Constants = l.hasSignal, l.constants.saveState()
}

func (l *dataArrayLayout) restoreState(state *streamState) error {
	l.hasSignal = state.HasSignal
	if err := l.table.restoreState(state); err != nil {
		return err
	}
	return l.constants.restoreState(state.Constants)
}
