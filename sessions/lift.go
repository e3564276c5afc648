package sessions

import (
	"cmp"
	"context"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Lift removes a latch, and releases the sessions that no other kill holds.
func (s *Service) Lift(ctx context.Context, caller *tenants.Caller, id string, lifting sdk.Lifting) (*sdk.Kill, error) {
	lifting.Then = cmp.Or(lifting.Then, sdk.ThenResume)
	lift := &sdk.Lift{Lifting: lifting, By: *caller.Actor(), Time: store.Now()}
	scope, work, err := caller.Scope(), s.liftOwn, caller.Require(sdk.ActionKillsLift)
	if caller.Operator && strings.HasPrefix(id, platformPrefix) {
		scope, work, err = store.Platform, s.liftPlatform, nil
	}
	if err := cmp.Or(err, tenants.CheckLine("reason", lifting.Reason)); err != nil {
		return nil, err
	}
	released, err := store.Commit(ctx, s.DB, scope, func(tx *store.Tx) ([]session, error) { return work(tx, id, lift) })
	if err != nil {
		return nil, err
	}
	s.convergeAll(ctx, released)
	return s.GetKill(ctx, caller, id)
}

func (o *Order) unlatch(lift *sdk.Lift) error {
	if !o.Latched {
		return problem.New(sdk.CodeConflict, "the kill holds no latch")
	}
	o.Latched, o.Lift = false, lift
	return nil
}

func (s *Service) liftOwn(tx *store.Tx, id string, lift *sdk.Lift) ([]session, error) {
	errLock := tenants.Lock(tx)
	k, err := store.Find[kill](tx, "kill", id)
	if err := cmp.Or(errLock, err); err != nil {
		return nil, err
	} else if k.ParentID != "" {
		return nil, problem.New(sdk.CodeForbidden, "this is part of the operator's kill %s, which only they can lift", k.ParentID)
	}
	return s.lift(tx, k, lift)
}

func (s *Service) liftPlatform(tx *store.Tx, id string, lift *sdk.Lift) (released []session, _ error) {
	parent, err := store.Find[platformKill](tx, "kill", id, store.ForUpdate)
	if err != nil {
		return nil, err
	}
	parts, errParts := store.List[kill](tx, store.Where("parent_id = ?", id), store.OrderBy("tenant_id"))
	err = cmp.Or(errParts, parent.unlatch(lift), store.Write(tx, parent, "latched", "lift"))
	for i := 0; i < len(parts) && err == nil; i++ {
		within := tx.Within(parts[i].TenantID)
		errLock := tenants.Lock(within)
		rows, failed := s.lift(within, &parts[i], lift)
		released, err = append(released, rows...), cmp.Or(errLock, failed)
	}
	return released, err
}

// lift needs its record, since it gives authority back. The tenant must be locked.
func (s *Service) lift(tx *store.Tx, k *kill, lift *sdk.Lift) ([]session, error) {
	if err := cmp.Or(k.unlatch(lift), store.Write(tx, k, "latched", "lift")); err != nil {
		return nil, err
	}
	s.Tenants.AccessRestored(tx)
	held := store.Where("ended_at IS NULL AND NOT doomed AND id IN (SELECT session_id FROM kill_hits WHERE tenant_id = ? AND kill_id = ?)", k.TenantID, k.ID)
	var errOffline error
	// Whatever another kill still holds must not be given its network back by a later lift.
	if lift.Then != sdk.ThenResume {
		_, errOffline = store.Change[session](tx, store.Set{"offline": true}, held)
	}
	rows, err := store.List[session](tx, held, store.ForUpdate, store.OrderBy("id"), store.Where("NOT "+heldByKill, k.TenantID, lift.Then == sdk.ModeDestroy))
	for i := range rows {
		err = cmp.Or(err, s.releaseFromQuarantine(tx, &rows[i], k))
	}
	return rows, cmp.Or(errOffline, err, s.Evidence.ReleaseFor(tx, k.ID), s.Evidence.Append(tx, k.record("kill.lift", &lift.By, rows)))
}

// releaseFromQuarantine gives a session back the time that it had left.
func (s *Service) releaseFromQuarantine(tx *store.Tx, row *session, k *kill) error {
	own, err := lockTask(tx, row.TaskID)
	switch {
	case err != nil:
		return err
	case k.Lift.Then == sdk.ModeDestroy:
		return s.markEnded(tx, row, wire.End{Reason: wire.EndKilled, Detail: "by the kill " + k.ID + ", when that was lifted"}, &k.Lift.By)
	case own.EndedAt != nil:
		return s.markEnded(tx, row, wire.End{Reason: wire.EndTaskEnded}, nil)
	}
	now := store.Now()
	err = s.meter(tx, row, now)
	stood := now.Sub(*row.QuarantinedAt)
	deadline, state, metered := row.ExpiresAt.Add(stood), sdk.StateRunning, &now
	if row.PauseID != "" {
		deadline, state, metered = row.KeepUntil.Add(stood), sdk.StatePaused, nil
		row.KeepUntil = &deadline
	} else {
		row.RulesWanted++ // so that the worker's answer waits for its gateway
	}
	if deadline.After(own.Deadline) {
		own.Deadline = deadline
	}
	row.State, row.QuarantinedAt, row.Unconfirmed, row.MeteredUntil = state, nil, false, metered
	released := row.draft("session.release", sdk.OutcomeSucceeded, map[string]any{"kill_id": k.ID, "offline": row.Offline, "expires_at": deadline})
	released.Actor = &k.Lift.By
	return cmp.Or(err, store.Write(tx, own, "deadline"), row.moveDeadline(tx, own, deadline),
		store.Write(tx, row, "quarantined_at", "unconfirmed", "rules_wanted", "keep_until"), s.Evidence.Append(tx, released))
}
