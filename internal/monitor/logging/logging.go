// Package logging sets up the programs' log, and escapes the characters
// in user-supplied text that a terminal would interpret.
package logging

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"
)

func init() { zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00" }

// New logs to stderr: readable lines on a terminal, JSON otherwise.
func New(level zerolog.Level) zerolog.Logger {
	var out io.Writer = jsonWriter{os.Stderr}
	if isatty.IsTerminal(os.Stderr.Fd()) {
		out = newConsoleWriter(os.Stderr)
	}
	return zerolog.New(out).Level(level).With().Timestamp().Logger()
}

func newConsoleWriter(out io.Writer) io.Writer {
	return zerolog.ConsoleWriter{
		Out:              out,
		TimeFormat:       time.TimeOnly,
		FormatFieldValue: func(value any) string { return Printable(fmt.Sprintf("%s", value)) },
		FormatPrepare: func(event map[string]any) error {
			if message, ok := event[zerolog.MessageFieldName].(string); ok {
				event[zerolog.MessageFieldName] = Printable(message)
			}
			return nil
		},
	}
}

// Printable replaces control characters, line breaks and changes of writing
// direction with escapes such as \x1b, and invalid UTF-8 with U+FFFD.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if isTerminalControl(r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func isTerminalControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// EscapeJSON returns an equivalent JSON text in which the characters that Printable
// replaces, and that JSON allows unescaped in a string, are \uXXXX escapes.
func EscapeJSON(text []byte) []byte {
	var escaped []byte
	for {
		// Control characters below U+0020 are already escaped, or are white space between tokens.
		i := bytes.IndexFunc(text, func(r rune) bool { return r > '~' && isTerminalControl(r) })
		switch {
		case i < 0 && escaped == nil:
			return text
		case i < 0:
			return append(escaped, text...)
		}
		r, size := utf8.DecodeRune(text[i:])
		escaped, text = fmt.Appendf(append(escaped, text[:i]...), `\u%04x`, r), text[i+size:]
	}
}

// jsonWriter applies EscapeJSON to each log event, which zerolog writes in one call.
type jsonWriter struct{ out io.Writer }

func (w jsonWriter) Write(event []byte) (int, error) {
	if _, err := w.out.Write(EscapeJSON(event)); err != nil {
		return 0, err
	}
	return len(event), nil
}
