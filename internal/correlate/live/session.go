package live

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/correlate/worker"
)

// catchUpTimeout is how long a due window waits for its records before a warning.
const catchUpTimeout = 5 * time.Second

// engine is a kernel, in this process or on a worker.
type engine interface {
	Add([]kernel.Tick) error
	Compute(kernel.Request) (kernel.Result, error)
}

// fatalError marks a failure that a new session would repeat.
type fatalError struct{ error }

// session is one engine and one consumer: it fills the window from Kafka and
// then follows the topics. A failure of either ends the session.
type session struct {
	*service
	engine     engine
	window     *significance.Window
	lastResult kernel.Result
}

// runSession returns when ctx ends, or the engine or the consumer fails.
func (s *service) runSession(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer s.searcher.running.Wait()
	defer cancel() // ends the search, and closes the connections to the worker
	current := &session{service: s, window: significance.NewWindow(int64(s.Window))}
	if current.engine, err = s.newEngine(ctx); err != nil {
		return err
	}
	s.skipBacklog(time.Now())
	s.decoder.resetDuplicateDetection()
	// A record's Kafka time may precede its sample's time if clocks differ, hence --leeway.
	consumer, err := newConsumer(ctx, s.Kafka, s.Topics, s.schedule.nextEndNs-int64(s.Window+s.AllowedLateness), current.addRecords)
	if err != nil {
		return err
	}
	defer consumer.Close()
	s.Log.Info().Strs("topics", s.Topics).Str("output_topic", s.OutputTopic).Msg("filling the window")
	return current.publishWindows(ctx, consumer)
}

func (s *service) newEngine(ctx context.Context) (engine, error) {
	config := kernel.Config{Window: s.Window, StreamCount: kernel.MaxStreams}
	if s.Worker == "" {
		return kernel.New(config)
	}
	return worker.Dial(ctx, s.Worker, config)
}

func (s *service) classifyEngineError(err error) error {
	if err != nil && s.Worker == "" {
		return fatalError{err}
	}
	return err
}

func (s *service) skipBacklog(now time.Time) {
	if windowCount := s.schedule.skipBacklog(now); windowCount > 0 {
		s.Log.Warn().Int64("windows", windowCount).Msgf("results are delayed by more than %v; skipping these windows", maxBacklog)
	}
}

func (s *session) addRecords(records []*kgo.Record) error {
	ticks := s.decoder.decodeRecords(records, tickBounds{
		windowStartNs: s.schedule.nextEndNs - int64(s.Window),
		computedEndNs: s.lastResult.EndNs,
		maxTimeNs:     time.Now().Add(maxClockLead).UnixNano(),
	})
	s.window.Add(ticks)
	return s.classifyEngineError(s.engine.Add(ticks))
}

// publishWindows computes a window only after all records that reached Kafka
// within --leeway have been read, so that a backlog makes no sample late.
func (s *session) publishWindows(ctx context.Context, consumer *consumer) error {
	delayLog := s.newThrottledLog()
	for {
		if err := consumer.consumeWhile(ctx, s.schedule.timeUntilDue(time.Now()), func() bool { return true }); err != nil {
			return err
		}
		now := time.Now()
		s.skipBacklog(now)
		finished, err := consumer.consumeToEnd(ctx, catchUpTimeout)
		if err != nil {
			return err
		}
		if !finished {
			delayLog.Warn().Msgf("results are delayed: Kafka did not deliver the window's records within %v", catchUpTimeout)
		}
		for finished && s.schedule.timeUntilDue(now) <= 0 && time.Since(now) < catchUpTimeout && ctx.Err() == nil {
			if err := s.publishNextWindow(ctx); err != nil {
				return err
			}
		}
	}
}

func (s *session) publishNextWindow(ctx context.Context) error {
	s.request.EndNs = s.schedule.nextEndNs
	result, err := s.engine.Compute(s.request)
	if err != nil {
		return s.classifyEngineError(fmt.Errorf("compute window: %w", err))
	}
	names := s.decoder.names
	for _, pair := range result.Pairs {
		if min(pair.First, pair.Second) < 0 || max(pair.First, pair.Second) >= len(names) {
			return errors.New("the worker's result contains a stream index that was never sent")
		}
	}
	drops := s.decoder.takeDropCounts()
	drops.skipped += result.Dropped.Unusable - s.lastResult.Dropped.Unusable
	s.lastResult = result
	s.publisher.publishResult(result, names, drops)
	s.window.MoveTo(result.EndNs)
	s.searcher.startSearch(ctx, s.window, result.EndNs, names)
	s.decoder.warnAboutMissingLogs()
	s.schedule.advanceWindow()
	return nil
}
