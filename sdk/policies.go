package sdk

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"time"
)

// Policy is one revision of a policy, or of a ceiling. It never changes.
type Policy struct {
	Name      string    `json:"name"`
	Revision  int64     `json:"revision"`
	Digest    string    `json:"digest"`
	Tier      string    `json:"tier,omitempty"`
	Current   bool      `json:"current"`
	Document  string    `json:"document,omitempty" doc:"As it was saved. Left out of lists."`
	CreatedBy string    `json:"created_by,omitempty"`
	CreatedAt time.Time `json:"created_at,omitzero"`
	Rollout   *Rollout  `json:"rollout,omitempty" doc:"With the current revision, outside lists"`
}

// Rollout says whether a change is being enforced.
type Rollout struct {
	Applied bool     `json:"applied" doc:"Whether the worker of every session concerned has confirmed it, open connections included"`
	Pending []string `json:"pending,omitempty" doc:"Up to 100 of the sessions that have not. A worker that cannot be reached stops their egress when its lease ends."`
}

// Err makes a change that is not yet enforced a failure, so that no script takes it for done.
func (r *Rollout) Err() error {
	if r.Applied {
		return nil
	}
	return fmt.Errorf("the change is saved, but the workers of these sessions have not confirmed it: %s", strings.Join(r.Pending, ", "))
}

// PolicyCheck is what saving a document would mean.
type PolicyCheck struct {
	Digest   string          `json:"digest"`
	Risky    bool            `json:"risky"`
	Findings []PolicyFinding `json:"findings" nullable:"false"`
	Widens   bool            `json:"widens" doc:"Against the current revision, or against no egress"`
	Changes  []PolicyChange  `json:"changes" nullable:"false"`
}

// PolicyFinding is something in a valid policy that deserves a second look.
type PolicyFinding struct {
	Severity string `json:"severity" doc:"advice or risky"`
	Code     string `json:"code"`
	Line     int    `json:"line"`
	Message  string `json:"message"`
}

// PolicyChange is one difference between two revisions.
type PolicyChange struct {
	Widens  bool   `json:"widens"`
	Message string `json:"message"`
}

func document(method, path string, source []byte) request {
	return request{method: method, path: path, body: bytes.NewReader(source)}
}

// PutPolicy saves a revision, and waits up to ten seconds for running sessions to enforce it.
func (c *Client) PutPolicy(ctx context.Context, name string, source []byte) (*Policy, error) {
	return call[Policy](ctx, c, document(http.MethodPut, route("/policies/%s", name), source))
}

// ProposePolicy is PutPolicy, except that a widening by anyone but an owner, or a change
// outside a service account's tier, is held for an owner's approval.
func (c *Client) ProposePolicy(ctx context.Context, name string, source []byte) (*Policy, error) {
	return call[Policy](ctx, c, proposal(route("/policies/%s", name), source))
}

// ProposeCeiling is PutCeiling, except that any change by anyone but an owner is held for an owner's approval.
func (c *Client) ProposeCeiling(ctx context.Context, source []byte) (*Policy, error) {
	return call[Policy](ctx, c, proposal(route("/ceilings/tenant"), source))
}

func proposal(path string, source []byte) request {
	r := document(http.MethodPut, path, source)
	r.query = params("propose", "true")
	return r
}

// CheckPolicy lints a document against the tenant's secrets, and compares it with the current revision.
func (c *Client) CheckPolicy(ctx context.Context, name string, source []byte) (*PolicyCheck, error) {
	return call[PolicyCheck](ctx, c, document(http.MethodPost, route("/policies/%s/check", name), source))
}

// GetPolicy takes a name for the current revision, or name@revision.
func (c *Client) GetPolicy(ctx context.Context, name string) (*Policy, error) {
	return get[Policy](ctx, c, route("/policies/%s", name))
}

// ListPolicies yields the current revision of each policy.
func (c *Client) ListPolicies(ctx context.Context) iter.Seq2[Policy, error] {
	return list[Policy](ctx, c, route("/policies"), nil)
}

// ListRevisions yields a policy's revisions, newest first.
func (c *Client) ListRevisions(ctx context.Context, name string) iter.Seq2[Policy, error] {
	return list[Policy](ctx, c, route("/policies/%s/revisions", name), nil)
}

// DeletePolicy stops the egress of the sessions that use it. Its revisions stay on record.
func (c *Client) DeletePolicy(ctx context.Context, name string) (*Rollout, error) {
	return call[Rollout](ctx, c, request{method: http.MethodDelete, path: route("/policies/%s", name)})
}

// PutCeiling sets the limit on all of the tenant's sessions. `{}` sets none.
func (c *Client) PutCeiling(ctx context.Context, source []byte) (*Policy, error) {
	return call[Policy](ctx, c, document(http.MethodPut, route("/ceilings/tenant"), source))
}

// PutTenantCeiling is the operator's PutCeiling, which the tenant cannot lift.
func (c *Client) PutTenantCeiling(ctx context.Context, tenant string, source []byte) (*Policy, error) {
	return call[Policy](ctx, c, document(http.MethodPut, route("/tenants/%s/ceiling", tenant), source))
}

// ListCeilings yields the tenant's own ceiling and the operator's, where they are set.
func (c *Client) ListCeilings(ctx context.Context) iter.Seq2[Policy, error] {
	return list[Policy](ctx, c, route("/ceilings"), nil)
}

// NarrowSession adds a limit to one session, for the rest of its life.
func (c *Client) NarrowSession(ctx context.Context, id string, source []byte) (*Rollout, error) {
	return call[Rollout](ctx, c, document(http.MethodPost, route("/sessions/%s/narrow", id), source))
}

// RepinTask moves a task to its policy's current revision, which can widen it.
func (c *Client) RepinTask(ctx context.Context, id string) (*Rollout, error) {
	return call[Rollout](ctx, c, request{method: http.MethodPost, path: route("/tasks/%s/repin", id)})
}
