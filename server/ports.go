package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/bulkhead-sandbox/bulkhead/internal/duplex"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func (s *Server) portRoutes() {
	changeRoute(s, route{
		pattern: "POST /v1/sessions/{id}/links", id: "create-link", status: http.StatusCreated, summary: "Open a link to a port",
		description: "The link has an origin of its own, and takes HTTP and WebSocket. Its URL and token are returned only here.",
	}, s.Sessions.CreateLink)
	listUnderRoute(s, route{pattern: "GET /v1/sessions/{id}/links", id: "list-links", summary: "List a session's open links, newest first"}, s.Sessions.ListLinks)
	deleteRoute(s, route{pattern: "DELETE /v1/links/{id}", id: "delete-link", summary: "Close a link, and its connections"}, s.Sessions.DeleteLink)
	streamRoute(s, route{
		pattern: "GET /v1/sessions/{id}/tunnel", id: "tunnel", status: http.StatusSwitchingProtocols, summary: "Connect to a TCP port over WebSocket",
		description: "Binary messages carry the bytes both ways. A text message ends its sender's direction.",
	}, serveTunnelToPort)
	streamRoute(s, route{
		pattern: "GET /v1/sessions/{id}/cdp", id: "cdp", status: http.StatusSwitchingProtocols, summary: "Drive the session's Chromium over CDP",
		description: "For Playwright's connectOverCDP. The policy must open port 9222.",
	}, serveCDP)
}

func requireUpgrade(r *http.Request) error {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return problem.Invalid("Upgrade", "this route is a WebSocket")
	}
	return nil
}

func (x exchange) openPort(sessionID string, port uint16, via string) (*sessions.Port, error) {
	if err := requireUpgrade(x.r); err != nil {
		return nil, err
	}
	return x.Sessions.OpenPort(x.ctx, x.caller, sessionID, port, via)
}

func serveTunnelToPort(x exchange, in *struct {
	Resource
	Port uint16 `query:"port" required:"true" minimum:"1" maximum:"65535"`
}) error {
	port, err := x.openPort(in.ID, in.Port, "tunnel")
	if err != nil {
		return err
	}
	conn, err := port.Dial(x.ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if socket, err := websocket.Accept(x.w, x.r, nil); err == nil { // else Accept has answered
		_ = duplex.Join(duplex.OverSocket(x.ctx, socket), conn)
	}
	return nil
}

// transportTo makes one connection for each request, which ends when ctx does.
func transportTo(ctx context.Context, port *sessions.Port) *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaders,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := port.Dial(ctx)
			return portConn{conn}, err
		},
	}
}

// portConn has no deadlines, which an http.Transport never sets.
type portConn struct{ duplex.Conn }

func (portConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (portConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (portConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (portConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (portConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

func explainPort(ctx context.Context, err error) error {
	if refusal, ok := errors.AsType[*sdk.Problem](cmp.Or(context.Cause(ctx), err)); ok {
		return refusal
	}
	return problem.New(sdk.CodeSandboxError, "what listens on the port gave no HTTP answer that can be passed on")
}

// serveCDP ends the WebSocket on both sides, so nothing but messages passes: no header in, and no page out onto this origin.
func serveCDP(x exchange, in *Resource) error {
	port, err := x.openPort(in.ID, sdk.BrowserPort, "cdp")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(x.ctx)
	defer cancel()
	browser, err := dialBrowser(ctx, &http.Client{
		Transport: transportTo(ctx, port), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	if err != nil {
		return explainPort(ctx, err)
	}
	defer browser.CloseNow()
	if client, err := websocket.Accept(x.w, x.r, nil); err == nil { // else Accept has answered
		defer client.CloseNow()
		go func() { defer cancel(); relayMessages(ctx, browser, client) }()
		relayMessages(ctx, client, browser)
	}
	return nil
}

func dialBrowser(ctx context.Context, client *http.Client) (*websocket.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	host := fmt.Sprintf("127.0.0.1:%d", sdk.BrowserPort)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host+"/json/version", nil)
	if err != nil {
		return nil, err
	}
	reply, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	var version struct{ WebSocketDebuggerURL string }
	if err := json.NewDecoder(io.LimitReader(reply.Body, wire.MaxAnswer)).Decode(&version); err != nil {
		return nil, err
	}
	socket, _, err := websocket.Dial(ctx, "ws://"+host+"/devtools/browser/"+url.PathEscape(path.Base(version.WebSocketDebuggerURL)), &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // the library owns the body
	return socket, err
}

// relayMessages never holds a message whole.
func relayMessages(ctx context.Context, to, from *websocket.Conn) {
	from.SetReadLimit(-1)
	for {
		kind, message, err := from.Reader(ctx)
		if err != nil {
			return
		}
		out, err := to.Writer(ctx, kind)
		if err != nil || stream.Copy(out, message) != nil || out.Close() != nil {
			return
		}
	}
}
