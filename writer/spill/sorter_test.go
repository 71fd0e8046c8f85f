package spill

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

type entry struct {
	key  int64
	data []byte
}

func TestSortsStablyWithinAnyLimit(t *testing.T) {
	for _, limit := range []int{1, 500, 20_000, 1 << 30} {
		random := rand.New(rand.NewPCG(uint64(limit), 0))
		s := Sorter{Directory: t.TempDir(), MemoryLimit: limit}
		for _, count := range []int{0, 300, 1, 40} { // one Sorter serves again
			var actual, expected []entry
			for i := range count {
				part := bytes.Repeat([]byte{byte(i)}, []int{0, 1, 30, 5000}[random.IntN(4)])
				expected = append(expected, entry{random.Int64N(20) - 10, slices.Concat(part, part)})
				parts := [][][]byte{{part, nil, part}, {expected[i].data}}[random.IntN(2)]
				if err := s.Add(expected[i].key, parts...); err != nil || len(s.arena) >= limit {
					t.Fatalf("limit %d: %d bytes held, %v", limit, len(s.arena), err)
				}
			}
			if names, _ := os.ReadDir(s.Directory); len(names) > 0 {
				t.Errorf("limit %d: a kill would leave %v", limit, names)
			}
			err := s.Drain(func(key int64, data []byte) { actual = append(actual, entry{key, bytes.Clone(data)}) })
			slices.SortStableFunc(expected, func(a, b entry) int { return cmp.Compare(a.key, b.key) })
			if err != nil || !slices.EqualFunc(actual, expected, func(a, b entry) bool { return a.key == b.key && bytes.Equal(a.data, b.data) }) {
				t.Errorf("limit %d: %d items came back wrong: %v", limit, count, err)
			}
		}
	}
}

func TestDirectoryThatCannotBeWrittenIsAnError(t *testing.T) {
	s := Sorter{Directory: filepath.Join(t.TempDir(), "absent"), MemoryLimit: 1}
	if err := s.Add(1); !os.IsNotExist(err) {
		t.Errorf("actual %v", err)
	}
}
