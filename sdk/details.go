package sdk

// The types of record that programs act on. docs/evidence.md lists them all.
const (
	RecordInspection    = "assurance.inspect"
	RecordSessionCreate = "session.create"
	RecordSessionStart  = "session.start" // Envelope
	RecordSessionEnd    = "session.end"
	RecordSessionSeal   = "session.seal"
	RecordCommandStart  = "command.start" // CommandStart, with the input as content
	RecordCommandInput  = "command.input" // Transfer
	RecordCommandSignal = "command.signal"
	RecordCommandResize = "command.resize"
	RecordCommandExit   = "command.exit"  // CommandExit, with the output as content
	RecordFileWrite     = "file.write"    // FileCall
	RecordFileMkdir     = "file.mkdir"    // FileCall
	RecordFileMove      = "file.move"     // FileCall
	RecordFileRemove    = "file.remove"   // FileCall
	RecordFileTransfer  = "file.transfer" // Transfer
	RecordArtifact      = "artifact.create"
	RecordRefusal       = "api.refusal" // Refusal
	RecordFinding       = "finding"     // Finding
	RecordErase         = "evidence.erase"
)

// Envelope is all that a session ran under.
type Envelope struct {
	Template       string          `json:"template"`
	Image          string          `json:"image"`
	GVisor         string          `json:"gvisor"`
	Bulkhead       string          `json:"bulkhead"`
	WorkerBulkhead string          `json:"worker_bulkhead"`
	RuntimeFlags   []string        `json:"runtime_flags"`
	CPUs           float64         `json:"cpus"`
	MemoryMiB      int64           `json:"memory_mib"`
	DiskMiB        int64           `json:"disk_mib"`
	Processes      int64           `json:"processes"`
	OutputMiB      int64           `json:"output_mib"`
	TimeoutSeconds int64           `json:"timeout_seconds"`
	Sandbox        SandboxSettings `json:"sandbox"`
	Policy         string          `json:"policy"`
	Tier           string          `json:"tier"`
	AuditMode      bool            `json:"audit_mode"`
	Credentials    []string        `json:"credentials"`
	WorkerID       string          `json:"worker_id"`
	// WarmSandbox is the name on its worker of a sandbox that was booted ahead of the session.
	WarmSandbox string `json:"warm_sandbox,omitempty"`
}

// CommandStart is a command as it was asked for. Of its environment, only the names are kept.
type CommandStart struct {
	ProcessID      string   `json:"process_id"`
	Command        string   `json:"command,omitempty"`
	Argv           []string `json:"argv,omitempty"`
	EnvNames       []string `json:"env_names,omitempty"`
	Cwd            string   `json:"cwd,omitempty"`
	User           string   `json:"user,omitempty"`
	TimeoutSeconds float64  `json:"timeout_seconds,omitempty"`
	StdinBytes     int      `json:"stdin_bytes,omitempty"`
	StdinOpen      bool     `json:"stdin_open,omitempty"`
	TTY            *TTYSize `json:"tty,omitempty"`
	// With ContextID, Command is a cell's code.
	ContextID string `json:"context_id,omitempty"`
}

// CommandControl is a signal or a resize.
type CommandControl struct {
	ProcessID string   `json:"process_id"`
	Signal    string   `json:"signal,omitempty"`
	TTY       *TTYSize `json:"tty,omitempty"`
}

// CommandExit is how a command finished: with an exit, or else with an error.
type CommandExit struct {
	ProcessID string `json:"process_id"`
	Exit      *Exit  `json:"exit,omitempty"`
	Error     string `json:"error,omitempty"`
	// The digests cover all of each stream, however little of it is kept.
	StdoutDigest string `json:"stdout_digest,omitempty"`
	StderrDigest string `json:"stderr_digest,omitempty"`
	OutputBytes  int64  `json:"output_bytes"`
	// Output is the start of the content, as text.
	Output string `json:"output,omitempty"`
}

// FileCall is a call on a sandbox's files.
type FileCall struct {
	Path      string `json:"path"`
	To        string `json:"to,omitempty"`
	User      string `json:"user,omitempty"`
	Mode      string `json:"mode,omitempty"`
	Archive   bool   `json:"archive,omitempty"`
	Recursive bool   `json:"recursive,omitempty"`
}

// Transfer is the bytes that crossed, to or from a file or to a command's input.
type Transfer struct {
	FileCall
	ProcessID string `json:"process_id,omitempty"`
	// Last says that the command's input was closed afterwards.
	Last      bool   `json:"last,omitempty"`
	Direction string `json:"direction"`
	Digest    string `json:"digest"`
	Size      int64  `json:"size"`
	Error     string `json:"error,omitempty"`
}

// The values of Transfer.Direction.
const (
	DirectionIn  = "in"
	DirectionOut = "out"
)

// Refusal is a call that the API refused or could not carry out.
type Refusal struct {
	Method string `json:"method"`
	Path   string `json:"path"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
}
