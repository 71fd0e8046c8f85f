package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/worker"
)

const (
	windowSeconds = 60
	// maxBaselineStreams bounds the baseline and the whole matrix, whose goal is this many streams.
	maxBaselineStreams = 5000
)

// engine is a kernel, in this process or on a worker.
type engine interface {
	Add([]kernel.Tick) error
	Compute(kernel.Request) (kernel.Result, error)
}

func benchmarkUpdates(streamCounts []int, updateCount int) error {
	if streamCounts = slices.DeleteFunc(streamCounts, func(count int) bool { return count < 2 }); len(streamCounts) == 0 {
		return nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go (&worker.Server{MaxComputations: 4, HandshakeTimeout: worker.DefaultHandshakeTimeout}).Serve(ctx, listener)

	fmt.Printf("One update of all pairs, in ms: a %d s window, one tick a second per stream, %d cores, %d updates.\n", windowSeconds, runtime.GOMAXPROCS(0), updateCount)
	fmt.Print("The baseline computes one window pair by pair, on one thread. CPU times include the worker's client.\n\n")
	fmt.Println("| Streams | Pairs | Path | Median | Slowest | CPU | First window |")
	fmt.Println("|--:|--:|---|--:|--:|--:|--:|")
	for _, streamCount := range streamCounts {
		if err := comparePaths(ctx, listener.Addr().String(), streamCount, updateCount); err != nil {
			return fmt.Errorf("%d streams: %w", streamCount, err)
		}
	}
	fmt.Println()
	return nil
}

// comparePaths times each path on the same ticks, and checks that all find the same strongest pair.
func comparePaths(ctx context.Context, address string, streamCount, updateCount int) error {
	config := kernel.Config{Window: windowSeconds * time.Second, StreamCount: streamCount}
	local, err := kernel.New(config)
	if err != nil {
		return err
	}
	ticksBySecond := simulateTicks(streamCount, windowSeconds+updateCount)
	expected, err := timeUpdates(local, "in process", ticksBySecond, nil)
	if err != nil {
		return err
	}
	paths := []string{"worker"}
	if streamCount <= maxBaselineStreams {
		paths = append(paths, "worker, whole matrix")
	}
	for i, path := range paths {
		client, err := worker.Dial(ctx, address, config)
		if err != nil {
			return err
		}
		var readStrongest func() (kernel.Pair, error)
		if i > 0 {
			readStrongest = func() (kernel.Pair, error) { return findStrongestInMatrix(client, streamCount) }
		}
		actual, err := timeUpdates(client, path, ticksBySecond, readStrongest)
		if client.Close(); err != nil {
			return err
		}
		if err := checkSamePair(path, actual, expected); err != nil {
			return err
		}
	}
	if streamCount > maxBaselineStreams {
		return nil
	}
	var actual kernel.Pair
	wallTime, cpuTime := measureTimes(func() { actual = findStrongestByBaseline(ticksBySecond[updateCount:]) })
	printUpdateRow(streamCount, "baseline", formatMilliseconds(wallTime), "", formatMilliseconds(cpuTime), "")
	return checkSamePair("baseline", actual, expected)
}

func findStrongestInMatrix(client *worker.Client, streamCount int) (strongest kernel.Pair, _ error) {
	streams := make([]int, streamCount)
	for i := range streams {
		streams[i] = i
	}
	err := client.ReadMatrix(streams, func(row int, correlations []float64) {
		for i, correlation := range correlations[1:] {
			if math.Abs(correlation) > math.Abs(strongest.Correlation) {
				strongest = kernel.Pair{First: row, Second: row + 1 + i, Correlation: correlation}
			}
		}
	})
	return strongest, err
}

func checkSamePair(path string, actual, expected kernel.Pair) error {
	if actual.First != expected.First || actual.Second != expected.Second || !(math.Abs(actual.Correlation-expected.Correlation) <= 1e-9) {
		return fmt.Errorf("%s: the strongest pair is %+v, but %+v in process", path, actual, expected)
	}
	return nil
}

// simulateTicks returns random walks, each sampled at a new random time within every second.
func simulateTicks(streamCount, secondCount int) [][]kernel.Tick {
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float64, streamCount)
	ticksBySecond := make([][]kernel.Tick, secondCount)
	for second := range ticksBySecond {
		for stream := range values {
			values[stream] += random.NormFloat64()
			timeNs := int64(second+1)*1e9 - random.Int64N(1e9)
			ticksBySecond[second] = append(ticksBySecond[second], kernel.Tick{Stream: stream, TimeNs: timeNs, Value: values[stream]})
		}
	}
	return ticksBySecond
}

// timeUpdates fills the window, moves it second by second, prints a table row, and returns
// the last strongest pair. readStrongest, if not nil, is part of each update and supplies that pair.
func timeUpdates(e engine, path string, ticksBySecond [][]kernel.Tick, readStrongest func() (kernel.Pair, error)) (strongest kernel.Pair, err error) {
	update := func(ticks []kernel.Tick, endSecond int) (kernel.Pair, error) {
		if err := e.Add(ticks); err != nil {
			return kernel.Pair{}, err
		}
		result, err := e.Compute(kernel.Request{EndNs: int64(endSecond) * 1e9, Top: 10, With: kernel.AllStreams})
		switch {
		case err != nil:
			return kernel.Pair{}, err
		case readStrongest != nil:
			return readStrongest()
		}
		return result.Pairs[0], nil
	}
	runtime.GC() // frees the previous path's kernel
	firstWindowTime, _ := measureTimes(func() { strongest, err = update(slices.Concat(ticksBySecond[:windowSeconds]...), windowSeconds) })
	var wallTimes []time.Duration
	var totalCPUTime time.Duration
	for second := windowSeconds; second < len(ticksBySecond) && err == nil; second++ {
		wallTime, cpuTime := measureTimes(func() { strongest, err = update(ticksBySecond[second], second+1) })
		wallTimes, totalCPUTime = append(wallTimes, wallTime), totalCPUTime+cpuTime
	}
	if err != nil {
		return strongest, err
	}
	slices.Sort(wallTimes)
	printUpdateRow(len(ticksBySecond[0]), path, formatMilliseconds(wallTimes[len(wallTimes)/2]), formatMilliseconds(slices.Max(wallTimes)),
		formatMilliseconds(totalCPUTime/time.Duration(len(wallTimes))), formatMilliseconds(firstWindowTime))
	return strongest, nil
}

func formatMilliseconds(d time.Duration) string {
	return humanize.FormatFloat("#,###.#", d.Seconds()*1e3)
}

func printUpdateRow(streamCount int, path, median, slowest, cpu, firstWindow string) {
	count := int64(streamCount)
	fmt.Printf("| %s | %s | %s | %s | %s | %s | %s |\n", humanize.Comma(count), humanize.Comma(count*(count-1)/2), path, median, slowest, cpu, firstWindow)
}
