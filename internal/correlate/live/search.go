package live

import (
	"context"
	"sync"
	"time"

	"nxwriter/internal/correlate/significance"
)

// searcher runs the significance search in the background, on one core, so that
// a search of many logs never delays the plain results. It skips the windows
// that end while it is busy.
type searcher struct {
	query     significance.Query
	period    time.Duration
	publisher *publisher
	idle      chan struct{} // holds a token while no search runs
	isSlow    bool          // whether the previous window was skipped
	running   sync.WaitGroup
}

func newSearcher(query significance.Query, period time.Duration, p *publisher) *searcher {
	s := &searcher{query: query, period: period, publisher: p, idle: make(chan struct{}, 1)}
	s.idle <- struct{}{}
	return s
}

// startSearch searches the window that ends at endNs, unless the previous search is still running.
// names must not be modified afterwards, except by appending.
func (s *searcher) startSearch(ctx context.Context, window *significance.Window, endNs int64, names []string) {
	if len(s.idle) == 0 && s.isSlow {
		return
	}
	select { // the windows of a backlog arrive back to back, so a short search is awaited
	case <-s.idle:
		s.isSlow = false
	case <-time.After(s.period / 4):
		s.isSlow = true
		return
	}
	series := window.Snapshot()
	s.running.Go(func() {
		defer func() { s.idle <- struct{}{} }()
		start := time.Now()
		findings, err := significance.Search(ctx, series, s.query, 1)
		if err != nil {
			return // ctx has ended
		}
		s.publisher.publishFindings(endNs, findings, names)
		if duration := time.Since(start); duration > s.period {
			sleepContext(ctx, duration) // limits the search to half of a core
		}
	})
}

func sleepContext(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
