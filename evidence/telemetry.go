package evidence

import (
	"context"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

var (
	backlogGauge = telemetry.NewGauge("evidence_unsequenced_batches", "Commits whose records wait for their place in a tree.")
	lateGauge    = telemetry.NewGauge("evidence_late_records", "Records that could not be written, and wait in this server's memory.")
)

// Measure reads the metrics of all tenants' logs.
func (l *Log) Measure(ctx context.Context, report telemetry.Report) error {
	var late int
	l.mu.Lock()
	for _, drafts := range l.late {
		late += len(drafts)
	}
	l.mu.Unlock()
	report(lateGauge, float64(late))
	waiting, err := store.View(ctx, l.DB, store.Platform, func(tx *store.Tx) (int64, error) { return store.Count[pendingBatch](tx) })
	if err == nil {
		report(backlogGauge, float64(waiting))
	}
	return err
}
