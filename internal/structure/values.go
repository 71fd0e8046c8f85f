package structure

import (
	"bytes"
	"cmp"
	"math"
	"math/big"
	"slices"
	"strconv"

	"nxwriter/internal/ndarray"
)

// readArray reads a static value as the declared type, or as the type that its
// elements suggest. If a value does not fit, the type is widened, with a warning.
func (p *parser) readArray(v *node, declaredType ndarray.Type) (_ ndarray.Array, ok bool) {
	e, ok := p.measureArray(v)
	if !ok {
		return ndarray.Array{}, false
	}
	preferredType := cmp.Or(declaredType, e.inferType())
	var unrepresentable []byte
	for _, t := range listCandidateTypes(preferredType, e) {
		c := newCursor(v.Raw, e.shape)
		array := ndarray.Array{Type: t, Shape: e.shape}
		var rejected []byte
		if t == ndarray.Text {
			array.Text, ok = p.readTexts(v, c, array.Len())
		} else {
			array.Data, rejected = readNumbers(c, t, array.Len(), declaredType.IsFloat())
		}
		switch {
		case c.mixedDepth:
			p.report(Fault, v, "lists and single values are mixed at one depth, which is not an array")
			return ndarray.Array{}, false
		case rejected != nil:
			unrepresentable = rejected
			continue
		case t != preferredType && (declaredType != ndarray.Unknown || t == ndarray.Text):
			p.report(Warning, v, "%s does not fit %s, so the values are stored as %s", quote(string(unquoteToken(unrepresentable))), preferredType, t)
		}
		return array, ok
	}
	return ndarray.Array{}, false
}

// measureArray finds a value's extent, and reports whether an array can be made of it.
func (p *parser) measureArray(v *node) (_ extent, ok bool) {
	const maxElementBytes = 16 // a string's header
	e := measureExtent(v.Raw)
	switch {
	case len(e.shape) > maxRank:
		p.reportLimit(v, "more than the limit of %d dimensions", maxRank)
	case e.has(object):
		p.report(Fault, v, "expected numbers or text, not an object")
		return e, false
	case p.addGeneratedBytes(v, maxElementBytes*max(0, saturatingProduct(1, e.shape...)-e.commas-1)) && e.ragged:
		p.report(Warning, v, "the rows differ in length, and are padded to the shape %v", e.shape)
	}
	if e.has(null) {
		p.report(Warning, v, "null is stored as NaN among numbers, and as empty text among texts")
	}
	return e, !p.limitExceeded
}

func (e extent) inferType() ndarray.Type {
	switch {
	case e.has(text):
		return ndarray.Text
	case e.has(boolean) && !e.has(digit|null):
		return ndarray.Int8
	case e.has(fractional|null) || !e.has(digit):
		return ndarray.Float64
	default:
		return ndarray.Int64
	}
}

// listCandidateTypes lists the types to try in turn. Text holds anything.
func listCandidateTypes(t ndarray.Type, e extent) []ndarray.Type {
	switch {
	case t == ndarray.Text:
		return []ndarray.Type{t}
	case t.IsFloat():
		return slices.Compact([]ndarray.Type{t, ndarray.Float64, ndarray.Int64, ndarray.Uint64, ndarray.Text})
	case e.has(null):
		return []ndarray.Type{t, ndarray.Float64, ndarray.Text}
	default:
		return slices.Compact([]ndarray.Type{t, ndarray.Int64, ndarray.Uint64, ndarray.Float64, ndarray.Text})
	}
}

// readNumbers converts all elements, or returns the first that t cannot hold.
func readNumbers(c *cursor, t ndarray.Type, count int, mayRound bool) (data, unrepresentable []byte) {
	size := t.Size()
	data = make([]byte, count*size)
	for token, i := c.next(); token != nil && !c.mixedDepth; token, i = c.next() {
		n, rounded, ok := parseNumber(token)
		_, exact := n.Append(data[i*size:i*size], t)
		switch {
		case !ok:
		case exact && !rounded:
			continue
		case t == ndarray.Float32 && mayRound && !math.IsInf(float64(float32(n.Float64())), 0):
			continue
		case t == ndarray.Float64 && (mayRound || bytes.ContainsAny(token, ".eE")):
			continue
		}
		return nil, token
	}
	return data, nil
}

// readTexts keeps numbers as their literal text.
func (p *parser) readTexts(v *node, c *cursor, count int) (_ []string, ok bool) {
	texts := make([]string, count)
	for token, i := c.next(); token != nil && !c.mixedDepth; token, i = c.next() {
		if string(token) != "null" {
			texts[i] = string(unquoteToken(token))
		}
		if !p.checkText(v, texts[i]) {
			return nil, false
		}
	}
	return texts, true
}

// reshape returns an array a declared shape, whose first length may be -1 to infer it.
func (p *parser) reshape(at *node, array *ndarray.Array, shape []int) (ok bool) {
	if len(shape) > 0 && shape[0] < 0 {
		shape[0] = array.Len() / max(1, saturatingProduct(1, shape[1:]...))
	}
	if saturatingProduct(1, shape...) != array.Len() {
		p.report(Fault, at, "the shape %v does not match the %d values given", shape, array.Len())
		return false
	}
	array.Shape = shape
	return true
}

// setFixedWidth returns text a fixed length of at least the size that v declares.
func (p *parser) setFixedWidth(v *node, array *ndarray.Array) (ok bool) {
	size := p.readCount(v)
	if size == 0 || array.Type != ndarray.Text {
		return true
	}
	array.Width = size
	for _, text := range array.Text {
		array.Width = max(array.Width, len(text))
	}
	if array.Width > size {
		p.report(Warning, v, "%d bytes would truncate the text, so it is stored in %d", size, array.Width)
	}
	return p.addGeneratedBytes(v, saturatingProduct(array.Width, array.Len()))
}

// expandLinearRange expands {"first", "last", "size"} to a list, or returns nil.
func (p *parser) expandLinearRange(v *node) *node {
	const maxNumberBytes = 32
	first, last, size := p.requireKey(v, "first"), p.requireKey(v, "last"), p.requireKey(v, "size")
	if first == nil || last == nil || size == nil {
		return nil
	}
	from, _, fromOK := parseNumber(first.Raw)
	to, _, toOK := parseNumber(last.Raw)
	count := p.readCount(size)
	if span := to.Float64() - from.Float64(); !fromOK || !toOK || count == 0 || math.IsNaN(span) || math.IsInf(span, 0) {
		p.report(Fault, v, `expected finite numbers as "first" and "last", and a "size" from 1`)
		return nil
	}
	if !p.addGeneratedBytes(size, saturatingProduct(maxNumberBytes, count)) {
		return nil
	}
	next := newFloatGenerator(from.Float64(), to.Float64(), count)
	if integers := newIntegerGenerator(string(first.Raw), string(last.Raw), count); integers != nil {
		next = integers
	}
	list := *v
	list.Raw = []byte("[")
	for i := range count {
		list.Raw = append(next(list.Raw, i), ',')
	}
	list.Raw[len(list.Raw)-1] = ']'
	return &list
}

// valueGenerator appends value i of an evenly spaced list.
type valueGenerator func(list []byte, i int) []byte

func newFloatGenerator(first, last float64, count int) valueGenerator {
	step := (last - first) / float64(max(1, count-1))
	return func(list []byte, i int) []byte {
		value := first + float64(i)*step
		if i > 0 && i == count-1 {
			value = last
		}
		return strconv.AppendFloat(list, value, 'e', -1, 64)
	}
}

// newIntegerGenerator returns nil unless every value is an integer.
func newIntegerGenerator(first, last string, count int) valueGenerator {
	const maxIntegerLength = 20
	if max(len(first), len(last)) > maxIntegerLength {
		return nil
	}
	from, fromOK := new(big.Int).SetString(first, 10)
	to, toOK := new(big.Int).SetString(last, 10)
	if !fromOK || !toOK {
		return nil
	}
	step, rest := new(big.Int).QuoRem(to.Sub(to, from), big.NewInt(int64(max(1, count-1))), new(big.Int))
	if rest.Sign() != 0 {
		return nil
	}
	value := new(big.Int)
	return func(list []byte, i int) []byte {
		return value.SetInt64(int64(i)).Mul(value, step).Add(value, from).Append(list, 10)
	}
}
