package door

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// lobby holds the connections that carry no known caller's request: new ones, idle ones and strangers'.
// When it is full the longest wait is ended, since refusing the newcomer would let a flood keep a kill out.
type lobby struct {
	room int

	mu      sync.Mutex
	all     map[net.Conn]*connection
	waiting list.List
}

type connection struct {
	net.Conn
	place *list.Element
	// trusted is whether its last request was a known caller's.
	trusted bool
}

type connectionKey struct{}

// Guard bounds a server's connections.
func (t *Throttle) Guard(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connectionKey{}, conn)
	}
	server.ConnState = t.lobby.track
}

func (l *lobby) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state == http.StateNew {
		l.all[conn] = &connection{Conn: conn}
	}
	c := l.all[conn]
	switch {
	case c == nil || state == http.StateActive: // a first byte proves nothing
	case state == http.StateNew || state == http.StateIdle:
		l.release(c)
		c.place = l.waiting.PushBack(c)
		if l.waiting.Len() > l.room {
			l.evict(l.waiting.Front().Value.(*connection))
		}
	default:
		l.release(c)
		delete(l.all, conn)
	}
}

func (l *lobby) release(c *connection) {
	if c.place != nil {
		l.waiting.Remove(c.place)
		c.place = nil
	}
}

func (l *lobby) evict(c *connection) {
	l.release(c)
	delete(l.all, c.Conn)
	conn := c.Conn
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn() // TLS would wait to say goodbye
	}
	_ = conn.Close()
	throttled.WithLabelValues("waiting_connections").Inc()
}

// begin reports whether the connection's previous request was a known caller's.
func (l *lobby) begin(conn net.Conn) (trusted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.all[conn]; c != nil {
		trusted, c.trusted = c.trusted, false
	}
	return trusted
}

// admit keeps a connection from eviction until it is idle again.
func (l *lobby) admit(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.all[conn]; c != nil {
		l.release(c)
		c.trusted = true
	}
}
