package streammaster

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/protocol/report"
	"nxwriter/writer"
)

var (
	caseCount = flag.Uint64("cases", 60, "the number of random runs to compare with the model")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first random run")
)

// TestLastRevisionEqualsTheModel runs jobs on random scenarios, and moves their stops, switches, suspends and
// disconnects them at random. Unless Kafka deletes records, no job may fail. A healthy run needs no revision.
func TestLastRevisionEqualsTheModel(t *testing.T) {
	forEachModelCase(t, *caseCount, func(*modelRun, uint64) {})
}

func forEachModelCase(t *testing.T, count uint64, configure func(run *modelRun, seed uint64)) {
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			runSimulated(t, func(f *fixture) {
				run := newModelRun(f, newScenario(seed, nowNs()+2*second))
				configure(run, seed)
				defer run.startProducers()()
				auditor := f.startAuditor()
				for _, job := range run.operateJobs() {
					if job = run.awaitLastRevision(auditor, job); job != nil {
						for _, d := range run.devices {
							run.checkStream(job, d)
						}
					}
				}
			})
		})
	}
}

type modelRun struct {
	*fixture
	*scenario
	streams          []string
	indexDirectory   string
	shardCount       int
	maxDataFileBytes int64
	// deletionIndex is the index of the record after which Kafka deletes the head of its partition, or -1.
	deletionIndex int
	isDisrupted   bool  // a job was suspended or disconnected
	lastCommandNs int64 // when a job was last started or its stop moved
}

func newModelRun(f *fixture, s *scenario) *modelRun {
	r := &modelRun{fixture: f, scenario: s, deletionIndex: -1, indexDirectory: f.TempDir()}
	f.budget, f.requestDelay = NewBudget(pickOne[int64](s, 1<<20, 128<<20)), pickOne(s, time.Millisecond, 40*time.Millisecond)
	f.settings.LateDataWindow, f.settings.FlushInterval = time.Minute, pickOne(s, 300*time.Millisecond, time.Second, time.Minute)
	for name, partitionCount := range s.partitionCounts {
		f.createTopic(name, int32(partitionCount))
	}
	for _, d := range s.devices {
		r.streams = append(r.streams, declareConfiguredStream(d.name, d.module, d.topic, d.config))
	}
	if !s.isHealthy && len(s.records) > 0 && s.IntN(4) == 0 {
		r.deletionIndex = s.IntN(len(s.records))
	}
	return r
}

func declareConfiguredStream(name, module, topic string, config ...string) string {
	return strings.Replace(declareStream(name, module, topic), `"config":{`, `"config":{`+strings.Join(append(config, ""), ","), 1)
}

// startProducers sends each record at its arrival time, and returns the function that waits for the last.
func (r *modelRun) startProducers() (wait func()) {
	var producers sync.WaitGroup
	retainedCount := r.Int64N(4)
	producers.Go(func() {
		endOffsets := map[string]int64{}
		for i, record := range r.records {
			sleepUntil(record.arrivalNs)
			r.produceAsync(record.topic, int32(record.partition), record.kafkaTimeNs, record.value)
			key := fmt.Sprint(record.topic, record.partition)
			if endOffsets[key]++; i == r.deletionIndex {
				r.flushProducer()
				r.Logf("at %v, %d of the %d records of %q partition %d remain", sample{timeNs: nowNs()}, retainedCount, endOffsets[key], record.topic, record.partition)
				r.requireNoError(r.broker.DeleteRecords(record.topic, int32(record.partition), max(0, endOffsets[key]-retainedCount)))
			}
		}
		r.flushProducer()
	})
	return producers.Wait
}

func (r *modelRun) startModelJob(startNs, stopNs int64) *testJob {
	job := r.prepareJob(startNs, stopNs, r.streams...)
	job.task.SentNs, job.task.IndexDirectory, r.lastCommandNs = nowNs(), r.indexDirectory, nowNs()
	return r.runNewJob(job)
}

func (r *modelRun) runNewJob(job *testJob) *testJob {
	if job.dataFiles.MaxBytes = r.maxDataFileBytes; r.shardCount > 0 {
		job.startShards(r.shardCount)
	}
	return job.run()
}

// moveStop reports false if the job is already closing.
func (r *modelRun) moveStop(job *testJob, stopNs int64) (isAccepted bool) {
	if isAccepted = job.master.SetStop(stopNs, DefaultGrace); isAccepted {
		job.task.Window.Stop, r.lastCommandNs = stopNs, nowNs()
	}
	return isAccepted
}

// operateJobs starts a job before, during or long after its window, and sends it random commands and faults.
func (r *modelRun) operateJobs() []*testJob {
	const gridNs = gridStepCount * gridStepNs
	s := r.scenario
	pickInstantFrom := func(timeNs int64) int64 { return max(timeNs, r.pickInstant(), r.pickInstant()) }
	sleepUntil(nowNs() + 100*millisecond + pickOne(s, 0, r.Int64N(gridNs), r.Int64N(gridNs), 3*gridNs))
	startNs := min(r.pickInstant(), r.pickInstant())
	job := r.startModelJob(startNs, pickOne(s, openStop, pickInstantFrom(startNs), startNs+r.Int64N(4)*gridStepNs))
	jobs := []*testJob{job}
	for range r.IntN(8) {
		sleepUntil(nowNs() + pickOne(s, 0, r.Int64N(100*millisecond), r.Int64N(2*second)))
		window := job.task.Window
		switch timeNs := pickInstantFrom(window.Start); r.IntN(6) {
		case 0: // a switch
			if timeNs > window.Start && timeNs <= window.Stop && r.moveStop(job, timeNs-1) {
				job = r.startModelJob(timeNs, window.Stop)
				jobs = append(jobs, job)
			}
		case 1:
			job.cancel()
			if <-job.done; job.outcome.Suspended {
				job.task.Window.Stop, r.isDisrupted = pickOne(s, window.Stop, timeNs), true
				sleepUntil(nowNs() + pickOne(s, 0, r.Int64N(3*second)))
				job.run()
			}
		case 2:
			r.moveStop(job, min(window.Stop, timeNs)+r.Int64N(4)*gridStepNs)
		case 3:
			r.isDisrupted = true
			r.isDown.Store(true)
			sleepUntil(nowNs() + r.Int64N(3*second))
			r.isDown.Store(false)
		default:
			r.moveStop(job, timeNs)
		}
	}
	if job.task.Window.Stop == openStop {
		r.moveStop(job, pickInstantFrom(job.task.Window.Start))
	}
	return jobs
}

// awaitLastRevision returns nil if a revision fails, or cannot be known to be the last, because of a deletion.
func (r *modelRun) awaitLastRevision(auditor *Auditor, job *testJob) *testJob {
	if r.isHealthy && !r.isDisrupted {
		// Beyond --time-after-stop, it allows for the requests of a start and a close, and the margin of a measured delay.
		job.expectEnd(job.task.Window.Stop+2*second, max(job.task.Window.Stop+2*second, r.lastCommandNs)+2*second+40*int64(r.requestDelay))
	}
	for {
		if !job.awaitReport().OK && r.deletionIndex >= 0 {
			return nil
		}
		if job.requireSuccess(); job.outcome.Audit == nil {
			return job
		}
		closed := job.awaitClosedJob()
		hasLateData, err := auditor.Watch(r.Context(), closed)
		if err != nil && r.deletionIndex >= 0 {
			return nil
		}
		if r.requireNoError(err); !hasLateData {
			return job
		}
		if r.isHealthy {
			r.Fatalf("a healthy run needs a revision: %+v", job.outcome.Report)
		}
		revision := r.prepareJob(closed.StartNs, closed.StopNs, r.streams...)
		revision.task = job.task
		revision.task.Origins, revision.task.Baseline, revision.task.Revision = closed.Origins, job.outcome.Report.Streams, max(1, job.task.Revision)+1
		job = r.runNewJob(revision)
	}
}

// sample is a row of a log, a frame, or a pulse with its times of flight and then its pixels.
type sample struct {
	timeNs int64
	values []float64
}

func compareSamples(a, b sample) int {
	return cmp.Or(cmp.Compare(a.timeNs, b.timeNs), slices.Compare(a.values, b.values))
}

func compareTimes(a, b sample) int { return cmp.Compare(a.timeNs, b.timeNs) }

func (s sample) equal(other sample) bool { return compareSamples(s, other) == 0 }

func (s sample) String() string {
	return fmt.Sprintf("%s%v", time.Unix(0, s.timeNs).UTC().Format("02T15:04:05.999999999"), s.values[:min(len(s.values), 4)])
}

// expectedStream is the model: what a file must hold of a device's records.
type expectedStream struct {
	inWindow      []sample // in time order, and then in arrival order
	initialValues []sample // any one of them
	misdated      []sample
	// mayBeMisdated has the samples outside the window that share their time with another.
	mayBeMisdated []sample
}

func computeExpectedStream(d *device, window writer.Window) (expected expectedStream) {
	previousByTime := map[int64]sample{}
	for _, record := range d.records {
		if record.isDuplicate && (d.module == "ev44" || record.hasWrongTime) {
			continue
		}
		for _, s := range record.samples {
			previous, hasPrevious := previousByTime[s.timeNs]
			previousByTime[s.timeNs] = s
			switch {
			case s.timeNs >= window.Start && s.timeNs <= window.Stop:
				if d.module == "ev44" || !s.equal(previous) {
					expected.inWindow = append(expected.inWindow, s)
				}
			case record.hasWrongTime && record.arrivalNs >= window.Start:
				if record.arrivalNs <= window.Stop && (d.maxSampleCount > 1 || !s.equal(previous)) {
					expected.misdated = append(expected.misdated, s)
				}
			default:
				if hasPrevious && !record.hasWrongTime && d.behavior != repeating {
					expected.mayBeMisdated = append(expected.mayBeMisdated, previous, s)
				}
				if s.timeNs < window.Start && d.hasInitialValue {
					expected.addInitialValue(s, d.behavior == frozen)
				}
			}
		}
	}
	slices.SortStableFunc(expected.inWindow, compareTimes)
	return expected
}

func (e *expectedStream) addInitialValue(s sample, replacesEqualTime bool) {
	switch {
	case len(e.initialValues) == 0 || s.timeNs > e.initialValues[0].timeNs || replacesEqualTime && s.timeNs == e.initialValues[0].timeNs:
		e.initialValues = []sample{s}
	case s.timeNs == e.initialValues[0].timeNs:
		e.initialValues = append(e.initialValues, s)
	}
}

func (r *modelRun) checkStream(job *testJob, d *device) {
	window := job.task.Window
	reportError := func(what string, actual, expected []sample) {
		r.Errorf("revision %d, %v to %v: %s (%s, %v, partition %d): %s:\n     got %v\nexpected %v",
			job.task.Revision, sample{timeNs: window.Start}, sample{timeNs: window.Stop}, d.name, d.behavior, d.streamKind, d.partition, what, actual, expected)
	}
	expected, rows, misdated := computeExpectedStream(d, window), job.readSamples(d.name), job.readSamples("nxwriter_misdated/"+d.name)
	counts := job.findStreamReport(d.name)
	if int(counts.Written) != len(rows) || int(counts.Misdated) != len(misdated) ||
		d.maxSampleCount == 1 && counts.Written+counts.Outside+counts.Repeats+counts.Misdated != counts.Messages-counts.Rejected {
		r.Errorf("%s has %d rows and %d misdated ones, but the counts %+v", d.name, len(rows), len(misdated), counts)
	}
	var initial []sample
	if len(rows) > 0 && rows[0].timeNs < window.Start {
		initial, rows = rows[:1], rows[1:]
	}
	if d.module == "ev44" && slices.IsSortedFunc(rows, compareTimes) { // the messages of a pulse have no order across partitions
		slices.SortFunc(rows, compareSamples)
		slices.SortFunc(expected.inWindow, compareSamples)
	}
	if !slices.EqualFunc(rows, expected.inWindow, sample.equal) && !r.isLossUndetectable(d, window) {
		reportError("the samples of the window", rows, expected.inWindow)
	}
	if r.deletionIndex >= 0 { // it may have taken the initial value, or the predecessor of a misdated sample
		return
	}
	if len(initial) != min(1, len(expected.initialValues)) || len(initial) > 0 && !slices.ContainsFunc(expected.initialValues, initial[0].equal) {
		reportError("the initial value", initial, expected.initialValues)
	}
	misdated = slices.DeleteFunc(misdated, func(s sample) bool { return slices.ContainsFunc(expected.mayBeMisdated, s.equal) })
	slices.SortFunc(misdated, compareSamples)
	slices.SortFunc(expected.misdated, compareSamples)
	if d.partition < 0 || d.maxSampleCount > 1 { // only whole messages, and only recent ones, are checked for duplicates
		misdated, expected.misdated = slices.CompactFunc(misdated, sample.equal), slices.CompactFunc(expected.misdated, sample.equal)
	}
	if !slices.EqualFunc(misdated, expected.misdated, sample.equal) {
		reportError("the misdated samples", misdated, expected.misdated)
	}
}

// isLossUndetectable reports whether Kafka deleted a sample of the window that had arrived before the start, because
// it was dated ahead. Nothing then distinguishes the deletion from that of the records before the window.
func (r *modelRun) isLossUndetectable(d *device, window writer.Window) bool {
	return r.deletionIndex >= 0 && slices.ContainsFunc(r.records[:r.deletionIndex+1], func(record *producedRecord) bool {
		return record.partition == r.records[r.deletionIndex].partition && slices.Contains(d.records, record) &&
			record.arrivalNs < window.Start && record.samples[len(record.samples)-1].timeNs >= window.Start
	})
}

func (j *testJob) findStreamReport(sourceName string) report.Stream {
	streams := j.awaitReport().Streams
	return streams[slices.IndexFunc(streams, func(s report.Stream) bool { return s.Source == sourceName && !s.Companion })]
}

// readSamples reads a group of the closed file, or returns nil if there is none.
func (j *testJob) readSamples(groupPath string) (samples []sample) {
	file, err := hdf5.Open(j.path, hdf5.Read)
	j.requireNoError(err)
	defer file.Close()
	if !file.Has(groupPath) {
		return nil
	}
	readDataset := func(name string) ndarray.Array {
		dataset, err := file.Open(groupPath + "/" + name)
		j.requireNoError(err)
		defer dataset.Close()
		array, err := dataset.Value()
		j.requireNoError(err)
		return array
	}
	if !file.Has(groupPath + "/event_index") {
		times, values := readDataset("time"), readDataset("value")
		if values.Shape[0] != times.Len() {
			j.Fatalf("%s has %d times for %d values", groupPath, times.Len(), values.Shape[0])
		}
		width := ndarray.Count(values.Shape[1:])
		for i := range times.Len() {
			samples = append(samples, sample{getInteger(times, i), getFloats(values, i*width, (i+1)*width)})
		}
		return samples
	}
	times, index, offsets, pixels := readDataset("event_time_zero"), readDataset("event_index"), readDataset("event_time_offset"), readDataset("event_id")
	if index.Len() != times.Len() || pixels.Len() != offsets.Len() || times.Len() == 0 && offsets.Len() > 0 || times.Len() > 0 && getInteger(index, 0) != 0 {
		j.Fatalf("%s has %d pulses, %d indices, %d times of flight and %d pixels", groupPath, times.Len(), index.Len(), offsets.Len(), pixels.Len())
	}
	for i := range times.Len() {
		first, end := int(getInteger(index, i)), offsets.Len()
		if i+1 < times.Len() {
			end = int(getInteger(index, i+1))
		}
		samples = append(samples, sample{getInteger(times, i), append(getFloats(offsets, first, end), getFloats(pixels, first, end)...)})
	}
	return samples
}

func getInteger(array ndarray.Array, index int) int64 {
	return int64(array.At(index).Float64()) + array.At(index).Residual()
}

func getFloats(array ndarray.Array, first, end int) (values []float64) {
	for i := first; i < end; i++ {
		values = append(values, array.At(i).Float64())
	}
	return values
}
