package config

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

type parseResult struct {
	Serve
	properties map[string]string
	arguments  []string
	warnings   []string
	err        error
}

// runCommand wires a program with a serve and a start command, as main does.
func runCommand(t *testing.T, line, ini string) (actual parseResult) {
	tokens := strings.Fields(line)
	if ini != "" {
		path := filepath.Join(t.TempDir(), "site.ini")
		if err := os.WriteFile(path, []byte(ini), 0o600); err != nil {
			t.Fatal(err)
		}
		tokens = append(tokens, "-c", path)
	}
	root := &cobra.Command{Use: "nxwriter", PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
		actual.warnings, err = Apply(cmd, "TESTED")
		return err
	}}
	ConfigFlag(root.PersistentFlags())
	LogFlags(root.PersistentFlags())
	serve, start := &cobra.Command{Use: "serve", Args: cobra.NoArgs}, &cobra.Command{Use: "start"}
	serveOptions, kafkaOptions := ServeFlags(serve.Flags()), KafkaFlags(start.Flags())
	serve.RunE = func(*cobra.Command, []string) error {
		s, warnings, err := serveOptions.Resolve()
		actual.Serve, actual.properties, actual.warnings = s, serveOptions.job.kafka.properties.values, append(actual.warnings, warnings...)
		return err
	}
	start.Run = func(_ *cobra.Command, arguments []string) {
		actual.Kafka.Brokers, actual.properties, actual.arguments = kafkaOptions.Brokers, kafkaOptions.properties.values, arguments
	}
	root.AddCommand(serve, start)
	root.SetArgs(Args(tokens))
	root.SetOut(io.Discard)
	root.SetErr(io.Discard)
	actual.err = root.Execute()
	return actual
}

func assertEqual(t *testing.T, actual, expected any) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("got  %+v\nexpected %+v", actual, expected)
	}
}

const (
	minimal    = "serve --brokers a:9092 --command-status-topic cmd "
	minimalINI = "brokers=a:9092\ncommand-status-topic=cmd\n"
)

func TestServeWithoutFlagsUsesTheEmbeddedBroker(t *testing.T) {
	directory := t.TempDir()
	t.Chdir(directory)
	actual := runCommand(t, "serve", "")
	assertEqual(t, actual.err, nil)
	assertEqual(t, actual.Serve, Serve{
		Job: Job{
			TimeBeforeStart: 10 * time.Second, TimeAfterStop: 10 * time.Second, LateDataWindow: 5 * time.Minute, CheckpointInterval: 10 * time.Second, FlushInterval: time.Second,
			KafkaErrorTimeout: 30 * time.Second, MetadataTimeout: 10 * time.Second,
			SearchTime: 30 * time.Second, SearchBytes: 1 << 30, MemoryBudget: 128 << 20, TemplatePrefix: ".",
		},
		Embedded: true, CommandTopic: "nxwriter_commands", StatusTopic: "nxwriter_commands_status", OutputPrefix: directory,
		PoolGroup: "kafka-to-nexus-worker-pool", StatusInterval: 2 * time.Second, MaxJobs: 4, TakeoverAfter: 30 * time.Second,
		Handover: Handover{OnFinishedTimeout: 10 * time.Minute},
	})
}

func TestArgumentsAfterListFlags(t *testing.T) {
	for _, line := range []string{
		"start --brokers a:9092 b:9092 -X sasl.username me sasl.password -p=1 run.json",
		"start --brokers=a:9092,b:9092 -X sasl.username=me --kafka-config sasl.password=-p=1 run.json",
		"start --kafka-config=sasl.username me sasl.password -p=1 --brokers a:9092, b:9092 run.json",
		"start run.json -Xsasl.username=me --brokers a:9092 -X sasl.password -p=1 --brokers b:9092",
	} {
		actual := runCommand(t, line, "")
		assertEqual(t, actual.err, nil)
		assertEqual(t, actual.Kafka.Brokers, []string{"a:9092", "b:9092"})
		assertEqual(t, actual.properties, map[string]string{"sasl.username": "me", "sasl.password": "-p=1"})
		assertEqual(t, actual.arguments, []string{"run.json"})
	}
}

func TestCommandLineOverEnvironmentOverFile(t *testing.T) {
	t.Setenv("TESTED_MAX_JOBS", "2")
	t.Setenv("TESTED_SERVICE_NAME", "environment")
	t.Setenv("TESTED_KAFKA_CONFIG", "sasl.mechanism PLAIN sasl.username environment")
	t.Setenv("TESTED_KAFKA_CONFIG_SASL_PASSWORD", `a "b", #c`)
	actual := runCommand(t, "serve --brokers line:9092 --max-jobs 1 -X sasl.username line",
		minimalINI+"max-jobs=3\nservice-name=file\nkafka-config=security.protocol SASL_PLAINTEXT sasl.password file")
	assertEqual(t, actual.err, nil)
	assertEqual(t, []any{actual.Kafka.Brokers, actual.MaxJobs, actual.ServiceName, actual.CommandTopic}, []any{[]string{"line:9092"}, 1, "environment", "cmd"})
	assertEqual(t, actual.properties, map[string]string{
		"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": "line", "sasl.password": `a "b", #c`,
	})
}

func TestConfigFileEncodingsAndSyntax(t *testing.T) {
	const clean = "brokers=a:9092 b:9092\nkafka-config=sasl.username Åsa's sasl.password \"p #1, \\\"2\"\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, ini := range map[string]string{
		"clean":          clean,
		"Notepad":        "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":         utf16,
		"comments":       "; it's ours\n\n[Default]\n # Latin-1 \xe5\n" + strings.ReplaceAll(clean, "\n", " # it's so\n"),
		"other commands": "max-jobs=2\nbrokers=c:9092\n[start]\n" + clean + "[serve]\nbrokers=d:9092",
		"lists":          "brokers = \"a:9092,b:9092\"\nkafka-config = [\n 'sasl.username', \"Åsa's\", # who\n 'sasl.password', 'p #1, \"2'\n]",
		"spellings":      "BROKERS=a:9092\n--brokers=b:9092\nkafka_config=\"sasl.username Åsa's sasl.password 'p #1, \\\"2'\"",
		"repeated":       "brokers=[a:9092]\nbrokers=b:9092\nkafka-config=sasl.username=Åsa's\nkafka-config=sasl.password='p #1, \"2'",
	} {
		t.Run(name, func(t *testing.T) {
			actual := runCommand(t, "start", ini)
			assertEqual(t, []any{actual.err, len(actual.warnings), actual.Kafka.Brokers}, []any{nil, 0, []string{"a:9092", "b:9092"}})
			assertEqual(t, actual.properties, map[string]string{"sasl.username": "Åsa's", "sasl.password": `p #1, "2`})
		})
	}
}

func TestValuesInTheFile(t *testing.T) {
	actual := runCommand(t, "serve", minimalINI+"hdf-output-prefix=/data/mätning #1\nhdf-template-prefix='/a #1'\ntime-after-stop=1.5 min\n"+
		"memory-budget=2GB\nhttp=8080\ncompression=bslz4\nlast-value-brokers=c:9092\nverbosity=WARNING")
	assertEqual(t, actual.err, nil)
	assertEqual(t, []any{actual.OutputPrefix, actual.TemplatePrefix, actual.TimeAfterStop, actual.MemoryBudget, actual.HTTP, string(actual.Compression), actual.LastValueKafka.Brokers},
		[]any{"/data/mätning", "/a #1", 90 * time.Second, int64(2e9), "127.0.0.1:8080", "bslz4", []string{"c:9092"}})
}

func TestSecretMayBeginWithDashes(t *testing.T) {
	actual := runCommand(t, "start -X sasl.password --s3cret ssl.key.pem -----BEGIN --brokers a", "")
	assertEqual(t, []any{actual.err, actual.properties}, []any{nil, map[string]string{"sasl.password": "--s3cret", "ssl.key.pem": "-----BEGIN"}})
}

func TestStateProbeAddress(t *testing.T) {
	for input, expected := range map[string]string{"0": "", "9999": ":9999", "127.0.0.1:9999": "127.0.0.1:9999"} {
		actual := runCommand(t, minimal+"--metric-server-port "+input, "")
		assertEqual(t, []any{actual.err, actual.StateProbe}, []any{nil, expected})
	}
}

func TestKafkaToNexusSpellings(t *testing.T) {
	actual := runCommand(t, "serve --command-status-topic cmd --brokers PLAINTEXT://a:9092,b plaintext://c:9092 -v 6 --kafka-poll-timeout 0 --time-after-stop 0 "+
		"--data-flush-interval 0 --kafka-error-timeout 0ms --kafka-metadata-max-timeout 0s --status-master-interval 0", "")
	assertEqual(t, []any{actual.err, actual.Kafka.Brokers, len(actual.warnings)}, []any{nil, []string{"a:9092", "b", "c:9092"}, 4})
	assertEqual(t, []time.Duration{actual.TimeAfterStop, actual.FlushInterval, actual.KafkaErrorTimeout, actual.MetadataTimeout, actual.StatusInterval},
		[]time.Duration{0, 10 * time.Millisecond, time.Millisecond, 10 * time.Second, 100 * time.Millisecond})
	for uri, expected := range map[string]string{
		"carbon:1": "carbon:1", "tcp://carbon:1": "carbon:1", "//carbon:1/metrics": "carbon:1", "carbon": "carbon:2003", "tcp://[::1]:1/": "[::1]:1",
	} {
		actual := runCommand(t, minimal+"--grafana-carbon-address "+uri, "")
		assertEqual(t, []any{actual.err, actual.GraphiteAddress}, []any{nil, expected})
	}
}

func TestWarnings(t *testing.T) {
	for ini, expected := range map[string]string{
		"hdf_output_prefx=/data": `site.ini:3: unknown key "hdf_output_prefx" is ignored; did you mean "hdf-output-prefix"?`,
		"s3cret":                 "site.ini:3: the line sets nothing",
		"log-file=a.log":         "site.ini:3: log-file is ignored",
		"[writer]\nmax-jobs=1":   "site.ini:4: max-jobs is ignored, because its section [writer]",
		"max-queued-writes=5":    "--memory-budget",
	} {
		if actual := runCommand(t, "serve", minimalINI+ini); actual.err != nil || len(actual.warnings) != 1 || !strings.Contains(actual.warnings[0], expected) {
			t.Errorf("%q: got %q and error %v, expected %q", ini, actual.warnings, actual.err, expected)
		}
	}
}

func TestInvalidSettings(t *testing.T) {
	for _, c := range []struct{ line, ini, expected string }{
		{"serve", "max-jobs=1", "sets no brokers"},
		{"serve --job-pool-topic pool", "", "--job-pool-topic is given without --brokers"},
		{"serve --brokers=", "", "is empty"},
		{"serve --brokers a:9092", "", "--command-status-topic is required"},
		{"serve -c missing.ini", "", "missing.ini"},
		{"serve --command-status-uri a:9092/cmd", "", "use --brokers and --command-status-topic"},
		{"start", "job-pool-uri=a:9092/pool", "site.ini:1: job-pool-uri: this setting of earlier"},
		{minimal + "-S a.b c", "", "use -X"},
		{minimal + "--job-pool-topic a:9092/pool", "", "Kafka allows"},
		{minimal + "--status-topic cmd", "", "also carries commands"},
		{minimal + "--max-jobs 0", "", "at least 1"},
		{minimal + "--memory-budget 128", "", "at least 1MiB"},
		{minimal + "--memory-budget 1,5GB", "", "expected a size"},
		{minimal + "--takeover-after 0", "", "at least 1ms"},
		{minimal + "--brokers SSL://b:9093", "", "does not match security.protocol PLAINTEXT"},
		{minimal + "--compression gzip", "", "none, deflate, bslz4 or zstd"},
		{minimal + "--http localhost", "", "expected a port"},
		{minimal + "--grafana-carbon-address carbon:x", "", "expected host:port"},
		{minimal + "-v 7", "", "expected 0 to 5"},
		{minimal + "-X s3cret --max-jobs 1", "", "has no value"},
		{"serve", minimalINI + "time-after-stop=10 parsecs", "site.ini:3: time-after-stop: invalid value"},
		{"serve", minimalINI + "command-status-topic=other", "site.ini:3: command-status-topic has another value on line 2"},
		{"serve", minimalINI + "kafka-config sasl.password s3cret", "site.ini:3: expected key=value"},
		{"serve", minimalINI + "kafka-config=sasl.password my s3cret", "site.ini:3: kafka-config: a key has no value"},
		{"serve", minimalINI + "kafka-config=sasl.password \"s3cret", `site.ini:3: the closing " is missing`},
		{"serve", minimalINI + "kafka-config=[a.b c\nmax-jobs=1", "site.ini:3: the list has no closing ]"},
		{"serve", minimalINI + "sasl.password=s3cret", "site.ini:3: sasl.password is a Kafka property"},
		{"serve", minimalINI + "service-name=“loki”", "site.ini:3: the quotes are typographic"},
		{"serve", minimalINI + "service-name=m\xe4t", "site.ini:3: the text is not UTF-8"},
		{"serve", strings.Repeat("#\n", maxConfigBytes), "over 1 MiB"},
	} {
		if actual := fmt.Sprint(runCommand(t, c.line, c.ini).err); !strings.Contains(actual, c.expected) || strings.Contains(actual, "s3cret") {
			t.Errorf("%s with %.80q: got %q, expected %q", c.line, c.ini, actual, c.expected)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"10": 10 * time.Second, ".5": 500 * time.Millisecond, "250 ms": 250 * time.Millisecond, "2sec": 2 * time.Second,
		"2m": 2 * time.Minute, "1.5 h": 90 * time.Minute, "1m30s": 90 * time.Second, "1.6ms": 2 * time.Millisecond,
	} {
		actual, err := ParseDuration(text)
		assertEqual(t, []any{actual, err}, []any{expected, nil})
	}
	for _, text := range []string{"", "-1s", "1,5s", "1d", "1e3", "9999999999h"} {
		if _, err := ParseDuration(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestServiceID(t *testing.T) {
	for name, form := range map[string]string{"": `^kafka-to-nexus:.+-pid:\d+-[0-9a-f]{4}$`, "loki": `^loki-pid:\d+-[0-9a-f]{4}$`} {
		if id := ServiceID(name); !regexp.MustCompile(form).MatchString(id) {
			t.Errorf("%s is not of the form %s", id, form)
		}
	}
}

func TestDocsListEveryFlag(t *testing.T) {
	manual, err := os.ReadFile("../../docs/settings.md")
	assertEqual(t, err, nil)
	fs := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	ServeFlags(fs)
	names := slices.Collect(maps.Keys(removedFlags))
	fs.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	for _, name := range names {
		if !strings.Contains(string(manual), "`--"+name+"`") {
			t.Errorf("--%s is not in the manual", name)
		}
	}
}
