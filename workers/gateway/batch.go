package gateway

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// crypto/tls makes a system call for each record, which costs a download more than
// its ciphers do. The types here move many records at a time, and never wait for more.

// maxRecord is more than a TLS record can take on the wire.
const maxRecord = 19 << 10

// readAhead goes under an upstream's TLS. It has a buffer only while data is pouring in.
type readAhead struct {
	net.Conn
	buffer  *[largeBuffer]byte
	unread  []byte
	pouring bool
	// waiting is len(unread), for other goroutines.
	waiting atomic.Int64
}

func (c *readAhead) NetConn() net.Conn { return c.Conn }

func (c *readAhead) Read(p []byte) (int, error) {
	if c.buffer == nil && !c.pouring {
		n, err := c.Conn.Read(p)
		c.pouring = n >= smallBuffer
		return n, err
	}
	if c.buffer == nil {
		buffer := largeBuffers.Get().(*[largeBuffer]byte)
		n, err := c.Conn.Read(buffer[:])
		if n == 0 { // a socket returns data or an error, not both
			largeBuffers.Put(buffer)
			return 0, err
		}
		c.buffer, c.unread, c.pouring = buffer, buffer[:n], n >= smallBuffer
	}
	n := copy(p, c.unread)
	if c.unread = c.unread[n:]; len(c.unread) == 0 {
		largeBuffers.Put(c.buffer)
		c.buffer, c.unread = nil, nil
	}
	c.waiting.Store(int64(len(c.unread)))
	return n, nil
}

// gather reads a body that has this connection to itself for as long as whole
// records of it are at hand.
func (c *readAhead) gather(body io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := body.Read(p)
		for err == nil && len(p)-n >= smallBuffer && c.waiting.Load() >= maxRecord {
			var more int
			more, err = body.Read(p[n:])
			n += more
		}
		return n, err
	})
}

// cork goes under the sandbox's TLS, and can hold its writes.
type cork struct {
	net.Conn
	mu   sync.Mutex
	held []byte
}

func (c *cork) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return c.Conn.Write(p)
	}
	if len(c.held)+len(p) > cap(c.held) {
		if _, err := c.Conn.Write(c.held); err != nil {
			return 0, err
		}
		c.held = c.held[:0]
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

// corkedTLS sends the records of one Write together.
type corkedTLS struct {
	*tls.Conn
	under *cork
}

func (c corkedTLS) Write(p []byte) (int, error) {
	if len(p) <= smallBuffer {
		return c.Conn.Write(p)
	}
	buffer := largeBuffers.Get().(*[largeBuffer]byte)
	defer largeBuffers.Put(buffer)
	c.under.mu.Lock()
	c.under.held = buffer[:0]
	c.under.mu.Unlock()

	n, err := c.Conn.Write(p)

	c.under.mu.Lock()
	defer c.under.mu.Unlock()
	if err == nil {
		_, err = c.under.Conn.Write(c.under.held)
	}
	c.under.held = nil
	return n, err
}
