package workers

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/process"
)

// maxUses bounds the calls, streams and commands that one session has open, and
// with them the worker's sockets and goroutines.
const maxUses = 512

func (w *worker) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("POST /converge", wire.JSONHandler(w.serveAssignment))
	mux.Handle("POST /cut", wire.JSONHandler(w.serveCut))
	return mux
}

// serveAssignment answers once the session has got where the assignment wants
// it, or has gone.
func (w *worker) serveAssignment(r *http.Request, assignment wire.Assignment) (wire.Observation, error) {
	s := w.convergeAll([]wire.Assignment{assignment})[0]
	if s == nil {
		return wire.Observation{Ref: assignment.Ref, Phase: wire.PhaseGone}, nil
	}
	if assignment.Want == wire.WantQuarantine {
		return s.awaitStep(r.Context(), func(seen wire.Observation) bool { return seen.Frozen || !seen.Cut }), nil
	}
	running := s.running
	if s.ctx.Err() != nil {
		running = nil
	}
	select {
	case <-running:
		_ = s.egress.awaitRevision(r.Context(), assignment.Rules) // the answer says how far it has got
	case <-s.gone:
	case <-r.Context().Done():
	}
	return s.observe(), nil
}

func (w *worker) dataRoutes() *http.ServeMux {
	const prefix = "/sessions/{session}/{epoch}"
	mux := http.NewServeMux()
	mux.Handle("POST /inspect", wire.JSONHandler(w.serveInspection))
	mux.Handle("POST /canaries", wire.JSONHandler(w.serveCanaries))
	mux.Handle("POST /metrics", wire.JSONHandler(w.serveMetrics))
	mux.Handle("POST "+prefix+"/processes", w.onSession(startProcess))
	mux.Handle("GET "+prefix+"/processes/{process}/output", w.onSession(attachProcess))
	mux.Handle("POST /capture", wire.JSONHandler(w.serveCapture))
	mux.Handle("POST /fetch", wire.JSONHandler(w.serveFetch))
	mux.Handle("GET /base", wire.Handler(w.serveBase))
	mux.Handle("POST "+prefix+"/ports/{port}", w.onSession(relayPort))
	mux.Handle(prefix+"/agent/{rest...}", w.onSession(relayToAgent))
	return mux
}

func (w *worker) onSession(serve func(*wire.Response, *http.Request, *session) error) wire.Handler {
	return func(response *wire.Response, r *http.Request) error {
		epoch, _ := strconv.ParseInt(r.PathValue("epoch"), 10, 64)
		s, err := w.session(wire.Ref{SessionID: r.PathValue("session"), Epoch: epoch})
		if err != nil {
			return err
		}
		ctx, release := s.untilCut(r.Context())
		defer release()
		select {
		case <-s.running:
		case <-s.ctx.Done():
		case <-ctx.Done():
		}
		defer s.use()()
		s.awaitRelease(ctx)
		if err := cmp.Or(context.Cause(s.ctx), context.Cause(ctx)); err != nil {
			return err
		}
		// A signal is the way out of being over the limit.
		if s.overused() && !strings.HasSuffix(r.URL.Path, "/signal") {
			return wire.Errorf(wire.CodeSandboxBusy, "a session has at most %d calls, streams and commands open", maxUses)
		}
		if err := serve(response, r.WithContext(ctx), s); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		return nil
	}
}

func (s *session) overused() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.uses > maxUses
}

func startProcess(w *wire.Response, r *http.Request, s *session) error {
	var request wire.StartProcess
	if err := wire.Decode(r.Body, &request); err != nil {
		return err
	}
	if !ids.Valid(request.ID) {
		return wire.Errorf(wire.CodeInternal, "%q is not a process ID", request.ID)
	}
	reader, err := s.processes.Start(s.withEnv(request))
	if err != nil {
		return err
	}
	return sendOutput(r.Context(), w, reader)
}

func attachProcess(w *wire.Response, r *http.Request, s *session) error {
	offset, _ := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64)
	reader, err := s.processes.Attach(r.PathValue("process"), offset)
	if err != nil {
		return err
	}
	return sendOutput(r.Context(), w, reader)
}

func sendOutput(ctx context.Context, w *wire.Response, reader *process.Reader) (err error) {
	defer reader.Close()
	frame := wire.JSONFrame(wire.FrameStart, wire.Started{PID: reader.PID})
	for err == nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := w.Frame(frame); err != nil || frame.Kind == wire.FrameEnd {
			return err
		}
		frame, err = reader.Next(ctx)
	}
	return err
}

// relayToAgent passes a call on, and only the body of the answer back.
func relayToAgent(w *wire.Response, r *http.Request, s *session) error {
	return s.relay(w, r, w.Relay)
}

// relay passes a request on to the guest agent, and gives its answer to take.
func (s *session) relay(w *wire.Response, r *http.Request, take func(answer io.Reader) error) error {
	// Connections to a dead sandbox hang, so its end must break them.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()

	var body io.Reader = http.NoBody
	if r.ContentLength != 0 {
		body = w.Duplex(r)
	}
	if r.Method == http.MethodPut { // a file, whose every piece would cost gVisor a wake-up
		body = stream.Filling{Reader: body}
	}
	answer, err := s.box.Agent.Open(ctx, r.Method, "/"+r.PathValue("rest")+"?"+r.URL.RawQuery, body)
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	} else if err != nil {
		return wire.FromGuest(err)
	}
	defer answer.Close()
	return take(answer)
}
