// Package jsondoc parses large JSON documents in a single pass into a tree of
// raw slices, and records each value's offset so that an error message can give
// its path and line.
package jsondoc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"encoding/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a document. Depth and Values count only what is outlined.
const (
	MaxBytes  = 1 << 30
	MaxDepth  = 256
	MaxValues = 5_000_000
)

// Kind is a JSON type, as a message names it.
type Kind string

// The kinds.
const (
	Null    Kind = "null"
	Boolean Kind = "true or false"
	Number  Kind = "a number"
	Text    Kind = "text"
	List    Kind = "a list"
	Object  Kind = "an object"
)

// Value is one JSON value. A nil *Value is an absent one, of kind Null.
type Value struct {
	Key     string   // in the enclosing object
	Raw     []byte   // within the document; valid JSON, except for NaN and Infinity
	Offset  int      // of Raw in the document
	Members []*Value // of an object or list that was opened

	parent *Value
	index  int // in the enclosing list, or -1
}

// Error says why a document cannot be read.
type Error struct {
	Offset, Line int
	Cause        string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// UTF8 returns a document as UTF-8 without a byte-order mark.
func UTF8(document []byte) []byte {
	if len(document) == 0 || document[0] < 0x80 || len(document) > MaxBytes {
		return document // avoids a copy
	}
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), document) // these decoders never fail
	return text
}

// Outline reads a document. It lists the members of the outermost value and of
// each object or list for which open says so; the rest is checked and kept raw.
// It accepts the bare numbers NaN, Infinity and -Infinity, which Python writes,
// except in the keys of a command other than nexus_structure.
// With an error it returns the members that it had read by then.
func Outline(document []byte, open func(key string, kind Kind) bool) (*Value, *Error) {
	root := &Value{index: -1}
	if len(document) > MaxBytes {
		return root, &Error{0, 1, fmt.Sprintf("%d bytes are over the limit of 1 GB", len(document))}
	}
	// A decoder reads a bytes.Buffer in place.
	o := outliner{document: document, open: open,
		decoder: jsontext.NewDecoder(bytes.NewBuffer(maskNonFinite(document)), jsontext.AllowDuplicateNames(true))}
	if err := o.read(root); err != nil {
		return root, o.describeError(err)
	}
	if rest := bytes.TrimLeft(document[o.offset():], " \t\r\n"); len(rest) > 0 {
		return root, o.errorAt(len(document)-len(rest), "not valid JSON: more text follows the closing bracket")
	}
	// A command's other values are times, or are copied into reports, which must be standard JSON.
	isCommand := root.Get("cmd") != nil
	for _, member := range root.Members {
		if isCommand && member.Key != "nexus_structure" && !jsontext.Value(member.Raw).IsValid(jsontext.AllowDuplicateNames(true)) {
			return root, o.errorAt(member.Offset, member.Path()+": NaN and Infinity are allowed only in nexus_structure")
		}
	}
	return root, nil
}

// maskNonFinite returns the document with each non-finite literal replaced by an empty
// list of the same length, which is valid exactly where the literal is. Masking inside
// strings is harmless, because the outliner takes all content from the original.
func maskNonFinite(document []byte) []byte {
	masked := document
	for _, literal := range []string{"-Infinity", "Infinity", "NaN"} {
		if bytes.Contains(masked, []byte(literal)) {
			masked = bytes.ReplaceAll(masked, []byte(literal), []byte("["+strings.Repeat(" ", len(literal)-2)+"]"))
		}
	}
	return masked
}

type outliner struct {
	document []byte
	decoder  *jsontext.Decoder
	open     func(string, Kind) bool
	values   int
}

func (o *outliner) offset() int { return int(o.decoder.InputOffset()) }

func (o *outliner) read(v *Value) error {
	if o.values++; o.values > MaxValues {
		return fmt.Errorf("more than the limit of %d keys and nodes", MaxValues)
	}
	kind := kindOf(byte(o.decoder.PeekKind()))
	if (kind == Object || kind == List) && (v.parent == nil || o.open(v.Key, kind)) {
		return o.readMembers(v, kind)
	}
	raw, err := o.decoder.ReadValue()
	v.Offset = o.offset() - len(raw)
	v.Raw = o.document[v.Offset:o.offset()]
	return err
}

func (o *outliner) readMembers(v *Value, kind Kind) error {
	if o.decoder.StackDepth() >= MaxDepth {
		return fmt.Errorf("nested deeper than the limit of %d levels", MaxDepth)
	}
	if _, err := o.decoder.ReadToken(); err != nil {
		return err
	}
	v.Offset = o.offset() - 1
	for next := o.decoder.PeekKind(); next != '}' && next != ']'; next = o.decoder.PeekKind() {
		member := &Value{parent: v, index: len(v.Members)}
		if kind == Object {
			key, err := o.decoder.ReadValue()
			if err != nil {
				return err
			}
			member.Key, member.index = string(Unquote(o.document[o.offset()-len(key):o.offset()])), -1
		}
		if err := o.read(member); err != nil {
			return err
		}
		v.Members = append(v.Members, member)
	}
	_, err := o.decoder.ReadToken()
	v.Raw = o.document[v.Offset:o.offset()]
	return err
}

func (o *outliner) describeError(err error) *Error {
	syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, io.EOF):
		return o.errorAt(0, "not valid JSON: it is empty")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return o.errorAt(len(o.document), "not valid JSON: it ends before all brackets and quotes are closed")
	case isSyntax:
		at := min(int(syntax.ByteOffset), len(o.document))
		near, _, _ := bytes.Cut(o.document[at:min(at+24, len(o.document))], []byte("\n"))
		return o.errorAt(at, fmt.Sprintf("not valid JSON near %q: %v", bytes.TrimSpace(near), syntax.Err))
	default:
		return o.errorAt(o.offset(), err.Error())
	}
}

func (o *outliner) errorAt(offset int, cause string) *Error {
	return &Error{offset, 1 + bytes.Count(o.document[:offset], []byte("\n")), cause}
}

func kindOf(first byte) Kind {
	switch first {
	case '{':
		return Object
	case '[':
		return List
	case '"':
		return Text
	case 't', 'f':
		return Boolean
	case 'n':
		return Null
	default:
		return Number
	}
}

// Kind is the value's JSON type.
func (v *Value) Kind() Kind {
	if v == nil || len(v.Raw) == 0 {
		return Null
	}
	return kindOf(v.Raw[0])
}

// Parent is the enclosing object or list, or nil for the outermost value.
func (v *Value) Parent() *Value { return v.parent }

// Get returns the member with the first of the keys that is present and not
// null, or nil. Of a repeated key, the last counts.
func (v *Value) Get(keys ...string) *Value {
	if v == nil {
		return nil
	}
	for _, key := range keys {
		for _, member := range slices.Backward(v.Members) {
			if member.Key == key && member.Kind() != Null {
				return member
			}
		}
	}
	return nil
}

// Text is the content of a string, and empty for any other kind.
func (v *Value) Text() string {
	if v.Kind() != Text {
		return ""
	}
	return string(Unquote(v.Raw))
}

// Unquote returns the content of a valid JSON string, in place if it has no escapes.
func Unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(quoted)), quoted) // Outline has checked it
	return text
}

var plainKey = regexp.MustCompile(`^\w{1,64}$`)

// Path returns the value's JSON path, such as children[2].config.dtype.
func (v *Value) Path() string {
	switch {
	case v.parent == nil:
		return ""
	case v.index >= 0:
		return v.parent.Path() + "[" + strconv.Itoa(v.index) + "]"
	case plainKey.MatchString(v.Key):
		return strings.TrimPrefix(v.parent.Path()+"."+v.Key, ".")
	default:
		return v.parent.Path() + "[" + Quote(v.Key) + "]"
	}
}
