package gateway

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/http1"
)

// How much a sandbox may send over HTTP/2 ahead of its upstream.
const streamWindow, connectionWindow = 256 << 10, 512 << 10

func (s *Session) serveHTTP1(in *inbound, conn net.Conn) {
	var unframed bool
	server := http1.Server{HeadTimeout: handshakeTimeout, IdleTimeout: idleTimeout, Handle: func(ctx context.Context, x *http1.Exchange) {
		unframed = x.Old
		s.handle(ctx, in, x, x.Head, x.Fault)
	}}
	// In HTTP/1.0 a plain close would look like the body's end.
	if whole := server.Serve(s.ctx, conn); !whole && unframed {
		in.reset()
	}
}

func (s *Session) serveHTTP2(in *inbound, conn *tls.Conn) {
	listener := &oneConn{conn: conn, local: conn.LocalAddr(), done: make(chan struct{})}
	server := http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serveStream(in, w, r) }),
		BaseContext: func(net.Listener) context.Context { return s.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				_ = listener.Close()
			}
		},
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 64 << 10,
			MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: connectionWindow,
		},
		MaxHeaderBytes: http1.MaxHead, IdleTimeout: idleTimeout, DisableGeneralOptionsHandler: true,
		// A sandbox must not be able to fill the worker's log.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	_ = server.Serve(listener)
}

func (s *Session) serveStream(in *inbound, w http.ResponseWriter, r *http.Request) {
	c := &stream{ReadCloser: r.Body, writer: w}
	defer c.end()
	if !s.enter() {
		return
	}
	defer s.work.Done()
	_, fault := http1.ContentLength(r.Header)
	if hosts := r.Header["Host"]; len(hosts) > 1 || (len(hosts) == 1 && !strings.EqualFold(hosts[0], r.Host)) {
		fault = http1.Malformed("the request's Host and :authority differ")
	} else if !httpguts.ValidHeaderFieldName(r.Method) {
		fault = http1.Malformed("the request's method is malformed")
	}
	header := r.Header.Clone()
	header.Set("Host", r.Host)
	for name := range r.Trailer {
		header.Add("Trailer", name)
	}
	for _, values := range header {
		for i := range values { // as an upstream that speaks HTTP/1.1 would get them
			values[i] = strings.Trim(values[i], " \t")
		}
	}
	_ = s.contain(func() error {
		s.handle(r.Context(), in, c, http1.Head{Method: r.Method, Target: r.RequestURI, Header: header, Length: r.ContentLength}, fault)
		return nil
	})
}

// oneConn lets an http.Server serve a single connection.
type oneConn struct {
	conn   net.Conn
	local  net.Addr
	done   chan struct{}
	closer sync.Once
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn != nil {
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConn) Addr() net.Addr { return l.local }

func (l *oneConn) Close() error {
	l.closer.Do(func() { close(l.done) })
	return nil
}

// stream is a client that speaks HTTP/2.
type stream struct {
	io.ReadCloser
	writer   http.ResponseWriter
	finished bool

	// The writer must not be touched once its handler has returned.
	mu    sync.Mutex
	ended bool
}

func (c *stream) Start(status int, header http.Header) error {
	own := c.writer.Header()
	own["Date"], own["Content-Type"] = nil, nil // or net/http adds its own
	for name, values := range header {
		own[name] = values
	}
	c.writer.WriteHeader(status)
	if header["Content-Length"] != nil {
		return nil
	}
	return http.NewResponseController(c.writer).Flush()
}

func (c *stream) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.writer.Write(p)
	if err == nil {
		err = http.NewResponseController(c.writer).Flush()
	}
	return n, err
}

func (c *stream) Finish(trailer http.Header) error {
	for name, values := range trailer {
		c.writer.Header()[http.TrailerPrefix+name] = values
	}
	c.finished = true
	return nil
}

func (c *stream) Interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		_ = http.NewResponseController(c.writer).SetWriteDeadline(time.Now().Add(-time.Second))
	}
}

func (c *stream) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended = true; !c.finished {
		panic(http.ErrAbortHandler) // net/http's way to reset a stream
	}
}
