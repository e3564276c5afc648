package sessions

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// Metrics returns what a sandbox has used lately.
func (s *Service) Metrics(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Metrics, error) {
	row, err := s.find(ctx, caller, sdk.ActionSessionsRead, id)
	if err != nil {
		return nil, err
	} else if (!row.quarantined() || row.stored()) && row.requireRunning() != nil {
		return nil, row.requireRunning()
	}
	var samples []wire.Sample
	worker, err := s.Scheduler.Reach(ctx, row.WorkerID, tunnel.Data)
	if err == nil {
		err = worker.Call(ctx, http.MethodPost, "/metrics", row.ref(), &samples)
	}
	if err != nil {
		return nil, fromWire(err)
	}
	metrics, last := &sdk.Metrics{Samples: []sdk.Sample{}}, wire.Sample{Time: *row.AdmittedAt}
	for i, sample := range samples {
		// A count that covers an unknown while, or one too short to mean anything, gives no rate.
		if span := sample.Time.Sub(last.Time); span > 100*time.Millisecond && (i > 0 || span < time.Minute) {
			metrics.Samples = append(metrics.Samples, sdk.Sample{Time: sample.Time, CPUs: float64(sample.CPU-last.CPU) / float64(span), MemoryBytes: sample.MemoryBytes})
		}
		last = sample
	}
	if n := len(metrics.Samples); n > 0 {
		metrics.Samples[n-1].DiskBytes = last.DiskBytes
	}
	return metrics, nil
}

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
			if hour.Sessions, err = count, cmp.Or(err, failed); caller.Require(sdk.ActionUsageRead) == nil {
				hour.Amounts, failed = tenants.UsageBetween(tx, hour.Start, hour.Start.Add(time.Hour))
			}
			activity.Hours, err = append(activity.Hours, hour), cmp.Or(err, failed)
		}
		running, failed := store.List[session](tx, unmetered(store.Now()), store.If(caller.Require(sdk.ActionUsageRead) != nil, store.Where("FALSE")))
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
