package sessions

import (
	"context"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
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
