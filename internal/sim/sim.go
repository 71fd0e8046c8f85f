// Package sim simulates an instrument: it provides a structure and produces
// live data for its streams.
package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"nxwriter/internal/ingest/device"
	"nxwriter/internal/kafka"
)

const (
	detectorTopic = "sim_detector"
	monitorTopic  = "sim_monitor"
	chopperTopic  = "sim_chopper"
	motionTopic   = "sim_motion"
	cameraTopic   = "sim_camera"
	sampleTopic   = "sim_sample"
	cryostatTopic = "sim_cryostat"
)

// Topics are those that Run writes to. The caller creates them.
var Topics = []string{detectorTopic, monitorTopic, chopperTopic, motionTopic, cameraTopic, sampleTopic, cryostatTopic}

const (
	pulseRate   = 14 // Hz
	pulsePeriod = time.Second / pulseRate
)

// Run produces a pulse's data 14 times a second, and ingests the JSON lines of
// a cryostat. It returns nil when ctx ends.
func Run(ctx context.Context, cluster kafka.Config, log zerolog.Logger) error {
	devices, ctx := errgroup.WithContext(ctx)
	devices.Go(func() error { return producePulses(ctx, cluster) })
	devices.Go(func() error { return device.Run(ctx, cluster, cryostat.topic, cryostat.source, log) })
	return devices.Wait()
}

func producePulses(ctx context.Context, cluster kafka.Config) error {
	client, err := cluster.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	instrument := newInstrument()
	ticker := time.NewTicker(pulsePeriod)
	defer ticker.Stop()
	for now := time.Now(); ; {
		// A pulse is reported once its slowest neutrons have arrived.
		records := instrument.generatePulse(now.Add(-pulsePeriod))
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil && ctx.Err() == nil {
			return fmt.Errorf("produce simulated data: %w", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case now = <-ticker.C:
		}
	}
}
