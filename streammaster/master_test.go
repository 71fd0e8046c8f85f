package streammaster

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/schemas/encode"
	"nxwriter/writer"
)

var streamX = declareStream("x", "f144", "motion")

func TestHealthyJobEndsAfterTimeAfterStop(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 2)
		f.createTopic("quiet", 1)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+10*second, streamX, declareStream("y", "f144", "quiet"))
		for i := range int64(5) { // the source finishes early
			sleepUntil(startNs + i*second)
			f.produceValue("motion", "x", nowNs(), float64(i))
		}
		wasIdle := job.master.IsIdle()
		if sleepUntil(startNs + 10*second + 100*millisecond); wasIdle || !job.master.IsIdle() {
			t.Errorf("IsIdle = %v before the stop and %v after it", wasIdle, job.master.IsIdle())
		}
		job.expectEnd(startNs+12*second, startNs+12*second+100*millisecond)
		expected := []report.OffsetRange{{Topic: "motion", NextOffset: 5}, {Topic: "motion", Partition: 1}, {Topic: "quiet"}}
		for i := range expected {
			expected[i].TopicID = f.broker.TopicInfo(expected[i].Topic).TopicID
		}
		if offsets := job.requireSuccess().Offsets; !slices.Equal(offsets, expected) {
			t.Errorf("offsets = %v, expected %v", offsets, expected)
		}
		if job.master.SetStop(openStop, DefaultGrace) || job.master.Abort() {
			t.Error("a closed job accepted a command")
		}
	})
}

func TestOutageRestartsTimeAfterStop(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+5*second, streamX)
		sleepUntil(startNs + 4*second)
		f.isDown.Store(true)
		sleepUntil(startNs + minute)
		f.isDown.Store(false)
		time.Sleep(1500 * time.Millisecond) // the producer also has to reconnect
		f.produceValue("motion", "x", startNs+4*second, 1)

		if finalReport := job.requireSuccess(); !containsText(finalReport.Warnings, "Kafka was unreachable") || finalReport.Streams[0].Late != 0 {
			t.Errorf("got %+v", finalReport)
		}
		job.expectValues("x", 1)
	})
}

func TestHungBrokerShowsInStatusAndClears(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		job := f.startJob(nowNs(), openStop, streamX)
		for _, step := range []struct {
			isHung   bool
			duration time.Duration
		}{{false, time.Second}, {true, 6 * time.Second}, {true, time.Minute}, {false, 15 * time.Second}} {
			f.isHung.Store(step.isHung)
			time.Sleep(step.duration)
			status := job.master.Status()
			if (status.Topics[0].KafkaError != "") != step.isHung || containsText(status.Warnings, "waiting for Kafka") != step.isHung {
				t.Errorf("after %+v: kafka_error = %q, warnings = %q", step, status.Topics[0].KafkaError, status.Warnings)
			}
		}
	})
}

func TestReplacedHungLeaderExtendsWaitToProducerTimeout(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+10*second, streamX)
		sleepUntil(startNs + 8*second)
		f.isHung.Store(true)
		sleepUntil(startNs + 17*second)
		f.broker.ShufflePartitionLeaders()
		f.isHung.Store(false)
		sleepUntil(startNs + 68*second)
		f.produceValue("motion", "x", startNs+9*second, 1)
		job.expectValues("x", 1)
		job.expectEnd(startNs+68*second, startNs+75*second)
	})
}

func TestResumeRestartsTimeAfterStop(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+5*second, streamX)
		f.produceValue("motion", "x", startNs, 1)
		time.Sleep(time.Second)
		job.suspend()
		time.Sleep(time.Minute)
		job.run()
		time.Sleep(1500 * time.Millisecond)
		f.produceValue("motion", "x", startNs+second, 2)
		job.expectValues("x", 1, 2)
	})
}

func TestDelayedSourceIsAwaitedWithinLateDataWindow(t *testing.T) {
	for name, test := range map[string]struct {
		delayNs, expectedEndNs int64
		expectedValues         []float64
	}{
		"within the window": {20 * second, 20 * second, []float64{0, 1, 2, 3, 4, 5}},
		"beyond the window": {10 * minute, 2 * second, nil},
	} {
		t.Run(name, func(t *testing.T) {
			runSimulated(t, func(f *fixture) {
				f.createTopic("motion", 1)
				startNs := nowNs()
				job := f.startJob(startNs, startNs+5*second, declareStream("x", "f144", "motion"))
				for i := range int64(40) {
					sleepUntil(startNs + i*second)
					f.produceValue("motion", "x", nowNs()-test.delayNs, float64(i-test.delayNs/second))
				}
				job.expectEnd(startNs+5*second+test.expectedEndNs, startNs+7*second+test.expectedEndNs)
				if test.expectedValues != nil {
					job.expectValues("x", append([]float64{-1}, test.expectedValues...)...)
				}
			})
		})
	}
}

func TestStopInThePastEndsJobWithoutWaiting(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs()
		job := f.startJob(startNs, openStop, streamX)
		for i := range int64(2) {
			sleepUntil(startNs + (1+2*i)*second)
			f.produceValue("motion", "x", nowNs(), float64(1+i))
		}
		sleepUntil(startNs + 10*second + second/2)
		job.setStop(startNs + 2*second)
		job.expectEnd(nowNs(), nowNs()+100*millisecond)
		job.expectValues("x", 1)
	})
}

func TestStopMovedLaterRereadsRecords(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+second, streamX)
		for i := range int64(5) {
			sleepUntil(startNs + i*second/2)
			f.produceValue("motion", "x", startNs+i*second/2, float64(i))
		}
		time.Sleep(500 * time.Millisecond)
		job.suspend()
		job.run().setStop(startNs + 3*second/2)
		job.expectValues("x", 0, 1, 2, 3)
	})
}

func TestGraceReplacesTimeAfterStop(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		job := f.startJob(nowNs(), openStop, streamX)
		time.Sleep(5 * time.Second)
		job.master.SetStop(nowNs(), 300*time.Millisecond)
		job.expectEnd(nowNs()+300*millisecond, nowNs()+400*millisecond)
	})
}

func TestStopBeforeStartLeavesOnlyInitialValue(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		f.produceValue("motion", "x", nowNs()-hour, 1)
		job := f.startJob(nowNs()+hour, openStop, streamX)
		job.setStop(nowNs())
		job.requireSuccess()
		job.expectValues("x", 1)
	})
}

func TestReplayEndsAtLateDataWindow(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs() - hour
		f.produceFiller("motion", startNs+10*minute, 2000, 100) // from a fast clock
		f.produceValue("motion", "x", startNs, 1)
		f.produceValue("motion", "x", startNs+2*second, 3)
		f.produceFiller("motion", startNs+minute, 1100, 64<<10)
		f.produceRecord("motion", 0, startNs+minute, encodeValue("x", startNs+1, 2))
		f.produceFiller("motion", startNs+10*minute, 1400, 64<<10)
		job := f.startJob(startNs, startNs+second, streamX)

		if finalReport := job.requireSuccess(); finalReport.Streams[0].Late != 1 || !containsText(finalReport.Warnings, "--time-after-stop") {
			t.Errorf("got %+v, expected one late sample", finalReport)
		}
		if job.expectValues("x", 1, 2); f.readBytes.Load() > 148<<20 {
			t.Errorf("the job read %d MiB of 157", f.readBytes.Load()>>20)
		}
	})
}

func TestTopicsAndPartitionsCreatedDuringJob(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+10*second, streamX, declareStream("y", "f144", "late"), declareStream("z", "f144", "never"))
		sleepUntil(startNs + 11*second)
		f.createTopic("late", 1)
		f.produceValue("late", "y", startNs-hour, 1)
		f.produceValue("late", "y", startNs+second, 2)
		_, err := kadm.NewClient(f.producer).UpdatePartitions(context.Background(), 2, "motion")
		f.requireNoError(err)
		f.produceRecord("motion", 1, startNs+second, encodeValue("x", startNs+second, 3))

		if job.requireFailure(`"never"`); strings.Contains(job.outcome.Report.Message, `"late"`) {
			t.Errorf("got %q", job.outcome.Report.Message)
		}
		job.expectValues("x", 3)
		job.expectValues("y", 1, 2)
	})
}

func TestJobReadsOnlyIncludedPartitions(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 3)
		startNs := nowNs() - hour
		for partition := range int32(3) {
			f.produceRecord("motion", partition, startNs, encodeValue("x", startNs+int64(partition), float64(partition)))
		}
		job := f.prepareJob(startNs, startNs+second, streamX)
		job.task.IncludesPartition = func(p kafka.Partition) bool { return p.ID != 1 }
		job.run().expectValues("x", 0, 2)
	})
}

func TestStatusReportsLatency(t *testing.T) {
	for name, test := range map[string]struct {
		kafkaOffsetNs, sampleOffsetNs int64 // from the writer's clock
		isRepeated                    bool
		expectedWarning               string
	}{
		"no delay":             {},
		"a repeated old value": {sampleOffsetNs: -hour, isRepeated: true},
		"delayed before Kafka": {sampleOffsetNs: -3 * second / 2, expectedWarning: "after their data time"},
		"delayed in Kafka":     {kafkaOffsetNs: -3 * second / 2, sampleOffsetNs: -3 * second / 2, expectedWarning: "after their Kafka time"},
		"slow clock":           {sampleOffsetNs: -minute, expectedWarning: "clock may be slow"},
		"fast clock":           {kafkaOffsetNs: hour, sampleOffsetNs: hour, expectedWarning: "clock may be fast"},
	} {
		t.Run(name, func(t *testing.T) {
			runSimulated(t, func(f *fixture) {
				f.createTopic("motion", 1)
				startNs := nowNs()
				job := f.startJob(startNs, openStop, streamX)
				for range 30 {
					time.Sleep(100 * time.Millisecond)
					sampleNs := nowNs()
					if test.isRepeated {
						sampleNs = startNs
					}
					f.produceRecord("motion", 0, nowNs()+test.kafkaOffsetNs, encodeValue("x", sampleNs+test.sampleOffsetNs, 1))
				}
				status := job.master.Status()
				if test.expectedWarning == "" && len(status.Warnings) > 0 || test.expectedWarning != "" && !containsText(status.Warnings, test.expectedWarning) {
					t.Errorf("warnings = %q, expected %q", status.Warnings, test.expectedWarning)
				}
				if errorMs := status.Topics[0].KafkaLatencyMS + test.kafkaOffsetNs/1e6; max(errorMs, -errorMs) > 50 {
					t.Errorf("got %+v", status.Topics[0])
				}
			})
		})
	}
}

func TestBacklogShowsAsLagAndStaysWithinBudget(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("frames", 4)
		f.budget, f.requestDelay = NewBudget(4<<20), 200*time.Millisecond
		startNs, frame := nowNs()-hour, encode.Array(make([]uint8, 100<<10))
		for i := range int64(200) {
			f.produceRecord("frames", int32(i%4), startNs+i, new(encode.Builder).AD00("camera", startNs+i, frame))
		}
		job := f.startJob(startNs, openStop, declareStream("camera", "ad00", "frames"))
		var lags []int64
		for status := (report.Job{}); len(status.Streams) == 0 || status.Streams[0].Written < 200; time.Sleep(100 * time.Millisecond) {
			if status = job.master.Status(); status.QueuedBytes > f.budget.totalBytes {
				t.Fatalf("%d bytes are queued", status.QueuedBytes)
			}
			lags = append(lags, status.Topics[0].Lag)
		}
		if slices.Max(lags) < 150 || lags[len(lags)-1] != 0 {
			t.Errorf("the lags were %v", lags)
		}
	})
}

func TestCheckpointProgressCountsOffsetsOnly(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		var progressValues []int64
		job := f.prepareJob(nowNs(), openStop, streamX)
		recordProgressAfter := func(delay time.Duration) {
			time.Sleep(delay)
			state, err := writer.ReadCheckpointState(job.path + ".journal")
			f.requireNoError(err)
			progressValues = append(progressValues, GetProgress(state))
		}
		job.run()
		recordProgressAfter(time.Minute)
		recordProgressAfter(2 * time.Minute)
		f.produceValue("motion", "x", nowNs(), 1)
		recordProgressAfter(3 * time.Minute)
		if job.suspend(); !slices.Equal(progressValues, []int64{1, 1, 2}) {
			t.Errorf("checkpoints had the progress %v, expected 1, 1 and 2", progressValues)
		}
	})
}
