package sdk

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
)

// The languages of a context. Each is also the ID of its default context.
const (
	LanguagePython     = "python"
	LanguageJavaScript = "javascript"
	LanguageBash       = "bash"
)

// ContextRequest describes a context to create.
type ContextRequest struct {
	Language string `json:"language,omitempty" enum:"python,javascript,bash" doc:"Default: python"`
	Cwd      string `json:"cwd,omitempty" doc:"Default: the template's working directory"`
	User     string `json:"user,omitempty" maxLength:"256" doc:"Any but the template's needs sandbox.root"`
}

// CodeContext is an interpreter whose state lasts from cell to cell.
type CodeContext struct {
	ID       string `json:"id" doc:"The language's name, for its default context"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
	User     string `json:"user,omitempty"`
}

// CodeRequest describes a cell. Set at most one of Language and ContextID.
type CodeRequest struct {
	Code           string            `json:"code" doc:"At most 1 MiB"`
	Language       string            `json:"language,omitempty" enum:"python,javascript,bash" doc:"Run in its default context. Default: python"`
	ContextID      string            `json:"context_id,omitempty" maxLength:"64"`
	Env            map[string]string `json:"env,omitempty" maxProperties:"256" doc:"For this cell alone"`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" exclusiveMinimum:"0" maximum:"604800" doc:"Interrupt it after this long, and two seconds later restart its context. Default: the session's end"`
}

// RichResult is one value, in each form that it has. All of it is the workload's word.
type RichResult struct {
	Main     bool            `json:"main,omitempty" doc:"It is the value of the cell's last expression"`
	Text     string          `json:"text"`
	HTML     string          `json:"html,omitempty"`
	Markdown string          `json:"markdown,omitempty"`
	SVG      string          `json:"svg,omitempty"`
	LaTeX    string          `json:"latex,omitempty"`
	PNG      []byte          `json:"png,omitempty"`
	JPEG     []byte          `json:"jpeg,omitempty"`
	PDF      []byte          `json:"pdf,omitempty"`
	JSON     json.RawMessage `json:"json,omitempty"`
	Table    *Table          `json:"table,omitempty"`
}

// Table is the start of a data frame.
type Table struct {
	Columns   []string `json:"columns" nullable:"false"`
	Rows      [][]any  `json:"rows" nullable:"false" doc:"At most 1,000"`
	TotalRows int64    `json:"total_rows"`
}

// CellException is what ended a cell early.
type CellException struct {
	Name      string `json:"name" doc:"ContextLost if the interpreter itself ended"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// CodeResult is a finished cell with its output.
type CodeResult struct {
	ExecResult
	ExecutionCount int64          `json:"execution_count" doc:"Its number since its context was started"`
	Results        []RichResult   `json:"results" nullable:"false"`
	Exception      *CellException `json:"exception,omitempty"`
}

// Text is the value of the cell's last expression, if it has one.
func (r *CodeResult) Text() string {
	for _, result := range r.Results {
		if result.Main {
			return result.Text
		}
	}
	return ""
}

// RunCode runs a cell and waits for it. An exception is not an error.
func (c *Client) RunCode(ctx context.Context, sessionID string, cell CodeRequest) (*CodeResult, error) {
	return create[CodeResult](ctx, c, route("/sessions/%s/code", sessionID), cell)
}

// StreamCode starts a cell and follows its output, which Stream.Follow reads.
func (c *Client) StreamCode(ctx context.Context, sessionID string, cell CodeRequest) (*Stream, error) {
	s := &Stream{SessionID: sessionID, client: c}
	return s.open(ctx, request{method: http.MethodPost, path: route("/sessions/%s/code/stream", sessionID), body: cell, idempotent: true})
}

// CreateContext returns a context that shares no variables with any other.
func (c *Client) CreateContext(ctx context.Context, sessionID string, wanted ContextRequest) (*CodeContext, error) {
	return create[CodeContext](ctx, c, route("/sessions/%s/contexts", sessionID), wanted)
}

// ListContexts yields a session's contexts, with the default ones that have been used.
func (c *Client) ListContexts(ctx context.Context, sessionID string) iter.Seq2[CodeContext, error] {
	return list[CodeContext](ctx, c, route("/sessions/%s/contexts", sessionID), nil)
}

// InterruptContext stops the cell that is running, if there is one, and keeps the variables.
func (c *Client) InterruptContext(ctx context.Context, sessionID, contextID string) error {
	return c.send(ctx, request{method: http.MethodPost, path: route("/sessions/%s/contexts/%s/interrupt", sessionID, contextID)})
}

// RestartContext ends a context's cells and processes, and forgets its variables.
func (c *Client) RestartContext(ctx context.Context, sessionID, contextID string) error {
	return c.send(ctx, request{method: http.MethodPost, path: route("/sessions/%s/contexts/%s/restart", sessionID, contextID)})
}

// DeleteContext ends a context.
func (c *Client) DeleteContext(ctx context.Context, sessionID, contextID string) error {
	return c.remove(ctx, route("/sessions/%s/contexts/%s", sessionID, contextID))
}
