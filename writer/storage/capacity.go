package storage

import (
	"errors"
	"math"
	"os"
	"syscall"
)

const (
	// The file grows by a quarter of its size at a time, within these limits.
	minGrowthBytes = 1 << 20
	maxGrowthBytes = 64 << 20
	// keptFreeBytes is left on the disk for job records and checkpoints.
	keptFreeBytes = 1 << 20
	// lowSpaceBytes is the free space below which each growth of the file calls for a checkpoint.
	lowSpaceBytes = 4 * maxGrowthBytes
	// writebackBytes is the amount of buffered writes after which writeback is started.
	writebackBytes = 8 << 20
)

var errDiskFull error = syscall.ENOSPC

// capacity tracks the file's preallocated space. File systems run direct writes
// concurrently only within the file's size, so the size is raised ahead of them.
type capacity struct {
	size  int64 // the file's size on disk
	isLow bool

	bufferedBytes   int // since the last start of writeback
	writebackOffset int64
}

// IsLowOnSpace reports whether the file has grown on an almost full disk since the last
// checkpoint. A checkpoint now limits what a rollback discards when the disk is full.
func (f *File) IsLowOnSpace() bool { return f.capacity.isLow }

// reserve preallocates the file up to at least end.
func (f *File) reserve(end int64) {
	if end <= f.capacity.size {
		return
	}
	f.run("reserve space", func() (err error) {
		spare := getFreeBytes(f.handle) - keptFreeBytes - (end - f.capacity.size)
		if spare < 0 {
			return errDiskFull
		}
		f.capacity.isLow = spare < lowSpaceBytes
		growth := min(max(end/4, minGrowthBytes), maxGrowthBytes, spare/4)
		for _, size := range []int64{end + growth, end} { // a quota or a limit may allow less than the disk has
			if err = allocate(f.handle, f.capacity.size, size-f.capacity.size); err == nil || errors.Is(err, errors.ErrUnsupported) {
				if err = f.truncate(size); err == nil {
					break
				}
			}
		}
		return err
	})
}

func (f *File) truncate(size int64) error {
	err := f.fence.truncate(f.handle, size)
	if err == nil {
		f.capacity.size = size
	}
	return err
}

// startWriteback shortens the next sync by sending new buffered data to the disk early.
func (c *capacity) startWriteback(file *os.File, size int64, writtenBytes int) {
	if c.bufferedBytes += writtenBytes; c.bufferedBytes >= writebackBytes && size > c.writebackOffset {
		startWriteback(file, c.writebackOffset, size-c.writebackOffset)
		c.bufferedBytes, c.writebackOffset = 0, size
	}
}

// getFreeBytes returns a very large number if the file system does not report its free space.
func getFreeBytes(file *os.File) int64 {
	var stat syscall.Statfs_t
	if syscall.Fstatfs(int(file.Fd()), &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64 / 2
	}
	return int64(stat.Bavail * uint64(stat.Bsize))
}
