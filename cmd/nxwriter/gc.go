package main

import (
	"os"
	"runtime/debug"
)

// heapBallast is never accessed, so it is not resident.
var heapBallast []byte //nolint:unused // only its size matters

// init sets the garbage collector's target to 1.5 times the live heap plus
// 32 MiB, unless GOGC is set. At the default of twice the live heap, a small
// heap is collected every few fetches and its pages are faulted in again, and a
// large one exceeds --memory-budget by far.
func init() {
	if os.Getenv("GOGC") == "" {
		heapBallast = make([]byte, 64<<20)
		debug.SetGCPercent(50)
	}
}
