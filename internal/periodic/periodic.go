// Package periodic runs background jobs.
package periodic

import (
	"context"
	"log/slog"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
)

var failures = telemetry.Counter("job_failures_total", "Rounds of a background job that failed.", "task")

// Run calls job at every interval until ctx ends. A failure is logged when it
// differs from the one before, so an outage does not flood the log.
func Run(ctx context.Context, log *slog.Logger, name string, interval time.Duration, job func(context.Context) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var lastFailure string
	failed := failures.WithLabelValues(name)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		err := job(ctx)
		if err == nil || ctx.Err() != nil {
			lastFailure = ""
		} else if failed.Inc(); err.Error() != lastFailure {
			lastFailure = err.Error()
			log.Error("cannot "+name, "error", err)
		}
	}
}

// Sleep is the wait between two polls. It fails with the cause if ctx ends first.
func Sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
