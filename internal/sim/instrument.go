package sim

import (
	"bytes"
	"math"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/fbs/al00"
	"nxwriter/fbs/ep01"
	"nxwriter/schemas/encode"
)

// stream is where a device publishes.
type stream struct{ topic, source string }

var (
	detector     = stream{detectorTopic, "detector"}
	monitor      = stream{monitorTopic, "monitor"}
	chopperTDC   = stream{chopperTopic, "SIM:Chopper:TDC"}
	chopperSpeed = stream{chopperTopic, "SIM:Chopper:Speed"}
	camera       = stream{cameraTopic, "camera"}
	temperature  = stream{sampleTopic, "SIM:Sample:Temperature"}
	cryostat     = stream{cryostatTopic, "cryostat"}
)

// motor oscillates between -amplitude and amplitude, with a MINOR alarm near either limit.
type motor struct {
	stream
	name, units string
	amplitude   float64
	period      float64 // s
}

var motors = []motor{
	{stream{motionTopic, "SIM:Stage:X.RBV"}, "stage_x", "mm", 25, 8},
	{stream{motionTopic, "SIM:Stage:Y.RBV"}, "stage_y", "mm", 10, 20},
	{stream{motionTopic, "SIM:Stage:Rotation.RBV"}, "stage_rotation", "deg", 90, 60},
}

const (
	detectorSide              = 32 // pixels, numbered from 1 row by row
	cameraHeight, cameraWidth = 48, 64
	detectorEvents            = 5000 // in a mean pulse
	monitorEvents             = 200
	chopperPhase              = 3 * time.Millisecond
)

// instrument makes the records of one pulse after another. It reads no clock.
type instrument struct {
	random     *rand.Rand
	pulseCount int64
	alarms     map[stream]al00.Severity
	builder    encode.Builder
	records    []*kgo.Record
}

func newInstrument() *instrument {
	return &instrument{random: rand.New(rand.NewPCG(1, 2)), alarms: map[stream]al00.Severity{}}
}

func (in *instrument) generatePulse(at time.Time) []*kgo.Record {
	in.records = nil
	now, seconds := at.UnixNano(), float64(in.pulseCount)/pulseRate
	if in.pulseCount == 0 {
		for _, s := range []stream{chopperTDC, chopperSpeed, temperature} {
			in.addInitialStates(s, now)
		}
		for _, m := range motors {
			in.addInitialStates(m.stream, now)
		}
	}
	in.addEvents(detector, now, detectorEvents, in.drawScatteredPixel)
	in.addEvents(monitor, now, monitorEvents, func() int32 { return 1 })
	in.addRecord(chopperTDC, in.builder.TDCT(chopperTDC.source, []int64{at.Add(chopperPhase).UnixNano()}))
	for _, m := range motors {
		in.addMotorPosition(m, now, seconds)
	}
	if in.pulseCount%(pulseRate/2) == 0 {
		in.addFrame(now, seconds)
		in.addLogValue(chopperSpeed, now, pulseRate+0.001*in.random.NormFloat64())
		in.addLogValue(temperature, now, 280+15*math.Exp(-seconds/30)+0.02*in.random.NormFloat64())
	}
	in.pulseCount++
	return in.records
}

// addRecord keys a record by its source, which keeps each source on one partition.
func (in *instrument) addRecord(s stream, record []byte) {
	in.records = append(in.records, &kgo.Record{Topic: s.topic, Key: []byte(s.source), Value: bytes.Clone(record)})
}

func (in *instrument) addLogValue(s stream, now int64, value float64) {
	in.addRecord(s, in.builder.F144(s.source, now, encode.Scalar(value)))
}

func (in *instrument) addInitialStates(s stream, now int64) {
	in.addRecord(s, in.builder.EP01(s.source, now, ep01.StatusConnected))
	in.addRecord(s, in.builder.AL00(s.source, now, al00.SeverityOK, ""))
}

func (in *instrument) addMotorPosition(m motor, now int64, seconds float64) {
	relativePosition := math.Sin(2 * math.Pi * seconds / m.period)
	in.addLogValue(m.stream, now, m.amplitude*relativePosition)
	severity, message := al00.SeverityOK, ""
	if math.Abs(relativePosition) > 0.95 {
		severity, message = al00.SeverityMinor, "near the soft limit"
	}
	if severity != in.alarms[m.stream] {
		in.alarms[m.stream] = severity
		in.addRecord(m.stream, in.builder.AL00(m.source, now, severity, message))
	}
}

func (in *instrument) addEvents(s stream, now int64, mean float64, pixel func() int32) {
	count := int(mean + math.Sqrt(mean)*in.random.NormFloat64())
	events := encode.Events{MessageID: in.pulseCount, PulseTimes: []int64{now}, PulseStarts: []int32{0}}
	for range count {
		// The spectrum rises quickly and has a long, cold tail.
		flight := float64(20*time.Millisecond) * math.Exp(0.35*in.random.NormFloat64())
		events.TimeOfFlight = append(events.TimeOfFlight, int32(math.Mod(flight, float64(pulsePeriod))))
		events.PixelID = append(events.PixelID, pixel())
	}
	in.addRecord(s, in.builder.EV44(s.source, events))
}

// drawScatteredPixel draws from a powder ring around the beam.
func (in *instrument) drawScatteredPixel() int32 {
	radius, angle := detectorSide*(0.3+0.04*in.random.NormFloat64()), 2*math.Pi*in.random.Float64()
	toPixelIndex := func(offset float64) int32 { return int32(min(max(detectorSide/2+offset, 0), detectorSide-1)) }
	return 1 + detectorSide*toPixelIndex(radius*math.Sin(angle)) + toPixelIndex(radius*math.Cos(angle))
}

// addFrame adds a noisy image of a drifting beam spot.
func (in *instrument) addFrame(now int64, seconds float64) {
	pixels := make([]uint16, cameraHeight*cameraWidth)
	centre := cameraWidth/2 + 10*math.Sin(seconds)
	for i := range pixels {
		x, y := float64(i%cameraWidth)-centre, float64(i/cameraWidth-cameraHeight/2)
		pixels[i] = uint16(100 + 20*in.random.Float64() + 4000*math.Exp(-(x*x+y*y)/72))
	}
	in.addRecord(camera, in.builder.AD00(camera.source, now, encode.Array(pixels, cameraHeight, cameraWidth)))
}
