package workers

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// cutState is how far a session is stopped. All but enforcing is guarded by the session's lock.
type cutState struct {
	// enforcing orders the cuts and their undoing.
	enforcing sync.Mutex
	// quarantined is the server's word. cut and frozen are what has been done.
	quarantined, cut, frozen bool
	// stepped closes when frozen or cut changes.
	stepped chan struct{}
	// streams ends with the next quarantine, and takes every call on the sandbox with it.
	streams    context.Context
	cutStreams context.CancelCauseFunc
	cutAt      time.Time
	cutFor     time.Duration
}

var errQuarantined = wire.Errorf(wire.CodeQuarantined, "the session is quarantined")

func (s *session) haltedLocked() bool { return s.quarantined || s.worker.halted.Load() != nil }

// enforceHalts cuts side by side, so that no session waits for another.
func enforceHalts(sessions []*session) {
	var cuts sync.WaitGroup
	for _, s := range sessions {
		if s != nil {
			cuts.Go(s.enforceHalt)
		}
	}
	cuts.Wait()
}

// enforceHalt cuts the session's network and streams, or gives them back. The freeze follows in supervise.
func (s *session) enforceHalt() {
	s.enforcing.Lock()
	defer s.enforcing.Unlock()
	s.mu.Lock()
	want := s.haltedLocked() || s.ctx.Err() != nil
	done := want == s.cut
	s.mu.Unlock()
	if done {
		return
	}
	s.egress.sever(want)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cut = want; !want {
		s.streams, s.cutStreams = context.WithCancelCause(context.Background())
		s.cutFor, s.lastUsed = s.cutFor+time.Since(s.cutAt), time.Now()
	} else if s.cutAt = time.Now(); s.ctx.Err() == nil { // an end has its own way to tell them
		s.cutStreams(errQuarantined)
	}
	s.stepLocked()
	wake(s.changed)
}

func (s *session) stepLocked() {
	close(s.stepped)
	s.stepped = make(chan struct{})
}

func (s *session) isCut() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cut
}

func (s *session) setFrozen(frozen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frozen = frozen
	s.stepLocked()
}

func (s *session) suspended() (total time.Duration, now bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cut {
		return s.cutFor + time.Since(s.cutAt), true
	}
	return s.cutFor, false
}

func (s *session) untilCut(parent context.Context) (_ context.Context, release func()) {
	s.mu.Lock()
	streams := s.streams
	s.mu.Unlock()
	ctx, cancel := context.WithCancelCause(parent)
	if streams.Err() != nil {
		cancel(errQuarantined)
	}
	stop := context.AfterFunc(streams, func() { cancel(errQuarantined) })
	return ctx, func() { stop(); cancel(nil) }
}

// awaitStep returns the first observation that is enough, or the last before the session or ctx ended.
func (s *session) awaitStep(ctx context.Context, enough func(wire.Observation) bool) wire.Observation {
	for {
		s.mu.Lock()
		stepped := s.stepped
		s.mu.Unlock()
		if seen := s.observe(); enough(seen) || seen.Phase == wire.PhaseGone || ctx.Err() != nil {
			return seen
		}
		select {
		case <-stepped:
		case <-s.gone:
		case <-ctx.Done():
		}
	}
}

// serveCut answers as soon as the networks are cut, ahead of the freezes and teardowns.
func (w *worker) serveCut(_ *http.Request, assignments []wire.Assignment) (seen []wire.Observation, _ error) {
	// Those would take the processors from the cuts that are still to come.
	w.cutting.Lock()
	sessions := w.convergeAll(assignments)
	w.cutting.Unlock()
	for i, s := range sessions {
		if s == nil {
			seen = append(seen, wire.Observation{Ref: assignments[i].Ref, Phase: wire.PhaseGone, Cut: true})
		} else {
			seen = append(seen, s.observe())
		}
	}
	return seen, nil
}

// yieldToCuts returns once no kill is in the middle of cutting.
func (w *worker) yieldToCuts() {
	w.cutting.RLock()
	defer w.cutting.RUnlock()
}
