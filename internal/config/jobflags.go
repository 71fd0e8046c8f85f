package config

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
)

const (
	minMemoryBudget        = 1 << 20
	defaultMetadataTimeout = 10 * time.Second
)

// JobOptions holds the values of the flags of JobFlags.
type JobOptions struct {
	fs               *pflag.FlagSet
	job              Job
	kafka            *KafkaOptions
	lastValueBrokers addresses
	compression      string
}

// JobFlags defines the flags that control how a file is written, KafkaFlags included.
func JobFlags(fs *pflag.FlagSet) *JobOptions {
	o := &JobOptions{fs: fs, kafka: KafkaFlags(fs)}
	j := &o.job
	fs.StringVar(&j.TemplatePrefix, "hdf-template-prefix", "", "`directory` of the templates, NAME/NAME.hdf (default: the working directory)")
	fs.Var((*fileMode)(&j.FileMode), "file-mode", "octal permissions of finished files; open files, job records and directories follow them (default: 0444 less the umask)")
	DurationVar(fs, &j.TimeBeforeStart, "time-before-start", 10*time.Second, "how far before the start time reading begins")
	DurationVar(fs, &j.TimeAfterStop, "time-after-stop", 10*time.Second, "how long past the stop time to wait for late messages; the file closes that much later")
	DurationVar(fs, &j.LateDataWindow, "late-data-window", 5*time.Minute, "how long past the stop time late data still delays the close, or causes a revision of the file")
	DurationVar(fs, &j.CheckpointInterval, "checkpoint-interval", 10*time.Second, "how often the open file is made safe against a power cut")
	DurationVar(fs, &j.FlushInterval, "data-flush-interval", time.Second, "how often new data is made visible to readers of the open file")
	DurationVar(fs, &j.KafkaErrorTimeout, "kafka-error-timeout", 30*time.Second, "Kafka errors for this long raise a warning; the job keeps trying")
	DurationVar(fs, &j.MetadataTimeout, "kafka-metadata-max-timeout", defaultMetadataTimeout, "limit on one request for a topic's partitions or offsets")
	DurationVar(fs, &j.SearchTime, "last-value-search-time", 30*time.Second, "limit on the time spent searching one topic for values from before the start")
	BytesVar(fs, &j.SearchBytes, "last-value-search-bytes", 1<<30, "limit on the bytes read in that search")
	fs.Var(&o.lastValueBrokers, "last-value-brokers", "brokers of the compacted last-value topics, reached with the same -X (default: --brokers)")
	BytesVar(fs, &j.MemoryBudget, "memory-budget", 128<<20, "memory for buffered data, shared by all jobs; reading pauses when it is full")
	fs.StringVar(&o.compression, "compression", "none", "`codec` of streams that do not specify one: none, deflate, bslz4 or zstd")
	DataFileFlags(fs, &j.MaxDataFileBytes, &j.ShardCount, "")

	fs.Uint("max-queued-writes", 1000, "accepted for kafka-to-nexus, without effect: --memory-budget bounds the queue")
	DurationVar(fs, new(time.Duration), "kafka-poll-timeout", 100*time.Millisecond, "accepted for kafka-to-nexus, without effect")
	return o
}

// Resolve validates the flags, and returns the settings and warnings.
func (o *JobOptions) Resolve() (Job, []string, error) {
	job, warnings, err := o.resolveWithoutKafka()
	if err != nil {
		return Job{}, nil, err
	}
	config, kafkaWarnings, err := o.kafka.Resolve()
	if err != nil {
		return Job{}, nil, err
	}
	job.Kafka, job.LastValueKafka = config, config
	if len(o.lastValueBrokers) > 0 {
		if job.LastValueKafka, _, err = kafka.NewConfig(o.lastValueBrokers, o.kafka.properties.values); err != nil {
			return Job{}, nil, fmt.Errorf("--last-value-brokers: %w", err)
		}
	}
	return job, append(warnings, kafkaWarnings...), nil
}

func (o *JobOptions) resolveWithoutKafka() (job Job, warnings []string, err error) {
	job = o.job
	job.TemplatePrefix = cmp.Or(job.TemplatePrefix, ".")
	switch compression := structure.Compression(o.compression); compression {
	case structure.Deflate, structure.BSLZ4, structure.Zstd:
		job.Compression = compression
	case structure.Uncompressed:
	default:
		return Job{}, nil, fmt.Errorf("--compression %q: expected none, deflate, bslz4 or zstd", o.compression)
	}
	if job.MemoryBudget < minMemoryBudget {
		return Job{}, nil, fmt.Errorf("--memory-budget is %d bytes; expected at least 1MiB", job.MemoryBudget)
	}
	if o.fs.Changed("max-queued-writes") {
		warnings = append(warnings, "max-queued-writes has no effect; --memory-budget bounds the queue, in bytes")
	}
	warnings = replaceZero(warnings, "data-flush-interval", &job.FlushInterval, 10*time.Millisecond)
	warnings = replaceZero(warnings, "kafka-error-timeout", &job.KafkaErrorTimeout, time.Millisecond)
	warnings = replaceZero(warnings, "kafka-metadata-max-timeout", &job.MetadataTimeout, defaultMetadataTimeout)
	return job, warnings, requirePositive(o.fs, "checkpoint-interval")
}

// replaceZero substitutes a usable value for a duration of 0, which kafka-to-nexus
// accepts for the flag, and appends a warning that says so.
func replaceZero(warnings []string, flagName string, value *time.Duration, substitute time.Duration) []string {
	if *value != 0 {
		return warnings
	}
	*value = substitute
	return append(warnings, fmt.Sprintf("--%s is 0; using %v", flagName, substitute))
}

func requirePositive(fs *pflag.FlagSet, durationFlags ...string) error {
	for _, name := range durationFlags {
		if *fs.Lookup(name).Value.(*duration) == 0 {
			return fmt.Errorf("--%s: expected at least 1ms", name)
		}
	}
	return nil
}
