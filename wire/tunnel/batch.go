package tunnel

import (
	"bufio"
	"cmp"
	"io"
	"net"
	"net/http"
	"sync"
)

// batchSize is a message of bulk data, with room for its framing.
const batchSize = 264 << 10

// batcher lies under the worker's WebSocket, whose library reads and writes 4 KiB at
// a time. It makes a whole message one system call.
type batcher struct {
	// transport opens the connection, and the rest is set once it has.
	transport http.RoundTripper
	io.Closer
	io.Reader

	mu      sync.Mutex
	out     *bufio.Writer
	holding bool
}

func (b *batcher) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := cmp.Or(b.transport, http.DefaultTransport).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if conn, upgraded := reply.Body.(io.ReadWriteCloser); upgraded {
		b.Closer, b.Reader, b.out = conn, bufio.NewReaderSize(conn, batchSize), bufio.NewWriterSize(conn, batchSize)
		reply.Body = b
	}
	return reply, nil
}

// Write sends at once what the library writes by itself, such as a pong.
func (b *batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n, err := b.out.Write(p)
	if err == nil && !b.holding {
		err = b.out.Flush()
	}
	return n, err
}

func (b *batcher) hold(holding bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holding = holding
	return b.out.Flush()
}

// batched is the WebSocket over a batcher.
type batched struct {
	net.Conn
	under *batcher
}

func (c batched) Write(p []byte) (int, error) {
	errHold := c.under.hold(true)
	n, err := c.Conn.Write(p)
	return n, cmp.Or(errHold, err, c.under.hold(false))
}
