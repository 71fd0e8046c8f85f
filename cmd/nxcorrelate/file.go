package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/render"
	"nxwriter/internal/correlate/runfile"
	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/monitor/logging"
)

// maxPlottedPairs is the number of findings that --png plots above the heat map.
const maxPlottedPairs = 3

type fileOptions struct {
	*selectionFlags
	pngPath   string
	printJSON bool
}

func newFileCommand() *cobra.Command {
	var o fileOptions
	cmd := &cobra.Command{
		Use:     "file RUN.nxs",
		Short:   "Find the significant relations among the scalar NXlogs of a file",
		Example: "  nxcorrelate file run.nxs --with monitor_1 --png monitor.png",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.correlateFile(cmd.Context(), args[0], cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	o.selectionFlags = addSelectionFlags(cmd.Flags())
	cmd.Flags().StringVar(&o.pngPath, "png", "", "plot the most significant pairs and a heat map in this `file`")
	cmd.Flags().BoolVar(&o.printJSON, "json", false, "print the significant pairs and the plain matrix as JSON instead of the table")
	return cmd
}

func (o fileOptions) correlateFile(ctx context.Context, path string, stdout, stderr io.Writer) error {
	if o.top < 1 || o.top > kernel.MaxTop {
		return fmt.Errorf("--top is %d: expected 1 to %d", o.top, kernel.MaxTop)
	}
	if isSameFile(path, o.pngPath) {
		return errors.New("--png names the NeXus file itself")
	}
	run, err := runfile.Read(path, &o.match)
	if err != nil {
		return err
	}
	for _, warning := range run.Warnings {
		fmt.Fprintln(stderr, "note:", logging.Printable(warning))
	}
	query := significance.Query{Top: o.top, MinSamples: o.minSamples, With: kernel.AllStreams}
	if o.with != "" {
		if query.With, err = run.FindLog(o.with); err != nil {
			return fmt.Errorf("--with: %w", err)
		}
	}
	findings, err := significance.Search(ctx, run.Series, query, runtime.GOMAXPROCS(0))
	if err != nil {
		return err
	}
	if o.printJSON || o.pngPath != "" {
		jsonMatrix, imageMatrix, err := computeMatrices(run, query, findings)
		if err != nil {
			return err
		}
		if o.pngPath != "" {
			if err := writeFigure(o.pngPath, filepath.Base(path), run, findings, imageMatrix); err != nil {
				return fmt.Errorf("--png: %w", err)
			}
		}
		if o.printJSON {
			return render.WriteJSON(stdout, jsonMatrix, findings, run.Names)
		}
	}
	return render.WriteTable(stdout, findings, run.Names)
}

// computeMatrices returns the plain matrices for --json and --png. Where they cannot
// hold all logs, the logs of the findings precede those of the largest plain correlations.
func computeMatrices(run *runfile.Run, query significance.Query, findings []significance.Finding) (jsonMatrix, imageMatrix render.Matrix, _ error) {
	const pairsPerHeatMap = render.MaxHeatMapLogs * render.MaxHeatMapLogs / 2
	k, plainPairs, err := run.ComputePlainCorrelations(kernel.Request{Top: max(query.Top, pairsPerHeatMap), MinSamples: query.MinSamples, With: query.With})
	if err != nil {
		return jsonMatrix, imageMatrix, err
	}
	var pairs []kernel.Pair
	for _, finding := range findings {
		pairs = append(pairs, finding.Pair)
	}
	pairs = append(pairs, plainPairs...)

	fullMatrix := render.Matrix{Names: run.Names, At: k.Correlation}
	switch {
	case query.With != kernel.AllStreams:
		logs := appendLogsOfPairs([]int{query.With}, pairs, 1+query.Top)
		return fullMatrix.SelectLogs(logs), fullMatrix.SelectLogs(logs[:min(len(logs), render.MaxHeatMapLogs)]), nil
	case len(run.Names) > render.MaxHeatMapLogs:
		return fullMatrix, fullMatrix.SelectLogs(slices.Sorted(slices.Values(appendLogsOfPairs(nil, pairs, render.MaxHeatMapLogs)))), nil
	default:
		return fullMatrix, fullMatrix, nil
	}
}

// appendLogsOfPairs appends each log of the pairs once, in order, until there are maxCount logs.
func appendLogsOfPairs(logs []int, pairs []kernel.Pair, maxCount int) []int {
	for _, pair := range pairs {
		for _, log := range []int{pair.First, pair.Second} {
			if len(logs) < maxCount && !slices.Contains(logs, log) {
				logs = append(logs, log)
			}
		}
	}
	return logs
}

func isSameFile(firstPath, secondPath string) bool {
	first, _ := os.Stat(firstPath)
	second, _ := os.Stat(secondPath)
	return os.SameFile(first, second)
}

func writeFigure(path, runName string, run *runfile.Run, findings []significance.Finding, m render.Matrix) error {
	var plots []render.PairPlot
	for _, f := range findings[:min(len(findings), maxPlottedPairs)] {
		plots = append(plots, render.PairPlot{
			Finding: f, Names: [2]string{run.Names[f.First], run.Names[f.Second]}, Traces: significance.ComputeTraces(run.Series, f),
		})
	}
	title := runName + ": plain correlation of the scalar logs"
	if len(m.Names) < len(run.Names) {
		title += fmt.Sprintf(" in the strongest pairs (%d of %d)", len(m.Names), len(run.Names))
	}
	figure, err := render.DrawFigure(plots, m, title)
	if err != nil {
		return err
	}
	var pngBuffer bytes.Buffer
	if err := png.Encode(&pngBuffer, figure); err != nil {
		return err
	}
	return os.WriteFile(path, pngBuffer.Bytes(), 0o666)
}
