package codec

import (
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// zstdCodec is HDF5's shuffle filter followed by the Zstandard filter.
type zstdCodec struct{}

const zstdLevel = 1

// The constructors fail only for invalid options.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		// The HDF5 filter needs the content size, which only a single-segment frame always has.
		// Entropy coding of blocks without matches is what compresses a plane of counting noise.
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(zstdLevel)),
			zstd.WithSingleSegment(true), zstd.WithAllLitEntropyCompression(true))
		return encoder
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
		return decoder
	})
	zstdBuffers = sync.Pool{New: func() any { return new([]byte) }}
)

func (zstdCodec) Name() string { return "zstd" }

func (zstdCodec) Filters(elementSize int) []Filter {
	return []Filter{shuffleFilter(elementSize), {ID: zstdFilterID, Parameters: []uint32{zstdLevel}}}
}

func (zstdCodec) Encode(dst, chunk []byte, elementSize int) []byte {
	shuffled := zstdBuffers.Get().(*[]byte)
	defer zstdBuffers.Put(shuffled)
	*shuffled = resize(*shuffled, len(chunk))
	shuffleBytes(*shuffled, chunk, elementSize)
	return zstdEncoder().EncodeAll(*shuffled, dst)
}

func (c zstdCodec) Decode(chunk, encoded []byte, elementSize int) error {
	buffer := zstdBuffers.Get().(*[]byte)
	defer zstdBuffers.Put(buffer)
	*buffer = resize(*buffer, len(chunk))
	shuffled, err := zstdDecoder().DecodeAll(encoded, (*buffer)[:0:len(chunk)])
	if err != nil {
		return fmt.Errorf("zstd chunk of %d bytes: %w", len(chunk), err)
	}
	if len(shuffled) != len(chunk) {
		return newSizeError(c.Name(), len(shuffled), len(chunk))
	}
	unshuffleBytes(chunk, shuffled, elementSize)
	return nil
}
