package server

import (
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
	mux.Handle("POST /sync", wire.JSONHandler(func(r *http.Request, request wire.SyncRequest) (wire.SyncReply, error) {
		return s.Sessions.Sync(r.Context(), workerID, request)
	}))
	mux.Handle("POST /reports", wire.JSONHandler(func(r *http.Request, report wire.Report) (struct{}, error) {
		return struct{}{}, s.Sessions.TakeReport(r.Context(), workerID, report)
	}))
	return mux
}
