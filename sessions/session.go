package sessions

import (
	"maps"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

type session struct {
	store.Owned
	ID string `gorm:"primaryKey"`
	tenants.Holder
	Probing
	Purpose string
	State   string
	Origin
	Pauses
	Policy         string
	PolicyRevision int64
	Tier           string
	AuditMode      bool
	Secrets        []policy.SecretUse `gorm:"serializer:json"`
	SealedHeaders  []byte
	Narrowings     int64
	// RulesWanted counts the changes to all that decides its egress, and RulesApplied is its worker's word.
	RulesWanted, RulesApplied     int64
	SpentRequests, SpentBytes     int64
	SpentTokensIn, SpentTokensOut int64
	Limits                        wire.Limits         `gorm:"serializer:json"`
	Sandbox                       sdk.SandboxSettings `gorm:"serializer:json"`
	Labels                        map[string]string   `gorm:"serializer:json"`
	TimeoutSeconds                int64
	IdleTimeoutSeconds            int64
	Need                          scheduler.Need `gorm:"serializer:json"`
	// WaitingFor says why it was queued. Until AdmittedAt it has no worker.
	WaitingFor     string
	AdmittedAt     *time.Time
	Pool, WorkerID string
	Epoch          int64
	// Revision counts the changes that the worker must see in order.
	Revision  int64
	OOMKills  int64 `gorm:"column:oom_kills"`
	CreatedAt time.Time
	StartedAt *time.Time
	// ExpiresAt is the deadline of the current state.
	ExpiresAt time.Time
	// MeteredUntil is how far its running time has been counted as usage.
	MeteredUntil *time.Time
	EndedAt      *time.Time
	EndReason    string
	EndDetail    string
	// Failure is why its last start failed.
	Failure *wire.End `gorm:"serializer:json"`
	// QuarantinedAt stays set if it ends in quarantine. Doomed says that it is to, as EndReason has it.
	QuarantinedAt *time.Time
	Doomed        bool
	// Unconfirmed is set from a kill until its worker has frozen or destroyed the sandbox.
	Unconfirmed bool
	// Offline takes all of its egress away.
	Offline bool
	// Shipped is the last of the worker's records that was taken, and KeptBytes counts content in the evidence.
	Shipped, KeptBytes int64
	// It can be Sealed before its worker's last report is in, if that is late.
	Sealed, LastReportIn bool
}

// sessionLabel repeats session.Labels in a form that can be searched.
type sessionLabel struct {
	store.Owned
	SessionID, Name, Value string
}

func (s *session) ref() wire.Ref      { return wire.Ref{SessionID: s.ID, Epoch: s.Epoch} }
func (s *session) scope() store.Scope { return store.Tenant(s.TenantID) }
func (s *session) live() bool         { return s.EndedAt == nil }
func (s *session) end() wire.End      { return wire.End{Reason: s.EndReason, Detail: s.EndDetail} }

// quarantined is false once it has ended, or is about to.
func (s *session) quarantined() bool { return s.State == sdk.StateQuarantined && !s.Doomed }

// overdue returns how a live session that is past its deadline ends.
func (s *session) overdue() (wire.End, bool) {
	end := wire.End{Reason: wire.EndTimeout}
	switch s.State {
	case sdk.StateQueued:
		end = wire.End{Reason: wire.EndQueueTimeout, Detail: "when it was queued, " + s.WaitingFor}
	case sdk.StateStarting:
		end = wire.End{Reason: wire.EndStartFailed, Detail: "the sandbox did not start within " + s.startTime().String()}
	case sdk.StatePaused:
		end.Detail = "it was not resumed in time"
	}
	return end, s.live() && s.State != sdk.StateQuarantined && s.PausingID == "" && !time.Now().Before(s.ExpiresAt.Add(s.grace()))
}

func (s *session) requireRunning() error {
	switch {
	case !s.live() || s.Doomed:
		return endedProblem(s.end())
	case s.quarantined():
		return problem.New(sdk.CodeSessionQuarantined, "the session is quarantined until a person lifts its kill")
	case s.State == sdk.StateStarting || s.State == sdk.StateQueued:
		return problem.New(sdk.CodeSessionStarting, "the session is still %s", s.State)
	case s.State == sdk.StatePaused:
		paused := problem.New(sdk.CodeSessionPaused, "the session is paused; resume it first")
		if paused.Retryable = s.Wakes; s.Wakes {
			paused.Detail = "the session has been paused; the next call wakes it"
		}
		return paused
	default:
		return nil
	}
}

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

func (s *session) assignment() wire.Assignment {
	assignment := wire.Assignment{Ref: s.ref(), Revision: s.Revision, Rules: s.RulesWanted}
	switch {
	case s.stored():
		assignment.Want, assignment.End = wire.WantStop, &wire.End{Reason: wire.EndPaused}
	case s.quarantined():
		assignment.Want = wire.WantQuarantine
	case s.State == sdk.StateStarting:
		assignment.Want, assignment.TimeLeft = wire.WantStart, seconds(s.TimeoutSeconds)
	case s.State == sdk.StateRunning:
		assignment.Want, assignment.TimeLeft = wire.WantRun, time.Until(s.ExpiresAt)+s.grace()
		if s.PausingID != "" {
			assignment.Want = wire.WantHold
		}
	default:
		assignment.Want, assignment.End = wire.WantStop, new(s.end())
	}
	return assignment
}

func (s *session) spec(env map[string]string, given granted) *wire.Spec {
	given.env["BULKHEAD_TASK_ID"] = s.TaskID // which policies put in branches' names
	maps.Copy(given.env, env)
	return &wire.Spec{
		TenantID: s.TenantID, TaskID: s.TaskID, Trust: given.root, Template: s.Template, Limits: s.Limits, Env: given.env,
		Root: s.Sandbox.Root, Writable: s.Sandbox.Writable, IdleTimeout: seconds(s.IdleTimeoutSeconds), Canaried: s.RunID != "",
		Image: given.image, User: s.RunAs, Restore: given.restore, Volumes: s.mounts(), Startup: s.startup(),
		PauseWhenIdle: s.OnIdle == sdk.OnIdlePause, OOMKills: s.OOMKills,
	}
}

// View implements store.Listed.
func (s session) View() (string, sdk.Session) {
	if s.Labels == nil {
		s.Labels = map[string]string{}
	}
	if s.State != sdk.StateQueued {
		s.WaitingFor = ""
	}
	return s.ID, sdk.Session{
		Pool: s.Pool, WaitingFor: s.WaitingFor,
		ID: s.ID, TaskID: s.TaskID, OwnerID: s.IdentityID, Purpose: s.Purpose, Customer: s.Customer,
		State: s.State, Template: s.Template, Image: s.Image, Offline: s.Offline, RunID: s.RunID, Policy: s.Policy, PolicyRevision: s.PolicyRevision, Tier: s.Tier,
		AuditMode: s.AuditMode, Secrets: s.secretNames(), RulesApplied: s.RulesApplied >= s.RulesWanted,
		CPUs: float64(s.Limits.MilliCPUs) / 1000, MemoryMiB: s.Limits.MemoryMiB, DiskMiB: s.Limits.DiskMiB,
		Processes: s.Limits.Processes, OutputMiB: s.Limits.OutputMiB, IdleTimeoutSeconds: s.IdleTimeoutSeconds,
		Labels: s.Labels, Sandbox: s.Sandbox, OOMKills: s.OOMKills,
		CreatedAt: s.CreatedAt, StartedAt: s.StartedAt, ExpiresAt: s.ExpiresAt, EndedAt: s.EndedAt,
		EndReason: s.EndReason, EndDetail: s.EndDetail,
		Volumes: s.attachments(), Restored: s.Restored, OnIdle: s.OnIdle, Wakes: s.Wakes, PausedAt: s.PausedAt,
	}
}
