package significance

import (
	"math"
	"math/bits"

	"gonum.org/v1/gonum/dsp/fourier"
)

const (
	// minCellCount is the fewest cells that a log must cover at a scale.
	minCellCount = 12
	// minIncrementCount is the fewest increments that two logs must have in common.
	minIncrementCount = 6
	// maxHoldRatio is how many times shorter than its median interval a scale
	// may be for a log that is recorded on change.
	maxHoldRatio = 32
	// minBandWidth is the resolution of a spectrum, in degrees of freedom. It is
	// therefore the effective sample size of the smoothest logs.
	minBandWidth = 8
)

// grid is consecutive cells of equal duration.
type grid struct {
	startNs, scaleNs int64
	cellCount        int
}

func newGrid(startNs, endNs, scaleNs int64) grid {
	return grid{startNs, scaleNs, int((endNs - startNs) / scaleNs)}
}

func (g grid) shiftBy(lagNs int64) grid {
	g.startNs += lagNs
	return g
}

// isHeldAt reports whether a scale is too short to interpolate the log's samples
// linearly. A log that is recorded on change is then held at each value.
func (l *preparedLog) isHeldAt(scaleNs int64) bool { return scaleNs < l.medianIntervalNs/10*7 }

func (l *preparedLog) supportsScale(scaleNs int64) bool {
	return l.samples.durationNs()/scaleNs >= minCellCount &&
		(!l.isHeldAt(scaleNs) || l.stepDurationNs > 0 && scaleNs >= l.medianIntervalNs/maxHoldRatio)
}

// computeCellMeans returns the time average of the interpolated log over each cell
// that it covers to at least three quarters, and the index of the first such cell.
func (l *preparedLog) computeCellMeans(g grid) (means []float64, firstCell int) {
	logStartNs, logEndNs := l.samples.startNs(), l.samples.EndNs()
	firstCell = int(max(0, (logStartNs-g.startNs+g.scaleNs*3/4)/g.scaleNs))
	endCell := min(g.cellCount, int((logEndNs-g.startNs+g.scaleNs/4)/g.scaleNs))
	if endCell <= firstCell {
		return nil, 0
	}
	means = make([]float64, endCell-firstCell)
	timeNs := max(logStartNs, g.startNs+int64(firstCell)*g.scaleNs)
	isHeld := l.isHeldAt(g.scaleNs)
	next := l.samples.indexAfter(timeNs)
	for cell := range means {
		integral, cellStartNs, cellEndNs := 0.0, timeNs, min(logEndNs, g.startNs+int64(firstCell+cell+1)*g.scaleNs)
		for timeNs < cellEndNs {
			from, to := l.samples[next-1], l.samples[next]
			if isHeld {
				from.TimeNs = max(from.TimeNs, to.TimeNs-min(l.stepDurationNs, g.scaleNs))
			}
			segmentEndNs, value := min(cellEndNs, from.TimeNs), from.Value
			if timeNs >= from.TimeNs {
				segmentEndNs = min(cellEndNs, to.TimeNs)
				midpoint := (float64(timeNs-from.TimeNs) + float64(segmentEndNs-from.TimeNs)) / 2
				value += (to.Value - from.Value) * midpoint / float64(to.TimeNs-from.TimeNs)
			}
			integral += value * float64(segmentEndNs-timeNs)
			if timeNs = segmentEndNs; timeNs == to.TimeNs {
				next++
			}
		}
		means[cell] = integral / float64(cellEndNs-cellStartNs)
	}
	return means, firstCell
}

// increments is a log on a grid.
type increments struct {
	log *preparedLog
	// values has the difference from each cell's mean to the next cell's, less
	// their average, scaled to unit norm.
	values []float32
	// The log covers values[start:end], and the other values are 0.
	start, end int
	// reliability is the correlation that the log's resolution leaves with the true signal.
	reliability float64
	// bandPowers has the share of the power in each frequency band, divided by the root of the band's width.
	bandPowers []float64
}

// computeIncrements fills values, which has g.cellCount-1 elements. It leaves
// them 0 if the log does not vary on the grid.
func (l *preparedLog) computeIncrements(g grid, values []float32) increments {
	clear(values)
	result := increments{log: l, values: values}
	means, firstCell := l.computeCellMeans(g)
	count := len(means) - 1
	if count < minIncrementCount {
		return result
	}
	average, squareSum := (means[count]-means[0])/float64(count), 0.0
	for i := range count {
		means[i] = means[i+1] - means[i] - average
		squareSum += means[i] * means[i]
	}
	if squareSum == 0 {
		return result
	}
	result.start, result.end = firstCell, firstCell+count
	factor := 1 / math.Sqrt(squareSum)
	for i, increment := range means[:count] {
		values[firstCell+i] = float32(increment * factor)
	}
	// An increment has the rounding variance resolution²/12 of two means.
	samplesPerCell := float64(g.scaleNs) * float64(len(l.samples)) / float64(l.samples.durationNs())
	roundingSquareSum := l.resolution * l.resolution / 6 * float64(count) * min(samplesPerCell, 1/samplesPerCell)
	result.reliability = math.Sqrt(squareSum / (squareSum + roundingSquareSum))
	return result
}

// spectrumAnalyzer computes increments.bandPowers for vectors of one length.
// It is not safe for concurrent use.
type spectrumAnalyzer struct {
	transform    *fourier.FFT
	padded       []float64
	coefficients []complex128
	bandOf       []int     // by coefficient index
	bandWidths   []float64 // in degrees of freedom
}

// newSpectrumAnalyzer divides the spectrum into bands whose width is half their lower frequency, and at least minBandWidth.
func newSpectrumAnalyzer(length int) *spectrumAnalyzer {
	size := 1 << bits.Len(uint(max(length, 4*minCellCount)))
	a := &spectrumAnalyzer{transform: fourier.NewFFT(size), padded: make([]float64, size), bandOf: make([]int, size/2+1)}
	for lower := 0; lower < length; {
		width := max(minBandWidth, lower/2)
		if length-lower < width*3/2 {
			width = length - lower
		}
		for index := (lower*size/2 + length - 1) / length; index <= min(size/2, (lower+width)*size/2/length); index++ {
			a.bandOf[index] = len(a.bandWidths)
		}
		a.bandWidths = append(a.bandWidths, float64(width))
		lower += width
	}
	return a
}

func (a *spectrumAnalyzer) computeBandPowers(values []float32) []float64 {
	for i, value := range values {
		a.padded[i] = float64(value)
	}
	a.coefficients = a.transform.Coefficients(a.coefficients, a.padded)
	powers, total := make([]float64, len(a.bandWidths)), math.SmallestNonzeroFloat64
	for index, coefficient := range a.coefficients {
		power := real(coefficient)*real(coefficient) + imag(coefficient)*imag(coefficient)
		powers[a.bandOf[index]] += power
		total += power
	}
	for band, width := range a.bandWidths {
		powers[band] = powers[band] / total / math.Sqrt(width)
	}
	return powers
}
