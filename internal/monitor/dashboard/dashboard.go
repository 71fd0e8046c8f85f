// Package dashboard serves the status page: the pool's writers and jobs, the
// finished runs, and previews of the streams. It is read-only.
//
// It takes other writers' state from the status topic and previews from the data
// topics, so any writer can show the whole pool and no job does any work for it.
package dashboard

import (
	"cmp"
	"context"
	"embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io/fs"
	"net/http"
	"strconv"

	"github.com/klauspost/compress/gzhttp"

	"nxwriter/internal/config"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/monitor/logging"
	"nxwriter/internal/protocol/report"
)

// Service is the writer that serves the page. Its methods are called concurrently.
type Service interface {
	Status() report.Status
	History() jobstore.History
}

const defaultRecentCount = 20

//go:embed page
var pageFiles embed.FS

type dashboard struct {
	pool     *pool
	history  *history
	previews *previewer
}

// New returns the handler of the page and its data. It follows the pool until ctx ends.
func New(ctx context.Context, settings config.Serve, service Service) (http.Handler, error) {
	cluster, err := settings.Kafka.Connect(settings.MetadataTimeout)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, cluster.Close)
	d := &dashboard{history: newHistory(service.History()), previews: newPreviewer(cluster)}
	d.pool = &pool{service: service, onFinished: d.history.addAnnounced}
	go d.pool.followStatusTopic(ctx, settings)
	go d.pool.recordTrends(ctx)

	page, _ := fs.Sub(pageFiles, "page") // fails only on a malformed name
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /status", serveJSON(d.getStatus))
	mux.Handle("GET /report", serveJSON(d.getReport))
	mux.Handle("GET /preview", serveJSON(d.getPreview))
	return gzhttp.GzipHandler(mux), nil
}

func serveJSON[T any](get func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		value, err := get(request)
		var body []byte
		if err == nil {
			body, err = json.Marshal(value, jsontext.AllowInvalidUTF8(true))
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			http.Error(w, err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(logging.EscapeJSON(body)) // fails if the client has disconnected
		}
	}
}

// statusResponse is this writer's status report, and what it knows of the pool.
type statusResponse struct {
	report.Status
	Writers      []writerStatus        `json:"writers"`
	PoolWaiting  []report.WaitingStart `json:"pool_waiting"`
	PoolError    string                `json:"pool_error,omitzero"`
	Recent       []finishedRun         `json:"recent"` // newest first
	RecentTotal  int                   `json:"recent_total"`
	HistoryError string                `json:"history_error,omitzero"`
	Trend        []trendPoint          `json:"history"`
}

func (d *dashboard) getStatus(request *http.Request) (statusResponse, error) {
	writers, poolErr := d.pool.listWriters()
	recentCount, _ := strconv.ParseUint(request.FormValue("recent"), 10, 31)
	runs, runCount, historyErr := d.history.listRuns(cmp.Or(int(recentCount), defaultRecentCount))
	return statusResponse{
		Status: writers[0].Status, Writers: writers, PoolWaiting: listWaitingStarts(writers), PoolError: getMessage(poolErr),
		Recent: runs, RecentTotal: runCount, HistoryError: getMessage(historyErr),
		Trend: d.pool.getTrend(),
	}, nil
}

func getMessage(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (d *dashboard) getReport(request *http.Request) (report.Finished, error) {
	return d.history.getReport(request.FormValue("id"))
}

func (d *dashboard) getPreview(request *http.Request) (preview, error) {
	job, stream, err := d.pool.findStream(request.FormValue("job_id"), request.FormValue("path"), request.FormValue("module"))
	if err != nil {
		return preview{}, err
	}
	if stream.Events > 0 {
		return buildRatePreview(d.pool.getEventCounts(streamKey{job.JobID, stream.Path}), stream.Gaps), nil
	}
	return d.previews.readPreview(request.Context(), job, stream)
}
