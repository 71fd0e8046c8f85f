//go:build !linux

package storage

import (
	"errors"
	"os"
)

// Outside Linux there is no direct I/O and no preallocation, and only fence.check detects a takeover.

func openDirect(*os.File) *os.File { return nil }

func writeThroughSlot(_ []byte, file *os.File, data []byte, offset int64) (int, error) {
	return file.WriteAt(data, offset)
}

func truncateThroughSlot(_ []byte, file *os.File, size int64) error { return file.Truncate(size) }

func allocate(*os.File, int64, int64) error { return errors.ErrUnsupported }

func syncData(file *os.File) error { return file.Sync() }

func startWriteback(*os.File, int64, int64) {}
