// Package significance finds the pairs of logs whose relation is statistically
// significant, with its time scale and lag. It does no I/O.
//
// Each log loses its outliers and linear trend. At each time scale, it is then
// pre-averaged over cells of that duration, and the increments of the means are
// correlated at several lags. This is a Hayashi-Yoshida sum in which each product
// of two increments is weighted by their overlap. The standard error allows for
// autocorrelation and for heavy tails, and the p-value for the number of tests.
package significance

import (
	"context"
	"math"
	"slices"
	"time"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/parallel"
)

// FalsePositiveRate is the intended maximum probability of any finding among unrelated logs.
const FalsePositiveRate = 0.01

// minShortlistCapacity keeps the first findings independent of a small Query.Top.
const minShortlistCapacity = 32

// Query selects the pairs to test.
type Query struct {
	Top        int // the maximum number of findings
	MinSamples int // logs with fewer samples are not tested
	With       int // the stream that every pair must include, or kernel.AllStreams
}

// Finding is a significant relation between two logs. First is Query.With, or
// else the log that leads, or else the lower stream index.
type Finding struct {
	kernel.Pair // Correlation is that of the increments at Scale and Lag

	StandardError float64       // of Correlation
	Scale         time.Duration // over which the logs were averaged
	Lag           time.Duration // by which Second follows First
	// Sigma is the p-value, corrected for all tests of the search, in standard deviations of a normal distribution.
	Sigma float64
}

// Search returns the significant pairs in order of decreasing Sigma. The index
// of a series is its stream index. It runs workerCount goroutines, and fails only if ctx ends.
func Search(ctx context.Context, series []Series, query Query, workerCount int) ([]Finding, error) {
	logs := make([]*preparedLog, len(series))
	parallel.ForEach(workerCount, len(series), func(_, stream int) {
		if len(series[stream]) >= query.MinSamples && ctx.Err() == nil {
			if logs[stream] = prepareLog(stream, series[stream]); logs[stream] != nil {
				logs[stream].mode = logs[stream].findMode()
			}
		}
	})
	var with *preparedLog
	if query.With != kernel.AllStreams {
		if query.With >= len(logs) || logs[query.With] == nil {
			return nil, ctx.Err()
		}
		with = logs[query.With]
	}
	logs = slices.DeleteFunc(logs, func(l *preparedLog) bool { return l == nil })
	countSimilarModes(logs)
	passes := planPasses(logs, with)
	c := newCorrection(passes)

	merged := shortlist{capacity: max(query.Top, minShortlistCapacity), maxLogP: math.Log(FalsePositiveRate)}
	shortlists := slices.Repeat([]shortlist{merged}, workerCount)
	for _, p := range passes {
		if screenPass(ctx, p, c, shortlists); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	for _, s := range shortlists {
		merged.estimates = append(merged.estimates, s.estimates...)
	}
	merged.sortAndTruncate()

	estimates := merged.estimates
	parallel.ForEach(workerCount, len(estimates), func(_, index int) {
		if ctx.Err() == nil {
			estimates[index] = refineEstimate(estimates[index], c)
		}
	})
	slices.SortFunc(estimates, compareEstimates)
	var findings []Finding
	for _, e := range estimates[:min(len(estimates), query.Top)] {
		if with == nil && (e.lagNs < 0 || e.lagNs == 0 && e.first.stream > e.second.stream) {
			e.first, e.second, e.lagNs = e.second, e.first, -e.lagNs
		}
		findings = append(findings, newFinding(e))
	}
	return findings, ctx.Err()
}

func newFinding(e estimate) Finding {
	return Finding{
		Pair: kernel.Pair{
			First: e.first.stream, Second: e.second.stream, Correlation: e.correlation,
			FirstSamples: e.first.sampleCount, SecondSamples: e.second.sampleCount,
		},
		StandardError: (1 - e.correlation*e.correlation) / math.Sqrt(e.degreesOfFreedom),
		Scale:         time.Duration(e.scaleNs), Lag: time.Duration(e.lagNs), Sigma: convertToSigma(e.logP),
	}
}

// Trace is a log as Search compared it: without outliers and linear trend.
type Trace struct {
	Samples Series
	Means   Series // over cells of the finding's scale, each dated at its centre
}

// ComputeTraces returns the two logs of a finding on their common time, with the second moved back by the lag.
func ComputeTraces(series []Series, finding Finding) (traces [2]Trace) {
	first, second := prepareLog(finding.First, series[finding.First]), prepareLog(finding.Second, series[finding.Second])
	for i := range second.samples {
		second.samples[i].TimeNs -= int64(finding.Lag)
	}
	startNs, endNs := max(first.samples.startNs(), second.samples.startNs()), min(first.samples.EndNs(), second.samples.EndNs())
	g := newGrid(startNs, endNs, int64(finding.Scale))
	for i, log := range []*preparedLog{first, second} {
		traces[i].Samples = log.samples[log.samples.indexAfter(startNs-1):log.samples.indexAfter(max(startNs, endNs))]
		means, firstCell := log.computeCellMeans(g)
		for cell, mean := range means {
			traces[i].Means = append(traces[i].Means, Sample{startNs + int64(firstCell+cell)*g.scaleNs + g.scaleNs/2, mean})
		}
	}
	return traces
}
