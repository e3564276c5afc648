package workers

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

const (
	firstRedial   = 50 * time.Millisecond
	longestRedial = 2 * time.Second
)

// lane is one tunnel to the server, or nothing while it is down.
type lane struct{ current atomic.Pointer[tunnel.Tunnel] }

func (l *lane) call(ctx context.Context, path string, request, reply any) error {
	current := l.current.Load()
	if current == nil {
		return wire.Errorf(wire.CodeUnavailable, "the link to the server is down")
	}
	return current.Call(ctx, http.MethodPost, path, request, reply)
}

// keepOpen dials a lane and serves it, again and again, until ctx ends.
func (w *worker) keepOpen(ctx context.Context, name tunnel.Lane, routes *http.ServeMux) {
	var serving sync.WaitGroup
	defer serving.Wait()
	move := make(chan struct{}, 1)
	routes.Handle("POST "+tunnel.MovePath, wire.Handler(func(reply *wire.Response, _ *http.Request) error {
		wake(move)
		return reply.JSON(struct{}{})
	}))
	for pause, turn := firstRedial, rand.IntN(len(w.ServerURLs)); ctx.Err() == nil; pause, turn = min(2*pause, longestRedial), turn+1 {
		opened, err := w.Dialer.Dial(ctx, w.ServerURLs[turn%len(w.ServerURLs)], name)
		if w.noteRevocation(err); err == nil {
			w.lanes[name].current.Store(opened)
			w.requestSync()
			broken := make(chan struct{})
			// After a move it serves on, for the calls that are in it, until its server closes it.
			serving.Go(func() {
				opened.Serve(ctx, routes)
				w.lanes[name].current.CompareAndSwap(opened, nil)
				close(broken)
			})
			select {
			case <-broken:
			case <-move:
			}
			pause = firstRedial
		} else if pause < longestRedial && 2*pause >= longestRedial && ctx.Err() == nil {
			// Said once for each outage, and not at all for a blip.
			w.Log.Warn("cannot reach the server; still trying", "error", err)
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)): // a whole fleet may be redialling
		case <-ctx.Done():
		}
	}
}
