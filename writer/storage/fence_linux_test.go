package storage

import (
	"errors"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestKernelRejectsAWriteThatWasPreparedBeforeATakeover(t *testing.T) {
	f := createFile(t)
	f.Write([]byte("original"), 0)
	check(t, errors.Join(f.Checkpoint(nil), f.Finish()))

	err := f.fence.withSlot(func(slot []byte) error {
		_, err := writeThroughSlot(slot, f.handle, []byte("o"), 0) // leaves a valid iovec in slot
		check(t, err)
		successor, _, err := Recover(f.handle, f.options)
		check(t, err)
		defer successor.Close()
		_, _, errno := unix.Syscall6(unix.SYS_PWRITEV, f.handle.Fd(), uintptr(unsafe.Pointer(&slot[0])), 1, 1, 0, 0)
		return errno
	})
	laterWrite := f.fence.writeAt(f.handle, []byte("stale"), 0)
	laterTruncate := f.fence.withSlot(func(slot []byte) error { return truncateThroughSlot(slot, f.handle, 0) })
	for _, err := range []error{err, laterWrite, laterTruncate, f.fence.check()} {
		if !errors.Is(err, ErrFenced) {
			t.Errorf("error = %v; expected ErrFenced", err)
		}
	}
	if contents, err := os.ReadFile(f.handle.Name()); string(contents) != "original" {
		t.Errorf("the file holds %q: %v", contents, err)
	}
}
