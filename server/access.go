package server

import (
	"context"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (s *Server) peopleRoutes() {
	restRoute(s, route{pattern: "GET /v1/me", id: "get-me", summary: "Say who the credential is, and what it may do"},
		func(_ context.Context, caller *tenants.Caller, _ *struct{}) (*sdk.Me, error) { return &caller.Me, nil })
	emptyRoute(s, route{pattern: "DELETE /v1/me/sign-in", id: "sign-out", summary: "End the sign-in that makes the call"},
		func(ctx context.Context, caller *tenants.Caller, _ *struct{}) error {
			return s.Tenants.SignOut(ctx, caller)
		})
	restRoute(s, route{pattern: "POST /v1/me/memberships", id: "accept-invitation", summary: "Accept an invitation"},
		func(ctx context.Context, caller *tenants.Caller, in *struct{ Body sdk.Acceptance }) (*sdk.Member, error) {
			return s.Tenants.Accept(ctx, caller, in.Body.Code)
		})

	listRoute(s, route{pattern: "GET /v1/members", id: "list-members", summary: "List the tenant's people"}, s.Tenants.ListMembers)
	changeRoute(s, route{pattern: "PATCH /v1/members/{id}", id: "set-roles", summary: "Set a member's roles"},
		func(ctx context.Context, caller *tenants.Caller, id string, change sdk.MemberChange) (*sdk.Member, error) {
			return s.Tenants.SetRoles(ctx, caller, id, change.Roles)
		})
	changeRoute(s, route{pattern: "PUT /v1/members/{id}/groups", id: "set-groups", summary: "Set a member's groups of approvers"}, s.Tenants.SetGroups)
	deleteRoute(s, route{
		pattern: "DELETE /v1/members/{id}", id: "remove-member",
		summary: "Remove a member", description: "Revokes their task tokens, and the keys of the service accounts that they own.",
	}, s.Tenants.RemoveMember)

	createRoute(s, route{pattern: "POST /v1/invitations", id: "invite", summary: "Invite a person"}, s.Tenants.Invite)
	listRoute(s, route{pattern: "GET /v1/invitations", id: "list-invitations", summary: "List open invitations"}, s.Tenants.ListInvitations)
	deleteRoute(s, route{pattern: "DELETE /v1/invitations/{id}", id: "revoke-invitation", summary: "Withdraw an invitation"}, s.Tenants.RevokeInvitation)
}

func (s *Server) accountRoutes() {
	createRoute(s, route{pattern: "POST /v1/accounts", id: "create-account", summary: "Create a service account"}, s.Tenants.CreateAccount)
	listRoute(s, route{pattern: "GET /v1/accounts", id: "list-accounts", summary: "List service accounts"}, s.Tenants.ListAccounts)
	getRoute(s, route{pattern: "GET /v1/accounts/{id}", id: "get-account", summary: "Get a service account by ID or name"}, s.Tenants.GetAccount)
	changeRoute(s, route{pattern: "PATCH /v1/accounts/{id}", id: "change-account", summary: "Change a service account"}, s.Tenants.ChangeAccount)
	deleteRoute(s, route{pattern: "DELETE /v1/accounts/{id}", id: "delete-account", summary: "Delete a service account"}, s.Tenants.DeleteAccount)

	createUnderRoute(s, route{pattern: "POST /v1/accounts/{id}/keys", id: "create-key", summary: "Create an API key"}, s.Tenants.CreateKey)
	listUnderRoute(s, route{pattern: "GET /v1/accounts/{id}/keys", id: "list-keys", summary: "List a service account's keys"}, s.Tenants.ListKeys)
	createUnderRoute(s, route{pattern: "POST /v1/keys/{id}/rotate", id: "rotate-key", summary: "Replace a key, after a grace"}, s.Tenants.RotateKey)
	deleteRoute(s, route{pattern: "DELETE /v1/keys/{id}", id: "revoke-key", summary: "Revoke a key and the task tokens that it minted"}, s.Tenants.RevokeKey)
}

func (s *Server) issuerRoutes() {
	changeRoute(s, route{pattern: "PUT /v1/issuers/{id}", id: "put-issuer", summary: "Add or replace an OIDC issuer, by name"}, s.Tenants.PutIssuer)
	listRoute(s, route{pattern: "GET /v1/issuers", id: "list-issuers", summary: "List the tenant's issuers"}, s.Tenants.ListIssuers)
	deleteRoute(s, route{pattern: "DELETE /v1/issuers/{id}", id: "delete-issuer", summary: "Delete an issuer"}, s.Tenants.DeleteIssuer)
}

// tenantRoutes are the operator's.
func (s *Server) tenantRoutes() {
	createRoute(s, route{pattern: "POST /v1/tenants", id: "create-tenant", summary: "Create a tenant"}, s.Tenants.CreateTenant)
	listRoute(s, route{pattern: "GET /v1/tenants", id: "list-tenants", summary: "List tenants"}, s.Tenants.ListTenants)
	getRoute(s, route{pattern: "GET /v1/tenants/{id}", id: "get-tenant", summary: "Get a tenant by ID or name"}, s.Tenants.GetTenant)
	changeRoute(s, route{pattern: "PATCH /v1/tenants/{id}", id: "change-tenant", summary: "Suspend or resume a tenant, or set its quota"}, s.Sessions.ChangeTenant)
	deleteRoute(s, route{pattern: "DELETE /v1/tenants/{id}", id: "delete-tenant", summary: "Delete a tenant with all its data"}, s.Sessions.DeleteTenant)
	listUnderRoute(s, route{
		pattern: "GET /v1/tenants/{id}/usage/feed", id: "tenant-usage-feed", summary: "Read a tenant's usage feed, without its customers",
	}, s.Tenants.TenantUsageFeed)
}
