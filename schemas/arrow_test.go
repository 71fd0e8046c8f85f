package schemas_test

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"nxwriter/schemas"
)

const arrowKafkaTime = 99

// arrowCase is a stream that Arrow's own writer makes of rows in JSON.
type arrowCase struct {
	name, timeColumn, arrival string
	fields                    []arrow.Field
	batches                   []string
	expected                  []string // the parts, or the error
}

func column(name string, t arrow.DataType, units ...string) arrow.Field {
	return arrow.Field{Name: name, Type: t, Nullable: true, Metadata: arrow.NewMetadata([]string{"units"}[:len(units)], units)}
}

func variantColumn(name, key string, t arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: t, Nullable: true, Metadata: arrow.MetadataFrom(map[string]string{schemas.ArrowVariantKey: key})}
}

var (
	anInt8, aFloat, aText = arrow.PrimitiveTypes.Int8, arrow.PrimitiveTypes.Float64, arrow.BinaryTypes.String

	arrowCases = []arrowCase{{
		name: "scalars", timeColumn: "t",
		fields: []arrow.Field{
			column("t", arrow.FixedWidthTypes.Timestamp_us), column("T", aFloat, "K"), column("none", arrow.Null),
			column("pid", arrow.StructOf(column("on", arrow.FixedWidthTypes.Boolean), column("a/b", aText))),
			column("since", arrow.FixedWidthTypes.Timestamp_s),
		},
		batches: []string{`[{"t":1,"T":1.5,"pid":{"on":true,"a/b":"x"}}, {"t":2,"T":2,"since":3}, {"t":3,"T":3,"pid":{"on":false,"a/b":"long"}}]`},
		expected: []string{
			"T [1000 2000 3000] float64[] 1.5 2 3 unit=K", "pid.on [1000 3000] uint8[] 1 0",
			`pid.a%2Fb [1000 3000] string[] "x" "long"`, "since [2000] int64[] 3000000000 unit=ns",
		},
	}, {
		name: "lists", arrival: "1@5,2@6",
		fields: []arrow.Field{
			column("fixed", arrow.FixedSizeListOf(2, anInt8)), column("v", arrow.LargeListOf(anInt8)),
			column("ragged", arrow.ListOf(arrow.ListOf(aFloat))), column("peaks", arrow.ListOf(arrow.StructOf(column("s", aText)))),
		},
		batches: []string{`[{"fixed":[1,2],"v":[1,2],"ragged":[[1,null],[3]]}, {"fixed":[3,4],"v":[3,4],"peaks":[{"s":"ab"},null]}]`, `[{"v":[]}, {"v":[5]}]`},
		expected: []string{
			"fixed [5 6] int8[2] 1 2 3 4", "v [5 6] int8[2] 1 2 3 4", "ragged [5] float64[2 2] 1 NaN 3 NaN",
			`peaks.s [6] string[2] "ab" ""`, "v [6] int8[0]", "v [99] int8[1] 5",
		},
	}, {
		name: "dictionary and seconds", timeColumn: "t",
		fields:   []arrow.Field{column("t", aFloat), column("state", &arrow.DictionaryType{IndexType: anInt8, ValueType: arrow.BinaryTypes.String})},
		batches:  []string{`[{"t":1700000000.25,"state":"on"}, {"t":2}, {"state":"off"}]`},
		expected: []string{`state [1700000000250000000 99] string[] "on" "off"`},
	}, {
		name: "integers with units", timeColumn: "t", fields: []arrow.Field{column("t", anInt8, "ms"), column("a", anInt8)},
		batches: []string{`[{"t":2,"a":1}]`}, expected: []string{"a [2000000] int8[] 1"},
	}, {
		name: "integers without units", timeColumn: "t", arrival: "4@1700000009000000000",
		fields:  []arrow.Field{column("t", arrow.PrimitiveTypes.Int64), column("a", anInt8)},
		batches: []string{`[{"t":1700000001,"a":1}, {"t":1700000002000,"a":2}, {"t":"1700000003000000001","a":3}, {"t":5000000000,"a":4}]`},
		expected: []string{
			"t [1700000009000000000] int64[] 5000000000",
			"a [1700000001000000000 1700000002000000000 1700000003000000001 1700000009000000000] int8[] 1 2 3 4", "warning",
		},
	}, {
		name: "a replayed timestamp, an unset clock and text", timeColumn: "t", arrival: "3@1700000009000000000",
		fields: []arrow.Field{
			variantColumn("t", "t", arrow.FixedWidthTypes.Timestamp_s), variantColumn("t_text", "t", aText), column("a", anInt8),
		},
		batches: []string{`[{"t":1500000000,"a":1}, {"t":946684812,"a":2}, {"t_text":"no fix","a":3}]`},
		expected: []string{
			"t [1700000009000000000] int64[] 946684812000000000 unit=ns", `t [1700000009000000000] string[] "no fix"`,
			"a [1500000000000000000 1700000009000000000 1700000009000000000] int8[] 1 2 3", "warning",
		},
	}, {
		name: "variants are one log in the order of the rows, except inside a list",
		fields: []arrow.Field{
			variantColumn("a_text", "a", aText), variantColumn("a", "a", anInt8),
			column("p", arrow.ListOf(arrow.StructOf(variantColumn("x", "x", aFloat), variantColumn("x_text", "x", aText)))),
		},
		batches: []string{`[{"a":1}, {"a_text":"ERR"}, {"a":2}, {"a":3,"p":[{"x":1},{"x_text":"?"}]}]`},
		expected: []string{
			"a [99] int8[] 1", `a [99] string[] "ERR"`, "a [99 99] int8[] 2 3", "p.x [99] float64[2] 1 NaN", `p.x_text [99] string[2] "" "?"`,
		},
	}, {
		name: "time before 1970", timeColumn: "t", fields: []arrow.Field{column("t", anInt8), column("a", anInt8)},
		batches: []string{`[{"t":-1,"a":1}, {"t":7,"a":2}]`}, expected: []string{"t [99] int8[] -1", "a [99 7] int8[] 1 2", "warning"},
	}, {
		name: "gaps among integers", fields: []arrow.Field{column("a", arrow.ListOf(anInt8)), column("b", arrow.ListOf(arrow.PrimitiveTypes.Int64))},
		batches:  []string{`[{"a":[127]}, {"a":[127,null], "b":["9007199254740993",null]}]`},
		expected: []string{"a [99] int8[1] 127", "a [99] float64[2] 127 NaN", "b [99] int64[2] 9007199254740993 9223372036854775807"},
	}, {
		name: "lists of no type", fields: []arrow.Field{column("a", arrow.ListOf(arrow.Null))},
		batches: []string{`[{"a":[]}, {}, {"a":[null]}]`}, expected: []string{"a [99] float64[0]", "a [99] float64[1] NaN"},
	}, {
		name: "no time column", timeColumn: "t", fields: []arrow.Field{column("a", anInt8)},
		batches: []string{`[{"a":1}]`}, expected: []string{"a [99] int8[] 1", "warning"},
	}, {
		name: "names that collide", fields: []arrow.Field{column("a.b", anInt8), column("a", arrow.StructOf(column("b", anInt8)))},
		batches: []string{`[{"a.b":1,"a":{"b":2}}]`}, expected: []string{"a.b [99] int8[] 1", "a.b_2 [99] int8[] 2"},
	}}
)

func (c arrowCase) record(t testing.TB, options ...ipc.Option) []byte {
	t.Helper()
	schema := arrow.NewSchema(c.fields, new(arrow.NewMetadata([]string{"source", "arrival"}, []string{"src", c.arrival})))
	var stream bytes.Buffer
	w := ipc.NewWriter(&stream, append(options, ipc.WithSchema(schema))...)
	for _, rows := range c.batches {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows))
		if err == nil {
			err = w.Write(batch)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return stream.Bytes()
}

// decodeArrow also checks the invariants of each Part.
func decodeArrow(t testing.TB, record []byte, timeColumn string) (m schemas.Message, err error) {
	t.Helper()
	_, sourceErr := schemas.Arrow.Source(record)
	if err := schemas.Arrow.Decode(record, &m, schemas.Context{KafkaTime: arrowKafkaTime, TimeColumn: timeColumn}); err != nil {
		return m, err
	}
	for _, p := range m.Parts {
		f := p.Fields[0]
		if sourceErr != nil || slices.Min(p.Times) < 0 || f.ElementSize() == 0 || len(f.Data) != len(p.Times)*f.RowSize() ||
			!p.SharedTime || p.Name == "" || strings.ContainsAny(p.Name, "/\x00") {
			t.Fatalf("broken promise in part %q\nrecord %x", p.Name, record)
		}
	}
	return m, nil
}

func describeArrow(m schemas.Message, err error) (lines []string) {
	if err != nil {
		return []string{err.Error()}
	}
	for _, p := range m.Parts {
		lines = append(lines, fmt.Sprint(p.Name, " ", p.Times, describeField(p.Fields[0])))
	}
	if m.Warning != "" {
		lines = append(lines, "warning")
	}
	return lines
}

func TestArrowStreams(t *testing.T) {
	for _, c := range arrowCases {
		for _, options := range [][]ipc.Option{nil, {ipc.WithLZ4()}, {ipc.WithZstd()}} {
			if actual := describeArrow(decodeArrow(t, c.record(t, options...), c.timeColumn)); !slices.Equal(actual, c.expected) {
				t.Errorf("%s:\ngot  %q\nexpected %q", c.name, actual, c.expected)
			}
		}
	}
}

func TestArrowSourceAllocatesNothing(t *testing.T) {
	record := arrowCases[0].record(t)
	var source []byte
	allocations := testing.AllocsPerRun(10, func() {
		id, _ := schemas.Identify(record)
		source, _ = schemas.ByID(id).Source(record)
	})
	if string(source) != "src" || allocations > 0 {
		t.Errorf("source %q, with %v allocations", source, allocations)
	}
}

func TestTruncatedAndCorruptedArrowStreams(t *testing.T) {
	for _, c := range arrowCases[:3] {
		fullRecord := c.record(t)
		if _, err := decodeArrow(t, slices.Concat(fullRecord, fullRecord), c.timeColumn); err == nil {
			t.Errorf("%s: took two streams as one", c.name)
		}
		for i := range fullRecord {
			if _, err := decodeArrow(t, fullRecord[:i:i], c.timeColumn); err == nil {
				t.Fatalf("%s: took %d of %d bytes", c.name, i, len(fullRecord))
			}
			for _, damage := range []byte{0, 1, 0x7f, 0xff} {
				record := slices.Clip(bytes.Clone(fullRecord))
				record[i] = damage
				_, _ = decodeArrow(t, record, c.timeColumn)
			}
		}
	}
}

func TestArrowPaddingIsBounded(t *testing.T) {
	long := strings.Repeat("x", 50_000)
	for expected, c := range map[string]arrowCase{
		"": {fields: []arrow.Field{column("s", aText)}, batches: []string{`[{"s":"` + long + `"}` + strings.Repeat(`,{"s":"y"}`, 5000) + "]"}},
		`column "s": the Arrow stream expands to more than the limit for a record of its size`: {
			fields: []arrow.Field{column("s", arrow.ListOf(aText))}, batches: []string{`[{"s":["` + long + `"` + strings.Repeat(`,""`, 5000) + "]}]"},
		},
	} {
		record := c.record(t)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := decodeArrow(t, record, "")
		runtime.ReadMemStats(&after)
		if spent := after.TotalAlloc - before.TotalAlloc; spent > 4<<20 || (err == nil) != (expected == "") || err != nil && err.Error() != expected {
			t.Errorf("allocated %d bytes, with error %v; expected %q", spent, err, expected)
		}
	}
}

func FuzzArrow(f *testing.F) {
	for _, c := range arrowCases {
		f.Add(c.record(f), c.timeColumn)
	}
	f.Add(arrowCases[0].record(f, ipc.WithZstd()), "")
	f.Add(arrowCases[1].record(f, ipc.WithLZ4()), "")
	f.Fuzz(func(t *testing.T, record []byte, timeColumn string) { _, _ = decodeArrow(t, record, timeColumn) })
}
