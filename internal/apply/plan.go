package apply

import (
	"context"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// The values of Item.Action.
const (
	Create = "create"
	Update = "update"
	// Replace is for what cannot be changed in place.
	Replace = "replace"
	Delete  = "delete"
)

// The values of Item.State.
const (
	Unchanged = "unchanged"
	// Planned is a change that has not been tried.
	Planned = "planned"
	Applied = "applied"
	// Pending waits for an approval.
	Pending = "pending"
	// Refused is a change that this credential may not make, or that a person has denied.
	Refused = "refused"
	Failed  = "failed"
	// Extra is only on the server, and pruning would delete it.
	Extra = "extra"
	// Unmanaged is only on the server, in a part that the directory does not have.
	Unmanaged = "unmanaged"
	// Unverified could not be read.
	Unverified = "unverified"
)

// Item is one thing in the directory or on the server, and what becomes of it.
type Item struct {
	Kind    string             `json:"kind"`
	Name    string             `json:"name,omitempty"`
	ID      string             `json:"id,omitempty"`
	Action  string             `json:"action,omitempty"`
	State   string             `json:"state"`
	Reason  string             `json:"reason,omitempty"`
	Changes []sdk.PolicyChange `json:"changes,omitempty"`
	// NeedsApproval is what the plan foresees. A gate of the tenant's can hold more.
	NeedsApproval bool   `json:"needs_approval,omitempty"`
	ApprovalID    string `json:"approval_id,omitempty"`
	ApprovalURL   string `json:"approval_url,omitempty"`
	// Secret is a new webhook's, which the server never shows again.
	Secret string `json:"secret,omitempty"`

	do step
}

type step func(ctx context.Context, client *sdk.Client, item *Item) error

// Options say how far a plan goes.
type Options struct {
	// Prune deletes what is only on the server.
	Prune bool
	// Skip holds parts to leave out.
	Skip []string
	// Getenv looks up a webhook's url_env.
	Getenv func(name string) string
}

// Plan holds its items in the order in which they are applied.
type Plan struct {
	Tenant string
	Items  []*Item
	ran    bool
}

type planner struct {
	dir    *Directory
	server *Server
	Options
	// part is the one being planned.
	part             string
	items, deletions []*Item
	faults           policy.Faults
}

// NewPlan compares a directory with a server. Its error is policy.Faults, for what
// refers to something that will not be there.
func NewPlan(dir *Directory, server *Server, options Options) (*Plan, error) {
	p := &planner{dir: dir, server: server, Options: options}
	for _, part := range []struct {
		name string
		plan func()
	}{{partPolicies, p.policies}, {partCeiling, p.ceiling}, {partAccounts, p.accounts}, {partQuotas, p.quotas}, {partWebhooks, p.webhooks}} {
		switch p.part = part.name; {
		case slices.Contains(options.Skip, part.name):
		case server.unreadable[part.name] == "":
			part.plan()
		case dir.has[part.name]:
			p.items = append(p.items, &Item{Kind: part.name, State: Unverified, Reason: server.unreadable[part.name]})
		}
	}
	if p.faults != nil {
		return nil, p.faults
	}
	// Deletions come last, and a quota's before its account's.
	slices.Reverse(p.deletions)
	return &Plan{Tenant: server.tenant(), Items: slices.Concat([]*Item{}, p.items, p.deletions)}, nil
}

// manages reports whether a part is being made to match the directory.
func (p *planner) manages(part string) bool { return p.dir.has[part] && !slices.Contains(p.Skip, part) }

// want adds something that the directory has. It is in step unless it has an Action.
func (p *planner) want(item *Item, takes string, do step) {
	if item.State = Unchanged; item.Action != "" {
		p.permit(item, takes, do)
	}
	p.items = append(p.items, item)
}

// extra adds something that only the server has.
func (p *planner) extra(item *Item, takes string, do step) {
	switch {
	case !p.dir.has[p.part]:
		item.State = Unmanaged
	case !p.Prune:
		item.State, item.Reason = Extra, "only on the server; --prune deletes it"
	default:
		item.Action = Delete
		p.permit(item, takes, do)
	}
	p.deletions = append(p.deletions, item)
}

func (p *planner) permit(item *Item, takes string, do step) {
	if why := p.server.lacks(takes); why != "" {
		item.State, item.Reason, item.NeedsApproval = Refused, "this "+why, false
	} else {
		item.State, item.do = Planned, do
	}
}
