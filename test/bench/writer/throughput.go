package main

import (
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	doubles = map[string]any{"dtype": "double"}

	largeEvents = load{name: "ev44, 16,000 × 12,400 events", module: "ev44", messages: 16_000, size: 12_400, partitions: 4}
	frames      = load{
		name: "ad00, 800 × 1024² uint16", module: "ad00", messages: 800, size: 1024, batchBytes: 3 << 20,
		config: map[string]any{"dtype": "uint16", "array_size": []int{1024, 1024}},
	}
)

func (b *bench) benchmarkMainLoads() error {
	b.beginSection("main", "Load", "Limit", "nxwriter", "Peer", "Time over the limit's", "Speed over the peer's", "CPU of the peer's", "Cores busy")
	for _, l := range []load{
		largeEvents, frames,
		{name: "ev44, 300,000 × 200 events", module: "ev44", messages: 300_000, size: 200, partitions: 4},
		{name: "f144, 400,000 from 20 sources", module: "f144", messages: 400_000, sources: 20, config: doubles},
		{name: "f144, 400,000 from 1,000 sources", module: "f144", messages: 400_000, sources: 1000, config: doubles},
	} {
		if err := b.withBacklog(l, b.compareWithPeer); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) compareWithPeer(q *backlog) error {
	if _, err := b.measureLimit(q)(); err != nil { // warms the broker up
		return err
	}
	costs, err := measureMedians(b.measureLimit(q), b.withService(*writerPath, drainBacklog(q)), b.withService(*peerPath, drainBacklog(q)))
	if err == nil {
		limit, ownCost, peerCost := costs[0], costs[1], costs[2]
		b.printRow(q.name, limit.String(), ownCost.String(), peerCost.String(),
			formatRatio(ownCost.Seconds, limit.Seconds), formatRatio(peerCost.Seconds, ownCost.Seconds), formatRatio(ownCost.CPU, peerCost.CPU), fmt.Sprintf("%.1f", ownCost.Busy/ownCost.Seconds))
	}
	return err
}

// listSchemaLoads are at their larger size.
func listSchemaLoads() []load {
	logs := load{module: "f144", messages: 2_000_000, sources: 20, config: doubles}
	events := load{module: "ev44", messages: 4000, size: 12_400, partitions: 4}
	images := frames // events are too noisy for a producer to compress
	images.messages = 200
	vary := func(l load, name string, change func(*load)) load {
		l.name = name
		change(&l)
		return l
	}
	histogram := func(dtype string) map[string]any {
		return map[string]any{"data_type": dtype, "shape": []any{map[string]any{"size": 10_000, "dataset_name": "x"}}}
	}
	loads := []load{
		vary(events, "ev42", func(l *load) { l.module = "ev42" }),
		vary(logs, "f142", func(l *load) { l.module = "f142" }),
		vary(logs, "f144, auto", func(l *load) { l.config = nil }),
		{name: "al00", module: "al00", messages: 1_000_000, sources: 20},
		{name: "ep01", module: "ep01", messages: 2_000_000, sources: 20},
		{name: "tdct", module: "tdct", messages: 1_000_000, size: 14},
		{name: "se00", module: "se00", messages: 30_000, size: 1000},
		{name: "senv", module: "senv", messages: 30_000, size: 1000},
		{name: "ADAr, 128²", module: "ADAr", messages: 10_000, size: 128},
		{name: "da00", module: "da00", messages: 10_000, size: 10_000},
		{name: "hs00", module: "hs00", messages: 10_000, size: 10_000, config: histogram("uint32")},
		{name: "hs01", module: "hs01", messages: 10_000, size: 10_000, config: histogram("int32")},
		{name: "arrow", module: "arrow", messages: 30_000, size: 1000, config: map[string]any{"time_column": "t"}},
		vary(logs, "f144, one source of 1,000", func(l *load) { l.sources, l.unrequestedSources = 1, 999 }),
		vary(logs, "f144, batches of 512 bytes", func(l *load) { l.messages, l.batchBytes = 400_000, 512 }),
		vary(logs, "f144, 500 and 5,000 streams", func(l *load) { l.messages, l.sources = 500_000, 5000 }),
		vary(logs, "f144, 5,000 and 50,000 streams", func(l *load) { l.messages, l.sources = 5_000_000, 50_000 }),
		vary(logs, "f144, last value behind them all", func(l *load) { l.sources, l.unrequestedSources, l.isBeforeWindow = 1, 100, true }),
		vary(logs, "f144, out of order", func(l *load) { l.shuffled = 10_000 }),
		vary(events, "ev44, out of order", func(l *load) { l.shuffled = 100 }),
		vary(images, "ad00, lz4 batches", func(l *load) { l.codec = kgo.Lz4Compression() }),
		vary(images, "ad00, snappy batches", func(l *load) { l.codec = kgo.SnappyCompression() }),
		vary(images, "ad00, zstd batches", func(l *load) { l.codec = kgo.ZstdCompression() }),
		vary(images, "ad00, gzip batches", func(l *load) { l.codec = kgo.GzipCompression() }),
	}
	if _, err := os.Stat(*instrument); err == nil {
		loads = append(loads, load{name: "a whole instrument", file: *instrument, messages: 100_000, size: 3000, partitions: 2})
	}
	return loads
}

func (b *bench) benchmarkSchemas() error {
	b.beginSection("schemas", "Load", "Messages", "A tenth of it", "Limit", "nxwriter", "Time over the limit's", "Time over the tenth's")
	for _, largeLoad := range listSchemaLoads() {
		smallLoad := largeLoad
		if smallLoad.messages /= 10; smallLoad.sources >= 1000 {
			smallLoad.sources /= 10
		}
		var tenth []cost
		err := b.withBacklog(smallLoad, func(q *backlog) (err error) {
			tenth, err = measureMedians(b.withService(*writerPath, drainBacklog(q)))
			return err
		})
		if err != nil {
			return err
		}
		err = b.withBacklog(largeLoad, func(q *backlog) error {
			costs, err := measureMedians(b.measureLimit(q), b.withService(*writerPath, drainBacklog(q)))
			if err == nil {
				limit, ownCost := costs[0], costs[1]
				b.printRow(q.name, fmt.Sprintf("%d, %s", q.messages, formatMegabytes(q.bytes)), fmt.Sprintf("%s, %d MiB", formatSeconds(tenth[0].Seconds), tenth[0].Peak>>20),
					formatSeconds(limit.Seconds), ownCost.String(), formatRatio(ownCost.Seconds, limit.Seconds), formatRatio(ownCost.Seconds, tenth[0].Seconds))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
