// Package checksum maintains the CRC-32C of a byte sequence through appends,
// overwrites and truncations, without reading the bytes that do not change.
package checksum

import "hash/crc32"

// CRC is the CRC-32C (Castagnoli) of a byte sequence. The zero CRC is that of the empty sequence.
type CRC uint32

var table = crc32.MakeTable(crc32.Castagnoli)

// Of returns the CRC of data.
func Of(data []byte) CRC { return CRC(crc32.Checksum(data, table)) }

// Append returns the CRC of the sequence followed by data.
func (c CRC) Append(data []byte) CRC { return CRC(crc32.Update(uint32(c), table, data)) }

// Concat returns the CRC of the sequence followed by a suffix of suffixBytes bytes.
func (c CRC) Concat(suffix CRC, suffixBytes int) CRC { return c.shift(x, suffixBytes) ^ suffix }

// TrimSuffix is the inverse of Concat.
func (c CRC) TrimSuffix(suffix CRC, suffixBytes int) CRC {
	return (c ^ suffix).shift(inverseX, suffixBytes)
}

// Replace returns the CRC after a range changes from before to after, which have
// the same length. trailingBytes bytes of the sequence follow the range.
func (c CRC) Replace(before, after []byte, trailingBytes int) CRC {
	return c ^ (Of(before)^Of(after)).shift(x, trailingBytes)
}

// Polynomials over GF(2) modulo Castagnoli's, with the coefficient of x⁰ in the highest bit.
const (
	one      CRC = 1 << 31
	x        CRC = 1 << 30
	inverseX CRC = crc32.Castagnoli<<1&(1<<32-1) | 1
)

// shift multiplies c by base to the power of 8·byteCount.
func (c CRC) shift(base CRC, byteCount int) CRC {
	for exponent := 8 * uint64(byteCount); exponent > 0; exponent >>= 1 {
		if exponent&1 != 0 {
			c = c.multiply(base)
		}
		base = base.multiply(base)
	}
	return c
}

func (c CRC) multiply(factor CRC) (product CRC) {
	for term := one; term != 0; term >>= 1 {
		if c&term != 0 {
			product ^= factor
		}
		factor = factor>>1 ^ (factor&1)*crc32.Castagnoli
	}
	return product
}
