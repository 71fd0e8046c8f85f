package streammaster

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"nxwriter/schemas/encode"
)

// This file generates the producers of the model test. Sample times, starts and stops
// lie on a coarse grid, so that they often coincide.
const (
	gridStepNs    = second / 4
	gridStepCount = 24
	// offGridNs keeps the arrival of a misdated sample clear of the window's edges.
	offGridNs = 7 * millisecond
	// maxJitterNs is just below the simulated --time-after-stop and --time-before-start.
	maxJitterNs = 2*second - second/10
	maxDelayNs  = 40 * second // below the simulated --late-data-window
)

type streamKind struct {
	module, config  string
	hasInitialValue bool
	maxSampleCount  int // in a message
}

var streamKinds = []streamKind{
	{"f144", `"dtype":"int16"`, true, 1},
	{"f144", `"last_value":"search"`, true, 1},
	{"f144", `"last_value":"none"`, false, 1},
	{"auto", `"chunk_size":4`, true, 1},
	{"se00", `"last_value":"search"`, true, 5},
	{"se00", `"chunk_size":3`, false, 5},
	{"ev44", `"chunk_size":16`, false, 4},
	{"ev44", `"cue_interval":7`, false, 4},
	{"ad00", `"cue_interval":2`, false, 1},
}

// behavior is how a producer dates and delivers its messages. All of them retry at random.
type behavior string

const (
	jittering behavior = "jittering" // out of order within --time-after-stop
	repeating behavior = "repeating" // a forwarder that repeats its latest value each second
	leading   behavior = "leading"   // its clock is ahead by more than --time-before-start

	delayed    behavior = "delayed"     // steadily, by more than --time-after-stop
	stalled    behavior = "stalled"     // on one partition, for longer than --time-after-stop
	outlying   behavior = "outlying"    // some of its messages are dated days ahead
	frozen     behavior = "frozen"      // all its samples have one time from before the start
	wrongClock behavior = "wrong clock" // by an hour or by years
)

var (
	healthyBehaviors = []behavior{jittering, jittering, repeating, leading}
	allBehaviors     = append([]behavior{delayed, stalled, outlying, frozen, wrongClock}, healthyBehaviors...)
)

type device struct {
	streamKind
	behavior    behavior
	name, topic string
	// partition is -1 for a device that uses all. Arrival order is then undefined, so its values depend on their time alone.
	partition int
	records   []*producedRecord // in arrival order
}

type producedRecord struct {
	arrivalNs, kafkaTimeNs int64
	topic                  string
	partition              int
	value                  []byte

	samples     []sample
	isDuplicate bool // a retry or a forwarder's repeat
	// hasWrongTime means that its samples are misdated if it arrives during the window.
	hasWrongTime bool
}

// scenario is a random set of producers and their records.
type scenario struct {
	*rand.Rand
	beginNs         int64
	isHealthy       bool
	valueCount      int // in a pulse or frame
	partitionCounts map[string]int
	devices         []*device
	records         []*producedRecord // in arrival order
	messageCount    int64
}

func pickOne[T any](s *scenario, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *scenario) pickInstant() int64 {
	return s.beginNs + s.Int64N(gridStepCount)*gridStepNs + pickOne[int64](s, 0, 0, 0, -1, 1)
}

func newScenario(seed uint64, beginNs int64) *scenario {
	s := &scenario{Rand: rand.New(rand.NewPCG(seed, 0)), beginNs: beginNs}
	s.isHealthy, s.valueCount = s.IntN(3) == 0, pickOne(s, 3, 3, 3, 3, 3, 3, 3, 2000, 2000, 20_000)
	s.partitionCounts = map[string]int{"a": 1 + s.IntN(4), "b": 1 + s.IntN(2)}
	for i := range 1 + s.IntN(4) {
		d := &device{streamKind: pickOne(s, streamKinds...), behavior: pickOne(s, allBehaviors...), name: fmt.Sprint("device", i), topic: pickOne(s, "a", "a", "b")}
		if s.isHealthy {
			d.behavior = pickOne(s, healthyBehaviors...)
		}
		if d.partition = s.IntN(s.partitionCounts[d.topic]); d.behavior != frozen && s.IntN(2) == 0 {
			d.partition = -1
		}
		if d.behavior == repeating {
			d.streamKind = pickOne(s, streamKinds[:2]...)
		}
		s.generateRecords(d)
		slices.SortStableFunc(d.records, compareArrivals)
		s.devices, s.records = append(s.devices, d), append(s.records, d.records...)
	}
	for range s.IntN(40) {
		timeNs, topic := s.pickInstant()-pickOne(s, 0, hour), pickOne(s, "a", "b")
		value := pickOne(s, s.encodeMessage(&device{streamKind: streamKinds[0], name: "other"}, []sample{{timeNs, []float64{1}}}), []byte("no message"))
		s.records = append(s.records, &producedRecord{
			arrivalNs: timeNs, kafkaTimeNs: timeNs + pickOne(s, 0, 0, -hour, hour), topic: topic, partition: s.IntN(s.partitionCounts[topic]), value: value,
		})
	}
	slices.SortStableFunc(s.records, compareArrivals)
	return s
}

func compareArrivals(a, b *producedRecord) int { return cmp.Compare(a.arrivalNs, b.arrivalNs) }

func (s *scenario) generateRecords(d *device) {
	instants := make([]int64, pickOne(s, 0, 2, 20, 60))
	for i := range instants {
		instants[i] = s.pickInstant()
	}
	slices.Sort(instants)
	switch d.behavior {
	case frozen, wrongClock:
		s.generateMisdatedRecords(d, instants)
		return
	case repeating:
		s.generateRepeatedRecords(d, instants)
		return
	}
	for range s.IntN(3) { // old values, some of which are sent again much later
		timeNs := s.pickInstant() - (1+s.Int64N(100))*hour
		arrivalNs := pickOne(s, timeNs, timeNs, s.beginNs-hour/2)
		s.addRecord(d, timeNs, arrivalNs, pickOne(s, timeNs, arrivalNs))
	}
	offsetNs := 2*maxJitterNs + s.Int64N(maxDelayNs-2*maxJitterNs)
	stallStartNs, stalledPartition := s.pickInstant(), s.IntN(s.partitionCounts[d.topic])
	for _, timeNs := range instants {
		var record *producedRecord
		switch {
		case d.behavior == leading:
			record = s.addRecord(d, timeNs, timeNs-offsetNs, timeNs-offsetNs)
		case d.behavior == delayed:
			record = s.addRecord(d, timeNs, timeNs+offsetNs, pickOne(s, timeNs, timeNs+offsetNs))
		case d.behavior == outlying && s.IntN(4) == 0:
			record = s.addRecord(d, timeNs+200*hour, timeNs+offGridNs, timeNs+offGridNs)
			record.hasWrongTime = true
		default:
			arrivalNs := timeNs + pickOne(s, 0, 0, s.Int64N(maxJitterNs), -s.Int64N(maxJitterNs-int64(d.maxSampleCount)*gridStepNs))
			record = s.addRecord(d, timeNs, arrivalNs, pickOne(s, timeNs, arrivalNs))
			if d.behavior == stalled && timeNs >= stallStartNs && (d.partition >= 0 || record.partition == stalledPartition) {
				record.arrivalNs = stallStartNs + gridStepCount*gridStepNs + offsetNs
			}
		}
		if s.IntN(4) == 0 {
			retry := s.addDuplicate(d, record, record.arrivalNs, record.kafkaTimeNs)
			if d.behavior == jittering {
				retry.arrivalNs = max(retry.arrivalNs, timeNs+s.Int64N(maxJitterNs))
			}
		}
	}
}

func (s *scenario) generateMisdatedRecords(d *device, instants []int64) {
	errorNs, frozenNs := pickOne(s, hour, -hour, -80_000*hour), s.beginNs-24*hour
	if d.module != "ev44" { // the messages of a pulse may share a recent time
		frozenNs = pickOne(s, frozenNs, s.beginNs-5*second)
	}
	historyNs := s.beginNs - 2*hour
	if d.behavior == frozen {
		historyNs = frozenNs
	}
	for _, instantNs := range slices.Insert(instants, 0, historyNs) {
		timeNs := instantNs + errorNs
		if d.behavior == frozen {
			timeNs = frozenNs
		}
		record := s.addRecord(d, timeNs, instantNs+offGridNs, instantNs+offGridNs)
		if record.hasWrongTime = true; s.IntN(4) == 0 {
			s.addDuplicate(d, record, record.arrivalNs, record.kafkaTimeNs)
		}
	}
}

func (s *scenario) generateRepeatedRecords(d *device, instants []int64) {
	instants = slices.Compact(instants[:min(len(instants), 3)])
	oldNs, usesSampleTime := s.beginNs-24*hour, s.IntN(2) == 0
	latestRecord := s.addRecord(d, oldNs, oldNs, oldNs)
	for arrivalNs := s.beginNs - 5*second + offGridNs; arrivalNs < s.beginNs+20*second; arrivalNs += second {
		for ; len(instants) > 0 && instants[0] <= arrivalNs; instants = instants[1:] {
			latestRecord = s.addRecord(d, instants[0], instants[0], instants[0])
		}
		if repeat := s.addDuplicate(d, latestRecord, arrivalNs, arrivalNs); usesSampleTime { // as ESS's forwarder does
			repeat.kafkaTimeNs = latestRecord.kafkaTimeNs
		}
	}
}

func (s *scenario) addRecord(d *device, firstNs, arrivalNs, kafkaTimeNs int64) *producedRecord {
	s.messageCount++
	samples := make([]sample, 1+s.IntN(d.maxSampleCount))
	if d.behavior != frozen { // a longer message with the same first time would be a frozen clock
		samples = make([]sample, 1+int(firstNs/gridStepNs)%d.maxSampleCount)
	}
	for i := range samples {
		timeNs := firstNs + int64(i)*gridStepNs
		samples[i] = sample{timeNs, s.generateValues(d, timeNs)}
	}
	record := &producedRecord{
		arrivalNs: arrivalNs, kafkaTimeNs: kafkaTimeNs, topic: d.topic, partition: d.partition, samples: samples, value: s.encodeMessage(d, samples),
	}
	if d.partition < 0 {
		record.partition = s.IntN(s.partitionCounts[d.topic])
	}
	d.records = append(d.records, record)
	return record
}

func (s *scenario) addDuplicate(d *device, original *producedRecord, arrivalNs, kafkaTimeNs int64) *producedRecord {
	duplicate := *original
	duplicate.arrivalNs, duplicate.kafkaTimeNs, duplicate.isDuplicate = arrivalNs, kafkaTimeNs, true
	d.records = append(d.records, &duplicate)
	return &duplicate
}

func (s *scenario) generateValues(d *device, timeNs int64) []float64 {
	random := s.Rand
	if d.partition < 0 && d.module != "ev44" {
		random = rand.New(rand.NewPCG(uint64(timeNs), 0))
	}
	values := make([]float64, s.valueCount)
	switch d.module {
	case "ev44":
		values = make([]float64, 2*random.IntN(s.valueCount))
	case "ad00":
	default:
		return []float64{[]float64{1, 1, 1, 2, 2, 2, 3, 1e6, 0.5}[random.IntN(9)]}
	}
	for i := range values {
		values[i] = float64(random.IntN(100))
	}
	return values
}

func (s *scenario) encodeMessage(d *device, samples []sample) []byte {
	var b encode.Builder
	events := encode.Events{MessageID: s.messageCount}
	var values []float64
	for _, newSample := range samples {
		eventCount := len(newSample.values) / 2
		events.PulseTimes, events.PulseStarts = append(events.PulseTimes, newSample.timeNs), append(events.PulseStarts, int32(len(events.PixelID)))
		for i := range eventCount {
			events.TimeOfFlight, events.PixelID = append(events.TimeOfFlight, int32(newSample.values[i])), append(events.PixelID, int32(newSample.values[eventCount+i]))
		}
		values = append(values, newSample.values...)
	}
	switch timeNs := samples[0].timeNs; {
	case d.module == "ev44":
		return bytes.Clone(b.EV44(d.name, events))
	case d.module == "se00":
		return bytes.Clone(b.SE00(d.name, encode.Waveform{Time: timeNs, Times: events.PulseTimes, Values: encode.Array(values)}))
	case d.module == "ad00":
		return bytes.Clone(b.AD00(d.name, timeNs, encode.Array(values)))
	case values[0] == 1:
		return bytes.Clone(b.F144(d.name, timeNs, encode.Scalar[int8](1)))
	default:
		return bytes.Clone(b.F144(d.name, timeNs, encode.Scalar(values[0])))
	}
}
