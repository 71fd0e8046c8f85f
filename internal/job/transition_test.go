package job

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/ess"
	"nxwriter/internal/protocol/report"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

// TestTransitionScripts runs the scripts in testdata. A line that begins with a letter is an event with
// key=value arguments, and the indented lines after it are the resulting state and effects. Times are
// seconds. The event "job" begins a scenario with job "a", whose start is at offset 10 and was sent at 100 s.
func TestTransitionScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("no scripts in testdata")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			expected, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			actual := runScript(t, string(expected))
			if *update {
				if err := os.WriteFile(path, []byte(actual), 0o666); err != nil {
					t.Fatal(err)
				}
				return
			}
			expectedLines, actualLines := strings.Split(string(expected), "\n"), strings.Split(actual, "\n")
			for i := range min(len(expectedLines), len(actualLines)) {
				if actualLines[i] != expectedLines[i] {
					t.Fatalf("%s:%d:\nactual:   %s\nexpected: %s", path, i+1, actualLines[i], expectedLines[i])
				}
			}
		})
	}
}

type scenario struct {
	job        Job
	nextOffset int64
	change     WindowChange // of the latest CreateSuccessor or UpdateWindow
	successor  *jobstore.Record
}

func runScript(t *testing.T, script string) string {
	var output strings.Builder
	var s scenario
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		output.WriteString(line)
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(line, "#") {
			continue
		}
		args := arguments{}
		for _, field := range fields[1:] {
			key, value, _ := strings.Cut(field, "=")
			args[key] = cmp.Or(value, "true")
		}
		if fields[0] == "job" {
			s = scenario{job: newScriptJob(args), nextOffset: 11}
			continue
		}
		previous, encoded := s.job, encodeJob(s.job)
		var effects []Effect
		s.job, effects = Transition(s.job, s.newEvent(t, fields[0], args))
		if encodeJob(previous) != encoded {
			t.Errorf("%s: Transition modified its argument", line)
		}
		fmt.Fprintf(&output, "  %s%s\n", s.job.State, map[bool]string{false: ", no slot"}[s.job.HoldsSlot()])
		for _, effect := range effects {
			fmt.Fprintf(&output, "  %s\n", strings.TrimSpace(reflect.TypeOf(effect).Name()+" "+s.recordEffect(effect)))
		}
	}
	return strings.ReplaceAll(output.String(), "1970-01-01T00:", "")
}

func encodeJob(job Job) string {
	data, _ := json.Marshal(job.Record, json.Deterministic(true))
	return string(data)
}

type arguments map[string]string

func (a arguments) hasKey(key string) bool { return a[key] != "" }

func (a arguments) getInt(key string, defaultValue int64) int64 {
	if value, err := strconv.ParseInt(a[key], 10, 64); err == nil {
		return value
	}
	return defaultValue
}

func (a arguments) getTimeNs(key string, defaultNs int64) int64 {
	if !a.hasKey(key) {
		return defaultNs
	}
	return a.getInt(key, 0) * 1e9
}

func formatSeconds(timeNs int64) string {
	if timeNs == command.Open {
		return "open"
	}
	return strconv.FormatFloat(float64(timeNs)/1e9, 'f', -1, 64)
}

func newScriptJob(args arguments) Job {
	job := Job{State: StateWriting, Record: jobstore.Record{
		JobID: "a", FileName: "a.nxs", SentNs: 100e9, StartNs: args.getTimeNs("start", 100e9), StopNs: args.getTimeNs("stop", command.Open),
		ESS: args.hasKey("ess"), Rerun: args.hasKey("rerun"), Predecessor: args["predecessor"], Successor: args["successor"], RootJobID: args["root"], Announced: args.hasKey("announced"),
		Commands:       []jobstore.CommandRef{{Topic: "commands", Offset: 10}},
		FirstUnhandled: []jobstore.Offset{{Topic: "commands", Offset: 5}, {Topic: "other", Offset: 5}},
	}}
	job.Handover.FinishedDirectory, job.Handover.OnFinished, job.Record.MovesTo = args["finished_directory"], args["on_finished"], args["moves_to"]
	for state := StateCreating; state <= StateLost; state++ {
		if state.String() == args["state"] {
			job.State = state
		}
	}
	if job.State == StateCreating || args.hasKey("unanswered") {
		job.Record.Unanswered = []report.Reply{{Answer: report.Answer{Cmd: "start", OK: true, Code: 201, Message: "started"}}}
	}
	if args.hasKey("finished") {
		job.Record.Finished = &report.Finished{OK: true, FileName: "a.nxs", Revision: 1}
	}
	if args.hasKey("notification") {
		job.Record = newNotificationRecord(&job.Record)
	}
	if args.hasKey("revision") {
		job.Record.Audit, job.Record.Finished = []byte("{}"), &report.Finished{Streams: newStreams(args.getInt("revision", 0))}
		job.Record = *newRevisionRecord(&job.Record)
	}
	return job
}

func newStreams(written int64) []report.Stream {
	return []report.Stream{{Path: "/entry/x", Module: "f144", Written: written}}
}

func newScriptResult(args arguments) Result {
	result := Result{Suspended: args.hasKey("suspended"), DiskFull: args.hasKey("disk_full"), FreeBytes: 1000}
	result.Report = report.Finished{OK: !args.hasKey("error"), Message: args["error"], Streams: newStreams(args.getInt("written", 0))}
	if args.hasKey("error") {
		result.Err = errors.New(args["error"])
	}
	if args.hasKey("audit") {
		result.Audit = []byte("{}")
	}
	return result
}

func (s *scenario) newEvent(t *testing.T, name string, args arguments) Event {
	change := s.change
	switch name {
	case "start", "stop", "switch":
		event := CommandReceived{Request: s.newRequest(command.Kind(name), args), Successor: s.successor}
		event.NowNs = event.Request.ReceivedNs
		if s.job.Record.Successor == event.Request.NewJobID {
			event.NewJob = s.successor
		} else if args.hasKey("exists") {
			event.NewJob = &jobstore.Record{FileName: "b.nxs", StartNs: event.Request.Start, Commands: []jobstore.CommandRef{{}}}
			if args["exists"] == "own" {
				event.NewJob.Commands[0] = event.Request.Ref
			}
		}
		return event
	case "successor_created":
		if args.hasKey("error") {
			return SuccessorCreated{change, cmp.Or(map[string]error{"canceled": context.Canceled}[args["error"]], newFileExistsError("b.nxs"))}
		}
		s.successor = &jobstore.Record{JobID: "b", FileName: change.Successor.FileName, StartNs: change.Successor.Start, SentNs: change.Request.SentNs}
		if s.job.Record.ESS {
			s.successor.RootJobID = "a"
		}
		return SuccessorCreated{Change: change}
	case "linked_job_read":
		return LinkedJobRead{jobstore.Record{JobID: "z", Successor: args["successor"], SwitchCanceled: args.hasKey("canceled"), StopNs: args.getTimeNs("stop", 0)}}
	}
	event, found := map[string]Event{
		"adopted":             Adopted{FileNameTaken: args.hasKey("name_taken")},
		"file_opened":         FileOpened{Record: s.job.Record, Warnings: strings.Fields(args["warning"])},
		"file_failed":         FileFailed{s.job.Record, newScriptResult(args)},
		"window_updated":      WindowUpdated{change, true},
		"window_too_late":     WindowUpdated{change, false},
		"became_idle":         BecameIdle{},
		"master_ended":        MasterEnded{newScriptResult(args)},
		"reply_delivered":     ReplyDelivered{},
		"report_delivered":    ReportDelivered{},
		"move_ended":          MoveEnded{newScriptResult(args).Err},
		"notification_queued": NotificationQueued{},
		"program_ended":       ProgramEnded{newScriptResult(args).Err},
		"chain_ended":         ChainEnded{strings.Fields(args["failure"])},
		"audit_ended":         AuditEnded{args.hasKey("late_data"), newScriptResult(args)},
		"shutdown":            ShutdownRequested{},
		"lease_lost":          LeaseLost{},
	}[name]
	if !found {
		t.Fatalf("unknown event %q", name)
	}
	return event
}

// newRequest makes a command that was sent at 200 s on the start's partition, unless args say otherwise.
func (s *scenario) newRequest(kind command.Kind, args arguments) Request {
	sentNs := args.getTimeNs("sent", 200e9)
	request := Request{SentNs: sentNs, ReceivedNs: max(sentNs, 200e9), Command: command.Command{
		Kind: kind, JobID: cmp.Or(args["job"], "a"), ID: args["id"], Abort: args.hasKey("abort"),
		FileName: cmp.Or(args["file"], "a.nxs"), Start: args.getTimeNs("time", sentNs), Stop: args.getTimeNs("stop", command.Open),
	}}
	request.Ref = jobstore.CommandRef{Topic: cmp.Or(args["topic"], "commands"), Offset: args.getInt("offset", s.nextOffset), KafkaTimeNs: sentNs, CommandID: request.ID}
	s.nextOffset++
	switch kind {
	case command.Stop:
		request.Stop, request.StopIsNow, request.Ref.StopNs = request.Start, !args.hasKey("time"), args.getTimeNs("time", 0)
	case command.Switch:
		request.NewJobID, request.FileName, request.SwitchIsNow = cmp.Or(args["new"], "b"), cmp.Or(args["file"], "b.nxs"), !args.hasKey("time")
	}
	if args.hasKey("ess") {
		if request.Dialect = ess.Dialect(kind); request.StopIsNow {
			request.Dialect.StopGrace = time.Second
		}
	}
	if args.hasKey("invalid") {
		request.Err = NewBadRequestError(errors.New("invalid"))
	}
	return request
}

// recordEffect returns the details of an effect, and keeps its change for the event that follows.
func (s *scenario) recordEffect(effect Effect) string {
	formatFlag := func(name string, isSet bool) string { return map[bool]string{true: " " + name}[isSet] }
	switch effect := effect.(type) {
	case SendReply:
		return fmt.Sprintf("%d %s %s", effect.Reply.Code, effect.Reply.Message, strings.Join(effect.Reply.Warnings, "; "))
	case SaveRecord:
		record := &s.job.Record
		return fmt.Sprintf("stop=%s unanswered=%d", formatSeconds(record.StopNs), len(record.Unanswered)) + formatFlag("successor="+record.Successor, record.Successor != "") +
			formatFlag("canceled", record.SwitchCanceled) + formatFlag("aborted", record.Aborted) + formatFlag("finished", record.Finished != nil) +
			formatFlag("moves_to="+record.MovesTo, record.MovesTo != "") +
			formatFlag("announced", record.Announced) + formatFlag(fmt.Sprint("resume_at_free=", record.ResumeAtFreeBytes), record.ResumeAtFreeBytes > 0)
	case CreateSuccessor:
		s.change = effect.Change
		return fmt.Sprintf("start=%s stop=%s", formatSeconds(s.change.Successor.Start), formatSeconds(s.change.Successor.Stop)) + formatFlag("ess", s.change.Successor.ESS)
	case UpdateWindow:
		s.change = effect.Change
		return "stop=" + formatSeconds(s.change.StopNs) + formatFlag("abort", s.change.Abort) + formatFlag("grace="+formatSeconds(s.change.GraceNs), s.change.GraceNs > 0)
	case Announce:
		finalReport := &effect.Report
		return fmt.Sprintf("%s revision=%d ok=%v wrdn=%v %s", cmp.Or(finalReport.Path, finalReport.FileName), finalReport.Revision, finalReport.OK, effect.Wrdn, finalReport.Message+strings.Join(finalReport.Warnings, "; "))
	case SendWrdn:
		return fmt.Sprintf("ok=%v %s", effect.Report.OK, effect.Report.Message)
	case MoveRun:
		return "delay=" + effect.Delay.String()
	case RunProgram:
		return "delay=" + effect.Delay.String()
	case Retire:
		if effect.NextRevision != nil {
			revision := effect.NextRevision.Revision
			return fmt.Sprintf("next=%s supersedes=%s baseline=%d", effect.NextRevision.FileName, revision.Supersedes, revision.Baseline[0].Written)
		}
	case Release:
		return strings.TrimSpace(formatFlag("file_suspended", effect.FileSuspended))
	}
	return ""
}
