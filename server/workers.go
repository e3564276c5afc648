package server

import (
	"context"
	"io"
	"net/http"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

func (s *Server) serveTunnel(w http.ResponseWriter, r *http.Request) {
	secret, err := door.BearerToken(r)
	switch lane := tunnel.Lane(r.PathValue("lane")); {
	case err != nil:
	case !slices.Contains(tunnel.Lanes, lane):
		err = problem.NotFound("lane")
	case s.Stopping.Load():
		err = problem.New(sdk.CodeWorkerUnavailable, "this server is stopping")
	default:
		err = s.Scheduler.Serve(w, r, secret, lane, func(workerID string) *http.ServeMux {
			door.Recognise(r.Context())
			return s.workerRoutes(workerID)
		})
	}
	if err != nil {
		s.writeProblem(w, r, err)
	}
}

func (s *Server) serveJoin(w http.ResponseWriter, r *http.Request) {
	var request wire.Join
	var joined *wire.Joined
	token, err := door.BearerToken(r)
	if err == nil && wire.Decode(io.LimitReader(door.PromptBody(w, r), 4<<10), &request) != nil {
		err = problem.Invalid("body", "must be JSON with a name and a secret")
	}
	if err == nil {
		joined, err = s.Scheduler.Join(r.Context(), token, request)
	}
	if err != nil {
		s.writeProblem(w, r, err)
		return
	}
	door.Recognise(r.Context())
	door.WriteJSON(w, http.StatusOK, joined)
}

// workerRoutes are the calls that a worker makes. Its identity is the tunnel's.
func (s *Server) workerRoutes(workerID string) *http.ServeMux {
	mux := http.NewServeMux()
	// Each kind has its own ration, so that calls which wait do not hold up those that they wait for.
	const small = 64 << 10
	lease, bulky := calls{mux, workerID, newRation(1, wire.MaxMessage, wire.MaxMessage)}, calls{mux, workerID, newRation(256, 256<<10, wire.MaxMessage)}
	quick, waiting := calls{mux, workerID, newRation(16, small, small)}, calls{mux, workerID, newRation(5000, small, small)}
	answer(lease, "/sync", s.Sessions.Sync)
	answer(quick, "/rules", s.Sessions.Rules)
	answer(waiting, "/credential", s.Sessions.Credential)
	answer(quick, "/authority", s.Sessions.Authority)
	answer(quick, "/login", s.Sessions.Templates.Login)
	accept(waiting, "/volumes", s.Sessions.TakeVolumes)
	answer(bulky, "/hold", s.Sessions.Hold)
	answer(waiting, "/await", s.Sessions.Await)
	accept(quick, "/released", s.Sessions.Released)
	accept(waiting, "/marks", s.Sessions.Mark)
	accept(bulky, "/reports", s.Sessions.TakeReport)
	return mux
}

type calls struct {
	mux      *http.ServeMux
	workerID string
	ration
}

func answer[Request, Reply any](c calls, path string, serve func(context.Context, string, Request) (Reply, error)) {
	c.mux.Handle("POST "+path, c.apply(wire.JSONHandler(func(r *http.Request, request Request) (Reply, error) { return serve(r.Context(), c.workerID, request) })))
}

// accept is answer for a call that has no reply.
func accept[Request any](c calls, path string, serve func(context.Context, string, Request) error) {
	answer(c, path, func(ctx context.Context, workerID string, request Request) (struct{}, error) {
		return struct{}{}, serve(ctx, workerID, request)
	})
}
