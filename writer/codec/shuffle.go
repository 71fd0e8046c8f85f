package codec

import (
	"encoding/binary"
	"slices"
)

var le = binary.LittleEndian

// shuffleBytes is HDF5's shuffle filter. It writes one byte plane for each byte of an
// element: the first bytes of all elements, then all second bytes, and so on.
func shuffleBytes(out, in []byte, elementSize int) {
	if elementSize == 1 {
		copy(out, in)
		return
	}
	count, done := len(in)/elementSize, shuffleBytesSIMD(out, in, elementSize)
	switch elementSize {
	case 2:
		done += shuffle2(out[done:count], out[count+done:], in[2*done:])
	case 4:
		done += shuffle4(out[done:count], out[count+done:], out[2*count+done:], out[3*count+done:], in[4*done:])
	}
	for b := range elementSize {
		plane := out[b*count:][:count]
		for i := done; i < count; i++ {
			plane[i] = in[i*elementSize+b]
		}
	}
}

// unshuffleBytes is the inverse of shuffleBytes.
func unshuffleBytes(out, in []byte, elementSize int) {
	count, done := len(in)/elementSize, 0
	switch elementSize {
	case 1:
		done = copy(out, in)
	case 2:
		done = unshuffle2(out, in[:count], in[count:])
	}
	for b := range elementSize {
		plane := in[b*count:][:count]
		for i := done; i < count; i++ {
			out[i*elementSize+b] = plane[i]
		}
	}
}

// swapBits exchanges the bits of b that are in mask with those of a that are shift positions higher.
func swapBits(a, b, mask uint64, shift int) (_, _ uint64) {
	t := (a>>shift ^ b) & mask
	return a ^ t<<shift, b ^ t
}

const (
	evenBytes = 0x00ff00ff00ff00ff
	evenPairs = 0x0000ffff0000ffff
	lowHalf   = 0x00000000ffffffff
)

// shuffle2 and shuffle4 transpose eight elements at a time, and return the number of elements done.
func shuffle2(first, second, in []byte) (i int) {
	for ; len(in) >= 16; in, i = in[16:], i+8 {
		a, b := swapBits(le.Uint64(in), le.Uint64(in[8:]), lowHalf, 32)
		a, b = swapBits(a, b, evenPairs, 16)
		a, b = swapBits(a, b, evenBytes, 8)
		le.PutUint64(first[i:], a)
		le.PutUint64(second[i:], b)
	}
	return i
}

// unshuffle2 is the inverse of shuffle2.
func unshuffle2(out, first, second []byte) (i int) {
	for ; i+8 <= len(first); i += 8 {
		a, b := swapBits(le.Uint64(first[i:]), le.Uint64(second[i:]), evenBytes, 8)
		a, b = swapBits(a, b, evenPairs, 16)
		a, b = swapBits(a, b, lowHalf, 32)
		le.PutUint64(out[2*i:], a)
		le.PutUint64(out[2*i+8:], b)
	}
	return i
}

func shuffle4(first, second, third, fourth, in []byte) (i int) {
	for ; len(in) >= 32; in, i = in[32:], i+8 {
		a, b := swapBits(le.Uint64(in), le.Uint64(in[16:]), lowHalf, 32)
		c, d := swapBits(le.Uint64(in[8:]), le.Uint64(in[24:]), lowHalf, 32)
		a, c = swapBits(a, c, evenPairs, 16)
		b, d = swapBits(b, d, evenPairs, 16)
		a, b = swapBits(a, b, evenBytes, 8)
		c, d = swapBits(c, d, evenBytes, 8)
		le.PutUint64(first[i:], a)
		le.PutUint64(second[i:], b)
		le.PutUint64(third[i:], c)
		le.PutUint64(fourth[i:], d)
	}
	return i
}

// shuffleBits splits each byte plane of in into eight bit planes, least significant first.
// The element count must be a multiple of 8. scratch has the length of in.
func shuffleBits(out, scratch, in []byte, elementSize int) {
	if elementSize > 1 {
		shuffleBytes(scratch, in, elementSize)
		in = scratch
	}
	for plane := range slices.Chunk(in, len(in)/elementSize) {
		stride := len(plane) / 8
		for i := splitBitPlanesSIMD(out, plane) / 8; i < stride; i++ {
			word := transposeBitMatrix(le.Uint64(plane[8*i:]))
			for bit := range 8 {
				out[bit*stride+i] = byte(word >> (8 * bit))
			}
		}
		out = out[len(plane):]
	}
}

// unshuffleBits is the inverse of shuffleBits.
func unshuffleBits(out, scratch, in []byte, elementSize int) {
	for plane := range slices.Chunk(scratch, len(in)/elementSize) {
		stride := len(plane) / 8
		for i := range stride {
			var word uint64
			for bit := range 8 {
				word |= uint64(in[bit*stride+i]) << (8 * bit)
			}
			le.PutUint64(plane[8*i:], transposeBitMatrix(word))
		}
		in = in[len(plane):]
	}
	unshuffleBytes(out, scratch, elementSize)
}

// transposeBitMatrix transposes the 8×8 matrix whose rows are the bytes of x.
func transposeBitMatrix(x uint64) uint64 {
	t := (x ^ x>>7) & 0x00aa00aa00aa00aa
	x ^= t ^ t<<7
	t = (x ^ x>>14) & 0x0000cccc0000cccc
	x ^= t ^ t<<14
	t = (x ^ x>>28) & 0x00000000f0f0f0f0
	return x ^ t ^ t<<28
}
