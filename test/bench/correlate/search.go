package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/correlate/simulation"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/encode"
)

const logsPerPlantedPair = 40

func benchmarkSearch(binary string, logCount, unrelatedRunCount, plantedRunCount int) error {
	plantedCount := max(1, logCount/logsPerPlantedPair)
	query := significance.Query{Top: plantedCount, With: kernel.AllStreams}
	var foundCount, falseRunCount int
	for run := range plantedRunCount + unrelatedRunCount {
		isPlanted, pairCount := run < plantedRunCount, 0
		if isPlanted {
			pairCount = plantedCount
		}
		logs := simulation.NewGenerator(uint64(run), time.Hour).DrawRun(logCount, pairCount)
		findings, err := significance.Search(context.Background(), logs, query, runtime.GOMAXPROCS(0))
		if err != nil {
			return err
		}
		foundCount += simulation.CountPlanted(findings, pairCount)
		if !isPlanted && len(findings) > 0 {
			falseRunCount++
		}
	}
	fmt.Printf("The significance search on seeded runs of %d logs of an hour.\n\n", logCount)
	fmt.Println("| Measure | Result | Goal |\n|---|--:|--:|")
	fmt.Printf("| Planted pairs in the top %d ranks | %d of %d | 95 %% |\n", plantedCount, foundCount, plantedCount*plantedRunCount)
	fmt.Printf("| Runs of unrelated logs with a finding | %d of %d | 5 %% |\n", falseRunCount, unrelatedRunCount)
	return timeFileCommand(binary, simulation.NewGenerator(0, time.Hour).DrawRun(logCount, plantedCount))
}

func timeFileCommand(binary string, logs []significance.Series) error {
	directory, err := os.MkdirTemp("", "nxcorrelate-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	path := filepath.Join(directory, "run.nxs")
	if err := writeRunFile(path, logs); err != nil {
		return err
	}
	for _, flags := range [][]string{nil, {"--json"}} {
		command := exec.Command(binary, append([]string{"file", path}, flags...)...)
		var output []byte
		wallTime, _ := measureTimes(func() { output, err = command.Output() })
		if err != nil {
			return fmt.Errorf("%s: %w", command, err)
		}
		var searchOutput struct {
			Significant []struct{} `json:"significant"`
		}
		if !strings.HasPrefix(string(output), "correlation") && (json.Unmarshal(output, &searchOutput) != nil || len(searchOutput.Significant) == 0) {
			return fmt.Errorf("%s found no pair: %.200s", command, output)
		}
		cpuTime := command.ProcessState.UserTime() + command.ProcessState.SystemTime()
		fmt.Printf("| `%s` | %.1f s, with %.1f s of CPU | 30 s |\n", strings.Join(append([]string{"nxcorrelate file"}, flags...), " "), wallTime.Seconds(), cpuTime.Seconds())
	}
	return nil
}

func writeRunFile(path string, logs []significance.Series) (err error) {
	file, err := hdf5.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for index, series := range logs {
		times, values := make([]int64, len(series)), make([]float64, len(series))
		for i, sample := range series {
			times[i], values[i] = sample.TimeNs, sample.Value
		}
		group, err := file.CreateGroup(fmt.Sprintf("log_%05d", index), false)
		if err != nil {
			return err
		}
		_, valueErr := group.CreateValue("value", encode.Array(values))
		timeDataset, timeErr := group.CreateValue("time", encode.Array(times))
		if err := errors.Join(valueErr, timeErr); err != nil {
			return err
		}
		if err := errors.Join(group.SetAttributes(ndarray.Attribute{Name: "NX_class", Value: ndarray.String("NXlog")}),
			timeDataset.SetAttributes(ndarray.Attribute{Name: "units", Value: ndarray.String("ns")})); err != nil {
			return err
		}
	}
	return nil
}
