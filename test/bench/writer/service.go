package main

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"uuid"

	"github.com/prometheus/procfs"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/protocol/ess"
	"nxwriter/internal/protocol/report"
)

// service is a writer's process, with topics and a directory of its own. Every
// writer gets the same flags, and its jobs by pl72.
type service struct {
	*bench
	binary, directory string
	commands, pool    string
	extraArgs         []string
	process           *exec.Cmd
	processCtx        context.Context
	client            *kgo.Client
	hasHeartbeat      bool
	jobResults        map[string]error
	idle              cost // of an empty job
}

const jobTimeout = 10 * time.Minute

// withService runs work with a new writer process.
func (b *bench) withService(binary string, work func(*service) (cost, error)) candidate {
	if binary == "" {
		return nil
	}
	return func() (c cost, err error) {
		s := &service{bench: b, binary: binary, commands: uniqueName("commands"), pool: uniqueName("pool"), jobResults: map[string]error{}}
		if s.directory, err = os.MkdirTemp(*outputParent, "bench"); err != nil {
			return c, err
		}
		defer os.RemoveAll(s.directory)
		topics := []string{s.commands, s.commands + "_status", s.pool}
		defer b.deleteTopics(topics...)
		if err = b.createTopics(1, topics...); err != nil {
			return c, err
		}
		if s.client, err = b.cluster.Client(kgo.ConsumeTopics(topics[:2]...), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression())); err != nil {
			return c, err
		}
		defer s.client.Close()
		if err = s.startProcess(); err != nil {
			return c, err
		}
		defer s.stopProcess(syscall.SIGTERM)
		if err = cmp.Or(s.warmUp(), b.touchMemory()); err == nil {
			c, err = work(s)
		}
		if err != nil {
			log, _ := os.ReadFile(s.getFilePath("log"))
			return c, fmt.Errorf("%s: %w\n%s", binary, err, log[max(0, len(log)-2000):])
		}
		return c, nil
	}
}

func (s *service) getFilePath(name string) string { return filepath.Join(s.directory, name) }

func (s *service) startProcess() error {
	log, err := os.Create(s.getFilePath("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	args := []string{"--brokers", strings.Join(s.cluster.Brokers, ","), "--command-status-topic", s.commands, "--job-pool-topic", s.pool, "--hdf-output-prefix", s.directory}
	if s.binary == *peerPath { // these tune the peer, and nxwriter ignores them
		args = append(args, "--max-queued-writes", "10000000", "-X", "fetch.queue.backoff.ms", "5")
	} else {
		args = slices.Concat([]string{"serve"}, args, s.extraArgs)
	}
	process := exec.Command(s.binary, args...)
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	processCtx, cancelProcessCtx := context.WithCancel(context.Background())
	go func() {
		_ = process.Wait() // its log has the cause
		cancelProcessCtx()
	}()
	s.process, s.processCtx = process, processCtx
	return nil
}

func (s *service) stopProcess(signal syscall.Signal) {
	_ = s.process.Process.Signal(signal) // fails if it has ended
	defer time.AfterFunc(10*time.Second, func() { _ = s.process.Process.Kill() }).Stop()
	<-s.processCtx.Done()
}

// warmUp waits until the writer takes jobs, and times an empty one.
func (s *service) warmUp() (err error) {
	if err := s.pollUntil(func() bool { return s.hasHeartbeat }); err != nil {
		return err
	}
	s.waitForPeerToJoin(3 * time.Second)
	q, err := load{module: "ev44"}.planBacklog()
	if err != nil {
		return err
	}
	defer s.deleteTopics(q.topics...)
	err = s.createTopics(1, q.topics...)
	for i := 0; i < 2 && err == nil; i++ {
		s.idle, err = s.measure(func() error { return s.awaitFiles(s.startJob(q)) })
		s.waitForPeerToJoin(time.Second)
	}
	return err
}

// waitForPeerToJoin waits for the peer, which leaves its group for each job and misses commands until it is back.
func (s *service) waitForPeerToJoin(wait time.Duration) {
	if s.binary == *peerPath {
		time.Sleep(wait)
	}
}

func (s *service) measure(work func() error) (cost, error) {
	return measure(s.process.Process.Pid, work)
}

func (s *service) sendCommand(topic string, record []byte) {
	s.client.Produce(s.ctx, &kgo.Record{Topic: topic, Value: record}, nil) // if it is lost, its job never ends
}

// startJob sends a job, which writes the file named by its id.
func (s *service) startJob(q *backlog) (id string) {
	id = uuid.New().String()
	s.sendCommand(s.pool, ess.Start{
		JobID: id, FileName: id, Structure: q.structure, ControlTopic: s.commands, StartTime: uint64(q.start.UnixMilli()), StopTime: uint64(q.stop.UnixMilli()),
	}.Encode())
	return id
}

// awaitFiles waits for closed and synced files. The peer closes its file after its report, and does not sync it.
func (s *service) awaitFiles(ids ...string) error {
	for _, id := range ids {
		if err := errors.Join(s.pollUntil(func() bool { _, ended := s.jobResults[id]; return ended }), s.jobResults[id]); err != nil {
			return err
		}
		if s.binary != *peerPath {
			continue
		}
		for s.hasOpenFile(s.getFilePath(id)) {
			time.Sleep(5 * time.Millisecond)
		}
		file, err := os.Open(s.getFilePath(id))
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) hasOpenFile(path string) bool {
	process, _ := procfs.NewProc(s.process.Process.Pid)
	open, _ := process.FileDescriptorTargets() // none if it has exited
	return s.processCtx.Err() == nil && slices.ContainsFunc(open, func(target string) bool { return filepath.Base(target) == filepath.Base(path) })
}

// pollUntil reads reports until a condition holds.
func (s *service) pollUntil(until func() bool) error {
	ctx, cancel := context.WithTimeout(s.ctx, jobTimeout)
	defer cancel()
	defer context.AfterFunc(s.processCtx, cancel)()
	for !until() {
		fetches := s.client.PollFetches(ctx)
		if ctx.Err() != nil {
			return errors.New("it has exited, or sends no report")
		}
		fetches.EachRecord(func(record *kgo.Record) { s.handleReport(record.Value) })
	}
	return nil
}

func (s *service) handleReport(record []byte) {
	end := func(id string, ok bool, message string) {
		if s.jobResults[id] = nil; !ok {
			s.jobResults[id] = errors.New(message)
		}
	}
	var finalReport report.Finished
	switch {
	case strings.HasPrefix(string(record[:min(len(record), 20)]), `{"type":"finished"`):
		// nxwriter delays its wrdn for NICOS, so this arrives first.
		err := json.Unmarshal(record, &finalReport)
		end(finalReport.JobID, finalReport.OK, cmp.Or(finalReport.Message, fmt.Sprint(err)))
	case len(record) < 8:
	case [4]byte(record[4:]) == ess.StatusID:
		s.hasHeartbeat = true
	case [4]byte(record[4:]) == ess.FinishedID:
		wrdn, err := ess.DecodeFinished(record)
		end(wrdn.JobID, err == nil && !wrdn.ErrorEncountered, wrdn.Message)
	case [4]byte(record[4:]) == ess.AnswerID:
		if answer, _ := ess.DecodeAnswer(record); answer.Outcome == ess.Failure {
			end(answer.JobID, false, answer.Message)
		}
	}
}

// measureJobs measures the jobs that begin starts, and checks each run of files.
func (s *service) measureJobs(q *backlog, begin func() [][]string) (cost, error) {
	var runs [][]string
	c, err := s.measure(func() (err error) {
		runs = begin()
		for _, ids := range runs {
			err = errors.Join(err, s.awaitFiles(ids...))
		}
		return err
	})
	s.stopProcess(syscall.SIGTERM) // the peer opens a closed file once more
	for _, ids := range runs {
		var paths []string
		for _, id := range ids {
			paths = append(paths, s.getFilePath(id))
			if info, err := os.Stat(s.getFilePath(id)); err == nil {
				c.Bytes += info.Size()
			}
		}
		if err == nil { // only nxwriter guarantees an order across partitions
			err = q.expected.checkFiles(s.binary == *writerPath, paths...)
		}
	}
	return c, err
}

// drainBacklog is the work of writing a backlog into one file.
func drainBacklog(q *backlog) func(*service) (cost, error) {
	return func(s *service) (cost, error) {
		return s.measureJobs(q, func() [][]string { return [][]string{{s.startJob(q)}} })
	}
}
