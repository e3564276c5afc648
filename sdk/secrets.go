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
)

// SecretSettings say where a secret may be sent.
type SecretSettings struct {
	Kind                  string   `json:"kind,omitempty" enum:"static,identity,decoy,routed" doc:"Default: static"`
	Hosts                 []string `json:"hosts,omitempty" maxItems:"32" doc:"Names, or *.name. Required, but for a decoy or a routed secret."`
	Header                string   `json:"header,omitempty" maxLength:"128" doc:"The one place where it is filled in. Default: Authorization, Basic included"`
	AllowOtherCredentials bool     `json:"allow_other_credentials,omitempty" doc:"Let a sandbox send these hosts credentials of its own"`
	Audience              string   `json:"audience,omitempty" maxLength:"256" doc:"Of an identity token. Default: the first host"`
}

// SecretRequest creates or rotates a secret. It replaces all of its settings.
type SecretRequest struct {
	Value string `json:"value,omitempty" maxLength:"8192" doc:"Never returned. An identity has none; a decoy's is made up if it is left out."`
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
