package table

// The scanner is the fast path of AddLine. It walks the schema and the bytes
// together without tokens: it predicts each key from the previous line and reads
// digits straight into the column. It hands a value that it has no shortcut for
// to the general parser, and rejects a line that is malformed or needs
// inference. It must never append what parseLine would not.
//
// Its functions take the index in data to read at and return the next index, or
// -1 on failure, after which the caller rolls the column back.

// objectPrediction is the scanner's state for an object column.
type objectPrediction struct {
	firstKey  *objectKey // of the last object scanned
	scanCount uint64
}

// keyPrediction is the scanner's state for a key.
type keyPrediction struct {
	prefix   []byte     // the bytes from the preceding '{' or ',' to the value, as last seen
	nextKey  *objectKey // the key that followed it last
	lastScan uint64     // the object's scanCount when the key was last seen, to detect duplicates
}

// scanLine appends the first line of data as a row and returns its length with
// the line feed. It returns 0, having appended nothing, to leave the line to parseLine.
func (p *Parser) scanLine(data []byte) (length int) {
	rowCount, nullBytes := p.root.length, p.nullBytes
	p.nullByteLimit = nullBytes + maxNullBytes
	if i := p.scanObject(p.root, data, skipSpace(data, 0), 1); i >= 0 {
		if i = skipSpace(data, i); peekByte(data, i) == '\n' {
			return min(i+1, len(data))
		}
	}
	p.rollBack(p.root, rowCount, nullBytes)
	return 0
}

func (p *Parser) scanObject(c *column, data []byte, i, depth int) int {
	if peekByte(data, i) != '{' {
		return -1
	}
	c.prediction.scanCount++
	predictedKey, scannedCount := &c.prediction.firstKey, 0
	for {
		i++ // past '{' or ','
		key := *predictedKey
		if key != nil && hasPrefix(data[i:], key.prediction.prefix) {
			i = skipSpace(data, i+len(key.prediction.prefix))
		} else if end := skipSpace(data, i); peekByte(data, end) == '}' {
			i = end
			break
		} else if key, i = p.lookUpKey(c, data, i); key != nil {
			*predictedKey = key
		} else {
			return -1
		}
		if key.prediction.lastScan == c.prediction.scanCount {
			return -1
		}
		key.prediction.lastScan, predictedKey = c.prediction.scanCount, &key.prediction.nextKey

		end := -1
		if len(key.typedColumns) == 0 {
			if peekByte(data, i) == '"' {
				end = p.scanText(key.textColumn, data, i, !key.isDeclared)
			}
		} else if member := key.typedColumns[0]; member.kind == kindFloat {
			end = member.scanFloat(data, i)
		} else {
			end = p.scanValue(member, data, i, depth+1)
		}
		if end >= 0 {
			scannedCount++
		} else if end = p.tokenizeValue(data, i, depth+1); end < 0 || p.appendMember(key, p.tokenizer.tokens) != nil {
			return -1
		}
		if i = skipSpace(data, end); peekByte(data, i) != ',' {
			break
		}
	}
	switch {
	case peekByte(data, i) != '}':
		return -1
	case scannedCount == len(c.columns):
		c.length++
	case p.finishObject(c) != nil:
		return -1
	}
	return i + 1
}

func hasPrefix[T string | []byte](data []byte, prefix T) bool {
	return len(data) >= len(prefix) && string(data[:len(prefix)]) == string(prefix)
}

// lookUpKey reads a key that was not predicted. It returns nil if the schema lacks it.
func (p *Parser) lookUpKey(c *column, data []byte, start int) (key *objectKey, end int) {
	p.tokenizer.reset()
	name, end := p.tokenizer.readKey(data, skipSpace(data, start))
	if key = c.objectKeys[string(name)]; end < 0 || key == nil {
		return nil, -1
	}
	key.prediction.prefix = append(key.prediction.prefix[:0], data[start:end]...)
	return key, end
}

func (p *Parser) tokenizeValue(data []byte, i, depth int) int {
	p.tokenizer.reset()
	return p.tokenizer.readValue(data, i, nil, depth)
}

// scanValue appends a value of the column's own kind, whole or not at all. Callers save
// a call by using scanFloat directly. They must check that a delimiter follows, since a number may be the prefix of an unquoted string.
func (p *Parser) scanValue(c *column, data []byte, i, depth int) (end int) {
	switch c.kind {
	case kindSigned, kindUnsigned:
		return c.scanInteger(data, i)
	case kindTimestamp:
		return p.scanTimestamp(c, data, i)
	case kindText:
		if peekByte(data, i) == '"' {
			return p.scanText(c, data, i, false)
		}
	case kindBool:
		if hasPrefix(data[i:], "true") {
			c.appendBits(1)
			return i + len("true")
		} else if hasPrefix(data[i:], "false") {
			c.appendBits(0)
			return i + len("false")
		}
	case kindObject, kindList, kindFixedList:
		length, nullBytes := c.length, p.nullBytes
		if c.kind == kindObject {
			end = p.scanObject(c, data, i, depth)
		} else {
			end = p.scanList(c, data, i, depth)
		}
		if end < 0 {
			p.rollBack(c, length, nullBytes)
		}
		return end
	}
	return -1
}

func (p *Parser) scanText(c *column, data []byte, i int, excludeTimestamps bool) int {
	p.tokenizer.reset()
	text, end := p.tokenizer.readString(data, i)
	if end < 0 || excludeTimestamps && isTimestamp(text, p.options.TimeZone) {
		return -1
	}
	c.appendText(text)
	return end
}

func (p *Parser) scanList(c *column, data []byte, i, depth int) int {
	if peekByte(data, i) != '[' {
		return -1
	}
	elements := c.columns[0]
	for i++; ; i++ { // past '[' or ','
		if elements.isInteger() {
			var isClosed bool
			if i, isClosed = elements.scanShortIntegers(data, i); isClosed {
				break
			}
		}
		if i = skipSpace(data, i); peekByte(data, i) == ']' {
			break
		}
		var end int
		if elements.kind == kindFloat {
			end = elements.scanFloat(data, i)
		} else {
			end = p.scanValue(elements, data, i, depth+1)
		}
		if end < 0 {
			if end = p.tokenizeValue(data, i, depth+1); end < 0 || p.appendValue(elements, p.tokenizer.tokens) != nil {
				return -1
			}
		}
		if i = skipSpace(data, end); peekByte(data, i) != ',' {
			break
		}
	}
	if peekByte(data, i) != ']' || !c.finishList() {
		return -1
	}
	return i + 1
}
