package runfile

import (
	"cmp"
	"math"
	"strings"
	"time"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
)

// clock converts the numbers of a time dataset into ns since 1970.
type clock struct {
	startNs int64
	unitNs  float64
}

var timeUnits = map[string]time.Duration{
	"ns": 1, "nsec": 1, "nanosecond": 1,
	"us": 1e3, "µs": 1e3, "μs": 1e3, "usec": 1e3, "microsecond": 1e3,
	"ms": 1e6, "msec": 1e6, "millisecond": 1e6,
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour,
}

func readClock(dataset hdf5.Object, element ndarray.Type, onAssumedUnit func(unit string)) (c clock, _ error) {
	units := readTextAttribute(dataset, "units")
	if units == "" {
		if units = "ns"; element.IsFloat() {
			units = "s"
		}
		onAssumedUnit(units)
	}
	name := strings.ToLower(units)
	if c.unitNs = float64(cmp.Or(timeUnits[name], timeUnits[strings.TrimSuffix(name, "s")])); c.unitNs == 0 {
		return c, newAttributeError("time", "units", units, "ns, us, ms, s, min or h")
	}
	factor, err := readScalingFactor(dataset, "time")
	if err != nil {
		return c, err
	}
	c.unitNs *= factor

	// An offset is a number to add to each time, or else another name for the start.
	offset := cmp.Or(formatAttribute(dataset, "offset"), "0")
	shift, isNumber := parseNumber(offset)
	var ok bool
	if c.startNs, ok = parseDate(offset); !ok && !isNumber {
		return c, newAttributeError("time", "offset", offset, "a number, or "+expectedDateFormat)
	}
	if start := formatAttribute(dataset, "start"); start != "" && start != "0" {
		if c.startNs, ok = parseDate(start); !ok {
			return c, newAttributeError("time", "start", start, expectedDateFormat)
		}
	}
	if c.startNs, ok = c.convertToNs(shift); !ok {
		return c, newAttributeError("time", "offset", offset, "a smaller magnitude")
	}
	return c, nil
}

const expectedDateFormat = "ISO 8601, such as 2026-03-01T12:00:00Z"

// parseDate reads the forms of ISO 8601 that NeXus files use. A time without a zone is UTC.
func parseDate(date string) (ns int64, ok bool) {
	for _, timeOfDay := range []string{"T15:04:05", "T15:04", ""} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07", ""} {
			if t, err := time.Parse(time.DateOnly+timeOfDay+zone, strings.Replace(date, " ", "T", 1)); err == nil {
				ns = int64(t.Sub(time.Unix(0, 0)))
				return ns, kernel.IsValidTime(ns)
			}
		}
	}
	return 0, false
}

// convertToNs keeps whole units in integers, because a float64 of current times has a
// resolution of 256 ns.
func (c clock) convertToNs(n ndarray.Number) (_ int64, inRange bool) {
	count := n.Float64()
	if !(math.Abs(count*c.unitNs) < kernel.MaxTimeNs) {
		return 0, false
	}
	whole, wholeUnit := math.Trunc(count), math.Trunc(c.unitNs)
	remainderNs := (count-whole)*wholeUnit + count*(c.unitNs-wholeUnit)
	t := c.startNs + (int64(whole)+n.Residual())*int64(wholeUnit) + int64(math.Round(remainderNs))
	return t, kernel.IsValidTime(t)
}
