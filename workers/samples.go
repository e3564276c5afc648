package workers

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	sampleInterval = 5 * time.Second
	keptSamples    = 180
)

func (w *worker) read(s *session) (wire.Sample, bool) {
	cpu, memory, err := w.runtime.Usage(s.sandboxID())
	return wire.Sample{Time: time.Now(), CPU: cpu, MemoryBytes: memory}, err == nil
}

func (w *worker) sample(context.Context) error {
	for _, s := range w.allSessions() {
		if now, ok := w.read(s); ok {
			s.mu.Lock()
			s.samples = append(s.samples[max(len(s.samples)+1-keptSamples, 0):], now)
			s.mu.Unlock()
		}
	}
	return nil
}

// serveMetrics does not count as using the session, and works on one that is frozen.
func (w *worker) serveMetrics(_ *http.Request, ref wire.Ref) (samples []wire.Sample, _ error) {
	s, err := w.session(ref)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	samples = slices.Clone(s.samples)
	s.mu.Unlock()
	if now, ok := w.read(s); ok {
		now.DiskBytes = w.runtime.DiskUsed(s.sandboxID()) // too slow to take of every session all the time
		samples = append(samples, now)
	}
	return samples, nil
}
