package main

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"nxwriter/internal/cli/check"
	"nxwriter/internal/cli/display"
	"nxwriter/internal/kafka"
	"nxwriter/internal/monitor/logging"
	"nxwriter/internal/protocol/client"
	"nxwriter/internal/protocol/report"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitNoAnswer    = 3
	exitIncomplete  = 4
	exitInterrupted = 130
)

const exitCodesHelp = `Exit codes: 0 done, 1 refused or failed, 2 wrong arguments or settings,
3 no answer from Kafka or a writer, 4 the file may lack data, 130 interrupted.`

// app holds the output streams and global flags that all commands share.
type app struct {
	output io.Writer // for results
	errOut io.Writer // for progress, warnings and errors
	log    zerolog.Logger

	json          bool
	verbose       bool // --verbosity was given
	serving       bool
	implicitServe bool // no command was named
	parsed        bool // cobra has accepted the command line
}

// reportError is an error with its exit code. Its cause is nil if the printed result already describes the failure.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func newUsageError(err error) error {
	if err == nil {
		return nil
	}
	return exitError{exitUsage, err}
}

// reportError prints err and returns the process's exit code.
func (a *app) reportError(err error) int {
	e := exitError{exitFailed, err}
	switch {
	case err == nil:
		return 0
	case errors.As(err, &e):
	case errors.Is(err, client.ErrNoAnswer), errors.Is(err, kafka.ErrUnreachable):
		e.code = exitNoAnswer
	case errors.Is(err, context.Canceled):
		e = exitError{exitInterrupted, errors.New("interrupted")}
	}
	if e.cause != nil {
		display.Line(a.errOut, "nxwriter: %s", e.Error())
		_ = a.printResult(map[string]any{"type": "error", "ok": false, "exit_code": e.code, "message": e.Error()}, func(io.Writer) {})
	}
	return e.code
}

// checkSettings prints the warnings from validating settings, and turns err into a usage error.
func (a *app) checkSettings(warnings []string, err error) error {
	a.printWarning(warnings...)
	return newUsageError(err)
}

func (a *app) printWarning(warnings ...string) {
	for _, warning := range warnings {
		if a.serving {
			a.log.Warn().Msg(warning)
		} else {
			display.Line(a.errOut, "warning: %s", warning)
		}
	}
}

// printResult prints result as JSON with --json, and otherwise calls show.
func (a *app) printResult(result any, show func(io.Writer)) error {
	if a.json {
		text, err := json.Marshal(result, json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
		if err == nil {
			_, err = fmt.Fprintf(a.output, "%s\n", logging.EscapeJSON(text))
		}
		return err
	}
	output := bufio.NewWriter(a.output)
	show(output)
	return output.Flush()
}

// quietLog returns the logger for commands that print a job's warnings themselves: disabled without --verbosity.
func (a *app) quietLog() zerolog.Logger {
	if a.verbose {
		return a.log
	}
	return zerolog.Nop()
}

// printFinished prints a job's final report, and returns an exitError if the job failed.
func (a *app) printFinished(f report.Finished) error {
	return errors.Join(a.printResult(f, func(w io.Writer) { display.Finished(w, f) }), checkComplete(&f))
}

func checkComplete(f *report.Finished) error {
	if f == nil || f.OK {
		return nil
	}
	return exitError{code: exitIncomplete}
}

// readStructure reads a structure file that must have no errors.
func (a *app) readStructure(name string) (*check.Result, error) {
	r, err := check.File(name)
	if err != nil {
		return nil, err
	}
	if messages := r.FormatFindings(check.Error); len(messages) > 1 {
		return nil, fmt.Errorf("%s (and %d more, which nxwriter check lists)", messages[0], len(messages)-1)
	} else if len(messages) == 1 {
		return nil, errors.New(messages[0])
	}
	if keys := r.IgnoredKeys(); len(keys) > 0 {
		a.printWarning(fmt.Sprintf("%s: only nexus_structure is taken from the file, not %s", name, strings.Join(keys, ", ")))
	}
	return r, nil
}

// withFileArgument makes a command take one argument, and complete it from files with these extensions.
func withFileArgument(cmd *cobra.Command, extensions ...string) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("expected one %s, not %d arguments", strings.Fields(cmd.Use)[1], len(args))
		}
		return nil
	}
	cmd.ValidArgsFunction = cobra.FixedCompletions(extensions, cobra.ShellCompDirectiveFilterFileExt)
	return cmd
}

var nexusExtensions = []string{"nxs", "hdf", "h5", "hdf5"}
