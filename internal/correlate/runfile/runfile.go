// Package runfile reads the scalar NXlogs of a NeXus file, with their times in nanoseconds since 1970.
package runfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/hdf5"
)

// Run is the scalar logs of a file. The index of a log is its stream index.
type Run struct {
	Names  []string // group paths
	Series []significance.Series
	// Warnings describe what was excluded or assumed. They contain text from the file.
	Warnings []string

	indexByPath map[string]int // has every path that leads to a log
}

// Read loads the scalar logs whose paths match.
func Read(path string, match *regexp.Regexp) (*Run, error) {
	file, err := hdf5.Open(path, hdf5.Read)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := &Run{indexByPath: map[string]int{}}
	if err := r.readLogs(file, match); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func (r *Run) readLogs(file *hdf5.File, match *regexp.Regexp) error {
	groups, err := findLogGroups(file, r.addWarning)
	if err != nil {
		return err
	}
	groups = slices.DeleteFunc(groups, func(paths []string) bool { return !slices.ContainsFunc(paths, match.MatchString) })
	logs := r.describeScalarLogs(file, groups)
	if err := checkLimits(logs); err != nil {
		return err
	}
	replacedCount := 0
	for _, l := range logs {
		samples, err := l.readSamples(file)
		if err != nil {
			r.warnExcluded(l.path, err)
			continue
		}
		if skippedCount := l.sampleCount - len(samples); skippedCount > 0 {
			r.addWarning("%s: skipped %d of %d samples as NaN, infinite or out of range", l.path, skippedCount, l.sampleCount)
		}
		for _, alias := range l.aliases {
			r.indexByPath[alias] = len(r.Names)
		}
		series := significance.NewSeries(samples)
		replacedCount += len(samples) - len(series)
		r.Names, r.Series = append(r.Names, l.path), append(r.Series, series)
	}
	r.warnAboutDistantClocks()
	if replacedCount > 0 {
		r.addWarning("samples replaced by a later row with the same time: %d", replacedCount)
	}
	return nil
}

// findEndRange returns the logs that end first and last, or -1 and -1 if no log has a sample.
func (r *Run) findEndRange() (earliest, latest int) {
	earliest, latest = -1, -1
	for index, series := range r.Series {
		if len(series) > 0 && (earliest < 0 || series.EndNs() < r.Series[earliest].EndNs()) {
			earliest = index
		}
		if len(series) > 0 && (latest < 0 || series.EndNs() > r.Series[latest].EndNs()) {
			latest = index
		}
	}
	return earliest, latest
}

// warnAboutDistantClocks detects a log whose times are relative to the run's start, but have no start attribute.
func (r *Run) warnAboutDistantClocks() {
	earliest, latest := r.findEndRange()
	if earliest < 0 {
		return
	}
	firstYear, lastYear := time.Unix(0, r.Series[earliest].EndNs()).UTC().Year(), time.Unix(0, r.Series[latest].EndNs()).UTC().Year()
	if lastYear-firstYear > 1 {
		r.addWarning("%s ends in %d and %s in %d; check the units and start of their times, because logs that do not overlap cannot correlate",
			r.Names[earliest], firstYear, r.Names[latest], lastYear)
	}
}

func (r *Run) describeScalarLogs(file *hdf5.File, groups [][]string) (logs []logDescription) {
	var nonScalarPaths []string
	for _, paths := range groups {
		l, err := describeLog(file, paths[0], r.addWarning)
		switch {
		case errors.Is(err, errNotScalar):
			nonScalarPaths = append(nonScalarPaths, paths[0])
		case err != nil:
			r.warnExcluded(paths[0], err)
		default:
			l.aliases = paths
			logs = append(logs, l)
		}
	}
	if count := len(nonScalarPaths); count > 0 {
		r.addWarning("logs excluded because they are not scalar: %d, such as %s", count, strings.Join(nonScalarPaths[:min(count, 3)], ", "))
	}
	return logs
}

func checkLimits(logs []logDescription) error {
	if len(logs) > kernel.MaxStreams {
		return fmt.Errorf("%d scalar logs exceed the limit of %d; select logs with --match", len(logs), kernel.MaxStreams)
	}
	totalRowCount := 0
	for _, l := range logs {
		if totalRowCount += min(l.maxRowCount, kernel.MaxTicks+1); totalRowCount > kernel.MaxTicks {
			longest := slices.MaxFunc(logs, func(a, b logDescription) int { return a.maxRowCount - b.maxRowCount })
			return fmt.Errorf("more than %d samples, with %d in %s; select logs with --match", kernel.MaxTicks, longest.maxRowCount, longest.path)
		}
	}
	return nil
}

func (r *Run) addWarning(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *Run) warnExcluded(path string, cause error) { r.addWarning("%s: excluded: %v", path, cause) }

// FindLog returns the index of the log with this path, or else of the only one whose
// path contains these whole components, such as "monitor_1" in /entry/monitor_1/counts.
func (r *Run) FindLog(name string) (int, error) {
	path := "/" + strings.Trim(name, "/")
	if index, isExact := r.indexByPath[path]; isExact {
		return index, nil
	}
	var matches []int
	for alias, index := range r.indexByPath {
		if strings.Contains(alias+"/", path+"/") {
			matches = append(matches, index)
		}
	}
	slices.Sort(matches)
	switch matches = slices.Compact(matches); len(matches) {
	case 0:
		return 0, fmt.Errorf("none of the %d scalar logs is named %q", len(r.Names), name)
	case 1:
		return matches[0], nil
	default:
		return 0, fmt.Errorf("%q matches %d logs, such as %s and %s", name, len(matches), r.Names[matches[0]], r.Names[matches[1]])
	}
}

// ComputePlainCorrelations runs a kernel on the logs' whole duration. It returns the
// kernel, which has the matrix, and the pairs that request ranks. It sets request.EndNs.
func (r *Run) ComputePlainCorrelations(request kernel.Request) (*kernel.Kernel, []kernel.Pair, error) {
	k, err := kernel.New(kernel.Config{Window: kernel.MaxTimeNs, StreamCount: max(1, len(r.Series))})
	if err != nil {
		return nil, nil, err
	}
	var ticks []kernel.Tick
	for stream, series := range r.Series {
		ticks = ticks[:0]
		for _, sample := range series {
			ticks = append(ticks, kernel.Tick{Stream: stream, TimeNs: sample.TimeNs, Value: sample.Value})
		}
		if err := k.Add(ticks); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", r.Names[stream], err)
		}
	}
	if _, latest := r.findEndRange(); latest >= 0 {
		request.EndNs = max(0, r.Series[latest].EndNs())
	}
	result, err := k.Compute(request)
	return k, result.Pairs, err
}
