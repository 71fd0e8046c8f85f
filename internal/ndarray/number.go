package ndarray

import (
	"encoding/binary"
	"math"
	"strconv"
)

var le = binary.LittleEndian

// Number holds any element of any numeric type without loss.
type Number struct {
	kind Type // Int64 for negative integers, Uint64 for the others, or Float64
	bits uint64
}

// Int makes a Number.
func Int(v int64) Number {
	if v < 0 {
		return Number{Int64, uint64(v)}
	}
	return Uint(uint64(v))
}

// Uint makes a Number.
func Uint(v uint64) Number { return Number{Uint64, v} }

// Float makes a Number.
func Float(v float64) Number { return Number{Float64, math.Float64bits(v)} }

// Load reads the number of type t at the start of b.
func Load(t Type, b []byte) Number {
	switch t {
	case Int8:
		return Int(int64(int8(b[0])))
	case Uint8:
		return Uint(uint64(b[0]))
	case Int16:
		return Int(int64(int16(le.Uint16(b))))
	case Uint16:
		return Uint(uint64(le.Uint16(b)))
	case Int32:
		return Int(int64(int32(le.Uint32(b))))
	case Uint32:
		return Uint(uint64(le.Uint32(b)))
	case Int64:
		return Int(int64(le.Uint64(b)))
	case Uint64:
		return Uint(le.Uint64(b))
	case Float32:
		return Float(float64(math.Float32frombits(le.Uint32(b))))
	default:
		return Number{Float64, le.Uint64(b)}
	}
}

// Float64 is the nearest float64.
func (n Number) Float64() float64 {
	switch n.kind {
	case Int64:
		return float64(int64(n.bits))
	case Uint64:
		return float64(n.bits)
	default:
		return math.Float64frombits(n.bits)
	}
}

// Residual is n minus its nearest float64. It is nonzero only for integers above 2^53.
func (n Number) Residual() int64 {
	switch nearest := n.Float64(); {
	case n.kind == Int64:
		return int64(n.bits) - int64(nearest)
	case n.kind == Float64:
		return 0
	case nearest == 1<<64:
		return int64(n.bits)
	default:
		return int64(n.bits - uint64(nearest))
	}
}

// toInteger returns n as an integer kind, if it is one.
func (n Number) toInteger() (Number, bool) {
	if n.kind != Float64 {
		return n, true
	}
	switch f := n.Float64(); {
	case f != math.Trunc(f) || f < -(1<<63) || f >= 1<<64:
		return Uint(0), false
	case f < 0:
		return Int(int64(f)), true
	default:
		return Uint(uint64(f)), true
	}
}

// Append adds n to b as type t, and reports whether t holds it exactly. If
// not, a float type gets the nearest value and an integer type an unspecified one.
func (n Number) Append(b []byte, t Type) (_ []byte, exact bool) {
	switch t {
	case Float64:
		return le.AppendUint64(b, math.Float64bits(n.Float64())), n.Residual() == 0
	case Float32:
		f := n.Float64()
		return le.AppendUint32(b, math.Float32bits(float32(f))), n.Residual() == 0 && (float64(float32(f)) == f || math.IsNaN(f))
	}
	n, exact = n.toInteger()
	maxValue := Missing(t).bits
	if n.kind == Int64 {
		exact = exact && t.IsSigned() && ^n.bits <= maxValue
	} else {
		exact = exact && n.bits <= maxValue
	}
	var raw [8]byte
	le.PutUint64(raw[:], n.bits)
	return append(b, raw[:t.Size()]...), exact
}

// Missing returns the fill value for an absent element: NaN, or the largest integer.
func Missing(t Type) Number {
	if t.IsFloat() {
		return Float(math.NaN())
	}
	bits := 8 * t.Size()
	if t.IsSigned() {
		bits--
	}
	return Uint(math.MaxUint64 >> (64 - bits))
}

func (n Number) String() string {
	switch n.kind {
	case Int64:
		return strconv.FormatInt(int64(n.bits), 10)
	case Uint64:
		return strconv.FormatUint(n.bits, 10)
	default:
		return strconv.FormatFloat(n.Float64(), 'g', -1, 64)
	}
}
