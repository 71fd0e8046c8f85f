package main

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nxwriter/internal/cli/display"
	"nxwriter/internal/config"
	"nxwriter/internal/protocol/client"
	"nxwriter/internal/protocol/command"
)

const onlyJobHelp = "JOB_ID may be left out while just one job is running."

// controlCommand holds the flags and the command that start, stop and switch share.
type controlCommand struct {
	*app
	command.Command
	window  windowFlags
	service *config.ClientOptions
	wait    bool
}

// addCommonFlags adds the common flags, and makes cmd send the command once prepare has completed it.
func (request *controlCommand) addCommonFlags(cmd *cobra.Command, awaitedFile string, prepare func(args []string) error) *cobra.Command {
	cmd.Flags().BoolVarP(&request.wait, "wait", "w", false, "show progress until "+awaitedFile+" is closed; Ctrl-C leaves the job running")
	request.service = config.ClientFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := request.window.parseInto(&request.Command); err != nil {
			return err
		}
		if request.Metadata != "" && !jsontext.Value(request.Metadata).IsValid(jsontext.AllowDuplicateNames(true)) {
			return newUsageError(errors.New(`--metadata: expected JSON, as in '{"proposal": 17}'`))
		}
		if err := prepare(args); err != nil {
			return err
		}
		c, err := request.dialService(cmd.Context(), request.service)
		if err != nil {
			return err
		}
		defer c.Close()
		return request.sendCommand(cmd.Context(), c)
	}
	return cmd
}

func (a *app) dialService(ctx context.Context, options *config.ClientOptions) (*client.Client, error) {
	s, warnings, err := options.Resolve()
	if err := a.checkSettings(warnings, err); err != nil {
		return nil, err
	}
	return client.Dial(ctx, s)
}

func (request *controlCommand) sendCommand(ctx context.Context, c *client.Client) (err error) {
	if request.JobID == "" {
		if request.JobID, err = c.OnlyJob(ctx); err != nil {
			return err
		}
	}
	answer, err := c.Ask(ctx, request.Command)
	if err != nil {
		return err
	}
	if !answer.OK && !request.json {
		return fmt.Errorf("the %s was refused: %s", request.Kind, answer.Message)
	}
	if err := request.printResult(client.Receipt{Answer: answer, NewJobID: request.NewJobID, FileName: request.FileName}, func(w io.Writer) { display.Answer(w, answer, request.FileName) }); err != nil {
		return err
	}
	if !answer.OK {
		return exitError{code: exitFailed}
	}
	if !request.wait {
		return nil
	}
	progress := display.NewProgress(request.errOut)
	finalReport, err := c.Await(ctx, answer, progress.Show)
	if progress.Clear(); errors.Is(err, context.Canceled) {
		return exitError{exitInterrupted, fmt.Errorf("no longer waiting; job %s continues", request.JobID)}
	} else if err != nil {
		return err
	}
	return request.printFinished(finalReport)
}

// addNewFileFlags adds the flags that describe the new file of a start or switch.
func (request *controlCommand) addNewFileFlags(cmd *cobra.Command, stopDefault, dataFileDefault string) {
	flags := cmd.Flags()
	request.window.toFlag = "--to"
	flags.StringVar(&request.window.to, "to", "", "`time` at which the file ends (default: "+stopDefault+")")
	flags.StringVarP(&request.FileName, "file-name", "o", "", "`name` of the file, within the writer's output directory (default: run-DATE-TIME-XXXX.nxs)")
	flags.StringVar(&request.Metadata, "metadata", "", "`JSON` to be repeated in the final report")
	instrumentFlag(cmd, &request.Instrument)
	config.DataFileFlags(flags, &request.MaxDataFileBytes, &request.ShardCount, dataFileDefault)
}

func instrumentFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "instrument", "", "`name` of the template to begin the file from")
}

// prepareNewFile generates a missing job id and file name, and reads the structure file, if one is given.
func (request *controlCommand) prepareNewFile(jobID *string, structureFile string) error {
	*jobID = cmp.Or(*jobID, client.NewID())
	request.FileName = cmp.Or(request.FileName, client.FileName("run", *jobID, time.Now()))
	if structureFile == "" && request.Kind == command.Switch {
		return nil
	}
	r, err := request.readStructure(structureFile)
	if err == nil {
		request.Structure = r.Document
	}
	return err
}

func (a *app) startCommand() *cobra.Command {
	cmd := withFileArgument(&cobra.Command{
		Use:   "start STRUCTURE.json",
		Short: "Have a writer begin a file",
		Long:  "Have a writer begin a file, and wait for its answer.\n\n" + timesHelp,
		Example: `  nxwriter start loki.json -c site.ini -o 2027/run-17.nxs
  nxwriter start loki.json -c site.ini --from -10m --to +1h --wait`,
	}, "json")
	request := &controlCommand{app: a, Command: command.Command{Kind: command.Start}, window: windowFlags{fromFlag: "--from"}}
	cmd.Flags().StringVar(&request.window.from, "from", "", "`time` at which the file begins (default: now)")
	request.addNewFileFlags(cmd, "when it is stopped", "the writer's")
	cmd.Flags().StringVar(&request.JobID, "job-id", "", "`id` of the job; a start repeated with the same id and file name changes nothing (default: a random one)")
	cmd.Flags().StringVar(&request.ServiceID, "writer", "", "service `id` or name of the writer to use (default: any with a free slot)")
	return request.addCommonFlags(cmd, "the file", func(args []string) error { return request.prepareNewFile(&request.JobID, args[0]) })
}

// acceptOptionalJobID makes cmd take at most one job id.
func (request *controlCommand) acceptOptionalJobID(cmd *cobra.Command) {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = cobra.MatchAll(cobra.MaximumNArgs(1), func(_ *cobra.Command, args []string) error {
		// A script's unset variable must not stop somebody else's job.
		if request.JobID = strings.Join(args, ""); len(args) == 1 && request.JobID == "" {
			return errors.New("JOB_ID is empty")
		}
		return nil
	})
}

func (a *app) stopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop [JOB_ID]",
		Short: "End a job, or move its end",
		Long:  "End a job, or move its end. " + onlyJobHelp + "\n\n" + timesHelp,
		Example: `  nxwriter stop -c site.ini --wait
  nxwriter stop 3f9c01d27a55 -c site.ini --at -5m`,
	}
	request := &controlCommand{app: a, Command: command.Command{Kind: command.Stop}, window: windowFlags{toFlag: "--at"}}
	request.acceptOptionalJobID(cmd)
	cmd.Flags().StringVar(&request.window.to, "at", "", "`time` at which the file ends (default: now)")
	cmd.Flags().BoolVar(&request.Abort, "abort", false, "close the file at once with what is written, and report it as incomplete")
	return request.addCommonFlags(cmd, "the file", func([]string) error {
		request.StopIsNow = request.window.to == "" || request.window.to == "now"
		return nil
	})
}

func (a *app) switchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "switch [JOB_ID]",
		Short: "End a job's file and continue in a new one, without a gap",
		Long:  "End a job's file and continue in a new one, without a gap or an overlap.\n" + onlyJobHelp + "\n\n" + timesHelp,
		Example: `  nxwriter switch -c site.ini -o 2027/run-18.nxs
  nxwriter switch 3f9c01d27a55 -c site.ini --at -30s --structure cold.json`,
	}
	request := &controlCommand{app: a, Command: command.Command{Kind: command.Switch}, window: windowFlags{fromFlag: "--at"}}
	request.acceptOptionalJobID(cmd)
	cmd.Flags().StringVar(&request.window.from, "at", "", "`time` at which the new file takes over (default: now)")
	request.addNewFileFlags(cmd, "when the old job would have", "the old job's")
	cmd.Flags().StringVar(&request.NewJobID, "new-job-id", "", "`id` of the new job (default: a random one)")
	structureFile := cmd.Flags().String("structure", "", "`file` with the new job's structure (default: the old job's)")
	return request.addCommonFlags(cmd, "the old file", func([]string) error { return request.prepareNewFile(&request.NewJobID, *structureFile) })
}

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the writers, their jobs, and the streams that are silent",
		Example: `  nxwriter status -c site.ini --watch
  nxwriter status -c site.ini --json | jq '.writers[].jobs[].file_name'`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	watch := cmd.Flags().BoolP("watch", "w", false, "refresh it every second, until Ctrl-C")
	service := config.ClientFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := a.dialService(cmd.Context(), service)
		if err != nil {
			return err
		}
		defer c.Close()
		if *watch {
			return c.Watch(cmd.Context(), time.Second, func(view client.Overview) error {
				return a.printResult(view, func(io.Writer) { display.Watched(a.output, view) })
			})
		}
		view, err := c.Overview(cmd.Context())
		if len(view.Writers) > 0 {
			err = cmp.Or(err, a.printResult(view, func(w io.Writer) { display.Overview(w, view) }))
		}
		return err
	}
	return cmd
}
