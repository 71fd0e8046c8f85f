// Package ndarray defines the element types and n-dimensional arrays in which
// values pass from structures and messages to the file. Numbers are always
// little-endian and row-major.
package ndarray

import "slices"

// Type is the type of one element.
type Type uint8

// The element types. Checkpoints store these numbers: add new ones at the end.
const (
	Unknown Type = iota
	Int8
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float32
	Float64
	Text
)

var (
	names = [...]string{"unknown", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64", "string"}
	sizes = [...]int{0, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 0}
)

func (t Type) String() string { return names[t] }

// Size is the bytes in one number, and 0 for Text and Unknown.
func (t Type) Size() int { return sizes[t] }

// IsFloat reports whether t is a floating-point type.
func (t Type) IsFloat() bool { return t == Float32 || t == Float64 }

// IsSigned reports whether t is a signed integer type.
func (t Type) IsSigned() bool { return t == Int8 || t == Int16 || t == Int32 || t == Int64 }

// Array is a whole value, such as a static dataset or an attribute.
type Array struct {
	Type  Type
	Shape []int    // empty for a scalar
	Data  []byte   // the numbers
	Text  []string // the elements, when Type is Text
	Width int      // for Text: bytes per element in the file, or 0 for variable length
}

// String makes a scalar of variable-length text.
func String(text string) Array { return Array{Type: Text, Text: []string{text}} }

// Scalar makes a scalar of type t.
func Scalar(t Type, n Number) Array {
	data, _ := n.Append(nil, t)
	return Array{Type: t, Data: data}
}

// Len is the number of elements.
func (a Array) Len() int { return Count(a.Shape) }

// At returns element i of a numeric array.
func (a Array) At(i int) Number { return Load(a.Type, a.Data[i*a.Type.Size():]) }

// Equal reports whether both arrays hold the same elements in the same form.
func (a Array) Equal(b Array) bool {
	return a.Type == b.Type && slices.Equal(a.Shape, b.Shape) && slices.Equal(a.Data, b.Data) && slices.Equal(a.Text, b.Text)
}

// Count is the number of elements in a shape.
func Count(shape []int) int {
	n := 1
	for _, length := range shape {
		n *= length
	}
	return n
}

// Attribute is a named value on a group or dataset.
type Attribute struct {
	Name  string
	Value Array
}
