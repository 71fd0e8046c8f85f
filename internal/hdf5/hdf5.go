// Package hdf5 owns the HDF Group's C library: it is the only binding, and the
// only lock around the library. Any goroutine may call anything. Buffers are
// checked against their shapes here, and none is kept after a call returns.
package hdf5

// #cgo pkg-config: hdf5
// #include "binding.h"
import "C"

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"unsafe"

	"nxwriter/internal/ndarray"
)

const defaultProperties = C.H5P_DEFAULT

var libraryLock sync.Mutex

// callLibrary runs library calls under the lock and returns the first failure among
// them. They need no checks of their own: after a failure, later calls fail
// harmlessly on the invalid id.
func callLibrary(calls func()) error {
	libraryLock.Lock()
	defer libraryLock.Unlock()
	runtime.LockOSThread() // the library's error stack belongs to a thread
	defer runtime.UnlockOSThread()
	C.nx_begin()
	storageReadErr = nil
	calls()
	if !hasFailed() {
		return nil
	}
	if storageReadErr != nil {
		return storageReadErr
	}
	text := C.GoString(&C.nx_error[0])
	if match := errnoPattern.FindStringSubmatch(text); match != nil {
		errno, _ := strconv.Atoi(match[1])
		return fmt.Errorf("HDF5: %w", syscall.Errno(errno))
	}
	return fmt.Errorf("HDF5: %s", text)
}

var errnoPattern = regexp.MustCompile(`errno = ([1-9]\d*)`)

func hasFailed() bool { return C.nx_error[0] != 0 }

// Version is the library's, as major.minor.release.
func Version() string {
	var major, minor, release C.uint
	_ = callLibrary(func() { C.H5get_libversion(&major, &minor, &release) })
	return fmt.Sprintf("%d.%d.%d", major, minor, release)
}

// Handles counts the files, groups, datasets and attributes that are open.
func Handles() (n int) {
	const kinds = C.H5F_OBJ_FILE | C.H5F_OBJ_GROUP | C.H5F_OBJ_DATASET | C.H5F_OBJ_ATTR
	_ = callLibrary(func() { n = int(C.H5Fget_obj_count(C.H5F_OBJ_ALL, kinds)) })
	return n
}

// cString is valid for the call that it is passed to.
func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(unsafe.StringData(s + "\x00"))) }

func toPointer[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

func toDimensions(shape []int) *C.hsize_t {
	dims := make([]C.hsize_t, len(shape)+1)
	for i, length := range shape {
		dims[i] = C.hsize_t(length) // -1 becomes H5S_UNLIMITED
	}
	return &dims[0]
}

func newSpace(shape []int) C.hid_t {
	if len(shape) == 0 {
		return C.H5Screate(C.H5S_SCALAR)
	}
	return C.H5Screate_simple(C.int(len(shape)), toDimensions(shape), nil)
}

// Element is the type of a dataset's or attribute's elements.
type Element struct {
	Type  ndarray.Type
	Width int // for ndarray.Text: bytes, or 0 for variable length
}

// Size is the bytes in one element, and 0 for variable-length text.
func (e Element) Size() int {
	if e.Type == ndarray.Text {
		return e.Width
	}
	return e.Type.Size()
}

// newType returns an id for the caller to close.
func (e Element) newType() C.hid_t {
	if e.Type == ndarray.Text {
		return C.nx_string_type(C.size_t(e.Width))
	}
	return C.H5Tcopy(C.nx_number_type(C.int(e.Type)))
}

func getElement(id C.hid_t) Element {
	class, size := C.H5Tget_class(id), int(C.H5Tget_size(id))
	if class == C.H5T_STRING {
		if C.H5Tis_variable_str(id) > 0 {
			size = 0
		}
		return Element{ndarray.Text, size}
	}
	if class != C.H5T_INTEGER && class != C.H5T_FLOAT {
		return Element{}
	}
	signed := class == C.H5T_INTEGER && C.H5Tget_sign(id) == C.H5T_SGN_2
	for t := ndarray.Int8; t <= ndarray.Float64; t++ {
		if t.Size() == size && t.IsFloat() == (class == C.H5T_FLOAT) && t.IsSigned() == signed {
			return Element{Type: t}
		}
	}
	return Element{}
}

// newSharedProperties returns a function that creates a property list on its first call, for the life of the process.
func newSharedProperties(class C.int, set func(C.hid_t)) func() C.hid_t {
	return sync.OnceValue(func() C.hid_t {
		list := C.nx_create_properties(class)
		set(list)
		return list
	})
}

var (
	utf8Links = newSharedProperties(C.NX_LINK_CREATE, func(list C.hid_t) { C.H5Pset_char_encoding(list, C.H5T_CSET_UTF8) })
	// Copies keep the free space of their object headers.
	exactCopies    = newSharedProperties(C.NX_OBJECT_COPY, func(list C.hid_t) { C.H5Pset_copy_object(list, C.H5O_COPY_PRESERVE_NULL_FLAG) })
	utf8Attributes = newSharedProperties(C.NX_ATTRIBUTE_CREATE, func(list C.hid_t) { C.H5Pset_char_encoding(list, C.H5T_CSET_UTF8) })
)
