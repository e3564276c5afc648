package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) allTenants() templ.Component {
	return v.tenantsPage(got(v.Tenants.ListTenants(v.ctx, v.caller, v.paging()))(v))
}

func (v *visit) createTenant() templ.Component {
	if request := (sdk.TenantRequest{Name: v.field("name"), Quota: v.quota()}); v.valid(request) {
		return v.tenantMade(got(v.Tenants.CreateTenant(v.ctx, v.caller, request, ""))(v))
	}
	return nil
}

func (v *visit) limitTenant() templ.Component {
	return v.applied(got(v.Sessions.PutOperatorCeiling(v.ctx, v.caller, v.id(), v.source()))(v).Rollout)
}

func (v *visit) oneTenant() templ.Component {
	return v.tenantPage(got(v.Tenants.GetTenant(v.ctx, v.caller, v.id()))(v))
}

func (v *visit) changeTenant() templ.Component {
	change := sdk.TenantChange{State: v.field("state")}
	if change.State == "" {
		change.Quota = new(v.quota())
		v.unchanged(got(v.Tenants.GetTenant(v.ctx, v.caller, v.id()))(v).Quota)
	}
	if v.valid(change) {
		got(v.Sessions.ChangeTenant(v.ctx, v.caller, v.id(), change))(v)
	}
	return v.then()
}

func (v *visit) deleteTenant() templ.Component {
	if tenant := got(v.Tenants.GetTenant(v.ctx, v.caller, v.id()))(v); v.field("name") != tenant.Name {
		v.ok(problem.Invalid("name", "type %s to delete it", tenant.Name))
	}
	if v.err == nil && v.ok(v.Sessions.DeleteTenant(v.ctx, v.caller, v.id())) {
		v.goTo(v.to())
	}
	return nil
}
