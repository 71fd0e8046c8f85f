package config

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
)

// Client holds the settings for connecting to a service.
type Client struct {
	Kafka                                kafka.Config
	CommandTopic, StatusTopic, PoolTopic string // PoolTopic may be empty
	Timeout                              time.Duration
}

// ClientOptions holds the values of the flags of ClientFlags.
type ClientOptions struct {
	fs     *pflag.FlagSet
	kafka  *KafkaOptions
	client Client
}

// ClientFlags defines the flags of the commands that talk to a service.
func ClientFlags(fs *pflag.FlagSet) *ClientOptions {
	o := &ClientOptions{fs: fs, kafka: KafkaFlags(fs)}
	addTopicFlags(fs, &o.client.CommandTopic, &o.client.StatusTopic, &o.client.PoolTopic)
	TimeoutFlag(fs, &o.client.Timeout, "how long to wait for the brokers, and for a writer to answer")
	return o
}

// TimeoutFlag defines --timeout.
func TimeoutFlag(fs *pflag.FlagSet, target *time.Duration, usage string) {
	DurationVar(fs, target, "timeout", 20*time.Second, usage)
}

// Resolve validates the flags, and returns the settings and warnings.
func (o *ClientOptions) Resolve() (c Client, warnings []string, err error) {
	c = o.client
	if c.Kafka, warnings, err = o.kafka.Resolve(); err != nil {
		return Client{}, nil, err
	}
	c.StatusTopic = cmp.Or(c.StatusTopic, StatusTopic(c.CommandTopic))
	return c, warnings, cmp.Or(checkTopics(c.CommandTopic, c.StatusTopic, c.PoolTopic), requirePositive(o.fs, "timeout"))
}

func addTopicFlags(fs *pflag.FlagSet, command, status, pool *string) {
	fs.StringVar(command, "command-status-topic", "", "`topic` of commands, and of flatbuffer answers and status; required with --brokers")
	fs.StringVar(status, "status-topic", "", "`topic` of JSON reports (default: the command topic's name plus _status)")
	fs.StringVar(pool, "job-pool-topic", "", "a further `topic` of start commands, shared by the pool's writers (default: none)")
}

func checkTopics(command, status, pool string) error {
	if command == "" {
		return errors.New("--command-status-topic is required with --brokers")
	}
	for _, topic := range []string{command, status, pool} {
		if topic != "" && !structure.ValidTopic(topic) {
			return fmt.Errorf("topic %q: Kafka allows up to 249 ASCII letters, digits, dots, hyphens and underscores", topic)
		}
	}
	if status == command || status == pool {
		return fmt.Errorf("--status-topic %q also carries commands; give it a topic of its own", status)
	}
	return nil
}
