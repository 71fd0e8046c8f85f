package jobstore

import (
	"errors"
	"io/fs"
	"slices"
	"testing"

	"nxwriter/internal/protocol/report"
)

func TestHistoryListsEveryRevisionNewestFirst(t *testing.T) {
	store, _ := newJob(t)
	history := store.History()
	for i, timeMs := range []int64{999, 1000, 1000} {
		finalReport := &report.Finished{Header: report.Header{Time: timeMs}, JobID: "../a", Revision: i + 1, Streams: []report.Stream{{Written: 7}}}
		checkErrors(t, history.Save(finalReport), history.Save(finalReport))
	}

	ids, err := history.List()
	var revisions []int
	for _, id := range ids {
		finalReport, err := history.Load(id)
		if checkErrors(t, err); finalReport.Streams[0].Written == 7 {
			revisions = append(revisions, finalReport.Revision)
		}
	}
	if err != nil || !slices.Equal(revisions, []int{3, 2, 1}) {
		t.Errorf("the revisions are %v, with error %v; expected [3 2 1]", revisions, err)
	}
	if _, err := history.Load("../" + reportsDirectory + "/" + ids[0]); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an id with a path gave %v; expected fs.ErrNotExist", err)
	}
}
