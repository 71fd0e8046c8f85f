package source

import (
	"nxwriter/internal/structure"
	"nxwriter/schemas"
)

// sampleFilter holds what a series needs to classify the samples of one message.
type sampleFilter struct {
	*Delivery
	result           *Result
	gaps             *gapTracker
	lateDataWindowNs int64
	digest           uint64
	searchApplied    bool

	isDuplicate    bool // the message equals the previous one of its time
	isFrozen       bool // it has the time of its predecessor, and other values
	storesMisdated bool // its misdated samples are to be written in this delivery
}

// hasWrongTime reports whether a sample would be misdated if the window included its arrival but not its time.
func (f *sampleFilter) hasWrongTime(timeNs int64) bool {
	if f.isDuplicate || f.ArrivalNs < f.Window.Start {
		return false
	}
	return f.isFrozen || timeNs < f.ArrivalNs-f.lateDataWindowNs || timeNs > f.ArrivalNs+f.lateDataWindowNs
}

// isMisdated reports whether a sample must be written as misdated. That includes a sample of the
// window that is dated after its arrival, since the final stop may fall between the two.
func (f *sampleFilter) isMisdated(timeNs int64) bool {
	return (timeNs < f.Window.Start || timeNs > min(f.Window.Stop, f.ArrivalNs+int64(clockTolerance))) && f.hasWrongTime(timeNs)
}

// isPending reports whether a sample is in the window and has not been written by an earlier delivery.
func (f *sampleFilter) isPending(timeNs int64) bool {
	return timeNs >= f.Window.Start && timeNs <= f.Window.Stop && timeNs > f.FilteredUntilNs
}

// series filters the samples that go to one Sink: those of a stream, or of one log of a bundle.
type series struct {
	sink Sink
	seriesState
}

// seriesState is the part of a checkpoint that concerns samples.
type seriesState struct {
	SampleCount    int64        `json:"samples,omitzero"`
	LateCount      int64        `json:"late,omitzero"`
	DuplicateCount int64        `json:"duplicates,omitzero"` // dropped before they reached the Sink
	HasMisdated    bool         `json:"has_misdated,omitzero"`
	Initial        initialValue `json:"initial,omitzero"`
}

// initialValue is the newest sample from before the start. It stays in memory while a newer one may come.
type initialValue struct {
	Sample      schemas.Message `json:"sample,omitzero"` // without Times if there is none
	ArrivalNs   int64           `json:"arrival_ns,omitzero"`
	IsUnwritten bool            `json:"unwritten,omitzero"`

	// IsFallback marks a sample that arrived after the stop, and long after its own time, as when a history
	// is copied into Kafka. Any other sample replaces it.
	IsFallback bool `json:"fallback,omitzero"`
	// IsProvisional marks a sample that arrived during the window, when the stream had no initial value.
	// It is a forwarder's repeat of an old value or the first sample of a wrong clock: later samples
	// and the search decide. The other fields describe it.
	IsProvisional bool   `json:"provisional,omitzero"`
	HasWrongTime  bool   `json:"wrong_time,omitzero"`
	Digest        uint64 `json:"digest,omitzero"`
}

func (v *initialValue) exists() bool { return len(v.Sample.Times) > 0 }

func (s *series) needsInitialValue() bool { return s.sink.Spec().LastValue != structure.None }

func (s *series) dropDuplicates(count int) {
	s.SampleCount += int64(count)
	s.DuplicateCount += int64(count)
}

// filterSamples writes the samples of message that belong in the file.
func (s *series) filterSamples(message *schemas.Message, filter *sampleFilter) error {
	hasOutside := false
	for _, timeNs := range message.Times {
		filter.result.AfterStop = filter.result.AfterStop || timeNs > filter.Window.Stop
		isMisdated := filter.isMisdated(timeNs)
		hasOutside = hasOutside || isMisdated || timeNs < filter.Window.Start
		if !isMisdated && timeNs <= filter.Window.Stop && timeNs > filter.FilteredUntilNs {
			filter.gaps.observeSamples(timeNs)
		}
	}
	if hasOutside {
		if err := s.filterOutsideSamples(message, filter); err != nil {
			return err
		}
	}
	err := forEachRun(message.Times, filter.isPending, func(first, end int) error {
		if !filter.isDuplicate {
			filter.result.InWindow = true
			if filter.Late {
				s.LateCount += int64(end - first)
			}
		}
		return s.writeSamples(message, first, end, filter.searchApplied)
	})
	if err == nil && filter.isFirstRead() {
		s.SampleCount += int64(len(message.Times))
	}
	return err
}

// forEachRun calls visit with each maximal range of consecutive times that match.
func forEachRun(times []int64, matches func(timeNs int64) bool, visit func(first, end int) error) error {
	for first := 0; first < len(times); first++ {
		end := first
		for end < len(times) && matches(times[end]) {
			end++
		}
		if end > first {
			if err := visit(first, end); err != nil {
				return err
			}
			first = end
		}
	}
	return nil
}

// filterOutsideSamples takes the initial value and the misdated samples from a message.
func (s *series) filterOutsideSamples(message *schemas.Message, filter *sampleFilter) error {
	initialSample := &s.Initial
	if filter.isDuplicate {
		if initialSample.IsProvisional && initialSample.Digest == filter.digest && filter.searchApplied {
			initialSample.IsProvisional = false
		}
		return nil
	}
	if index := FindNewestSampleBefore(message, filter.Window.Start); index >= 0 && filter.isFirstRead() {
		hasWrongTime := filter.hasWrongTime(message.Times[index])
		switch {
		case filter.arrivedInWindow() && len(message.Times) == 1 && s.needsInitialValue() && !initialSample.exists() && !s.HasMisdated:
			s.holdInitialValue(message, index, filter.receivedNs(), true)
			initialSample.IsProvisional, initialSample.HasWrongTime, initialSample.Digest = true, hasWrongTime, filter.digest
			return nil
		case !hasWrongTime:
			if initialSample.IsFallback {
				*initialSample = initialValue{}
			}
			s.holdInitialValue(message, index, filter.ArrivalNs, true)
		case !filter.arrivedInWindow() && !s.HasMisdated && (!initialSample.exists() || initialSample.IsFallback):
			s.holdInitialValue(message, index, filter.ArrivalNs, true)
			initialSample.IsFallback = initialSample.exists()
		}
	}
	if !filter.storesMisdated {
		return nil
	}
	return s.writeMisdated(message, filter)
}

func (s *series) writeMisdated(message *schemas.Message, filter *sampleFilter) error {
	return forEachRun(message.Times, filter.isMisdated, func(first, end int) error {
		if filter.ArrivalNs <= filter.Window.Stop {
			s.HasMisdated = true
			if err := s.rejectProvisional(s.Initial.HasWrongTime); err != nil {
				return err
			}
		}
		return s.sink.WriteMisdated(message, first, end, filter.receivedNs())
	})
}

// rejectProvisional writes a provisional initial value as misdated, if there is one and isMisdated is set.
func (s *series) rejectProvisional(isMisdated bool) error {
	if !s.Initial.IsProvisional || !isMisdated {
		return nil
	}
	rejectedValue := s.Initial
	s.Initial, s.HasMisdated = initialValue{}, true
	return s.sink.WriteMisdated(&rejectedValue.Sample, 0, 1, rejectedValue.ArrivalNs)
}

// offerInitialValue takes a message that the search found, and reports whether it holds the newest sample so far.
func (s *series) offerInitialValue(message *schemas.Message, digest uint64, startNs, kafkaTimeNs int64) (isTaken bool, err error) {
	index := FindNewestSampleBefore(message, startNs)
	if index < 0 {
		return false, nil
	}
	if initialSample := &s.Initial; initialSample.IsFallback {
		*initialSample = initialValue{}
	} else if initialSample.IsProvisional {
		hasEqualTime := initialSample.Sample.Times[0] == message.Times[index]
		if hasEqualTime && initialSample.Digest == digest {
			initialSample.IsProvisional = false
		}
		err = s.rejectProvisional(initialSample.HasWrongTime || hasEqualTime)
	}
	if isTaken = s.holdInitialValue(message, index, kafkaTimeNs, false); isTaken {
		s.SampleCount += int64(len(message.Times))
	}
	return isTaken, err
}

// holdInitialValue keeps a sample from before the start if it is the newest. Of two with one time, the later arrival wins.
func (s *series) holdInitialValue(message *schemas.Message, index int, arrivalNs int64, isLaterArrival bool) (isTaken bool) {
	initialSample, timeNs := &s.Initial, message.Times[index]
	s.sink.HoldConstants(message, timeNs, isLaterArrival) // rows need them even without an initial value
	if !s.needsInitialValue() {
		return false
	}
	if initialSample.exists() {
		heldNs := initialSample.Sample.Times[0]
		if timeNs < heldNs || timeNs == heldNs && (!isLaterArrival || hasEqualValues(&initialSample.Sample, message, index)) {
			return false
		}
	}
	copySample(&initialSample.Sample, message, index)
	initialSample.ArrivalNs, initialSample.IsUnwritten, initialSample.IsProvisional = arrivalNs, true, false
	return true
}

func (s *series) writeInitialValue() error {
	if !s.Initial.IsUnwritten {
		return nil
	}
	s.Initial.IsUnwritten, s.Initial.IsProvisional = false, false
	return s.sink.WriteInitialValue(&s.Initial.Sample, 0)
}

// writeSamples stores samples of the window, after the initial value unless the search may still reject that.
func (s *series) writeSamples(message *schemas.Message, first, end int, searchApplied bool) error {
	if s.Initial.IsUnwritten && (searchApplied || !s.Initial.IsProvisional) {
		if err := s.writeInitialValue(); err != nil {
			return err
		}
	}
	return s.sink.Write(message, first, end)
}
