package codec

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/pierrec/lz4/v4"
)

// bslz4Codec is the bitshuffle filter with LZ4. An encoded chunk consists of:
//
//	uint64  decompressed size in bytes, big-endian like the other integers
//	uint32  block size in bytes, a multiple of 8 elements
//	blocks  each a uint32 length and an LZ4 block of bit-shuffled elements; the last may be shorter
//	tail    the last (element count mod 8) elements, uncompressed
type bslz4Codec struct{}

const (
	bslz4HeaderBytes      = 12
	bslz4BlockHeaderBytes = 4
)

// bslz4State holds the buffers and the compressor for one call.
type bslz4State struct {
	bytePlanes, bitPlanes []byte
	compressor            lz4.Compressor
}

var bslz4States = sync.Pool{New: func() any { return new(bslz4State) }}

// defaultBlockBytes is the bitshuffle library's choice: about 8 KiB, and at least 128 elements.
func defaultBlockBytes(elementSize int) int {
	return max(8192/elementSize&^7, 128) * elementSize
}

// tailOffset is the index of the first byte that is in no block.
func tailOffset(chunkBytes, elementSize int) int { return chunkBytes - chunkBytes%(8*elementSize) }

func (bslz4Codec) Name() string { return "bslz4" }

func (bslz4Codec) Filters(elementSize int) []Filter {
	const majorVersion, minorVersion, defaultBlockSize, lz4Compression = 0, 4, 0, 2
	return []Filter{{ID: bitshuffleFilterID, Parameters: []uint32{majorVersion, minorVersion, uint32(elementSize), defaultBlockSize, lz4Compression}}}
}

func (bslz4Codec) Encode(dst, chunk []byte, elementSize int) []byte {
	state := bslz4States.Get().(*bslz4State)
	defer bslz4States.Put(state)
	blockBytes, tail := defaultBlockBytes(elementSize), tailOffset(len(chunk), elementSize)
	dst = binary.BigEndian.AppendUint64(dst, uint64(len(chunk)))
	dst = binary.BigEndian.AppendUint32(dst, uint32(blockBytes))
	for block := range slices.Chunk(chunk[:tail], blockBytes) {
		state.resizeBuffers(len(block))
		shuffleBits(state.bitPlanes, state.bytePlanes, block, elementSize)
		dst = slices.Grow(dst, bslz4BlockHeaderBytes+lz4.CompressBlockBound(len(block)))
		output := dst[len(dst)+bslz4BlockHeaderBytes : cap(dst)]
		length, _ := state.compressor.CompressBlock(state.bitPlanes, output) // cannot fail with CompressBlockBound bytes
		dst = binary.BigEndian.AppendUint32(dst, uint32(length))
		dst = dst[:len(dst)+length]
	}
	return append(dst, chunk[tail:]...)
}

func (bslz4Codec) Decode(chunk, encoded []byte, elementSize int) error {
	state := bslz4States.Get().(*bslz4State)
	defer bslz4States.Put(state)
	tail, err := walkBlocks(encoded, len(chunk), elementSize, func(compressed []byte, start, end int) error {
		state.resizeBuffers(end - start)
		if length, err := lz4.UncompressBlock(compressed, state.bitPlanes); err != nil {
			return err
		} else if length != end-start {
			return fmt.Errorf("decompresses to %d bytes; expected %d", length, end-start)
		}
		unshuffleBits(chunk[start:end], state.bytePlanes, state.bitPlanes, elementSize)
		return nil
	})
	copy(chunk[len(chunk)-len(tail):], tail)
	return err
}

func (s *bslz4State) resizeBuffers(blockBytes int) {
	s.bytePlanes, s.bitPlanes = resize(s.bytePlanes, blockBytes), resize(s.bitPlanes, blockBytes)
}

// CheckBSLZ4 verifies the framing of an encoded chunk without decompressing it: the header must
// declare chunkBytes, and the blocks and the tail that this implies must fill encoded exactly.
func CheckBSLZ4(encoded []byte, chunkBytes, elementSize int) error {
	_, err := walkBlocks(encoded, chunkBytes, elementSize, func([]byte, int, int) error { return nil })
	return err
}

// walkBlocks calls visit with each LZ4 block and the range of the chunk that it holds, and returns the tail.
func walkBlocks(encoded []byte, chunkBytes, elementSize int, visit func(compressed []byte, start, end int) error) (tail []byte, _ error) {
	if len(encoded) < bslz4HeaderBytes {
		return nil, fmt.Errorf("bslz4 chunk of %d bytes is shorter than its %d-byte header", len(encoded), bslz4HeaderBytes)
	}
	if declaredBytes := binary.BigEndian.Uint64(encoded); declaredBytes != uint64(chunkBytes) {
		return nil, fmt.Errorf("bslz4 header declares %d decompressed bytes; expected %d", declaredBytes, chunkBytes)
	}
	blockBytes := int(binary.BigEndian.Uint32(encoded[8:]))
	if blockBytes == 0 {
		blockBytes = defaultBlockBytes(elementSize)
	}
	if blockBytes%(8*elementSize) != 0 {
		return nil, fmt.Errorf("bslz4 block size of %d bytes is not a multiple of 8 elements of %d bytes", blockBytes, elementSize)
	}
	rest, blocksEnd := encoded[bslz4HeaderBytes:], tailOffset(chunkBytes, elementSize)
	for start := 0; start < blocksEnd; start += blockBytes {
		if len(rest) < bslz4BlockHeaderBytes {
			return nil, fmt.Errorf("bslz4 chunk ends before block %d", start/blockBytes)
		}
		length := int(binary.BigEndian.Uint32(rest))
		if rest = rest[bslz4BlockHeaderBytes:]; length == 0 || length > len(rest) {
			return nil, fmt.Errorf("bslz4 block %d declares %d bytes, and %d remain", start/blockBytes, length, len(rest))
		}
		if err := visit(rest[:length], start, min(start+blockBytes, blocksEnd)); err != nil {
			return nil, fmt.Errorf("bslz4 block %d: %w", start/blockBytes, err)
		}
		rest = rest[length:]
	}
	if len(rest) != chunkBytes-blocksEnd {
		return nil, fmt.Errorf("bslz4 chunk has %d bytes after its last block; expected %d", len(rest), chunkBytes-blocksEnd)
	}
	return rest, nil
}
