package writer

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/encode"
)

type testRow struct {
	timeNs int64
	values []int32
}

// generateRows returns rows of which about one in latePeriod arrives early or late. Their times repeat.
func generateRows(random *rand.Rand, latePeriod int, generateValues func() []int32) (rows []testRow) {
	for i := range int64(1 + random.IntN(400)) {
		timeNs := 1 + i/2
		if random.IntN(latePeriod) == 0 {
			timeNs = 1 + random.Int64N(200)
		}
		rows = append(rows, testRow{timeNs, generateValues()})
	}
	return rows
}

func TestSortingEqualsAStableSortWithinAnyMemoryLimit(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 1))
		isEvents, stopNs := seed%2 == 0, 50+random.Int64N(200)
		rows := generateRows(random, []int{2, 20, 200}[seed%3], func() []int32 {
			if isEvents {
				return slices.Repeat([]int32{random.Int32()}, []int{0, 1, 7, 6000}[random.IntN(4)])
			}
			return []int32{random.Int32N(2)}
		})
		s := newSingleStream(t, map[bool]string{true: "ev44", false: "f144"}[isEvents], "")
		for _, row := range rows {
			if isEvents {
				s.check(s.writeRecord(encodePulse(row.timeNs, row.values...)))
			} else {
				s.check(s.writeRecord(new(encode.Builder).F144("x", row.timeNs, encode.Scalar(row.values[0]))))
			}
		}
		memoryLimit := []int{300, 200_000, 64 << 20, 64 << 20}[random.IntN(4)]
		s.file.options.Memory = func() int { return memoryLimit }
		s.closeAt(stopNs)

		rows = slices.DeleteFunc(rows, func(row testRow) bool { return row.timeNs > stopNs })
		slices.SortStableFunc(rows, func(a, b testRow) int { return cmp.Compare(a.timeNs, b.timeNs) })
		timeName, valueName := "event_time_zero", "event_id"
		if !isEvents {
			timeName, valueName = "time", "value"
			rows = slices.CompactFunc(rows, func(a, b testRow) bool { return a.timeNs == b.timeNs && a.values[0] == b.values[0] })
		}
		var times, starts []int64
		var values []int32
		for _, row := range rows {
			times, starts, values = append(times, row.timeNs), append(starts, int64(len(values))), append(values, row.values...)
		}
		expected := map[string]ndarray.Array{timeName: encode.Array(times), valueName: encode.Array(values)}
		if isEvents {
			expected["event_index"] = encode.Array(starts)
		}
		for name, array := range expected {
			if !slices.Equal(s.readDataset(name).Data, array.Data) {
				t.Errorf("seed %d: %s differs from the model", seed, name)
			}
		}
	}
}

func TestDuplicatesAreDetectedInArrivalOrder(t *testing.T) {
	s := newSingleStream(t, "f144", "")
	for _, sample := range [][2]int64{{5, 0}, {5, 1}, {6, 9}, {5, 1}, {5, 0}, {5, 0}} {
		s.check(s.writeRecord(new(encode.Builder).F144("x", sample[0], encode.Scalar(sample[1]))))
	}
	s.closeAt(9)
	if values, mean := s.formatNumbers("value"), s.formatNumbers("average_value"); values != "0 1 0 9" || mean != "2.5" || s.Counts().Duplicates != 2 {
		t.Errorf("the values are [%s] with the mean %s, and the counts %+v", values, mean, s.Counts())
	}
}

func TestSortingWritesOnlyTheRowsThatMove(t *testing.T) {
	countOverwrites := func(times ...int64) (count int) {
		s := newSingleStream(t, "ev44", `"chunk_size":1024,`)
		for _, timeNs := range times {
			s.check(s.writeRecord(encodePulse(timeNs, slices.Repeat([]int32{int32(timeNs)}, 1024)...)))
		}
		s.check(s.file.SaveCheckpoint(nil))
		s.file.options.Intercept = func(action string) error {
			if action == "overwrite" {
				count++
			}
			return nil
		}
		s.closeAt(math.MaxInt64 - 1)
		return count
	}
	times := make([]int64, 1000)
	for i := range times {
		times[i] = int64(i + 1)
	}
	times[500], times[501] = times[501], times[500]
	if few, many := countOverwrites(2, 1), countOverwrites(times...); few == 0 || many != few {
		t.Errorf("swapping two pulses takes %d overwrites among 2 pulses, and %d among 1000", few, many)
	}
}
