package tenants

import (
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants/idp"
)

// Most sets of actions build on the one before.
var (
	// SessionActions are what the token of a single session holds.
	SessionActions = []string{
		sdk.ActionSessionsRead, sdk.ActionSessionsDelete, sdk.ActionCommandsRead, sdk.ActionCommandsRun,
		sdk.ActionFilesRead, sdk.ActionFilesWrite, sdk.ActionTasksRead, sdk.ActionEvidenceAppend, sdk.ActionPortsOpen,
	}
	// tokenActions are all that a task token can ever hold: work, and nothing that changes access.
	tokenActions = slices.Concat(SessionActions, []string{
		sdk.ActionSessionsCreate, sdk.ActionSessionsExtend, sdk.ActionSessionsRoot, sdk.ActionSessionsPause, sdk.ActionSnapshotsWrite,
	})
	// defaultScopes are a new service account's.
	defaultScopes = slices.Concat(tokenActions, []string{
		sdk.ActionTasksWrite, sdk.ActionUsageRead, sdk.ActionEvidenceRead, sdk.ActionPoliciesRead, sdk.ActionAssuranceRun, sdk.ActionVolumesWrite,
	})
	developerActions = slices.Concat(defaultScopes, []string{sdk.ActionPoliciesWrite, sdk.ActionTemplatesWrite})
	// accountActions leaves out what takes a person: approving, lifting a kill, widening access and erasing evidence.
	accountActions = slices.Concat(developerActions, []string{
		sdk.ActionCustomersWrite, sdk.ActionAccessRead, sdk.ActionEvidenceReview, sdk.ActionSecretsWrite, sdk.ActionKillsWrite, sdk.ActionApprovalsRelay,
	})
	// watcherActions are for whoever looks on, and can pull the switch.
	watcherActions = []string{sdk.ActionSessionsRead, sdk.ActionCommandsRead, sdk.ActionTasksRead, sdk.ActionEvidenceRead, sdk.ActionPoliciesRead, sdk.ActionKillsWrite}
)

var roleActions = map[string][]string{
	sdk.RoleOwner:     slices.Concat(accountActions, []string{sdk.ActionAccessWrite, sdk.ActionEvidenceManage, sdk.ActionApprovalsDecide, sdk.ActionKillsLift}),
	sdk.RoleDeveloper: developerActions,
	sdk.RoleApprover:  slices.Concat(watcherActions, []string{sdk.ActionApprovalsDecide}),
	sdk.RoleAuditor: {
		sdk.ActionSessionsRead, sdk.ActionCommandsRead, sdk.ActionTasksRead, sdk.ActionUsageRead, sdk.ActionAccessRead,
		sdk.ActionEvidenceRead, sdk.ActionEvidenceReview, sdk.ActionPoliciesRead,
	},
}

func actionsOf(roles []string) (actions []string) {
	for _, role := range roles {
		actions = union(actions, roleActions[role])
	}
	return actions
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func intersect(a, b []string) []string {
	return slices.DeleteFunc(union(a, nil), func(item string) bool { return !slices.Contains(b, item) })
}

// outside returns an item of a that is not in b.
func outside(a, b []string) (item string, found bool) {
	if i := slices.IndexFunc(a, func(item string) bool { return !slices.Contains(b, item) }); i >= 0 {
		return a[i], true
	}
	return "", false
}

func within(a, b []string) bool {
	_, found := outside(a, b)
	return !found
}

// Caller is who a request is from. It is shared between requests, and never changed.
type Caller struct {
	sdk.Me
	Binding *Binding

	// refusal says why the caller can do nothing in a tenant, if that is so.
	refusal error
	// token is set for a task token.
	token  *taskToken
	source source
	// claims is set if an issuer vouched for the caller.
	claims idp.Claims
	// homeTenantID is set if a tenant's issuer vouched, which binds the caller to that tenant.
	homeTenantID string
	// signInHash is set if the credential is a sign-in.
	signInHash string
	// glassID is set if it is a break-glass sign-in.
	glassID string
	// linkID is set if the request is a visitor's, through a link of the caller's.
	linkID string
	// quotas are those that count this caller's requests.
	quotas []Applied
	// proposes is set if what takes an owner is to be put before one, instead of refused.
	proposes bool
}

// Proposing returns the caller as one whose widenings, and changes to the ceiling or in another
// tier, wait for an owner's approval. An owner has nobody to ask.
func (c *Caller) Proposing() *Caller {
	proposer := *c
	proposer.proposes = !c.Can(sdk.ActionAccessWrite)
	return &proposer
}

// Scope is the caller's view of the database.
func (c *Caller) Scope() store.Scope { return store.Tenant(c.TenantID) }

// reach is where a person's identity counts. A tenant's issuer could claim to be
// anyone, so it counts in that tenant alone.
func (c *Caller) reach() store.Scope {
	if c.homeTenantID != "" {
		return store.Tenant(c.homeTenantID)
	}
	return store.Platform
}

// Require fails unless the caller holds the action in their tenant.
func (c *Caller) Require(action string) error {
	switch {
	case c.refusal != nil:
		return c.refusal
	case !slices.Contains(c.Actions, action):
		return lacks(action)
	default:
		return nil
	}
}

// Can reports whether the caller holds the action.
func (c *Caller) Can(action string) bool { return c.Require(action) == nil }

// Visible adds to clauses what limits a task token to the rows of its task, and of the sessions that it names.
func (c *Caller) Visible(clauses ...store.Clause) []store.Clause {
	return append(clauses, store.If(c.TaskID != "", inTask(c.TaskID)), store.If(len(c.SessionIDs()) > 0, store.Where("session_id IN ?", c.SessionIDs())))
}

// AccountActions returns all that a service account can be given, and what a new one is.
func AccountActions() (all, defaults []string) { return union(accountActions, nil), defaultScopes }

// TokenActions returns those that the caller can pass on to a task token.
func (c *Caller) TokenActions() []string { return intersect(tokenActions, c.Actions) }

// RequireTenant fails unless the caller can act in a tenant at all.
func (c *Caller) RequireTenant() error { return c.refusal }

func lacks(action string) error {
	if !slices.Contains(accountActions, action) {
		return forbidden("this needs %s, which only a signed-in owner has", action)
	}
	return forbidden("this needs %s, which the credential does not have", action)
}

func forbidden(format string, args ...any) error {
	return problem.New(sdk.CodeForbidden, format, args...)
}

// RequireOperator fails unless the caller runs the platform.
func (c *Caller) RequireOperator() error {
	if !c.Operator {
		return forbidden("this needs an operator")
	}
	return nil
}

// SessionIDs lists the only sessions that a task token can see. Empty means all
// of its task's.
func (c *Caller) SessionIDs() []string {
	if c.token == nil {
		return nil
	}
	return c.token.SessionIDs
}

// Attempt is this caller's try at a create. A token's keys are apart from its owner's.
func (c *Caller) Attempt(idempotencyKey string) store.Attempt {
	if c.token != nil {
		return store.Attempt{CallerID: c.token.ID, Key: idempotencyKey}
	}
	return store.Attempt{CallerID: c.ID, Key: idempotencyKey}
}
