package table

import (
	"fmt"
	"slices"
	"time"
)

var (
	errTooManyColumns = fmt.Errorf("the schema would have more than %d columns", maxColumnCount)
	errKeyTooLong     = fmt.Errorf("a key is longer than %d bytes", maxKeyBytes)
)

// ExtendSchema returns schema extended to fit a line, or schema itself if the line is refused.
func (o Options) ExtendSchema(schema *Type, line []byte) *Type {
	line, err := o.decodeLine(line)
	if err != nil {
		return schema
	}
	if row, _ := new(tokenizer).readLine(line); row != nil {
		if extendedType, err := o.inferSchema(schema, row); err == nil {
			return extendedType
		}
	}
	return schema
}

// inferSchema returns schema extended to fit row: schema itself if it needs no change.
func (o Options) inferSchema(schema *Type, row value) (*Type, error) {
	in := inference{Options: o, columnCount: schema.countColumns()}
	extendedType := schema.clone()
	in.widenUntilStable(extendedType, row, 1)
	switch {
	case in.err != nil:
		return nil, in.err
	case o.SequenceColumn != "" && extendedType.HasKey(o.SequenceColumn):
		return nil, fmt.Errorf("key %q is also the name of --sequence-column", o.SequenceColumn)
	case in.changeCount == 0:
		return schema, nil
	default:
		return extendedType, nil
	}
}

// isText reports whether v belongs in the text variant of an inferred key whatever
// its other variants are. hasNumbers says whether one of those is a number.
func (o Options) isText(v value, hasNumbers bool) bool {
	if v[0].kind == tokenString {
		if hasNumbers {
			if _, ok := v[0].asNumber(); ok {
				return false
			}
		}
		return !isTimestamp(v[0].text, o.TimeZone)
	}
	return v[0].kind == tokenList && isMixedList(v)
}

func isTimestamp(text []byte, zone *time.Location) bool {
	_, ok := parseTimestamp(text, zone, 0)
	return ok
}

func containsNumber(list value) bool {
	for element := range list.children() {
		if element[0].kind == tokenNumber {
			return true
		}
	}
	return false
}

// isMixedList reports whether a list has elements of different kinds, nulls aside.
// Beside numbers, a string that spells a number is one.
func isMixedList(list value) bool {
	hasNumbers, firstKind := containsNumber(list), tokenNull
	for element := range list.children() {
		elementKind := element[0].kind
		if _, ok := element[0].asNumber(); ok && hasNumbers {
			elementKind = tokenNumber
		}
		if firstKind == tokenNull {
			firstKind = elementKind
		} else if elementKind != tokenNull && elementKind != firstKind {
			return true
		}
	}
	return false
}

// inference widens types and adds variants. No change is ever undone, so the
// limits of a schema also bound the number of changes in a run.
type inference struct {
	Options
	columnCount, changeCount int
	err                      error // the line exceeds a limit
}

func (in *inference) setKind(t *Type, k kind) {
	if t.kind != k {
		t.kind = k
		in.changeCount++
	}
}

func (in *inference) newType() *Type {
	in.changeCount++
	if in.columnCount++; in.columnCount > maxColumnCount {
		in.err = errTooManyColumns
	}
	return &Type{kind: kindNull}
}

// widenUntilStable repeats widenType, since a type that was widened for one element
// of a list may no longer represent an earlier one exactly.
func (in *inference) widenUntilStable(t *Type, v value, depth int) (fits bool) {
	for {
		changeCount := in.changeCount
		if fits = in.widenType(t, v, depth); !fits || in.changeCount == changeCount {
			return fits
		}
	}
}

// widenType changes t to fit v, and reports whether it can. If not, a list type may be left partly changed.
func (in *inference) widenType(t *Type, v value, depth int) (fits bool) {
	scalar, isUnknown := &v[0], t.kind == kindNull
	switch {
	case in.err != nil:
		return false
	case scalar.kind == tokenNull || t.kind == kindIgnored:
		return true
	case scalar.kind == tokenObject:
		return (isUnknown || t.kind == kindObject) && depth <= maxDepth && in.widenObject(t, v, depth)
	case scalar.kind == tokenList:
		return (isUnknown || t.isList()) && depth <= maxDepth && in.widenList(t, v, depth)
	case t.kind == kindText:
		return scalar.kind == tokenString
	}
	if _, fits := t.encodeScalar(scalar, in.TimeZone, 0); fits || t.isDeclared {
		return fits
	}
	for _, k := range widerKinds[t.kind] {
		if k == kindText && scalar.kind == tokenString {
			in.setKind(t, kindText)
			return true
		}
		// A string that spells a number does not make an unknown type numeric: it may be an identifier.
		wider := Type{kind: k, widthBytes: 8}
		if _, fits := wider.encodeScalar(scalar, in.TimeZone, 0); fits && (!isUnknown || !wider.isNumber() || scalar.kind == tokenNumber) {
			t.widthBytes = 8
			in.setKind(t, k)
			return true
		}
	}
	return false
}

// widerKinds lists the kinds that an inferred scalar kind may become, in order of preference.
var widerKinds = map[kind][]kind{
	kindNull:      {kindBool, kindSigned, kindUnsigned, kindFloat, kindTimestamp, kindText},
	kindSigned:    {kindUnsigned, kindFloat},
	kindUnsigned:  {kindFloat},
	kindTimestamp: {kindText}, // only list elements: a key gets a text variant
}

func (in *inference) widenList(t *Type, list value, depth int) (fits bool) {
	isUnknown := t.kind == kindNull
	if isUnknown {
		t.children = []*Type{in.newType()}
	}
	elementType, elementCount := t.children[0], 0
	if elementType.kind == kindNull && containsNumber(list) {
		elementType.widthBytes = 8
		in.setKind(elementType, kindSigned) // before an element such as "NaN" makes it text
	}
	for element := range list.children() {
		if elementCount++; !in.widenType(elementType, element, depth+1) {
			return false
		}
	}
	if isUnknown {
		t.kind, t.listSize = kindFixedList, elementCount
	}
	if t.kind == kindList || t.isDeclared {
		return t.kind == kindList || elementCount == t.listSize
	}
	if elementCount == 0 || elementCount != t.listSize || t.countFixedValues() > maxInferredListSize {
		in.setKind(t, kindList)
	}
	return true
}

func (in *inference) widenObject(t *Type, object value, depth int) (fits bool) {
	in.setKind(t, kindObject)
	for member := range object.children() {
		key := string(member[0].key)
		if len(key) > maxKeyBytes && !t.HasKey(key) {
			in.err = errKeyTooLong
		}
		if in.err != nil {
			return false
		}
		if !t.HasKey(key) {
			t.addMember(key, in.newType())
		}
		if member[0].kind != tokenNull && !in.widenVariants(t, key, member, depth+1) {
			in.addTextVariant(t, key, &member[0])
		}
	}
	return in.err == nil
}

// widenVariants widens or adds a variant of key other than text to fit v, and reports whether it can.
func (in *inference) widenVariants(object *Type, key string, v value, depth int) (fits bool) {
	indexes := object.variants[key]
	isDeclared := object.children[indexes[0]].isDeclared
	hasNumbers := slices.ContainsFunc(indexes, func(i int) bool { return object.children[i].isNumber() })
	if !isDeclared && in.isText(v, hasNumbers) {
		return false
	}
	// Prefer a variant that fits unchanged, so that a scalar does not widen one needlessly.
	if slices.ContainsFunc(indexes, func(i int) bool {
		_, fits := object.children[i].encodeScalar(&v[0], in.TimeZone, 0)
		return fits
	}) {
		return true
	}
	for _, index := range indexes {
		if variant := object.children[index]; variant.kind != kindText {
			if widenedType := in.tryWiden(variant, v, depth); widenedType != nil {
				object.children[index] = widenedType
				return true
			}
		}
	}
	if isDeclared || len(indexes) >= maxVariantCount {
		return false
	}
	before := *in
	newType := in.tryWiden(in.newType(), v, depth)
	if newType == nil {
		in.columnCount, in.changeCount = before.columnCount, before.changeCount
		return false
	}
	object.addMember(key, newType)
	return true
}

// tryWiden returns a variant widened to fit v, or nil after changing nothing.
func (in *inference) tryWiden(variant *Type, v value, depth int) *Type {
	if variant.kind == kindObject { // fits any object, and nothing else
		if in.widenType(variant, v, depth) {
			return variant
		}
		return nil
	}
	before, widenedType := *in, variant.clone()
	if in.widenUntilStable(widenedType, v, depth) && widenedType.kind != kindText {
		return widenedType
	}
	in.columnCount, in.changeCount = before.columnCount, before.changeCount
	return nil
}

func (in *inference) addTextVariant(object *Type, key string, firstValue *token) {
	indexes := object.variants[key]
	if first := object.children[indexes[0]]; first.kind == kindNull {
		in.setKind(first, kindText)
		_, isNumber := firstValue.asNumber()
		first.beganWithQuotedNumber = isNumber && firstValue.kind == tokenString
	} else if !slices.ContainsFunc(indexes, func(i int) bool { return object.children[i].kind == kindText }) {
		object.addMember(key, &Type{kind: kindText})
		in.changeCount++
	}
}
