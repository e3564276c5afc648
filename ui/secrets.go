package ui

import (
	"cmp"
	"strings"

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
	v.addKindFields(&request)
	stored := find(v, v.Tenants.ListSecrets, func(s sdk.Secret) bool { return s.Name == v.field("name") })
	if !v.valid(request) || !v.unchanged(stored) {
		return nil
	}
	return v.applied(got(v.Sessions.PutSecret(v.ctx, v.caller, v.field("name"), request))(v).Rollout, "secrets")
}

// addKindFields reads only the chosen kind's part of the form.
func (v *visit) addKindFields(request *sdk.SecretRequest) {
	switch request.Kind {
	case sdk.SecretAWS:
		request.SessionToken = v.field("session_token")
		request.AWS = &sdk.AWSSettings{AccessKeyID: v.field("access_key_id"), Regions: v.words("regions"), Services: v.words("services")}
	case sdk.SecretOAuth:
		request.OAuth = &sdk.OAuthSettings{TokenURL: v.field("token_url"), ClientID: v.field("client_id"), Scopes: v.words("scopes")}
	case sdk.SecretGitHubApp:
		request.Value = cmp.Or(v.field("private_key"), request.Value)
		request.GitHubApp = &sdk.GitHubAppSettings{
			AppID: v.field("app_id"), InstallationID: v.number("installation_id"), Repositories: v.words("repositories"), Permissions: map[string]string{}, APIURL: v.field("api_url"),
		}
		for _, pair := range v.words("permissions") {
			name, level, _ := strings.Cut(pair, "=")
			request.GitHubApp.Permissions[name] = level
		}
	}
}

func (v *visit) revokeSecret() templ.Component {
	return v.applied(got(v.Sessions.RevokeSecret(v.ctx, v.caller, v.r.PathValue("name")))(v), "secrets")
}
