// Package duplex carries a TCP connection's bytes, and its half-close, over a WebSocket.
package duplex

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/coder/websocket"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
)

// Conn is a connection whose two directions end apart.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// endOfInput is the one text message. Data is binary.
const endOfInput = "eof"

type overSocket struct {
	ctx     context.Context
	socket  *websocket.Conn
	message io.Reader
	ended   bool
}

// OverSocket reads io.EOF only after the other end's CloseWrite. Any other end is an error.
func OverSocket(ctx context.Context, socket *websocket.Conn) Conn {
	socket.SetReadLimit(-1) // a message is never held whole
	return &overSocket{ctx: ctx, socket: socket}
}

func (c *overSocket) Read(p []byte) (int, error) {
	for !c.ended {
		if c.message == nil {
			kind, message, err := c.socket.Reader(c.ctx)
			if err != nil {
				return 0, errors.New("the connection broke: " + err.Error()) // it must not match io.EOF
			} else if c.ended = kind == websocket.MessageText; c.ended {
				_, _ = io.CopyN(io.Discard, message, 64)
				c.socket.CloseRead(c.ctx)
				break
			}
			c.message = message
		}
		n, err := c.message.Read(p)
		if err == io.EOF { // a wrapped one is a break
			c.message, err = nil, nil
		}
		if n > 0 || err != nil {
			return n, err
		}
	}
	return 0, io.EOF
}

func (c *overSocket) Write(p []byte) (int, error) {
	return len(p), c.socket.Write(c.ctx, websocket.MessageBinary, p)
}

func (c *overSocket) CloseWrite() error {
	return c.socket.Write(c.ctx, websocket.MessageText, []byte(endOfInput))
}

func (c *overSocket) Close() error { return c.socket.Close(websocket.StatusNormalClosure, "") }

// Join copies both ways between a client and a server, until the server's output ends
// or either breaks. It closes both.
func Join(client, server Conn) error {
	defer client.Close()
	defer server.Close()
	go func() {
		if err := stream.Copy(server, client); err != nil || server.CloseWrite() != nil {
			_ = server.Close()
		}
	}()
	err := stream.Copy(client, server)
	if err == nil {
		err = cmp.Or(err, client.CloseWrite())
	}
	return err
}
