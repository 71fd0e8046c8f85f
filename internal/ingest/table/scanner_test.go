package table

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

var differentialSchemas = []string{
	`{}`,
	`{"a":"uint8","b":"float32","c":"int16[]","d":"string","e":"timestamp ms","f":{"a":"int64"}}`,
	`{"a":"float64","b":"uint64[2]","c":"ignore","d":"timestamp s","e":[{"a":"float32[]"}],"f":"bool"}`,
}

// compareWithGeneralParser feeds data to AddLine and to parseLine alone, and requires the
// same errors, schemas and serialised rows. It returns how many lines the scanner took.
func compareWithGeneralParser(t *testing.T, schemaFile string, data []byte) (scannedCount int) {
	t.Helper()
	options, schema := Options{TimeZone: time.UTC}, mustParseSchema(t, schemaFile)
	fast, general := NewParser(schema, options), NewParser(schema, options)
	compareRows := func() {
		if !bytes.Equal(serialiseRows(t, fast, 0), serialiseRows(t, general, 0)) {
			t.Fatalf("the rows differ before %.200q", data)
		}
	}
	for line := range bytes.Lines(data) {
		for attempt := 0; ; attempt++ {
			newSchema, expectedErr := general.parseLine(line)
			length := fast.scanLine(data)
			if length > 0 {
				if scannedCount++; length != len(line) || newSchema != nil || expectedErr != nil {
					t.Fatalf("%q: the scanner took %d bytes; the general parser returned %v, %v", line, length, newSchema, expectedErr)
				}
				break
			}
			if _, fastSchema, err := fast.AddLine(data); fmt.Sprint(err) != fmt.Sprint(expectedErr) || (fastSchema == nil) != (newSchema == nil) {
				t.Fatalf("%q: got %v, %v; expected %v, %v", line, fastSchema, err, newSchema, expectedErr)
			}
			if newSchema == nil {
				if expectedErr == errNeedsInference || expectedErr == errTypeMismatch { //nolint:errorlint // never wrapped
					t.Fatalf("%q is refused for a value: %v", line, expectedErr)
				}
				break
			}
			if attempt > 0 {
				t.Fatalf("%q does not fit the schema inferred from it", line)
			}
			compareRows()
			fast, general = NewParser(newSchema, options), NewParser(newSchema, options)
		}
		data = data[len(line):]
	}
	compareRows()
	return scannedCount
}

type lineGenerator struct{ *rand.Rand }

func (g lineGenerator) choose(options ...string) string { return options[g.IntN(len(options))] }

func (g lineGenerator) generateSpace() string { return g.choose("", "", "", "", "", " ", " \t") }

func (g lineGenerator) generateDigits(maxCount int) string {
	digits := make([]byte, 1+g.IntN(maxCount))
	for i := range digits {
		digits[i] = byte('0' + g.IntN(10))
	}
	return string(digits)
}

// generateValue returns a value of a category, which is mostly the same for a key, as with a real device.
func (g lineGenerator) generateValue(category, depth int) string {
	if g.IntN(12) == 0 {
		category = g.IntN(10)
	}
	switch sign := g.choose("", "", "", "-", "+"); {
	case category == 0:
		return g.generateDigits(4)
	case category == 1:
		return sign + g.generateDigits(21)
	case category == 2 && g.IntN(2) == 0:
		return sign + g.generateDigits(8) + "." + g.generateDigits(8)
	case category == 2:
		return sign + g.choose("0", g.generateDigits(12)) + "." + g.choose("", "000") + g.generateDigits(12) +
			g.choose("", "", "e"+g.choose("", "-", "+")+g.generateDigits(2))
	case category == 3:
		return strconv.FormatFloat(g.NormFloat64()*math.Pow10(g.IntN(60)-30), "gfE"[g.IntN(3)], -1, 32<<g.IntN(2))
	case category == 4:
		return g.choose("255", "256", "32767", "32768", "-32768", "-32769", "-0", "-0.0", "3.0", "12e2", "16777217", "9007199254740993",
			"9223372036854775807", "-9223372036854775808", "18446744073709551615", "1e39", "1e999", "1700000000.25", "5.", ".5", "1e", "4.2 K")
	case category == 5:
		return g.choose("true", "false", "null", "NaN", "-inf", "truer", "None", "---", "")
	case category == 6 && g.IntN(3) > 0:
		return `"2031-05-17T08:3` + g.choose("0", "0", "0", "1") + ":" + g.choose("00", "07", "59", "60") +
			g.choose("", ",5", ".", "."+g.generateDigits(10), "."+g.generateDigits(6)) + g.choose("Z", "Z", "Z", "+02:00", " UTC", "") + `"`
	case category == 6 || depth > 2:
		return g.choose(`"on"`, `""`, `"4.25"`, `"a\"\n\u00e9"`, `"試"`, "\"\xb0C\"", `"C:\data"`, `"2031-05-17T08:30:00.5+02:00"`, `"2031/05/17 08:30:05"`)
	case category == 7:
		return g.generateObject(g.IntN(2), depth+1)
	default:
		elements, elementCategory := make([]string, g.IntN(7)), 0
		if category == 9 {
			elementCategory = g.IntN(9)
		}
		for i := range elements {
			elements[i] = g.generateSpace() + g.generateValue(elementCategory, depth+1) + g.generateSpace()
		}
		return "[" + strings.Join(elements, ",") + "]"
	}
}

func (g lineGenerator) generateObject(firstCategory, depth int) string {
	var members []string
	for i, key := range []string{"a", "b", "c", "d", "e", "f"}[:6-2*min(depth, 2)] {
		if g.IntN(200) == 0 {
			key = g.choose("a", `\u0061`)
		}
		if g.IntN(10) > 0 {
			members = append(members, g.generateSpace()+`"`+key+`":`+g.generateSpace()+g.generateValue((firstCategory+i)%10, depth))
		}
	}
	if g.IntN(5) == 0 {
		g.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	}
	return "{" + strings.Join(members, ",") + "}"
}

func (g lineGenerator) generateLines(lineCount int) (data []byte) {
	firstCategory := g.IntN(10)
	for range lineCount {
		line := []byte(g.generateObject(firstCategory, 0))
		if g.IntN(15) == 0 {
			line[g.IntN(len(line))] = "{}[],:\"\\ e.-0\n"[g.IntN(14)]
		}
		data = append(append(data, line...), g.choose("\n", "\r\n")...)
	}
	return data
}

func TestScannerEqualsGeneralParser(t *testing.T) {
	const seedCount, lineCount = 60, 250
	scannedCount := 0
	for seed := range uint64(seedCount) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			data := lineGenerator{rand.New(rand.NewPCG(seed, 0))}.generateLines(lineCount)
			scannedCount += compareWithGeneralParser(t, differentialSchemas[seed%3], data)
		})
	}
	if scannedCount < seedCount*lineCount/2 {
		t.Errorf("the scanner took only %d of %d lines", scannedCount, seedCount*lineCount)
	}
}

func TestScannerTakesIrregularLines(t *testing.T) {
	const lines = `{"a":1.5,"b":[1,2],"c":"x"}
{"a": NaN, "b": [1, null, -3], "c": "é\n"}
{"c":"x","a":2}
{"a":"ERR","b":[1,"x"]}
{"a":true,"b":null}
`
	// A line that changes the schema is scanned with the new one.
	if actual := compareWithGeneralParser(t, `{}`, []byte(strings.Repeat(lines, 10))); actual != 50 {
		t.Errorf("the scanner took %d of 50 lines", actual)
	}
}

func FuzzScanner(f *testing.F) {
	for seed := range uint64(6) {
		f.Add(uint8(seed), lineGenerator{rand.New(rand.NewPCG(seed, 1))}.generateLines(4))
	}
	f.Fuzz(func(t *testing.T, schemaIndex uint8, data []byte) {
		compareWithGeneralParser(t, differentialSchemas[int(schemaIndex)%len(differentialSchemas)], data)
	})
}
