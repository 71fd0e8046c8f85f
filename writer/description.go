package writer

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// This file turns the units, labels and axes of messages into attributes, and warns when they change.

// maxConflictWarningCount limits the warnings about one dataset's units and axes.
const maxConflictWarningCount = 8

// unitsAndAxes are those of a dataset: from the structure, or else from the first message.
type unitsAndAxes struct {
	IsSet bool   `json:"is_set,omitzero"`
	Units string `json:"units,omitzero"`
	Axes  string `json:"axes,omitzero"`
	// Conflicts has the attribute name and value of each warning given.
	Conflicts []string `json:"conflicts,omitempty"`

	// Those of the last message, so that an unchanged description costs only a comparison.
	lastUnit []byte
	lastAxes [][]byte
}

// resolve returns a message field's units and axes, or the dataset's where it has none.
func (u *unitsAndAxes) resolve(inputField *schemas.Field) (units, axes string) {
	attributes := messageAttributes(inputField)
	return cmp.Or(textOf(attributes, "units"), u.Units), cmp.Or(textOf(attributes, "axes"), u.Axes)
}

func (u *unitsAndAxes) matchesLast(inputField *schemas.Field) bool {
	return u.IsSet && bytes.Equal(u.lastUnit, inputField.Unit) && slices.EqualFunc(u.lastAxes, inputField.Axes, bytes.Equal)
}

// check warns if a message field has other units or axes than the dataset.
func (u *unitsAndAxes) check(f *File, datasetPath string, declaredAttributes []ndarray.Attribute, inputField *schemas.Field, timeNs int64, leadingAxes ...string) {
	u.lastUnit, u.lastAxes = append(u.lastUnit[:0], inputField.Unit...), copyAxes(u.lastAxes, inputField.Axes)
	attributes := messageAttributes(inputField, leadingAxes...)
	if !u.IsSet {
		mergedAttributes := mergeAttributes(declaredAttributes, attributes)
		u.IsSet, u.Units, u.Axes = true, textOf(mergedAttributes, "units"), textOf(mergedAttributes, "axes")
	}
	for _, pair := range [][2]string{{"units", u.Units}, {"axes", u.Axes}} {
		name, expected, actual := pair[0], pair[1], textOf(attributes, pair[0])
		if actual != "" && actual != expected && len(u.Conflicts) < maxConflictWarningCount && !slices.Contains(u.Conflicts, name+actual) {
			u.Conflicts = append(u.Conflicts, name+actual)
			f.warn("%s: has the %s %.100q, but %.100q came at %s", datasetPath, name, expected, actual, formatTimeNs(timeNs))
		}
	}
}

// messageAttributes returns the attributes that describe a message field.
func messageAttributes(inputField *schemas.Field, leadingAxes ...string) (attributes []ndarray.Attribute) {
	var axes []string
	if len(inputField.Axes) > 0 {
		axes = slices.Concat(leadingAxes, axisNames(inputField))
	}
	for _, pair := range [][2]string{
		{"units", decodeText(inputField.Unit)}, {"long_name", decodeText(inputField.Label)}, {"source", decodeText(inputField.Source)}, {"axes", strings.Join(axes, ":")},
	} {
		if pair[1] != "" {
			attributes = append(attributes, newMessageAttribute(pair[0], pair[1]))
		}
	}
	return attributes
}

// dateLikeText matches what NumPy may parse as a date.
var dateLikeText = regexp.MustCompile(`(?is)^\s*([-+]?\d*|[-+]?\d+[-TW].*|now|today|nat)\s*$`)

// newMessageAttribute makes text that looks like a date a list of one element.
// scippnexus would otherwise take it for the epoch of a dataset with a unit of time.
func newMessageAttribute(name, value string) ndarray.Attribute {
	attribute := fixedText(name, strings.ReplaceAll(value, "\x00", "\uFFFD"))
	if name != "units" && dateLikeText.MatchString(value) {
		attribute.Value.Shape = []int{1}
	}
	return attribute
}

func axisNames(inputField *schemas.Field) (names []string) {
	for _, axis := range inputField.Axes {
		names = append(names, decodeText(axis))
	}
	return names
}

// decodeText removes the padding of fixed-length text, and replaces invalid UTF-8.
func decodeText(padded []byte) string {
	return strings.ToValidUTF8(string(bytes.TrimRight(padded, "\x00")), "\uFFFD")
}

// CopyField gives a field the description of another and a copy of data. It reuses the storage of to.
func CopyField(to, from *schemas.Field, data []byte) {
	to.Type, to.Width, to.Gaps, to.Encoded, to.Shape = from.Type, from.Width, from.Gaps, from.Encoded, append(to.Shape[:0], from.Shape...)
	to.Name, to.Data, to.Axes = append(to.Name[:0], from.Name...), append(to.Data[:0], data...), copyAxes(to.Axes, from.Axes)
	to.Unit, to.Label, to.Source = append(to.Unit[:0], from.Unit...), append(to.Label[:0], from.Label...), append(to.Source[:0], from.Source...)
}

func copyAxes(to, from [][]byte) [][]byte {
	to = slices.Grow(to[:0], len(from))[:len(from)]
	for i, axis := range from {
		to[i] = append(to[i][:0], axis...)
	}
	return to
}
