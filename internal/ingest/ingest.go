// Package ingest is the pipeline from a device's JSON lines to acknowledged Arrow
// messages: the TCP client, the converting workers and the publisher.
package ingest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"nxwriter/internal/ingest/lines"
	"nxwriter/internal/ingest/table"
)

// Options say what to read and how to publish it. Start from DefaultOptions.
type Options struct {
	DeviceAddress string // host:port
	Once          bool   // end with the first connection

	Topic, Source   string
	DeadLetterTopic string // for refused lines; may be empty

	Schema *table.Type
	table.Options

	BufferCount   int
	BufferBytes   int64 // also the maximum length of a line
	Linger        time.Duration
	WorkerCount   int
	MaxRows       int // in a message; 0 for no limit
	MaxBytes      int64
	ProducerCount int
	// DrainTimeout bounds the wait for each acknowledgement after the context
	// has ended. With 0 there is no bound.
	DrainTimeout time.Duration
	// Abort ends the run at once, with its cause as the error. It may be nil.
	Abort context.Context

	Log     zerolog.Logger
	Metrics prometheus.Registerer // may be nil
}

// DefaultOptions suit a Kafka broker with default settings.
func DefaultOptions() Options {
	return Options{
		Schema: table.EmptySchema(), BufferCount: 16, BufferBytes: 1 << 20, WorkerCount: min(runtime.GOMAXPROCS(0), 8),
		MaxBytes: 1_000_000, ProducerCount: 1, DrainTimeout: 20 * time.Second, Log: zerolog.Nop(),
	}
}

// Validate names the first invalid option by its flag.
func (o Options) Validate() error {
	_, port, err := net.SplitHostPort(o.DeviceAddress)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	switch {
	case err != nil || port == "":
		return fmt.Errorf("--connect %q: expected the device's host:port", o.DeviceAddress)
	case o.Topic == "":
		return errors.New("--topic is required")
	case o.Source == "":
		return errors.New("--source is required")
	case o.DeadLetterTopic == o.Topic:
		return errors.New("--dead-letter-topic must differ from --topic")
	case o.SequenceColumn != "" && o.Schema.HasKey(o.SequenceColumn):
		return fmt.Errorf("--sequence-column %q: the schema has a column of that name", o.SequenceColumn)
	}
	for _, limit := range []struct {
		flag            string
		value, min, max int64
	}{
		{"buffers", int64(o.BufferCount), 2, 1 << 12},
		{"buffer-size", o.BufferBytes, 64, 256 << 20},
		{"workers", int64(o.WorkerCount), 1, 256},
		{"max-rows", int64(o.MaxRows), 0, 1<<31 - 1},
		{"max-bytes", o.MaxBytes, 1 << 10, 512 << 20},
		{"producers", int64(o.ProducerCount), 1, 64},
	} {
		if limit.value < limit.min || limit.value > limit.max {
			return fmt.Errorf("--%s %d: expected %d to %d", limit.flag, limit.value, limit.min, limit.max)
		}
	}
	return nil
}

// Run ingests until ctx ends or, with Once, the connection does. It then waits until
// all that it has read is acknowledged, and returns an error if it is not. With
// Once it is also an error if lines were read and every one was refused.
func Run(ctx context.Context, o Options, broker Broker) (Totals, error) {
	if err := o.Validate(); err != nil {
		return Totals{}, err
	}
	if o.Abort == nil {
		o.Abort = context.WithoutCancel(ctx)
	}
	// The end of ctx stops only the reading. An abort stops every stage.
	pipelineCtx, abort := context.WithCancelCause(o.Abort)
	defer abort(nil)
	readCtx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	context.AfterFunc(pipelineCtx, stopReading)

	ring := lines.NewRing(o.BufferCount, int(o.BufferBytes))
	counters := newCounters(o.Metrics, ring)
	converter := newConverter(o, ring, counters, abort)
	publisher := newPublisher(o, broker, counters, abort)
	client := lines.Client{
		Address: o.DeviceAddress, Once: o.Once, Ring: ring, Linger: o.Linger, LingerBytes: int(o.MaxBytes),
		OnLines: converter.submitJob, OnConnectionChange: counters.setConnected, Log: o.Log,
	}
	if o.DrainTimeout > 0 {
		defer context.AfterFunc(ctx, func() { publisher.enforceDrainTimeout(pipelineCtx) })()
	}
	var stages sync.WaitGroup
	stages.Go(func() {
		client.Run(readCtx)
		converter.close()
	})
	for range o.WorkerCount {
		stages.Go(converter.runWorker)
	}
	publisher.publishAll(pipelineCtx, converter.messages())
	stages.Wait()

	totals, err := counters.totals(), context.Cause(pipelineCtx)
	switch lostRows := totals.AcceptedRows - totals.AcknowledgedRows; {
	case lostRows > 0:
		err = fmt.Errorf("%w; %d rows that were read are not acknowledged", err, lostRows)
	case err == nil && o.Once && totals.AcceptedRows == 0 && totals.RefusedLines > 0:
		err = fmt.Errorf("all %d lines from %s were refused", totals.RefusedLines, o.DeviceAddress)
	}
	return totals, err
}
