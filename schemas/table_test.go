package schemas_test

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// vector is a record that ESS's Python library made.
type vector struct {
	Schema   string
	Record   []byte
	Expected []string
}

func loadVectors(t testing.TB) (vectors []vector) {
	t.Helper()
	text, err := os.ReadFile("testdata/vectors.json")
	if err == nil {
		err = json.Unmarshal(text, &vectors, json.MatchCaseInsensitiveNames(true))
	}
	if err != nil {
		t.Fatal(err)
	}
	return vectors
}

func flatbufferSchemas() []*schemas.Schema {
	return slices.DeleteFunc(slices.Clone(schemas.All), func(s *schemas.Schema) bool { return s.ID == schemas.ArrowID })
}

// eachSchema runs test on every FlatBuffers schema of the table, with its vectors.
func eachSchema(t *testing.T, test func(*testing.T, *schemas.Schema, []vector)) {
	all := loadVectors(t)
	for _, s := range flatbufferSchemas() {
		t.Run(s.Name, func(t *testing.T) {
			schemaVectors := slices.DeleteFunc(slices.Clone(all), func(v vector) bool { return v.Schema != s.Name })
			if len(schemaVectors) == 0 {
				t.Fatal("no vectors; add some to testdata/make_vectors.py")
			}
			test(t, s, schemaVectors)
		})
	}
}

// describeMessage puts all of a message into lines of text.
func describeMessage(m *schemas.Message) []string {
	lines := []string{fmt.Sprint("times ", m.Times)}
	if m.HasID && m.ID != 0 {
		lines = append(lines, fmt.Sprint("id ", m.ID))
	}
	if m.SharedTime {
		lines = append(lines, "shared time")
	}
	if len(m.Starts) > 0 {
		lines = append(lines, fmt.Sprint("starts ", m.Starts))
	}
	for _, f := range m.Fields {
		lines = append(lines, string(f.Name)+describeField(f))
	}
	for _, f := range m.Attributes {
		lines = append(lines, "@"+string(f.Name)+describeField(f))
	}
	if len(m.Block.Whole) > 0 {
		lines = append(lines, fmt.Sprint("block at ", m.Block.Offset, " of ", m.Block.Whole))
	}
	for _, f := range m.Block.Edges {
		lines = append(lines, "edges"+describeField(f))
	}
	return lines
}

func describeField(f schemas.Field) string {
	var text strings.Builder
	fmt.Fprintf(&text, " %s%v", f.Type, f.Shape)
	for element := range slices.Chunk(f.Data, max(f.ElementSize(), 1)) {
		if f.Type == ndarray.Text {
			fmt.Fprintf(&text, " %q", bytes.TrimRight(element, "\x00"))
		} else {
			fmt.Fprint(&text, " ", ndarray.Load(f.Type, element))
		}
	}
	for i, value := range [][]byte{f.Unit, f.Label, f.Source, bytes.Join(f.Axes, []byte(","))} {
		if len(value) > 0 {
			fmt.Fprintf(&text, " %s=%s", []string{"unit", "label", "source", "axes"}[i], value)
		}
	}
	return text.String()
}

// decodeChecked decodes a record and, if that succeeds, checks the invariants of Message.
func decodeChecked(t *testing.T, s *schemas.Schema, record []byte, m *schemas.Message) error {
	t.Helper()
	_, sourceErr := s.Source(record)
	if err := s.Decode(record, m, schemas.Context{}); err != nil {
		return err
	}
	require := func(ok bool, invariant string) {
		t.Helper()
		if !ok {
			t.Fatalf("%s: violated invariant: %s\nrecord %x", s.Name, invariant, record)
		}
	}
	require(sourceErr == nil, "a record that decodes has a source")
	require(len(m.Times) == 0 || slices.Min(m.Times) >= 0, "no time is negative")
	rows := len(m.Times)
	if s.Layout == schemas.Events {
		require(len(m.Starts) == rows+1 && m.Starts[0] == 0 && slices.IsSorted(m.Starts), "starts rise from 0")
		rows = m.Starts[rows]
	}
	for _, f := range m.Attributes {
		require(f.ElementSize() > 0 && len(f.Data) == f.RowSize(), "an attribute is exactly one row")
	}
	for _, f := range m.Fields {
		require(f.ElementSize() > 0 && len(f.Data) == rows*f.RowSize(), "data is exactly the rows")
		hasColumn := slices.ContainsFunc(s.Columns, func(c schemas.Column) bool {
			return c.Name == string(f.Name) && (c.Type == f.Type || c.Type == ndarray.Unknown)
		})
		require(hasColumn || s.Layout == schemas.DataArray, "a field has a column of its type")
		if s.Layout == schemas.Histogram && f.Type != ndarray.Text {
			require(len(m.Block.Offset) == len(f.Shape) && len(m.Block.Whole) == len(f.Shape), "ranks agree")
			for i, length := range f.Shape {
				require(m.Block.Offset[i]+length <= m.Block.Whole[i], "a block lies within the whole")
			}
		}
	}
	return nil
}

func expectDecoded(t *testing.T, s *schemas.Schema, record []byte, m *schemas.Message, expected []string) {
	t.Helper()
	if err := decodeChecked(t, s, record, m); err != nil {
		t.Errorf("%v; expected %q", err, expected)
	} else if actual := describeMessage(m); !slices.Equal(actual, expected) {
		t.Errorf("got  %q\nexpected %q", actual, expected)
	}
}

func TestVectorsOfThePythonLibrary(t *testing.T) {
	var m schemas.Message // shared, so that anything left over from another schema shows
	eachSchema(t, func(t *testing.T, s *schemas.Schema, vectors []vector) {
		for _, v := range vectors {
			expectDecoded(t, s, v.Record, &m, v.Expected)
			if source, err := s.Source(v.Record); string(source) != "src" {
				t.Errorf("source %q, %v; expected src", source, err)
			}
			if id, _ := schemas.Identify(v.Record); id != s.ID {
				t.Errorf("identified as %q", id)
			}
		}
	})
}

// A truncated record may decode only if the decoder uses none of the removed bytes.
func TestTruncatedRecordsAreRejectedOrComplete(t *testing.T) {
	eachSchema(t, func(t *testing.T, s *schemas.Schema, vectors []vector) {
		var m schemas.Message
		for _, v := range vectors {
			for n := range len(v.Record) {
				if decodeChecked(t, s, v.Record[:n:n], &m) == nil && (n <= 8 || !slices.Equal(describeMessage(&m), v.Expected)) {
					t.Fatalf("%d of %d bytes gave %q", n, len(v.Record), describeMessage(&m))
				}
			}
		}
	})
}

func TestCorruptedRecordsKeepTheInvariants(t *testing.T) {
	eachSchema(t, func(t *testing.T, s *schemas.Schema, vectors []vector) {
		var m schemas.Message
		for _, v := range vectors {
			for i := range v.Record {
				for _, damage := range []byte{0, 1, 0x7f, 0xff} {
					record := slices.Clip(bytes.Clone(v.Record))
					record[i] = damage
					_ = decodeChecked(t, s, record, &m)
				}
			}
		}
	})
}

func TestRecordsOfOtherSchemas(t *testing.T) {
	all := loadVectors(t)
	eachSchema(t, func(t *testing.T, s *schemas.Schema, _ []vector) {
		var m schemas.Message
		for _, v := range all {
			if id, _ := schemas.Identify(v.Record); id != s.ID && decodeChecked(t, s, v.Record, &m) == nil {
				t.Fatalf("took a record of %s", v.Schema)
			}
			_ = decodeChecked(t, s, withIdentifier(v.Record, s.ID), &m)
		}
	})
}

func withIdentifier(record []byte, id schemas.ID) []byte {
	return slices.Clip(slices.Concat(record[:4], id[:], record[8:]))
}

func TestTablesWithoutFields(t *testing.T) {
	acceptedNames := map[*schemas.Schema][]string{
		schemas.AL00:       {"times [0]", "alarm_severity int16[] 0", `alarm_message string[] "NO ALARM MESSAGE"`},
		schemas.EV42:       {"times [0]", "starts [0 0]", "event_time_offset uint32[]"},
		schemas.EV43:       {"times []", "starts [0]", "event_time_offset uint32[]"},
		schemas.EP00:       {"times [0]", "connection_status int16[] 0"},
		schemas.NS10:       {"times []"},
		schemas.F142:       {"times []"},
		schemas.F142Alarms: {"times []"},
	}
	eachSchema(t, func(t *testing.T, s *schemas.Schema, _ []vector) {
		var m schemas.Message
		b := flatbuffers.NewBuilder(0)
		record := finishTable(b, s)
		if expected, ok := acceptedNames[s]; ok {
			expectDecoded(t, s, record, &m, expected)
		} else if err := decodeChecked(t, s, record, &m); err == nil || !strings.Contains(err.Error(), "is required") {
			t.Errorf("got %v; expected a required field named", err)
		}
	})
}

func TestWarmDecodingAllocatesNothing(t *testing.T) {
	eachSchema(t, func(t *testing.T, s *schemas.Schema, vectors []vector) {
		var m schemas.Message
		for _, v := range vectors {
			allocations := testing.AllocsPerRun(10, func() {
				id, _ := schemas.Identify(v.Record)
				_, _ = schemas.ByID(id).Source(v.Record)
				_ = s.Decode(v.Record, &m, schemas.Context{})
			})
			if allocations > 0 {
				t.Errorf("%v allocations for %q", allocations, v.Expected)
			}
		}
	})
}

func TestLookingUpSchemas(t *testing.T) {
	for _, s := range schemas.All {
		for _, name := range append([]string{s.Name}, s.Aliases...) {
			if foundSchema, _ := schemas.ByName(name); foundSchema != s {
				t.Errorf("the name %s leads to another schema", name)
			}
		}
	}
	if _, ok := schemas.ByName("f143"); ok || schemas.ByID(schemas.ID{}) != nil {
		t.Error("found a schema that does not exist")
	}
	if schemas.ByID(schemas.F142Alarms.ID) != schemas.F142 {
		t.Error("f142 is not the main schema of its identifier")
	}
	if _, ok := schemas.Identify(make([]byte, 7)); ok {
		t.Error("identified 7 bytes")
	}
	if id, _ := schemas.Identify([]byte("\xff\xff\xff\xfff144")); id != schemas.ArrowID {
		t.Errorf("an Arrow stream is identified as %q", id)
	}
}

func FuzzDecode(f *testing.F) {
	for _, v := range loadVectors(f) {
		f.Add(v.Record)
	}
	table := flatbufferSchemas()
	f.Fuzz(func(t *testing.T, record []byte) {
		var m schemas.Message
		for _, s := range table {
			if id, _ := schemas.Identify(record); id == s.ID {
				_ = decodeChecked(t, s, slices.Clip(record), &m)
			}
		}
	})
}

func BenchmarkSourceAndDecode(b *testing.B) {
	vectors := loadVectors(b)
	for _, s := range flatbufferSchemas() {
		record := vectors[slices.IndexFunc(vectors, func(v vector) bool { return v.Schema == s.Name })].Record
		b.Run(s.Name, func(b *testing.B) {
			var m schemas.Message
			for b.Loop() {
				_, _ = s.Source(record)
				_ = s.Decode(record, &m, schemas.Context{})
			}
		})
	}
}
