package significance

import (
	"math"
	"math/cmplx"
	"slices"

	"gonum.org/v1/gonum/dsp/fourier"
	"gonum.org/v1/gonum/floats"
)

// mode is a sinusoid or an exponential that accounts for most of a log's increments.
// It has only one or two parameters, so the modes of unrelated logs match far more
// often than their sample size suggests.
type mode struct {
	// rate is in radians per nanosecond. A negative rate is an exponential's decay constant.
	rate             float64
	cycleCount       float64 // within the log's duration; 0 for an exponential
	unexplainedShare float64 // of the increments' variance
	// pureCount is the number of logs, including this one, with a mode of comparable
	// unexplainedShare. similarCount is the number of those that have a similar frequency.
	pureCount, similarCount int
}

// subtractMode returns the residuals of the least-squares fit of a constant and a mode to values,
// and their share of the variance. angle is mode.rate times the time between two values.
func subtractMode(values []float32, angle float64) (residuals []float32, unexplainedShare float64) {
	count := len(values)
	var vectors [3][]float64 // the mode's two basis vectors, and then the values
	for i := range vectors {
		vectors[i] = make([]float64, count)
	}
	phasor, step := complex(1, 0), cmplx.Rect(1, angle)
	if angle <= 0 {
		step = complex(math.Exp(angle), 0)
	}
	for i, value := range values {
		vectors[0][i], vectors[1][i], vectors[2][i] = real(phasor), imag(phasor), float64(value)
		phasor *= step
	}
	if angle <= 0 { // the second basis vector is the growing exponential
		copy(vectors[1], vectors[0])
		slices.Reverse(vectors[1])
	}
	var totalSquareSum float64
	for i, vector := range vectors { // Gram-Schmidt
		floats.AddConst(-floats.Sum(vector)/float64(count), vector)
		totalSquareSum = floats.Dot(vector, vector)
		for _, basis := range vectors[:i] {
			floats.AddScaled(vector, -floats.Dot(vector, basis)/(floats.Dot(basis, basis)+math.SmallestNonzeroFloat64), basis)
		}
	}
	residuals = make([]float32, count)
	for i, residual := range vectors[2] {
		residuals[i] = float32(residual)
	}
	return residuals, floats.Dot(vectors[2], vectors[2]) / totalSquareSum
}

// fitModeAngle minimizes the unexplained share over an interval of angles, by golden-section search.
func fitModeAngle(values []float32, low, high float64) (angle, unexplainedShare float64) {
	computeShare := func(angle float64) float64 {
		_, share := subtractMode(values, angle)
		return share
	}
	angle = high - (high-low)/math.Phi
	unexplainedShare = computeShare(angle)
	for range 16 {
		probe := low + high - angle
		share := computeShare(probe)
		if share < unexplainedShare {
			angle, probe, unexplainedShare = probe, angle, share
		}
		if probe < angle {
			low = probe
		} else {
			high = probe
		}
	}
	return angle, unexplainedShare
}

// findPeakAngle returns the peak of the periodogram of values, which have unit norm,
// and about the share of the variance that a sinusoid at that angle has.
func findPeakAngle(values []float32) (angle, share float64) {
	padded := make([]float64, 2*(len(values)+1))
	for i, value := range values {
		padded[i] = float64(value)
	}
	for index, coefficient := range fourier.NewFFT(len(padded)).Coefficients(nil, padded) {
		if power := 2 * real(coefficient*cmplx.Conj(coefficient)) / float64(len(values)); power > share {
			angle, share = 2*math.Pi*float64(index)/float64(len(padded)), power
		}
	}
	return angle, share
}

// findMode returns the log's purest mode over several scales, or nil if it has none.
func (l *preparedLog) findMode() (best *mode) {
	const minCells, maxCells, minShare, maxChanceLogP = 16, 1024, 0.4, -7
	for cellCount := maxCells; cellCount >= minCells; cellCount /= 2 {
		if cellCount > 2*len(l.samples) {
			continue
		}
		g := grid{l.samples.startNs(), max(1, l.samples.durationNs()/int64(cellCount)), cellCount}
		values := l.computeIncrements(g, make([]float32, cellCount-1)).values
		peakAngle, peakShare := findPeakAngle(values)
		if peakShare < minShare {
			continue
		}
		cycleAngle := 2 * math.Pi / float64(cellCount) // of one cycle within the log's duration
		if best != nil && (best.cycleCount > float64(cellCount)/4 || math.Abs(peakAngle/cycleAngle-best.cycleCount) > 1.5) {
			break // this grid and all coarser ones do not resolve the oscillation
		}
		intervals := [][2]float64{{max(0, peakAngle-cycleAngle*0.75), peakAngle + cycleAngle*0.75}}
		if peakAngle < 1.5*cycleAngle {
			intervals = append(intervals, [2]float64{-4 * cycleAngle, 0})
		}
		for _, interval := range intervals {
			angle, share := fitModeAngle(values, interval[0], interval[1])
			if float64(cellCount-5)/2*math.Log(share) < maxChanceLogP && (best == nil || share < best.unexplainedShare) {
				best = &mode{rate: angle / float64(g.scaleNs), cycleCount: max(0, angle/cycleAngle), unexplainedShare: share}
			}
		}
	}
	return best
}

// countSimilarModes sets mode.pureCount and mode.similarCount.
func countSimilarModes(logs []*preparedLog) {
	const maxFrequencyRatio, maxImpurityRatio = 2, 10
	var modes []*mode
	for _, log := range logs {
		if log.mode != nil {
			modes = append(modes, log.mode)
		}
	}
	for _, m := range modes {
		for _, other := range modes {
			if other.unexplainedShare > maxImpurityRatio*max(m.unexplainedShare, minResidualShare) {
				continue
			}
			m.pureCount++
			if ratio := max(1, other.cycleCount) / max(1, m.cycleCount); max(ratio, 1/ratio) <= maxFrequencyRatio {
				m.similarCount++
			}
		}
	}
}

// minResidualShare is the share of the variance below which a residual may be an artifact of the fit.
const minResidualShare = 1e-4

// computeModeLogP returns the logarithm of the probability that any two logs with
// similar modes match as well as x and y, the increments that gave e. It is -Inf unless both logs have a mode.
func computeModeLogP(e estimate, x, y []float32) float64 {
	first, second := e.first.mode, e.second.mode
	if first == nil || second == nil {
		return math.Inf(-1)
	}
	// The frequencies must agree within the mismatch. So must the phases of oscillations, unless a lag absorbs them.
	logMismatch := math.Log(max(1-e.correlation*e.correlation, minUnexplainedShare)) / 2
	cycleCount := min(first.cycleCount, second.cycleCount)
	logP := logMismatch - math.Log(max(1, cycleCount))
	if e.lagNs == 0 && cycleCount >= 0.9 {
		logP += logMismatch
	}
	if math.Abs(max(0, first.rate)-max(0, second.rate))*float64(e.scaleNs)*float64(len(x)) > 2*math.Pi {
		logP = 0 // different frequencies, which can match only through aliasing
	}

	// Whatever else the logs have in common is independent evidence, less an allowance for the scales tried.
	const logScaleAllowance = 4
	x, y = x[1:len(x)-1], y[1:len(y)-1] // the outer cells may be partly covered, which distorts a mode
	xResiduals, xShare := subtractMode(x, first.rate*float64(e.scaleNs))
	yResiduals, yShare := subtractMode(y, second.rate*float64(e.scaleNs))
	if correlation, contributingShare := computeCorrelation(xResiduals, yResiduals); correlation*e.correlation > 0 && min(xShare, yShare) >= minResidualShare {
		logP += min(0, computeLogP(correlation, float64(len(x)-4)/2*contributingShare)+logScaleAllowance)
	}
	pairCount := max(2, first.pureCount, second.pureCount) * (max(2, first.similarCount, second.similarCount) - 1)
	return logP + math.Log(float64(pairCount)/2)
}
