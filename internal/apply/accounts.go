package apply

import (
	"context"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

type account struct {
	place
	sdk.AccountRequest
}

func readAccounts(f file, root *yaml.Node) (accounts []account) {
	scopes, _ := tenants.AccountActions()
	for _, entry := range f.Entries(root, "the accounts") {
		f.check(entry.Line, tenants.CheckAccountName(entry.Key))
		fields := f.Fields(entry.Value, "an account", "owner_id", "tier", "scopes", "policies", "secrets")
		given := sdk.AccountSettings{
			OwnerID:  f.Text(fields["owner_id"], "owner_id"),
			Tier:     f.Choice(fields["tier"], "tier", policy.TierDevelopment, policy.TierAssurance, policy.TierRedTeam),
			Scopes:   f.Set(fields["scopes"], "scopes", func(n *yaml.Node) string { return f.Choice(n, "scopes", scopes...) }),
			Policies: f.names(fields["policies"], "policies"),
			Secrets:  f.names(fields["secrets"], "secrets"),
		}
		accounts = append(accounts, account{place{f.path, entry.Line}, sdk.AccountRequest{Name: entry.Key, AccountSettings: tenants.WithDefaults(given)}})
	}
	return accounts
}

func (f file) names(list *yaml.Node, key string) []string {
	return f.Set(list, key, func(n *yaml.Node) string {
		name := f.Text(n, key)
		if name != "" && name != "*" && !policy.StoredName.MatchString(name) {
			f.Fault(n.Line, `%s: %.60q is neither a name nor "*"; write several as [a, b]`, key, name)
		}
		return name
	})
}

func (d *Directory) hasAccount(name string) bool {
	return slices.ContainsFunc(d.accounts, func(a account) bool { return a.Name == name })
}

func (s *Server) account(name string) *sdk.ServiceAccount {
	if i := slices.IndexFunc(s.accounts, func(a sdk.ServiceAccount) bool { return a.Name == name }); i >= 0 {
		return &s.accounts[i]
	}
	return nil
}

func (p *planner) accounts() {
	for _, wanted := range p.dir.accounts {
		isOwner := func(m sdk.Member) bool { return m.ID == wanted.OwnerID && m.RemovedAt == nil }
		if wanted.OwnerID != "" && !slices.ContainsFunc(p.server.members, isOwner) {
			p.faults = append(p.faults, wanted.fault("owner_id: %.60q is not a member; `bulkhead member ls` shows their IDs", wanted.OwnerID))
		}
		item, stored := &Item{Kind: "account", Name: wanted.Name}, p.server.account(wanted.Name)
		if stored == nil {
			item.Action, item.Changes = Create, accountChanges(sdk.AccountSettings{}, wanted.AccountSettings)
		} else if item.ID, item.Changes = stored.ID, accountChanges(stored.AccountSettings, wanted.AccountSettings); item.Changes != nil {
			item.Action = Update
		}
		p.want(item, sdk.ActionAccessWrite, func(ctx context.Context, client *sdk.Client, item *Item) error {
			if stored != nil {
				_, err := client.ChangeAccount(ctx, stored.ID, wanted.AccountSettings)
				return err
			}
			created, err := client.CreateAccount(ctx, wanted.AccountRequest)
			if err == nil {
				item.ID = created.ID
			}
			return err
		})
	}
	for _, stored := range p.server.accounts {
		if !p.dir.hasAccount(stored.Name) {
			p.extra(&Item{Kind: "account", Name: stored.Name, ID: stored.ID}, sdk.ActionAccessWrite,
				func(ctx context.Context, client *sdk.Client, _ *Item) error {
					return client.DeleteAccount(ctx, stored.ID)
				})
		}
	}
}

func accountChanges(was, is sdk.AccountSettings) []sdk.PolicyChange {
	changes := valueChange("tier", was.Tier, is.Tier)
	if is.OwnerID != "" {
		changes = append(changes, valueChange("owner_id", was.OwnerID, is.OwnerID)...)
	}
	return slices.Concat(changes,
		listChange("scopes", was.Scopes, is.Scopes), listChange("policies", was.Policies, is.Policies), listChange("secrets", was.Secrets, is.Secrets))
}
