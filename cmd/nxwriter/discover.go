package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"nxwriter/internal/cli/check"
	"nxwriter/internal/cli/discover"
	"nxwriter/internal/cli/display"
	"nxwriter/internal/config"
	"nxwriter/internal/monitor/logging"
)

func addSampleFlags(cmd *cobra.Command) (*config.KafkaOptions, *discover.Limits) {
	brokers, limits := config.KafkaFlags(cmd.Flags()), new(discover.Limits)
	config.BytesVar(cmd.Flags(), &limits.Bytes, "sample", 16<<20, "how much of each topic's newest records to read; more finds slower sources")
	config.TimeoutFlag(cmd.Flags(), &limits.Time, "how long to wait for the brokers, and for each topic's sample")
	return brokers, limits
}

func (a *app) discoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "discover [TOPIC...]",
		Short: "List the sources on the brokers, or make a structure that writes them",
		Example: `  nxwriter discover --brokers kafka:9092
  nxwriter discover loki_motion loki_detector -c site.ini --structure > first.json`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asStructure := cmd.Flags().Bool("structure", false, "print a structure that writes every source found")
	brokers, limits := addSampleFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		cluster, warnings, err := brokers.Resolve()
		if err := a.checkSettings(warnings, err); err != nil {
			return err
		}
		topics, err := discover.SampleTopics(cmd.Context(), cluster, *limits, names...)
		if err != nil {
			return err
		}
		for _, t := range topics {
			if t.Error != "" && len(names) > 0 {
				return errors.New(t.Error)
			} else if t.Error != "" { // ACLs may deny access to some of a cluster's topics
				a.printWarning(t.Error)
			}
		}
		defer display.SampleNotes(a.errOut, topics)
		if !*asStructure {
			return a.printResult(map[string]any{"topics": topics}, func(w io.Writer) { display.Sources(w, topics, time.Now()) })
		}
		if !slices.ContainsFunc(topics, func(t discover.Topic) bool { return len(t.Sources) > 0 }) {
			return errors.New("no data messages were found, so there is nothing to make a structure of")
		}
		document, warnings := discover.Structure(topics)
		a.printWarning(warnings...)
		return a.printResult(document, func(w io.Writer) { fmt.Fprintf(w, "%s\n", logging.EscapeJSON(document)) })
	}
	return cmd
}

func (a *app) checkCommand() *cobra.Command {
	cmd := withFileArgument(&cobra.Command{
		Use:   "check STRUCTURE.json",
		Short: "List all problems in a structure",
		Long: `List all problems in a structure. Given brokers, also look for its
topics and sources there. Only errors make the exit code 1.`,
		Example: `  nxwriter check loki.json
  nxwriter check loki.json --brokers kafka:9092`,
	}, "json")
	brokers, limits := addSampleFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r, err := check.File(args[0])
		if err != nil {
			return err
		}
		var brokerErr error // the findings that need no broker are printed regardless
		if cmd.Flags().Changed("brokers") {
			cluster, warnings, err := brokers.Resolve()
			if err := a.checkSettings(warnings, err); err != nil {
				return err
			}
			brokerErr = r.CheckBrokers(cmd.Context(), cluster, *limits)
		}
		if err := errors.Join(brokerErr, a.printResult(r, func(w io.Writer) { display.Findings(w, r) })); err != nil || r.OK {
			return err
		}
		return exitError{code: exitFailed}
	}
	return cmd
}
