// Package simulation generates seeded runs of logs with known relations, for
// the tests and the benchmark of the significance search.
package simulation

import (
	"math"
	"math/rand/v2"
	"time"

	"nxwriter/internal/correlate/significance"
)

// StartNs is the start of every run: 2026-03-01T12:00:00Z.
const StartNs = 1_772_366_400_000_000_000

// Signal is a quantity as a function of the seconds since the start.
type Signal func(seconds float64) float64

// Generator draws the signals and sampling times of one run.
type Generator struct {
	*rand.Rand
	Seconds float64 // the run's duration
}

// NewGenerator returns a generator for a run of the given duration.
func NewGenerator(seed uint64, duration time.Duration) Generator {
	return Generator{rand.New(rand.NewPCG(seed, 20)), duration.Seconds()}
}

func (g Generator) drawLogUniform(low, high float64) float64 {
	return low * math.Pow(high/low, g.Float64())
}

// DrawPeriodicTimes returns times with a fixed interval and a random phase.
func (g Generator) DrawPeriodicTimes(interval float64) (times []float64) {
	for seconds := interval * g.Float64(); seconds < g.Seconds; seconds += interval {
		times = append(times, seconds)
	}
	return times
}

// DrawPoissonTimes returns times with exponentially distributed intervals.
func (g Generator) DrawPoissonTimes(meanInterval float64) (times []float64) {
	for seconds := meanInterval * g.ExpFloat64(); seconds < g.Seconds; seconds += meanInterval * g.ExpFloat64() {
		times = append(times, seconds)
	}
	return times
}

func (g Generator) drawTimes(minInterval, maxInterval float64) []float64 {
	if g.IntN(3) == 0 {
		return g.DrawPoissonTimes(g.drawLogUniform(minInterval, maxInterval))
	}
	return g.DrawPeriodicTimes(g.drawLogUniform(minInterval, maxInterval))
}

// DrawProcess returns an Ornstein-Uhlenbeck process whose increments have unit
// variance per second. An infinite relaxationSeconds gives a random walk.
func (g Generator) DrawProcess(relaxationSeconds float64) Signal {
	const stepSeconds, marginSeconds = 0.25, 100 // the margin allows lags
	values := make([]float64, int((g.Seconds+marginSeconds)/stepSeconds)+2)
	for i := 1; i < len(values); i++ {
		values[i] = values[i-1]*(1-stepSeconds/relaxationSeconds) + math.Sqrt(stepSeconds)*g.NormFloat64()
	}
	return func(seconds float64) float64 { return values[int((seconds+marginSeconds)/stepSeconds)] }
}

// DrawSmoothDrift returns the integral of a process, which has strongly autocorrelated increments.
func (g Generator) DrawSmoothDrift() Signal {
	velocity, values := g.DrawProcess(g.drawLogUniform(30, 3000)), make([]float64, int(g.Seconds)+2)
	for i := 1; i < len(values); i++ {
		values[i] = values[i-1] + velocity(float64(i-1))/10
	}
	return func(seconds float64) float64 {
		whole, fraction := math.Modf(seconds)
		return values[int(whole)]*(1-fraction) + values[int(whole)+1]*fraction
	}
}

// DrawMode returns an exponential relaxation or a sinusoid, of amplitude 1 and a random time constant.
func (g Generator) DrawMode() Signal {
	period, phase := g.Seconds*g.drawLogUniform(0.02, 2), 2*math.Pi*g.Float64()
	if g.IntN(3) == 0 {
		return func(seconds float64) float64 { return math.Exp(-seconds / period) }
	}
	return func(seconds float64) float64 { return math.Sin(2*math.Pi*seconds/period + phase) }
}

// DrawSteps returns a position that jumps to a random value at each of the times.
func (g Generator) DrawSteps(times []float64) Signal {
	positions := make([]float64, len(times)+1)
	for i := range positions {
		positions[i] = 10 * g.NormFloat64()
	}
	return func(seconds float64) float64 {
		index := 0
		for index < len(times) && times[index] <= seconds {
			index++
		}
		return positions[index]
	}
}

// SampleSignal reads a signal at the times, with normal noise of the given standard deviation.
func (g Generator) SampleSignal(signal Signal, times []float64, noise float64) significance.Series {
	samples := make([]significance.Sample, len(times))
	for i, seconds := range times {
		samples[i] = significance.Sample{TimeNs: StartNs + int64(math.Round(seconds*1e9)), Value: signal(seconds) + noise*g.NormFloat64()}
	}
	return significance.NewSeries(samples)
}

// DrawUnrelatedLog returns a log of a random kind that is independent of all others.
func (g Generator) DrawUnrelatedLog(times []float64) significance.Series {
	constant := func(float64) float64 { return 295 }
	noise, slope := g.drawLogUniform(0.01, 10), g.NormFloat64()
	switch g.IntN(13) {
	case 0:
		return g.SampleSignal(constant, times, noise)
	case 1: // an uptime counter
		return g.SampleSignal(math.Floor, times, 0)
	case 2:
		return g.SampleSignal(func(seconds float64) float64 { return slope * seconds }, times, noise*float64(g.IntN(2)))
	case 3: // a motor that is recorded on change
		moves := g.DrawPoissonTimes(g.Seconds / g.drawLogUniform(2, 60))
		return g.SampleSignal(g.DrawSteps(moves), moves, 0)
	case 4: // a motor that is polled
		return g.SampleSignal(g.DrawSteps(g.DrawPoissonTimes(g.Seconds/g.drawLogUniform(1, 30))), times, 0.01*float64(g.IntN(2)))
	case 5:
		return g.SampleSignal(g.DrawSmoothDrift(), times, noise)
	case 6: // a sensor with dropouts
		series := g.SampleSignal(constant, times, noise/100)
		for range min(len(series), 1+g.IntN(4)) {
			start := g.IntN(len(series))
			for i := start; i < min(len(series), start+1+start%3); i++ {
				series[i].Value = -999
			}
		}
		return series
	case 7: // a sensor with a coarse resolution
		process := g.DrawProcess(g.drawLogUniform(5, 1000))
		return g.SampleSignal(func(seconds float64) float64 { return math.Round(process(seconds) / 10) }, times, 0)
	case 8:
		return g.SampleSignal(g.DrawProcess(g.drawLogUniform(1, 1000)), times, noise)
	case 9:
		return g.SampleSignal(g.DrawMode(), times, noise/20)
	default:
		walk := g.DrawProcess(math.Inf(1))
		return g.SampleSignal(func(seconds float64) float64 { return walk(seconds) + slope*seconds }, times, noise)
	}
}

// drawRelatedLogs returns two noisy readings of one process, with unrelated
// sampling times and trends. In half of the pairs the second is delayed.
func (g Generator) drawRelatedLogs() (first, second significance.Series) {
	process, ownSignal := g.DrawProcess(g.drawLogUniform(30, 30_000)), g.DrawProcess(math.Inf(1))
	lag, gain, slope := float64(g.IntN(2))*g.drawLogUniform(1, 30), float64(1-2*g.IntN(2)), g.NormFloat64()
	follower := func(seconds float64) float64 {
		return gain*process(seconds-lag) + 0.3*ownSignal(seconds) + slope*seconds
	}
	return g.SampleSignal(process, g.drawTimes(0.2, 10), g.drawLogUniform(0.1, 3)),
		g.SampleSignal(follower, g.drawTimes(0.2, 10), g.drawLogUniform(0.1, 3))
}

// DrawRun returns logCount logs with intervals from 0.2 to 60 s. Logs 2i and
// 2i+1 are related for each i below plantedCount, and all others are independent.
// A third of the independent logs share their sampling times with their predecessor.
func (g Generator) DrawRun(logCount, plantedCount int) (logs []significance.Series) {
	for range plantedCount {
		first, second := g.drawRelatedLogs()
		logs = append(logs, first, second)
	}
	var times []float64
	for len(logs) < logCount {
		if times == nil || g.IntN(3) > 0 {
			times = g.drawTimes(0.2, 60)
		}
		logs = append(logs, g.DrawUnrelatedLog(times))
	}
	return logs
}

// CountPlanted returns how many of the findings are pairs that DrawRun planted.
func CountPlanted(findings []significance.Finding, plantedCount int) (count int) {
	for _, finding := range findings {
		if finding.First/2 == finding.Second/2 && finding.First/2 < plantedCount {
			count++
		}
	}
	return count
}
