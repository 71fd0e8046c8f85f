package encode

import (
	"nxwriter/fbs/ev42"
	"nxwriter/fbs/ev44"
)

// Events is the content of an ev44 record.
type Events struct {
	MessageID    int64
	PulseTimes   []int64
	PulseStarts  []int32 // each pulse's first event
	TimeOfFlight []int32
	PixelID      []int32
}

// EV44 builds a record of events.
func (b *Builder) EV44(source string, e Events) []byte {
	fb, name := b.beginRecord(source)
	times, starts := addNumbers(b, e.PulseTimes), addNumbers(b, e.PulseStarts)
	flightTimes, pixels := addNumbers(b, e.TimeOfFlight), addNumbers(b, e.PixelID)
	ev44.EventsStart(fb)
	ev44.EventsAddSourceName(fb, name)
	ev44.EventsAddMessageId(fb, e.MessageID)
	ev44.EventsAddReferenceTime(fb, times)
	ev44.EventsAddReferenceTimeIndex(fb, starts)
	ev44.EventsAddTimeOfFlight(fb, flightTimes)
	ev44.EventsAddPixelId(fb, pixels)
	return b.finishRecord(ev44.EventsEnd(fb), "ev44")
}

// Pulse is the content of an ev42 record.
type Pulse struct {
	MessageID    uint64
	Time         int64
	TimeOfFlight []uint32
	DetectorID   []uint32
	ADC          *ADC
}

// ADC describes the electrical pulse behind each event.
type ADC struct {
	Amplitude, PeakArea, Background []uint32
	ThresholdTime, PeakTime         []uint64
}

// EV42 builds a record of one pulse's events.
func (b *Builder) EV42(source string, p Pulse) []byte {
	fb, name := b.beginRecord(source)
	flightTimes, detectors := addNumbers(b, p.TimeOfFlight), addNumbers(b, p.DetectorID)
	facility, data := ev42.FacilityNONE, offset(0)
	if p.ADC != nil {
		facility, data = ev42.FacilityAdcPulse, b.buildADC(p.ADC)
	}
	ev42.EventsStart(fb)
	ev42.EventsAddSourceName(fb, name)
	ev42.EventsAddMessageId(fb, p.MessageID)
	ev42.EventsAddPulseTime(fb, uint64(p.Time))
	ev42.EventsAddTimeOfFlight(fb, flightTimes)
	ev42.EventsAddDetectorId(fb, detectors)
	ev42.EventsAddFacilitySpecificDataType(fb, facility)
	ev42.EventsAddFacilitySpecificData(fb, data)
	return b.finishRecord(ev42.EventsEnd(fb), "ev42")
}

func (b *Builder) buildADC(a *ADC) offset {
	amplitude, area, background := addNumbers(b, a.Amplitude), addNumbers(b, a.PeakArea), addNumbers(b, a.Background)
	threshold, peak := addNumbers(b, a.ThresholdTime), addNumbers(b, a.PeakTime)
	ev42.AdcPulseStart(&b.fb)
	ev42.AdcPulseAddAmplitude(&b.fb, amplitude)
	ev42.AdcPulseAddPeakArea(&b.fb, area)
	ev42.AdcPulseAddBackground(&b.fb, background)
	ev42.AdcPulseAddThresholdTime(&b.fb, threshold)
	ev42.AdcPulseAddPeakTime(&b.fb, peak)
	return ev42.AdcPulseEnd(&b.fb)
}
