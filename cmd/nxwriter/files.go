package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"nxwriter/internal/cli/check"
	"nxwriter/internal/cli/display"
	"nxwriter/internal/cli/inspect"
	"nxwriter/internal/cli/offline"
	"nxwriter/internal/config"
	"nxwriter/internal/job/recovery"
	"nxwriter/internal/protocol/client"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

var errNoOutput = newUsageError(errors.New("-o is required: the file to write"))

func (a *app) writeCommand() *cobra.Command {
	cmd := withFileArgument(&cobra.Command{
		Use:   "write STRUCTURE.json --from TIME -o FILE",
		Short: "Write a time window directly from Kafka, with no service",
		Long: "Write a time window directly from Kafka, as the service would.\n" +
			"Ctrl-C closes the file with the data written so far, and marks it as incomplete.\n\n" + timesHelp,
		Example: `  nxwriter write loki.json --brokers kafka:9092 --from -10m -o last.nxs
  nxwriter write loki.json -c site.ini --from 2027-03-01T14:00Z --to 2027-03-01T15:00Z -o again.nxs`,
	}, "json")
	start, times := command.Command{Kind: command.Start, JobID: client.NewID()}, windowFlags{fromFlag: "--from", toFlag: "--to"}
	cmd.Flags().StringVar(&times.from, "from", "", "`time` at which the file begins (required)")
	cmd.Flags().StringVar(&times.to, "to", "now", "`time` at which the file ends")
	cmd.Flags().StringVarP(&start.FileName, "output", "o", "", "`file` to write, which must not exist (required)")
	instrumentFlag(cmd, &start.Instrument)
	options := config.JobFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case start.FileName == "":
			return errNoOutput
		case times.from == "" || times.to == "":
			return newUsageError(errors.New("--from and --to are required, as in --from -10m --to now"))
		}
		s, warnings, err := options.Resolve()
		if err := errors.Join(times.parseInto(&start), a.checkSettings(warnings, err)); err != nil {
			return err
		}
		r, err := a.readStructure(args[0])
		if err != nil {
			return err
		}
		start.Structure = r.Document
		s.ApplyUmask()
		progress := display.NewProgress(a.errOut)
		finalReport, err := offline.Write(cancelOnHangUp(cmd.Context()), start, s, a.quietLog(), func(job report.Job) { progress.Show(job, time.Now()) })
		if progress.Clear(); err != nil {
			return err
		}
		return a.printFinished(finalReport)
	}
	return cmd
}

func (a *app) templateCommand() *cobra.Command {
	cmd := withFileArgument(&cobra.Command{
		Use:   "template STRUCTURE.json -o FILE",
		Short: "Write the static part of a structure, for later files to begin from",
		Long: `Write the groups, datasets and attributes of a structure, without its streams,
links and run times. A start that names an instrument begins from a copy of
NAME/NAME.hdf under the writer's --hdf-template-prefix.`,
		Example: "  nxwriter template loki-static.json -o templates/loki/loki.hdf",
	}, "json")
	output := cmd.Flags().StringP("output", "o", "", "`file` to write, which must not exist (required)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *output == "" {
			return errNoOutput
		}
		r, err := a.readStructure(args[0])
		if err != nil {
			return err
		}
		if err := offline.Template(r.Structure, *output); err != nil {
			return err
		}
		warnings := append([]string{}, r.FormatFindings(check.Warning)...)
		return a.printResult(map[string]any{"ok": true, "path": *output, "warnings": warnings}, func(w io.Writer) {
			for _, warning := range warnings {
				display.Line(w, "%s", warning)
			}
			display.Line(w, "%s: template written", *output)
		})
	}
	return cmd
}

// defineOutputPrefixFlag returns a function that finds a file by the name that a job's commands and status
// give it. A path that exists as it is typed takes precedence.
func defineOutputPrefixFlag(cmd *cobra.Command) func(name string) string {
	prefix := cmd.Flags().String("hdf-output-prefix", "", "`directory` in which to look for a file that is not at its path")
	finishedDirectory := cmd.Flags().String("finished-directory", "", "`directory` in which to look after that")
	return func(name string) string {
		path := name
		for _, directory := range []string{*prefix, *finishedDirectory} {
			if _, err := os.Lstat(path); directory != "" && errors.Is(err, fs.ErrNotExist) {
				path = filepath.Join(directory, name)
			}
		}
		return path
	}
}

func (a *app) inspectCommand() *cobra.Command {
	cmd := withFileArgument(&cobra.Command{
		Use:   "inspect FILE",
		Short: "Show a file's tree, and its report of written and omitted data",
		Long:  "Show a file's tree, and its report of written and omitted data.\nThe file may still be being written.",
		Example: `  nxwriter inspect run-17.nxs
  nxwriter inspect run-17.nxs --json | jq .report.warnings`,
	}, nexusExtensions...)
	all := cmd.Flags().BoolP("all", "a", false, "also show attributes, and every dataset of logs and events")
	resolvePath := defineOutputPrefixFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		file, err := inspect.Read(resolvePath(args[0]))
		if err != nil {
			return err
		}
		if err := a.printResult(file, func(w io.Writer) { display.File(w, file, *all) }); err != nil {
			return err
		}
		if file.UnreadableCount > 0 {
			return fmt.Errorf("%s: %d of its groups and datasets cannot be read", file.Path, file.UnreadableCount)
		}
		if file.Unfinished || file.SupersededBy != "" || len(file.MissingDataFiles) > 0 {
			return exitError{code: exitIncomplete}
		}
		return checkComplete(file.Report)
	}
	return cmd
}

func (a *app) recoverCommand() *cobra.Command {
	return withFileArgument(&cobra.Command{
		Use:   "recover FILE",
		Short: "Make a killed writer's file readable, without a broker",
		Long: `Make a killed writer's file readable, restored to its last consistent state.

A restarted service does this by itself and then finishes the job, and it still
can afterwards.`,
		Example: "  nxwriter recover /data/run-17.nxs",
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := recovery.RecoverFile(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return a.printResult(map[string]any{"ok": true, "path": args[0], "changed": result != recovery.WasClosed, "message": result},
				func(w io.Writer) { display.Line(w, "%s %s", args[0], result) })
		},
	}, nexusExtensions...)
}
