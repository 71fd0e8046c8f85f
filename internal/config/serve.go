// Package config defines the programs' settings and reads them from flags,
// environment variables and the config file.
package config

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"

	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
)

// Job holds the settings that control how a file is written.
type Job struct {
	Kafka          kafka.Config
	LastValueKafka kafka.Config // Kafka, unless --last-value-brokers names another cluster
	TemplatePrefix string
	FileMode       fs.FileMode // of finished files; 0 means 0444 less the umask

	TimeBeforeStart    time.Duration
	TimeAfterStop      time.Duration
	LateDataWindow     time.Duration
	CheckpointInterval time.Duration
	FlushInterval      time.Duration
	KafkaErrorTimeout  time.Duration // errors for this long raise a warning
	MetadataTimeout    time.Duration
	SearchTime         time.Duration // for the last values of one topic
	SearchBytes        int64
	MemoryBudget       int64 // bytes, shared by all jobs
	// Compression applies to streams that do not specify one. It is structure.ServiceDefault for none.
	Compression structure.Compression
	// MaxDataFileBytes and ShardCount apply to jobs that do not specify them. They are nil and 0 if their flags are absent.
	MaxDataFileBytes *int64
	ShardCount       int
}

// Serve holds the settings of the service.
type Serve struct {
	Job
	Handover
	// Embedded says that no brokers were named: start one, and call UseBroker.
	Embedded                  bool
	CommandTopic, StatusTopic string
	PoolTopic, PoolGroup      string // PoolTopic may be empty
	OutputPrefix              string // absolute
	GivenOutputPrefix         string // as in the flag, for wrdn
	ServiceName               string
	StatusInterval            time.Duration
	MaxJobs                   int
	// TakeoverAfter is how long a job's owner may fail to renew its lease before another writer takes over the job.
	TakeoverAfter time.Duration

	HTTP            string // host:port, or empty
	GraphiteAddress string
	StateProbe      string // [host]:port, or empty
}

// UseBroker directs all traffic to one broker, in plain text.
func (j *Job) UseBroker(address string) {
	j.Kafka = kafka.Config{Brokers: []string{address}}
	j.LastValueKafka = j.Kafka
}

// ServiceID makes an id for this process, in the form that ESS's clients show.
func ServiceID(name string) string {
	if name == "" {
		host, _ := os.Hostname()
		name = "kafka-to-nexus:" + host
	}
	return fmt.Sprintf("%s-pid:%d-%04x", name, os.Getpid(), rand.N(1<<16))
}
