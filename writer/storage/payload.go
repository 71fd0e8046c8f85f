package storage

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sync/semaphore"
)

const (
	// Alignment is what direct I/O requires of offsets, lengths and memory addresses.
	Alignment = 4096
	// MinDirectBytes is the smallest write that bypasses the queue and the page cache.
	MinDirectBytes = 64 << 10

	maxConcurrentWrites = 8
	maxInFlightBytes    = 32 << 20
)

// Segment is a range of a payload buffer and its destination in the file.
type Segment struct {
	Offset        int64 // in the file
	Start, Length int   // in the buffer
}

// Allocate declares a range as newly allocated, so that payload may be written to it.
func (f *File) Allocate(offset int64, length int) {
	if offset < f.checkpointSize { // freed space is being reused, and may be part of the checkpoint
		f.Write(make([]byte, min(int64(length), f.checkpointSize-offset)), offset)
	}
	f.Extend(offset + int64(length))
}

// WritePayload writes segments of buffer, in the background if they are large. The segments must cover only
// allocated bytes that have not been written before: these need no undo record. If isTaken is true,
// the File owns buffer, which must come from GetBuffer.
func (f *File) WritePayload(buffer []byte, segments []Segment) (isTaken bool) {
	if f.err != nil {
		return false
	}
	var direct []Segment
	for _, s := range mergeAdjacent(segments) {
		head := int(-s.Offset & (Alignment - 1))
		aligned := Segment{s.Offset + int64(head), s.Start + head, (s.Length - head) &^ (Alignment - 1)}
		if aligned.Length < MinDirectBytes || len(f.queue.findOverlapping(nil, aligned.Offset, aligned.Length)) > 0 {
			f.queue.add(buffer[s.Start:][:s.Length], s.Offset, false)
			continue
		}
		f.queue.add(buffer[s.Start:aligned.Start], s.Offset, false)
		f.queue.add(buffer[aligned.Start+aligned.Length:s.Start+s.Length], aligned.Offset+int64(aligned.Length), false)
		direct = append(direct, aligned)
	}
	if len(direct) == 0 {
		return false
	}
	f.reserve(f.size)
	return f.run("write payload", func() error { return f.payload.start(buffer, direct) })
}

func mergeAdjacent(segments []Segment) []Segment {
	merged := segments[:0]
	for _, s := range segments {
		if n := len(merged) - 1; n >= 0 && merged[n].Offset+int64(merged[n].Length) == s.Offset && merged[n].Start+merged[n].Length == s.Start {
			merged[n].Length += s.Length
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// WaitForPayload returns once all background writes have ended. Flush returns their error.
func (f *File) WaitForPayload() {
	if err := f.payload.wait(); err != nil && f.err == nil {
		f.err = fmt.Errorf("write payload: %w", err)
	}
}

// Err is the sticky error.
func (f *File) Err() error { return f.err }

// payloadWriter runs the background writes.
type payloadWriter struct {
	buffered, direct *os.File // direct is nil where the file system has no direct I/O
	isDirectRejected atomic.Bool
	fence            *fence
	inFlightBytes    *semaphore.Weighted
	running          sync.WaitGroup
	firstErr         atomic.Pointer[error]
}

func (w *payloadWriter) open(handle *os.File, fence *fence) {
	w.buffered, w.direct, w.fence = handle, openDirect(handle), fence
	w.inFlightBytes = semaphore.NewWeighted(maxInFlightBytes)
}

// start blocks while too many writes are in flight. It returns the error of an earlier write, if any.
func (w *payloadWriter) start(buffer []byte, segments []Segment) error {
	if err := w.firstErr.Load(); err != nil {
		return *err
	}
	weight := int64(min(max(cap(buffer), maxInFlightBytes/maxConcurrentWrites), maxInFlightBytes))
	if err := w.inFlightBytes.Acquire(context.Background(), weight); err != nil {
		return err
	}
	w.running.Go(func() {
		defer w.inFlightBytes.Release(weight)
		defer PutBuffer(buffer)
		err := w.fence.check()
		for _, s := range segments {
			if err == nil {
				err = w.write(buffer[s.Start:][:s.Length], s.Offset)
			}
		}
		if err != nil {
			w.firstErr.CompareAndSwap(nil, &err)
		}
	})
	return nil
}

func (w *payloadWriter) write(data []byte, offset int64) error {
	if w.direct != nil && !w.isDirectRejected.Load() {
		if uintptr(unsafe.Pointer(&data[0]))%Alignment != 0 {
			data = append(GetBuffer(len(data)), data...)
			defer PutBuffer(data)
		}
		if err := w.fence.writeAt(w.direct, data, offset); !errors.Is(err, syscall.EINVAL) {
			return err
		}
		w.isDirectRejected.Store(true) // the device needs a larger alignment
	}
	err := w.fence.writeAt(w.buffered, data, offset)
	startWriteback(w.buffered, offset, int64(len(data)))
	return err
}

// wait returns and clears the first error.
func (w *payloadWriter) wait() error {
	w.running.Wait()
	if err := w.firstErr.Swap(nil); err != nil {
		return *err
	}
	return nil
}

func (w *payloadWriter) close() error {
	if w.running.Wait(); w.direct == nil {
		return nil
	}
	return w.direct.Close()
}

// bufferPools holds buffers by size class.
var bufferPools [bits.UintSize * sizeClassesPerDoubling]sync.Pool

const sizeClassesPerDoubling = 4

// getSizeClass rounds size up to a size class.
func getSizeClass(size int) (index, classBytes int) {
	shift := bits.Len(uint(size-1)) - bits.Len(sizeClassesPerDoubling)
	steps := (size-1)>>shift + 1
	return shift*sizeClassesPerDoubling + steps, steps << shift
}

// GetBuffer returns an empty buffer with a capacity of at least size. Large buffers are pooled,
// and begin at a page boundary like all large allocations of the Go runtime.
func GetBuffer(size int) []byte {
	if size < MinDirectBytes {
		return slices.Grow([]byte(nil), size)
	}
	index, classBytes := getSizeClass(size)
	if first, ok := bufferPools[index].Get().(*byte); ok {
		return unsafe.Slice(first, classBytes)[:0]
	}
	return make([]byte, 0, classBytes)
}

// PutBuffer releases a buffer. The caller must not use it afterwards.
func PutBuffer(buffer []byte) {
	if cap(buffer) >= MinDirectBytes {
		if index, classBytes := getSizeClass(cap(buffer)); classBytes == cap(buffer) {
			bufferPools[index].Put(unsafe.SliceData(buffer))
		}
	}
}
