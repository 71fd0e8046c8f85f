package writer

import (
	"path"
	"strings"

	"nxwriter/schemas"
)

const (
	// misdatedCollection is the group, in the entry, for samples with a wrong clock.
	misdatedCollection = "nxwriter_misdated"
	// kafkaTimeName does not end in "_time", which scippnexus reads as the time of another log.
	kafkaTimeName = "kafka_timestamp"
	// maxQueuedGroupCount is limited because choosing a unique name searches the queued groups.
	maxQueuedGroupCount = 512
)

// WriteMisdated appends samples with a wrong clock to nxwriter_misdated/PATH, without checking for
// duplicates. File.Finish orders them by kafkaTimeNs, and drops those that reached Kafka after the
// final stop or whose own time is in the final window.
func (w *StreamWriter) WriteMisdated(m *schemas.Message, from, to int, kafkaTimeNs int64) error {
	if w.misdated == nil {
		groupPath := w.file.queueMirrorGroup(misdatedCollection, w.path, w.spec.Schema.Class)
		w.ensureLayout()
		w.addMisdated(groupPath)
		w.file.queueAttributes(groupPath, newTextAttribute("topic", w.spec.Topic), newTextAttribute("source", w.spec.Source))
		if len(w.file.pending.groups) > maxQueuedGroupCount {
			w.file.createPending()
		}
	}
	w.misdated.layout.samples().kafkaTimeNs = kafkaTimeNs
	return w.misdated.Write(m, from, to)
}

func (w *StreamWriter) addMisdated(groupPath string) {
	spec := *w.spec
	spec.CueInterval, spec.Statistics = schemas.NoCues, false
	if w.misdatedGroup == nil {
		w.misdatedGroup = &group{file: w.file, path: groupPath}
	}
	w.misdated = &StreamWriter{group: w.misdatedGroup, spec: &spec, isMisdated: true, hasState: true}
	w.misdated.ensureLayout().samples().streamPath = w.path
	w.hasState = true
}

// queueMirrorGroup queues the group ENTRY/collection/PATH and its parents, where PATH is
// groupPath relative to the entry, and returns its path.
func (f *File) queueMirrorGroup(collection, groupPath, class string) string {
	mirrorPath := path.Join(f.entryPath, collection)
	for name := range strings.FieldsFuncSeq(strings.TrimPrefix(groupPath+"/", f.entryPath+"/"), func(r rune) bool { return r == '/' }) {
		f.queueGroup(mirrorPath, "NXcollection")
		mirrorPath = path.Join(mirrorPath, name)
	}
	f.queueGroup(mirrorPath, class)
	return mirrorPath
}

// removeEmptyMisdatedGroups removes the groups in which trimming has left no row.
func (f *File) removeEmptyMisdatedGroups(streams []*StreamWriter) {
	isNeeded := map[string]bool{f.entryPath: true}
	for _, w := range streams {
		for groupPath := w.path; w.isMisdated && w.Counts().Rows > 0 && !isNeeded[groupPath]; groupPath = path.Dir(groupPath) {
			isNeeded[groupPath] = true
		}
	}
	for _, w := range streams {
		if !w.isMisdated || isNeeded[w.path] {
			continue
		}
		topPath := w.path
		for !isNeeded[path.Dir(topPath)] {
			topPath = path.Dir(topPath)
		}
		for _, c := range w.columns {
			c.markRemoved()
		}
		if f.exists(topPath) {
			f.remove(topPath)
		}
	}
}
