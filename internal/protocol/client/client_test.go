package client

import (
	"encoding/json/v2"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"nxwriter/internal/config"
	"nxwriter/internal/kafka"
	"nxwriter/internal/kafka/embedded"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

func newStatus(writer string, at time.Time, jobs ...report.Job) *report.Status {
	return &report.Status{Header: report.Header{Type: report.TypeStatus, ServiceID: writer, Time: at.UnixMilli()}, IntervalMS: 1000, MaxJobs: 1, Jobs: jobs}
}

func newFinished(job string) *report.Finished {
	return &report.Finished{Header: report.Header{Type: report.TypeFinished}, JobID: job, OK: true}
}

func TestViewFollowsAJobFromWriterToWriter(t *testing.T) {
	v, now := newStatusView(), time.Unix(1e9, 0)
	laterTime := now.Add(10 * time.Second)
	v.addReport(receivedReport{receivedAt: now, status: newStatus("a", now, report.Job{JobID: "j"})})
	if view := v.getOverview(laterTime); view.Alive() || len(view.Writers[0].Jobs) != 1 {
		t.Errorf("expected a silent writer with its job; got %+v", view)
	}
	v.addReport(receivedReport{receivedAt: laterTime, status: newStatus("b", laterTime, report.Job{JobID: "j"})})
	v.addReport(receivedReport{receivedAt: laterTime, status: newStatus("b", now)}) // a duplicate
	if id, err := v.getOverview(laterTime).findOnlyJob(); id != "j" {
		t.Errorf("after the takeover: got %q, %v", id, err)
	}
	v.addReport(receivedReport{finalReport: newFinished("j")})
	v.addReport(receivedReport{finalReport: newFinished("j")})
	if view := v.getOverview(now.Add(overviewPeriod + time.Second)); len(view.Writers) != 1 || len(view.Writers[0].Jobs) != 0 || len(view.Finished) != 1 {
		t.Errorf("expected b alone, idle, and one ended job; got %+v", view)
	}
}

func TestOnlyJobRequiresExactlyOneRunningJob(t *testing.T) {
	v, now := newStatusView(), time.Unix(1e9, 0)
	old, runningJob := report.Job{JobID: "old", StopTime: new(now.UnixMilli())}, report.Job{JobID: "running"}
	v.addReport(receivedReport{receivedAt: now, status: newStatus("a", now, old, runningJob)})
	if id, _ := v.getOverview(now).findOnlyJob(); id != "running" {
		t.Errorf("got %q; expected the job that has not reached its stop", id)
	}
	v.addReport(receivedReport{answer: &report.Answer{Header: report.Header{ServiceID: "a", Time: now.UnixMilli() + 1}, Cmd: "start", Code: 201}})
	if v.isCurrent(v.getOverview(now)) {
		t.Error("a job that has been answered but not yet shown was overlooked")
	}
	v.addReport(receivedReport{receivedAt: now, status: newStatus("a", now.Add(time.Second), runningJob, report.Job{JobID: "new", FileName: "n.nxs"})})
	if _, err := v.getOverview(now).findOnlyJob(); !v.isCurrent(v.getOverview(now)) || err == nil || !strings.Contains(err.Error(), "new (n.nxs)") {
		t.Errorf("got %v; expected both jobs listed", err)
	}
}

func TestDialWaitsForTheLeaderOfANewTopic(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "commands", "reports"))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	leaderless := 3
	cluster.ControlKey(kmsg.ListOffsets.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.ListOffsetsResponse)
		response.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: "reports", Partitions: []kmsg.ListOffsetsResponseTopicPartition{{ErrorCode: kerr.LeaderNotAvailable.Code}}}}
		leaderless--
		return response, nil, leaderless >= 0
	})
	c, err := Dial(t.Context(), config.Client{Kafka: kafka.Config{Brokers: cluster.ListenAddrs()}, CommandTopic: "commands", StatusTopic: "reports", Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	c.Close()
}

func TestClientWithBroker(t *testing.T) {
	broker, err := embedded.Start("commands", "reports")
	if err != nil {
		t.Fatal(err)
	}
	defer broker.Close()
	s := config.Client{Kafka: kafka.Config{Brokers: []string{broker.Addr}}, CommandTopic: "comands", StatusTopic: "reports", Timeout: time.Minute}
	if _, err := Dial(t.Context(), s); err == nil || !strings.Contains(err.Error(), `did you mean "commands"`) {
		t.Errorf("a mistyped topic gave %v", err)
	}
	service, _ := s.Kafka.Client(kgo.ConsumeTopics("commands"), kgo.DefaultProduceTopic("reports"))
	defer service.Close()
	produceReports := func(reports ...any) {
		for _, r := range reports {
			record, _ := json.Marshal(r)
			if err := service.ProduceSync(t.Context(), &kgo.Record{Value: record}).FirstErr(); err != nil {
				t.Error(err)
			}
		}
	}
	produceReports(newStatus("a", time.Now(), report.Job{JobID: "j"}), newFinished("j"))

	s.CommandTopic = "commands"
	c, err := Dial(t.Context(), s)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	answerSignal := make(chan struct{})
	go func() {
		defer close(answerSignal)
		request, _ := command.Decode(service.PollRecords(t.Context(), 1).Records()[0].Value, time.Now())
		header := report.Header{Type: report.TypeAnswer}
		produceReports("junk", report.Answer{Header: header, JobID: "j", CommandID: "another's"}, report.Answer{Header: header, JobID: "j", CommandID: request.ID, OK: true, Code: 200})
	}()
	stop := command.Command{Kind: command.Stop, JobID: "j"}
	answer, err := c.Ask(t.Context(), stop)
	if <-answerSignal; err != nil || !answer.OK {
		t.Fatalf("got %+v, %v; expected this command's own answer", answer, err)
	}
	if f, err := c.Await(t.Context(), answer, func(report.Job, time.Time) {}); err != nil || f.JobID != "j" {
		t.Errorf("waiting for a job that had ended gave %+v, %v", f, err)
	}

	c.settings.Timeout = 300 * time.Millisecond
	if _, err := c.Ask(t.Context(), stop); !errors.Is(err, ErrNoAnswer) && !errors.Is(err, kafka.ErrUnreachable) {
		t.Errorf("with nobody to answer: %v", err)
	}
}
