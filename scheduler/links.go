package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// reconnectWait hides a tunnel that is reopened at once from callers.
const reconnectWait = 3 * time.Second

// links holds the tunnels that workers have opened to this server.
type links struct {
	mu      sync.Mutex
	tunnels map[linkName]*tunnel.Tunnel
	// leaving is set once workers have been asked to move to another server.
	leaving atomic.Bool
}

type linkName struct {
	workerID string
	lane     tunnel.Lane
}

func (l *links) get(name linkName) *tunnel.Tunnel {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tunnels[name]
}

func (l *links) all() []*tunnel.Tunnel {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.tunnels))
}

// add replaces an earlier tunnel, which may be dead unnoticed.
func (l *links) add(name linkName, opened *tunnel.Tunnel) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tunnels == nil {
		l.tunnels = map[linkName]*tunnel.Tunnel{}
	} else if earlier := l.tunnels[name]; earlier != nil {
		go earlier.Close()
	}
	l.tunnels[name] = opened
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.tunnels[name] == opened {
			delete(l.tunnels, name)
		}
	}
}

func (l *links) drop(workerID string) {
	for _, lane := range tunnel.Lanes {
		if opened := l.get(linkName{workerID, lane}); opened != nil {
			go opened.Close()
		}
	}
}

// via is a server's peer address, a space, and a word that is one tunnel's own.
func (w *worker) via(lane tunnel.Lane) string {
	if lane == tunnel.Control {
		return w.ControlVia
	}
	return w.DataVia
}

func addressIn(via string) string {
	address, _, _ := strings.Cut(via, " ")
	return address
}

// moveVia changes nothing if another tunnel has been opened since from was read.
func (s *Scheduler) moveVia(ctx context.Context, name linkName, from, to string) (moved int64, _ error) {
	set, unchanged := store.Set{"data_via": to}, store.Where("data_via = ?", from)
	if name.lane == tunnel.Control {
		set, unchanged = store.Set{"control_via": to}, store.Where("control_via = ?", from)
	}
	return store.Commit(store.Prompt(ctx), s.db, store.Platform, func(tx *store.Tx) (int64, error) {
		return store.Change[worker](tx, set, store.ByID(name.workerID), unchanged, store.If(to != "", store.Where("state <> ?", sdk.WorkerRevoked)))
	})
}

// Authenticate returns the ID of the worker that holds the secret.
func (s *Scheduler) Authenticate(ctx context.Context, secret string) (workerID string, _ error) {
	found, err := s.holderOf(ctx, secret)
	return cmp.Or(found, &worker{}).ID, err
}

func (s *Scheduler) holderOf(ctx context.Context, secret string) (*worker, error) {
	found, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) (*worker, error) { return store.Maybe[worker](tx, holding(secret)) })
	if found == nil {
		return nil, cmp.Or(err, error(problem.New(sdk.CodeUnauthenticated, "this is not a worker's secret")))
	} else if found.State == sdk.WorkerRevoked {
		return nil, problem.New(sdk.CodeWorkerRevoked, "%s", wire.ErrRevoked.Message)
	}
	return found, nil
}

// Serve makes a request the way to its worker, and answers the worker's calls until the tunnel
// breaks. It returns an error only if it has written nothing.
func (s *Scheduler) Serve(w http.ResponseWriter, r *http.Request, secret string, lane tunnel.Lane, calls func(workerID string) *http.ServeMux) error {
	ctx := r.Context()
	found, err := s.holderOf(ctx, secret)
	if err != nil {
		return err
	}
	name, via := linkName{found.ID, lane}, cmp.Or(s.Peers, &Peers{}).Address+" "+rand.Text()[:10]
	if moved, err := s.moveVia(ctx, name, found.via(lane), via); moved == 0 {
		return cmp.Or(err, error(problem.New(sdk.CodeConflict, "another tunnel was opened or closed meanwhile")))
	}
	if opened, err := tunnel.Accept(w, r); err == nil {
		remove := s.links.add(name, opened)
		opened.Serve(ctx, calls(found.ID))
		remove()
	}
	_, _ = s.moveVia(ctx, name, via, "") // if this fails, the lease's end says the same
	return nil
}

// Reach returns a client for one of a worker's lanes, through whichever server holds it.
func (s *Scheduler) Reach(ctx context.Context, workerID string, lane tunnel.Lane) (*wire.Client, error) {
	name := linkName{workerID, lane}
	for pause, deadline := 5*time.Millisecond, time.Now().Add(reconnectWait); ; pause = min(2*pause, 200*time.Millisecond) {
		if opened := s.links.get(name); opened != nil {
			return opened.Client, nil
		} else if client := s.reachByPeer(ctx, name); client != nil {
			return client, nil
		} else if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, wire.Errorf(wire.CodeUnavailable, "the session's worker is not connected")
		}
		time.Sleep(pause)
	}
}

// Leave asks the workers to open their tunnels elsewhere. These stay open for the calls that are in them.
func (s *Scheduler) Leave(ctx context.Context) {
	s.links.leaving.Store(true)
	ctx, cancel := context.WithTimeout(ctx, reconnectWait)
	defer cancel()
	var asks errgroup.Group
	for _, opened := range s.links.all() {
		asks.Go(func() error { return opened.Call(ctx, http.MethodPost, tunnel.MovePath, nil, nil) })
	}
	_ = asks.Wait() // the rest move when their tunnel closes
}
