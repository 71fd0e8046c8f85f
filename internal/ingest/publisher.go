package ingest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxInFlightBytes bounds the messages that await acknowledgement. Each counts
	// as messageOverheadBytes more than its size, which also bounds their number.
	maxInFlightBytes     = 32 << 20
	messageOverheadBytes = 4 << 10
	stallWarningInterval = 5 * time.Second
	// diagnosisTimeout bounds the request that finds the cause of a drain timeout.
	diagnosisTimeout = time.Second
)

type publisher struct {
	Options
	broker   Broker
	counters *counters
	abort    func(error)

	producers                 []Producer
	inFlight                  *semaphore.Weighted
	sentCount, completedCount atomic.Int64
	completions               chan struct{} // signalled without blocking
}

func newPublisher(o Options, broker Broker, counters *counters, abort func(error)) *publisher {
	return &publisher{
		Options: o, broker: broker, counters: counters, abort: abort,
		inFlight: semaphore.NewWeighted(maxInFlightBytes), completions: make(chan struct{}, 1),
	}
}

// publishAll sends all messages and waits for their acknowledgements. Once ctx
// has ended it discards them, so that the stages before it can end too.
func (p *publisher) publishAll(ctx context.Context, messages iter.Seq[Message]) {
	defer p.closeProducers()
	// Producers open in a goroutine, so that a run without messages can end while the broker is unavailable.
	var opener, deadLetterSender sync.WaitGroup
	defer opener.Wait()
	defer deadLetterSender.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	abortOnError := func(topic string, err error) {
		if err != nil && ctx.Err() == nil {
			p.abort(fmt.Errorf("topic %q: %w", topic, err))
		}
	}
	opener.Go(func() { abortOnError(p.Topic, p.openProducers(ctx)) })
	// Dead letters have their own queue, so that their topic's absence does not block
	// rows. Its capacity is all that maxInFlightBytes admits.
	deadLetters := make(chan Message, maxInFlightBytes/messageOverheadBytes)
	defer close(deadLetters)
	if p.DeadLetterTopic != "" {
		deadLetterSender.Go(func() { abortOnError(p.DeadLetterTopic, p.sendDeadLetters(ctx, deadLetters)) })
	}
	go p.warnWhileStalled(ctx)

	messageCount := 0
	for m := range messages {
		opener.Wait()
		switch {
		case ctx.Err() != nil || p.inFlight.Acquire(ctx, m.inFlightBytes()) != nil:
		case m.rowCount == 0:
			deadLetters <- m
		default:
			p.sendMessage(ctx, p.producers[messageCount%len(p.producers)], p.Topic, m)
			messageCount++
		}
	}
	_ = p.inFlight.Acquire(ctx, maxInFlightBytes) // on failure, ctx has the cause
}

// openProducers gives each producer its own partition, so that each stays in order.
func (p *publisher) openProducers(ctx context.Context) error {
	partitionCount, err := p.broker.CountPartitions(ctx, p.Topic)
	if err != nil {
		return err
	}
	if partitionCount < p.ProducerCount {
		p.Log.Warn().Int("partitions", partitionCount).Msg("the topic has fewer partitions than --producers; using one producer for each")
	}
	for i := range min(partitionCount, p.ProducerCount) {
		route := Route{Topic: p.Topic, Key: p.Source, Partition: i, MaxBytes: int(p.MaxBytes)}
		if p.ProducerCount == 1 {
			route.Partition = PartitionByKey
		}
		producer, err := p.broker.NewProducer(ctx, route)
		if err != nil {
			return err
		}
		p.producers = append(p.producers, producer)
	}
	return nil
}

// sendDeadLetters waits for the dead-letter topic, and sends to it until the channel closes.
func (p *publisher) sendDeadLetters(ctx context.Context, deadLetters <-chan Message) error {
	if _, err := p.broker.CountPartitions(ctx, p.DeadLetterTopic); err != nil {
		return err
	}
	producer, err := p.broker.NewProducer(ctx, Route{Topic: p.DeadLetterTopic, Key: p.Source, Partition: PartitionByKey, MaxBytes: int(p.MaxBytes)})
	if err != nil {
		return err
	}
	defer producer.Close()
	for m := range deadLetters {
		p.sendMessage(ctx, producer, p.DeadLetterTopic, m)
	}
	return nil
}

func (m Message) inFlightBytes() int64 {
	return int64(min(cap(m.Value)+messageOverheadBytes, maxInFlightBytes))
}

// sendMessage takes a message whose inFlightBytes are acquired, and releases them on completion.
func (p *publisher) sendMessage(ctx context.Context, producer Producer, topic string, m Message) {
	p.sentCount.Add(1)
	producer.Send(ctx, m, func(err error) {
		if err != nil {
			p.abort(fmt.Errorf("topic %q: message of %d bytes: %w", topic, len(m.Value), err))
		} else {
			p.counters.recordAcknowledgement(m)
			m.pool.put(m.Value)
		}
		p.completedCount.Add(1)
		select {
		case p.completions <- struct{}{}:
		default:
		}
		p.inFlight.Release(m.inFlightBytes())
	})
}

// warnWhileStalled warns periodically while messages are in flight and none is acknowledged.
func (p *publisher) warnWhileStalled(ctx context.Context) {
	ticker := time.NewTicker(stallWarningInterval)
	defer ticker.Stop()
	for {
		completedCount, sentCount := p.completedCount.Load(), p.sentCount.Load()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if sentCount > completedCount && p.completedCount.Load() == completedCount {
			p.Log.Warn().Int64("messages", p.sentCount.Load()-completedCount).Msg("the broker does not acknowledge; holding the messages")
		}
	}
}

// enforceDrainTimeout aborts the run if DrainTimeout passes without an acknowledgement.
func (p *publisher) enforceDrainTimeout(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.completions:
		case <-time.After(p.DrainTimeout):
			p.abort(fmt.Errorf("no acknowledgement within --drain-timeout=%s: %w", p.DrainTimeout, p.diagnoseStall(ctx)))
			return
		}
	}
}

func (p *publisher) diagnoseStall(ctx context.Context) error {
	topic := p.Topic
	if totals := p.counters.totals(); p.DeadLetterTopic != "" && totals.AcknowledgedRows == totals.AcceptedRows {
		topic = p.DeadLetterTopic
	}
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	_, err := p.broker.CountPartitions(ctx, topic)
	if err == nil {
		err = errors.New("the broker answers metadata requests, but does not acknowledge messages")
	}
	return fmt.Errorf("topic %q: %w", topic, err)
}

func (p *publisher) closeProducers() {
	for _, producer := range p.producers {
		producer.Close()
	}
}
