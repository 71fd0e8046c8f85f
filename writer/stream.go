package writer

import (
	"iter"
	"maps"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
)

// layout stores one stream's samples in its group. No method retains its message.
type layout interface {
	// write appends the samples from index from up to index to. On error it stores none of them.
	write(m *schemas.Message, from, to int) error
	// holdConstants copies the constants of a message from before the start, if they are the newest.
	holdConstants(m *schemas.Message, timeNs int64, laterInLog bool)
	// sortAndTrim leaves exactly the window's rows, in time order. No sample may follow.
	sortAndTrim(window Window)
	// finalize follows sortAndTrim, and adds what is only known at the end.
	finalize(out *finalWrites)

	// samples returns the table that has a row for each sample.
	samples() *table
	counts() Counts
	// latest formats the last sample for a status report.
	latest() string

	saveState(state *streamState)
	restoreState(state *streamState) error
}

// newLayout declares the datasets of a stream. It is the only code that selects by layout.
func newLayout(t *table) layout {
	switch schema := t.spec.Schema; {
	case t.file.dataFiles.isEnabled() && schema.Frames:
		return newVirtualFramesLayout(t)
	case t.file.dataFiles.isEnabled() && IsBulk(t.spec):
		return newVirtualEventsLayout(t)
	case schema.Frames:
		return newFramesLayout(t)
	case schema.Layout == schemas.Events:
		return newEventsLayout(t)
	case schema.Layout == schemas.DataArray:
		return newDataArrayLayout(t)
	case schema.Layout == schemas.Histogram:
		return newHistogramLayout(t)
	case schema.Layout == schemas.Bundle:
		return bundleLayout{t}
	default:
		return newLogLayout(t)
	}
}

// Counts describe what a stream has stored. They are final after File.Finish.
type Counts struct {
	Rows          int64
	Events        int64
	Duplicates    int64 // log samples and histogram blocks that were dropped
	MergedBlocks  int64 // histogram blocks that went into the row of an earlier block
	Misdated      int64
	DroppedFrames int64 // frame ids that are missing; 0 before File.Finish
	NewestTimeNs  int64 // valid if Rows is not 0
}

// StreamWriter writes one stream, in the layout of its schema.
type StreamWriter struct {
	*group
	spec *structure.Stream
	// class is the group's NX_class in the structure; empty while an "auto" stream leaves it open.
	class  string
	layout layout // nil until the schema is known or, for an on-demand stream, until it is written to
	// hasState is false while the structure describes the stream completely, so checkpoints omit it.
	hasState bool

	parts      map[string]*StreamWriter
	misdated   *StreamWriter
	isMisdated bool
}

func newStreamWriter(parent *group, class string, spec *structure.Stream) *StreamWriter {
	w := &StreamWriter{group: parent, class: class, spec: spec}
	if spec.Schema != nil && !spec.OnDemand {
		w.ensureLayout()
	}
	return w
}

func (w *StreamWriter) ensureLayout() layout {
	if w.layout == nil {
		if w.class == "" {
			w.class = w.spec.Schema.Class
		}
		w.layout = newLayout(newTable(w))
	}
	return w.layout
}

// Path returns the path of the stream's group.
func (w *StreamWriter) Path() string { return w.path }

// Spec returns the stream's configuration. Its Schema is nil for an "auto" stream before SetSchema.
func (w *StreamWriter) Spec() *structure.Stream { return w.spec }

// SetSchema gives an "auto" stream its schema.
func (w *StreamWriter) SetSchema(schema *schemas.Schema) {
	w.spec, w.hasState = w.spec.As(schema), true
	w.ensureLayout()
	w.file.queueAttributes(w.path, newTextAttribute("NX_class", schema.Class), newTextAttribute("writer_module", schema.Name))
}

// Write appends a message's samples from index from up to index to. On error it stores none of them.
func (w *StreamWriter) Write(m *schemas.Message, from, to int) error {
	w.hasState = true
	return w.ensureLayout().write(m, from, to)
}

// WriteInitialValue appends a sample from before the start. It supersedes any earlier initial value.
func (w *StreamWriter) WriteInitialValue(m *schemas.Message, index int) error {
	t := w.ensureLayout().samples()
	row := t.rowCount()
	err := w.Write(m, index, index+1)
	if t.rowCount() > row {
		t.order.InitialValueRow = row
		t.order.InitialValueCount++
	}
	return err
}

// HoldConstants copies the constants or bin edges of a message from before the start, for the rows
// that lack their own. The newest message wins; of two with one timeNs, the one that is laterInLog.
func (w *StreamWriter) HoldConstants(m *schemas.Message, timeNs int64, laterInLog bool) {
	if w.layout != nil {
		w.hasState = true
		w.layout.holdConstants(m, timeNs, laterInLog)
	}
}

// Counts returns the counts of this stream, without those of its parts.
func (w *StreamWriter) Counts() (counts Counts) {
	if w.layout != nil {
		counts = w.layout.counts()
	}
	if w.misdated != nil {
		counts.Misdated = w.misdated.Counts().Rows
	}
	return counts
}

// ScanTimes is an iter.Seq over the times of the stream's samples. They are in ascending order after File.Finish.
func (w *StreamWriter) ScanTimes(yield func(timeNs int64) bool) {
	if w.layout == nil {
		return
	}
	times := w.layout.samples().time
	readTime := newIntReader(times)
	for row := range times.rowCount {
		if w.file.err != nil || !yield(readTime(row)) {
			return
		}
	}
}

// Latest formats the last sample for a status report. It reads nothing from the file.
func (w *StreamWriter) Latest() string {
	if w.layout == nil {
		return ""
	}
	return w.layout.latest()
}

// allStreams yields every StreamWriter in a fixed order, parts and misdated streams included.
func (f *File) allStreams() iter.Seq[*StreamWriter] {
	return func(yield func(*StreamWriter) bool) {
		for _, w := range f.streams {
			if !w.walk(yield) {
				return
			}
		}
	}
}

func (w *StreamWriter) walk(yield func(*StreamWriter) bool) bool {
	if !yield(w) || w.misdated != nil && !yield(w.misdated) {
		return false
	}
	if len(w.parts) > 0 {
		for _, name := range slices.Sorted(maps.Keys(w.parts)) {
			if !w.parts[name].walk(yield) {
				return false
			}
		}
	}
	return true
}

// queueAttributes sets attributes at the next publish, unless they have a value by then.
func (f *File) queueAttributes(objectPath string, attributes ...ndarray.Attribute) {
	f.pending.attributes = append(f.pending.attributes, objectSpec{path: objectPath, attributes: attributes})
}

// queueValue creates a dataset at the next publish, unless it exists by then.
func (f *File) queueValue(datasetPath string, value ndarray.Array, attributes []ndarray.Attribute) {
	f.pending.values = append(f.pending.values, objectSpec{path: datasetPath, value: value, attributes: attributes})
}

// queueGroup creates a group at the next publish, unless it exists by then.
func (f *File) queueGroup(groupPath, class string, attributes ...ndarray.Attribute) {
	f.pending.groups = append(f.pending.groups, objectSpec{path: groupPath, attributes: append(attributes, newTextAttribute("NX_class", class))})
}
