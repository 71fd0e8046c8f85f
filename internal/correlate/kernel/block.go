package kernel

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

func compareEndpoints(a, b endpoint) int { return cmp.Compare(a.timeNs, b.timeNs) }

// indexAfter returns the index of the first endpoint later than timeNs.
func indexAfter(endpoints []endpoint, timeNs int64) int {
	return sort.Search(len(endpoints), func(i int) bool { return endpoints[i].timeNs > timeNs })
}

// intervalList is intervals sorted by start.
type intervalList struct {
	starts    []endpoint
	lastEndNs int64 // not before any interval's end
}

func newIntervalList(starts []endpoint) intervalList {
	list := intervalList{starts, math.MinInt64}
	for _, start := range starts {
		list.lastEndNs = max(list.lastEndNs, start.oppositeNs)
	}
	return list
}

// listOppositeEndpoints overwrites buffer with the other ends of the intervals, sorted by time.
func listOppositeEndpoints(buffer, endpoints []endpoint) []endpoint {
	buffer = slices.Grow(buffer[:0], len(endpoints))
	for _, e := range endpoints {
		buffer = append(buffer, endpoint{e.oppositeNs, e.timeNs, e.increment, e.lane})
	}
	slices.SortFunc(buffer, compareEndpoints)
	return buffer
}

// mergeEndpoints overwrites buffer with the merge of two lists that are sorted by time.
func mergeEndpoints(buffer, a, b []endpoint) []endpoint {
	buffer = slices.Grow(buffer[:0], len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		if b[0].timeNs < a[0].timeNs {
			a, b = b, a
		}
		buffer, a = append(buffer, a[0]), a[1:]
	}
	return append(append(buffer, a...), b...)
}

// streamState is the state of one lane.
type streamState struct {
	lastTick      Tick
	hasLastTick   bool
	sampleCount   int     // in the window
	squareSum     float64 // of the increments in the window
	inverseNorm   float64 // 1/√squareSum
	peakSquareSum float64 // the largest squareSum since the covariances were last recomputed
	isStale       bool    // whether this update recomputes the covariances
}

func (s *streamState) isRankable(request Request) bool {
	return s.squareSum > 0 && s.sampleCount >= request.MinSamples
}

// block holds the window of blockSize streams, and its last move.
type block struct {
	firstStream  int // the stream index of lane 0
	laneCount    int // the lanes in use
	streams      [blockSize]streamState
	pendingTicks []Tick // that no window has reached

	window, entering, leaving intervalList
	windowEnds                []endpoint // the window's intervals, sorted by end
	previousStarts            []endpoint // of the window before its last move
	replacedCount             uint64

	// rankScales has each stream's inverseNorm, or 0 if rankTile must skip the stream.
	rankScales *[blockSize]float64
}

func newBlock(firstStream int) *block {
	return &block{firstStream: firstStream, rankScales: new([blockSize]float64)}
}

func (b *block) addTick(tick Tick) {
	b.pendingTicks = append(b.pendingTicks, tick)
	b.laneCount = max(b.laneCount, tick.Stream-b.firstStream+1)
}

// moveWindow moves the window to startNs < t ≤ endNs.
func (b *block) moveWindow(startNs, endNs int64) {
	buffer := b.previousStarts
	b.previousStarts = b.window.starts
	leavingCount := indexAfter(b.previousStarts, startNs)
	b.leaving = newIntervalList(b.previousStarts[:leavingCount])

	keptEnds := slices.DeleteFunc(b.windowEnds, func(e endpoint) bool { return e.oppositeNs <= startNs })
	b.windowEnds = b.appendNewIntervals(keptEnds, startNs, endNs)
	b.entering = intervalList{listOppositeEndpoints(b.entering.starts, b.windowEnds[len(keptEnds):]), endNs}
	b.window = intervalList{mergeEndpoints(buffer, b.previousStarts[leavingCount:], b.entering.starts), endNs}
	b.recomputeStreamSums(startNs)
}

// appendNewIntervals consumes the pending ticks up to endNs, and appends the intervals that they complete.
func (b *block) appendNewIntervals(ends []endpoint, startNs, endNs int64) []endpoint {
	// The sort is stable because, of a stream's ticks with one time, the last to arrive is kept.
	pending := b.pendingTicks
	slices.SortStableFunc(pending, func(x, y Tick) int {
		if x.TimeNs != y.TimeNs {
			return cmp.Compare(x.TimeNs, y.TimeNs)
		}
		return x.Stream - y.Stream
	})
	dueCount := sort.Search(len(pending), func(i int) bool { return pending[i].TimeNs > endNs })
	ends = slices.Grow(ends, dueCount)
	for i, tick := range pending[:dueCount] {
		if i+1 < dueCount && pending[i+1].TimeNs == tick.TimeNs && pending[i+1].Stream == tick.Stream {
			b.replacedCount++
			continue
		}
		lane := tick.Stream - b.firstStream
		s := &b.streams[lane]
		if s.hasLastTick && s.lastTick.TimeNs > startNs {
			ends = append(ends, endpoint{tick.TimeNs, s.lastTick.TimeNs, tick.Value - s.lastTick.Value, int64(lane)})
		}
		s.lastTick, s.hasLastTick = tick, true
	}
	b.pendingTicks = slices.Clone(pending[dueCount:]) // releases a backlog's memory
	return ends
}

// recomputeStreamSums sums each stream's whole window, so that these sums accumulate no rounding error.
func (b *block) recomputeStreamSums(startNs int64) {
	streams := b.streams[:b.laneCount]
	for lane := range streams {
		s := &streams[lane]
		s.sampleCount, s.squareSum = 0, 0
		if s.hasLastTick && s.lastTick.TimeNs > startNs {
			s.sampleCount = 1
		}
	}
	for _, e := range b.windowEnds {
		streams[e.lane].sampleCount++
		streams[e.lane].squareSum += e.increment * e.increment
	}
	for lane := range streams {
		streams[lane].inverseNorm = 1 / math.Sqrt(streams[lane].squareSum)
	}
}
