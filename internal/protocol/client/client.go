// Package client is the client side of the JSON protocol: it sends commands
// to a service, and follows its answers, status and final reports.
package client

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/structure/jsondoc"
)

// ErrNoAnswer is returned when no writer responds within the timeout.
var ErrNoAnswer = errors.New("no writer answered")

// Client receives every report that is sent after Dial. It is not safe for concurrent use.
type Client struct {
	settings      config.Client
	topics        []string
	cluster       *kafka.Cluster
	reportChannel chan receivedReport
	view          statusView

	cancel   context.CancelFunc
	consumer sync.WaitGroup
}

// receivedReport is a report. At most one of its kinds is set.
type receivedReport struct {
	receivedAt  time.Time
	answer      *report.Answer
	status      *report.Status
	finalReport *report.Finished
}

// decodeReport sets no kind for a record that is not a report.
func decodeReport(record []byte, at time.Time) receivedReport {
	message := receivedReport{receivedAt: at}
	var header report.Header
	err := report.Unmarshal(record, &header)
	switch header.Type {
	case report.TypeAnswer:
		err = report.Unmarshal(record, &message.answer)
	case report.TypeStatus:
		err = report.Unmarshal(record, &message.status)
	case report.TypeFinished:
		err = report.Unmarshal(record, &message.finalReport)
	}
	if err != nil {
		return receivedReport{}
	}
	return message
}

// NewID makes an id for a job or a command, short enough to type.
func NewID() string { return fmt.Sprintf("%012x", rand.N(uint64(1)<<48)) }

// FileName makes a name that sorts by time. A hash of the job's id distinguishes the names within one second.
func FileName(stem, jobID string, now time.Time) string {
	return fmt.Sprintf("%s-%s-%04x.nxs", stem, now.Format("20060102-150405"), crc32.ChecksumIEEE([]byte(jobID))>>16)
}

// Dial connects to the status topic. It waits for one that is missing, as a writer may be starting.
func Dial(ctx context.Context, s config.Client) (c *Client, err error) {
	c = &Client{settings: s, reportChannel: make(chan receivedReport), view: newStatusView()}
	if err := c.waitForTopics(ctx); err != nil {
		return nil, err
	}
	if c.cluster, err = s.Kafka.Connect(s.Timeout); err != nil {
		return nil, err
	}
	if err := c.consumeReports(ctx); err != nil {
		c.cluster.Close()
		return nil, err
	}
	return c, nil
}

func (c *Client) waitForTopics(ctx context.Context) error {
	s := c.settings
	for deadline := time.Now().Add(s.Timeout); ; {
		topics, err := s.Kafka.ListTopics(ctx, s.Timeout)
		if err != nil {
			return err
		}
		c.topics = slices.Sorted(maps.Keys(topics))
		if err := c.checkTopic("--command-status-topic", s.CommandTopic); err != nil {
			return err
		}
		switch err := c.checkTopic("--status-topic", s.StatusTopic); {
		case err == nil:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("%w: %w; a writer makes it when it starts, so check that one runs with the same topics", ErrNoAnswer, err)
		case !kafka.SleepContext(ctx, kafka.RetryBackoff):
			return ctx.Err()
		}
	}
}

func (c *Client) checkTopic(flag, topic string) error {
	if slices.Contains(c.topics, topic) {
		return nil
	}
	return fmt.Errorf("%s: the brokers have no topic %q%s", flag, topic, jsondoc.Suggest(topic, c.topics))
}

func (c *Client) consumeReports(ctx context.Context) error {
	seekCtx, cancel := context.WithTimeout(ctx, c.settings.Timeout)
	defer cancel()
	consumer, err := c.cluster.ConsumeSince(seekCtx, c.settings.StatusTopic, math.MaxInt64)
	for kerr.IsRetriable(err) && kafka.SleepContext(seekCtx, kafka.RetryBackoff) { // a new topic may have no leader yet
		consumer, err = c.cluster.ConsumeSince(seekCtx, c.settings.StatusTopic, math.MaxInt64)
	}
	if err != nil {
		return fmt.Errorf("read topic %q: %w", c.settings.StatusTopic, err)
	}
	ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	c.consumer.Go(func() {
		for record := range consumer.Records(ctx) {
			select {
			case c.reportChannel <- decodeReport(record.Value, time.Now()):
			case <-ctx.Done():
			}
		}
	})
	return nil
}

// Close closes the connections.
func (c *Client) Close() {
	c.cancel()
	c.consumer.Wait()
	c.cluster.Close()
}

// receiveUntil passes on each report, and an empty one twice a second, until done returns true.
func (c *Client) receiveUntil(ctx context.Context, done func(receivedReport) bool) error {
	ticker := time.NewTicker(500 * time.Millisecond)
	defer ticker.Stop()
	for message := (receivedReport{}); !done(message); {
		select {
		case message = <-c.reportChannel:
			c.view.addReport(message)
		case <-ticker.C:
			message = receivedReport{}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Ask sends a command and returns its answer, which may be a rejection.
func (c *Client) Ask(ctx context.Context, request command.Command) (answer report.Answer, err error) {
	request.ID = NewID()
	topic := c.settings.CommandTopic
	if request.Kind == command.Start && c.settings.PoolTopic != "" {
		topic = c.settings.PoolTopic
		if err := c.checkTopic("--job-pool-topic", topic); err != nil {
			return answer, err
		}
	}
	waitCtx, cancel := context.WithTimeout(ctx, c.settings.Timeout)
	defer cancel()
	if err := c.sendCommand(waitCtx, topic, request); err != nil {
		return answer, err
	}
	err = c.receiveUntil(waitCtx, func(message receivedReport) bool {
		if message.answer != nil && message.answer.CommandID == request.ID {
			answer = *message.answer
		}
		return answer.Type != ""
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w the %s of job %q within %v: %s. The command stays on topic %q and may still be applied",
			ErrNoAnswer, request.Kind, request.JobID, c.settings.Timeout, c.explainTimeout(request), topic)
	}
	return answer, err
}

func (c *Client) sendCommand(ctx context.Context, topic string, request command.Command) error {
	producer, err := c.settings.Kafka.Client(kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer producer.Close()
	defer context.AfterFunc(ctx, producer.Close)() // a record in flight outlasts its context
	record := &kgo.Record{Topic: topic, Key: []byte(request.JobID), Value: request.EncodeJSON()}
	switch err := producer.ProduceSync(ctx, record).FirstErr(); {
	case err == nil:
		return nil
	case errors.Is(err, kerr.MessageTooLarge):
		return fmt.Errorf("the command has %d bytes, more than topic %q takes; raise its max.message.bytes, or move static data into a template", len(record.Value), topic)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%w: topic %q did not acknowledge the %s of job %q, which may still be applied", kafka.ErrUnreachable, topic, request.Kind, request.JobID)
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return fmt.Errorf("send to topic %q: %w", topic, err)
	}
}

// explainTimeout returns the likely cause of an unanswered command.
func (c *Client) explainTimeout(request command.Command) string {
	switch view := c.view.getOverview(time.Now()); {
	case !view.Alive():
		return c.describeSilence()
	case request.ServiceID != "":
		return fmt.Sprintf("writers are running; check with nxwriter status that one is called %q", request.ServiceID)
	case !view.hasFreeSlot():
		return "every writer is busy with its --max-jobs; see nxwriter status"
	default:
		return "writers are running; check that they have the same --command-status-topic and --job-pool-topic, and see their logs"
	}
}

func (c *Client) describeSilence() string {
	return fmt.Sprintf("no status was received on topic %q; check that nxwriter serve is running, with the same brokers and topics", c.settings.StatusTopic)
}

// Receipt is an answer, with the names that its command may have been given by default.
type Receipt struct {
	report.Answer
	NewJobID string `json:"new_job_id,omitempty"`
	FileName string `json:"file_name,omitempty"`
}
