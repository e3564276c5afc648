package sessions

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// whenOneEnds is the advice for a quota that frees up when any session ends,
// which nobody can foretell.
const whenOneEnds = 5 * time.Second

// fitQuotas checks a new session against every quota over its task. If its
// timeout is only the default, that is cut to fit.
func fitQuotas(tx *store.Tx, own *task, row *session, defaulted bool) error {
	quotas, err := tenants.QuotasFor(tx, own.holder(), own.Budget)
	if err != nil {
		return err
	}
	for _, quota := range quotas {
		if defaulted && quota.MaxSessionSeconds != nil {
			row.TimeoutSeconds = min(row.TimeoutSeconds, max(*quota.MaxSessionSeconds-row.RanMillis/1000, 1))
		}
	}
	for _, quota := range quotas {
		var held sdk.QuotaUse
		if quota.MaxSessions != nil || quota.MaxCPUs != nil || quota.MaxMemoryMiB != nil || quota.MaxDiskMiB != nil {
			held, err = scheduler.Reserved(tx, quota)
		}
		if err := cmp.Or(err,
			tenants.Check(quota, "max_session_seconds", quota.MaxSessionSeconds, row.RanMillis/1000, row.TimeoutSeconds, 0),
			tenants.Check(quota, "max_sessions", quota.MaxSessions, held.Sessions, 1, whenOneEnds),
			tenants.Check(quota, "max_cpus", quota.MaxCPUs, held.CPUs, float64(row.Limits.MilliCPUs)/1000, whenOneEnds),
			tenants.Check(quota, "max_memory_mib", quota.MaxMemoryMiB, held.MemoryMiB, row.Limits.MemoryMiB, whenOneEnds),
			tenants.Check(quota, "max_disk_mib", quota.MaxDiskMiB, held.DiskMiB, row.Limits.DiskMiB, whenOneEnds),
			fitCreateRate(tx, quota),
		); err != nil {
			return err
		}
	}
	return nil
}

func fitCreateRate(tx *store.Tx, quota tenants.Applied) error {
	if quota.CreatesPerMinute == nil {
		return nil
	}
	recent, err := store.Aggregate[session, []time.Time](tx, "admitted_at",
		quota.Covers(), store.Where("admitted_at > ?", store.Now().Add(-time.Minute)), store.OrderBy("admitted_at DESC"))
	var wait time.Duration
	if limit := int(*quota.CreatesPerMinute); limit > 0 && len(recent) >= limit {
		wait = max(time.Until(recent[limit-1].Add(time.Minute)), time.Second)
	}
	return cmp.Or(err, tenants.Check(quota, "creates_per_minute", quota.CreatesPerMinute, int64(len(recent)), 1, wait))
}

// fitLength checks a later deadline.
func fitLength(tx *store.Tx, own *task, row *session, deadline time.Time) error {
	quotas, err := tenants.QuotasFor(tx, own.holder(), own.Budget)
	granted, wanted := sdk.Seconds(row.ranBy(row.ExpiresAt)), sdk.Seconds(row.ranBy(deadline))
	for _, quota := range quotas {
		err = cmp.Or(err, tenants.Check(quota, "max_session_seconds", quota.MaxSessionSeconds, granted, wanted-granted, 0))
	}
	return err
}

func storedUnder(tx *store.Tx, quota tenants.Applied) (int64, error) {
	results, errResults := store.Aggregate[process, int64](tx, "COALESCE(SUM(stored_bytes), 0)", quota.Covers())
	artifacts, err := store.Aggregate[artifact, int64](tx, "COALESCE(SUM(size), 0)", quota.Covers())
	return results + artifacts, cmp.Or(errResults, err)
}

// storageQuotas returns the quotas that bound what a session stores.
func storageQuotas(tx *store.Tx, row *session) ([]tenants.Applied, error) {
	own, err := store.Get[task](tx, store.ByID(row.TaskID))
	if err != nil {
		return nil, err
	}
	quotas, err := tenants.QuotasFor(tx, row.Holder, own.Budget)
	return slices.DeleteFunc(quotas, func(quota tenants.Applied) bool { return quota.MaxStoredBytes == nil }), err
}

// roomForArtifacts is how many more bytes would fit at this moment. With no quota,
// a session's artifacts may still come to no more than its disk.
func roomForArtifacts(tx *store.Tx, row *session) (int64, error) {
	taken, errTaken := store.Aggregate[artifact, int64](tx, "COALESCE(SUM(size), 0)", inSession(row.ID))
	room := max(row.Limits.DiskMiB<<20-taken, 0)
	quotas, err := storageQuotas(tx, row)
	err = cmp.Or(errTaken, err)
	for _, quota := range quotas {
		stored, failed := storedUnder(tx, quota)
		room, err = min(room, max(*quota.MaxStoredBytes-stored, 0)), cmp.Or(err, failed)
	}
	return room, err
}

// fitStored checks more bytes that a session is to keep. Where a quota bounds
// those, it takes the tenant's lock.
func (s *Service) fitStored(tx *store.Tx, row *session, bytes int64) error {
	if bytes == 0 {
		return nil
	}
	quotas, err := storageQuotas(tx, row)
	for _, quota := range quotas {
		errLock := tenants.Lock(tx)
		stored, errSum := storedUnder(tx, quota)
		if err = cmp.Or(err, errLock, errSum); err != nil || stored+bytes <= *quota.MaxStoredBytes {
			continue
		}
		// Room comes when the oldest result expires.
		oldest, err := store.Maybe[process](tx, quota.Covers(), withoutOutput, store.Where("finished_at IS NOT NULL"), store.OrderBy("finished_at"))
		wait := s.ResultRetention
		if oldest != nil {
			wait = max(time.Until(oldest.FinishedAt.Add(wait)), time.Second)
		}
		return cmp.Or(err, tenants.Check(quota, "max_stored_bytes", quota.MaxStoredBytes, stored, bytes, wait))
	}
	return err
}

// ListQuotas returns a page of quotas with what is in use under each.
func (s *Service) ListQuotas(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.QuotaStatus], error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionUsageRead, func(tx *store.Tx) (*sdk.Page[sdk.QuotaStatus], error) {
		quotas, err := tenants.ListQuotas(tx, paging)
		if err != nil {
			return nil, err
		}
		page := &sdk.Page[sdk.QuotaStatus]{Items: []sdk.QuotaStatus{}, NextCursor: quotas.NextCursor}
		for _, quota := range quotas.Items {
			used, errHeld := scheduler.Reserved(tx, quota)
			stored, errStored := storedUnder(tx, quota)
			used.StoredBytes = stored
			used.StateBytes, err = tenants.StateBytes(tx, quota)
			if err := cmp.Or(errHeld, errStored, err); err != nil {
				return nil, err
			}
			page.Items = append(page.Items, sdk.QuotaStatus{Scope: quota.Scope, Subject: quota.Subject, Quota: quota.Quota, Used: used})
		}
		return page, nil
	})
}
