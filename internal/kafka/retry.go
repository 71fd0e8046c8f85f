package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// RetryBackoff is the delay before a failed request is retried.
const RetryBackoff = 250 * time.Millisecond

// IsNonRetriable reports whether err is a broker's response that a retry will not change.
func IsNonRetriable(err error) bool {
	response, ok := errors.AsType[*kerr.Error](err)
	return ok && (!response.Retriable && response != kerr.UnknownServerError || response == kerr.UnknownTopicOrPartition || response == kerr.CorruptMessage)
}

// SleepContext waits for duration, and reports false if ctx ended first.
func SleepContext(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
