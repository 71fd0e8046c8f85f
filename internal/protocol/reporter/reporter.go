// Package reporter produces a service's reports, in the JSON protocol and, through
// the ESS adapter, in ESS's. Reports reach Kafka in the order of the calls.
package reporter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/internal/protocol/ess"
	"nxwriter/internal/protocol/report"
)

const maxListedStreams = 2000

// Reporter is safe for concurrent use, and its Send methods do not block. An onDelivered callback may be
// nil. It runs once Kafka has acknowledged or permanently rejected the report, and must not block.
type Reporter struct {
	statusTopic string
	adapter     ess.Adapter
	outbox      *outbox
}

// New returns a Reporter that queues reports until Run is called.
func New(settings config.Serve, serviceID string, log zerolog.Logger) (*Reporter, error) {
	outbox, err := newOutbox(settings.Kafka, log)
	adapter := ess.Adapter{ServiceID: serviceID, CommandTopic: settings.CommandTopic, OutputPrefix: settings.GivenOutputPrefix}
	return &Reporter{statusTopic: settings.StatusTopic, adapter: adapter, outbox: outbox}, err
}

// Run produces the queued reports until ctx ends.
func (r *Reporter) Run(ctx context.Context) { r.outbox.run(ctx) }

// Flush waits until the reports queued so far are delivered, or the timeout has passed.
func (r *Reporter) Flush(timeout time.Duration) {
	deliverySignal := make(chan struct{})
	r.outbox.enqueue(outboundBatch{onDelivered: func() { close(deliverySignal) }})
	select {
	case <-deliverySignal:
	case <-time.After(timeout):
	}
}

// NewHeader returns the header of a report that is made now.
func (r *Reporter) NewHeader(reportType string) report.Header {
	return report.Header{Type: reportType, ServiceID: r.adapter.ServiceID, Time: time.Now().UnixMilli()}
}

// SendReply answers a command that was sent at sentNs. payload is the command's record, or nil.
func (r *Reporter) SendReply(reply report.Reply, payload []byte, sentNs int64, onDelivered func()) {
	answer := reply.Answer
	answer.Header, answer.Warnings = r.NewHeader(report.TypeAnswer), append([]string{}, answer.Warnings...)
	records := append(wrapRecords(r.adapter.EncodeReply(reply, payload, sentNs)...), r.newJSONRecord(answer))
	r.outbox.enqueue(outboundBatch{records: records, onDelivered: onDelivered})
}

// SendFinished reports the end of a job in the JSON protocol.
func (r *Reporter) SendFinished(finalReport report.Finished, onDelivered func()) {
	finalReport.Header = r.NewHeader(report.TypeFinished)
	record := r.newJSONRecord(finalReport, func() []byte {
		finalReport = finalReport.WithoutChecksums()
		return report.Marshal(finalReport)
	}, func() []byte {
		finalReport.Streams = []report.Stream{}
		finalReport.Warnings = append(slices.Clip(finalReport.Warnings), "the streams' counts are too large for the status topic; they are in the file")
		return report.Marshal(finalReport)
	}, func() []byte {
		finalReport.Offsets, finalReport.DataFiles = nil, nil
		finalReport.Warnings = append(finalReport.Warnings, "offsets and data_files are too large for the status topic; they are in the file")
		return report.Marshal(finalReport)
	})
	r.outbox.enqueue(outboundBatch{records: []outboundRecord{record}, onDelivered: onDelivered})
}

// SendWrdn reports, in ESS's protocol, the end of a job whose start was sent at sentNs.
func (r *Reporter) SendWrdn(finalReport report.Finished, controlTopic string, sentNs int64, onDelivered func()) {
	r.outbox.enqueue(outboundBatch{records: wrapRecords(r.adapter.EncodeFinished(finalReport, controlTopic, sentNs)), onDelivered: onDelivered})
}

// SendStatus sends the periodic reports of both protocols.
func (r *Reporter) SendStatus(status report.Status, heartbeats []ess.Heartbeat) {
	record := r.newJSONRecord(limitStreams(status, maxListedStreams), func() []byte { return report.Marshal(limitStreams(status, 0)) })
	r.outbox.enqueue(outboundBatch{records: append(wrapRecords(r.adapter.EncodeStatus(status, heartbeats)...), record), periodic: true})
}

// SendHeartbeats is SendStatus for a writer that has jobs, but cannot take commands yet.
func (r *Reporter) SendHeartbeats(status report.Status, heartbeats []ess.Heartbeat) {
	if len(heartbeats) > 0 {
		r.outbox.enqueue(outboundBatch{records: wrapRecords(r.adapter.EncodeStatus(status, heartbeats)...), periodic: true})
	}
}

// SendSuspension tells ESS's clients that a job's heartbeats are going to pause for a restart.
func (r *Reporter) SendSuspension(status report.Status, heartbeat ess.Heartbeat) {
	r.outbox.enqueue(outboundBatch{records: wrapRecords(r.adapter.EncodeSuspension(status, heartbeat))})
}

func (r *Reporter) newJSONRecord(value any, fallbacks ...func() []byte) outboundRecord {
	return outboundRecord{ess.Record{Topic: r.statusTopic, Value: report.Marshal(value)}, fallbacks}
}

func wrapRecords(records ...ess.Record) (outboundRecords []outboundRecord) {
	for _, record := range records {
		outboundRecords = append(outboundRecords, outboundRecord{Record: record})
	}
	return outboundRecords
}

// limitStreams keeps at most maxCount streams of each job, those that need attention first.
func limitStreams(status report.Status, maxCount int) report.Status {
	status.Jobs = slices.Clone(status.Jobs)
	for i := range status.Jobs {
		if job := &status.Jobs[i]; len(job.Streams) > maxCount {
			job.Warnings = append(slices.Clip(job.Warnings), fmt.Sprintf("only %d of %d streams are listed", maxCount, len(job.Streams)))
			job.Streams = slices.SortedStableFunc(slices.Values(job.Streams), func(a, b report.Stream) int {
				return cmp.Compare(rankStream(&a), rankStream(&b))
			})[:maxCount]
		}
	}
	return status
}

func rankStream(stream *report.Stream) int {
	switch {
	case stream.Rejected > 0:
		return 0
	case stream.Messages == 0:
		return 1
	default:
		return 2
	}
}
