package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"

	"nxwriter/internal/config"
	"nxwriter/internal/ingest"
	"nxwriter/internal/ingest/pulsar"
	"nxwriter/internal/ingest/table"
)

type flags struct {
	options                                     ingest.Options
	kafka                                       *config.KafkaOptions
	pulsar                                      pulsar.Options
	logLevel                                    *zerolog.Level
	schemaFile, timeZone, encoding, httpAddress string
	batchDelay                                  time.Duration
}

func defineFlags(fs *pflag.FlagSet) *flags {
	f := &flags{options: ingest.DefaultOptions()}
	o := &f.options
	fs.SortFlags = false
	fs.StringVar(&o.DeviceAddress, "connect", "", "the device's `host:port`")
	fs.BoolVar(&o.Once, "once", false, "exit when the connection has ended and everything is acknowledged")
	f.kafka = config.KafkaFlags(fs)
	fs.StringVar(&f.pulsar.URL, "pulsar", "", "publish to Pulsar at this `URL`, such as pulsar://host:6650, in place of --brokers")
	fs.StringVar(&f.pulsar.TokenFile, "pulsar-token-file", "", "`file` with the token to authenticate with")
	fs.StringVar(&f.pulsar.CAFile, "pulsar-ca-file", "", "`file` with the certificates to trust for pulsar+ssl")
	fs.StringVar(&o.Topic, "topic", "", "the `topic` to publish to")
	fs.StringVar(&o.Source, "source", "", "the stream's source `name`, and the key of its messages")
	fs.StringVar(&o.DeadLetterTopic, "dead-letter-topic", "", "`topic` for refused lines")

	fs.StringVar(&f.schemaFile, "schema", "", "JSON `file` of types and units; what it leaves out is inferred")
	fs.StringVar(&f.timeZone, "time-zone", "", "`zone` of times that have no offset, such as UTC or Europe/Stockholm; without it they are text")
	fs.StringVar(&f.encoding, "encoding", "utf-8", "character encoding of the lines, by its `name`, such as latin1 or shift_jis")
	fs.StringVar(&o.SequenceColumn, "sequence-column", "", "add a column of this `name` that numbers the rows from 0")

	fs.IntVar(&o.BufferCount, "buffers", o.BufferCount, "buffers in the ring")
	config.BytesVar(fs, &o.BufferBytes, "buffer-size", o.BufferBytes, "size of each buffer, and so of the longest line")
	config.DurationVar(fs, &o.Linger, "linger", 0, "how long a line may wait for others to share its batch")
	fs.IntVar(&o.WorkerCount, "workers", o.WorkerCount, "converting workers; each holds one batch in memory")
	fs.IntVar(&o.MaxRows, "max-rows", 0, "maximum rows in a message (default: no limit)")
	config.BytesVar(fs, &o.MaxBytes, "max-bytes", 0, "maximum message size; 0 for the broker's default limit, 1MB on Kafka and 5MB on Pulsar")
	fs.IntVar(&o.ProducerCount, "producers", o.ProducerCount, "producers, each with a partition of its own; order holds within a partition")
	config.DurationVar(fs, &f.batchDelay, "batch-delay", 0, "how long a producer may hold a message to send it with others")
	config.DurationVar(fs, &o.DrainTimeout, "drain-timeout", o.DrainTimeout, "how long to wait for each acknowledgement after SIGTERM or SIGINT; 0 for no limit")

	fs.StringVar(&f.httpAddress, "http", "", "serve /metrics and /healthz at `[host:]port`; loopback unless a host is given")
	f.logLevel = config.LogFlags(fs)
	config.ConfigFlag(fs)
	return f
}

func (f *flags) resolveOptions(log zerolog.Logger) (o ingest.Options, err error) {
	o = f.options
	o.Log = log
	if f.pulsar.URL != "" {
		o.MaxBytes = cmp.Or(o.MaxBytes, pulsar.MaxBytes)
	}
	o.MaxBytes = cmp.Or(o.MaxBytes, ingest.DefaultOptions().MaxBytes)
	if f.schemaFile != "" {
		text, err := os.ReadFile(f.schemaFile)
		if err != nil {
			return o, fmt.Errorf("--schema: %w", err)
		}
		if o.Schema, err = table.ParseSchema(text); err != nil {
			return o, fmt.Errorf("--schema %s: %w", f.schemaFile, err)
		}
	}
	if f.timeZone != "" {
		if o.TimeZone, err = time.LoadLocation(f.timeZone); err != nil {
			return o, fmt.Errorf("--time-zone: %w", err)
		}
	}
	if o.Encoding, err = lookUpEncoding(f.encoding); err != nil {
		return o, fmt.Errorf("--encoding %q: %w", f.encoding, err)
	}
	if f.httpAddress, err = config.ListenAddress(f.httpAddress); err != nil {
		return o, fmt.Errorf("--http: %w", err)
	}
	return o, o.Validate()
}

// lookUpEncoding returns nil for UTF-8, which needs no decoding.
func lookUpEncoding(name string) (encoding.Encoding, error) {
	textEncoding, err := htmlindex.Get(name)
	if err != nil || textEncoding == unicode.UTF8 {
		return nil, err
	}
	if newline, _ := textEncoding.NewDecoder().String("\n"); newline != "\n" {
		return nil, errors.New("expected an encoding that is a superset of ASCII")
	}
	return textEncoding, nil
}

func (f *flags) openBroker(log zerolog.Logger) (_ ingest.Broker, closeBroker func(), _ error) {
	if (f.pulsar.URL == "") == (len(f.kafka.Brokers) == 0) {
		return nil, nil, errors.New("specify either --brokers or --pulsar")
	}
	if f.pulsar.URL != "" {
		f.pulsar.BatchDelay, f.pulsar.Log = f.batchDelay, log
		broker, err := pulsar.New(f.pulsar)
		if err != nil {
			return nil, nil, fmt.Errorf("--pulsar: %w", err)
		}
		return broker, broker.Close, nil
	}
	kafkaConfig, warnings, err := f.kafka.Resolve()
	for _, warning := range warnings {
		log.Warn().Msg(warning)
	}
	return ingest.Kafka{Config: kafkaConfig, BatchDelay: f.batchDelay, Log: log}, func() {}, err
}
