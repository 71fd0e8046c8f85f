package dashboard

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/protocol/report"
)

const (
	maxAnnouncedRuns = 200
	maxCachedRuns    = 10_000
)

// history joins the reports in the job store with those announced on the status
// topic, whose writers may have another output directory. Both are keyed by jobstore.ReportID.
type history struct {
	store jobstore.History

	mu               sync.Mutex
	announcedReports map[string]report.Finished
	summaries        map[string]finishedRun // a cache, as reports do not change
}

func newHistory(store jobstore.History) *history {
	return &history{store: store, announcedReports: map[string]report.Finished{}, summaries: map[string]finishedRun{}}
}

// finishedRun is a report without its streams.
type finishedRun struct {
	ID           string   `json:"id"`
	JobID        string   `json:"job_id"`
	Revision     int      `json:"revision"`
	IsSuperseded bool     `json:"superseded"`
	FileName     string   `json:"file_name"`
	Path         string   `json:"path"`
	TimeMs       int64    `json:"time"`
	OK           bool     `json:"ok"`
	Message      string   `json:"message"`
	Warnings     []string `json:"warnings"`
	SizeBytes    int64    `json:"size_bytes"`
}

func (h *history) addAnnounced(reports []report.Finished) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, finalReport := range reports {
		h.announcedReports[jobstore.ReportID(&finalReport)] = finalReport
	}
	for len(h.announcedReports) > maxAnnouncedRuns {
		delete(h.announcedReports, slices.Min(slices.Collect(maps.Keys(h.announcedReports))))
	}
}

// listRuns returns the newest maxCount runs, newest first, and the number of all.
func (h *history) listRuns(maxCount int) (runs []finishedRun, totalCount int, err error) {
	ids, err := h.store.List()
	isStored := map[string]bool{}
	for _, id := range ids {
		isStored[trimTime(id)] = true
	}
	h.mu.Lock()
	for id := range h.announcedReports {
		if !isStored[trimTime(id)] {
			ids = append(ids, id)
		}
	}
	h.mu.Unlock()
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(b, a) })

	newestRevisions := map[string]int{}
	for _, id := range ids[:min(len(ids), maxCount, maxCachedRuns)] {
		run, loadErr := h.getSummary(id)
		if err = errors.Join(err, loadErr); loadErr == nil {
			newestRevisions[run.JobID] = max(newestRevisions[run.JobID], run.Revision)
			run.IsSuperseded = run.Revision < newestRevisions[run.JobID]
			runs = append(runs, run)
		}
	}
	return runs, len(ids), err
}

// trimTime reduces a report's id to its job and revision, as a report is dated anew when it is sent.
func trimTime(id string) string {
	_, jobAndRevision, _ := strings.Cut(id, "-")
	return jobAndRevision
}

func (h *history) getSummary(id string) (finishedRun, error) {
	h.mu.Lock()
	run, isCached := h.summaries[id]
	h.mu.Unlock()
	if isCached {
		return run, nil
	}
	f, err := h.getReport(id)
	if err != nil {
		return run, err
	}
	run = finishedRun{
		ID: id, JobID: f.JobID, Revision: max(1, f.Revision), FileName: f.FileName, Path: f.Path,
		TimeMs: f.Time, OK: f.OK, Message: f.Message, Warnings: f.Warnings, SizeBytes: f.Size,
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.summaries) > 2*maxCachedRuns {
		clear(h.summaries)
	}
	h.summaries[id] = run
	return run, nil
}

func (h *history) getReport(id string) (report.Finished, error) {
	storedReport, err := h.store.Load(id)
	h.mu.Lock()
	defer h.mu.Unlock()
	if announcedReport, isAnnounced := h.announcedReports[id]; err != nil && isAnnounced {
		return announcedReport, nil
	}
	return storedReport, err
}
