// Command ingest measures nxingest from socket to acknowledging broker, beside
// pyarrow.json and DuckDB parsing the same lines, and prints Markdown tables.
// It needs KAFKA_BROKERS.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"nxwriter/internal/ingest"
	"nxwriter/internal/kafka"
)

// The goals: throughput as a multiple of pyarrow.json's, and the CPU time of
// an unusual input as a multiple of the usual one's.
const (
	minRatioWithBroker    = 3.0
	minRatioWithoutBroker = 5.0
	maxUnusualCostRatio   = 3.0
)

var (
	pythonPath  = flag.String("python", ".cache/venv/bin/python", "a Python with pyarrow and duckdb")
	megabytes   = flag.Int("megabytes", 64, "size of the generated lines")
	repeatCount = flag.Int("repeats", 8, "times that the device sends them in one run")
	runCount    = flag.Int("runs", 5, "measured runs, after one warm-up run")
)

func main() {
	flag.Parse()
	if err := runBenchmark(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runBenchmark(ctx context.Context) error {
	if min(*megabytes, *repeatCount, *runCount) < 1 {
		return errors.New("-megabytes, -repeats and -runs must be at least 1")
	}
	cluster, _, err := kafka.NewConfig(strings.Split(os.Getenv("KAFKA_BROKERS"), ","), nil)
	if err != nil {
		return fmt.Errorf("KAFKA_BROKERS: %w", err)
	}
	var results []shapeResult
	for _, s := range shapes {
		result, err := measureShape(ctx, cluster, s.generateInput(*megabytes*1e6))
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		results = append(results, result)
	}
	fmt.Printf("%d MB a run on %d cores, median of %d runs; pyarrow %s and DuckDB %s, best run. Rates are MB/s of JSON. Bold figures miss their goal.\n",
		*megabytes**repeatCount, runtime.NumCPU(), *runCount, results[0].pyarrow.Version, results[0].duckDB.Version)
	printThroughput(results)
	printCosts(results)
	return printUnusualCosts(ctx)
}

type shapeResult struct {
	name                      string
	bytesPerLine              int
	pyarrow, duckDB           referenceResult
	withBroker, withoutBroker runResult
	readyMade                 runResult
	latencies                 []time.Duration // sorted
}

func measureShape(ctx context.Context, cluster kafka.Config, in input) (r shapeResult, err error) {
	r.name, r.bytesPerLine = in.name, len(in.data)/in.lineCount
	if r.pyarrow, r.duckDB, err = measureReferences(ctx, in); err != nil {
		return r, err
	}
	if r.withoutBroker, err = measureWithoutBroker(ctx, in); err != nil {
		return r, err
	}
	r.withBroker, err = measureMedian(func() (runResult, error) {
		return withTopic(ctx, cluster, func(topic string) (runResult, error) {
			return measureIngest(ctx, ingest.Kafka{Config: cluster}, topic, in, *repeatCount)
		})
	})
	if err != nil {
		return r, err
	}
	if r.readyMade, err = measureReadyMade(ctx, cluster, in); err != nil {
		return r, err
	}
	r.latencies, err = measureLatencies(ctx, cluster, in)
	return r, err
}

func formatRatio(ratio float64, meetsGoal bool) string {
	if meetsGoal {
		return fmt.Sprintf("%.1f", ratio)
	}
	return fmt.Sprintf("**%.1f**", ratio)
}

func printThroughput(results []shapeResult) {
	fmt.Printf("\n| Lines | `pyarrow.json` | DuckDB | No broker | Ratio (goal %.0f) | Through Kafka | Ratio (goal %.0f) | Ready-made messages | Ratio |\n",
		minRatioWithoutBroker, minRatioWithBroker)
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
	for _, r := range results {
		formatRun := func(run runResult, minRatio float64) string {
			ratio := run.megabytesPerSecond() / r.pyarrow.MegabytesPerSecond
			return fmt.Sprintf("%.0f | %s", run.megabytesPerSecond(), formatRatio(ratio, ratio >= minRatio))
		}
		fmt.Printf("| %s, %d bytes | %.0f | %.0f | %s | %s | %s |\n", r.name, r.bytesPerLine, r.pyarrow.MegabytesPerSecond, r.duckDB.MegabytesPerSecond,
			formatRun(r.withoutBroker, minRatioWithoutBroker), formatRun(r.withBroker, minRatioWithBroker), formatRun(r.readyMade, 0))
	}
}

func printCosts(results []shapeResult) {
	fmt.Println("\nCPU seconds per GB of JSON. nxingest's include the simulated device and exclude the broker.")
	fmt.Println("\n| Lines | `pyarrow.json` | DuckDB | No broker | Through Kafka | Ready-made messages | Arrow bytes per JSON byte | One line to a consumer: median, 99th percentile |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|")
	for _, r := range results {
		getPercentileMs := func(percent int) float64 { return r.latencies[len(r.latencies)*percent/100].Seconds() * 1e3 }
		fmt.Printf("| %s | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f | %.1f ms, %.1f ms |\n", r.name, r.pyarrow.CPUSecondsPerGB, r.duckDB.CPUSecondsPerGB,
			r.withoutBroker.cpuSecondsPerGB(), r.withBroker.cpuSecondsPerGB(), r.readyMade.cpuSecondsPerGB(),
			float64(r.readyMade.arrowBytes)/float64(r.readyMade.jsonBytes), getPercentileMs(50), getPercentileMs(99))
	}
}

func printUnusualCosts(ctx context.Context) error {
	fmt.Printf("\n| Floats, with no broker | CPU seconds per GB | Ratio to the usual (goal: at most %.0f) |\n|---|--:|--:|\n", maxUnusualCostRatio)
	var usualCost float64
	for i, s := range floatVariations {
		result, err := measureWithoutBroker(ctx, s.generateInput(*megabytes*1e6/4))
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		if i == 0 {
			usualCost = result.cpuSecondsPerGB()
		}
		ratio := result.cpuSecondsPerGB() / usualCost
		fmt.Printf("| %s | %.2f | %s |\n", s.name, result.cpuSecondsPerGB(), formatRatio(ratio, ratio <= maxUnusualCostRatio))
	}
	return nil
}
