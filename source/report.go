package source

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"nxwriter/internal/protocol/report"
	"nxwriter/schemas"
	"nxwriter/writer"
)

// Report returns the stream's counts, summed over the parts of a bundle. readUntilNs is the wall time
// up to which the topic has been read, or window.Stop for the final report.
func (s *Source) Report(window writer.Window, readUntilNs int64) report.Stream {
	spec := s.Spec()
	stream := report.Stream{
		Path: s.sink.Path(), Topic: spec.Topic, Source: spec.Source, Module: "auto", Companion: spec.Companion,
		Messages: s.state.MessageCount, Rejected: s.state.RejectedCount, Latest: s.main.sink.Latest(),
		TimeColumn: spec.TimeColumn, FrameEncoding: string(spec.FrameEncoding),
	}
	if spec.Schema != nil {
		stream.Module = spec.Schema.Name
	}
	for target := range s.allSeries {
		addSampleCounts(&stream, target)
	}
	if len(s.parts) > 0 {
		stream.Latest = describeLatestParts(s.parts)
	}
	if s.isSearchIncomplete() {
		stream.LastValue = report.LastValueIncomplete
	} else if s.main.needsInitialValue() {
		stream.LastValue = cmp.Or(stream.LastValue, report.LastValueNotFound)
	}
	gaps, isLastOpen := s.listGaps(window, readUntilNs)
	stream.Stalled = isLastOpen && readUntilNs < window.Stop
	for _, g := range gaps {
		stream.Gaps = append(stream.Gaps, report.Gap{Start: g.StartNs / 1e6, End: g.EndNs / 1e6})
	}
	return stream
}

// describeLatestParts returns the last values of a bundle's first logs, as "name=value".
func describeLatestParts(parts map[string]*series) string {
	const maxPartCount = 3
	var values []string
	for _, name := range slices.Sorted(maps.Keys(parts))[:min(len(parts), maxPartCount)] {
		values = append(values, fmt.Sprintf("%.40s=%s", name, parts[name].sink.Latest()))
	}
	if len(parts) > maxPartCount {
		values = append(values, "…")
	}
	return strings.Join(values, ", ")
}

// isSearchIncomplete reports whether the search ended early, unless the job has since read a log's newer value itself.
func (s *Source) isSearchIncomplete() bool {
	schema, initialSample := s.Spec().Schema, &s.main.Initial
	if s.state.UnsearchedUntilNs == 0 || !initialSample.exists() || schema.Layout != schemas.Log {
		return s.state.UnsearchedUntilNs != 0
	}
	if IsStateSchema(schema) {
		return initialSample.ArrivalNs <= s.state.UnsearchedUntilNs
	}
	return initialSample.Sample.Times[0] <= s.state.UnsearchedUntilNs
}

func (s *Source) listGaps(window writer.Window, readUntilNs int64) (gaps []gap, isLastOpen bool) {
	if readUntilNs != window.Stop {
		readUntilNs = min(readUntilNs-max(0, s.state.Delays.findNewest().DelayNs), window.Stop)
	}
	return s.state.Gaps.listGaps(window.Start, readUntilNs)
}

func addSampleCounts(stream *report.Stream, target *series) {
	counts := target.sink.Counts()
	written, duplicates := counts.Rows+counts.MergedBlocks, counts.Duplicates+target.DuplicateCount
	stream.Written += written
	stream.Repeats += duplicates
	stream.Misdated += counts.Misdated
	// Until the close, the Sink may hold a sample both in the stream and as misdated.
	stream.Outside += max(0, target.SampleCount-written-duplicates-counts.Misdated)
	stream.Late += target.LateCount
	stream.Events += counts.Events
	stream.DroppedFrames += counts.DroppedFrames
	if written > 0 {
		stream.LatestTime = max(stream.LatestTime, counts.NewestTimeNs/1e6)
	}
	if target.Initial.exists() {
		stream.LastValue = report.LastValueFound
	}
}

// Summary is what the Sources of a job contribute to its status or its final report.
type Summary struct {
	Streams  []report.Stream // without the companions that have had no message
	Warnings []string
	Failures []string // each makes the job incomplete
}

// The kinds of warnings, in the order of the report.
const (
	warnRejected = iota
	warnMisdated
	warnGaps
	warnLate
	warnSearchIncomplete
	warnEmpty
	warnNoInitialValue
	warnClock
	warningKindCount
)

const (
	maxDiagnosticCount = 100 // of each kind
	maxListedNameCount = 10
)

// Summarize reports on sources. isFinal means that the file has been finished, so that
// the findings that need the whole window are included. getReadUntilNs returns a topic's readUntilNs, as in Source.Report.
func Summarize(sources []*Source, window writer.Window, getReadUntilNs func(topic string) int64, isFinal bool) Summary {
	diagnostics := diagnostics{window: window}
	streams := make([]report.Stream, 0, len(sources))
	for _, s := range sources {
		if s.declaredSpec.Companion && s.state.MessageCount == 0 && !s.isSearchIncomplete() {
			continue
		}
		readUntilNs := getReadUntilNs(s.declaredSpec.Topic)
		diagnostics.source, diagnostics.stream = s, s.Report(window, readUntilNs)
		if diagnostics.addLive(readUntilNs); isFinal {
			diagnostics.addFinal()
		}
		streams = append(streams, diagnostics.stream)
	}
	summary := Summary{Streams: streams, Failures: report.Abridge(diagnostics.failures, maxDiagnosticCount)}
	for _, warnings := range diagnostics.warnings {
		summary.Warnings = append(summary.Warnings, report.Abridge(warnings, maxDiagnosticCount)...)
	}
	return summary
}

// diagnostics collects warnings and failures. source and stream are those being examined.
type diagnostics struct {
	window   writer.Window
	source   *Source
	stream   report.Stream
	warnings [warningKindCount][]string
	failures []string
}

func (d *diagnostics) formatMessage(format string, args []any) string {
	return fmt.Sprintf("%s: source %q on topic %q: %s", d.stream.Path, d.stream.Source, d.stream.Topic, fmt.Sprintf(format, args...))
}

func (d *diagnostics) addWarning(kind int, format string, args ...any) {
	d.warnings[kind] = append(d.warnings[kind], d.formatMessage(format, args))
}

func (d *diagnostics) addFailure(format string, args ...any) {
	d.failures = append(d.failures, d.formatMessage(format, args))
}

func (d *diagnostics) isInWindow(timeNs int64) bool { return timeNs != 0 && timeNs <= d.window.Stop }

// addLive adds the findings that an operator can act on during the run.
func (d *diagnostics) addLive(readUntilNs int64) {
	state, spec := &d.source.state, d.source.Spec()
	if state.WriteError != "" {
		d.addFailure("%s", state.WriteError)
	}
	if leadNs := state.Delays.MaxLeadNs; state.CoveredLeadNs > 0 && leadNs > state.CoveredLeadNs {
		d.addFailure("it runs %v ahead of Kafka's clock, and the search for its samples before the job's first offsets did not complete; raise --time-before-start",
			time.Duration(leadNs).Round(time.Millisecond))
	}
	if state.MismatchCount > 0 {
		const format = "%d messages of another schema, %s, are not written: the layout of %s cannot store them"
		if d.isInWindow(state.FirstMismatchNs) && (!d.isInWindow(state.FirstDecodedNs) || state.IsAuto) {
			d.addFailure(format, state.MismatchCount, state.MismatchSchema, d.stream.Module)
		} else {
			d.addWarning(warnRejected, format, state.MismatchCount, state.MismatchSchema, d.stream.Module)
		}
	}
	if state.DecodeWarning != "" {
		d.addWarning(warnRejected, "%s", state.DecodeWarning)
	}
	if d.stream.Misdated > 0 {
		d.addWarning(warnMisdated, "%d samples reached Kafka during the window but are dated outside it; they are in nxwriter_misdated", d.stream.Misdated)
	}
	if len(d.stream.Gaps) > 0 {
		gaps, _ := d.source.listGaps(d.window, readUntilNs)
		longest := slices.MaxFunc(gaps, func(a, b gap) int { return cmp.Compare(a.durationNs(), b.durationNs()) })
		duration, from := time.Duration(longest.durationNs()), time.Unix(0, longest.StartNs).UTC().Format(time.RFC3339)
		if spec.MaxSilence > 0 && duration > spec.MaxSilence {
			d.addFailure("a gap of %v from %s exceeds max_silence=%v", duration.Round(time.Millisecond), from, spec.MaxSilence)
		} else if spec.Schema != nil && spec.Schema.Layout == schemas.Events {
			d.addWarning(warnGaps, "gaps in the pulses: %d; the longest lasts %v from %s", len(gaps), duration.Round(time.Second), from)
		}
	}
	if d.stream.LastValue == report.LastValueIncomplete {
		d.addWarning(warnSearchIncomplete, "the search for the last %s message did not end within its budget (--last-value-search-bytes, --last-value-search-time), so the state at the start may be missing or outdated", d.stream.Module)
	}
	const clockFormat = "%d messages are dated over %v %s they reached Kafka; %s"
	if count := state.Delays.AheadCount; count > 0 {
		d.addWarning(warnClock, clockFormat, count, clockTolerance, "after", "its clock may be fast")
	}
	if count := state.Delays.BehindCount; count > 0 {
		d.addWarning(warnClock, clockFormat, count, clockTolerance, "before", "its clock may be slow, or its messages delayed")
	}
}

// addFinal adds the findings that need the whole window.
func (d *diagnostics) addFinal() {
	state, stream := &d.source.state, &d.stream
	if stream.Rejected > 0 {
		d.addWarning(warnRejected, "%d of %d messages rejected", stream.Rejected, stream.Messages)
	}
	if stream.Late > 0 {
		d.addWarning(warnLate, "%d samples reached Kafka after --time-after-stop; they are written", stream.Late)
	}
	if stream.Companion {
		return
	}
	// One malformed record may come from another producer. Several, and no other, show that the stream's data is not written.
	if !d.isInWindow(state.FirstDecodedNs) && stream.Rejected > 1 && d.isInWindow(state.FirstMalformedNs) {
		d.addFailure("no message of the window is written: %d are malformed", stream.Rejected)
	}
	var outside string
	if stream.Outside > 0 {
		outside = fmt.Sprintf("; its %d samples are dated outside the window", stream.Outside)
	}
	switch {
	case stream.Written == 0 && d.source.declaredSpec.Required:
		d.addFailure("the stream is required, but stayed empty%s", outside)
	case stream.Written == 0 && d.source.main.needsInitialValue():
		d.addWarning(warnEmpty, "stayed empty, and no last value was found%s", outside)
	case stream.Written == 0:
		d.addWarning(warnEmpty, "stayed empty%s", outside)
	case stream.LastValue == report.LastValueNotFound:
		d.addWarning(warnNoInitialValue, "no last value from before the start was found")
	case stream.LastValue == report.LastValueFound:
		if names := listPartsWithoutInitialValue(d.source.parts); len(names) > 0 {
			d.addWarning(warnNoInitialValue, "no last value from before the start was found for %s", strings.Join(report.Abridge(names, maxListedNameCount), ", "))
		}
	}
}

func listPartsWithoutInitialValue(parts map[string]*series) (names []string) {
	for name, part := range parts {
		if !part.Initial.exists() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
