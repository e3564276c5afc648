package server

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

func (s *Server) serveTunnel(w http.ResponseWriter, r *http.Request) {
	secret, err := bearerToken(r)
	switch lane := tunnel.Lane(r.PathValue("lane")); {
	case err != nil:
	case !slices.Contains(tunnel.Lanes, lane):
		err = problem.NotFound("lane")
	case s.Stopping.Load():
		err = problem.New(sdk.CodeWorkerUnavailable, "this server is stopping")
	default:
		err = s.Scheduler.Serve(w, r, secret, lane, s.workerRoutes)
	}
	if err != nil {
		s.writeProblem(w, r, err)
	}
}

func (s *Server) serveJoin(w http.ResponseWriter, r *http.Request) {
	var request wire.Join
	var joined *wire.Joined
	token, err := bearerToken(r)
	if err == nil && wire.Decode(io.LimitReader(patientBody(w, r), 4<<10), &request) != nil {
		err = problem.Invalid("body", "must be JSON with a name and a secret")
	}
	if err == nil {
		joined, err = s.Scheduler.Join(r.Context(), token, request)
	}
	if err != nil {
		s.writeProblem(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(joined)
}

// workerRoutes are the calls that a worker makes. Its identity is the tunnel's.
func (s *Server) workerRoutes(workerID string) *http.ServeMux {
	mux := http.NewServeMux()
	answer(mux, "/sync", workerID, s.Sessions.Sync)
	answer(mux, "/rules", workerID, s.Sessions.Rules)
	answer(mux, "/credential", workerID, s.Sessions.Credential)
	answer(mux, "/authority", workerID, s.Sessions.Authority)
	answer(mux, "/hold", workerID, s.Sessions.Hold)
	answer(mux, "/await", workerID, s.Sessions.Await)
	accept(mux, "/released", workerID, s.Sessions.Released)
	accept(mux, "/marks", workerID, s.Sessions.Mark)
	accept(mux, "/reports", workerID, s.Sessions.TakeReport)
	return mux
}

func answer[Request, Reply any](mux *http.ServeMux, path, workerID string, serve func(context.Context, string, Request) (Reply, error)) {
	mux.Handle("POST "+path, wire.JSONHandler(func(r *http.Request, request Request) (Reply, error) { return serve(r.Context(), workerID, request) }))
}

// accept is answer for a call that has no reply.
func accept[Request any](mux *http.ServeMux, path, workerID string, serve func(context.Context, string, Request) error) {
	answer(mux, path, workerID, func(ctx context.Context, workerID string, request Request) (struct{}, error) {
		return struct{}{}, serve(ctx, workerID, request)
	})
}
