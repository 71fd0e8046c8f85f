package main

import (
	"slices"
	"testing"

	"nxwriter/internal/correlate/kernel"
)

func TestLogsOfPairsAreAppendedOnceEach(t *testing.T) {
	pairs := []kernel.Pair{{First: 7, Second: 9}, {First: 2, Second: 9}, {First: 1, Second: 3}}
	if actual, expected := appendLogsOfPairs([]int{9}, pairs, 4), []int{9, 7, 2, 1}; !slices.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}
