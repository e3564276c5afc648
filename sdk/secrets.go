package sdk

import (
	"context"
	"iter"
	"net/http"
	"time"
)

// The values of SecretSettings.Kind.
const (
	SecretStatic = "static"
	// SecretIdentity is a short-lived JWT about the session, which an upstream checks against the tenant's JWKS.
	SecretIdentity = "identity"
	// SecretDecoy is given to the sandbox as it is, and raises a finding when used.
	SecretDecoy = "decoy"
	// SecretRouted has no hosts of its own. The network rules of an E2B sandbox say where it goes.
	SecretRouted = "routed"
	// SecretAWS is an access key, with which the gateway signs requests.
	SecretAWS = "aws"
	// SecretOAuth is an OAuth client, whose access tokens the server fetches.
	SecretOAuth = "oauth"
	// SecretGitHubApp is an App's private key, with which the server mints installation tokens.
	SecretGitHubApp = "github-app"
)

// SecretSettings say where a secret may be sent.
type SecretSettings struct {
	Kind                  string   `json:"kind,omitempty" enum:"static,identity,decoy,routed,aws,oauth,github-app" doc:"Default: static"`
	Hosts                 []string `json:"hosts,omitempty" maxItems:"32" doc:"Names, or *.name. Required, but for a decoy or a routed secret."`
	Header                string   `json:"header,omitempty" maxLength:"128" doc:"The one place where it is filled in. Default: Authorization, Basic included"`
	AllowOtherCredentials bool     `json:"allow_other_credentials,omitempty" doc:"Let a sandbox send these hosts credentials of its own"`
	Audience              string   `json:"audience,omitempty" maxLength:"256" doc:"Of an OAuth token, or of an identity token, whose default is the first host"`

	AWS       *AWSSettings       `json:"aws,omitempty" doc:"Required for the kind aws"`
	OAuth     *OAuthSettings     `json:"oauth,omitempty" doc:"Required for the kind oauth"`
	GitHubApp *GitHubAppSettings `json:"github_app,omitempty" doc:"Required for the kind github-app"`
}

// AWSSettings name an access key, and bound what it signs.
type AWSSettings struct {
	AccessKeyID string   `json:"access_key_id" maxLength:"128"`
	Regions     []string `json:"regions,omitempty" maxItems:"64" doc:"The first is the sandbox's AWS_REGION. Default: any"`
	Services    []string `json:"services,omitempty" maxItems:"64" doc:"Signing names, such as s3. Default: any but those that hand out credentials"`
}

// OAuthSettings describe a client credentials grant.
type OAuthSettings struct {
	TokenURL string   `json:"token_url" maxLength:"2048"`
	ClientID string   `json:"client_id" maxLength:"256"`
	Scopes   []string `json:"scopes,omitempty" maxItems:"64"`
}

// GitHubAppSettings name an installation, and narrow its tokens.
type GitHubAppSettings struct {
	AppID          string            `json:"app_id" maxLength:"64" doc:"The App's ID, or its client ID"`
	InstallationID int64             `json:"installation_id"`
	Repositories   []string          `json:"repositories" maxItems:"100" doc:"Names, without the owner"`
	Permissions    map[string]string `json:"permissions" maxProperties:"64" doc:"Each is read, write or admin, as in contents: write"`
	APIURL         string            `json:"api_url,omitempty" maxLength:"2048" doc:"Default: https://api.github.com"`
}

// SecretRequest creates or rotates a secret. It replaces all of its settings.
type SecretRequest struct {
	Value        string `json:"value,omitempty" maxLength:"8192" doc:"Never returned. An identity has none; a decoy's is made up if it is left out. For aws it is the secret access key, for oauth the client secret, and for github-app the private key in PEM."`
	SessionToken string `json:"session_token,omitempty" maxLength:"8192" doc:"Of a temporary AWS key. Never returned."`
	SecretSettings
}

// Secret is all that can be read of one.
type Secret struct {
	Name string `json:"name"`
	SecretSettings
	Issuer    string    `json:"issuer,omitempty" doc:"Of an identity token. It serves OIDC discovery."`
	Version   int64     `json:"version"`
	UpdatedAt time.Time `json:"updated_at"`
	Rollout   *Rollout  `json:"rollout,omitempty" doc:"Only after a change"`
}

// PutSecret waits up to ten seconds for running sessions to use the new value.
func (c *Client) PutSecret(ctx context.Context, name string, secret SecretRequest) (*Secret, error) {
	return call[Secret](ctx, c, request{method: http.MethodPut, path: route("/secrets/%s", name), body: secret})
}

// GetSecret returns a secret's settings.
func (c *Client) GetSecret(ctx context.Context, name string) (*Secret, error) {
	return get[Secret](ctx, c, route("/secrets/%s", name))
}

// ListSecrets yields the secrets' settings.
func (c *Client) ListSecrets(ctx context.Context) iter.Seq2[Secret, error] {
	return list[Secret](ctx, c, route("/secrets"), nil)
}

// RevokeSecret destroys a secret's value, and cuts the connections that used it.
func (c *Client) RevokeSecret(ctx context.Context, name string) (*Rollout, error) {
	return call[Rollout](ctx, c, request{method: http.MethodDelete, path: route("/secrets/%s", name)})
}
