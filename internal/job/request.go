package job

import (
	"errors"
	"fmt"
	"net/http"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

// Request is a decoded command with its Kafka record.
type Request struct {
	command.Command
	Ref        jobstore.CommandRef
	SentNs     int64  // the record's Kafka time, or ReceivedNs if it has none
	ReceivedNs int64  // when this process read the record
	ESSTopic   string // for the answ, if one is due
	Err        error  // why the command is invalid
	Payload    []byte // the record's value
	// Unloaded is true if Payload, Structure and Metadata have been dropped to save memory.
	Unloaded bool
}

// statusError is an error with the status code of its answer.
type statusError struct {
	code int
	error
}

func (e statusError) Unwrap() error { return e.error }

// NewStatusError formats an error that NewErrorReply answers with the given code.
func NewStatusError(code int, format string, args ...any) error {
	return statusError{code, fmt.Errorf(format, args...)}
}

// NewBadRequestError wraps an error that NewErrorReply answers with 400.
func NewBadRequestError(err error) error { return statusError{http.StatusBadRequest, err} }

func getStatusCode(err error) int {
	if status, found := errors.AsType[statusError](err); found {
		return status.code
	}
	return http.StatusInternalServerError
}

func newFileExistsError(name string) error {
	return NewStatusError(http.StatusConflict, "file_name: %q: file exists", name)
}

func newReply(request *Request, code int, message string, warnings ...string) report.Reply {
	reply := report.Reply{ESSTopic: request.ESSTopic, Answer: report.Answer{
		Cmd: string(request.Kind), JobID: request.JobID, CommandID: request.ID,
		OK: code < http.StatusBadRequest, Code: code, Message: message, Warnings: warnings,
	}}
	if !request.StopIsNow {
		reply.StopNs = request.Stop
	}
	return reply
}

// NewErrorReply refuses a request. The code is 500 unless err comes from NewStatusError.
func NewErrorReply(request *Request, err error) report.Reply {
	return newReply(request, getStatusCode(err), err.Error())
}

func newConflictReply(request *Request, format string, args ...any) report.Reply {
	return newReply(request, http.StatusConflict, fmt.Sprintf(format, args...))
}

func newUnchangedReply(request *Request, reason string, warnings ...string) report.Reply {
	return newReply(request, http.StatusOK, reason+"; nothing changes", warnings...)
}

// newRepeatedStartReply answers a start whose job id is that of record.
func newRepeatedStartReply(request *Request, record *jobstore.Record) report.Reply {
	var warnings []string
	if request.Start != request.SentNs && request.Start != record.StartNs || request.Stop != command.Open && request.Stop != record.StopNs {
		warnings = []string{fmt.Sprintf("the window differs and is ignored: the job starts at %s and stops at %s", formatTime(record.StartNs), formatTime(record.StopNs))}
	}
	switch {
	case !outputdir.IsSameFile(request.FileName, record.FileName):
		return newConflictReply(request, "job_id: %q is the job of the file %q", request.JobID, record.FileName)
	case record.Finished == nil:
		return newUnchangedReply(request, "the job is already running", warnings...)
	case request.Dialect.RejectsFinishedRepeat:
		return newConflictReply(request, "the job has already finished")
	default:
		return newUnchangedReply(request, "the job has already finished", warnings...)
	}
}

// newLateReply answers a command for a job whose file is closed.
func newLateReply(request *Request, record *jobstore.Record) report.Reply {
	isSatisfied := request.Stop == record.StopNs || request.Abort || request.StopIsNow || request.Dialect.AcceptsAnyStopTime && request.Stop > record.StopNs
	switch {
	case request.Err != nil:
		return NewErrorReply(request, request.Err)
	case request.Kind == command.Start:
		return newRepeatedStartReply(request, record)
	case request.Kind == command.Switch && request.NewJobID == record.Successor, request.Kind == command.Stop && isSatisfied:
		return newUnchangedReply(request, "the job has already ended")
	default:
		return newConflictReply(request, "too late: the job has ended, and its file stops at %s", formatTime(record.StopNs))
	}
}

func formatTime(timeNs int64) string {
	if timeNs == command.Open {
		return "never"
	}
	return command.FormatTime(timeNs)
}
