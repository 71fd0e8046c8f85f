package kernel

import (
	"runtime"
	"slices"

	"nxwriter/internal/correlate/parallel"
)

// Adding a product and later subtracting it leaves a rounding error. Two rules
// bound the error by marking a stream stale: its covariances are then recomputed.
const (
	// refreshPeriod is the maximum number of updates between two recomputations of a stream.
	refreshPeriod = 1000
	// maxSquareSumRatio is the factor by which a stream's squareSum may fall below
	// its peak, as when a spike leaves the window.
	maxSquareSumRatio = 1000
)

func (k *Kernel) moveWindow(endNs int64) {
	for len(k.updaters) < min(len(k.blocks), runtime.GOMAXPROCS(0)) {
		k.updaters = append(k.updaters, newTileUpdater())
	}
	k.endNs = endNs
	k.forEachBlock(func(_ *tileUpdater, index int) {
		k.blocks[index].moveWindow(endNs-int64(k.config.Window), endNs)
	})
	k.storedTickCount, k.dropped.Replaced = 0, 0
	for _, b := range k.blocks {
		k.storedTickCount += len(b.windowEnds) + len(b.pendingTicks)
		k.dropped.Replaced += b.replacedCount
	}
}

// updateCovariances applies the window's last move, and returns the ranked pairs.
func (k *Kernel) updateCovariances(request Request) []Pair {
	staleStreams, recomputeAll := k.markStaleStreams()
	for _, b := range k.blocks {
		for lane := range b.laneCount {
			b.rankScales[lane] = 0
			if s := &b.streams[lane]; request.With == AllStreams && !s.isStale && s.isRankable(request) {
				b.rankScales[lane] = s.inverseNorm
			}
		}
	}
	for _, u := range k.updaters {
		u.ranking = newRanking(request.Top)
	}
	k.forEachBlock(func(u *tileUpdater, index int) {
		j := len(k.blocks) - 1 - index // the longest columns first, so that the goroutines finish together
		for i := range k.tiles[j] {
			covariances := &k.tiles[j][i]
			if recomputeAll {
				u.computeWindow(covariances, k.blocks[i], k.blocks[j])
			} else {
				u.applyMove(covariances, k.blocks[i], k.blocks[j])
			}
			u.rankTile(covariances, k.blocks[i], k.blocks[j])
		}
	})
	for streams := range slices.Chunk(staleStreams, blockSize) {
		k.recomputeStreams(streams, request)
	}

	merged := newRanking(request.Top)
	for _, u := range k.updaters {
		merged.pairs = append(merged.pairs, u.ranking.pairs...)
	}
	if request.With != AllStreams {
		for other := range len(k.blocks) * blockSize {
			k.rankPair(&merged, request.With, other, request)
		}
	}
	return merged.sortAndTruncate()
}

func (k *Kernel) rankPair(r *ranking, first, second int, request Request) {
	if first != second && k.findStream(first).isRankable(request) && k.findStream(second).isRankable(request) {
		r.addPair(first, second, k.Correlation(first, second))
	}
}

// markStaleStreams marks and returns the streams to recompute, unless recomputing all covariances is less work.
func (k *Kernel) markStaleStreams() (staleStreams []int, recomputeAll bool) {
	var streamCount, movedIntervalCount, intervalCount int
	for _, b := range k.blocks {
		streamCount = b.firstStream + b.laneCount
		movedIntervalCount += len(b.entering.starts) + len(b.leaving.starts)
		intervalCount += len(b.windowEnds)
	}
	if k.nextRefreshStream >= streamCount {
		k.nextRefreshStream = 0
	}
	refreshStart := k.nextRefreshStream
	k.nextRefreshStream += (streamCount + refreshPeriod - 1) / refreshPeriod
	for _, b := range k.blocks {
		for lane := range b.laneCount {
			s, stream := &b.streams[lane], b.firstStream+lane
			if s.squareSum*maxSquareSumRatio < s.peakSquareSum || refreshStart <= stream && stream < k.nextRefreshStream {
				staleStreams = append(staleStreams, stream)
			}
		}
	}

	if recomputeAll = movedIntervalCount >= intervalCount || 2*len(staleStreams) > streamCount; recomputeAll {
		staleStreams = nil
	}
	for _, b := range k.blocks {
		for lane := range b.laneCount {
			s := &b.streams[lane]
			_, s.isStale = slices.BinarySearch(staleStreams, b.firstStream+lane)
			if s.peakSquareSum = max(s.peakSquareSum, s.squareSum); s.isStale || recomputeAll {
				s.peakSquareSum = s.squareSum
			}
		}
	}
	return staleStreams, recomputeAll
}

// recomputeStreams recomputes the covariances of up to blockSize stale streams, and ranks their pairs.
func (k *Kernel) recomputeStreams(streams []int, request Request) {
	rows := k.gatherStreams(streams)
	k.forEachBlock(func(u *tileUpdater, index int) {
		columns := k.blocks[index]
		u.computeWindow(u.recomputed, rows, columns)
		for i, stream := range streams {
			for j := range columns.laneCount {
				other := columns.firstStream + j
				if columns.streams[j].isStale && other <= stream {
					continue // the lower of two stale streams stores their pair
				}
				*k.findCovariance(stream, other) = u.recomputed[i][j]
				if request.With == AllStreams {
					k.rankPair(&u.ranking, min(stream, other), max(stream, other), request)
				}
			}
		}
	})
}

// gatherStreams copies the windows of streams, which are sorted, into a new block.
func (k *Kernel) gatherStreams(streams []int) *block {
	var ends []endpoint
	for i, stream := range streams {
		if i > 0 && streams[i-1]/blockSize == stream/blockSize {
			continue
		}
		b := k.blocks[stream/blockSize]
		for _, e := range b.windowEnds {
			if lane, found := slices.BinarySearch(streams, b.firstStream+int(e.lane)); found {
				e.lane = int64(lane)
				ends = append(ends, e)
			}
		}
	}
	slices.SortFunc(ends, compareEndpoints)
	return &block{laneCount: len(streams), window: newIntervalList(listOppositeEndpoints(nil, ends)), windowEnds: ends}
}

func (k *Kernel) forEachBlock(task func(u *tileUpdater, index int)) {
	parallel.ForEach(len(k.updaters), len(k.blocks), func(worker, index int) { task(k.updaters[worker], index) })
}
