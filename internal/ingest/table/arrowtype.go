package table

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"nxwriter/schemas"
)

var arrowNumberTypes = map[string]arrow.DataType{
	"int8": arrow.PrimitiveTypes.Int8, "uint8": arrow.PrimitiveTypes.Uint8,
	"int16": arrow.PrimitiveTypes.Int16, "uint16": arrow.PrimitiveTypes.Uint16,
	"int32": arrow.PrimitiveTypes.Int32, "uint32": arrow.PrimitiveTypes.Uint32,
	"int64": arrow.PrimitiveTypes.Int64, "uint64": arrow.PrimitiveTypes.Uint64,
	"float32": arrow.PrimitiveTypes.Float32, "float64": arrow.PrimitiveTypes.Float64,
}

func (t *Type) toArrowType() arrow.DataType {
	switch t.kind {
	case kindBool:
		return arrow.FixedWidthTypes.Boolean
	case kindSigned, kindUnsigned, kindFloat:
		return arrowNumberTypes[t.String()]
	case kindText:
		return arrow.BinaryTypes.String
	case kindTimestamp:
		return arrow.FixedWidthTypes.Timestamp_ns
	case kindList:
		return arrow.ListOf(t.children[0].toArrowType())
	case kindFixedList:
		return arrow.FixedSizeListOf(int32(t.listSize), t.children[0].toArrowType())
	case kindObject:
		return arrow.StructOf(t.toArrowFields()...)
	default:
		return arrow.Null
	}
}

func (t *Type) toArrowFields() []arrow.Field {
	var fields []arrow.Field
	variantNames := map[string]bool{}
	for i, member := range t.children {
		if member.kind == kindIgnored {
			continue
		}
		key, metadata := t.keys[i], map[string]string{}
		name := key
		if len(t.variants[key]) > 1 {
			metadata[schemas.ArrowVariantKey] = key
		}
		primary := t.findPrimaryVariant(key)
		if i != primary {
			name = key + "_" + kindNames[member.kind]
			for suffix := 2; t.HasKey(name) || variantNames[name]; suffix++ {
				name = fmt.Sprint(key, "_", kindNames[member.kind], "_", suffix)
			}
			variantNames[name] = true
		}
		if units := t.children[primary].units; units != "" { // a log takes its units from its first value, which may be text
			metadata["units"] = units
		}
		fields = append(fields, arrow.Field{Name: name, Type: member.toArrowType(), Nullable: true, Metadata: arrow.MetadataFrom(metadata)})
	}
	return fields
}

// findPrimaryVariant returns the index of the member whose Arrow name is the key itself.
func (t *Type) findPrimaryVariant(key string) int {
	variants := t.variants[key]
	if t.children[variants[0]].isDeclared {
		return variants[0]
	}
	return slices.MinFunc(variants, func(a, b int) int { return cmp.Compare(t.children[a].kind, t.children[b].kind) })
}
