package wire

import (
	"context"
	"net"
	"sync"
	"time"
)

// Dial opens a connection, as http.Transport's DialContext does.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// ReadingFirst keeps the answer of a peer that refuses an upload and hangs up. Otherwise
// net/http reports whichever it notices first: that answer, or the write that failed.
func ReadingFirst(dial Dial) Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &readingFirst{Conn: conn, closed: make(chan struct{})}, nil
	}
}

// readingFirst holds back a write's failure until the reading side has had its say, and has closed it.
type readingFirst struct {
	net.Conn
	closing sync.Once
	closed  chan struct{}
}

func (c *readingFirst) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil {
		select {
		case <-c.closed:
		case <-time.After(250 * time.Millisecond):
		}
	}
	return n, err
}

func (c *readingFirst) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
