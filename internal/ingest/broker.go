package ingest

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/kafka"
)

const maxRetryBackoff = 5 * time.Second

// Route says where a producer's messages go.
type Route struct {
	Topic, Key string
	// Partition is where all messages go, or PartitionByKey.
	Partition int
	MaxBytes  int // of a message's value and headers
}

// PartitionByKey selects the partition by the hash of the key.
const PartitionByKey = -1

// Broker is Kafka or Pulsar. Its methods retry while the broker is unavailable. They
// fail only on a non-retriable error or, with the last error, when ctx ends.
type Broker interface {
	CountPartitions(ctx context.Context, topic string) (int, error)
	NewProducer(ctx context.Context, route Route) (Producer, error)
}

// Producer delivers messages in order, retrying without a limit.
type Producer interface {
	// Send calls done once, when m is acknowledged or has failed permanently. Until
	// then it may use m.Value.
	Send(ctx context.Context, m Message, done func(error))
	// Close discards what is not acknowledged.
	Close()
}

// RetryRequest calls request until it succeeds, its error is non-retriable or ctx ends.
func RetryRequest(ctx context.Context, log zerolog.Logger, topic string, request func() error, isNonRetriable func(error) bool) error {
	for backoff := kafka.RetryBackoff; ; backoff = min(2*backoff, maxRetryBackoff) {
		err := request()
		if err == nil || isNonRetriable(err) || ctx.Err() != nil {
			return err
		}
		log.Warn().Err(err).Str("topic", topic).Msg("cannot publish yet; retrying")
		if !kafka.SleepContext(ctx, backoff) {
			return err
		}
	}
}
