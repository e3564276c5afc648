package tenants

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const maxPolicies = 1000

// Scoped names say which policies and secrets may be written, and so have no spaces.
var plainName = policy.StoredName

func checkPlainName(name string) error {
	if !plainName.MatchString(name) {
		return problem.Invalid("name", "%.100q must be 1 to 63 letters, digits and _ . -", name)
	}
	return nil
}

func checkPolicyName(name string) error {
	if name == DefaultPolicy {
		return problem.Invalid("name", "the policy %s is built in, and allows no egress; choose another name", name)
	}
	return checkPlainName(name)
}

// Binding is what a service account may use. A person's is nil, and allows all.
type Binding sdk.AccountSettings

func listed(names []string, name string) bool {
	return slices.Contains(names, name) || slices.Contains(names, "*")
}

// RequirePolicy fails unless the binding covers a policy of that tier.
func (b *Binding) RequirePolicy(name, tier string) error {
	switch {
	case b == nil:
		return nil
	case !listed(b.Policies, name):
		return forbidden("the service account may not use the policy %q", name)
	case name != DefaultPolicy && !policy.TierWithin(tier, b.Tier):
		return forbidden("the service account is bound to the %s tier, and the policy's is %s", b.Tier, tier)
	default:
		return nil
	}
}

// RequireSecret fails unless the binding covers a secret.
func (b *Binding) RequireSecret(name string) error {
	if b != nil && !listed(b.Secrets, name) {
		return forbidden("the service account may not use the secret %q", name)
	}
	return nil
}

// BindingOf returns what a task's owner may use now. It fails with unauthenticated if they have been removed.
func BindingOf(tx *store.Tx, identityID string) (*Binding, error) {
	var owner Caller
	if err := identify(tx, identityID, &owner); err != nil {
		return nil, err
	}
	return owner.Binding, nil
}

func widens(before, after *policy.Policy) bool {
	return before == nil || policy.Diff(before, after).Widens
}

// mayGrant says whether the caller may put one revision after another. Whoever writes
// policies may narrow one. Widening takes an owner outside the development tier,
// and with a secret that nobody has bound the caller to.
func (c *Caller) mayGrant(name string, before, after *policy.Policy) error {
	if c.proposes { // publish puts all but the name before an owner
		if c.Binding == nil {
			return nil
		}
		return c.Binding.RequirePolicy(name, c.Binding.Tier)
	}
	needsOwner := !c.Can(sdk.ActionAccessWrite) && widens(before, after)
	for _, p := range []*policy.Policy{before, after} {
		if p == nil {
			continue
		}
		if err := c.Binding.RequirePolicy(name, p.Tier); err != nil {
			return err
		}
		if needsOwner && p.Tier != policy.TierDevelopment {
			return forbidden("this would widen access in the %s tier, which takes a signed-in owner", p.Tier)
		}
		for _, use := range p.Secrets {
			if needsOwner && (c.Binding == nil || c.Binding.RequireSecret(use.Name) != nil) {
				return forbidden("this would widen what is done with the secret %q, which takes a signed-in owner or an account bound to it", use.Name)
			}
		}
	}
	return nil
}

// mayRestore keeps deleting a policy from being a way round mayGrant.
func (c *Caller) mayRestore(tx *store.Tx, name string) error {
	last, err := store.Maybe[Revision](tx, named(name), withoutSource, store.OrderBy("number DESC"))
	if last == nil {
		return err
	}
	deleted, err := last.Compiled()
	if err != nil {
		return err
	}
	return c.mayGrant(name, nil, deleted)
}

func currentPolicy(tx *store.Tx, name string) (*policy.Policy, error) {
	current, err := CurrentRevision(tx, name, withoutSource)
	if current == nil {
		return nil, err
	}
	return current.Compiled()
}

// publish saves a revision, and has the sessions under it decided again. affected is "" for all.
func (s *Service) publish(tx *store.Tx, caller *Caller, name, affected string, parsed Parsed) (*sdk.Policy, error) {
	before, err := currentPolicy(tx, name)
	if err != nil {
		return nil, err
	}
	saved, changed, err := save(tx, name, parsed, caller.ID)
	if err != nil || !changed {
		return store.Show(saved, err)
	}
	wider := widens(before, parsed.Policy) && (before != nil || !parsed.limit)
	if wider && name != OperatorCeiling {
		err = s.passWidening(tx, caller, saved)
	} else if caller.proposes && (parsed.limit || caller.Binding.RequirePolicy(name, saved.Tier) != nil) {
		err = s.passNarrowing(tx, caller, saved)
	}
	if err != nil {
		return nil, err
	}
	deed := caller.Deed("policy.put", map[string]any{"digest": saved.Digest, "widens": wider, "document": json.RawMessage(saved.Canonical)})
	if deed.Policy = Label(name, saved.Number); wider {
		err = s.Evidence.Append(tx, deed)
	} else {
		s.Evidence.Note(tx, deed)
	}
	return store.Show(saved, cmp.Or(err, s.RulesChanged(tx, Affected{Policy: affected})))
}

// Affected selects the sessions whose rules have changed. All that is set must match.
type Affected struct{ Policy, TaskID, SessionID string }

// PutPolicy saves a revision. A document that cannot load changes nothing.
func (s *Service) PutPolicy(ctx context.Context, caller *Caller, name string, source []byte) (saved *sdk.Policy, err error) {
	if err := cmp.Or(caller.Require(sdk.ActionPoliciesWrite), checkPolicyName(name)); err != nil {
		return nil, err
	}
	parsed, err := Parse(name, append([]byte{}, source...))
	if err != nil {
		return nil, err
	}
	err = s.administer(ctx, caller, sdk.ActionPoliciesWrite, func(tx *store.Tx) error {
		before, err := currentPolicy(tx, name)
		if err == nil && before == nil {
			err = cmp.Or(store.RequireRoom[Revision](tx, "policies", maxPolicies, isPolicy), caller.mayRestore(tx, name))
		}
		if err = cmp.Or(err, caller.mayGrant(name, before, parsed.Policy)); err == nil && before != nil && widens(before, parsed.Policy) {
			err = s.MayPromote(tx, name, before, parsed.Policy)
		}
		if err == nil {
			saved, err = s.publish(tx, caller, name, name, parsed)
		}
		return err
	})
	return saved, err
}

var isPolicy = store.Where("is_current AND name NOT LIKE '%:%'")

// DeletePolicy leaves the sessions that use it with no egress.
func (s *Service) DeletePolicy(ctx context.Context, caller *Caller, name string) error {
	_, err := Administer(ctx, s, caller, sdk.ActionPoliciesWrite, Change{Type: "policy.delete", Name: name, Narrows: new(true)}, func(tx *store.Tx) (*Revision, error) {
		if err := checkPolicyName(name); err != nil {
			return nil, err
		}
		current, err := FindRevision(tx, name)
		if err != nil {
			return nil, err
		}
		return nil, cmp.Or(caller.Binding.RequirePolicy(name, current.Tier), retire(tx, name), s.RulesChanged(tx, Affected{Policy: name}))
	})
	return err
}

// PutCeiling sets the tenant's own limit on all of its sessions.
func (s *Service) PutCeiling(ctx context.Context, caller *Caller, source []byte) (saved *sdk.Policy, err error) {
	action := sdk.ActionAccessWrite
	if caller.proposes {
		action = sdk.ActionPoliciesWrite
	}
	parsed, err := ParseLimit("ceiling", source)
	if err := cmp.Or(caller.Require(action), err); err != nil {
		return nil, err
	}
	err = s.administer(ctx, caller, action, func(tx *store.Tx) (err error) {
		saved, err = s.publish(tx, caller, TenantCeiling, "", parsed)
		return err
	})
	return saved, err
}

// PutOperatorCeiling sets a limit that the tenant cannot lift.
func (s *Service) PutOperatorCeiling(ctx context.Context, caller *Caller, tenantID string, source []byte) (*sdk.Policy, error) {
	parsed, err := ParseLimit("ceiling", source)
	if err := cmp.Or(caller.RequireOperator(), err); err != nil {
		return nil, err
	}
	return store.Commit(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) (*sdk.Policy, error) {
		if err := Lock(tx); err != nil {
			return nil, err
		}
		return s.publish(tx, caller, OperatorCeiling, "", parsed)
	})
}
