package command

import (
	"strings"
	"testing"
	"time"
)

var typedAt = time.Date(2027, 3, 1, 14, 30, 0, 0, time.FixedZone("CET", 3600))

func TestTypedTimes(t *testing.T) {
	for input, fromNow := range map[string]time.Duration{
		"now": 0, " NOW ": 0, "-10m": -10 * time.Minute, "+1h30m": 90 * time.Minute, "now - 90s": -90 * time.Second,
		"10 min ago": -10 * time.Minute, "in 1.5h": 90 * time.Minute, "-250ms": -250 * time.Millisecond,
		"2027-03-01T13:30:01Z": time.Second, "2027-03-01 14:31+01:00": time.Minute, "2027-03-01t13:30:00.000000001z": 1,
		"1803907800500": 500 * time.Millisecond,
	} {
		if actualNs, err := ParseTyped("--at", input, typedAt); err != nil || actualNs != typedAt.Add(fromNow).UnixNano() {
			t.Errorf("%q: got %s, %v; expected %v from now", input, FormatTime(actualNs), err, fromNow)
		}
	}
	if actualNs, _ := ParseTyped("--from", "1970-01-01T00:00:00Z", typedAt); actualNs == 0 {
		t.Error("the beginning of 1970 would be taken for no time at all")
	}
}

func TestTypedTimesThatAreRefused(t *testing.T) {
	for input, reason := range map[string]string{
		"10m": "write -10m for that long ago, or +10m", "600": "too small", "0": "too small", "202703011430": "too small",
		"1803907800": "looks like seconds", "1803907800000000000": "looks like nanoseconds",
		"14:30": "time zone, as in 2027-03-01T14:30:00+01:00", "2027-03-01": "time zone", "2027-03-01 14:30:00": "time zone",
		"-10": "with its unit", "--10m": "with its unit", "01/03/2027": "expected now, -10m", "": "expected now", "2027-02-30T00:00:00Z": "cannot read",
		"-1000000h": "not between 1970", "2300-01-01T00:00:00Z": "not between 1970",
	} {
		if _, err := ParseTyped("--at", input, typedAt); err == nil || !strings.HasPrefix(err.Error(), "--at: ") || !strings.Contains(err.Error(), reason) {
			t.Errorf("%q: got %v; expected %q", input, err, reason)
		}
	}
}
