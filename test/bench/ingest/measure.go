package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"nxwriter/internal/ingest"
	"nxwriter/internal/ingest/table"
	"nxwriter/internal/kafka"
)

const (
	runTimeout       = 5 * time.Minute
	latencyLineCount = 500
	warmUpLineCount  = 100
	// maxInFlightMessages is nxingest's own limit for messages of the maximum size.
	maxInFlightMessages = 32
)

type runResult struct {
	jsonBytes, arrowBytes int
	elapsed, cpuTime      time.Duration
}

func (r runResult) megabytesPerSecond() float64 {
	return float64(r.jsonBytes) / 1e6 / r.elapsed.Seconds()
}
func (r runResult) cpuSecondsPerGB() float64 { return r.cpuTime.Seconds() * 1e9 / float64(r.jsonBytes) }

func getCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on invalid arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func timeRun(jsonBytes int, run func() error) (runResult, error) {
	start, startCPU := time.Now(), getCPUTime()
	err := run()
	return runResult{jsonBytes: jsonBytes, elapsed: time.Since(start), cpuTime: getCPUTime() - startCPU}, err
}

// measureMedian returns the run of median duration, after one warm-up run.
func measureMedian(measure func() (runResult, error)) (runResult, error) {
	var results []runResult
	for range 1 + *runCount {
		result, err := measure()
		if err != nil {
			return result, err
		}
		results = append(results, result)
	}
	results = results[1:]
	slices.SortFunc(results, func(a, b runResult) int { return cmp.Compare(a.elapsed, b.elapsed) })
	return results[len(results)/2], nil
}

// withTopic calls measure with a new topic, which it then deletes.
func withTopic[T any](ctx context.Context, cluster kafka.Config, measure func(topic string) (T, error)) (result T, err error) {
	client, err := cluster.Client(kgo.UnknownTopicRetries(-1)) // a busy broker learns of the new topic late
	if err != nil {
		return result, err
	}
	defer client.Close()
	admin, topic := kadm.NewClient(client), fmt.Sprint("nxingest-bench-", time.Now().UnixNano())
	if _, err := admin.CreateTopic(ctx, 1, -1, map[string]*string{"file.delete.delay.ms": new("0")}, topic); err != nil {
		return result, err
	}
	defer func() { _, _ = admin.DeleteTopic(ctx, topic) }()
	// One record makes sure that the partition has a leader before the measurement.
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(); err != nil {
		return result, err
	}
	return measure(topic)
}

// localBroker passes each message to a function and acknowledges it at once.
type localBroker func(ingest.Message)

func (localBroker) CountPartitions(context.Context, string) (int, error) { return 1, nil }
func (b localBroker) NewProducer(context.Context, ingest.Route) (ingest.Producer, error) {
	return b, nil
}
func (b localBroker) Send(_ context.Context, m ingest.Message, done func(error)) {
	b(m)
	done(nil)
}
func (localBroker) Close() {}

// runIngest ingests what device writes, with the default options.
func runIngest(ctx context.Context, broker ingest.Broker, topic, schemaFile string, device func(context.Context, io.Writer) error) (totals ingest.Totals, err error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	o := ingest.DefaultOptions()
	if o.Schema, err = table.ParseSchema([]byte(schemaFile)); err != nil {
		return totals, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return totals, err
	}
	o.DeviceAddress, o.Once, o.Topic, o.Source = listener.Addr().String(), true, topic, "bench"
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		defer conn.Close()
		return device(ctx, conn)
	})
	group.Go(func() (err error) {
		defer listener.Close()
		totals, err = ingest.Run(ctx, o, broker)
		return err
	})
	err = group.Wait()
	return totals, err
}

// measureIngest sends the input repeatedly, as fast as it is read.
func measureIngest(ctx context.Context, broker ingest.Broker, topic string, in input, repeatCount int) (runResult, error) {
	return timeRun(repeatCount*len(in.data), func() error {
		totals, err := runIngest(ctx, broker, topic, in.schemaFile, func(_ context.Context, w io.Writer) (err error) {
			for i := 0; i < repeatCount && err == nil; i++ {
				_, err = w.Write(in.data)
			}
			return err
		})
		if expected := int64(in.lineCount * repeatCount); err == nil && totals.AcknowledgedRows != expected {
			return fmt.Errorf("%d of %d lines were acknowledged", totals.AcknowledgedRows, expected)
		}
		return err
	})
}

func measureWithoutBroker(ctx context.Context, in input) (runResult, error) {
	return measureMedian(func() (runResult, error) {
		return measureIngest(ctx, localBroker(func(ingest.Message) {}), "discarded", in, *repeatCount)
	})
}

// measureReadyMade publishes messages that were converted beforehand, with nxingest's
// producer. No parser, however fast, could exceed that rate through the same broker.
func measureReadyMade(ctx context.Context, cluster kafka.Config, in input) (runResult, error) {
	var payloads [][]byte
	arrowBytes := 0
	recorder := localBroker(func(m ingest.Message) {
		payloads, arrowBytes = append(payloads, bytes.Clone(m.Value)), arrowBytes+len(m.Value)
	})
	if _, err := measureIngest(ctx, recorder, "recorded", in, 1); err != nil {
		return runResult{}, err
	}
	result, err := measureMedian(func() (runResult, error) {
		return withTopic(ctx, cluster, func(topic string) (runResult, error) {
			return timeRun(*repeatCount*len(in.data), func() error {
				return publishPayloads(ctx, cluster, topic, slices.Repeat(payloads, *repeatCount))
			})
		})
	})
	result.arrowBytes = *repeatCount * arrowBytes
	return result, err
}

func publishPayloads(ctx context.Context, cluster kafka.Config, topic string, payloads [][]byte) error {
	route := ingest.Route{Topic: topic, Key: "bench", Partition: ingest.PartitionByKey, MaxBytes: int(ingest.DefaultOptions().MaxBytes)}
	producer, err := ingest.Kafka{Config: cluster}.NewProducer(ctx, route)
	if err != nil {
		return err
	}
	defer producer.Close()
	var group errgroup.Group
	group.SetLimit(maxInFlightMessages)
	for _, payload := range payloads {
		group.Go(func() error {
			done := make(chan error, 1)
			producer.Send(ctx, ingest.Message{Value: payload}, func(err error) { done <- err })
			return <-done
		})
	}
	return group.Wait()
}

// measureLatencies sends one line at a time, and returns the sorted times until a consumer had each.
func measureLatencies(ctx context.Context, cluster kafka.Config, in input) ([]time.Duration, error) {
	return withTopic(ctx, cluster, func(topic string) (latencies []time.Duration, err error) {
		consumer, err := cluster.Client(kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NewOffset().At(1)))
		if err != nil {
			return nil, err
		}
		defer consumer.Close()
		_, err = runIngest(ctx, ingest.Kafka{Config: cluster}, topic, in.schemaFile, func(ctx context.Context, w io.Writer) error {
			for line := range bytes.Lines(in.data) {
				start := time.Now()
				if _, err := w.Write(line); err != nil {
					return err
				}
				if err := consumer.PollRecords(ctx, 1).Err(); err != nil {
					return err
				}
				if latencies = append(latencies, time.Since(start)); len(latencies) == warmUpLineCount+latencyLineCount {
					break
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		return slices.Sorted(slices.Values(latencies[warmUpLineCount:])), nil
	})
}
