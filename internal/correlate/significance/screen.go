package significance

// #cgo CFLAGS: -std=gnu2x -O3
// #cgo noescape nx_find_column
// #cgo nocallback nx_find_column
// #include "products.h"
import "C"

import (
	"cmp"
	"context"
	"math"
	"slices"

	"nxwriter/internal/correlate/parallel"
)

const (
	panelWidth  = int(C.NX_PANEL_WIDTH)
	maxLagCells = int(C.NX_MAX_LAG)
)

// shortlist keeps the best estimate of each of the most significant pairs.
type shortlist struct {
	capacity  int
	maxLogP   float64 // an estimate above it cannot enter
	estimates []estimate
}

func (s *shortlist) addEstimate(e estimate) {
	if e.logP <= s.maxLogP {
		if s.estimates = append(s.estimates, e); len(s.estimates) >= 2*s.capacity {
			s.sortAndTruncate()
		}
	}
}

func (s *shortlist) sortAndTruncate() {
	slices.SortFunc(s.estimates, compareEstimates)
	seen := map[[2]int]bool{}
	s.estimates = slices.DeleteFunc(s.estimates, func(e estimate) bool {
		pair := [2]int{min(e.first.stream, e.second.stream), max(e.first.stream, e.second.stream)}
		isDuplicate := seen[pair]
		seen[pair] = true
		return isDuplicate
	})
	if len(s.estimates) >= s.capacity {
		s.estimates = s.estimates[:s.capacity]
		s.maxLogP = s.estimates[s.capacity-1].logP
	}
}

func compareEstimates(a, b estimate) int {
	return cmp.Or(cmp.Compare(a.logP, b.logP), a.first.stream-b.first.stream, a.second.stream-b.second.stream, cmp.Compare(a.scaleNs, b.scaleNs))
}

// screener runs one pass.
type screener struct {
	pass
	correction correction
	length     int       // of each log's increments
	columns    []float32 // the increments of all logs, in the layout of nx_find_column
	increments []increments
}

// screenPass adds the pass's significant pairs, with corrected p-values, to the
// shortlists. It runs one goroutine for each shortlist.
func screenPass(ctx context.Context, p pass, c correction, shortlists []shortlist) {
	s := screener{pass: p, correction: c, length: p.grid.cellCount - 1, increments: make([]increments, len(p.logs))}
	stride := s.length + 2*maxLagCells
	s.columns = make([]float32, stride*len(p.logs))
	analyzers := make([]*spectrumAnalyzer, len(shortlists))
	parallel.ForEach(len(shortlists), len(p.logs), func(worker, index int) {
		if analyzers[worker] == nil {
			analyzers[worker] = newSpectrumAnalyzer(s.length)
		}
		values := s.columns[index*stride+maxLagCells:][:s.length]
		s.increments[index] = p.logs[index].computeIncrements(p.grid, values)
		s.increments[index].bandPowers = analyzers[worker].computeBandPowers(values)
	})
	parallel.ForEach(len(shortlists), (p.rowCount+panelWidth-1)/panelWidth, func(worker, index int) {
		if ctx.Err() == nil {
			s.screenPanel(index*panelWidth, &shortlists[worker])
		}
	})
}

// screenPanel compares up to panelWidth logs, from firstRow on, with all logs after them.
func (s *screener) screenPanel(firstRow int, best *shortlist) {
	rows := s.increments[firstRow:min(firstRow+panelWidth, s.rowCount)]
	panel := make([]float32, panelWidth*s.length)
	for lane, row := range rows {
		for cell, value := range row.values {
			panel[cell*panelWidth+lane] = value
		}
	}
	threshold := findCriticalCorrelation(best.maxLogP-s.correction.unlagged, float64(s.length-2)) * s.minProductRatio()
	var products [2*maxLagCells + 1][panelWidth]float32
	for column := firstRow + 1; ; column++ {
		column = int(C.nx_find_column((*C.float)(&panel[0]), (*C.float)(&s.columns[0]), C.size_t(s.length),
			C.size_t(column), C.size_t(len(s.logs)), C.float(threshold), (*C.float)(&products[0][0])))
		if column == len(s.logs) {
			return
		}
		for lane := range min(len(rows), column-firstRow) {
			peakLag, peak := 0, 0.0
			for lag := -s.maxLag(); lag <= s.maxLag(); lag++ {
				if magnitude := math.Abs(float64(products[maxLagCells+lag][lane])); lag != 0 && magnitude > peak {
					peakLag, peak = lag, magnitude
				}
			}
			if unlagged := math.Abs(float64(products[maxLagCells][lane])); unlagged >= threshold {
				s.testCandidate(&rows[lane], &s.increments[column], 0, unlagged, best)
			}
			if peak >= threshold {
				s.testCandidate(&rows[lane], &s.increments[column], peakLag, peak, best)
			}
		}
	}
}

// minProductRatio is the smallest ratio of a pair's dot product to its correlation
// that the pass allows for. The ratio is below 1 if the logs' durations differ,
// which matters on a short grid, where only a correlation near 1 is significant.
func (s *screener) minProductRatio() float64 {
	if s.grid.cellCount <= guaranteedCellCount {
		return 0.75
	}
	return 1
}

// testCandidate runs the full test unless a cheap lower bound on its p-value already excludes the pair.
func (s *screener) testCandidate(first, second *increments, lag int, magnitude float64, best *shortlist) {
	const roundingMargin = 1.0001 // of the float32 sum
	logFactor := s.correction.forLag(lag)
	upperBound := min(1, magnitude*roundingMargin/s.minProductRatio()) * first.reliability * second.reliability
	if computeLogP(upperBound, computeSpectralSampleSize(first, second)-2)+logFactor <= best.maxLogP {
		e := estimatePair(first, second, s.grid.scaleNs, int64(lag)*s.grid.scaleNs, lag)
		e.logP = e.correctLogP(logFactor)
		best.addEstimate(e)
	}
}
