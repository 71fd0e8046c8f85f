package monitor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/protocol/report"
)

type fakeSource struct {
	status   report.Status
	readyErr error
}

func (f *fakeSource) Status() report.Status   { return f.status }
func (*fakeSource) History() jobstore.History { return jobstore.History{} }
func (f *fakeSource) Ready() error            { return f.readyErr }

const markup = `<img src=x onerror="document.title='run'">`

func newBusySource() *fakeSource {
	motor := report.Stream{Path: "/entry/m1", Topic: "motion", Source: "Mtr.RBV", Module: "f144", Messages: 9, Written: 6, Outside: 1, Repeats: 2}
	return &fakeSource{
		status: report.Status{
			Header: report.Header{ServiceID: "w-pid:1-00ab"}, UptimeS: 70, JobsFinished: 3, JobsFailed: 1,
			Jobs: []report.Job{{
				JobID: "run1", State: report.StateWriting, FileName: markup, Size: 5_400_000,
				Topics: []report.Topic{
					{Name: "motion", Lag: 4, KafkaLatencyMS: 1500, Partitions: []report.Partition{{Received: 20, TooShort: 1, Malformed: 2}}},
					{Name: "events", Lag: 3, BytesPerSecond: 100, Partitions: []report.Partition{{ID: 0}, {ID: 1, Gaps: 1}}},
				},
				Streams: []report.Stream{
					motor, motor,
					{Path: "/entry/m1", Topic: "motion", Source: "Mtr.RBV", Module: "al00", Companion: true},
					{Path: "/entry/quiet", Topic: "motion", Source: "é 1\nfake;..x", Module: "f144"},
					{Path: "/entry/bank", Topic: "events", Source: markup, Module: "ev44", Messages: 5, Rejected: 5},
				},
			}},
		},
	}
}

var loopback = environment{
	getHostName: func(context.Context) string { return "node.example.org" }, countHDF5Handles: func() int { return 7 },
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T) net.Listener {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func serve(t *testing.T, source Source) string {
	settings := config.Serve{HTTP: "127.0.0.1:0"}
	settings.UseBroker(listen(t).Addr().String()) // it never answers
	return "http://" + must(start(t.Context(), settings, source, zerolog.Nop(), loopback))
}

func request(t *testing.T, method, url string) (code int, header http.Header, body string) {
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), method, url, nil)))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))
}

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.3000s", part, text)
		}
	}
}

func TestEndpoints(t *testing.T) {
	url := serve(t, &fakeSource{readyErr: errors.New("no broker answers")})
	for _, c := range []struct {
		method, path string
		code         int
		body         string
	}{
		{"GET", "/", 200, "<title>nxwriter"},
		{"GET", "/healthz", 200, "ok"},
		{"GET", "/readyz", 503, "no broker answers"},
		{"GET", "/metrics", 200, "nxwriter_ready 0"},
		{"GET", "/status", 200, `"recent":[]`},
		{"GET", "/report?id=absent", 404, ""},
		{"GET", "/preview?job_id=absent", 404, "absent"},
		{"GET", "/monitor.go", 404, ""},
		{"POST", "/status", 405, ""},
	} {
		code, header, body := request(t, c.method, url+c.path)
		if code != c.code {
			t.Errorf("%s %s: code %d, expected %d", c.method, c.path, code, c.code)
		}
		assertContains(t, body, c.body)
		assertContains(t, header.Get("Content-Security-Policy"), "default-src 'none'")
	}
}

func TestNoStreamIsSilentBeforeTheStart(t *testing.T) {
	source := newBusySource()
	source.status.Jobs[0].State = report.StateWaiting
	_, _, body := request(t, "GET", serve(t, source)+"/metrics")
	assertContains(t, body, `{condition="silent",job_id="run1"} 0`+"\n", `{condition="rejecting",job_id="run1"} 1`+"\n")
}

func TestMetrics(t *testing.T) {
	_, _, body := request(t, "GET", serve(t, newBusySource())+"/metrics")
	assertContains(t, body,
		"nxwriter_jobs_failed_total 1\n",
		`nxwriter_job_streams{condition="silent",job_id="run1"} 1`+"\n",
		`nxwriter_job_streams{condition="rejecting",job_id="run1"} 1`+"\n",
		`nxwriter_job_samples_total{job_id="run1",outcome="written"} 12`+"\n",
		`nxwriter_topic_lag_messages{job_id="run1",topic="motion"} 4`+"\n",
		`nxwriter_topic_latency_seconds{job_id="run1",topic="motion"} 1.5`+"\n",
		`nxwriter_topic_errors_total{job_id="run1",reason="gap",topic="events"} 1`+"\n",
	)
	for _, file := range []string{"../../deploy/alerts.yml", "../../docs/monitoring.md"} {
		for _, name := range regexp.MustCompile(`nxwriter_\w+`).FindAllString(string(must(os.ReadFile(file))), -1) {
			assertContains(t, body, "# TYPE "+name+" ")
		}
	}
}

func TestMetricsAreBoundedAndValid(t *testing.T) {
	largeJob := report.Job{JobID: "huge"}
	for i := range 50_000 {
		largeJob.Streams = append(largeJob.Streams, report.Stream{Source: fmt.Sprint(i), Written: 1})
	}
	for i := range 5000 {
		largeJob.Topics = append(largeJob.Topics, report.Topic{Name: fmt.Sprint(i), Lag: 1, Partitions: make([]report.Partition, 2)})
	}
	source := &fakeSource{status: report.Status{Jobs: []report.Job{largeJob, {JobID: "\x1b\a\r\u009b\u202e"}, {JobID: "a\xff\"\n", Size: 1}, {JobID: "a\xfe\"\n", Size: 2}}}}
	_, _, body := request(t, "GET", serve(t, source)+"/metrics")
	assertContains(t, body, `nxwriter_job_size_bytes{job_id="a�\"\\n"} 3`, `nxwriter_topic_lag_messages{job_id="huge",topic="(other)"} 4900`)
	if strings.ContainsAny(body, "\x1b\a\r\u009b\u202e") {
		t.Error("a label holds a control character")
	}
	if n := strings.Count(body, "\nnxwriter_"); n > 1300 {
		t.Errorf("%d series", n)
	}
}

func TestServeMetricsOfAnotherProgram(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewCounter(prometheus.CounterOpts{Name: "lines_total"}))
	address := must(ServeMetrics(t.Context(), "127.0.0.1:0", registry, func() error { return nil }, zerolog.Nop()))
	_, _, body := request(t, "GET", "http://"+address+"/metrics")
	assertContains(t, body, "lines_total 0")
}

func TestGraphite(t *testing.T) {
	carbon := listen(t)
	must(start(t.Context(), config.Serve{GraphiteAddress: carbon.Addr().String(), ServiceName: "loki"}, newBusySource(), zerolog.Nop(), loopback))
	text := string(must(io.ReadAll(must(carbon.Accept()))))
	wellFormed := regexp.MustCompile(`^kafka-to-nexus\.node_example_org\.loki(\.[\w:-]+)+ \d+ \d{10}\n$`)
	for line := range strings.Lines(text) {
		if !wellFormed.MatchString(line) {
			t.Errorf("malformed line %q", line)
		}
	}
	assertContains(t, text,
		"loki.worker_state 1 ", "loki.filewriter_uptime 70 ", "loki.total_writes_finished 3 ", "loki.approx_file_size_mb 5 ",
		"loki.stream.writer.writes_done 12 ", "loki.motion.partition_0.flatbuffer_errors 3 ", "loki.events.partition_1.bad_offsets 1 ",
		"loki.motion.partition_0.Mtr.RBV_f144.received 9 ", "loki.events.partition_all._img_",
	)
}

func TestStateProbe(t *testing.T) {
	for state, source := range []*fakeSource{{status: report.Status{Header: newBusySource().status.Header}}, newBusySource()} {
		free := listen(t)
		_ = free.Close()
		must(start(t.Context(), config.Serve{StateProbe: free.Addr().String()}, source, zerolog.Nop(), loopback))
		actual := string(must(io.ReadAll(must(new(net.Dialer).DialContext(t.Context(), "tcp", free.Addr().String())))))
		if expected := fmt.Sprintf(`[{"kafka-to-nexus.node_example_org.w-pid:1-00ab.worker_state": %d}]`, state); actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	}
}

func TestPortInUseFailsAtOnce(t *testing.T) {
	usedAddress := listen(t).Addr().(*net.TCPAddr)
	for flag, s := range map[string]config.Serve{"--http": {HTTP: usedAddress.String()}, "--metric-server-port": {StateProbe: usedAddress.String()}} {
		s.UseBroker(usedAddress.String())
		_, err := start(t.Context(), s, &fakeSource{}, zerolog.Nop(), loopback)
		assertContains(t, fmt.Sprint(err), flag, "in use")
	}
}
