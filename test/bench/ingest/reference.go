package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"strconv"
)

//go:embed reference.py
var referenceScript string

// referenceResult is the best run of another reader.
type referenceResult struct {
	MegabytesPerSecond float64 `json:"megabytes_per_second"`
	CPUSecondsPerGB    float64 `json:"cpu_seconds_per_gb"`
	Version            string  `json:"version"`
}

func measureReferences(ctx context.Context, in input) (pyarrow, duckDB referenceResult, err error) {
	command := exec.CommandContext(ctx, *pythonPath, "-c", referenceScript, in.schemaFile, strconv.Itoa(in.lineCount))
	command.Stdin, command.Stderr = bytes.NewReader(in.data), os.Stderr
	var results map[string]referenceResult
	output, err := command.Output()
	if err == nil {
		err = json.Unmarshal(output, &results)
	}
	if err != nil {
		return pyarrow, duckDB, fmt.Errorf("reference.py: %w", err)
	}
	return results["pyarrow"], results["duckdb"], nil
}
