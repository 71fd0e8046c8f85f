package command

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"nxwriter/internal/structure/jsondoc"
)

var (
	relativeTime    = regexp.MustCompile(`^(?:now *)?([+-]) *(.+)$|^(in) +(.+)$|^(.+?) +(ago)$`)
	withoutZone     = regexp.MustCompile(`^(\d{4}-\d\d-\d\d([t ]|$))?(\d\d?:\d\d(:\d\d(\.\d+)?)?)?$`)
	withoutSeconds  = regexp.MustCompile(`^(\d{4}-\d\d-\d\d[t ]\d\d:\d\d)(z|[+-]\d\d:\d\d)$`)
	smallNumber     = regexp.MustCompile(`^(\d{1,9}|\d{11,12})$`) // FromMillis rejects ten digits as seconds
	unitAbbreviator = strings.NewReplacer(" ", "", "min", "m", "sec", "s")
)

// ParseTyped reads a time from the command line, into ns since 1970: now, -10m,
// +1h, 10m ago, in 1h, RFC 3339 or milliseconds. Errors begin with key.
func ParseTyped(key, input string, now time.Time) (int64, error) {
	text := strings.ToLower(strings.TrimSpace(input))
	newAmbiguityError := func(format string, args ...any) (int64, error) {
		return 0, fmt.Errorf("%s: %s is ambiguous: %s", key, jsondoc.Quote(input), fmt.Sprintf(format, args...))
	}
	if parts := relativeTime.FindStringSubmatch(text); parts != nil {
		duration, ok := parseDuration(parts[2] + parts[4] + parts[5])
		if !ok {
			return 0, fmt.Errorf("%s: cannot read %s; expected a duration with its unit, as in -90s, -10m or +1h30m", key, jsondoc.Quote(input))
		}
		if parts[1] == "-" || parts[6] != "" {
			duration = -duration
		}
		text = now.Add(duration).Format(time.RFC3339Nano)
	}
	switch _, isDuration := parseDuration(text); {
	case text == "now":
		return now.UnixNano(), nil
	case isDuration:
		return newAmbiguityError("write -%s for that long ago, or +%[1]s for that long from now", unitAbbreviator.Replace(text))
	case smallNumber.MatchString(text):
		return newAmbiguityError("a number is milliseconds since 1970, which this is too small for; a duration needs a sign and a unit, as in -10m")
	case text != "" && withoutZone.MatchString(text):
		return newAmbiguityError("want a date, a time and a time zone, as in %s", now.Format(time.RFC3339))
	}
	ns, err := fromText(key, withoutSeconds.ReplaceAllString(text, "$1:00$2"))
	if err != nil && strings.Contains(err.Error(), "cannot read") {
		return 0, fmt.Errorf("%s: cannot read %s; expected now, -10m, +1h, %s or milliseconds since 1970", key, jsondoc.Quote(input), now.Format(time.RFC3339))
	}
	return max(ns, 1), err // in a Command, 0 selects the default
}

func parseDuration(text string) (time.Duration, bool) {
	duration, err := time.ParseDuration(unitAbbreviator.Replace(text))
	return duration, err == nil && duration >= 0 && text != "0"
}
