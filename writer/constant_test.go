package writer

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

const second = 1_000_000_000

// encodeHistogram is a histogram whose every count is its time in seconds.
func encodeHistogram(seconds int64, unit string, edges ...float64) []byte {
	bins := len(edges) - 1
	return new(encode.Builder).HS01("x", encode.Histogram{
		Time: seconds * second, Axes: []encode.Axis{{Bins: bins, Unit: unit, Edges: encode.Array(edges)}},
		Data: encode.Array(slices.Repeat([]int64{seconds}, bins)),
	})
}

func newVariable(name, unit, axes string, values ...float64) encode.Variable {
	v := encode.Variable{Name: name, Unit: unit, Axes: strings.Fields(axes)}
	v.Value = encode.Array(values, append(slices.Repeat([]int{1}, len(v.Axes)-1), len(values))...)
	return v
}

func encodeDataArray(seconds int64, variables ...encode.Variable) []byte {
	return new(encode.Builder).DA00("x", seconds*second, variables...)
}

func encodeWithEdges(seconds int64, unit string, edges ...float64) []byte {
	return encodeDataArray(seconds, newVariable("signal", "", "x", 1), newVariable("x", unit, "x", edges...))
}

// resume saves a checkpoint, suspends the file and reopens it.
func (s *singleStream) resume(module, config string) {
	s.check(s.file.SaveCheckpoint(nil))
	s.check(s.file.Suspend())
	handle, err := os.OpenFile(s.file.handle.Name(), os.O_RDWR, 0)
	s.check(err)
	const document = `{"children":[{"type":"group","name":"x","children":[{"module":%q,"config":{%s"topic":"t","source":"x"}}]}]}`
	file, _, err := Reopen(handle, structure.Parse(fmt.Appendf(nil, document, module, config)), s.file.options)
	s.check(err)
	s.StreamWriter = file.Streams()[0]
}

// formatNumbers is empty if the closed file lacks the dataset.
func (s *singleStream) formatNumbers(name string) string {
	var texts []string
	for a := s.readDataset(name); a.Type != ndarray.Unknown && len(texts) < a.Len(); {
		texts = append(texts, a.At(len(texts)).String())
	}
	return strings.Join(texts, " ")
}

func TestChangedDescriptionsAreKeptAndWarnedOf(t *testing.T) {
	type records = [][]byte
	type datasets = map[string]string
	const listed = `"variables":[{"name":"signal"}],`
	half := func(offset int, edges ...float64) []byte {
		axes := []encode.Axis{{Bins: 2, Edges: encode.Array(edges)}}
		return new(encode.Builder).HS01("x", encode.Histogram{Time: second, Axes: axes, Offset: []int{offset}, Data: encode.Array([]int64{7})})
	}
	for name, test := range map[string]struct {
		module, config string
		sent           records
		expected       datasets
		warnings       []string // a part of each
	}{
		"unchanged edges": {
			"hs01", "", records{encodeHistogram(1, "us", 0, 1), encodeHistogram(2, "us", 0, 1), encodeHistogram(3, "", 0, 1)},
			datasets{"edges_1": "0 1", "edges_1_version": ""}, nil,
		},
		"edges, out of order and past the stop": {
			"hs01", "", records{encodeHistogram(1, "us", 0, 1), encodeHistogram(3, "us", 0, 10), encodeHistogram(2, "us", 0, 1), encodeHistogram(99, "us", 0, 5)},
			datasets{"data": "3", "edges_1": "0 10", "edges_1_version": "0 0 1", "edges_1_versions/version_0": "0 1"},
			[]string{"/x/edges_1: began as [0 1] us, but [0 10] us came at 1970-01-01T00:00:03.000Z"},
		},
		"fewer bins": {
			"hs01", "", records{encodeHistogram(1, "", 0, 1, 2), encodeHistogram(2, "", 0, 2)},
			datasets{"data": "2", "edges_1": "0 2"}, []string{"began as", "padded"},
		},
		"equal counts on other edges are no repeat": {
			"hs01", "", records{encodeHistogram(1, "", 0, 1), encodeHistogram(1, "", 0, 2), encodeHistogram(1, "", 0, 2)},
			datasets{"edges_1_version": "0 1"}, []string{"began as"},
		},
		"blocks on other edges are another histogram": {
			"hs01", "", records{half(0, 0, 1, 2), half(1, 0, 2, 4), half(1, 0, 1, 2)},
			datasets{"histograms": "7 7 0 7", "edges_1_version": "0 1", "edges_1": "0 1 2"}, []string{"began as"},
		},
		"declared edges, rounded": {
			"hs01", `"edge_type":"float","shape":[{"size":1,"unit":"us","dataset_name":"t","edges":[0,0.1]}],`,
			records{encodeHistogram(1, "us", 0, 0.1)}, datasets{"t_version": ""}, nil,
		},
		"declared edges that differ": {
			"hs01", `"shape":[{"size":1,"unit":"ms","dataset_name":"t","edges":[0,100]}],`, records{encodeHistogram(1, "us", 0, 1)},
			datasets{"t": "0 1", "t_version": "1", "t_versions/version_0": "0 100"},
			[]string{`/x/t: has the units "ms", but "us" came at 1970-01-01T00:00:01.000Z`, "began as [0 100] ms, but [0 1] us"},
		},
		"only a size, unchanged": {"hs01", `"shape":[{"size":1}],`, records{encodeHistogram(1, "", 0, 1), encodeHistogram(2, "", 0, 1)}, datasets{"edges_1": ""}, nil},
		"only a size": {
			"hs01", `"shape":[{"size":1}],`, records{encodeHistogram(1, "", 0, 1), encodeHistogram(2, "", 0, 2)},
			datasets{"edges_1": "0 2", "edges_1_versions/version_0": "0 1"}, []string{"began as"},
		},
		"a constant": {
			"da00", listed + `"constants":[{"name":"x"}],`,
			records{encodeWithEdges(1, "us", 0, 1), encodeWithEdges(2, "us", 0, 2), encodeDataArray(3, newVariable("signal", "", "x", 1)), encodeWithEdges(4, "ms", 0, 1)},
			datasets{"x": "0 1", "x_version": "0 1 1 2", "x_versions/version_1": "0 2"}, []string{"began as", `"us", but "ms"`},
		},
		"a constant with data": {
			"da00", listed + `"constants":[{"name":"x","data":[0,1]}],`, records{encodeWithEdges(1, "us", 0, 1), encodeWithEdges(2, "us", 0, 2)},
			datasets{"x": "0 1", "x_version": "0 1"}, []string{"began as"},
		},
		"a constant with data in another unit": {
			"da00", listed + `"constants":[{"name":"x","data":[0,1],"unit":"mm"}],`,
			records{encodeWithEdges(1, "m", 0, 1), encodeWithEdges(2, "m", 0, 1), encodeWithEdges(3, "mm", 0, 1)},
			datasets{"x_version": "1 1 0"}, []string{`"mm", but "m"`, "began as [0 1] mm, but [0 1] m"},
		},
		"a constant that never comes": {
			"da00", listed + `"constants":[{"name":"x"},{"name":"y","data":[0]}],`, records{encodeDataArray(1, newVariable("signal", "", "x", 1))},
			datasets{"x": ""}, []string{"/x/x: is missing"},
		},
		"a variable's unit": {
			"da00", "", records{encodeWithEdges(1, "us", 0, 1), encodeWithEdges(2, "ms", 0, 1), encodeWithEdges(3, "us", 0, 1), encodeWithEdges(4, "ms", 0, 1)},
			nil, []string{`/x/x: has the units "us", but "ms" came at 1970-01-01T00:00:02.000Z`},
		},
		"a variable's axes": {
			"da00", "", records{encodeDataArray(1, newVariable("v", "", "x y", 1)), encodeDataArray(2, newVariable("v", "", "y x", 1))},
			nil, []string{`/x/v: has the axes "time:x:y", but "time:y:x" came`},
		},
		"a declared unit": {
			"da00", `"variables":[{"name":"v","unit":"ms"}],`, records{encodeDataArray(1, newVariable("v", "us", "x", 1))}, nil, []string{`"ms", but "us"`},
		},
	} {
		for _, resumes := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", resumed ", resumes), func(t *testing.T) {
				s := newSingleStream(t, test.module, test.config)
				for _, record := range test.sent {
					if s.check(s.writeRecord(record)); resumes {
						s.resume(test.module, test.config)
					}
				}
				s.closeAt(9 * second)
				for dataset, expected := range test.expected {
					if actual := s.formatNumbers(dataset); actual != expected {
						t.Errorf("%s is [%s]; expected [%s]", dataset, actual, expected)
					}
				}
				if actual := s.file.Warnings(); !slices.EqualFunc(actual, test.warnings, strings.Contains) {
					t.Errorf("actual the warnings %q; expected %q", actual, test.warnings)
				}
			})
		}
	}
}

func TestRowsInheritConstantsFromBeforeTheStart(t *testing.T) {
	const start, open, declared = 5 * second, `{"name":"x"}`, `{"name":"x","data":[0]}`
	type records = [][]byte
	with := func(seconds int64, x float64) []byte { return encodeWithEdges(seconds, "", x) }
	bare := func(seconds int64) []byte { return encodeDataArray(seconds, newVariable("signal", "", "x", 1)) }
	for name, test := range map[string]struct {
		constant          string
		sent              records
		x, versions, next string // next is version 1
	}{
		"the newest that has it":     {open, records{with(1, 1), with(3, 3), with(2, 2), bare(4), bare(5)}, "3", "", ""},
		"the structure is stale":     {declared, records{with(4, 4), bare(5), bare(6), with(7, 0)}, "0", "1 1 0", "4"},
		"the structure is right":     {declared, records{with(3, 3), with(4, 0), bare(5)}, "0", "", ""},
		"the first row has its own":  {open, records{with(3, 3), with(5, 5), with(4, 4), bare(6)}, "5", "", ""},
		"it comes last":              {declared, records{bare(5), bare(6), with(4, 4)}, "0", "1 1", "4"},
		"it comes after a row's own": {declared, records{bare(5), with(6, 0), with(4, 4), bare(7), with(8, 4)}, "0", "1 0 0 1", "4"},
		"no rows":                    {open, records{with(4, 4)}, "4", "", ""},
	} {
		for _, resumes := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", resumed ", resumes), func(t *testing.T) {
				config := `"variables":[{"name":"signal"}],"constants":[` + test.constant + `],`
				s := newSingleStream(t, "da00", config)
				for _, record := range test.sent {
					var m schemas.Message
					if s.check(s.spec.Schema.Decode(record, &m, schemas.Context{})); m.Times[0] < start {
						s.HoldConstants(&m, m.Times[0], true)
					} else {
						s.check(s.Write(&m, 0, 1))
					}
					if resumes {
						s.resume("da00", config)
					}
				}
				s.closeAt(9 * second)
				actual := []string{s.formatNumbers("x"), s.formatNumbers("x_version"), s.formatNumbers("x_versions/version_1")}
				if !slices.Equal(actual, []string{test.x, test.versions, test.next}) || (len(s.file.Warnings()) > 0) != (test.next != "") {
					t.Errorf("actual %q and the warnings %q", actual, s.file.Warnings())
				}
			})
		}
	}
}

func TestOnlyRoundingDifferencesAreEqual(t *testing.T) {
	var linear []float64
	var computed []float32
	for i := range 2001 {
		linear, computed = append(linear, float64(i-300)/1000), append(computed, float32(float32(i)*0.001)-0.3)
	}
	for name, test := range map[string]struct {
		declaredValues, sent ndarray.Array
		expected             bool
	}{
		"linear, through zero":    {encode.Array(linear), encode.Array(computed), true},
		"a grid, through zero":    {encode.Array([]float64{-1, -1, 0, 0, 0, 1}), encode.Array([]float64{-1, -1, 1e-16, 1e-16, 1e-16, 1}), true},
		"logarithmic, rounded":    {encode.Array([]float32{0.001, 1, 1e6}), encode.Array([]float64{0.001, 1, 1e6}), true},
		"logarithmic, the first":  {encode.Array([]float32{0.001, 1, 1e6}), encode.Array([]float64{0.00101, 1, 1e6}), false},
		"logarithmic, the middle": {encode.Array([]float32{0.001, 1, 1e6}), encode.Array([]float64{0.001, 1.2, 1e6}), false},
	} {
		if actual := equalsWithinRounding(test.declaredValues, test.sent); actual != test.expected {
			t.Errorf("%s: actual %v", name, actual)
		}
	}
}

func TestEveryVersionOfAConstantIsKept(t *testing.T) {
	const count, config = maxDigestCount + 50, `"variables":[{"name":"signal"}],"constants":[{"name":"x"}],`
	s := newSingleStream(t, "da00", config)
	for i := range int64(count + 1) {
		s.check(s.writeRecord(encodeWithEdges(i+1, "", 0, float64(1+i%count))))
	}
	s.resume("da00", config)
	s.check(s.writeRecord(encodeWithEdges(count+2, "", 0, 2))) // its digest has been evicted
	s.closeAt(9999 * second)
	versions := strings.Fields(s.formatNumbers("x_version"))
	for row, version := range versions {
		if actual, expected := s.formatNumbers("x_versions/version_"+version), fmt.Sprint(0, 1+row%count); actual != expected {
			t.Fatalf("row %d has version %s, [%s]; expected [%s]", row, version, actual, expected)
		}
	}
	if len(versions) != count+2 || len(s.file.Warnings()) != 1 {
		t.Errorf("%d rows, and the warnings %q", len(versions), s.file.Warnings())
	}
}

func TestHistogramsInheritEdgesFromBeforeTheStart(t *testing.T) {
	s := newSingleStream(t, "hs01", `"shape":[{"size":1,"dataset_name":"t","edges":[0,1]}],`)
	s.HoldConstants(s.decode(encodeHistogram(1, "", 0, 5)), second, true)
	s.check(s.writeRecord(new(encode.Builder).HS01("x", encode.Histogram{Time: 5 * second, Axes: []encode.Axis{{Bins: 1}}, Data: encode.Array([]int64{7})})))
	s.closeAt(9 * second)
	if actual := []string{s.formatNumbers("t"), s.formatNumbers("t_version")}; !slices.Equal(actual, []string{"0 5", "1"}) {
		t.Errorf("the edges and their version are %q", actual)
	}
}

func TestUnchangedDescriptionsAllocateNothing(t *testing.T) {
	for module, record := range map[string]func(int64, string, ...float64) []byte{"hs01": encodeHistogram, "da00": encodeWithEdges} {
		s := newSingleStream(t, module, `"constants":[{"name":"x"}],`)
		s.check(s.writeRecord(record(1, "us", 0, 1)))
		var m schemas.Message
		s.check(s.spec.Schema.Decode(record(2, "ms", 0, 2), &m, schemas.Context{}))
		s.check(s.Write(&m, 0, 1))
		step := func() { s.HoldConstants(&m, 1, true); m.Times[0]++; _ = s.Write(&m, 0, 1) }
		if n := testing.AllocsPerRun(100, step); n > 0 {
			t.Errorf("%s: %v allocations for each message", module, n)
		}
		s.check(s.file.Suspend())
	}
}

func TestMessagesGiveTheAxesThatTheStructureLeavesOpen(t *testing.T) {
	for config, expected := range map[string]string{
		`"variables":[{"name":"a"},{"name":"b"}],`:                                             "time x",
		`"variables":[{"name":"a"},{"name":"b"}],"attributes":[{"name":"signal","data":"b"}],`: "time y",
		`"variables":[{"name":"silent"}],`:                                                     "time",
	} {
		s := newSingleStream(t, "da00", config)
		s.check(s.writeRecord(encodeDataArray(1, newVariable("a", "", "x", 1, 2), newVariable("b", "", "y", 1, 2))))
		if s.check(s.file.Flush()); expected == "time" {
			s.check(s.file.Finish(Window{1, second}))
		}
		if actual := strings.Join(textsOf(s.file.readAttributes("/x"), "axes"), " "); actual != expected {
			t.Errorf("%s: actual the axes %q; expected %q", config, actual, expected)
		}
		s.check(s.file.Suspend())
	}
}
