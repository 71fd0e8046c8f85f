package ess

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

// EchoHeader marks the copy of a pl72 that precedes its answ, so that no writer runs the copy.
const EchoHeader = "nxwriter-echo"

const (
	// nicosDelay is the minimum time from a pl72 to its rejection or its wrdn. NICOS
	// registers its own command up to 100 ms late, and ignores earlier reports.
	nicosDelay = 150 * time.Millisecond
	// restartInterval is the update_interval of a suspended job's last x5f2. NICOS waits
	// that long, plus its own timeout, before it marks the job as lost.
	restartInterval = 2 * time.Minute
	// immediateStopPause is how long x5f2 pauses after a 6s4t with time 0, so that the wrdn
	// directly follows the answ unless there is a backlog. It is below NICOS's timeout.
	immediateStopPause = 2 * time.Second
	maxWarnings        = 20
)

// Adapter translates reports into the records that ESS's clients expect.
type Adapter struct {
	ServiceID, CommandTopic string
	// OutputPrefix is --hdf-output-prefix as it was given, relative or absolute.
	OutputPrefix string
}

// Record is a record to produce.
type Record struct {
	Topic     string
	Value     []byte
	Header    string // the key of a header without a value, or empty
	NotBefore time.Time
}

// Heartbeat is the state that one x5f2 reports.
type Heartbeat struct {
	ControlTopic    string
	JobID, FileName string
	StartNs, StopNs int64
	StopGrace       time.Duration // positive after a 6s4t with time 0
}

// ReplyTopic returns the topic for the answ to a command that came on topic, or "" for a JSON command.
func ReplyTopic(c command.Command, topic, commandTopic string) string {
	switch {
	case !c.ESS:
		return ""
	case c.Kind == command.Start:
		return cmp.Or(c.ControlTopic, commandTopic)
	default:
		return topic
	}
}

// EncodeReply returns no records for a reply to a JSON command. payload is the command's record, or nil.
func (a Adapter) EncodeReply(reply report.Reply, payload []byte, sentNs int64) (records []Record) {
	if reply.ESSTopic == "" {
		return nil
	}
	answer := Answer{
		ServiceID: a.ServiceID, JobID: reply.JobID, CommandID: reply.CommandID, Action: SetStopTime, Outcome: Success,
		StatusCode: int32(reply.Code), StopTime: uint64(reply.StopNs / 1e6), Message: appendWarnings(reply.Message, reply.Warnings),
	}
	if !reply.OK {
		answer.Outcome = Failure
	}
	if reply.Cmd != string(command.Start) {
		return []Record{{Topic: reply.ESSTopic, Value: answer.Encode()}}
	}
	answer.Action = StartJob
	if payload != nil {
		records = append(records, Record{Topic: reply.ESSTopic, Value: payload, Header: EchoHeader})
	}
	records = append(records, Record{Topic: reply.ESSTopic, Value: answer.Encode()})
	if !reply.OK {
		records[0].NotBefore = earliestReportTime(sentNs)
		if reply.ESSTopic != a.CommandTopic { // kafka-to-nexus sends rejections only there
			records = append(records, Record{Topic: a.CommandTopic, Value: answer.Encode()})
		}
	}
	return records
}

// EncodeFinished returns the wrdn of a job whose start was sent at sentNs.
func (a Adapter) EncodeFinished(finalReport report.Finished, controlTopic string, sentNs int64) Record {
	metadata := string(finalReport.Metadata)
	if metadata == "" || metadata == "null" { // file-writer-control requires an object
		metadata = "{}"
	}
	wrdn := Finished{
		ServiceID: a.ServiceID, JobID: finalReport.JobID, ErrorEncountered: !finalReport.OK, FileName: a.restorePrefix(finalReport.Path),
		Metadata: metadata, Message: appendWarnings(finalReport.Message, finalReport.Warnings),
	}
	return Record{Topic: cmp.Or(controlTopic, a.CommandTopic), Value: wrdn.Encode(), NotBefore: earliestReportTime(sentNs)}
}

// restorePrefix replaces the output directory in an absolute path by OutputPrefix.
func (a Adapter) restorePrefix(path string) string {
	directory, _ := filepath.Abs(a.OutputPrefix) // the configuration has resolved it before
	if name, err := filepath.Rel(directory, path); err == nil && a.OutputPrefix != "" && filepath.IsLocal(name) {
		return strings.TrimSuffix(a.OutputPrefix, "/") + "/" + name
	}
	return path
}

// EncodeStatus returns an x5f2 for each heartbeat, or one that reports the writer as idle.
func (a Adapter) EncodeStatus(status report.Status, heartbeats []Heartbeat) (records []Record) {
	if len(heartbeats) == 0 {
		heartbeats = []Heartbeat{{}}
	}
	for _, heartbeat := range heartbeats {
		if heartbeat.StopGrace == 0 || time.Since(time.Unix(0, heartbeat.StopNs)) > immediateStopPause {
			records = append(records, a.encodeHeartbeat(status, heartbeat))
		}
	}
	return records
}

// EncodeSuspension returns the last x5f2 of a job that another process is going to resume.
func (a Adapter) EncodeSuspension(status report.Status, heartbeat Heartbeat) Record {
	status.IntervalMS = max(status.IntervalMS, restartInterval.Milliseconds())
	return a.encodeHeartbeat(status, heartbeat)
}

func (a Adapter) encodeHeartbeat(status report.Status, heartbeat Heartbeat) Record {
	state := "writing"
	if heartbeat.JobID == "" {
		state = "idle"
	}
	statusJSON, _ := json.Marshal(struct { // strings and integers always encode
		State    string `json:"state"`
		JobID    string `json:"job_id"`
		FileName string `json:"file_being_written"`
		StartMs  int64  `json:"start_time"`
		StopMs   int64  `json:"stop_time"`
	}{state, heartbeat.JobID, heartbeat.FileName, heartbeat.StartNs / 1e6, heartbeat.StopNs / 1e6}, jsontext.AllowInvalidUTF8(true))
	x5f2 := Status{
		SoftwareName: "kafka-to-nexus", SoftwareVersion: "nxwriter " + status.Version, ServiceID: a.ServiceID, HostName: status.Host,
		ProcessID: uint32(os.Getpid()), UpdateIntervalMs: uint32(status.IntervalMS), StatusJSON: string(statusJSON),
	}
	return Record{Topic: cmp.Or(heartbeat.ControlTopic, a.CommandTopic), Value: x5f2.Encode()}
}

// earliestReportTime delays by at most nicosDelay, because the sender's clock sets sentNs.
func earliestReportTime(sentNs int64) time.Time {
	return time.Now().Add(min(nicosDelay, time.Until(time.Unix(0, sentNs).Add(2*nicosDelay))))
}

// appendWarnings joins the texts, because ESS's reports have a single message field.
func appendWarnings(message string, warnings []string) string {
	if len(warnings) == 0 {
		return message
	}
	return strings.TrimSpace(message + "\nWarnings: " + strings.Join(report.Abridge(warnings, maxWarnings), "; "))
}
