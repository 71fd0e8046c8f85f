// Package encode makes records of each data schema from Go values.
//
// It does not check that lengths and shapes agree, so tests can make malformed
// records with it. A type that the schema lacks is a bug in the caller, and panics.
package encode

import (
	"encoding/binary"
	"fmt"
	"slices"

	flatbuffers "github.com/google/flatbuffers/go"

	"nxwriter/internal/ndarray"
)

type offset = flatbuffers.UOffsetT

// Builder makes one record at a time in a buffer that it reuses: a record is
// valid until the next call, so clone one that goes to an asynchronous
// producer. The zero Builder is ready to use.
type Builder struct {
	fb      flatbuffers.Builder
	scratch []byte
}

// Element is a Go type that has an ndarray.Type.
type Element interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64 | float32 | float64
}

// Scalar makes an array of no dimensions.
func Scalar[T Element](value T) ndarray.Array {
	return ndarray.Array{Type: typeOf(value), Data: appendNumbers(nil, []T{value})}
}

// Array copies values into an array of the given shape, or else of one dimension.
func Array[T Element](values []T, shape ...int) ndarray.Array {
	if len(shape) == 0 {
		shape = []int{len(values)}
	}
	return ndarray.Array{Type: typeOf(T(0)), Shape: shape, Data: appendNumbers(nil, values)}
}

func typeOf[T Element](value T) ndarray.Type {
	switch any(value).(type) {
	case int8:
		return ndarray.Int8
	case uint8:
		return ndarray.Uint8
	case int16:
		return ndarray.Int16
	case uint16:
		return ndarray.Uint16
	case int32:
		return ndarray.Int32
	case uint32:
		return ndarray.Uint32
	case int64:
		return ndarray.Int64
	case uint64:
		return ndarray.Uint64
	case float32:
		return ndarray.Float32
	default:
		return ndarray.Float64
	}
}

func appendNumbers[T Element](data []byte, values []T) []byte {
	data, _ = binary.Append(data, binary.LittleEndian, values) // fails only for types without a fixed size
	return data
}

// beginRecord starts a record, and adds the source name that every schema has.
func (b *Builder) beginRecord(source string) (*flatbuffers.Builder, offset) {
	b.fb.Reset()
	return &b.fb, b.fb.CreateString(source)
}

func (b *Builder) finishRecord(root offset, id string) []byte {
	b.fb.FinishWithFileIdentifier(root, []byte(id))
	return b.fb.FinishedBytes()
}

// addOptionalString adds a string unless it is empty. Tables leave out an offset of 0.
func (b *Builder) addOptionalString(text string) offset {
	if text == "" {
		return 0
	}
	return b.fb.CreateString(text)
}

// addVector adds an array's numbers in one copy, as bytes whose length prefix is then corrected.
func (b *Builder) addVector(a ndarray.Array) offset {
	b.fb.Prep(a.Type.Size(), len(a.Data))
	vector := b.fb.CreateByteVector(a.Data)
	flatbuffers.WriteUint32(b.fb.Bytes[b.fb.Head():], uint32(len(a.Data)/a.Type.Size()))
	return vector
}

func addNumbers[T Element](b *Builder, values []T) offset {
	b.scratch = appendNumbers(b.scratch[:0], values)
	return b.addVector(ndarray.Array{Type: typeOf(T(0)), Data: b.scratch})
}

// addShape adds a shape as a vector of type stored.
func (b *Builder) addShape(shape []int, storedType ndarray.Type) offset {
	b.scratch = b.scratch[:0]
	for _, length := range shape {
		b.scratch, _ = ndarray.Int(int64(length)).Append(b.scratch, storedType)
	}
	return b.addVector(ndarray.Array{Type: storedType, Data: b.scratch})
}

// addList adds a vector of tables or strings.
func (b *Builder) addList(entries []offset) offset {
	b.fb.StartVector(flatbuffers.SizeUOffsetT, len(entries), flatbuffers.SizeUOffsetT)
	for _, entry := range slices.Backward(entries) {
		b.fb.PrependUOffsetT(entry)
	}
	return b.fb.EndVector(len(entries))
}

// addVectorMember adds a union's member. Its layout is the same for every element type.
func (b *Builder) addVectorMember(a ndarray.Array) offset {
	vector := b.addVector(a)
	b.fb.StartObject(1)
	b.fb.PrependUOffsetTSlot(0, vector, 0)
	return b.fb.EndObject()
}

func (b *Builder) addScalarMember(a ndarray.Array) offset {
	b.fb.StartObject(1)
	b.fb.Prep(len(a.Data), 0)
	for _, part := range slices.Backward(a.Data) {
		b.fb.PlaceByte(part)
	}
	b.fb.Slot(0)
	return b.fb.EndObject()
}

// numberTypes is the order in which most schemas list their types.
var numberTypes = []ndarray.Type{ndarray.Int8, ndarray.Uint8, ndarray.Int16, ndarray.Uint16, ndarray.Int32, ndarray.Uint32, ndarray.Int64, ndarray.Uint64, ndarray.Float32, ndarray.Float64}

func indexOfType(types []ndarray.Type, t ndarray.Type) int {
	i := slices.Index(types, t)
	if i < 0 {
		panic(fmt.Sprintf("encode: type %s is not one of %s", t, types))
	}
	return i
}
