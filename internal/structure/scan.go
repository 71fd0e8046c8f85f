package structure

import (
	"bytes"
	"math"
	"math/big"
	"strconv"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
)

// This file scans values that jsondoc has already
// validated. They can hold tens of millions of numbers, so it works on the bytes.

// The classes of a byte outside a string.
const (
	comma      = 1 << iota // first, so that it can be summed
	bracket                // also a quote, or the first letter of NaN or Infinity: needs its own case in measure
	fractional             // also the last letter of true and false
	digit
	boolean
	null
	object
	text
	separator // ends a number
)

var classOf = func() (classes [256]uint16) {
	for class, members := range map[uint16]string{
		comma: ",", bracket: `[]"NI`, fractional: ".eE", digit: "0123456789",
		boolean: "tf", null: "n", object: "{", text: `"`, separator: ",] \t\r\n",
	} {
		for _, b := range []byte(members) {
			classes[b] |= class
		}
	}
	return classes
}()

// extent is the shape and the byte classes of a value, found in one pass.
type extent struct {
	shape  []int // the longest row at each level; it ends at maxRank+1
	ragged bool
	commas int
	seen   uint16 // classes
}

func (e extent) has(class uint16) bool { return e.seen&class != 0 }

func measureExtent(raw []byte) (e extent) {
	var (
		depth  int
		opened [maxRank + 1]struct{ at, commas int } // commas: so far, plus those of inner lists
		closed [maxRank + 1]bool
		commas int
		seen   uint16
	)
	for i := 0; i < len(raw); i++ {
		class := classOf[raw[i]]
		seen |= class
		commas += int(class & comma)
		if class&bracket == 0 {
			continue
		}
		switch raw[i] {
		case '"':
			i = findStringEnd(raw, i) - 1
		case 'N':
			seen, i = seen|fractional|digit, i+len("NaN")-1
		case 'I':
			seen, i = seen|fractional|digit, i+len("Infinity")-1
		case '[':
			if depth == len(e.shape) {
				e.shape = append(e.shape, 0)
			}
			if depth == maxRank {
				return e
			}
			opened[depth].at, opened[depth].commas = i, commas
			depth++
		case ']':
			depth--
			length := commas - opened[depth].commas + 1
			for outer := range depth {
				opened[outer].commas += length - 1
			}
			if length == 1 && len(bytes.TrimSpace(raw[opened[depth].at+1:i])) == 0 {
				length = 0
			}
			e.ragged = e.ragged || closed[depth] && length != e.shape[depth]
			e.shape[depth], closed[depth] = max(e.shape[depth], length), true
		}
	}
	e.commas, e.seen = commas, seen
	return e
}

// findStringEnd returns the index after the string that begins at start.
func findStringEnd(raw []byte, start int) int {
	for i := start + 1; ; i++ {
		switch raw[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
}

// cursor iterates over the elements of nested lists.
type cursor struct {
	raw             []byte
	at, depth, rank int
	index           int
	stride, first   [maxRank + 1]int // by depth
	mixedDepth      bool             // an element is the sibling of a list
}

func newCursor(raw []byte, shape []int) *cursor {
	c := &cursor{raw: raw, rank: len(shape)}
	for depth := range c.rank + 1 {
		c.stride[depth] = ndarray.Count(shape[depth:])
	}
	return c
}

// next returns an element and its row-major index, or nil at the end.
func (c *cursor) next() (token []byte, index int) {
	raw := c.raw
	for start := c.at; start < len(raw); start++ {
		end := start + 1
		switch b := raw[start]; {
		case b == ',':
			c.index += c.stride[c.depth]
			continue
		case b <= ' ':
			continue
		case b == '[' && c.depth < c.rank:
			c.depth++
			c.first[c.depth] = c.index
			continue
		case b == ']' && c.depth > 0:
			c.index = c.first[c.depth]
			c.depth--
			continue
		case b == '"':
			end = findStringEnd(raw, start)
		case b == '[' || b == '{':
			end = len(raw) // not an element, and parseNumber rejects it
		default:
			for end < len(raw) && classOf[raw[end]]&separator == 0 {
				end++
			}
		}
		c.at = end
		c.mixedDepth = c.mixedDepth || c.depth != c.rank
		return raw[start:end], c.index
	}
	return nil, 0
}

// unquoteToken returns the content of a string, and any other token as it is.
func unquoteToken(token []byte) []byte {
	if token[0] == '"' {
		return jsondoc.Unquote(token)
	}
	return token
}

// parseNumber reads an element as a number. Integers of up to 64 bits are
// exact in any notation; rounded marks a longer one.
func parseNumber(token []byte) (n ndarray.Number, rounded, ok bool) {
	if n, ok := parseShortDecimal(token); ok {
		return n, false, true
	}
	literal := string(bytes.TrimSpace(unquoteToken(token)))
	switch literal {
	case "true":
		return ndarray.Uint(1), false, true
	case "false":
		return ndarray.Uint(0), false, true
	case "null":
		return ndarray.Float(math.NaN()), false, true
	}
	f, err := strconv.ParseFloat(literal, 64)
	if err != nil || math.IsInf(f, 0) || !(math.Abs(f) >= 1<<53) {
		return ndarray.Float(f), false, err == nil
	}
	const maxIntegerLength = 64 // characters
	if math.Abs(f) <= 1<<64 && len(literal) <= maxIntegerLength {
		switch exact, ok := new(big.Rat).SetString(literal); {
		case !ok || !exact.IsInt():
		case exact.Num().IsInt64():
			return ndarray.Int(exact.Num().Int64()), false, true
		case exact.Num().IsUint64():
			return ndarray.Uint(exact.Num().Uint64()), false, true
		}
	}
	return ndarray.Float(f), true, true
}

// parseShortDecimal reads the plain decimals that make up nearly all of a large
// structure. With digits below 2^53 and a power of ten that float64 holds
// exactly, one division gives the correctly rounded value.
func parseShortDecimal(token []byte) (_ ndarray.Number, ok bool) {
	if len(token) > 18 {
		return ndarray.Number{}, false
	}
	sign, digits, point := int64(1), int64(0), 0
	for i, b := range token {
		switch {
		case b-'0' <= 9:
			digits = digits*10 + int64(b-'0')
		case b == '.':
			point = i + 1
		case b == '-':
			sign = -1
		default:
			return ndarray.Number{}, false
		}
	}
	if point == 0 {
		return ndarray.Int(sign * digits), true
	}
	return ndarray.Float(float64(sign) * float64(digits) / math.Pow10(len(token)-point)), digits < 1<<53
}
