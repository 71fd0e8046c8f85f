package kernel_test

import (
	"maps"
	"math"
	"slices"

	"nxwriter/internal/correlate/kernel"
)

// reference implements the estimator's definition, without incremental updates.
type reference struct {
	window        int64
	end           int64
	values        []map[int64]float64 // by stream and time
	dropped       kernel.Dropped
	replacedTimes []int64 // the times of replaced ticks
}

func newReference(config kernel.Config) *reference {
	r := &reference{window: int64(config.Window), end: math.MinInt64}
	for range config.StreamCount {
		r.values = append(r.values, map[int64]float64{})
	}
	return r
}

func (r *reference) addTicks(ticks []kernel.Tick) {
	for _, tick := range ticks {
		switch {
		case math.IsNaN(tick.Value) || math.IsInf(tick.Value, 0):
			r.dropped.Unusable++
		case tick.TimeNs <= r.end:
			r.dropped.Late++
		default:
			if _, isDuplicate := r.values[tick.Stream][tick.TimeNs]; isDuplicate {
				r.replacedTimes = append(r.replacedTimes, tick.TimeNs)
			}
			r.values[tick.Stream][tick.TimeNs] = tick.Value
		}
	}
}

func (r *reference) moveWindow(end int64) {
	r.end = end
	pendingCount := len(r.replacedTimes)
	r.replacedTimes = slices.DeleteFunc(r.replacedTimes, func(t int64) bool { return t <= end })
	r.dropped.Replaced += uint64(pendingCount - len(r.replacedTimes))
}

// listWindowTicks returns a stream's ticks in the window, in time order.
func (r *reference) listWindowTicks(stream int) (ticks []kernel.Tick) {
	for _, t := range slices.Sorted(maps.Keys(r.values[stream])) {
		if r.end-r.window < t && t <= r.end {
			ticks = append(ticks, kernel.Tick{TimeNs: t, Value: r.values[stream][t]})
		}
	}
	return ticks
}

func computeCovariance(x, y []kernel.Tick) (sum float64) {
	for i := 1; i < len(x); i++ {
		for j := 1; j < len(y); j++ {
			if max(x[i-1].TimeNs, y[j-1].TimeNs) < min(x[i].TimeNs, y[j].TimeNs) {
				sum += (x[i].Value - x[i-1].Value) * (y[j].Value - y[j-1].Value)
			}
		}
	}
	return sum
}

func sumSquares(x []kernel.Tick) (sum float64) {
	for i := 1; i < len(x); i++ {
		increment := x[i].Value - x[i-1].Value
		sum += increment * increment
	}
	return sum
}

// computeCorrelation returns NaN, as 0/0, if a series is constant.
func computeCorrelation(x, y []kernel.Tick) float64 {
	return computeCovariance(x, y) / math.Sqrt(sumSquares(x)*sumSquares(y))
}
