package kernel_test

import (
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"nxwriter/internal/correlate/kernel"
)

const tolerance = 1e-9

func TestMain(m *testing.M) {
	// A default only: -rapid.seed on the command line is parsed later.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// comparison runs a Kernel and the definition side by side.
type comparison struct {
	t           rapid.TB
	kernel      *kernel.Kernel
	reference   *reference
	usedStreams []int // the streams that get ticks
}

func newComparison(t rapid.TB, window int64, usedStreams []int) *comparison {
	config := kernel.Config{Window: time.Duration(window), StreamCount: slices.Max(usedStreams) + 1}
	k, err := kernel.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return &comparison{t, k, newReference(config), usedStreams}
}

func (c *comparison) addTicks(ticks ...kernel.Tick) {
	c.reference.addTicks(ticks)
	if err := c.kernel.Add(ticks); err != nil {
		c.t.Fatal(err)
	}
}

func (c *comparison) computeResult(request kernel.Request) kernel.Result {
	c.reference.moveWindow(request.EndNs)
	request.MatrixStreams = c.usedStreams
	result, err := c.kernel.Compute(request)
	if err != nil {
		c.t.Fatal(err)
	}
	return result
}

func isClose(actual, expected float64) bool {
	return math.Abs(actual-expected) <= tolerance || math.IsNaN(actual) && math.IsNaN(expected)
}

// checkResult compares all of a result with the definition.
func (c *comparison) checkResult(request kernel.Request) kernel.Result {
	result := c.computeResult(request)
	if result.Dropped != c.reference.dropped {
		c.t.Fatalf("end %d: dropped %+v, expected %+v", request.EndNs, result.Dropped, c.reference.dropped)
	}
	series := map[int][]kernel.Tick{}
	for _, stream := range c.usedStreams {
		series[stream] = c.reference.listWindowTicks(stream)
	}
	var magnitudes []float64
	for i, a := range c.usedStreams {
		if result.SampleCounts[i] != len(series[a]) {
			c.t.Fatalf("end %d: stream %d has %d samples, expected %d", request.EndNs, a, result.SampleCounts[i], len(series[a]))
		}
		for j, b := range c.usedStreams {
			expected := computeCorrelation(series[a], series[b])
			if actual := result.Matrix[i*len(c.usedStreams)+j]; !isClose(actual, expected) {
				c.t.Fatalf("end %d: streams %d and %d: got %v, expected %v", request.EndNs, a, b, actual, expected)
			}
			isRanked := request.With == kernel.AllStreams && a < b || request.With == a && a != b
			if isRanked && !math.IsNaN(expected) && min(len(series[a]), len(series[b])) >= request.MinSamples {
				magnitudes = append(magnitudes, math.Abs(expected))
			}
		}
	}
	slices.Sort(magnitudes)
	slices.Reverse(magnitudes)
	c.checkPairs(result.Pairs, magnitudes[:min(len(magnitudes), request.Top)], series)
	return result
}

func (c *comparison) checkPairs(pairs []kernel.Pair, magnitudes []float64, series map[int][]kernel.Tick) {
	if len(pairs) != len(magnitudes) {
		c.t.Fatalf("got %d pairs, expected %d", len(pairs), len(magnitudes))
	}
	seen := map[[2]int]bool{}
	for rank, pair := range pairs {
		x, y := series[pair.First], series[pair.Second]
		key := [2]int{min(pair.First, pair.Second), max(pair.First, pair.Second)}
		if seen[key] || !isClose(pair.Correlation, computeCorrelation(x, y)) || !isClose(math.Abs(pair.Correlation), magnitudes[rank]) ||
			pair.FirstSamples != len(x) || pair.SecondSamples != len(y) {
			c.t.Fatalf("rank %d: got %+v, expected a new pair of magnitude %v", rank, pair, magnitudes[rank])
		}
		seen[key] = true
	}
}

// Times lie on a coarse grid, so that they often equal one another and the
// window's edges. The streams are spread over several blocks.
func TestKernelMatchesTheDefinition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		usedStreams := rapid.SliceOfNDistinct(rapid.SampledFrom([]int{0, 1, 2, 3, 4, 127, 128, 129, 300}), 2, 6, rapid.ID).Draw(t, "streams")
		unit := rapid.SampledFrom([]int64{1, 1e9}).Draw(t, "unit")
		now := rapid.SampledFrom([]int64{-20, 1.8e18}).Draw(t, "epoch")
		offset := rapid.SampledFrom([]float64{0, 1e9, -1e14}).Draw(t, "offset")
		c := newComparison(t, unit*rapid.Int64Range(1, 40).Draw(t, "window"), usedStreams)
		specialValues := []float64{0, 1e13, math.NaN(), math.Inf(-1)}
		tick := rapid.Custom(func(t *rapid.T) kernel.Tick {
			value := offset + float64(rapid.IntRange(-1000, 1000).Draw(t, "value"))/7
			if n := rapid.IntRange(0, 30).Draw(t, "special value") - 10; 0 <= n && n < len(specialValues) {
				value = specialValues[n]
			}
			return kernel.Tick{
				Stream: rapid.SampledFrom(usedStreams).Draw(t, "stream"),
				TimeNs: now + unit*rapid.Int64Range(-1, 8).Draw(t, "time"),
				Value:  value,
			}
		})
		for range rapid.IntRange(10, 60).Draw(t, "updates") {
			c.addTicks(rapid.SliceOfN(tick, 0, 20).Draw(t, "ticks")...)
			now += unit * rapid.SampledFrom([]int64{1, 2, 1, 3, 0, 2, 5, 1, 2, 3, 50}).Draw(t, "step")
			c.checkResult(kernel.Request{
				EndNs:      now,
				Top:        rapid.IntRange(0, 8).Draw(t, "top"),
				MinSamples: rapid.IntRange(0, 5).Draw(t, "min samples"),
				With:       rapid.SampledFrom([]int{kernel.AllStreams, kernel.AllStreams, usedStreams[0]}).Draw(t, "with"),
			})
		}
	})
}

func listStreams(n int) []int {
	streams := make([]int, n)
	for i := range streams {
		streams[i] = i
	}
	return streams
}

func TestFullBlocksAtMixedRatesWithSpikes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	c := newComparison(t, 100, listStreams(300))
	for end := int64(10); end <= 300; end += 10 {
		for stream := range 300 {
			for range random.IntN(2 + stream%3) {
				value := random.NormFloat64()
				if end == 120 && stream%7 < 3 { // more than a block of them leave together
					value = 1e15
				}
				c.addTicks(kernel.Tick{Stream: stream, TimeNs: end - random.Int64N(10), Value: value})
			}
			if end == 120 && stream%7 < 3 {
				c.addTicks(kernel.Tick{Stream: stream, TimeNs: end, Value: -1e15})
			}
		}
		if request := (kernel.Request{EndNs: end, Top: 50, With: kernel.AllStreams}); end%110 == 0 || end == 300 {
			c.checkResult(request)
		} else {
			c.computeResult(request)
		}
	}
}

// The increments shrink by 1e-20 over the day, too slowly to mark a stream stale in
// one update, so early rounding errors would exceed the later covariances.
func TestRoundingErrorDoesNotAccumulateOverADay(t *testing.T) {
	const day = 86_400
	random := rand.New(rand.NewPCG(3, 4))
	c := newComparison(t, 60e9, listStreams(3))
	for second := int64(5); second <= day; second += 5 {
		size := math.Pow(10, 10-20*float64(second)/day)
		for stream := range 3 {
			c.addTicks(kernel.Tick{Stream: stream, TimeNs: second*1e9 - random.Int64N(5e9), Value: size * random.NormFloat64()})
		}
		if request := (kernel.Request{EndNs: second * 1e9, Top: 3, With: kernel.AllStreams}); second%(day/4) == 0 {
			c.checkResult(request)
		} else {
			c.computeResult(request)
		}
	}
}

// Two steady ramps maximize the prefix sums relative to the increments.
func TestLongRampsKeepTheirPrecision(t *testing.T) {
	const n = 200_000
	k, _ := kernel.New(kernel.Config{Window: kernel.MaxTimeNs, StreamCount: 2})
	var ticks []kernel.Tick
	for i := range int64(n + 1) {
		ticks = append(ticks, kernel.Tick{TimeNs: 2 * i, Value: 0.1 * float64(i)}, kernel.Tick{Stream: 1, TimeNs: 2*i + 1, Value: -0.3 * float64(i)})
	}
	if err := k.Add(ticks); err != nil {
		t.Fatal(err)
	}
	if _, err := k.Compute(kernel.Request{EndNs: 3 * n, With: kernel.AllStreams}); err != nil {
		t.Fatal(err)
	}
	// Every interval but the first overlaps two of the other stream.
	if actual, expected := k.Correlation(0, 1), -(2*n-1.0)/n; !isClose(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

func TestIntervalsThatOnlyTouchDoNotCount(t *testing.T) {
	c := newComparison(t, 100, listStreams(3))
	c.addTicks(kernel.Tick{Stream: 0, TimeNs: 1}, kernel.Tick{Stream: 0, TimeNs: 5, Value: 2},
		kernel.Tick{Stream: 1, TimeNs: 5}, kernel.Tick{Stream: 1, TimeNs: 9, Value: 3},
		kernel.Tick{Stream: 2, TimeNs: 4}, kernel.Tick{Stream: 2, TimeNs: 9, Value: -7})
	c.checkResult(kernel.Request{EndNs: 9, With: kernel.AllStreams})
	if touching, overlapping := c.kernel.Correlation(0, 1), c.kernel.Correlation(0, 2); touching != 0 || overlapping != -1 {
		t.Errorf("touching gave %v and overlapping %v, expected 0 and -1", touching, overlapping)
	}
}

func TestInvalidInputIsRejected(t *testing.T) {
	k, _ := kernel.New(kernel.Config{Window: time.Second, StreamCount: 2})
	computeResult := func(request kernel.Request) error {
		_, err := k.Compute(request)
		return err
	}
	if err := computeResult(kernel.Request{EndNs: 10}); err != nil {
		t.Fatal(err)
	}
	for expected, err := range map[string]error{
		"window of 0 ns":           kernel.Config{StreamCount: 1}.Validate(),
		"32769 streams":            kernel.Config{Window: 1, StreamCount: kernel.MaxStreams + 1}.Validate(),
		"tick: stream 2":           k.Add([]kernel.Tick{{Stream: 2}}),
		"time 9223372036854775807": k.Add([]kernel.Tick{{TimeNs: math.MaxInt64}}),
		"end 9 is before":          computeResult(kernel.Request{EndNs: 9}),
		"10001 pairs":              computeResult(kernel.Request{EndNs: 10, Top: kernel.MaxTop + 1}),
		"request: stream -2":       computeResult(kernel.Request{EndNs: 10, With: -2}),
		"request: stream 5":        computeResult(kernel.Request{EndNs: 10, MatrixStreams: []int{5}}),
		"matrix of 1001":           computeResult(kernel.Request{EndNs: 10, MatrixStreams: make([]int, kernel.MaxMatrixStreams+1)}),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}
