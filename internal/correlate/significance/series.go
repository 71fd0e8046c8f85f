package significance

import (
	"cmp"
	"slices"

	"nxwriter/internal/correlate/kernel"
)

// Sample is one reading of a log.
type Sample struct {
	TimeNs int64
	Value  float64
}

// Series is the samples of one log, with strictly increasing times and usable values.
type Series []Sample

// NewSeries sorts samples in place. Of several samples with one time, it keeps the last.
func NewSeries(samples []Sample) Series {
	slices.SortStableFunc(samples, func(a, b Sample) int { return cmp.Compare(a.TimeNs, b.TimeNs) })
	series := samples[:0]
	for i, sample := range samples {
		if i+1 == len(samples) || samples[i+1].TimeNs != sample.TimeNs {
			series = append(series, sample)
		}
	}
	return series
}

// EndNs is the time of the last sample. The series must not be empty.
func (s Series) EndNs() int64 { return s[len(s)-1].TimeNs }

// indexAfter returns the index of the first sample later than timeNs.
func (s Series) indexAfter(timeNs int64) int {
	index, _ := slices.BinarySearchFunc(s, timeNs+1, func(sample Sample, target int64) int { return cmp.Compare(sample.TimeNs, target) })
	return index
}

func (s Series) startNs() int64    { return s[0].TimeNs }
func (s Series) durationNs() int64 { return s.EndNs() - s.startNs() }

// Window stores the samples of a sliding window, and selects them by the same
// rules as a kernel.Kernel that receives the same ticks and window ends.
type Window struct {
	lengthNs, endNs int64
	samples         [][]Sample // by stream index, in arrival order
}

// NewWindow returns an empty window of the given length.
func NewWindow(lengthNs int64) *Window {
	return &Window{lengthNs: lengthNs, endNs: -kernel.MaxTimeNs - 1}
}

// Add stores ticks that a kernel has accepted.
func (w *Window) Add(ticks []kernel.Tick) {
	for _, tick := range ticks {
		if tick.TimeNs <= w.endNs || !kernel.IsUsable(tick.Value) {
			continue
		}
		for len(w.samples) <= tick.Stream {
			w.samples = append(w.samples, nil)
		}
		w.samples[tick.Stream] = append(w.samples[tick.Stream], Sample{tick.TimeNs, tick.Value})
	}
}

// MoveTo sets the window's end, and discards the samples at or before its start.
func (w *Window) MoveTo(endNs int64) {
	w.endNs = endNs
	for stream, samples := range w.samples {
		w.samples[stream] = slices.DeleteFunc(samples, func(sample Sample) bool { return sample.TimeNs <= endNs-w.lengthNs })
	}
}

// Snapshot returns a copy of the window's samples, by stream index.
func (w *Window) Snapshot() []Series {
	snapshot := make([]Series, len(w.samples))
	for stream, samples := range w.samples {
		series := NewSeries(slices.Clone(samples))
		snapshot[stream] = series[:series.indexAfter(w.endNs)]
	}
	return snapshot
}
