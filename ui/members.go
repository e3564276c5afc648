package ui

import (
	"slices"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var roles = []string{sdk.RoleOwner, sdk.RoleDeveloper, sdk.RoleApprover, sdk.RoleAuditor}

func (v *visit) members() templ.Component {
	return v.membersPage(got(v.Tenants.ListMembers(v.ctx, v.caller, v.paging()))(v), v.invitations())
}

func (v *visit) invitations() []sdk.Invitation {
	return got(v.Tenants.ListInvitations(v.ctx, v.caller, everything))(v).Items
}

// changeMember sets roles last, as a person may be giving up the right to do this.
func (v *visit) changeMember() templ.Component {
	change, groups := sdk.MemberChange{Roles: v.checked("roles")}, sdk.GroupChange{Groups: linesOf(v.field("groups"))}
	m := find(v, v.Tenants.ListMembers, func(m sdk.Member) bool { return m.ID == v.id() })
	if v.valid(change) && v.valid(groups) && v.unchanged([][]string{m.Roles, m.Groups}) && !slices.Equal(groups.Groups, m.Groups) {
		got(v.Tenants.SetGroups(v.ctx, v.caller, v.id(), groups))(v)
	}
	if v.err == nil {
		got(v.Tenants.SetRoles(v.ctx, v.caller, v.id(), change.Roles))(v)
	}
	return v.then("members")
}

func (v *visit) removeMember() templ.Component {
	v.ok(v.Tenants.RemoveMember(v.ctx, v.caller, v.id()))
	return v.then("members")
}

func (v *visit) invite() templ.Component {
	if request := (sdk.InvitationRequest{Roles: v.checked("roles"), Note: v.field("note"), TTLSeconds: v.number("ttl_seconds")}); v.valid(request) {
		return v.invited(got(v.Tenants.Invite(v.ctx, v.caller, request, ""))(v), v.invitations())
	}
	return nil
}

func (v *visit) revokeInvitation() templ.Component {
	v.ok(v.Tenants.RevokeInvitation(v.ctx, v.caller, v.id()))
	return v.then()
}

func (v *visit) join() templ.Component {
	if request := (sdk.Acceptance{Code: v.field("code")}); v.valid(request) {
		if member := got(v.Tenants.Accept(v.ctx, v.caller, request.Code))(v); v.err == nil {
			v.goTo(root + "/" + member.TenantID)
		}
	}
	return nil
}
