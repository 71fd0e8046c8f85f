// Package codec compresses and decompresses HDF5 chunks outside the HDF5
// library, in the formats that its filters and hdf5plugin's read.
package codec

import (
	"fmt"
	"slices"
)

// Codec is an HDF5 filter pipeline. Its methods are safe for concurrent use.
// A chunk's length must be a multiple of elementSize, which is in bytes.
type Codec interface {
	// Name is the value of the stream key "compression" that selects the codec.
	Name() string
	// Filters returns the pipeline to record in a dataset, in the order of application.
	Filters(elementSize int) []Filter
	// Encode appends the compressed form of chunk to dst.
	Encode(dst, chunk []byte, elementSize int) []byte
	// Decode fills chunk. It fails unless encoded decompresses to exactly len(chunk) bytes.
	Decode(chunk, encoded []byte, elementSize int) error
}

// Filter is an HDF5 filter with its client data values, as they are stored in the file.
type Filter struct {
	ID         int
	Parameters []uint32
}

// The registered HDF5 filter identifiers.
const (
	deflateFilterID    = 1
	shuffleFilterID    = 2
	bitshuffleFilterID = 32008
	zstdFilterID       = 32015
)

// The codecs.
var (
	Deflate Codec = deflateCodec{}
	BSLZ4   Codec = bslz4Codec{}
	Zstd    Codec = zstdCodec{}
)

var codecs = []Codec{Deflate, BSLZ4, Zstd}

// ByName returns the codec of that name, or nil.
func ByName(name string) Codec {
	for _, c := range codecs {
		if c.Name() == name {
			return c
		}
	}
	return nil
}

// ByFilterIDs returns the codec whose pipeline has exactly these filters, or nil.
func ByFilterIDs(ids ...int) Codec {
	for _, c := range codecs {
		if slices.EqualFunc(c.Filters(1), ids, func(f Filter, id int) bool { return f.ID == id }) {
			return c
		}
	}
	return nil
}

func shuffleFilter(elementSize int) Filter {
	return Filter{ID: shuffleFilterID, Parameters: []uint32{uint32(elementSize)}}
}

// resize returns a slice of the given length, in buffer's storage if that suffices.
func resize(buffer []byte, length int) []byte { return slices.Grow(buffer[:0], length)[:length] }

func newSizeError(codecName string, actualBytes, expectedBytes int) error {
	return fmt.Errorf("%s chunk decompresses to %d bytes; expected %d", codecName, actualBytes, expectedBytes)
}
