package writer

import (
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// finalWrites collects what closing adds to the file, so that it is written in one pass for all streams.
type finalWrites struct {
	values     []objectSpec
	attributes []objectSpec // these replace existing ones
}

func (w *finalWrites) setAttributes(objectPath string, attributes ...ndarray.Attribute) {
	if last := len(w.attributes) - 1; last >= 0 && w.attributes[last].path == objectPath {
		w.attributes[last].attributes = append(w.attributes[last].attributes, attributes...)
	} else {
		w.attributes = append(w.attributes, objectSpec{path: objectPath, attributes: attributes})
	}
}

// finalizeContents makes each stream hold exactly the window, in order, and adds what is derived from the streams.
func (f *File) finalizeContents(window Window) {
	streams := slices.Collect(f.allStreams())
	for _, w := range streams {
		if w.spec.Schema == nil {
			w.SetSchema(schemas.F144) // an "auto" stream without messages becomes an empty log
		}
		if w.layout != nil {
			w.layout.sortAndTrim(window)
		}
	}
	f.removeEmptyMisdatedGroups(streams)
	streams = slices.DeleteFunc(streams, func(w *StreamWriter) bool { return w.layout == nil || w.isMisdated && w.Counts().Rows == 0 })

	out := finalWrites{values: f.getRunTimeValues(window)}
	for _, w := range streams {
		if w.layout.finalize(&out); w.isMisdated { // the group may have been created as the parent of another
			out.setAttributes(w.path, newTextAttribute("NX_class", w.class))
		}
	}
	f.flushLibrary(nil)
	f.stopSWMR() // the remaining changes add to many object headers
	f.writeResamples(streams)
	f.writeValues(out.values)
	f.createPending()
	f.createLinks()
	f.addDefaultPlot(streams, &out)
	f.replaceAttributes(out.attributes...)
	f.markLinkTargets()
	f.createPending()
}

// markLinkTargets gives each linked object the attribute "target", by which NeXus tells its original path.
func (f *File) markLinkTargets() {
	targets := map[string]string{}
	for _, l := range f.links {
		if !l.isCreated {
			f.warn("%s: the link's target %s does not exist", l.path, l.target)
		} else if f.exists(l.target) {
			targets[l.path] = l.target
		}
	}
	isMarked := map[string]bool{}
	for _, l := range f.links {
		if target := targets[l.path]; target != "" && targets[target] == "" && !isMarked[target] && target != "/" {
			isMarked[target] = true
			f.queueAttributes(target, newTextAttribute("target", target))
		}
	}
}
