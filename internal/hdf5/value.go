package hdf5

// #include "binding.h"
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"nxwriter/internal/ndarray"
)

// MaxCompactBytes is the size up to which a dataset's value lives in its header.
const MaxCompactBytes = 1 << 10

var (
	contiguousDatasets = newSharedProperties(C.NX_DATASET_CREATE, func(list C.hid_t) { C.H5Pset_obj_track_times(list, false) })
	compactDatasets    = newSharedProperties(C.NX_DATASET_CREATE, func(list C.hid_t) {
		C.H5Pset_obj_track_times(list, false)
		C.H5Pset_layout(list, C.H5D_COMPACT)
	})
)

// withValue calls use, under libraryLock, with the datatype, dataspace and buffer of an array.
func withValue(a ndarray.Array, use func(element, space C.hid_t, data unsafe.Pointer)) error {
	data := a.Data
	if a.Type == ndarray.Text && a.Width > 0 {
		data = make([]byte, a.Width*len(a.Text))
		for i, text := range a.Text {
			copy(data[i*a.Width:(i+1)*a.Width], text)
		}
	}
	element := Element{a.Type, a.Width}
	if len(data) != a.Len()*element.Size() || a.Type == ndarray.Text && len(a.Text) != a.Len() {
		return fmt.Errorf("a value does not fill its shape %v", a.Shape)
	}
	buffer := toPointer(data)
	if element == (Element{Type: ndarray.Text}) {
		texts := make([]*C.char, len(a.Text))
		for i, text := range a.Text {
			texts[i] = C.CString(text)
			defer C.free(unsafe.Pointer(texts[i]))
		}
		buffer = toPointer(texts)
	}
	if a.Len() == 0 {
		buffer = unsafe.Pointer(new(byte)) // the library refuses a null buffer, even for no elements
	}
	return callLibrary(func() {
		id, space := element.newType(), newSpace(a.Shape)
		use(id, space, buffer)
		C.H5Sclose(space)
		C.H5Tclose(id)
	})
}

// CreateValue creates a dataset of fixed size. With an empty path it is anonymous until it is linked.
func (o Object) CreateValue(path string, a ndarray.Array) (dataset Object, err error) {
	err = withValue(a, func(element, space C.hid_t, data unsafe.Pointer) {
		list := contiguousDatasets()
		if len(a.Data) > 0 && len(a.Data) <= MaxCompactBytes {
			list = compactDatasets()
		}
		dataset.id = o.createDataset(path, element, space, list)
		C.H5Dwrite(dataset.id, element, C.H5S_ALL, C.H5S_ALL, defaultProperties, data)
	})
	return dataset, err
}

func (o Object) createDataset(path string, element, space, list C.hid_t) C.hid_t {
	if path == "" {
		return C.H5Dcreate_anon(o.id, element, space, list, defaultProperties)
	}
	group, name := o.locate(path)
	return C.H5Dcreate2(group, name, element, space, utf8Links(), list, defaultProperties)
}

// SetValue overwrites a dataset with an array of the same shape.
func (o Object) SetValue(a ndarray.Array) error {
	return withValue(a, func(element, space C.hid_t, data unsafe.Pointer) {
		C.H5Dwrite(o.id, element, space, C.H5S_ALL, defaultProperties, data)
	})
}

// SetAttributes writes attributes, replacing those of the same names.
func (o Object) SetAttributes(attributes ...ndarray.Attribute) error {
	for _, a := range attributes {
		err := withValue(a.Value, func(element, space C.hid_t, data unsafe.Pointer) {
			name := cString(a.Name)
			if C.H5Aexists(o.id, name) > 0 {
				C.H5Adelete(o.id, name)
			}
			id := C.H5Acreate2(o.id, name, element, space, utf8Attributes(), defaultProperties)
			C.H5Awrite(id, element, data)
			C.H5Aclose(id)
		})
		if err != nil {
			return fmt.Errorf("attribute %q: %w", a.Name, err)
		}
	}
	return nil
}

// HasAttribute reports whether the attribute exists.
func (o Object) HasAttribute(name string) (has bool) {
	_ = callLibrary(func() { has = C.H5Aexists(o.id, cString(name)) > 0 })
	return has
}

// ErrUnsupportedType is the error for values that are neither numbers nor text.
var ErrUnsupportedType = errors.New("neither numbers nor text")

// Attribute reads an attribute.
func (o Object) Attribute(name string) (a ndarray.Array, err error) {
	err = callLibrary(func() {
		id := C.H5Aopen(o.id, cString(name), defaultProperties)
		a = readValue(C.H5Aget_type(id), C.H5Aget_space(id), getElement, func(element C.hid_t, data unsafe.Pointer) { C.H5Aread(id, element, data) })
		C.H5Aclose(id)
	})
	return a, checkSupported(a, err)
}

// Value reads a whole dataset.
func (o Object) Value() (ndarray.Array, error) { return o.readDataset(getElement) }

func (o Object) readDataset(toElement func(storedType C.hid_t) Element) (a ndarray.Array, err error) {
	err = callLibrary(func() {
		a = readValue(C.H5Dget_type(o.id), C.H5Dget_space(o.id), toElement, func(element C.hid_t, data unsafe.Pointer) {
			C.H5Dread(o.id, element, C.H5S_ALL, C.H5S_ALL, defaultProperties, data)
		})
	})
	return a, checkSupported(a, err)
}

func checkSupported(a ndarray.Array, err error) error {
	if err == nil && a.Type == ndarray.Unknown {
		return ErrUnsupportedType
	}
	return err
}

// readValue closes stored and space.
func readValue(storedType, space C.hid_t, toElement func(storedType C.hid_t) Element, read func(element C.hid_t, data unsafe.Pointer)) ndarray.Array {
	defer C.H5Tclose(storedType)
	defer C.H5Sclose(space)
	element := toElement(storedType)
	a := ndarray.Array{Type: element.Type, Width: element.Width, Shape: getShape(space)}
	switch {
	case hasFailed() || a.Type == ndarray.Unknown || a.Len() == 0:
	case a.Type != ndarray.Text:
		a.Data = make([]byte, a.Len()*element.Size())
		read(C.nx_number_type(C.int(a.Type)), toPointer(a.Data))
	case a.Width > 0:
		data := make([]byte, a.Len()*a.Width)
		read(storedType, toPointer(data))
		for ; len(data) > 0; data = data[a.Width:] {
			a.Text = append(a.Text, string(bytes.TrimRight(data[:a.Width], "\x00")))
		}
	default:
		texts := make([]*C.char, a.Len())
		read(storedType, toPointer(texts))
		for _, text := range texts {
			a.Text = append(a.Text, C.GoString(text))
			C.H5free_memory(unsafe.Pointer(text))
		}
	}
	return a
}

func getShape(space C.hid_t) []int {
	if C.H5Sget_simple_extent_type(space) == C.H5S_NULL {
		return []int{0}
	}
	var dims [C.H5S_MAX_RANK]C.hsize_t
	shape := make([]int, max(0, C.H5Sget_simple_extent_dims(space, &dims[0], nil)))
	for i := range shape {
		shape[i] = int(dims[i])
	}
	return shape
}

// IsVirtual reports whether a dataset maps the rows of other datasets.
func (o Object) IsVirtual() bool { return o.hasStorageLayout(C.H5D_VIRTUAL) }

// IsCompact reports whether a dataset's elements are in its object header.
func (o Object) IsCompact() bool { return o.hasStorageLayout(C.H5D_COMPACT) }

func (o Object) hasStorageLayout(layout C.H5D_layout_t) (hasLayout bool) {
	_ = callLibrary(func() { // an object that is no dataset has no layout
		list := C.H5Dget_create_plist(o.id)
		hasLayout = C.H5Pget_layout(list) == layout
		C.H5Pclose(list)
	})
	return hasLayout
}
