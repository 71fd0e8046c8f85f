package kernel

// #cgo CFLAGS: -std=gnu2x -O3 -fopenmp-simd
// #cgo noescape nx_sweep
// #cgo nocallback nx_sweep
// #include "tile.h"
import "C"

import (
	"math"
	"unsafe"
)

const (
	blockSize     = int(C.NX_BLOCK_SIZE)
	scratchStride = int(C.NX_SCRATCH_STRIDE)
)

// endpoint is one end of an interval. It has the layout of nx_endpoint.
type endpoint struct {
	timeNs, oppositeNs int64
	increment          float64
	lane               int64
}

// tile holds the covariances of one block's streams (rows) with another's (columns).
type tile [blockSize][blockSize]float64

// allocateTiles returns zeroed tiles. Huge pages reduce the TLB misses of an update, which reads all of them.
func allocateTiles(count int) []tile {
	tiles := make([]tile, count)
	C.nx_advise_huge_pages(unsafe.Pointer(&tiles[0]), C.size_t(count)*C.size_t(unsafe.Sizeof(tile{})))
	return tiles
}

// bounds selects the points within an interval: start + startOffsetNs < point ≤ end + endOffsetNs.
type bounds struct{ startOffsetNs, endOffsetNs int64 }

var (
	openBounds        = bounds{0, -1}
	closedEndBounds   = bounds{0, 0}
	closedStartBounds = bounds{-1, -1}
)

// tileUpdater is the scratch memory and the partial ranking of one goroutine.
type tileUpdater struct {
	transposed *[blockSize][scratchStride]float64 // terms indexed by column, then row; zero between calls
	rowPeaks   *[blockSize]float64
	recomputed *tile // the covariances of stale streams
	ranking    ranking
}

func newTileUpdater() *tileUpdater {
	return &tileUpdater{transposed: new([blockSize][scratchStride]float64), rowPeaks: new([blockSize]float64), recomputed: new(tile)}
}

// computeWindow sets the covariances from the whole window. Of two overlapping
// intervals, one ends within the other, so each product is found once, from the
// interval that ends later. The rows take the intervals that end together.
func (u *tileUpdater) computeWindow(covariances *tile, rows, columns *block) {
	clear(covariances[:])
	sweepIntervals(&u.transposed[0][0], scratchStride, +1, columns.window, openBounds, rows.windowEnds, rows.laneCount)
	u.mergeTransposed(covariances)
	sweepIntervals(&covariances[0][0], blockSize, +1, rows.window, closedEndBounds, columns.windowEnds, columns.laneCount)
}

// applyMove adds the changes of the window's last move. A product enters with
// the interval that ends later, and leaves with the one that starts earlier.
func (u *tileUpdater) applyMove(covariances *tile, rows, columns *block) {
	sweepIntervals(&u.transposed[0][0], scratchStride, +1, columns.entering, openBounds, rows.windowEnds, rows.laneCount)
	sweepIntervals(&u.transposed[0][0], scratchStride, -1, columns.leaving, openBounds, rows.previousStarts, rows.laneCount)
	u.mergeTransposed(covariances)
	sweepIntervals(&covariances[0][0], blockSize, +1, rows.entering, closedEndBounds, columns.windowEnds, columns.laneCount)
	sweepIntervals(&covariances[0][0], blockSize, -1, rows.leaving, closedStartBounds, columns.previousStarts, columns.laneCount)
}

// mergeTransposed precedes the sweeps of the tile, because its sequential pass loads the tile into the cache.
func (u *tileUpdater) mergeTransposed(covariances *tile) {
	C.nx_merge_transposed((*C.double)(&covariances[0][0]), (*C.double)(&u.transposed[0][0]))
}

// rankTile adds the pairs of a tile to the ranking.
func (u *tileUpdater) rankTile(covariances *tile, rows, columns *block) {
	C.nx_find_row_peaks((*C.double)(&covariances[0][0]), (*C.double)(&columns.rankScales[0]), (*C.double)(&u.rowPeaks[0]))
	for i, rowScale := range rows.rankScales[:rows.laneCount] {
		if rowScale == 0 || u.rowPeaks[i]*rowScale < u.ranking.minMagnitude {
			continue
		}
		for j := max(0, rows.firstStream+i+1-columns.firstStream); j < columns.laneCount; j++ {
			columnScale := columns.rankScales[j]
			if correlation := covariances[i][j] * columnScale * rowScale; columnScale != 0 && math.Abs(correlation) >= u.ranking.minMagnitude {
				u.ranking.addPair(rows.firstStream+i, columns.firstStream+j, correlation)
			}
		}
	}
}

// sweepIntervals calls nx_sweep with the points that can lie within the intervals.
func sweepIntervals(sums *float64, stride int, sign float64, intervals intervalList, b bounds, points []endpoint, laneCount int) {
	if len(intervals.starts) == 0 {
		return
	}
	points = points[:indexAfter(points, intervals.lastEndNs)]
	points = points[indexAfter(points, intervals.starts[0].timeNs+b.startOffsetNs):]
	C.nx_sweep((*C.double)(sums), C.size_t(stride), C.size_t(laneCount), C.double(sign), toCEndpoints(intervals.starts), C.size_t(len(intervals.starts)),
		C.int64_t(b.startOffsetNs), C.int64_t(b.endOffsetNs), toCEndpoints(points), C.size_t(len(points)))
}

func toCEndpoints(endpoints []endpoint) *C.nx_endpoint {
	return (*C.nx_endpoint)(unsafe.Pointer(unsafe.SliceData(endpoints)))
}
