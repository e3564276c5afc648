package warm

import (
	"cmp"
	"slices"
	"time"
)

// plan picks the shape to boot for, and the one that makes room if the pool is full. Tenants that
// want more than there is room for get equal shares, and so do the shapes within a tenant's.
func plan(shapes []*shape, most int, now time.Time) (grow, shrink *shape) {
	total, shares := 0, map[string]int{}
	for _, s := range shapes {
		total += s.size()
		shares[s.spec.TenantID] += s.size()
	}
	share := func(s *shape) int { return shares[s.spec.TenantID] }
	slices.SortFunc(shapes, func(a, b *shape) int { return cmp.Or(share(a)-share(b), a.size()-b.size(), b.last.Compare(a.last)) })
	// The neediest come first, so the last that has one ready can best spare it.
	var richest *shape
	largest := map[string]*shape{}
	for _, s := range shapes {
		if len(s.ready) > 0 {
			richest, largest[s.spec.TenantID] = s, s
		}
	}
	// With one each at most, the latest win.
	yields := func(giver, taker *shape, has func(*shape) int) bool {
		return giver != nil && (has(giver) > has(taker)+1 || (has(taker) == 0 && giver.last.Before(taker.last)))
	}
	for _, s := range shapes {
		switch own := largest[s.spec.TenantID]; {
		case s.size() >= s.wants(now):
		case total < most:
			return s, nil
		case yields(richest, s, share):
			return s, richest
		case yields(own, s, (*shape).size):
			return s, own
		}
	}
	return nil, nil
}

// leastMissed is the shape to forget: of the tenant that has the most, a one-off or else the oldest.
func leastMissed(shapes []*shape) *shape {
	counts := map[string]int{}
	for _, s := range shapes {
		counts[s.spec.TenantID]++
	}
	rank := map[bool]int{true: 1}
	return slices.MinFunc(shapes, func(a, b *shape) int {
		return cmp.Or(counts[b.spec.TenantID]-counts[a.spec.TenantID], rank[a.proven]-rank[b.proven], a.last.Compare(b.last))
	})
}
