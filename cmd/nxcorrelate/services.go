package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"nxwriter/internal/config"
	"nxwriter/internal/correlate/live"
	"nxwriter/internal/correlate/worker"
)

func newLiveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "live --brokers HOST:PORT --topic TOPIC",
		Short:   "Correlate scalar logs over a sliding window, and publish the results as da00",
		Example: "  nxcorrelate live --brokers localhost:9092 --topic sample_env --window 60s --every 1s --print",
	}
	var o live.Options
	fs := cmd.Flags()
	brokers, selection := config.KafkaFlags(fs), addSelectionFlags(fs)
	fs.StringSliceVar(&o.Topics, "topic", nil, "`topics` to read; with several, a log is called TOPIC/SOURCE")
	fs.StringToStringVar(&o.TimeColumns, "time-column", nil, "`SOURCE=COLUMN` takes the times of an Arrow source from that column, not from the arrival time")
	config.DurationVar(fs, &o.Window, "window", time.Minute, "length of the window; each sample in it takes about 200 bytes")
	config.DurationVar(fs, &o.Every, "every", time.Second, "time between results")
	config.DurationVar(fs, &o.AllowedLateness, "leeway", 2*time.Second, "how late a sample may reach Kafka and count; results come this much later")
	fs.StringSliceVar(&o.Matrix, "matrix", nil, "`logs` whose whole matrix is published too")
	fs.StringVar(&o.OutputTopic, "output-topic", "nxcorrelate", "`topic` for the results")
	fs.StringVar(&o.Name, "name", "correlation", "the results' sources are `NAME`_significant, NAME_pairs and NAME_matrix")
	fs.IntVar(&o.NameBytes, "name-bytes", 128, "bytes reserved for each log's name in the results")
	fs.StringVar(&o.Worker, "worker", "", "compute the plain correlations on the worker at this `host:port`, not in this process")
	printTables := fs.Bool("print", false, "also print the significant pairs")

	return configureService(cmd, func(ctx context.Context, log zerolog.Logger) (err error) {
		var warnings []string
		if o.Kafka, warnings, err = brokers.Resolve(); err != nil {
			return err
		}
		logWarnings(log, warnings)
		if o.Worker, err = config.ListenAddress(o.Worker); err != nil {
			return fmt.Errorf("--worker: %w", err)
		}
		if *printTables {
			o.Print = cmd.OutOrStdout()
		}
		o.Top, o.MinSamples, o.With, o.Match, o.Log = selection.top, selection.minSamples, selection.with, &selection.match, log
		return live.Run(ctx, o)
	})
}

func newWorkerCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "worker", Short: "Compute correlations for clients over TCP"}
	listen := cmd.Flags().String("listen", "127.0.0.1:9470", "`address` to listen on, loopback if it is only a port; there is no authentication")
	maxComputations := cmd.Flags().Int("max-computations", 4, "maximum number of concurrent computations; one of 10,000 streams takes about 0.8 GB")

	return configureService(cmd, func(ctx context.Context, log zerolog.Logger) error {
		address, err := config.ListenAddress(*listen)
		switch {
		case err != nil:
			return fmt.Errorf("--listen: %w", err)
		case address == "":
			return errors.New("--listen is empty: expected a port, or host:port")
		case *maxComputations < 1:
			return fmt.Errorf("--max-computations is %d: expected at least 1", *maxComputations)
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		log.Info().Stringer("address", listener.Addr()).Msg("listening")
		(&worker.Server{MaxComputations: *maxComputations, HandshakeTimeout: worker.DefaultHandshakeTimeout, Log: log}).Serve(ctx, listener)
		return nil
	})
}
