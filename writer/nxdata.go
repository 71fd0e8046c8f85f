package writer

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"nxwriter/internal/ndarray"
)

// This file completes a group's attributes "signal", "axes" and "NAME_indices" when the file is
// closed, so that no reader has to guess axes from lengths. It also renames or moves, without
// loss, the datasets that would keep scippnexus from loading the group.

const (
	// noAxisField stands in "axes" for an axis that has no coordinate dataset.
	noAxisField = "."
	// variablesCollection is the group, in the entry, for variables that are no coordinates of their signal.
	variablesCollection = "nxwriter_variables"
)

// generatedDimension matches the names that scippnexus gives to axes without a field.
var generatedDimension = regexp.MustCompile(`^dim_\d+$`)

// escapeReservedName changes a name from a message that has a special meaning in a group of that class.
func escapeReservedName(name, class string) string {
	switch name = SanitizeName(name); {
	case name == "depends_on", name == "event_index", generatedDimension.MatchString(name), class == "NXlog" && strings.HasSuffix(name, "_time"):
		return name[:min(len(name), maxNameBytes-1)] + "_"
	case class == "NXdetector" && strings.HasPrefix(name, "pixel_mask"):
		return "_" + name
	}
	return name
}

type signalOptions struct {
	signal *column // unless the group's attribute names another dataset
	// axes are used if neither the group nor the signal has any.
	axes []string
	// constants and foldedVariables are the paths of the stream's datasets without rows.
	constants, foldedVariables []string
	// keepsAllNames says that the layout, not the messages, has chosen the names.
	keepsAllNames bool
	// isSignalArbitrary says that nothing marks the signal, so no variable moves for its sake.
	isSignalArbitrary bool
}

// member is a dataset of the group.
type member struct {
	datasetInfo
	column     *column // nil if it has no row for each sample
	isOwned    bool    // by this stream
	isMovable  bool    // the structure does not name it
	isMetadata bool    // its rows do not run along any axis of the signal
}

type signalAnnotator struct {
	*table
	out            *finalWrites
	members        map[string]*member
	orderedMembers []*member
	signal         *member
	axes           []string // as the structure or the messages name them
}

func (t *table) annotateSignal(out *finalWrites, options signalOptions) {
	t.file.createPending()
	a := signalAnnotator{table: t, out: out}
	a.listMembers(options)
	groupAttributes := t.file.readAttributes(t.path)
	if a.signal = a.members[textOf(groupAttributes, "signal")]; a.signal == nil {
		a.signal = a.members[path.Base(options.signal.path)]
	}
	if a.signal == nil || len(a.signal.shape) == 0 {
		return
	}
	a.axes = a.chooseAxes(textsOf(groupAttributes, "axes"), splitAxes(a.signal), options.axes)
	if !options.keepsAllNames {
		a.renameUnusableErrors()
	}
	indices := map[*member][]int{}
	for _, m := range a.orderedMembers {
		if m.isOwned && m != a.signal && len(m.shape) > 0 {
			indices[m] = a.findIndices(m)
			if m.column != nil && len(m.shape) > 1 && slices.Contains(a.axes, m.name) {
				a.rename(m, m.name+"_by_row") // a dataset with the name of an axis must be one-dimensional
			}
		}
	}
	fields := a.findAxisFields(indices)
	out.setAttributes(t.path, textList("axes", fields))
	if t.class == "NXdata" || findAttribute(groupAttributes, "signal") >= 0 {
		out.setAttributes(t.path, newTextAttribute("signal", a.signal.name))
	}
	for _, m := range a.orderedMembers {
		if memberIndices, isListed := indices[m]; isListed {
			a.annotateMember(m, memberIndices, fields)
		}
	}
	a.describePlot(fields)
}

func (a *signalAnnotator) listMembers(options signalOptions) {
	a.members = map[string]*member{}
	for _, info := range a.file.listDatasets(a.path) {
		m := &member{datasetInfo: info}
		a.members[m.name], a.orderedMembers = m, append(a.orderedMembers, m)
	}
	markOwned := func(datasetPath string, c *column, isMovable, isMetadata bool) {
		if m := a.members[path.Base(datasetPath)]; m != nil {
			if m.column, m.isOwned, m.isMovable, m.isMetadata = c, true, isMovable, isMetadata; c != nil {
				m.shape = append([]int{c.rowCount}, c.RowShape...) // the file lacks the buffered rows
			}
		}
	}
	for _, c := range []*column{a.time, a.kafkaTime} {
		if c != nil {
			markOwned(c.path, c, false, false)
		}
	}
	for _, f := range a.fields {
		isMovable := !options.keepsAllNames && !options.isSignalArbitrary && findColumn(a.spec.Columns, []byte(f.name)) < 0
		for _, c := range append(f.extraColumns(), f.column) {
			markOwned(c.path, c, isMovable, f.isMetadata)
		}
	}
	for _, datasetPath := range options.constants {
		markOwned(datasetPath, nil, false, false)
	}
	for _, datasetPath := range options.foldedVariables {
		markOwned(datasetPath, nil, !options.isSignalArbitrary, false)
	}
}

// splitAxes returns the axes in a dataset's attribute, or nil unless there is one for each dimension.
func splitAxes(m *member) []string {
	texts := textsOf(m.attributes, "axes")
	if axes := strings.Split(strings.Join(texts, ":"), ":"); texts != nil && len(axes) == len(m.shape) {
		return axes
	}
	return nil
}

// chooseAxes returns the first candidate that has the signal's rank, without repeated names.
func (a *signalAnnotator) chooseAxes(candidates ...[]string) []string {
	rank := len(a.signal.shape)
	axes := slices.Repeat([]string{noAxisField}, rank)
	if i := slices.IndexFunc(candidates, func(names []string) bool { return len(names) == rank }); i >= 0 {
		copy(axes, candidates[i])
	}
	if a.signal.column != nil && axes[0] == noAxisField {
		axes[0] = "time"
	}
	for i, name := range axes {
		if slices.Contains(axes[:i], name) {
			axes[i] = noAxisField
		}
	}
	return axes
}

func (a *signalAnnotator) rename(m *member, name string) {
	name = a.getUnusedName(name)
	a.moveMember(m, path.Join(a.path, name))
	delete(a.members, m.name)
	m.name, a.members[name] = name, m
}

func (a *signalAnnotator) moveMember(m *member, newPath string) {
	if m.column != nil {
		m.column.rename(newPath)
	} else {
		a.file.moveDataset(path.Join(a.path, m.name), newPath)
	}
}

// renameUnusableErrors appends "_" to "errors" and "NAME_errors" unless readers
// can take them as the uncertainties of the signal and of NAME.
func (a *signalAnnotator) renameUnusableErrors() {
	findValues := func(m *member) *member {
		if m.name == "errors" {
			return a.signal
		}
		if name, found := strings.CutSuffix(strings.TrimSuffix(m.name, "s"), "_error"); found {
			return a.members[name]
		}
		return nil
	}
	for _, m := range a.orderedMembers {
		values := findValues(m)
		if values == nil {
			continue
		}
		isUsable := m != a.signal && findValues(values) == nil && !slices.Contains(a.axes, m.name) &&
			values.elementType.IsFloat() && m.elementType != ndarray.Text && slices.Equal(values.shape, m.shape)
		if !isUsable && m.isOwned {
			a.rename(m, m.name+"_")
		}
	}
}

// findIndices returns the signal's axis for each of a member's, or nil if it is no coordinate of the signal.
func (a *signalAnnotator) findIndices(m *member) (indices []int) {
	names := splitAxes(m)
	rowShape := m.shape
	if m.column != nil {
		rowShape = m.shape[1:]
	}
	if m.isMetadata && len(rowShape) > 0 {
		return nil
	}
	if names == nil && len(rowShape) == 1 && slices.Contains(a.axes, m.name) {
		names = append(make([]string, len(m.shape)-1), m.name)
	}
	edgeAxisCount := 0
	for axis, length := range m.shape {
		index := len(a.axes) - len(m.shape) + axis // without names, the last axes match
		if axis == 0 && m.column != nil && a.signal.column != nil {
			index = 0
		} else if names != nil && names[axis] != noAxisField {
			index = slices.Index(a.axes, names[axis])
		}
		if index < 0 || slices.Contains(indices, index) || index == 0 && (m.column == nil) != (a.signal.column == nil) {
			return nil
		}
		if names != nil && length == a.signal.shape[index]+1 {
			edgeAxisCount++
		} else if length != a.signal.shape[index] {
			return nil
		}
		indices = append(indices, index)
	}
	if edgeAxisCount > 1 {
		return nil
	}
	return indices
}

// findAxisFields returns the name of each axis's coordinate dataset, or noAxisField.
func (a *signalAnnotator) findAxisFields(indices map[*member][]int) []string {
	fields := slices.Repeat([]string{noAxisField}, len(a.axes))
	for axis, name := range a.axes {
		if axis == 0 && a.signal.column != nil {
			name = path.Base(a.time.path)
		}
		m := a.members[name]
		if m == nil || m == a.signal || generatedDimension.MatchString(name) || slices.Contains(fields, name) {
			continue
		}
		if len(m.shape) == 1 && (!m.isOwned || slices.Contains(indices[m], axis)) {
			fields[axis] = name
		}
	}
	return fields
}

// annotateMember writes a member's NAME_indices or, if it is no coordinate of the signal, may move it.
func (a *signalAnnotator) annotateMember(m *member, indices []int, fields []string) {
	if indices == nil {
		isMisread, unnamedAxis := isShapeAmbiguous(m.shape, a.signal.shape), slices.Index(fields, noAxisField)
		switch {
		case m.isMovable && (isMisread || a.class == "NXdata" || a.class == "NXlog"), isMisread && len(m.shape) > len(fields) && unnamedAxis < 0:
			groupPath := a.file.queueMirrorGroup(variablesCollection, a.path, "NXcollection")
			a.file.createPending()
			a.moveMember(m, path.Join(groupPath, m.name))
			a.out.setAttributes(a.path, newTextAttribute(variablesCollection, groupPath))
			return
		case !isMisread:
			return
		}
		for axis := range m.shape { // any distinct axes keep scippnexus from guessing
			if axis >= len(fields) {
				axis = unnamedAxis // its label makes it distinct
			}
			indices = append(indices, axis)
		}
	}
	a.out.setAttributes(a.path, integerList(m.name+"_indices", indices))
	var labels []string
	for _, index := range indices {
		labels = append(labels, fields[index])
	}
	datasetPath := path.Join(a.path, m.name)
	if slices.Contains(labels, noAxisField) { // scippnexus then needs HDF5's labels, with its own names
		for i, index := range indices {
			if labels[i] == noAxisField {
				labels[i] = "dim_" + strconv.Itoa(index)
			}
			if i >= len(fields) {
				labels[i] = "dim_" + strconv.Itoa(i)
			}
		}
		a.out.setAttributes(datasetPath, textList("DIMENSION_LABELS", labels))
	} else if slices.Equal(labels, []string{m.name}) && m.shape[0] > a.signal.shape[indices[0]] && findAttribute(m.attributes, "last_good") < 0 {
		// silx accepts bin edges as an axis only if it can leave out the last.
		lastLowerEdge := ndarray.Scalar(ndarray.Int64, ndarray.Int(int64(m.shape[0]-2)))
		a.out.setAttributes(datasetPath, ndarray.Attribute{Name: "last_good", Value: lastLowerEdge})
	}
}

// isShapeAmbiguous reports whether matching a dataset's lengths with the signal's can assign two of
// its dimensions to one axis. scippnexus then raises an error for the whole entry.
func isShapeAmbiguous(shape, signalShape []int) bool {
	if len(shape) <= len(signalShape) && slices.Equal(shape, signalShape[len(signalShape)-len(shape):]) {
		return false
	}
	asBinEdges := slices.Clone(shape)
	asBinEdges[len(shape)-1]--
	for _, lengths := range [][]int{shape, asBinEdges} {
		isMatched := !slices.ContainsFunc(lengths, func(length int) bool {
			first := slices.Index(signalShape, length)
			return first < 0 || slices.Contains(signalShape[first+1:], length)
		})
		if isMatched {
			return len(slices.Compact(slices.Sorted(slices.Values(lengths)))) < len(lengths)
		}
	}
	return false
}

func (a *signalAnnotator) describePlot(fields []string) {
	a.plot = plot{signal: a.signal.column, axes: make([]string, len(fields))}
	for axis, name := range fields {
		if m := a.members[name]; m != nil && m.isOwned && m.elementType != ndarray.Text {
			a.plot.axes[axis] = path.Join(a.path, name)
		}
	}
}
