package streammaster

import (
	"testing"
	"time"

	"nxwriter/internal/protocol/report"
	"nxwriter/schemas/encode"
)

// encodePacket returns a minute of a chopper's timestamps at 1 Hz.
func encodePacket(firstNs int64) []byte {
	times := make([]int64, 60)
	for i := range times {
		times[i] = firstNs + int64(i)*second
	}
	return new(encode.Builder).TDCT("x", times)
}

func TestLongPacketsCauseNoClockWarningAndAreAwaited(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("chopper", 1)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+149*second, declareStream("x", "tdct", "chopper"))
		for firstNs := startNs; firstNs < startNs+3*minute; firstNs += minute {
			sleepUntil(firstNs + minute)
			f.produceRecord("chopper", 0, firstNs, encodePacket(firstNs))
		}
		finalReport := job.requireSuccess()
		if stream := job.findStreamReport("x"); len(finalReport.Warnings) > 0 || stream.Written != 150 || stream.Gaps != nil {
			t.Errorf("got %+v", finalReport)
		}
	})
}

func TestPacketThatBeginsLongBeforeTheStartIsSplit(t *testing.T) {
	for packetCount, expectedCount := range map[int64]int64{4: 30, 7: 100} { // without and with later packets
		runSimulated(t, func(f *fixture) {
			f.createTopic("chopper", 1)
			startNs := nowNs() - hour
			for i := range packetCount {
				firstNs := startNs + i*minute - 210*second
				f.produceRecord("chopper", 0, firstNs, encodePacket(firstNs))
			}
			job := f.startJob(startNs, startNs+99*second, declareStream("x", "tdct", "chopper"))
			if finalReport := job.requireSuccess(); job.findStreamReport("x").Written != expectedCount {
				t.Errorf("%d packets: %+v", packetCount, finalReport)
			}
		})
	}
}

func TestOneOfTwoProducersHasSlowKafkaTimes(t *testing.T) {
	for module, encodeSample := range map[string]func(timeNs int64) []byte{
		"ev44": func(timeNs int64) []byte { return encodePulse("x", timeNs, 1) },
		"f144": func(timeNs int64) []byte { return encodeValue("x", timeNs, 1) },
	} {
		runSimulated(t, func(f *fixture) {
			f.createTopic("data", 2)
			startNs := nowNs() - hour
			for timeNs := startNs - 20*second; timeNs < startNs+100*second; timeNs += second / 10 {
				f.produceAsync("data", 0, timeNs, encodeSample(timeNs))
				f.produceAsync("data", 1, timeNs-40*second, encodeSample(timeNs+1))
			}
			f.flushProducer()
			job := f.startJob(startNs, startNs+100*second, declareStream("x", module, "data"))
			if finalReport := job.requireSuccess(); job.findStreamReport("x").Written != map[string]int64{"ev44": 2000, "f144": 2001}[module] {
				t.Errorf("%s: %+v", module, finalReport)
			}
		})
	}
}

func TestRecordsWithoutKafkaTimeAreFound(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("detector", 1)
		startNs := nowNs() - hour
		for i := range int64(500) {
			f.produceAsync("detector", 0, -millisecond, encodePulse("x", startNs+i-100, 1))
			f.produceAsync("detector", 0, -millisecond, encodePulse("y", startNs+i-100, 1))
		}
		f.flushProducer()
		job := f.startJob(startNs, startNs+second, declareStream("x", "ev44", "detector"), declareStream("y", "auto", "detector"))
		if finalReport := job.requireSuccess(); job.findStreamReport("x").Written != 400 || job.findStreamReport("y").Written != 400 {
			t.Errorf("got %+v", finalReport)
		}
	})
}

func TestLargeFramesOfAFastClockAreWritten(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("camera", 2)
		startNs := nowNs() - hour
		for i := range int64(60) {
			timeNs := startNs + (i-10)*second
			f.produceRecord("camera", int32(i%2), timeNs-40*second, new(encode.Builder).AD00("x", timeNs, encode.Array(make([]uint8, 1<<20))))
		}
		job := f.startJob(startNs, startNs+45*second, declareStream("x", "auto", "camera"))
		finalReport := job.requireSuccess()
		if stream := job.findStreamReport("x"); stream.Written != 46 || stream.Repeats > 0 || !containsText(finalReport.Warnings, "may be fast") {
			t.Errorf("got %+v", finalReport)
		}
	})
}

func TestUnmeasuredLeadFailsJob(t *testing.T) {
	for _, leadNs := range []int64{0, 40 * second} {
		runSimulated(t, func(f *fixture) {
			f.createTopic("detector", 1)
			f.settings.SearchBytes = 10 << 10
			startNs := nowNs() - hour
			f.produceRecord("detector", 0, startNs-30*second, encodePulse("x", startNs-30*second+leadNs, 1))
			f.produceFiller("detector", startNs-20*second, 1000, 100)
			f.produceRecord("detector", 0, startNs, encodePulse("x", startNs+leadNs, 1))

			if job := f.startJob(startNs, startNs+minute, declareStream("x", "ev44", "detector")); leadNs > 0 {
				job.requireFailure("runs 40s ahead")
			} else if finalReport := job.requireSuccess(); len(finalReport.Warnings) > 0 {
				t.Errorf("got %q", finalReport.Warnings)
			}
		})
	}
}

func TestLongSearchDoesNotBlockDelivery(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		f.requestDelay = 100 * time.Millisecond
		startNs := nowNs()
		f.produceValue("motion", "x", startNs-24*hour, 1)
		f.produceFiller("motion", startNs-hour, 6000, 10<<10)
		f.produceValue("motion", "x", startNs, 2)
		job := f.startJob(startNs, startNs, declareStream("x", "f144", "motion"))

		for job.master.Status().Streams[0].Written == 0 {
			time.Sleep(100 * time.Millisecond)
		}
		if stream := job.master.Status().Streams[0]; stream.Written != 1 || stream.LastValue == report.LastValueFound {
			t.Errorf("during the search: %+v", stream)
		}
		job.expectValues("x", 1, 2)
	})
}

func TestSearchTimeLimitsTheSearch(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("motion", 1)
		f.settings.SearchTime = time.Nanosecond
		startNs := nowNs()
		f.produceValue("motion", "x", startNs-24*hour, 1)
		f.produceFiller("motion", startNs-hour, 100, 1)
		job := f.startJob(startNs, startNs, declareStream("x", "f144", "motion"))
		if finalReport := job.requireSuccess(); job.findStreamReport("x").LastValue != report.LastValueIncomplete || !containsText(finalReport.Warnings, "budget") {
			t.Errorf("got %+v", finalReport)
		}
	})
}

func TestCompactedCopy(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		const day = 24 * hour
		f.createTopic("motion", 1)
		f.createTopic("copy", 2)
		startNs := nowNs()
		f.produceValue("copy", "expired", startNs-30*day, 1) // the live topic no longer has it
		f.produceValue("copy", "lagging", startNs-2*day, 2)
		f.produceValue("motion", "lagging", startNs-2*day, 2)
		f.produceValue("motion", "replaced", startNs-2*day, 4)
		f.produceValue("motion", "lagging", startNs-day, 3)
		f.produceFiller("motion", startNs-hour, 1000, 1)
		f.produceValue("motion", "replaced", startNs, 5)
		f.produceRecord("copy", 1, startNs, encodeValue("replaced", startNs, 5))
		startJob := func(sourceName, copyTopic string) *testJob {
			return f.startJob(startNs, startNs, declareConfiguredStream(sourceName, "f144", "motion", `"last_value":"compacted","last_value_topic":"`+copyTopic+`"`))
		}

		for sourceName, expected := range map[string][]float64{"expired": {1}, "lagging": {3}, "replaced": {4, 5}} {
			startJob(sourceName, "copy").expectValues(sourceName, expected...)
		}
		job := startJob("lagging", "absent")
		if job.expectValues("lagging", 3); !containsText(job.requireSuccess().Warnings, `last_value_topic "absent"`) {
			t.Errorf("got %q", job.awaitReport().Warnings)
		}
	})
}

func TestResumedJobKeepsSamplesWhoseKafkaTimeIsWrongToo(t *testing.T) {
	runSimulated(t, func(f *fixture) {
		f.createTopic("detector", 1)
		startNs := nowNs()
		job := f.startJob(startNs, startNs+20*second, declareStream("x", "ev44", "detector"))
		producePulses := func() {
			for range 5 {
				time.Sleep(time.Second)
				timeNs := nowNs() - 80_000*hour
				f.produceRecord("detector", 0, timeNs, encodePulse("x", timeNs, 1))
			}
		}
		producePulses()
		time.Sleep(time.Second)
		job.suspend()
		producePulses()
		if finalReport := job.run().requireSuccess(); job.findStreamReport("x").Misdated != 10 {
			t.Errorf("got %+v", finalReport)
		}
	})
}
