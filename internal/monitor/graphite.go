package monitor

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/protocol/report"
)

const (
	graphiteInterval = 10 * time.Second
	networkTimeout   = 5 * time.Second
)

// graphite gives the status under the ESS writer's metric names, which
// dashboards and its state probe's clients depend on. It is not Prometheus's Graphite
// bridge, which derives names from labels and cannot produce those.
type graphite struct {
	source      Source
	host        string
	serviceName string
}

// Dots stay, as they do in the ESS writer's names for sources such as Mtr.RBV.
var unsafeInName = regexp.MustCompile(`[^\w:.-]|^\.|\.\.+|\.$`)

func sanitizeName(text string) string {
	return unsafeInName.ReplaceAllString(fmt.Sprintf("%.200s", text), "_")
}

func getQualifiedHostName(ctx context.Context) string {
	host, _ := os.Hostname()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	canonical, _ := net.DefaultResolver.LookupCNAME(ctx, host)
	return cmp.Or(strings.TrimSuffix(canonical, "."), host)
}

func (g *graphite) getPrefix(status report.Status) string {
	host := strings.ReplaceAll(g.host, ".", "_")
	return "kafka-to-nexus." + sanitizeName(host) + "." + sanitizeName(cmp.Or(g.serviceName, status.ServiceID)) + "."
}

func getWorkerState(status report.Status) int64 { return boolToInt(len(status.Jobs) > 0) }

// answerProbes tells each connection whether a job runs, until the listener is closed.
func (g *graphite) answerProbes(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, which may pass
			time.Sleep(time.Second)
			continue
		}
		status := g.source.Status()
		_ = conn.SetDeadline(time.Now().Add(networkTimeout))
		_, _ = fmt.Fprintf(conn, `[{"%sworker_state": %d}]`, g.getPrefix(status), getWorkerState(status))
		_ = conn.Close()
	}
}

// sendUntilDone logs only the first failure of an outage.
func (g *graphite) sendUntilDone(ctx context.Context, address string, log zerolog.Logger) {
	failing := false
	runPeriodically(ctx, graphiteInterval, func() {
		err := g.send(ctx, address)
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn().Err(err).Msg("cannot send Graphite metrics; will keep trying")
		}
		failing = err != nil
	})
}

func (g *graphite) send(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{Timeout: networkTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	status, now := g.source.Status(), time.Now()
	_ = conn.SetDeadline(now.Add(networkTimeout))
	out, prefix := bufio.NewWriter(conn), g.getPrefix(status)
	for name, value := range collectGraphiteMetrics(status) {
		_, _ = fmt.Fprintf(out, "%s%s %d %d\n", prefix, name, value, now.Unix()) // Flush gives the error
	}
	return errors.Join(out.Flush(), conn.Close())
}

// graphiteMetrics are by name, and summed over the jobs: the names do not tell jobs apart.
type graphiteMetrics map[string]int64

func collectGraphiteMetrics(status report.Status) graphiteMetrics {
	f := graphiteMetrics{
		"worker_state":          getWorkerState(status),
		"filewriter_uptime":     status.UptimeS,
		"total_writes_finished": status.JobsFinished,
	}
	var size int64
	for i := range status.Jobs {
		size += status.Jobs[i].Size
		f.addJob(&status.Jobs[i])
	}
	f["approx_file_size_mb"] = size / 1e6
	return f
}

func (f graphiteMetrics) addJob(job *report.Job) {
	total := sumStreams(job.Streams)
	f["stream.writer.writes_done"] += total.Written
	f["stream.writer.write_errors"] += total.Rejected

	// A stream is counted across partitions, so only a single one can be named.
	singlePartitions := map[string]string{}
	for _, topic := range job.Topics {
		for _, p := range topic.Partitions {
			partition := fmt.Sprintf("partition_%d", p.ID)
			f.addPartition(sanitizeName(topic.Name)+"."+partition+".", p)
			if len(topic.Partitions) == 1 {
				singlePartitions[topic.Name] = partition
			}
		}
	}
	seen := map[[3]string]bool{} // one source may feed several groups
	for i := range job.Streams {
		s := &job.Streams[i]
		key := [3]string{s.Topic, s.Source, s.Module}
		if seen[key] {
			continue
		}
		seen[key] = true
		prefix := sanitizeName(s.Topic) + "." + cmp.Or(singlePartitions[s.Topic], "partition_all") + "." + sanitizeName(s.Source+"_"+s.Module) + "."
		f[prefix+"received"] += s.Messages
		f[prefix+"sent"] += s.Written
		f[prefix+"discarded"] += s.Outside + s.Rejected
		f[prefix+"repeated_timestamp"] += s.Repeats
	}
}

func (f graphiteMetrics) addPartition(prefix string, p report.Partition) {
	f[prefix+"received"] += p.Received
	f[prefix+"processed"] += p.Processed
	f[prefix+"kafka_errors"] += p.KafkaErrors
	f[prefix+"bad_offsets"] += p.Gaps
	f[prefix+"flatbuffer_errors"] += p.TooShort + p.Malformed + p.Unknown
	f[prefix+"flatbuffer_errors.small_buffer"] += p.TooShort
	f[prefix+"flatbuffer_errors.invalid_flatbuffer"] += p.Malformed
	f[prefix+"flatbuffer_errors.unknown_flatbuffer"] += p.Unknown
}
