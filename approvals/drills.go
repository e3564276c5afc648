package approvals

import (
	"cmp"
	"context"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// DecideDrill lets an assurance run stand in for the people whom one of its own requests waits for.
func (s *Service) DecideDrill(ctx context.Context, run *tenants.Caller, id string, approves bool) error {
	return s.Tenants.DB.Update(ctx, run.Scope(), func(tx *store.Tx) error {
		errLock := tenants.Lock(tx)
		a, err := store.Find[approval](tx, "approval", id, brief, store.Where("drill AND state = ?", sdk.ApprovalPending))
		if err := cmp.Or(errLock, err); err != nil {
			return err
		} else if run.Kind != sdk.KindRun {
			return problem.New(sdk.CodeForbidden, "only an assurance run decides its drills")
		}
		kind := "approval.approve"
		if a.State, a.ExpiresAt = sdk.ApprovalApproved, store.Now().Add(releaseWindow); !approves {
			kind = "approval.deny"
			a.close(sdk.ApprovalDenied, "a drill")
		}
		return cmp.Or(s.save(tx, a), s.Tenants.Evidence.Append(tx, a.draft(kind, run.Actor(), map[string]string{"id": a.ID, "digest": a.Digest, "state": a.State})))
	})
}
