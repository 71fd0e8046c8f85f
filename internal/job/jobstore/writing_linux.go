package jobstore

import (
	"os"

	"golang.org/x/sys/unix"
)

// newMarkLock describes a lock on a byte beyond the end of any file, which blocks no reader or writer.
func newMarkLock(kind int16) *unix.Flock_t { return &unix.Flock_t{Type: kind, Start: 1 << 62, Len: 1} }

// MarkWriting tells HasWriter that a job's file is being written, until the handle is closed or its process dies.
func MarkWriting(handle *os.File) {
	_ = unix.FcntlFlock(handle.Fd(), unix.F_OFD_SETLK, newMarkLock(unix.F_RDLCK)) // without locks, HasWriter fails too
}

// HasWriter reports whether a writer has marked a file, or fails if the file system has no such locks.
func HasWriter(path string) (bool, error) {
	handle, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer handle.Close()
	lock := newMarkLock(unix.F_WRLCK)
	err = unix.FcntlFlock(handle.Fd(), unix.F_OFD_GETLK, lock)
	return err == nil && lock.Type != unix.F_UNLCK, err
}
