// Nxcorrelate finds the logs that move together, in a NeXus file or live from Kafka.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nxwriter/internal/config"
	"nxwriter/internal/config/version"
	"nxwriter/internal/monitor/logging"
)

func main() {
	root := newRootCommand()
	root.SetArgs(config.Args(os.Args[1:]))
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "nxcorrelate:", logging.Printable(err.Error()))
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "nxcorrelate",
		Short: "Find the logs that move together",
		Long: `Nxcorrelate finds the logs that move together, and ranks them by
significance. It extends the Hayashi-Yoshida estimator, for logs that are sampled
at unrelated times, to noisy readings and to lags.`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newFileCommand(), newLiveCommand(), newWorkerCommand())
	return root
}

// configureService makes cmd a service: it also reads settings from the
// environment and a file, has a logger, and runs until SIGINT or SIGTERM.
func configureService(cmd *cobra.Command, run func(context.Context, zerolog.Logger) error) *cobra.Command {
	config.ConfigFlag(cmd.Flags())
	level := config.LogFlags(cmd.Flags())
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		warnings, err := config.Apply(cmd, "NXCORRELATE")
		if err != nil {
			return err
		}
		log := logging.New(*level)
		logWarnings(log, warnings)
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return run(ctx, log)
	}
	return cmd
}

func logWarnings(log zerolog.Logger, warnings []string) {
	for _, warning := range warnings {
		log.Warn().Msg(warning)
	}
}

// selectionFlags holds the flags that select the pairs to rank.
type selectionFlags struct {
	top, minSamples int
	with            string
	match           regexp.Regexp
}

func addSelectionFlags(fs *pflag.FlagSet) *selectionFlags {
	c := new(selectionFlags)
	fs.IntVar(&c.top, "top", 10, "maximum number of pairs to report")
	fs.IntVar(&c.minSamples, "min-samples", 2, "rank only logs with at least this many samples")
	fs.StringVar(&c.with, "with", "", "rank only the pairs that include this `log`")
	fs.TextVar(&c.match, "match", regexp.MustCompile(""), "read only the logs whose names match this `regexp`")
	return c
}
