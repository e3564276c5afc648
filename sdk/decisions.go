package sdk

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// Verdict is what a policy says of a request.
type Verdict struct {
	Effect string `json:"effect" doc:"allow, deny or gate"`
	Code   string `json:"code,omitempty"`
	Rule   string `json:"rule,omitempty"`
	Layer  string `json:"layer,omitempty" doc:"The policy, ceiling or narrowing that decided"`
	Reason string `json:"reason"`
	Level  string `json:"level" doc:"What was enforced: destination, request or business"`
	// Allow and Suggested say what would allow a request that no rule does.
	Allow     string `json:"allow,omitempty" doc:"A value for --allow"`
	Suggested string `json:"suggested_rule,omitempty"`
}

// Explanation says why a recorded request was decided as it was.
type Explanation struct {
	Request string        `json:"request"`
	Verdict Verdict       `json:"verdict"`
	Steps   []ExplainStep `json:"steps" nullable:"false" doc:"Under the revisions that were in force then"`
}

// ExplainStep is one rule's part in a decision, or a layer's result.
type ExplainStep struct {
	Layer   string `json:"layer,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Effect  string `json:"effect"`
	Outcome string `json:"outcome" doc:"matched, missed, refused or decided"`
	Detail  string `json:"detail"`
}

// Traffic selects recorded requests. All that is set must match.
type Traffic struct {
	SessionID string    `json:"session_id,omitempty"`
	TaskID    string    `json:"task_id,omitempty"`
	Policy    string    `json:"policy,omitempty" maxLength:"160" doc:"A name, or name@revision"`
	Since     time.Time `json:"since,omitzero"`
}

// BacktestRequest asks what a policy would have changed.
type BacktestRequest struct {
	Traffic
	Document string `json:"document" minLength:"1"`
}

// Backtest is what a policy would have changed for recorded requests.
type Backtest struct {
	Counts    map[string]int64 `json:"counts" doc:"By same, now allowed, now denied, now gated and unknown"`
	Changes   []BacktestChange `json:"changes" nullable:"false" doc:"Up to 1000, with like requests counted together"`
	Truncated bool             `json:"truncated" doc:"Whether there were too many requests, so that only the latest were tried"`
}

// BacktestChange is requests that would go otherwise.
type BacktestChange struct {
	Change  string `json:"change"`
	Request string `json:"request"`
	Reason  string `json:"reason"`
	Count   int64  `json:"count"`
	Index   int64  `json:"index" doc:"The latest such record"`
}

// Draft is a least-privilege policy for recorded requests.
type Draft struct {
	Document  string `json:"document"`
	Requests  int64  `json:"requests"`
	Truncated bool   `json:"truncated"`
}

// Explain takes the index of a gateway's decision.
func (c *Client) Explain(ctx context.Context, index int64) (*Explanation, error) {
	return get[Explanation](ctx, c, route("/events/%s/explanation", strconv.FormatInt(index, 10)))
}

// Backtest decides recorded requests again, under another policy and today's ceilings.
func (c *Client) Backtest(ctx context.Context, backtest BacktestRequest) (*Backtest, error) {
	return call[Backtest](ctx, c, request{method: http.MethodPost, path: route("/evidence/backtest"), body: backtest})
}

// Learn drafts a policy that allows what was forwarded, and no more.
func (c *Client) Learn(ctx context.Context, traffic Traffic) (*Draft, error) {
	return call[Draft](ctx, c, request{method: http.MethodPost, path: route("/evidence/learn"), body: traffic})
}
