package workers

import (
	"context"
	"net/http"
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
func (w *worker) keepOpen(ctx context.Context, name tunnel.Lane, routes http.Handler) {
	for pause := firstRedial; ctx.Err() == nil; pause = min(2*pause, longestRedial) {
		opened, err := tunnel.Dial(ctx, w.ServerURL, w.Token, name)
		if err == nil {
			w.lanes[name].current.Store(opened)
			w.requestSync()
			opened.Serve(ctx, routes)
			w.lanes[name].current.Store(nil)
			pause = firstRedial
		} else if pause < longestRedial && 2*pause >= longestRedial {
			// Said once for each outage, and not at all for a blip.
			w.Log.Warn("cannot reach the server; still trying", "error", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}
