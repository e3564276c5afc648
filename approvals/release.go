package approvals

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// coolOff is how long a refusal or an answer stands for the same action asked again.
const coolOff = 5 * time.Minute

func standingFor(taskID, scopeDigest string) store.Clause {
	return store.Where("closed_at IS NULL AND task_id = ? AND state = 'standing' AND scope_digest = ? AND expires_at > ?", taskID, scopeDigest, store.Now())
}

// match returns the approval that speaks for an action, if any does. It locks the tenant.
func (s *Service) match(tx *store.Tx, w *Wanted) (*approval, error) {
	if err := tenants.Lock(tx); err != nil {
		return nil, err
	}
	if w.SessionID != "" {
		footing, err := s.Footing(tx, w.SessionID)
		if cause := footing.voids(w.Basis); err != nil || cause != "" {
			return nil, cmp.Or(err, error(problem.New(sdk.CodeConflict, "%s", cause)))
		}
	}
	for _, clause := range []store.Clause{
		standingFor(w.TaskID, w.scopeDigest()),
		// Access that was asked for ahead of its request is bound to the scope alone.
		store.Where("state = 'approved' AND digest = ?", w.digestOf(w.Action.Scope)),
		store.Where("digest = ? AND (state IN ('pending', 'approved') OR (state IN ('denied', 'expired', 'answered') AND closed_at > ?))",
			w.digestOf(w.Exact), store.Now().Add(-coolOff)),
	} {
		if found, err := store.Maybe[approval](tx, inTask(w.TaskID), clause, brief); found != nil || err != nil {
			if err == nil {
				err = s.settle(tx, found)
			}
			if err != nil || found.State != sdk.ApprovalVoid {
				return found, err
			}
		}
	}
	return nil, nil
}

// release uses an approval, if it is good. The tenant must be locked, and the approval settled.
func (s *Service) release(tx *store.Tx, a *approval, by Subject, actor *sdk.Actor) (released bool, _ error) {
	switch a.State {
	case sdk.ApprovalApproved:
		if a.close(sdk.ApprovalConsumed, ""); a.Kind == sdk.KindRequest || a.Kind == sdk.KindAccess {
			a.Result = sdk.OutcomeUnknown
		}
	case sdk.ApprovalStanding:
	default:
		return false, nil
	}
	a.Releases++
	draft := a.draft("approval.release", actor, map[string]string{"id": a.ID, "digest": a.Digest})
	draft.SessionID, draft.Outcome = by.SessionID, sdk.OutcomeAllowed
	return true, cmp.Or(s.save(tx, a), s.Tenants.Evidence.Append(tx, draft))
}

func (a *approval) ruling(released bool) wire.Ruling {
	message := cmp.Or(a.Message, "it was denied")
	if a.State == sdk.ApprovalConsumed {
		message = a.ID + " has released its one request already"
	}
	return wire.Ruling{ApprovalID: a.ID, State: a.State, Released: released, Message: message}
}

// merge counts an action against the approval that speaks for it, or else opens one.
func (s *Service) merge(tx *store.Tx, w *Wanted, found *approval) (*approval, error) {
	if found == nil {
		return s.open(tx, w)
	}
	if found.Asks++; found.State != sdk.ApprovalPending {
		return found, nil
	}
	return found, store.Write(tx, found, "asks")
}

// Hold releases a request at a gateway, or says where it stands. If nothing speaks for
// it and open is unset, the ruling is empty.
func (s *Service) Hold(ctx context.Context, tenantID string, w *Wanted, open bool) (wire.Ruling, error) {
	ruling, err := store.Commit(ctx, s.Tenants.DB, store.Tenant(tenantID), func(tx *store.Tx) (wire.Ruling, error) {
		a, err := s.match(tx, w)
		if err != nil || (a == nil && !open) {
			return wire.Ruling{}, err
		} else if a, err = s.merge(tx, w, a); err != nil {
			return wire.Ruling{}, err
		}
		released, err := s.release(tx, a, w.Subject, nil)
		return a.ruling(released), err
	})
	if refusal, refused := errors.AsType[*sdk.Problem](err); refused {
		return wire.Ruling{State: wire.RulingRefused, Message: refusal.Detail}, nil
	}
	return ruling, err
}

// Await waits for a decision on one of a session's approvals, and releases it if that is an approval.
func (s *Service) Await(ctx context.Context, tenantID, sessionID, id string, wait time.Duration) (ruling wire.Ruling, _ error) {
	var a, standing *approval
	read := func(tx *store.Tx) (_ bool, err error) {
		if a, err = store.Find[approval](tx, "approval", id, store.Where("session_id = ?", sessionID), brief); err != nil {
			return false, err
		}
		standing, err = store.Maybe[approval](tx, standingFor(a.TaskID, a.ScopeDigest), store.Where("id <> ?", a.ID), brief)
		ruling = a.ruling(false)
		return a.State != sdk.ApprovalPending || standing != nil, err
	}
	decided, err := store.View(ctx, s.Tenants.DB, store.Tenant(tenantID), read)
	if err == nil && !decided {
		err = s.watch(ctx, a, wait, func() (_ bool, err error) {
			decided, err = store.View(ctx, s.Tenants.DB, store.Tenant(tenantID), read)
			return decided, err
		})
	}
	if err != nil || !decided {
		return ruling, err
	}
	return store.Commit(ctx, s.Tenants.DB, store.Tenant(tenantID), func(tx *store.Tx) (wire.Ruling, error) {
		errLock := tenants.Lock(tx)
		if _, err := read(tx); cmp.Or(errLock, err) != nil {
			return ruling, cmp.Or(errLock, err)
		} else if err := s.settle(tx, a); err != nil {
			return ruling, err
		}
		subject := a.Subject
		if standing != nil {
			if err := s.settle(tx, standing); err != nil {
				return ruling, err
			}
		}
		if a.State == sdk.ApprovalPending && standing != nil && standing.ClosedAt == nil {
			a.close(sdk.ApprovalConsumed, "it was covered by "+standing.ID)
			if err := s.save(tx, a); err != nil {
				return ruling, err
			}
			a = standing
		}
		released, err := s.release(tx, a, subject, nil)
		return a.ruling(released), err
	})
}

// NoteResult keeps what came of a one-time release.
func (s *Service) NoteResult(ctx context.Context, tenantID, sessionID, id, result string) error {
	return s.Tenants.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error {
		_, err := store.Change[approval](tx, store.Set{"result": result}, store.ByID(id),
			store.Where("session_id = ? AND result = ?", sessionID, sdk.OutcomeUnknown))
		return err
	})
}

// Exceptions returns the lines of the requests that people have granted a task beyond its policy.
func (s *Service) Exceptions(tx *store.Tx, taskID string) (lines []string, _ error) {
	granted, err := store.List[approval](tx, isOpen, inTask(taskID), store.Where("kind = ? AND state <> 'pending'", sdk.KindAccess), brief)
	for i := range granted {
		shown, failed := s.show(tx, &granted[i])
		lines, err = append(lines, shown.Action.Summary), cmp.Or(err, failed)
	}
	return lines, err
}

// Withdrawn returns the IDs of a task's standing grants that were used and have closed.
func Withdrawn(tx *store.Tx, taskID string) ([]string, error) {
	return store.Aggregate[approval, []string](tx, "id", inTask(taskID), store.Where("releases > 0 AND state IN ('denied', 'void')"))
}
