package sdk

import (
	"context"
	"iter"
	"time"
)

// Metrics are what a sandbox has used lately, as its worker's kernel counts it.
type Metrics struct {
	Samples []Sample `json:"samples" nullable:"false" doc:"Oldest first: one every 5 seconds for 15 minutes"`
}

// Sample is one reading.
type Sample struct {
	Time        time.Time `json:"time"`
	CPUs        float64   `json:"cpus" doc:"On average since the reading before"`
	MemoryBytes int64     `json:"memory_bytes" doc:"Without the page cache, and with gVisor's own"`
}

// Worker is a machine that runs sandboxes.
type Worker struct {
	ID             string    `json:"id"`
	Name           string    `json:"name"`
	Pool           string    `json:"pool"`
	Image          string    `json:"image" doc:"The digest of its base template"`
	Sessions       int64     `json:"sessions"`
	MaxSessions    int64     `json:"max_sessions"`
	MemoryMiB      int64     `json:"memory_mib" doc:"The sum of its sessions' limits"`
	MaxMemoryMiB   int64     `json:"max_memory_mib"`
	LeaseExpiresAt time.Time `json:"lease_expires_at" doc:"In the past if it has gone silent"`
}

// SessionMetrics works until the sandbox is gone.
func (c *Client) SessionMetrics(ctx context.Context, id string) (*Metrics, error) {
	return get[Metrics](ctx, c, route("/sessions/%s/metrics", id))
}

// ListWorkers is for an operator.
func (c *Client) ListWorkers(ctx context.Context) iter.Seq2[Worker, error] {
	return list[Worker](ctx, c, route("/workers"), nil)
}
