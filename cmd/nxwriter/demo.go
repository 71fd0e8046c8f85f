package main

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"nxwriter/internal/cli/demo"
	"nxwriter/internal/cli/display"
	"nxwriter/internal/cli/inspect"
	"nxwriter/internal/config"
	"nxwriter/internal/protocol/report"
)

// demoRun prints the progress of a demo.
type demoRun struct {
	*app
	*display.Progress
	duration time.Duration
	stay     bool
}

func (a *app) demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Record a simulated instrument, with nothing to set up",
		Long: `Start a broker, a simulated instrument and the service, all on loopback, record a
short run through real start and stop commands, and show the file.`,
		Example: `  nxwriter demo
  nxwriter demo --stay    # then, in another terminal: nxwriter status -c demo-output/demo.ini`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	d := &demoRun{app: a, Progress: display.NewProgress(a.errOut)}
	outputDirectory := cmd.Flags().StringP("output", "o", "demo-output", "`directory` to write into")
	config.DurationVar(cmd.Flags(), &d.duration, "duration", 7*time.Second, "length of the run")
	cmd.Flags().BoolVar(&d.stay, "stay", false, "keep everything running afterwards, until Ctrl-C, to try the other commands on")
	pageAddress := cmd.Flags().String("http", "0", "`[host:]port` of the status page; 0 picks a free port")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cancelOnHangUp(cmd.Context())
		facility, err := demo.Open(ctx, *outputDirectory, *pageAddress, a.quietLog())
		if err != nil {
			return err
		}
		err = d.run(ctx, facility)
		return cmp.Or(facility.Close(), err)
	}
	return cmd
}

func (d *demoRun) run(ctx context.Context, facility *demo.Facility) error {
	err := d.printResult(facility, func(w io.Writer) {
		display.Line(w, "A simulated instrument is sending to a broker at %s.", facility.Brokers)
		display.Line(w, "Status page: %s", cmp.Or(facility.Page, "off"))
	})
	if err != nil {
		return err
	}
	finalReport, err := facility.Record(ctx, d.duration, d)
	if d.Clear(); err != nil {
		return err
	}
	if !finalReport.OK {
		return d.printFinished(finalReport)
	}
	file, err := inspect.Read(finalReport.Path)
	if err != nil {
		return err
	}
	err = d.printResult(finalReport, func(w io.Writer) {
		display.Tree(w, file, false)
		display.Finished(w, finalReport)
	})
	if err != nil || !d.stay {
		return err
	}
	display.Line(d.errOut, `
Still running, until Ctrl-C. In another terminal, in this directory, try:
  export NXWRITER_CONFIG_FILE=%q
  nxwriter discover
  nxwriter start %q -o first.nxs
  nxwriter status --watch
  nxwriter switch -o second.nxs
  nxwriter stop --wait`, facility.ConfigFile, facility.StructureFile)
	facility.Stay(ctx)
	return nil
}

// Answered is part of demo.Observer.
func (d *demoRun) Answered(answer report.Answer, fileName string) {
	d.Clear()
	_ = d.printResult(answer, func(w io.Writer) { display.Answer(w, answer, fileName) }) // printing the file reports a broken stdout
}
