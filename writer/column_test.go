package writer

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/writer/checksum"
	"nxwriter/writer/codec"
)

// columnFixture is a file with the one column /values, and a model of its contents.
type columnFixture struct {
	*column
	t        testing.TB
	expected []byte
}

func emptyStructure() *structure.Structure { return structure.Parse([]byte(`{"children": []}`)) }

func newColumnFixture(t testing.TB, layout hdf5.DatasetLayout) *columnFixture {
	x := &columnFixture{t: t}
	handle, err := os.Create(filepath.Join(t.TempDir(), "column.nxs"))
	x.check(err)
	file, err := Create(handle, emptyStructure(), Window{}, Options{Memory: func() int { return 4 << 20 }, JournalPath: handle.Name() + ".journal"})
	x.check(err)
	x.column = (&group{file: file, path: "/"}).registerColumn("values")
	x.setLayout(layout)
	return x
}

func (x *columnFixture) check(err error) {
	x.t.Helper()
	if err != nil {
		x.t.Fatal(err)
	}
}

func (x *columnFixture) newRows(random *rand.Rand, rowCount int) []byte {
	data := make([]byte, rowCount*x.rowBytes)
	for i := 0; i < len(data); i += x.Size() {
		data[i] = byte(random.Uint32())
	}
	return data
}

func (x *columnFixture) appendRows(data []byte) {
	x.append(data, len(data)/x.rowBytes)
	x.expected = append(x.expected, data...)
}

// mutate applies one random change to the column and the model.
func (x *columnFixture) mutate(random *rand.Rand) {
	firstRow := random.IntN(x.rowCount + 1)
	switch random.IntN(10) {
	case 0:
		x.check(x.file.Flush())
	case 1:
		data := x.newRows(random, random.IntN(x.rowCount-firstRow+1))
		x.overwrite(firstRow, data)
		copy(x.expected[firstRow*x.rowBytes:], data)
	case 2:
		x.truncate(firstRow)
		x.expected = x.expected[:firstRow*x.rowBytes]
	case 3:
		rowCount := random.IntN(x.rowCount - firstRow + 1)
		if !bytes.Equal(x.read(firstRow, rowCount, nil), x.expected[firstRow*x.rowBytes:][:rowCount*x.rowBytes]) {
			x.t.Fatalf("wrong contents of %d rows from row %d: %v", rowCount, firstRow, x.file.err)
		}
	case 4:
		if x.codec != nil {
			row := x.newRows(random, 1)
			x.check(x.appendChunk(x.codec.Encode(nil, row, x.Size())))
			x.expected = append(x.expected, row...)
		}
	case 5:
		x.replace(x.DatasetLayout)(x.append)
	default:
		x.appendRows(x.newRows(random, 1+random.IntN(1+[]int{100, 50_000, 1_500_000}[random.IntN(3)]/x.rowBytes)))
	}
}

// reopenAfterChanges saves a checkpoint, makes more changes, and goes back to the checkpoint.
func (x *columnFixture) reopenAfterChanges(random *rand.Rand) {
	x.check(x.file.SaveCheckpoint(nil))
	state, expected := x.getState(), slices.Clone(x.expected)
	state.LastRow = nil
	for range 6 {
		x.mutate(random)
	}
	x.check(x.file.Flush())
	x.check(x.file.Suspend())
	handle, err := os.OpenFile(x.file.handle.Name(), os.O_RDWR, 0)
	x.check(err)
	file, _, err := Reopen(handle, emptyStructure(), x.file.options)
	x.check(err)
	x.column, x.expected = (&group{file: file, path: "/"}).registerColumn("").restore(state), expected
}

// closeAndVerify compares the column, its checksum and, where the library has the filters, the closed file with the model.
func (x *columnFixture) closeAndVerify() {
	x.check(x.file.Finish(Window{}))
	if !bytes.Equal(x.read(0, x.rowCount, nil), x.expected) || x.file.Checksums()["/values"] != uint32(checksum.Of(x.expected)) {
		x.t.Errorf("the contents or the checksum differ from the model's: %v", x.file.err)
	}
	x.check(x.file.Close(nil, time.Now()))
	closedFile, err := hdf5.Open(x.file.handle.Name(), hdf5.Read)
	x.check(err)
	defer closedFile.Close()
	dataset, err := closedFile.Open("values")
	x.check(err)
	var scanned []byte
	if x.check(ScanDataset(dataset, func(rows []byte) error { scanned = append(scanned, rows...); return nil })); !bytes.Equal(scanned, x.expected) {
		x.t.Error("ScanDataset reads other contents")
	}
	if x.codec == codec.Deflate {
		if value, err := dataset.Value(); err != nil || !bytes.Equal(value.Data, x.expected) {
			x.t.Errorf("the library reads other contents: %v", err)
		}
	}
}

func TestColumnMatchesItsModel(t *testing.T) {
	element := hdf5.Element{Type: ndarray.Uint32}
	shapes := []struct {
		rowShape   []int
		chunkBytes int
	}{{nil, smallChunkBytes}, {nil, largeChunkBytes}, {[]int{7, 11}, largeChunkBytes}, {[]int{301, 299}, largeChunkBytes}, {nil, 3 << 20}}
	for i, compression := range []codec.Codec{nil, codec.Deflate, codec.BSLZ4, codec.Zstd} {
		for k, shape := range shapes {
			t.Run(fmt.Sprint(i, shape), func(t *testing.T) {
				random := rand.New(rand.NewPCG(uint64(i), uint64(k)))
				x := newColumnFixture(t, newChunkedLayout(element, shape.rowShape, shape.chunkBytes, compression))
				for step := range 40 {
					if x.mutate(random); step%15 == 14 {
						x.reopenAfterChanges(random)
					}
				}
				x.closeAndVerify()
			})
		}
	}
}

func TestCompressedColumnIsNeverStoredTwice(t *testing.T) {
	const totalRows = 400_000
	for _, test := range []struct {
		name              string
		rowsPerFlush      int
		holdsPartialChunk bool
		maxSizeRatio      float64
	}{
		{"a bulk stream with small flushes", 2000, true, 0.5},
		{"a log with half a chunk in each flush", 30_000, false, 0.9},
		{"a log with small flushes", 2000, false, 1.2},
	} {
		x := newColumnFixture(t, newChunkedLayout(hdf5.Element{Type: ndarray.Uint32}, nil, largeChunkBytes, codec.Deflate))
		x.holdsPartialChunk = test.holdsPartialChunk
		for random := rand.New(rand.NewPCG(1, 1)); x.rowCount < totalRows; x.file.lastCompleteFlush = time.Now() {
			x.appendRows(x.newRows(random, test.rowsPerFlush))
			x.check(x.file.Flush())
		}
		x.closeAndVerify()
		if ratio := float64(x.file.Size()) / float64(len(x.expected)); ratio > test.maxSizeRatio {
			t.Errorf("%s: the file has %.2f times the raw size; expected at most %v", test.name, ratio, test.maxSizeRatio)
		}
	}
}

// BenchmarkColumnAppend writes to a synced file in the temporary directory, with direct I/O where that has it.
func BenchmarkColumnAppend(b *testing.B) {
	for name, rowShape := range map[string][]int{"events": nil, "frames": {512, 1024}, "odd frames": {511, 1023}} {
		b.Run(name, func(b *testing.B) {
			x := newColumnFixture(b, newChunkedLayout(hdf5.Element{Type: ndarray.Uint32}, rowShape, largeChunkBytes, nil))
			data := x.newRows(rand.New(rand.NewPCG(1, 1)), max(1, 49_600/x.rowBytes))
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				x.append(data, len(data)/x.rowBytes)
			}
			x.check(x.file.Close(nil, time.Now()))
		})
	}
}
