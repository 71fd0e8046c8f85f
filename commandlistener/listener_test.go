package commandlistener_test

import (
	"context"
	"encoding/json/v2"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/commandlistener"
	"nxwriter/internal/config"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/recovery"
	"nxwriter/internal/kafka/embedded"
	"nxwriter/internal/protocol/report"
)

func TestMain(m *testing.M) {
	recovery.RunIfChild()
	os.Exit(m.Run())
}

// fixture is a broker and an output directory, shared by successive services.
type fixture struct {
	*testing.T
	settings config.Serve
	client   *kgo.Client
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	s, flags := &fixture{T: t}, pflag.NewFlagSet("", pflag.ContinueOnError)
	options := config.ServeFlags(flags)
	s.checkError(flags.Parse([]string{"--hdf-output-prefix", t.TempDir(), "--time-after-stop", "10ms", "--status-master-interval", "20ms"}))
	var err error
	s.settings, _, err = options.Resolve()
	s.checkError(err)
	broker, err := embedded.Start(s.settings.CommandTopic, s.settings.StatusTopic, "data")
	s.checkError(err)
	t.Cleanup(broker.Close)
	s.settings.UseBroker(broker.Addr)
	s.client, err = s.settings.Kafka.Client(kgo.ConsumeTopics(s.settings.StatusTopic), kgo.DefaultProduceTopic(s.settings.CommandTopic))
	s.checkError(err)
	t.Cleanup(s.client.Close)
	return s
}

func (s *fixture) checkError(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// startService starts a service, and returns what ends it as SIGTERM does.
func (s *fixture) startService() (suspend func()) {
	listener, err := commandlistener.New(s.settings, zerolog.New(zerolog.NewTestWriter(s)))
	s.checkError(err)
	ctx, cancel := context.WithCancel(context.Background())
	endSignal := make(chan struct{})
	go func() {
		defer close(endSignal)
		if err := listener.Run(ctx); err != nil {
			s.Error(err)
		}
	}()
	suspend = func() { cancel(); <-endSignal }
	s.Cleanup(suspend)
	return suspend
}

func (s *fixture) sendCommand(command string) {
	s.checkError(s.client.ProduceSync(s.Context(), kgo.StringRecord(command)).FirstErr())
}

// anyReport has the keys of answers and of final reports.
type anyReport struct {
	report.Answer
	Path     string `json:"path"`
	StopTime int64  `json:"stop_time"`
}

// readReport requires the next report, other than a status, to have the given type.
func (s *fixture) readReport(kind string) (r anyReport) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	for r.Type != kind {
		fetches := s.client.PollRecords(ctx, 1)
		s.checkError(fetches.Err())
		s.checkError(json.Unmarshal(fetches.Records()[0].Value, &r))
		if r.Type != kind && r.Type != report.TypeStatus {
			s.Fatalf("expected a report of type %s, got %+v", kind, r)
		}
	}
	return r
}

func (s *fixture) expectCode(code int) {
	s.Helper()
	if answer := s.readReport(report.TypeAnswer); answer.Code != code {
		s.Fatalf("expected %d, got %+v", code, answer)
	}
}

const start = `{"cmd": "start", "job_id": "a", "file_name": "a.nxs", "start_time": 1000, "nexus_structure":
	{"children": [{"type": "group", "name": "log", "children": [{"module": "f144", "config": {"topic": "data", "source": "s", "dtype": "double"}}]}]}}`

func TestSuspendedJobAppliesStopSentDuringDowntime(t *testing.T) {
	s := newFixture(t)
	suspend := s.startService()
	s.readReport(report.TypeStatus)
	s.sendCommand(start)
	s.expectCode(201)
	suspend()
	if !hdf5.IsClosed(filepath.Join(s.settings.OutputPrefix, "a.nxs")) {
		t.Error("the suspended file does not open")
	}

	s.sendCommand(`{"cmd": "stop", "job_id": "a", "stop_time": 2000}`)
	s.startService()
	s.expectCode(201)
	if f := s.readReport(report.TypeFinished); !f.OK || f.StopTime != 2000 || strings.Contains(strings.Join(f.Warnings, ""), "rebuilt") {
		t.Errorf("got %+v", f)
	}
	s.sendCommand(start)
	s.expectCode(200)
	s.sendCommand(`{"cmd": "stop", "job_id": "a", "stop_time": 3000}`)
	s.expectCode(409)
}

func TestRepeatedStartWarnsOfDifferentWindow(t *testing.T) {
	s := newFixture(t)
	s.startService()
	s.readReport(report.TypeStatus)
	s.sendCommand(start)
	s.expectCode(201)
	for times, warnings := range map[string]int{`"start_time": 1000,`: 0, ``: 0, `"start_time": 2000,`: 1, `"start_time": 1000, "stop_time": 2000,`: 1} {
		s.sendCommand(strings.Replace(start, `"start_time": 1000,`, times, 1))
		if answer := s.readReport(report.TypeAnswer); answer.Code != 200 || len(answer.Warnings) != warnings {
			t.Errorf("%s: got %+v", times, answer)
		}
	}
}

func TestStopFromSlowClockDoesNotCancelPastSwitch(t *testing.T) {
	s := newFixture(t)
	s.settings.TimeAfterStop = time.Hour
	s.startService()
	s.readReport(report.TypeStatus)
	now := time.Now()
	for _, c := range []struct {
		command string
		age     time.Duration
		code    int
	}{
		{start, 3 * time.Second, 201},
		{`{"cmd": "switch", "job_id": "a", "new_job_id": "b", "file_name": "b.nxs"}`, time.Second, 201},
		{`{"cmd": "stop", "job_id": "a"}`, 2 * time.Second, 409},
		{`{"cmd": "stop", "job_id": "a", "stop_time": 2000}`, 0, 409},
	} {
		s.checkError(s.client.ProduceSync(s.Context(), &kgo.Record{Value: []byte(c.command), Timestamp: now.Add(-c.age)}).FirstErr())
		s.expectCode(c.code)
	}
}

// storeOrphan stores a job as a killed writer would have.
func (s *fixture) storeOrphan(record jobstore.Record) {
	record.JobID, record.FileName, record.CommandTopic = "a", "a.nxs", s.settings.CommandTopic
	record.Commands = []jobstore.CommandRef{{Topic: s.settings.CommandTopic, Offset: -1}}
	record.Unanswered = []report.Reply{{Answer: report.Answer{JobID: "a", OK: true, Code: 201}}}
	store, err := jobstore.Open(s.settings.OutputPrefix)
	s.checkError(err)
	lease, err := store.Create(record, []byte(`{"children": []}`))
	s.checkError(err)
	lease.Release()
}

func TestUndeliveredReportsAreResentAfterCrash(t *testing.T) {
	s := newFixture(t)
	s.storeOrphan(jobstore.Record{Finished: &report.Finished{JobID: "a", Message: "as recorded"}})
	s.startService()
	s.expectCode(201)
	if f := s.readReport(report.TypeFinished); f.Message != "as recorded" {
		t.Errorf("got %+v", f)
	}
}

func TestStoredJobWithoutFileIsRun(t *testing.T) {
	s := newFixture(t)
	s.storeOrphan(jobstore.Record{StartNs: 1e9, StopNs: 2e9})
	s.startService()
	s.expectCode(201)
	if f := s.readReport(report.TypeFinished); !f.OK || len(f.Warnings) > 0 || !hdf5.IsClosed(f.Path) {
		t.Errorf("got %+v", f)
	}
}

func TestStoredJobWithoutFileReplacesNoFile(t *testing.T) {
	s := newFixture(t)
	path := filepath.Join(s.settings.OutputPrefix, "a.nxs")
	s.storeOrphan(jobstore.Record{StartNs: 1e9, StopNs: 2e9})
	err := os.WriteFile(path, []byte("older"), 0o666)
	s.startService()
	s.expectCode(409)
	if text, readErr := os.ReadFile(path); errors.Join(err, readErr) != nil || string(text) != "older" {
		t.Errorf("the file holds %q: %v, %v", text, err, readErr)
	}
}
