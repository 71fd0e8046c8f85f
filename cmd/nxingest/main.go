// Command nxingest reads JSON lines from a device's TCP port and publishes them
// as Arrow to Kafka or Pulsar.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"nxwriter/internal/config"
	"nxwriter/internal/config/version"
	"nxwriter/internal/ingest"
	"nxwriter/internal/monitor"
	"nxwriter/internal/monitor/logging"
)

func main() {
	abortCtx, abort := context.WithCancelCause(context.Background())
	command := newCommand(abortCtx, abort)
	command.SetArgs(config.Args(os.Args[1:]))
	if err := command.ExecuteContext(watchSignals(abort)); err != nil {
		fmt.Fprintln(os.Stderr, "nxingest:", logging.Printable(err.Error()))
		os.Exit(1)
	}
}

// watchSignals ends the context at the first signal and calls abort at the
// second. A third kills the process.
func watchSignals(abort func(error)) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		signal.Stop(signals)
		abort(errors.New("aborted by a second signal"))
	}()
	return ctx
}

func newCommand(abortCtx context.Context, abort func(error)) *cobra.Command {
	command := &cobra.Command{
		Use:   "nxingest --connect HOST:PORT (--brokers HOST:PORT | --pulsar URL) --topic TOPIC --source NAME",
		Short: "Publish a device's JSON lines as Arrow to Kafka or Pulsar",
		Long: "nxingest reads JSON lines from a device's TCP port and publishes them as Arrow record batches.\n" +
			"Every flag can also be set as NXINGEST_FLAG_NAME or in the config file.",
		Args: cobra.NoArgs, Version: version.String(),
		SilenceUsage: true, SilenceErrors: true, DisableFlagsInUseLine: true,
	}
	f := defineFlags(command.Flags())
	f.options.Abort, f.pulsar.OnAuthenticationError = abortCtx, abort
	command.RunE = func(command *cobra.Command, _ []string) error { return runIngest(command, f) }
	return command
}

func runIngest(command *cobra.Command, f *flags) error {
	warnings, err := config.Apply(command, "NXINGEST")
	if err != nil {
		return err
	}
	log := logging.New(*f.logLevel)
	for _, warning := range warnings {
		log.Warn().Msg(warning)
	}
	options, err := f.resolveOptions(log)
	if err != nil {
		return err
	}
	broker, closeBroker, err := f.openBroker(log)
	if err != nil {
		return err
	}
	defer closeBroker()

	// Metrics are served while the last messages drain, too.
	metricsCtx, stopMetrics := context.WithCancel(context.Background())
	defer stopMetrics()
	if f.httpAddress != "" {
		registry := prometheus.NewRegistry()
		options.Metrics = registry
		if _, err := monitor.ServeMetrics(metricsCtx, f.httpAddress, registry, command.Context().Err, log); err != nil {
			return err
		}
	}
	defer context.AfterFunc(command.Context(), func() {
		log.Info().Msg("stopping once the broker has acknowledged all that was read; signal again to abort")
	})()

	totals, err := ingest.Run(command.Context(), options, broker)
	log.Info().Int64("bytes", totals.ReadBytes).Int64("rows", totals.AcknowledgedRows).Int64("messages", totals.AcknowledgedMessages).
		Int64("refused", totals.RefusedLines).Msg("finished")
	return err
}
