package table

import (
	"bytes"
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"unicode/utf8"
)

// maxSyntaxDepth bounds the tokenizer's recursion. A value between maxDepth and this is kept as text.
const maxSyntaxDepth = 1000

var byteOrderMark = []byte("\ufeff")

type tokenKind uint8

const (
	tokenNull tokenKind = iota
	tokenBool
	tokenNumber
	tokenString
	tokenList
	tokenObject
)

// token is one value of a line. The tokens of a list's or object's contents follow it.
type token struct {
	kind tokenKind
	size int32  // in tokens, with its contents
	key  []byte // of an object's member
	text []byte // the decoded contents of a string, or else the value as printed
}

// value is a token followed by the tokens of its contents.
type value []token

// children iterates over a list's elements or an object's members.
func (v value) children() iter.Seq[value] {
	return func(yield func(value) bool) {
		for rest := v[1:]; len(rest) > 0 && yield(rest[:rest[0].size]); {
			rest = rest[rest[0].size:]
		}
	}
}

// tokenizer reads the superset of JSON that devices print. The structure must be
// JSON's, except for trailing commas. An unquoted value is a number, a boolean or
// null if it spells one, and otherwise a string, so that it does not invalidate its line.
//
// Its methods take the index in data to read at and return the next index, or -1
// after setting err. They never read past a line feed.
type tokenizer struct {
	tokens         []token
	unescaped      []byte // backs the text of strings that differ from their source
	err            error
	sawInvalidUTF8 bool
}

func (t *tokenizer) reset() { t.tokens, t.unescaped = t.tokens[:0], t.unescaped[:0] }

// readLine returns the object that is the whole line, or nil for a blank line.
// The result is valid until the next reset.
func (t *tokenizer) readLine(line []byte) (value, error) {
	t.reset()
	i := skipSpace(line, len(line)-len(bytes.TrimPrefix(line, byteOrderMark)))
	if len(bytes.TrimSpace(line[i:])) == 0 {
		return nil, nil
	}
	if line[i] != '{' {
		return nil, errors.New("not a JSON object")
	}
	if i = t.readValue(line, i, nil, 1); i < 0 {
		return nil, t.err
	}
	if peekByte(line, skipSpace(line, i)) != '\n' {
		return nil, fmt.Errorf("text follows the object after byte %d; expected one object on each line", i)
	}
	return t.tokens, nil
}

// peekByte returns data[i], or a line feed past the end of data.
func peekByte(data []byte, i int) byte {
	if uint(i) < uint(len(data)) {
		return data[i]
	}
	return '\n'
}

func isSpace(b byte) bool { return b <= ' ' && (b == ' ' || b == '\t' || b == '\r') }

func skipSpace(data []byte, i int) int {
	for uint(i) < uint(len(data)) && isSpace(data[i]) {
		i++
	}
	return i
}

func (t *tokenizer) failAt(i int, expected string) int {
	t.err = fmt.Errorf("malformed JSON at byte %d: expected %s", i+1, expected)
	return -1
}

// readValue appends the tokens of the value that begins at data[i].
func (t *tokenizer) readValue(data []byte, i int, key []byte, depth int) (end int) {
	index := len(t.tokens)
	t.tokens = append(t.tokens, token{size: 1, key: key})
	switch first := peekByte(data, i); first {
	case '"':
		t.tokens[index].kind = tokenString
		t.tokens[index].text, end = t.readString(data, i)
	case '{', '[':
		if depth > maxSyntaxDepth {
			return t.failAt(i, fmt.Sprintf("at most %d levels of nesting", maxSyntaxDepth))
		}
		containerKind, closer := tokenList, byte(']')
		if first == '{' {
			containerKind, closer = tokenObject, '}'
		}
		if end = t.readContents(data, i+1, closer, depth); end < 0 {
			return -1
		}
		t.tokens[index] = token{kind: containerKind, size: int32(len(t.tokens) - index), key: key, text: data[i:end]}
		if containerKind == tokenObject {
			renameDuplicateKeys(t.tokens[index:])
		}
	default:
		for end = i; !endsWord[peekByte(data, end)]; {
			end++
		}
		for end > i && isSpace(data[end-1]) {
			end--
		}
		t.tokens[index].kind, t.tokens[index].text = classifyWord(data[i:end]), data[i:end]
	}
	return end
}

var endsWord = [256]bool{',': true, '{': true, '}': true, '[': true, ']': true, '"': true, '\n': true}

func classifyWord(word []byte) tokenKind {
	switch {
	case isNumber(word):
		return tokenNumber
	case len(word) > len("false"):
		return tokenString
	}
	switch string(word) {
	case "", "null", "NULL", "None":
		return tokenNull
	case "true", "false", "True", "False", "TRUE", "FALSE":
		return tokenBool
	default:
		return tokenString
	}
}

// readContents reads members or elements up to and including closer.
func (t *tokenizer) readContents(data []byte, i int, closer byte, depth int) int {
	for {
		if i = skipSpace(data, i); peekByte(data, i) == closer {
			return i + 1
		}
		var key []byte
		if closer == '}' {
			if key, i = t.readKey(data, i); i < 0 {
				return -1
			}
		}
		if i = t.readValue(data, i, key, depth+1); i < 0 {
			return -1
		}
		switch i = skipSpace(data, i); peekByte(data, i) {
		case ',':
			i++
		case closer:
			return i + 1
		default:
			return t.failAt(i, fmt.Sprintf("',' or '%c'", closer))
		}
	}
}

// readKey reads a key, its colon and the space that follows.
func (t *tokenizer) readKey(data []byte, i int) (key []byte, end int) {
	if peekByte(data, i) != '"' {
		return nil, t.failAt(i, "a key in double quotes")
	}
	if key, i = t.readString(data, i); i < 0 {
		return nil, -1
	}
	if i = skipSpace(data, i); peekByte(data, i) != ':' {
		return nil, t.failAt(i, "':'")
	}
	return key, skipSpace(data, i+1)
}

// readString decodes the string whose opening quote is data[start].
func (t *tokenizer) readString(data []byte, start int) (text []byte, end int) {
	hasEscape, allBits := false, byte(0)
	for end = skipPlainText(data, start+1); ; end++ {
		b := peekByte(data, end)
		if b == '"' {
			break
		}
		if b == '\\' {
			hasEscape, end = true, end+1
			b = peekByte(data, end)
		}
		if b == '\n' {
			return nil, t.failAt(end, `'"'`)
		}
		allBits |= b
	}
	text = data[start+1 : end]
	if allBits >= utf8.RuneSelf {
		text = t.toValidUTF8(text)
	}
	if hasEscape {
		// A string that is invalid JSON, such as "C:\data", is kept as printed.
		if unescaped, err := jsontext.AppendUnquote(t.unescaped, data[start:end+1]); err == nil {
			text, t.unescaped = unescaped[len(t.unescaped):], unescaped
		}
	}
	return text, end + 1
}

// skipPlainText advances, eight bytes at a time, over ASCII other than control characters, '"' and '\'.
func skipPlainText(data []byte, i int) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(data); i += 8 {
		word := binary.LittleEndian.Uint64(data[i:])
		// Each subtraction sets the top bit of a matching byte. A borrow only reaches bytes after a match.
		if matches := (word | (word - ' '*ones) | (word ^ '"'*ones - ones) | (word ^ '\\'*ones - ones)) & highBits; matches != 0 {
			return i + bits.TrailingZeros64(matches)>>3
		}
	}
	return i
}

func (t *tokenizer) toValidUTF8(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	t.sawInvalidUTF8 = true
	return bytes.ToValidUTF8(text, []byte("\ufffd"))
}

// renameDuplicateKeys gives the second member with the key "a" the key "a_2", and so on.
func renameDuplicateKeys(object value) {
	useCounts := map[string]int{}
	for member := range object.children() {
		key := string(member[0].key)
		for useCounts[key]++; useCounts[key] > 1; useCounts[key]++ {
			key = fmt.Sprint(key, "_", useCounts[key])
			member[0].key = []byte(key)
		}
	}
}
