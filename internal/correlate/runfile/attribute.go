package runfile

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
)

// readTextAttribute returns "" unless the attribute is one string.
func readTextAttribute(o hdf5.Object, attribute string) string {
	if value, err := o.Attribute(attribute); err == nil && len(value.Text) == 1 {
		return strings.TrimSpace(value.Text[0])
	}
	return ""
}

// formatAttribute returns an attribute of any type as text, so that one of an unexpected
// type is used or rejected, and never ignored.
func formatAttribute(o hdf5.Object, attribute string) string {
	if !o.HasAttribute(attribute) {
		return ""
	}
	switch value, err := o.Attribute(attribute); {
	case err != nil:
		return "(unreadable)"
	case value.Len() > 1:
		return fmt.Sprintf("(%d values)", value.Len())
	case value.Len() == 1 && value.Type != ndarray.Text:
		return value.At(0).String()
	}
	return readTextAttribute(o, attribute)
}

// parseNumber returns 0 for text that is not a finite number. Integers stay exact.
func parseNumber(s string) (_ ndarray.Number, ok bool) {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return ndarray.Int(n), true
	}
	if x, err := strconv.ParseFloat(s, 64); err == nil && math.Abs(x) <= math.MaxFloat64 {
		return ndarray.Float(x), true
	}
	return ndarray.Int(0), false
}

func readScalingFactor(dataset hdf5.Object, name string) (float64, error) {
	factor := cmp.Or(formatAttribute(dataset, "scaling_factor"), "1")
	n, ok := parseNumber(factor)
	if !ok {
		return 0, newAttributeError(name, "scaling_factor", factor, "a number")
	}
	return n.Float64(), nil
}

func newAttributeError(dataset, attribute, value, expected string) error {
	return fmt.Errorf("attribute %s@%s is %q: expected %s", dataset, attribute, value, expected)
}
