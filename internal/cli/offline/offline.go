// Package offline writes files without a service: a window of Kafka's records,
// through the service's own code, and templates.
package offline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/internal/job"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/structure"
	"nxwriter/streammaster"
	"nxwriter/writer"
)

const progressInterval = 250 * time.Millisecond

// Write runs a start command, whose file name is a path, to its end. If ctx
// ends first the job is aborted, and the report in the file has ok false.
func Write(ctx context.Context, start command.Command, settings config.Job, log zerolog.Logger, reportProgress func(report.Job)) (report.Finished, error) {
	sentNs := time.Now().UnixNano()
	start = job.ApplyDefaults(start, settings)
	plan, err := job.NewPlan(start)
	if err != nil {
		return report.Finished{}, err
	}
	if _, err := settings.Kafka.ListTopics(ctx, settings.MetadataTimeout); err != nil { // the job itself would retry indefinitely
		return report.Finished{}, err
	}
	budget := streammaster.NewBudget(settings.MemoryBudget)
	task, err := createTask(plan, start.FileName, settings, budget)
	if err != nil {
		return report.Finished{}, err
	}
	var shards localShards
	defer shards.stop()
	if topics := plan.BulkTopics(); len(topics) > 0 {
		if task.Shards, err = &shards, shards.start(ctx, start, topics, settings, budget, log); err != nil {
			return report.Finished{}, errors.Join(err, task.File.Suspend(), os.Remove(start.FileName))
		}
	}

	task.SentNs, task.Revision = sentNs, 1
	master := streammaster.New(task, settings, budget, log)
	defer context.AfterFunc(ctx, func() { shards.abort(); master.Abort() })()
	done := make(chan streammaster.Outcome)
	go func() { done <- master.Run(context.WithoutCancel(ctx)) }()
	for {
		select {
		case <-time.After(progressInterval):
			reportProgress(master.Status())
		case outcome := <-done:
			finished := outcome.Report
			finished.Header, finished.Metadata = report.Header{Type: report.TypeFinished, Time: time.Now().UnixMilli()}, []byte("{}")
			finished.SetPath(start.FileName)
			return finished, nil
		}
	}
}

func createTask(plan *job.Plan, path string, settings config.Job, budget *streammaster.Budget) (task streammaster.FileWriterTask, err error) {
	err = createFile(path, func(handle *os.File) (err error) {
		task, err = plan.CreateTask(handle, settings.TemplatePrefix, job.NewWriterOptions(settings, budget, ""))
		return err
	})
	return task, err
}

// Template writes the groups, datasets and attributes of a structure.
func Template(s *structure.Structure, path string) error {
	return createFile(path, func(handle *os.File) error { return writer.CreateTemplate(handle, s) })
}

// createFile passes a new file to fill, and removes it if that fails.
func createFile(path string, fill func(*os.File) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	handle, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and no file is ever replaced; remove it or choose another name", path)
	} else if err != nil {
		return err
	}
	if err := fill(handle); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
