package ess

import (
	"nxwriter/fbs/pl72"
	"nxwriter/fbs/stop6s4t"
	"nxwriter/schemas/flat"
)

// Start is a pl72 command, less the periods and spectrum map that a writer has no use for.
type Start struct {
	StartTime, StopTime uint64
	RunName             string
	InstrumentName      string
	Structure           []byte // JSON; DecodeStart leaves it in the record
	JobID               string
	Broker              string
	ServiceID           string
	FileName            string
	Metadata            string // JSON
	ControlTopic        string
}

// Encode makes a new record.
func (s Start) Encode() []byte {
	b := newBuilder(len(s.Structure) + len(s.Metadata))
	structure, metadata := b.CreateByteString(s.Structure), b.CreateString(s.Metadata)
	run, instrument := b.CreateString(s.RunName), b.CreateString(s.InstrumentName)
	job, broker, service := b.CreateString(s.JobID), b.CreateString(s.Broker), b.CreateString(s.ServiceID)
	file, topic := b.CreateString(s.FileName), b.CreateString(s.ControlTopic)
	pl72.StartStart(b)
	pl72.StartAddStartTime(b, s.StartTime)
	pl72.StartAddStopTime(b, s.StopTime)
	pl72.StartAddRunName(b, run)
	pl72.StartAddInstrumentName(b, instrument)
	pl72.StartAddNexusStructure(b, structure)
	pl72.StartAddJobId(b, job)
	pl72.StartAddBroker(b, broker)
	pl72.StartAddServiceId(b, service)
	pl72.StartAddFilename(b, file)
	pl72.StartAddMetadata(b, metadata)
	pl72.StartAddControlTopic(b, topic)
	return finishBuffer(b, pl72.StartEnd(b), StartID)
}

// DecodeStart checks and reads a pl72 record.
func DecodeStart(record []byte) (Start, error) {
	var r flat.Reader
	t := r.Open(record, StartID)
	return Start{
		StartTime:      t.Uint64(0, "start_time"),
		StopTime:       t.Uint64(1, "stop_time"),
		RunName:        t.Text(2, "run_name"),
		InstrumentName: t.Text(3, "instrument_name"),
		Structure:      t.Bytes(4, "nexus_structure"),
		JobID:          t.Text(5, "job_id"),
		Broker:         t.Text(6, "broker"),
		ServiceID:      t.Text(7, "service_id"),
		FileName:       t.Text(8, "filename"),
		Metadata:       t.Text(11, "metadata"),
		ControlTopic:   t.Text(12, "control_topic"),
	}, r.Err()
}

// Stop is a 6s4t command.
type Stop struct {
	StopTime  uint64
	RunName   string
	JobID     string
	ServiceID string
	CommandID string
}

// Encode makes a new record.
func (s Stop) Encode() []byte {
	b := newBuilder(0)
	run, job := b.CreateString(s.RunName), b.CreateString(s.JobID)
	service, command := b.CreateString(s.ServiceID), b.CreateString(s.CommandID)
	stop6s4t.StopStart(b)
	stop6s4t.StopAddStopTime(b, s.StopTime)
	stop6s4t.StopAddRunName(b, run)
	stop6s4t.StopAddJobId(b, job)
	stop6s4t.StopAddServiceId(b, service)
	stop6s4t.StopAddCommandId(b, command)
	return finishBuffer(b, stop6s4t.StopEnd(b), StopID)
}

// DecodeStop checks and reads a 6s4t record.
func DecodeStop(record []byte) (Stop, error) {
	var r flat.Reader
	t := r.Open(record, StopID)
	return Stop{
		StopTime:  t.Uint64(0, "stop_time"),
		RunName:   t.Text(1, "run_name"),
		JobID:     t.Text(2, "job_id"),
		ServiceID: t.Text(3, "service_id"),
		CommandID: t.Text(4, "command_id"),
	}, r.Err()
}
