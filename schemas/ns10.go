package schemas

import (
	"bytes"
	"math"
	"strconv"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas/flat"
)

// NS10 is an entry of NICOS's cache: a key, and the text of a Python value.
var NS10 = &Schema{
	Name: "ns10", ID: ns10.id, Source: ns10.source, Decode: decodeNS10,
	Layout: Log, Class: "NXlog", TimeName: "time",
	Columns: []Column{{Name: "value", Fallback: ndarray.Float64, ShapedByType: true}},
	Chunk:   logChunk, CueInterval: 1000, LastValue: true,
}

var ns10 = header{id: idOf("ns10"), name: "key"}

func decodeNS10(record []byte, m *Message, _ Context) error {
	var r flat.Reader
	root := ns10.open(&r, record, m)
	seconds, text := root.Float64(1, "time"), root.Bytes(4, "value")
	switch integerPart, fraction := math.Modf(seconds); {
	case !(seconds >= 0 && integerPart < math.MaxInt64/1e9-1):
		root.Failf("time", "%g s is not between the years 1970 and 2262", seconds)
	case len(text) > 0: // an entry without one only marks the key as expired
		m.Times = append(m.Times, int64(integerPart)*1e9+int64(math.Round(fraction*1e9)))
		m.addLiteral(text)
	}
	return r.Err()
}

// addLiteral adds a number if all of the text is one, and otherwise the text.
func (m *Message) addLiteral(text []byte) {
	if n, t := parseLiteral(text); t == ndarray.Text {
		m.addText(valueName, text)
	} else {
		m.text, _ = n.Append(m.text, t)
		m.addField(valueName, t, m.text)
	}
}

// parseLiteral returns float64 unless that would round an integer. The checks on
// the characters avoid the allocation of a parsing error.
func parseLiteral(text []byte) (ndarray.Number, ndarray.Type) {
	if len(bytes.Trim(text, "-0123456789")) == 0 {
		i, err := strconv.ParseInt(string(text), 10, 64)
		if err != nil {
			return ndarray.Number{}, ndarray.Text
		} else if ndarray.Int(i).Residual() != 0 {
			return ndarray.Int(i), ndarray.Int64
		}
	}
	if len(bytes.Trim(text, "+-0123456789.eEnaif")) == 0 {
		if f, err := strconv.ParseFloat(string(text), 64); err == nil {
			return ndarray.Float(f), ndarray.Float64
		}
	}
	return ndarray.Number{}, ndarray.Text
}
