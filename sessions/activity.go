package sessions

import (
	"cmp"
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Activity is a tenant's last day.
type Activity struct {
	// Live counts sessions by state.
	Live  map[string]int64
	Hours []Hour
}

// Hour is one hour's work. Its amounts are set only for a caller who may read usage.
type Hour struct {
	Start    time.Time
	Sessions int64
	sdk.Amounts
}

// Activity counts what runs now, and what has in each of the last 24 hours.
func (s *Service) Activity(ctx context.Context, caller *tenants.Caller) (*Activity, error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionSessionsRead, func(tx *store.Tx) (*Activity, error) {
		activity, first := &Activity{Live: map[string]int64{}}, store.Now().Truncate(time.Hour).Add(-23*time.Hour)
		var err error
		for _, state := range sdk.LiveStates {
			count, failed := store.Count[session](tx, visibleTo(caller, store.Where("state = ?", state))...)
			activity.Live[state], err = count, cmp.Or(err, failed)
		}
		for i := range 24 {
			hour := Hour{Start: first.Add(time.Duration(i) * time.Hour)}
			count, failed := store.Count[session](tx, visibleTo(caller, store.Where("created_at >= ? AND created_at < ?", hour.Start, hour.Start.Add(time.Hour)))...)
			if hour.Sessions, err = count, cmp.Or(err, failed); caller.Can(sdk.ActionUsageRead) {
				hour.Amounts, failed = tenants.UsageBetween(tx, hour.Start, hour.Start.Add(time.Hour))
			}
			activity.Hours, err = append(activity.Hours, hour), cmp.Or(err, failed)
		}
		running, failed := store.List[session](tx, unmetered(store.Now()), store.If(!caller.Can(sdk.ActionUsageRead), store.Where("FALSE")))
		for _, row := range running {
			activity.addUnmetered(row)
		}
		return activity, cmp.Or(err, failed)
	})
}

// addUnmetered counts the time that a session has run since its usage was last written.
func (a *Activity) addUnmetered(row session) {
	until := tenants.Earliest(time.Now(), *cmp.Or(row.QuarantinedAt, &row.ExpiresAt))
	for i, hour := range a.Hours {
		end := tenants.Earliest(until, hour.Start.Add(time.Hour))
		ran := max(0, min(end.Sub(hour.Start), end.Sub(*row.MeteredUntil)))
		a.Hours[i].CPUSeconds += ran.Seconds() * float64(row.Limits.MilliCPUs) / 1000
	}
}
