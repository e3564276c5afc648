package workers

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/process"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
	"github.com/bulkhead-sandbox/bulkhead/workers/trace"
)

// deadlineGrace puts the worker's deadline after the server's, so that an
// extension that won there arrives here in time.
const deadlineGrace = 2 * time.Second

// session is one assignment on this worker. One goroutine, in run, takes it
// from start to teardown.
type session struct {
	worker *worker
	ref    wire.Ref
	spec   wire.Spec
	// adopted is set for a session that an earlier worker process started.
	adopted bool
	// ctx ends when the session is to end. Its cause is a *wire.Error with the End.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// changed wakes the goroutine to look at the deadline and the lease again.
	changed chan struct{}
	// running closes once box and processes can be used, and gone after teardown.
	running, gone chan struct{}
	box           *sandbox.Sandbox
	processes     *process.Table
	// journal and trace are nil if they could not be opened, and then nothing runs.
	journal *journal
	trace   *trace.Sink
	egress  *egress

	mu       sync.Mutex
	revision int64
	timeLeft time.Duration
	deadline time.Time
	uses     int
	lastUsed time.Time
	oomKills int64
	samples  []wire.Sample
	halt
}

func (w *worker) newSession(ref wire.Ref) *session {
	s := &session{
		worker: w, ref: ref, lastUsed: time.Now(),
		changed: make(chan struct{}, 1), running: make(chan struct{}), gone: make(chan struct{}),
	}
	s.egress = newEgress(s)
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.streams, s.cutStreams = context.WithCancelCause(context.Background())
	s.stepped = make(chan struct{})
	return s
}

// stop ends the session. The first reason given is the one that stands.
func (s *session) stop(end wire.End) { s.cancel(end.Err()) }

// end is nil until stop has been called.
func (s *session) end() *wire.End {
	if cause, ok := errors.AsType[*wire.Error](context.Cause(s.ctx)); ok {
		return cause.End
	}
	return nil
}

// apply waits for nothing. enforceHalt does the cutting that it calls for.
func (s *session) apply(assignment wire.Assignment) {
	if assignment.Want == wire.WantStop {
		s.stop(*assignment.End)
		return
	}
	s.egress.want(assignment.Rules)
	s.mu.Lock()
	defer s.mu.Unlock()
	if assignment.Revision <= s.revision {
		return
	}
	s.revision, s.timeLeft = assignment.Revision, assignment.TimeLeft
	s.deadline, s.quarantined = time.Now().Add(assignment.TimeLeft), assignment.Want == wire.WantQuarantine
	wake(s.changed)
}

// use keeps the session from being idle until release is called.
func (s *session) use() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uses++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.uses--
		s.lastUsed = time.Now()
	}
}

func (s *session) idleForLocked() time.Duration {
	if s.uses > 0 || s.cut {
		return 0
	}
	return time.Since(s.lastUsed)
}

func (s *session) observe() wire.Observation {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The phase is read first, so that a session that is gone always has its End.
	gone := isClosed(s.gone)
	seen := wire.Observation{Ref: s.ref, Phase: wire.PhaseStarting, End: s.end(), OOMKills: s.oomKills}
	seen.Revision, seen.Cut, seen.Frozen = s.revision, s.cut || gone, s.cut && s.frozen
	seen.Rules, seen.Spent = s.egress.observe()
	switch {
	case gone:
		seen.Phase = wire.PhaseGone
	case seen.End != nil:
		seen.Phase = wire.PhaseEnding
	case isClosed(s.running):
		seen.Phase, seen.IdleFor = wire.PhaseRunning, s.idleForLocked()
		if s.revision <= 1 {
			seen.Runtime = &wire.Runtime{
				Image: s.worker.base.Digest.String(), GVisor: s.worker.gVisor, Bulkhead: version.Version, Flags: s.worker.runtime.Flags(s.sandboxSpec()),
			}
		}
	}
	return seen
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// overdue returns why the session should end now, or how long until it might.
func (s *session) overdue() (*wire.End, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.haltedLocked() {
		return nil, time.Minute
	}
	wait := time.Until(s.deadline) + deadlineGrace
	if wait <= 0 {
		return &wire.End{Reason: wire.EndTimeout}, 0
	}
	if s.spec.IdleTimeout > 0 {
		wait = min(wait, s.spec.IdleTimeout-s.idleForLocked())
	}
	if wait <= 0 {
		return &wire.End{Reason: wire.EndIdle}, 0
	}
	return nil, wait
}

func (s *session) countOOMKill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oomKills++
}
