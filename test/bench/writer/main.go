// Command writer benchmarks the built binary from a start command to a synced file, beside the
// limit of the socket and the disk and any other writer that takes the same flags. It checks
// every file's contents. It needs Linux and KAFKA_BROKERS of one node, and prints Markdown.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kadm"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/kafka"
	"nxwriter/writer/codec"
)

var (
	writerPath   = pflag.String("writer", "bin/nxwriter", "the binary to measure")
	peerPath     = pflag.String("peer", os.Getenv("PEER"), "another writer with the same flags")
	only         = pflag.String("only", "", "run only the loads whose `section/name` matches this regular expression")
	runs         = pflag.Int("runs", 3, "runs of each load and writer, of which the median counts")
	outputParent = pflag.String("output-directory", ".cache", "where files are written; its file system must support direct I/O")
	pythonPath   = pflag.String("python", ".cache/venv/bin/python", "an interpreter that has h5py and hdf5plugin")
	instrument   = pflag.String("structure", "../shared/corpus/loki-2026.json.gz", "a gzipped structure for the mixed load, which is skipped without it")
	limitFile    = pflag.String("limit-file", "", "run as the limit: copy the topics that follow to this file")
	limitBytes   = pflag.Int64("limit-bytes", 0, "bytes to preallocate in --limit-file")
)

// bench is what the measurements share.
type bench struct {
	ctx        context.Context
	cluster    kafka.Config
	admin      *kadm.Client
	only       *regexp.Regexp
	heading    string // printed before the section's first row
	section    string
	touchBytes int64 // bytes that a run of the current load may need
}

func main() {
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	b := &bench{ctx: ctx}
	if b.cluster, _, err = kafka.NewConfig(strings.Split(os.Getenv("KAFKA_BROKERS"), ","), nil); err != nil {
		return fmt.Errorf("KAFKA_BROKERS: %w", err)
	}
	if *limitFile != "" {
		return runLimit(ctx, b.cluster, *limitFile, *limitBytes, pflag.Args())
	}
	if err := hdf5.RegisterDecoder(codec.DecodeFilter, codec.PluginFilterIDs...); err != nil { // to check compressed files
		return err
	}
	if b.only, err = regexp.Compile(*only); err != nil {
		return fmt.Errorf("--only: %w", err)
	}
	client, err := b.cluster.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	b.admin = kadm.NewClient(client)

	fmt.Printf("%d cores, %s, HDF5 %s, median of %d.\n", runtime.NumCPU(), runtime.Version(), hdf5.Version(), *runs)
	for _, section := range []func() error{b.benchmarkMainLoads, b.benchmarkCommands, b.benchmarkSchemas, b.benchmarkPaths, b.benchmarkCompression, b.benchmarkLatency, b.benchmarkShards} {
		if err := section(); err != nil {
			return fmt.Errorf("%s: %w", b.section, err)
		}
	}
	return nil
}

func (b *bench) beginSection(section string, columns ...string) {
	b.section = section
	b.heading = fmt.Sprintf("\n## %s\n\n| %s |\n|---|%s\n", section, strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)-1))
}

func (b *bench) isSelected(name string) bool { return b.only.MatchString(b.section + "/" + name) }

func (b *bench) printRow(cells ...string) {
	fmt.Printf("%s| %s |\n", b.heading, strings.Join(cells, " | "))
	b.heading = ""
}
