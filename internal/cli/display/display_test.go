package display

import (
	"strings"
	"testing"
	"time"

	"nxwriter/internal/cli/check"
	"nxwriter/internal/cli/discover"
	"nxwriter/internal/cli/inspect"
	"nxwriter/internal/protocol/client"
	"nxwriter/internal/protocol/report"
)

func TestControlCharactersInNamesAreEscaped(t *testing.T) {
	const controlText = "a\x1b[2J\r\u202eb"
	texts := []string{controlText}
	streams := []report.Stream{{Path: controlText, Topic: controlText, Source: controlText, Module: controlText}, {Path: controlText, Rejected: 1}}
	job := report.Job{JobID: controlText, State: controlText, FileName: controlText, Warnings: texts, Topics: []report.Topic{{Name: controlText}}, Streams: streams}
	end := report.Finished{JobID: controlText, FileName: controlText, Message: controlText, Warnings: texts, Streams: streams}
	leaf := &inspect.Node{Name: controlText, Kind: inspect.Dataset, Value: controlText, Attributes: map[string]string{controlText: controlText, "units": controlText}}
	topics := []discover.Topic{{Name: controlText, Malformed: 1, Sources: []discover.Source{{Name: controlText, Type: controlText}}}}

	var out strings.Builder
	Watched(&out, client.Overview{Writers: []client.Writer{{Status: report.Status{Header: report.Header{ServiceID: controlText}, Jobs: []report.Job{job}}}}, Finished: []report.Finished{end}})
	Answer(&out, report.Answer{JobID: controlText, Message: controlText, Warnings: texts}, controlText)
	File(&out, inspect.File{Path: controlText, Closed: true, Report: &end, Root: &inspect.Node{Children: []*inspect.Node{leaf}}}, true)
	Findings(&out, &check.Result{File: controlText, Findings: []check.Finding{{Path: controlText, Message: controlText}}})
	Sources(&out, topics, time.Now())
	SampleNotes(&out, topics)
	NewProgress(&out).Show(job, time.Now())
	if strings.ContainsAny(out.String(), "\x1b\r\u202e") || !strings.Contains(out.String(), `a\x1b[2J\r\u202eb`) {
		t.Errorf("got %q", out.String())
	}
}

func TestProgressFollowsTheSlowestTopic(t *testing.T) {
	const now = 1_000_000
	job := report.Job{State: report.StateDraining, StartTime: 100_000, StopTime: new(int64(200_000)), Topics: []report.Topic{
		{Messages: 1, KafkaLatencyMS: now}, // quiet, and read to its end
		{Messages: 1, Lag: 7, KafkaLatencyMS: now - 125_000},
	}}
	if actual := formatProgress(job, now); !strings.HasPrefix(actual, "[#####...............]  25%") || !strings.HasSuffix(actual, "lag 7") {
		t.Errorf("got %q", actual)
	}
}

func TestProgressWithoutATerminalPrintsOnlyChanges(t *testing.T) {
	var out strings.Builder
	p, at := NewProgress(&out), time.UnixMilli(0)
	p.Show(report.Job{State: "writing", Warnings: []string{"m1 dated 1 messages"}}, at)
	p.Show(report.Job{State: "writing", Warnings: []string{"m1 dated 25 messages", "m2 dated 1 messages"}}, at.Add(time.Second))
	p.Show(report.Job{State: "closing"}, at.Add(2*time.Second))
	expected := `warning: m1 dated 1 messages
0s  writing   0 samples  0 B  0 B/s  lag 0
warning: m2 dated 1 messages
2s  closing   0 samples  0 B  0 B/s  lag 0
`
	if out.String() != expected {
		t.Errorf("got:\n%s", out.String())
	}
}

func TestStaleMetricsAreUnknown(t *testing.T) {
	job := report.Job{
		State: report.StateWriting, Topics: []report.Topic{{Name: "events", Lag: 777}},
		Streams: []report.Stream{{Path: "/entry/bank", Written: 1, Stalled: true}},
	}
	format := func(isStale bool) string {
		var out strings.Builder
		printJob(&out, job, isStale)
		return out.String()
	}
	current, stale := format(false), format(true)
	job.Topics[0].KafkaError = "timeout"
	unreachable := format(false)
	if !strings.Contains(current, "777") || !strings.Contains(current, "stalled: /entry/bank") {
		t.Errorf("a current job is shown as:\n%s", current)
	}
	if strings.Contains(stale+unreachable, "777") || !strings.Contains(stale, "UNKNOWN") || !strings.Contains(unreachable, "KAFKA UNREACHABLE: timeout") {
		t.Errorf("stale jobs are shown as:\n%s%s", stale, unreachable)
	}
}

func TestNoStreamIsSilentBeforeItsJobBegins(t *testing.T) {
	for state, expected := range map[string]bool{report.StateStarting: false, report.StateWaiting: false, report.StateWriting: true} {
		var out strings.Builder
		printJob(&out, report.Job{State: state, Streams: []report.Stream{{Path: "/entry/x"}}}, false)
		if strings.Contains(out.String(), "silent: /entry/x") != expected {
			t.Errorf("%s: got %q", state, out.String())
		}
	}
}
