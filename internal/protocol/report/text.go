package report

import (
	"fmt"
	"math"
)

// Abridge returns the first maxCount texts, followed by the count of the others.
func Abridge(texts []string, maxCount int) []string {
	if len(texts) <= maxCount {
		return texts
	}
	return append(texts[:maxCount:maxCount], fmt.Sprintf("and %d more", len(texts)-maxCount))
}

// StopTime converts a stop time to ms, or nil if it is open. It rounds a switched job's stop up to the switch time.
func StopTime(stopNs int64) *int64 {
	if stopNs == math.MaxInt64 {
		return nil
	}
	return new((stopNs + 1) / 1e6)
}
