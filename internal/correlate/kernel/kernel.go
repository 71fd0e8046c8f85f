// Package kernel computes the plain Hayashi-Yoshida correlation of all pairs of
// streams over a sliding window. It does no I/O and reads no clock.
//
// A stream's consecutive ticks in the window bound its intervals. Streams are
// grouped in blocks, and the covariances of two blocks form a tile that fits
// the cache. An update visits each tile once, to add the intervals that enter
// the window, subtract those that leave it, and rank the pairs.
package kernel

import (
	"fmt"
	"math"
	"time"
)

// Limits of one Kernel.
const (
	MaxStreams       = 32_768     // their covariances take 4.3 GB
	MaxTicks         = 50_000_000 // stored at once, in the window or after its end
	MaxTop           = 10_000     // pairs in a result
	MaxMatrixStreams = 1_000      // in a result's matrix
	// MaxTimeNs bounds the magnitude of times and the window's length, so that
	// their differences fit an int64. It is in the year 2116.
	MaxTimeNs = 1<<62 - 1
	// maxValue keeps sums of squares finite.
	maxValue = 1e100
)

// AllStreams, as Request.With, ranks the pairs of all streams.
const AllStreams = -1

// Config describes a computation.
type Config struct {
	// Window is the window's length: a result for time T covers T-Window < t ≤ T.
	Window time.Duration
	// StreamCount bounds the stream indexes. Memory is allocated only up to the highest index that was added.
	StreamCount int
}

// Validate checks that c is within the limits.
func (c Config) Validate() error {
	if c.Window <= 0 || c.Window > MaxTimeNs {
		return fmt.Errorf("window of %d ns: expected 1 to %d", c.Window, MaxTimeNs)
	}
	if c.StreamCount < 1 || c.StreamCount > MaxStreams {
		return fmt.Errorf("%d streams: expected 1 to %d", c.StreamCount, MaxStreams)
	}
	return nil
}

// Tick is one sample of one stream.
type Tick struct {
	Stream int
	TimeNs int64 // since 1970
	Value  float64
}

// IsUsable reports whether a value is neither NaN nor of a magnitude above 1e100.
func IsUsable(value float64) bool { return math.Abs(value) <= maxValue }

// IsValidTime reports whether a Kernel accepts a time.
func IsValidTime(timeNs int64) bool { return -MaxTimeNs <= timeNs && timeNs <= MaxTimeNs }

// Request specifies the result of one window.
type Request struct {
	EndNs         int64 // not before that of the previous request
	Top           int   // the number of pairs to rank
	MinSamples    int   // streams with fewer samples in the window are not ranked
	With          int   // the stream that every ranked pair must include, or AllStreams
	MatrixStreams []int // the streams of the result's matrix
}

// Pair is two streams and their correlation. In a Result, First is Request.With, or else the lower index.
type Pair struct {
	First, Second               int
	FirstSamples, SecondSamples int
	Correlation                 float64
}

// Dropped counts the ticks that were excluded since the Kernel was created.
type Dropped struct {
	Late     uint64 // dated at or before the end of a window that was already computed
	Unusable uint64 // see IsUsable
	Replaced uint64 // followed by a tick of the same stream and time
}

// Result is the response to a Request.
type Result struct {
	EndNs        int64
	Dropped      Dropped
	Pairs        []Pair    // in order of decreasing magnitude
	SampleCounts []int     // of Request.MatrixStreams
	Matrix       []float64 // of Request.MatrixStreams, row-major; NaN where the correlation is undefined
}

// Kernel holds one computation. It uses all cores, but its methods must not be called concurrently.
type Kernel struct {
	config            Config
	endNs             int64
	storedTickCount   int
	dropped           Dropped
	blocks            []*block
	tiles             [][]tile // tiles[j][i], for i ≤ j, has block i in its rows and block j in its columns
	nextRefreshStream int
	updaters          []*tileUpdater
}

// New returns a Kernel with an empty window.
func New(config Config) (*Kernel, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return &Kernel{config: config, endNs: -MaxTimeNs - 1}, nil
}

// Add stores ticks, in any order, until a window reaches them.
// After an error, the ticks before the invalid one are stored.
func (k *Kernel) Add(ticks []Tick) error {
	for _, tick := range ticks {
		if err := k.config.ValidateStreams(tick.Stream); err != nil {
			return fmt.Errorf("tick: %w", err)
		}
		if err := validateTime(tick.TimeNs); err != nil {
			return fmt.Errorf("tick of stream %d: %w", tick.Stream, err)
		}
		switch {
		case !IsUsable(tick.Value):
			k.dropped.Unusable++
		case tick.TimeNs <= k.endNs:
			k.dropped.Late++
		case k.storedTickCount >= MaxTicks:
			return fmt.Errorf("more than %d ticks in the window and after its end", MaxTicks)
		default:
			k.storedTickCount++
			k.allocateBlock(tick.Stream).addTick(tick)
		}
	}
	return nil
}

// Compute moves the window to the request's end and returns its result.
func (k *Kernel) Compute(request Request) (Result, error) {
	if err := k.validateRequest(request); err != nil {
		return Result{}, fmt.Errorf("request: %w", err)
	}
	k.moveWindow(request.EndNs)
	result := Result{EndNs: k.endNs, Dropped: k.dropped, Pairs: k.updateCovariances(request)}
	for i := range result.Pairs {
		pair := &result.Pairs[i]
		pair.FirstSamples, pair.SecondSamples = k.findStream(pair.First).sampleCount, k.findStream(pair.Second).sampleCount
	}
	for _, row := range request.MatrixStreams {
		result.SampleCounts = append(result.SampleCounts, k.findStream(row).sampleCount)
		for _, column := range request.MatrixStreams {
			result.Matrix = append(result.Matrix, k.Correlation(row, column))
		}
	}
	return result, nil
}

// Correlation returns that of two streams in the last computed window, or NaN if either is constant in it.
func (k *Kernel) Correlation(a, b int) float64 {
	first, second := k.findStream(min(a, b)), k.findStream(max(a, b))
	switch {
	case first.squareSum == 0 || second.squareSum == 0:
		return math.NaN()
	case a == b:
		return 1
	}
	return *k.findCovariance(a, b) * second.inverseNorm * first.inverseNorm
}

// emptyStream is the read-only state of a stream whose block is not allocated.
var emptyStream streamState

func (k *Kernel) findStream(stream int) *streamState {
	if stream/blockSize >= len(k.blocks) {
		return &emptyStream
	}
	return &k.blocks[stream/blockSize].streams[stream%blockSize]
}

func (k *Kernel) findCovariance(a, b int) *float64 {
	a, b = min(a, b), max(a, b)
	return &k.tiles[b/blockSize][a/blockSize][a%blockSize][b%blockSize]
}

// allocateBlock returns a stream's block, and first allocates all blocks and tiles up to it.
func (k *Kernel) allocateBlock(stream int) *block {
	for len(k.blocks) <= stream/blockSize {
		k.blocks = append(k.blocks, newBlock(len(k.blocks)*blockSize))
		k.tiles = append(k.tiles, allocateTiles(len(k.blocks)))
	}
	return k.blocks[stream/blockSize]
}

func (k *Kernel) validateRequest(r Request) error {
	if err := validateTime(r.EndNs); err != nil {
		return err
	}
	switch {
	case r.EndNs < k.endNs:
		return fmt.Errorf("end %d is before that of the previous request, %d", r.EndNs, k.endNs)
	case len(r.MatrixStreams) > MaxMatrixStreams:
		return fmt.Errorf("matrix of %d streams: expected at most %d", len(r.MatrixStreams), MaxMatrixStreams)
	}
	if err := k.config.ValidateStreams(r.MatrixStreams...); err != nil {
		return err
	}
	return k.config.ValidateRanking(r.Top, r.With)
}

// ValidateRanking checks the values of Request.Top and Request.With.
func (c Config) ValidateRanking(top, with int) error {
	if top < 0 || top > MaxTop {
		return fmt.Errorf("%d pairs: expected 0 to %d", top, MaxTop)
	}
	if with == AllStreams {
		return nil
	}
	return c.ValidateStreams(with)
}

// ValidateStreams checks that stream indexes are below StreamCount.
func (c Config) ValidateStreams(streams ...int) error {
	for _, stream := range streams {
		if stream < 0 || stream >= c.StreamCount {
			return fmt.Errorf("stream %d: expected 0 to %d", stream, c.StreamCount-1)
		}
	}
	return nil
}

func validateTime(timeNs int64) error {
	if !IsValidTime(timeNs) {
		return fmt.Errorf("time %d is more than %d ns from 1970", timeNs, MaxTimeNs)
	}
	return nil
}
