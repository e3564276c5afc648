// Package tunnel carries HTTP in both directions over one WebSocket, which the
// worker dials, so that a worker needs no inbound port.
package tunnel

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/hashicorp/yamux"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Lane is one of a worker's tunnels. Leases and stops have their own, so that
// they never wait behind a file transfer.
type Lane string

// The lanes that every worker opens.
const (
	Control Lane = "control"
	Data    Lane = "data"
)

// Lanes lists them.
var Lanes = []Lane{Control, Data}

// MovePath is the call, on either lane, by which a server that is stopping has the worker open it elsewhere.
const MovePath = "/move"

// Path is where the server accepts tunnels; the lane's name follows it.
const Path = "/worker/v1/tunnel/"

// Tunnel is one end of a connection. Its Client calls the other end.
type Tunnel struct {
	*wire.Client
	session *yamux.Session
}

// Accept upgrades a request that the caller has authenticated.
func Accept(w http.ResponseWriter, r *http.Request) (*Tunnel, error) {
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil, err
	}
	return open(connOf(socket), yamux.Server)
}

func connOf(socket *websocket.Conn) net.Conn {
	return abruptConn{websocket.NetConn(context.Background(), socket, websocket.MessageBinary), socket}
}

func open(conn net.Conn, role func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error)) (*Tunnel, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.KeepAliveInterval = 5 * time.Second
	config.ConnectionWriteTimeout = 15 * time.Second
	config.StreamCloseTimeout = 10 * time.Second
	config.MaxStreamWindowSize = 1 << 20

	session, err := role(conn, config)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	dial := func(context.Context) (net.Conn, error) {
		opened, err := session.Open()
		if err != nil {
			return nil, err
		}
		return stream{opened}, nil
	}
	return &Tunnel{Client: wire.Through(telemetry.Carry{Transport: wire.NewTransport(dial)}, wire.OnePeer), session: session}, nil
}

// Serve answers the other end's calls until the tunnel breaks or ctx ends.
func (t *Tunnel) Serve(ctx context.Context, routes *http.ServeMux) {
	defer t.Close()
	defer context.AfterFunc(ctx, t.Close)()
	server := &http.Server{Handler: telemetry.Continue(routes), ReadHeaderTimeout: time.Minute}
	_ = server.Serve(t.session)
	_ = server.Close()
}

// Close breaks the tunnel and every call in it.
func (t *Tunnel) Close() {
	_ = t.session.Close()
	t.Client.Close()
}

// abruptConn skips the closing handshake, which a dead peer would stall.
type abruptConn struct {
	net.Conn
	socket *websocket.Conn
}

func (c abruptConn) Close() error { return c.socket.CloseNow() }

// stream makes Close interrupt a blocked Read, as net/http expects. In yamux,
// Close only ends the writing half.
type stream struct{ net.Conn }

func (s stream) Close() error {
	_ = s.SetDeadline(time.Now())
	return s.Conn.Close()
}
