// Package monitor exposes a service's state: Prometheus and Graphite metrics,
// health checks, the state probe and the status page. All are read-only.
package monitor

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/internal/monitor/dashboard"
)

// Source is the service being watched. Its methods are called from several
// goroutines, at any rate, and what they return is only read.
type Source interface {
	dashboard.Service
	// Ready says why commands cannot be taken now, or is nil.
	Ready() error
}

// Start binds what the settings ask for, and serves until ctx ends. It gives
// the address of the HTTP server, if there is one. hdf5Handles is passed in so
// that programs without HDF5 can use this package.
func Start(ctx context.Context, s config.Serve, source Source, hdf5Handles func() int, log zerolog.Logger) (httpAddr string, err error) {
	return start(ctx, s, source, log, environment{getHostName: getQualifiedHostName, countHDF5Handles: hdf5Handles})
}

// environment holds the functions that tests replace.
type environment struct {
	getHostName      func(context.Context) string
	countHDF5Handles func() int
}

func start(ctx context.Context, s config.Serve, source Source, log zerolog.Logger, env environment) (httpAddr string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
		}
	}()

	if s.HTTP != "" {
		page, err := dashboard.New(ctx, s, source)
		if err != nil {
			return "", err
		}
		mux := newMetricsHandler(newRegistry(source, env.countHDF5Handles), source.Ready)
		mux.Handle("GET /", page)
		if httpAddr, err = serveHTTP(ctx, s.HTTP, mux, log); err != nil {
			return "", err
		}
	}
	if s.StateProbe == "" && s.GraphiteAddress == "" {
		return httpAddr, nil
	}

	g := &graphite{source: source, host: env.getHostName(ctx), serviceName: s.ServiceName}
	if s.StateProbe != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.StateProbe)
		if err != nil {
			return "", fmt.Errorf("--metric-server-port: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		go g.answerProbes(listener)
	}
	if s.GraphiteAddress != "" {
		go g.sendUntilDone(ctx, s.GraphiteAddress, log)
	}
	return httpAddr, nil
}

// runPeriodically calls task now, and then at each interval until ctx ends.
func runPeriodically(ctx context.Context, interval time.Duration, task func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		task()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}
