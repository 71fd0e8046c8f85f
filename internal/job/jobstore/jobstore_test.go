package jobstore

import (
	"encoding/json/v2"
	"errors"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func checkErrors(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

var minimalRecord = Record{Key: JobKey("../a job"), JobID: "../a job", Commands: []CommandRef{{Topic: "commands"}}}

func newJob(t *testing.T) (*Store, *Lease) {
	t.Helper()
	store, err := Open(t.TempDir())
	checkErrors(t, err)
	lease, err := store.Create(minimalRecord, []byte("{}"))
	checkErrors(t, err)
	t.Cleanup(lease.Release)
	return store, lease
}

// The file must never be edited: it is what writers in the field have left on disk.
func TestRecordOfVersion1KeepsAllItsKeys(t *testing.T) {
	const fixture = "testdata/record-v1.json"
	record, err := readRecord(fixture)
	original, readErr := os.ReadFile(fixture)
	rewritten, writeErr := json.Marshal(record, jsonOptions)
	var expected, actual map[string]any
	checkErrors(t, err, readErr, writeErr, json.Unmarshal(original, &expected), json.Unmarshal(rewritten, &actual))
	if !containsJSON(actual, expected) {
		t.Errorf("it was read as %s", rewritten)
	}
}

// containsJSON allows for keys that later releases add.
func containsJSON(actual, expected any) bool {
	object, _ := actual.(map[string]any)
	list, _ := actual.([]any)
	all := true
	switch expected := expected.(type) {
	case map[string]any:
		for key, value := range expected {
			all = all && containsJSON(object[key], value)
		}
	case []any:
		for i, value := range expected {
			all = all && len(list) == len(expected) && containsJSON(list[i], value)
		}
	default:
		return reflect.DeepEqual(actual, expected)
	}
	return all
}

func TestRecordOfNewerVersionIsReportedAndUnmodified(t *testing.T) {
	store, lease := newJob(t)
	checkErrors(t, os.WriteFile(lease.joinPath(recordFile), []byte(`{"version": 2, "commands": [{}]}`), 0o666))
	if records, err := store.Running(); len(records) > 0 || err == nil || !strings.Contains(err.Error(), lease.joinPath(recordFile)) {
		t.Errorf("got %v, %v", records, err)
	}
}

func TestFindReturnsRunningAndFinishedJobs(t *testing.T) {
	store, lease := newJob(t)
	if _, err := store.Create(minimalRecord, nil); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second job of the id: %v", err)
	}
	if _, done, err := store.Find(minimalRecord.JobID); done || err != nil {
		t.Errorf("running: %v, %v", done, err)
	}
	checkErrors(t, lease.SaveDone(minimalRecord), lease.Delete())
	store.Prune()
	if _, done, err := store.Find(minimalRecord.JobID); !done || err != nil {
		t.Errorf("retired: %v, %v", done, err)
	}
	expiryTime := time.Now().Add(-finishedRetention - time.Hour)
	checkErrors(t, os.Chtimes(store.donePath(minimalRecord.JobID), expiryTime, expiryTime))
	store.Prune()
	if _, _, err := store.Find(minimalRecord.JobID); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("pruned: %v", err)
	}
}

func TestExpiredLeaseIsTakenOverAndFenced(t *testing.T) {
	store, first := newJob(t)
	if _, err := store.Claim(minimalRecord, time.Hour); !errors.Is(err, ErrOwned) {
		t.Fatalf("a live owner's job: %v", err)
	}
	second, err := store.Claim(minimalRecord, 0)
	checkErrors(t, err)
	defer second.Release()
	for i, err := range []error{
		first.Renew(), first.Save(minimalRecord),
		first.MarkSuspended(), first.MarkResumed(), first.SaveDone(minimalRecord), first.Delete(),
	} {
		if !errors.Is(err, ErrLost) {
			t.Errorf("change %d: %v", i, err)
		}
	}
	checkErrors(t, second.Renew())
}

func TestAtMostOneConcurrentClaimSucceeds(t *testing.T) {
	store, lease := newJob(t)
	for range 50 {
		lease.ownerFile.Close() // as by a kill
		var successCount atomic.Int32
		var claimedLease atomic.Pointer[Lease]
		for successCount.Load() == 0 {
			var goroutines sync.WaitGroup
			for range 4 {
				goroutines.Go(func() {
					if l, err := store.Claim(minimalRecord, time.Hour); err == nil {
						successCount.Add(1)
						claimedLease.Store(l)
					}
				})
			}
			goroutines.Wait()
		}
		if lease = claimedLease.Load(); successCount.Load() != 1 {
			t.Fatalf("%d winners", successCount.Load())
		}
		checkErrors(t, lease.ForgetOwners())
	}
	lease.Release()
}

func TestOnlyCrashesWithoutProgressCount(t *testing.T) {
	var r Record
	for i, step := range []struct {
		crashed, resumable bool
		progress           int64
		crashCount         int
	}{
		{true, true, 100, 0},
		{true, true, 100, 1},
		{false, true, 100, 1},
		{true, false, 100, 2}, // as the file was closing
		{true, true, 30, 2},   // the rebuild gets on
		{true, true, 60, 2},
		{true, false, 100, 3},
		{true, true, 101, 0},
	} {
		if r.CountCrash(step.crashed, step.progress, step.resumable); r.CrashCount != step.crashCount {
			t.Fatalf("step %d: %d crashes, expected %d", i, r.CrashCount, step.crashCount)
		}
	}
}
