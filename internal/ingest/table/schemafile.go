package table

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxFixedListSize = 1 << 20

var errTooDeep = fmt.Errorf("nested more than %d levels deep", maxDepth)

var scalarTypes = map[string]Type{
	"bool": {kind: kindBool}, "string": {kind: kindText}, "ignore": {kind: kindIgnored},
	"int8": {kind: kindSigned, widthBytes: 1}, "uint8": {kind: kindUnsigned, widthBytes: 1},
	"int16": {kind: kindSigned, widthBytes: 2}, "uint16": {kind: kindUnsigned, widthBytes: 2},
	"int32": {kind: kindSigned, widthBytes: 4}, "uint32": {kind: kindUnsigned, widthBytes: 4},
	"int64": {kind: kindSigned, widthBytes: 8}, "uint64": {kind: kindUnsigned, widthBytes: 8},
	"float32": {kind: kindFloat, widthBytes: 4}, "float64": {kind: kindFloat, widthBytes: 8},
	"timestamp": {kind: kindTimestamp, widthBytes: 8},
}

var (
	timeUnitsNs = map[string]int64{"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}
	// A name, dimensions and units, as in "float32[3] mT".
	typePattern      = regexp.MustCompile(`^\s*(\w+)((?:\[\d*\])*)(?:\s+(.*?))?\s*$`)
	dimensionPattern = regexp.MustCompile(`\[(\d*)\]`)
)

// ParseSchema reads a schema file: a JSON object shaped like the lines, with
// the name of a type in place of each value.
func ParseSchema(file []byte) (*Type, error) {
	file = bytes.TrimPrefix(file, byteOrderMark)
	d := jsontext.NewDecoder(bytes.NewReader(file))
	schema, err := readSchema(d)
	if err != nil {
		offset := d.InputOffset()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			offset, err = syntax.ByteOffset, syntax.Err
		}
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(file[:offset], []byte{'\n'}), err)
	}
	return schema, nil
}

func readSchema(d *jsontext.Decoder) (*Type, error) {
	if d.PeekKind() != '{' {
		return nil, errors.New(`expected a JSON object in UTF-8, such as {"temperature": "float64 K"}`)
	}
	schema, err := readType(d)
	if err != nil {
		return nil, err
	}
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("text follows the schema")
	}
	if schema.countColumns() > maxColumnCount {
		return nil, errTooManyColumns
	}
	return schema, nil
}

func readType(d *jsontext.Decoder) (*Type, error) {
	token, err := d.ReadToken()
	if err != nil {
		return nil, err
	}
	var t *Type
	switch {
	case d.StackDepth() > maxDepth:
		err = errTooDeep
	case token.Kind() == '"':
		t, err = parseType(token.String(), d.StackDepth())
	case token.Kind() == '{':
		return readMembers(d)
	case token.Kind() == '[' && d.PeekKind() == '{':
		return readObjectList(d)
	default:
		err = errors.New(`expected a type such as "float64" or "int32[]", an object, or a list of one object`)
	}
	if err != nil {
		return nil, fmt.Errorf("%q: %w", d.StackPointer(), err)
	}
	return t, nil
}

func readMembers(d *jsontext.Decoder) (*Type, error) {
	t := &Type{kind: kindObject, isDeclared: true}
	for {
		token, err := d.ReadToken()
		if err != nil || token.Kind() == '}' {
			return t, err
		}
		name := token.String()
		member, err := readType(d)
		if err != nil {
			return nil, err
		}
		t.addMember(name, member)
	}
}

func readObjectList(d *jsontext.Decoder) (*Type, error) {
	element, err := readType(d)
	if err != nil {
		return nil, err
	}
	token, err := d.ReadToken()
	if err == nil && token.Kind() != ']' {
		err = fmt.Errorf("%q: a list has one type of element", d.StackPointer())
	}
	return &Type{kind: kindList, isDeclared: true, children: []*Type{element}}, err
}

func parseType(declaration string, depth int) (*Type, error) {
	parts := typePattern.FindStringSubmatch(declaration)
	var scalarType Type
	isKnown := parts != nil
	if isKnown {
		scalarType, isKnown = scalarTypes[strings.ToLower(parts[1])]
	}
	if !isKnown {
		return nil, fmt.Errorf(`unknown type %q; expected bool, string, timestamp, int8 to int64, uint8 to uint64, `+
			`float32, float64 or ignore, then any dimensions and units, as in "float32[3] mT"`, declaration)
	}
	t, units := &scalarType, parts[3]
	t.isDeclared = true
	if t.kind == kindIgnored {
		return t, nil
	}
	if t.kind == kindTimestamp && units != "" {
		if t.unitNs = timeUnitsNs[units]; t.unitNs == 0 {
			return nil, fmt.Errorf("unknown unit of time %q; expected s, ms, us or ns", units)
		}
		units = ""
	}
	dimensions := dimensionPattern.FindAllStringSubmatch(parts[2], -1)
	if depth+len(dimensions) > maxDepth {
		return nil, errTooDeep
	}
	elements := 1
	for _, length := range slices.Backward(dimensions) {
		t = &Type{kind: kindList, isDeclared: true, children: []*Type{t}}
		if length[1] == "" {
			continue
		}
		size, err := strconv.Atoi(length[1])
		if err != nil || size < 1 || size > maxFixedListSize/elements {
			return nil, fmt.Errorf("%q: a fixed-size list holds 1 to %d elements", declaration, maxFixedListSize)
		}
		t.kind, t.listSize, elements = kindFixedList, size, elements*size
	}
	t.units = units
	return t, nil
}

// ListWarnings describes each key of the lines seen so far that the schema file declares wrongly, or should declare.
func (t *Type) ListWarnings() (warnings []string) {
	for i, key := range t.keys {
		member := t.children[i]
		if member.isDeclared && len(t.variants[key]) > 1 {
			warnings = append(warnings, fmt.Sprintf("key %q has a value that does not fit its declared type %s; such values are kept as text", key, member))
		}
		if member.beganWithQuotedNumber && len(t.variants[key]) == 1 {
			warnings = append(warnings, fmt.Sprintf(`key %q has a number in quotes, which is kept as text; declare it in --schema as "float64" to read numbers, or as "string"`, key))
		}
		if member.isDeclared && strings.Contains(key, ".") {
			if declaration, found := t.formatNestedDeclaration(strings.Split(key, ".")); found {
				warnings = append(warnings, fmt.Sprintf("%q in --schema does not apply to the device's nested keys; declare it as %s", key, declaration))
			}
		}
	}
	for _, child := range t.children {
		warnings = append(warnings, child.ListWarnings()...)
	}
	return warnings
}

// formatNestedDeclaration formats a path of keys as a schema file does, if it leads to an inferred type.
func (t *Type) formatNestedDeclaration(path []string) (declaration string, found bool) {
	switch {
	case len(path) == 0:
		return "...", !t.isDeclared
	case t.isList():
		declaration, found = t.children[0].formatNestedDeclaration(path)
		return "[" + declaration + "]", found
	case t.HasKey(path[0]):
		declaration, found = t.children[t.findPrimaryVariant(path[0])].formatNestedDeclaration(path[1:])
		return fmt.Sprintf("{%q: %s}", path[0], declaration), found
	}
	return "", false
}
