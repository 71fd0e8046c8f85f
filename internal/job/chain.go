package job

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"nxwriter/internal/job/jobstore"
)

// chainReader reads the records of the other jobs in a chain of switches, which other writers may own.
type chainReader struct {
	store *jobstore.Store

	finishedIDs []string // neighbours whose records are final
	runningID   string   // the first successor that had not finished
	failures    []string // of the successors before runningID
}

// findRecord returns a job's record, or nil if it has none that can be read.
func (c *chainReader) findRecord(jobID string) *jobstore.Record {
	if jobID != "" {
		if record, _, err := c.store.Find(jobID); err == nil {
			return &record
		}
	}
	return nil
}

// readNeighbours returns the records of the predecessor and the successor, but a final record only once.
func (c *chainReader) readNeighbours(record *jobstore.Record) (events []LinkedJobRead) {
	for _, id := range []string{record.Predecessor, record.Successor} {
		if id == "" || slices.Contains(c.finishedIDs, id) {
			continue
		}
		if linkedRecord, done, err := c.store.Find(id); err == nil {
			if events = append(events, LinkedJobRead{linkedRecord}); done {
				c.finishedIDs = append(c.finishedIDs, id)
			}
		}
	}
	return events
}

// checkEnd reports whether all successors of the chain's first job have finished.
func (c *chainReader) checkEnd(first *jobstore.Record) (event ChainEnded, hasEnded bool) {
	for {
		successor, done, err := c.store.Find(cmp.Or(c.runningID, first.Successor))
		if err != nil || !done || successor.RootJobID != first.JobID { // the record may have expired, or its id been reused
			return ChainEnded{c.failures}, errors.Is(err, fs.ErrNotExist) || err == nil && successor.RootJobID != first.JobID
		}
		if finalReport := successor.Finished; !finalReport.OK {
			c.failures = append(c.failures, fmt.Sprintf("the run continued in %q, which failed: %s", finalReport.FileName, finalReport.Message))
		}
		if c.runningID = successor.Successor; c.runningID == "" {
			return ChainEnded{c.failures}, true
		}
	}
}
