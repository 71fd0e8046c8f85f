//go:build !linux

package handover

import (
	"errors"
	"os"
)

func renameExclusive(oldPath, newPath string) error {
	return &os.LinkError{Op: "rename", Old: oldPath, New: newPath, Err: errors.ErrUnsupported}
}
