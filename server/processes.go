package server

import (
	"context"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	processPath       = "/v1/sessions/{id}/processes/{process_id}"
	streamDescription = "One JSON event a line. The last is an exit or an error; a stream that stops before that has broken. " +
		"Disconnecting leaves the command running."
)

type startInput struct {
	Resource
	Idempotent
	Body sdk.ProcessRequest
}

func (s *Server) processRoutes() {
	restRoute(s, route{pattern: "POST /v1/sessions/{id}/exec", id: "exec", summary: "Run a command and wait for its result"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Resource
			Idempotent
			Body sdk.ExecRequest
		}) (*sdk.ExecResult, error) {
			return s.Sessions.Exec(ctx, caller, in.ID, in.Body, in.Key)
		})

	streamRoute(s, route{
		pattern: "POST /v1/sessions/{id}/exec/stream", id: "exec-stream",
		summary: "Run a command and stream its output", description: streamDescription, gives: content[sdk.Event](s, linesType),
	}, func(x exchange, in *startInput) error {
		return x.sendOutput(s.Sessions.Start(x.ctx, x.caller, in.ID, in.Body, in.Key))
	})

	restRoute(s, route{
		pattern: "POST /v1/sessions/{id}/processes", id: "start-process", status: http.StatusCreated,
		summary: "Start a command in the background",
	}, func(ctx context.Context, caller *tenants.Caller, in *startInput) (*sdk.Process, error) {
		return s.Sessions.StartInBackground(ctx, caller, in.ID, in.Body, in.Key)
	})

	restRoute(s, route{pattern: "GET /v1/sessions/{id}/processes", id: "list-processes", summary: "List a session's commands, newest first"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Resource
			store.Paging
			State string `query:"state" enum:"running,exited,lost"`
		}) (*sdk.Page[sdk.Process], error) {
			return s.Sessions.ListProcesses(ctx, caller, in.ID, in.State, in.Paging)
		})

	restRoute(s, route{pattern: "GET " + processPath, id: "get-process", summary: "Get a command"},
		func(ctx context.Context, caller *tenants.Caller, in *sessions.ProcessRef) (*sdk.Process, error) {
			return s.Sessions.GetProcess(ctx, caller, *in)
		})

	restRoute(s, route{
		pattern: "GET " + processPath + "/result", id: "get-result",
		summary: "Get a finished command's result", description: "Holds the first MiB of output, and outlasts the session.",
	}, func(ctx context.Context, caller *tenants.Caller, in *struct {
		sessions.ProcessRef
		Encoding string `query:"encoding" enum:"utf8,base64"`
	}) (*sdk.ExecResult, error) {
		return s.Sessions.Result(ctx, caller, in.ProcessRef, in.Encoding)
	})

	streamRoute(s, route{
		pattern: "GET " + processPath + "/output", id: "attach",
		summary: "Stream a command's output from an offset", description: streamDescription, gives: content[sdk.Event](s, linesType),
	}, func(x exchange, in *struct {
		sessions.ProcessRef
		Offset int64 `query:"offset" minimum:"0" doc:"The offset of the last event received"`
	}) error {
		return x.sendOutput(s.Sessions.Attach(x.ctx, x.caller, in.ProcessRef, in.Offset))
	})

	s.processInputRoutes()
}

func (s *Server) processInputRoutes() {
	streamRoute(s, route{
		pattern: "POST " + processPath + "/stdin", id: "write-stdin", status: http.StatusNoContent,
		summary: "Write to a command's input", takes: binary(bytesType),
	}, func(x exchange, in *struct {
		sessions.ProcessRef
		Close bool `query:"close" doc:"End the input afterwards"`
	}) error {
		if err := s.Sessions.WriteStdin(x.ctx, x.caller, in.ProcessRef, door.PatientBody(x.w, x.r), in.Close); err != nil {
			return err
		}
		x.w.WriteHeader(http.StatusNoContent)
		return nil
	})

	emptyRoute(s, route{pattern: "POST " + processPath + "/signal", id: "signal", summary: "Signal a command's whole process tree"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sessions.ProcessRef
			Body sdk.SignalRequest
		}) error {
			return s.Sessions.Signal(ctx, caller, in.ProcessRef, in.Body.Signal)
		})

	emptyRoute(s, route{pattern: "POST " + processPath + "/resize", id: "resize", summary: "Resize a command's terminal"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sessions.ProcessRef
			Body sdk.TTYSize
		}) error {
			return s.Sessions.Resize(ctx, caller, in.ProcessRef, in.Body)
		})
}

func (x exchange) sendOutput(stream *sessions.Stream, err error) error {
	if err != nil {
		return err
	}
	defer stream.Close()
	_ = x.relayOutput(x.ctx, stream, beginLines[sdk.Event](x.w))
	return nil
}

// relayOutput sends a command's events, from its start to its exit or error.
func (s *Server) relayOutput(ctx context.Context, stream *sessions.Stream, send func(sdk.Event) error) error {
	if err := send(sdk.Event{Type: sdk.EventStart, ProcessID: stream.ProcessID, PID: stream.PID}); err != nil {
		return err
	}
	return door.WithHeartbeats(send, sdk.Event{Type: sdk.EventHeartbeat}, func() (event sdk.Event, last bool) {
		event, err := stream.Next()
		if err != nil {
			return sdk.Event{Type: sdk.EventError, Error: s.door.Explain(ctx, err)}, true
		}
		return event, event.Exit != nil
	})
}
