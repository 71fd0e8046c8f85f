package structure

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

// This file checks the NeXus conventions that readers rely on and that the validator chexus
// checks in a finished file. A violation does not affect writing, so it is only Advice.

var (
	unitlessDataset = regexp.MustCompile(`^(cue_index|cylinders|detector_faces|detector_number|event_id|event_index|faces|image_key|winding_order|pixel_mask(_\d+)?)$`)

	lengthUnit    = regexp.MustCompile(`^([kcdmuµμnpf]?m|(?i:(kilo|centi|deci|milli|micro|nano|pico)?met(er|re)s?|microns?|angstroms?|inch(es)?|ft)|Å)$`)
	angleUnit     = regexp.MustCompile(`^([muµμn]?rad|(?i:(milli|micro)?radians?|deg|degrees?|arcmin|arcsec)|°)$`)
	frequencyUnit = regexp.MustCompile(`^([mkMG]?Hz|(?i:hertz)|1/([muµμn]?s|min)|s\^-1)$`)
)

// checkConventions checks a group and everything below it.
func (p *parser) checkConventions(s *scope, at *node) {
	if s.parent != nil {
		p.checkClass(s, at)
		p.checkTransformation(at, &s.attributes, s.valueUnits())
	}
	if s.attributes.has("units") {
		p.report(Advice, at, "a group should not have the attribute units; set it on the dataset, or as value_units")
	}
	for _, name := range slices.Sorted(maps.Keys(s.entries)) {
		switch e := s.entries[name]; {
		case e.group != nil:
			p.checkConventions(e.group, e.at)
		case e.dataset != nil:
			p.checkDatasetUnits(e.at, name, e.dataset.Value.Type, e.attributes.get("units"))
			p.checkTransformation(e.at, &e.attributes, e.attributes.get("units"))
		case e.stream != nil && e.stream.Schema != nil && name == e.stream.Schema.TimeName: // once for each stream
			for _, column := range e.stream.Columns {
				p.checkColumnUnits(e.at, e.stream, column)
			}
		}
	}
}

func (p *parser) checkClass(s *scope, at *node) {
	hasAutoStream := slices.ContainsFunc(s.Streams, func(stream *Stream) bool { return stream.Schema == nil })
	class := s.attributes.getText("NX_class")
	switch {
	case hasAutoStream && class == "":
		return // the first message decides
	case !s.attributes.has("NX_class"):
		p.report(Advice, at, "the group %s has no NX_class", quote(s.Name))
	case slices.Contains(deprecatedClasses, class):
		p.report(Advice, at, "the NX_class %s is deprecated", class)
	case !slices.Contains(baseClasses, class):
		if p.report(Advice, at, "the NX_class %s is not a NeXus base class", quote(class)) {
			p.lastProblem().Message += jsondoc.Suggest(class, baseClasses)
		}
	case slices.Contains(componentClasses, class) && s.entries["depends_on"] == nil:
		p.report(Advice, at, "the %s has no depends_on dataset to give its position", class)
	}
	if s.parent.attributes.getText("NX_class") == "NXtransformations" && class != "NXlog" {
		p.report(Advice, at, "a group in an NXtransformations should be an NXlog")
	}
	switch {
	case hasAutoStream:
	case class == "NXlog":
		p.checkLog(s, at)
	case class == "NXevent_data":
		p.checkEventData(s, at)
	case class == "NXdetector":
		p.checkDetector(s, at)
	case class == "NXdisk_chopper":
		p.checkChopper(s, at)
	}
}

func (p *parser) checkLog(s *scope, at *node) {
	switch hasValue, hasOnlyTimes := s.entries["value"] != nil, s.Name == "top_dead_center"; {
	case hasValue && hasOnlyTimes:
		p.report(Advice, at, "the log top_dead_center should have only times, as the module tdct writes")
	case !hasValue && !hasOnlyTimes:
		p.report(Advice, at, "the NXlog has no value dataset, and no stream that writes one")
	}
}

func (p *parser) checkEventData(s *scope, at *node) {
	if s.entries["event_id"] == nil && s.entries["event_time_offset"] == nil {
		p.report(Advice, at, "the NXevent_data has no event datasets, and no stream that writes them")
	}
	if index := s.entries["event_index"]; index != nil && index.dataset != nil && index.dataset.Value.Type.Size() < 8 {
		p.report(Advice, index.at, "event_index should have a 64-bit type")
	}
}

func (p *parser) checkDetector(s *scope, at *node) {
	e := s.entries["detector_number"]
	if e == nil || e.dataset == nil || e.dataset.Value.Type == ndarray.Text {
		return
	}
	numbers := e.dataset.Value
	if duplicate, found := findDuplicate(numbers); found {
		p.report(Advice, at, "detector_number has the value %s more than once", duplicate)
	}
	for _, name := range []string{"x_pixel_offset", "y_pixel_offset", "z_pixel_offset"} {
		offsets := s.entries[name]
		if offsets == nil || offsets.dataset == nil || s.attributes.has(name+"_indices") || offsets.attributes.has("axis") {
			continue
		}
		if shape := offsets.dataset.Value.Shape; !slices.Equal(shape, numbers.Shape) {
			p.report(Advice, at, "%s has the shape %v and detector_number %v, and the group has no attribute %[1]s_indices", name, shape, numbers.Shape)
		}
	}
}

func findDuplicate(numbers ndarray.Array) (_ ndarray.Number, found bool) {
	sorted := make([]ndarray.Number, numbers.Len())
	for i := range sorted {
		sorted[i] = numbers.At(i)
	}
	slices.SortFunc(sorted, func(a, b ndarray.Number) int {
		return cmp.Or(cmp.Compare(a.Float64(), b.Float64()), cmp.Compare(a.Residual(), b.Residual()))
	})
	for i := 1; i < len(sorted); i++ {
		if sorted[i] == sorted[i-1] {
			return sorted[i], true
		}
	}
	return ndarray.Number{}, false
}

func (p *parser) checkChopper(s *scope, at *node) {
	switch speed := s.entries["rotation_speed"]; {
	case speed == nil:
	case speed.dataset != nil:
		p.checkDimension(at, "the units of rotation_speed", speed.attributes.get("units"), frequencyUnit, "Hz")
	case speed.group != nil && speed.group.entries["value"] != nil:
		p.checkDimension(at, "the units of rotation_speed", speed.group.valueUnits(), frequencyUnit, "Hz")
	}
}

// checkTransformation checks a group or dataset if its attributes make it a transformation.
func (p *parser) checkTransformation(at *node, attributes *attributeSet, units ndarray.Array) {
	if !attributes.isTransformation() {
		return
	}
	if !attributes.has("depends_on") {
		p.report(Advice, at, `the transformation has no depends_on attribute; "." ends a chain`)
	}
	if attributes.has("offset") || attributes.has("offset_units") {
		p.checkDimension(at, "offset_units", attributes.get("offset_units"), lengthUnit, "m")
	}
	switch kind := attributes.getText("transformation_type"); kind {
	case "translation":
		p.checkDimension(at, "the units of the translation", units, lengthUnit, "m")
	case "rotation":
		p.checkDimension(at, "the units of the rotation", units, angleUnit, "deg")
	default:
		p.report(Advice, at, "transformation_type is %s; expected translation or rotation", quote(kind))
	}
}

// checkDependency checks that a depends_on refers to a transformation.
func (p *parser) checkDependency(r *reference) {
	target := p.resolveReference(r)
	if target == nil {
		p.report(Advice, r.at, "depends_on names %s, which is not declared", quote(r.target))
		return
	}
	attributes := &target.attributes
	if target.group != nil {
		attributes = &target.group.attributes
	}
	switch class := attributes.getText("NX_class"); {
	case !attributes.isTransformation() || target.group != nil && class != "NXlog" && len(target.group.Streams) == 0:
		p.report(Advice, r.at, "depends_on names %s, which is not a dataset or NXlog with transformation_type and vector", quote(r.target))
	case !attributes.has("depends_on"):
		p.report(Advice, r.at, "depends_on names %s, which has no depends_on of its own", quote(r.target))
	}
}

func (p *parser) checkDimension(at *node, subject string, units ndarray.Array, pattern *regexp.Regexp, example string) {
	if text := strings.Join(units.Text, " "); !pattern.MatchString(text) {
		p.report(Advice, at, "%s should be convertible to %q, not %s", subject, example, quote(text))
	}
}

func (p *parser) checkColumnUnits(at *node, stream *Stream, column schemas.Column) {
	switch units := findAttribute(column.Attributes, "units"); {
	case stream.Statistics && strings.Join(units.Text, "") == "":
		p.report(Advice, at, `the log has no "value_units"`)
	case stream.Schema.Layout != schemas.DataArray || units.Type != ndarray.Unknown: // da00 messages may carry the units
		p.checkDatasetUnits(at, column.Name, column.Type, units)
	}
}

// checkDatasetUnits takes units of type ndarray.Unknown as absent.
func (p *parser) checkDatasetUnits(at *node, name string, element ndarray.Type, units ndarray.Array) {
	switch {
	case units.Type == ndarray.Unknown:
		if element.IsFloat() {
			p.report(Advice, at, "the dataset %s has no units", quote(name))
		}
	case element == ndarray.Text || unitlessDataset.MatchString(name):
		p.report(Advice, at, "the dataset %s holds text, indices or a mask, and should not have units", quote(name))
	case units.Type != ndarray.Text || len(units.Shape) > 0:
		p.report(Advice, at, "the units of %s should be a single text", quote(name))
	case strings.HasPrefix(units.Text[0], "NX_"):
		p.report(Advice, at, "the units of %s are %s, which is a NeXus unit category and not a unit", quote(name), quote(units.Text[0]))
	case units.Text[0] == "hz":
		p.report(Advice, at, `the units of %s are "hz"; did you mean "Hz"?`, quote(name))
	}
}

// valueUnits returns the units of the group's dataset "value", whether static or streamed.
func (s *scope) valueUnits() ndarray.Array {
	switch e := s.entries["value"]; {
	case e == nil:
		return ndarray.Array{}
	case e.stream == nil:
		return e.attributes.get("units")
	case e.stream.Schema == nil:
		return ndarray.String(e.stream.config.units)
	default:
		for _, column := range e.stream.Columns {
			if column.Name == "value" {
				return findAttribute(column.Attributes, "units")
			}
		}
		return ndarray.Array{}
	}
}

func findAttribute(attributes []ndarray.Attribute, name string) ndarray.Array {
	if i := slices.IndexFunc(attributes, func(a ndarray.Attribute) bool { return a.Name == name }); i >= 0 {
		return attributes[i].Value
	}
	return ndarray.Array{}
}
