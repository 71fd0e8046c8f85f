package significance

import (
	"cmp"
	"math"
	"slices"
)

// Limits of one pass. A scale that would exceed them for a log is not searched for that log.
const (
	maxCellCount     = 1 << 16
	maxPassCells     = 1 << 26 // over all logs
	maxPassPairCells = 2e10    // over all pairs
	// guaranteedCellCount is allowed for any number of logs.
	guaranteedCellCount = 64
)

// The scales are 2^exponent seconds: from 2 µs to 12 days.
const minScaleExponent, maxScaleExponent = -19, 20

func convertToScaleNs(exponent int) int64 { return int64(math.Round(math.Ldexp(1e9, exponent))) }

// pass is the search of some logs on one grid. Each of the first rowCount logs
// is compared with all logs after it.
type pass struct {
	grid     grid
	logs     []*preparedLog
	rowCount int
}

// maxLag is the largest lag that the pass tests, in cells.
func (p pass) maxLag() int { return min(maxLagCells, p.grid.cellCount/8) }

func (p pass) pairCount() float64 {
	rows, logs := float64(p.rowCount), float64(len(p.logs))
	return rows*logs - rows*(rows+1)/2
}

// planPasses returns a pass for each scale and each group of logs that overlap
// in time. If with is not nil, the passes test only the pairs that include it.
func planPasses(logs []*preparedLog, with *preparedLog) (passes []pass) {
	logs = slices.SortedFunc(slices.Values(logs), func(a, b *preparedLog) int {
		return cmp.Or(cmp.Compare(a.samples.startNs(), b.samples.startNs()), a.stream-b.stream)
	})
	for exponent := maxScaleExponent; exponent >= minScaleExponent; exponent-- {
		scaleNs := convertToScaleNs(exponent)
		selectedLogs := slices.DeleteFunc(slices.Clone(logs), func(l *preparedLog) bool { return !l.supportsScale(scaleNs) })
		logCount := float64(len(selectedLogs))
		pairCount := logCount * logCount / 2
		if with != nil {
			pairCount = logCount
		}
		cellLimit := int64(max(guaranteedCellCount, min(maxCellCount, maxPassCells/logCount, maxPassPairCells/pairCount)))
		selectedLogs = slices.DeleteFunc(selectedLogs, func(l *preparedLog) bool { return l.samples.durationNs()/scaleNs > cellLimit })
		for _, group := range groupOverlappingLogs(selectedLogs) {
			p := newPass(group, with, scaleNs)
			if p.rowCount > 0 && p.grid.cellCount >= minCellCount && int64(p.grid.cellCount) <= 4*cellLimit {
				passes = append(passes, p)
			}
		}
	}
	return passes
}

// groupOverlappingLogs splits logs, which are sorted by start, at the times that none covers.
// It omits groups of one log.
func groupOverlappingLogs(logs []*preparedLog) (groups [][]*preparedLog) {
	for len(logs) > 0 {
		count, endNs := 1, logs[0].samples.EndNs()
		for ; count < len(logs) && logs[count].samples.startNs() < endNs; count++ {
			endNs = max(endNs, logs[count].samples.EndNs())
		}
		if count > 1 {
			groups = append(groups, logs[:count])
		}
		logs = logs[count:]
	}
	return groups
}

// newPass covers the time in which at least two of the logs, sorted by start, have samples.
func newPass(logs []*preparedLog, with *preparedLog, scaleNs int64) pass {
	var ends []int64
	var interpolatedLogs, heldLogs []*preparedLog
	for _, log := range logs {
		ends = append(ends, log.samples.EndNs())
		switch {
		case log == with:
		case log.isHeldAt(scaleNs):
			heldLogs = append(heldLogs, log)
		default:
			interpolatedLogs = append(interpolatedLogs, log)
		}
	}
	slices.Sort(ends)
	p := pass{grid: newGrid(logs[1].samples.startNs(), ends[len(ends)-2], scaleNs)}
	// Two held logs are never compared: a common sampling clock alone would correlate them.
	switch {
	case with == nil:
		p.logs, p.rowCount = append(interpolatedLogs, heldLogs...), len(interpolatedLogs)
	case !slices.Contains(logs, with):
	case with.isHeldAt(scaleNs):
		p.logs, p.rowCount = append([]*preparedLog{with}, interpolatedLogs...), min(1, len(interpolatedLogs))
	default:
		p.logs, p.rowCount = slices.Concat([]*preparedLog{with}, interpolatedLogs, heldLogs), 1
	}
	return p
}

// correction is the Bonferroni correction for all tests of a search, as terms
// to add to a logarithmic p-value. The tests at lag 0 get half of the error rate.
type correction struct{ unlagged, lagged float64 }

func newCorrection(passes []pass) correction {
	var unlaggedCount, laggedCount float64
	for _, p := range passes {
		unlaggedCount += p.pairCount()
		laggedCount += p.pairCount() * float64(2*p.maxLag())
	}
	return correction{math.Log(2 * unlaggedCount), math.Log(2 * laggedCount)}
}

func (c correction) forLag(lag int) float64 {
	if lag == 0 {
		return c.unlagged
	}
	return c.lagged
}
