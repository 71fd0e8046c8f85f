package client

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
)

// Await follows the job of an accepted command to its final report, without a
// timeout, because a job outlives its writer.
func (c *Client) Await(ctx context.Context, answer report.Answer, progress func(job report.Job, at time.Time)) (report.Finished, error) {
	if answer.Code == http.StatusOK { // nothing changed, perhaps because the job has ended
		switch latestReport, err := c.findLatestReport(ctx, answer.JobID); {
		case err != nil:
			return report.Finished{}, err
		case latestReport.finalReport != nil:
			return *latestReport.finalReport, nil
		}
	}
	var finalReport report.Finished
	err := c.receiveUntil(ctx, func(message receivedReport) bool {
		if message.finalReport != nil && message.finalReport.JobID == answer.JobID {
			finalReport = *message.finalReport
			return true
		}
		for _, w := range c.view.getOverview(time.Now()).Writers {
			if i := findJobIndex(w.Jobs, answer.JobID); i >= 0 {
				job := w.Jobs[i]
				if w.Silent {
					job.Warnings = append(slices.Clip(job.Warnings), fmt.Sprintf("writer %s sends no status; the next one on its output directory resumes the job", w.ServiceID))
				}
				progress(job, time.UnixMilli(w.Time))
			}
		}
		return false
	})
	return finalReport, err
}

func findJobIndex(jobs []report.Job, id string) int {
	return slices.IndexFunc(jobs, func(job report.Job) bool { return job.JobID == id })
}

// findLatestReport finds the newest status or final report of a job, in increasing time ranges.
func (c *Client) findLatestReport(ctx context.Context, jobID string) (latestReport receivedReport, err error) {
	const day = 24 * time.Hour
	quotedID := report.Marshal(jobID)
	for _, age := range []time.Duration{overviewPeriod, time.Hour, day, 365 * day} {
		err := c.scanReports(ctx, age, func(record kafka.Record) {
			if !bytes.Contains(record.Value, quotedID) { // much faster than decoding
				return
			}
			if message := decodeReport(record.Value, time.Time{}); message.finalReport != nil && message.finalReport.JobID == jobID || message.status != nil && findJobIndex(message.status.Jobs, jobID) >= 0 {
				latestReport = message
			}
		})
		if err != nil || latestReport != (receivedReport{}) {
			return latestReport, err
		}
	}
	return latestReport, fmt.Errorf("topic %q no longer has a report on job %q; nxwriter inspect shows the one in its file", c.settings.StatusTopic, jobID)
}
