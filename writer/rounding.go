package writer

import (
	"cmp"
	"math"
	"slices"

	"nxwriter/internal/ndarray"
)

// equalsWithinRounding compares a structure's value, whose numbers may be decimal, computed or of another type, with a message's.
func equalsWithinRounding(declaredValues, sent ndarray.Array) bool {
	if declaredValues.Type.Size() == 0 || sent.Type.Size() == 0 {
		return declaredValues.Type == sent.Type && slices.Equal(declaredValues.Text, sent.Text)
	}
	if !sameShape(declaredValues.Shape, sent.Shape) {
		return false
	}
	precision := 0.0
	if declaredValues.Type == ndarray.Float32 || sent.Type == ndarray.Float32 {
		precision = 0x1p-22
	} else if declaredValues.Type.IsFloat() || sent.Type.IsFloat() {
		precision = 0x1p-50
	}
	for i, scale := range computeRoundingScales(declaredValues) {
		a, b := declaredValues.At(i), sent.At(i)
		equal := cmp.Compare(a.Float64(), b.Float64()) == 0 && a.Residual() == b.Residual()
		if near := math.Abs(a.Float64()-b.Float64()) < precision*scale; !equal && !near {
			return false
		}
	}
	return true
}

// computeRoundingScales returns, for each element, the magnitude of the numbers that it may have
// been computed from: itself plus its smaller step times the element count. The zero of linear
// edges thus has the tolerance of their ends, while small logarithmic edges keep a small one.
func computeRoundingScales(a ndarray.Array) []float64 {
	values, largest := make([]float64, a.Len()), 0.0
	for i := range values {
		values[i] = a.At(i).Float64()
		if v := math.Abs(values[i]); v > largest && !math.IsInf(v, 0) {
			largest = v
		}
	}
	scales := make([]float64, 0, len(values))
	for first, end := 0, 1; first < len(values); first, end = end, end+1 {
		v, step := values[first], largest
		for end < len(values) && values[end] == v { // a grid repeats its values
			end++
		}
		for _, i := range [...]int{first - 1, end} {
			if i >= 0 && i < len(values) && math.Abs(values[i]-v) < step {
				step = math.Abs(values[i] - v)
			}
		}
		for range end - first {
			scales = append(scales, min(largest, math.Abs(v)+step*float64(len(values))))
		}
	}
	return scales
}
