package significance_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/correlate/simulation"
)

var defaultQuery = significance.Query{Top: 10, With: kernel.AllStreams}

func searchLogs(t *testing.T, query significance.Query, logs ...significance.Series) []significance.Finding {
	t.Helper()
	findings, err := significance.Search(t.Context(), logs, query, 2)
	if err != nil {
		t.Fatal(err)
	}
	return findings
}

// requireOnlyPair checks that logs 0 and 1 are the only finding, and returns it.
func requireOnlyPair(t *testing.T, logs ...significance.Series) significance.Finding {
	t.Helper()
	findings := searchLogs(t, defaultQuery, logs...)
	if len(findings) != 1 || findings[0].First+findings[0].Second != 1 {
		t.Fatalf("got %+v, expected only the pair of logs 0 and 1", findings)
	}
	return findings[0]
}

func returnZero(float64) float64 { return 0 }

func delaySeries(series significance.Series, delay time.Duration) significance.Series {
	series = slices.Clone(series)
	for i := range series {
		series[i].TimeNs += int64(delay)
	}
	return series
}

func TestSimulatedRunsMeetTheTargets(t *testing.T) {
	const runCount, logCount, plantedCount = 20, 30, 5
	var foundCount, falseRunCount int
	for seed := range uint64(runCount) {
		g := simulation.NewGenerator(seed, time.Hour)
		if len(searchLogs(t, defaultQuery, g.DrawRun(logCount, 0)...)) > 0 {
			falseRunCount++
		}
		query := significance.Query{Top: plantedCount, With: kernel.AllStreams}
		foundCount += simulation.CountPlanted(searchLogs(t, query, g.DrawRun(logCount/2, plantedCount)...), plantedCount)
	}
	if foundCount < runCount*plantedCount*95/100 || falseRunCount > runCount*5/100 {
		t.Errorf("found %d of %d planted pairs; %d of %d unrelated runs had a finding", foundCount, runCount*plantedCount, falseRunCount, runCount)
	}
}

func TestRampsAndSparseLogsAreNotRanked(t *testing.T) {
	g := simulation.NewGenerator(1, time.Hour)
	times := g.DrawPoissonTimes(1)
	logs := []significance.Series{g.SampleSignal(returnZero, g.DrawPeriodicTimes(900), 1), nil}
	for _, ramp := range []simulation.Signal{
		math.Floor, math.Floor,
		func(seconds float64) float64 { return 0.1 * seconds },
		func(seconds float64) float64 { return 1e9 - 7*seconds },
		func(seconds float64) float64 { return float64(float32(1e4 + seconds/3)) },
		func(seconds float64) float64 { return math.Floor(seconds / 60) },
		func(seconds float64) float64 { return math.Floor(seconds / 60) },
	} {
		logs = append(logs, g.SampleSignal(ramp, times, 0), g.SampleSignal(ramp, g.DrawPeriodicTimes(1), 0))
	}
	if findings := searchLogs(t, defaultQuery, logs...); len(findings) > 0 {
		t.Errorf("got %+v, expected no finding", findings)
	}
}

func TestDelayedCopyIsFoundWithItsLag(t *testing.T) {
	for _, test := range []struct {
		duration, interval, lag time.Duration
	}{
		{time.Hour, time.Second, 3 * time.Second},
		{time.Minute, time.Second, 3 * time.Second},
		{time.Hour, time.Second, 0},
		{time.Hour, time.Second, 37 * time.Second},
		{time.Hour, 10 * time.Second, 50 * time.Second},
		{time.Second, time.Millisecond, 5 * time.Millisecond},
	} {
		g := simulation.NewGenerator(2, test.duration)
		noise := g.SampleSignal(returnZero, g.DrawPeriodicTimes(test.interval.Seconds()), 1)
		walk := slices.Clone(noise)
		for i := 1; i < len(walk); i++ {
			walk[i].Value += walk[i-1].Value
		}
		for _, original := range []significance.Series{noise, walk} {
			f := requireOnlyPair(t, delaySeries(original, test.lag), original)
			if (f.Lag-test.lag).Abs() > test.interval/4 || f.Correlation < 0.9 || (f.First == 1) != (test.lag > 0) {
				t.Errorf("%+v: got %+v", test, f)
			}
		}
	}
}

func TestSlowDriftIsFoundBeneathNoise(t *testing.T) {
	g := simulation.NewGenerator(3, time.Hour)
	walk := g.DrawProcess(math.Inf(1))
	for name, drift := range map[string]simulation.Signal{
		"random walk":  func(seconds float64) float64 { return walk(seconds) / 25 },
		"one cycle":    func(seconds float64) float64 { return math.Sin(seconds * 2 * math.Pi / 3600) },
		"three cycles": func(seconds float64) float64 { return math.Sin(seconds * 2 * math.Pi / 1200) },
		"oscillation":  func(seconds float64) float64 { return math.Sin(seconds * 2 * math.Pi / 200) },
	} {
		t.Run(name, func(t *testing.T) {
			// The noise gives a Pearson correlation of about -0.994.
			monitor := g.SampleSignal(func(seconds float64) float64 { return 1e4 - 2500*drift(seconds) }, g.DrawPeriodicTimes(1), 100)
			temperature := g.SampleSignal(drift, g.DrawPeriodicTimes(2), 0.06)
			if name == "three cycles" {
				temperature = temperature[150:] // starts 5 minutes after the other logs
			}
			f := requireOnlyPair(t, append([]significance.Series{monitor, temperature}, g.DrawRun(40, 0)...)...)
			if f.Correlation > -0.7 || f.Scale < 4*time.Second || f.Lag != 0 {
				t.Errorf("got %+v", f)
			}
		})
	}
}

func TestMotorRecordedOnChangeIsMatchedWithItsEffect(t *testing.T) {
	g := simulation.NewGenerator(4, time.Hour)
	moves := g.DrawPoissonTimes(100)
	position := g.DrawSteps(moves)
	logs := []significance.Series{g.SampleSignal(position, moves, 0), g.SampleSignal(position, g.DrawPeriodicTimes(1), 1)}
	if f := requireOnlyPair(t, append(logs, g.DrawRun(50, 0)...)...); f.Correlation < 0.8 {
		t.Errorf("got %+v", f)
	}
}

func TestOutliersDoNotHideARelation(t *testing.T) {
	for name, corrupt := range map[string]func(significance.Series){
		"old initial value": func(s significance.Series) { s[0].TimeNs -= int64(30 * 24 * time.Hour) },
		"unset clock":       func(s significance.Series) { copy(s, delaySeries(s[:100], -simulation.StartNs)) },
		"error values": func(s significance.Series) {
			for i := 50; i < len(s); i += 70 {
				s[i].Value = -1e30
			}
		},
		"counter reset": func(s significance.Series) {
			for i := range s[:300] {
				s[i].Value += 1e6
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := simulation.NewGenerator(5, 10*time.Minute)
			walk := g.DrawProcess(math.Inf(1))
			first, second := g.SampleSignal(walk, g.DrawPeriodicTimes(1), 0.1), g.SampleSignal(walk, g.DrawPeriodicTimes(1), 0.1)
			corrupt(first)
			if f := requireOnlyPair(t, first, second); f.Correlation < 0.8 || f.FirstSamples != 600 {
				t.Errorf("got %+v", f)
			}
		})
	}
}

func TestStandardErrorMatchesTheScatterOfEstimates(t *testing.T) {
	const runCount = 60
	var sum, squareSum, meanError float64
	for seed := range uint64(runCount) {
		g := simulation.NewGenerator(seed, 10*time.Minute)
		times, common, ownSignal := g.DrawPeriodicTimes(1), g.DrawProcess(math.Inf(1)), g.DrawProcess(math.Inf(1))
		mixture := func(seconds float64) float64 { return 0.6*common(seconds) + 0.8*ownSignal(seconds) }
		f := requireOnlyPair(t, g.SampleSignal(common, times, 0), g.SampleSignal(mixture, times, 0))
		sum, squareSum, meanError = sum+f.Correlation, squareSum+f.Correlation*f.Correlation, meanError+f.StandardError/runCount
	}
	mean := sum / runCount
	if scatter := math.Sqrt(squareSum/runCount - mean*mean); math.Abs(mean-0.6) > 0.02 || math.Abs(scatter/meanError-1) > 0.3 {
		t.Errorf("mean %.3f, scatter %.3f, standard error %.3f; expected a mean of 0.6 and equal errors", mean, scatter, meanError)
	}
}

func TestQuerySelectsThePairs(t *testing.T) {
	g := simulation.NewGenerator(6, 10*time.Minute)
	walk := g.DrawProcess(math.Inf(1))
	var logs []significance.Series
	for _, interval := range []float64{1, 1, 1, 4} {
		logs = append(logs, g.SampleSignal(walk, g.DrawPeriodicTimes(interval), 0.1))
	}
	logs[2] = delaySeries(logs[2], 5*time.Second)
	for expectedCount, query := range map[int]significance.Query{
		6: defaultQuery,
		1: {Top: 1, With: kernel.AllStreams},
		3: {Top: 10, With: kernel.AllStreams, MinSamples: 200},
		2: {Top: 10, With: 2, MinSamples: 200},
		0: {Top: 10, With: 7},
	} {
		findings := searchLogs(t, query, logs...)
		if len(findings) != expectedCount {
			t.Errorf("%+v: got %+v, expected %d findings", query, findings, expectedCount)
		}
		for rank, f := range findings {
			if query.With == 2 && (f.First != 2 || f.Lag > -4*time.Second) || rank > 0 && f.Sigma > findings[rank-1].Sigma {
				t.Errorf("%+v: rank %d is %+v", query, rank, f)
			}
		}
	}
}

func TestSearchStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := significance.Search(ctx, simulation.NewGenerator(7, time.Minute).DrawRun(2, 1), defaultQuery, 1); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected context.Canceled", err)
	}
}

func TestWindowSelectsTheSamplesOfAKernel(t *testing.T) {
	w := significance.NewWindow(10)
	w.Add([]kernel.Tick{{Stream: 1, TimeNs: 25, Value: 1}, {Stream: 1, TimeNs: 12}, {Stream: 1, TimeNs: 14, Value: 2}, {Stream: 1, TimeNs: 13, Value: math.NaN()}})
	w.MoveTo(20)
	w.Add([]kernel.Tick{{Stream: 1, TimeNs: 20}, {Stream: 1, TimeNs: 22, Value: 3}, {Stream: 1, TimeNs: 21, Value: 4}, {Stream: 1, TimeNs: 22, Value: 5}})
	w.MoveTo(22)
	expected := significance.Series{{TimeNs: 14, Value: 2}, {TimeNs: 21, Value: 4}, {TimeNs: 22, Value: 5}}
	if snapshot := w.Snapshot(); len(snapshot) != 2 || len(snapshot[0]) != 0 || !slices.Equal(snapshot[1], expected) {
		t.Errorf("got %v, expected %v in stream 1", snapshot, expected)
	}
}

func TestOneCoincidentPulseIsNotSignificant(t *testing.T) {
	for _, interval := range []float64{0.1, 4} {
		g := simulation.NewGenerator(8, time.Minute)
		times := g.DrawPeriodicTimes(interval)
		pulse := func(seconds float64) float64 {
			if math.Abs(seconds-30) < 4 {
				return -999
			}
			return 0
		}
		if findings := searchLogs(t, defaultQuery, g.SampleSignal(pulse, times, 0.01), g.SampleSignal(pulse, times, 0.01)); len(findings) > 0 {
			t.Errorf("interval %v s: got %+v, expected no finding", interval, findings)
		}
	}
}

func TestUnrelatedDriftsAndOscillationsAreNotSignificant(t *testing.T) {
	const runCount, logCount = 6, 15
	var falseFindings []significance.Finding
	for seed := range uint64(runCount) {
		g := simulation.NewGenerator(seed, time.Hour)
		var logs []significance.Series
		for range logCount {
			logs = append(logs, g.SampleSignal(g.DrawMode(), g.DrawPeriodicTimes(2+3*g.Float64()), 0.005+0.05*g.Float64()))
		}
		falseFindings = append(falseFindings, searchLogs(t, defaultQuery, logs...)...)
	}
	if len(falseFindings) > 0 {
		t.Errorf("got %+v, expected no finding", falseFindings)
	}
}

func TestSharedSmoothDriftIsFoundAmongOtherDrifts(t *testing.T) {
	g := simulation.NewGenerator(9, time.Hour)
	drift := g.DrawSmoothDrift()
	logs := []significance.Series{g.SampleSignal(drift, g.DrawPeriodicTimes(1), 10), g.SampleSignal(drift, g.DrawPeriodicTimes(2), 10)}
	for range 15 {
		logs = append(logs, g.SampleSignal(g.DrawSmoothDrift(), g.DrawPeriodicTimes(2), 10), g.SampleSignal(g.DrawMode(), g.DrawPeriodicTimes(2), 0.01))
	}
	requireOnlyPair(t, logs...)
}

// Half of the logs are shifted and scaled copies, so that extreme inputs reach the refinement and the traces.
func TestExtremeTimesAndValuesGiveFiniteFindings(t *testing.T) {
	findingCount := 0
	for seed := range uint64(150) {
		g := simulation.NewGenerator(seed, time.Minute)
		var logs []significance.Series
		for range 3 {
			intervalNs := []int64{1, 1000, 1e9, 1e14, 4e16}[g.IntN(5)]
			timeNs := []int64{-kernel.MaxTimeNs, 0, kernel.MaxTimeNs - 110*intervalNs}[g.IntN(3)]
			magnitude := []float64{1e-310, 1e-160, 1, 1e98}[g.IntN(4)]
			isIrregular := g.IntN(2) == 0
			var original significance.Series
			for range g.IntN(100) {
				if timeNs += intervalNs; isIrregular && g.IntN(2) == 0 {
					continue
				}
				original = append(original, significance.Sample{TimeNs: timeNs, Value: magnitude * g.NormFloat64()})
			}
			logs = append(logs, original, delaySeries(original, time.Duration(g.Int64N(3)*intervalNs)))
		}
		for _, f := range searchLogs(t, defaultQuery, logs...) {
			findingCount++
			traces := significance.ComputeTraces(logs, f)
			if sum := f.Correlation + f.StandardError + f.Sigma; math.IsNaN(sum) || math.IsInf(sum, 0) || len(traces[0].Means) == 0 {
				t.Errorf("seed %d: got %+v, with %d means", seed, f, len(traces[0].Means))
			}
		}
	}
	if findingCount == 0 {
		t.Error("no input reached the refinement")
	}
}
