package sdk

import (
	"context"
	"iter"
	"net/http"
)

// IssuerSettings describe an OpenID Connect issuer that a tenant trusts.
type IssuerSettings struct {
	URL      string `json:"url" yaml:"url" maxLength:"1024" doc:"Exactly as in its tokens' iss"`
	Audience string `json:"audience" yaml:"audience" minLength:"1" maxLength:"1024" doc:"What a bearer token's aud must include"`
	// With a client, people can sign in through the browser and `bulkhead login`.
	ClientID      string      `json:"client_id,omitempty" yaml:"client_id" maxLength:"1024" doc:"Bulkhead's client there, if people sign in through it"`
	ClientSecret  string      `json:"client_secret,omitempty" yaml:"client_secret" maxLength:"1024" doc:"Never returned. Left out, it stays as long as url and client_id do."`
	Scopes        []string    `json:"scopes,omitempty" yaml:"scopes" maxItems:"32" doc:"Asked for at sign-in, besides openid. Default: profile and email"`
	CustomerClaim string      `json:"customer_claim,omitempty" yaml:"-" maxLength:"256" doc:"The claim that names a person's customer. With it, their decisions on approvals can be relayed."`
	Rules         []ClaimRule `json:"rules,omitempty" yaml:"rules" maxItems:"256"`
}

// ClaimRule gives a role, a group or a service account to tokens that match all of its claims.
type ClaimRule struct {
	Claims         map[string]string `json:"claims" yaml:"claims" maxProperties:"32" doc:"A name may be a dotted path. A value matches the claim or any item of it; a final * matches any rest."`
	Role           string            `json:"role,omitempty" yaml:"role" doc:"For people: owner, developer, approver or auditor"`
	Group          string            `json:"group,omitempty" yaml:"-" maxLength:"128" doc:"For people: a group of approvers, with or without a role"`
	ServiceAccount string            `json:"service_account,omitempty" yaml:"service_account" doc:"For machines: the name of the account to act as"`
}

// Issuer is a stored issuer.
type Issuer struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	IssuerSettings
	RedirectURI string `json:"redirect_uri" doc:"To register with the issuer, for client_id"`
}

// PutIssuer adds or replaces an issuer, once its discovery document checks out.
func (c *Client) PutIssuer(ctx context.Context, name string, settings IssuerSettings) (*Issuer, error) {
	return call[Issuer](ctx, c, request{method: http.MethodPut, path: route("/issuers/%s", name), body: settings})
}

// ListIssuers yields the tenant's issuers.
func (c *Client) ListIssuers(ctx context.Context) iter.Seq2[Issuer, error] {
	return list[Issuer](ctx, c, route("/issuers"), nil)
}

// DeleteIssuer stops its tokens and sign-ins, and the task tokens that they minted.
func (c *Client) DeleteIssuer(ctx context.Context, name string) error {
	return c.remove(ctx, route("/issuers/%s", name))
}
