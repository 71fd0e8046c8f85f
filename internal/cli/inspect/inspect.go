// Package inspect describes a NeXus file: its tree, its data files, and the report that the writer stored in it.
package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/protocol/report"
)

// File describes a file.
type File struct {
	Path string `json:"path"`
	Size int64  `json:"size_bytes"`
	// Closed is false while a writer has the file open, and after it was killed.
	Closed bool             `json:"closed"`
	Report *report.Finished `json:"report"` // nil if the file has none
	// Unfinished marks a job's file that has neither a report nor a writer.
	Unfinished bool `json:"unfinished"`
	// SupersededBy is the path of the latest revision in the same directory, if there is one.
	SupersededBy string `json:"superseded_by,omitzero"`
	// MissingDataFiles lists the paths that the report or a virtual dataset names, and that do not exist.
	MissingDataFiles []string `json:"missing_data_files,omitempty"`
	// VirtualDatasets maps the path of a data file to the datasets that have rows in it.
	VirtualDatasets map[string][]string `json:"-"`
	Root            *Node               `json:"root"`
	// UnreadableCount counts the nodes that have an Error.
	UnreadableCount int `json:"unreadable"`
}

// OpenError is the error of Read for a readable file that the HDF5 library rejects.
type OpenError struct {
	Path  string
	Cause error
}

func (e *OpenError) Error() string {
	return fmt.Sprintf("%s is not an HDF5 file, or is damaged (after a kill, try nxwriter recover): %v", e.Path, e.Cause)
}

// Read describes a file, which may still be being written.
func Read(path string) (File, error) {
	handle, err := os.Open(path) // its errors are more specific than the library's
	if err != nil {
		return File{}, err
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return File{}, errors.Join(err, fmt.Errorf("%s is not a file", path))
	}
	hasWriter, err := jobstore.HasWriter(path) // before the report is read, because the job may finish meanwhile
	lacksWriter := err == nil && !hasWriter
	f := File{Path: path, Size: info.Size(), Closed: hdf5.IsClosed(path), VirtualDatasets: map[string][]string{}}
	h5, err := hdf5.Open(path, hdf5.Read)
	if err != nil {
		return f, &OpenError{path, err}
	}
	defer h5.Close()
	f.Root = (&treeReader{File: &f, h5: h5, pathsByAddress: map[uint64]string{}}).readNode("/")
	isJobFile := strings.HasPrefix(f.Root.Attributes["creator"], "nxwriter ") // a template has no creator
	f.Unfinished = isJobFile && f.Report == nil && (f.Closed || lacksWriter)
	if f.Report != nil {
		f.SupersededBy = findLatestRevision(path, f.Report)
	}
	f.MissingDataFiles, err = findMissingDataFiles(&f)
	return f, err
}

// ResolveDataFile returns the path of a data file that the master file at masterPath refers to as name.
func ResolveDataFile(masterPath, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	if info, err := os.Lstat(masterPath); err == nil && info.Mode()&fs.ModeSymlink != 0 { // the library also follows the link
		target, _ := filepath.EvalSymlinks(masterPath)
		masterPath = cmp.Or(target, masterPath)
	}
	return filepath.Join(filepath.Dir(masterPath), name)
}

func findMissingDataFiles(f *File) (missingPaths []string, err error) {
	paths := slices.Collect(maps.Keys(f.VirtualDatasets))
	if f.Report != nil {
		for _, dataFile := range f.Report.DataFiles {
			paths = append(paths, ResolveDataFile(f.Path, filepath.Base(dataFile.Path)))
		}
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			missingPaths = append(missingPaths, path)
		} else if err != nil {
			return nil, err
		}
	}
	return missingPaths, nil
}

// findLatestRevision ignores a file with a revision's name that belongs to another job, or to an earlier run of this one.
func findLatestRevision(path string, finalReport *report.Finished) string {
	revision, err := Read(outputdir.NextRevisionName(path, max(1, finalReport.Revision)))
	if other := revision.Report; err != nil || other != nil && (other.JobID != finalReport.JobID || other.Time < finalReport.Time) {
		return ""
	}
	return cmp.Or(revision.SupersededBy, revision.Path)
}
