package guest

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// processTable holds each command until the worker says that it has the result.
type processTable struct {
	mu   sync.Mutex
	byID map[string]*process
}

func (t *processTable) add(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[string]*process{}
	}
	t.byID[p.id] = p
}

func (t *processTable) get(id string) *process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *processTable) remove(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
}

func (t *processTable) all() []*process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byID))
}

func (a *agent) onProcess(serve func(*wire.Response, *http.Request, *process) error) wire.Handler {
	return func(w *wire.Response, r *http.Request) error {
		p := a.processes.get(r.PathValue("id"))
		if p == nil {
			return wire.Errorf(wire.CodeProcessNotFound, "the sandbox does not know this process")
		}
		return serve(w, r, p)
	}
}

func (a *agent) startProcess(w *wire.Response, r *http.Request) error {
	var request wire.StartProcess
	if err := wire.Decode(r.Body, &request); err != nil {
		return err
	}
	start := a.spawn
	if request.Cell != nil {
		start = a.startCell
	}
	p, err := start(request)
	if err != nil {
		return err
	}
	a.processes.add(p)
	return attach(w, r, p)
}

func attach(w *wire.Response, r *http.Request, p *process) error {
	offset, _ := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64)
	if err := w.Frame(wire.JSONFrame(wire.FrameStart, wire.Started{PID: int32(p.tree.leader)})); err != nil {
		return err
	}
	return p.output.stream(r.Context(), offset, w.Frame)
}

func writeStdin(w *wire.Response, r *http.Request, p *process) error {
	if err := p.feed(r.Context(), r.Body, r.URL.Query().Has("close")); err != nil {
		return err
	}
	return done(w)
}

var errFinished = wire.Errorf(wire.CodeProcessFinished, "the process has already finished")

func sendSignal(w *wire.Response, r *http.Request, p *process) error {
	var request wire.Signal
	if err := wire.Decode(r.Body, &request); err != nil {
		return err
	}
	signal := unix.SignalNum(request.Name)
	if signal == 0 {
		return wire.Errorf(wire.CodeInvalid, "signal: %q is not a signal's name, such as SIGTERM", request.Name)
	}
	if p.finished() {
		return errFinished
	} else if p.cell != nil {
		p.cell.signal(signal, request.Timeout)
	} else {
		p.signal(signal)
	}
	return done(w)
}

func resize(w *wire.Response, r *http.Request, p *process) error {
	var size wire.TTYSize
	if err := wire.Decode(r.Body, &size); err != nil {
		return err
	}
	if !p.terminal {
		return wire.Errorf(wire.CodeInvalid, "the process has no terminal")
	}
	if p.files.resize(size) != nil {
		return errFinished
	}
	return done(w)
}

func (a *agent) forget(w *wire.Response, _ *http.Request, p *process) error {
	a.processes.remove(p.id)
	p.output.abandon()
	return done(w)
}
