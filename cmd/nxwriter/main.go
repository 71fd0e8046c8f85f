// Command nxwriter writes streams from Kafka into NeXus files.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"nxwriter/internal/config"
	"nxwriter/internal/config/version"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/job/recovery"
	"nxwriter/internal/monitor/logging"
	"nxwriter/internal/protocol/report"
)

func main() {
	recovery.RunIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := &app{output: os.Stdout, errOut: os.Stderr}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// cancelOnHangUp returns a context that SIGHUP cancels, so that a command closes its files as on SIGTERM.
func cancelOnHangUp(ctx context.Context) context.Context {
	signal.Ignore(syscall.SIGPIPE)      // the reader of stderr may exit first
	if signal.Ignored(syscall.SIGHUP) { // by nohup
		return ctx
	}
	ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP) // never undone: both the shell and the kernel may send one
	return ctx
}

func (a *app) run(ctx context.Context, args []string) (exitCode int) {
	root := a.rootCommand()
	args = config.Args(args)
	if a.implicitServe = isImplicitServe(root, args); a.implicitServe {
		args = append([]string{"serve"}, args...)
	}
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.parsed {
		a.json = slices.Contains(args, "--json") // parsing may have failed before this flag
		err = newUsageError(fmt.Errorf("%s (see %s --help)", strings.Join(strings.Fields(err.Error()), " "), cmd.CommandPath()))
	}
	return a.reportError(err)
}

// isImplicitServe reports whether the arguments are serving flags with no
// command, which is how kafka-to-nexus is run.
func isImplicitServe(root *cobra.Command, args []string) bool {
	ownFlagsOnly := !slices.ContainsFunc(args, func(arg string) bool {
		return !slices.Contains([]string{"-h", "--help", "--version", "--json"}, arg)
	})
	if ownFlagsOnly || !strings.HasPrefix(args[0], "-") {
		return false
	}
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	subcommand, _, err := root.Find(args)
	return err == nil && subcommand == root
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "nxwriter",
		Short: "Write streams from Kafka into NeXus files",
		Long: `Write streams from Kafka into NeXus files.

Any flag can also be a variable (NXWRITER_BROKERS) or a line in the file of -c.
Given the flags of serve and no command, nxwriter serves, as kafka-to-nexus does.

` + exitCodesHelp,
		Example: `  nxwriter demo
  nxwriter discover -c site.ini --structure > all.json
  nxwriter start all.json -c site.ini -o run-17.nxs --to +10m --wait`,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetOut(a.output)
	cobra.EnableCommandSorting = false
	cobra.AddTemplateFunc("version", a.formatVersion)
	root.SetVersionTemplate("{{version}}\n")

	flags := root.PersistentFlags()
	config.ConfigFlag(flags)
	level := config.LogFlags(flags)
	flags.BoolVar(&a.json, "json", false, "print results as JSON, an object to a line")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		a.parsed = true
		warnings, err := config.Apply(cmd, "NXWRITER")
		a.log, a.verbose, a.serving = logging.New(*level), flags.Changed("verbosity"), cmd.Name() == "serve"
		return a.checkSettings(warnings, err)
	}

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run the service:", []*cobra.Command{a.demoCommand(), a.serveCommand()}},
		{"Control it:", []*cobra.Command{a.startCommand(), a.stopCommand(), a.switchCommand(), a.statusCommand()}},
		{"Work without it:", []*cobra.Command{a.discoverCommand(), a.checkCommand(), a.writeCommand(), a.templateCommand(), a.inspectCommand(), a.verifyCommand(), a.recoverCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID, cmd.Flags().SortFlags = group.title, false
			root.AddCommand(cmd)
		}
	}
	return root
}

func (a *app) formatVersion() string {
	if !a.json {
		return fmt.Sprintf("nxwriter %s, HDF5 %s", version.String(), hdf5.Version())
	}
	text := report.Marshal(map[string]string{"commit": version.Commit, "hdf5": hdf5.Version()})
	return string(text)
}
