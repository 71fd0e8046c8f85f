package config

import "github.com/spf13/pflag"

// removedFlag describes a flag of an earlier kafka-to-nexus release. As the
// value of a hidden flag, it makes each use of that flag an error with its advice.
type removedFlag struct {
	advice    string
	ignorable bool // a config file may keep the key: the same files get written without it
}

func (r removedFlag) Error() string {
	return "this setting of earlier kafka-to-nexus releases was removed; " + r.advice
}
func (r removedFlag) Set(string) error { return r }
func (r removedFlag) String() string   { return "" }
func (r removedFlag) Type() string     { return "" }

const logAdvice = "the log goes to stderr, for journald or another collector"

var removedFlags = map[string]removedFlag{
	"command-status-uri":                 {advice: "use --brokers and --command-status-topic"},
	"command-uri":                        {advice: "use --brokers and --command-status-topic"},
	"job-pool-uri":                       {advice: "use --brokers and --job-pool-topic"},
	"status-uri":                         {advice: "use --brokers and --status-topic"},
	"server-status-port":                 {advice: "use --metric-server-port"},
	"service-id":                         {advice: "use --service-name"},
	"streamer-ms-before-start":           {advice: "use --time-before-start, with a unit: 1000ms"},
	"streamer-ms-after-stop":             {advice: "use --time-after-stop, with a unit: 1000ms"},
	"kafka-metadata-max-timeout-seconds": {advice: "use --kafka-metadata-max-timeout"},
	"kafka-error-timeout-seconds":        {advice: "use --kafka-error-timeout"},
	"stream-master-topic-write-interval": {advice: "use --data-flush-interval"},
	"streamer-start-time":                {advice: "give start_time in the start command"},
	"streamer-stop-time":                 {advice: "give stop_time in the start command"},
	"commands-json":                      {advice: "use nxwriter start or nxwriter write"},
	"teamid":                             {advice: "use --pool-group, or a command topic for each team"},
	"abort-on-uninitialised-stream":      {advice: "an invalid stream rejects a JSON start and fails a pl72's job"},
	"use-hdf-swmr":                       {advice: "files are always readable while they are written", ignorable: true},
	"graylog-logger-address":             {advice: logAdvice, ignorable: true},
	"kafka-gelf":                         {advice: logAdvice, ignorable: true},
	"log-file":                           {advice: logAdvice, ignorable: true},
	"list_modules":                       {advice: "the manual lists the modules", ignorable: true},
	"logpid-sleep":                       {advice: "remove it", ignorable: true},
	"use-signal-handler":                 {advice: "signals are always handled", ignorable: true},
}

func addRemovedFlags(fs *pflag.FlagSet) {
	hide := func(name, shorthand string, old removedFlag) {
		flag := fs.VarPF(old, name, shorthand, "")
		flag.Hidden, flag.NoOptDefVal = true, "..."
	}
	for name, old := range removedFlags {
		hide(name, "", old)
	}
	hide("kafka-setting", "S", removedFlag{advice: "use -X"})
}
