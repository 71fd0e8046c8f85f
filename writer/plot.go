package writer

import (
	"cmp"
	"path"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
)

// PlotGroupName is the NXdata that the attribute "default" leads to. scippnexus skips names that
// begin with "cue_", so it loads the entry as without the group, and the main data only once.
const PlotGroupName = "cue_default_plot"

// plot describes how to plot a stream.
type plot struct {
	signal *column  // nil if there is nothing to plot
	axes   []string // the path of the coordinate dataset of each of the first axes, or ""
	title  string
}

// isDeclaredPlot reports whether a group is an NXdata that the structure fills with datasets or links.
func isDeclaredPlot(g *structure.Group) bool {
	return len(g.Streams) == 0 && textOf(g.Attributes, "NX_class") == "NXdata" && textOf(g.Attributes, "signal") != ""
}

// addDefaultPlot completes the chain of "default" attributes from the root to an NXdata.
func (f *File) addDefaultPlot(streams []*StreamWriter, out *finalWrites) {
	hasDefault := func(groupPath string) bool { return findAttribute(f.readAttributes(groupPath), "default") >= 0 }
	if !hasDefault(f.entryPath) {
		name := f.declaredPlotName
		if groupPath := path.Join(f.entryPath, name); name == "" || !f.exists(path.Join(groupPath, textOf(f.readAttributes(groupPath), "signal"))) {
			name = f.createPlotGroup(streams)
		}
		if name == "" {
			return
		}
		out.setAttributes(f.entryPath, newTextAttribute("default", name))
	}
	for child := f.entryPath; child != "/"; child = path.Dir(child) {
		if parent := path.Dir(child); !hasDefault(parent) {
			out.setAttributes(parent, newTextAttribute("default", path.Base(child)))
		}
	}
}

// createPlotGroup returns the name of the new group, or "" if no stream can be plotted.
func (f *File) createPlotGroup(streams []*StreamWriter) string {
	var candidates []*table
	for _, w := range streams {
		if t := w.layout.samples(); t.plot.signal != nil && t.plot.signal.Type != ndarray.Text && !w.spec.Companion && !w.isMisdated {
			candidates = append(candidates, t)
		}
	}
	if len(candidates) == 0 {
		return ""
	}
	p := slices.MaxFunc(candidates, compareImportance).plot
	name := (&group{file: f, path: f.entryPath}).getUnusedName(PlotGroupName)
	groupPath, axes := path.Join(f.entryPath, name), slices.Repeat([]string{noAxisField}, 1+len(p.signal.RowShape))
	attributes := []ndarray.Attribute{newTextAttribute("signal", path.Base(p.signal.path))}
	f.addLink(path.Join(groupPath, path.Base(p.signal.path)), p.signal.path)
	for axis, datasetPath := range p.axes {
		if datasetPath != "" {
			axes[axis] = path.Base(datasetPath)
			attributes = append(attributes, integerList(axes[axis]+"_indices", []int{axis}))
			f.addLink(path.Join(groupPath, axes[axis]), datasetPath)
		}
	}
	f.queueGroup(groupPath, "NXdata", append(attributes, textList("axes", axes))...)
	if p.title != "" {
		f.queueValue(path.Join(groupPath, "title"), ndarray.String(p.title), nil)
	}
	f.createPending()
	return name
}

// compareImportance ranks streams with rows above empty ones, then detector data above logs, then by size.
func compareImportance(a, b *table) int {
	rank := func(t *table) (rank int) {
		if t.rowCount() > 0 {
			rank += 2
		}
		if t.isDetectorData {
			rank++
		}
		return rank
	}
	size := func(t *table) (bytes int) {
		for _, f := range t.fields {
			bytes += f.rowCount * f.rowBytes
		}
		return bytes
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(size(a), size(b)))
}
