package commandlistener

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"nxwriter/internal/job"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

// answerRetention is how long an answer on the status topic is remembered.
const answerRetention = time.Minute

// peerJobs tracks the jobs and answers on the status topic. Writers with separate output
// directories share no job store, and only this tells them that a job exists. It is safe for concurrent use.
type peerJobs struct {
	mutex       sync.Mutex
	isRunning   map[string]bool         // by job id
	answerTimes map[answerKey]time.Time // when each answer was read
}

type answerKey struct{ cmd, jobID, commandID string }

func newPeerJobs() *peerJobs {
	return &peerJobs{isRunning: map[string]bool{}, answerTimes: map[answerKey]time.Time{}}
}

// run reads the status topic from sinceNs until ctx ends. Without the permission for that, it only retries.
func (p *peerJobs) run(ctx context.Context, cluster *kafka.Cluster, statusTopic string, sinceNs int64) {
	consumer, err := cluster.ConsumeSince(ctx, statusTopic, sinceNs)
	for ; err != nil; consumer, err = cluster.ConsumeSince(ctx, statusTopic, sinceNs) {
		if !kafka.SleepContext(ctx, metadataInterval) {
			return
		}
	}
	for record := range consumer.Records(ctx) {
		p.observeRecord(record.Value)
	}
}

// observeRecord updates the maps from a record of the status topic.
func (p *peerJobs) observeRecord(value []byte) {
	var peerReport struct {
		report.Answer
		Jobs []struct {
			JobID    string `json:"job_id"`
			Revision int    `json:"revision"`
		} `json:"jobs"`
	}
	if report.Unmarshal(value, &peerReport) != nil {
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	switch peerReport.Type {
	case report.TypeAnswer:
		if peerReport.Code != http.StatusNotFound {
			p.answerTimes[answerKey{peerReport.Cmd, peerReport.JobID, peerReport.CommandID}] = time.Now()
		}
		if peerReport.Cmd == string(command.Start) && peerReport.Code == http.StatusCreated {
			p.isRunning[peerReport.JobID] = true
		}
	case report.TypeStatus:
		maps.DeleteFunc(p.answerTimes, func(_ answerKey, readAt time.Time) bool { return time.Since(readAt) > answerRetention })
		for _, listedJob := range peerReport.Jobs {
			if listedJob.Revision == 0 { // a revision takes no commands
				p.isRunning[listedJob.JobID] = true
			}
		}
	case report.TypeFinished:
		delete(p.isRunning, peerReport.JobID)
	}
}

// handlesRequest reports whether a writer has the request's job, or has answered the request.
func (p *peerJobs) handlesRequest(request *job.Request) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	readAt := p.answerTimes[answerKey{string(request.Kind), request.JobID, request.ID}]
	return p.isRunning[request.JobID] || readAt.After(time.Unix(0, request.ReceivedNs).Add(-job.UnmatchedTimeout))
}
