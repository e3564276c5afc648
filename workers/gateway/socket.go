package gateway

import (
	"errors"
	"net"
	"sync"
)

// socket is a TCP connection, to the sandbox or an upstream, that Close can find.
type socket struct {
	net.Conn
	session *Session
	release func()
	closer  sync.Once
	// unread is returned by Read before anything else.
	unread []byte
}

// track takes the connection over. It calls release when that is closed, which
// is at once if the session is.
func (s *Session) track(conn net.Conn, release func()) (*socket, error) {
	tracked := &socket{Conn: conn, session: s, release: release}
	s.mu.Lock()
	open := s.sockets != nil
	if open {
		s.sockets[tracked] = struct{}{}
	}
	s.mu.Unlock()
	if !open {
		tracked.reset()
		return nil, net.ErrClosed
	}
	return tracked, nil
}

func (c *socket) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *socket) CloseWrite() error { return closeWrite(c.Conn) }

func closeWrite(conn any) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c *socket) Close() (err error) {
	c.closer.Do(func() {
		err = c.Conn.Close()
		c.session.mu.Lock()
		delete(c.session.sockets, c)
		c.session.mu.Unlock()
		c.release()
	})
	return err
}

// reset discards what the kernel has yet to send, and shows the peer an error.
func (c *socket) reset() {
	if tcp, ok := c.Conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}

// socketOf finds the socket under any layers of TLS.
func socketOf(conn net.Conn) *socket {
	for {
		if found, ok := conn.(*socket); ok {
			return found
		}
		conn = conn.(interface{ NetConn() net.Conn }).NetConn()
	}
}
