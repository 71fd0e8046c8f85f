package logging

import (
	"errors"
	"strings"
	"testing"

	"github.com/rs/zerolog"
)

func TestPrintable(t *testing.T) {
	for text, expected := range map[string]string{
		`Å 温度 "a\b" it's`: `Å 温度 "a\b" it's`,
		"\x1b[2J\r\n\t":   `\x1b[2J\r\n\t`,
		"\u009b\u202e":    `\u009b\u202e`,
		"a\x9b":           "a\uFFFD",
	} {
		if actual := Printable(text); actual != expected {
			t.Errorf("Printable(%q) = %s, expected %s", text, actual, expected)
		}
	}
}

func TestConsoleEscapesEveryPart(t *testing.T) {
	const text = "x\x1b[2J\u009b\n"
	var out strings.Builder
	log := zerolog.New(newConsoleWriter(&out))
	log.Warn().Str("job", text).Strs("warnings", []string{text}).Err(errors.New(text)).Int("n", 7).Bool("ok", true).Msg(text)
	line := strings.TrimSuffix(out.String(), "\n")
	if strings.Contains(line, "\x1b[2J") || strings.ContainsAny(line, "\u009b\n") || strings.Count(line, "[2J") != 4 || strings.Contains(line, "%!") {
		t.Errorf("got %q", line)
	}
}

func TestJSONLogEscapesControlCharacters(t *testing.T) {
	var out strings.Builder
	log := zerolog.New(jsonWriter{&out})
	log.Log().Str("\u202e", "Å\x1b\x7f\u009b\u2028\\\u2066温").Send()
	if expected := `{"\u202e":"Å\u001b\u007f\u009b\u2028\\\u2066温"}` + "\n"; out.String() != expected {
		t.Errorf("got %q; expected %q", out.String(), expected)
	}
}
