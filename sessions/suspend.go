package sessions

import (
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
	if _, err := s.ChangeTenant(ctx, caller, idOrName, sdk.TenantChange{State: sdk.TenantDeleting}); err != nil {
		return err
	}
	return s.Tenants.Purge(context.WithoutCancel(ctx))
}

func (s *Service) endInactive(ctx context.Context, scope store.Scope) error {
	if err := s.endWhere(ctx, scope, wire.End{Reason: wire.EndSuspended}, tenants.Inactive); err != nil {
		return err
	}
	return s.endTasks(ctx, scope, wire.EndSuspended, tenants.Inactive)
}
