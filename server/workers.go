package server

import (
	"context"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

func (s *Server) serveTunnel(w http.ResponseWriter, r *http.Request) {
	workerID, err := s.authenticateWorker(r)
	lane := tunnel.Lane(r.PathValue("lane"))
	if err == nil && lane != tunnel.Control && lane != tunnel.Data {
		err = problem.NotFound("lane")
	}
	if err != nil {
		s.writeProblem(w, r, err)
		return
	}
	if opened, err := tunnel.Accept(w, r); err == nil {
		s.Scheduler.Serve(r.Context(), workerID, lane, opened, s.workerRoutes(workerID))
	}
}

func (s *Server) authenticateWorker(r *http.Request) (workerID string, err error) {
	token, err := bearerToken(r)
	if err != nil {
		return "", err
	}
	return s.Scheduler.Authenticate(r.Context(), token)
}

// workerRoutes are the calls that a worker makes. Its identity is the tunnel's.
func (s *Server) workerRoutes(workerID string) http.Handler {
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
