// Command correlate benchmarks nxcorrelate's sliding-window update and its
// significance search, and prints Markdown tables.
package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

func main() {
	streamCounts := pflag.IntSlice("streams", []int{1000, 5000, 10_000, 30_000}, "stream counts for the update benchmark; 0 skips it")
	updateCount := pflag.Int("updates", 10, "updates to time after the window has filled")
	logCount := pflag.Int("logs", 2000, "logs in each simulated run; 0 skips the search benchmark")
	unrelatedRunCount := pflag.Int("unrelated-runs", 20, "simulated runs without a planted pair")
	plantedRunCount := pflag.Int("planted-runs", 2, "simulated runs with planted pairs")
	binary := pflag.String("binary", "bin/nxcorrelate", "the program to time on a simulated file")
	pflag.Parse()
	err := benchmarkUpdates(*streamCounts, max(1, *updateCount))
	if *logCount > 0 {
		err = errors.Join(err, benchmarkSearch(*binary, *logCount, *unrelatedRunCount, *plantedRunCount))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// measureTimes returns the wall time of work, and the CPU time of the whole process meanwhile.
func measureTimes(work func()) (wallTime, cpuTime time.Duration) {
	start, startCPUTime := time.Now(), readCPUTime()
	work()
	return time.Since(start), readCPUTime() - startCPUTime
}

func readCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // cannot fail with these arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
