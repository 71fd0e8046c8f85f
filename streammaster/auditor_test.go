package streammaster

import (
	"context"
	"encoding/json/v2"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"
)

func (f *fixture) startAuditor() *Auditor {
	auditor := NewAuditor(f.settings, f.budget, zerolog.Nop())
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() { auditor.Run(ctx); close(done) }()
	f.Cleanup(func() { cancel(); <-done })
	return auditor
}

// awaitClosedJob returns the job's description after a round trip through JSON.
func (j *testJob) awaitClosedJob() (closedJob ClosedJob) {
	j.requireSuccess()
	encodedState, err := json.Marshal(j.outcome.Audit)
	j.requireNoError(err)
	j.requireNoError(json.Unmarshal(encodedState, &closedJob))
	return closedJob
}

func TestAuditorFindsLateSamples(t *testing.T) {
	for name, test := range map[string]struct {
		afterClose    func(f *fixture, startNs int64)
		expectsLate   bool
		expectedError string
	}{
		"nothing":          {afterClose: func(*fixture, int64) {}},
		"a repeated value": {afterClose: func(f *fixture, startNs int64) { f.produceValue("motion", "x", startNs, 1) }},
		"a later sample":   {afterClose: func(f *fixture, _ int64) { f.produceValue("motion", "x", nowNs(), 2) }},
		"another source":   {afterClose: func(f *fixture, startNs int64) { f.produceValue("motion", "y", startNs+1, 2) }},
		"a late sample":    {afterClose: func(f *fixture, startNs int64) { f.produceValue("motion", "x", startNs+1, 2) }, expectsLate: true},
		"in a new partition": {expectsLate: true, afterClose: func(f *fixture, startNs int64) {
			_, err := kadm.NewClient(f.producer).UpdatePartitions(context.Background(), 2, "motion")
			f.requireNoError(err)
			f.producer.PurgeTopicsFromClient("motion")
			f.produceRecord("motion", 1, startNs, encodeValue("x", startNs+1, 2))
		}},
		"deleted records": {expectedError: "were deleted", afterClose: func(f *fixture, startNs int64) {
			f.produceValue("motion", "x", startNs+1, 2)
			f.requireNoError(f.broker.DeleteRecords("motion", 0, 2))
		}},
		"a deleted topic": {expectedError: "cannot be read", afterClose: func(f *fixture, _ int64) { f.requireNoError(f.broker.DeleteTopic("motion")) }},
	} {
		t.Run(name, func(t *testing.T) {
			runSimulated(t, func(f *fixture) {
				f.createTopic("motion", 1)
				startNs := nowNs()
				f.produceValue("motion", "x", startNs, 1)
				closedJob := f.startJob(startNs, startNs+second, streamX).awaitClosedJob()
				test.afterClose(f, startNs)
				isLate, err := f.startAuditor().Watch(f.Context(), closedJob)
				if isLate != test.expectsLate || (err != nil) != (test.expectedError != "") || err != nil && !strings.Contains(err.Error(), test.expectedError) {
					t.Errorf("Watch returned %v and %v", isLate, err)
				}
				if isClean := !isLate && err == nil; isClean != (nowNs() >= closedJob.DeadlineNs) || nowNs() > closedJob.DeadlineNs+second {
					t.Errorf("Watch returned %v after the deadline", time.Duration(nowNs()-closedJob.DeadlineNs))
				}
			})
		})
	}
}

func TestAuditorReadsPartitionOnceForAllJobs(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		auditor, startNs := f.startAuditor(), nowNs()
		results := make([]chan bool, 20)
		for i := range results {
			jobStartNs := startNs + int64(i)*second
			job := f.startJob(jobStartNs, jobStartNs+second-1, streamX)
			results[i] = make(chan bool, 1)
			go func() {
				isLate, err := auditor.Watch(f.Context(), job.awaitClosedJob())
				results[i] <- isLate || err != nil
			}()
			time.Sleep(500 * time.Millisecond)
			f.produceValue("motion", "x", nowNs(), 0)
			time.Sleep(500 * time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		f.readBytes.Store(0)
		f.produceFiller("motion", nowNs(), 160, 64<<10)
		f.produceValue("motion", "x", startNs+7*second, 1)
		for i, result := range results {
			if isLate := <-result; isLate != (i == 7) {
				t.Errorf("job %d: late or unknown = %v", i, isLate)
			}
		}
		if readMiB := f.readBytes.Load() >> 20; readMiB < 10 || readMiB > 13 {
			t.Errorf("the auditor read %d MiB for 10 MiB of records", readMiB)
		}
	})
}

func TestRevisionFailsIfItHoldsLessThanBaseline(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs()
		f.produceValue("motion", "x", startNs-hour, 1)
		f.produceValue("motion", "x", startNs, 2)
		first := f.startJob(startNs, startNs+second, streamX)
		closedJob := first.awaitClosedJob()
		f.requireNoError(f.broker.DeleteRecords("motion", 0, 1))
		revision := f.prepareJob(startNs, startNs+second, streamX)
		revision.task.Origins, revision.task.Baseline = closedJob.Origins, first.outcome.Report.Streams
		revision.run().requireFailure("1 samples fewer than in the previous revision")
	})
}

func TestRevisionFailsIfItLacksMisdatedSamples(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("detector", 1)
		startNs, stream := nowNs(), declareStream("x", "ev44", "detector")
		first := f.startJob(startNs, startNs+5*second, stream)
		sleepUntil(startNs + 2*second)
		timeNs := nowNs() - 80_000*hour // only a live job observes the arrival time of this record
		f.produceRecord("detector", 0, timeNs, encodePulse("x", timeNs, 1))
		closedJob := first.awaitClosedJob()
		revision := f.prepareJob(closedJob.StartNs, closedJob.StopNs, stream)
		revision.task.Origins, revision.task.Baseline = closedJob.Origins, first.outcome.Report.Streams
		revision.run().requireFailure("1 samples fewer than in the previous revision")
	})
}
