package main

import (
	"fmt"
	"time"

	"nxwriter/internal/protocol/command"
)

const timesHelp = `A time is now, -10m, +1h30m, 2027-03-01T14:30:00+01:00 or milliseconds since 1970.
A duration is relative to now.`

// windowFlags holds the names and unparsed values of a job's time flags. An empty value keeps the command's default.
type windowFlags struct{ fromFlag, from, toFlag, to string }

// parseInto sets c.Start and c.Stop. Relative times share one reading of the clock.
func (w windowFlags) parseInto(c *command.Command) (err error) {
	now := time.Now()
	if w.from != "" {
		if c.Start, err = command.ParseTyped(w.fromFlag, w.from, now); err != nil {
			return newUsageError(err)
		}
	}
	if w.to != "" {
		if c.Stop, err = command.ParseTyped(w.toFlag, w.to, now); err != nil {
			return newUsageError(err)
		}
	}
	if w.to != "" && w.from != "" && c.Stop < c.Start {
		return newUsageError(fmt.Errorf("%s %s is before %s %s", w.toFlag, w.to, w.fromFlag, w.from))
	}
	return nil
}
