package table

import (
	"bytes"
	"math"
	"time"
	"unsafe"
)

var minTime, maxTime = time.Unix(0, math.MinInt64), time.Unix(0, math.MaxInt64)

// parseTimestamp reads a date and time as ns since 1970. Text without an offset
// is a timestamp only if zone is not nil. arrivalNs selects between the two
// instants of a local time that a daylight saving transition repeats.
func parseTimestamp(text []byte, zone *time.Location, arrivalNs int64) (ns int64, ok bool) {
	if len(text) < len("20060102T150405") || len(text) > len("Mon, 02 Jan 2006 15:04:05.999999999 -07:00 CEST") {
		return 0, false
	}
	layout, suffix := selectLayout(text)
	if layout == "" || suffix == noOffset && zone == nil {
		return 0, false
	}
	if suffix == numericOffset || zone == nil {
		zone = time.UTC
	}
	// The string does not outlive this call, since only ns is returned.
	t, err := time.ParseInLocation(layout, unsafe.String(&text[0], len(text)), zone)
	if err != nil || t.Before(minTime) || t.After(maxTime) {
		return 0, false
	}
	ns = t.UnixNano()
	// Transitions are 30 minutes or more, so a time this near to its arrival is the nearer instant.
	const nearNs = int64(15 * time.Minute)
	switch {
	case suffix == zoneAbbreviation:
		// Package time gives an abbreviation that zone does not define the offset 0.
		name, _ := t.Zone()
		return ns, name == "UTC" || name == "GMT" || t.Location() == zone && zone != time.UTC
	case suffix == noOffset && (ns < arrivalNs-nearNs || ns > arrivalNs+nearNs):
		return selectNearestInstant(t, time.Unix(0, arrivalNs)).UnixNano(), true
	default:
		return ns, true
	}
}

// zoneSuffix says how a timestamp's text ends.
type zoneSuffix uint8

const (
	noOffset zoneSuffix = iota
	numericOffset
	zoneAbbreviation
)

// selectLayout returns the only layout of package time that can match text, or "".
// Dates that begin with a numeric day or month are ambiguous, and have none.
func selectLayout(text []byte) (layout string, suffix zoneSuffix) {
	switch separator := text[4]; {
	case text[10] == 'T' && separator == '-':
		layout = time.RFC3339[:len(time.DateTime)]
	case (text[10] == ' ' || text[10] == 'T') && (separator == '-' || separator == '/' || separator == '.') && text[7] == separator:
		layout = "2006" + string(separator) + "01" + string(separator) + "02" + string(text[10]) + time.TimeOnly
	case text[8] == 'T' && isDigit(separator):
		layout = "20060102T150405"
	case text[3] == ',' && peekByte(text, 19) == ':':
		layout = "Mon, 02 Jan 2006 15:04:05"
	case len(text) == len(time.ANSIC) && text[3] == ' ' && text[13] == ':':
		return time.ANSIC, noOffset
	default:
		return "", noOffset
	}
	if len(layout) == len(time.DateTime) && peekByte(text, 16) != ':' {
		layout = layout[:16] // without seconds
	}
	if len(text) < len(layout) {
		return "", noOffset
	}
	rest := text[len(layout):]
	if len(rest) > 0 && (rest[0] == '.' || rest[0] == ',') {
		fraction := rest
		if rest = trimDigits(rest[1:]); len(fraction)-len(rest) > len(".999999999") {
			return "", noOffset // package time would drop digits
		}
	}
	return appendZoneLayout(layout, rest)
}

func appendZoneLayout(layout string, zone []byte) (string, zoneSuffix) {
	zone, hasSpace := bytes.CutPrefix(zone, []byte(" "))
	if hasSpace {
		layout += " "
	}
	offset, _, hasAbbreviation := bytes.Cut(zone, []byte(" "))
	switch {
	case len(zone) == 0:
		return layout, noOffset
	case zone[0] != '+' && zone[0] != '-' && len(zone) > 1:
		return layout + "MST", zoneAbbreviation
	case hasAbbreviation && len(offset) == len("+0100"):
		return layout + "-0700 MST", numericOffset
	case len(zone) == len("+01"):
		return layout + "Z07", numericOffset
	case len(zone) == len("+0100"):
		return layout + "Z0700", numericOffset
	case layout == time.RFC3339[:len(time.DateTime)]:
		return time.RFC3339, numericOffset // saves the allocation in the usual case
	default:
		return layout + "Z07:00", numericOffset
	}
}

// selectNearestInstant returns t, or the other instant with the same local time
// in its zone if there is one and it is nearer to now.
func selectNearestInstant(t, now time.Time) time.Time {
	step := 24 * time.Hour // past any transition that repeats t
	if now.Before(t) {
		step = -step
	}
	_, offset := t.Zone()
	_, otherOffset := t.Add(step).Zone()
	if offset == otherOffset {
		return t
	}
	other := t.Add(time.Duration(offset-otherOffset) * time.Second)
	if _, actualOffset := other.Zone(); actualOffset == otherOffset && now.Sub(other).Abs() < now.Sub(t).Abs() {
		return other
	}
	return t
}
