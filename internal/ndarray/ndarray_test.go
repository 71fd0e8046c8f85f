package ndarray_test

import (
	"math"
	"math/big"
	"testing"

	"pgregory.net/rapid"

	"nxwriter/internal/ndarray"
)

var numericTypes = []ndarray.Type{ndarray.Int8, ndarray.Uint8, ndarray.Int16, ndarray.Uint16, ndarray.Int32, ndarray.Uint32, ndarray.Int64, ndarray.Uint64, ndarray.Float32, ndarray.Float64}

// toBigFloat is a number's value, without rounding. It must not be NaN.
func toBigFloat(n ndarray.Number) *big.Float {
	value := new(big.Float).SetPrec(128).SetFloat64(n.Float64())
	return value.Add(value, new(big.Float).SetInt64(n.Residual()))
}

// drawNumber favours the neighbours of powers of two, where types end.
func drawNumber(t *rapid.T) (ndarray.Number, *big.Float) {
	near := uint64(1)<<rapid.IntRange(0, 64).Draw(t, "power") + uint64(rapid.Int64Range(-2, 2).Draw(t, "step"))
	bits := rapid.OneOf(rapid.Just(near), rapid.Just(-near), rapid.Uint64()).Draw(t, "bits")
	switch rapid.IntRange(0, 2).Draw(t, "kind") {
	case 0:
		return ndarray.Int(int64(bits)), new(big.Float).SetInt64(int64(bits))
	case 1:
		return ndarray.Uint(bits), new(big.Float).SetUint64(bits)
	default:
		f := rapid.OneOf(rapid.Just(float64(bits)), rapid.Just(float64(int64(bits))), rapid.Float64()).Draw(t, "float")
		return ndarray.Float(f), big.NewFloat(f)
	}
}

func TestAppendReportsWhetherTheConversionIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, value := drawNumber(t)
		if toBigFloat(n).Cmp(value) != 0 {
			t.Fatalf("%v and its residual make %v; expected %v", n, toBigFloat(n), value)
		}
		for _, target := range numericTypes {
			data, exact := n.Append(nil, target)
			if loaded := ndarray.Load(target, data); len(data) != target.Size() || exact != (toBigFloat(loaded).Cmp(value) == 0) {
				t.Fatalf("%v as %v is %v in %d bytes, with exact = %v", n, target, loaded, len(data), exact)
			}
		}
	})
}

func TestOnlyFloatsHoldNaNAndInfinity(t *testing.T) {
	for _, f := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		for _, target := range numericTypes {
			if _, exact := ndarray.Float(f).Append(nil, target); exact != target.IsFloat() {
				t.Errorf("%v as %v: exact = %v", f, target, exact)
			}
		}
	}
}

func TestMissingValues(t *testing.T) {
	for target, expected := range map[ndarray.Type]string{
		ndarray.Int8: "127", ndarray.Uint16: "65535", ndarray.Int64: "9223372036854775807", ndarray.Uint64: "18446744073709551615", ndarray.Float32: "NaN",
	} {
		if actual := ndarray.Scalar(target, ndarray.Missing(target)).At(0).String(); actual != expected {
			t.Errorf("%v: got %s; expected %s", target, actual, expected)
		}
	}
}

func TestArraysDifferByTypeShapeOrElements(t *testing.T) {
	arrays := []ndarray.Array{
		ndarray.Scalar(ndarray.Int8, ndarray.Int(1)), ndarray.Scalar(ndarray.Uint8, ndarray.Int(1)), ndarray.Scalar(ndarray.Int8, ndarray.Int(2)),
		{Type: ndarray.Int8, Shape: []int{1}, Data: []byte{1}}, ndarray.String("a"), ndarray.String("b"),
	}
	for i, a := range arrays {
		for k, b := range arrays {
			if a.Equal(b) != (i == k) {
				t.Errorf("%v and %v: Equal = %v", a, b, a.Equal(b))
			}
		}
	}
}
