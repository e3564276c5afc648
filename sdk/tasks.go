package sdk

import (
	"context"
	"iter"
	"net/http"
	"time"
)

// The values of Task.State.
const (
	TaskActive = "active"
	TaskEnded  = "ended"
)

// TaskRequest describes a task to create. None of it can change afterwards.
type TaskRequest struct {
	Purpose        string `json:"purpose" minLength:"1" maxLength:"256"`
	Customer       string `json:"customer,omitempty" maxLength:"128" doc:"The tenant's own customer that the task is for"`
	Policy         string `json:"policy,omitempty" maxLength:"128" doc:"Pins its current revision. Default: that of the first session which the owner gives one"`
	TimeoutSeconds int64  `json:"timeout_seconds,omitempty" minimum:"1" maximum:"604800" doc:"Default: 3600"`
	Budget         Quota  `json:"budget,omitzero" doc:"Applies besides the other quotas"`
}

// Task is one job: its sessions and tokens end with it.
type Task struct {
	ID             string     `json:"id"`
	State          string     `json:"state" doc:"active or ended"`
	OwnerID        string     `json:"owner_id"`
	Purpose        string     `json:"purpose"`
	Customer       string     `json:"customer,omitempty"`
	Policy         string     `json:"policy,omitempty"`
	PolicyRevision int64      `json:"policy_revision,omitempty"`
	Marks          []string   `json:"marks,omitempty"`
	Budget         Quota      `json:"budget"`
	SessionID      string     `json:"session_id,omitempty" doc:"Set if the task was made for this one session, and ends with it"`
	CreatedAt      time.Time  `json:"created_at"`
	Deadline       time.Time  `json:"deadline"`
	EndedAt        *time.Time `json:"ended_at,omitempty"`
	EndReason      string     `json:"end_reason,omitempty" doc:"deleted, timeout, session_ended or suspended"`
}

// TaskFilter selects tasks. All that is set must match.
type TaskFilter struct{ State, Customer, OwnerID string }

// TokenRequest describes a task token to mint. It can be no wider than its minter.
type TokenRequest struct {
	Actions    []string `json:"actions,omitempty" maxItems:"32" doc:"Default: all that the minter can pass on, but sessions:root"`
	SessionIDs []string `json:"session_ids,omitempty" maxItems:"100" doc:"Only these of the task's sessions. Default: as the minter"`
	TTLSeconds int64    `json:"ttl_seconds,omitempty" minimum:"1" maximum:"3600" doc:"Default: 900"`
}

// TaskToken is a credential for work inside one task.
type TaskToken struct {
	ID         string    `json:"id"`
	TaskID     string    `json:"task_id"`
	ParentID   string    `json:"parent_id,omitempty"`
	Actions    []string  `json:"actions"`
	SessionIDs []string  `json:"session_ids,omitempty"`
	CreatedAt  time.Time `json:"created_at"`
	ExpiresAt  time.Time `json:"expires_at"`
	Token      string    `json:"token,omitempty" doc:"Only on create"`
}

// CreateTask starts a task, owned by the caller.
func (c *Client) CreateTask(ctx context.Context, task TaskRequest) (*Task, error) {
	return create[Task](ctx, c, route("/tasks"), task)
}

// GetTask returns a task, whether or not it has ended.
func (c *Client) GetTask(ctx context.Context, id string) (*Task, error) {
	return get[Task](ctx, c, route("/tasks/%s", id))
}

// ListTasks yields tasks, newest first.
func (c *Client) ListTasks(ctx context.Context, filter TaskFilter) iter.Seq2[Task, error] {
	return list[Task](ctx, c, route("/tasks"), params("state", filter.State, "customer", filter.Customer, "owner_id", filter.OwnerID))
}

// EndTask ends a task with its sessions and tokens.
func (c *Client) EndTask(ctx context.Context, id string) error {
	return c.remove(ctx, route("/tasks/%s", id))
}

// MintToken needs the task's owner, or one of its tokens, whose child it then is.
func (c *Client) MintToken(ctx context.Context, taskID string, token TokenRequest) (*TaskToken, error) {
	return create[TaskToken](ctx, c, route("/tasks/%s/tokens", taskID), token)
}

// ListTokens yields a task's tokens, without their secrets.
func (c *Client) ListTokens(ctx context.Context, taskID string) iter.Seq2[TaskToken, error] {
	return list[TaskToken](ctx, c, route("/tasks/%s/tokens", taskID), nil)
}

// RevokeToken stops a token and all that descend from it.
func (c *Client) RevokeToken(ctx context.Context, taskID, tokenID string) error {
	return c.remove(ctx, route("/tasks/%s/tokens/%s", taskID, tokenID))
}

// RenewToken gives the task token that is the client's credential its lifetime
// again, as far as its task and its parent allow. The secret stays the same.
func (c *Client) RenewToken(ctx context.Context) (*TaskToken, error) {
	return call[TaskToken](ctx, c, request{method: http.MethodPost, path: route("/me/renew")})
}
