package significance

import (
	"math"
	"slices"
)

const (
	// minSampleCount is the fewest samples of a log that can be part of a finding.
	minSampleCount = 10

	// spikeRatio is how many times a spike exceeds the 90th percentile of a log's increments.
	spikeRatio = 10
	// Each of the maxRemovedSteps largest increments is removed if it exceeds stepRatio times the next largest.
	maxRemovedSteps, stepRatio = 2, 3
	// roundingError is the relative size below which a difference of two values is float64 rounding.
	roundingError = 4e-15
)

// preparedLog is a log without outliers and linear trend, and the properties of its sampling.
type preparedLog struct {
	stream      int
	sampleCount int    // before outliers were removed
	samples     Series // the residuals from the trend

	medianIntervalNs int64
	// stepDurationNs is the duration of a change if the log is recorded on
	// change, or 0 if the log is sampled periodically.
	stepDurationNs int64
	// resolution is the smallest difference that the values show, such as 1 for counts.
	resolution float64
	// eventCount is the number of steps or pulses that make up the log's
	// variation, or +Inf if the variation is spread over its samples.
	eventCount float64
	mode       *mode // nil if the log has none
}

// prepareLog returns nil for a log that is too short, constant or a straight line.
func prepareLog(stream int, series Series) *preparedLog {
	if len(series) < minSampleCount {
		return nil
	}
	samples := removeSpikes(trimIsolatedSamples(series))
	if len(samples) < minSampleCount {
		return nil
	}
	log := &preparedLog{stream: stream, sampleCount: len(series), samples: samples}
	magnitude := 0.0
	for _, sample := range samples {
		magnitude = max(magnitude, math.Abs(sample.Value))
	}
	log.resolution = measureResolution(samples, roundingError*magnitude)
	removeOutsizedSteps(samples)
	log.eventCount = countEvents(samples)

	trendRange, residualRMS := removeTrend(samples)
	isRoundedRamp := trendRange >= minSampleCount*log.resolution && residualRMS <= log.resolution/2
	if isRoundedRamp || residualRMS <= max(roundingError*magnitude, 1e-7*trendRange) {
		return nil
	}

	intervals := make([]int64, len(samples)-1)
	for i := range intervals {
		intervals[i] = samples[i+1].TimeNs - samples[i].TimeNs
	}
	slices.Sort(intervals)
	log.medianIntervalNs = intervals[len(intervals)/2]
	if shortIntervalNs := intervals[len(intervals)/10]; shortIntervalNs < log.medianIntervalNs/5*2 {
		log.stepDurationNs = shortIntervalNs
	}
	return log
}

// trimIsolatedSamples drops the smaller side of a gap that dominates the log's
// duration: an initial value from long before the run, or times from an unset clock.
func trimIsolatedSamples(series Series) Series {
	const maxGapCount, maxIsolatedCount, clockJumpRatio = 4, 2, 20
	for range maxGapCount {
		split, gapNs := 0, int64(0)
		for i := 1; i < len(series); i++ {
			if intervalNs := series[i].TimeNs - series[i-1].TimeNs; intervalNs > gapNs {
				split, gapNs = i, intervalNs
			}
		}
		smaller, larger := series[:split], series[split:]
		if len(smaller) > len(larger) {
			smaller, larger = larger, smaller
		}
		otherNs := series.durationNs() - gapNs
		if gapNs <= otherNs || len(smaller) > maxIsolatedCount && gapNs/clockJumpRatio <= otherNs {
			break
		}
		series = larger
	}
	return series
}

func sortIncrementMagnitudes(series Series) []float64 {
	magnitudes := make([]float64, len(series)-1)
	for i := range magnitudes {
		magnitudes[i] = math.Abs(series[i+1].Value - series[i].Value)
	}
	slices.Sort(magnitudes)
	return magnitudes
}

// removeSpikes returns a copy without the single samples that lie far to one
// side of both neighbours, such as a device's error value.
func removeSpikes(series Series) Series {
	if len(series) < minSampleCount {
		return nil
	}
	limit := spikeRatio * sortIncrementMagnitudes(series)[(len(series)-1)*9/10]
	keptSeries := append(make(Series, 0, len(series)), series[0])
	for i := 1; i < len(series)-1; i++ {
		rise, fall := series[i].Value-series[i-1].Value, series[i].Value-series[i+1].Value
		if min(rise, fall) <= limit && max(rise, fall) >= -limit {
			keptSeries = append(keptSeries, series[i])
		}
	}
	return append(keptSeries, series[len(series)-1])
}

// removeOutsizedSteps removes one or two outsized steps, such as a counter's reset,
// which would otherwise account for all of the log's variance.
func removeOutsizedSteps(series Series) {
	limit := stepRatio * sortIncrementMagnitudes(series)[len(series)-2-maxRemovedSteps]
	previous := series[0].Value
	series[0].Value = 0
	for i := 1; i < len(series); i++ {
		increment := series[i].Value - previous
		previous = series[i].Value
		if math.Abs(increment) > limit {
			increment = 0
		}
		series[i].Value = series[i-1].Value + increment
	}
}

// measureResolution returns the smallest first or second difference above tolerance, or 0.
func measureResolution(series Series, tolerance float64) float64 {
	resolution, previous := 0.0, 0.0
	for i := 1; i < len(series); i++ {
		increment := series[i].Value - series[i-1].Value
		for _, difference := range [...]float64{math.Abs(increment), math.Abs(increment - previous)} {
			if difference > tolerance && (resolution == 0 || difference < resolution) {
				resolution = difference
			}
		}
		previous = increment
	}
	return resolution
}

// countEvents computes preparedLog.eventCount from the kurtosis of the increments.
func countEvents(series Series) float64 {
	const maxKurtosis, maxRMSToMedian = 10, 20 // a normal distribution has 3 and 1.5
	count := float64(len(series) - 1)
	mean := (series[len(series)-1].Value - series[0].Value) / count
	var squareSum, fourthPowerSum float64
	for i := 1; i < len(series); i++ {
		deviation := series[i].Value - series[i-1].Value - mean
		squareSum += deviation * deviation
	}
	for i := 1; i < len(series); i++ {
		deviation := series[i].Value - series[i-1].Value - mean
		share := deviation * deviation / squareSum
		fourthPowerSum += share * share
	}
	// A short log cannot reach maxKurtosis, but most of its increments are negligible.
	median := sortIncrementMagnitudes(series)[len(series)/2]
	if fourthPowerSum*count > maxKurtosis || maxRMSToMedian*median < math.Sqrt(squareSum/count) {
		return 1 / fourthPowerSum / 2 // a pulse has two increments
	}
	return math.Inf(1)
}

// removeTrend subtracts the least-squares line in place. It returns the line's
// range over the log's duration and the root mean square of the residuals.
func removeTrend(series Series) (trendRange, residualRMS float64) {
	count, startNs := float64(len(series)), series.startNs()
	var meanTime, meanValue, timeSquareSum, productSum, residualSquareSum float64
	for _, sample := range series {
		meanTime += float64(sample.TimeNs-startNs) / count
		meanValue += sample.Value / count
	}
	for _, sample := range series {
		time := float64(sample.TimeNs-startNs) - meanTime
		timeSquareSum += time * time
		productSum += time * (sample.Value - meanValue)
	}
	slope := productSum / timeSquareSum
	for i, sample := range series {
		residual := sample.Value - meanValue - slope*(float64(sample.TimeNs-startNs)-meanTime)
		series[i].Value = residual
		residualSquareSum += residual * residual
	}
	return math.Abs(slope) * float64(series.durationNs()), math.Sqrt(residualSquareSum / count)
}
