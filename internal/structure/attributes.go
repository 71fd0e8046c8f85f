package structure

import (
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
)

// attributeSet keeps attributes in order, each name once.
type attributeSet struct {
	list    []ndarray.Attribute
	indexOf map[string]int
}

func (s *attributeSet) has(name string) bool {
	_, ok := s.indexOf[name]
	return ok
}

func (s *attributeSet) get(name string) ndarray.Array {
	if !s.has(name) {
		return ndarray.Array{}
	}
	return s.list[s.indexOf[name]].Value
}

// getText returns "" unless the attribute is a single text.
func (s *attributeSet) getText(name string) string {
	if text := s.get(name).Text; len(text) == 1 {
		return text[0]
	}
	return ""
}

func (s *attributeSet) isTransformation() bool {
	return s.has("transformation_type") && s.has("vector")
}

func (s *attributeSet) set(name string, value ndarray.Array) {
	if s.has(name) {
		s.list[s.indexOf[name]].Value = value
		return
	}
	if s.indexOf == nil {
		s.indexOf = map[string]int{}
	}
	s.indexOf[name] = len(s.list)
	s.list = append(s.list, ndarray.Attribute{Name: name, Value: value})
}

func (s *attributeSet) setIfAbsent(name string, value ndarray.Array) {
	if !s.has(name) {
		s.set(name, value)
	}
}

// setFixed sets text of a fixed length, unless that would be 0.
func (s *attributeSet) setFixed(name, text string, reservedBytes int) {
	value := ndarray.String(text)
	if value.Width = max(len(text), reservedBytes); value.Width > 0 {
		s.set(name, value)
	}
}

// completeZeroOffset makes a transformation's offset of 0 into three zeros
// with a unit, without which readers reject the whole component.
func (s *attributeSet) completeZeroOffset() {
	offset := s.get("offset")
	if !s.has("transformation_type") || offset.Type.Size() == 0 || slices.ContainsFunc(offset.Data, func(b byte) bool { return b != 0 }) {
		return
	}
	if offset.Len() == 1 {
		s.set("offset", ndarray.Array{Type: ndarray.Float64, Shape: []int{3}, Data: make([]byte, 3*ndarray.Float64.Size())})
	}
	s.setIfAbsent("offset_units", ndarray.String("m"))
}

// attributeReader reads the attributes of one group, dataset or stream.
type attributeReader struct {
	*parser
	destination *attributeSet
	base        *scope // where a relative depends_on starts
	legacy      bool   // the dialect in which string_size counts
}

// read takes an object of names and values, or a list of such objects or of
// objects that each describe one attribute.
func (r attributeReader) read(v *node) {
	defer r.completeOffset(v)
	if v.Kind() == jsondoc.Object {
		r.readPairs(v)
		return
	}
	for _, item := range r.readList(v) {
		switch {
		case !r.checkKind(item, jsondoc.Object):
		case item.Get("name", "values", "dtype") == nil:
			r.readPairs(item)
		default:
			r.readDescribed(item)
		}
	}
}

// completeOffset gives a transformation's offset the units without which scippnexus fails on the whole entry.
func (r attributeReader) completeOffset(v *node) {
	r.destination.completeZeroOffset()
	units := map[string]string{"translation": r.destination.getText("units"), "rotation": "m"}[r.destination.getText("transformation_type")]
	if units != "" && r.destination.has("offset") && !r.destination.has("offset_units") {
		r.destination.set("offset_units", ndarray.String(units))
		r.report(Warning, v, "the transformation has an offset but no offset_units; %s is assumed", quote(units))
	}
}

func (r attributeReader) readPairs(pairs *node) {
	for _, pair := range pairs.Members {
		switch {
		case pair.Kind() == jsondoc.Null: // absent, like any such key
		case pair.Key == "":
			r.report(Fault, pair, "an attribute's name must not be empty")
		case len(pair.Key) > maxNameBytes:
			r.reportLimit(pair, "%d bytes are over the limit of %d for a name", len(pair.Key), maxNameBytes)
		case r.checkText(pair, pair.Key):
			r.add(pair.Key, pair, ndarray.Unknown, nil)
		}
	}
}

func (r attributeReader) readDescribed(item *node) {
	r.checkKeys(item, attributeKeys)
	name, values := r.readLabel(r.requireKey(item, "name")), r.requireKey(item, "values", "value")
	declaredType, ok := r.readDType(item.Get("type", "dtype"))
	if name != "" && values != nil && ok {
		r.add(name, values, declaredType, item.Get("string_size"))
	}
}

func (r attributeReader) add(name string, values *node, declaredType ndarray.Type, stringSize *node) {
	isGeometry := name == "vector" || name == "offset"
	preferFloat64 := declaredType == ndarray.Unknown && values.Kind() == jsondoc.List && measureExtent(values.Raw).inferType() == ndarray.Int64 ||
		declaredType == ndarray.Text && isGeometry
	if preferFloat64 && fitsFloat64(values.Raw) {
		declaredType = ndarray.Float64
	}
	value, ok := r.readArray(values, declaredType)
	if !ok || r.legacy && !r.setFixedWidth(stringSize, &value) {
		return
	}
	if strings.HasSuffix(name, "units") && len(value.Text) == 1 {
		value.Shape = nil // scippnexus and chexus raise an error for a list
	}
	r.destination.set(name, value)
	r.recordDependency(r.base, name, values, value)
}

// fitsFloat64 reports whether all elements are numbers that lose nothing as float64.
func fitsFloat64(raw []byte) bool {
	e := measureExtent(raw)
	if len(e.shape) > maxRank {
		return false
	}
	c := newCursor(raw, e.shape)
	for token, _ := c.next(); token != nil; token, _ = c.next() {
		if n, rounded, ok := parseNumber(token); !ok || rounded || n.Residual() != 0 {
			return false
		}
	}
	return true
}
