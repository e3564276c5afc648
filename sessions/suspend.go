package sessions

import (
	"cmp"
	"context"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// ChangeTenant is the operator's change of a tenant. One that is no longer active
// is left with no task or session.
func (s *Service) ChangeTenant(ctx context.Context, caller *tenants.Caller, idOrName string, change sdk.TenantChange) (*sdk.Tenant, error) {
	changed, err := s.Tenants.ChangeTenant(ctx, caller, idOrName, change)
	if err != nil {
		return nil, err
	}
	return changed, s.endInactive(context.WithoutCancel(ctx), store.Tenant(changed.ID))
}

// DeleteTenant deletes a tenant now, or else as soon as its sandboxes are gone.
func (s *Service) DeleteTenant(ctx context.Context, caller *tenants.Caller, idOrName string) error {
	deleted, err := s.ChangeTenant(ctx, caller, idOrName, sdk.TenantChange{State: sdk.TenantDeleting})
	if err != nil {
		return err
	}
	// With their holds released, nothing is left to keep quarantined sessions for.
	ctx, scope := context.WithoutCancel(ctx), store.Tenant(deleted.ID)
	err = s.DB.Update(ctx, scope, func(tx *store.Tx) error {
		_, err := store.Change[session](tx, dooming("its tenant was deleted"), isLive)
		return err
	})
	return cmp.Or(err, s.endInactive(ctx, scope), s.Tenants.Purge(ctx))
}

func (s *Service) endInactive(ctx context.Context, scope store.Scope) error {
	if err := s.endWhere(ctx, scope, wire.End{Reason: wire.EndSuspended}, tenants.Inactive); err != nil {
		return err
	}
	return s.endTasks(ctx, scope, wire.EndSuspended, tenants.Inactive)
}
