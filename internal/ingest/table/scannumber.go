package table

import (
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
	"unsafe"
)

// maxMantissaDigits is the number of decimal digits that a uint64 always holds.
const maxMantissaDigits = 19

var powersOfTen = func() (powers [maxMantissaDigits + 1]uint64) {
	for i := range powers {
		powers[i] = uint64(math.Pow10(i))
	}
	return powers
}()

// asciiZeros, applied with XOR, turns each digit of a word into its value.
const asciiZeros = 0x3030303030303030

// markNonDigits sets the top bit of each byte of word that is above 9, and no other bit.
// After a byte above 0x89, whose addition carries, a 9 may be marked too.
func markNonDigits(word uint64) uint64 {
	return (word + 0x7676767676767676 | word) & 0x8080808080808080
}

// loadDigits returns the first eight bytes of data with '0' subtracted from each
// digit, and how many of them are digits before the first that is not.
func loadDigits(data []byte) (word uint64, digitCount int) {
	word = binary.LittleEndian.Uint64(data) ^ asciiZeros
	return word, bits.TrailingZeros64(markNonDigits(word)) >> 3
}

// loadShortDigits is loadDigits with the count capped at 7, which saves an instruction.
// With a longer run of digits, the byte after the count is a digit.
func loadShortDigits(data *[8]byte) (word uint64, digitCount int) {
	word = binary.LittleEndian.Uint64(data[:]) ^ asciiZeros
	return word, bits.TrailingZeros64(markNonDigits(word)|1<<63) >> 3
}

// combineDigits returns the value of the first 1 to 8 digits of a word from
// loadDigits, by combining them in pairs, then fours, then eights.
func combineDigits(word uint64, digitCount int) uint64 {
	word <<= uint(64-8*digitCount) & 63
	word = word * (10<<8 + 1) >> 8 & 0x00ff00ff00ff00ff
	word = word * (100<<16 + 1) >> 16 & 0x0000ffff0000ffff
	return word * (10000<<32 + 1) >> 32
}

// scanDigits appends the digits at data[i] to mantissa, which overflows past maxMantissaDigits.
func scanDigits(data []byte, i int, mantissa uint64) (_ uint64, end int) {
	for i+8 <= len(data) {
		word, digitCount := loadDigits(data[i:])
		if digitCount == 0 {
			return mantissa, i
		}
		mantissa, i = mantissa*powersOfTen[digitCount]+combineDigits(word, digitCount), i+digitCount
		if digitCount < 8 {
			return mantissa, i
		}
	}
	for ; isDigit(peekByte(data, i)); i++ {
		mantissa = 10*mantissa + uint64(data[i]-'0')
	}
	return mantissa, i
}

// decimal is the number ±mantissa × 10^exponent.
type decimal struct {
	mantissa              uint64
	exponent              int
	isNegative, isInteger bool // isInteger: printed without a point or an exponent
}

// scanDecimal reads a number of up to maxMantissaDigits digits, not counting leading zeros after the point.
func scanDecimal(data []byte, i int) (d decimal, end int) {
	if sign := peekByte(data, i); sign == '-' || sign == '+' {
		d.isNegative, i = sign == '-', i+1
	}
	d.mantissa, end = scanDigits(data, i, 0)
	digitCount, integerEnd := end-i, end
	if digitCount == 0 || digitCount > maxMantissaDigits {
		return d, -1
	}
	if peekByte(data, end) == '.' {
		i = end + 1
		if d.mantissa == 0 {
			for digitCount = 0; peekByte(data, i) == '0' && i-integerEnd < 8; {
				i++
			}
		}
		d.mantissa, end = scanDigits(data, i, d.mantissa)
		if d.exponent = integerEnd + 1 - end; digitCount+end-i > maxMantissaDigits {
			return d, -1
		}
	}
	if peekByte(data, end)|0x20 == 'e' {
		sign := peekByte(data, end+1)
		if i = end + 1; sign == '-' || sign == '+' {
			i++
		}
		var exponent uint64
		if exponent, end = scanDigits(data, i, 0); end == i || end-i > 3 {
			return d, -1
		}
		if sign == '-' {
			exponent = -exponent
		}
		d.exponent += int(exponent)
	}
	d.isInteger = end == integerEnd
	return d, end
}

// exactPowersOfTen are those that a float64 represents exactly; a float32 represents them up to 1e10.
var exactPowersOfTen = [...]float64{
	1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
}

// scaleExactly rounds correctly if F represents both the mantissa and the power of ten.
func scaleExactly[F float32 | float64](d decimal) F {
	f := F(int64(d.mantissa))
	if d.isNegative {
		f = -f
	}
	if d.exponent < 0 {
		return f / F(exactPowersOfTen[-d.exponent])
	}
	return f * F(exactPowersOfTen[d.exponent])
}

// scanFloat has a shortcut for a float64 with digits on both sides of the point, and
// no exponent, that fits in one word after its sign, or in one word on each side.
func (c *column) scanFloat(data []byte, i int) int {
	const maxReadBytes = 1 + 8 + 8
	if i+maxReadBytes > len(data) || c.widthBytes != 8 {
		return c.scanLongFloat(data, i)
	}
	text := (*[maxReadBytes]byte)(data[i:])
	start := 0 // selected without a branch, since signs are unpredictable
	if text[0] == '-' {
		start = 1
	}
	word := binary.LittleEndian.Uint64(text[start:]) ^ asciiZeros
	nonDigits := markNonDigits(word)
	integerDigitCount := bits.TrailingZeros64(nonDigits|1<<63) >> 3
	if integerDigitCount == 0 || text[start+integerDigitCount] != '.' {
		return c.scanLongFloat(data, i)
	}
	var mantissa uint64
	var fractionDigitCount int
	if afterPoint := nonDigits & (nonDigits - 1); afterPoint != 0 {
		digitCount := bits.TrailingZeros64(afterPoint)>>3 - 1
		integerMask := (nonDigits ^ (nonDigits - 1)) >> 8
		mantissa, fractionDigitCount = combineDigits(word&integerMask|word>>8&^integerMask, digitCount), digitCount-integerDigitCount
	} else {
		var fractionWord uint64
		fractionWord, fractionDigitCount = loadShortDigits((*[8]byte)(text[start+integerDigitCount+1:]))
		mantissa = combineDigits(word, integerDigitCount)*powersOfTen[fractionDigitCount] + combineDigits(fractionWord, fractionDigitCount)
	}
	end := start + integerDigitCount + 1 + fractionDigitCount
	if fractionDigitCount == 0 || isDigit(text[end]) || text[end]|0x20 == 'e' {
		return c.scanLongFloat(data, i)
	}
	c.appendBits(math.Float64bits(float64(int64(mantissa))/exactPowersOfTen[fractionDigitCount]) | uint64(start)<<63)
	return i + end
}

func (c *column) scanLongFloat(data []byte, i int) int {
	d, end := scanDecimal(data, i)
	switch {
	case end < 0:
		return -1
	case c.widthBytes == 8 && d.mantissa < 1<<53 && -22 <= d.exponent && d.exponent <= 22:
		c.appendBits(math.Float64bits(scaleExactly[float64](d)))
	case c.widthBytes == 4 && d.mantissa < 1<<24 && -10 <= d.exponent && d.exponent <= 10:
		c.appendBits(uint64(math.Float32bits(scaleExactly[float32](d))))
	default:
		f, err := strconv.ParseFloat(string(data[i:end]), 8*c.widthBytes)
		if err != nil || d.isInteger { // the general parser checks that a long integer is not rounded
			return -1
		}
		if c.widthBytes == 4 {
			c.appendBits(uint64(math.Float32bits(float32(f))))
		} else {
			c.appendBits(math.Float64bits(f))
		}
	}
	return end
}

func (c *column) scanInteger(data []byte, i int) int {
	if i+8 <= len(data) {
		if word, digitCount := loadDigits(data[i:]); digitCount > 0 && digitCount < 8 {
			n, next := combineDigits(word, digitCount), data[i+digitCount]
			if (next == ',' || next == '}') && n <= c.maxPositive {
				c.appendBits(n)
				return i + digitCount
			}
		}
	}
	return c.scanScaledInteger(data, i, 1)
}

// scanScaledInteger appends a number times factor, if that is an integer in the
// column's range. A factor of 0 accepts no number.
func (c *column) scanScaledInteger(data []byte, i int, factor int64) int {
	d, end := scanDecimal(data, i)
	if end < 0 || factor == 0 || !d.isInteger && (!c.isDeclared || max(d.exponent, -d.exponent) > maxMantissaDigits) {
		return -1
	}
	high, n := bits.Mul64(d.mantissa, uint64(factor))
	var remainder uint64
	if d.exponent < 0 && high < powersOfTen[-d.exponent] {
		n, remainder = bits.Div64(high, n, powersOfTen[-d.exponent])
		high = 0
	} else if d.exponent > 0 && high == 0 {
		high, n = bits.Mul64(n, powersOfTen[d.exponent])
	}
	limit, signed := c.maxPositive, n
	if d.isNegative {
		limit, signed = c.maxNegative, -n
	}
	if high != 0 || remainder != 0 || n > limit {
		return -1
	}
	c.appendBits(signed)
	return end
}

// scanShortIntegers appends the elements of a list for as long as they are
// non-negative integers of up to seven digits. It returns the index of the closing
// bracket and true, or else that of the first element that it did not take.
//
// Bounds checks would be a third of this loop, so it uses pointers. The loop's
// condition keeps each 8-byte load within data, and each store within c.data's capacity.
func (c *column) scanShortIntegers(data []byte, i int) (end int, isClosed bool) {
	input, lastLoad := unsafe.Pointer(unsafe.SliceData(data)), len(data)-8
	output, lastStore := unsafe.Pointer(unsafe.SliceData(c.data)), cap(c.data)-8
	outputBytes := len(c.data)
	for i <= lastLoad && outputBytes <= lastStore {
		word, digitCount := loadShortDigits((*[8]byte)(unsafe.Add(input, i)))
		next := *(*byte)(unsafe.Add(input, i+digitCount))
		n := combineDigits(word, digitCount)
		if digitCount == 0 && next == ' ' {
			i++
			continue
		}
		if digitCount == 0 || n > c.maxPositive {
			break
		}
		*(*uint64)(unsafe.Add(output, outputBytes)) = n // little-endian, as Arrow's buffers are
		if next != ',' {
			if isClosed = next == ']'; isClosed {
				i, outputBytes = i+digitCount, outputBytes+c.widthBytes
			}
			break
		}
		i, outputBytes = i+digitCount+1, outputBytes+c.widthBytes
	}
	c.data, c.length = c.data[:outputBytes], outputBytes>>bits.TrailingZeros8(uint8(c.widthBytes))
	return i, isClosed
}
