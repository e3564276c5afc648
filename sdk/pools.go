package sdk

import (
	"context"
	"iter"
	"net/http"
	"time"
)

// PoolSettings say which sessions a pool's workers take.
type PoolSettings struct {
	Tiers  []string          `json:"tiers,omitempty" maxItems:"3" doc:"development and assurance, or else red-team alone. Default: the first two"`
	Labels map[string]string `json:"labels,omitempty" maxProperties:"32" doc:"For a session's pool_labels to match"`
	Tenant string            `json:"tenant,omitempty" maxLength:"128" doc:"The ID or name of the only tenant that it serves. For these tiers, that tenant then uses no shared pool."`
}

// Pool is a group of workers.
type Pool struct {
	Name string `json:"name"`
	PoolSettings
}

// JoinTokenRequest asks for a token by which workers join a pool.
type JoinTokenRequest struct {
	Pool       string `json:"pool,omitempty" maxLength:"63" doc:"Default: default"`
	Uses       int64  `json:"uses,omitempty" minimum:"1" maximum:"10000" doc:"How many workers can join with it. Default: 1"`
	TTLSeconds int64  `json:"ttl_seconds,omitempty" minimum:"1" maximum:"7776000" doc:"Default: 3600"`
}

// JoinToken is exchanged for a worker's own identity.
type JoinToken struct {
	ID        string    `json:"id"`
	Token     string    `json:"token,omitempty" doc:"Only when it is made"`
	Pool      string    `json:"pool"`
	UsesLeft  int64     `json:"uses_left"`
	CreatedBy string    `json:"created_by"`
	ExpiresAt time.Time `json:"expires_at"`
}

// The values of Worker.State.
const (
	WorkerActive   = "active"
	WorkerCordoned = "cordoned"
	WorkerDraining = "draining"
	WorkerRevoked  = "revoked"
)

// Worker is a machine that runs sandboxes.
type Worker struct {
	ID             string     `json:"id"`
	Name           string     `json:"name"`
	Pool           string     `json:"pool"`
	State          string     `json:"state" doc:"active, cordoned, draining, or revoked until its last session is given up"`
	DrainAt        *time.Time `json:"drain_at,omitempty" doc:"When the sessions that are left will be ended"`
	Connected      bool       `json:"connected"`
	Server         string     `json:"server,omitempty" doc:"The peer address of the server that holds its lease's tunnel"`
	Version        string     `json:"version"`
	Image          string     `json:"image" doc:"The digest of its base template"`
	Sessions       int64      `json:"sessions"`
	MaxSessions    int64      `json:"max_sessions"`
	MemoryMiB      int64      `json:"memory_mib" doc:"The sum of its sessions' limits"`
	MaxMemoryMiB   int64      `json:"max_memory_mib"`
	LeaseExpiresAt time.Time  `json:"lease_expires_at" doc:"In the past if it has gone silent"`
}

// WorkerChange cordons or drains a worker, or puts it back to work.
type WorkerChange struct {
	State        string `json:"state" enum:"active,cordoned,draining" doc:"Only an active worker takes new sessions"`
	GraceSeconds *int64 `json:"grace_seconds,omitempty" minimum:"0" maximum:"604800" doc:"How long a draining worker's sessions may go on. Default: 900"`
}

// ListPools yields all pools to an operator, and to anyone else those that their tenant can use.
func (c *Client) ListPools(ctx context.Context) iter.Seq2[Pool, error] {
	return list[Pool](ctx, c, route("/pools"), nil)
}

// PutPool creates a pool or replaces its settings. Running sessions stay where they are.
func (c *Client) PutPool(ctx context.Context, name string, settings PoolSettings) (*Pool, error) {
	return call[Pool](ctx, c, request{method: http.MethodPut, path: route("/pools/%s", name), body: settings})
}

// DeletePool deletes a pool that has no workers.
func (c *Client) DeletePool(ctx context.Context, name string) error {
	return c.remove(ctx, route("/pools/%s", name))
}

// CreateJoinToken is for an operator.
func (c *Client) CreateJoinToken(ctx context.Context, wanted JoinTokenRequest) (*JoinToken, error) {
	return call[JoinToken](ctx, c, request{method: http.MethodPost, path: route("/join-tokens"), body: wanted})
}

// ListJoinTokens yields those that can still be used.
func (c *Client) ListJoinTokens(ctx context.Context) iter.Seq2[JoinToken, error] {
	return list[JoinToken](ctx, c, route("/join-tokens"), nil)
}

// RevokeJoinToken leaves the workers that have joined with it.
func (c *Client) RevokeJoinToken(ctx context.Context, id string) error {
	return c.remove(ctx, route("/join-tokens/%s", id))
}

// ListWorkers is for an operator.
func (c *Client) ListWorkers(ctx context.Context) iter.Seq2[Worker, error] {
	return list[Worker](ctx, c, route("/workers"), nil)
}

// GetWorker takes an ID or a name.
func (c *Client) GetWorker(ctx context.Context, worker string) (*Worker, error) {
	return get[Worker](ctx, c, route("/workers/%s", worker))
}

// ChangeWorker takes an ID or a name.
func (c *Client) ChangeWorker(ctx context.Context, worker string, change WorkerChange) (*Worker, error) {
	return call[Worker](ctx, c, request{method: http.MethodPatch, path: route("/workers/%s", worker), body: change})
}

// RevokeWorker ends a worker's identity for good, and its sessions with it.
func (c *Client) RevokeWorker(ctx context.Context, worker string) error {
	return c.remove(ctx, route("/workers/%s", worker))
}
