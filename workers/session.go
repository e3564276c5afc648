package workers

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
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
	// begun is set once its commands are followed.
	begun bool
	// ctx ends when the session is to end. Its cause is a *wire.Error with the End.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// changed wakes the goroutine to look at the deadline and the lease again.
	changed chan struct{}
	// running closes once box and processes can be used, and gone after teardown.
	running, gone chan struct{}
	// jobs are done by the session's goroutine, with the sandbox's state its own. capturing admits one capture.
	jobs      chan func()
	capturing chan struct{}
	image     *images.Image
	box       *sandbox.Sandbox
	processes *process.Table
	// claimed is the ID of the warm sandbox that it took.
	claimed atomic.Pointer[string]
	// journal and trace are nil if they could not be opened, and then nothing runs.
	journal  *journal
	trace    *trace.Sink
	egress   *egress
	refusals refusals

	// saving guards the record on disk, its digest, and started.
	saving  sync.Mutex
	saved   [sha256.Size]byte
	started bool

	mu       sync.Mutex
	revision int64
	timeLeft time.Duration
	deadline time.Time
	uses     int
	lastUsed time.Time
	oomKills int64
	samples  []wire.Sample
	// held closes when a pause that is being stored has been given up. It is nil while there is none.
	held chan struct{}
	cutState
}

func (w *worker) newSession(ref wire.Ref) *session {
	s := &session{
		worker: w, ref: ref, lastUsed: time.Now(),
		changed: make(chan struct{}, 1), running: make(chan struct{}), gone: make(chan struct{}),
		jobs: make(chan func()), capturing: make(chan struct{}, 1),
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
	if hold := assignment.Want == wire.WantHold; hold && s.held == nil {
		s.held = make(chan struct{})
	} else if !hold && s.held != nil {
		close(s.held)
		s.held = nil
	}
	wake(s.changed)
}

func (s *session) holding() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held
}

// awaitRelease returns once the session is not being paused, or has been.
func (s *session) awaitRelease(ctx context.Context) {
	if held := s.holding(); held != nil {
		select {
		case <-held:
		case <-s.ctx.Done():
		case <-ctx.Done():
		}
	}
}

// busy is use for a running command. A pause would keep that, so it need not prevent one.
func (s *session) busy() (release func()) {
	if s.spec.PauseWhenIdle {
		return func() {}
	}
	return s.use()
}

// idleLeft is how long until the session has been idle for its timeout, if it has one.
func (s *session) idleLeft() (timed bool, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spec.IdleTimeout > 0, s.spec.IdleTimeout - s.idleForLocked()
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
				Image: s.image.Digest, GVisor: s.worker.gVisor, Bulkhead: version.Version, Flags: s.worker.runtime.Flags(s.sandboxSpec()), Warm: s.warmID(),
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
	timed, untilIdle := s.idleLeft()
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := time.Until(s.deadline) + deadlineGrace
	switch {
	case s.haltedLocked() || s.held != nil || (!s.adopted && !isClosed(s.running)):
		return nil, time.Minute
	case wait <= 0:
		return &wire.End{Reason: wire.EndTimeout}, 0
	case !timed:
		return nil, wait
	case untilIdle > 0:
		return nil, min(wait, untilIdle)
	case s.spec.PauseWhenIdle: // the server pauses it when it hears
		s.worker.requestSync()
		return nil, min(wait, max(s.spec.IdleTimeout, 5*time.Second))
	default:
		return &wire.End{Reason: wire.EndIdle}, 0
	}
}

func (s *session) countOOMKill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oomKills++
	s.worker.requestSync() // the command's own report may have left already
}
