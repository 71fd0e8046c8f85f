package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// EmbeddedCommandTopic is the command topic of a service on the embedded broker.
const EmbeddedCommandTopic = "nxwriter_commands"

// StatusTopic returns the default status topic for a command topic.
func StatusTopic(commandTopic string) string { return commandTopic + "_status" }

// ServeOptions holds the values of the flags of ServeFlags.
type ServeOptions struct {
	fs    *pflag.FlagSet
	job   *JobOptions
	serve Serve
}

// ServeFlags defines the flags of the service, JobFlags included.
func ServeFlags(fs *pflag.FlagSet) *ServeOptions {
	o := &ServeOptions{fs: fs, job: JobFlags(fs)}
	s := &o.serve
	addTopicFlags(fs, &s.CommandTopic, &s.StatusTopic, &s.PoolTopic)
	fs.StringVar(&s.PoolGroup, "pool-group", "kafka-to-nexus-worker-pool", "consumer `group` of the writers that share the jobs")
	fs.StringVar(&s.OutputPrefix, "hdf-output-prefix", "", "`directory` that all files are written under (default: the working directory)")
	fs.StringVar(&s.ServiceName, "service-name", "", "`name` in the service id and in Graphite metrics (default: made from the host's)")
	DurationVar(fs, &s.StatusInterval, "status-master-interval", 2*time.Second, "how often status is sent")
	fs.IntVar(&s.MaxJobs, "max-jobs", 4, "files written at once; further jobs are left to the pool")
	DurationVar(fs, &s.TakeoverAfter, "takeover-after", 30*time.Second, "how long a job's writer may fail to renew its lease before another writer takes over the job")
	fs.StringVar(&s.HTTP, "http", "", "`[host:]port` of the status page and /metrics; on loopback if no host is given (default: off)")
	fs.StringVar(&s.GraphiteAddress, "grafana-carbon-address", "", "`host:port` that gets Graphite metrics every 10s (default: off)")
	fs.StringVar(&s.StateProbe, "metric-server-port", "", "TCP `[host:]port` that reports whether a job is running; on all interfaces if no host is given (default: off)")
	s.defineHandoverFlags(fs)
	addRemovedFlags(fs)
	return o
}

// Resolve validates the flags, and returns the settings and warnings.
func (o *ServeOptions) Resolve() (s Serve, warnings []string, err error) {
	s = o.serve
	s.Embedded = len(o.job.kafka.Brokers) == 0
	if !s.Embedded {
		s.Job, warnings, err = o.job.Resolve()
	} else if err = o.checkEmbedded(); err == nil {
		s.CommandTopic = EmbeddedCommandTopic
		s.Job, warnings, err = o.job.resolveWithoutKafka()
	}
	if err != nil {
		return Serve{}, nil, err
	}
	s.StatusTopic = cmp.Or(s.StatusTopic, StatusTopic(s.CommandTopic))
	s.GivenOutputPrefix = s.OutputPrefix
	// Final reports name files by this path, to readers with other working directories.
	if s.OutputPrefix, err = filepath.Abs(s.OutputPrefix); err != nil {
		return Serve{}, nil, fmt.Errorf("--hdf-output-prefix: %w", err)
	}
	if err := s.resolveHandover(o.fs, s.OutputPrefix); err != nil {
		return Serve{}, nil, err
	}
	if s.StateProbe == "0" { // kafka-to-nexus's "off"
		s.StateProbe = ""
	}
	if s.StateProbe, err = withDefaultHost(s.StateProbe, ""); err != nil {
		return Serve{}, nil, fmt.Errorf("--metric-server-port: %w", err)
	}
	if s.HTTP, err = ListenAddress(s.HTTP); err != nil {
		return Serve{}, nil, fmt.Errorf("--http: %w", err)
	}
	if s.GraphiteAddress, err = parseGraphiteAddress(s.GraphiteAddress); err != nil {
		return Serve{}, nil, fmt.Errorf("--grafana-carbon-address: %w", err)
	}
	warnings = replaceZero(warnings, "status-master-interval", &s.StatusInterval, 100*time.Millisecond)
	if err := cmp.Or(requirePositive(o.fs, "takeover-after"), checkTopics(s.CommandTopic, s.StatusTopic, s.PoolTopic), s.check()); err != nil {
		return Serve{}, nil, err
	}
	return s, warnings, nil
}

// checkEmbedded rejects settings that imply a real cluster but name no brokers. The service
// would otherwise start on the embedded broker, appear healthy and record nothing.
func (o *ServeOptions) checkEmbedded() error {
	const advice = "name the brokers, or omit that setting to run on the embedded broker"
	if path := getConfigPath(o.fs); path != "" {
		return fmt.Errorf("the config file %s sets no brokers; %s", path, advice)
	}
	for _, name := range []string{"command-status-topic", "job-pool-topic", "status-topic", "pool-group", "last-value-brokers", propertiesFlag} {
		if o.fs.Changed(name) {
			return fmt.Errorf("--%s is given without --brokers; %s", name, advice)
		}
	}
	if o.fs.Changed("brokers") || o.fs.Changed(configFlag) {
		return fmt.Errorf("--brokers or --config-file is empty; %s", advice)
	}
	return nil
}

func (s *Serve) check() error {
	switch {
	case s.PoolGroup == "":
		return errors.New("--pool-group is empty")
	case s.MaxJobs < 1:
		return fmt.Errorf("--max-jobs is %d; expected at least 1", s.MaxJobs)
	}
	return nil
}

// parseGraphiteAddress returns the host:port of a URI in kafka-to-nexus's form,
// [[scheme:]//]host[:port][/path]. Empty text, meaning off, stays empty.
func parseGraphiteAddress(text string) (string, error) {
	const defaultPort = "2003" // of Carbon's plaintext protocol
	uri := strings.TrimSpace(text)
	if uri == "" {
		return "", nil
	}
	if !strings.Contains(uri, "//") {
		uri = "//" + uri
	}
	parsed, err := url.Parse(uri)
	if err == nil && parsed.Host != "" {
		address := net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPort))
		if _, err := splitAddress(address); err == nil {
			return address, nil
		}
	}
	return "", fmt.Errorf("%q: expected host:port or tcp://host:port", text)
}

// ListenAddress makes host:port of "port", ":port" or "host:port". Without a
// host it is loopback. Empty text, meaning off, stays empty.
func ListenAddress(text string) (string, error) { return withDefaultHost(text, "127.0.0.1") }

func withDefaultHost(text, defaultHost string) (string, error) {
	if text == "" {
		return "", nil
	}
	address := text
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, err := splitAddress(address)
	if err != nil {
		return "", fmt.Errorf("%q: expected a port or host:port", text)
	}
	if host == "" {
		address = defaultHost + address
	}
	return address, nil
}

// splitAddress returns the host of an address whose port is a valid number.
func splitAddress(address string) (host string, err error) {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return host, err
}
