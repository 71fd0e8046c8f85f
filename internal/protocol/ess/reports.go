package ess

import (
	"nxwriter/fbs/answ"
	"nxwriter/fbs/wrdn"
	"nxwriter/fbs/x5f2"
	"nxwriter/schemas/flat"
)

// Action is the kind of command that an Answer is about.
type Action = answ.Action

// Outcome says whether a command was accepted.
type Outcome = answ.Outcome

// The actions and outcomes.
const (
	StartJob    = answ.ActionStartJob
	SetStopTime = answ.ActionSetStopTime

	Success = answ.OutcomeSuccess
	Failure = answ.OutcomeFailure
)

// Answer is an answ report.
type Answer struct {
	ServiceID  string
	JobID      string
	Action     Action
	Outcome    Outcome
	StatusCode int32
	StopTime   uint64
	Message    string
	CommandID  string
}

// Encode makes a new record.
func (a Answer) Encode() []byte {
	b := newBuilder(len(a.Message))
	service, job := b.CreateString(a.ServiceID), b.CreateString(a.JobID)
	message, command := b.CreateString(a.Message), b.CreateString(a.CommandID)
	answ.AnswerStart(b)
	answ.AnswerAddServiceId(b, service)
	answ.AnswerAddJobId(b, job)
	answ.AnswerAddAction(b, a.Action)
	answ.AnswerAddOutcome(b, a.Outcome)
	answ.AnswerAddStatusCode(b, a.StatusCode)
	answ.AnswerAddStopTime(b, a.StopTime)
	answ.AnswerAddMessage(b, message)
	answ.AnswerAddCommandId(b, command)
	return finishBuffer(b, answ.AnswerEnd(b), AnswerID)
}

// DecodeAnswer checks and reads an answ record.
func DecodeAnswer(record []byte) (Answer, error) {
	var r flat.Reader
	t := r.Open(record, AnswerID)
	return Answer{
		ServiceID:  t.Text(0, "service_id"),
		JobID:      t.Text(1, "job_id"),
		Action:     Action(t.Uint8(2, "action")),
		Outcome:    Outcome(t.Uint8(3, "outcome")),
		StatusCode: int32(t.Uint32(4, "status_code")),
		StopTime:   t.Uint64(5, "stop_time"),
		Message:    t.Text(6, "message"),
		CommandID:  t.Text(7, "command_id"),
	}, r.Err()
}

// Finished is a wrdn report.
type Finished struct {
	ServiceID        string
	JobID            string
	ErrorEncountered bool
	FileName         string
	Metadata         string // JSON
	Message          string
}

// Encode makes a new record.
func (f Finished) Encode() []byte {
	b := newBuilder(len(f.Metadata) + len(f.Message))
	service, job, file := b.CreateString(f.ServiceID), b.CreateString(f.JobID), b.CreateString(f.FileName)
	metadata, message := b.CreateString(f.Metadata), b.CreateString(f.Message)
	wrdn.FinishedStart(b)
	wrdn.FinishedAddServiceId(b, service)
	wrdn.FinishedAddJobId(b, job)
	wrdn.FinishedAddErrorEncountered(b, f.ErrorEncountered)
	wrdn.FinishedAddFileName(b, file)
	wrdn.FinishedAddMetadata(b, metadata)
	wrdn.FinishedAddMessage(b, message)
	return finishBuffer(b, wrdn.FinishedEnd(b), FinishedID)
}

// DecodeFinished checks and reads a wrdn record.
func DecodeFinished(record []byte) (Finished, error) {
	var r flat.Reader
	t := r.Open(record, FinishedID)
	return Finished{
		ServiceID:        t.Text(0, "service_id"),
		JobID:            t.Text(1, "job_id"),
		ErrorEncountered: t.Uint8(2, "error_encountered") != 0,
		FileName:         t.Text(3, "file_name"),
		Metadata:         t.Text(4, "metadata"),
		Message:          t.Text(5, "message"),
	}, r.Err()
}

// Status is an x5f2 heartbeat.
type Status struct {
	SoftwareName     string
	SoftwareVersion  string
	ServiceID        string
	HostName         string
	ProcessID        uint32
	UpdateIntervalMs uint32 // ms
	StatusJSON       string
}

// Encode makes a new record.
func (s Status) Encode() []byte {
	b := newBuilder(len(s.StatusJSON))
	name, version := b.CreateString(s.SoftwareName), b.CreateString(s.SoftwareVersion)
	service, host, status := b.CreateString(s.ServiceID), b.CreateString(s.HostName), b.CreateString(s.StatusJSON)
	x5f2.StatusStart(b)
	x5f2.StatusAddSoftwareName(b, name)
	x5f2.StatusAddSoftwareVersion(b, version)
	x5f2.StatusAddServiceId(b, service)
	x5f2.StatusAddHostName(b, host)
	x5f2.StatusAddProcessId(b, s.ProcessID)
	x5f2.StatusAddUpdateInterval(b, s.UpdateIntervalMs)
	x5f2.StatusAddStatusJson(b, status)
	return finishBuffer(b, x5f2.StatusEnd(b), StatusID)
}

// DecodeStatus checks and reads an x5f2 record.
func DecodeStatus(record []byte) (Status, error) {
	var r flat.Reader
	t := r.Open(record, StatusID)
	return Status{
		SoftwareName:     t.Text(0, "software_name"),
		SoftwareVersion:  t.Text(1, "software_version"),
		ServiceID:        t.Text(2, "service_id"),
		HostName:         t.Text(3, "host_name"),
		ProcessID:        t.Uint32(4, "process_id"),
		UpdateIntervalMs: t.Uint32(5, "update_interval"),
		StatusJSON:       t.Text(6, "status_json"),
	}, r.Err()
}
