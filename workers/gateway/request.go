package gateway

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/http1"
)

// client is the sandbox's end of one request, in either version of HTTP. It reads
// as the request's body; Close ends a Read that is waiting.
type client interface {
	io.ReadWriteCloser
	Start(status int, header http.Header) error
	// Finish ends the reply. One that is never finished is an error to the client.
	Finish(trailer http.Header) error
	// Interrupt fails the reply's writes, even one that is waiting.
	Interrupt()
}

// exchange is a flow that speaks HTTP.
type exchange struct {
	*flow
	in     *inbound
	client client
	http2  bool
	// sent are the headers as they came.
	sent      http.Header
	authority string
	url       *url.URL
	body      requestBody
}

// handle serves one request, whatever came before it on the connection.
func (s *Session) handle(ctx context.Context, in *inbound, c client, head http1.Head, fault error) {
	request := policy.Request{Channel: policy.ChannelHTTP, Scheme: "http", Port: in.dialled.Port(), Method: head.Method}
	if in.secure {
		request.Scheme = "https"
	}
	x := &exchange{flow: s.newFlow(ctx, request), in: in, client: c, sent: head.Header}
	defer x.cancel()
	defer x.release()
	_, old := c.(*http1.Exchange)
	x.http2, x.length, x.sign = !old, head.Length, x.signRequest
	refusal := cmp.Or(x.parse(head), x.takeInstructions())
	if fault != nil {
		refusal = deny(CodeMalformedRequest, "%v", fault)
	}
	if !s.requests.TryAcquire(1) {
		// A stream is reset instead. Its client need never take the body, and it has no slot to bound that.
		if denial := s.overflow(x.request, "requests"); !x.http2 {
			x.denial(denial).send(c, x.sent)
		}
		return
	}
	defer s.requests.Release(1)
	defer x.freeBody()

	if denial := x.serve(refusal); denial != nil {
		x.refuse(denial)
		if p := x.denial(denial); !x.refusePush(p) {
			p.send(c, x.sent)
		}
	}
}

func (x *exchange) serve(refusal *policy.Decision) *policy.Decision {
	if x.request.Host == ownHost && refusal == nil {
		return x.ask()
	}
	header, denial := x.admit(func(rules *Rules) *policy.Decision {
		x.request.Headers = visibleHeaders(x.header, rules.Secrets, x.request)
		if denial := cmp.Or(x.findDecoy(rules.Decoys, x.sent, nil), refusal); denial != nil || x.passed != nil {
			return denial
		}
		return x.readBody(rules)
	})
	if denial == nil {
		x.forward(header)
	}
	return denial
}

// parse fills in the request as it would leave, so that nothing changes after the
// decision, and says why it cannot leave at all.
func (x *exchange) parse(head http1.Head) *policy.Decision {
	x.header, x.authority = endToEnd(head.Header), head.Header.Get("Host")
	x.header.Del("Host")
	if agents := x.header["User-Agent"]; len(agents) > 1 { // net/http would send only the first
		x.header.Set("User-Agent", strings.Join(agents, ", "))
	}
	if httpguts.HeaderValuesContainsToken(head.Header["Te"], "trailers") {
		x.header.Set("Te", "trailers")
	}
	// Any other upgrade is dropped, and the request goes on as a plain one.
	if !x.http2 && !head.Old && head.Method == http.MethodGet && head.Length == 0 && upgradesToWebSocket(head.Header) {
		x.request.Channel = policy.ChannelWebSocket
		x.header["Connection"], x.header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	}
	target, named := head.Target, x.authority
	if rest, absolute := strings.CutPrefix(target, x.request.Scheme+"://"); absolute {
		end := strings.IndexAny(rest+"/", "/?")
		named, target = rest[:end], "/"+strings.TrimPrefix(rest[end:], "/")
	}
	var query bool
	x.request.Path, x.request.Query, query = strings.Cut(target, "?")
	x.head = int64(len(head.Method) + len(target) + len(x.authority) + len("  HTTP/1.1\r\nHost: \r\n\r\n"))
	for name, values := range x.header {
		for _, value := range values {
			x.head += int64(len(name) + len(": \r\n") + len(value))
		}
	}
	mismatch := x.parseAuthority()
	x.url = &url.URL{
		Scheme: x.request.Scheme, Host: x.hostPort(), Opaque: x.request.Path, RawQuery: x.request.Query, ForceQuery: query,
	}
	if strings.HasPrefix(x.url.Opaque, "//") { // which would be taken for an authority
		x.url.Opaque, x.url.Path, x.url.RawPath = "", unescape(x.request.Path), x.request.Path
	}
	switch {
	case head.Method == http.MethodConnect:
		return deny(CodeMalformedRequest, "CONNECT is refused: the gateway needs no proxy settings, so connect to the host itself")
	case !strings.HasPrefix(target, "/") || x.url.RequestURI() != target ||
		strings.ContainsFunc(target, func(r rune) bool { return r <= ' ' || r == 0x7f || r == '#' }):
		return deny(CodeMalformedRequest, "the request's target is not a path with an optional query")
	case !strings.EqualFold(named, x.authority):
		return deny(CodeNameMismatch, "the request's target names %.100q, but its Host is %.100q", named, x.authority)
	case head.Header["Trailer"] != nil:
		return deny(CodeMalformedRequest, "a request cannot have trailers, which would come after the decision")
	}
	return mismatch
}

func (x *exchange) parseAuthority() *policy.Decision {
	name, port, err := net.SplitHostPort(x.authority)
	if err != nil {
		if name, port = x.authority, "80"; x.in.secure {
			port = "443"
		}
	}
	host, err := policy.CanonicalHost(name)
	x.request.Host = cmp.Or(host, x.in.tlsName, x.in.dialled.Addr().String())
	if denial := x.in.disagrees(x.request.Host); denial != nil && (err == nil || denial.Code == CodeBareAddress) {
		return denial
	}
	switch {
	case net.ParseIP(strings.Trim(name, "[]")) != nil:
		return deny(CodeBareAddress, "%s is a bare address; connect by a host name", name)
	case err != nil || !httpguts.ValidHostHeader(x.authority) || strings.Contains(x.authority, "["):
		return deny(CodeMalformedRequest, "the Host %.100q is not a host name", x.authority)
	case port != strconv.Itoa(int(x.request.Port)):
		return deny(CodeNameMismatch, "the Host is for port %.10s, but the connection was made to port %d", port, x.request.Port)
	}
	return nil
}

func (f *flow) hostPort() string {
	return net.JoinHostPort(f.request.Host, strconv.Itoa(int(f.request.Port)))
}

func upgradesToWebSocket(header http.Header) bool {
	return httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") &&
		httpguts.HeaderValuesContainsToken(header["Upgrade"], "websocket")
}

var hopByHop = []string{
	"Connection", "Http2-Settings", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// endToEnd copies the headers that are not about one connection.
func endToEnd(header http.Header) http.Header {
	kept := header.Clone()
	for _, value := range header["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			kept.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		delete(kept, name)
	}
	if length := header["Content-Length"]; len(length) > 0 {
		kept.Set("Content-Length", length[0])
	}
	return kept
}
