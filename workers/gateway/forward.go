package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"
)

// forward sends an admitted request, once, and passes the reply back.
func (x *exchange) forward(header http.Header) {
	status, err := 0, errPanic
	attempt := &attempt{flow: x.flow}
	defer func() {
		x.endCall(attempt.written.Load(), status, err)
		x.finish(status, err)
	}()
	defer context.AfterFunc(x.ctx, func() { _ = x.client.Close() })()

	response, err := x.session.upstreams.transport(x.http2).RoundTrip(x.outgoing(header, attempt))
	if err != nil {
		if attempt.replayed.Load() {
			err = errors.New("the connection was lost after the request was sent, and it is not sent twice")
		}
		if denial := cmp.Or(x.guarded(err), x.cutDecision()); denial != nil {
			x.denial(denial).send(x.client, x.sent)
		} else {
			x.failure(err).send(x.client, x.sent)
		}
		return
	}
	defer response.Body.Close()
	x.hideIn(response.Header)
	x.spareObject(response)
	if status = response.StatusCode; status == http.StatusSwitchingProtocols {
		err = x.switchProtocols(response)
	} else {
		err = x.reply(response, attempt.ahead)
	}
}

func (x *exchange) outgoing(header http.Header, attempt *attempt) *http.Request {
	if header["User-Agent"] == nil {
		header["User-Agent"] = []string{""} // or net/http adds its own
	}
	if x.call != nil {
		header.Set("Accept-Encoding", "identity") // so that the reply can be read as it passes
	}
	request := &http.Request{Method: x.request.Method, URL: x.url, Host: x.authority, Header: header, ContentLength: x.length}
	if x.length != 0 {
		request.Body = struct {
			io.Reader
			io.Closer
		}{x.outbound(io.MultiReader(bytes.NewReader(x.body.raw), x.client)), x.client}
	}
	if x.length < 0 {
		request.TransferEncoding = []string{"chunked"}
	}
	return request.WithContext(httptrace.WithClientTrace(context.WithValue(x.ctx, flowKey{}, x.flow), &httptrace.ClientTrace{
		GotConn: attempt.gotConn, PutIdleConn: attempt.putIdleConn,
		WroteHeaders: func() { attempt.written.Store(true) }, WroteRequest: attempt.wroteRequest,
	}))
}

// attempt follows a request onto its connection, so that a cut can reach it there.
type attempt struct {
	*flow
	written, replayed atomic.Bool
	// ahead is set if the reply comes over TLS on a connection of its own.
	ahead *readAhead
}

var safeMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions}

func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	// net/http would repeat a POST that has an Idempotency-Key, or that HTTP/2 refused.
	if a.written.Load() && !slices.Contains(safeMethods, a.request.Method) {
		a.replayed.Store(true)
		a.cancel()
	}
	a.ahead = nil
	if conn, secure := info.Conn.(*tls.Conn); !secure || conn.ConnectionState().NegotiatedProtocol != "h2" {
		if secure {
			a.ahead = conn.NetConn().(*readAhead)
		}
		a.own(socketOf(info.Conn))
		return
	}
	// HTTP/2 starts no stream for a context that has ended.
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ctx.Err() == nil {
		a.shared = socketOf(info.Conn)
	}
}

func (a *attempt) wroteRequest(httptrace.WroteRequestInfo) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.shared = nil
}

// putIdleConn lets go of a connection whose next request is not this flow's.
func (a *attempt) putIdleConn(error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sockets = nil
}
