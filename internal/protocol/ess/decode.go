package ess

import (
	"cmp"
	"fmt"
	"time"

	"nxwriter/internal/protocol/command"
	"nxwriter/internal/structure"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

// immediateStopGrace replaces --time-after-stop for a 6s4t with time 0, whose sender expects the wrdn at once.
const immediateStopGrace = 250 * time.Millisecond

// Dialect is the behaviour of kafka-to-nexus that its clients rely on. A repeated pl72 of a finished job is
// rejected because its client would wait for a wrdn. Several writers may share a control topic, and a client
// takes any answ as that of the job's writer, so no other writer answers a 6s4t.
func Dialect(kind command.Kind) command.Dialect {
	if kind == command.Start {
		return command.Dialect{DropsInvalidNodes: true, RejectsFinishedRepeat: true}
	}
	return command.Dialect{AcceptsAnyStopTime: true, AnsweredOnlyByJob: true}
}

// DecodeCommand reads a pl72 or 6s4t, and passes any other record to command.Decode, whose contract it shares.
func DecodeCommand(record []byte, sent time.Time) (c command.Command, err error) {
	switch id, _ := schemas.Identify(record); id {
	case StartID:
		c, err = decodeStartCommand(record, sent.UnixNano())
	case StopID:
		c, err = decodeStopCommand(record, sent.UnixNano())
	default:
		return command.Decode(record, sent)
	}
	err = c.Validate(len(record), err)
	return c, err
}

func decodeStartCommand(record []byte, sentNs int64) (command.Command, error) {
	start, err := DecodeStart(record)
	c := command.Command{
		Kind: command.Start, ESS: true, Dialect: Dialect(command.Start), ID: start.JobID, JobID: start.JobID,
		FileName: start.FileName, Structure: start.Structure, Metadata: command.ToJSON(start.Metadata), Instrument: start.InstrumentName,
	}
	if structure.ValidTopic(start.ControlTopic) {
		c.ControlTopic = start.ControlTopic
	} else if start.ControlTopic != "" {
		err = cmp.Or(err, fmt.Errorf("control_topic: %s cannot be a Kafka topic", jsondoc.Quote(start.ControlTopic)))
	}
	var startErr, stopErr error
	c.Start, startErr = convertTime("start_time", start.StartTime, sentNs)
	c.Stop, stopErr = convertTime("stop_time", start.StopTime, command.Open)
	return c, cmp.Or(err,
		checkNotEmpty("job_id", len(c.JobID)), checkNotEmpty("filename", len(c.FileName)), checkNotEmpty("nexus_structure", len(c.Structure)),
		startErr, stopErr)
}

func decodeStopCommand(record []byte, sentNs int64) (command.Command, error) {
	stop, err := DecodeStop(record)
	c := command.Command{Kind: command.Stop, ESS: true, Dialect: Dialect(command.Stop), ID: stop.CommandID, JobID: stop.JobID}
	if stop.StopTime == 0 {
		c.StopIsNow, c.Dialect.StopGrace = true, immediateStopGrace
	}
	var stopErr error
	c.Stop, stopErr = convertTime("stop_time", stop.StopTime, sentNs)
	return c, cmp.Or(err, checkNotEmpty("job_id", len(c.JobID)), stopErr)
}

func checkNotEmpty(key string, length int) error {
	if length == 0 {
		return fmt.Errorf("%s: must not be empty", key)
	}
	return nil
}

// convertTime converts the value of key to ns. 0 becomes defaultNs, and a stop time after 2262 is open.
func convertTime(key string, timeMs uint64, defaultNs int64) (int64, error) {
	switch {
	case timeMs == 0:
		return defaultNs, nil
	case key == "stop_time" && timeMs >= command.OpenMillis:
		return command.Open, nil
	default:
		return command.FromMillis(key, float64(timeMs))
	}
}
