package significance

import "math"

const (
	// lagStepsPerInterval is the lag's resolution, relative to the longer sampling interval.
	lagStepsPerInterval = 4
	// minLagEvidence is the logarithm of the factor by which a lag must lower the p-value of lag 0 to be reported.
	minLagEvidence = 5
	// maxRefinementCells bounds the time that one pair's refinement takes.
	maxRefinementCells = 4 * maxCellCount
)

// pairGrid is two logs on the part of their common time that a lag leaves.
type pairGrid struct {
	grid         grid
	first        increments
	second       *preparedLog
	secondValues []float32
	analyzer     *spectrumAnalyzer
}

// newPairGrid returns nil if the logs cannot be compared at this scale and lag.
func newPairGrid(first, second *preparedLog, scaleNs, lagNs int64) *pairGrid {
	g := newGrid(max(first.samples.startNs(), second.samples.startNs()-lagNs), min(first.samples.EndNs(), second.samples.EndNs()-lagNs), scaleNs)
	if g.cellCount <= minIncrementCount || g.cellCount > maxRefinementCells ||
		!first.supportsScale(scaleNs) || !second.supportsScale(scaleNs) || first.isHeldAt(scaleNs) && second.isHeldAt(scaleNs) {
		return nil
	}
	length := g.cellCount - 1
	p := &pairGrid{g, first.computeIncrements(g, make([]float32, length)), second, make([]float32, length), newSpectrumAnalyzer(length)}
	p.first.bandPowers = p.analyzer.computeBandPowers(p.first.values)
	return p
}

func (p *pairGrid) estimateAtLag(lagNs int64) estimate {
	second := p.second.computeIncrements(p.grid.shiftBy(lagNs), p.secondValues)
	second.bandPowers = p.analyzer.computeBandPowers(second.values)
	return estimatePair(&p.first, &second, p.grid.scaleNs, lagNs, 0)
}

// findPeakLag returns the lag within stepCount steps of centerNs at which sign times the correlation is largest.
func (p *pairGrid) findPeakLag(centerNs, stepNs, stepCount int64, sign float64) (peakLagNs int64) {
	peak := math.Inf(-1)
	for step := -stepCount; step <= stepCount; step++ {
		lagNs := centerNs + step*stepNs
		second := p.second.computeIncrements(p.grid.shiftBy(lagNs), p.secondValues)
		if correlation, _ := computeCorrelation(selectOverlap(&p.first, &second, 0)); sign*correlation > peak {
			peakLagNs, peak = lagNs, sign*correlation
		}
	}
	return peakLagNs
}

// refineEstimate shifts the second log's times to locate the lag between the
// screening's multiples of the scale, at that scale and at all shorter ones.
// It returns the most significant scale's estimate, on the pair's common time.
func refineEstimate(screened estimate, c correction) estimate {
	first, second, sign := screened.first, screened.second, math.Copysign(1, screened.correlation)
	best := estimate{logP: math.Inf(1)}
	var bestGrid *pairGrid
	lagNs := screened.lagNs
	for scaleNs := screened.scaleNs; scaleNs >= convertToScaleNs(minScaleExponent); scaleNs /= 2 {
		p := newPairGrid(first, second, scaleNs, lagNs)
		if p == nil {
			break
		}
		lagNs = p.findPeakLag(lagNs, scaleNs/2, 2, sign)
		if e := p.estimateAtLag(lagNs); e.logP < best.logP {
			best, bestGrid = e, p
		} else if e.logP > best.logP/4 {
			break // noise dominates this scale and all shorter ones
		}
	}
	if bestGrid == nil {
		return screened
	}

	lagNs = best.lagNs
	minStepNs := min(best.scaleNs, max(first.medianIntervalNs, second.medianIntervalNs)) / 10 * 7 / lagStepsPerInterval
	for stepNs := best.scaleNs / 4; stepNs >= max(minStepNs, best.scaleNs/64); stepNs /= 2 {
		lagNs = bestGrid.findPeakLag(lagNs, stepNs, 1, sign)
	}
	best = bestGrid.estimateAtLag(lagNs)
	if p := newPairGrid(first, second, best.scaleNs, 0); p != nil {
		if unlagged := p.estimateAtLag(0); sign*unlagged.correlation > 0 && unlagged.logP < best.logP+minLagEvidence {
			best = unlagged
		}
	}
	if best.degreesOfFreedom < 1 {
		return screened
	}
	// The refinement could have reached any lag, and its p-value is corrected for all of them.
	best.logP = min(screened.logP, best.correctLogP(c.lagged+math.Log(float64(bestGrid.grid.cellCount))))
	return best
}
