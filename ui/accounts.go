package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const day = 24 * 60 * 60

func (v *visit) accounts() templ.Component {
	return v.accountsPage(got(v.Tenants.ListAccounts(v.ctx, v.caller, v.paging()))(v))
}

func (v *visit) account() templ.Component {
	return v.accountPage(got(v.Tenants.GetAccount(v.ctx, v.caller, v.id()))(v), got(v.Tenants.ListKeys(v.ctx, v.caller, v.id(), v.paging()))(v),
		got(v.Tenants.ListMembers(v.ctx, v.caller, everything))(v).Items)
}

func (v *visit) accountSettings() sdk.AccountSettings {
	return sdk.AccountSettings{OwnerID: v.field("owner"), Scopes: v.checked("scopes"), Tier: v.field("tier"), Policies: v.words("policies"), Secrets: v.words("secrets")}
}

func newAccountSettings() sdk.AccountSettings {
	_, scopes := tenants.AccountActions()
	return sdk.AccountSettings{Scopes: scopes, Policies: []string{tenants.DefaultPolicy}}
}

func (v *visit) createAccount() templ.Component {
	if request := (sdk.AccountRequest{Name: v.field("name"), AccountSettings: v.accountSettings()}); v.valid(request) {
		return v.then("accounts", got(v.Tenants.CreateAccount(v.ctx, v.caller, request, ""))(v).ID)
	}
	return nil
}

func (v *visit) changeAccount() templ.Component {
	if settings := v.accountSettings(); v.valid(settings) && v.unchanged(got(v.Tenants.GetAccount(v.ctx, v.caller, v.id()))(v).AccountSettings) {
		got(v.Tenants.ChangeAccount(v.ctx, v.caller, v.id(), settings))(v)
	}
	return v.then()
}

func (v *visit) deleteAccount() templ.Component {
	v.ok(v.Tenants.DeleteAccount(v.ctx, v.caller, v.id()))
	return v.then("accounts")
}

func (v *visit) createKey() templ.Component {
	if request := (sdk.KeyRequest{TTLSeconds: v.number("days") * day}); v.valid(request) {
		return v.newKey(got(v.Tenants.CreateKey(v.ctx, v.caller, v.id(), request, ""))(v))
	}
	return nil
}

func (v *visit) rotateKey() templ.Component {
	return v.newKey(got(v.Tenants.RotateKey(v.ctx, v.caller, v.id(), sdk.Rotation{GraceSeconds: day}, ""))(v))
}

func (v *visit) newKey(key *sdk.APIKey) templ.Component {
	if v.err != nil {
		return nil
	}
	return v.keyMade(key, got(v.Tenants.ListKeys(v.ctx, v.caller, key.AccountID, v.paging()))(v).Items)
}

func (v *visit) revokeKey() templ.Component {
	v.ok(v.Tenants.RevokeKey(v.ctx, v.caller, v.id()))
	return v.then()
}

// owners are the members as choices. The present owner is first, even one who has been removed.
func owners(present string, members []sdk.Member) []string {
	pairs := []string{"", either(present == "", "Nobody", "A removed member")}
	for _, member := range members {
		if member.ID == present && member.RemovedAt == nil {
			pairs[1] = line(member.Name)
		} else if member.RemovedAt == nil {
			pairs = append(pairs, member.ID, line(member.Name))
		}
	}
	return pairs
}
