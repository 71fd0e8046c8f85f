package hdf5

// #include "binding.h"
import "C"

import (
	"runtime/cgo"
	"unsafe"
)

// Storage receives the I/O of a file that is open for writing. The library calls it while
// it holds the package's lock, on the goroutine that called into the package. Write cannot
// fail, because the library does not recover from a failed write: Storage defers the error.
type Storage interface {
	// Size is the file's logical size.
	Size() int64
	// Extend raises the logical size to at least size.
	Extend(size int64)
	// Read fills data with the bytes at offset, and with zeros past the end.
	Read(data []byte, offset int64) error
	// Write copies data to offset.
	Write(data []byte, offset int64)
	// WaitForPayload returns once Read sees all that was written to chunks from Dataset.AllocateChunks.
	WaitForPayload()
}

// storageReadErr is the cause of the current call's failure, if that is a Storage.Read. The package's lock protects it.
var storageReadErr error

func getStorage(handle C.uintptr_t) Storage { return cgo.Handle(handle).Value().(Storage) }

//export nxStorageSize
func nxStorageSize(handle C.uintptr_t) C.uint64_t { return C.uint64_t(getStorage(handle).Size()) }

//export nxStorageExtend
func nxStorageExtend(handle C.uintptr_t, size C.uint64_t) { getStorage(handle).Extend(int64(size)) }

//export nxStorageRead
func nxStorageRead(handle C.uintptr_t, buffer unsafe.Pointer, size C.size_t, offset C.uint64_t, isRawData C.bool) C.int {
	storage := getStorage(handle)
	if isRawData {
		storage.WaitForPayload()
	}
	if err := storage.Read(unsafe.Slice((*byte)(buffer), size), int64(offset)); err != nil {
		storageReadErr = err
		return -1
	}
	return 0
}

//export nxStorageWrite
func nxStorageWrite(handle C.uintptr_t, buffer unsafe.Pointer, size C.size_t, offset C.uint64_t) {
	getStorage(handle).Write(unsafe.Slice((*byte)(buffer), size), int64(offset))
}
