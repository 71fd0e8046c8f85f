package writer_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
	"nxwriter/writer"
)

// BenchmarkManyLogs reports the CPU time of each phase of a file's life, per log.
func BenchmarkManyLogs(b *testing.B) {
	for _, logCount := range []int{1000, 5000, 50_000} {
		b.Run(fmt.Sprint(logCount), func(b *testing.B) {
			cpuTimes := map[string]time.Duration{}
			for b.Loop() {
				writeLogs(b, logCount, cpuTimes)
			}
			for phase, cpuTime := range cpuTimes {
				b.ReportMetric(float64(cpuTime.Microseconds())/float64(b.N*logCount), "µs/"+phase)
			}
		})
	}
}

func getCPUTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func writeLogs(b *testing.B, logCount int, cpuTimes map[string]time.Duration) {
	var groups []string
	for i := range logCount {
		groups = append(groups, fmt.Sprintf(`{"type": "group", "name": "log%d", "children": [{"module": "f144", "config": {"topic": "t", "source": "s%[1]d", "dtype": "double"}}]}`, i))
	}
	s := structure.Parse([]byte(`{"children": [{"type": "group", "name": "entry", "children": [` + strings.Join(groups, ",") + `]}]}`))
	phaseStart := getCPUTime()
	endPhase := func(phase string, err error) {
		if err != nil {
			b.Fatal(err)
		}
		cpuTimes[phase], phaseStart = cpuTimes[phase]+getCPUTime()-phaseStart, getCPUTime()
	}
	path := filepath.Join(b.TempDir(), "logs.nxs")
	options := writer.Options{Memory: func() int { return 64 << 20 }, JournalPath: path + ".journal"}
	file, err := writer.Create(must(os.Create(path)), s, workloadWindow, options)
	endPhase("create", err)
	for i, phase := range []string{"first-flush", "next-flush"} {
		var message schemas.Message
		err = schemas.F144.Decode(new(encode.Builder).F144("s", int64(10+i), encode.Scalar(1.5)), &message, schemas.Context{})
		for _, stream := range file.Streams() {
			if err == nil && !stream.Spec().Companion {
				err = stream.Write(&message, 0, 1)
			}
		}
		endPhase(phase, errors.Join(err, file.Flush()))
	}
	endPhase("checkpoint", file.SaveCheckpoint(nil))
	endPhase("suspend", file.Suspend())
	file, _, err = writer.Reopen(must(os.OpenFile(path, os.O_RDWR, 0)), s, options)
	endPhase("reopen", err)
	endPhase("close", errors.Join(file.Finish(workloadWindow), file.Close(nil, time.Now())))
}
