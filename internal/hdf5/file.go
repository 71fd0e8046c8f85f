package hdf5

// #include "binding.h"
import "C"

import (
	"fmt"
	"runtime/cgo"
	"unsafe"
)

// File is an open file. As an Object it is the root group.
type File struct {
	Object
	file    C.hid_t
	name    string
	storage cgo.Handle // 0 with the library's default driver
}

// Mode is the access mode of Open.
type Mode int

// The modes.
const (
	Read      Mode = iota // for a closed file, or one that is being written in SWMR mode
	ReadWrite             // for a closed file
	Recover               // ReadWrite for a file whose superblock says that a writer has it open
)

func newFileAccess() C.hid_t {
	access := C.nx_create_properties(C.NX_FILE_ACCESS)
	C.H5Pset_libver_bounds(access, C.H5F_LIBVER_V110, C.H5F_LIBVER_V110)
	C.H5Pset_fclose_degree(access, C.H5F_CLOSE_STRONG)
	// Callers stage their own writes, so a chunk cache would only add a copy.
	C.H5Pset_cache(access, 0, 0, 0, 1)
	// Each flush walks the whole metadata cache, whose entries also take ten times their nominal size.
	cache := C.H5AC_cache_config_t{version: C.H5AC__CURR_CACHE_CONFIG_VERSION}
	C.H5Pget_mdc_config(access, &cache)
	cache.max_size = cache.initial_size
	C.H5Pset_mdc_config(access, &cache)
	C.H5Pset_alignment(access, 64<<10, 4096)
	// A reader's lock must never fail a writer. Writers exclude each other by other means.
	C.H5Pset_file_locking(access, false, true)
	return access
}

// Create creates or truncates a file, in a format that HDF5 1.10 reads.
func Create(path string) (*File, error) { return CreateOn(nil, path) }

// CreateOn creates a file on an empty Storage. name is used in error messages.
func CreateOn(storage Storage, name string) (*File, error) {
	return openFile(storage, name, func(access C.hid_t) C.hid_t { return C.nx_create_file(cString(name), access) })
}

// Open opens a file.
func Open(path string, mode Mode) (*File, error) {
	if mode != Read {
		return OpenOn(nil, path, mode)
	}
	if f, err := openClosed(path); err == nil {
		return f, nil
	}
	return openFile(nil, path, func(access C.hid_t) C.hid_t { return C.nx_open_file(cString(path), false, true, access) })
}

// OpenOn opens the file on a Storage with mode ReadWrite or Recover. name is used in error messages.
func OpenOn(storage Storage, name string, mode Mode) (*File, error) {
	return openFile(storage, name, func(access C.hid_t) C.hid_t {
		if mode == ReadWrite {
			return C.nx_open_file(cString(name), true, false, access)
		}
		// The property is private, but is what the library's own h5clear sets.
		enabled := C.hbool_t(true)
		C.H5Pset(access, cString("clear_status_flags"), unsafe.Pointer(&enabled))
		file := C.nx_open_file(cString(name), true, false, access)
		// Space may have been allocated past the end that the superblock records.
		C.H5Fincrement_filesize(file, 0)
		return file
	})
}

func openClosed(path string) (*File, error) {
	return openFile(nil, path, func(access C.hid_t) C.hid_t { return C.nx_open_file(cString(path), false, false, access) })
}

// IsClosed reports whether a file opens without SWMR, as only a properly closed one does.
func IsClosed(path string) bool {
	f, err := openClosed(path)
	return err == nil && f.Close() == nil
}

// openFile uses the library's default driver if storage is nil.
func openFile(storage Storage, name string, open func(access C.hid_t) C.hid_t) (*File, error) {
	f := &File{name: name}
	err := callLibrary(func() {
		access := newFileAccess()
		if storage != nil {
			f.storage = cgo.NewHandle(storage)
			C.nx_set_driver(access)
		}
		C.nx_set_storage_to_open(C.uintptr_t(f.storage))
		f.file = open(access)
		C.nx_set_storage_to_open(0)
		C.H5Pclose(access)
		if hasFailed() {
			f.closeLocked()
		}
	})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", name, err)
	}
	f.Object = Object{f.file, new(groupCache)}
	if storage != nil { // its driver follows no external link, so every address is in this file
		f.groups.addresses = map[string]C.uint64_t{}
	}
	return f, nil
}

// StartSWMR lets readers open the file while it is written. Close every object first:
// otherwise closing the file takes time quadratic in their number.
func (f *File) StartSWMR() error {
	return callLibrary(func() {
		f.groups.closeGroup()
		C.H5Fstart_swmr_write(f.file)
	})
}

// Reopen closes a file that is on a Storage, with all its objects, and opens it with mode ReadWrite.
// After an error the file is closed.
func (f *File) Reopen() error {
	storage, addresses := f.storage.Value().(Storage), f.groups.addresses
	if err := f.Close(); err != nil {
		return err
	}
	reopened, err := OpenOn(storage, f.name, ReadWrite)
	if err == nil {
		*f = *reopened
		f.groups.addresses = addresses
	}
	return err
}

// IsSWMR reports whether StartSWMR has been called.
func (f *File) IsSWMR() (isSWMR bool) {
	return callLibrary(func() { isSWMR = bool(C.nx_is_swmr_writer(f.file)) }) == nil && isSWMR
}

// Flush writes the library's cached metadata. It does not sync.
func (f *File) Flush() error { return callLibrary(func() { C.H5Fflush(f.file, C.H5F_SCOPE_LOCAL) }) }

// Close closes the file and all its objects. Success does not undo an earlier failure.
func (f *File) Close() error { return callLibrary(f.closeLocked) }

func (f *File) closeLocked() {
	// After a failed close the library may still call the driver, so the handle stays valid.
	if isClosed := f.file <= 0 || C.H5Fclose(f.file) >= 0; isClosed && f.storage != 0 {
		f.storage.Delete()
	}
	f.file, f.storage = 0, 0
}
