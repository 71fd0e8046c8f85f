package hdf5

// #include "binding.h"
import "C"

import (
	"fmt"
	"slices"
	"unsafe"
)

// Decoder reverses a filter for one chunk. It runs under the package's lock, so it must not call the package.
type Decoder func(filterID int, parameters []uint32, encoded []byte) ([]byte, error)

// The package's lock protects these. The index of a filter id is its slot in filter.c.
var (
	decoder          Decoder
	decodedFilterIDs []int
)

// RegisterDecoder lets the library read datasets with these filters without a plug-in, also through
// virtual datasets. It replaces the previous decoder. A process that writes such datasets must not call it.
func RegisterDecoder(decode Decoder, filterIDs ...int) error {
	if len(filterIDs) > C.NX_DECODER_SLOTS {
		return fmt.Errorf("%d filters exceed the limit of %d", len(filterIDs), C.NX_DECODER_SLOTS)
	}
	return callLibrary(func() {
		decoder, decodedFilterIDs = decode, slices.Clone(filterIDs)
		for slot, id := range filterIDs {
			C.nx_register_decoder(C.int(slot), C.int(id))
		}
	})
}

//export nxDecodeChunk
func nxDecodeChunk(slot C.int, parameters unsafe.Pointer, parameterCount C.size_t, encoded unsafe.Pointer, size *C.size_t) unsafe.Pointer {
	decoded, err := decoder(decodedFilterIDs[slot], unsafe.Slice((*uint32)(parameters), parameterCount), unsafe.Slice((*byte)(encoded), *size))
	if err != nil || len(decoded) == 0 {
		return nil
	}
	*size = C.size_t(len(decoded))
	buffer := C.H5allocate_memory(*size, false)
	if buffer != nil {
		copy(unsafe.Slice((*byte)(buffer), *size), decoded)
	}
	return buffer
}
