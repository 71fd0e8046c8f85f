package main

import (
	"math"

	"nxwriter/internal/correlate/kernel"
)

type interval struct {
	startNs, endNs int64
	increment      float64
}

// findStrongestByBaseline finds the strongest pair of a window with one
// merge of the two streams' intervals for each pair.
func findStrongestByBaseline(ticksBySecond [][]kernel.Tick) (strongest kernel.Pair) {
	series := make([][]interval, len(ticksBySecond[0]))
	norms := make([]float64, len(series))
	for stream := range series {
		for second := 1; second < len(ticksBySecond); second++ {
			from, to := ticksBySecond[second-1][stream], ticksBySecond[second][stream]
			series[stream] = append(series[stream], interval{from.TimeNs, to.TimeNs, to.Value - from.Value})
			norms[stream] = math.Hypot(norms[stream], to.Value-from.Value)
		}
	}
	for i, x := range series {
		for j := i + 1; j < len(series); j++ {
			if r := computeCovariance(x, series[j]) / (norms[i] * norms[j]); math.Abs(r) > math.Abs(strongest.Correlation) {
				strongest = kernel.Pair{First: i, Second: j, Correlation: r}
			}
		}
	}
	return strongest
}

func computeCovariance(x, y []interval) (sum float64) {
	for len(x) > 0 && len(y) > 0 {
		if x[0].startNs < y[0].endNs && y[0].startNs < x[0].endNs {
			sum += x[0].increment * y[0].increment
		}
		if x[0].endNs < y[0].endNs {
			x = x[1:]
		} else {
			y = y[1:]
		}
	}
	return sum
}
