package source

import (
	"slices"
	"testing"

	"nxwriter/internal/protocol/report"
)

// deliverPulses delivers a pulse at every stepNs from firstNs up to endNs, each delayNs late.
func (f *fixture) deliverPulses(firstNs, endNs, stepNs, delayNs int64) {
	for offsetNs := firstNs; offsetNs < endNs; offsetNs += stepNs {
		f.deliverRecord(offsetNs+delayNs, encodePulses(f.nextOffset, 1, offsetNs))
	}
}

func TestExpectedCompleteNs(t *testing.T) {
	const deadlineNs = lengthNs + 10*second
	for name, test := range map[string]struct {
		produce func(*fixture)
		isLate  bool
	}{
		"on time":                 {func(f *fixture) { f.deliverPulses(0, lengthNs, second, second/10) }, false},
		"steadily behind":         {func(f *fixture) { f.deliverPulses(0, lengthNs-10*second, second, 20*second) }, true},
		"behind, past the stop":   {func(f *fixture) { f.deliverPulses(0, lengthNs+2*second, second, 20*second) }, false},
		"behind, and then silent": {func(f *fixture) { f.deliverPulses(0, 50*second, second, 20*second) }, false},
		"one old sample":          {func(f *fixture) { f.deliverPulses(0, 1, second, deadlineNs) }, false},
		"years behind":            {func(f *fixture) { f.deliverPulses(-9000*day, -9000*day+deadlineNs, second, 9000*day) }, false},
		"behind on one partition": {func(f *fixture) {
			f.deliverPulses(0, deadlineNs, second, 0)
			f.partition = 1
			f.deliverPulses(1, lengthNs-10*second, second, 20*second)
		}, true},
		"behind after an outlier": {func(f *fixture) {
			f.deliverRecord(0, encodePulses(-1, 1, day))
			f.deliverPulses(0, lengthNs-10*second, second, 20*second)
		}, true},
	} {
		f := newFixture(t, "ev44")
		test.produce(f)
		if f.restoreFromCheckpoint(); (f.router.ExpectedCompleteNs(stopNs) > startNs+deadlineNs) != test.isLate {
			t.Errorf("%s: complete %d ns after the stop", name, f.router.ExpectedCompleteNs(stopNs)-stopNs)
		}
	}
}

func TestGaps(t *testing.T) {
	const periodNs = second / 10
	toGap := func(startSecond, endSecond float64) report.Gap {
		return report.Gap{Start: startNs/1e6 + int64(1000*startSecond), End: startNs/1e6 + int64(1000*endSecond)}
	}
	for name, test := range map[string]struct {
		ranges   [][3]int64 // the first second, the end second and the period
		expected []report.Gap
	}{
		"none":                      {[][3]int64{{-5, 105, periodNs}}, nil},
		"a pause under 5 s":         {[][3]int64{{0, 10, periodNs}, {14, 100, periodNs}}, nil},
		"a pause under 20 periods":  {[][3]int64{{0, 10, second}, {25, 100, second}}, nil},
		"in the middle":             {[][3]int64{{0, 11, second}, {40, 100, second}}, []report.Gap{toGap(10, 40)}},
		"across the start":          {[][3]int64{{-10, -2, periodNs}, {30, 100, periodNs}}, []report.Gap{toGap(0, 30)}},
		"until the stop":            {[][3]int64{{0, 11, second}, {120, 130, second}}, []report.Gap{toGap(10, 100)}},
		"a late start":              {[][3]int64{{50, 100, periodNs}}, nil},
		"no regular rate":           {[][3]int64{{0, 2, second}, {50, 52, second}}, nil},
		"filled by a late delivery": {[][3]int64{{0, 11, second}, {40, 100, second}, {11, 40, second}}, nil},
		"partly filled":             {[][3]int64{{0, 11, second}, {70, 100, second}, {11, 31, second}}, []report.Gap{toGap(30, 70)}},
	} {
		f := newFixture(t, "ev44")
		for _, r := range test.ranges {
			f.deliverPulses(r[0]*second, r[1]*second, r[2], 0)
			f.restoreFromCheckpoint()
		}
		summary := f.finishJob()
		if stream := summary.Streams[0]; !slices.Equal(stream.Gaps, test.expected) || stream.Stalled || containsText(summary.Warnings, "gaps") != (test.expected != nil) {
			t.Errorf("%s: got %+v; expected the gaps %v", name, summary, test.expected)
		}
	}
}

func TestStreamIsStalledDuringOpenGap(t *testing.T) {
	const delayNs = 20 * second
	f := newFixture(t, "ev44")
	f.deliverPulses(0, 10*second, second/14, delayNs)
	if status := f.getStatus(delayNs + 14*second); status.Stalled {
		t.Errorf("4 s after its last pulse: %+v", status)
	}
	if status := f.getStatus(delayNs + 16*second); !status.Stalled || len(status.Gaps) != 1 {
		t.Errorf("6 s after its last pulse: %+v", status)
	}
	f.deliverPulses(30*second, 31*second, second/14, delayNs)
	if status := f.getStatus(delayNs + 31*second); status.Stalled || len(status.Gaps) != 1 {
		t.Errorf("after it resumed: %+v", status)
	}
}

func TestMaxSilenceNeedsNoRegularRate(t *testing.T) {
	for middleNs, isFailure := range map[int64]bool{50 * second: false, 71 * second: true, 29 * second: true} {
		f := newFixture(t, "f144", `"max_silence":"60s"`)
		for _, offsetNs := range []int64{-day, 10 * second, middleNs, 90 * second} {
			f.deliverRecord(offsetNs, encodeLog(offsetNs, 1))
		}
		if failures := f.finishJob().Failures; containsText(failures, "max_silence=1m0s") != isFailure {
			t.Errorf("with a sample at %d ns: %q", middleNs, failures)
		}
	}
}
