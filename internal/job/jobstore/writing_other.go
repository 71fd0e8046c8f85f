//go:build !linux

package jobstore

import (
	"errors"
	"os"
)

// MarkWriting needs Linux's locks.
func MarkWriting(*os.File) {}

// HasWriter fails on this operating system.
func HasWriter(string) (bool, error) { return false, errors.ErrUnsupported }
