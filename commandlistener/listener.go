// Package commandlistener is the service: it reads commands from Kafka, passes them to jobs, and reports status.
//
// One topicReader decodes each command into the commandLog, which has three kinds of subscribers. The router
// subscribes each job to the commands with its job_id. The poolMember subscribes to the partitions that the
// consumer group assigns to it, and the listener to the starts with its service_id. These two pass their
// commands to the dispatcher, which creates jobs and answers the commands that no job does.
package commandlistener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"nxwriter/internal/config"
	"nxwriter/internal/config/version"
	"nxwriter/internal/job"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/ess"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/protocol/reporter"
)

const (
	// shutdownFlushTimeout bounds each request that delays an exit. The job records keep the reports that matter.
	shutdownFlushTimeout = 3 * time.Second
	maxListedWaiting     = 100
)

// CommandListener is the service.
type CommandListener struct {
	settings        config.Serve
	serviceID, host string
	startedAt       time.Time
	log             zerolog.Logger

	jobs       *job.Manager
	reader     *topicReader
	dispatcher *dispatcher
	pool       *poolMember

	connectedSignal chan struct{} // closed once the writer misses no command
	connectErr      atomic.Pointer[error]
}

// New creates the service and its output directory.
func New(settings config.Serve, log zerolog.Logger) (*CommandListener, error) {
	l := &CommandListener{settings: settings, serviceID: config.ServiceID(settings.ServiceName), startedAt: time.Now(), log: log, connectedSignal: make(chan struct{})}
	l.host, _ = os.Hostname()
	l.connectErr.Store(new(errors.New("not yet connected to Kafka")))
	services := job.Services{Settings: settings, ServiceID: l.serviceID, SendStatus: l.sendStatus, SendSuspension: l.sendSuspension, Log: log}
	var err error
	if services.Directory, err = outputdir.Open(settings.OutputPrefix); err == nil {
		services.Store, err = jobstore.Open(settings.OutputPrefix)
	}
	if err == nil {
		services.ShardIndices, err = outputdir.Open(services.Store.ShardIndexDirectory())
	}
	if err != nil {
		return nil, fmt.Errorf("--hdf-output-prefix: %w", err)
	}
	cluster, err := settings.Kafka.Connect(settings.MetadataTimeout)
	if err != nil {
		return nil, err
	}
	if services.Reporter, err = reporter.New(settings, l.serviceID, log); err != nil {
		return nil, err
	}

	topics := slices.Compact([]string{settings.CommandTopic, cmp.Or(settings.PoolTopic, settings.CommandTopic)})
	offsets := &groupOffsets{cluster: cluster, group: settings.PoolGroup, knownOffsets: offsetMap{}}
	unmatchedSet := &unmatchedCommands{pendingRequests: map[jobstore.CommandRef]job.Request{}}
	sampledLog := log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Minute})
	l.reader = newTopicReader(cluster, settings.CommandTopic, sampledLog)
	services.Commands = &router{reader: l.reader, offsets: offsets, unmatchedSet: unmatchedSet, topics: topics, connectedSignal: l.connectedSignal}
	services.ListPoolMembers = func(ctx context.Context) (map[string]bool, error) { return l.pool.listMembers(ctx) }
	l.jobs = job.NewManager(services)
	l.dispatcher = &dispatcher{jobs: l.jobs, reader: l.reader, offsets: offsets, unmatchedSet: unmatchedSet, peers: newPeerJobs(), sampledLog: sampledLog}
	l.pool = &poolMember{settings: settings, serviceID: l.serviceID, topics: topics, reader: l.reader, offsets: offsets, registry: l.jobs.Registry, dispatcher: l.dispatcher, log: log}
	return l, nil
}

// Run serves until ctx ends, which suspends the jobs, or until the jobs have ended after Retire.
func (l *CommandListener) Run(ctx context.Context) error {
	defer l.jobs.Directory.Close()
	defer l.jobs.ShardIndices.Close()
	defer l.reader.cluster.Close()
	// Reports go on until the last job is suspended.
	var reporting, serving sync.WaitGroup
	reportingCtx, endReporting := context.WithCancel(context.WithoutCancel(ctx))
	statusCtx, endStatus := context.WithCancel(reportingCtx)
	reporting.Go(func() { l.jobs.Reporter.Run(reportingCtx) })
	reporting.Go(func() { l.sendStatusPeriodically(statusCtx) })

	ctx, cancel := context.WithCancel(ctx)
	serving.Go(func() { l.jobs.Run(ctx) })
	serving.Go(func() {
		l.jobs.Registry.WaitUntilRetired(ctx)
		cancel()
	})
	err := l.serve(ctx)
	cancel()
	serving.Wait()
	l.jobs.Wait()
	endStatus()
	l.jobs.Reporter.Flush(shutdownFlushTimeout)
	endReporting()
	reporting.Wait()
	return err
}

// serve handles commands until ctx ends.
func (l *CommandListener) serve(ctx context.Context) error {
	var loggedAt time.Time
	addressedFrom, err := retryRequest(ctx, func() (offsetMap, error) {
		offsets, err := l.connect(ctx)
		if l.connectErr.Store(&err); err != nil && !kafka.IsNonRetriable(err) && ctx.Err() == nil && time.Since(loggedAt) > 30*time.Second {
			loggedAt = time.Now()
			l.log.Warn().Err(err).Strs("brokers", l.settings.Kafka.Brokers).Msg("waiting for Kafka")
		}
		return offsets, err
	})
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	l.log.Info().Str("service_id", l.serviceID).Strs("topics", l.pool.topics).Str("output", l.settings.OutputPrefix).Msg("waiting for commands")
	close(l.connectedSignal)
	l.sendStatus()

	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	workers.Go(func() { l.reader.run(ctx, l.pool.offsets.setOffsets) })
	workers.Go(func() { l.watchTopics(ctx) })
	workers.Go(func() { l.dispatcher.resolveUnmatched(ctx) })
	workers.Go(func() {
		l.dispatcher.peers.run(ctx, l.reader.cluster, l.settings.StatusTopic, time.Now().Add(-l.settings.StatusInterval).UnixNano())
	})
	workers.Go(func() { l.processAddressed(ctx, addressedFrom) })
	return l.pool.run(ctx)
}

// connect fixes the offsets from which the writer reads commands, and returns those for the starts with its service_id.
func (l *CommandListener) connect(ctx context.Context) (addressedFrom offsetMap, err error) {
	cluster := l.reader.cluster
	partitions, err := cluster.ListPartitions(ctx, l.pool.topics...)
	if err != nil {
		return nil, err
	}
	if addressedFrom, err = cluster.ListEndOffsets(ctx, partitions); err != nil {
		return nil, err
	}
	from, err := l.pool.offsets.initializeOffsets(ctx, addressedFrom)
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		l.pool.setError(err)
	}
	if name := l.settings.ServiceName; name != "" {
		storedOffsets, err := l.jobs.Store.LoadListenerOffsets(name)
		if err != nil {
			l.log.Warn().Err(err).Msg("the starts that were addressed to this writer while it was down are lost")
		}
		lowerOffsets(addressedFrom, storedOffsets)
		l.saveAddressedOffsets(addressedFrom)
	}
	if err := cluster.EnsureTopic(ctx, l.settings.StatusTopic); err != nil {
		l.log.Warn().Err(err).Str("topic", l.settings.StatusTopic).Msg("the status topic is missing and cannot be created; JSON reports are lost until it exists")
	}
	lowerOffsets(from, addressedFrom)
	l.reader.followTopics(ctx, l.pool.topics, from)
	l.reader.refreshMetadata(ctx)
	return addressedFrom, nil
}

// watchTopics keeps the reader's partitions and the list of waiting starts up to date.
func (l *CommandListener) watchTopics(ctx context.Context) {
	for kafka.SleepContext(ctx, metadataInterval) {
		l.reader.refreshMetadata(ctx)
		if len(l.reader.commands.filterRequests(l.pool.offsets.isWaitingStart)) > 0 {
			l.pool.offsets.fetchOffsets(ctx)
		}
		l.reader.commands.pruneRequests(l.pool.offsets.isWaitingStart)
	}
}

// processAddressed handles the starts whose service_id names this writer.
func (l *CommandListener) processAddressed(ctx context.Context, from offsetMap) {
	processor{
		accepts: func(request *job.Request) bool {
			isAddressed := request.ServiceID != "" && (request.ServiceID == l.serviceID || request.ServiceID == l.settings.ServiceName)
			return request.Kind == command.Start && request.Err == nil && isAddressed && slices.Contains(l.pool.topics, request.Ref.Topic)
		},
		handle:   func(request job.Request) bool { return l.dispatcher.dispatchAddressed(ctx, request) },
		isUrgent: func(*job.Request) bool { return true },
		commit:   l.saveAddressedOffsets,
	}.run(ctx, l.reader, from)
}

// saveAddressedOffsets lets a writer with a --service-name continue after a restart.
func (l *CommandListener) saveAddressedOffsets(offsets offsetMap) (succeeded bool) {
	if l.settings.ServiceName == "" {
		return true
	}
	err := l.jobs.Store.SaveListenerOffsets(l.settings.ServiceName, offsets)
	if err != nil {
		l.dispatcher.sampledLog.Warn().Err(err).Msg("cannot save the offsets of the command topics")
	}
	return err == nil
}

// Retire makes the service take no more starts, and end once its jobs have.
func (l *CommandListener) Retire() { l.jobs.Registry.Retire() }

// Ready returns why the writer cannot take commands now, or nil.
func (l *CommandListener) Ready() error {
	return cmp.Or(*l.connectErr.Load(), l.reader.getError(), l.pool.getError())
}

// History returns the final reports of all writers of the output directory.
func (l *CommandListener) History() jobstore.History { return l.jobs.Store.History() }

// Status describes the service and its jobs.
func (l *CommandListener) Status() (status report.Status) {
	l.jobs.Registry.ReportStatus(l.describeService(), func(complete report.Status, _ []ess.Heartbeat) { status = complete })
	return status
}

// describeService returns a status without jobs.
func (l *CommandListener) describeService() report.Status {
	status := report.Status{
		Header: l.jobs.Reporter.NewHeader(report.TypeStatus), Host: l.host, Version: version.Commit,
		IntervalMS: l.settings.StatusInterval.Milliseconds(), UptimeS: int64(time.Since(l.startedAt).Seconds()), Waiting: []report.WaitingStart{},
	}
	status.DiskFree, status.DiskSize = l.jobs.Directory.Space()
	if err := l.Ready(); err != nil {
		status.NotReady = err.Error()
	}
	for _, start := range l.reader.commands.filterRequests(l.pool.offsets.isWaitingStart) {
		if len(status.Waiting) < maxListedWaiting && !l.jobs.Registry.AcceptsCommands(start.JobID) && !l.dispatcher.peers.handlesRequest(&start) {
			status.Waiting = append(status.Waiting, report.WaitingStart{JobID: start.JobID, FileName: start.FileName, SentTime: start.SentNs / 1e6})
		}
	}
	return status
}

// sendStatus sends only the heartbeats of resumed jobs until the writer is connected, because clients take a status as the signal to send commands.
func (l *CommandListener) sendStatus() {
	send := l.jobs.Reporter.SendHeartbeats
	select {
	case <-l.connectedSignal:
		send = l.jobs.Reporter.SendStatus
	default:
	}
	l.jobs.Registry.ReportStatus(l.describeService(), send)
}

func (l *CommandListener) sendSuspension(heartbeat ess.Heartbeat) {
	l.jobs.Reporter.SendSuspension(l.describeService(), heartbeat)
}

func (l *CommandListener) sendStatusPeriodically(ctx context.Context) {
	for ticks := time.Tick(l.settings.StatusInterval); ; l.sendStatus() {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}
