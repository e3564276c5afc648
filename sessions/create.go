package sessions

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// entry is a create, checked as far as it can be outside a transaction.
type entry struct {
	request sdk.SessionRequest
	asked   asked
	source
	// copies is how many sessions its gates are passed for. It is 0 once they have been.
	copies int
	// primedID is the primed snapshot that it restores. started, if set, is called once it runs.
	primedID string
	started  func()
}

// Create returns a running session, or a queued one if it may wait. If it fails or ctx ends, nothing is left running.
func (s *Service) Create(ctx context.Context, caller *tenants.Caller, request sdk.SessionRequest, idempotencyKey string) (*sdk.Session, error) {
	e, err := newEntry(caller, request)
	if err == nil {
		err = s.findSource(ctx, caller, e)
	}
	if err != nil {
		return nil, err
	}
	return s.create(ctx, caller, e, request, caller.Attempt(idempotencyKey))
}

func newEntry(caller *tenants.Caller, request sdk.SessionRequest) (e *entry, _ error) {
	e = &entry{request: request, copies: 1}
	_, err := newSession(request)
	if err = cmp.Or(mayCreate(caller, request), err); err == nil {
		e.asked, err = parseAsked(request)
	}
	return e, err
}

// create takes the request as it was sent too, which is what a retry repeats.
func (s *Service) create(ctx context.Context, caller *tenants.Caller, e *entry, sent sdk.SessionRequest, attempt store.Attempt) (*sdk.Session, error) {
	fresh, err := e.newSession()
	if err != nil {
		return nil, err
	}
	var first launch
	err = s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		if err := tenants.LockActive(tx); err != nil {
			return err
		}
		row, err := store.Once(tx, attempt, fresh.ID, sent, func() (*session, error) { return fresh, s.enter(tx, caller, fresh, e) })
		if err == nil {
			first, err = s.prepareLaunch(tx, caller, row)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// The environment may hold secrets, so it goes to the worker, and only the queue stores it.
	created, err := s.finishLaunch(ctx, first, sent.Env)
	if err != nil && first.row == fresh {
		if s.abandon(ctx, fresh, attempt); s.dropPrimed(ctx, caller, e, err) {
			return s.create(ctx, caller, e, sent, attempt)
		}
	} else if err == nil && e.started != nil {
		e.started()
	}
	return created, err
}

// launch is a session that a caller waits for.
type launch struct {
	row   *session
	token string
	given granted
}

func (s *Service) prepareLaunch(tx *store.Tx, caller *tenants.Caller, row *session) (l launch, err error) {
	if l.row = row; row.live() && row.QuarantinedAt == nil && !row.Platform {
		l.token, err = s.mintForSession(tx, caller, row)
	}
	if err == nil && (row.State == sdk.StateStarting || row.State == sdk.StateQueued) {
		l.given, err = s.provide(tx, row)
	}
	return l, err
}

func (s *Service) finishLaunch(ctx context.Context, l launch, env map[string]string) (_ *sdk.Session, err error) {
	if l.row.State != sdk.StateQueued {
		defer s.countLaunch(l.row.WorkerID)()
		if l.row, err = s.awaitStart(ctx, l.row, env, l.given); err != nil {
			return nil, err
		}
	}
	shown := store.ItemOf(l.row)
	shown.Token = l.token
	return shown, nil
}

func mayCreate(caller *tenants.Caller, request sdk.SessionRequest) error {
	err := caller.Require(sdk.ActionSessionsCreate)
	if request.Sandbox.Root {
		err = cmp.Or(err, caller.Require(sdk.ActionSessionsRoot))
	}
	if request.OnIdle == sdk.OnIdlePause {
		err = cmp.Or(err, caller.Require(sdk.ActionSessionsPause))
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
	switch {
	case err != nil:
		return nil, err
	case row.Failure != nil && row.QuarantinedAt == nil:
		return nil, row.startProblem()
	case row.StartedAt != nil && row.QuarantinedAt == nil:
		return row, nil
	default:
		return nil, row.requireRunning()
	}
}

func (s *session) startProblem() *sdk.Problem {
	if field, detail, _ := strings.Cut(s.Failure.Detail, ": "); s.Failure.Reason == wire.EndInvalidSetup && detail != "" {
		return problem.Invalid(field, "%s", detail)
	}
	return problem.New(cmp.Or(s.Failure.Code, sdk.CodeStartFailed), "%s: %s", s.ID, cmp.Or(s.Failure.Detail, s.Failure.Reason))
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
