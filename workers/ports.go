package workers

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// openPort is one connection to a port in the sandbox.
type openPort struct {
	port   uint16
	public bool
	close  context.CancelCauseFunc
}

// relayPort decides by the rules in force here, so that a narrowing that is confirmed has closed its ports.
func relayPort(w *wire.Response, r *http.Request, s *session) error {
	port, _ := strconv.ParseUint(r.PathValue("port"), 10, 16)
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	open, e := &openPort{uint16(port), r.URL.Query().Has("public"), cancel}, s.egress
	e.mu.Lock()
	// Visitors to a link must leave room for the owner's own calls.
	if most := maxUses * 3 / 4; len(e.ports) >= most {
		e.mu.Unlock()
		return wire.Errorf(wire.CodeSandboxBusy, "a session has at most %d connections to its ports open", most)
	}
	e.ports[open] = true
	open.check(e.stack)
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.ports, open)
	}()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	r = r.WithContext(ctx)
	r.SetPathValue("rest", "ports/"+strconv.FormatUint(port, 10))
	// The client speaks first, and must hear that it is connected before it does.
	return s.relay(w, r, func(answer io.Reader) error { return cmp.Or(w.Flush(), w.Relay(answer)) })
}

func (p *openPort) check(stack policy.Stack) {
	if err := stack.CheckPort(p.port, p.public); err != nil {
		p.close(wire.Errorf(wire.CodeForbidden, "%v", err))
	}
}
