package sdk

import (
	"context"
	"io"
	"iter"
	"net/http"
	"time"
)

// The values of ExecRequest.Encoding.
const (
	EncodingUTF8   = "utf8"
	EncodingBase64 = "base64"
)

// The values of Process.State.
const (
	ProcessRunning = "running"
	ProcessExited  = "exited"
	// ProcessLost means that the exit status is unknown, usually because the session ended.
	ProcessLost = "lost"
)

// ExecRequest describes a command. Set either Command or Argv.
type ExecRequest struct {
	Command        string            `json:"command,omitempty" doc:"Run by bash, or by sh where there is none"`
	Argv           []string          `json:"argv,omitempty" maxItems:"16384" doc:"Run as given, with no shell"`
	Stdin          string            `json:"stdin,omitempty"`
	Env            map[string]string `json:"env,omitempty" maxProperties:"256"`
	Cwd            string            `json:"cwd,omitempty" doc:"Default: the template's working directory"`
	User           string            `json:"user,omitempty" maxLength:"256" doc:"A name or UID. Any but the template's needs sandbox.root."`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" exclusiveMinimum:"0" maximum:"604800" doc:"Kill the command's whole process tree after this long. Default: the session's end"`
	Encoding       string            `json:"encoding,omitempty" enum:"utf8,base64" doc:"Of stdin, and of buffered stdout and stderr. Only base64 keeps bytes that are not UTF-8."`
}

// ProcessRequest describes a command that can be talked to while it runs.
type ProcessRequest struct {
	ExecRequest
	StdinOpen bool     `json:"stdin_open,omitempty" doc:"Leave the input open for later writes"`
	TTY       *TTYSize `json:"tty,omitempty" doc:"Run on a terminal. With no command, start a login shell."`
}

// TTYSize is a terminal's size. Zero means 24 rows and 80 columns.
type TTYSize struct {
	Rows uint16 `json:"rows,omitempty" maximum:"10000"`
	Cols uint16 `json:"cols,omitempty" maximum:"10000"`
}

// Exit is how a command ended.
type Exit struct {
	ExitCode  int  `json:"exit_code" doc:"128 plus the signal's number if a signal ended it"`
	TimedOut  bool `json:"timed_out"`
	OOMKilled bool `json:"oom_killed" doc:"One of its processes was killed to keep the sandbox within memory_mib"`
}

// ExecResult is a finished command with its output.
type ExecResult struct {
	ProcessID string `json:"process_id"`
	Exit
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated" doc:"There was more output than is here"`
}

// Process is a command, running or finished.
type Process struct {
	ID          string     `json:"id"`
	SessionID   string     `json:"session_id"`
	State       string     `json:"state" doc:"running, exited, or lost if its exit status is unknown"`
	PID         int32      `json:"pid" doc:"Inside the sandbox"`
	Command     string     `json:"command,omitempty"`
	Argv        []string   `json:"argv,omitempty"`
	User        string     `json:"user,omitempty"`
	TTY         bool       `json:"tty"`
	ContextID   string     `json:"context_id,omitempty" doc:"Of a cell, whose code is the command"`
	Exit        *Exit      `json:"exit,omitempty"`
	Error       *Problem   `json:"error,omitempty" doc:"Why it was lost"`
	OutputBytes int64      `json:"output_bytes" doc:"Set once it has finished"`
	StartedAt   time.Time  `json:"started_at"`
	FinishedAt  *time.Time `json:"finished_at,omitempty"`
}

// SignalRequest names a signal.
type SignalRequest struct {
	Signal string `json:"signal" maxLength:"16" doc:"Such as SIGTERM or KILL. It reaches the command's whole process tree."`
}

// Exec runs a command and waits for it. A non-zero exit code is not an error.
func (c *Client) Exec(ctx context.Context, sessionID string, command ExecRequest) (*ExecResult, error) {
	return create[ExecResult](ctx, c, route("/sessions/%s/exec", sessionID), command)
}

// StartProcess starts a command in the background.
func (c *Client) StartProcess(ctx context.Context, sessionID string, command ProcessRequest) (*Process, error) {
	return create[Process](ctx, c, route("/sessions/%s/processes", sessionID), command)
}

// ListProcesses yields a session's commands, newest first. An empty state means all.
func (c *Client) ListProcesses(ctx context.Context, sessionID, state string) iter.Seq2[Process, error] {
	return list[Process](ctx, c, route("/sessions/%s/processes", sessionID), params("state", state))
}

// GetProcess returns one command.
func (c *Client) GetProcess(ctx context.Context, sessionID, processID string) (*Process, error) {
	return get[Process](ctx, c, route("/sessions/%s/processes/%s", sessionID, processID))
}

// GetResult returns a finished command's exit status and the start of its
// output, even after its session has ended.
func (c *Client) GetResult(ctx context.Context, sessionID, processID, encoding string) (*ExecResult, error) {
	return call[ExecResult](ctx, c, request{
		method: http.MethodGet, path: route("/sessions/%s/processes/%s/result", sessionID, processID),
		query: params("encoding", encoding),
	})
}

// Signal sends a signal, such as "SIGTERM", to a command's whole process tree.
func (c *Client) Signal(ctx context.Context, sessionID, processID, signal string) error {
	return c.send(ctx, request{
		method: http.MethodPost, path: route("/sessions/%s/processes/%s/signal", sessionID, processID), body: SignalRequest{signal},
	})
}

// WriteStdin writes to a command that was started with StdinOpen or a TTY, and
// then ends its input if last is set.
func (c *Client) WriteStdin(ctx context.Context, sessionID, processID string, input io.Reader, last bool) error {
	return c.send(ctx, request{
		method: http.MethodPost, path: route("/sessions/%s/processes/%s/stdin", sessionID, processID),
		query: params("close", flag(last)), body: input,
	})
}

// Resize changes the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, sessionID, processID string, size TTYSize) error {
	return c.send(ctx, request{
		method: http.MethodPost, path: route("/sessions/%s/processes/%s/resize", sessionID, processID), body: size,
	})
}
