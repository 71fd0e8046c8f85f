package writer_test

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
	"nxwriter/writer"
)

const bulkStructure = `{"children": [{"type": "group", "name": "entry", "attributes": {"NX_class": "NXentry"}, "children": [
	{"type": "group", "name": "bank", "children": [{"module": "ev44", "config": {"topic": "t", "source": "s", "compression": "deflate"}}]},
	{"type": "group", "name": "monitor", "children": [{"module": "ev44", "config": {"topic": "t", "source": "s"}}]},
	{"type": "group", "name": "camera", "children": [{"module": "ad00", "config": {"topic": "t", "source": "s", "dtype": "int32"}}]},
	{"type": "group", "name": "idle", "children": [{"module": "ad00", "config": {"topic": "t", "source": "s"}}]},
	{"module": "link", "config": {"name": "image", "source": "/entry/camera/value"}}]}]}`

var bulkWindow = writer.Window{Start: 1000, Stop: 5000}

type bulkRecord struct {
	streamIndex int
	value       []byte
	kafkaTimeNs int64 // not 0 if it is misdated
}

// generateBulkRecords returns records that are out of order, partly after the stop or misdated, and of varying form.
func generateBulkRecords(random *rand.Rand) (records []bulkRecord) {
	newValues := func(count int) []int32 {
		values := make([]int32, count)
		for i := range values {
			values[i] = 1 + random.Int32N(1000)
		}
		return values
	}
	changesShape := random.IntN(2) == 0
	for i := range 90 {
		var builder encode.Builder
		record, timeNs := bulkRecord{streamIndex: i % 3}, bulkWindow.Start+int64(50*i)
		if random.IntN(12) == 0 {
			record.kafkaTimeNs, timeNs = timeNs, int64(10+2*i)
		}
		if record.streamIndex == 2 {
			shape := []int{20, 30}
			if changesShape && random.IntN(3) == 0 {
				shape = []int{25, 10}
			}
			frame := encode.Frame{ID: int32(i), Time: timeNs, Value: encode.Array(newValues(ndarray.Count(shape)), shape...)}
			frame.Attributes = []ndarray.Attribute{{Name: "Exposure", Value: encode.Scalar(float64(i))}}
			record.value = builder.Frame("s", frame)
			if record.kafkaTimeNs == 0 && random.IntN(6) == 0 {
				records = append(records, record)
			}
		} else {
			count := random.IntN(4) * 700
			events := encode.Events{PulseTimes: []int64{timeNs, timeNs + 1}, PulseStarts: []int32{0, int32(random.IntN(count + 1))}, TimeOfFlight: newValues(count)}
			if record.streamIndex == 0 && (i == 0 || random.IntN(8) > 0) {
				events.PixelID = newValues(count)
			}
			record.value = builder.EV44("s", events)
		}
		records = append(records, record)
	}
	for range 6 {
		i := random.IntN(len(records) - 9)
		records[i], records[i+9] = records[i+9], records[i]
	}
	return records
}

// writeBulkFile writes records, with a suspension after every suspendInterval of them, and joins shards.
func writeBulkFile(path string, dataFiles writer.DataFileOptions, records []bulkRecord, suspendInterval int, shardPaths ...string) *writer.File {
	s := structure.Parse([]byte(bulkStructure))
	options := writer.Options{Memory: func() int { return 1 << 20 }, JournalPath: path + ".journal", DataFiles: dataFiles}
	openHandle := func() *os.File { return must(os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)) }
	file := must(writer.Create(openHandle(), s, bulkWindow, options))
	for i, record := range records {
		var message schemas.Message
		stream := file.Streams()[record.streamIndex]
		must(0, stream.Spec().Schema.Decode(record.value, &message, schemas.Context{}))
		if record.kafkaTimeNs != 0 {
			must(0, stream.WriteMisdated(&message, 0, len(message.Times), record.kafkaTimeNs))
		} else {
			must(0, stream.Write(&message, 0, len(message.Times)))
		}
		if i%suspendInterval == suspendInterval-1 {
			var err error
			must(0, errors.Join(file.SaveCheckpoint(nil), file.Suspend()))
			file, _, err = writer.Reopen(openHandle(), s, options)
			must(0, err)
		}
	}
	for _, shardPath := range shardPaths {
		must(0, file.JoinShard(shardPath, bulkWindow))
	}
	must(0, errors.Join(file.Finish(bulkWindow), file.Close([]byte("{}"), time.Unix(0, 0))))
	return file
}

func TestContentsAreTheSameForAnyShardCountAndDataFileSize(t *testing.T) {
	for seed := range uint64(8) {
		random, directory := rand.New(rand.NewPCG(seed, 17)), newFastDirectory(t)
		records, shardCount := generateBulkRecords(random), int(seed%4)
		options := writer.DataFileOptions{MaxBytes: []int64{1, 200 << 10, 1 << 30}[seed%3]}
		suspendInterval := 7 + random.IntN(100)
		single := writeBulkFile(filepath.Join(directory, "single.nxs"), writer.DataFileOptions{}, records, len(records)+1)

		runDirectory := filepath.Join(directory, "run")
		must(0, os.Mkdir(runDirectory, 0o777))
		masterPath, shardRecords := filepath.Join(runDirectory, "100%.nxs"), make([][]bulkRecord, shardCount)
		var shardPaths []string
		if shardCount > 0 {
			for _, record := range records {
				shard := random.IntN(shardCount)
				shardRecords[shard] = append(shardRecords[shard], record)
			}
			records = nil
		}
		for i, part := range shardRecords {
			shardPaths = append(shardPaths, filepath.Join(directory, fmt.Sprint("index", i)))
			writeBulkFile(shardPaths[i], writer.DataFileOptions{MaxBytes: options.MaxBytes, Shard: i + 1, MasterPath: masterPath}, part, suspendInterval)
		}
		master := writeBulkFile(masterPath, options, records, suspendInterval, shardPaths...)
		moved := filepath.Join(directory, "moved")
		must(0, os.Rename(runDirectory, moved))

		expected, actual := readContents(t, filepath.Join(directory, "single.nxs")), readContents(t, filepath.Join(moved, "100%.nxs"))
		for _, name := range slices.Concat(slices.Collect(maps.Keys(expected)), slices.Collect(maps.Keys(actual))) {
			if !expected[name].Equal(actual[name]) {
				t.Fatalf("seed %d: %s is %v %v; expected %v %v, or other values", seed, name, actual[name].Type, actual[name].Shape, expected[name].Type, expected[name].Shape)
			}
		}
		for i, stream := range single.Streams() {
			if counts := master.Streams()[i].Counts(); counts != stream.Counts() {
				t.Errorf("seed %d: %s has the counts %+v; expected %+v", seed, stream.Path(), counts, stream.Counts())
			}
		}
		assertDataFiles(t, moved, master.DataFiles(), options.MaxBytes)
	}
}

// assertDataFiles checks that the list is complete, and each file's size, mode and checksums.
func assertDataFiles(t *testing.T, directory string, dataFiles []writer.DataFile, maxBytes int64) {
	t.Helper()
	if paths := must(filepath.Glob(filepath.Join(directory, "*.data-*.nxs"))); len(paths) != len(dataFiles) || len(paths) == 0 {
		t.Fatalf("%d data files are listed, and %d exist", len(dataFiles), len(paths))
	}
	for _, dataFile := range dataFiles {
		path := filepath.Join(directory, dataFile.Name)
		if info := must(os.Stat(path)); info.Size() != dataFile.SizeBytes || maxBytes > 1 && info.Size() > maxBytes {
			t.Errorf("%s has %d bytes; it is listed with %d, and the limit is %d", path, info.Size(), dataFile.SizeBytes, maxBytes)
		}
		checksums := map[string]uint32{}
		for name, value := range readContents(t, path) {
			checksums[name] = crc32.Checksum(value.Data, crc32.MakeTable(crc32.Castagnoli))
		}
		if !maps.Equal(checksums, dataFile.Checksums) {
			t.Errorf("%s has the checksums %v; it is listed with %v", path, checksums, dataFile.Checksums)
		}
	}
}

func TestDataFilesSurviveAKillOrAFailureAtEachStorageCall(t *testing.T) {
	skipIfShort(t)
	const maxBytes = 400 << 10
	expected, _ := runUndisturbed(t)
	resume := func(w *workload, description string) {
		w.assertResumes(t, expected, description)
		assertDataFiles(t, w.directory, w.dataFiles, maxBytes)
	}
	original, scratch, actionCount := &workload{directory: newFastDirectory(t), maxDataFileBytes: maxBytes}, newFastDirectory(t), 0
	must(0, original.run(func(action string) error {
		if actionCount++; strings.Contains(action, "sync") || strings.Contains(action, "journal") || action == "create" {
			killed := &workload{directory: filepath.Join(scratch, "killed"), maxDataFileBytes: maxBytes}
			must(0, os.CopyFS(killed.directory, os.DirFS(original.directory)))
			resume(killed, fmt.Sprintf("a kill before action %d, %s", actionCount, action))
			return os.RemoveAll(killed.directory)
		}
		return nil
	}))
	for failedIndex := 0; failedIndex < actionCount; failedIndex += 11 {
		w, index := &workload{directory: must(os.MkdirTemp(scratch, "")), maxDataFileBytes: maxBytes}, -1
		err := w.run(func(string) error {
			if index++; index == failedIndex {
				return syscall.ENOSPC
			}
			return nil
		})
		if !writer.IsDiskFull(err) {
			t.Fatalf("with action %d failing, the run ended with: %v", failedIndex, err)
		}
		resume(w, fmt.Sprint("a failure of action ", failedIndex))
	}
}

func TestForeignFileIsSkippedAndAMissingDataFileFailsTheRun(t *testing.T) {
	w := &workload{directory: t.TempDir(), maxDataFileBytes: 1}
	foreignPath, lostPath := filepath.Join(w.directory, "run.data-000001.nxs"), filepath.Join(w.directory, "run.data-000002.nxs")
	must(0, os.WriteFile(foreignPath, []byte("foreign"), 0o666))
	err := w.run(func(string) error {
		if w.checkpointCount == 3 {
			_ = os.Remove(lostPath) // it fails from the second call on
		}
		return nil
	})
	if !errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), "run.data-000002.nxs") {
		t.Errorf("the run ended with: %v", err)
	}
	if !bytes.Equal(must(os.ReadFile(foreignPath)), []byte("foreign")) {
		t.Error("the foreign file was changed")
	}
}

func TestVirtualDatasetGoesPast32Bits(t *testing.T) {
	const firstRow = 1 << 40
	directory, element := t.TempDir(), hdf5.Element{Type: ndarray.Uint8}
	source := must(hdf5.Create(filepath.Join(directory, "source.h5")))
	must(source.CreateValue("rows", ndarray.Array{Type: element.Type, Shape: []int{2}, Data: []byte{7, 9}}))
	master := must(hdf5.Create(filepath.Join(directory, "master.h5")))
	mapping := hdf5.Mapping{SourceFile: "source.h5", SourcePath: "/rows", FirstRow: firstRow, RowCount: 1, BlockCount: 2, Stride: 2}
	must(master.CreateVirtual("joined", element, nil, firstRow+3, []hdf5.Mapping{mapping}))
	must(0, errors.Join(source.Close(), master.Close()))

	master = must(hdf5.Open(filepath.Join(directory, "master.h5"), hdf5.Read))
	defer master.Close()
	dataset, _, err := must(master.Open("joined")).AsExtendibleDataset()
	rows := make([]byte, 3)
	if err = errors.Join(err, dataset.Read(firstRow, rows)); err != nil || !bytes.Equal(rows, []byte{7, 0, 9}) {
		t.Errorf("rows = %v, error %v", rows, err)
	}
}
