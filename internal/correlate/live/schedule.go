package live

import "time"

// maxBacklog is how far results may be delayed before windows are skipped.
const maxBacklog = 30 * time.Second

// schedule selects the next window. Windows end at the multiples of periodNs
// and are due leewayNs later. It reads no clock.
type schedule struct {
	periodNs, allowedLatenessNs int64
	nextEndNs                   int64
}

func newSchedule(now time.Time, period, allowedLateness time.Duration) schedule {
	s := schedule{periodNs: int64(period), allowedLatenessNs: int64(allowedLateness)}
	s.nextEndNs = s.latestDueEndNs(now)
	return s
}

func (s *schedule) latestDueEndNs(now time.Time) int64 {
	return (now.UnixNano() - s.allowedLatenessNs) / s.periodNs * s.periodNs
}

// timeUntilDue is the time from now until the next window is due.
func (s *schedule) timeUntilDue(now time.Time) time.Duration {
	return time.Duration(s.nextEndNs + s.allowedLatenessNs - now.UnixNano())
}

// skipBacklog moves to the latest due window if the next one is more than
// maxBacklog before it, and returns the number of skipped windows.
func (s *schedule) skipBacklog(now time.Time) int64 {
	backlogNs := s.latestDueEndNs(now) - s.nextEndNs
	if backlogNs <= int64(maxBacklog) {
		return 0
	}
	s.nextEndNs += backlogNs
	return backlogNs / s.periodNs
}

func (s *schedule) advanceWindow() { s.nextEndNs += s.periodNs }
