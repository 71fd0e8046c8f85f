package hdf5

// #include "binding.h"
import "C"

import (
	"fmt"
	"slices"
	"strings"
)

// Mapping maps consecutive rows of a source dataset to blocks of rows of a virtual dataset.
// It is always a regular hyperslab, the only selection that the format of HDF5 1.10 stores with 64-bit coordinates.
type Mapping struct {
	// SourceFile is relative to the virtual dataset's file, or "." for that file itself.
	SourceFile, SourcePath string
	SourceFirstRow         int
	// SourceRowShape may be smaller than the virtual dataset's, or lack its first axes.
	SourceRowShape []int
	// There are BlockCount blocks of RowCount rows, at FirstRow, FirstRow+Stride, and so on.
	FirstRow, RowCount, BlockCount, Stride int
	// IsUnlimited makes a single block, and the virtual dataset, grow with the source. This process must not query its shape.
	IsUnlimited bool
}

const unlimited = -1

// CreateVirtual creates a virtual dataset of rowCount rows. With an empty path it is anonymous until it is linked.
// Elements that are not mapped, or whose source is missing, read as zeros without an error.
func (o Object) CreateVirtual(path string, element Element, rowShape []int, rowCount int, mappings []Mapping) (Object, error) {
	maxRowCount := rowCount
	for _, m := range mappings {
		if m.IsUnlimited {
			maxRowCount = unlimited
		} else if min(m.FirstRow, m.SourceFirstRow, m.RowCount-1, m.BlockCount-1) < 0 || m.FirstRow+(m.BlockCount-1)*m.Stride+m.RowCount > rowCount {
			return Object{}, fmt.Errorf("mapping %+v is empty or outside the %d rows of %s", m, rowCount, path)
		}
	}
	escape := strings.NewReplacer("%", "%%").Replace // the library takes names as printf formats
	return openObject(func() C.hid_t {
		list, elementType, space := C.nx_create_properties(C.NX_DATASET_CREATE), element.newType(), newRowSpace(rowCount, maxRowCount, rowShape)
		defer C.H5Pclose(list)
		defer C.H5Tclose(elementType)
		defer C.H5Sclose(space)
		C.H5Pset_obj_track_times(list, false)
		C.H5Pset_layout(list, C.H5D_VIRTUAL)
		for _, m := range mappings {
			sourceRowCount := m.BlockCount * m.RowCount
			sourceSpace := newRowSpace(m.SourceFirstRow+sourceRowCount, unlimited, m.SourceRowShape)
			if m.IsUnlimited {
				m.RowCount, sourceRowCount = unlimited, unlimited
			}
			selectBlocks(sourceSpace, m.SourceFirstRow, sourceRowCount, 1, 1, m.SourceRowShape)
			blockShape := append(slices.Repeat([]int{1}, len(rowShape)-len(m.SourceRowShape)), m.SourceRowShape...)
			selectBlocks(space, m.FirstRow, m.RowCount, m.BlockCount, max(m.Stride, 1), blockShape)
			C.H5Pset_virtual(list, space, cString(escape(m.SourceFile)), cString(escape(m.SourcePath)), sourceSpace)
			C.H5Sclose(sourceSpace)
		}
		C.H5Sselect_all(space)
		return o.createDataset(path, elementType, space, list)
	})
}

func newRowSpace(rowCount, maxRowCount int, rowShape []int) C.hid_t {
	shape, maxShape := slices.Concat([]int{rowCount}, rowShape), slices.Concat([]int{maxRowCount}, rowShape)
	return C.H5Screate_simple(C.int(len(shape)), toDimensions(shape), toDimensions(maxShape))
}

// VirtualSource is a source dataset of a virtual dataset.
type VirtualSource struct{ File, Path string }

// VirtualSources returns the source of each mapping of a dataset, or nil if it is not virtual.
func (o Object) VirtualSources() (sources []VirtualSource, err error) {
	unescape := strings.NewReplacer("%%", "%").Replace
	err = callLibrary(func() {
		list := C.H5Dget_create_plist(o.id)
		defer C.H5Pclose(list)
		if C.H5Pget_layout(list) != C.H5D_VIRTUAL {
			return
		}
		var count C.size_t
		C.H5Pget_virtual_count(list, &count)
		for i := range count {
			file := readName(func(name *C.char, size C.size_t) C.ssize_t { return C.H5Pget_virtual_filename(list, i, name, size) })
			path := readName(func(name *C.char, size C.size_t) C.ssize_t { return C.H5Pget_virtual_dsetname(list, i, name, size) })
			sources = append(sources, VirtualSource{unescape(file), unescape(path)})
		}
	})
	return sources, err
}

// readName calls a library function that returns a name's length and copies as much of the name as fits.
func readName(get func(name *C.char, size C.size_t) C.ssize_t) string {
	name := make([]C.char, max(get(nil, 0), 0)+1)
	get(&name[0], C.size_t(len(name)))
	return C.GoString(&name[0])
}
