package audit

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// GetRetention returns the retention in force.
func (s *Service) GetRetention(ctx context.Context, caller *tenants.Caller) (*sdk.Retention, error) {
	return tenants.Read(ctx, s.db, caller, sdk.ActionEvidenceRead, s.log.GetRetention)
}

// SetRetention has a floor, or an owner could erase what has just happened.
func (s *Service) SetRetention(ctx context.Context, caller *tenants.Caller, request sdk.Retention) (*sdk.Retention, error) {
	return tenants.Administer(ctx, s.Tenants, caller, sdk.ActionEvidenceManage, tenants.Change{Type: "evidence.retention", Request: request},
		func(tx *store.Tx) (*sdk.Retention, error) {
			if least := sdk.Seconds(s.MinRetention); request.Seconds != 0 && request.Seconds < least {
				return nil, problem.Invalid("seconds", "the operator requires at least %d", least)
			}
			was, err := s.log.GetRetention(tx)
			if next := cmp.Or(request.Seconds, sdk.Seconds(s.log.Retention)); err == nil && next < was.Seconds {
				err = s.Tenants.PassDeletion(tx, caller, fmt.Sprintf("shorten the retention of evidence from %d to %d seconds", was.Seconds, next))
			}
			if err != nil {
				return nil, err
			}
			return s.log.SetRetention(tx, request.Seconds)
		})
}

// PlaceHold stops erasure in its scope.
func (s *Service) PlaceHold(ctx context.Context, caller *tenants.Caller, request sdk.HoldRequest, idempotencyKey string) (*sdk.Hold, error) {
	return tenants.Administer(ctx, s.Tenants, caller, sdk.ActionEvidenceReview, tenants.Change{Type: "hold.place", Request: request},
		func(tx *store.Tx) (*sdk.Hold, error) {
			if err := cmp.Or(tenants.LockActive(tx), tenants.CheckLine("reason", request.Reason), sessions.RequireScope(tx, request.SessionID, request.TaskID)); err != nil {
				return nil, err
			}
			return s.log.PlaceHold(tx, caller.Attempt(idempotencyKey), request)
		})
}

// ListHolds returns a page of the holds in force.
func (s *Service) ListHolds(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.Hold], error) {
	return tenants.Read(ctx, s.db, caller, sdk.ActionEvidenceRead, func(tx *store.Tx) (*sdk.Page[sdk.Hold], error) { return evidence.ListHolds(tx, paging) })
}

// ReleaseHold lets retention catch up.
func (s *Service) ReleaseHold(ctx context.Context, caller *tenants.Caller, id string) error {
	_, err := tenants.Administer(ctx, s.Tenants, caller, sdk.ActionEvidenceManage, tenants.Change{Type: "hold.release"},
		func(tx *store.Tx) (*sdk.Hold, error) {
			released, err := s.log.ReleaseHold(tx, id)
			if err != nil {
				return nil, err
			}
			return released, s.Tenants.PassDeletion(tx, caller, fmt.Sprintf("release the legal hold %s, %q", id, released.Reason))
		})
	return err
}
