package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/internal/job/handover"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/ess"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/protocol/reporter"
	"nxwriter/streammaster"
)

const (
	orphanScanInterval = 500 * time.Millisecond
	// Jobs with suspectCrashCount crashes are resumed suspectInterval apart, so that
	// the job that causes the crashes does not use up the others' attempts.
	suspectCrashCount = 2
	suspectInterval   = 2 * time.Second
	maxHandledEarlier = 1000
)

// The errors of Manager.Start that leave the command unanswered.
var (
	ErrNoSlot  = NewStatusError(http.StatusServiceUnavailable, "this writer has no free slot, or is about to exit")
	ErrRunning = NewStatusError(http.StatusConflict, "another job has this id")
)

// CommandSource is the jobs' view of the command topics. Its methods retry until Kafka responds or ctx ends.
type CommandSource interface {
	// Subscribe passes the job's earlier commands to deliver, and returns. Until ctx ends it
	// then passes the later ones too. deliver must not block.
	Subscribe(ctx context.Context, record jobstore.Record, deliver func(Request)) error
	// CatchUp waits until the commands that are now in Kafka have been delivered.
	CatchUp(ctx context.Context, controlTopic string) error
	// Load restores the fields of an unloaded request.
	Load(ctx context.Context, request *Request) error
	// GetHistory returns the values for Record.FirstUnhandled and Record.HandledEarlier of a new job.
	GetHistory(ctx context.Context, jobID, controlTopic string) (map[kafka.Partition]int64, []jobstore.CommandRef, error)
}

// Services are what the jobs of a process share.
type Services struct {
	Settings     config.Serve
	ServiceID    string
	Directory    *outputdir.Directory
	Store        *jobstore.Store
	ShardIndices *outputdir.Directory // Store.ShardIndexDirectory
	Reporter     *reporter.Reporter
	Commands     CommandSource
	// ListPoolMembers returns whether each member of the pool's consumer group has a free slot, by service id.
	ListPoolMembers func(context.Context) (map[string]bool, error)
	// SendStatus sends a status report now, and SendSuspension the last heartbeat of a suspended job.
	SendStatus     func()
	SendSuspension func(ess.Heartbeat)
	Log            zerolog.Logger
}

// Manager creates the supervisors of a process.
type Manager struct {
	Services
	Registry *Registry

	budget      *streammaster.Budget
	auditor     *streammaster.Auditor
	program     *handover.Program
	sampledLog  zerolog.Logger // for errors that recur
	supervisors sync.WaitGroup
	claims      shardClaims // owned by Run
	// stalledJobs maps a job's key to the free bytes at which it resumes, in case a full disk kept that out of its record.
	stalledJobs sync.Map
}

// NewManager returns a Manager without jobs.
func NewManager(services Services) *Manager {
	budget := streammaster.NewBudget(services.Settings.MemoryBudget)
	return &Manager{
		Services: services, Registry: &Registry{maxJobs: services.Settings.MaxJobs, changeSignal: make(chan struct{})},
		budget: budget, auditor: streammaster.NewAuditor(services.Settings.Job, budget, services.Log),
		program:    handover.NewProgram(services.Settings.OnFinished, services.Settings.OnFinishedTimeout),
		sampledLog: services.Log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Minute}),
	}
}

// Wait waits for all jobs to end or, once their context has ended, to be suspended.
func (m *Manager) Wait() { m.supervisors.Wait() }

// Start handles a valid start command. It returns a reply for the caller to send, or an error, or neither:
// the job is then in the store and answers the command itself. ctx is the lifetime of the job.
func (m *Manager) Start(ctx context.Context, request Request) (*report.Reply, error) {
	knownRecord, done, err := m.Store.Find(request.JobID)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, fmt.Errorf("look for an earlier job with job_id %q: %w", request.JobID, err)
	case slices.Contains(knownRecord.Commands, request.Ref), slices.Contains(knownRecord.HandledEarlier, request.Ref): // read again after a restart
		return nil, nil
	case !done:
		return nil, ErrRunning
	case !m.Directory.IsAbsent(knownRecord.FileName) || m.isInFinishedDirectory(knownRecord.FileName):
		return new(newRepeatedStartReply(&request, &knownRecord)), nil
	}
	record := jobstore.Record{Unanswered: []report.Reply{newReply(&request, http.StatusCreated, "started")}}
	supervisor, build, err := m.createJob(ctx, request.Ref, request.SentNs, request.Command, record)
	if err == nil {
		supervisor.startPayload = request.Payload
		m.supervisors.Go(func() { supervisor.run(supervisor.openFile(func(*jobstore.Record) error { return build() })) })
	}
	return nil, err
}

// createSuccessor creates the job that a switch asks for, with its file, and does not run it yet.
func (m *Manager) createSuccessor(ctx context.Context, predecessor *supervisor, change WindowChange) (*supervisor, error) {
	request, start, previous := *change.Request, *change.Successor, &predecessor.job.Record
	err := m.Commands.Load(ctx, &request)
	start.Structure, start.Metadata = request.Structure, cmp.Or(request.Metadata, previous.Metadata)
	start.MaxDataFileBytes, start.ShardCount = cmp.Or(request.MaxDataFileBytes, new(previous.MaxDataFileBytes)), cmp.Or(request.ShardCount, previous.ShardCount, 1)
	if err == nil && start.Structure == nil {
		start.Instrument, start.Dialect.DropsInvalidNodes = cmp.Or(start.Instrument, previous.Instrument), true
		start.Structure, err = predecessor.lease.LoadStructure()
	}
	if err != nil {
		return nil, fmt.Errorf("read the structure: %w", err)
	}
	record := jobstore.Record{Predecessor: previous.JobID}
	if previous.ESS {
		record.RootJobID, record.HandledEarlier = cmp.Or(previous.RootJobID, previous.JobID), slices.Concat(previous.HandledEarlier, previous.Commands)
	}
	successor, build, err := m.createJob(ctx, request.Ref, request.SentNs, start, record)
	if err != nil {
		return nil, err
	}
	if err := build(); err != nil {
		successor.deleteJob()
		return nil, err
	}
	return successor, nil
}

// createJob completes and stores record, and creates an empty file. build then writes the static part of the file.
func (m *Manager) createJob(ctx context.Context, startRef jobstore.CommandRef, sentNs int64, start command.Command, record jobstore.Record) (s *supervisor, build func() error, err error) {
	start = ApplyDefaults(start, m.Settings.Job)
	record.MaxDataFileBytes, record.ShardCount = *start.MaxDataFileBytes, start.ShardCount
	record.Key, record.JobID, record.FileName = jobstore.JobKey(start.JobID), start.JobID, start.FileName
	record.Instrument, record.Metadata, record.ESS, record.ControlTopic = start.Instrument, start.Metadata, start.ESS, start.ControlTopic
	record.CommandTopic, record.PoolTopic = m.Settings.CommandTopic, m.Settings.PoolTopic
	record.StartNs, record.StopNs, record.SentNs, record.Commands = start.Start, start.Stop, sentNs, []jobstore.CommandRef{startRef}

	// From here on, the pool answers no command for the job id, so its history is stable.
	entry := m.Registry.registerJob(Job{Record: record}, record.Predecessor == "")
	if entry == nil {
		return nil, nil, ErrNoSlot
	}
	plan, lease, err := m.storeJob(ctx, start, &record)
	if err != nil {
		m.Registry.unregisterJob(entry)
		return nil, nil, err
	}
	s = newSupervisor(ctx, m, entry, Job{State: StateCreating, Record: record}, lease)
	var handle *os.File
	if handle, err = s.file.createEmpty(&s.job.Record); err != nil {
		s.deleteJob()
		return nil, nil, err
	}
	return s, func() error {
		defer func() { plan = nil }() // it may be large
		return s.file.writeStaticPart(plan, handle)
	}, nil
}

// storeJob validates a start, adds the history of its job id to record, and stores it.
func (m *Manager) storeJob(ctx context.Context, start command.Command, record *jobstore.Record) (*Plan, *jobstore.Lease, error) {
	_, nameErr := outputdir.Clean(start.FileName)
	plan, planErr := NewPlan(start)
	info, statErr := m.Directory.Stat(start.FileName)
	if err := cmp.Or(nameErr, planErr, statErr); err != nil {
		return nil, nil, NewBadRequestError(err)
	} else if info != nil || m.isInFinishedDirectory(start.FileName) {
		return nil, nil, newFileExistsError(start.FileName)
	}

	firstUnhandled, handledRefs, err := m.Commands.GetHistory(ctx, start.JobID, start.ControlTopic)
	if err != nil {
		return nil, nil, err
	}
	if earlierRecord, done, _ := m.Store.Find(start.JobID); done { // the caller has seen any error
		claimedRefs, err := m.Store.ListClaimedAnswers(start.JobID)
		if err != nil {
			return nil, nil, fmt.Errorf("list the commands of the earlier job with job_id %q: %w", start.JobID, err)
		}
		record.Rerun, handledRefs = true, slices.Concat(earlierRecord.HandledEarlier, earlierRecord.Commands, claimedRefs, handledRefs)
	}
	handledRefs = slices.Concat(record.HandledEarlier, handledRefs)
	record.HandledEarlier = handledRefs[max(0, len(handledRefs)-maxHandledEarlier):]
	for partition, offset := range firstUnhandled {
		if startRef := record.Commands[0]; startRef.Partition() == partition {
			offset = min(offset, startRef.Offset)
		}
		record.FirstUnhandled = append(record.FirstUnhandled, jobstore.Offset{Topic: partition.Topic, PartitionID: partition.ID, Offset: offset})
	}
	lease, err := m.Store.Create(*record, start.Structure)
	if errors.Is(err, fs.ErrExist) {
		return nil, nil, ErrRunning
	} else if err != nil {
		return nil, nil, fmt.Errorf("record the job: %w", err)
	}
	return plan, lease, nil
}

// Run audits closed jobs, and resumes the jobs in the store that have no live owner, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	m.supervisors.Go(func() { m.auditor.Run(ctx) })
	var prunedAt time.Time
	// The random delay keeps two writers from failing each other's claims repeatedly.
	for delay := time.Duration(0); m.claims.waitForScan(ctx, m.Store, delay); delay = orphanScanInterval + rand.N(orphanScanInterval) {
		records, err := m.Store.ListOrphans(m.Settings.TakeoverAfter)
		if err != nil {
			m.sampledLog.Error().Err(err).Msg("cannot read a job's record")
		}
		m.claims.observeOrphans(records)
		slices.SortFunc(records, func(a, b jobstore.Record) int { return b.CrashCount - a.CrashCount })
		for _, record := range records {
			if !m.shouldAdopt(ctx, &record) {
				continue
			}
			if err := m.adoptOrphan(ctx, record); err != nil && !errors.Is(err, jobstore.ErrOwned) {
				m.sampledLog.Error().Err(err).Str("job_id", record.JobID).Msg("cannot resume the job yet")
			} else if err == nil && record.CrashCount >= suspectCrashCount && !kafka.SleepContext(ctx, suspectInterval) {
				return
			}
		}
		if time.Since(prunedAt) > time.Hour {
			prunedAt = time.Now()
			m.Store.Prune()
		}
	}
}

func (m *Manager) shouldAdopt(ctx context.Context, record *jobstore.Record) bool {
	if record.Notification != nil && m.Settings.OnFinished == "" {
		return false
	}
	requiredBytes := record.ResumeAtFreeBytes
	if resumeAtBytes, found := m.stalledJobs.Load(record.Key); found {
		requiredBytes = resumeAtBytes.(int64)
	}
	freeBytes, _ := m.Directory.Space()
	sharesTopic := record.CommandTopic == m.Settings.CommandTopic || record.PoolTopic != "" && record.PoolTopic == m.Settings.PoolTopic
	switch {
	case !sharesTopic, m.Registry.containsJob(func(job *Job) bool { return job.Record.Key == record.Key }):
		return false
	case record.IsShard():
		return m.shouldClaimShard(ctx, record, freeBytes >= requiredBytes)
	default:
		return freeBytes >= requiredBytes && !m.Registry.isRetiring()
	}
}

// WakeStalled resumes a job that waits for disk space, so that it can read an abort.
func (m *Manager) WakeStalled(record *jobstore.Record) {
	if _, found := m.stalledJobs.Load(record.Key); found || record.ResumeAtFreeBytes > 0 {
		m.stalledJobs.Store(record.Key, int64(0))
	}
}

func (m *Manager) adoptOrphan(ctx context.Context, record jobstore.Record) error {
	lease, err := m.Store.Claim(record, m.Settings.TakeoverAfter)
	if err != nil {
		return err
	}
	record, err = lease.LoadRecord()
	isFree, statErr := isNameFree(m.Directory, record.FileName)
	if err = cmp.Or(err, statErr); err != nil {
		lease.Release()
		return err
	}
	if _, found := m.stalledJobs.LoadAndDelete(record.Key); found {
		record.Stalled, record.ResumeAtFreeBytes = true, max(1, record.ResumeAtFreeBytes)
	}
	event := Adopted{FileNameTaken: !isFree && !record.File.Exists() && record.Finished == nil && !record.IsRevision()}
	if record.IsShard() {
		coordinator, err := m.findCoordinator(&record)
		event = Adopted{CoordinatorEnded: coordinator == nil && err == nil}
	}
	m.resumeJob(ctx, record, lease, event)
	return nil
}

func (m *Manager) resumeJob(ctx context.Context, record jobstore.Record, lease *jobstore.Lease, event Adopted) {
	job := Job{State: StateAdopted, Record: record}
	supervisor := newSupervisor(ctx, m, m.Registry.registerJob(job, false), job, lease)
	m.supervisors.Go(func() { supervisor.run(event) })
}
