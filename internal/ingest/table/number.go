package table

import (
	"bytes"
	"math"
	"math/big"
	"strconv"
)

func isDigit(b byte) bool { return b-'0' <= 9 }

func trimSign(text []byte) []byte {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[1:]
	}
	return text
}

func trimDigits(text []byte) []byte {
	for len(text) > 0 && isDigit(text[0]) {
		text = text[1:]
	}
	return text
}

func isNaN(number []byte) bool { return bytes.EqualFold(trimSign(number), []byte("nan")) }

// isNumber reports whether text is a decimal number as C's strtod reads it, such
// as +4.200E+00, .5, 007, NaN or -Infinity.
func isNumber(text []byte) bool {
	unsigned := trimSign(text)
	rest := trimDigits(unsigned)
	digitCount := len(unsigned) - len(rest)
	if len(rest) > 0 && rest[0] == '.' {
		fraction := rest[1:]
		rest = trimDigits(fraction)
		digitCount += len(fraction) - len(rest)
	}
	switch {
	case digitCount == 0:
		return isNaN(text) || bytes.EqualFold(unsigned, []byte("inf")) || bytes.EqualFold(unsigned, []byte("infinity"))
	case len(rest) > 0 && rest[0]|0x20 == 'e':
		return isInteger(rest[1:])
	default:
		return len(rest) == 0
	}
}

func isInteger(text []byte) bool {
	unsigned := trimSign(text)
	return len(unsigned) > 0 && len(trimDigits(unsigned)) == 0
}

// asNumber returns the number that the token is or, for a string, spells.
func (t *token) asNumber() (number []byte, ok bool) {
	if t.kind == tokenString {
		number = bytes.TrimSpace(t.text)
		return number, isNumber(number)
	}
	return t.text, t.kind == tokenNumber
}

// encodeNumber converts a number to the bits of type t, and reports whether t represents it.
func (t *Type) encodeNumber(number []byte) (bits uint64, fits bool) {
	if number[0] == '+' {
		number = number[1:]
	}
	switch {
	case t.kind == kindFloat:
		return t.encodeFloat(number)
	case t.kind == kindTimestamp:
		ns := scaleToInteger(number, t.unitNs)
		if t.unitNs == 0 || ns == nil || !ns.IsInt64() {
			return 0, false
		}
		return uint64(ns.Int64()), true
	case !isInteger(number):
		if !t.isDeclared {
			return 0, false
		}
		integer := scaleToInteger(number, 1)
		if integer == nil {
			return 0, false
		}
		number = integer.Append(nil, 10)
	}
	if t.kind == kindUnsigned && number[0] != '-' {
		n, err := strconv.ParseUint(string(number), 10, 8*t.widthBytes)
		return n, err == nil
	}
	n, err := strconv.ParseInt(string(number), 10, 8*t.widthBytes)
	return uint64(n), err == nil && (t.kind == kindSigned || n == 0)
}

func (t *Type) encodeFloat(number []byte) (bits uint64, fits bool) {
	f, fits := math.NaN(), true
	if !isNaN(number) { // ParseFloat rejects C's "-nan"
		var err error
		f, err = strconv.ParseFloat(string(number), 8*t.widthBytes)
		fits = err == nil
	}
	if t.widthBytes == 4 {
		return uint64(math.Float32bits(float32(f))), fits
	}
	if fits && !t.isDeclared && math.Abs(f) >= 1<<53 && isInteger(number) {
		// The integer must be the float's exact value or its shortest representation.
		fits = string(number) == strconv.FormatFloat(f, 'f', 0, 64) || string(number) == strconv.FormatFloat(f, 'f', -1, 64)
	}
	return math.Float64bits(f), fits
}

// scaleToInteger returns number × factor, or nil if that is not an integer.
func scaleToInteger(number []byte, factor int64) *big.Int {
	// These bounds keep exact arithmetic cheap.
	const maxNumberBytes, maxExponentBytes = 64, len("e+308")
	if exponent := bytes.IndexAny(number, "eE"); len(number) > maxNumberBytes || exponent >= 0 && len(number)-exponent > maxExponentBytes {
		return nil
	}
	exact, ok := new(big.Rat).SetString(string(number))
	if !ok || !exact.Mul(exact, big.NewRat(factor, 1)).IsInt() {
		return nil
	}
	return exact.Num()
}
