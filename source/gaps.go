package source

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"
)

const (
	// A stream with a regular rate has a gap if it pauses for longer than both of these.
	minGapDuration    = 5 * time.Second
	minGapPeriodCount = 20

	// Each interval near the period raises the regularity by 1, and any other lowers it by 2.
	minRegularity = 4
	maxRegularity = 16

	maxGapCount = 100 // the longest are kept
)

// gapTracker finds the pauses in a stream's sample times, which may come out of order.
type gapTracker struct {
	NewestNs   int64 `json:"newest_ns,omitzero"`
	PeriodNs   int64 `json:"period_ns,omitzero"`
	Regularity int   `json:"regularity,omitzero"`
	Gaps       []gap `json:"gaps,omitempty"` // in time order

	maxSilenceNs int64 // 0 if the stream has no max_silence
}

// gap is the interval between two consecutive samples. Any part of it that exceeds ThresholdNs is reported.
type gap struct {
	StartNs     int64 `json:"start_ns"`
	EndNs       int64 `json:"end_ns"`
	ThresholdNs int64 `json:"threshold_ns"`
}

func (g gap) durationNs() int64 { return g.EndNs - g.StartNs }

func (g gap) isBelowThreshold() bool { return g.durationNs() <= g.ThresholdNs }

// thresholdNs returns the longest pause after the newest sample that is no gap.
func (t *gapTracker) thresholdNs() int64 {
	thresholdNs := cmp.Or(t.maxSilenceNs, math.MaxInt64)
	if t.Regularity >= minRegularity {
		thresholdNs = min(thresholdNs, max(int64(minGapDuration), minGapPeriodCount*t.PeriodNs))
	}
	return thresholdNs
}

func (t *gapTracker) observeSamples(timeNs int64) {
	if timeNs <= t.NewestNs {
		if len(t.Gaps) > 0 {
			t.splitGap(timeNs)
		}
		return
	}
	intervalNs := timeNs - t.NewestNs
	if pause := (gap{t.NewestNs, timeNs, t.thresholdNs()}); !pause.isBelowThreshold() {
		t.Gaps = append(t.Gaps, pause)
		t.dropShortGaps()
		if intervalNs/2 >= t.PeriodNs { // a stream that has slowed down must not have a gap after each sample
			t.Regularity = min(t.Regularity, minRegularity)
		}
	}
	t.NewestNs = timeNs
	t.updatePeriod(intervalNs)
}

func (t *gapTracker) updatePeriod(intervalNs int64) {
	if intervalNs > t.PeriodNs/2 && intervalNs/2 < t.PeriodNs {
		t.PeriodNs += (intervalNs - t.PeriodNs) / 8
		t.Regularity = min(t.Regularity+1, maxRegularity)
	} else if t.Regularity -= 2; t.Regularity < 0 {
		t.PeriodNs, t.Regularity = intervalNs, 0
	}
}

// splitGap splits the gap that contains an out-of-order sample.
func (t *gapTracker) splitGap(timeNs int64) {
	index := sort.Search(len(t.Gaps), func(i int) bool { return t.Gaps[i].EndNs > timeNs })
	if index == len(t.Gaps) || t.Gaps[index].StartNs >= timeNs {
		return
	}
	before := t.Gaps[index]
	before.EndNs, t.Gaps[index].StartNs = timeNs, timeNs
	t.Gaps = slices.Insert(t.Gaps, index, before)
	t.dropShortGaps()
}

func (t *gapTracker) dropShortGaps() {
	if t.Gaps = slices.DeleteFunc(t.Gaps, gap.isBelowThreshold); len(t.Gaps) > maxGapCount {
		shortest := slices.MinFunc(t.Gaps, func(a, b gap) int { return cmp.Compare(a.durationNs(), b.durationNs()) })
		t.Gaps = slices.DeleteFunc(t.Gaps, func(g gap) bool { return g == shortest })
	}
}

// listGaps returns the gaps between startNs and endNs, and whether the last of them has no sample after it.
func (t *gapTracker) listGaps(startNs, endNs int64) (gaps []gap, isLastOpen bool) {
	add := func(g gap) bool {
		if g.StartNs, g.EndNs = max(g.StartNs, startNs), min(g.EndNs, endNs); g.EndNs < g.StartNs || g.isBelowThreshold() {
			return false
		}
		gaps = append(gaps, g)
		return true
	}
	for _, g := range t.Gaps {
		add(g)
	}
	isLastOpen = add(gap{t.NewestNs, endNs, t.thresholdNs()})
	return gaps, isLastOpen
}
