package streammaster

import (
	"testing"
	"time"
)

func TestSkewedPartitionsAreMergedInKafka(t *testing.T) {
	const partitionCount, pulseCount, periodNs, skewNs = 4, 300, 50 * millisecond, 8 * second
	runSimulated(t, func(f *fixture) {
		f.createTopic("events", partitionCount)
		f.budget, f.settings.TimeAfterStop = NewBudget(4<<20), 10*time.Second
		startNs := nowNs()
		job := f.startJob(startNs, startNs+pulseCount*periodNs, declareStream("bank", "ev44", "events"))
		producePulse := func(index int64) {
			timeNs := startNs + index*periodNs
			f.produceRecord("events", int32(index%partitionCount), timeNs, encodePulse("bank", timeNs, 5000))
		}
		var maxQueuedBytes int64
		for tick := range pulseCount + skewNs/periodNs {
			if sleepUntil(startNs + tick*periodNs); tick < pulseCount && tick%partitionCount != 0 {
				producePulse(tick)
			}
			if index := tick - skewNs/periodNs; index >= 0 && index%partitionCount == 0 { // partition 0 is late
				producePulse(index)
			}
			// Delivery is in order if the newest pulse is always the last of an unbroken sequence.
			status := job.master.Status()
			if stream := status.Streams[0]; stream.Written > 0 && stream.LatestTime*1e6 != startNs+(stream.Written-1)*periodNs {
				t.Fatalf("%d pulses are written, and the newest is %v after the start", stream.Written, time.Duration(stream.LatestTime*1e6-startNs))
			}
			maxQueuedBytes = max(maxQueuedBytes, status.QueuedBytes)
		}
		if written := job.requireSuccess().Streams[0].Written; written != pulseCount || maxQueuedBytes > 4<<20 {
			t.Errorf("wrote %d of %d pulses with up to %d bytes queued", written, pulseCount, maxQueuedBytes)
		}
	})
}

func TestIdlePartitionDelaysLogsOnlyBriefly(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 3)
		f.settings.TimeAfterStop = 10 * time.Second
		job := f.startJob(nowNs(), openStop, streamX)
		for count := int64(1); count <= 3; count++ {
			f.produceValue("motion", "x", nowNs(), float64(count))
			time.Sleep(time.Duration(maxLogHoldNs) + statusInterval + 100*time.Millisecond)
			if written := job.master.Status().Streams[0].Written; written != count {
				t.Fatalf("%d of %d values are written", written, count)
			}
		}
	})
}
