package main

import (
	"context"
	"errors"
	"io"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"nxwriter/commandlistener"
	"nxwriter/internal/cli/display"
	"nxwriter/internal/config"
	"nxwriter/internal/config/version"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/kafka/embedded"
	"nxwriter/internal/monitor"
)

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service: take commands from Kafka and write files",
		Long: `Run the service: take commands from Kafka and write files.

SIGTERM and SIGINT suspend the running jobs, which the next writer on the same
output directory resumes. SIGHUP exits once the jobs have finished.`,
		Example: `  nxwriter serve --brokers kafka:9092 --command-status-topic writer --hdf-output-prefix /data
  nxwriter serve -c /etc/nxwriter/nxwriter.ini
  nxwriter serve    # on an embedded broker, to try things out`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions, Version: version.String(),
	}
	options := config.ServeFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, warnings, err := options.Resolve()
		if err := a.checkSettings(warnings, err); err != nil {
			return err
		}
		if s.Embedded && a.implicitServe {
			return newUsageError(errors.New("--brokers is required; nxwriter --help lists the commands"))
		}
		if s.Embedded {
			broker, err := embedded.Start(s.CommandTopic, s.StatusTopic)
			if err != nil {
				return err
			}
			defer broker.Close()
			s.UseBroker(broker.Addr)
			_ = a.printResult(map[string]string{"brokers": broker.Addr, "command_topic": s.CommandTopic}, func(w io.Writer) { // a service needs no stdout
				display.Line(w, "Embedded broker, in memory only: --brokers %s --command-status-topic %s", broker.Addr, s.CommandTopic)
			})
		}
		return a.serve(cmd.Context(), s)
	}
	return cmd
}

func (a *app) serve(ctx context.Context, s config.Serve) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.ApplyUmask()
	listener, err := commandlistener.New(s, a.log)
	if err != nil {
		return err
	}
	if _, err := monitor.Start(ctx, s, listener, hdf5.Handles, a.log); err != nil {
		return err
	}
	hangupCtx, stop := signal.NotifyContext(context.Background(), syscall.SIGHUP)
	defer stop()
	defer context.AfterFunc(hangupCtx, listener.Retire)()
	return listener.Run(ctx)
}
