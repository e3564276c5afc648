package guest

import (
	"context"
	"net"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// relayPort dials from inside, so that a server which listens only on loopback can be reached.
// The request's body is its input, and the reply its output.
func relayPort(w *wire.Response, r *http.Request) error {
	input, port := w.Duplex(r), r.PathValue("port")
	conn, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		conn, err = net.Dial("tcp", "[::1]:"+port)
	}
	if err != nil {
		return wire.Errorf(wire.CodePortClosed, "nothing in the sandbox listens on port %s", port)
	}
	defer conn.Close()
	defer context.AfterFunc(r.Context(), func() { _ = conn.Close() })()
	go func() {
		if stream.Copy(conn, input) != nil || conn.(*net.TCPConn).CloseWrite() != nil {
			_ = conn.Close()
		}
	}()
	if err := w.Flush(); err != nil {
		return err
	}
	return w.Relay(conn)
}
