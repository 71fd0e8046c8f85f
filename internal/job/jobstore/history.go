package jobstore

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"nxwriter/internal/protocol/report"
)

// History holds the whole final report of every file and revision in an output directory.
type History struct{ directory string }

// History returns the store's reports.
func (s *Store) History() History { return History{s.joinPath(reportsDirectory)} }

var reportFileName = regexp.MustCompile(`^(\d+-[0-9a-f]{32}-\d+)\.json$`)

// ReportID returns the id of a report in the history. Ids sort by the reports' times.
func ReportID(finalReport *report.Finished) string {
	return fmt.Sprintf("%015d-%s-%d", finalReport.Time, hashName(finalReport.JobID), finalReport.Revision)
}

// Save stores a report. Saving it again changes nothing.
func (h History) Save(finalReport *report.Finished) error {
	return writeJSON(filepath.Join(h.directory, ReportID(finalReport)+".json"), finalReport)
}

// List returns the ids of all reports, newest first.
func (h History) List() (ids []string, err error) {
	entries, err := os.ReadDir(h.directory)
	for _, entry := range slices.Backward(entries) {
		if match := reportFileName.FindStringSubmatch(entry.Name()); match != nil {
			ids = append(ids, match[1])
		}
	}
	return ids, err
}

// Load reads a report. It returns fs.ErrNotExist for an unknown or malformed id.
func (h History) Load(id string) (finalReport report.Finished, err error) {
	if !reportFileName.MatchString(id + ".json") {
		return finalReport, fmt.Errorf("report %q: %w", id, fs.ErrNotExist)
	}
	err = readJSON(filepath.Join(h.directory, id+".json"), &finalReport)
	return finalReport, err
}
