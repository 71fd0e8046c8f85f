package main

import (
	"encoding/json/jsontext"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"nxwriter/internal/ndarray"
)

// benchmarkCommands times what does not depend on a stream of data.
func (b *bench) benchmarkCommands() error {
	b.beginSection("commands", "Work", "nxwriter", "Peer", "Peer's over ours")
	compare := func(name string, work func(*service) (cost, error), show func(cost) (string, float64)) error {
		if !b.isSelected(name) {
			return nil
		}
		costs, err := measureMedians(b.withService(*writerPath, work), b.withService(*peerPath, work))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		ownResult, ownValue := show(costs[0])
		peerResult, otherValue := "", 0.0
		if *peerPath != "" {
			peerResult, otherValue = show(costs[1])
		}
		b.printRow(name, ownResult, peerResult, formatRatio(otherValue, ownValue))
		return nil
	}
	byTime := func(c cost) (string, float64) { return c.String(), c.Seconds }

	if err := compare("Empty job in the past", func(s *service) (cost, error) { return s.idle, nil }, byTime); err != nil {
		return err
	}
	for _, numbers := range []int{2_000_000, 20_000_000} {
		name := fmt.Sprintf("Start command of %d million numbers", numbers/1e6)
		if !b.isSelected(name) {
			continue
		}
		q := buildStaticJob(numbers)
		if err := compare(fmt.Sprintf("%s, %s", name, formatMegabytes(int64(len(q.structure)))), drainBacklog(q), byTime); err != nil {
			return err
		}
	}
	const idleTime = 10 * time.Second
	err := compare("Idle", func(s *service) (cost, error) {
		return s.measure(func() error { time.Sleep(idleTime); return nil })
	}, func(c cost) (string, float64) {
		return fmt.Sprintf("%.1f %% of a core, %d MiB", 100*c.CPU/c.Seconds, c.Peak>>20), c.CPU
	})
	if err != nil {
		return err
	}
	shortLoad := load{name: "File of 100 logs with 10 samples each", module: "f144", messages: 1000, sources: 100, config: doubles}
	return b.withBacklog(shortLoad, func(q *backlog) error {
		return compare(q.name, drainBacklog(q), func(c cost) (string, float64) { return formatMegabytes(c.Bytes), float64(c.Bytes) })
	})
}

// buildStaticJob is a job whose structure is one large dataset, like a detector's pixel positions.
func buildStaticJob(count int) *backlog {
	q := &backlog{start: time.Now().Add(-time.Hour), expected: digests{}}
	q.stop = q.start.Add(span)
	random := rand.New(rand.NewPCG(5, 6))
	text, data := []byte{'['}, []byte(nil)
	for range count {
		v := float64(random.IntN(2_000_000)-1_000_000) / 1e5
		text = append(strconv.AppendFloat(text, v, 'f', -1, 64), ',')
		data, _ = ndarray.Float(v).Append(data, ndarray.Float64)
	}
	text[len(text)-1] = ']'
	q.expected.add("/entry", "positions", data)
	q.structure = newEntry(map[string]any{"module": "dataset", "config": map[string]any{"name": "positions", "dtype": "double", "values": jsontext.Value(text)}})
	return q
}
