package door

import (
	"cmp"
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// lobby holds the connections that carry no known caller's request: new ones, idle ones and strangers'.
// When it is full the longest wait is ended, since refusing the newcomer would let a flood keep a kill out.
// An address that holds half of it ends only its own.
type lobby struct {
	room int

	mu        sync.Mutex
	all       map[net.Conn]*connection
	waiting   list.List
	byAddress map[string]*list.List
}

type connection struct {
	net.Conn
	address string
	// place is in waiting, and ownPlace in its address's list.
	place, ownPlace *list.Element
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
		peer, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
		l.all[conn] = &connection{Conn: conn, address: network(peer.Addr().Unmap())}
	}
	switch c := l.all[conn]; {
	case c == nil:
	case state == http.StateHijacked || state == http.StateClosed:
		l.release(c)
		delete(l.all, conn)
	default: // being active proves nothing, but it begins a new wait
		l.release(c)
		l.queue(c)
	}
}

func (l *lobby) queue(c *connection) {
	own := cmp.Or(l.byAddress[c.address], list.New())
	l.byAddress[c.address], c.place, c.ownPlace = own, l.waiting.PushBack(c), own.PushBack(c)
	switch {
	case l.waiting.Len() <= l.room:
	case own.Len() > l.room/2:
		l.evict(own.Front().Value.(*connection))
	default:
		l.evict(l.waiting.Front().Value.(*connection))
	}
}

func (l *lobby) release(c *connection) {
	if c.place == nil {
		return
	}
	own := l.byAddress[c.address]
	l.waiting.Remove(c.place)
	if own.Remove(c.ownPlace); own.Len() == 0 {
		delete(l.byAddress, c.address)
	}
	c.place = nil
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
