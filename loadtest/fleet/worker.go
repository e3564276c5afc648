// Package fleet runs real servers against simulated workers, which speak the real protocol and
// make no sandboxes. It is for what two cores cannot hold: thousands of workers and sessions.
package fleet

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// Worker makes the calls that a real one does for each session's start and end, and for its lease.
type Worker struct {
	wire.Joined
	Dialer tunnel.Dialer
	// Started counts the sandboxes that it would have made.
	Started atomic.Int64
	// Deaf makes it miss the calls that would start a sandbox.
	Deaf atomic.Bool
	// Stop breaks its tunnels for good.
	Stop context.CancelFunc

	capacity wire.Capacity
	lanes    map[tunnel.Lane]*atomic.Pointer[tunnel.Tunnel]
	wake     chan struct{}
	mu       sync.Mutex
	held     map[wire.Ref]*wire.Observation
	specs    map[string]*wire.Spec
}

// Call makes one of a worker's calls on the control lane.
func (w *Worker) Call(ctx context.Context, path string, request, reply any) error {
	return w.call(ctx, tunnel.Control, path, request, reply)
}

func (w *Worker) call(ctx context.Context, lane tunnel.Lane, path string, request, reply any) error {
	if open := w.lanes[lane].Load(); open != nil {
		return open.Call(ctx, http.MethodPost, path, request, reply)
	}
	return wire.Errorf(wire.CodeUnavailable, "no tunnel")
}

// Spec returns what a session that it holds was started with, or nil.
func (w *Worker) Spec(sessionID string) *wire.Spec {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.specs[sessionID]
}

// run returns once the worker holds a lease.
func (w *Worker) run(ctx context.Context, serverURL string) error {
	ctx, w.Stop = context.WithCancel(ctx)
	w.lanes, w.wake = map[tunnel.Lane]*atomic.Pointer[tunnel.Tunnel]{tunnel.Control: {}, tunnel.Data: {}}, make(chan struct{}, 1)
	w.held, w.specs = map[wire.Ref]*wire.Observation{}, map[string]*wire.Spec{}
	routes := http.NewServeMux()
	routes.Handle("POST /converge", wire.JSONHandler(func(_ *http.Request, a wire.Assignment) (wire.Observation, error) {
		if a.Spec != nil && w.Deaf.Load() {
			return wire.Observation{}, wire.ErrBreak
		}
		return w.converge(ctx, a), nil
	}))
	routes.Handle("POST /cut", wire.JSONHandler(func(_ *http.Request, all []wire.Assignment) (seen []wire.Observation, _ error) {
		for _, a := range all {
			seen = append(seen, w.converge(ctx, a))
		}
		return seen, nil
	}))
	for _, lane := range tunnel.Lanes {
		opened, err := w.Dialer.Dial(ctx, serverURL, lane)
		if err != nil {
			return err
		}
		w.lanes[lane].Store(opened)
		go func() {
			for ; ctx.Err() == nil && !wire.HasCode(err, wire.CodeRevoked); opened, err = w.Dialer.Dial(ctx, serverURL, lane) {
				if w.lanes[lane].Store(opened); err == nil {
					opened.Serve(ctx, routes)
				}
				time.Sleep(100 * time.Millisecond)
			}
		}()
	}
	pause, err := w.sync(ctx)
	go func() {
		for next := rand.N(pause); ctx.Err() == nil; next, _ = w.sync(ctx) {
			select {
			case <-time.After(next):
			case <-w.wake:
				time.Sleep(20 * time.Millisecond)
			case <-ctx.Done():
			}
		}
	}()
	return err
}

func (w *Worker) sync(ctx context.Context) (pause time.Duration, _ error) {
	request, reply := wire.SyncRequest{Capacity: w.capacity}, wire.SyncReply{}
	w.mu.Lock()
	for _, seen := range w.held {
		request.Observed = append(request.Observed, *seen)
	}
	w.mu.Unlock()
	if err := w.Call(ctx, "/sync", request, &reply); err != nil {
		return time.Second, err
	}
	assigned := map[wire.Ref]bool{}
	for _, a := range reply.Assignments {
		assigned[a.Ref] = true
		w.converge(ctx, a)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, seen := range request.Observed {
		if !assigned[seen.Ref] {
			delete(w.held, seen.Ref)
			delete(w.specs, seen.SessionID)
		}
	}
	return reply.Lease / 6, nil
}

func (w *Worker) converge(ctx context.Context, a wire.Assignment) wire.Observation {
	if a.Spec != nil && w.Call(ctx, "/rules", a.Ref, &wire.Rules{}) != nil {
		a.Want, a.End = wire.WantStop, &wire.End{Reason: wire.EndStartFailed}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := w.held[a.Ref]
	if seen == nil {
		seen = &wire.Observation{Ref: a.Ref, Phase: wire.PhaseRunning}
		if w.held[a.Ref] = seen; a.Spec == nil {
			a.Want = wire.WantStop
		} else {
			w.specs[a.SessionID] = &wire.Spec{TenantID: a.Spec.TenantID, Env: a.Spec.Env}
			w.Started.Add(1)
		}
	}
	if a.Want == wire.WantStop && seen.Phase != wire.PhaseGone {
		seen.Phase, seen.Cut, seen.End = wire.PhaseGone, true, cmp.Or(a.End, &wire.End{Reason: wire.EndWorkerLost})
		go w.finish(ctx, *seen)
	} else if a.Revision >= seen.Revision && seen.Phase != wire.PhaseGone {
		seen.Revision, seen.Rules, seen.Cut, seen.Frozen = a.Revision, a.Rules, a.Want == wire.WantQuarantine, a.Want == wire.WantQuarantine
	}
	return *seen
}

func (w *Worker) finish(ctx context.Context, seen wire.Observation) {
	_ = w.call(ctx, tunnel.Data, "/reports", wire.Report{Seen: seen, Last: true}, nil) // the server seals it otherwise
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
