package sessions

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

var (
	endings      = telemetry.Counter("sessions_ended_total", "Sessions that this server has ended.", "reason")
	startTimes   = telemetry.Timer("session_start_seconds", "From admission until a session runs.")
	liveGauge    = telemetry.NewGauge("sessions", "Live sessions.", "state")
	waitGauge    = telemetry.NewGauge("queue_oldest_seconds", "How long the first queued session has waited.")
	unheardGauge = telemetry.NewGauge("kills_unconfirmed", "Killed sessions that are held by a worker which has not confirmed it.")
)

var endReasons = []string{
	sdk.EndDeleted, sdk.EndTimeout, sdk.EndIdleTimeout, sdk.EndOutOfMemory, sdk.EndDiskPressure, sdk.EndKilled, sdk.EndCrashed, sdk.EndWorkerLost, sdk.EndTaskEnded,
	sdk.EndSuspended, sdk.EndShutdown, sdk.EndDrained, sdk.EndQueueTimeout, sdk.EndNotAdmitted, sdk.EndStartFailed, sdk.EndInvalidSettings,
}

// A counter that appears with its first increase shows none.
func init() {
	for _, reason := range endReasons {
		endings.WithLabelValues(reason)
	}
}

// countEnding does not let a worker invent labels.
func countEnding(reason string) {
	if slices.Contains(endReasons, reason) {
		endings.WithLabelValues(reason).Inc()
	}
}

// Measure reads the metrics of all tenants' sessions.
func (s *Service) Measure(ctx context.Context, report telemetry.Report) error {
	type tally struct {
		State                 string
		Sessions, Unconfirmed int64
	}
	var oldest []time.Time
	tallies, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (_ []tally, err error) {
		oldest, err = store.Aggregate[session, []time.Time](tx, "created_at", store.Where("id = (SELECT MIN(session_id) FROM queue_entries WHERE claimed_until IS NULL)"))
		tallies, errTallies := store.Aggregate[session, []tally](tx, "state, COUNT(*) AS sessions, COUNT(NULLIF(unconfirmed, FALSE)) AS unconfirmed",
			store.Where(`id IN (SELECT session_id FROM reservations UNION SELECT session_id FROM queue_entries
				UNION SELECT id FROM sessions WHERE paused_at IS NOT NULL AND ended_at IS NULL)`), store.GroupBy("state"))
		return tallies, cmp.Or(err, errTallies)
	})
	if err != nil {
		return err
	}
	counts, unconfirmed := map[string]int64{}, int64(0)
	for _, t := range tallies {
		counts[t.State], unconfirmed = t.Sessions, unconfirmed+t.Unconfirmed
	}
	for _, state := range sdk.LiveStates {
		report(liveGauge, float64(counts[state]), state)
	}
	report(unheardGauge, float64(unconfirmed))
	report(waitGauge, max(0, time.Since(append(oldest, time.Now().Add(time.Hour))[0]).Seconds()))
	return nil
}
