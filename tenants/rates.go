package tenants

import (
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/transient"
)

// CountRequest spends one request of each of the caller's quotas, or fails and
// spends none. So one account's flood does not use up its tenant's.
func (s *Service) CountRequest(ctx context.Context, caller *Caller) error {
	var bounded []Applied
	var allowances []transient.Allowance
	for _, applied := range caller.quotas {
		if limit := applied.RequestsPerMinute; limit != nil {
			// The braces keep a tenant's keys in one slot of a Redis cluster.
			key := "{" + caller.TenantID + "}" + applied.Scope + ":" + applied.Subject
			bounded, allowances = append(bounded, applied), append(allowances, transient.Allowance{Key: key, Limit: *limit, Window: time.Minute})
		}
	}
	if bounded == nil {
		return nil
	} else if over := s.Limiter.Spend(ctx, allowances); over != nil {
		return Check(bounded[over.Index], "requests_per_minute", &allowances[over.Index].Limit, over.Used, 1, over.Left)
	}
	return nil
}
