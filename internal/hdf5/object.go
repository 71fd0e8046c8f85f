package hdf5

// #include "binding.h"
import "C"

import (
	"strings"
	"unsafe"
)

// Object is an open group or dataset. Paths are absolute or relative to it.
type Object struct {
	id     C.hid_t
	groups *groupCache // nil except in a File
}

// IsOpen is false for the zero Object.
func (o Object) IsOpen() bool { return o.id > 0 }

// Close releases the object.
func (o Object) Close() error { return callLibrary(func() { C.H5Oclose(o.id) }) }

func openObject(open func() C.hid_t) (o Object, err error) {
	err = callLibrary(func() { o.id = open() })
	return o, err
}

// Open opens a group or dataset.
func (o Object) Open(path string) (Object, error) {
	return openObject(func() C.hid_t {
		if o.groups != nil && o.groups.addresses[path] != 0 {
			return C.nx_open_address(o.id, o.groups.addresses[path])
		}
		group, name := o.locate(path)
		return C.H5Oopen(group, name, defaultProperties)
	})
}

// OpenAt opens the object with the given Address, even if it has been unlinked.
func (f *File) OpenAt(address uint64) (Object, error) {
	return openObject(func() C.hid_t { return C.nx_open_address(f.file, C.uint64_t(address)) })
}

// Has reports whether a link exists at path.
func (o Object) Has(path string) (exists bool) {
	_ = callLibrary(func() { // the library fails if the parent group is missing
		if exists = o.groups != nil && (o.groups.addresses[path] != 0 || path != "" && path == o.groups.openPath); !exists {
			group, name := o.locate(path)
			exists = C.H5Lexists(group, name, defaultProperties) > 0
		}
	})
	return exists
}

// IsGroup distinguishes a group from a dataset or a committed datatype.
func (o Object) IsGroup() (isGroup bool) {
	_ = callLibrary(func() {
		kind := C.H5Iget_type(o.id)
		isGroup = kind != C.H5I_DATASET && kind != C.H5I_DATATYPE
	})
	return isGroup
}

// Address identifies the object in its file, whichever link it was opened through.
func (o Object) Address() (address uint64, err error) {
	err = callLibrary(func() { address = uint64(C.nx_address(o.id)) })
	return address, err
}

// HeaderFreeBytes returns the space for links and attributes in the object's header, or -1 if the header has
// several chunks. Changing such a header in SWMR mode can corrupt the library's cache, after which every flush fails.
func (o Object) HeaderFreeBytes() (freeBytes int, err error) {
	err = callLibrary(func() { freeBytes = int(C.nx_header_free_bytes(o.id)) })
	return freeBytes, err
}

// Children returns the names of a group's links in ascending order.
func (o Object) Children() ([]string, error) { return o.listNames(false) }

// Attributes returns the names of the attributes in ascending order.
func (o Object) Attributes() ([]string, error) { return o.listNames(true) }

func (o Object) listNames(ofAttributes C.bool) (names []string, err error) {
	err = callLibrary(func() {
		var size C.size_t
		text := C.nx_list_names(o.id, ofAttributes, &size)
		defer C.free(unsafe.Pointer(text))
		names = strings.Split(C.GoStringN(text, C.int(size)), "\x00")
	})
	return names[:len(names)-1], err
}

// LinkKind is the type of a link.
type LinkKind int

// The link types. Every object of a file is reachable through hard links alone.
const (
	HardLink     LinkKind = C.H5L_TYPE_HARD
	SoftLink     LinkKind = C.H5L_TYPE_SOFT
	ExternalLink LinkKind = C.H5L_TYPE_EXTERNAL
)

// LinkKind returns the type of the last link of path, without following it.
func (o Object) LinkKind(path string) (kind LinkKind, err error) {
	err = callLibrary(func() { kind = LinkKind(C.nx_link_type(o.id, cString(path))) })
	return kind, err
}

// Link creates a hard link to target at path.
func (o Object) Link(path string, target Object) error {
	return callLibrary(func() {
		group, name := o.locate(path)
		C.H5Olink(target.id, group, name, utf8Links(), defaultProperties)
	})
}

// Unlink removes a link. The object keeps its space, because a live reader may have it open.
func (o Object) Unlink(path string) error {
	return callLibrary(func() {
		o.groups.closeGroup()
		target := C.H5Oopen(o.id, cString(path), defaultProperties)
		if o.groups != nil && C.H5Iget_type(target) == C.H5I_GROUP {
			clear(o.groups.addresses)
		}
		C.H5Oincr_refcount(target)
		C.H5Oclose(target)
		C.H5Ldelete(o.id, cString(path), defaultProperties)
	})
}
