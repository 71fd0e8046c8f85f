package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"syscall"
	"time"
	"uuid"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
)

const (
	shardCount = 4
	// quotaBytesPerSecond stands for a writer's network link.
	quotaBytesPerSecond = 16e6
	// quotaWindow is Kafka's default quota.window.num times quota.window.size.seconds.
	quotaWindow = 11 * time.Second
	// framesPerWriter frames of frameSide² pixels take about 15 s. Each fills a data file of 1 MiB.
	framesPerWriter, frameSide = 250, 700
)

// benchmarkShards gives four writers four times the frames of one. It runs each case once.
func (b *bench) benchmarkShards() error {
	b.beginSection("shards", "Case", "Time", "MB/s", "CPU s/GB", "Rate over one writer's", "CPU per byte over one writer's")
	camera := load{
		name: "ad00", module: "ad00", size: frameSide, partitions: shardCount, batchBytes: 1 << 20,
		config: map[string]any{"dtype": "uint16", "array_size": []int{frameSide, frameSide}},
	}
	var singleRate, singleCPU float64
	for _, writerCount := range []int{1, shardCount} {
		camera.messages = writerCount * framesPerWriter
		err := b.withBacklog(camera, func(q *backlog) error {
			c, err := b.withService(*writerPath, func(s *service) (cost, error) { return s.drainWithQuotas(q, writerCount) })()
			if err != nil {
				return err
			}
			rate, cpu := float64(q.bytes)/1e6/c.Seconds, c.CPU/(float64(q.bytes)/1e9)
			singleRate, singleCPU = cmp.Or(singleRate, rate), cmp.Or(singleCPU, cpu)
			b.printRow(fmt.Sprintf("%d × %.0f MB/s of quota", writerCount, quotaBytesPerSecond/1e6), formatSeconds(c.Seconds),
				fmt.Sprintf("%.1f", rate), fmt.Sprintf("%.2f", cpu), formatRatio(rate, singleRate), formatRatio(cpu, singleCPU))
			if writerCount == 1 {
				return nil
			}
			if c, err = b.withService(*writerPath, func(s *service) (cost, error) { return s.closeDataFiles(q) })(); err == nil {
				b.printRow(fmt.Sprintf("From stop to finished, %d data files of %d shards", q.messages, shardCount), formatSeconds(c.Seconds), "", "", "", "")
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// drainWithQuotas replaces the service's process by writerCount of them, and returns their total cost for one job.
func (s *service) drainWithQuotas(q *backlog, writerCount int) (total cost, err error) {
	s.stopProcess(syscall.SIGTERM)
	var writers []*service
	var clientIDs []string
	for range writerCount {
		writer, clientID := *s, uniqueName("writer")
		writer.extraArgs = []string{"--shards", fmt.Sprint(writerCount), "-X", "client.id=" + clientID}
		defer s.alterQuota(clientID, true) //nolint:errcheck // a quota of an unused client id is harmless
		if err := cmp.Or(s.alterQuota(clientID, false), writer.startProcess()); err != nil {
			return total, err
		}
		defer writer.stopProcess(syscall.SIGTERM)
		writers, clientIDs = append(writers, &writer), append(clientIDs, clientID)
	}
	errs := make([]error, writerCount)
	var consumers sync.WaitGroup
	for i, clientID := range clientIDs {
		consumers.Go(func() { errs[i] = s.fillQuotaWindow(q.topics[0], clientID) })
	}
	if consumers.Wait(); errors.Join(errs...) != nil {
		return total, errors.Join(errs...)
	}

	readTotalCPU := func() (seconds float64) {
		for _, writer := range writers {
			c, readErr := readCost(writer.process.Process.Pid)
			seconds, err = seconds+c.CPU, errors.Join(err, readErr)
		}
		return seconds
	}
	cpuBefore, began, id := readTotalCPU(), time.Now(), writers[0].startJob(q)
	err = errors.Join(err, writers[0].awaitFiles(id))
	total = cost{Seconds: time.Since(began).Seconds(), CPU: readTotalCPU() - cpuBefore}
	if err != nil {
		return total, err
	}
	return total, q.expected.checkFiles(true, s.getFilePath(id))
}

func (b *bench) alterQuota(clientID string, remove bool) error {
	altered, err := b.admin.AlterClientQuotas(context.Background(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: quotaBytesPerSecond, Remove: remove}},
	}})
	if err != nil {
		return err
	}
	return altered[0].Err
}

// fillQuotaWindow consumes evenly at the quota for one quotaWindow. Kafka would otherwise grant a whole window's bytes at once.
func (b *bench) fillQuotaWindow(topic, clientID string) error {
	client, err := b.cluster.Client(kgo.ClientID(clientID), kgo.ConsumeTopics(topic), kgo.FetchMaxBytes(1<<20), kgo.FetchMaxPartitionBytes(1<<20))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(b.ctx, quotaWindow)
	defer cancel()
	for getDueTime := time.Now(); kafka.SleepContext(ctx, time.Until(getDueTime)); {
		client.PollFetches(ctx).EachRecord(func(record *kgo.Record) {
			getDueTime = getDueTime.Add(time.Duration(float64(len(record.Value)) / quotaBytesPerSecond * float64(time.Second)))
		})
	}
	return b.ctx.Err()
}

// closeDataFiles writes each frame to its own data file, and measures the stop: closing the shards and joining them.
func (s *service) closeDataFiles(q *backlog) (cost, error) {
	id := uuid.New().String()
	s.sendCommand(s.commands, command.Command{
		Kind: command.Start, JobID: id, FileName: id, Structure: q.structure, Start: q.start.UnixNano(), MaxDataFileBytes: new(int64(1 << 20)), ShardCount: shardCount,
	}.EncodeJSON())
	ctx, cancel := context.WithTimeout(s.ctx, jobTimeout)
	defer cancel()
	for paths := []string(nil); len(paths) < q.messages; paths, _ = filepath.Glob(s.getFilePath(id + ".data-*")) {
		if !kafka.SleepContext(ctx, 100*time.Millisecond) {
			return cost{}, fmt.Errorf("the job has written %d data files; expected %d", len(paths), q.messages)
		}
	}
	c, err := s.measure(func() error {
		s.sendCommand(s.commands, command.Command{Kind: command.Stop, JobID: id, Stop: q.stop.UnixNano()}.EncodeJSON())
		return s.awaitFiles(id)
	})
	if err != nil {
		return c, err
	}
	return c, q.expected.checkFiles(true, s.getFilePath(id))
}
