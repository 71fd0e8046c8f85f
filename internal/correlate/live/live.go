// Package live correlates the scalar logs of Kafka topics over a sliding window: it
// reads Kafka, decides when each window is complete, has a kernel here or on
// a worker compute it, searches it for significant pairs, and publishes the results as da00.
package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/kafka"
)

// Limits that keep a result within the 1 MB that a broker accepts by default.
const (
	MaxTop       = 500
	MaxMatrix    = 200
	MaxNameBytes = 512
)

const (
	minPeriod      = 10 * time.Millisecond
	maxDuration    = 30 * 24 * time.Hour
	restartBackoff = time.Second
	// warningInterval is the minimum time between warnings of one kind.
	warningInterval = 10 * time.Second
)

// Options holds the flags of `nxcorrelate live`.
type Options struct {
	Kafka                          kafka.Config
	Topics                         []string
	Match                          *regexp.Regexp    // selects logs in addition to With and Matrix
	TimeColumns                    map[string]string // the time column of each Arrow source that is not timed by arrival
	Window, Every, AllowedLateness time.Duration
	Worker                         string // host:port, or empty to compute in process

	Top, MinSamples int
	With            string // may be empty
	Matrix          []string

	OutputTopic string
	Name        string // the results' sources are this, followed by "_significant", "_pairs" or "_matrix"
	NameBytes   int
	Print       io.Writer // receives a table of each window's significant pairs; may be nil
	Log         zerolog.Logger
}

func (o *Options) validate() error {
	if len(o.Topics) == 0 {
		return errors.New("--topic is required")
	}
	if o.OutputTopic == "" || o.Name == "" {
		return errors.New("--output-topic and --name cannot be empty")
	}
	for _, name := range o.listNamedLogs() {
		if topic, _, _ := strings.Cut(name, "/"); len(o.Topics) > 1 && !slices.Contains(o.Topics, topic) {
			return fmt.Errorf("source %q: with several topics, write it as TOPIC/SOURCE", name)
		}
	}
	return errors.Join(
		checkRange("--window", o.Window, minPeriod, maxDuration),
		checkRange("--every", o.Every, minPeriod, maxDuration),
		checkRange("--leeway", o.AllowedLateness, 0, maxDuration),
		checkRange("--top", o.Top, 1, MaxTop),
		checkRange("--min-samples", o.MinSamples, 0, kernel.MaxTicks),
		checkRange("--name-bytes", o.NameBytes, 1, MaxNameBytes),
		checkRange("the number of --matrix sources", len(o.Matrix), 0, MaxMatrix),
	)
}

func checkRange[T int | time.Duration](name string, value, minimum, maximum T) error {
	if value < minimum || value > maximum {
		return fmt.Errorf("%s is %v: expected %v to %v", name, value, minimum, maximum)
	}
	return nil
}

// listNamedLogs returns the logs that --with and --matrix name.
func (o *Options) listNamedLogs() []string {
	if o.With == "" {
		return o.Matrix
	}
	return append([]string{o.With}, o.Matrix...)
}

// newThrottledLog returns a logger that writes at most one entry per warningInterval.
func (o *Options) newThrottledLog() zerolog.Logger {
	return o.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: warningInterval})
}

// service holds the state that persists across sessions.
type service struct {
	Options
	publisher *publisher
	decoder   *decoder
	searcher  *searcher
	schedule  schedule
	request   kernel.Request
}

// Run publishes results until ctx ends. It recovers from outages of Kafka and
// of the worker, but Kafka and the topics must be available at the start.
func Run(ctx context.Context, o Options) error {
	o.Topics = slices.Compact(slices.Sorted(slices.Values(o.Topics)))
	if err := o.validate(); err != nil {
		return err
	}
	s := &service{Options: o, decoder: newDecoder(&o), schedule: newSchedule(time.Now(), o.Every, o.AllowedLateness)}
	s.request = kernel.Request{Top: o.Top, MinSamples: o.MinSamples, With: kernel.AllStreams}
	if o.With != "" {
		s.request.With = s.decoder.registerStream(o.With)
	}
	for _, name := range o.Matrix {
		s.request.MatrixStreams = append(s.request.MatrixStreams, s.decoder.registerStream(name))
	}

	var err error
	if s.publisher, err = newPublisher(&o); err != nil {
		return err
	}
	defer s.publisher.Close()
	if err := checkTopicsExist(ctx, o.Kafka, o.Topics); err != nil {
		return fmt.Errorf("brokers %s: %w", strings.Join(o.Kafka.Brokers, ", "), err)
	}

	s.searcher = newSearcher(significance.Query{Top: o.Top, MinSamples: o.MinSamples, With: s.request.With}, o.Every, s.publisher)

	restartLog := o.newThrottledLog()
	for {
		err := s.runSession(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if _, isFatal := errors.AsType[fatalError](err); isFatal {
			return err
		}
		restartLog.Warn().Err(err).Msg("interrupted; reconnecting and refilling the window from Kafka")
		sleepContext(ctx, restartBackoff)
	}
}
