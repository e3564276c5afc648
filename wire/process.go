package wire

import "time"

// KeptOutput is how much of the start of a command's output its Result holds.
const KeptOutput = 1 << 20

// StartProcess asks for a command to run. The reply is its stream of frames.
type StartProcess struct {
	ID string `json:"id"`
	// Either Argv or Command is set; with a TTY, neither means a login shell.
	Argv    []string          `json:"argv,omitempty"`
	Command string            `json:"command,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Cwd     string            `json:"cwd,omitempty"`
	User    string            `json:"user,omitempty"`
	Stdin   []byte            `json:"stdin,omitempty"`
	// StdinOpen leaves the input open after Stdin, for later writes.
	StdinOpen bool          `json:"stdin_open,omitempty"`
	TTY       *TTYSize      `json:"tty,omitempty"`
	Timeout   time.Duration `json:"timeout,omitempty"`
	// With Cell, Command is code, and Env is for the context's kernel if that has to start.
	Cell *Cell `json:"cell,omitempty"`
}

// TTYSize is a terminal's size in characters.
type TTYSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Signal asks for a signal, such as "SIGTERM", to reach a command's whole tree.
type Signal struct {
	Name string `json:"name"`
	// Timeout lets a cell be interrupted first, which keeps its context.
	Timeout bool `json:"timeout,omitempty"`
}

// Started is the payload of FrameStart.
type Started struct {
	PID int32 `json:"pid"`
}

// Exit is how a command ended.
type Exit struct {
	// Code is the exit status, or 128 plus the number of the fatal signal.
	Code      int32 `json:"code"`
	TimedOut  bool  `json:"timed_out,omitempty"`
	OOMKilled bool  `json:"oom_killed,omitempty"`
	Signalled bool  `json:"signalled,omitempty"`
}

// Outcome is how a command finished: with an Exit, or else with the Error that
// made its fate unknown.
type Outcome struct {
	Exit  *Exit  `json:"exit,omitempty"`
	Error *Error `json:"error,omitempty"`
	// Refusals are the last of the session's requests that were denied or held while
	// it ran. They are the worker's word, and are not stored.
	Refusals []Refusal `json:"refusals,omitempty"`
}

// Refusal is a request that the gateway did not let out.
type Refusal struct {
	Request    string `json:"request"`
	Reason     string `json:"reason"`
	Askable    bool   `json:"askable,omitempty"`
	ApprovalID string `json:"approval_id,omitempty"`
}

// Result is a worker's report of a finished command.
type Result struct {
	Outcome
	ProcessID string `json:"process_id"`
	PID       int32  `json:"pid,omitempty"`
	// Frames holds the start of the output, and OutputBytes counts all of it.
	Frames      []byte `json:"frames"`
	OutputBytes int64  `json:"output_bytes"`
	// The digests are missing if the worker did not see all of the output.
	StdoutSHA256 []byte `json:"stdout_sha256,omitempty"`
	StderrSHA256 []byte `json:"stderr_sha256,omitempty"`
}

// GuestInfo is the guest agent's reading of the limits that apply inside.
type GuestInfo struct {
	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
	Processes   int64 `json:"processes"`
}

// ReservedThreads is the part of RLIMIT_NPROC that the guest agent keeps for
// itself, so that it still answers when the workload has used up the rest.
const ReservedThreads = 96

// Relief is the guest agent's answer to memory pressure.
type Relief struct {
	Killed bool `json:"killed"`
}

// AgentPath and AgentPort are where the guest agent is found inside a sandbox.
// Once it listens, it sends a datagram to the same port of the worker.
const (
	AgentPath = "/.bulkhead/guest"
	AgentPort = 49151
)
