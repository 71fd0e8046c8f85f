package significance

import "math"

// minUnexplainedShare is the smallest 1 - correlation² that float32 increments resolve.
const minUnexplainedShare = 1e-6

// estimate is the correlation of two logs' increments at one scale and lag.
type estimate struct {
	first, second    *preparedLog
	scaleNs, lagNs   int64
	correlation      float64
	degreesOfFreedom float64
	logP             float64 // the natural logarithm of the two-sided p-value
	modeLogP         float64 // a lower bound on logP after its correction for the number of tests
}

// computeSpectralSampleSize is Bartlett's effective sample size, in the frequency
// domain: the inverse variance of the correlation of independent logs with these spectra.
func computeSpectralSampleSize(first, second *increments) float64 {
	variance := 0.0
	for band, power := range first.bandPowers {
		variance += power * second.bandPowers[band]
	}
	return min(float64(len(first.values)), 1/variance)
}

// selectOverlap returns the increments that both logs cover, with second's taken lag cells later.
func selectOverlap(first, second *increments, lag int) (x, y []float32) {
	start, end := max(first.start, second.start-lag), min(first.end, second.end-lag)
	if end-start < minIncrementCount {
		return nil, nil
	}
	return first.values[start:end], second.values[start+lag : end+lag]
}

// computeCorrelation returns Pearson's correlation, and the share of the elements
// that effectively contribute to it. Both are 0 if x or y is constant.
func computeCorrelation(x, y []float32) (correlation, contributingShare float64) {
	// The values have unit norm. Below minSquareSum, what remains of them is float32 rounding.
	const minSquareSum = 1e-8
	count := float64(len(x))
	var meanX, meanY, squareSumX, squareSumY, productSum, productSquareSum float64
	for i := range x {
		meanX, meanY = meanX+float64(x[i]), meanY+float64(y[i])
	}
	meanX, meanY = meanX/count, meanY/count
	for i := range x {
		dx, dy := float64(x[i])-meanX, float64(y[i])-meanY
		squareSumX, squareSumY = squareSumX+dx*dx, squareSumY+dy*dy
		productSum, productSquareSum = productSum+dx*dy, productSquareSum+dx*dy*dx*dy
	}
	if min(squareSumX, squareSumY) < minSquareSum {
		return 0, 0
	}
	correlation = max(-1, min(productSum/math.Sqrt(squareSumX*squareSumY), 1))
	// The sum of the squared products is larger than that of normal variables if a few elements dominate.
	normalSquareSum := (1 + 2*correlation*correlation) * squareSumX * squareSumY / count
	return correlation, min(1, normalSquareSum/productSquareSum)
}

// estimatePair tests first against second, lagCells later, for the null hypothesis
// of independence. lagNs is the sum of lagCells and any shift of second's grid.
func estimatePair(first, second *increments, scaleNs, lagNs int64, lagCells int) estimate {
	x, y := selectOverlap(first, second, lagCells)
	correlation, contributingShare := computeCorrelation(x, y)
	cellCount := float64(len(x))
	degreesOfFreedom := computeSpectralSampleSize(first, second)*cellCount/float64(len(first.values))*contributingShare - 2
	logP := computeLogP(correlation*first.reliability*second.reliability, degreesOfFreedom)

	// Logs of few events match by chance at least as often as the events fall into the same cells.
	if eventCount := min(first.log.eventCount, second.log.eventCount); logP < 0 && !math.IsInf(eventCount, 1) {
		logP = max(logP, logGamma(eventCount+1)+logGamma(cellCount)-logGamma(cellCount+eventCount))
	}
	e := estimate{first.log, second.log, scaleNs, lagNs, correlation, degreesOfFreedom, logP, 0}
	if logP < 0 {
		e.modeLogP = computeModeLogP(e, x, y)
	}
	return e
}

// correctLogP returns logP for a test that is one of exp(logTestCount).
func (e estimate) correctLogP(logTestCount float64) float64 {
	return max(e.logP+logTestCount, e.modeLogP)
}

// computeLogP bounds the tail of Student's t test for a correlation from above.
// It works in logarithms because the p-values of strong relations underflow.
func computeLogP(correlation, degreesOfFreedom float64) float64 {
	if degreesOfFreedom < 1 || correlation == 0 {
		return 0
	}
	half := degreesOfFreedom / 2
	logNormalizer := logGamma(half+1) + logGamma(0.5) - logGamma(half+0.5)
	return min(0, half*math.Log(max(1-correlation*correlation, minUnexplainedShare))-math.Log(math.Abs(correlation))-logNormalizer)
}

// findCriticalCorrelation returns a magnitude below which computeLogP exceeds logP.
func findCriticalCorrelation(logP, degreesOfFreedom float64) float64 {
	low, high := 0.0, 1.0
	for range 14 {
		if middle := (low + high) / 2; computeLogP(middle, degreesOfFreedom) > logP {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

// convertToSigma returns the deviation of a normal variable that has this two-sided p-value.
func convertToSigma(logP float64) float64 {
	if logP > -30 {
		return math.Sqrt2 * math.Erfcinv(math.Exp(logP))
	}
	sigma := math.Sqrt(-2 * logP)
	for range 3 {
		sigma = math.Sqrt(-2*logP - math.Log(math.Pi/2*sigma*sigma))
	}
	return sigma
}

func logGamma(x float64) float64 {
	value, _ := math.Lgamma(x)
	return value
}
