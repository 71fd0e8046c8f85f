package monitor

import (
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"nxwriter/internal/monitor/logging"
	"nxwriter/internal/protocol/report"
)

// A job has series for at most this many topics; the rest share otherTopics.
// Streams have none of their own.
const (
	maxTopicSeries = 100
	otherTopics    = "(other)"
)

type metric struct {
	desc   *prometheus.Desc
	kind   prometheus.ValueType
	labels int
}

func defineMetric(name, help string, labels ...string) *metric {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return &metric{prometheus.NewDesc("nxwriter_"+name, help, labels, nil), kind, len(labels)}
}

var (
	info          = defineMetric("info", "Always 1.", "service_id", "version")
	ready         = defineMetric("ready", "1 if commands can be taken.")
	uptime        = defineMetric("uptime_seconds", "Time since the service started.")
	jobSlots      = defineMetric("job_slots", "Jobs that may run at once.")
	jobsRunning   = defineMetric("jobs_running", "Jobs that run now.")
	jobsFinished  = defineMetric("jobs_finished_total", "Jobs that have ended, failed ones included.")
	jobsFailed    = defineMetric("jobs_failed_total", "Jobs whose file may lack data.")
	revisions     = defineMetric("revisions_total", "Files that were superseded by a revision.")
	startsWaiting = defineMetric("starts_waiting", "Start commands that wait for a free writer.")
	diskFree      = defineMetric("disk_free_bytes", "Free space under the output prefix.")
	diskSize      = defineMetric("disk_size_bytes", "Size of that file system.")

	handoversPending = defineMetric("handovers_pending", "Reports for which --on-finished has not succeeded yet.")
	handoverFailures = defineMetric("handover_failures_total", "Failed attempts to move a run or to run --on-finished.")

	jobState    = defineMetric("job_state", "1 for the state that the job is in.", "job_id", "state")
	jobSize     = defineMetric("job_size_bytes", "Size of the file.", "job_id")
	jobQueued   = defineMetric("job_queued_bytes", "Data fetched and not yet in the file.", "job_id")
	jobWarnings = defineMetric("job_warnings", "Warnings so far.", "job_id")
	jobStreams  = defineMetric("job_streams", "Streams by condition.", "job_id", "condition")
	jobSamples  = defineMetric("job_samples_total", "Values, frames and pulses, by what became of them.", "job_id", "outcome")
	jobEvents   = defineMetric("job_events_total", "Events in the written pulses.", "job_id")
	jobGaps     = defineMetric("job_gaps_total", "Gaps in streams that had a regular rate.", "job_id")
	jobRejected = defineMetric("job_rejected_messages_total", "Messages that a stream rejected.", "job_id")

	topicMessages    = defineMetric("topic_messages_total", "Messages read.", "job_id", "topic")
	topicBytes       = defineMetric("topic_bytes_total", "Bytes read.", "job_id", "topic")
	topicLag         = defineMetric("topic_lag_messages", "Messages in Kafka that are still to be handled.", "job_id", "topic")
	topicLatency     = defineMetric("topic_latency_seconds", "The writer's clock less the Kafka time of the latest message.", "job_id", "topic")
	topicMissing     = defineMetric("topic_missing", "1 if the topic does not exist.", "job_id", "topic")
	topicUnreachable = defineMetric("topic_unreachable", "1 while Kafka does not answer; the topic then has no lag or latency series.", "job_id", "topic")
	topicErrors      = defineMetric("topic_errors_total", "Unusable records, failed fetches and lost offsets.", "job_id", "topic", "reason")
)

func newRegistry(source Source, countHDF5Handles func() int) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "nxwriter_hdf5_handles", Help: "Open HDF5 files, groups, datasets and attributes."},
		func() float64 { return float64(countHDF5Handles()) }))
	registry.MustRegister(collector{source}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// collector turns the status into metrics at each scrape.
type collector struct{ source Source }

// Describe sends nothing, because the series depend on the jobs.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	status := c.source.Status()
	s := samples{}
	s.add(info, 1, status.ServiceID, status.Version)
	s.add(ready, boolToInt(c.source.Ready() == nil))
	s.add(uptime, status.UptimeS)
	s.add(jobSlots, int64(status.MaxJobs))
	s.add(jobsRunning, int64(len(status.Jobs)))
	s.add(jobsFinished, status.JobsFinished)
	s.add(jobsFailed, status.JobsFailed)
	s.add(revisions, status.Revisions)
	s.add(startsWaiting, int64(len(status.Waiting)))
	s.add(handoversPending, int64(status.PendingHandovers))
	s.add(handoverFailures, status.HandoverFailures)
	s.add(diskFree, status.DiskFree)
	s.add(diskSize, status.DiskSize)
	for i := range status.Jobs {
		s.addJob(&status.Jobs[i])
	}
	for key, value := range s {
		out <- prometheus.MustNewConstMetric(key.metric.desc, key.metric.kind, value, key.labels[:key.metric.labels]...)
	}
}

type series struct {
	metric *metric
	labels [3]string
}

// samples merges series whose labels come out the same, which would otherwise fail the whole scrape.
type samples map[series]float64

func newSeries(m *metric, labels ...string) series {
	key := series{metric: m}
	for i, label := range labels {
		key.labels[i] = logging.Printable(strings.ToValidUTF8(fmt.Sprintf("%.250s", label), "\uFFFD"))
	}
	return key
}

func (s samples) add(m *metric, value int64, labels ...string) {
	s[newSeries(m, labels...)] += float64(value)
}

func (s samples) addJob(job *report.Job) {
	id := job.JobID
	s.add(jobState, 1, id, job.State)
	s.add(jobSize, job.Size, id)
	s.add(jobQueued, job.QueuedBytes, id)
	s.add(jobWarnings, int64(len(job.Warnings)), id)
	counts := map[report.Condition]int64{}
	for _, condition := range job.StreamConditions() {
		counts[condition]++
	}
	for _, condition := range report.Conditions {
		s.add(jobStreams, counts[condition], id, string(condition))
	}
	for i := range job.Streams {
		s.add(jobGaps, int64(len(job.Streams[i].Gaps)), id)
	}
	total := sumStreams(job.Streams)
	s.add(jobSamples, total.Written, id, "written")
	s.add(jobSamples, total.Outside, id, "outside_window")
	s.add(jobSamples, total.Repeats, id, "repeat")
	s.add(jobSamples, total.Misdated, id, "misdated")
	s.add(jobEvents, total.Events, id)
	s.add(jobRejected, total.Rejected, id)

	for i, topic := range job.Topics {
		if i >= maxTopicSeries {
			topic.Name = otherTopics
		}
		s.addTopic(id, topic)
	}
}

func (s samples) addTopic(id string, topic report.Topic) {
	s.add(topicMessages, topic.Messages, id, topic.Name)
	s.add(topicBytes, topic.Bytes, id, topic.Name)
	s.add(topicUnreachable, boolToInt(topic.KafkaError != ""), id, topic.Name)
	s.add(topicMissing, boolToInt(topic.Missing), id, topic.Name)
	if topic.KafkaError == "" {
		s.add(topicLag, topic.Lag, id, topic.Name)
		latency := newSeries(topicLatency, id, topic.Name)
		s[latency] = max(s[latency], float64(topic.KafkaLatencyMS)/1000)
	}
	for _, p := range topic.Partitions {
		s.add(topicErrors, p.TooShort, id, topic.Name, "too_short")
		s.add(topicErrors, p.Unknown, id, topic.Name, "unknown_schema")
		s.add(topicErrors, p.Malformed, id, topic.Name, "malformed")
		s.add(topicErrors, p.KafkaErrors, id, topic.Name, "kafka")
		s.add(topicErrors, p.Gaps, id, topic.Name, "gap")
	}
}

func sumStreams(streams []report.Stream) (total report.Stream) {
	for i := range streams {
		total.Written += streams[i].Written
		total.Outside += streams[i].Outside
		total.Repeats += streams[i].Repeats
		total.Misdated += streams[i].Misdated
		total.Events += streams[i].Events
		total.Rejected += streams[i].Rejected
	}
	return total
}

func boolToInt(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
