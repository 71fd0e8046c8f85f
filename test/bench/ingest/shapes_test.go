package main

import (
	"context"
	"slices"
	"testing"
	"time"

	"nxwriter/internal/ingest"
	"nxwriter/internal/ingest/table"
)

func reportCPUTime(b *testing.B, startCPU time.Duration, in input) {
	b.ReportMetric(float64(getCPUTime()-startCPU)/float64(b.N*len(in.data)), "CPU-s/GB")
}

// BenchmarkParse is the parser alone on one core, for profiling.
func BenchmarkParse(b *testing.B) {
	for _, s := range slices.Concat(shapes, floatVariations[1:]) {
		b.Run(s.name, func(b *testing.B) {
			schema, err := table.ParseSchema([]byte(s.schemaFile))
			if err != nil {
				b.Fatal(err)
			}
			in, parser := s.generateInput(1<<20), table.NewParser(schema, table.Options{})
			defer reportCPUTime(b, getCPUTime(), in)
			for b.Loop() {
				parser.Reset()
				for rest := in.data; len(rest) > 0; {
					length, newSchema, err := parser.AddLine(rest)
					if err != nil {
						b.Fatal(err)
					}
					if newSchema != nil {
						parser, length = table.NewParser(newSchema, table.Options{}), 0
					}
					rest = rest[length:]
				}
			}
		})
	}
}

// BenchmarkPipeline is the path from socket to messages, with the device and without a broker.
func BenchmarkPipeline(b *testing.B) {
	for _, s := range shapes {
		b.Run(s.name, func(b *testing.B) {
			in := s.generateInput(8 << 20)
			defer reportCPUTime(b, getCPUTime(), in)
			if _, err := measureIngest(context.Background(), localBroker(func(ingest.Message) {}), "discarded", in, b.N); err != nil {
				b.Fatal(err)
			}
		})
	}
}
