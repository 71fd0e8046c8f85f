// Package pulsar publishes to Apache Pulsar. It is separate from package
// ingest so that only the programs that need it link the client.
package pulsar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"nxwriter/internal/ingest"
)

// MaxBytes is a message size that a broker with default settings accepts.
const MaxBytes = 5_000_000

const (
	operationTimeout = 10 * time.Second
	closeTimeout     = time.Second
)

var serviceURLPattern = regexp.MustCompile(`^(pulsar(\+ssl)?|https?)://[^@]+$`)

// Options say how to reach a cluster.
type Options struct {
	URL string
	// TokenFile holds a token to authenticate with, and CAFile the certificates
	// to trust for pulsar+ssl. Both may be empty.
	TokenFile, CAFile string
	// BatchDelay is how long a message may wait for others to share its entry.
	BatchDelay time.Duration
	// OnAuthenticationError is called whenever the broker rejects the credentials. The client itself keeps retrying.
	OnAuthenticationError func(error)
	Log                   zerolog.Logger
}

// Broker is an ingest.Broker.
type Broker struct {
	options Options
	client  pulsar.Client
}

// New checks the options. It connects when first used.
func New(o Options) (*Broker, error) {
	if !serviceURLPattern.MatchString(o.URL) {
		return nil, errors.New("expected a URL such as pulsar://host:6650 or pulsar+ssl://host:6651")
	}
	clientLog := o.Log
	if clientLog.GetLevel() == zerolog.InfoLevel {
		clientLog = clientLog.Level(zerolog.WarnLevel) // the client's info level is debugging output
	}
	settings := pulsar.ClientOptions{
		URL: o.URL, OperationTimeout: operationTimeout,
		TLSTrustCertsFilePath: o.CAFile, TLSValidateHostname: true,
		MemoryLimitBytes:  -1, // the publisher has its own bound
		Logger:            pulsarlog.NewLoggerWithSlog(slog.New(clientLogHandler{zerolog.NewSlogHandler(clientLog), &o})),
		MetricsRegisterer: prometheus.NewRegistry(),
	}
	if o.TokenFile != "" {
		settings.Authentication = pulsar.NewAuthenticationTokenFromFile(o.TokenFile)
	}
	client, err := pulsar.NewClient(settings)
	if err != nil {
		return nil, err
	}
	return &Broker{o, client}, nil
}

// Close ends the connections.
func (b *Broker) Close() { closeWithTimeout(b.client.Close) }

// CountPartitions counts a topic without partitions as having one.
func (b *Broker) CountPartitions(ctx context.Context, topic string) (int, error) {
	partitions, err := retryCall(ctx, b, topic, func() ([]string, error) { return b.client.TopicPartitions(topic) })
	return len(partitions), err
}

// NewProducer creates a producer that never times a message out.
func (b *Broker) NewProducer(ctx context.Context, route ingest.Route) (ingest.Producer, error) {
	options := pulsar.ProducerOptions{
		Topic: route.Topic, SendTimeout: -1,
		DisableBatching: b.options.BatchDelay == 0, BatchingMaxPublishDelay: b.options.BatchDelay,
	}
	if route.Partition != ingest.PartitionByKey {
		options.MessageRouter = func(*pulsar.ProducerMessage, pulsar.TopicMetadata) int { return route.Partition }
	}
	newProducer, err := retryCall(ctx, b, route.Topic, func() (pulsar.Producer, error) { return b.client.CreateProducer(options) })
	if err != nil {
		return nil, err
	}
	return producer{newProducer, route.Key}, nil
}

// retryCall also makes a call of the client, which takes no context, end with ctx.
func retryCall[T any](ctx context.Context, b *Broker, topic string, call func() (T, error)) (T, error) {
	var result T
	done := make(chan error, 1)
	go func() {
		done <- ingest.RetryRequest(ctx, b.options.Log, topic, func() (err error) {
			result, err = call()
			return err
		}, isNonRetriable)
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		var zero T
		return zero, fmt.Errorf("no response from %s: %w", b.options.URL, context.Cause(ctx))
	}
}

// nonRetriableErrors are matched as substrings, because the client returns them only as text.
var nonRetriableErrors = []string{
	"AuthenticationError", "AuthorizationError", "InvalidTopicName", "Invalid topic", "Invalid short topic",
	"TopicTerminatedError", "IncompatibleSchema", "NotAllowedError",
}

func isNonRetriable(err error) bool {
	return slices.ContainsFunc(nonRetriableErrors, func(substring string) bool { return strings.Contains(err.Error(), substring) })
}

type producer struct {
	inner pulsar.Producer
	key   string
}

func (p producer) Send(ctx context.Context, m ingest.Message, done func(error)) {
	message := &pulsar.ProducerMessage{Key: p.key, Payload: m.Value, Properties: m.Headers}
	p.inner.SendAsync(ctx, message, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { done(err) })
}

func (p producer) Close() { closeWithTimeout(p.inner.Close) }

// closeWithTimeout bounds a close, which blocks while the broker is unavailable.
func closeWithTimeout(closeFunc func()) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	go func() {
		defer cancel()
		closeFunc()
	}()
	<-ctx.Done()
}
