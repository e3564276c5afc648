package tenants

import (
	"cmp"
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/transient"
)

// CountRequest spends one request of each of the caller's quotas, or fails and
// spends none. So one account's flood does not use up its tenant's.
func (s *Service) CountRequest(ctx context.Context, caller *Caller) error {
	if err := s.countCredential(ctx, caller.Spender()); err != nil {
		return err
	}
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

// CountApart counts a request that no quota may refuse, such as a kill, against the credential's allowance for that kind alone.
func (s *Service) CountApart(ctx context.Context, caller *Caller, kind string) error {
	return s.countCredential(ctx, kind+" "+caller.Spender())
}

func (s *Service) countCredential(ctx context.Context, key string) error {
	if s.RequestsPerMinute == 0 {
		return nil
	} else if over := s.requests.Spend(ctx, []transient.Allowance{{Key: key, Limit: s.RequestsPerMinute, Window: time.Minute}}); over != nil {
		return problem.RateLimited(over.Left, "this credential has made %d requests in a minute (limits.requests_per_minute)", over.Used)
	}
	return nil
}

// Spender names the credential for the server's own limits. A task's tokens are one, since they can mint more.
func (c *Caller) Spender() string {
	return c.TenantID + " " + c.ID + " " + cmp.Or(c.linkID, c.TaskID, c.signInHash, c.source.ID)
}

// Through returns the caller as the maker of a link, whose visitors spend its quotas but not its credential's allowance.
func (c *Caller) Through(linkID string) *Caller {
	maker := *c
	maker.linkID = linkID
	return &maker
}
