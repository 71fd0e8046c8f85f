package display

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"nxwriter/internal/protocol/client"
	"nxwriter/internal/protocol/report"
)

// maxListLength bounds each list in an overview, which should fit a screen.
const maxListLength = 12

// Answer prints an accepted command.
func Answer(w io.Writer, a report.Answer, fileName string) {
	if fileName == "" {
		Line(w, "job %s: %s", a.JobID, a.Message)
	} else {
		Line(w, "job %s: %s, file %s", a.JobID, a.Message, fileName)
	}
	printWarnings(w, "", a.Warnings)
}

// Finished prints a summary of a job's final report.
func Finished(w io.Writer, f report.Finished) {
	printWarnings(w, "", f.Warnings)
	Line(w, "%s: %s", cmp.Or(f.Path, f.FileName), formatResult(f))
}

func formatResult(f report.Finished) string {
	var streams int
	var samples, events int64
	for _, s := range f.Streams {
		if !s.Companion {
			streams, samples, events = streams+1, samples+s.Written, events+s.Events
		}
	}
	contents := fmt.Sprintf("%s, %s, %s", formatSize(f.Size), formatPlural(streams, "stream"), formatPlural(int(samples), "sample"))
	if events > 0 {
		contents += ", " + formatPlural(int(events), "event")
	}
	if len(f.DataFiles) > 0 {
		var sizeBytes int64
		for _, file := range f.DataFiles {
			sizeBytes += file.Size
		}
		contents += fmt.Sprintf("; %s in %s", formatSize(sizeBytes), formatPlural(len(f.DataFiles), "data file"))
	}
	if !f.OK {
		return fmt.Sprintf("FAILED: %s (%s)", f.Message, contents)
	}
	return fmt.Sprintf("complete (%s)", contents)
}

func printStreams(w io.Writer, streams []report.Stream) {
	printTable(w, "STREAM\tSCHEMA\tMESSAGES\tWRITTEN\tOUTSIDE\tREPEATS\tREJECTED", func(rows io.Writer) {
		for _, s := range streams {
			Line(rows, "%s\t%s\t%s\t%s\t%s\t%s\t%s", s.Path, s.Module, formatCount(s.Messages), formatCount(s.Written), formatCount(s.Outside), formatCount(s.Repeats), formatCount(s.Rejected))
		}
	})
}

// Watched clears the terminal and prints an overview.
func Watched(w io.Writer, view client.Overview) {
	var screen strings.Builder // written at once, so that it does not flicker
	if isTerminal(w) {
		screen.WriteString("\x1b[H\x1b[2J")
	}
	Line(&screen, "%s", formatTime(view.Time))
	if Overview(&screen, view); len(view.Writers) == 0 {
		Line(&screen, "no writer has sent a status")
	}
	fmt.Fprintln(w, screen.String())
}

// Overview prints the writers and their jobs.
func Overview(w io.Writer, view client.Overview) {
	for _, writer := range view.Writers {
		state := fmt.Sprintf("up %v", roundToSeconds(1000*writer.UptimeS))
		if writer.Silent {
			state = fmt.Sprintf("SILENT for %v", roundToSeconds(writer.AgeMS))
		}
		Line(w, "writer %s: %s, %d of %d jobs, %d finished, %d failed, %s free", writer.ServiceID, state,
			len(writer.Jobs), writer.MaxJobs, writer.JobsFinished, writer.JobsFailed, formatSize(writer.DiskFree))
		if writer.ShardCount > 0 {
			Line(w, "  runs %s", formatPlural(writer.ShardCount, "shard"))
		}
		if writer.NotReady != "" {
			Line(w, "  NOT READY: %s", writer.NotReady)
		}
		for _, handover := range writer.FailingHandovers {
			Line(w, "  --on-finished FAILED %s for %s: %s", formatPlural(handover.FailureCount, "time"), handover.Path, handover.Error)
		}
		for _, j := range writer.Jobs {
			printJob(w, j, writer.Silent)
		}
	}
	for _, start := range view.ListWaitingStarts() {
		Line(w, "WAITING for a free writer since %s: job %s, %s", formatTime(start.SentTime), start.JobID, start.FileName)
	}
	for _, f := range view.Finished {
		Line(w, "ended %v ago: job %s, %s: %s", roundToSeconds(max(0, view.Time-f.Time)), f.JobID, f.FileName, formatResult(f))
	}
	for _, writer := range view.Writers {
		for _, file := range writer.Superseded[max(0, len(writer.Superseded)-maxListLength):] {
			if file.OK {
				Line(w, "%s is superseded by %s", file.Path, file.By)
			} else {
				Line(w, "%s may lack late data, and its revision %s FAILED", file.Path, file.By)
			}
		}
	}
}

func printShards(w io.Writer, shards []report.Shard) {
	printTable(w, "    SHARD\tSTATE\tWRITER\tSIZE\tRATE\tLAG", func(rows io.Writer) {
		for _, s := range shards {
			rate, lag := formatSize(int64(s.BytesPerSecond))+"/s", formatCount(s.Lag)
			if !s.IsReporting() {
				rate, lag = "", ""
			}
			Line(rows, "    %d\t%s\t%s\t%s\t%s\t%s", s.Number, s.State, s.ServiceID, formatSize(s.Size), rate, lag)
		}
	})
}

// printJob prints the rates, lag and conditions of a job only as far as they are current.
func printJob(w io.Writer, j report.Job, isStale bool) {
	state := j.State
	if isStale {
		state = "UNKNOWN, last " + state
	}
	Line(w, "  job %s: %s %s, %s, %s", j.JobID, state, j.FileName, formatSize(j.Size), formatWindow(j.StartTime, j.StopTime))
	if len(j.Shards) > 0 && !isStale {
		printShards(w, j.Shards)
	}
	printTable(w, "    TOPIC\tMESSAGES\tMESSAGES/S\tRATE\tLAG", func(rows io.Writer) {
		for _, t := range j.Topics {
			switch {
			case t.Missing:
				Line(rows, "    %s\tMISSING\t\t\t", t.Name)
			case isStale || t.KafkaError != "":
				Line(rows, "    %s\t%s\tunknown\tunknown\tunknown", t.Name, formatCount(t.Messages))
			default:
				Line(rows, "    %s\t%s\t%.1f\t%s/s\t%s", t.Name, formatCount(t.Messages), t.MessagesPerSecond, formatSize(int64(t.BytesPerSecond)), formatCount(t.Lag))
			}
		}
	})
	if index := slices.IndexFunc(j.Topics, func(t report.Topic) bool { return t.KafkaError != "" }); index >= 0 {
		Line(w, "    KAFKA UNREACHABLE: %s", j.Topics[index].KafkaError)
	}
	streamNames := map[report.Condition][]string{}
	for i, condition := range j.StreamConditions() {
		s := &j.Streams[i]
		name := fmt.Sprintf("%s (%s from %q on %s)", s.Path, s.Module, s.Source, s.Topic)
		switch {
		case condition == report.ConditionRejecting:
			name += fmt.Sprintf(": %d of %d messages", s.Rejected, s.Messages)
		case condition == report.ConditionStalled:
			name += ": since " + formatTime(s.LatestTime)
		case condition == report.ConditionOK || condition == report.ConditionUnknown || s.Companion:
			continue
		}
		streamNames[condition] = append(streamNames[condition], name)
	}
	for _, condition := range report.Conditions {
		for _, name := range report.Abridge(streamNames[condition], maxListLength) {
			Line(w, "    %s: %s", condition, name)
		}
	}
	printWarnings(w, "    ", report.Abridge(slices.Clip(j.Warnings), maxListLength))
}
