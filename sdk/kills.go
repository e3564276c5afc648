package sdk

import (
	"context"
	"iter"
	"net/http"
	"time"
)

// The values of KillRequest.Scope. The last two, and a tenant by name, are an operator's.
const (
	KillSession    = "session"
	KillTask       = "task"
	KillIdentity   = "identity"
	KillCustomer   = "customer"
	KillSecret     = "secret"
	KillImage      = "image"
	KillPolicy     = "policy"
	KillTenant     = "tenant"
	KillPool       = "pool"
	KillEverything = "everything"
	// KillWorker is the scope of `bulkhead worker halt`.
	KillWorker = "worker"
)

// The values of KillOrder.Mode.
const (
	ModeQuarantine = "quarantine"
	ModeDestroy    = "destroy"
)

// The values of Lifting.Then, besides ModeDestroy.
const (
	ThenResume  = "resume"
	ThenOffline = "offline"
)

// KillOrder is the how and why of a kill.
type KillOrder struct {
	Reason string `json:"reason,omitempty" maxLength:"1024"`
	Mode   string `json:"mode,omitempty" enum:"quarantine,destroy" doc:"Default: quarantine. A task token can only destroy."`
}

// KillRequest stops all in a scope, and latches it.
type KillRequest struct {
	Scope  string `json:"scope" enum:"session,task,identity,customer,secret,image,policy,tenant,pool,everything"`
	Target string `json:"target,omitempty" maxLength:"256" doc:"An ID, a name, an image's digest, or a policy's name or name@revision. None for everything, or your own tenant."`
	KillOrder
}

// Kill is a receipt.
type Kill struct {
	ID        string    `json:"id"`
	Scope     string    `json:"scope"`
	Target    string    `json:"target,omitempty"`
	Mode      string    `json:"mode"`
	Reason    string    `json:"reason,omitempty"`
	By        Actor     `json:"by"`
	ParentID  string    `json:"parent_id,omitempty" doc:"The operator's kill that this is part of. Only they can lift it."`
	CreatedAt time.Time `json:"created_at"`
	Latched   bool      `json:"latched" doc:"Whether it still blocks its scope"`
	Drill     bool      `json:"drill,omitempty" doc:"Of a throwaway session, to try the switch"`
	Lift      *Lift     `json:"lift,omitempty"`
	// The rest is left out of lists.
	TokensRevoked int64    `json:"tokens_revoked"`
	Sessions      []Hit    `json:"sessions,omitempty"`
	Confirmed     bool     `json:"confirmed" doc:"Whether workers have confirmed every step. Not set in lists."`
	Unanswered    []string `json:"unanswered,omitempty" doc:"The workers that have yet to"`
}

// Hit is a session that a kill reached. Each time is when its worker's confirmation arrived.
type Hit struct {
	SessionID   string     `json:"session_id"`
	TenantID    string     `json:"tenant_id,omitempty" doc:"For an operator"`
	WorkerID    string     `json:"worker_id"`
	CutAt       *time.Time `json:"cut_at,omitempty"`
	FrozenAt    *time.Time `json:"frozen_at,omitempty"`
	DestroyedAt *time.Time `json:"destroyed_at,omitempty"`
}

// Reach is what a kill would hit.
type Reach struct {
	Sessions []Hit `json:"sessions" nullable:"false"`
}

// Lifting removes a latch.
type Lifting struct {
	Reason string `json:"reason,omitempty" maxLength:"1024"`
	Then   string `json:"then,omitempty" enum:"resume,offline,destroy" doc:"For quarantined sessions. offline thaws them with no egress for the rest of their lives. Default: resume"`
}

// Lift says who removed a latch.
type Lift struct {
	Lifting
	By   Actor     `json:"by"`
	Time time.Time `json:"time"`
}

// Drill is how long each step of a kill took on a throwaway session, from the call.
type Drill struct {
	SessionID   string  `json:"session_id"`
	KillID      string  `json:"kill_id"`
	LatchedMS   float64 `json:"latched_ms"`
	CutMS       float64 `json:"cut_ms"`
	FrozenMS    float64 `json:"frozen_ms"`
	DestroyedMS float64 `json:"destroyed_ms"`
}

// Kill waits up to ten seconds for workers to confirm. Repeating one that is still latched gives the same receipt.
func (c *Client) Kill(ctx context.Context, kill KillRequest) (*Kill, error) {
	return call[Kill](ctx, c, request{method: http.MethodPost, path: route("/kills"), body: kill, repeatable: true})
}

// KillSession is Kill for one session.
func (c *Client) KillSession(ctx context.Context, id string, order KillOrder) (*Kill, error) {
	return call[Kill](ctx, c, request{method: http.MethodPost, path: route("/sessions/%s/kill", id), body: order, repeatable: true})
}

// PreviewKill says what a kill would hit, and changes nothing.
func (c *Client) PreviewKill(ctx context.Context, kill KillRequest) (*Reach, error) {
	return call[Reach](ctx, c, request{method: http.MethodPost, path: route("/kills/preview"), body: kill})
}

// GetKill returns a receipt as it stands now.
func (c *Client) GetKill(ctx context.Context, id string) (*Kill, error) {
	return get[Kill](ctx, c, route("/kills/%s", id))
}

// KillFilter selects kills.
type KillFilter struct {
	Latched  bool `query:"latched" doc:"Only those that still block their scope"`
	Platform bool `query:"platform" doc:"As an operator: the operators' kills, instead of a tenant's"`
}

// ListKills yields kills, newest first.
func (c *Client) ListKills(ctx context.Context, filter KillFilter) iter.Seq2[Kill, error] {
	return list[Kill](ctx, c, route("/kills"), params("latched", flag(filter.Latched), "platform", flag(filter.Platform)))
}

// LiftKill removes a latch, and releases the sessions that no other kill holds. It takes a person.
func (c *Client) LiftKill(ctx context.Context, id string, lifting Lifting) (*Kill, error) {
	return call[Kill](ctx, c, request{method: http.MethodPost, path: route("/kills/%s/lift", id), body: lifting})
}

// Drill kills a busy throwaway session, and records how long each step took.
func (c *Client) Drill(ctx context.Context) (*Drill, error) {
	return call[Drill](ctx, c, request{method: http.MethodPost, path: route("/kills/drill")})
}
