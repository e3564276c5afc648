package sessions

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Create returns a running session, or a queued one if it may wait. If it fails or ctx ends, nothing is left running.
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
			if err := s.enter(tx, caller, fresh, request, wanted); err != nil {
				return nil, err
			}
			return fresh, s.Evidence.Append(tx, fresh.deed(caller, sdk.RecordSessionCreate, map[string]any{
				"template": fresh.Template, "policy": fresh.policyLabel(), "labels": fresh.Labels, "env_names": slices.Sorted(maps.Keys(request.Env)),
			}))
		})
		if err == nil && row.live() && row.QuarantinedAt == nil {
			token, err = s.mintForSession(tx, caller, row)
		}
		if err == nil && (row.State == sdk.StateStarting || row.State == sdk.StateQueued) {
			given, err = s.provide(tx, row)
		}
		return row, err
	})
	if err != nil {
		return nil, err
	}
	started := row
	if row.State != sdk.StateQueued {
		defer s.countLaunch(row.WorkerID)()
		// The environment may hold secrets, so it goes to the worker, and only the queue stores it.
		started, err = s.awaitStart(ctx, row, request.Env, given)
	}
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
