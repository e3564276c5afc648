package server

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// blobRoutes carry a worker's bulk data, which would only slow its tunnels.
func (s *Server) blobRoutes() {
	const part = " " + wire.BlobPath + "/sessions/{session}/{epoch}/{part}"
	refOf := func(r *http.Request) wire.Ref {
		epoch, _ := strconv.ParseInt(r.PathValue("epoch"), 10, 64)
		return wire.Ref{SessionID: r.PathValue("session"), Epoch: epoch}
	}
	s.mux.Handle("PUT"+part, s.forWorker(func(w http.ResponseWriter, r *http.Request, workerID string) error {
		stored, err := s.Sessions.StorePart(r.Context(), workerID, refOf(r), r.PathValue("part"), door.PatientBody(w, r))
		if err == nil {
			door.WriteJSON(w, http.StatusOK, stored)
		}
		return err
	}))
	s.mux.Handle("GET"+part, s.sendBlob(func(r *http.Request, workerID string) (io.ReadCloser, int64, error) {
		return s.Sessions.OpenPart(r.Context(), workerID, refOf(r), r.PathValue("part"))
	}))
	s.mux.Handle("GET "+wire.BlobPath+"/layers/{tenant}/{image}/{blob}", s.sendBlob(func(r *http.Request, workerID string) (io.ReadCloser, int64, error) {
		return s.Sessions.Templates.OpenLayer(r.Context(), workerID, r.PathValue("tenant"), r.PathValue("image"), r.PathValue("blob"))
	}))
	s.mux.Handle("GET "+wire.BlobPath+"/bases/{digest}", s.sendBlob(func(r *http.Request, _ string) (io.ReadCloser, int64, error) {
		blob, err := s.Sessions.Templates.OpenBase(r.Context(), r.PathValue("digest"))
		if err != nil {
			return nil, 0, err
		}
		return blob, blob.Size, nil
	}))
}

func (s *Server) forWorker(serve func(w http.ResponseWriter, r *http.Request, workerID string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var workerID string
		secret, err := door.BearerToken(r)
		if err == nil {
			workerID, err = s.Scheduler.Authenticate(r.Context(), secret)
		}
		if err == nil {
			door.Recognise(r.Context())
			err = serve(w, r, workerID)
		}
		if reported, ok := errors.AsType[*wire.Error](err); ok {
			err = problem.New(reported.Code, "%s", reported.Message)
		}
		if err != nil {
			s.writeProblem(w, r, err)
		}
	}
}

func (s *Server) sendBlob(open func(r *http.Request, workerID string) (io.ReadCloser, int64, error)) http.HandlerFunc {
	return s.forWorker(func(w http.ResponseWriter, r *http.Request, workerID string) error {
		content, size, err := open(r, workerID)
		if err != nil {
			return err
		}
		defer content.Close()
		w.Header().Set("Content-Type", bytesType)
		w.Header().Set(wire.SizeHeader, strconv.FormatInt(size, 10))
		w.Header().Set("Trailer", wire.CorruptTrailer)
		w.WriteHeader(http.StatusOK)
		if err := stream.Copy(door.StallWriter{ResponseWriter: w}, content); sdk.HasCode(err, sdk.CodeSnapshotCorrupt) {
			w.Header().Set(wire.CorruptTrailer, s.door.Explain(r.Context(), err).Detail)
		} else if err != nil {
			panic(http.ErrAbortHandler)
		}
		return nil
	})
}
