package main

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"syscall"
	"time"
	"uuid"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
)

// benchmarkPaths times a backlog on the other ways that a job can take.
func (b *bench) benchmarkPaths() error {
	b.beginSection("paths", "Path", "nxwriter", "Time over one job's", "CPU over one job's")
	events := largeEvents
	events.name, events.messages = "One job, 8,000 × 12,400 events", 8000
	return b.withBacklog(events, func(q *backlog) error {
		b.touchBytes = 5 * q.bytes
		names := []string{q.name, "Four jobs at once, each of it all", "A switch in the middle, sent at once", "Killed in the middle, from the restart on", "With the status page and a preview open"}
		var candidates []candidate
		for _, work := range []func(*service) (cost, error){drainBacklog(q), runFourJobs(q), runSwitch(q), runKill(q), runWithPage(q)} {
			candidates = append(candidates, b.withService(*writerPath, work))
		}
		costs, err := measureMedians(candidates...)
		for i, c := range costs {
			b.printRow(names[i], c.String(), formatRatio(c.Seconds, costs[0].Seconds), formatRatio(c.CPU, costs[0].CPU))
		}
		return err
	})
}

func runFourJobs(q *backlog) func(*service) (cost, error) {
	return func(s *service) (cost, error) {
		return s.measureJobs(q, func() [][]string {
			return [][]string{{s.startJob(q)}, {s.startJob(q)}, {s.startJob(q)}, {s.startJob(q)}}
		})
	}
}

func runSwitch(q *backlog) func(*service) (cost, error) {
	return func(s *service) (cost, error) {
		return s.measureJobs(q, func() [][]string {
			first, second := s.startJob(q), uuid.New().String()
			s.sendCommand(s.commands, command.Command{Kind: command.Switch, JobID: first, NewJobID: second, FileName: second, Start: q.start.Add(span / 2).UnixNano()}.EncodeJSON())
			return [][]string{{first, second}}
		})
	}
}

// runWithPage restarts the writer with --http, and requests the status and a preview as an open page does.
func runWithPage(q *backlog) func(*service) (cost, error) {
	const pollInterval = 2 * time.Second
	return func(s *service) (cost, error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return cost{}, err
		}
		address := listener.Addr().String()
		s.stopProcess(syscall.SIGTERM)
		s.extraArgs, s.hasHeartbeat = []string{"--http", address}, false
		if err := cmp.Or(listener.Close(), s.startProcess(), s.warmUp(), s.touchMemory()); err != nil {
			return cost{}, err
		}
		return s.measureJobs(q, func() [][]string {
			id, processCtx := s.startJob(q), s.processCtx
			preview := "/preview?" + url.Values{"job_id": {id}, "path": {q.feeds[0].paths[0]}, "module": {q.module}}.Encode()
			go func() {
				for delay := pollInterval / 8; kafka.SleepContext(processCtx, delay); delay = pollInterval {
					for _, path := range []string{"/status", preview} {
						if response, err := http.Get("http://" + address + path); err == nil { // it fails once the writer has exited
							response.Body.Close()
						}
					}
				}
			}()
			return [][]string{{id}}
		})
	}
}

func runKill(q *backlog) func(*service) (cost, error) {
	return func(s *service) (cost, error) {
		id, deadline := s.startJob(q), time.Now().Add(jobTimeout)
		for info, _ := os.Stat(s.getFilePath(id)); info == nil || info.Size() < q.bytes/2; info, _ = os.Stat(s.getFilePath(id)) {
			if time.Sleep(time.Millisecond); time.Now().After(deadline) {
				return cost{}, errors.New("the file does not grow")
			}
		}
		s.stopProcess(syscall.SIGKILL)
		if err := s.startProcess(); err != nil {
			return cost{}, err
		}
		return s.measureJobs(q, func() [][]string { return [][]string{{id}} })
	}
}
