package sdk

import (
	"context"
	"io"
	"iter"
	"net/http"
	"strconv"
	"time"
)

// Checkpoint is the tenant's tree at one size, signed.
type Checkpoint struct {
	Size int64  `json:"size"`
	Root string `json:"root" doc:"In base64"`
	Note string `json:"note" doc:"The signed text. This is what to keep and to verify."`
}

// Proof is an RFC 6962 proof of inclusion or of consistency.
type Proof struct {
	Hashes []string `json:"hashes" nullable:"false" doc:"In base64"`
	Leaf   string   `json:"leaf,omitempty" doc:"With inclusion: the exact text that was hashed"`
}

// SigningKey is one of the keys that have signed a tenant's checkpoints.
type SigningKey struct {
	ID        string    `json:"id"`
	Verifier  string    `json:"verifier" doc:"The public key, as a signed note's verifier key"`
	Handover  string    `json:"handover,omitempty" doc:"A note, signed by this key and the one before it"`
	Current   bool      `json:"current"`
	CreatedAt time.Time `json:"created_at"`
}

// ExportScope selects what an export holds: a session, a task, or with neither the whole tenant.
type ExportScope struct {
	SessionID string `query:"session_id" maxLength:"64"`
	TaskID    string `query:"task_id" maxLength:"64"`
	SinceSize int64  `query:"since_size" minimum:"0" doc:"The size of an earlier checkpoint that a partial export is to be checked against"`
}

// Retention is how long payloads are kept.
type Retention struct {
	Seconds int64 `json:"seconds" minimum:"0" maximum:"3153600000" doc:"0 sets the operator's default"`
}

// HoldRequest places a legal hold on a session, a task, or with neither the whole tenant.
type HoldRequest struct {
	SessionID string `json:"session_id,omitempty"`
	TaskID    string `json:"task_id,omitempty"`
	Reason    string `json:"reason" minLength:"1" maxLength:"1024"`
}

// Hold keeps evidence from being erased.
type Hold struct {
	ID string `json:"id"`
	HoldRequest
	CreatedBy string    `json:"created_by"`
	CreatedAt time.Time `json:"created_at"`
}

// GetCheckpoint returns a checkpoint that covers all that has been recorded.
func (c *Client) GetCheckpoint(ctx context.Context) (*Checkpoint, error) {
	return get[Checkpoint](ctx, c, route("/evidence/checkpoint"))
}

func (c *Client) prove(ctx context.Context, kind, name string, value, size int64) (*Proof, error) {
	return call[Proof](ctx, c, request{
		method: http.MethodGet, path: route("/evidence/%s", kind),
		query: params(name, strconv.FormatInt(value, 10), "size", strconv.FormatInt(size, 10)),
	})
}

// ProveInclusion proves that a record is in the tree of that size.
func (c *Client) ProveInclusion(ctx context.Context, index, size int64) (*Proof, error) {
	return c.prove(ctx, "inclusion", "index", index, size)
}

// ProveConsistency proves that the tree of that size extends the earlier one.
func (c *Client) ProveConsistency(ctx context.Context, earlierSize, size int64) (*Proof, error) {
	return c.prove(ctx, "consistency", "earlier_size", earlierSize, size)
}

// ListSigningKeys yields the tenant's keys, the current one first.
func (c *Client) ListSigningKeys(ctx context.Context) iter.Seq2[SigningKey, error] {
	return list[SigningKey](ctx, c, route("/evidence/keys"), nil)
}

// RotateSigningKey destroys the current key, once it has vouched for a new one.
func (c *Client) RotateSigningKey(ctx context.Context) (*SigningKey, error) {
	return create[SigningKey](ctx, c, route("/evidence/keys"), nil)
}

// ExportEvidence streams a tar archive that `bulkhead evidence verify` checks offline.
func (c *Client) ExportEvidence(ctx context.Context, scope ExportScope) (io.ReadCloser, error) {
	return c.open(ctx, request{
		method: http.MethodGet, path: route("/evidence/export"),
		query: params("session_id", scope.SessionID, "task_id", scope.TaskID, "since_size", strconv.FormatInt(scope.SinceSize, 10)),
	})
}

// GetRetention returns the retention in force.
func (c *Client) GetRetention(ctx context.Context) (*Retention, error) {
	return get[Retention](ctx, c, route("/evidence/retention"))
}

// SetRetention applies to what is already recorded too.
func (c *Client) SetRetention(ctx context.Context, retention time.Duration) (*Retention, error) {
	return call[Retention](ctx, c, request{method: http.MethodPut, path: route("/evidence/retention"), body: Retention{Seconds(retention)}})
}

// PlaceHold stops erasure until the hold is released.
func (c *Client) PlaceHold(ctx context.Context, hold HoldRequest) (*Hold, error) {
	return create[Hold](ctx, c, route("/evidence/holds"), hold)
}

// ListHolds yields the holds in force.
func (c *Client) ListHolds(ctx context.Context) iter.Seq2[Hold, error] {
	return list[Hold](ctx, c, route("/evidence/holds"), nil)
}

// ReleaseHold lets retention catch up.
func (c *Client) ReleaseHold(ctx context.Context, id string) error {
	return c.remove(ctx, route("/evidence/holds/%s", id))
}
