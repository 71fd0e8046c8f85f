package main

import (
	"strings"
	"testing"

	"nxwriter/internal/config"
)

func TestServeFlagsWithoutACommandImplyServe(t *testing.T) {
	for line, expected := range map[string]bool{
		"": false, "--help": false, "--version --json": false, "stat": false, "serve": false, "-c site.ini status": false, "-v debug help": false,
		"-c site.ini": true, "--brokers a:9092 b:9092 --command-status-topic status --service-name demo": true,
		"-X sasl.username start --brokers a": true, "--brokers a --help": true,
	} {
		if got := isImplicitServe(new(app).rootCommand(), config.Args(strings.Fields(line))); got != expected {
			t.Errorf("nxwriter %s: got %t", line, got)
		}
	}
}

// The examples in the help must match the defined flags.
func TestExamplesParse(t *testing.T) {
	root := new(app).rootCommand()
	for _, cmd := range append(root.Commands(), root) {
		if cmd.Example == "" {
			t.Errorf("%s has no example", cmd.Name())
		}
		for line := range strings.Lines(cmd.Example) {
			arguments := strings.Fields(line[:strings.IndexAny(line+"#", "#|>")])
			subcommand, args, err := new(app).rootCommand().Find(config.Args(arguments[1:]))
			if err == nil {
				err = subcommand.ParseFlags(args)
			}
			if err == nil {
				err = subcommand.ValidateArgs(subcommand.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", line, err)
			}
		}
	}
}
