package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) secrets() templ.Component {
	var chosen sdk.Secret
	if name := v.field("change"); name != "" {
		chosen = *got(v.Tenants.GetSecret(v.ctx, v.caller, name))(v)
	}
	return v.secretsPage(got(v.Tenants.ListSecrets(v.ctx, v.caller, v.paging()))(v), chosen)
}

func (v *visit) putSecret() templ.Component {
	request := sdk.SecretRequest{Value: v.field("value"), SecretSettings: sdk.SecretSettings{
		Kind: v.field("kind"), Hosts: v.words("hosts"), Header: v.field("header"), Audience: v.field("audience"), AllowOtherCredentials: v.field("others") != "",
	}}
	stored := find(v, v.Tenants.ListSecrets, func(s sdk.Secret) bool { return s.Name == v.field("name") })
	if !v.valid(request) || !v.unchanged(stored) {
		return nil
	}
	return v.applied(got(v.Sessions.PutSecret(v.ctx, v.caller, v.field("name"), request))(v).Rollout, "secrets")
}

func (v *visit) revokeSecret() templ.Component {
	return v.applied(got(v.Sessions.RevokeSecret(v.ctx, v.caller, v.r.PathValue("name")))(v), "secrets")
}
