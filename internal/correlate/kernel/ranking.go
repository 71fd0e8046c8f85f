package kernel

import (
	"cmp"
	"math"
	"slices"
)

// ranking keeps the pairs with the largest magnitude of correlation.
type ranking struct {
	capacity     int
	minMagnitude float64 // a pair below it cannot enter
	pairs        []Pair
}

func newRanking(capacity int) ranking {
	if capacity == 0 {
		return ranking{minMagnitude: math.Inf(1)}
	}
	return ranking{capacity: capacity}
}

func (r *ranking) addPair(first, second int, correlation float64) {
	if math.Abs(correlation) < r.minMagnitude {
		return
	}
	r.pairs = append(r.pairs, Pair{First: first, Second: second, Correlation: correlation})
	if len(r.pairs) >= 2*r.capacity {
		// Ties with the last pair are excluded, because there may be millions.
		r.minMagnitude = math.Nextafter(math.Abs(r.sortAndTruncate()[r.capacity-1].Correlation), math.Inf(1))
	}
}

func (r *ranking) sortAndTruncate() []Pair {
	slices.SortFunc(r.pairs, func(a, b Pair) int {
		return cmp.Or(cmp.Compare(math.Abs(b.Correlation), math.Abs(a.Correlation)), a.First-b.First, a.Second-b.Second)
	})
	r.pairs = r.pairs[:min(r.capacity, len(r.pairs))]
	return r.pairs
}
