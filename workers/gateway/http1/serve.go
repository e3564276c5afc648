package http1

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

// lingerTime is how long an unwanted body is discarded, so that a client that
// reads only after it has sent everything still gets the reply.
const lingerTime = 5 * time.Second

// Server serves connections, one request at a time on each.
type Server struct {
	HeadTimeout, IdleTimeout time.Duration
	// Handle must reply. Its context ends when the client goes away.
	Handle func(context.Context, *Exchange)
}

// Exchange is one request and its reply. It reads as the request's body.
type Exchange struct {
	Head
	// Fault is set if the request is malformed. Head is then incomplete.
	Fault error

	conn   net.Conn
	reader *bufio.Reader
	gone   context.CancelFunc
	// next receives true once the client has begun another request, false if it has gone.
	next chan bool

	reading          sync.Mutex
	body             io.Reader
	left             int64
	consumed, closed atomic.Bool

	reply
}

// Serve returns when the connection is of no more use. It reports whether the last
// reply was whole; if not, the caller must close in a way that shows it.
func (s Server) Serve(ctx context.Context, conn net.Conn) (whole bool) {
	ctx, gone := context.WithCancel(ctx)
	defer gone()
	reader := bufio.NewReader(conn)
	for {
		_ = conn.SetReadDeadline(time.Now().Add(s.HeadTimeout))
		head, err := readHead(reader)
		if _, malformed := errors.AsType[Malformed](err); err != nil && !malformed {
			return true
		}
		_ = conn.SetReadDeadline(time.Time{})
		x := &Exchange{Head: head, Fault: err, conn: conn, reader: reader, gone: gone, next: make(chan bool, 1)}
		x.begin()
		s.Handle(ctx, x)
		_ = x.Close()
		if !x.finished {
			return false
		}
		if x.last {
			x.linger()
			return true
		}
		_ = conn.SetReadDeadline(time.Now().Add(s.IdleTimeout))
		if !<-x.next {
			return true
		}
	}
}

func (x *Exchange) begin() {
	x.last = x.Old || x.Fault != nil || httpguts.HeaderValuesContainsToken(x.Header["Connection"], "close")
	x.expecting = !x.Old && x.Length != 0 && httpguts.HeaderValuesContainsToken(x.Header["Expect"], "100-continue")
	x.body, x.left = io.LimitReader(x.reader, x.Length), x.Length
	if x.Length < 0 {
		x.body = httputil.NewChunkedReader(x.reader)
	}
	if x.Length == 0 && x.Fault == nil {
		x.watch()
	}
}

// watch starts when the whole request is read, to notice a client that leaves.
func (x *Exchange) watch() {
	x.consumed.Store(true)
	go func() {
		_, err := x.reader.Peek(1)
		if err != nil && !x.switched.Load() {
			x.gone()
		}
		x.next <- err == nil
	}()
}

// Read reads the body. The first call lets a client that is waiting go on.
func (x *Exchange) Read(p []byte) (int, error) {
	x.reading.Lock()
	defer x.reading.Unlock()
	if x.consumed.Load() {
		return 0, io.EOF
	} else if x.closed.Load() {
		return 0, net.ErrClosed
	}
	x.sendContinue()
	n, err := x.body.Read(p)
	x.left -= int64(n)
	switch {
	case x.Length < 0 && errors.Is(err, io.EOF):
		err = x.readEnd()
	case x.Length > 0 && x.left == 0:
		err = io.EOF
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	case x.Length < 0 && err != nil && !brokenConnection(err):
		err = Malformed("the body's chunks are malformed: " + err.Error())
	}
	if errors.Is(err, io.EOF) {
		x.watch()
	} else if err != nil {
		x.closed.Store(true)
	}
	return n, err
}

func brokenConnection(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.ErrUnexpectedEOF)
}

func (x *Exchange) readEnd() error {
	room := MaxHead
	switch line, err := readLine(x.reader, &room); {
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	case err != nil:
		return err
	case line != "":
		return Malformed("a request cannot have trailers")
	}
	return io.EOF
}

// Close gives up the rest of the body, and ends a Read that is waiting for it.
func (x *Exchange) Close() error {
	if !x.closed.Swap(true) && !x.consumed.Load() {
		return x.conn.SetReadDeadline(time.Now())
	}
	return nil
}

func (x *Exchange) linger() {
	x.reading.Lock()
	defer x.reading.Unlock()
	_ = x.conn.SetWriteDeadline(time.Now().Add(lingerTime))
	if x.CloseWrite() == nil && !x.consumed.Load() {
		_ = x.conn.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, x.conn)
	}
}
