package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// cost is the time and memory that a process used for one run.
type cost struct {
	Seconds, CPU float64
	Busy         float64 // CPU seconds of the whole machine, the broker's included
	Peak         uint64  // resident bytes
	Bytes        int64   // of what it wrote
}

func readCost(pid int) (c cost, err error) {
	machine, err := procfs.NewDefaultFS()
	if err != nil {
		return c, err
	}
	process, err := machine.Proc(pid)
	if err != nil {
		return c, err
	}
	all, allErr := machine.Stat()
	stat, statErr := process.Stat()
	status, statusErr := process.NewStatus()
	t := all.CPUTotal
	return cost{CPU: stat.CPUTime(), Busy: t.User + t.Nice + t.System + t.IRQ + t.SoftIRQ, Peak: status.VmHWM}, cmp.Or(allErr, statErr, statusErr)
}

func measure(pid int, work func() error) (cost, error) {
	before, err := readCost(pid)
	if err != nil {
		return cost{}, err
	}
	began := time.Now()
	if err := work(); err != nil {
		return cost{}, err
	}
	elapsed := time.Since(began)
	after, err := readCost(pid)
	after.Seconds = elapsed.Seconds()
	return after.subtract(before), err
}

func (c cost) subtract(other cost) cost {
	c.Seconds, c.CPU, c.Busy = c.Seconds-other.Seconds, c.CPU-other.CPU, c.Busy-other.Busy
	return c
}

// touchMemory uses and frees as much memory as a run may need. A virtual machine hands idle
// pages back to its host, and getting them again would double the time of whoever waited longest.
func (b *bench) touchMemory() error {
	if b.touchBytes == 0 {
		return nil
	}
	pages, err := syscall.Mmap(-1, 0, int(b.touchBytes), syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return err
	}
	for i := 0; i < len(pages); i += os.Getpagesize() {
		pages[i] = 1
	}
	return syscall.Munmap(pages)
}

// candidate does the work once.
type candidate func() (cost, error)

// measureMedians runs the contenders in turn, several times, and returns each one's
// run of median time. A nil contender has no cost.
func measureMedians(candidates ...candidate) ([]cost, error) {
	costs := make([][]cost, len(candidates))
	for range max(1, *runs) {
		for i, run := range candidates {
			var c cost
			if run != nil {
				var err error
				if c, err = run(); err != nil {
					return nil, err
				}
			}
			costs[i] = append(costs[i], c)
		}
	}
	var medians []cost
	for _, all := range costs {
		slices.SortFunc(all, func(a, b cost) int { return cmp.Compare(a.Seconds, b.Seconds) })
		medians = append(medians, all[len(all)/2])
	}
	return medians, nil
}

func (c cost) String() string {
	if c == (cost{}) {
		return ""
	}
	return fmt.Sprintf("%s, %.2f s CPU, %d MiB", formatSeconds(c.Seconds), c.CPU, c.Peak>>20)
}

func formatSeconds(s float64) string { return fmt.Sprintf("%.3g s", s) }

func formatMegabytes(bytes int64) string { return fmt.Sprintf("%.4g MB", float64(bytes)/1e6) }

func formatRatio(a, b float64) string {
	if a <= 0 || b <= 0 { // there is no peer
		return ""
	}
	return fmt.Sprintf("%.3g×", a/b)
}
