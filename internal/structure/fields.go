package structure

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
)

// The readers in this file accept an absent value. A value of the
// wrong kind is reported as a Fault, and then treated as absent.

var quote = jsondoc.Quote

// The keys of each kind of object. NICOS leaves the required_ ones on any node.
var (
	nicosKeys         = []string{"required_devices", "required_nexus", "required_tracking"}
	rootKeys          = strings.Fields("children attributes template_version dynamic_version")
	groupKeys         = strings.Fields("type name children attributes")
	moduleKeys        = strings.Fields("module config attributes")
	datasetKeys       = strings.Fields("name values value dtype type size string_size attributes")
	attributeKeys     = strings.Fields("name values value dtype type size string_size encoding")
	linkKeys          = strings.Fields("name source type")
	resampleKeys      = strings.Fields("name log at method attributes")
	runTimeKeys       = strings.Fields("items name")
	legacyDatasetKeys = strings.Fields("type name values dataset attributes")
	legacyLayoutKeys  = strings.Fields("type dtype size string_size space")
	legacyStreamKeys  = strings.Fields("type stream attributes")
	legacyLinkKeys    = strings.Fields("type name target")
	variableKeys      = strings.Fields("name data_type shape axes unit label source data")
	binKeys           = strings.Fields("size label unit dataset_name edges")
	streamKeys        = strings.Fields(`topic source writer_module module dtype type array_size value_units unit units
		chunk_size cue_interval meta_data adc_pulse_debug enable_alarm_info enable_epics_con_info
		last_value last_value_topic compression frame_encoding required max_silence time_column nexus store_latest_into
		variables constants attributes title data_type error_type edge_type shape`)
)

func (p *parser) checkKeys(object *node, knownKeys []string) {
	if object == nil {
		return
	}
	var seen uint64
	for _, member := range object.Members {
		switch i := slices.Index(knownKeys, member.Key); {
		case i >= 0 && seen&(1<<i) != 0:
			p.report(Warning, member, "the key is repeated; only the last counts")
		case i >= 0:
			seen |= 1 << i
		case !slices.Contains(nicosKeys, member.Key):
			if p.report(Advice, member, "unknown key") {
				p.lastProblem().Message += jsondoc.Suggest(member.Key, knownKeys)
			}
		}
	}
}

// checkKind reports whether v is present and of the given kind.
func (p *parser) checkKind(v *node, kind jsondoc.Kind) bool {
	if v != nil && v.Kind() != kind {
		p.report(Fault, v, "expected %s, not %s", kind, v.Kind())
	}
	return v.Kind() == kind
}

// requireKey is like Get, and reports a Fault if the key is absent.
func (p *parser) requireKey(object *node, keys ...string) *node {
	v := object.Get(keys...)
	if v == nil {
		p.report(Fault, object, "%q is missing", keys[0])
	}
	return v
}

// readList returns the elements of an outlined list.
func (p *parser) readList(list *node) []*node {
	if !p.checkKind(list, jsondoc.List) {
		return nil
	}
	return list.Members
}

func (p *parser) readText(v *node) string {
	if !p.checkKind(v, jsondoc.Text) {
		return ""
	}
	text := v.Text()
	if !p.checkText(v, text) {
		return ""
	}
	return text
}

var placeholder = regexp.MustCompile(`\$[A-Z][A-Z0-9_]*\$`)

// checkText reports whether HDF5 can hold all of a text, and warns of a placeholder in it.
func (p *parser) checkText(at *node, text string) bool {
	if strings.Contains(text, "\x00") {
		p.report(Fault, at, "%s holds a NUL character, at which HDF5 would truncate it", quote(text))
		return false
	}
	p.warnAboutPlaceholder(at, text, "")
	return true
}

func (p *parser) warnAboutPlaceholder(at *node, text, consequence string) (found bool) {
	name := placeholder.FindString(text)
	if name != "" {
		p.report(Warning, at, "the placeholder %s was not replaced%s", quote(name), consequence)
	}
	return name != ""
}

// readNonEmptyText reads text that must not be empty. It returns "" for an invalid value.
func (p *parser) readNonEmptyText(v *node) string {
	if v != nil && string(v.Raw) == `""` {
		p.report(Fault, v, "must not be empty")
	}
	return p.readText(v)
}

// readLabel reads non-empty text of at most maxNameBytes. It returns "" for an invalid value.
func (p *parser) readLabel(v *node) string {
	text := p.readNonEmptyText(v)
	if len(text) > maxNameBytes {
		p.reportLimit(v, "%d bytes are over the limit of %d for a name", len(text), maxNameBytes)
		return ""
	}
	return text
}

// readName reads the name of a group, dataset or link. It returns "" for an invalid value.
func (p *parser) readName(v *node) string {
	name := p.readLabel(v)
	if name == "." || name == ".." || strings.Contains(name, "/") {
		p.report(Fault, v, `%s cannot be a name in HDF5, where "/" and dots alone make paths`, quote(name))
		return ""
	}
	return name
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// ValidTopic reports whether Kafka allows a topic of that name.
func ValidTopic(name string) bool { return topicName.MatchString(name) && name != "." && name != ".." }

func (p *parser) readTopic(v *node) string {
	if !p.checkKind(v, jsondoc.Text) {
		return ""
	}
	if !ValidTopic(v.Text()) {
		p.report(Fault, v, `%s cannot be a Kafka topic; expected 1 to 249 of a-z, A-Z, 0-9, ".", "_" and "-"`, quote(v.Text()))
		return ""
	}
	return v.Text()
}

func (p *parser) readBool(v *node, defaultValue bool) bool {
	if !p.checkKind(v, jsondoc.Boolean) {
		return defaultValue
	}
	return string(v.Raw) == "true"
}

func (p *parser) readChoice(v *node, choices ...string) string {
	if !p.checkKind(v, jsondoc.Text) {
		return ""
	}
	if !slices.Contains(choices, v.Text()) {
		p.report(Fault, v, "unknown value %s; expected one of %s", quote(v.Text()), strings.Join(choices, ", "))
		return ""
	}
	return v.Text()
}

// readCount reads a non-negative integer, capped at saturatedCount.
func (p *parser) readCount(v *node) int {
	if v == nil {
		return 0
	}
	n, ok := parseCount(v.Raw)
	if !ok {
		p.report(Fault, v, "expected a non-negative integer, not %s", quote(string(unquoteToken(v.Raw))))
	}
	return n
}

// readDuration reads a positive duration: text with a unit, such as "1m30s", or a number of seconds.
func (p *parser) readDuration(v *node) time.Duration {
	if v == nil {
		return 0
	}
	text := string(unquoteToken(v.Raw))
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(seconds, 'f', -1, 64) + "s"
	}
	duration, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || duration <= 0 {
		p.report(Fault, v, `expected a positive duration such as "30s" or "5m", or a number of seconds, not %s`, quote(string(unquoteToken(v.Raw))))
		return 0
	}
	return duration
}

func parseCount(token []byte) (int, bool) {
	f, err := strconv.ParseFloat(string(unquoteToken(token)), 64)
	if err != nil || f < 0 || f != math.Trunc(f) {
		return 0, false
	}
	return int(min(f, saturatedCount)), true
}

// readShape reads a shape: a list of whole numbers, or one alone. It returns nil
// for an invalid value. If first is given, that string is allowed at index 0 and yields -1.
func (p *parser) readShape(v *node, first ...string) []int {
	if v == nil {
		return nil
	}
	shape, elements := []int{}, 1
	c := newCursor(v.Raw, []int{0})
	for token, _ := c.next(); token != nil; token, _ = c.next() {
		length, ok := parseCount(token)
		switch {
		case len(shape) == maxRank:
			p.reportLimit(v, "more than the limit of %d dimensions", maxRank)
			return nil
		case len(shape) == 0 && slices.Contains(first, string(unquoteToken(token))):
			length = -1
		case !ok:
			p.report(Fault, v, "expected non-negative integers, not %s", quote(string(unquoteToken(token))))
			return nil
		}
		if elements = saturatingProduct(elements, max(1, length)); elements > maxElements {
			p.reportLimit(v, "more than the limit of %d elements", maxElements)
			return nil
		}
		shape = append(shape, length)
	}
	return shape
}

// readTextList reads a list of texts, or one alone.
func (p *parser) readTextList(v *node) []string {
	if v == nil {
		return nil
	}
	array, _ := p.readArray(v, ndarray.Text)
	return array.Text
}

var typeByName = map[string]ndarray.Type{
	"int8": ndarray.Int8, "int16": ndarray.Int16, "int32": ndarray.Int32, "int64": ndarray.Int64,
	"uint8": ndarray.Uint8, "uint16": ndarray.Uint16, "uint32": ndarray.Uint32, "uint64": ndarray.Uint64,
	"short": ndarray.Int16, "int": ndarray.Int32, "long": ndarray.Int64, "bool": ndarray.Int8,
	"float": ndarray.Float32, "float32": ndarray.Float32, "double": ndarray.Float64, "float64": ndarray.Float64,
	"string": ndarray.Text, "str": ndarray.Text, "c_string": ndarray.Text,
	"": ndarray.Unknown, "none": ndarray.Unknown,
}

// readDType reads an element type, which is ndarray.Unknown if absent.
func (p *parser) readDType(v *node) (_ ndarray.Type, ok bool) {
	if !p.checkKind(v, jsondoc.Text) {
		return ndarray.Unknown, v == nil
	}
	t, ok := typeByName[strings.ToLower(strings.TrimSpace(v.Text()))]
	if !ok {
		p.report(Fault, v, "unknown type %s; expected one of float, double, float32, float64, "+
			"int8, int16, int32, int64, uint8, uint16, uint32, uint64, short, int, long, bool, string", quote(v.Text()))
	}
	return t, ok
}
