package writer

import (
	"fmt"
	"slices"

	"nxwriter/internal/hdf5"
)

const (
	// maxMappingCount bounds the mappings of a virtual dataset, because the library needs about 20 kB of
	// memory for each to create it. Pulses that alternate between shards have a mapping each.
	maxMappingCount = 2000
	// mappingGroupPath has the virtual datasets through which one with more mappings reaches its data files.
	mappingGroupPath = "/nxwriter_mappings"
)

// nestMappings returns a column's mappings. If there are too many, it stores them
// in virtual datasets for consecutive ranges of rows, and returns the mappings of those.
func (f *File) nestMappings(c *column) (nested []hdf5.Mapping) {
	remaining := c.virtual.mappings
	if len(remaining) <= maxMappingCount {
		return remaining
	}
	if !f.exists(mappingGroupPath) {
		f.createGroup(mappingGroupPath, true, newTextAttribute("NX_class", "NXcollection"))
	}
	for len(remaining) > 0 {
		count, endRow := findMappingRange(remaining)
		mappings, firstRow := slices.Clone(remaining[:count]), remaining[0].FirstRow
		for i := range mappings {
			mappings[i].FirstRow -= firstRow
		}
		f.dataFiles.nestedCount++
		path := fmt.Sprintf("%s/%06d", mappingGroupPath, f.dataFiles.nestedCount)
		f.runLibraryCall("create", path, func() error {
			return closeAfter(f.h5.CreateVirtual(path, c.Element, c.RowShape, endRow-firstRow, mappings))(newAttributeSetter(nil))
		})
		nested = append(nested, hdf5.Mapping{SourceFile: ".", SourcePath: path, SourceRowShape: c.RowShape, FirstRow: firstRow, RowCount: endRow - firstRow, BlockCount: 1})
		remaining = remaining[count:]
	}
	return nested
}

// findMappingRange returns how many of mappings, which ascend by first row, to store together, and the row
// at which those end. No later mapping has a row before it. mappingBuilder ensures that such counts are frequent.
func findMappingRange(mappings []hdf5.Mapping) (count, endRow int) {
	for _, m := range mappings {
		if count >= maxMappingCount/2 && m.FirstRow >= endRow {
			break
		}
		count, endRow = count+1, max(endRow, m.FirstRow+(m.BlockCount-1)*m.Stride+m.RowCount)
	}
	return count, endRow
}
