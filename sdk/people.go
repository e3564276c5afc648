package sdk

import (
	"context"
	"iter"
	"net/http"
	"time"
)

// The roles in a tenant, and the one that runs the platform.
const (
	RoleOwner     = "owner"
	RoleDeveloper = "developer"
	RoleApprover  = "approver"
	RoleAuditor   = "auditor"
	RoleOperator  = "operator"
)

// The actions that roles, service accounts and task tokens hold.
const (
	ActionSessionsRead    = "sessions:read"
	ActionSessionsCreate  = "sessions:create"
	ActionSessionsRoot    = "sessions:root"
	ActionSessionsExtend  = "sessions:extend"
	ActionSessionsDelete  = "sessions:delete"
	ActionSessionsPause   = "sessions:pause"
	ActionSnapshotsWrite  = "snapshots:write"
	ActionTemplatesWrite  = "templates:write"
	ActionVolumesWrite    = "volumes:write"
	ActionPortsOpen       = "ports:open"
	ActionCommandsRead    = "commands:read"
	ActionCommandsRun     = "commands:run"
	ActionFilesRead       = "files:read"
	ActionFilesWrite      = "files:write"
	ActionTasksRead       = "tasks:read"
	ActionTasksWrite      = "tasks:write"
	ActionUsageRead       = "usage:read"
	ActionEvidenceRead    = "evidence:read"
	ActionEvidenceAppend  = "evidence:append"
	ActionEvidenceReview  = "evidence:review"
	ActionEvidenceManage  = "evidence:manage"
	ActionPoliciesRead    = "policies:read"
	ActionPoliciesWrite   = "policies:write"
	ActionSecretsWrite    = "secrets:write"
	ActionApprovalsDecide = "approvals:decide"
	ActionApprovalsRelay  = "approvals:relay"
	ActionKillsWrite      = "kills:write"
	ActionKillsLift       = "kills:lift"
	ActionAssuranceRun    = "assurance:run"
	ActionCustomersWrite  = "customers:write"
	ActionAccessRead      = "access:read"
	ActionAccessWrite     = "access:write"
)

// The values of Me.Kind.
const (
	KindPerson         = "person"
	KindServiceAccount = "service_account"
	KindTaskToken      = "task_token"
	// KindMachine is an OIDC client that no rule ties to a service account.
	KindMachine = "machine"
	// KindBreakGlass was minted on the server's host.
	KindBreakGlass = "break_glass"
	// KindRun is an assurance run, which appears only in its own records.
	KindRun = "assurance_run"
)

// Me is who the server takes a caller to be.
type Me struct {
	Kind     string   `json:"kind" doc:"person, service_account, task_token, machine or break_glass"`
	ID       string   `json:"id" doc:"The person or service account. For a task token, the task's owner."`
	Name     string   `json:"name"`
	Issuer   string   `json:"issuer,omitempty"`
	Subject  string   `json:"subject,omitempty"`
	Operator bool     `json:"operator"`
	TenantID string   `json:"tenant_id,omitempty" doc:"The tenant that this request acts in"`
	Roles    []string `json:"roles,omitempty"`
	Groups   []string `json:"groups,omitempty" doc:"Of approvers"`
	Actions  []string `json:"actions,omitempty"`
	TaskID   string   `json:"task_id,omitempty"`
	Customer string   `json:"customer,omitempty"`
	// Tenants are those that the credential can act in.
	Tenants   []TenantName `json:"tenants,omitempty"`
	ExpiresAt time.Time    `json:"expires_at" doc:"Of the credential"`
}

// TenantName names a tenant.
type TenantName struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// Member is a person in a tenant. A person is an issuer and a subject.
type Member struct {
	ID          string     `json:"id"`
	TenantID    string     `json:"tenant_id"`
	Issuer      string     `json:"issuer"`
	Subject     string     `json:"subject"`
	Name        string     `json:"name" doc:"For display only"`
	Roles       []string   `json:"roles" doc:"Granted here"`
	MappedRoles []string   `json:"mapped_roles" doc:"Granted by an issuer's rules, at the last request"`
	Groups      []string   `json:"groups,omitempty" doc:"Of approvers, as set here"`
	CreatedAt   time.Time  `json:"created_at"`
	RemovedAt   *time.Time `json:"removed_at,omitempty" doc:"A removed person stays out, whatever the rules say, until invited again"`
}

// MemberChange replaces the roles that were granted here.
type MemberChange struct {
	Roles []string `json:"roles" enum:"owner,developer,approver,auditor" uniqueItems:"true"`
}

// GroupChange replaces the groups of approvers that a member was put in here.
type GroupChange struct {
	Groups []string `json:"groups" maxItems:"32" uniqueItems:"true"`
}

// InvitationRequest describes an invitation to create.
type InvitationRequest struct {
	Roles      []string `json:"roles" enum:"owner,developer,approver,auditor" minItems:"1" uniqueItems:"true" nullable:"false"`
	Note       string   `json:"note,omitempty" maxLength:"256" doc:"Whom it is meant for. It is not checked."`
	TTLSeconds int64    `json:"ttl_seconds,omitempty" minimum:"1" maximum:"2592000" doc:"Default: 7 days"`
}

// Invitation makes the first person who accepts it a member.
type Invitation struct {
	ID        string    `json:"id"`
	Roles     []string  `json:"roles"`
	Note      string    `json:"note"`
	CreatedBy string    `json:"created_by"`
	ExpiresAt time.Time `json:"expires_at"`
	Code      string    `json:"code,omitempty" doc:"Only on create"`
}

// Acceptance holds an invitation's code.
type Acceptance struct {
	Code string `json:"code" maxLength:"256"`
}

// GetMe says who the client's credential is, and what it may do.
func (c *Client) GetMe(ctx context.Context) (*Me, error) { return get[Me](ctx, c, route("/me")) }

// SignOut ends the sign-in that is the client's credential.
func (c *Client) SignOut(ctx context.Context) error { return c.remove(ctx, route("/me/sign-in")) }

// ListMembers yields the tenant's people, removed ones too.
func (c *Client) ListMembers(ctx context.Context) iter.Seq2[Member, error] {
	return list[Member](ctx, c, route("/members"), nil)
}

// SetRoles replaces the roles that a member was granted here.
func (c *Client) SetRoles(ctx context.Context, memberID string, roles []string) (*Member, error) {
	return call[Member](ctx, c, request{method: http.MethodPatch, path: route("/members/%s", memberID), body: MemberChange{roles}})
}

// SetGroups replaces the groups of approvers that a member was put in here.
func (c *Client) SetGroups(ctx context.Context, memberID string, groups []string) (*Member, error) {
	return call[Member](ctx, c, request{method: http.MethodPut, path: route("/members/%s/groups", memberID), body: GroupChange{groups}})
}

// RemoveMember shuts a person out at once, with the tokens and service accounts that they own.
func (c *Client) RemoveMember(ctx context.Context, memberID string) error {
	return c.remove(ctx, route("/members/%s", memberID))
}

// Invite returns an invitation with its code.
func (c *Client) Invite(ctx context.Context, invitation InvitationRequest) (*Invitation, error) {
	return create[Invitation](ctx, c, route("/invitations"), invitation)
}

// ListInvitations yields the invitations that are open.
func (c *Client) ListInvitations(ctx context.Context) iter.Seq2[Invitation, error] {
	return list[Invitation](ctx, c, route("/invitations"), nil)
}

// RevokeInvitation withdraws an invitation.
func (c *Client) RevokeInvitation(ctx context.Context, id string) error {
	return c.remove(ctx, route("/invitations/%s", id))
}

// AcceptInvitation makes the signed-in person a member.
func (c *Client) AcceptInvitation(ctx context.Context, code string) (*Member, error) {
	return call[Member](ctx, c, request{method: http.MethodPost, path: route("/me/memberships"), body: Acceptance{code}})
}
