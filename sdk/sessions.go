package sdk

import (
	"context"
	"errors"
	"iter"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// The values of Session.State.
const (
	StateQueued      = "queued"
	StateStarting    = "starting"
	StateRunning     = "running"
	StatePaused      = "paused"
	StateQuarantined = "quarantined"
	StateEnded       = "ended"
	StateFailed      = "failed"
)

// LiveStates are those of a session that has not ended.
var LiveStates = []string{StateQueued, StateStarting, StateRunning, StatePaused, StateQuarantined}

// The values of SessionRequest.OnIdle.
const (
	OnIdleEnd   = "end"
	OnIdlePause = "pause"
)

// The values of Session.EndReason.
const (
	EndDeleted         = "deleted"
	EndTimeout         = "timeout"
	EndIdleTimeout     = "idle_timeout"
	EndOutOfMemory     = "out_of_memory"
	EndDiskPressure    = "disk_pressure"
	EndKilled          = "killed"
	EndCrashed         = "crashed"
	EndWorkerLost      = "worker_lost"
	EndTaskEnded       = "task_ended"
	EndSuspended       = "suspended"
	EndShutdown        = "shutdown"
	EndDrained         = "drained"
	EndQueueTimeout    = "queue_timeout"
	EndNotAdmitted     = "not_admitted"
	EndStartFailed     = "start_failed"
	EndInvalidSettings = "invalid_settings"
)

// SandboxSettings are fixed at start, and enforced from outside the sandbox.
type SandboxSettings struct {
	Root     bool     `json:"root,omitempty" doc:"Allow root and sudo inside"`
	Writable []string `json:"writable,omitempty" maxItems:"8" doc:"The only directories that can be written; they share disk_mib equally. Default: wherever the account may write."`
}

// SessionRequest describes a session to create. Zero values take the server's defaults.
type SessionRequest struct {
	TaskID             string            `json:"task_id,omitempty" doc:"Default: a task token's own task, or else a new task that ends with the session"`
	Purpose            string            `json:"purpose,omitempty" maxLength:"256" doc:"Of the new task"`
	Customer           string            `json:"customer,omitempty" maxLength:"128" doc:"Of the new task"`
	Template           string            `json:"template,omitempty" maxLength:"63" doc:"Default: base"`
	Image              string            `json:"image,omitempty" maxLength:"512" doc:"A registry's image, by tag or digest, in place of a template"`
	RegistrySecret     string            `json:"registry_secret,omitempty" maxLength:"63" doc:"A secret whose value is user:password, for image"`
	Snapshot           string            `json:"snapshot,omitempty" maxLength:"64" doc:"Start from this snapshot, by ID or name, in place of a template"`
	User               string            `json:"user,omitempty" maxLength:"256" doc:"Who runs commands. Default: the image's USER"`
	Volumes            []Attachment      `json:"volumes,omitempty" maxItems:"8"`
	Policy             string            `json:"policy,omitempty" maxLength:"128" doc:"A stored policy. Default: the task's, or else default, which allows no egress"`
	PolicyDocument     string            `json:"policy_document,omitempty" doc:"A policy as YAML, in place of a stored one. It needs policies:write."`
	Allow              []string          `json:"allow,omitempty" maxItems:"64" doc:"Presets or hosts to add to policy_document, or to no egress. It needs policies:write."`
	Narrow             string            `json:"narrow,omitempty" doc:"A narrowing as YAML, for this session alone"`
	CPUs               float64           `json:"cpus,omitempty" minimum:"0.1" maximum:"256" doc:"Default: 1"`
	MemoryMiB          int64             `json:"memory_mib,omitempty" minimum:"128" maximum:"1048576" doc:"Default: 512"`
	DiskMiB            int64             `json:"disk_mib,omitempty" minimum:"16" maximum:"65536" doc:"Room for writes, /tmp included. Default: 4096"`
	Processes          int64             `json:"processes,omitempty" minimum:"32" maximum:"4096" doc:"Processes and threads. Default: 256"`
	OutputMiB          int64             `json:"output_mib,omitempty" minimum:"1" maximum:"32" doc:"How much of a command's output is buffered or kept for re-attaching. Default: 8"`
	TimeoutSeconds     int64             `json:"timeout_seconds,omitempty" minimum:"1" maximum:"604800" doc:"Counted from when the session is running. Never past its task's deadline. Default: 900"`
	IdleTimeoutSeconds int64             `json:"idle_timeout_seconds,omitempty" minimum:"1" maximum:"604800" doc:"End after this long with no command running and no call on the sandbox. Default: never"`
	OnIdle             string            `json:"on_idle,omitempty" enum:"end,pause" doc:"With pause, only calls on the sandbox keep it awake, and the next one wakes it. Default: end"`
	QueueSeconds       int64             `json:"queue_seconds,omitempty" minimum:"1" maximum:"86400" doc:"Wait this long for quota, room or an image, in place of failing. The reply is then 202, and the session queued."`
	Pool               string            `json:"pool,omitempty" maxLength:"63" doc:"Default: any that serves the tenant and the policy's tier"`
	PoolLabels         map[string]string `json:"pool_labels,omitempty" maxProperties:"32" doc:"What its pool must be labelled with"`
	Env                map[string]string `json:"env,omitempty" maxProperties:"256" doc:"For every command. Never returned."`
	Labels             map[string]string `json:"labels,omitempty" maxProperties:"32"`
	Sandbox            SandboxSettings   `json:"sandbox,omitzero"`
}

// Session is one sandbox's life.
type Session struct {
	ID                 string            `json:"id"`
	State              string            `json:"state" doc:"queued, starting, running, paused, quarantined, ended, or failed if it never ran"`
	WaitingFor         string            `json:"waiting_for,omitempty" doc:"Why it was queued, while it is"`
	Pool               string            `json:"pool,omitempty" doc:"Once it has been placed"`
	TaskID             string            `json:"task_id"`
	OwnerID            string            `json:"owner_id" doc:"The task's owner"`
	Purpose            string            `json:"purpose,omitempty"`
	Customer           string            `json:"customer,omitempty"`
	Token              string            `json:"token,omitempty" doc:"Only on create and resume: a task token for this session alone, for an hour and renewable"`
	Template           string            `json:"template" doc:"Empty for a plain image"`
	Image              string            `json:"image" doc:"The image's digest"`
	Volumes            []Attachment      `json:"volumes,omitempty"`
	Restored           string            `json:"restored,omitempty" doc:"memory or disk, if its sandbox came from a snapshot or a pause"`
	OnIdle             string            `json:"on_idle,omitempty"`
	Wakes              bool              `json:"wakes,omitempty" doc:"Whether a call on it resumes it, while it is paused"`
	PausedAt           *time.Time        `json:"paused_at,omitempty"`
	Offline            bool              `json:"offline,omitempty" doc:"Released from quarantine with no egress"`
	RunID              string            `json:"run_id,omitempty" doc:"The assurance run that it belongs to. It then reaches only canaries."`
	Policy             string            `json:"policy"`
	PolicyRevision     int64             `json:"policy_revision" doc:"The task's pinned revision. A request must pass the current one too."`
	Tier               string            `json:"tier"`
	AuditMode          bool              `json:"audit_mode" doc:"Whether its pinned revision forwards what it would deny"`
	Secrets            []string          `json:"secrets,omitempty" doc:"Names"`
	RulesApplied       bool              `json:"rules_applied" doc:"Whether its worker has confirmed the latest change to its policy, limits and secrets"`
	CPUs               float64           `json:"cpus"`
	MemoryMiB          int64             `json:"memory_mib"`
	DiskMiB            int64             `json:"disk_mib"`
	Processes          int64             `json:"processes"`
	OutputMiB          int64             `json:"output_mib"`
	IdleTimeoutSeconds int64             `json:"idle_timeout_seconds,omitempty"`
	Labels             map[string]string `json:"labels"`
	Sandbox            SandboxSettings   `json:"sandbox"`
	OOMKills           int64             `json:"oom_kills" doc:"Processes killed to keep the sandbox within memory_mib"`
	CreatedAt          time.Time         `json:"created_at"`
	StartedAt          *time.Time        `json:"started_at,omitempty"`
	ExpiresAt          time.Time         `json:"expires_at" doc:"The deadline of the current state"`
	EndedAt            *time.Time        `json:"ended_at,omitempty"`
	EndReason          string            `json:"end_reason,omitempty" doc:"deleted, timeout, idle_timeout, task_ended, suspended, out_of_memory, disk_pressure, killed, crashed, worker_lost, shutdown, drained, queue_timeout, not_admitted, start_failed or invalid_settings"`
	EndDetail          string            `json:"end_detail,omitempty"`
}

// SessionFilter selects sessions. All that is set must match.
type SessionFilter struct {
	States                     []string
	Labels                     map[string]string
	Template, TaskID, Customer string
	// Text is looked for in the ID, task ID, purpose, customer, policy and labels.
	Text string
	// Since and Until bound when it was created.
	Since, Until time.Time
}

// Extension moves a deadline.
type Extension struct {
	TimeoutSeconds int64 `json:"timeout_seconds" minimum:"1" maximum:"604800" doc:"Counted from now. A later deadline is left as it is."`
}

// Deleted lists the sessions that a bulk delete ended.
type Deleted struct {
	IDs []string `json:"ids" nullable:"false"`
}

// CreateSession returns a session that is ready for use, or with QueueSeconds one that may be queued.
func (c *Client) CreateSession(ctx context.Context, session SessionRequest) (*Session, error) {
	return create[Session](ctx, c, route("/sessions"), session)
}

// AwaitSession waits while a session is queued or starting, and keeps its Token. If
// the session ends instead, the error is a Problem with CodeSessionEnded.
func (c *Client) AwaitSession(ctx context.Context, session *Session) (*Session, error) {
	for pause := 50 * time.Millisecond; session.State == StateQueued || session.State == StateStarting; pause = min(2*pause, 2*time.Second) {
		if !sleep(ctx, pause) {
			return nil, context.Cause(ctx)
		}
		current, err := c.GetSession(ctx, session.ID)
		if problem, ok := errors.AsType[*Problem](err); ok && problem.Retryable {
			continue
		} else if err != nil {
			return nil, err
		}
		current.Token, session = session.Token, current
	}
	if session.StartedAt == nil {
		detail := strings.TrimSuffix("the session did not start: "+session.EndReason+": "+session.EndDetail, ": ")
		return nil, &Problem{Status: http.StatusConflict, Code: CodeSessionEnded, Detail: detail, EndReason: session.EndReason}
	}
	return session, nil
}

// GetSession returns a session, whether or not it has ended.
func (c *Client) GetSession(ctx context.Context, id string) (*Session, error) {
	return get[Session](ctx, c, route("/sessions/%s", id))
}

// ListSessions yields sessions, newest first.
func (c *Client) ListSessions(ctx context.Context, filter SessionFilter) iter.Seq2[Session, error] {
	query := params("text", filter.Text, "template", filter.Template, "task_id", filter.TaskID, "customer", filter.Customer,
		"since", timestamp(filter.Since), "until", timestamp(filter.Until))
	query["state"], query["label"] = filter.States, labelPairs(filter.Labels)
	return list[Session](ctx, c, route("/sessions"), query)
}

// ExtendSession makes a session last for at least timeout from now.
func (c *Client) ExtendSession(ctx context.Context, id string, timeout time.Duration) (*Session, error) {
	return call[Session](ctx, c, request{
		method: http.MethodPost, path: route("/sessions/%s/extend", id), body: Extension{Seconds(timeout)},
	})
}

// DeleteSession ends a session. One that has already ended is no error.
func (c *Client) DeleteSession(ctx context.Context, id string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: route("/sessions/%s", id), repeatable: true})
}

// DeleteSessions ends every session that has all of the labels.
func (c *Client) DeleteSessions(ctx context.Context, labels map[string]string) (*Deleted, error) {
	return call[Deleted](ctx, c, request{
		method: http.MethodDelete, path: route("/sessions"), query: url.Values{"label": labelPairs(labels)},
	})
}

// Seconds rounds a duration up to the whole seconds that the API takes.
func Seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

func labelPairs(labels map[string]string) (pairs []string) {
	for name, value := range labels {
		pairs = append(pairs, name+"="+value)
	}
	return pairs
}
