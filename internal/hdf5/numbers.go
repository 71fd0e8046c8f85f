package hdf5

// #include "binding.h"
import "C"

import (
	"fmt"

	"nxwriter/internal/ndarray"
)

// getNumericElement is like getElement, but also accepts the types that the library can
// convert to an ndarray.Type. Such values cannot be written back in their original type.
func getNumericElement(id C.hid_t) Element {
	element := getElement(id)
	switch class := C.H5Tget_class(id); {
	case class == C.H5T_ENUM:
		base := C.H5Tget_super(id)
		defer C.H5Tclose(base)
		return getElement(base)
	case class == C.H5T_FLOAT && element.Type == ndarray.Unknown:
		return Element{Type: ndarray.Float64}
	case class == C.H5T_STRING:
		return Element{}
	}
	return element
}

// DescribeNumbers returns the element and shape that Numbers would give.
func (o Object) DescribeNumbers() (Element, []int, error) { return o.describe(getNumericElement) }

// Numbers reads a whole dataset of numbers. An enum, such as h5py's bool, comes
// as its integers, and a float of unusual size as float64.
func (o Object) Numbers() (ndarray.Array, error) {
	a, err := o.readDataset(getNumericElement)
	if err != nil {
		// The library's own error mentions only its search for plug-ins.
		if name, missing := o.findMissingFilter(); missing {
			err = fmt.Errorf("needs the HDF5 filter %s, which is not installed", name)
		}
	}
	return a, err
}

func (o Object) findMissingFilter() (description string, missing bool) {
	_ = callLibrary(func() { // a failed search for a plugin is an error to the library
		list := C.H5Dget_create_plist(o.id)
		defer C.H5Pclose(list)
		for i := range C.H5Pget_nfilters(list) {
			var name [64]C.char
			id := C.H5Pget_filter2(list, C.uint(i), nil, nil, nil, C.size_t(len(name)), &name[0], nil)
			if C.H5Zfilter_avail(id) <= 0 {
				description, missing = fmt.Sprintf("%q (%d)", C.GoString(&name[0]), id), true
				return
			}
		}
	})
	return description, missing
}
