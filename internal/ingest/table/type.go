// Package table converts JSON lines to Arrow record batches.
//
// The tokenizer (tokenizer.go) and the general parser (parser.go) define what a
// line means, and inference (infer.go) extends the schema until the line fits.
// The scanner (scanner.go) is a fast path that must give the same rows.
package table

import (
	"fmt"
	"maps"
	"slices"
)

// Limits of a schema.
const (
	maxColumnCount  = 1024 // counting objects, lists and their elements, but no text variant
	maxDepth        = 16
	maxKeyBytes     = 255
	maxVariantCount = 8 // of one key, besides its text variant
	// A null fixed-size list takes its full size, so longer lists are inferred as variable-size.
	maxInferredListSize = 64
)

type kind uint8

// The order is the precedence of a key's variants: the first gets the key as its Arrow name.
const (
	kindFloat kind = iota
	kindSigned
	kindUnsigned
	kindTimestamp
	kindFixedList
	kindList
	kindObject
	kindBool
	kindText
	kindNull // no value but null has been seen
	kindIgnored
)

// Type is the type of a JSON value; that of a whole line is the schema. It is
// immutable once shared: inference works on a copy.
//
// A key of an object has one member, called a variant, for each type that its
// values have had. In any row at most one of them is not null. The text variant
// also takes the values that no other type can represent.
type Type struct {
	kind       kind
	widthBytes int   // of a number or timestamp
	unitNs     int64 // of a timestamp that is sent as a number, or 0
	listSize   int   // of a fixed-size list
	isDeclared bool  // by the schema file, so that inference does not change its kind
	units      string
	// beganWithQuotedNumber is set for inferred text whose first value spelt a number.
	beganWithQuotedNumber bool

	children []*Type          // an object's members, or the element type of a list
	keys     []string         // the JSON key of each member
	variants map[string][]int // the indexes in children of each key's members
}

// EmptySchema returns the schema that leaves every key to inference.
func EmptySchema() *Type { return &Type{kind: kindObject} }

// HasKey reports whether an object has a member with that key.
func (t *Type) HasKey(key string) bool { return len(t.variants[key]) > 0 }

func (t *Type) addMember(key string, member *Type) {
	if t.variants == nil {
		t.variants = map[string][]int{}
	}
	t.variants[key] = append(slices.Clip(t.variants[key]), len(t.children)) // clones share the slice
	t.keys = append(t.keys, key)
	t.children = append(t.children, member)
}

func (t *Type) clone() *Type {
	c := *t
	c.keys, c.variants, c.children = slices.Clone(t.keys), maps.Clone(t.variants), slices.Clone(t.children)
	for i, child := range c.children {
		c.children[i] = child.clone()
	}
	return &c
}

// countColumns counts t and its descendants as maxColumnCount does.
func (t *Type) countColumns() int {
	count := 1
	for i, child := range t.children {
		if t.kind != kindObject || child.kind != kindText || t.variants[t.keys[i]][0] == i {
			count += child.countColumns()
		}
	}
	return count
}

// countFixedValues returns the number of values that even a null of this type takes.
func (t *Type) countFixedValues() int {
	count := 0
	for _, child := range t.children {
		count += child.countFixedValues()
	}
	switch t.kind {
	case kindObject:
		return max(count, 1)
	case kindFixedList:
		return count * t.listSize
	default:
		return 1
	}
}

var kindNames = [...]string{
	kindFloat: "float", kindSigned: "int", kindUnsigned: "uint", kindTimestamp: "timestamp", kindFixedList: "list",
	kindList: "list", kindObject: "object", kindBool: "bool", kindText: "text", kindNull: "null", kindIgnored: "ignore",
}

// String names the type as a schema file does.
func (t *Type) String() string {
	dimensions := ""
	for ; t.isList(); t = t.children[0] {
		if t.kind == kindList {
			dimensions += "[]"
		} else {
			dimensions += fmt.Sprintf("[%d]", t.listSize)
		}
	}
	switch {
	case t.isNumber():
		return fmt.Sprint(kindNames[t.kind], 8*t.widthBytes, dimensions)
	case t.kind == kindText:
		return "string" + dimensions
	default:
		return kindNames[t.kind] + dimensions
	}
}

func (t *Type) isInteger() bool { return t.kind == kindSigned || t.kind == kindUnsigned }
func (t *Type) isNumber() bool  { return t.isInteger() || t.kind == kindFloat }
func (t *Type) isList() bool    { return t.kind == kindList || t.kind == kindFixedList }
