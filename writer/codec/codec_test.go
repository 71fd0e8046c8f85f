package codec

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// distributions generate the bytes of one plane, each with the least ratio that Deflate must reach.
var distributions = []struct {
	name     string
	generate func(r *rand.Rand, i int) byte
	minRatio float64
}{
	{"uniform", func(r *rand.Rand, _ int) byte { return byte(r.Uint32()) }, 0.99},
	{"skewed", func(r *rand.Rand, _ int) byte { return byte(100 + 4*r.NormFloat64()) }, 1.9},
	{"steps", func(_ *rand.Rand, i int) byte { return byte(i / 5000) }, 50},
	{"ramp", func(_ *rand.Rand, i int) byte { return byte(i) }, 20},
}

// generateChunk returns 1 to 2^16 elements, with a random distribution in each byte plane.
func generateChunk(random *rand.Rand) (chunk []byte, elementSize int) {
	elementSize = []int{1, 2, 4, 8, 13, 200}[random.IntN(6)]
	count := 1 + random.IntN(min(1<<random.IntN(17), (1<<19)/elementSize))
	chunk = make([]byte, count*elementSize)
	for b := range elementSize {
		generate := distributions[random.IntN(len(distributions))].generate
		for i := range count {
			chunk[i*elementSize+b] = generate(random, i)
		}
	}
	return chunk, elementSize
}

func TestRoundTrip(t *testing.T) {
	for _, c := range codecs {
		for seed := range uint64(2) { // concurrent users of one codec
			t.Run(c.Name(), func(t *testing.T) {
				t.Parallel()
				random := rand.New(rand.NewPCG(1, seed))
				for range 100 {
					chunk, elementSize := generateChunk(random)
					encoded, hasPrefix := bytes.CutPrefix(c.Encode([]byte("prefix"), chunk, elementSize), []byte("prefix"))
					decoded := make([]byte, len(chunk))
					if err := c.Decode(decoded, encoded, elementSize); err != nil || !hasPrefix || !bytes.Equal(decoded, chunk) {
						t.Fatalf("%d bytes in elements of %d: round trip failed: %v", len(chunk), elementSize, err)
					}
				}
			})
		}
	}
}

func TestShufflesMatchTheirDefinitions(t *testing.T) {
	defer func(original bool) { useSIMD = original }(useSIMD)
	for _, useSIMD = range []bool{useSIMD, false} {
		random := rand.New(rand.NewPCG(1, 3))
		for range 300 {
			elementSize, count := 1+random.IntN(8), 8*(1+random.IntN(40))
			length := elementSize * count
			in, expectedBytes, expectedBits := make([]byte, length), make([]byte, length), make([]byte, length)
			for index := range in {
				in[index] = byte(random.Uint32())
				element, b := index/elementSize, index%elementSize
				expectedBytes[b*count+element] = in[index]
				for bit := range 8 {
					expectedBits[(8*b+bit)*count/8+element/8] |= in[index] >> bit & 1 << (element % 8)
				}
			}
			actualBytes, actualBits := make([]byte, length), make([]byte, length)
			shuffleBytes(actualBytes, in, elementSize)
			shuffleBits(actualBits, make([]byte, length), in, elementSize)
			if !bytes.Equal(actualBytes, expectedBytes) || !bytes.Equal(actualBits, expectedBits) {
				t.Fatalf("SIMD %t: wrong result for %d elements of %d bytes", useSIMD, count, elementSize)
			}
		}
	}
}

func TestDecodeRejectsTruncatedChunksAndWrongSizes(t *testing.T) {
	chunk := generateFrame(4099)
	for _, c := range codecs {
		encoded := c.Encode(nil, chunk, 2)
		for length := 0; length < len(encoded); length += 1 + length/50 {
			if c.Decode(make([]byte, len(chunk)), encoded[:length], 2) == nil {
				t.Fatalf("%s: accepted %d of %d bytes", c.Name(), length, len(encoded))
			}
		}
		for _, length := range []int{len(chunk) - 2, len(chunk) + 2} {
			if c.Decode(make([]byte, length), encoded, 2) == nil {
				t.Errorf("%s: decoded %d bytes into %d", c.Name(), len(chunk), length)
			}
		}
	}
}

func TestCheckBSLZ4(t *testing.T) {
	chunk := generateFrame(4096 + 8 + 3) // a whole block, a short block and a tail
	valid := BSLZ4.Encode(nil, chunk, 2)
	withInteger := func(offset int, value uint32) []byte {
		encoded := slices.Clone(valid)
		binary.BigEndian.PutUint32(encoded[offset:], value)
		return encoded
	}
	for _, encoded := range [][]byte{valid, withInteger(8, 0)} {
		if err := CheckBSLZ4(encoded, len(chunk), 2); err != nil {
			t.Error(err)
		}
	}
	for expected, encoded := range map[string][]byte{
		"shorter than its 12-byte header":          valid[:11],
		"declares 6 decompressed bytes":            withInteger(4, 6),
		"not a multiple of 8 elements":             withInteger(8, 8200),
		"ends before block 0":                      valid[:14],
		"block 0 declares 0 bytes":                 withInteger(12, 0),
		"block 0 declares 4294967295 bytes":        withInteger(12, 1<<32-1),
		"5 bytes after its last block; expected 6": valid[:len(valid)-1],
		"7 bytes after its last block; expected 6": slices.Concat(valid, []byte{0}),
	} {
		if err := CheckBSLZ4(encoded, len(chunk), 2); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v; expected %q", err, expected)
		}
	}
}

func TestDeflateRatioOfEachDistribution(t *testing.T) {
	for _, distribution := range distributions {
		random, plane := rand.New(rand.NewPCG(1, 2)), make([]byte, 64<<10)
		for i := range plane {
			plane[i] = distribution.generate(random, i)
		}
		if ratio := float64(len(plane)) / float64(len(Deflate.Encode(nil, plane, 1))); ratio < distribution.minRatio {
			t.Errorf("%s: ratio %.2f; expected at least %.2f", distribution.name, ratio, distribution.minRatio)
		}
	}
}

func TestLookup(t *testing.T) {
	if ByName("bslz4") != BSLZ4 || ByFilterIDs(2, 1) != Deflate || ByFilterIDs(2, 32015) != Zstd {
		t.Error("a codec was not found")
	}
	if ByName("none") != nil || ByFilterIDs() != nil || ByFilterIDs(32015) != nil {
		t.Error("found a codec that does not exist")
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range codecs {
		f.Add(c.Encode(nil, generateFrame(99), 2))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		chunk := make([]byte, 2*99)
		for _, c := range codecs {
			if c.Decode(chunk, encoded, 2) == nil && c == BSLZ4 && CheckBSLZ4(encoded, len(chunk), 2) != nil {
				t.Error("decoded a chunk with invalid framing")
			}
		}
	})
}

// generateFrame returns uint16 pixels with the counting noise of a mean of 100.
func generateFrame(pixelCount int) (frame []byte) {
	random := rand.New(rand.NewPCG(1, 4))
	for range pixelCount {
		frame = le.AppendUint16(frame, uint16(100+10*random.NormFloat64()))
	}
	return frame
}

func BenchmarkCodecs(b *testing.B) {
	frame := generateFrame(1 << 20)
	for _, c := range codecs {
		encoded := c.Encode(nil, frame, 2)
		b.Run("encode/"+c.Name(), func(b *testing.B) {
			b.SetBytes(int64(len(frame)))
			for b.Loop() {
				encoded = c.Encode(encoded[:0], frame, 2)
			}
			b.ReportMetric(float64(len(frame))/float64(len(encoded)), "ratio")
		})
		b.Run("decode/"+c.Name(), func(b *testing.B) {
			b.SetBytes(int64(len(frame)))
			for b.Loop() {
				if err := c.Decode(frame, encoded, 2); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
