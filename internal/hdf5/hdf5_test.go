package hdf5

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nxwriter/internal/ndarray"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestValuesRoundTrip(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f.h5")
	values := map[string]ndarray.Array{
		"empty":  {Type: ndarray.Float32, Shape: []int{0}},
		"fixed":  {Type: ndarray.Text, Width: 4, Shape: []int{2}, Text: []string{"four", "é"}},
		"matrix": {Type: ndarray.Int16, Shape: []int{1, 2}, Data: []byte{1, 0, 255, 255}},
		"scalar": ndarray.Scalar(ndarray.Uint64, ndarray.Uint(1<<63+1)),
		"Ångstr": ndarray.String("Ångström"),
	}
	f := must(Create(path))
	for name, value := range values {
		check(t, must(f.CreateValue(name, value)).SetAttributes(ndarray.Attribute{Name: name, Value: value}))
	}
	check(t, f.Close())

	f = must(Open(path, Read))
	names := must(f.Children())
	if len(names) != len(values) {
		t.Fatalf("children %q", names)
	}
	for _, name := range names {
		dataset := must(f.Open(name))
		if actual := must(dataset.Value()); !actual.Equal(values[name]) {
			t.Errorf("dataset %s = %+v", name, actual)
		}
		if actual := must(dataset.Attribute(name)); !actual.Equal(values[name]) {
			t.Errorf("attribute %s = %+v", name, actual)
		}
	}
	check(t, f.Close())
	if n := Handles(); n != 0 {
		t.Errorf("%d handles left open", n)
	}
}

// memoryStorage is a Storage in memory.
type memoryStorage struct{ data []byte }

func (m *memoryStorage) Size() int64     { return int64(len(m.data)) }
func (m *memoryStorage) WaitForPayload() {}

func (m *memoryStorage) Extend(size int64) {
	m.data = append(m.data, make([]byte, max(0, size-m.Size()))...)
}

func (m *memoryStorage) Read(data []byte, offset int64) error {
	clear(data[copy(data, m.data[min(offset, m.Size()):]):])
	return nil
}

func (m *memoryStorage) Write(data []byte, offset int64) {
	m.Extend(offset + int64(len(data)))
	copy(m.data[offset:], data)
}

func TestChunksWrittenOutsideTheLibraryMakeAnOrdinaryFile(t *testing.T) {
	storage := new(memoryStorage)
	f := must(CreateOn(storage, "in memory"))
	s := must(f.CreateExtendibleDataset("s", DatasetLayout{Element: Element{Type: ndarray.Uint8}, RowShape: []int{2}, ChunkRows: 2}))
	allocatedChunks, locatedChunks := []Chunk{{Size: 4}, {Size: 4}}, make([]Chunk, 2)
	check(t, s.AllocateChunks(3, 0, allocatedChunks))
	storage.Write([]byte{1, 2, 3, 4}, allocatedChunks[0].Offset)
	storage.Write([]byte{5, 6}, allocatedChunks[1].Offset)
	if check(t, s.LocateChunks(0, locatedChunks)); !slices.Equal(locatedChunks, allocatedChunks) {
		t.Errorf("located %v; expected %v", locatedChunks, allocatedChunks)
	}
	check(t, f.Close())

	path := filepath.Join(t.TempDir(), "f.h5")
	check(t, os.WriteFile(path, storage.data, 0o666))
	f = must(Open(path, Read))
	defer f.Close()
	s, rowCount, err := must(f.Open("s")).AsExtendibleDataset()
	check(t, err)
	rows := make([]byte, 4)
	if check(t, s.Read(1, rows)); rowCount != 3 || !slices.Equal(rows, []byte{3, 4, 5, 6}) {
		t.Errorf("%d rows, which end in %v", rowCount, rows)
	}
	if s.Read(0, rows[:1]) == nil || s.Read(2, rows) == nil {
		t.Error("half a row, or rows past the end, were read")
	}
}

func TestErrorsGiveTheCause(t *testing.T) {
	_, err := Open(filepath.Join(t.TempDir(), "absent.h5"), ReadWrite)
	if err == nil || !strings.Contains(err.Error(), "no such file") {
		t.Errorf("error = %v", err)
	}
}

func TestVirtualDatasetInterleavesItsSources(t *testing.T) {
	directory, element := t.TempDir(), Element{Type: ndarray.Uint8}
	var mappings []Mapping
	for i, name := range []string{"100%b.h5", "second.h5"} {
		source := must(Create(filepath.Join(directory, name)))
		must(source.CreateValue("rows", ndarray.Array{Type: element.Type, Shape: []int{3, 2}, Data: []byte{9, 9, byte(i), 1, byte(i), 2}}))
		check(t, source.Close())
		mappings = append(mappings, Mapping{SourceFile: name, SourcePath: "/rows", SourceFirstRow: 1, SourceRowShape: []int{2}, RowCount: 1, BlockCount: 2, FirstRow: i, Stride: 2})
	}
	f := must(Create(filepath.Join(directory, "master.h5")))
	must(f.CreateVirtual("joined", element, []int{2}, 4, mappings))
	if _, err := f.CreateVirtual("short", element, []int{2}, 3, mappings); err == nil {
		t.Error("a mapping past the last row was accepted")
	}
	check(t, f.Close())

	f = must(Open(filepath.Join(directory, "master.h5"), Read))
	defer f.Close()
	virtualDataset := must(f.Open("joined"))
	if actual := must(virtualDataset.Value()).Data; !slices.Equal(actual, []byte{0, 1, 1, 1, 0, 2, 1, 2}) {
		t.Errorf("rows = %v", actual)
	}
	if actual := must(virtualDataset.VirtualSources()); !slices.Equal(actual, []VirtualSource{{"100%b.h5", "/rows"}, {"second.h5", "/rows"}}) {
		t.Errorf("sources = %v", actual)
	}
}
