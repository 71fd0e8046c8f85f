package job

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"nxwriter/internal/job/handover"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/report"
)

const notificationRetryDelay = 5 * time.Second

// startHandoverStep runs step in a worker after delay, and passes its error to newEvent unless the job has left this process.
func (s *supervisor) startHandoverStep(delay time.Duration, failureMessage string, step func(*jobstore.Record) error, newEvent func(error) Event) {
	record := s.job.Record
	s.workers.Go(func() {
		if !kafka.SleepContext(s.ctx, delay) {
			return
		}
		err := step(&record)
		if err != nil && s.ctx.Err() != nil {
			return
		} else if err != nil {
			s.log.Error().Err(err).Str("file", record.Finished.Path).Msg(failureMessage)
			s.manager.Registry.update(func() { s.manager.Registry.counts.handoverFailures++ })
		}
		s.eventQueue.Push(s.checkLease(newEvent(err)))
	})
}

func (s *supervisor) startMove(delay time.Duration) {
	s.startHandoverStep(delay, "cannot move the run to --finished-directory",
		func(record *jobstore.Record) error { return s.file.moveRun(s.ctx, record) },
		func(err error) Event { return MoveEnded{err} })
}

func (s *supervisor) startProgram(delay time.Duration) {
	s.startHandoverStep(delay, "--on-finished failed, and will be retried",
		func(record *jobstore.Record) error {
			return s.manager.program.Run(s.ctx, append(report.Marshal(record.Finished), '\n'))
		},
		func(err error) Event { return ProgramEnded{err} })
}

// queueNotification stores and starts the job that runs --on-finished. If it cannot be stored, ReportDelivered recurs.
func (s *supervisor) queueNotification(record jobstore.Record) Event {
	record.Key = jobstore.NotificationKey(record.Finished)
	switch lease, err := s.manager.Store.Create(record, nil); {
	case err == nil:
		s.manager.resumeJob(s.serviceCtx, record, lease, Adopted{})
	case !errors.Is(err, fs.ErrExist): // otherwise a previous owner has stored it
		s.manager.sampledLog.Error().Err(err).Str("job_id", record.JobID).Msg("cannot store the call of --on-finished")
		time.AfterFunc(notificationRetryDelay, s.newPushFunc(ReportDelivered{}))
		return nil
	}
	return NotificationQueued{}
}

// moveRun moves the job's files to record.MovesTo, or completes the move of a previous owner.
func (f *jobFile) moveRun(ctx context.Context, record *jobstore.Record) error {
	targetPath := outputdir.Join(record.MovesTo, record.FileName)
	if isOwned, err := f.isOwned(record); err != nil {
		return err
	} else if !isOwned { // the source of the master file is removed last
		_, err := os.Lstat(targetPath)
		return err
	}
	target, err := outputdir.Open(record.MovesTo)
	if err != nil {
		return err
	}
	defer target.Close()
	move := handover.Move{SourceDirectory: filepath.Dir(f.directory.Path(record.FileName)), TargetDirectory: filepath.Dir(targetPath)}
	for _, dataFile := range record.Finished.DataFiles {
		move.FileNames = append(move.FileNames, filepath.Base(dataFile.Path))
	}
	move.FileNames = append(move.FileNames, filepath.Base(targetPath))
	if err := target.CreateParents(record.FileName); err != nil {
		return err
	}
	if err := cmp.Or(move.Publish(ctx), f.lease.Renew()); err != nil {
		return err
	}
	if err := move.RemoveSources(); err != nil {
		f.log.Warn().Err(err).Msg("the run is in --finished-directory, but a copy remains in the output directory")
	}
	return nil
}

// isInFinishedDirectory reports whether a moved run is known to have a file name.
func (m *Manager) isInFinishedDirectory(fileName string) bool {
	if m.Settings.FinishedDirectory == "" {
		return false
	}
	_, err := os.Lstat(outputdir.Join(m.Settings.FinishedDirectory, fileName))
	return err == nil // an unreachable directory must not keep a run from being recorded
}
