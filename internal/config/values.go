package config

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
)

// DurationVar defines a flag that takes what ParseDuration does.
func DurationVar(fs *pflag.FlagSet, target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	fs.Var((*duration)(target), name, usage)
}

// BytesVar defines a flag that takes sizes such as 512MiB, 2GB or 4096.
func BytesVar(fs *pflag.FlagSet, target *int64, name string, value int64, usage string) {
	*target = value
	fs.Var((*byteSize)(target), name, usage)
}

var numberAndUnit = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(ms|s|sec|m|min|h|)$`)

// ParseDuration reads the ESS writer's spellings (10, 1.5 sec, 2min), in which
// a bare number is seconds, and Go's (1m30s). It rounds to milliseconds.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if parts := numberAndUnit.FindStringSubmatch(text); parts != nil {
		text = parts[1] + map[string]string{"": "s", "ms": "ms", "s": "s", "sec": "s", "m": "m", "min": "m", "h": "h"}[parts[2]]
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("expected a duration such as 500ms, 1.5s, 2min or 1h")
	}
	return d.Round(time.Millisecond), nil
}

type duration time.Duration

func (d *duration) Type() string   { return "duration" }
func (d *duration) String() string { return time.Duration(*d).String() }

func (d *duration) Set(text string) error {
	parsed, err := ParseDuration(text)
	*d = duration(parsed)
	return err
}

type byteSize int64

func (b *byteSize) Type() string { return "size" }

func (b *byteSize) String() string {
	return strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(*b)))
}

func (b *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(strings.TrimSpace(text))
	// The library drops commas, and would read 1,5GB as 15GB.
	if err != nil || size > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("expected a size such as 512MiB or 1.5GB")
	}
	*b = byteSize(size)
	return nil
}

// verbosity is a log level, named or numbered as in the ESS writer.
type verbosity zerolog.Level

var (
	verbosityNames  = []string{"critical", "error", "warning", "info", "debug", "trace"}
	verbosityLevels = []zerolog.Level{
		zerolog.FatalLevel, zerolog.ErrorLevel, zerolog.WarnLevel, zerolog.InfoLevel, zerolog.DebugLevel, zerolog.TraceLevel,
	}
)

func (v *verbosity) Type() string { return "level" }

func (v *verbosity) String() string {
	return verbosityNames[slices.Index(verbosityLevels, zerolog.Level(*v))]
}

func (v *verbosity) Set(text string) error {
	if text == "6" { // kafka-to-nexus accepts one level more than it defines
		text = "trace"
	}
	for i, name := range verbosityNames {
		if strings.EqualFold(text, name) || text == strconv.Itoa(i) {
			*v = verbosity(verbosityLevels[i])
			return nil
		}
	}
	return errors.New("expected 0 to 5, or one of " + strings.Join(verbosityNames, ", "))
}

// addresses is a list that grows with each use of its flag.
type addresses []string

func (a *addresses) Type() string   { return "host:port,..." }
func (a *addresses) String() string { return strings.Join(*a, ",") }

func (a *addresses) Set(text string) error {
	*a = append(*a, strings.FieldsFunc(text, isListSeparator)...)
	return nil
}

func isListSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }
