package approvals

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// voids returns why what was asked on a basis no longer stands, if it does not.
func (f Footing) voids(basis string) string {
	if f.Stopped == "" && basis != "" && basis != f.Basis {
		return "the policy has changed since it was asked for"
	}
	return f.Stopped
}

// lapse returns how an open approval ends by itself at this moment, if it does.
func (s *Service) lapse(tx *store.Tx, a *approval) (state, cause string, _ error) {
	switch {
	case a.ClosedAt != nil:
		return "", "", nil
	case !time.Now().Before(a.ExpiresAt) && a.State == sdk.ApprovalPending:
		return sdk.ApprovalExpired, "nobody answered in time", nil
	case !time.Now().Before(a.ExpiresAt):
		return sdk.ApprovalVoid, "the grant has run out", nil
	}
	for _, vote := range a.Votes {
		if err := tenants.RequireStanding(tx, vote.PersonID); errors.As(err, new(*sdk.Problem)) {
			return sdk.ApprovalVoid, "someone who approved it has been shut out", nil
		} else if err != nil {
			return "", "", err
		}
	}
	if a.SessionID == "" {
		return "", "", nil
	}
	footing, err := s.Footing(tx, a.SessionID)
	// A standing grant is the task's, and outlasts the session that asked.
	if a.State == sdk.ApprovalStanding && time.Now().Before(footing.TaskEnds) {
		footing.Stopped = ""
	}
	return sdk.ApprovalVoid, footing.voids(a.Basis), err
}

// settle comes before every use of an approval. The tenant must be locked.
func (s *Service) settle(tx *store.Tx, a *approval) error {
	state, cause, err := s.lapse(tx, a)
	if err != nil || cause == "" {
		return err
	}
	return s.end(tx, a, state, cause)
}

func (s *Service) end(tx *store.Tx, a *approval, state, cause string) error {
	errStreams := s.cutStreams(tx, a)
	a.close(state, cause)
	kind := map[string]string{sdk.ApprovalExpired: "approval.expire", sdk.ApprovalVoid: "approval.void"}[state]
	s.Tenants.Evidence.Note(tx, a.draft(kind, nil, map[string]string{"id": a.ID, "cause": cause}))
	return cmp.Or(errStreams, s.save(tx, a))
}

// cutStreams has gateways look again at what a standing grant, which is about to close, has released.
func (s *Service) cutStreams(tx *store.Tx, a *approval) error {
	if a.Releases == 0 {
		return nil
	}
	return s.Tenants.RulesChanged(tx, tenants.Affected{TaskID: a.TaskID})
}

// Void closes the open approvals that match, for a kill or a pause. The tenant must be locked.
func (s *Service) Void(tx *store.Tx, matching store.Clause, cause string) error {
	open, err := store.List[approval](tx, isOpen, matching, brief)
	for i := range open {
		err = cmp.Or(err, s.end(tx, &open[i], sdk.ApprovalVoid, cause))
	}
	return err
}

// VoidAll closes every open approval of a database that no server is using.
func VoidAll(tx *store.Tx, cause string) error {
	_, err := store.Change[approval](tx, store.Set{"state": sdk.ApprovalVoid, "message": cause, "closed_at": store.Now(), "sealed_body": nil}, isOpen)
	return err
}

// Run closes approvals that have lapsed and drops those past retention, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() { periodic.Run(ctx, s.Tenants.Log, "drop old approvals", time.Minute, s.dropOld) })
	periodic.Run(ctx, s.Tenants.Log, "close lapsed approvals", time.Second, s.closeLapsed)
}

func (s *Service) closeLapsed(ctx context.Context) error {
	db := s.Tenants.DB
	open, err := store.View(ctx, db, store.Platform, func(tx *store.Tx) ([]approval, error) { return store.List[approval](tx, isOpen, brief) })
	for _, a := range open {
		lapsed, failed := store.View(ctx, db, store.Tenant(a.TenantID), func(tx *store.Tx) (bool, error) {
			_, cause, err := s.lapse(tx, &a)
			return cause != "", err
		})
		if lapsed {
			failed = db.Update(ctx, store.Tenant(a.TenantID), func(tx *store.Tx) error {
				errLock := tenants.Lock(tx)
				current, err := store.Get[approval](tx, store.ByID(a.ID), brief)
				if err := cmp.Or(errLock, err); err != nil {
					return err
				}
				return s.settle(tx, current)
			})
		}
		if !errors.Is(failed, store.ErrNotFound) { // else the tenant is gone
			err = errors.Join(err, failed)
		}
	}
	return err
}

// dropOld keeps an approval's copy of an action no longer than the evidence's.
func (s *Service) dropOld(ctx context.Context) error {
	holders, err := store.View(ctx, s.Tenants.DB, store.Platform, func(tx *store.Tx) ([]string, error) {
		return store.Aggregate[approval, []string](tx, "DISTINCT tenant_id")
	})
	for _, tenantID := range holders {
		err = errors.Join(err, s.Tenants.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error {
			kept, err := s.Tenants.Evidence.GetRetention(tx)
			if err == nil {
				_, err = store.Delete[approval](tx, store.Where("closed_at < ?", store.Now().Add(-time.Duration(kept.Seconds)*time.Second)))
			}
			return err
		}))
	}
	return err
}
