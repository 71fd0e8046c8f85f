package streammaster

import (
	"testing"
	"time"
)

func TestDeletedRecordsFailJobUnlessOutsideWindow(t *testing.T) {
	for name, test := range map[string]struct {
		sampleOffsetsNs  []int64 // from the start; the first record is deleted
		ageNs, sentAgeNs int64   // of the start, and of the start command
		isOpen           bool
		isFailure        bool
	}{
		"replay without an earlier record":  {sampleOffsetsNs: []int64{0, 1}, ageNs: hour, isFailure: true},
		"replay of an emptied partition":    {sampleOffsetsNs: []int64{0}, ageNs: hour, isFailure: true},
		"replay of the last second":         {sampleOffsetsNs: []int64{0, 1}, ageNs: second + millisecond, isFailure: true},
		"replay with an earlier record":     {sampleOffsetsNs: []int64{-hour, -second, 0}, ageNs: hour},
		"replay with a repeated old value":  {sampleOffsetsNs: []int64{0, -second, millisecond, -second}, ageNs: hour, isFailure: true},
		"open job with a start in the past": {sampleOffsetsNs: []int64{0, 1}, ageNs: minute, isOpen: true, isFailure: true},
		"live job on a quiet topic":         {sampleOffsetsNs: []int64{-hour}, isOpen: true},
		"live job that waited in the pool":  {sampleOffsetsNs: []int64{-hour, second}, ageNs: minute, sentAgeNs: minute, isOpen: true},
	} {
		t.Run(name, func(t *testing.T) {
			runSimulated(t, func(f *fixture) {
				f.createTopic("motion", 1)
				startNs := nowNs() - test.ageNs
				for _, offsetNs := range test.sampleOffsetsNs {
					f.produceValue("motion", "x", startNs+offsetNs, 1)
				}
				f.requireNoError(f.broker.DeleteRecords("motion", 0, 1))
				job := f.prepareJob(startNs, startNs+second, streamX)
				if job.task.SentNs = nowNs() - test.sentAgeNs; test.isOpen {
					job.task.Window.Stop = nowNs() + second
				}
				if job.run(); test.isFailure {
					job.requireFailure("records before offset 1 were deleted")
				} else {
					job.requireSuccess()
				}
			})
		})
	}
}

func TestRecordsLostWhileSuspendedFailJob(t *testing.T) {
	recreate := func(f *fixture) {
		f.requireNoError(f.broker.DeleteTopic("motion"))
		f.createTopic("motion", 1)
	}
	deleteRecords := func(f *fixture) { f.requireNoError(f.broker.DeleteRecords("motion", 0, 2)) }
	for name, test := range map[string]struct {
		loseRecords     func(*fixture)
		isRevision      bool
		expectedMessage string
	}{
		"deleted":                     {deleteRecords, false, "offsets 1 to 1 were deleted"},
		"deleted before a revision":   {deleteRecords, true, "offsets 0 to 1 of the window"},
		"recreated":                   {recreate, false, "deleted and recreated"},
		"recreated before a revision": {recreate, true, "deleted and recreated"},
	} {
		t.Run(name, func(t *testing.T) {
			runSimulated(t, func(f *fixture) {
				f.createTopic("motion", 1)
				startNs := nowNs()
				f.produceValue("motion", "x", startNs, 1)
				job := f.startJob(startNs, startNs+10*second, streamX)
				time.Sleep(3 * time.Second)
				job.suspend()
				f.produceValue("motion", "x", startNs+1, 2)
				if test.loseRecords(f); test.isRevision {
					origins := describeClosedJob(job.master.state).Origins
					job = f.prepareJob(startNs, startNs+10*second, streamX)
					job.task.Origins = origins
				}
				job.run().requireFailure(test.expectedMessage)
			})
		})
	}
}

func TestRecordsDeletedBeforeStartOfSuspendedJobAreNoLoss(t *testing.T) {
	for name, suspension := range map[string]time.Duration{"resumed before the start": time.Second, "resumed after the start": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			runSimulated(t, func(f *fixture) {
				f.createTopic("motion", 1)
				startNs := nowNs() + minute
				job := f.startJob(startNs, startNs+second, streamX)
				time.Sleep(3 * time.Second)
				job.suspend()
				f.produceValue("motion", "x", nowNs(), 1)
				f.produceValue("motion", "x", nowNs()+1, 2)
				f.requireNoError(f.broker.DeleteRecords("motion", 0, 1))
				time.Sleep(suspension)
				job.run().requireSuccess()
				job.expectValues("x", 2)
			})
		})
	}
}

func TestRecreatedTopicKeepsFetchedRecordsAndIsReadAgain(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 2)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+10*second, streamX)
		time.Sleep(time.Second)
		f.produceValue("motion", "x", nowNs(), 1)
		time.Sleep(100 * time.Millisecond) // the merge still holds the record
		f.requireNoError(f.broker.DeleteTopic("motion"))
		f.createTopic("motion", 1)
		f.producer.PurgeTopicsFromClient("motion")
		f.produceValue("motion", "x", nowNs(), 2)
		job.requireFailure("deleted and recreated")
		if job.expectValues("x", 1, 2); job.master.state.countQueuedBytes() != 0 {
			t.Errorf("%d bytes are still queued", job.master.state.countQueuedBytes())
		}
	})
}

func TestSeekSkipsRecordsBehindFutureTimestamp(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("events", 1)
		startNs := nowNs() - hour
		f.produceRecord("events", 0, startNs+10*minute, encodePulse("other", startNs-50*minute, 1))
		for offsetNs := -50 * minute; offsetNs <= 10*second; offsetNs += second {
			f.produceRecord("events", 0, startNs+offsetNs, encodePulse("bank", startNs+offsetNs, 2000))
		}
		job := f.startJob(startNs, startNs+10*second, declareStream("bank", "ev44", "events"))
		finalReport := job.requireSuccess()
		if written, offsets := finalReport.Streams[0].Written, finalReport.Offsets[0]; written != 11 || offsets.NextOffset-offsets.FirstOffset > 100 || f.readBytes.Load() > 16<<20 {
			t.Errorf("wrote %d of 11 pulses from %+v, and read %d MiB of 46", written, offsets, f.readBytes.Load()>>20)
		}
	})
}

func TestSeekPositionHasLeaderEpoch(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		f.produceValue("motion", "x", nowNs()-2*hour, 1)
		f.broker.ShufflePartitionLeaders()
		startNs := nowNs()
		job := f.startJob(startNs-hour, startNs-hour+second, streamX)
		job.requireSuccess()
		if next := job.master.state.topics[0].partitions[0].Next; next.Offset != 1 || next.LeaderEpoch != 1 {
			t.Errorf("the position is %+v, expected offset 1 in leader epoch 1", next)
		}
	})
}

func TestReplayStartsWithoutBackoff(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs() - hour
		f.produceValue("motion", "x", startNs-hour, 1)
		f.produceValue("motion", "x", startNs, 2)
		job := f.startJob(startNs, startNs+second, streamX)
		job.expectEnd(nowNs(), nowNs()+50*millisecond) // each request takes 1 ms
		job.expectValues("x", 1, 2)
	})
}
