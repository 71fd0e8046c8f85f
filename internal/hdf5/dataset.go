package hdf5

// #include "binding.h"
import "C"

import (
	"fmt"
	"slices"

	"nxwriter/internal/ndarray"
)

// Filter is a stage of a dataset's filter pipeline. The library need not have an implementation of it.
type Filter struct {
	ID         int
	Parameters []uint32
}

// DatasetLayout is the element type, shape and chunking of a dataset that grows by rows.
type DatasetLayout struct {
	Element
	RowShape  []int // the shape after the first axis
	ChunkRows int   // 0 for a dataset of fixed size
	Filters   []Filter
}

// RowBytes is the size of one row in bytes.
func (f *DatasetLayout) RowBytes() int { return f.Size() * ndarray.Count(f.RowShape) }

func (f *DatasetLayout) getShape(rowCount int) []int {
	return slices.Concat([]int{rowCount}, f.RowShape)
}

// selectBlocks selects blockCount blocks of rowCount rows that begin stride apart. Each row has rowShape, at its origin.
func selectBlocks(space C.hid_t, firstRow, rowCount, blockCount, stride int, rowShape []int) {
	block := slices.Concat([]int{rowCount}, rowShape)
	origin, strides, counts := make([]int, len(block)), slices.Repeat([]int{1}, len(block)), slices.Repeat([]int{1}, len(block))
	origin[0], strides[0], counts[0] = firstRow, stride, blockCount
	C.H5Sselect_hyperslab(space, C.H5S_SELECT_SET, toDimensions(origin), toDimensions(strides), toDimensions(counts), toDimensions(block))
}

// ExtendibleDataset is a dataset that is accessed by rows.
type ExtendibleDataset struct {
	Object
	DatasetLayout
}

// CreateExtendibleDataset creates an empty chunked dataset with an unlimited first axis. With an empty path it is anonymous until it is linked.
func (o Object) CreateExtendibleDataset(path string, form DatasetLayout) (ExtendibleDataset, error) {
	dataset, err := openObject(func() C.hid_t {
		rank := C.int(len(form.RowShape) + 1)
		list := C.nx_create_properties(C.NX_DATASET_CREATE)
		defer C.H5Pclose(list)
		C.H5Pset_obj_track_times(list, false)
		C.H5Pset_chunk(list, rank, toDimensions(form.getShape(form.ChunkRows)))
		C.H5Pset_fill_time(list, C.H5D_FILL_TIME_NEVER)
		if len(form.Filters) > 0 { // an installed plug-in would rewrite the parameters
			var pluginMask C.uint
			C.H5PLget_loading_state(&pluginMask)
			C.H5PLset_loading_state(0)
			defer C.H5PLset_loading_state(pluginMask)
		}
		for _, filter := range form.Filters {
			C.H5Pset_filter(list, C.H5Z_filter_t(filter.ID), C.H5Z_FLAG_OPTIONAL, C.size_t(len(filter.Parameters)), (*C.uint)(toPointer(filter.Parameters)))
		}
		element := form.newType()
		defer C.H5Tclose(element)
		space := C.H5Screate_simple(rank, toDimensions(form.getShape(0)), toDimensions(form.getShape(-1)))
		defer C.H5Sclose(space)
		return o.createDataset(path, element, space, list)
	})
	return ExtendibleDataset{dataset, form}, err
}

// Describe returns a dataset's element type and shape.
func (o Object) Describe() (Element, []int, error) { return o.describe(getElement) }

func (o Object) describe(toElement func(storedType C.hid_t) Element) (element Element, shape []int, err error) {
	err = callLibrary(func() {
		storedType, space := C.H5Dget_type(o.id), C.H5Dget_space(o.id)
		element, shape = toElement(storedType), getShape(space)
		C.H5Sclose(space)
		C.H5Tclose(storedType)
	})
	return element, shape, err
}

// AsExtendibleDataset returns a view of a dataset as rows, and their count, which is 0 for a scalar.
func (o Object) AsExtendibleDataset() (s ExtendibleDataset, rowCount int, err error) {
	element, shape, err := o.Describe()
	s = ExtendibleDataset{o, DatasetLayout{Element: element}}
	if err != nil || len(shape) == 0 {
		return s, 0, err
	}
	s.RowShape = shape[1:]
	err = callLibrary(func() {
		list := C.H5Dget_create_plist(o.id)
		defer C.H5Pclose(list)
		if C.H5Pget_layout(list) != C.H5D_CHUNKED {
			return
		}
		var chunkRows C.hsize_t
		C.H5Pget_chunk(list, 1, &chunkRows)
		s.ChunkRows = int(chunkRows)
		for i := range C.H5Pget_nfilters(list) {
			parameters := make([]uint32, 16)
			count := C.size_t(len(parameters))
			id := C.H5Pget_filter2(list, C.uint(i), nil, &count, (*C.uint)(toPointer(parameters)), 0, nil, nil)
			s.Filters = append(s.Filters, Filter{int(id), parameters[:min(int(count), len(parameters))]})
		}
	})
	return s, shape[0], err
}

// Extent returns a dataset's row count, and whether its first axis is unlimited.
func (o Object) Extent() (rowCount int, isUnlimited bool, err error) {
	err = callLibrary(func() {
		var shape, maxShape [C.H5S_MAX_RANK]C.hsize_t
		space := C.H5Dget_space(o.id)
		C.H5Sget_simple_extent_dims(space, &shape[0], &maxShape[0])
		C.H5Sclose(space)
		rowCount, isUnlimited = int(shape[0]), maxShape[0] == ^C.hsize_t(0)
	})
	return rowCount, isUnlimited, err
}

// Resize sets the row count. To shrink a filtered dataset to part of a chunk, the library needs the filters.
func (s *ExtendibleDataset) Resize(rowCount int) error {
	return callLibrary(func() { C.H5Dset_extent(s.id, toDimensions(s.getShape(rowCount))) })
}

// Read fills data with the rows from firstRow on. The library needs the dataset's filters.
func (s *ExtendibleDataset) Read(firstRow int, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	rowBytes := s.RowBytes()
	if rowBytes == 0 || len(data)%rowBytes != 0 || firstRow < 0 {
		return fmt.Errorf("%d bytes at row %d are not whole rows of %d bytes", len(data), firstRow, rowBytes)
	}
	rowCount := len(data) / rowBytes
	return callLibrary(func() {
		element, memorySpace, fileSpace := s.newType(), newSpace(s.getShape(rowCount)), C.H5Dget_space(s.id)
		if selectBlocks(fileSpace, firstRow, rowCount, 1, 1, s.RowShape); !hasFailed() {
			C.H5Dread(s.id, element, memorySpace, fileSpace, defaultProperties, toPointer(data))
		}
		C.H5Sclose(fileSpace)
		C.H5Sclose(memorySpace)
		C.H5Tclose(element)
	})
}

// Chunk is the location of a chunk in the file.
type Chunk struct {
	Offset    int64
	Size      int
	IsEncoded bool // false if the dataset has no filters, or they were skipped for this chunk
}

// AllocateChunks sets the row count and allocates consecutive chunks from firstChunk on. It takes each
// chunk's Size and IsEncoded, and sets its Offset, where the caller must write it. The file must be on a Storage.
//
// An existing chunk moves unless its size is unchanged. Reopen a filtered dataset before
// LocateChunks: the library caches the last allocated chunk with its previous filter mask.
func (s *ExtendibleDataset) AllocateChunks(rowCount, firstChunk int, chunks []Chunk) error {
	if len(chunks) == 0 {
		return s.Resize(rowCount)
	}
	return callLibrary(func() {
		// A live reader must not see the new extent before the chunk index.
		C.H5Odisable_mdc_flushes(s.id)
		C.H5Dset_extent(s.id, toDimensions(s.getShape(rowCount)))
		for i, chunk := range chunks {
			skippedFilters := s.getSkippedFilters(chunk.IsEncoded)
			chunks[i].Offset = int64(C.nx_allocate_chunk(s.id, C.hsize_t((firstChunk+i)*s.ChunkRows), C.size_t(chunk.Size), skippedFilters).address)
		}
		C.H5Oenable_mdc_flushes(s.id)
	})
}

// LocateChunks fills chunks with the locations of consecutive chunks from firstChunk on. The file must be on a Storage.
func (s *ExtendibleDataset) LocateChunks(firstChunk int, chunks []Chunk) error {
	return callLibrary(func() {
		for i := range chunks {
			chunkInfo := C.nx_locate_chunk(s.id, C.hsize_t((firstChunk+i)*s.ChunkRows))
			chunks[i] = Chunk{int64(chunkInfo.address), int(chunkInfo.size), len(s.Filters) > 0 && chunkInfo.skipped_filters == 0}
		}
	})
}

// ReadChunk returns a chunk as it is stored, in buffer if its capacity suffices. The library needs no filters for it.
func (s *ExtendibleDataset) ReadChunk(index int, buffer []byte) (data []byte, isEncoded bool, err error) {
	err = callLibrary(func() {
		origin := s.getChunkOrigin(index)
		var size C.hsize_t
		if C.H5Dget_chunk_storage_size(s.id, origin, &size); hasFailed() || size > 2*C.hsize_t(s.ChunkRows*s.RowBytes())+maxChunkOverheadBytes {
			return
		}
		data = slices.Grow(buffer[:0], int(size)+1)[:size]
		isEncoded = C.nx_read_chunk(s.id, origin, toPointer(data), C.size_t(size)) == 0 && len(s.Filters) > 0
	})
	if err == nil && data == nil {
		err = fmt.Errorf("chunk %d is larger than any encoding of its %d rows", index, s.ChunkRows)
	}
	return data, isEncoded, err
}

// maxChunkOverheadBytes is more than any filter adds to a chunk.
const maxChunkOverheadBytes = 4 << 10

// Truncate reduces the row count. Unlike Resize it needs no filters: it stores the last chunk again as it was.
func (s *ExtendibleDataset) Truncate(rowCount int) error {
	if len(s.Filters) == 0 || rowCount%s.ChunkRows == 0 {
		return s.Resize(rowCount)
	}
	index := rowCount / s.ChunkRows
	data, isEncoded, err := s.ReadChunk(index, nil)
	if err != nil {
		return err
	}
	return callLibrary(func() {
		C.H5Dset_extent(s.id, toDimensions(s.getShape(index*s.ChunkRows)))
		C.H5Dset_extent(s.id, toDimensions(s.getShape(rowCount)))
		C.H5Dwrite_chunk(s.id, defaultProperties, s.getSkippedFilters(isEncoded), s.getChunkOrigin(index), C.size_t(len(data)), toPointer(data))
	})
}

func (f *DatasetLayout) getChunkOrigin(index int) *C.hsize_t {
	return toDimensions(append([]int{index * f.ChunkRows}, make([]int, len(f.RowShape))...))
}

func (f *DatasetLayout) getSkippedFilters(isEncoded bool) C.uint32_t {
	if isEncoded {
		return 0
	}
	return 1<<len(f.Filters) - 1
}
