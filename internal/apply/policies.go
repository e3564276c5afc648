package apply

import (
	"context"
	"maps"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func named(policies []sdk.Policy, name string) *sdk.Policy {
	if i := slices.IndexFunc(policies, func(p sdk.Policy) bool { return p.Name == name }); i >= 0 {
		return &policies[i]
	}
	return nil
}

// compare words the move from a stored document to a wanted one. It reports whether that may widen.
func (item *Item) compare(stored string, parse func(string, []byte) (*policy.Policy, error), wanted document) bool {
	before, err := parse("", []byte(stored))
	if err != nil {
		item.Changes = []sdk.PolicyChange{{Widens: true, Message: "this version of bulkhead cannot read the stored revision"}}
		return true
	}
	changes := policy.Diff(before, wanted.Policy)
	for _, found := range changes.Items {
		item.Changes = append(item.Changes, sdk.PolicyChange(found))
	}
	return changes.Widens
}

func enforced(saved *sdk.Policy, err error) error {
	if err != nil {
		return err
	}
	return saved.Rollout.Err()
}

func (p *planner) policies() {
	for _, name := range slices.Sorted(maps.Keys(p.dir.policies)) {
		item, wanted, widens := &Item{Kind: "policy", Name: name}, p.dir.policies[name], false
		if stored := named(p.server.policies, name); stored == nil {
			item.Action, widens = Create, true
			item.compare(string(policy.Default.Canonical()), policy.Parse, wanted)
		} else if stored.Digest != wanted.Digest() {
			item.Action, widens = Update, item.compare(stored.Document, policy.Parse, wanted)
		}
		item.NeedsApproval = item.Action != "" && !p.server.isOwner() && (widens || p.server.isOtherTier(wanted.Tier))
		// Always a proposal: it is for the server to say what widens.
		p.want(item, sdk.ActionPoliciesWrite, func(ctx context.Context, client *sdk.Client, _ *Item) error {
			return enforced(client.ProposePolicy(ctx, name, wanted.source))
		})
	}
	for _, stored := range p.server.policies {
		if _, wanted := p.dir.policies[stored.Name]; wanted {
			continue
		}
		p.extra(&Item{Kind: "policy", Name: stored.Name}, sdk.ActionPoliciesWrite, func(ctx context.Context, client *sdk.Client, _ *Item) error {
			rollout, err := client.DeletePolicy(ctx, stored.Name)
			return enforced(&sdk.Policy{Rollout: rollout}, err)
		})
	}
}

// noCeiling is what a tenant has before it sets one, and after it lifts it.
var noCeiling = func() *sdk.Policy {
	empty, _ := policy.ParseLimit("", []byte("{}"))
	return &sdk.Policy{Document: "{}", Digest: empty.Digest()}
}()

func (p *planner) ceiling() {
	item, wanted, widens := &Item{Kind: "ceiling"}, p.dir.ceiling, false
	stored, action := named(p.server.ceilings, tenants.TenantCeiling), Update
	if stored == nil {
		stored, action = noCeiling, Create
	}
	if !p.dir.has[partCeiling] {
		if stored.Digest != noCeiling.Digest {
			p.extra(item, "", nil)
		}
		return
	}
	if stored.Digest != wanted.Digest() {
		item.Action, item.NeedsApproval, widens = action, !p.server.isOwner(), item.compare(stored.Document, policy.ParseLimit, wanted)
	}
	p.want(item, sdk.ActionPoliciesWrite, func(ctx context.Context, client *sdk.Client, _ *Item) error {
		return enforced(client.ProposeCeiling(ctx, wanted.source))
	})
	// A tighter ceiling goes ahead of the policies that it is to limit. One that waits for people stays
	// behind them, since saving it would void the approvals that they got under its gates.
	if item.Action != "" && !widens && !item.NeedsApproval {
		p.items = slices.Insert(p.items[:len(p.items)-1], 0, item)
	}
}
