// Package demo runs a broker, a simulated instrument, the service and a client in one process, on loopback.
package demo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"nxwriter/commandlistener"
	"nxwriter/internal/config"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/kafka"
	"nxwriter/internal/kafka/embedded"
	"nxwriter/internal/monitor"
	"nxwriter/internal/protocol/client"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/sim"
)

const requestTimeout = 30 * time.Second

// Facility is a running demo.
type Facility struct {
	Brokers       string `json:"brokers"`
	CommandTopic  string `json:"command_topic"`
	Page          string `json:"page"`
	ConfigFile    string `json:"config_file"` // for the other commands
	StructureFile string `json:"structure_file"`

	broker     *embedded.Broker
	service    *commandlistener.CommandListener
	client     *client.Client
	components *errgroup.Group
	ctx        context.Context // ends if a component fails
	cancel     context.CancelFunc
}

// Open starts a facility that writes into outputDirectory, with its status page at pageAddress.
func Open(ctx context.Context, outputDirectory, pageAddress string, log zerolog.Logger) (_ *Facility, err error) {
	if err := os.MkdirAll(outputDirectory, 0o777); err != nil {
		return nil, err
	}
	f := &Facility{
		// With a topic of its own, it takes over no job that it finds in outputDirectory.
		CommandTopic: "demo_" + client.NewID(),
		ConfigFile:   filepath.Join(outputDirectory, "demo.ini"), StructureFile: filepath.Join(outputDirectory, "demo.json"),
	}
	if f.broker, err = embedded.Start(append([]string{f.CommandTopic, config.StatusTopic(f.CommandTopic)}, sim.Topics...)...); err != nil {
		return nil, err
	}
	f.Brokers = f.broker.Addr
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.components, f.ctx = errgroup.WithContext(f.ctx)
	if err := f.start(ctx, outputDirectory, pageAddress, log); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Facility) start(ctx context.Context, outputDirectory, pageAddress string, log zerolog.Logger) error {
	s, err := parseServiceFlags("--brokers", f.Brokers, "--command-status-topic", f.CommandTopic, "--hdf-output-prefix", outputDirectory, "--http", pageAddress,
		"--service-name", "demo", "--time-after-stop", "1s", "--status-master-interval", "500ms")
	if err != nil {
		return err
	}
	if f.service, err = commandlistener.New(s, log); err != nil {
		return err
	}
	f.components.Go(func() error { return f.service.Run(f.ctx) })
	f.components.Go(func() error { return sim.Run(f.ctx, s.Kafka, log) })
	address, err := monitor.Start(f.ctx, s, f.service, hdf5.Handles, log)
	if err != nil {
		return err
	}
	if address != "" {
		f.Page = "http://" + address + "/"
	}
	configText := fmt.Sprintf("# Valid while nxwriter demo runs.\nbrokers=%s\ncommand-status-topic=%s\n", f.Brokers, f.CommandTopic)
	if err := errors.Join(os.WriteFile(f.ConfigFile, []byte(configText), 0o666), os.WriteFile(f.StructureFile, sim.Structure(), 0o666)); err != nil {
		return err
	}
	if f.client, err = client.Dial(ctx, config.Client{Kafka: s.Kafka, CommandTopic: s.CommandTopic, StatusTopic: s.StatusTopic, Timeout: requestTimeout}); err != nil {
		return err
	}
	if err := waitForDevices(ctx, s.Kafka); err != nil {
		return err
	}
	_, err = f.client.Overview(ctx) // after its first status a writer misses no command
	return err
}

// waitForDevices waits until each topic has a record, so that the logs have last values.
func waitForDevices(ctx context.Context, cluster kafka.Config) error {
	reader, err := cluster.Connect(0)
	if err != nil {
		return err
	}
	defer reader.Close()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	partitions, err := reader.ListPartitions(ctx, sim.Topics...)
	for hasEmptyPartition := true; hasEmptyPartition && err == nil; {
		kafka.SleepContext(ctx, kafka.RetryBackoff)
		var ends map[kafka.Partition]int64
		ends, err = reader.ListEndOffsets(ctx, partitions)
		hasEmptyPartition = slices.Contains(slices.Collect(maps.Values(ends)), 0)
	}
	if err != nil {
		return fmt.Errorf("wait for the simulated instrument: %w", err)
	}
	return nil
}

// parseServiceFlags returns the settings for args, with the defaults of nxwriter serve.
func parseServiceFlags(args ...string) (config.Serve, error) {
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	options := config.ServeFlags(flags)
	if err := flags.Parse(args); err != nil {
		return config.Serve{}, err
	}
	s, _, err := options.Resolve()
	return s, err
}

// Observer receives the progress of a run.
type Observer interface {
	Answered(answer report.Answer, fileName string)
	Show(job report.Job, at time.Time)
}

// Record starts a job, stops it after duration or when ctx ends, and waits for its file.
func (f *Facility) Record(ctx context.Context, duration time.Duration, observer Observer) (report.Finished, error) {
	jobID := client.NewID()
	sendCommand := func(request command.Command) (report.Answer, error) {
		request.JobID = jobID
		answer, err := f.client.Ask(f.ctx, request)
		if err == nil && !answer.OK {
			err = fmt.Errorf("the %s was refused: %s", request.Kind, answer.Message)
		}
		if err == nil {
			observer.Answered(answer, request.FileName)
		}
		return answer, err
	}
	answer, err := sendCommand(command.Command{Kind: command.Start, FileName: client.FileName("demo", jobID, time.Now()), Structure: sim.Structure()})
	if err != nil {
		return report.Finished{}, err
	}
	recordingCtx, cancel := context.WithTimeout(f.ctx, duration)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	if failedReport, err := f.client.Await(recordingCtx, answer, observer.Show); recordingCtx.Err() == nil {
		return failedReport, err
	}
	if answer, err = sendCommand(command.Command{Kind: command.Stop, StopIsNow: true}); err != nil {
		return report.Finished{}, err
	}
	return f.client.Await(f.ctx, answer, observer.Show)
}

// Stay serves other processes until ctx ends. It then stops their jobs, which
// no later writer could resume, since the broker holds its records in memory.
func (f *Facility) Stay(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-f.ctx.Done():
	}
	closeCtx, cancel := context.WithTimeout(f.ctx, requestTimeout)
	defer cancel()
	f.service.Retire()
	for _, job := range f.service.Status().Jobs {
		_, _ = f.client.Ask(closeCtx, command.Command{Kind: command.Stop, JobID: job.JobID, StopIsNow: true}) // the service may have exited
	}
	for len(f.service.Status().Jobs) > 0 && kafka.SleepContext(closeCtx, kafka.RetryBackoff) {
	}
}

// Close stops the facility, and returns the error of a component that failed.
func (f *Facility) Close() error {
	if f.client != nil {
		f.client.Close()
		_ = os.Remove(f.ConfigFile) // its broker address is no longer valid
	}
	f.cancel()
	defer f.broker.Close()
	return f.components.Wait()
}
