package command

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"nxwriter/internal/structure/jsondoc"
)

// stopTimeKey is the only key whose time may be Open.
const stopTimeKey = "stop_time"

// OpenMillis is Open as ESS reports it, in the year 2262.
const OpenMillis = uint64(Open / int64(time.Millisecond))

// FromMillis converts the value of key to ns. It rejects a number that would be a date of this
// era, 2001 to 2128, in another unit.
func FromMillis(key string, ms float64) (int64, error) {
	formattedTime := strconv.FormatFloat(ms, 'f', -1, 64)
	for unit, perSecond := range map[string]float64{"seconds": 1, "microseconds": 1e6, "nanoseconds": 1e9} {
		if seconds := ms / perSecond; seconds >= 1e9 && seconds < 5e9 {
			return 0, fmt.Errorf("%s: %s looks like %s; expected milliseconds since 1970", key, formattedTime, unit)
		}
	}
	switch {
	case ms >= 0 && ms < float64(OpenMillis):
		return int64(ms) * int64(time.Millisecond), nil
	case ms > 0 && key == stopTimeKey:
		return Open, nil
	default:
		return 0, fmt.Errorf("%s: %s is not between 1970 and 2262; expected milliseconds since 1970", key, formattedTime)
	}
}

func fromText(key, text string) (int64, error) {
	if ms, err := strconv.ParseUint(text, 10, 64); err == nil {
		return FromMillis(key, float64(ms))
	}
	// RFC 3339 allows lower case, and a space for the T.
	t, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s: cannot read %s; expected milliseconds since 1970, or RFC 3339 with its time zone, as in 2025-03-01T14:30:00Z",
			key, jsondoc.Quote(text))
	case t.UnixMilli() >= 0 && t.UnixMilli() < int64(OpenMillis):
		return t.UnixNano(), nil
	case t.UnixMilli() > 0 && key == stopTimeKey:
		return Open, nil
	default:
		return 0, fmt.Errorf("%s: %s is not between 1970 and 2262", key, jsondoc.Quote(text))
	}
}

// FormatTime returns RFC 3339 text in UTC.
func FormatTime(timeNs int64) string { return time.Unix(0, timeNs).UTC().Format(time.RFC3339Nano) }
