package sessions

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/duplex"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Port is a port in a sandbox that someone has been allowed to reach.
type Port struct {
	box    *sandbox
	actor  *sdk.Actor
	detail portDetail
}

type portDetail struct {
	Port   uint16 `json:"port"`
	Via    string `json:"via"`
	LinkID string `json:"link_id,omitempty"`
	Public bool   `json:"public,omitempty"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	From   string `json:"from,omitempty"`
	// The bytes are counted when a connection closes.
	BytesIn  int64 `json:"bytes_in,omitempty"`
	BytesOut int64 `json:"bytes_out,omitempty"`
}

// checkPort gives the refusal early. The worker decides again for each connection, and for as long as that lasts.
func (s *session) checkPort(tx *store.Tx, port uint16, public bool) error {
	layers, _, errLayers := s.layers(tx)
	stack, err := compiled.Stack(layers)
	if err := cmp.Or(errLayers, err); err != nil {
		return err
	} else if s.Offline {
		return problem.New(sdk.CodeForbidden, "the session is offline, which closes its ports too")
	} else if err := stack.CheckPort(port, public); err != nil {
		return problem.New(sdk.CodeForbidden, "%v", err)
	}
	return nil
}

func portStep(port uint16, summary string) tenants.Step {
	return tenants.Step{Act: policy.Act{Kind: policy.StepPort, Subject: fmt.Sprint(port)}, Action: sdk.Action{Summary: summary, Scope: summary + ", any number of times"}}
}

// OpenPort is for a caller's own connections. Via names the route for the record.
func (s *Service) OpenPort(ctx context.Context, caller *tenants.Caller, sessionID string, port uint16, via string) (*Port, error) {
	return s.openPort(ctx, caller, sessionID, "port.open", portDetail{Port: port, Via: via})
}

// PortRequest is an HTTP request that a caller answers for. It is Public if it brought no credential of its own.
type PortRequest struct {
	Port                    uint16
	Public                  bool
	Via, Method, Path, From string
}

// CheckPublic is for a visitor with no credential, who must neither wake a session nor spend its budgets at a closed port.
func (s *Service) CheckPublic(ctx context.Context, tenantID, sessionID string, port uint16) error {
	_, err := store.View(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) (any, error) {
		row, err := store.Find[session](tx, "session", sessionID)
		if err != nil {
			return nil, err
		}
		return nil, row.checkPort(tx, port, true)
	})
	return err
}

// RequestPort is OpenPort for one request.
func (s *Service) RequestPort(ctx context.Context, caller *tenants.Caller, sessionID string, r PortRequest) (*Port, error) {
	return s.openPort(ctx, caller, sessionID, "port.request", portDetail{
		Port: r.Port, Public: r.Public, Via: r.Via, Method: text.Clip(r.Method, 32), Path: text.Clip(r.Path, 1024), From: r.From,
	})
}

func (s *Service) openPort(ctx context.Context, caller *tenants.Caller, sessionID, record string, detail portDetail) (*Port, error) {
	box, err := s.findAndReach(ctx, caller, sdk.ActionPortsOpen, sessionID)
	if err != nil {
		return nil, err
	}
	open, summary := &Port{box, caller.Actor(), detail}, fmt.Sprintf("connect to port %d", detail.Port)
	if detail.Public {
		summary = "let anyone " + summary
	}
	return open, s.DB.Update(ctx, box.scope(), func(tx *store.Tx) error {
		if err := box.checkPort(tx, detail.Port, detail.Public); err != nil {
			return err
		} else if err := s.pass(tx, caller, box.session, portStep(detail.Port, summary)); err != nil {
			return err
		}
		return s.Evidence.Append(tx, box.deed(caller, record, detail))
	})
}

// Dial connects for as long as ctx lasts.
func (p *Port) Dial(ctx context.Context) (duplex.Conn, error) {
	path := fmt.Sprintf("%s/ports/%d", p.box.ref().Path(), p.detail.Port)
	if p.detail.Public {
		path += "?public"
	}
	input, writer := io.Pipe()
	open, cancel := context.WithCancel(ctx)
	context.AfterFunc(open, func() { input.CloseWithError(context.Cause(open)) })
	output, err := p.box.worker.Open(open, http.MethodPost, path, input)
	if err != nil {
		cancel()
		return nil, p.box.explain(ctx, err)
	}
	conn := &portConn{port: p, output: output, input: writer}
	conn.close = sync.OnceFunc(func() {
		cancel()
		_ = output.Close()
		detail := p.detail
		detail.BytesIn, detail.BytesOut = conn.in.Load(), conn.out.Load()
		closed := p.box.draft("port.close", sdk.OutcomeSucceeded, detail)
		closed.Actor = p.actor
		p.box.service.Evidence.Later(p.box.TenantID, closed)
	})
	return conn, nil
}

type portConn struct {
	port    *Port
	output  io.Reader
	input   *io.PipeWriter
	in, out atomic.Int64
	close   func()
}

func (c *portConn) Read(p []byte) (int, error) {
	n, err := c.output.Read(p)
	c.out.Add(int64(n))
	c.port.box.countOut(n)
	return n, err
}

func (c *portConn) Write(p []byte) (int, error) {
	n, err := c.input.Write(p)
	c.in.Add(int64(n))
	return n, err
}

func (c *portConn) CloseWrite() error { return c.input.Close() }

func (c *portConn) Close() error {
	c.close()
	return nil
}
