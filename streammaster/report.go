package streammaster

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"nxwriter/internal/config"
	"nxwriter/internal/protocol/report"
	"nxwriter/source"
)

func buildStatus(task *FileWriterTask, settings config.Job, state *jobState, health *clusterHealth, nowNs int64) *report.Job {
	status := &report.Job{
		JobID: task.JobID, FileName: task.FileName, State: selectState(state, health, nowNs), StartTime: state.window.Start / 1e6,
		Size: task.File.Size() + task.File.DataFileBytes(), QueuedBytes: int64(state.countQueuedBytes() + task.File.Staged()), Topics: []report.Topic{},
	}
	var current []string // conditions that may clear
	outage := health.checkReachable(nowNs)
	if outage != nil {
		current = append(current, fmt.Sprintf("waiting for Kafka, which is unreachable: %v", outage))
	}
	for _, t := range state.topics {
		topic := buildTopicStatus(t, nowNs)
		switch {
		case outage != nil:
			topic.KafkaError = outage.Error()
		case t.err != nil:
			current = append(current, fmt.Sprintf("waiting for topic %q: %v", t.name, t.err))
		case status.State == report.StateWriting && topic.MessagesPerSecond > 0:
			current = append(current, checkLatency(t, settings.TimeAfterStop, nowNs)...)
		}
		for _, p := range t.partitions {
			if p.fetchErr != nil && p.fetchOffset < p.health.highWatermark {
				current = append(current, fmt.Sprintf("waiting for %v: %v", p.Next.Partition, p.fetchErr))
			}
		}
		status.Topics = append(status.Topics, topic)
	}
	if task.IsShard { // the coordinator reports on the streams and the diagnostics
		status.Warnings = report.Abridge(current, maxDiagnosticCount)
		return status
	}
	readUntilNs := make(map[string]int64, len(state.topicsByName))
	for topic := range state.topicsByName {
		readUntilNs[topic] = state.findReadUntil(topic)
	}
	summary := source.Summarize(state.sources, state.window, func(topic string) int64 { return readUntilNs[topic] }, false)
	status.Streams = summary.Streams
	status.Warnings = append([]string{}, slices.Concat(
		task.Failures, state.diagnostics.Failures, summary.Failures, report.Abridge(current, maxDiagnosticCount), summary.Warnings, state.diagnostics.Warnings)...)
	addShardStatus(status, state.shards)
	return status
}

func selectState(state *jobState, health *clusterHealth, nowNs int64) string {
	switch {
	case health.healthySnapshotNs == 0 || slices.ContainsFunc(state.topics, func(t *topicReader) bool { return t.isSeeking && t.err == nil }):
		return report.StateStarting
	case nowNs > state.window.Stop:
		return report.StateDraining
	case nowNs < state.window.Start:
		return report.StateWaiting
	default:
		return report.StateWriting
	}
}

func buildTopicStatus(t *topicReader, nowNs int64) report.Topic {
	topic := report.Topic{Name: t.name, Missing: t.err != nil, Bytes: t.Bytes, Partitions: []report.Partition{}}
	for _, p := range t.partitions {
		counts := p.Counts
		counts.Offset = p.Next.Offset
		topic.Partitions, topic.Messages = append(topic.Partitions, counts), topic.Messages+counts.Received
		if !p.end.isPastWindow {
			topic.Lag += max(0, p.health.highWatermark-p.Next.Offset)
		}
	}
	last := findLastDelivered(t)
	topic.KafkaLatencyMS, topic.DataLatencyMS = (last.deliveredNs-last.kafkaTimeNs)/1e6, (last.deliveredNs-last.sampleTimeNs)/1e6
	topic.MessagesPerSecond, topic.BytesPerSecond = t.rate.update(rateSample{nowNs, topic.Messages, topic.Bytes})
	return topic
}

func findLastDelivered(t *topicReader) (last deliveredRecord) {
	for _, p := range t.partitions {
		if p.last.deliveredNs > last.deliveredNs {
			last = p.last
		}
	}
	return last
}

// checkLatency warns if records are delivered later than half of timeAfterStop, unless the merge held them.
func checkLatency(t *topicReader, timeAfterStop time.Duration, nowNs int64) []string {
	limit := timeAfterStop/2 + 200*time.Millisecond
	if nowNs-t.merger.lastHeldNs < t.merger.maxHoldNs+int64(statusInterval) {
		limit += time.Duration(t.merger.maxHoldNs)
	}
	last := findLastDelivered(t)
	latency, reference := time.Duration(last.deliveredNs-last.kafkaTimeNs), "Kafka"
	if latency <= limit {
		latency, reference = time.Duration(last.freshLatencyNs), "data"
	}
	if latency <= limit {
		return nil
	}
	return []string{fmt.Sprintf("topic %q: messages are handled %v after their %s time; --time-after-stop is %v", t.name, latency.Round(100*time.Millisecond), reference, timeAfterStop)}
}

// rateMeter measures throughput over its latest samples.
type rateMeter struct{ samples []rateSample }

type rateSample struct{ timeNs, messageCount, sizeBytes int64 }

func (r *rateMeter) update(sample rateSample) (messagesPerSecond, bytesPerSecond float64) {
	const spanNs = int64(4 * statusInterval)
	for len(r.samples) > 1 && sample.timeNs-r.samples[1].timeNs >= spanNs {
		r.samples = r.samples[1:]
	}
	r.samples = append(r.samples, sample)
	oldestSample := r.samples[0]
	seconds := max(time.Duration(sample.timeNs-oldestSample.timeNs), statusInterval).Seconds()
	return float64(max(0, sample.messageCount-oldestSample.messageCount)) / seconds, float64(sample.sizeBytes-oldestSample.sizeBytes) / seconds
}

// buildFinalReport describes a job whose file is finished, or that ended with err.
func buildFinalReport(task *FileWriterTask, state *jobState, err error) report.Finished {
	summary := source.Summarize(state.sources, state.window, func(topic string) int64 {
		if err != nil {
			return state.findReadUntil(topic)
		}
		return state.window.Stop
	}, err == nil)
	shardWarnings, shardFailures := listShardDiagnostics(state.shards)
	failures := append(appendNew(slices.Concat(task.Failures, state.diagnostics.Failures), shardFailures), summary.Failures...)
	if err != nil {
		failures = slices.Insert(failures, 0, err.Error())
	} else {
		failures = append(failures, compareWithBaseline(summary.Streams, task.Baseline)...)
	}
	finalReport := report.Finished{
		JobID: task.JobID, FileName: task.FileName, StartTime: state.window.Start / 1e6, StopTime: report.StopTime(state.window.Stop),
		OK: len(failures) == 0, Message: strings.Join(report.Abridge(failures, 10), "; "), Size: task.File.Size(), Streams: summary.Streams,
		Revision: task.Revision,
	}
	finalReport.Warnings = append([]string{}, slices.Concat(task.Warnings, state.diagnostics.Warnings, report.Abridge(task.File.Warnings(), maxDiagnosticCount), summary.Warnings)...)
	finalReport.Warnings = appendNew(finalReport.Warnings, shardWarnings)
	if err == nil {
		finalReport.Checksums = task.File.AllChecksums()
		finalReport.Window = report.Window{StartNs: state.window.Start, StopNs: state.window.Stop, LateDataEndNs: state.stop.LateDataEndNs()}
	}
	for _, file := range task.File.DataFiles() {
		finalReport.DataFiles = append(finalReport.DataFiles, report.DataFile{Path: file.Name, Size: file.SizeBytes, ServiceID: file.ServiceID, Checksums: file.Checksums})
	}
	finalReport.Offsets = listOffsets(state)
	return finalReport
}

func listOffsets(state *jobState) (ranges []report.OffsetRange) {
	for p := range state.allPartitions {
		ranges = append(ranges, report.OffsetRange{
			Topic: p.Next.Topic, TopicID: p.Next.TopicID, Partition: p.Next.ID, FirstOffset: p.FirstOffset, NextOffset: p.Next.Offset,
		})
	}
	for i := range state.shards {
		ranges = mergeOffsets(ranges, state.shards[i].State.Offsets)
	}
	return ranges
}

// compareWithBaseline returns a failure for each stream that holds less than in the previous revision.
func compareWithBaseline(streams, baseline []report.Stream) (failures []string) {
	type streamKey struct{ path, topic, source string }
	if len(baseline) == 0 {
		return nil
	}
	writtenCounts := make(map[streamKey]int64, len(streams))
	for _, stream := range streams {
		writtenCounts[streamKey{stream.Path, stream.Topic, stream.Source}] += stream.Written + stream.Misdated
	}
	for _, stream := range baseline {
		key := streamKey{stream.Path, stream.Topic, stream.Source}
		if writtenCounts[key] -= stream.Written + stream.Misdated; writtenCounts[key] < 0 {
			failures = append(failures, fmt.Sprintf("%s: source %q has %d samples fewer than in the previous revision", stream.Path, stream.Source, -writtenCounts[key]))
		}
	}
	return failures
}
