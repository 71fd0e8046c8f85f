package table

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/text/encoding"
)

// A null takes as much memory as a value, however few bytes of JSON it took.
// This many bytes of nulls make a batch full; a line that needs more is refused.
const maxNullBytes = 64 << 20

var (
	errTypeMismatch   = errors.New("the value does not fit the column's type")
	errNeedsInference = errors.New("the schema has no column for the value")
	errTooManyNulls   = fmt.Errorf("the nulls of absent values would take more than %d MiB", maxNullBytes>>20)
)

// Options are the settings that affect how a line is read.
type Options struct {
	// TimeZone is that of timestamps without an offset. If nil, they are text.
	TimeZone *time.Location
	// SequenceColumn names the column of row numbers, if not empty.
	SequenceColumn string
	// Encoding is the lines' character encoding, or nil for UTF-8. It must be a superset of ASCII.
	Encoding encoding.Encoding
}

// Parser collects lines as the rows of one schema.
type Parser struct {
	// ArrivalNs is when the next line was read, in ns since 1970.
	ArrivalNs int64

	options   Options
	schema    *Type
	root      *column
	tokenizer tokenizer

	// isSchemaFinal is set while appending a line for which inference found no
	// change, so that a value without a typed column goes to its text variant.
	isSchemaFinal            bool
	nullBytes, nullByteLimit int

	rowType     *arrow.StructType // built for the first batch
	headerBytes int               // of a stream without rows
}

// NewParser returns a parser without rows.
func NewParser(schema *Type, options Options) *Parser {
	return &Parser{options: options, schema: schema, root: newColumn(schema)}
}

// Schema is the type of the rows.
func (p *Parser) Schema() *Type { return p.schema }

// RowCount is the number of rows collected.
func (p *Parser) RowCount() int { return p.root.length }

// IsFull reports whether the rows should be sent before more are added.
func (p *Parser) IsFull() bool { return p.nullBytes >= maxNullBytes }

// SawInvalidUTF8 reports whether bytes of any line have been replaced by U+FFFD.
func (p *Parser) SawInvalidUTF8() bool { return p.tokenizer.sawInvalidUTF8 }

// Reset drops the rows and keeps their memory.
func (p *Parser) Reset() { p.rollBack(p.root, 0, 0) }

func (p *Parser) rollBack(c *column, length, nullBytes int) {
	c.truncate(length)
	p.nullBytes = nullBytes
}

// AddLine appends the first line of data as a row, unless it is blank, and returns
// the line's length with its line feed. It appends nothing if the line needs another
// schema, which it returns as newSchema, or if the line is refused with an error.
func (p *Parser) AddLine(data []byte) (length int, newSchema *Type, err error) {
	if p.options.Encoding == nil {
		if length = p.scanLine(data); length > 0 {
			return length, nil, nil
		}
	}
	if length = bytes.IndexByte(data, '\n') + 1; length == 0 {
		length = len(data)
	}
	line, err := p.options.decodeLine(data[:length])
	if err != nil || p.options.Encoding != nil && p.scanLine(line) > 0 {
		return length, nil, err
	}
	newSchema, err = p.parseLine(line)
	return length, newSchema, err
}

func (o Options) decodeLine(line []byte) ([]byte, error) {
	if o.Encoding == nil {
		return line, nil
	}
	return o.Encoding.NewDecoder().Bytes(line)
}

// parseLine is the general parser, with the results of AddLine.
func (p *Parser) parseLine(line []byte) (newSchema *Type, err error) {
	row, err := p.tokenizer.readLine(line)
	if row == nil {
		return nil, err
	}
	if err := p.appendRow(row); !errors.Is(err, errNeedsInference) {
		return nil, err
	}
	if newSchema, err = p.options.inferSchema(p.schema, row); newSchema != p.schema {
		return newSchema, err
	}
	p.isSchemaFinal = true
	defer func() { p.isSchemaFinal = false }()
	return nil, p.appendRow(row)
}

func (p *Parser) appendRow(row value) error {
	p.nullByteLimit = p.nullBytes + maxNullBytes
	return p.tryAppendValue(p.root, row)
}

// tryAppendValue appends v whole or not at all.
func (p *Parser) tryAppendValue(c *column, v value) error {
	length, nullBytes := c.length, p.nullBytes
	err := p.appendValue(c, v)
	if err != nil && len(c.columns) > 0 {
		p.rollBack(c, length, nullBytes)
	}
	return err
}

func (p *Parser) appendValue(c *column, v value) error {
	switch t := &v[0]; {
	case c.kind == kindIgnored:
		c.length++
	case t.kind == tokenNull:
		return p.appendNull(c)
	case t.kind == tokenObject && c.kind == kindObject:
		return p.appendObject(c, v)
	case t.kind == tokenList && c.isList():
		return p.appendList(c, v)
	case t.kind == tokenString && c.kind == kindText:
		c.appendText(p.tokenizer.toValidUTF8(t.text))
	default:
		bits, fits := c.encodeScalar(t, p.options.TimeZone, p.ArrivalNs)
		if !fits {
			return errTypeMismatch
		}
		c.appendBits(bits)
	}
	return nil
}

// encodeScalar converts a token to the bits of a boolean, number or timestamp type.
func (t *Type) encodeScalar(scalar *token, zone *time.Location, arrivalNs int64) (bits uint64, fits bool) {
	if t.kind == kindBool && scalar.kind == tokenBool {
		if scalar.text[0]|0x20 == 't' {
			bits = 1
		}
		return bits, true
	}
	if t.kind == kindTimestamp && scalar.kind == tokenString {
		if ns, ok := parseTimestamp(scalar.text, zone, arrivalNs); ok {
			return uint64(ns), true
		}
	}
	if t.isNumber() || t.unitNs != 0 {
		if number, ok := scalar.asNumber(); ok {
			return t.encodeNumber(number)
		}
	}
	return 0, false
}

func (p *Parser) appendNull(c *column) error {
	if p.nullBytes += c.nullBytes; p.nullBytes > p.nullByteLimit {
		return errTooManyNulls
	}
	c.appendNull()
	return nil
}

func (p *Parser) appendList(c *column, list value) error {
	for element := range list.children() {
		if err := p.appendValue(c.columns[0], element); err != nil {
			return err
		}
	}
	if !c.finishList() {
		return errTypeMismatch
	}
	return nil
}

func (p *Parser) appendObject(c *column, object value) error {
	for member := range object.children() {
		key := c.objectKeys[string(member[0].key)]
		if key == nil {
			return errNeedsInference
		}
		if err := p.appendMember(key, member); err != nil {
			return err
		}
	}
	return p.finishObject(c)
}

// finishObject ends an object, with a null in each column that got no value.
func (p *Parser) finishObject(c *column) error {
	for _, member := range c.columns {
		if member.length == c.length {
			if err := p.appendNull(member); err != nil {
				return err
			}
		}
	}
	c.length++
	return nil
}

// appendMember appends v to the first variant of its key that it fits. It leaves a null to finishObject.
func (p *Parser) appendMember(key *objectKey, v value) error {
	if v[0].kind == tokenNull {
		return nil
	}
	isText := key.isDeclared
	for _, c := range key.typedColumns {
		switch err := p.tryAppendValue(c, v); {
		case errors.Is(err, errTypeMismatch):
		case errors.Is(err, errNeedsInference):
			isText = false
		default:
			return err
		}
	}
	if key.textColumn == nil || !isText && !p.isSchemaFinal && !p.options.isText(v, key.hasNumbers) {
		return errNeedsInference
	}
	key.textColumn.appendText(p.tokenizer.toValidUTF8(v[0].text))
	return nil
}
