package tenants

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// Counts are usage in whole units, which add up exactly.
type Counts struct {
	MilliCPUMillis      int64 `gorm:"column:milli_cpu_ms"`
	MiBMillis           int64 `gorm:"column:mib_ms"`
	BytesOut            int64
	TokensIn, TokensOut int64
}

const sumsOfCounts = `COALESCE(SUM(milli_cpu_ms), 0) AS milli_cpu_ms, COALESCE(SUM(mib_ms), 0) AS mib_ms, COALESCE(SUM(bytes_out), 0) AS bytes_out,
	COALESCE(SUM(tokens_in), 0) AS tokens_in, COALESCE(SUM(tokens_out), 0) AS tokens_out`

func (c Counts) amounts() sdk.Amounts {
	return sdk.Amounts{CPUSeconds: float64(c.MilliCPUMillis) / 1e6, GiBSeconds: float64(c.MiBMillis) / 1024e3, BytesOut: c.BytesOut, TokensIn: c.TokensIn, TokensOut: c.TokensOut}
}

// usageEntry is one task's usage in one period. It is open, and added to, while
// its Sequence is zero. Closing numbers it, and from then on it never changes.
type usageEntry struct {
	store.Owned
	Sequence             int64     `gorm:"primaryKey;autoIncrement:false"`
	Start                time.Time `gorm:"primaryKey"`
	TaskID               string    `gorm:"primaryKey"`
	IdentityID, Customer string
	Counts
}

// PeriodOf returns the start of the usage period that holds a time.
func (s *Service) PeriodOf(at time.Time) time.Time { return store.Time(at.Truncate(s.UsagePeriod)) }

// AddUsage counts usage in the period that holds at.
func (s *Service) AddUsage(tx *store.Tx, holder Holder, at time.Time, counts Counts) error {
	return store.Upsert(tx, &usageEntry{
		Start: s.PeriodOf(at), TaskID: holder.TaskID, IdentityID: holder.IdentityID, Customer: holder.Customer, Counts: counts,
	}, store.Set{
		"milli_cpu_ms": store.Expr("usage_entries.milli_cpu_ms + excluded.milli_cpu_ms"),
		"mib_ms":       store.Expr("usage_entries.mib_ms + excluded.mib_ms"),
		"bytes_out":    store.Expr("usage_entries.bytes_out + excluded.bytes_out"),
		"tokens_in":    store.Expr("usage_entries.tokens_in + excluded.tokens_in"),
		"tokens_out":   store.Expr("usage_entries.tokens_out + excluded.tokens_out"),
	})
}

// CloseUsage puts the open entries of the periods before one into the feed.
func (s *Service) CloseUsage(ctx context.Context, before time.Time) error {
	due := store.Where("sequence = 0 AND start < ?", before)
	waiting, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]string, error) {
		return store.Aggregate[usageEntry, []string](tx, "DISTINCT tenant_id", due)
	})
	for _, tenantID := range waiting {
		err = errors.Join(err, s.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error { return closeUsage(tx, due) }))
	}
	return err
}

// closeUsage numbers entries under the tenant's lock, so they become visible in
// order and a reader's cursor can never pass one by.
func closeUsage(tx *store.Tx, due store.Clause) error {
	if err := Lock(tx); err != nil {
		return err
	}
	last, errLast := store.Aggregate[usageEntry, int64](tx, "COALESCE(MAX(sequence), 0)")
	entries, err := store.List[usageEntry](tx, due, store.OrderBy("start, task_id"), store.Limit(5000))
	for _, entry := range entries {
		if err = cmp.Or(err, errLast); err == nil {
			last++
			_, err = store.Change[usageEntry](tx, store.Set{"sequence": last},
				store.Where("sequence = 0 AND start = ? AND task_id = ?", store.Time(entry.Start), entry.TaskID))
		}
	}
	return err
}

// UsageFeed returns the caller's tenant's entries after a cursor.
func (s *Service) UsageFeed(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.UsageFeed, error) {
	return Read(ctx, s.DB, caller, sdk.ActionUsageRead, func(tx *store.Tx) (*sdk.UsageFeed, error) { return usageFeed(tx, paging) })
}

// TenantUsageFeed is UsageFeed for an operator, who is not told a tenant's customers.
func (s *Service) TenantUsageFeed(ctx context.Context, caller *Caller, idOrName string, paging store.Paging) (*sdk.UsageFeed, error) {
	found, err := s.GetTenant(ctx, caller, idOrName)
	if err != nil {
		return nil, err
	}
	feed, err := store.View(ctx, s.DB, store.Tenant(found.ID), func(tx *store.Tx) (*sdk.UsageFeed, error) { return usageFeed(tx, paging) })
	if err != nil {
		return nil, err
	}
	for i := range feed.Items {
		feed.Items[i].Customer = ""
	}
	return feed, nil
}

func usageFeed(tx *store.Tx, paging store.Paging) (*sdk.UsageFeed, error) {
	last, err := strconv.ParseUint(cmp.Or(paging.Cursor, "0"), 10, 63)
	if err != nil {
		return nil, store.BadCursor()
	}
	entries, err := store.List[usageEntry](tx, store.Where("sequence > ?", int64(last)), store.OrderBy("sequence"), store.Limit(paging.Limit))
	feed := &sdk.UsageFeed{Items: []sdk.UsageEntry{}}
	for _, entry := range entries {
		feed.Items = append(feed.Items, sdk.UsageEntry{
			Sequence: entry.Sequence, Start: entry.Start, TaskID: entry.TaskID, Customer: entry.Customer,
			IdentityID: entry.IdentityID, Amounts: entry.amounts(),
		})
		last = uint64(entry.Sequence)
	}
	feed.NextCursor = strconv.FormatUint(last, 10)
	return feed, err
}

// UsageTotals returns a page of totals, in the order of their keys.
func UsageTotals(tx *store.Tx, query sdk.UsageQuery, paging store.Paging) (*sdk.Page[sdk.UsageTotal], error) {
	// The cursor is the last key behind one character, because a key can be empty.
	cursor, err := base64.RawURLEncoding.DecodeString(paging.Cursor)
	if err != nil || !utf8.Valid(cursor) || CheckLine("cursor", string(cursor)) != nil {
		return nil, store.BadCursor()
	}
	last, paged := string(cursor[min(len(cursor), 1):]), len(cursor) > 0
	clauses := []store.Clause{
		store.If(!query.Since.IsZero(), store.Where("start >= ?", store.Time(query.Since))),
		store.If(!query.Until.IsZero(), store.Where("start < ?", store.Time(query.Until))),
		store.GroupBy("total_key"), store.OrderBy("total_key"), store.Limit(paging.Limit + 1),
	}
	type total struct {
		TotalKey string
		Counts
	}
	const sums = " AS total_key, " + sumsOfCounts
	sum := store.Aggregate[usageEntry, []total]
	var totals []total
	switch query.By {
	case sdk.ByCustomer:
		totals, err = sum(tx, "customer"+sums, append(clauses, store.If(paged, store.Where("customer > ?", last)))...)
	case sdk.ByIdentity:
		totals, err = sum(tx, "identity_id"+sums, append(clauses, store.Where("identity_id > ?", last))...)
	default:
		totals, err = sum(tx, "task_id"+sums, append(clauses, store.Where("task_id > ?", last))...)
	}
	page := &sdk.Page[sdk.UsageTotal]{Items: []sdk.UsageTotal{}}
	for _, t := range totals[:min(len(totals), paging.Limit)] {
		page.Items = append(page.Items, sdk.UsageTotal{Key: t.TotalKey, Amounts: t.amounts()})
		if len(totals) > paging.Limit {
			page.NextCursor = base64.RawURLEncoding.EncodeToString([]byte(">" + t.TotalKey))
		}
	}
	return page, err
}

// UsageBetween adds up the periods that start in a span.
func UsageBetween(tx *store.Tx, from, to time.Time) (sdk.Amounts, error) {
	counts, err := store.Aggregate[usageEntry, Counts](tx, sumsOfCounts, store.Where("start >= ? AND start < ?", from, to))
	return counts.amounts(), err
}
