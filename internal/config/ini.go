package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxConfigBytes = 1 << 20

// entry is one key of a config file.
type entry struct {
	line    int
	section string // empty for all commands
	key     string
	value   string // as written, without its comment
}

var (
	sectionLine = regexp.MustCompile(`^\[([^\[\]]*)\]$`)
	keyPattern  = regexp.MustCompile(`^[\pL\pN_.-]+$`)
	// A quote opens only at the start of a word, so that an apostrophe is ordinary.
	listItem = regexp.MustCompile(`^((?:[\w.]+=)?)(?:"((?:[^"\\]|\\.)*)"|'([^']*)')`)
	escapes  = strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\n`, "\n", `\t`, "\t")
)

func readConfig(path string) ([]entry, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, encoding.BOMOverride(transform.Nop)), maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("%s: over 1 MiB, which is too large for a config file", path)
	}
	entries, line, err := parseConfig(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s:%d: %w", path, line, err)
	}
	return entries, nil
}

// parseConfig reads the ini dialect of CLI11, kafka-to-nexus's library. It does not use
// gopkg.in/ini.v1, which has no line numbers for errors, no [ ] lists that span lines,
// and quotes the offending line in its errors. Any line may hold a password.
func parseConfig(text string) (entries []entry, errorLine int, err error) {
	section := ""
	var openList []string // the lines of a list whose ] is still to come
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		if line, err = stripComment(line); err != nil {
			return nil, i + 1, err
		}
		switch header := sectionLine.FindStringSubmatch(line); {
		case openList != nil:
			if openList = append(openList, line); strings.HasSuffix(line, "]") {
				entries[len(entries)-1].value, openList = strings.Join(openList, " "), nil
			}
		case line == "":
		case header != nil:
			if section = strings.TrimSpace(header[1]); strings.EqualFold(section, "default") {
				section = ""
			}
		default:
			key, value, _ := strings.Cut(line, "=")
			key, value = strings.TrimSpace(key), strings.TrimSpace(value)
			if !keyPattern.MatchString(key) {
				return nil, i + 1, errors.New("expected key=value, a [section] or a # comment")
			}
			entries = append(entries, entry{line: i + 1, section: section, key: key, value: value})
			if strings.HasPrefix(value, "[") && !strings.Contains(value, "]") {
				openList = []string{value}
			}
		}
	}
	if openList != nil {
		return nil, entries[len(entries)-1].line, errors.New("the list has no closing ]")
	}
	return entries, 0, nil
}

// stripComment cuts a line at the first # or ; that begins a word outside quotes.
func stripComment(line string) (string, error) {
	var quote rune
	previous, escaped := ' ', false
	for i, r := range line {
		beginsWord := isListSeparator(previous) || previous == '=' || previous == '['
		switch {
		case escaped:
			escaped = false
		case quote != 0:
			escaped = quote == '"' && r == '\\'
			if r == quote {
				quote = 0
			}
		case (r == '#' || r == ';') && unicode.IsSpace(previous):
			return validateText(line[:i])
		case (r == '"' || r == '\'') && beginsWord:
			quote = r
		case strings.ContainsRune("“”„‘’", r) && beginsWord:
			return "", errors.New(`the quotes are typographic ones; use " or '`)
		}
		previous = r
	}
	if quote != 0 {
		return "", fmt.Errorf("the closing %c is missing", quote)
	}
	return validateText(line)
}

func validateText(line string) (string, error) {
	if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
		return "", errors.New("the text is not UTF-8; save the file in that encoding")
	}
	return strings.TrimSpace(line), nil
}

// splitList returns the items of a value, which spaces or commas separate.
func splitList(value string) []string {
	if strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") {
		value = value[1 : len(value)-1]
	}
	var items []string
	for {
		if value = strings.TrimLeftFunc(value, isListSeparator); value == "" {
			return items
		}
		item, length := parseQuotedItem(value)
		if length == 0 {
			length = strings.IndexFunc(value, isListSeparator)
			if length < 0 {
				length = len(value)
			}
			item = value[:length]
		}
		items, value = append(items, item), value[length:]
	}
}

// parseQuotedItem reads "text", 'text' or key="text" at the start of a value.
func parseQuotedItem(value string) (item string, length int) {
	parts := listItem.FindStringSubmatch(value)
	if parts == nil {
		return "", 0
	}
	return parts[1] + escapes.Replace(parts[2]) + parts[3], len(parts[0])
}

// unquote returns a single value, which may hold spaces with or without quotes.
func unquote(value string) string {
	if item, length := parseQuotedItem(value); length == len(value) {
		return item
	}
	return value
}
