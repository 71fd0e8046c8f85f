// Package device simulates a cryostat that prints JSON lines to a socket.
package device

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/ingest"
	"nxwriter/internal/ingest/table"
	"nxwriter/internal/kafka"
)

// TimeColumn is the column that times the cryostat's readings.
const TimeColumn = "time"

const (
	readingInterval = 100 * time.Millisecond
	// Only what has units is declared. The rest is inferred.
	schema = `{"temperature": "float64 K", "setpoint": "float64 K", "field": "float64[3] T", "heater": {"power": "float64 W"}}`
)

// Run serves ten readings a second on a loopback port and ingests them, until
// ctx ends. The logs are temperature, setpoint, field, heater.power,
// heater.on and state.
func Run(ctx context.Context, cluster kafka.Config, topic, source string, log zerolog.Logger) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	go serveReadings(listener)

	o := ingest.DefaultOptions()
	if o.Schema, err = table.ParseSchema([]byte(schema)); err != nil {
		return err
	}
	o.DeviceAddress, o.Topic, o.Source, o.Log = listener.Addr().String(), topic, source, log
	o.BufferCount, o.BufferBytes, o.WorkerCount, o.DrainTimeout = 4, 64<<10, 1, 2*time.Second
	_, err = ingest.Run(ctx, o, ingest.Kafka{Config: cluster, Log: log})
	return err
}

func serveReadings(listener net.Listener) {
	start := time.Now()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		for printReading(conn, start, time.Now()) == nil {
			time.Sleep(readingInterval)
		}
		_ = conn.Close()
	}
}

// printReading prints the state of a cryostat that approaches its setpoint while the field sweeps.
func printReading(w io.Writer, start, now time.Time) error {
	const setpoint = 4.2
	seconds := now.Sub(start).Seconds()
	excess := 6 * math.Exp(-seconds/3)
	state, power := "cooling", 0.0
	if excess < 0.5 {
		state, power = "stable", 0.25*(1-2*excess)
	}
	_, err := fmt.Fprintf(w,
		`{"time":%q,"temperature":%.4f,"setpoint":%.1f,"field":[0.0,0.0,%.4f],"heater":{"power":%.3f,"on":%t},"state":%q}`+"\r\n",
		now.Format(time.RFC3339Nano), setpoint+excess+0.005*rand.NormFloat64(), setpoint, 2*math.Sin(seconds/10), power, power > 0, state)
	return err
}
