package codec

import "golang.org/x/sys/cpu"

// useSIMD is a variable so that tests can run the portable code too.
var useSIMD = cpu.X86.HasAVX2

// vectorBytes is the width of an AVX2 register, and the number of elements in one iteration.
const vectorBytes = 32

// shuffleBytesSIMD does shuffleBytes for a prefix of the elements, and returns its length.
func shuffleBytesSIMD(out, in []byte, elementSize int) int {
	count := len(in) / elementSize
	if !useSIMD || count < vectorBytes {
		return 0
	}
	out = out[:len(in)]
	switch elementSize {
	case 2:
		shuffle2AVX2(&out[0], &in[0], count/vectorBytes, count)
	case 4:
		shuffle4AVX2(&out[0], &in[0], count/vectorBytes, count)
	default:
		return 0
	}
	return count - count%vectorBytes
}

// splitBitPlanesSIMD writes the eight bit planes for a prefix of a byte plane, and returns its length.
func splitBitPlanesSIMD(out, plane []byte) int {
	if !useSIMD || len(plane) < vectorBytes {
		return 0
	}
	out = out[:len(plane)]
	splitBitPlanesAVX2(&out[0], &plane[0], len(plane)/vectorBytes, len(plane)/8)
	return len(plane) - len(plane)%vectorBytes
}

// In the assembly functions, iterations is at least 1 and stride is the distance between output planes.

//go:noescape
func shuffle2AVX2(out, in *byte, iterations, stride int)

//go:noescape
func shuffle4AVX2(out, in *byte, iterations, stride int)

//go:noescape
func splitBitPlanesAVX2(out, in *byte, iterations, stride int)
