package streammaster

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/structure"
	"nxwriter/writer"
)

const openStop = math.MaxInt64

// declareStream returns the JSON of the group /name, which the source of that name fills.
func declareStream(name, module, topic string) string {
	return fmt.Sprintf(`{"type":"group","name":%q,"children":[{"module":%q,"config":{"topic":%q,"source":%q}}]}`, name, module, topic, name)
}

// testJob is a StreamMaster and its file.
type testJob struct {
	*fixture
	task      FileWriterTask // without File and Checkpoint
	path      string
	document  []byte
	dataFiles writer.DataFileOptions
	shards    *testShards // nil without shards

	master  *StreamMaster
	cancel  context.CancelFunc
	done    chan struct{}
	endNs   int64
	outcome Outcome
}

func (f *fixture) prepareJob(startNs, stopNs int64, streams ...string) *testJob {
	return &testJob{
		fixture: f, task: FileWriterTask{Window: writer.Window{Start: startNs, Stop: stopNs}}, path: filepath.Join(f.TempDir(), "run.nxs"),
		document: fmt.Appendf(nil, `{"children":[%s]}`, strings.Join(streams, ",")),
	}
}

func (f *fixture) startJob(startNs, stopNs int64, streams ...string) *testJob {
	return f.prepareJob(startNs, stopNs, streams...).run()
}

// openTask creates the file, or reopens it if the job has run before.
func (j *testJob) openTask() FileWriterTask {
	parsedStructure := structure.Parse(j.document)
	handle, err := os.OpenFile(j.path, os.O_RDWR|os.O_CREATE, 0o644)
	j.requireNoError(err)
	task, options := j.task, writer.Options{Memory: j.budget.Half, JournalPath: j.path + ".journal", DataFiles: j.dataFiles}
	if j.master == nil {
		task.File, err = writer.Create(handle, parsedStructure, task.Window, options)
	} else {
		task.File, task.Checkpoint, err = writer.Reopen(handle, parsedStructure, options)
	}
	j.requireNoError(err)
	return task
}

func (j *testJob) run() *testJob {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	master, done := New(j.openTask(), j.settings, j.budget, zerolog.Nop()), make(chan struct{})
	j.master, j.cancel, j.done = master, cancel, done
	if j.shards != nil {
		j.shards.coordinator.Store(master)
	}
	j.Cleanup(func() { cancel(); <-done })
	go func() {
		defer close(done)
		j.outcome = master.Run(ctx)
		j.endNs = nowNs()
	}()
	return j
}

func (j *testJob) setStop(stopNs int64) {
	j.Helper()
	if j.task.Window.Stop = stopNs; !j.master.SetStop(stopNs, DefaultGrace) {
		j.Fatal("SetStop was refused")
	}
}

func (j *testJob) suspend() {
	j.Helper()
	j.cancel()
	if <-j.done; !j.outcome.Suspended {
		j.Fatalf("the job was not suspended: %+v", j.outcome)
	}
}

func (j *testJob) awaitReport() report.Finished {
	j.Helper()
	if <-j.done; j.outcome.Suspended {
		j.Fatalf("the job did not end: %+v", j.master.Status())
	}
	return j.outcome.Report
}

func (j *testJob) requireSuccess() report.Finished {
	j.Helper()
	finalReport := j.awaitReport()
	if !finalReport.OK {
		j.Fatalf("the job failed: %s", finalReport.Message)
	}
	return finalReport
}

func (j *testJob) requireFailure(messagePart string) {
	j.Helper()
	if finalReport := j.awaitReport(); finalReport.OK || !strings.Contains(finalReport.Message, messagePart) {
		j.Fatalf("got ok = %v and message %q, expected a failure with %q", finalReport.OK, finalReport.Message, messagePart)
	}
}

// expectEnd checks the simulated time at which the job ended.
func (j *testJob) expectEnd(earliestNs, latestNs int64) {
	j.Helper()
	if j.awaitReport(); j.endNs < earliestNs || j.endNs > latestNs {
		stopNs := j.task.Window.Stop
		j.Errorf("the job ended %v after its stop, expected %v to %v", time.Duration(j.endNs-stopNs), time.Duration(earliestNs-stopNs), time.Duration(latestNs-stopNs))
	}
}

// expectValues checks the values of a scalar log in the closed file.
func (j *testJob) expectValues(name string, expected ...float64) {
	j.Helper()
	j.awaitReport()
	file, err := hdf5.Open(j.path, hdf5.Read)
	j.requireNoError(err)
	defer file.Close()
	dataset, err := file.Open(name + "/value")
	j.requireNoError(err)
	defer dataset.Close()
	array, err := dataset.Value()
	j.requireNoError(err)
	var values []float64
	for i := range array.Len() {
		values = append(values, array.At(i).Float64())
	}
	if !slices.Equal(values, expected) {
		j.Errorf("%s holds %v, expected %v", name, values, expected)
	}
}
