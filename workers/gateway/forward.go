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
	"strings"
	"sync/atomic"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/http1"
)

// forward sends an admitted request, once, and passes the reply back.
func (x *exchange) forward(header http.Header) {
	status, err := 0, errPanic
	defer func() { x.finish(status, err) }()
	defer context.AfterFunc(x.ctx, func() { _ = x.client.Close() })()

	attempt := &attempt{flow: x.flow}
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
	if status = response.StatusCode; status == http.StatusSwitchingProtocols {
		err = x.switchProtocols(response)
	} else {
		err = x.reply(response)
	}
}

func (x *exchange) outgoing(header http.Header, attempt *attempt) *http.Request {
	if header["User-Agent"] == nil {
		header["User-Agent"] = []string{""} // or net/http adds its own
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
}

var safeMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions}

func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	// net/http would repeat a POST that has an Idempotency-Key, or that HTTP/2 refused.
	if a.written.Load() && !slices.Contains(safeMethods, a.request.Method) {
		a.replayed.Store(true)
		a.cancel()
	}
	if conn, ok := info.Conn.(*tls.Conn); !ok || conn.ConnectionState().NegotiatedProtocol != "h2" {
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

func (x *exchange) hideIn(header http.Header) {
	for _, values := range header {
		for i := range values {
			values[i] = x.hidden.String(values[i])
		}
	}
}

func (x *exchange) reply(response *http.Response) error {
	header, body := endToEnd(response.Header), x.inbound(response.Body)
	encoding := strings.ToLower(header.Get("Content-Encoding"))
	whole := response.StatusCode != http.StatusPartialContent && response.ContentLength != 0 && x.request.Method != http.MethodHead
	if len(x.hidden) > 0 && whole && (encoding == "gzip" || encoding == "x-gzip") {
		body = x.hidden.Gzip(body)
		header.Del("Content-Length")
	} else {
		body = x.hidden.Reader(body)
	}
	if response.ContentLength == 0 && x.http2 && header["Content-Length"] == nil {
		// No body is coming. gRPC needs such a head and the stream's end in one frame.
		header["Content-Length"] = []string{}
	}
	for name := range response.Trailer {
		header.Add("Trailer", name)
	}
	stop := context.AfterFunc(x.ctx, x.client.Interrupt)
	defer stop()
	if err := x.client.Start(response.StatusCode, header); err != nil {
		return err
	}
	if err := pump(x.client, body); err != nil {
		return err
	}
	x.free()
	x.hideIn(response.Trailer)
	return x.client.Finish(response.Trailer)
}

func (x *exchange) switchProtocols(response *http.Response) error {
	upstream, writable := response.Body.(io.ReadWriter)
	if x.request.Channel != policy.ChannelWebSocket || !writable || !upgradesToWebSocket(response.Header) {
		err := errors.New("the upstream switched to a protocol that was not asked for")
		x.failure(err).send(x.client, x.sent)
		return err
	}
	client := x.client.(*http1.Exchange)
	x.own(x.in.socket)
	fromClient, err := client.Switch(response.Header)
	if err != nil {
		return err
	}
	if err := x.splice(fromClient, client, upstream); err != nil {
		return err
	}
	return client.Finish(nil)
}
