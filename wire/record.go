package wire

import (
	"encoding/json"
	"time"
)

// Who a record's account comes from.
const (
	SourceControl = "control"
	SourceGateway = "gateway"
	SourceKernel  = "kernel"
	SourceGuest   = "guest"
	SourceClient  = "client"
)

// The outcomes of a record. A decision is allowed or denied, and what was done
// succeeded or failed.
const (
	Allowed   = "allowed"
	Denied    = "denied"
	Succeeded = "succeeded"
	Failed    = "failed"
	Unknown   = "unknown"
)

// The types of record that a worker makes, each with the type of its detail.
const (
	RecordExec      = "process.exec"      // Exec
	RecordConnect   = "process.connect"   // Connect
	RecordPrivilege = "process.privilege" // Syscall
	RecordSyscall   = "process.syscall"   // Syscall
	RecordTerminal  = "terminal.output"   // TerminalOutput, with asciicast events as content
	RecordGap       = "gap"               // Gap
)

// Record is one piece of evidence on its way from a worker. The server adds the
// tenant, the task and the session from the assignment.
type Record struct {
	// Sequence counts an assignment's records from 1, so that duplicates show.
	Sequence    int64     `json:"sequence,omitempty"`
	Time        time.Time `json:"time"`
	Type        string    `json:"type"`
	Source      string    `json:"source"`
	Outcome     string    `json:"outcome"`
	Destination string    `json:"destination,omitempty"`
	Secret      string    `json:"secret,omitempty"`
	Policy      string    `json:"policy,omitempty"`
	// Count is set if the record stands for that many events.
	Count   int64           `json:"count,omitempty"`
	Detail  json.RawMessage `json:"detail"`
	Content []byte          `json:"content,omitempty"`
}

// NewRecord returns a record of this moment.
func NewRecord(kind, source, outcome string, detail any) Record {
	encoded, _ := json.Marshal(detail) // details are plain data
	return Record{Time: time.Now(), Type: kind, Source: source, Outcome: outcome, Detail: encoded}
}

// NewGap returns the record that stands in for lost ones. count is 0 if it is not known.
func NewGap(source string, count int64, gap Gap) Record {
	record := NewRecord(RecordGap, source, Failed, gap)
	record.Count = count
	return record
}

// Report is what a worker ships about one assignment.
type Report struct {
	// Seen is the session at that moment, so that the server learns of both at once.
	Seen    Observation `json:"seen"`
	Records []Record    `json:"records,omitempty"`
	// Result follows the records, so a command's own come before its exit.
	Result *Result `json:"result,omitempty"`
	// Last says that the sandbox is gone and nothing follows.
	Last bool `json:"last,omitempty"`
}

// Runtime is the worker's part of a session's envelope.
type Runtime struct {
	Image    string   `json:"image"`
	GVisor   string   `json:"gvisor"`
	Bulkhead string   `json:"bulkhead"`
	Flags    []string `json:"flags"`
	// Warm is the ID of the warm sandbox that the session claimed, if it did.
	Warm string `json:"warm,omitempty"`
}

// Process is who did something, as the sandbox's kernel knows them.
type Process struct {
	PID  int32  `json:"pid"`
	PPID int32  `json:"ppid"`
	UID  uint32 `json:"uid"`
	EUID uint32 `json:"euid"`
	GID  uint32 `json:"gid"`
	EGID uint32 `json:"egid"`
	// Program is empty if the process's start was not seen.
	Program string `json:"program,omitempty"`
}

// Exec is a program's start. It never holds the environment.
type Exec struct {
	Process
	Argv []string `json:"argv"`
	Cwd  string   `json:"cwd,omitempty"`
	// SetUID is the owner of a set-user-ID program.
	SetUID *uint32 `json:"setuid,omitempty"`
	// Unprivileged says that it ran without its owner's rights, as the sandbox allows no root.
	Unprivileged bool `json:"unprivileged,omitempty"`
	Truncated    bool `json:"truncated,omitempty"`
}

// Connect is an attempt to connect a socket.
type Connect struct {
	Process
	Family  string `json:"family"`
	Address string `json:"address"`
	Error   string `json:"error,omitempty"`
}

// Syscall is one of the few calls that are traced. Process is as the call left it.
type Syscall struct {
	Process
	Call  string  `json:"call"`
	Args  []int64 `json:"args"`
	Error string  `json:"error,omitempty"`
}

// TerminalOutput says whose terminal the content is from.
type TerminalOutput struct {
	ProcessID string `json:"process_id"`
}

// The causes of a Gap.
const (
	GapDropped    = "dropped"
	GapUnreadable = "unreadable"
	GapOverBudget = "over_budget"
	GapWorkerAway = "worker_away"
	GapWorkerLost = "worker_lost"
	GapTraceEnded = "trace_ended"
)

// Gap says what is missing from the account, and why.
type Gap struct {
	Cause string `json:"cause"`
	What  string `json:"what"`
}
