package table

import "time"

// minutePrefixBytes is the length of a timestamp's opening quote, date, hour and minute.
const minutePrefixBytes = len(`"2006-01-02T15:04:`)

// minutePrediction is the scanner's state for a timestamp column. Consecutive timestamps
// mostly differ only in their seconds, so parseTimestamp is needed once a minute.
type minutePrediction struct {
	prefix, suffix []byte // the text before and after the seconds, with the quotes; empty for no prediction
	minuteNs       int64
}

func (p *Parser) scanTimestamp(c *column, data []byte, i int) int {
	if peekByte(data, i) != '"' {
		return c.scanScaledInteger(data, i, c.unitNs)
	}
	if m := &c.minute; len(m.prefix) > 0 && hasPrefix(data[i:], m.prefix) {
		if ns, end := scanSeconds(data, i+minutePrefixBytes); end >= 0 && hasPrefix(data[end:], m.suffix) {
			c.appendBits(uint64(m.minuteNs + ns))
			return end + len(m.suffix)
		}
	}
	p.tokenizer.reset()
	text, end := p.tokenizer.readString(data, i)
	ns, ok := parseTimestamp(text, p.options.TimeZone, p.ArrivalNs)
	if !ok {
		return -1
	}
	if len(text) == end-i-len(`""`) { // no escapes
		c.minute.update(data[i:end], ns)
	}
	c.appendBits(uint64(ns))
	return end
}

// update predicts from a quoted timestamp whose value is ns.
func (m *minutePrediction) update(quoted []byte, ns int64) {
	if len(quoted) <= minutePrefixBytes || quoted[minutePrefixBytes-1] != ':' || !isDigit(quoted[1]) {
		return
	}
	secondsNs, end := scanSeconds(quoted, minutePrefixBytes)
	// A time without an offset depends on its arrival, and the last minute of int64 is incomplete.
	if end < 0 || quoted[end] == '"' || ns < 0 || ns > maxTime.UnixNano()-int64(time.Minute) {
		return
	}
	m.prefix, m.suffix = append(m.prefix[:0], quoted[:minutePrefixBytes]...), append(m.suffix[:0], quoted[end:]...)
	m.minuteNs = ns - secondsNs
}

// scanSeconds reads two digits of seconds and any fraction after a point.
func scanSeconds(data []byte, i int) (ns int64, end int) {
	tens, units := peekByte(data, i)-'0', peekByte(data, i+1)-'0'
	if tens > 5 || units > 9 {
		return 0, -1
	}
	ns, end = int64(10*tens+units)*1e9, i+2
	switch peekByte(data, end) {
	case ',':
		return 0, -1
	case '.':
		fraction, fractionEnd := scanDigits(data, end+1, 0)
		digitCount := fractionEnd - end - 1
		if digitCount < 1 || digitCount > 9 {
			return 0, -1
		}
		return ns + int64(fraction*powersOfTen[9-digitCount]), fractionEnd
	default:
		return ns, end
	}
}
