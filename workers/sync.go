package workers

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

const (
	syncsPerLease = 6
	// syncSpacing makes one sync serve a burst of changes.
	syncSpacing = 20 * time.Millisecond
	// burial outlasts any assignment that could still be on its way.
	burial = 10 * time.Minute
)

func (w *worker) requestSync() { wake(w.wakeSync) }

func wake(sleeper chan<- struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}

func (w *worker) syncUntil(ctx context.Context) {
	ready := sync.OnceFunc(func() { w.Ready(w.lease.held) })
	for ctx.Err() == nil {
		pause := time.Second
		if lease, err := w.sync(ctx); err == nil {
			pause = lease / syncsPerLease
			if w.lanes[tunnel.Data].current.Load() != nil {
				ready()
			}
		} else if w.noteRevocation(err); !wire.HasCode(err, wire.CodeUnavailable) && ctx.Err() == nil {
			w.Log.Warn("cannot renew the lease", "error", err)
		}
		time.Sleep(syncSpacing)
		select {
		case <-time.After(pause):
		case <-w.wakeSync:
		case <-ctx.Done():
		}
	}
}

// sync reports every session, renews the lease, and applies the server's answer.
func (w *worker) sync(ctx context.Context) (lease time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	reported := w.allSessions()
	request := wire.SyncRequest{Capacity: w.capacity, Halt: w.halted.Load(), Warm: w.warm.Counts()}
	if !w.takesSessions() || request.Halt != nil {
		request.Capacity.Sessions = 0
	}
	for _, s := range reported {
		request.Observed = append(request.Observed, s.observe())
	}
	// The lease runs from now, so it ends here before it does on the server.
	sent := time.Now()
	var reply wire.SyncReply
	if err := w.lanes[tunnel.Control].call(ctx, "/sync", request, &reply); err != nil {
		return 0, err
	}

	assigned := map[wire.Ref]bool{}
	for _, assignment := range reply.Assignments {
		assigned[assignment.Ref] = true
	}
	w.convergeAll(reply.Assignments)
	w.warm.Forget(reply.Departed)
	if reply.HaltLatched {
		w.handOverHalt(request.Halt)
	}
	// Only what was reported can be judged by this reply. A session that arrived
	// since may be newer than the server's list.
	for i, s := range reported {
		switch {
		case assigned[s.ref]:
		case request.Observed[i].Phase == wire.PhaseGone:
			w.bury(s)
		default:
			s.stop(wire.End{Reason: wire.EndWorkerLost, Detail: "the server no longer assigns the session to this worker"})
		}
	}
	w.lease.renew(sent.Add(reply.Lease), w.wakeSessions)
	return reply.Lease, nil
}

// convergeAll returns once every network that is to be cut has been. A session that has been buried is nil.
func (w *worker) convergeAll(assignments []wire.Assignment) []*session {
	sessions := make([]*session, len(assignments))
	for i, assignment := range assignments {
		sessions[i] = w.assign(assignment)
	}
	enforceHalts(sessions)
	return sessions
}

func (w *worker) assign(assignment wire.Assignment) *session {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, gone := w.buried[assignment.Ref]; gone {
		return nil
	}
	s, known := w.sessions[assignment.Ref]
	if !known {
		s = w.newSession(assignment.Ref)
		w.sessions[s.ref] = s
		switch {
		case assignment.Want != wire.WantStart && assignment.Want != wire.WantStop:
			s.stop(wire.End{Reason: wire.EndWorkerLost, Detail: "the worker no longer has the sandbox"})
		case w.stopping:
			s.stop(shutdown)
		case w.halted.Load() != nil:
			s.stop(wire.End{Reason: wire.EndKilled, Detail: "the worker was halted"})
		case assignment.Spec != nil:
			s.spec, s.oomKills = *assignment.Spec, assignment.Spec.OOMKills
		}
	}
	s.apply(assignment)
	if !known {
		w.live.Go(func() { s.run(s.create) })
	}
	return s
}

// grave is what is remembered of a session that has gone.
type grave struct {
	at     time.Time
	warmID string
}

func (w *worker) bury(s *session) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.sessions, s.ref)
	w.buried[s.ref] = grave{time.Now(), s.warmID()}
	if len(w.buried)%1024 == 0 {
		maps.DeleteFunc(w.buried, func(_ wire.Ref, g grave) bool { return time.Since(g.at) > burial })
	}
}

func (w *worker) session(ref wire.Ref) (*session, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s := w.sessions[ref]; s != nil {
		return s, nil
	}
	return nil, wire.Errorf(wire.CodeUnavailable, "the worker does not hold this session")
}

func (w *worker) allSessions() []*session {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.sessions))
}

func (w *worker) wakeSessions() {
	for _, s := range w.allSessions() {
		wake(s.changed)
	}
}

// lease is the time until which the server is known not to have given this
// worker's sessions up.
type lease struct {
	mu     sync.Mutex
	until  time.Time
	expiry *time.Timer
}

func (l *lease) held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.until)
}

// renew extends the lease, and calls changed when it is regained or lost.
func (l *lease) renew(until time.Time, changed func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expiry == nil || !l.expiry.Stop() {
		go changed()
	}
	l.until = until
	l.expiry = time.AfterFunc(time.Until(until), func() { leaseLosses.Inc(); changed() })
}
