package workers

import (
	"context"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

var (
	decisions      = telemetry.Counter("gateway_records_total", "What the gateways have decided and seen.", "type", "outcome")
	leaseLosses    = telemetry.Counter("worker_lease_losses_total", "Times that its lease ran out.").WithLabelValues()
	sandboxesGauge = telemetry.NewGauge("worker_sandboxes", "Sandboxes on this worker.")
	warmGauge      = telemetry.NewGauge("worker_warm_sandboxes", "Sandboxes that are booted and wait for a session.")
	leaseGauge     = telemetry.NewGauge("worker_lease_held", "Whether this worker holds its lease. Without it, its sandboxes are frozen.")
	diskGauge      = telemetry.NewGauge("worker_free_disk_bytes", "Free space for sandboxes' files and evidence.")
	diskLowGauge   = telemetry.NewGauge("worker_disk_low", "Whether that is under worker.min_free_disk_mib.")
)

func (w *worker) report(_ context.Context, report telemetry.Report) error {
	report(sandboxesGauge, float64(len(w.allSessions())))
	ready := 0
	for _, shape := range w.warm.Counts() {
		ready += shape.Ready
	}
	report(warmGauge, float64(ready))
	report(leaseGauge, telemetry.Flag(w.lease.held()))
	report(diskLowGauge, telemetry.Flag(w.diskLow.Load()))
	free, err := host.FreeDiskMiB(w.Layout.Data)
	if err == nil {
		report(diskGauge, float64(free<<20))
	}
	return err
}
