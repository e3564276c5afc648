package sdk

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"time"
)

// The values of Approval.State. An approval is open in the first three.
const (
	ApprovalPending = "pending"
	// ApprovalApproved waits for its action to come again.
	ApprovalApproved = "approved"
	ApprovalStanding = "standing"
	ApprovalConsumed = "consumed"
	ApprovalAnswered = "answered"
	ApprovalDenied   = "denied"
	ApprovalExpired  = "expired"
	// ApprovalVoid was overtaken by a kill, a change of policy or its session's end.
	ApprovalVoid = "void"
)

// The values of Approval.Kind, besides the steps of a policy.
const (
	KindRequest   = "request"
	KindAccess    = "access"
	KindQuestion  = "question"
	KindException = "exception"
)

// The values of Vote.Grant.
const (
	GrantOnce     = "once"
	GrantStanding = "standing"
)

// Approval is an action that waits for people, or once did.
type Approval struct {
	ID        string `json:"id"`
	Kind      string `json:"kind" doc:"request, access, question, command, download, port, start, widen, delete or exception"`
	State     string `json:"state" doc:"pending, approved, standing, consumed, answered, denied, expired or void"`
	Digest    string `json:"digest" doc:"Of the action, its session and epoch, and the revisions in force"`
	URL       string `json:"url" doc:"Where a person sees it"`
	SessionID string `json:"session_id,omitempty"`
	TaskID    string `json:"task_id,omitempty"`
	OwnerID   string `json:"owner_id" doc:"The task's owner, or else the caller"`
	OwnerName string `json:"owner_name,omitempty"`
	Purpose   string `json:"purpose,omitempty"`
	Customer  string `json:"customer,omitempty"`
	Action    Action `json:"action"`
	Gates     []Gate `json:"gates" nullable:"false" doc:"Every one must be satisfied"`
	Votes     []Vote `json:"votes,omitempty"`
	Message   string `json:"message,omitempty" doc:"What the agent is told: an answer, or why it was denied or is void"`
	Asks      int64  `json:"asks" doc:"How often the same thing was asked for"`
	Releases  int64  `json:"releases"`
	Result    string `json:"result,omitempty" doc:"Of a released request: its status, failed, or unknown. It is never sent again."`
	// These two are only in the reply of GetApproval.
	CannotDecide string     `json:"cannot_decide,omitempty" doc:"Why the caller, a person, has no say in it"`
	Recent       []Record   `json:"recent,omitempty" doc:"What the session did just before, for those who may read evidence"`
	CreatedAt    time.Time  `json:"created_at"`
	ExpiresAt    time.Time  `json:"expires_at" doc:"The deadline of the current state"`
	ClosedAt     *time.Time `json:"closed_at,omitempty"`
}

// Action is what the gateway or the server saw. Its text can be a workload's.
type Action struct {
	Summary string `json:"summary"`
	// Fields hold the rest of it, in the order to show them.
	Fields     []Field `json:"fields,omitempty" doc:"A request's headers, or a step's arguments. Credentials are masked."`
	Body       string  `json:"body,omitempty" doc:"Up to 64 KiB, decoded, if it is text"`
	BodyBytes  int64   `json:"body_bytes,omitempty"`
	BodyDigest string  `json:"body_digest,omitempty"`
	Partial    bool    `json:"partial,omitempty" doc:"Whether body is less than all of it"`
	AgentWords string  `json:"agent_words,omitempty" doc:"The agent's own reason or question. Nothing vouches for it."`
	Scope      string  `json:"scope,omitempty" doc:"Exactly what a standing grant would cover. Without one, none can be given."`
}

// Field is one named part of an action.
type Field struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Gate is a rule that holds an action, and who can satisfy it.
type Gate struct {
	Rule   string   `json:"rule"`
	Layer  string   `json:"layer,omitempty"`
	Groups []string `json:"groups,omitempty"`
	Quorum int64    `json:"quorum"`
	Owner  bool     `json:"owner" doc:"Whether the task's owner counts"`
	Widens bool     `json:"widens,omitempty" doc:"Whether it takes one of the tenant's owners"`
}

// Vote is one person's decision.
type Vote struct {
	PersonID  string    `json:"person_id"`
	Name      string    `json:"name"`
	Approves  bool      `json:"approves"`
	Reason    string    `json:"reason,omitempty"`
	Grant     string    `json:"grant,omitempty"`
	Until     time.Time `json:"until,omitzero" doc:"Of a standing grant. Default: the task's end"`
	Gates     []int     `json:"gates,omitempty" doc:"The indexes of the gates that it counts for"`
	RelayedBy string    `json:"relayed_by,omitempty"`
	Time      time.Time `json:"time"`
}

// Decision is what approving and denying share.
type Decision struct {
	Reason      string `json:"reason,omitempty" maxLength:"2048" doc:"The agent receives it with a denial, and as the answer to a question"`
	Digest      string `json:"digest,omitempty" maxLength:"128" doc:"If given, it must be the approval's. Required with person_token."`
	PersonToken string `json:"person_token,omitempty" maxLength:"16384" doc:"To relay a decision: the deciding person's token from the tenant's issuer, under five minutes old"`
}

// Consent approves.
type Consent struct {
	Decision
	Grant   string `json:"grant,omitempty" enum:"once,standing" doc:"Default: once, or standing with seconds"`
	Seconds int64  `json:"seconds,omitempty" minimum:"1" maximum:"604800" doc:"How long a standing grant lasts. It never outlasts the task."`
}

// Denial denies, or withdraws an approval that is still open.
type Denial struct {
	Decision
	Kill string `json:"kill,omitempty" enum:"quarantine,destroy" doc:"Also kill the task"`
}

// Ask is an agent's question, or its request for access that it was denied.
type Ask struct {
	Question string `json:"question,omitempty" maxLength:"4096"`
	Access   string `json:"access,omitempty" maxLength:"4096" doc:"A method and a URL, such as POST https://api.example.com/v1/orders"`
	Reason   string `json:"reason,omitempty" maxLength:"4096" doc:"Required with access"`
}

// ApprovalFilter selects approvals. All that is set must match.
type ApprovalFilter struct {
	State     string `query:"state" enum:"open,pending,approved,standing,consumed,answered,denied,expired,void"`
	SessionID string `query:"session_id" maxLength:"64"`
	TaskID    string `query:"task_id" maxLength:"64"`
	Customer  string `query:"customer" maxLength:"128"`
}

// ListApprovals yields approvals, newest first.
func (c *Client) ListApprovals(ctx context.Context, filter ApprovalFilter) iter.Seq2[Approval, error] {
	return list[Approval](ctx, c, route("/approvals"),
		params("state", filter.State, "session_id", filter.SessionID, "task_id", filter.TaskID, "customer", filter.Customer))
}

// GetApproval returns an approval, with what its session did just before.
func (c *Client) GetApproval(ctx context.Context, id string) (*Approval, error) {
	return get[Approval](ctx, c, route("/approvals/%s", id))
}

// GetApprovalBody streams all of a held request's body, as it will be sent.
func (c *Client) GetApprovalBody(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: route("/approvals/%s/body", id)})
}

// AwaitDecision returns once an approval is no longer pending. It outlasts a restart of the server.
func (c *Client) AwaitDecision(ctx context.Context, id string) (*Approval, error) {
	for failures := 0; ; {
		found, err := call[Approval](ctx, c, request{method: http.MethodGet, path: route("/approvals/%s", id), query: params("wait_seconds", "25")})
		if problem, refused := errors.AsType[*Problem](err); err == nil && found.State == ApprovalPending {
			failures = 0
		} else if failures++; err == nil || (refused && !problem.Retryable) || failures == 30 || !sleep(ctx, time.Second) {
			return found, err
		}
	}
}

// Approve adds the caller's approval, which releases the action once every gate has its quorum.
func (c *Client) Approve(ctx context.Context, id string, consent Consent) (*Approval, error) {
	return call[Approval](ctx, c, request{method: http.MethodPost, path: route("/approvals/%s/approve", id), body: consent})
}

// Deny needs no quorum.
func (c *Client) Deny(ctx context.Context, id string, denial Denial) (*Approval, error) {
	return call[Approval](ctx, c, request{method: http.MethodPost, path: route("/approvals/%s/deny", id), body: denial})
}

// Ask puts an agent's question or request to people. The same one again is the same approval.
func (c *Client) Ask(ctx context.Context, sessionID string, ask Ask) (*Approval, error) {
	return call[Approval](ctx, c, request{method: http.MethodPost, path: route("/sessions/%s/approvals", sessionID), body: ask})
}

// awaitHold returns nil if a call that failed is to be made again. That is so whatever
// the decision, and the call then gets the server's own word for it.
func (c *Client) awaitHold(ctx context.Context, err error) error {
	if held, ok := errors.AsType[*Problem](err); ok && held.Code == CodeApprovalRequired && c.OnHold != nil {
		c.OnHold(held)
		_, err = c.AwaitDecision(ctx, held.ApprovalID)
	}
	return err
}
