package sessions

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// meter counts a locked session's running time up to a moment, period by period.
// The mark moves in the same transaction, so no time is counted twice or missed.
func (s *Service) meter(tx *store.Tx, row *session, until time.Time) error {
	// After an outage, the time past the deadline was not the tenant's doing.
	until = tenants.Earliest(until, *cmp.Or(row.QuarantinedAt, &row.ExpiresAt))
	if row.MeteredUntil == nil || !until.After(*row.MeteredUntil) {
		return nil
	}
	for from := *row.MeteredUntil; from.Before(until); {
		to := tenants.Earliest(s.Tenants.PeriodOf(from).Add(s.Tenants.UsagePeriod), until)
		millis := to.UnixMilli() - from.UnixMilli()
		counts := tenants.Counts{MilliCPUMillis: row.Limits.MilliCPUs * millis, MiBMillis: row.Limits.MemoryMiB * millis}
		if err := s.Tenants.AddUsage(tx, row.Holder, from, counts); err != nil {
			return err
		}
		from = to
	}
	row.MeteredUntil = new(store.Time(until))
	return store.Write(tx, row, "metered_until")
}

func unmetered(until time.Time) store.Clause {
	return store.Where("ended_at IS NULL AND metered_until < ? AND (quarantined_at IS NULL OR metered_until < quarantined_at)", until)
}

func (s *Service) meterTenant(ctx context.Context, tenantID string, until time.Time) error {
	return s.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error {
		errLock := tenants.Lock(tx)
		rows, err := store.List[session](tx, unmetered(until), store.ForUpdate)
		for i := range rows {
			err = cmp.Or(err, s.meter(tx, &rows[i], until))
		}
		return cmp.Or(errLock, err)
	})
}

// countUsage completes the periods that are over, and puts them in the feed.
func (s *Service) countUsage(ctx context.Context) error {
	period := s.Tenants.PeriodOf(time.Now())
	behind, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]string, error) {
		return store.Aggregate[session, []string](tx, "DISTINCT tenant_id", unmetered(period))
	})
	for _, tenantID := range behind {
		err = errors.Join(err, s.meterTenant(ctx, tenantID, period))
	}
	return errors.Join(err, s.flushTraffic(ctx), s.Tenants.CloseUsage(ctx, period))
}

// Usage returns a page of totals, up to this moment.
func (s *Service) Usage(ctx context.Context, caller *tenants.Caller, query sdk.UsageQuery, paging store.Paging) (*sdk.Page[sdk.UsageTotal], error) {
	err := caller.Require(sdk.ActionUsageRead)
	if err == nil && paging.Cursor == "" {
		err = cmp.Or(s.meterTenant(ctx, caller.TenantID, store.Now()), s.flushTenantTraffic(ctx, caller.TenantID))
	}
	if err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*sdk.Page[sdk.UsageTotal], error) {
		return tenants.UsageTotals(tx, query, paging)
	})
}
