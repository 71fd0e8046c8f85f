package writer_test

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"testing"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
	"nxwriter/writer"
)

const workloadStructure = `{"children": [{"type": "group", "name": "entry", "children": [
	{"type": "group", "name": "log", "children": [{"module": "f144", "config": {"topic": "t", "source": "log"}}]},
	{"type": "group", "name": "bank", "children": [{"module": "ev44", "config": {"topic": "t", "source": "bank", "compression": "deflate", "chunk_size": 8192}}]},
	{"type": "group", "name": "camera", "children": [{"module": "ad00", "config": {"topic": "t", "source": "camera"}}]},
	{"module": "dataset", "config": {"name": "title", "values": "a run"}},
	{"module": "link", "config": {"name": "position", "source": "/entry/log/value"}}]}]}`

const (
	workloadStepCount = 5
	eventsPerStep     = 5000
	frameWidth        = 150 // a frame is large enough for direct I/O, and no multiple of its alignment
)

var workloadWindow = writer.Window{Start: 1, Stop: 1000}

// workload writes one file in steps, with a checkpoint after each. Its samples arrive out
// of order, one lies after the stop, and the log changes its type, so that rows are rewritten.
type workload struct {
	directory       string
	checkpointCount int // of the steps that SaveCheckpoint has committed
	checksums       map[string]uint32

	maxDataFileBytes int64
	dataFiles        []writer.DataFile
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *workload) path() string        { return filepath.Join(w.directory, "run.nxs") }
func (w *workload) journalPath() string { return filepath.Join(w.directory, "journal") }

// run reopens or creates the file, writes the remaining steps, and closes it.
func (w *workload) run(intercept func(action string) error) error {
	options := writer.Options{Memory: func() int { return 1 << 20 }, JournalPath: w.journalPath(), Intercept: intercept, FileMode: 0o644}
	options.DataFiles.MaxBytes = w.maxDataFileBytes
	s := structure.Parse([]byte(workloadStructure))
	openHandle := func() *os.File { return must(os.OpenFile(w.path(), os.O_RDWR|os.O_CREATE, 0o666)) }
	file, state, err := writer.Reopen(openHandle(), s, options)
	if errors.Is(err, writer.ErrNoCheckpoint) {
		file, err = writer.Create(openHandle(), s, workloadWindow, options)
	}
	if err != nil {
		return err
	}
	for step := len(state); step < workloadStepCount; step++ {
		writeStep(file, step)
		if file.Flush() != nil || file.SaveCheckpoint(make([]byte, step+1)) != nil {
			return file.Suspend()
		}
		w.checkpointCount = step + 1
	}
	if file.Finish(workloadWindow) != nil {
		return file.Suspend()
	}
	w.checksums, w.dataFiles = file.Checksums(), file.DataFiles()
	return file.Close([]byte("{}"), time.Unix(0, 0))
}

func writeStep(file *writer.File, step int) {
	timeNs, random := []int64{30, 2000, 10, 40, 20}[step], rand.New(rand.NewPCG(1, uint64(step)))
	pixels := make([]int32, frameWidth*frameWidth)
	for i := range pixels {
		pixels[i] = 1 + random.Int32N(100)
	}
	value := encode.Scalar(int32(step))
	if step == 2 {
		value = encode.Scalar(0.5)
	}
	for _, stream := range file.Streams() {
		var builder encode.Builder
		var record []byte
		switch events := pixels[:eventsPerStep]; stream.Spec().Schema.Name {
		case "f144":
			record = builder.F144("log", timeNs, value)
		case "ev44":
			record = builder.EV44("bank", encode.Events{PulseTimes: []int64{timeNs}, PulseStarts: []int32{0}, TimeOfFlight: events, PixelID: events})
		case "ad00":
			record = builder.AD00("camera", timeNs, encode.Array(pixels, frameWidth, frameWidth))
		default:
			continue
		}
		var message schemas.Message
		if err := stream.Spec().Schema.Decode(record, &message, schemas.Context{}); err != nil {
			panic(err)
		}
		_ = stream.Write(&message, 0, 1) // Flush repeats a storage error, and any other shows in the contents
	}
}

type fileContents map[string]ndarray.Array

// readContents reads every dataset of a closed file.
func readContents(t *testing.T, filePath string) fileContents {
	t.Helper()
	if !hdf5.IsClosed(filePath) {
		t.Fatalf("%s does not open as a closed file", filePath)
	}
	h5, contents := must(hdf5.Open(filePath, hdf5.Read)), fileContents{}
	defer h5.Close()
	var visit func(objectPath string)
	visit = func(objectPath string) {
		object := must(h5.Open(objectPath))
		if !object.IsGroup() {
			contents[objectPath] = must(object.Value())
			return
		}
		for _, name := range must(object.Children()) {
			visit(path.Join(objectPath, name))
		}
	}
	visit("/")
	return contents
}

// assertResumes completes the workload, and compares its file and checksums with the expected contents.
func (w *workload) assertResumes(t *testing.T, expected fileContents, description string) {
	t.Helper()
	if err := w.run(nil); err != nil {
		t.Fatalf("%s: %v", description, err)
	}
	if !maps.EqualFunc(readContents(t, w.path()), expected, ndarray.Array.Equal) {
		t.Errorf("%s: the resumed file differs from an undisturbed one", description)
	}
	for datasetPath, actual := range w.checksums {
		if actual != crc32.Checksum(expected[datasetPath].Data, crc32.MakeTable(crc32.Castagnoli)) {
			t.Errorf("%s: wrong checksum of %s", description, datasetPath)
		}
	}
}

// runUndisturbed returns the workload's contents and its intercepted actions.
func runUndisturbed(t *testing.T) (expected fileContents, actions []string) {
	w := workload{directory: t.TempDir()}
	if err := w.run(func(action string) error { actions = append(actions, action); return nil }); err != nil {
		t.Fatal(err)
	}
	expected = readContents(t, w.path())
	shapes := fmt.Sprint(expected["/entry/position"].Shape, expected["/entry/bank/event_id"].Shape, expected["/entry/camera/value"].Shape)
	if shapes != "[4] [20000] [4 150 150]" || len(w.checksums) < 8 {
		t.Fatalf("the workload wrote the shapes %s and %d checksums", shapes, len(w.checksums))
	}
	return expected, actions
}
