package source

import (
	"encoding/json/v2"
	"errors"
	"maps"
	"slices"
	"testing"

	"nxwriter/fbs/al00"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
	"nxwriter/schemas/encode"
)

const lengthNs = stopNs - startNs

func TestEachSampleIsFilteredAlone(t *testing.T) {
	for name, test := range map[string]struct {
		lastValue           string
		offsetsNs           []int64
		initialTimes, rows  []int64
		inWindow, afterStop bool
	}{
		"both edges are inside":    {"none", []int64{-1, 0, lengthNs, lengthNs + 1}, nil, []int64{0, lengthNs}, true, true},
		"one sample past the stop": {"none", []int64{5, 2 * lengthNs, 6}, nil, []int64{5, 6}, true, true},
		"all before the start":     {"none", []int64{-2, -1}, nil, nil, false, false},
		"the newest initial value": {"search", []int64{-50, -1, -30}, []int64{-1}, nil, false, false},
		"a message across a start": {"search", []int64{-2, -1, 0}, []int64{-1}, []int64{0}, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "se00", `"last_value":"`+test.lastValue+`"`)
			result, stream := f.deliverRecord(0, encodeWaveform(test.offsetsNs...)), f.finishJob().Streams[0]
			toRows := func(offsetsNs []int64) (rows []row) {
				for _, offsetNs := range offsetsNs {
					rows = append(rows, row{offsetNs, float64(offsetNs)})
				}
				return rows
			}
			f.assertRows("initial", f.sink.initialRows, toRows(test.initialTimes)...)
			f.assertRows("written", f.sink.rows, toRows(test.rows)...)
			if result.InWindow != test.inWindow || result.AfterStop != test.afterStop || stream.Written+stream.Outside != int64(len(test.offsetsNs)) {
				t.Errorf("got %+v and %+v", result, stream)
			}
		})
	}
}

func TestRedeliveryAddsOnlySamplesUpToNewStop(t *testing.T) {
	f, message := newFixture(t, "ev44"), encodePulses(1, 7, lengthNs, lengthNs+1, lengthNs+2)
	f.deliverRecord(lengthNs, message)
	f.deliverRecord(lengthNs, message) // a retry
	f.window.Stop++
	f.deliverAt(0, lengthNs, message, stopNs)
	f.deliverAt(1, lengthNs, message, stopNs)

	f.assertRows("written", f.sink.rows, row{lengthNs, 7}, row{lengthNs + 1, 7})
	if stream := f.finishJob().Streams[0]; stream.Messages != 2 || stream.Repeats != 3 || stream.Outside != 1 {
		t.Errorf("got %+v", stream)
	}
}

func TestOnlyAnIdenticalEventMessageIsADuplicate(t *testing.T) {
	f := newFixture(t, "ev44")
	f.deliverRecord(0, encodePulses(1, 7, 5))
	f.deliverRecord(0, encodePulses(2, 7, 5))
	f.deliverRecord(0, encodePulses(1, 8, 5))
	f.deliverRecord(0, encodePulses(1, 7, 6))
	f.restoreFromCheckpoint()
	f.partition = 1
	if result := f.deliverRecord(290*second, encodePulses(1, 7, 5)); result.InWindow {
		t.Errorf("the retry gave %+v", result)
	}
	f.assertRows("written", f.sink.rows, row{5, 7}, row{5, 7}, row{5, 8}, row{6, 7})
}

func TestCopyOnAnotherPartitionDoesNotUndoALaterValue(t *testing.T) {
	f := newFixture(t, "f144")
	for _, record := range []struct {
		partition int32
		offsetNs  int64
		value     float64
	}{{1, 9, 0}, {0, 8, 0}, {0, 7, 0}, {0, 5, 1}, {0, 5, 2}, {1, 5, 1}} {
		f.partition = record.partition
		f.deliverRecord(0, encodeLog(record.offsetNs, record.value))
	}
	f.assertRows("written", f.sink.rows[3:], row{5, 1}, row{5, 2})
}

func TestRetryHistoryIsBounded(t *testing.T) {
	var history retryHistory
	for i := range int64(3 * eventGenerationSize) {
		history.observeMessage(uint64(i), uint64(i), startNs, day, eventGenerationSize)
	}
	if count := len(history.Current) + len(history.Previous); count > 2*eventGenerationSize || !history.observeMessage(2*eventGenerationSize-1, 0, startNs, day, eventGenerationSize) {
		t.Errorf("it has %d digests, or has lost a recent one", count)
	}
}

// runSearchOrders runs a test with the search applied before and after the first records, each with a restart after every step.
func runSearchOrders(t *testing.T, module string, foundRecords [][]byte, deliveries map[int64][]byte, check func(*fixture, Summary)) {
	for _, searchStep := range []int{0, 1, len(deliveries)} {
		f := newFixture(t, module)
		arrivalsNs := slices.Sorted(maps.Keys(deliveries))
		for step := 0; step <= len(arrivalsNs); step++ {
			if step == searchStep {
				f.applySearch(foundRecords...)
			}
			if step < len(arrivalsNs) {
				f.deliverRecord(arrivalsNs[step], deliveries[arrivalsNs[step]])
			}
			f.restoreFromCheckpoint()
		}
		if check(f, f.finishJob()); t.Failed() {
			t.Fatalf("with the search applied at step %d", searchStep)
		}
	}
}

func TestFrozenClockKeepsEveryValue(t *testing.T) {
	for _, frozenNs := range []int64{-20 * second, -day} {
		deliveries := map[int64][]byte{1: encodeLog(frozenNs, 10), 2: encodeLog(frozenNs, 20), 3: encodeLog(frozenNs, 20), 4: encodeLog(frozenNs, 10)}
		runSearchOrders(t, "f144", [][]byte{encodeLog(frozenNs, 0)}, deliveries, func(f *fixture, summary Summary) {
			f.assertRows("initial", f.sink.initialRows, row{frozenNs, 0})
			order := slices.Clone(f.sink.kafkaTimesNs)
			if slices.Sort(order); !slices.Equal(order, []int64{1, 2, 4}) || !containsText(summary.Warnings, "nxwriter_misdated") {
				t.Errorf("the misdated rows %v have the Kafka times %v; warnings: %q", f.sink.misdatedRows, order, summary.Warnings)
			}
		})
	}
}

func TestRepeatsOfAnOldValueAreNotMisdated(t *testing.T) {
	old := encodeLog(-day, 4)
	for _, foundRecords := range [][][]byte{{old}, nil} {
		runSearchOrders(t, "f144", foundRecords, map[int64][]byte{second: old, 6 * second: old, 11 * second: old}, func(f *fixture, summary Summary) {
			f.assertRows("initial", f.sink.initialRows, row{-day, 4})
			if f.assertRows("misdated", f.sink.misdatedRows); len(summary.Warnings) > 0 || f.router.ExpectedCompleteNs(stopNs) != 0 {
				t.Errorf("got %+v", summary)
			}
		})
	}
}

func TestLogWhoseClockIsYearsBehindIsMisdated(t *testing.T) {
	const wrongNs = -9000 * day
	deliveries := map[int64][]byte{1: encodeLog(wrongNs+1, 1), 2: encodeLog(wrongNs+2, 2)}
	runSearchOrders(t, "f144", nil, deliveries, func(f *fixture, _ Summary) {
		f.assertRows("initial", f.sink.initialRows)
		f.assertRows("misdated", f.sink.misdatedRows, row{wrongNs + 1, 1}, row{wrongNs + 2, 2})
	})
	deliveries[lengthNs+1] = encodeLog(wrongNs+3, 3)
	runSearchOrders(t, "f144", [][]byte{encodeLog(wrongNs, 0)}, deliveries, func(f *fixture, _ Summary) {
		f.assertRows("initial", f.sink.initialRows, row{wrongNs, 0})
	})
}

func TestMisdatedPulses(t *testing.T) {
	for name, test := range map[string]struct {
		stopNs              int64
		pulses              [][2]int64 // arrival and own time
		rows, misdatedCount int
	}{
		"a clock years behind":            {stopNs, [][2]int64{{-1, -9000 * day}, {1, -9000*day + 2}}, 0, 1},
		"a clock an hour ahead":           {stopNs, [][2]int64{{1, 3600 * second}}, 0, 1},
		"the same while the stop is open": {openStop, [][2]int64{{1, 3600 * second}}, 1, 1},
		"a delay of a minute":             {stopNs, [][2]int64{{second, -59 * second}, {61 * second, second}}, 1, 0},
		"a pulse split across the start":  {stopNs, [][2]int64{{-1, -2}, {1, -2}, {2, -2}}, 0, 0},
		"a frozen clock":                  {stopNs, [][2]int64{{-2 * second, -2 * second}, {1, -2 * second}, {2, -2 * second}}, 0, 2},
	} {
		f := newFixture(t, "ev44")
		f.window.Stop = test.stopNs
		for i, pulse := range test.pulses {
			f.deliverRecord(pulse[0], encodePulses(int64(i), 1, pulse[1]))
		}
		if len(f.sink.rows) != test.rows || len(f.sink.misdatedRows) != test.misdatedCount {
			t.Errorf("%s: wrote %v, and %v as misdated", name, f.sink.rows, f.sink.misdatedRows)
		}
	}
}

func encodeAlarm(offsetNs int64, severity al00.Severity) []byte {
	return slices.Clone(new(encode.Builder).AL00("x", startNs+offsetNs, severity, "text"))
}

func TestAlarmsFollowArrivalOrder(t *testing.T) {
	backdatedRecord := encodeAlarm(-day, 0)
	deliveries := map[int64][]byte{second: backdatedRecord, 6 * second: backdatedRecord, 20 * second: encodeAlarm(19*second, 1), 30 * second: encodeAlarm(19*second, 2)}
	runSearchOrders(t, "al00", [][]byte{encodeAlarm(-3600*second, 2)}, deliveries, func(f *fixture, summary Summary) {
		f.assertRows("initial", f.sink.initialRows, row{-3600 * second, 2})
		f.assertRows("written", f.sink.rows, row{second, 0}, row{19 * second, 1}, row{30 * second, 2})
		if len(summary.Warnings) > 0 {
			t.Errorf("got %q", summary.Warnings)
		}
	})
}

func TestAlarmWithoutATimeTakesItsKafkaTime(t *testing.T) {
	f := newFixture(t, "al00")
	f.deliverRecord(second, encodeAlarm(-startNs, 2))
	f.deliverRecord(2*second, encodeAlarm(-startNs, 2))
	f.finishJob()
	f.assertRows("written", f.sink.rows, row{second, 2})
}

func TestAlarmsOfALaggingPartitionKeepTheirTime(t *testing.T) {
	f := newFixture(t, "al00")
	f.applySearch()
	f.deliverRecord(2*second, encodeAlarm(2*second, 2))
	f.partition = 1
	f.deliverRecord(second, encodeAlarm(second, 1))
	f.assertRows("written", f.sink.rows, row{2 * second, 2}, row{second, 1})
}

func TestAnotherSchema(t *testing.T) {
	chopper := slices.Clone(new(encode.Builder).TDCT("x", []int64{startNs}))
	for name, test := range map[string]struct {
		module                 string
		records                [][]byte
		rowCount               int
		isFailure, isMentioned bool
	}{
		"of the same layout":          {"f142", [][]byte{encodeLog(0, 1)}, 1, false, false},
		"instead of the declared one": {"f144", [][]byte{chopper}, 0, true, false},
		"beside the declared one":     {"f144", [][]byte{chopper, encodeLog(0, 1)}, 1, false, true},
		"after the first of auto":     {"auto", [][]byte{encodeLog(0, 1), encodeWaveform(1), chopper}, 2, true, false},
		"an alarm beside auto":        {"auto", [][]byte{encodeAlarm(0, 1), encodeLog(0, 1)}, 1, false, false},
	} {
		f := newFixture(t, test.module)
		for _, record := range test.records {
			f.deliverRecord(0, record)
			f.restoreFromCheckpoint()
		}
		summary := f.finishJob()
		if len(f.sink.rows) != test.rowCount || containsText(summary.Failures, "tdct") != test.isFailure || containsText(summary.Warnings, "another schema") != test.isMentioned {
			t.Errorf("%s: wrote %v; %+v", name, f.sink.rows, summary)
		}
	}
}

func TestUnwritableStreamFailsJob(t *testing.T) {
	malformedRecord := slices.Clone(new(encode.Builder).EV44("x", encode.Events{PulseTimes: []int64{startNs}, PulseStarts: []int32{9}}))
	for name, test := range map[string]struct {
		config   string
		writeErr error
		records  [][]byte
		failure  string
	}{
		"only malformed messages": {`"required":false`, nil, [][]byte{malformedRecord, malformedRecord}, "2 are malformed"},
		"a refused message":       {`"required":false`, errors.New("too large"), [][]byte{encodePulses(0, 1, 0)}, "partition 0 offset 0: too large"},
		"required":                {`"required":true`, nil, [][]byte{encodePulses(0, 1, -1)}, "required"},
		"max_silence":             {`"max_silence":"60s"`, nil, nil, "a gap of 1m40s"},
	} {
		f := newFixture(t, "ev44", test.config)
		f.sink.writeErr = test.writeErr
		for _, record := range test.records {
			f.deliverRecord(0, record)
		}
		if f.restoreFromCheckpoint(); !containsText(f.finishJob().Failures, test.failure) {
			t.Errorf("%s: got %+v", name, f.finishJob())
		}
	}
}

func TestIncompleteSearch(t *testing.T) {
	for valueNs, expected := range map[int64]string{-day: report.LastValueIncomplete, -second: report.LastValueFound} {
		f := newFixture(t, "f144")
		f.deliverRecord(-second, encodeLog(valueNs, 1))
		f.router.ApplySearch([]SearchResult{{UnsearchedUntilNs: startNs - 60*second}}, startNs)
		f.restoreFromCheckpoint()
		if summary := f.finishJob(); summary.Streams[0].LastValue != expected || containsText(summary.Warnings, "budget") != (expected == report.LastValueIncomplete) {
			t.Errorf("got %+v; expected %q", summary, expected)
		}
	}
}

func TestMatcher(t *testing.T) {
	f := newFixture(t, "f144")
	f.applySearch(encodeLog(-20*second, 0))
	f.deliverRecord(5, encodeLog(5, 1))
	f.deliverRecord(5, encodeAlarm(5, 1))
	f.finishJob()
	data, err := json.Marshal(f.router.AuditStreams())
	var streams []AuditStream
	if err := errors.Join(err, json.Unmarshal(data, &streams)); err != nil {
		t.Fatal(err)
	}
	const afterCloseNs = lengthNs + 20*second
	for name, test := range map[string]struct {
		kafkaOffsetNs int64
		value         []byte
		expected      bool
	}{
		"a new sample":                  {afterCloseNs, encodeLog(6, 1), true},
		"another value at a known time": {afterCloseNs, encodeLog(5, 2), true},
		"another schema of the layout":  {afterCloseNs, encodeWaveform(6), true},
		"a newer initial value":         {afterCloseNs, encodeLog(-second, 2), true},
		"a delayed misdated sample":     {7, encodeLog(-day, 2), true},
		"a new alarm":                   {afterCloseNs, encodeAlarm(6, 2), true},
		"a repeated sample":             {afterCloseNs, encodeLog(5, 1), false},
		"a repeated initial value":      {7, encodeLog(-20*second, 0), false},
		"a repeated alarm":              {afterCloseNs, encodeAlarm(5, 1), false},
		"a backdated alarm change":      {afterCloseNs, encodeAlarm(4, 2), false},
		"a sample after the stop":       {afterCloseNs, encodeLog(lengthNs+1, 1), false},
		"no message":                    {afterCloseNs, []byte("text"), false},
	} {
		if actual := NewMatcher(streams, f.window).Matches(kafka.Record{Value: test.value, Time: startNs + test.kafkaOffsetNs}); actual != test.expected {
			t.Errorf("%s: got %v", name, actual)
		}
	}
}

func TestDeliveryDoesNotAllocate(t *testing.T) {
	const runCount = 1000
	for module, encodeRecord := range map[string]func(i int64) []byte{
		"f144": func(i int64) []byte { return encodeLog(i-runCount/2, 1) },
		"ev44": func(i int64) []byte { return encodePulses(i, 1, i) },
	} {
		f := newFixture(t, module)
		f.applySearch()
		var records [][]byte
		for i := range int64(runCount + 1) {
			records = append(records, encodeRecord(i))
		}
		if allocations := testing.AllocsPerRun(runCount, func() { f.deliverRecord(f.nextOffset-runCount/2, records[f.nextOffset]) }); allocations > 0 {
			t.Errorf("%s: %v allocations per record", module, allocations)
		}
	}
}

func TestCheckpointOfAnotherVersionIsRefused(t *testing.T) {
	for _, data := range []string{`{"version":2}`, `{"version":1,"sources":{"9":{}}}`, `{"version":1,"searched":[-1]}`, `{`} {
		if err := RestoreStates(newFixture(t, "ev44").router.sources, []byte(data)); err == nil {
			t.Errorf("%s was accepted", data)
		}
	}
}

func TestFirstSecondOfAFrozenPulseTimeIsKept(t *testing.T) {
	const frozenNs = -second
	for name, test := range map[string]struct {
		laterPulseNs int64
		expected     []row
	}{
		"a frozen clock":                 {frozenNs, []row{{frozenNs, 1}, {frozenNs, 2}, {frozenNs, 3}}},
		"a pulse split across the start": {second, nil},
	} {
		f := newFixture(t, "ev44")
		f.deliverRecord(0, encodePulses(1, 1, frozenNs))
		f.restoreFromCheckpoint()
		f.deliverRecord(second/2, encodePulses(2, 2, frozenNs))
		f.deliverRecord(2*second, encodePulses(3, 3, test.laterPulseNs))
		f.finishJob()
		if f.assertRows(name+": misdated", f.sink.misdatedRows, test.expected...); test.expected != nil && !slices.Equal(f.sink.kafkaTimesNs, []int64{0, second / 2, 2 * second}) {
			t.Errorf("%s: the Kafka times are %v", name, f.sink.kafkaTimesNs)
		}
	}
}

func TestRepeatedAlarmFromAFastClockTakesItsKafkaTime(t *testing.T) {
	f, alarm := newFixture(t, "al00"), encodeAlarm(day, 2)
	f.applySearch()
	for _, arrivalNs := range []int64{-second, second, 2 * second} {
		f.deliverRecord(arrivalNs, alarm)
	}
	f.assertRows("written", f.sink.rows, row{day, 2}, row{second, 2}) // the file drops the first, which is after the stop
}

func TestOnlyMessagesOfTheWindowShowThatAStreamIsWritten(t *testing.T) {
	malformedRecord := slices.Clone(new(encode.Builder).SE00("x", encode.Waveform{Time: startNs, Times: []int64{1, 2}, Values: encode.Array([]int64{1})}))
	chopper := slices.Clone(new(encode.Builder).TDCT("x", []int64{startNs + 1}))
	const afterStopNs = lengthNs + second
	for name, test := range map[string]struct {
		records   map[int64][]byte // by arrival
		isFailure bool
	}{
		"one malformed message and no other":   {map[int64][]byte{1: malformedRecord}, false},
		"malformed from the start on":          {map[int64][]byte{-1: encodeLog(-1, 1), 1: malformedRecord, 2: malformedRecord}, true},
		"malformed until after the stop":       {map[int64][]byte{1: malformedRecord, 2: malformedRecord, afterStopNs: encodeLog(afterStopNs, 1)}, true},
		"another layout from the start on":     {map[int64][]byte{-1: encodeLog(-1, 1), 1: chopper}, true},
		"another layout until after the stop":  {map[int64][]byte{1: chopper, afterStopNs: encodeLog(afterStopNs, 1)}, true},
		"one malformed message beside a value": {map[int64][]byte{-1: encodeLog(-1, 1), 1: malformedRecord}, false},
		"malformed outside the window":         {map[int64][]byte{-2: malformedRecord, -1: malformedRecord, afterStopNs: malformedRecord}, false},
		"both beside a forwarder's repeats":    {map[int64][]byte{1: chopper, 2: malformedRecord, 3: malformedRecord, 4: encodeLog(-day, 1)}, false},
		"both beside a late sample":            {map[int64][]byte{1: chopper, 2: malformedRecord, 3: malformedRecord, afterStopNs: encodeLog(1, 1)}, false},
	} {
		f := newFixture(t, "se00", `"last_value":"search"`)
		for _, arrivalNs := range slices.Sorted(maps.Keys(test.records)) {
			f.deliverRecord(arrivalNs, test.records[arrivalNs])
			f.restoreFromCheckpoint()
		}
		if summary := f.finishJob(); (len(summary.Failures) > 0) != test.isFailure {
			t.Errorf("%s: got %+v", name, summary)
		}
	}
}
