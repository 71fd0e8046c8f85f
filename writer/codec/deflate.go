package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/adler32"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zlib"
)

// deflateCodec is HDF5's built-in shuffle and deflate filters.
type deflateCodec struct{}

const (
	zlibHeader      = "\x78\x01"
	emptyFinalBlock = "\x03\x00"
	// minPlaneBytes is the least input for which a separate Huffman table saves space.
	minPlaneBytes = 4 << 10
)

// deflateState holds the buffers and compressors for one call.
type deflateState struct {
	shuffled []byte
	writers  map[int]*flate.Writer // by level
}

var deflateStates = sync.Pool{New: func() any { return &deflateState{writers: map[int]*flate.Writer{}} }}

func (deflateCodec) Name() string { return "deflate" }

func (deflateCodec) Filters(elementSize int) []Filter {
	return []Filter{shuffleFilter(elementSize), {ID: deflateFilterID, Parameters: []uint32{flate.BestSpeed}}}
}

// Encode compresses each byte plane at its own level. In detector data a plane is
// typically random, skewed or repetitive, and only the last gains from a search for matches.
func (deflateCodec) Encode(dst, chunk []byte, elementSize int) []byte {
	state := deflateStates.Get().(*deflateState)
	defer deflateStates.Put(state)
	state.shuffled = resize(state.shuffled, len(chunk))
	shuffleBytes(state.shuffled, chunk, elementSize)
	out := bytes.NewBuffer(append(dst, zlibHeader...))
	for plane := range slices.Chunk(state.shuffled, max(len(chunk)/elementSize, minPlaneBytes)) {
		// Flush ends on a byte boundary, so the blocks of different writers can be concatenated.
		w := state.getWriter(chooseLevel(plane))
		w.Reset(out)
		_, _ = w.Write(plane) // a bytes.Buffer does not fail
		_ = w.Flush()
	}
	return binary.BigEndian.AppendUint32(append(out.Bytes(), emptyFinalBlock...), adler32.Checksum(state.shuffled))
}

func (deflateCodec) Decode(chunk, encoded []byte, elementSize int) error {
	state := deflateStates.Get().(*deflateState)
	defer deflateStates.Put(state)
	reader, err := zlib.NewReader(bytes.NewReader(encoded))
	if err != nil {
		return fmt.Errorf("deflate chunk: %w", err)
	}
	state.shuffled = resize(state.shuffled, len(chunk))
	if _, err := io.ReadFull(reader, state.shuffled); err != nil {
		return fmt.Errorf("deflate chunk of %d bytes: %w", len(chunk), err)
	}
	// Reading to the end verifies the checksum.
	if excess, err := io.CopyN(io.Discard, reader, 1); excess > 0 {
		return fmt.Errorf("deflate chunk decompresses to more than the expected %d bytes", len(chunk))
	} else if !errors.Is(err, io.EOF) {
		return fmt.Errorf("deflate chunk: %w", err)
	}
	unshuffleBytes(chunk, state.shuffled, elementSize)
	return nil
}

func (s *deflateState) getWriter(level int) *flate.Writer {
	if s.writers[level] == nil {
		s.writers[level], _ = flate.NewWriter(nil, level) // fails only for an unknown level
	}
	return s.writers[level]
}

// chooseLevel estimates a plane's entropy and repetition from evenly spaced samples.
func chooseLevel(plane []byte) int {
	const (
		sampleCount, sampleBytes = 8, 256
		sampledBytes             = sampleCount * sampleBytes
	)
	if len(plane) < sampledBytes {
		return flate.BestSpeed
	}
	var histogram [256]int
	var latestWords [1 << 10]uint32 // by hash
	matchCount := 0
	for i := range sampleCount {
		var word uint32
		for _, b := range plane[i*(len(plane)/sampleCount):][:sampleBytes] {
			histogram[b]++
			word = word<<8 | uint32(b)
			slot := &latestWords[word*0x9e3779b1>>22]
			if *slot == word {
				matchCount++
			}
			*slot = word
		}
	}
	entropyBits := 0.0 // per byte
	for _, n := range histogram {
		if n > 0 {
			entropyBits -= float64(n) / sampledBytes * math.Log2(float64(n)/sampledBytes)
		}
	}
	switch {
	case matchCount > sampledBytes/2:
		return flate.BestSpeed
	case entropyBits > 7.6:
		return flate.NoCompression
	default:
		return flate.HuffmanOnly
	}
}
