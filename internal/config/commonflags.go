package config

import (
	"errors"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"nxwriter/internal/kafka"
)

const (
	configFlag     = "config-file"
	propertiesFlag = "kafka-config"
)

// ConfigFlag defines -c, the file that Apply reads.
func ConfigFlag(fs *pflag.FlagSet) {
	fs.StringP(configFlag, "c", "", "ini `file` of flag=value lines; the environment and the command line override it")
}

// LogFlags defines -v.
func LogFlags(fs *pflag.FlagSet) *zerolog.Level {
	level := zerolog.InfoLevel
	fs.VarP((*verbosity)(&level), "verbosity", "v", "what to log: 0 to 5, or "+strings.Join(verbosityNames, ", "))
	return &level
}

// KafkaOptions holds the values of the Kafka flags.
type KafkaOptions struct {
	Brokers    []string
	properties *properties
}

// KafkaFlags defines --brokers and -X.
func KafkaFlags(fs *pflag.FlagSet) *KafkaOptions {
	o := &KafkaOptions{properties: &properties{values: map[string]string{}}}
	fs.Var((*addresses)(&o.Brokers), "brokers", "Kafka brokers to connect to; the port defaults to 9092")
	fs.VarP(o.properties, propertiesFlag, "X", "librdkafka's SASL and TLS properties, such as: -X security.protocol SSL ssl.ca.location ca.pem")
	return o
}

// Resolve returns the Kafka client configuration, and warnings.
func (o *KafkaOptions) Resolve() (kafka.Config, []string, error) {
	if len(o.Brokers) == 0 {
		return kafka.Config{}, nil, errors.New("--brokers is required, such as --brokers localhost:9092")
	}
	if o.properties.incomplete {
		return kafka.Config{}, nil, errors.New("-X: a key has no value; expected -X key value, or -X key=value")
	}
	return kafka.NewConfig(o.Brokers, o.properties.values)
}

// properties holds librdkafka's keys and values. It never prints them, and Set
// never fails, because pflag would quote the secret in its error.
type properties struct {
	values     map[string]string
	incomplete bool
}

func (p *properties) Type() string   { return "key value" }
func (p *properties) String() string { return "" }

func (p *properties) Set(text string) error {
	if key, value, ok := strings.Cut(text, "="); ok {
		p.values[key] = value
	} else {
		p.incomplete = true
	}
	return nil
}

// setIfUnset adds the keys of a list that have no value yet. Within it the last one wins.
func (p *properties) mergePairs(tokens []string) error {
	newProperties := map[string]string{}
	for len(tokens) > 0 {
		key, value, joined := strings.Cut(tokens[0], "=")
		if inner := splitList(tokens[0]); strings.Contains(key, " ") && len(inner) > 1 { // pairs within one set of quotes
			tokens = append(inner, tokens[1:]...)
			continue
		}
		if tokens = tokens[1:]; !joined {
			if len(tokens) == 0 {
				return errors.New("a key has no value; expected pairs of key and value, and quotes around a value with spaces or commas")
			}
			value, tokens = tokens[0], tokens[1:]
		}
		newProperties[key] = value
	}
	for key, value := range newProperties {
		if _, set := p.values[key]; !set {
			p.values[key] = value
		}
	}
	return nil
}
