package table

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"golang.org/x/text/encoding/charmap"
)

func mustParseSchema(t testing.TB, file string) *Type {
	t.Helper()
	schema, err := ParseSchema([]byte(file))
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

// convertLines returns for each line the row that Arrow's own reader finds, or the error.
func convertLines(t testing.TB, schemaFile string, options Options, lines []string) (results []string, finalSchema *Type) {
	t.Helper()
	p := NewParser(mustParseSchema(t, schemaFile), options)
	for _, line := range lines {
		_, newSchema, err := p.AddLine([]byte(line))
		if newSchema != nil {
			p = NewParser(newSchema, options)
			if _, newSchema, err = p.AddLine([]byte(line)); newSchema != nil || err != nil {
				t.Fatalf("%q does not fit the schema inferred from it: %v", line, err)
			}
		}
		if err != nil {
			results = append(results, "error: "+err.Error())
		} else {
			results = append(results, formatLastRow(t, p))
		}
	}
	return results, p.Schema()
}

func serialiseRows(t testing.TB, p *Parser, first int) []byte {
	t.Helper()
	batch, err := p.Batch(0)
	if err != nil {
		t.Fatal(err)
	}
	stream, err := batch.AppendStream(nil, first, p.RowCount(), nil)
	if bound := batch.MaxStreamBytes(first, p.RowCount()); err != nil || len(stream) > bound {
		t.Fatalf("%d bytes with a bound of %d: %v", len(stream), bound, err)
	}
	return stream
}

func formatLastRow(t testing.TB, p *Parser) string {
	t.Helper()
	reader, err := ipc.NewReader(bytes.NewReader(serialiseRows(t, p, p.RowCount()-1)))
	if err != nil || !reader.Next() {
		t.Fatal("no batch:", err)
	}
	var text strings.Builder
	if err := array.RecordToJSON(reader.RecordBatch(), &text); err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(text.String())
}

// Each step of a script is a line of input, "=>" and the row or the start of the error.
// A line without "=>" is its own expected row.
var scripts = []struct{ name, schema, script, expectedTypes string }{
	{"numbers widen and are never rounded", `{}`, `
		{"x":20}
		{"x":20.5}
		{"x":21}
		{"x":9007199254740993} => {"x":null,"x_int":9007199254740993}
		{"x":18446744073709551615} => {"x":null,"x_uint":18446744073709551615}
		{"x":-9223372036854775807} => {"x":null,"x_int":-9223372036854775807,"x_uint":null}
		{"x":25000000000000000001} => {"x":null,"x_int":null,"x_text":"25000000000000000001","x_uint":null}
		{"x":25000000000000000000} => {"x":25000000000000000000,"x_int":null
		{"x":1e999} => {"x":null,"x_int":null,"x_text":"1e999"
		{"x":0.1} => {"x":0.1,`, "float64 uint64 int64 string"},
	{"declared integers", `{"a":"uint8","b":"int64"}`, `
		{"a":255,"b":-5}
		{"b":9223372036854775807,"a":-0} => {"a":0,"b":9223372036854775807}
		{"b":1.20E+03,"a":3.0} => {"a":3,"b":1200}
		{"a":256,"b":25000000000000000000} => {"a":null,"a_text":"256","b":null,"b_text":"25000000000000000000"}
		{"a":-1,"b":1.5} => {"a":null,"a_text":"-1","b":null,"b_text":"1.5"}
		{"a":NaN,"b":1e-99999999} => {"a":null,"a_text":"NaN","b":null,"b_text":"1e-99999999"}`, "uint8 int64 string string"},
	{"a declared float or string", `{"T":"float32 K","s":"string"}`, `
		{"T":"4.25","s":5} => {"T":4.25,"s":"5"}
		{"T":"ERR","s":[1, 2]} => {"T":null,"T_text":"ERR","s":"[1, 2]"}
		{"T":1e39,"s":"2031-05-17T08:30:00Z"} => {"T":null,"T_text":"1e39","s":"2031-05-17T08:30:00Z"}`, "float32 string string"},
	{"an integer in a list is never wrapped", `{"u":"uint8[]","i":"int64[]"}`, `
		{"i":[-1,2],"u":[0,255]}
		{"u":[1,256],"i":[1,25000000000000000000]} => {"i":null,"i_text":"[1,25000000000000000000]","u":null,"u_text":"[1,256]"}`,
		"uint8[] int64[] string string"},
	{"keys are added and omitted", `{}`, `
		{"a":null}
		{"a":true,"b":{"c":"é\n"}}
		{"b":{"d":[]},"a":false} => {"a":false,"b":{"c":null,"d":[]}}
		{} => {"a":null,"b":null}
		{"b":{"d":[{"e":1},null,{}]}} => {"a":null,"b":{"c":null,"d":[{"e":1},null,{"e":null}]}}`, "bool object"},
	{"each type of a key has a variant", `{}`, `
		{"x":"warming up"}
		{"x":4.5} => {"x":4.5,"x_text":null}
		{"x":"ERR"} => {"x":null,"x_text":"ERR"}
		{"x":"7"} => {"x":7,"x_text":null}
		{"x":true} => {"x":null,"x_bool":true,"x_text":null}
		{"x":[null,1]} => {"x":null,"x_bool":null,"x_list":[null,1],"x_text":null}
		{"x":{"y":true},"x_text":1} => {"x":null,"x_bool":null,"x_list":null,"x_object":{"y":true},"x_text":1,"x_text_2":null}`,
		"string float64 bool int64[2] object int64"},
	{"a string of digits alone is text", `{}`, `
		{"serial":"007"}`, "string"},
	{"lists keep a fixed size while they can", `{"c":"int8[2][]"}`, `
		{"a":[1,2],"b":[1],"c":[[1],[]]}
		{"a":[3,null],"b":[1,2.5],"c":null}
		{"b":[]} => {"a":null,"b":[],"c":null}
		{"a":[1,"x"],"c":[[1]]} => {"a":null,"a_text":"[1,\"x\"]","b":null,"c":null,"c_text":"[[1]]"}`, "int8[2][] int64[2] float64[] string string"},
	{"long lists have a variable size", `{}`, `
		{"a":[` + strings.Repeat("[1,2],", 32) + `[3,4]]}`, "int64[][2]"},
	{"a list that no type represents is text", `{}`, `
		{"a":[9007199254740993,0.5],"b":[[1],["x"]]} => {"a":"[9007199254740993,0.5]","b":"[[1],[\"x\"]]"}`, "string string"},
	{"timestamps", `{}`, `
		{"t":"2031-05-17T08:30:00.123456789+02:00"} => {"t":"2031-05-17T06:30:00.123456789Z"}
		{"t":"2031-05-17T08:30:00.1234567891Z"} => {"t":null,"t_text":"2031-05-17T08:30:00.1234567891Z"}
		{"t":"2031-05-17 08:30:00"} => {"t":null,"t_text":"2031-05-17 08:30:00"}
		{"t":"0001-01-01T00:00:00Z"} => {"t":null,"t_text":"0001-01-01T00:00:00Z"}
		{"t":"2031-05-17 08:30:00-0130"} => {"t":"2031-05-17T10:00:00Z","t_text":null}`, "timestamp string"},
	{"timestamps follow other text, and a list that mixes them is strings", `{}`, `
		{"l":["2031-05-17 08:30:00Z","b"],"t":""}
		{"t":"2031-05-17 08:30:00Z"} => {"l":null,"t":"2031-05-17T08:30:00Z","t_text":null}`, "string[2] string timestamp"},
	{"declared timestamps", `{"s":"timestamp s","t":"timestamp"}`, `
		{"s":1700000000.0000001} => {"s":"2023-11-14T22:13:20.0000001Z","t":null}
		{"s":1e12,"t":5} => {"s":null,"s_text":"1e12","t":null,"t_text":"5"}`, "timestamp timestamp string string"},
	{"a malformed line appends nothing", `{"a":"int64[]","s":"string","z":"ignore"}`, `
		{"a":[1],"s":"x","z":[{"y":1}]} => {"a":[1],"s":"x"}
		{"s":"lost","a":[7,8 => error: malformed JSON at byte 21: expected ',' or ']'
		{"s":"lost","a":[7,8} => error: malformed JSON at byte 21
		{"s":"lost",a:1} => error: malformed JSON at byte 13: expected a key
		{"s":"lost"}{"s":"too"} => error: text follows the object after byte 12
		{"s":"lost"} x => error: text follows
		[1] => error: not a JSON object
		` + "\ufeff" + `{ "s" : "NaN" , "a" : [ 2 , -3 ] }` + "\r" + ` => {"a":[2,-3],"s":"NaN"}`, "int64[] string ignore"},
	{"values that are invalid JSON", `{}`, `
		{"a":+4.200E+00,"b":[007,.5,5.,],"c":True,"d":---,"e":"C:\data",} => {"a":4.2,"b":[7,0.5,5],"c":true,"d":"---","e":"C:\\data"}
		{"a":,"b":None,"d":4.2 K,"e":"` + "\xb0" + `C"} => {"a":null,"b":null,"c":null,"d":"4.2 K","e":"` + "\ufffd" + `C"}
		{"a":1,"a":2} => {"a":1,"a_2":2,`, "float64 float64[3] bool string string int64"},
	{"numbers that are not finite", `{}`, `
		{"a":[NaN,-Infinity,inf,-nan,1],"b":["NaN",1],"s":"NaN \" inf"} => {"a":["NaN","-Inf","+Inf","NaN",1],"b":["NaN",1],"s":"NaN \" inf"}`,
		"float64[5] float64[2] string"},
	{"limits", `{"many":[{"x":"int8[1000000]"}]}`, `
		{"a":` + strings.Repeat("[", 20) + strings.Repeat("]", 20) + `} => {"a":"[[[[[[[[[[[[[[[[[[[[]]]
		{"a":` + strings.Repeat("[", 2000) + ` => error: malformed JSON at byte 1005: expected at most 1000 levels
		{"` + strings.Repeat("k", 256) + `":1} => error: a key is longer than 255 bytes
		{"many":[{},{},{},{},{},{}]} => error: the nulls of absent values would take`, "object[] string"},
}

func TestScripts(t *testing.T) {
	for _, s := range scripts {
		t.Run(s.name, func(t *testing.T) {
			var lines, expected []string
			for step := range strings.SplitSeq(strings.TrimSpace(s.script), "\n") {
				line, result, hasResult := strings.Cut(strings.TrimLeft(step, "\t"), " => ")
				if !hasResult {
					result = line
				}
				lines, expected = append(lines, line), append(expected, result)
			}
			actual, schema := convertLines(t, s.schema, Options{}, lines)
			for i := range actual {
				if !strings.HasPrefix(actual[i], expected[i]) {
					t.Errorf("%.200s\ngot      %s\nexpected %s", lines[i], actual[i], expected[i])
				}
			}
			if types := fmt.Sprint(schema.children); types != "["+s.expectedTypes+"]" {
				t.Errorf("types %s; expected %s", types, s.expectedTypes)
			}
		})
	}
}

func TestOptions(t *testing.T) {
	options := Options{TimeZone: time.FixedZone("", 3600), SequenceColumn: "n", Encoding: charmap.Windows1252}
	actual, _ := convertLines(t, `{}`, options, []string{`{"t":"2031-05-17 08:30:00.5","u":"` + "\xb0" + `C"}`, `{"n":7}`, `{"u":"` + "\xb5" + `A"}`})
	expected := []string{
		`{"n":0,"t":"2031-05-17T07:30:00.5Z","u":"°C"}`, `error: key "n" is also the name of --sequence-column`, `{"n":1,"t":null,"u":"µA"}`,
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got      %q\nexpected %q", actual, expected)
	}
}

func TestQuotedNumbersAreWarnedOfUnlessDeclared(t *testing.T) {
	_, schema := convertLines(t, `{"b":"string","c":"float64"}`, Options{}, []string{`{"a":"4.2","b":"4.2","c":"4.2","d":"on"}`})
	if actual := schema.ListWarnings(); len(actual) != 1 || !strings.HasPrefix(actual[0], `key "a" has a number in quotes`) {
		t.Errorf("got %q", actual)
	}
}

func TestTimestampFormats(t *testing.T) {
	zone, err := time.LoadLocation("Europe/Stockholm")
	if err != nil {
		t.Fatal(err)
	}
	for expected, texts := range map[string][]string{
		"2031-05-17T08:30:05Z": {
			"2031-05-17T08:30:05Z", "2031-05-17 08:30:05 +0000", "2031-05-17 08:30:05 UTC", "2031-05-17 08:30:05 GMT",
			"2031-05-17 10:30:05 +02:00", "2031-05-17T10:30:05+02", "2031-05-17 10:30:05 +0200 CEST", "2031-05-17 10:30:05 CEST",
			"2031/05/17 10:30:05", "2031.05.17 10:30:05", "20310517T083005Z", "Sat, 17 May 2031 08:30:05 GMT",
			"Sat, 17 May 2031 10:30:05 +0200", "Sat May 17 10:30:05 2031",
		},
		"2031-05-17T08:30:05.25Z": {"2031-05-17 10:30:05,250", "2031/05/17 08:30:05.25 UTC"},
		"2031-05-17T08:30:00Z":    {"2031-05-17 10:30", "2031-05-17T08:30Z"},
		"": {
			"2031-05-17 08:30:05 PST", "05/06/2031 08:30:05", "2031-05-17", "2031-13-17 08:30:05", "2031-05-17 08:30:05 pump on",
			"2031-05-17 08:30:05 GMT+2",
		},
	} {
		for _, text := range texts {
			actual := ""
			if ns, ok := parseTimestamp([]byte(text), zone, 0); ok {
				actual = time.Unix(0, ns).UTC().Format(time.RFC3339Nano)
			}
			if actual != expected {
				t.Errorf("%q: got %q; expected %q", text, actual, expected)
			}
		}
	}
}

func TestRepeatedLocalTimeIsTheOneNearerItsArrival(t *testing.T) {
	for _, c := range []struct{ zone, local, arrival, expected string }{
		{"Europe/Stockholm", "2026-10-25T02:30:00", "00:30:01", "00:30:00"},
		{"Europe/Stockholm", "2026-10-25T02:30:00", "01:30:01", "01:30:00"},
		{"Europe/Stockholm", "2026-10-25T02:59:59", "01:00:01", "00:59:59"}, // read after the change
		{"Europe/Stockholm", "2026-10-25T02:00:00", "00:59:58", "01:00:00"}, // a clock that is ahead
		{"Europe/Stockholm", "2026-10-25T03:00:00", "00:30:00", "02:00:00"}, // not repeated
		{"Europe/Stockholm", "2026-10-25T02:30:00+01:00", "00:30:00", "01:30:00"},
		{"Europe/Stockholm", "2026-03-29T03:30:00", "00:30:00", "01:30:00"},
		{"America/New_York", "2026-11-01T01:30:00", "05:30:01", "05:30:00"},
		{"America/New_York", "2026-11-01T01:30:00", "06:30:01", "06:30:00"},
	} {
		zone, zoneErr := time.LoadLocation(c.zone)
		arrival, err := time.Parse(time.DateTime, c.local[:10]+" "+c.arrival)
		if zoneErr != nil || err != nil {
			t.Fatal(zoneErr, err)
		}
		ns, ok := parseTimestamp([]byte(c.local), zone, arrival.UnixNano())
		if actual := time.Unix(0, ns).UTC().Format(time.TimeOnly); !ok || actual != c.expected {
			t.Errorf("%+v: got %s UTC", c, actual)
		}
	}
}

func TestTooManyKeys(t *testing.T) {
	var line strings.Builder
	for i := range maxColumnCount {
		fmt.Fprintf(&line, `,"k%d":1`, i)
	}
	if actual, _ := convertLines(t, `{}`, Options{}, []string{"{" + line.String()[1:] + "}"}); actual[0] != "error: the schema would have more than 1024 columns" {
		t.Errorf("got %.100s", actual[0])
	}
}

func TestSchemaFiles(t *testing.T) {
	for file, expected := range map[string]string{
		"\ufeff{\r\n\"a\": \" Float32[3]  m/s \"\r\n}\r\n": "",
		"{\"a\": {\n\"b\": \"flaot\"}}":                    `line 2: "/a/b": unknown type "flaot"; expected bool`,
		"{\n\"a\": \"bool\",\n}":                           "line 2: invalid character ','",
		`{"a": "bool", "a": "bool"}`:                       "duplicate",
		`{"a": 1.5}`:                                       `"/a": expected a type`,
		`{"a": "int8[0]"}`:                                 "holds 1 to",
		`{"a": "int8[2000][2000]"}`:                        "holds 1 to",
		`{"a": "timestamp min"}`:                           "unknown unit of time",
		`{"a": [{}, {}]}`:                                  "one type of element",
		`{"a": "bool"`:                                     "unexpected EOF",
		`{} {}`:                                            "text follows",
		``:                                                 "expected a JSON object",
	} {
		schema, err := ParseSchema([]byte(file))
		if expected == "" && (err != nil || schema.children[0].units != "m/s") || expected != "" && !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%q: got %v; expected %q", file, err, expected)
		}
	}
}
