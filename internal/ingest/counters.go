package ingest

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"nxwriter/internal/ingest/lines"
)

// Totals are the statistics of a run.
type Totals struct {
	ReadBytes            int64
	AcceptedRows         int64
	AcknowledgedRows     int64
	RefusedLines         int64
	AcknowledgedMessages int64 // dead letters aside
	// The time that all workers together spent in each stage.
	ParseTime, ResizeTime, SerialiseTime time.Duration
	// MeanLatency is from reading a message's first line to its acknowledgement.
	MeanLatency time.Duration
}

type counters struct {
	readBytes, acceptedRows, acknowledgedRows, refusedLines, acknowledgedMessages, connections atomic.Int64
	parseNs, resizeNs, serialiseNs, latencySumNs                                               atomic.Int64

	connected prometheus.Gauge
	latency   prometheus.Histogram
}

func newCounters(registry prometheus.Registerer, ring *lines.Ring) *counters {
	c, metrics := &counters{}, promauto.With(registry)
	registerCounter := func(name, help string, value *atomic.Int64) {
		metrics.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(value.Load()) })
	}
	registerCounter("nxingest_read_bytes_total", "Bytes of lines read from the device.", &c.readBytes)
	registerCounter("nxingest_rows_total", "Lines accepted as rows.", &c.acceptedRows)
	registerCounter("nxingest_acknowledged_rows_total", "Rows that the broker has acknowledged.", &c.acknowledgedRows)
	registerCounter("nxingest_refused_lines_total", "Lines that were malformed or exceeded a limit.", &c.refusedLines)
	registerCounter("nxingest_messages_total", "Arrow messages that the broker has acknowledged.", &c.acknowledgedMessages)
	registerCounter("nxingest_connections_total", "Connections made to the device.", &c.connections)
	for stage, elapsedNs := range map[string]*atomic.Int64{"parse": &c.parseNs, "resize": &c.resizeNs, "serialise": &c.serialiseNs} {
		metrics.NewCounterFunc(prometheus.CounterOpts{
			Name: "nxingest_stage_seconds_total", Help: "Time that the workers spent in a stage.",
			ConstLabels: prometheus.Labels{"stage": stage},
		}, func() float64 { return time.Duration(elapsedNs.Load()).Seconds() })
	}
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "nxingest_free_buffers", Help: "Buffers of the ring that are free."},
		func() float64 { return float64(ring.FreeCount()) })
	c.connected = metrics.NewGauge(prometheus.GaugeOpts{Name: "nxingest_connected", Help: "1 while the device is connected."})
	c.latency = metrics.NewHistogram(prometheus.HistogramOpts{
		Name: "nxingest_latency_seconds", Help: "From reading a message's first line to its acknowledgement.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
	})
	return c
}

func (c *counters) setConnected(isConnected bool) {
	if isConnected {
		c.connections.Add(1)
		c.connected.Set(1)
	} else {
		c.connected.Set(0)
	}
}

func (c *counters) recordAcknowledgement(m Message) {
	if m.rowCount == 0 {
		return
	}
	latency := time.Since(time.Unix(0, m.arrivalNs))
	c.acknowledgedRows.Add(int64(m.rowCount))
	c.acknowledgedMessages.Add(1)
	c.latencySumNs.Add(int64(latency))
	c.latency.Observe(latency.Seconds())
}

// startTimer adds to elapsedNs the time until the returned function is called.
func startTimer(elapsedNs *atomic.Int64) (stop func()) {
	start := time.Now()
	return func() { elapsedNs.Add(int64(time.Since(start))) }
}

func (c *counters) totals() Totals {
	return Totals{
		ReadBytes: c.readBytes.Load(), AcceptedRows: c.acceptedRows.Load(), AcknowledgedRows: c.acknowledgedRows.Load(),
		RefusedLines: c.refusedLines.Load(), AcknowledgedMessages: c.acknowledgedMessages.Load(),
		ParseTime: time.Duration(c.parseNs.Load()), ResizeTime: time.Duration(c.resizeNs.Load()), SerialiseTime: time.Duration(c.serialiseNs.Load()),
		MeanLatency: time.Duration(c.latencySumNs.Load() / max(c.acknowledgedMessages.Load(), 1)),
	}
}
