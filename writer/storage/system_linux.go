package storage

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// getDescriptorPath returns a path to this very file, even if it has been renamed.
func getDescriptorPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// openDirect returns nil if the file system has no direct I/O.
func openDirect(file *os.File) *os.File {
	direct, _ := os.OpenFile(getDescriptorPath(file), os.O_WRONLY|unix.O_DIRECT, 0)
	return direct
}

// writeThroughSlot is pwritev with its iovec in slot.
func writeThroughSlot(slot []byte, file *os.File, data []byte, offset int64) (int, error) {
	var pinner runtime.Pinner
	pinner.Pin(&data[0])
	defer pinner.Unpin()
	iovec := (*[2]uintptr)(unsafe.Pointer(&slot[0]))
	*iovec = [2]uintptr{uintptr(unsafe.Pointer(&data[0])), uintptr(len(data))}
	n, _, errno := unix.Syscall6(unix.SYS_PWRITEV, file.Fd(), uintptr(unsafe.Pointer(iovec)), 1, uintptr(offset), uintptr(offset>>32), 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// truncateThroughSlot is truncate with its path in slot.
func truncateThroughSlot(slot []byte, file *os.File, size int64) error {
	copy(slot, getDescriptorPath(file)+"\x00")
	switch _, _, errno := unix.Syscall(unix.SYS_TRUNCATE, uintptr(unsafe.Pointer(&slot[0])), uintptr(size), 0); errno {
	case 0:
		return nil
	case unix.EACCES, unix.ENOENT: // the file is read-only by now, or /proc is not mounted
		return file.Truncate(size)
	default:
		return errno
	}
}

// allocate reserves blocks. It changes neither the file's contents nor its size, and so needs no fence.
func allocate(file *os.File, offset, length int64) error {
	return retryInterrupted(func() error { return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length) })
}

func syncData(file *os.File) error {
	return retryInterrupted(func() error { return unix.Fdatasync(int(file.Fd())) })
}

func retryInterrupted(call func() error) error {
	for {
		if err := call(); err != unix.EINTR { //nolint:errorlint // a bare errno
			return err
		}
	}
}

// startWriteback is a hint; the next sync reports any failure.
func startWriteback(file *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}
