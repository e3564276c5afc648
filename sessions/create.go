package sessions

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Create returns a running session. If it fails or ctx ends, nothing is left running.
func (s *Service) Create(ctx context.Context, caller *tenants.Caller, request sdk.SessionRequest, idempotencyKey string) (*sdk.Session, error) {
	fresh, err := newSession(request)
	if err := cmp.Or(mayCreate(caller, request), err); err != nil {
		return nil, err
	}
	wanted, err := parseAsked(request)
	if err != nil {
		return nil, err
	}
	fresh.ID = ids.New("ses")
	attempt := caller.Attempt(idempotencyKey)
	var token string
	var given granted
	row, err := store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*session, error) {
		if err := tenants.LockActive(tx); err != nil {
			return nil, err
		}
		row, err := store.Once(tx, attempt, fresh.ID, request, func() (*session, error) {
			if err := s.admit(tx, caller, fresh, request, wanted); err != nil {
				return nil, err
			}
			return fresh, s.Evidence.Append(tx, fresh.deed(caller, sdk.RecordSessionCreate, map[string]any{
				"template": fresh.Template, "policy": fresh.policyLabel(), "labels": fresh.Labels, "env_names": slices.Sorted(maps.Keys(request.Env)),
			}))
		})
		if err == nil && row.live() && row.QuarantinedAt == nil {
			token, err = s.mintForSession(tx, caller, row)
		}
		if err == nil && row.State == sdk.StateStarting {
			given, err = s.provide(tx, row)
		}
		return row, err
	})
	if err != nil {
		return nil, err
	}
	// The environment may hold secrets, so it goes to the worker and is never stored.
	started, err := s.awaitStart(ctx, row, request.Env, given)
	if err != nil {
		if row == fresh {
			s.abandon(ctx, row, attempt)
		}
		return nil, err
	}
	created := store.ItemOf(started)
	created.Token = token
	return created, nil
}

func mayCreate(caller *tenants.Caller, request sdk.SessionRequest) error {
	err := caller.Require(sdk.ActionSessionsCreate)
	if err == nil && request.Sandbox.Root {
		return caller.Require(sdk.ActionSessionsRoot)
	}
	return err
}

// admit is the one way in which a session comes to hold anything. The tenant
// must be locked, so that its quotas are checked and taken in one step.
func (s *Service) admit(tx *store.Tx, caller *tenants.Caller, row *session, request sdk.SessionRequest, wanted asked) error {
	row.CreatedAt = store.Now()
	row.ExpiresAt = row.CreatedAt.Add(wire.StartTimeout)
	own, err := taskFor(tx, caller, row, request)
	if err != nil {
		return err
	}
	row.Holder, row.Purpose, row.Probing = own.holder(), own.Purpose, own.Probing
	if err := s.grant(tx, caller, own, row, wanted); err != nil {
		return err
	}
	if !own.follows(row) {
		row.TimeoutSeconds = min(row.TimeoutSeconds, sdk.Seconds(own.Deadline.Sub(row.CreatedAt)))
	}
	if err := cmp.Or(requireUnlatched(tx, row), fitQuotas(tx, own, row, request.TimeoutSeconds == 0), s.passStart(tx, caller, own, row, request)); err != nil {
		return err
	}
	reservation, err := scheduler.Place(tx, row.ID, row.Holder, row.Limits)
	if err != nil {
		return err
	}
	// Only now are its worker and its image known, and an operator's kill held up.
	row.WorkerID = reservation.WorkerID
	row.Image, err = scheduler.ImageOf(tx, row.WorkerID)
	if err := cmp.Or(err, requireUnlatched(tx, row), s.requireAssured(tx, row)); err != nil {
		return err
	}
	if own.follows(row) {
		own.Deadline = row.CreatedAt.Add(seconds(row.TimeoutSeconds))
		err = store.Insert(tx, own)
	} else {
		err = store.Write(tx, own, "policy", "policy_revision")
	}
	err = cmp.Or(err, store.Insert(tx, row), store.Insert(tx, reservation))
	for name, value := range row.Labels {
		err = cmp.Or(err, store.Insert(tx, &sessionLabel{SessionID: row.ID, Name: name, Value: value}))
	}
	return err
}

func (s *Service) awaitStart(ctx context.Context, row *session, env map[string]string, given granted) (_ *session, err error) {
	if row.State == sdk.StateStarting {
		row, err = s.converge(ctx, row, row.spec(env, given))
	}
	// A change to its rules while it was starting was not pushed.
	if err == nil && row.State == sdk.StateRunning && row.RulesApplied < row.RulesWanted {
		row, err = s.converge(ctx, row, nil)
	}
	if err != nil {
		return nil, err
	}
	switch {
	case row.StartedAt != nil && row.QuarantinedAt == nil:
		return row, nil
	case row.EndReason == wire.EndInvalidSetup:
		return nil, problem.Invalid("sandbox.writable", "%s", row.EndDetail)
	case row.EndReason == wire.EndStartFailed:
		return nil, problem.New(sdk.CodeStartFailed, "%s: %s", row.ID, row.EndDetail)
	default:
		return nil, row.requireRunning()
	}
}

// abandon ends a session whose creator will never learn of it.
func (s *Service) abandon(ctx context.Context, row *session, attempt store.Attempt) {
	end := wire.End{Reason: wire.EndWorkerLost, Detail: "the worker could not be reached while the session was starting"}
	if ctx.Err() != nil {
		end = wire.End{Reason: wire.EndDeleted, Detail: "the create was cancelled"}
	}
	ctx = context.WithoutCancel(ctx)
	ended, err := s.end(ctx, row, end, nil)
	if err := errors.Join(err, s.DB.Update(ctx, row.scope(), attempt.Release)); err != nil {
		s.Log.Error("cannot end an abandoned session; its deadline will", "session", row.ID, "error", err)
		return
	}
	s.awaitTeardown(ctx, ended)
}
