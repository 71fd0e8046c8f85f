// Package job implements the life cycle of jobs, from the start command to the final report and its
// revisions, across restarts.
//
// Transition is the whole life cycle, as a pure function. One supervisor for each job feeds it events
// and runs the effects that it returns. The Manager creates supervisors for start commands and for
// orphaned jobs, and the Registry shows their state to the rest of the process.
package job

import (
	"encoding/json/jsontext"
	"time"

	"nxwriter/internal/config"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
)

// State is a job's stage in this process. docs/architecture.md has the diagram.
type State int

// The states. A job begins in StateCreating or StateAdopted. StateFinished and those after it are terminal.
const (
	StateCreating          State = iota // the record and an empty file exist; the start is unanswered
	StateAdopted                        // the job was claimed from the store
	StateAuditing                       // a revision waits for late data
	StateRecovering                     // the file is being reopened or rebuilt
	StateWriting                        // the StreamMaster runs and accepts changes of the window
	StateClosing                        // the StreamMaster is closing the file
	StateMoving                         // the file is final, and is being moved to --finished-directory
	StateReporting                      // the file is final; Kafka has not acknowledged the report
	StateAwaitingSuccessor              // a switched ESS job delays its wrdn until the chain has ended
	StateNotifying                      // --on-finished runs, or waits for a retry
	StateFinished                       // the job is reported, or its audit found no late data
	StateRejected                       // the file could not be created, and the job is deleted
	StateStalled                        // the job waits in the store for disk space
	StateSuspended                      // the job waits in the store for another process
	StateJoinable                       // a shard has ended, and waits in the store for its coordinator
	StateLost                           // another writer owns the job
)

func (s State) String() string {
	return [...]string{
		"creating", "adopted", "auditing", "recovering", "writing", "closing", "moving", "reporting",
		"awaiting_successor", "notifying", "finished", "rejected", "stalled", "suspended", "joinable", "lost",
	}[s]
}

// IsTerminal reports whether this process is done with the job.
func (s State) IsTerminal() bool { return s >= StateFinished }

func (s State) hasMaster() bool { return s == StateWriting || s == StateClosing }

// isBackground is true for the states that have no deadline, and that do not delay an exit.
func (s State) isBackground() bool { return s == StateAuditing || s == StateNotifying }

// Job is the state that Transition works on.
type Job struct {
	State  State
	Record jobstore.Record
	// Idle is true once the stop time has passed and the job only waits for late messages.
	Idle bool
	// Deferred holds the commands that came during the close. They are too late unless the job is resumed.
	Deferred []Request

	// Handover has the settings of this process.
	Handover     config.Handover
	MoveAttempts int
}

// HoldsSlot reports whether the job counts towards --max-jobs. A switched job has passed its slot on.
func (j *Job) HoldsSlot() bool {
	return j.State <= StateClosing && !j.Idle && j.Record.Successor == "" && !j.Record.IsRevision() && j.Record.Notification == nil
}

// WindowChange is an accepted stop or switch, on its way to the StreamMaster and then into the record.
type WindowChange struct {
	Request *Request // nil if a linked job's stop causes the change
	StopNs  int64
	GraceNs int64
	Abort   bool
	// CancelsSwitchWith is the job on the other side of a pending switch that the stop cancels.
	CancelsSwitchWith string
	// Successor is the start command of the job that a switch has to create.
	Successor *command.Command
	// Caveat says why the final report has to mention the command.
	Caveat   string
	Warnings []string // about the successor's structure
}

// Event is an input of Transition: one of the types below.
type Event any

type (
	// Adopted begins a job from the store. FileNameTaken is true if the job never
	// created its file, and another file has the name. CoordinatorEnded concerns a shard.
	Adopted struct{ FileNameTaken, CoordinatorEnded bool }
	// FileOpened follows the creation or recovery of the file, which may have changed the record.
	FileOpened struct {
		Record   jobstore.Record
		Warnings []string
	}
	// FileFailed is the opposite of FileOpened.
	FileFailed struct {
		Record jobstore.Record
		Result Result
	}
	// CommandReceived carries a command for the job, with the records that the rules consult, if they exist.
	CommandReceived struct {
		Request   Request
		NowNs     int64
		Successor *jobstore.Record
		NewJob    *jobstore.Record // the job that has a switch's new_job_id
	}
	// LinkedJobRead carries the record of the predecessor or successor.
	LinkedJobRead struct{ Record jobstore.Record }
	// CoordinatorRead carries the record of a shard's coordinator, or nil if that has ended.
	CoordinatorRead struct{ Record *jobstore.Record }
	// StopSealed occurs when a coordinator's StreamMaster accepts no more changes, and waits for its shards to close.
	StopSealed struct{}
	// SuccessorCreated is the result of CreateSuccessor.
	SuccessorCreated struct {
		Change WindowChange
		Err    error
	}
	// WindowUpdated is the result of UpdateWindow.
	WindowUpdated struct {
		Change WindowChange
		InTime bool
	}
	// BecameIdle sets Job.Idle.
	BecameIdle struct{}
	// MasterEnded is the result of RunMaster.
	MasterEnded struct{ Result Result }
	// ReplyDelivered follows each SendReply, in order.
	ReplyDelivered struct{}
	// ReportDelivered follows Announce and SendWrdn.
	ReportDelivered struct{}
	// MoveEnded is the result of MoveRun.
	MoveEnded struct{ Err error }
	// NotificationQueued is the result of QueueNotification.
	NotificationQueued struct{}
	// ProgramEnded is the result of RunProgram.
	ProgramEnded struct{ Err error }
	// ChainEnded occurs when the last job of a chain of switches has finished.
	ChainEnded struct{ Failures []string }
	// AuditEnded is the result of Audit. Result.Err is set if the auditor cannot tell whether late data arrived.
	AuditEnded struct {
		LateData bool
		Result   Result
	}
	// ShutdownRequested occurs when the process exits.
	ShutdownRequested struct{}
	// LeaseLost occurs when another writer has taken the job over.
	LeaseLost struct{}
)

// Result is the end of an attempt to write the file.
type Result struct {
	Report    report.Finished
	Err       error
	Suspended bool
	// FreeBytes is the free disk space if DiskFull is set.
	DiskFull  bool
	FreeBytes int64
	Audit     jsontext.Value // nil if no late data can arrive
	Shard     jsontext.Value // the result of a shard that has closed its files
}

// Effect is an output of Transition: one of the types below. The supervisor runs effects in
// order, and passes the event that results from one to Transition before any other event.
type Effect any

type (
	// RecoverFile reopens, rebuilds or creates the file.
	RecoverFile struct{}
	// RunMaster subscribes to the job's commands, and starts the StreamMaster.
	RunMaster struct{}
	// ShowStatus adds the job to the status reports, and sends one.
	ShowStatus struct{}
	// SaveRecord stores the record. If that fails the job goes on, and the supervisor retries.
	SaveRecord struct{}
	// SendReply answers Request, which is nil for a stored reply.
	SendReply struct {
		Reply   report.Reply
		Request *Request
	}
	// CreateSuccessor creates the record and the file of a switch's new job.
	CreateSuccessor struct{ Change WindowChange }
	// StartSuccessor runs the job that CreateSuccessor created.
	StartSuccessor struct{}
	// DeleteSuccessor undoes CreateSuccessor.
	DeleteSuccessor struct{}
	// UpdateWindow passes a change to the StreamMaster.
	UpdateWindow struct{ Change WindowChange }
	// SealShard lets a shard's StreamMaster close once it is complete.
	SealShard struct{}
	// Announce removes the job from the status reports, and sends its finished report and, with Wrdn, its wrdn.
	Announce struct {
		Report report.Finished
		Wrdn   bool
	}
	// MoveRun moves the job's files to Record.MovesTo after Delay.
	MoveRun struct{ Delay time.Duration }
	// QueueNotification stores and starts the job that runs --on-finished.
	QueueNotification struct{ Record jobstore.Record }
	// RunProgram runs --on-finished after Delay.
	RunProgram struct{ Delay time.Duration }
	// SendWrdn sends the wrdn that Announce left out.
	SendWrdn struct{ Report report.Finished }
	// Retire stores the record as done. It then deletes the job's directory, or passes it on to NextRevision.
	Retire struct{ NextRevision *jobstore.Record }
	// Audit watches for late data.
	Audit struct{}
	// Delete removes the job's directory and its file, if it has one.
	Delete struct{}
	// Release leaves the job in the store. FileSuspended is true if the file was closed at a checkpoint.
	Release struct{ FileSuspended bool }
)
