package writer

import (
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// This file converts rows between types and shapes.

// lengthFromEnd counts axes from the last. A shape has length 1 on the axes that it lacks.
func lengthFromEnd(shape []int, axis int) int {
	if axis < len(shape) {
		return shape[len(shape)-1-axis]
	}
	return 1
}

// appendZeros does not allocate if data has the capacity, even under the race detector.
func appendZeros(data []byte, count int) []byte {
	data = slices.Grow(data, count)[:len(data)+count]
	clear(data[len(data)-count:])
	return data
}

// sameShape ignores leading axes of length 1.
func sameShape(a, b []int) bool {
	for axis := range max(len(a), len(b)) {
		if lengthFromEnd(a, axis) != lengthFromEnd(b, axis) {
			return false
		}
	}
	return true
}

// convertRows appends rows of a message field to out, in the field's type and shape.
func (f *field) convertRows(out []byte, inputField *schemas.Field, data []byte, rowCount int) []byte {
	return reshape(out, data, rowCount, inputField.Shape, inputField.ElementSize(), f.RowShape, f.Size(), func(out, elements []byte) []byte {
		return f.convertElements(out, inputField, elements)
	})
}

func (f *field) convertElements(out []byte, inputField *schemas.Field, data []byte) []byte {
	size := inputField.ElementSize()
	if inputField.Type == f.Type && size == f.Size() {
		return append(out, data...)
	}
	for ; len(data) > 0; data = data[size:] {
		end := len(out) + f.Size()
		switch isAbsent := inputField.Gaps && inputField.Type != ndarray.Text && ndarray.Load(inputField.Type, data) == ndarray.Missing(inputField.Type); {
		case isAbsent && f.Type == ndarray.Text:
		case isAbsent:
			out, _ = ndarray.Missing(f.Type).Append(out, f.Type)
		case f.Type != ndarray.Text:
			out, _ = ndarray.Load(inputField.Type, data).Append(out, f.Type)
		case inputField.Type == ndarray.Text:
			out = append(out, data[:min(size, f.Width)]...)
		default:
			out = append(out, ndarray.Load(inputField.Type, data).String()...)
		}
		out = appendZeros(out, end-len(out))
	}
	return out
}

func (f *field) computeResiduals(inputField *schemas.Field, data []byte, rowCount int) []byte {
	return reshape(nil, data, rowCount, inputField.Shape, inputField.ElementSize(), f.RowShape, f.residual.Size(), func(out, elements []byte) []byte {
		for ; len(elements) > 0; elements = elements[inputField.Type.Size():] {
			out, _ = ndarray.Int(ndarray.Load(inputField.Type, elements).Residual()).Append(out, f.residual.Type)
		}
		return out
	})
}

// removePadding cuts the value of a row to the shape that its message had.
func (f *field) removePadding(row int, value ndarray.Array) ndarray.Array {
	shape := slices.Clone(f.RowShape)
	for axis, c := range f.lengths {
		shape[len(shape)-1-axis] = int(c.readInt(row))
	}
	value.Data, value.Shape = reshape(nil, value.Data, 1, f.RowShape, f.Size(), shape, f.Size(), appendUnchanged), shape
	return value
}

// reshape appends rows to out, padded with zeros or cut from the shape from to the shape to,
// whose rank is not lower. The sizes are those of one element. Elements pass through convert.
func reshape(out, data []byte, rowCount int, from []int, fromSize int, to []int, toSize int, convert func(out, elements []byte) []byte) []byte {
	if len(to) == 0 || slices.Equal(from, to) {
		end := len(out) + rowCount*ndarray.Count(to)*toSize
		out = convert(out, data)
		return appendZeros(out, end-len(out))
	}
	length := 1
	if len(from) == len(to) {
		length, from = from[0], from[1:]
	}
	keptLength, stride := min(length, to[0]), ndarray.Count(from)*fromSize
	for row := range rowCount {
		out = reshape(out, data[row*length*stride:][:keptLength*stride], keptLength, from, fromSize, to[1:], toSize, convert)
		out = appendZeros(out, (to[0]-keptLength)*ndarray.Count(to[1:])*toSize)
	}
	return out
}

func appendUnchanged(out, elements []byte) []byte { return append(out, elements...) }
