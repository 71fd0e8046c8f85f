package storage

import "slices"

const (
	// indexBlockBytes is the granularity of writeQueue's index.
	indexBlockBytes = 4 << 10
	// maxRetainedQueueBytes limits the buffer that an empty writeQueue keeps.
	maxRetainedQueueBytes = 8 << 20
)

// queuedWrite is a range of writeQueue.data and its offset in the file.
type queuedWrite struct {
	offset        int64
	start, length int
	needsUndo     bool // it may replace bytes of the checkpoint
}

// writeQueue holds writes in their order, which SWMR readers depend on.
type writeQueue struct {
	writes []queuedWrite
	data   []byte

	// The index is a linked list, newest first, of the writes that touch each block.
	heads map[int64]int32 // by block number: 1 + an index of links
	links []indexLink
}

type indexLink struct{ write, next int32 }

func (q *writeQueue) dataOf(write queuedWrite) []byte { return q.data[write.start:][:write.length] }

func (q *writeQueue) memoryBytes() int { return len(q.data) + 32*len(q.writes) }

func (q *writeQueue) add(data []byte, offset int64, needsUndo bool) {
	if len(data) == 0 {
		return
	}
	last := len(q.writes) - 1
	if last >= 0 && !needsUndo && !q.writes[last].needsUndo && q.writes[last].offset+int64(q.writes[last].length) == offset {
		q.writes[last].length += len(data)
	} else {
		q.writes, last = append(q.writes, queuedWrite{offset, len(q.data), len(data), needsUndo}), last+1
	}
	q.data = append(q.data, data...)
	if q.heads == nil {
		q.heads = map[int64]int32{}
	}
	for block := offset / indexBlockBytes; block*indexBlockBytes < offset+int64(len(data)); block++ {
		if head := q.heads[block]; head == 0 || q.links[head-1].write != int32(last) {
			q.links = append(q.links, indexLink{int32(last), head})
			q.heads[block] = int32(len(q.links))
		}
	}
}

// findOverlapping appends the indices of the writes that overlap a range, in ascending order.
func (q *writeQueue) findOverlapping(indices []int32, offset int64, length int) []int32 {
	end := offset + int64(length)
	for block := offset / indexBlockBytes; block*indexBlockBytes < end && len(q.writes) > 0; block++ {
		for next := q.heads[block]; next != 0; next = q.links[next-1].next {
			index := q.links[next-1].write
			if write := q.writes[index]; write.offset < end && offset < write.offset+int64(write.length) {
				indices = append(indices, index)
			}
		}
	}
	slices.Sort(indices)
	return slices.Compact(indices)
}

// overlay applies the queued writes to data, which holds the file's bytes at offset.
func (q *writeQueue) overlay(data []byte, offset int64) {
	for _, index := range q.findOverlapping(make([]int32, 0, 16), offset, len(data)) {
		write := q.writes[index]
		copy(data[max(write.offset-offset, 0):], q.dataOf(write)[max(offset-write.offset, 0):])
	}
}

func (q *writeQueue) reset() {
	if cap(q.data) > maxRetainedQueueBytes {
		*q = writeQueue{}
	}
	q.writes, q.data, q.links = q.writes[:0], q.data[:0], q.links[:0]
	clear(q.heads)
}
