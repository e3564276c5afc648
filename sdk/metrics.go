package sdk

import (
	"context"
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
	DiskBytes   int64     `json:"disk_bytes,omitempty" doc:"What it has written. Only in the last sample"`
}

// GetMetrics works until the sandbox is gone.
func (c *Client) GetMetrics(ctx context.Context, id string) (*Metrics, error) {
	return get[Metrics](ctx, c, route("/sessions/%s/metrics", id))
}
