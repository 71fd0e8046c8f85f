// Package spill sorts within a memory limit, by keeping
// sorted runs in an unlinked temporary file.
package spill

import (
	"bufio"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
)

// Sorter orders items by key, and those with equal keys as they were added.
type Sorter struct {
	Directory   string // for the temporary file
	MemoryLimit int    // in bytes

	arena []byte
	items []item
	file  *os.File
	runs  []int64 // where each ends in the file
}

type item struct {
	key         int64
	start, size int
}

const (
	itemSize   = 24
	headerSize = 16
)

// Add copies the concatenated parts as one item.
func (s *Sorter) Add(key int64, parts ...[]byte) error {
	if len(parts) == 1 && len(parts[0]) >= s.MemoryLimit { // it is written as a run of its own, without a copy
		if err := s.writeRun(); err != nil {
			return err
		}
		arena := s.arena
		defer func() { s.arena = arena }()
		s.arena, s.items = parts[0], append(s.items, item{key, 0, len(parts[0])})
		return s.writeRun()
	}
	start := len(s.arena)
	for _, part := range parts {
		s.arena = append(s.arena, part...)
	}
	s.items = append(s.items, item{key, start, len(s.arena) - start})
	if len(s.arena)+itemSize*len(s.items) < s.MemoryLimit {
		return nil
	}
	return s.writeRun()
}

func (s *Sorter) drainMemory(emit func(key int64, data []byte)) {
	slices.SortStableFunc(s.items, func(a, b item) int { return cmp.Compare(a.key, b.key) })
	for _, it := range s.items {
		emit(it.key, s.arena[it.start:][:it.size])
	}
	s.arena, s.items = s.arena[:0], s.items[:0]
}

func (s *Sorter) writeRun() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.Directory, ".sorting-*"); err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	out := bufio.NewWriterSize(s.file, 256<<10) // keeps its first error for Flush
	var header [headerSize]byte
	s.drainMemory(func(key int64, data []byte) {
		binary.LittleEndian.PutUint64(header[:], uint64(key))
		binary.LittleEndian.PutUint64(header[8:], uint64(len(data)))
		_, _ = out.Write(header[:])
		_, _ = out.Write(data)
	})
	if err := out.Flush(); err != nil {
		return err
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	s.runs = append(s.runs, end)
	return err
}

// Drain passes the items to emit in order and empties the Sorter. Data is valid
// during the call only.
func (s *Sorter) Drain(emit func(key int64, data []byte)) error {
	if s.file == nil {
		s.drainMemory(emit)
		return nil
	}
	defer s.Close()
	if err := s.writeRun(); err != nil {
		return err
	}
	s.arena, s.items = nil, nil
	var heads merge
	var start int64
	for order, end := range s.runs {
		r := &run{order: order, in: bufio.NewReaderSize(io.NewSectionReader(s.file, start, end-start), max(4096, s.MemoryLimit/len(s.runs)))}
		if err := r.next(); err == nil {
			heads = append(heads, r)
		} else if !errors.Is(err, io.EOF) {
			return err
		}
		start = end
	}
	heap.Init(&heads)
	var data []byte
	for len(heads) > 0 {
		r := heads[0]
		data = slices.Grow(data[:0], r.size)[:r.size]
		if _, err := io.ReadFull(r.in, data); err != nil {
			return err
		}
		emit(r.key, data)
		switch err := r.next(); {
		case err == nil:
			heap.Fix(&heads, 0)
		case errors.Is(err, io.EOF):
			heap.Pop(&heads)
		default:
			return err
		}
	}
	return nil
}

// Close discards the items and the temporary file.
func (s *Sorter) Close() {
	if s.file != nil {
		s.file.Close()
	}
	s.file, s.runs, s.arena, s.items = nil, nil, nil, nil
}

// run is a sorted part of the file, and the header of its next item.
type run struct {
	in          *bufio.Reader
	key         int64
	size, order int
	header      [headerSize]byte
}

func (r *run) next() error {
	_, err := io.ReadFull(r.in, r.header[:])
	r.key, r.size = int64(binary.LittleEndian.Uint64(r.header[:])), int(binary.LittleEndian.Uint64(r.header[8:]))
	return err
}

type merge []*run

func (m merge) Len() int      { return len(m) }
func (m merge) Swap(i, j int) { m[i], m[j] = m[j], m[i] }
func (m merge) Less(i, j int) bool {
	return m[i].key < m[j].key || m[i].key == m[j].key && m[i].order < m[j].order
}
func (m *merge) Push(r any) { *m = append(*m, r.(*run)) }
func (m *merge) Pop() any {
	*m = (*m)[:len(*m)-1]
	return nil
}
