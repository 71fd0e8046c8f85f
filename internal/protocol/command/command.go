// Package command defines the commands of the control protocols, and their JSON
// encoding. Package ess decodes ESS's flatbuffers into the same type.
package command

import (
	"math"
	"time"
)

// Open is the stop time of a job that has none.
const Open int64 = math.MaxInt64

// Kind is the type of a command.
type Kind string

// The kinds.
const (
	Start  Kind = "start"
	Stop   Kind = "stop"
	Switch Kind = "switch"
)

// Dialect lists the rules in which a protocol may differ from the JSON protocol, whose Dialect is the zero value.
type Dialect struct {
	// DropsInvalidNodes accepts a structure without its invalid nodes, and warns of them.
	DropsInvalidNodes bool
	// RejectsFinishedRepeat answers the repeated start of a finished job with 409, not 200.
	RejectsFinishedRepeat bool
	// AcceptsAnyStopTime allows a stop time before the job's start or, once the job has ended, after its stop.
	AcceptsAnyStopTime bool
	// AnsweredOnlyByJob leaves the command unanswered unless its job is running.
	AnsweredOnlyByJob bool
	// StopGrace replaces --time-after-stop if it is positive and shorter.
	StopGrace time.Duration
}

// Command is a request to the service. Times are ns since 1970, with "now"
// already replaced by the time at which the command was sent.
type Command struct {
	Kind Kind
	// ESS marks a pl72 or 6s4t, whose sender expects answ, x5f2 and wrdn.
	ESS     bool
	Dialect Dialect

	ID        string // command_id; for a pl72, the job id
	JobID     string
	NewJobID  string // switch
	ServiceID string // a JSON start's choice of writer

	FileName     string
	Structure    []byte // unparsed JSON that aliases the record; nil if a switch has none
	Metadata     string // JSON text, or empty
	ControlTopic string // pl72
	Instrument   string // the template to begin from

	MaxDataFileBytes *int64 // nil if the command has none; 0 is no limit
	ShardCount       int    // 0 if the command has none

	Start int64 // start_time or switch_time
	Stop  int64 // Open if a start or switch has none
	// StopIsNow marks a stop that named no time.
	StopIsNow bool
	// SwitchIsNow marks a switch that named no time.
	SwitchIsNow bool
	Abort       bool
}
