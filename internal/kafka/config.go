// Package kafka connects to the brokers: Config creates clients from the
// settings, Cluster requests metadata and offsets, and Consumer consumes
// partitions from positions that the caller chooses.
package kafka

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// MaxRecordBytes bounds a record batch, read or produced, compressed or not.
const MaxRecordBytes = 1 << 30

// clientIDKey is the property by which a broker's quotas and logs identify a client.
const clientIDKey = "client.id"

// Config holds the connection settings of one cluster. With Brokers alone, connections are in plain text.
type Config struct {
	Brokers []string
	options []kgo.Opt // closures, so printing a Config shows no secret
}

// NewConfig checks the brokers' addresses and applies librdkafka's properties
// for SASL and TLS, and client.id. Other properties are ignored, with one warning.
func NewConfig(brokers []string, properties map[string]string) (Config, []string, error) {
	if len(brokers) == 0 {
		return Config{}, nil, errors.New("no brokers are given")
	}
	secure := security{}
	var ignoredKeys []string
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		switch {
		case IsSecurityKey(key):
			if err := secure.setProperty(key, properties[key]); err != nil {
				return Config{}, nil, err
			}
		case key == clientIDKey:
		case IsPropertyKey(key):
			ignoredKeys = append(ignoredKeys, key)
		default: // not shown: it may be the rest of a password
			return Config{}, nil, errors.New("a Kafka property has a key that is not librdkafka's; quote values that hold spaces or commas")
		}
	}
	options, warnings, err := secure.buildOptions()
	if err != nil {
		return Config{}, nil, err
	}
	if clientID, isGiven := properties[clientIDKey]; isGiven {
		options = append(options, kgo.ClientID(clientID))
	}
	brokers = slices.Clone(brokers)
	for i := range brokers {
		if brokers[i], err = secure.trimProtocol(brokers[i]); err == nil {
			err = checkBroker(brokers[i])
		}
		if err != nil {
			return Config{}, nil, err
		}
	}
	if len(ignoredKeys) > 0 {
		warnings = append(warnings, "these Kafka properties have no meaning here and are ignored: "+strings.Join(ignoredKeys, ", "))
	}
	return Config{Brokers: brokers, options: options}, warnings, nil
}

// With returns a Config whose clients have more options.
func (c Config) With(options ...kgo.Opt) Config {
	c.options = slices.Concat(c.options, options)
	return c
}

// Client creates a franz-go client of the cluster. Later options override earlier ones.
// A producer that queues many records must lower kgo.ProducerBatchMaxBytes to
// what its broker accepts.
func (c Config) Client(extraOptions ...kgo.Opt) (*kgo.Client, error) {
	base := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.BrokerMaxReadBytes(MaxRecordBytes),
		kgo.BrokerMaxWriteBytes(MaxRecordBytes),
		kgo.ProducerBatchMaxBytes(MaxRecordBytes),
		kgo.MaxDecompressBatchBytes(MaxRecordBytes),
		kgo.MetadataMinAge(100 * time.Millisecond), // bounds the delay until new topics and leaders are discovered
	}
	return kgo.NewClient(slices.Concat(base, c.options, extraOptions)...)
}

var (
	propertyKey   = regexp.MustCompile(`^([a-z]+(\.[a-z0-9_]+)+|acks|debug|log_level|partitioner|retries)$`)
	brokerAddress = regexp.MustCompile(`^(?:[\w.-]+|\[[\w:.%]+\])(?::(\d+))?$`)
)

// IsPropertyKey reports whether a word has the form of librdkafka's keys.
func IsPropertyKey(text string) bool { return propertyKey.MatchString(text) }

func checkBroker(address string) error {
	if strings.Contains(address, "@") {
		return errors.New("a broker's address holds credentials; give them as sasl.username and sasl.password")
	}
	parts := brokerAddress.FindStringSubmatch(address)
	if parts == nil {
		return fmt.Errorf("broker %q: expected host:port or PROTOCOL://host:port, with no topic", address)
	}
	if port, err := strconv.ParseUint(parts[1], 10, 16); parts[1] != "" && (err != nil || port == 0) {
		return fmt.Errorf("broker %q: expected a port from 1 to 65535", address)
	}
	return nil
}
