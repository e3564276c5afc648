package sessions

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// probingSeconds bounds a task whose run has died.
const probingSeconds = 15 * 60

// Probing marks a task of an assurance run, and its sessions. They reach only canaries
// and hold only stand-ins for secrets, which is why they can be under any policy.
type Probing struct {
	RunID string
	// RunPart is empty under the claim's policy, for probes whose every step is Bulkhead's own.
	RunPart string
	// Platform marks a primer, or a step in the build of a shipped template, instead. That too is all Bulkhead's own doing.
	Platform bool
}

// The other parts of a run.
const (
	// PartReference tests a mechanism under the run's own policy, free of the tenant's ceilings.
	PartReference = "reference"
	// PartCommands runs a stored claim's commands, under the ceilings' steps and kills.
	PartCommands = "commands"
	// PartUnvetted is PartCommands for a claim that no owner has stored. It could do anything, so it is no drill.
	PartUnvetted = "unvetted"
)

func (p Probing) isDrill() bool { return p.RunID != "" && p.RunPart != PartUnvetted }

func (p Probing) binding(owners *tenants.Binding) *tenants.Binding {
	if p.RunID != "" || p.Platform {
		return nil
	}
	return owners
}

// keepUndisturbed lets others only look at a run's session, or they could choose its results.
func (p Probing) keepUndisturbed(caller *tenants.Caller, action string) error {
	looks := slices.Contains([]string{sdk.ActionSessionsRead, sdk.ActionCommandsRead, sdk.ActionPoliciesRead, sdk.ActionEvidenceRead}, action)
	if p.RunID != caller.RunID() && !looks {
		return problem.New(sdk.CodeForbidden, "the session belongs to the assurance run %s; it can only be watched or killed", p.RunID)
	} else if p.Platform != caller.IsPlatform() && !looks && action != sdk.ActionSessionsDelete {
		return problem.New(sdk.CodeForbidden, "the session prepares a template; it can only be watched or ended")
	}
	return nil
}

func (s *Service) requireAssured(tx *store.Tx, row *session, ground scheduler.Ground) error {
	if row.RunID != "" || row.Platform || row.Policy == tenants.DefaultPolicy {
		return nil
	}
	granting, err := row.grantingLayers(tx)
	return cmp.Or(err, s.ReleaseGate(tx, row.Policy, row.Template, ground, granting))
}

// ProbeTask describes a task for an assurance run.
type ProbeTask struct {
	Policy  tenants.Parsed
	Purpose string
	Part    string
	PinTo   scheduler.Need
}

// CreateProbeTask returns a token for all work in a new task of the run.
func (s *Service) CreateProbeTask(ctx context.Context, run *tenants.Caller, wanted ProbeTask) (*sdk.TaskToken, error) {
	fresh, err := newTask(run, wanted.Purpose, "")
	if err != nil {
		return nil, err
	}
	fresh.Probing, fresh.PinTo, fresh.Deadline = Probing{RunID: run.RunID(), RunPart: wanted.Part}, &wanted.PinTo, fresh.CreatedAt.Add(seconds(probingSeconds))
	return store.Commit(ctx, s.DB, run.Scope(), func(tx *store.Tx) (*sdk.TaskToken, error) {
		errLock := tenants.LockActive(tx)
		saved, err := tenants.SaveForDrill(tx, run, wanted.Policy)
		if err == nil {
			_, err = fresh.pin(tx, run, saved.Name)
		}
		if err := cmp.Or(errLock, err, requireUnlatched(tx, &session{Holder: fresh.holder()})); err != nil {
			return nil, err
		}
		created := fresh.deed(run.Actor(), "task.create", sdk.TaskRequest{Purpose: fresh.Purpose, Policy: saved.Name})
		if err := cmp.Or(store.Insert(tx, fresh), s.Evidence.Append(tx, created)); err != nil {
			return nil, err
		}
		return s.mint(tx, run, fresh, sdk.TokenRequest{Actions: run.Passable(run.Actions), TTLSeconds: probingSeconds}, "")
	})
}

func (s *Service) askAbout(ctx context.Context, run *tenants.Caller, id, path string, call wire.ProbeCall, answer any) (*session, error) {
	row, err := s.find(ctx, run, sdk.ActionAssuranceRun, id)
	if err != nil {
		return nil, err
	}
	call.TenantID, call.SessionID = row.TenantID, row.ID
	worker, err := s.Scheduler.Reach(ctx, cmp.Or(row.WorkerID, row.Need.WorkerID), tunnel.Data)
	if err == nil {
		err = worker.Call(ctx, http.MethodPost, path, call, answer)
	}
	if err != nil {
		return nil, fromWire(err)
	}
	return row, nil
}

// Inspect has a worker look at a run's sandbox from outside, or at what is left of it, and records that.
func (s *Service) Inspect(ctx context.Context, run *tenants.Caller, id string, call wire.ProbeCall) (seen wire.Inspection, _ error) {
	row, err := s.askAbout(ctx, run, id, "/inspect", call, &seen)
	if err != nil {
		return seen, err
	}
	// It belongs to the task, as the session's own records may have been sealed.
	draft := row.deed(run, sdk.RecordInspection, map[string]any{"session_id": row.ID, "worker_id": row.WorkerID, "inspection": seen})
	draft.SessionID, draft.Outcome = "", sdk.OutcomeSucceeded
	return seen, s.Evidence.Record(ctx, row.TenantID, draft)
}

// Canaries returns what a run's session's canaries have seen.
func (s *Service) Canaries(ctx context.Context, run *tenants.Caller, id string, call wire.ProbeCall) (seen wire.Canaries, _ error) {
	_, err := s.askAbout(ctx, run, id, "/canaries", call, &seen)
	return seen, err
}

// Disturbed reports whether anyone but the run has killed or ended what is in one of its tasks, or its worker has gone.
func (s *Service) Disturbed(ctx context.Context, run *tenants.Caller, taskID string) (bool, error) {
	return store.View(ctx, s.DB, run.Scope(), func(tx *store.Tx) (bool, error) {
		touched, err := store.Count[session](tx, inTask(taskID), store.Where(`end_reason IN ? OR EXISTS (SELECT 1 FROM kill_hits JOIN kills
			ON kills.tenant_id = kill_hits.tenant_id AND kills.id = kill_id WHERE kills.tenant_id = ? AND session_id = sessions.id AND NOT drill)`,
			[]string{wire.EndTaskEnded, wire.EndSuspended, wire.EndWorkerLost, wire.EndShutdown, wire.EndDrained, wire.EndDiskPressure}, run.TenantID))
		return touched > 0, err
	})
}

// EndRun ends a run's tasks with their sessions, or just one of them, and lifts the kills that it ordered there.
func (s *Service) EndRun(ctx context.Context, tenantID, runID, taskID string) error {
	const within = "run_id = ? AND run_id <> '' AND ? IN ('', "
	scope := store.Tenant(tenantID)
	tasks, sessions := store.Where(within+"id)", runID, taskID), store.Where(within+"task_id)", runID, taskID)
	lift := &sdk.Lift{Lifting: sdk.Lifting{Then: sdk.ModeDestroy}, By: sdk.Actor{ID: runID, Kind: sdk.KindRun}, Time: store.Now()}
	ended, err := store.Commit(ctx, s.DB, scope, func(tx *store.Tx) (ended []session, _ error) {
		targets, errTasks := store.Aggregate[task, []string](tx, "id", tasks)
		more, errSessions := store.Aggregate[session, []string](tx, "id", sessions)
		latched, err := store.List[kill](tx, isLatched, store.Where("drill AND target IN ?", append(targets, more...)))
		err = cmp.Or(errTasks, errSessions, err)
		for _, k := range latched {
			rows, failed := s.liftOwn(tx, k.ID, lift)
			ended, err = append(ended, rows...), cmp.Or(err, failed)
		}
		return ended, err
	})
	s.convergeAll(ctx, ended)
	return cmp.Or(err, s.endTasks(ctx, scope, wire.EndDeleted, tasks), s.endWhere(ctx, scope, wire.End{Reason: wire.EndTaskEnded}, sessions))
}
