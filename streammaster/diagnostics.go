package streammaster

import (
	"fmt"
	"slices"

	"github.com/rs/zerolog"
)

// maxDiagnosticCount bounds the warnings, and the failures, in the log and in reports.
const maxDiagnosticCount = 100

// diagnostics collects a job's warnings and failures, and logs each once.
type diagnostics struct {
	Warnings []string `json:"warnings,omitempty"`
	Failures []string `json:"failures,omitempty"` // any of them makes ok false

	log zerolog.Logger
}

func (d *diagnostics) addWarning(format string, args ...any) {
	d.add(&d.Warnings, zerolog.WarnLevel, fmt.Sprintf(format, args...))
}

func (d *diagnostics) addFailure(format string, args ...any) {
	d.add(&d.Failures, zerolog.ErrorLevel, fmt.Sprintf(format, args...))
}

// addLoss adds the failure for records of a topic or partition that cannot be consumed.
func (d *diagnostics) addLoss(location, cause any) {
	d.addFailure("%v: a gap: %v", location, cause)
}

func (d *diagnostics) add(messages *[]string, level zerolog.Level, message string) {
	if len(*messages) < maxDiagnosticCount && !slices.Contains(*messages, message) {
		*messages = append(*messages, message)
		d.log.WithLevel(level).Msg(message)
	}
}
