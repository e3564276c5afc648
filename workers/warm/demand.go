package warm

import "time"

const (
	// A shape wants as many sandboxes as its busiest burstWindow had creates, for
	// peakMemory. After that it wants one, until it has not been asked for in lifetime.
	burstWindow = 10 * time.Second
	peakMemory  = 10 * time.Minute
	lifetime    = time.Hour
)

// demand is what recent creates say about the next.
type demand struct {
	// proven is unset while a shape may be a one-off, such as an image for a single task.
	proven       bool
	burst        []time.Time
	peak         int
	peakAt, last time.Time
}

// note counts a create. Counting past most would tell nothing.
func (d *demand) note(now time.Time, most int) {
	d.proven, d.last = d.proven || !d.last.IsZero(), now
	for len(d.burst) > 0 && (len(d.burst) >= most || now.Sub(d.burst[0]) > burstWindow) {
		d.burst = d.burst[1:]
	}
	if d.burst = append(d.burst, now); len(d.burst) >= d.peak || now.Sub(d.peakAt) > peakMemory {
		d.peak, d.peakAt = len(d.burst), now
	}
}

func (d *demand) wants(now time.Time) int {
	switch {
	case !d.proven || d.expired(now):
		return 0
	case now.Sub(d.peakAt) > peakMemory:
		return 1
	default:
		return d.peak
	}
}

func (d *demand) expired(now time.Time) bool { return now.Sub(d.last) > lifetime }
