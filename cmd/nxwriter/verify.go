package main

import (
	"io"

	"github.com/spf13/cobra"

	"nxwriter/internal/cli/display"
	"nxwriter/internal/cli/verify"
	"nxwriter/internal/config"
)

func (a *app) verifyCommand() *cobra.Command {
	cmd := withFileArgument(&cobra.Command{
		Use:   "verify FILE",
		Short: "Reread a file and its data files, and name what is damaged or missing",
		Long: `Reread a file and its data files, and compare them with the checksums in the report.
Given brokers, also compare the samples with those that Kafka still holds.
The exit code is 4 if the file is damaged or incomplete.`,
		Example: `  nxwriter verify run-17.nxs
  nxwriter verify run-17.nxs --brokers kafka:9092`,
	}, nexusExtensions...)
	progress := display.NewProgress(a.errOut)
	options := verify.Options{ReportProgress: progress.ShowFraction}
	resolvePath, brokers := defineOutputPrefixFlag(cmd), config.KafkaFlags(cmd.Flags())
	config.TimeoutFlag(cmd.Flags(), &options.Timeout, "how long to wait for each response of the brokers")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("brokers") {
			cluster, warnings, err := brokers.Resolve()
			if err := a.checkSettings(warnings, err); err != nil {
				return err
			}
			options.Kafka = &cluster
		}
		result, err := verify.Run(cmd.Context(), resolvePath(args[0]), options)
		if progress.Clear(); err != nil && len(result.Problems) == 0 {
			return err
		} else if err != nil { // the damage that has been found matters more
			result.Unchecked = append(result.Unchecked, "the rest: "+err.Error())
		}
		if err := a.printResult(result, func(w io.Writer) { display.Verification(w, result) }); err != nil || result.OK {
			return err
		}
		return exitError{code: exitIncomplete}
	}
	return cmd
}
