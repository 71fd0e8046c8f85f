package main

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/hdf5"
	"nxwriter/schemas/encode"
)

const liveRun = 10 * time.Second

// benchmarkLatency times pulses from their producer to a reader of the open file.
func (b *bench) benchmarkLatency() error {
	b.beginSection("latency", "Rate", "Median", "99th percentile", "Until Kafka had it: median", "99th percentile", "Writer")
	for _, rate := range []int{20, 40, 400} {
		l := load{name: fmt.Sprint(rate, " MB/s"), module: "ev44", size: largeEvents.size, partitions: 4}
		err := b.withBacklog(l, func(q *backlog) error {
			var brokerDelays, readerDelays []float64
			b.touchBytes = 2 * int64(rate) * 1e6 * int64(liveRun.Seconds()) // the broker's copy and the file
			c, err := b.withService(*writerPath, func(s *service) (c cost, err error) {
				return s.measure(func() error {
					brokerDelays, readerDelays, err = s.followLive(q, rate*1e6)
					return err
				})
			})()
			if err == nil {
				b.printRow(l.name, formatPercentile(readerDelays, 50), formatPercentile(readerDelays, 99), formatPercentile(brokerDelays, 50), formatPercentile(brokerDelays, 99),
					fmt.Sprintf("%.0f %% of a core, %d MiB", 100*c.CPU/c.Seconds, c.Peak>>20))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func formatPercentile(delays []float64, percent int) string {
	slices.Sort(delays)
	return formatSeconds(delays[len(delays)*percent/100])
}

// followLive returns each pulse's delay until the broker had stored it, and until a reader had seen it.
func (s *service) followLive(q *backlog, bytesPerSecond int) (brokerDelays, readerDelays []float64, err error) {
	producer, err := s.newProducer(q.load)
	if err != nil {
		return nil, nil, err
	}
	defer producer.Close()
	q.start = time.Now().Add(time.Second).Truncate(time.Millisecond) // as the command has it
	q.stop = q.start.Add(liveRun)
	id, f := s.startJob(q), q.feeds[0]
	count := int(liveRun.Seconds()) * bytesPerSecond / (8 * f.size)
	getDueTime := func(i int) time.Time { return q.start.Add(liveRun * time.Duration(i) / time.Duration(count)) }

	brokerDelays = make([]float64, count)
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		var builder encode.Builder
		for i := range count {
			time.Sleep(time.Until(getDueTime(i)))
			record := &kgo.Record{Topic: f.topic, Partition: int32(i % q.partitions), Value: bytes.Clone(f.encodeSample(&builder, i, getDueTime(i).UnixNano()))}
			producer.Produce(s.ctx, record, func(*kgo.Record, error) { brokerDelays[i] = time.Since(getDueTime(i)).Seconds() })
		}
		_ = producer.Flush(s.ctx) // the reader misses what is lost
	})
	for len(readerDelays) < count {
		if time.Sleep(20 * time.Millisecond); time.Since(q.stop) > time.Minute {
			return nil, nil, fmt.Errorf("a reader saw %d of %d pulses", len(readerDelays), count)
		}
		// A pulse counts once its events and its time can all be read.
		rows := countLiveRows(s.getFilePath(id), f.paths[0], "event_id", "event_time_offset", "event_time_zero")
		for len(readerDelays) < min(rows[0]/f.size, rows[1]/f.size, rows[2]) {
			readerDelays = append(readerDelays, time.Since(getDueTime(len(readerDelays))).Seconds())
		}
	}
	return brokerDelays, readerDelays, nil
}

// countLiveRows gives 0 for a dataset that cannot be read yet.
func countLiveRows(path, group string, names ...string) []int {
	rows := make([]int, len(names))
	file, err := hdf5.Open(path, hdf5.Read)
	if err != nil {
		return rows
	}
	defer file.Close()
	for i, name := range names {
		if dataset, err := file.Open(group + "/" + name); err == nil {
			_, rows[i], _ = dataset.AsExtendibleDataset()
		}
	}
	return rows
}
