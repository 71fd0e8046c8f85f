package runfile

import (
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/encode"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fileBuilder writes a file for one test.
type fileBuilder struct {
	t    *testing.T
	path string
	file *hdf5.File
}

func newFileBuilder(t *testing.T) fileBuilder {
	path := filepath.Join(t.TempDir(), "run.nxs")
	file, err := hdf5.Create(path)
	requireNoError(t, err)
	return fileBuilder{t, path, file}
}

// addLog takes the attributes of the time as alternating names and values.
func (b fileBuilder) addLog(name string, times, values ndarray.Array, attributes ...string) hdf5.Object {
	group, err := b.file.CreateGroup(name, false)
	requireNoError(b.t, err)
	requireNoError(b.t, group.SetAttributes(ndarray.Attribute{Name: "NX_class", Value: ndarray.String("NXlog")}))
	_, err = group.CreateValue("value", values)
	requireNoError(b.t, err)
	time, err := group.CreateValue("time", times)
	requireNoError(b.t, err)
	for pair := range slices.Chunk(attributes, 2) {
		requireNoError(b.t, time.SetAttributes(ndarray.Attribute{Name: pair[0], Value: ndarray.String(pair[1])}))
	}
	return group
}

func (b fileBuilder) setAttribute(path, attribute string, value ndarray.Array) {
	object, err := b.file.Open(path)
	requireNoError(b.t, err)
	requireNoError(b.t, object.SetAttributes(ndarray.Attribute{Name: attribute, Value: value}))
}

func (b fileBuilder) closeAndRead() *Run {
	requireNoError(b.t, b.file.Close())
	run, err := Read(b.path, regexp.MustCompile(""))
	requireNoError(b.t, err)
	return run
}

func newArray[T encode.Element](values ...T) ndarray.Array { return encode.Array(values) }

// All are the same log. A time that is 1 ns off would make intervals overlap that only touch.
func TestEquivalentEncodingsGiveTheSameLog(t *testing.T) {
	const noon = 1_772_366_400_000_000_000 // on 2026-03-01
	b, values := newFileBuilder(t), newArray(1.0, 4, 2, 9)
	b.addLog("a", newArray[uint64](noon, noon+1.5e9, noon+3e9, noon+60e9), values, "units", "ns")
	b.addLog("epoch seconds", newArray(noon/1e9, noon/1e9+1.5, noon/1e9+3, noon/1e9+60), values, "units", "s")
	b.addLog("zone", newArray[float32](0, 1.5, 3, 60), values, "units", "Seconds", "start", "2026-03-01T13:00:00+0100")
	b.addLog("offset", newArray[int32](-500, 1000, 2500, 59_500), values, "units", "ms", "offset", "2026-03-01 12:00:00.5")
	b.addLog("minutes", newArray(0, 0.025, 0.05, 1), values, "units", "min", "start", "2026-03-01T12:00:00Z")
	b.addLog("no seconds", newArray(0, 1.5, 3, 60), values, "units", "s", "start", "2026-03-01T12:00Z")
	b.addLog("scaled", newArray(0, 3.0, 6, 120), values, "units", "s", "start", "2026-03-01T13:00+01:00", "scaling_factor", "0.5")
	b.addLog("shifted", newArray(-5, -2.0, 1, 115), values, "units", "s", "start", "2026-03-01T12:00", "scaling_factor", "0.5", "offset", "5")
	b.addLog("shifted far", newArray[int64](-1, 1.5e9-1, 3e9-1, 60e9-1), values, "units", "ns")
	b.setAttribute("/shifted far/time", "offset", encode.Scalar[int64](noon+1))
	b.addLog("inverted", newArray(0, 1.5, 3, 60), newArray(-1.0, -4, -2, -9), "units", "s", "start", "2026-03-01T12:00:00Z")
	b.setAttribute("/inverted/value", "scaling_factor", encode.Scalar(-0.1))
	unsortedTimes := newArray[int64](noon+60e9, noon, noon+3e9, noon+1.5e9, noon+3e9, noon+5e9, math.MaxInt64)
	b.addLog("unsorted", unsortedTimes, newArray(9, 1, 77, 4, 2, math.NaN(), 5), "units", "ns")
	const large = 1<<63 + 1
	b.addLog("counter", newArray[uint64](noon, noon+1.5e9, noon+3e9, noon+60e9, noon+70e9), encode.Array([]uint64{large + 1, large + 4, large + 2, large + 9}, 4, 1))

	run := b.closeAndRead()
	if len(run.Names) != 12 {
		t.Fatalf("read %q, with warnings %q", run.Names, run.Warnings)
	}
	for i, name := range run.Names {
		if r := computePlainCorrelation(t, run, 0, i); !(math.Abs(r-1) < 1e-12) {
			t.Errorf("%s: correlation %v, expected 1", name, r)
		}
	}
	requireWarnings(t, run, "/counter: has 5 times and 4 values", "/counter: its time has no units", "/unsorted: skipped 2 of 7", "samples replaced by a later row with the same time: 1")
}

func computePlainCorrelation(t *testing.T, run *Run, first, second int) float64 {
	t.Helper()
	k, _, err := run.ComputePlainCorrelations(kernel.Request{With: kernel.AllStreams})
	requireNoError(t, err)
	return k.Correlation(first, second)
}

func requireWarnings(t *testing.T, run *Run, prefixes ...string) {
	t.Helper()
	if !slices.EqualFunc(run.Warnings, prefixes, strings.HasPrefix) {
		t.Errorf("warnings %q, expected %q", run.Warnings, prefixes)
	}
}

func TestUnusableLogsAreExcluded(t *testing.T) {
	b, times := newFileBuilder(t), newArray(1.0, 2)
	b.addLog("array", times, encode.Array([]float64{1, 2, 3, 4}, 2, 2), "units", "s")
	b.addLog("text", times, ndarray.Array{Type: ndarray.Text, Shape: []int{2}, Text: []string{"on", "off"}}, "units", "s")
	b.addLog("date", times, times, "units", "s", "start", "03/01/26")
	b.addLog("units", times, times, "units", "pulses")
	b.addLog("empty", newArray[float64](), newArray[float64]())
	b.addLog("number", times, times, "units", "s")
	b.setAttribute("/number/time", "start", encode.Scalar(1.5))
	b.addLog("offset", times, times, "units", "s", "start", "2026-03-01", "offset", "soon")
	b.addLog("scale", times, times, "units", "s", "scaling_factor", "tenth")
	b.addLog("scales", times, times, "units", "s")
	b.setAttribute("/scales/time", "scaling_factor", times)
	run := b.closeAndRead()
	if !slices.Equal(run.Names, []string{"/empty"}) || !math.IsNaN(computePlainCorrelation(t, run, 0, 0)) {
		t.Errorf("read %q", run.Names)
	}
	requireWarnings(t, run, `/date: excluded: attribute time@start is "03/01/26"`, `/number: excluded: attribute time@start is "1.5"`,
		`/offset: excluded: attribute time@offset is "soon"`, `/scale: excluded: attribute time@scaling_factor is "tenth"`,
		`/scales: excluded: attribute time@scaling_factor is "(2 values)"`,
		`/units: excluded: attribute time@units is "pulses"`, "logs excluded because they are not scalar: 2, such as /array, /text")
}

func TestClocksThatAreYearsApartAreReported(t *testing.T) {
	b, times := newFileBuilder(t), newArray(1.0, 2)
	b.addLog("dated", times, times, "units", "s", "start", "2026-03-01T12:00:00Z")
	b.addLog("undated", times, times, "units", "s")
	requireWarnings(t, b.closeAndRead(), "/undated ends in 1970 and /dated in 2026")
}

func TestLinkedLogIsReadOnceAndFoundByEachPath(t *testing.T) {
	b, times := newFileBuilder(t), newArray(1.0, 2)
	original := b.addLog("motor", times, times, "units", "s")
	requireNoError(t, original.SetAttributes(ndarray.Attribute{Name: "target", Value: ndarray.String("/motor")}))
	requireNoError(t, b.file.Link("alias", original))
	requireNoError(t, original.Link("loop", original))
	b.addLog("motor/speed", times, times, "units", "s")
	b.addLog("speed", times, times, "units", "s")
	run := b.closeAndRead()
	if len(run.Names) != 3 || !slices.Contains(run.Names, "/motor") {
		t.Fatalf("read %q", run.Names)
	}
	for name, expected := range map[string]string{"alias": "/motor", "/motor/": "/motor", "loop": "/motor", "speed": "/speed", "motor/speed": "/motor/speed"} {
		if stream, err := run.FindLog(name); err != nil || run.Names[stream] != expected {
			t.Errorf("%s: found %s, %v; expected %s", name, run.Names[stream], err, expected)
		}
	}
	if _, err := run.FindLog("moto"); err == nil {
		t.Error("found a log by part of a name")
	}
}
