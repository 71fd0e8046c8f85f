package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
)

// ErrFenced means that another process has taken the file over.
var ErrFenced = errors.New("another writer has taken the file over")

const (
	fenceSlotBytes = 64
	fenceSlotCount = maxConcurrentWrites + 1
	fenceBytes     = fenceSlotCount * fenceSlotBytes
)

// fence is revocable write access. An owner can be stopped between any check and its system
// call, so a check alone would not do. Instead, each system call that changes the file reads
// one argument from a shared mapping of the fence file. The next owner truncates that file,
// after which the kernel fails these calls with EFAULT.
//
// The mapping has no effect across machines. There, check detects that the fence file was replaced.
type fence struct {
	path     string
	identity fs.FileInfo
	mapping  []byte      // nil where the file system has no shared mappings
	slots    chan []byte // one for each concurrent system call
}

func revokeFence(path string) error {
	if err := os.Truncate(path, 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return removeIfExists(path)
}

// acquireFence revokes the fence at path, if there is one, and creates the next.
func acquireFence(path string) (*fence, error) {
	if err := revokeFence(path); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	memory := make([]byte, fenceBytes)
	if _, err := file.Write(memory); err != nil {
		return nil, err
	}
	f := &fence{path: path, slots: make(chan []byte, fenceSlotCount)}
	if f.identity, err = file.Stat(); err != nil {
		return nil, err
	}
	f.mapping, err = syscall.Mmap(int(file.Fd()), 0, fenceBytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err == nil {
		memory = f.mapping
	} else if !errors.Is(err, syscall.ENODEV) {
		return nil, os.NewSyscallError("mmap", err)
	}
	for i := range fenceSlotCount {
		f.slots <- memory[i*fenceSlotBytes:][:fenceSlotBytes]
	}
	return f, nil
}

// check returns ErrFenced if the fence file has been removed, moved or replaced.
func (f *fence) check() error {
	info, err := os.Stat(f.path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) || err == nil && !os.SameFile(info, f.identity) {
		return ErrFenced
	}
	return err
}

// withSlot runs a system call that reads an argument from slot.
func (f *fence) withSlot(call func(slot []byte) error) (err error) {
	slot := <-f.slots
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		f.slots <- slot
		value := recover()
		if _, isFault := value.(interface{ Addr() uintptr }); isFault || errors.Is(err, syscall.EFAULT) {
			err = ErrFenced
		} else if value != nil {
			panic(value)
		}
	}()
	for {
		if err = call(slot); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func (f *fence) writeAt(file *os.File, data []byte, offset int64) error {
	return f.withSlot(func(slot []byte) error {
		for len(data) > 0 {
			n, err := writeThroughSlot(slot, file, data, offset)
			if err != nil {
				return err
			}
			if n == 0 {
				return io.ErrShortWrite
			}
			data, offset = data[n:], offset+int64(n)
		}
		return nil
	})
}

func (f *fence) truncate(file *os.File, size int64) error {
	if err := f.check(); err != nil {
		return err
	}
	return f.withSlot(func(slot []byte) error { return truncateThroughSlot(slot, file, size) })
}

func (f *fence) close() error {
	if f.mapping == nil {
		return nil
	}
	return syscall.Munmap(f.mapping)
}
