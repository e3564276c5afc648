package sdk

import (
	"context"
	"iter"
	"net/http"
	"time"
)

// AccountSettings say what a service account may do. On create, what is left
// out takes its default; on a change, it stays as it is.
type AccountSettings struct {
	OwnerID  string   `json:"owner_id,omitempty" doc:"The member who answers for it. It stops working if they are removed. Default: its creator"`
	Scopes   []string `json:"scopes,omitzero" maxItems:"32" doc:"Its actions. Default: a developer's, without policies:write and templates:write"`
	Tier     string   `json:"tier,omitempty" enum:"development,assurance,red-team" doc:"Default: development"`
	Policies []string `json:"policies,omitzero" maxItems:"256" doc:"The policies that it may use, or *. Default: default"`
	Secrets  []string `json:"secrets,omitzero" maxItems:"256" doc:"The secrets that it may use, or *. Default: none"`
}

// AccountRequest describes a service account to create.
type AccountRequest struct {
	Name string `json:"name"`
	AccountSettings
}

// ServiceAccount is a machine's identity in a tenant.
type ServiceAccount struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	AccountSettings
	CreatedAt time.Time `json:"created_at"`
}

// KeyRequest describes a key to create.
type KeyRequest struct {
	TTLSeconds int64 `json:"ttl_seconds,omitempty" minimum:"1" maximum:"31622400" doc:"Default: 90 days"`
}

// Rotation describes how a key is replaced.
type Rotation struct {
	KeyRequest
	GraceSeconds int64 `json:"grace_seconds,omitempty" minimum:"0" maximum:"2592000" doc:"How long the old key goes on working. Default: not at all"`
}

// APIKey is a service account's credential.
type APIKey struct {
	ID         string     `json:"id"`
	AccountID  string     `json:"account_id"`
	Hint       string     `json:"hint" doc:"The key's last characters"`
	CreatedAt  time.Time  `json:"created_at"`
	ExpiresAt  time.Time  `json:"expires_at"`
	LastUsedAt *time.Time `json:"last_used_at,omitempty" doc:"To the minute"`
	Key        string     `json:"key,omitempty" doc:"Only on create and rotate"`
}

// CreateAccount creates a service account, with no key yet.
func (c *Client) CreateAccount(ctx context.Context, account AccountRequest) (*ServiceAccount, error) {
	return create[ServiceAccount](ctx, c, route("/accounts"), account)
}

// ListAccounts yields the tenant's service accounts.
func (c *Client) ListAccounts(ctx context.Context) iter.Seq2[ServiceAccount, error] {
	return list[ServiceAccount](ctx, c, route("/accounts"), nil)
}

// GetAccount returns a service account. Here and below, account is its ID or name.
func (c *Client) GetAccount(ctx context.Context, account string) (*ServiceAccount, error) {
	return get[ServiceAccount](ctx, c, route("/accounts/%s", account))
}

// ChangeAccount applies at once, to the account's task tokens too.
func (c *Client) ChangeAccount(ctx context.Context, account string, change AccountSettings) (*ServiceAccount, error) {
	return call[ServiceAccount](ctx, c, request{method: http.MethodPatch, path: route("/accounts/%s", account), body: change})
}

// DeleteAccount deletes a service account with its keys, and stops its task tokens.
func (c *Client) DeleteAccount(ctx context.Context, account string) error {
	return c.remove(ctx, route("/accounts/%s", account))
}

// CreateKey returns a new key, with its secret.
func (c *Client) CreateKey(ctx context.Context, account string, key KeyRequest) (*APIKey, error) {
	return create[APIKey](ctx, c, route("/accounts/%s/keys", account), key)
}

// ListKeys yields a service account's keys, without their secrets.
func (c *Client) ListKeys(ctx context.Context, account string) iter.Seq2[APIKey, error] {
	return list[APIKey](ctx, c, route("/accounts/%s/keys", account), nil)
}

// RotateKey returns a new key, and lets the old one expire. Task tokens that the
// old one minted keep working.
func (c *Client) RotateKey(ctx context.Context, keyID string, rotation Rotation) (*APIKey, error) {
	return create[APIKey](ctx, c, route("/keys/%s/rotate", keyID), rotation)
}

// RevokeKey stops a key, and every task token that it minted.
func (c *Client) RevokeKey(ctx context.Context, keyID string) error {
	return c.remove(ctx, route("/keys/%s", keyID))
}
