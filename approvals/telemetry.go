package approvals

import (
	"context"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

var pendingGauge = telemetry.NewGauge("approvals_pending", "Approvals that wait for people.")

// Measure reads the metrics of all tenants' approvals.
func (s *Service) Measure(ctx context.Context, report telemetry.Report) error {
	pending, err := store.View(ctx, s.Tenants.DB, store.Platform, func(tx *store.Tx) (int64, error) {
		return store.Count[approval](tx, isOpen, store.Where("state = 'pending' AND NOT drill"))
	})
	if err == nil {
		report(pendingGauge, float64(pending))
	}
	return err
}
