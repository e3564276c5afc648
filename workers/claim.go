package workers

import (
	"cmp"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
	"github.com/bulkhead-sandbox/bulkhead/workers/warm"
)

var starts = telemetry.Counter("worker_starts_total", "Sandboxes that sessions have got: warm, cold or restored.", "kind")

func (w *worker) newPool() *warm.Pool {
	return warm.New(warm.Config{
		Most: w.WarmSandboxes, Runtime: w.runtime, Images: w.images, Log: w.Log, Open: w.takesSessions,
		Busy: func() bool { w.yieldToCuts(); return len(w.starting) > 0 },
	})
}

func (w *worker) takesSessions() bool {
	return !w.diskLow.Load() && !w.draining.Load() && !w.outdated.Load() && w.halted.Load() == nil
}

// warmID is empty unless the session has claimed a warm sandbox.
func (s *session) warmID() string { return *cmp.Or(s.claimed.Load(), new("")) }

func (s *session) sandboxID() string { return cmp.Or(s.warmID(), s.ref.SessionID) }

func (s *session) name() sandbox.Name {
	return sandbox.Name{TenantID: s.spec.TenantID, ID: s.sandboxID()}
}

// canBeWarm is false for a sandbox that boots with stored state in it.
func (s *session) canBeWarm() bool { return s.spec.Restore == nil && len(s.spec.Volumes) == 0 }

// claim returns a warm sandbox, if there is one. Its identity and policy come with its gateway, as a cold one's do.
func (s *session) claim() *sandbox.Sandbox {
	if !s.canBeWarm() {
		return nil
	}
	box := s.worker.warm.Claim(s.spec.Shape(), s.sandboxSpec(), s.journal.observe, s.traceEnded)
	if box == nil {
		return nil
	}
	s.trace = box.Trace
	s.claimed.Store(&box.ID)
	return box.Sandbox
}

// noteStart counts a sandbox that the session has got.
func (s *session) noteStart() {
	kind := "restored"
	if s.canBeWarm() {
		s.worker.warm.Note(s.spec.Shape(), s.sandboxSpec())
		if kind = "cold"; s.warmID() != "" {
			kind = "warm"
		}
	}
	starts.WithLabelValues(kind).Inc()
}

// namesOf returns the ID of a session's sandbox, or else all that its sandboxes may have had.
func (w *worker) namesOf(sessionID string) (names []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ref, s := range w.sessions {
		if ref.SessionID == sessionID && !isClosed(s.gone) {
			return []string{s.sandboxID()}
		} else if ref.SessionID == sessionID {
			names = append(names, s.sandboxID())
		}
	}
	for ref, grave := range w.buried {
		if ref.SessionID == sessionID && grave.warmID != "" {
			names = append(names, grave.warmID)
		}
	}
	return append(names, sessionID)
}
