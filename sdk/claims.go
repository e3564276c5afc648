package sdk

import (
	"bytes"
	"context"
	"iter"
	"net/http"
	"time"
)

// Claim is a stored claim. Its policy's release gate needs a report on it.
type Claim struct {
	Name      string     `json:"name"`
	Owner     string     `json:"owner"`
	Policy    string     `json:"policy"`
	Template  string     `json:"template"`
	Digest    string     `json:"digest"`
	Document  string     `json:"document,omitempty" doc:"Left out of lists"`
	SavedBy   string     `json:"saved_by" doc:"Scheduled runs are theirs"`
	SavedAt   time.Time  `json:"saved_at"`
	NextRunAt *time.Time `json:"next_run_at,omitempty"`
}

// ClaimDraftRequest says what to draft a claim from.
type ClaimDraftRequest struct {
	Policy         string   `json:"policy,omitempty" maxLength:"160" doc:"A stored policy. Default: the claim's, or the first session's"`
	PolicyDocument string   `json:"policy_document,omitempty" doc:"In that policy's place"`
	ClaimDocument  string   `json:"claim_document,omitempty" doc:"A claim to add to"`
	SessionIDs     []string `json:"session_ids,omitempty" maxItems:"10" doc:"Each one's recorded requests become scenarios"`
}

// ClaimDraft is a claim as YAML. Nothing has been stored.
type ClaimDraft struct {
	Document string `json:"document"`
}

// ReleaseGate says whether a stored policy's sessions can start now.
type ReleaseGate struct {
	Policy   string `json:"policy"`
	Required bool   `json:"required" doc:"Whether the policy or a ceiling asks for a report. If not, the rest says how it would stand."`
	Open     bool   `json:"open"`
	// Reasons is empty if it is open.
	Reasons      []string `json:"reasons,omitempty"`
	RunIDs       []string `json:"run_ids,omitempty" doc:"The reports that it rests on"`
	ExceptionIDs []string `json:"exception_ids,omitempty"`
}

// AllProbes in an exception also stands for a report that is missing or stale.
const AllProbes = "*"

// The values of Exception.State.
const (
	ExceptionPending = "pending"
	ExceptionActive  = "active"
	ExceptionRefused = "refused"
	ExceptionExpired = "expired"
	ExceptionRemoved = "removed"
)

// ExceptionRequest asks that some probes not hold a release gate shut, for a while.
type ExceptionRequest struct {
	Policy           string    `json:"policy" minLength:"1" maxLength:"128" doc:"A stored policy"`
	Probes           []string  `json:"probes" minItems:"1" maxItems:"100" nullable:"false" doc:"IDs, or * for the whole gate"`
	Owner            string    `json:"owner" minLength:"1" maxLength:"256" doc:"Who answers for it"`
	Reason           string    `json:"reason" minLength:"1" maxLength:"1024"`
	RemovalCondition string    `json:"removal_condition" minLength:"1" maxLength:"1024" doc:"What has to be true for it to go"`
	ExpiresAt        time.Time `json:"expires_at" doc:"Within 90 days"`
}

// Exception counts from its approval until it expires or is removed.
type Exception struct {
	ID    string `json:"id"`
	State string `json:"state" doc:"pending, active, refused, expired or removed"`
	ExceptionRequest
	ApprovalID string    `json:"approval_id"`
	AskedBy    Actor     `json:"asked_by"`
	CreatedAt  time.Time `json:"created_at"`
}

// PutClaim stores a claim under a name. It takes an owner.
func (c *Client) PutClaim(ctx context.Context, name string, source []byte) (*Claim, error) {
	return call[Claim](ctx, c, request{method: http.MethodPut, path: route("/assurance/claims/%s", name), body: bytes.NewReader(source)})
}

// GetClaim returns a stored claim with its document.
func (c *Client) GetClaim(ctx context.Context, name string) (*Claim, error) {
	return get[Claim](ctx, c, route("/assurance/claims/%s", name))
}

// ListClaims yields the stored claims.
func (c *Client) ListClaims(ctx context.Context) iter.Seq2[Claim, error] {
	return list[Claim](ctx, c, route("/assurance/claims"), nil)
}

// DeleteClaim takes an owner.
func (c *Client) DeleteClaim(ctx context.Context, name string) error {
	return c.remove(ctx, route("/assurance/claims/%s", name))
}

// DraftClaim writes out a policy's examples and near misses, and the requests of recorded sessions.
func (c *Client) DraftClaim(ctx context.Context, from ClaimDraftRequest) (*ClaimDraft, error) {
	return call[ClaimDraft](ctx, c, request{method: http.MethodPost, path: route("/assurance/drafts"), body: from})
}

// GetReleaseGate says whether a stored policy's sessions can start, and why not.
func (c *Client) GetReleaseGate(ctx context.Context, policy string) (*ReleaseGate, error) {
	return get[ReleaseGate](ctx, c, route("/assurance/gates/%s", policy))
}

// RequestException puts an exception before the tenant's owners.
func (c *Client) RequestException(ctx context.Context, exception ExceptionRequest) (*Exception, error) {
	return create[Exception](ctx, c, route("/assurance/exceptions"), exception)
}

// ListExceptions yields exceptions in any state, newest first.
func (c *Client) ListExceptions(ctx context.Context) iter.Seq2[Exception, error] {
	return list[Exception](ctx, c, route("/assurance/exceptions"), nil)
}

// RemoveException ends an exception at once.
func (c *Client) RemoveException(ctx context.Context, id string) error {
	return c.remove(ctx, route("/assurance/exceptions/%s", id))
}
