package scheduler

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// DefaultPool is made when a server first starts.
const DefaultPool = "default"

const maxPools = 1000

// OrdinaryTiers are those that can share a pool.
var OrdinaryTiers = []string{policy.TierAssurance, policy.TierDevelopment}

var (
	// A name has no underscore, so none can be taken for an ID.
	plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]{0,252}$`)
	labelText = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_./-]{0,62}$`)
)

type pool struct {
	Name        string            `gorm:"primaryKey"`
	Tiers       []string          `gorm:"serializer:json"`
	Labels      map[string]string `gorm:"serializer:json"`
	DedicatedTo string
}

func (p pool) show() sdk.Pool {
	return sdk.Pool{Name: p.Name, PoolSettings: sdk.PoolSettings{Tiers: p.Tiers, Labels: p.Labels, Tenant: p.DedicatedTo}}
}

func named(name string) store.Clause { return store.Where("name = ?", name) }

func checkName(field, name string, longest int) error {
	if !plainName.MatchString(name) || len(name) > longest {
		return problem.Invalid(field, "%.100q must be 1 to %d letters, digits, dots and hyphens", name, longest)
	}
	return nil
}

func findPool(tx *store.Tx, name string, clauses ...store.Clause) (found *pool, err error) {
	if plainName.MatchString(name) {
		found, err = store.Maybe[pool](tx, append(clauses, named(name))...)
	}
	if found == nil && err == nil {
		err = problem.NotFound("pool")
	}
	return found, err
}

// EnsureDefaultPool makes it for these tiers, unless it exists.
func (s *Scheduler) EnsureDefaultPool(ctx context.Context, tiers []string) error {
	return s.db.Update(ctx, store.Platform, func(tx *store.Tx) error {
		return store.Upsert(tx, &pool{Name: DefaultPool, Tiers: tiers}, store.Set{"name": DefaultPool})
	})
}

func checkPool(name string, settings sdk.PoolSettings) error {
	for _, tier := range settings.Tiers {
		if tier == policy.TierRedTeam && len(settings.Tiers) > 1 {
			return problem.Invalid("tiers", "a pool that serves red-team serves no other tier")
		} else if tier != policy.TierRedTeam && !slices.Contains(OrdinaryTiers, tier) {
			return problem.Invalid("tiers", "%.100q is not development, assurance or red-team", tier)
		}
	}
	for label, value := range settings.Labels {
		if !labelText.MatchString(label) || !labelText.MatchString(value) {
			return problem.Invalid("labels", "in %.100q, the name and the value must each be 1 to 63 letters, digits and _ . / -", label+"="+value)
		}
	}
	return checkName("name", name, 63)
}

// PutPool creates a pool or replaces its settings.
func (s *Scheduler) PutPool(ctx context.Context, caller *tenants.Caller, name string, settings sdk.PoolSettings) (*sdk.Pool, error) {
	if settings.Tiers = slices.Compact(slices.Sorted(slices.Values(settings.Tiers))); len(settings.Tiers) == 0 {
		settings.Tiers = OrdinaryTiers
	}
	if err := cmp.Or(caller.RequireOperator(), checkPool(name, settings)); err != nil {
		return nil, err
	}
	row := &pool{Name: name, Tiers: settings.Tiers, Labels: settings.Labels}
	if settings.Tenant != "" {
		tenant, err := s.tenants.GetTenant(ctx, caller, settings.Tenant)
		if sdk.HasCode(err, sdk.CodeNotFound) {
			return nil, problem.Invalid("tenant", "there is no tenant %.100q", settings.Tenant)
		} else if err != nil {
			return nil, err
		}
		row.DedicatedTo = tenant.ID
	}
	return new(row.show()), s.operate(ctx, caller, "pool set", name, func(tx *store.Tx) error {
		if err := store.RequireRoom[pool](tx, "pools", maxPools, store.Where("name <> ?", name)); err != nil {
			return err
		}
		return store.Upsert(tx, row, store.Set{"tiers": store.Expr("excluded.tiers"), "labels": store.Expr("excluded.labels"), "dedicated_to": row.DedicatedTo})
	})
}

// DeletePool deletes a pool that has no workers, with its join tokens.
func (s *Scheduler) DeletePool(ctx context.Context, caller *tenants.Caller, name string) error {
	return s.operate(ctx, caller, "pool deleted", name, func(tx *store.Tx) error {
		if _, err := findPool(tx, name, store.ForUpdate); err != nil {
			return err
		} else if name == DefaultPool {
			return problem.New(sdk.CodeConflict, "the default pool always exists; leave it with no workers")
		} else if members, err := store.Count[worker](tx, store.Where("pool = ?", name), inService); members > 0 || err != nil {
			return cmp.Or(err, error(problem.New(sdk.CodeConflict, "the pool has %d workers; revoke them first", members)))
		}
		_, err := store.Delete[pool](tx, named(name))
		return err
	})
}

func usableBy(tenantID string) store.Clause { return store.Where("dedicated_to IN ('', ?)", tenantID) }

// ListPools returns all pools to an operator, and to others those that can serve their tenant. They come in one page.
func (s *Scheduler) ListPools(ctx context.Context, caller *tenants.Caller, _ store.Paging) (*sdk.Page[sdk.Pool], error) {
	if err := caller.Require(sdk.ActionSessionsRead); err != nil && !caller.Operator {
		return nil, err
	}
	return store.View(ctx, s.db, store.Platform, func(tx *store.Tx) (*sdk.Page[sdk.Pool], error) {
		rows, err := store.List[pool](tx, store.If(!caller.Operator, usableBy(caller.TenantID)), store.OrderBy("name"))
		page := &sdk.Page[sdk.Pool]{Items: []sdk.Pool{}}
		for _, row := range rows {
			page.Items = append(page.Items, row.show())
		}
		return page, err
	})
}

// poolsFor returns the names of the pools that may serve a need of the transaction's tenant.
func poolsFor(tx *store.Tx, need Need) (names []string, _ error) {
	rows, err := store.List[pool](tx, usableBy(tx.TenantID()))
	if err != nil {
		return nil, err
	}
	rows = slices.DeleteFunc(rows, func(p pool) bool { return !slices.Contains(p.Tiers, need.Tier) })
	dedicated := slices.ContainsFunc(rows, func(p pool) bool { return p.DedicatedTo != "" })
	for _, p := range rows {
		matches := (p.DedicatedTo != "") == dedicated && cmp.Or(need.Pool, p.Name) == p.Name
		for label, value := range need.Labels {
			matches = matches && value != "" && p.Labels[label] == value
		}
		if matches {
			names = append(names, p.Name)
		}
	}
	switch {
	case names != nil:
		return names, nil
	case len(rows) == 0:
		return nil, problem.New(sdk.CodeForbidden, "no pool serves the %s tier; ask the operator for one", need.Tier)
	case need.Labels == nil:
		return nil, problem.Invalid("pool", "no pool named %.100q serves this tenant in the %s tier", need.Pool, need.Tier)
	default:
		return nil, problem.Invalid("pool_labels", "no pool that serves this tenant in the %s tier matches", need.Tier)
	}
}
