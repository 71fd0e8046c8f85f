package job

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"time"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

const (
	// UnmatchedTimeout is how long the pool waits for a command's job to appear.
	UnmatchedTimeout = 2 * time.Second
	// MaxCommandLead is how long before its job's start a stop or switch may be sent.
	MaxCommandLead = time.Minute
)

var errBeforeStart = NewStatusError(http.StatusConflict, "the command came before the job's start; send it again if it is meant for this job")

// commandOrdering records how a command is ordered relative to its job's start command. Kafka
// offsets decide it where they can, because the producer sets the record's timestamp.
type commandOrdering struct {
	beforeStart    bool
	answeredByPool bool // the job may apply the command, but must not answer it
}

func getOrdering(request *Request, record *jobstore.Record) commandOrdering {
	start, partition := record.Commands[0], request.Ref.Partition()
	handledEarlier := slices.Contains(record.HandledEarlier, request.Ref)
	unhandled := !handledEarlier && request.Ref.Offset >= GetFirstUnhandled(record, partition)
	switch {
	case partition == start.Partition() && (!handledEarlier || !record.Rerun):
		return commandOrdering{beforeStart: request.Ref.Offset < start.Offset, answeredByPool: !unhandled}
	case handledEarlier:
		return commandOrdering{beforeStart: true, answeredByPool: true}
	case unhandled, request.Dialect.AnsweredOnlyByJob && !record.Rerun:
		return commandOrdering{}
	default: // another member of the pool has read the command, and may be waiting for the job
		lead := time.Duration(record.SentNs - request.Ref.KafkaTimeNs)
		return commandOrdering{beforeStart: lead > 0, answeredByPool: lead > UnmatchedTimeout}
	}
}

// GetFirstUnhandled returns the offset at which a partition's unhandled commands began when the job was created.
func GetFirstUnhandled(record *jobstore.Record, partition kafka.Partition) int64 {
	offset := int64(math.MaxInt64)
	for _, storedOffset := range record.FirstUnhandled {
		if storedOffset.Partition() == partition {
			return storedOffset.Offset
		} else if storedOffset.Topic == partition.Topic {
			offset = 0 // the partition is newer than the job, unless it is listed too
		}
	}
	return offset
}

// hasOvertakenStart distinguishes a command that overtook its start from one for an earlier job with the same id.
func hasOvertakenStart(request *Request, record *jobstore.Record) bool {
	switch {
	case record.Rerun, request.Err != nil, request.Abort, request.Kind == command.Start:
		return false
	case request.Kind == command.Switch:
		return request.Start > record.StartNs
	default:
		return request.Stop > record.StartNs && (!request.StopIsNow || time.Duration(record.SentNs-request.Ref.KafkaTimeNs) <= UnmatchedTimeout)
	}
}

// isSwitchPending reports whether a request was sent between the switch command that created successor
// and the switch time. A request that is dated before that command comes from a slow clock.
func isSwitchPending(request *Request, successor *jobstore.Record) bool {
	return successor != nil && successor.SentNs <= request.SentNs && request.SentNs < successor.StartNs
}

// isStopForChain reports whether a request is a stop that names the pl72 of a chain of switches, given one of its jobs.
func isStopForChain(request *Request, record *jobstore.Record) bool {
	return record.ESS && request.Kind == command.Stop && !request.Abort && request.JobID == cmp.Or(record.RootJobID, record.JobID)
}

// PassesToSuccessor reports whether the successor of an ESS job handles a request in its place.
func PassesToSuccessor(request *Request, record, successor *jobstore.Record) bool {
	return successor != nil && successor.RootJobID != "" && isStopForChain(request, record) &&
		!isSwitchPending(request, successor) && !slices.Contains(record.Commands, request.Ref)
}

// isAddressedTo reports whether the job has to handle a request that names it, or its chain.
func isAddressedTo(request *Request, record, successor *jobstore.Record) bool {
	if PassesToSuccessor(request, record, successor) {
		return false
	}
	return request.JobID == record.JobID || isStopForChain(request, record) && !isSwitchPending(request, record) &&
		!slices.Contains(record.HandledEarlier, request.Ref) && !getOrdering(request, record).beforeStart
}

// ResolveUnmatched decides what the pool does with a command whose job has the given record: nothing if
// resolved is true and reply is nil, and ask again later if resolved is false.
func ResolveUnmatched(request *Request, record *jobstore.Record, done, timedOut bool) (reply *report.Reply, resolved bool) {
	ordering, handled := getOrdering(request, record), slices.Contains(record.Commands, request.Ref)
	switch {
	case request.Ref == record.Commands[0], slices.Contains(record.HandledEarlier, request.Ref), handled && !ordering.answeredByPool:
		return nil, true
	case handled:
		return new(newReply(request, http.StatusCreated, "applied")), true
	case done, request.Kind == command.Start && (ordering.beforeStart || ordering.answeredByPool):
		return new(newLateReply(request, record)), true
	case ordering.answeredByPool && timedOut:
		return new(NewErrorReply(request, cmp.Or(request.Err, errBeforeStart))), true
	default:
		return nil, false
	}
}
