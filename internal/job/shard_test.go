package job

import (
	"maps"
	"slices"
	"testing"
	"time"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
)

func TestPartitionsAreDividedIntoAscendingRanges(t *testing.T) {
	assignment := dividePartitions([]string{"camera", "a", "b", "c", "pair"}, []int{6, 1, 1, 1, 2}, 4)
	expected := jobstore.Assignment{"camera": {1, 1, 2, 3, 3, 4}, "a": {1}, "b": {2}, "c": {3}, "pair": {1, 4}}
	if !maps.EqualFunc(assignment, expected, slices.Equal) {
		t.Errorf("assignment = %v; expected %v", assignment, expected)
	}
	if shard := assignment.GetShard(kafka.Partition{Topic: "pair", ID: 7}); shard != 4 {
		t.Errorf("a new partition goes to shard %d; expected 4", shard)
	}
	if count := CountShards(dividePartitions([]string{"camera"}, []int{2}, 5)); count != 2 {
		t.Errorf("two partitions have %d shards", count)
	}
}

func TestShardIsLeftToAWriterThatHasFewer(t *testing.T) {
	for _, test := range []struct {
		name               string
		isFree             bool
		otherCount         int
		waited             time.Duration
		expectsOtherWriter bool
	}{
		{"free", true, 0, minClaimDelay, true},
		{"full, perhaps not for long", false, 0, 0, true},
		{"full with other jobs", false, 0, minClaimDelay, false},
		{"full with this job", false, 1, minClaimDelay, true},
		{"free, with as many", true, 2, 0, false},
	} {
		if hasBetterClaimant(map[string]bool{"other": test.isFree}, map[string]int{"other": test.otherCount}, 2, test.waited) != test.expectsOtherWriter {
			t.Errorf("%s: expected %v", test.name, test.expectsOtherWriter)
		}
	}
}
