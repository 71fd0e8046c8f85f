// Package verify rereads a run's files, and compares them with the checksums in their report and with Kafka's records.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"nxwriter/internal/cli/inspect"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/writer"
)

// maxExampleCount limits the paths that one entry of Result.Unchecked names.
const maxExampleCount = 3

// datasetCostBytes is the number of bytes that take as long to read as a dataset takes to open.
const datasetCostBytes = 256 << 10

// Options configure a verification.
type Options struct {
	// Kafka is the cluster to compare the file with, or nil.
	Kafka   *kafka.Config
	Timeout time.Duration // for each response of Kafka
	// ReportProgress receives the fraction that is done of a stage.
	ReportProgress func(stage string, fraction float64)
}

// Result is the outcome of a verification.
type Result struct {
	Path     string    `json:"path"`
	OK       bool      `json:"ok"`
	Problems []Problem `json:"problems"`
	// Unchecked says what could not be verified, and why.
	Unchecked []string `json:"unchecked"`

	FileCount     int   `json:"files"`
	DatasetCount  int   `json:"datasets"`
	ChecksumCount int   `json:"checksums"`
	ReadBytes     int64 `json:"read_bytes"` // after decompression
	// KafkaSampleCount is nil unless the file was compared with Kafka.
	KafkaSampleCount *int64 `json:"kafka_samples,omitzero"`
}

// Kind classifies a Problem.
type Kind string

// The values of Problem.Kind.
const (
	Damaged    Kind = "damaged"
	Missing    Kind = "missing"
	Incomplete Kind = "incomplete"
	Differs    Kind = "differs" // from Kafka
)

// Problem is a finding about a file, or about one of its objects.
type Problem struct {
	Kind    Kind   `json:"kind"`
	File    string `json:"file"`
	Dataset string `json:"dataset,omitzero"`
	Message string `json:"message"`
}

func (r *Result) addProblem(kind Kind, filePath, datasetPath, format string, args ...any) {
	r.Problems = append(r.Problems, Problem{kind, filePath, datasetPath, fmt.Sprintf(format, args...)})
}

func (r *Result) addUnchecked(format string, args ...any) {
	r.Unchecked = append(r.Unchecked, fmt.Sprintf(format, args...))
}

func formatExamples(paths []string) string {
	return strings.Join(report.Abridge(slices.Clip(paths), maxExampleCount), ", ")
}

type verifier struct {
	Options
	Result
	master inspect.File
	// The sizes on disk of all files, and of those that have been read.
	totalBytes, doneBytes int64
	pathsWithoutChecksum  []string
}

// Run verifies a file and its data files. Damage is part of the Result; an error means that the verification could not be completed.
func Run(ctx context.Context, path string, options Options) (Result, error) {
	v := &verifier{Options: options, Result: Result{Path: path, Problems: []Problem{}, Unchecked: []string{}}}
	var err error
	v.ReportProgress("listing the datasets", 0)
	v.master, err = inspect.Read(path)
	if openErr, isDamaged := errors.AsType[*inspect.OpenError](err); isDamaged {
		v.addProblem(Damaged, path, "", "it cannot be opened (after a kill, try nxwriter recover): %v", openErr.Cause)
		return v.Result, nil
	} else if err != nil {
		return v.Result, err
	}
	v.checkCompleteness()
	if !v.master.Closed {
		return v.Result, nil
	}
	finished := cmp.Or(v.master.Report, &report.Finished{})
	if err := v.checkFiles(ctx, finished); err != nil {
		return v.Result, err
	}
	v.describeMissingChecksums()
	if options.Kafka != nil {
		err = v.compareWithKafka(ctx, finished)
	}
	v.OK = len(v.Problems) == 0
	return v.Result, err
}

func (v *verifier) checkCompleteness() {
	switch master := &v.master; {
	case !master.Closed:
		v.addProblem(Incomplete, v.Path, "", "the file is open: it is being written, or its writer was killed (see nxwriter recover)")
	case master.Unfinished:
		v.addProblem(Incomplete, v.Path, "", "the file has no readable report: its job has not run to its end, or the report is damaged")
	case master.Report != nil && !master.Report.OK:
		v.addProblem(Incomplete, v.Path, "", "its job failed: %s", master.Report.Message)
	}
	if v.master.SupersededBy != "" {
		v.addProblem(Incomplete, v.Path, "", "it is superseded by %s", v.master.SupersededBy)
	}
}

func (v *verifier) describeMissingChecksums() {
	const consequence = "they were read, but changed values cannot be detected"
	switch count := len(v.pathsWithoutChecksum); {
	case count == 0:
	case v.master.Report == nil:
		v.addUnchecked("the values of %d datasets, because the file has no report: %s", count, consequence)
	case v.master.Report.Window.IsZero():
		v.addUnchecked("the values of %d datasets, because the file is from an earlier release, which stored no checksums: %s", count, consequence)
	default:
		v.addUnchecked("the values of %d datasets without a checksum (%s): %s", count, formatExamples(v.pathsWithoutChecksum), consequence)
	}
}

func (v *verifier) checkFiles(ctx context.Context, finished *report.Finished) error {
	v.totalBytes = v.master.Size
	for _, dataFile := range finished.DataFiles {
		v.totalBytes += dataFile.Size
	}
	for _, path := range v.master.MissingDataFiles {
		v.addProblem(Missing, path, "", "this data file does not exist, so HDF5 reads its rows as zeros%s", v.describeUsers(path))
	}
	if err := v.checkDatasets(ctx, &v.master, finished.Checksums); err != nil {
		return err
	}
	for _, expected := range finished.DataFiles {
		path, problemCount := inspect.ResolveDataFile(v.Path, filepath.Base(expected.Path)), len(v.Problems)
		file, err := inspect.Read(path)
		switch openErr, isDamaged := errors.AsType[*inspect.OpenError](err); {
		case errors.Is(err, fs.ErrNotExist): // in MissingDataFiles
			continue
		case err != nil && !isDamaged:
			return err
		case file.Size < expected.Size:
			v.addProblem(Damaged, path, "", "this data file is truncated: it has %d of %d bytes", file.Size, expected.Size)
		case err != nil:
			v.addProblem(Damaged, path, "", "this data file cannot be opened: %v", openErr.Cause)
		case file.Size > expected.Size:
			v.addProblem(Damaged, path, "", "this data file has %d bytes; expected %d", file.Size, expected.Size)
		}
		if err == nil {
			if err := v.checkDatasets(ctx, &file, expected.Checksums); err != nil {
				return err
			}
		}
		if len(v.Problems) > problemCount {
			v.Problems[problemCount].Message += v.describeUsers(path)
		}
	}
	return nil
}

// describeUsers names the master's virtual datasets that have rows in a data file.
func (v *verifier) describeUsers(dataFilePath string) string {
	if paths := v.master.VirtualDatasets[dataFilePath]; len(paths) > 0 {
		return "; the file holds rows of " + strings.Join(paths, ", ")
	}
	return ""
}

// checkDatasets reads every dataset of one file once, whichever links lead to it.
func (v *verifier) checkDatasets(ctx context.Context, file *inspect.File, checksums report.Checksums) error {
	h5, err := hdf5.Open(file.Path, hdf5.Read)
	if err != nil {
		return fmt.Errorf("%s: %w", file.Path, err)
	}
	defer h5.Close()
	nodes, totalBytes, readBytes := map[uint64]*inspect.Node{}, int64(1), int64(0)
	firstDatasetCount := v.DatasetCount
	var unreadablePaths []string
	for node := range file.Root.All {
		if node.Error != "" {
			unreadablePaths = append(unreadablePaths, node.Path)
			v.addProblem(Damaged, file.Path, node.Path, "it cannot be read: %s", node.Error)
		} else if node.Kind == inspect.Dataset && !node.IsVirtual {
			nodes[node.Address], totalBytes = node, totalBytes+node.SizeBytes+datasetCostBytes
		}
	}
	countBytes := func(byteCount int) error {
		readBytes += int64(byteCount)
		fraction := min(1, float64(readBytes+int64(v.DatasetCount-firstDatasetCount)*datasetCostBytes)/float64(totalBytes))
		v.ReportProgress("reading", (float64(v.doneBytes)+float64(file.Size)*fraction)/float64(v.totalBytes))
		return ctx.Err()
	}
	checkDataset := func(path string) {
		dataset, err := h5.Open(path)
		if err != nil {
			if !slices.ContainsFunc(unreadablePaths, func(other string) bool { return strings.HasPrefix(path+"/", other+"/") }) {
				v.addProblem(Missing, file.Path, path, "the report has its checksum, but it cannot be opened: %v", err)
			}
			return
		}
		defer dataset.Close()
		address, _ := dataset.Address() // inspect.Read has reported any error
		expected, hasChecksum := checksums[path]
		node := nodes[address]
		if delete(nodes, address); slices.Contains(unreadablePaths, path) {
			return
		}
		actual, err := writer.ComputeChecksum(dataset, countBytes)
		switch v.DatasetCount++; {
		case ctx.Err() != nil:
		case err != nil && (hasChecksum || !errors.Is(err, hdf5.ErrUnsupportedType)):
			v.addProblem(Damaged, file.Path, path, "it cannot be read: %v", err)
		case hasChecksum && actual != expected:
			v.addProblem(Damaged, file.Path, path, "its CRC-32C is %08x; expected %08x", actual, expected)
		case hasChecksum:
			v.ChecksumCount++
		case strings.Contains(path, "/"+writer.ReportName): // it is written after its own checksums
		case node.SizeBytes > 0 && !dataset.IsCompact(): // the checksum of an object header covers a compact dataset
			v.pathsWithoutChecksum = append(v.pathsWithoutChecksum, path)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(checksums)) {
		if checkDataset(path); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	for node := range file.Root.All {
		if nodes[node.Address] == node && ctx.Err() == nil {
			checkDataset(node.Path)
		}
	}
	v.FileCount, v.doneBytes, v.ReadBytes = v.FileCount+1, v.doneBytes+file.Size, v.ReadBytes+readBytes
	return ctx.Err()
}
