// Package parallel distributes indexed tasks over a fixed number of goroutines.
package parallel

import (
	"sync"
	"sync/atomic"
)

// ForEach calls task for each index in [0, taskCount), starting them in order,
// and waits for all. worker, in [0, workerCount), identifies the calling
// goroutine, so that a task can use per-goroutine scratch memory.
func ForEach(workerCount, taskCount int, task func(worker, index int)) {
	var startedCount atomic.Int64
	var group sync.WaitGroup
	for worker := range min(workerCount, taskCount) {
		group.Go(func() {
			for count := int(startedCount.Add(1)); count <= taskCount; count = int(startedCount.Add(1)) {
				task(worker, count-1)
			}
		})
	}
	group.Wait()
}
