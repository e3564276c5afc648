package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/authority"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/names"
)

const patience = 10 * time.Second

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type testAuthority struct {
	cert, key []byte
	roots     *x509.CertPool
}

func newAuthority() testAuthority {
	cert, key, err := authority.NewRoot("test")
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(must(cert, err))))
	return testAuthority{cert, key, roots}
}

func (a testAuthority) serverConfig() *tls.Config {
	cert, key, err := authority.NewIntermediate(a.cert, a.key, time.Hour)
	issuer := must(authority.NewIssuer(must(cert, err), key))
	return &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(info *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return issuer.Leaf(info.ServerName)
	}}
}

var tenantCA, publicCA = newAuthority(), newAuthority()

// world is a gateway and its upstreams. Its guard resolves nothing by itself, and
// dials only the listeners that the test has put in routes.
type world struct {
	t       testing.TB
	gateway *Gateway
	guard   *addrguard.Guard
	routes  sync.Map
	// seen are the requests that reached an upstream.
	seen list[*http.Request]
}

type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(item T) { l.mu.Lock(); defer l.mu.Unlock(); l.items = append(l.items, item) }
func (l *list[T]) all() []T   { l.mu.Lock(); defer l.mu.Unlock(); return slices.Clone(l.items) }

func newWorld(t testing.TB) *world {
	w := &world{t: t}
	w.guard = &addrguard.Guard{
		Roots: publicCA.roots, Pinned: map[string]string{},
		Lookup: func(_ context.Context, host string) ([]netip.Addr, error) {
			if host == "inner.test" {
				return []netip.Addr{netip.MustParseAddr("10.1.2.3")}, nil
			}
			return nil, &net.DNSError{IsNotFound: true}
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if listener, ok := w.routes.Load(address); ok {
				return new(net.Dialer).DialContext(ctx, network, listener.(string))
			}
			return nil, errors.New("the test has no such listener")
		},
	}
	w.gateway = New(Config{Guard: w.guard, Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
	return w
}

func (w *world) listen(hostPorts ...string) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	w.t.Cleanup(func() { listener.Close() })
	w.routes.Store(listener.Addr().String(), listener.Addr().String())
	for _, hostPort := range hostPorts {
		w.guard.Pinned[hostPort] = listener.Addr().String()
	}
	return listener
}

// serve starts an upstream, with TLS unless its port is 80.
func (w *world) serve(handler http.HandlerFunc, hostPorts ...string) *httptest.Server {
	server := &httptest.Server{Listener: w.listen(hostPorts...), EnableHTTP2: true, Config: &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if _, benchmark := w.t.(*testing.B); !benchmark {
				w.seen.add(r.Clone(context.Background()))
			}
			handler(rw, r)
		}),
	}}
	if strings.HasSuffix(hostPorts[0], ":80") {
		server.Start()
	} else {
		server.TLS = publicCA.serverConfig()
		server.StartTLS()
	}
	w.t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server
}

func (w *world) serveTCP(handler func(net.Conn), hostPorts ...string) string {
	listener := w.listen(hostPorts...)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { defer conn.Close(); handler(conn) }()
		}
	}()
	return listener.Addr().String()
}

func echo(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(must(io.ReadAll(r.Body))) }

// box stands in for a sandbox and its worker.
type box struct {
	*Session
	t      testing.TB
	link   *link
	events list[recorded]
}

type recorded struct {
	Event
	durable bool
}

// link is a listener whose connections have the destination that the test chose.
type link struct {
	net.Listener
	destinations chan net.Addr
	dialling     sync.Mutex
}

type diverted struct {
	*net.TCPConn
	destination net.Addr
}

func (d diverted) LocalAddr() net.Addr { return d.destination }

func (l *link) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return diverted{conn.(*net.TCPConn), <-l.destinations}, nil
}

func rules(source string) Rules {
	return Rules{Stack: policy.Stack{{Name: "policy", Policy: must(policy.Parse("test.yaml", []byte("version: 1\ntier: development\n"+source)))}}}
}

const allowAPI = "rules: [{name: api, effect: allow, host: api.test}]\n"

func (w *world) open(first Rules, changes ...func(*SessionConfig)) *box {
	b := &box{t: w.t, link: &link{Listener: w.listen(), destinations: make(chan net.Addr, 4096)}}
	config := SessionConfig{
		TenantID: "tenant", TaskID: "task", SessionID: b.link.Addr().String(), TCP: b.link, DNS: must(net.ListenPacket("udp", "127.0.0.1:0")),
		Record: func(event Event, durable bool) error { b.events.add(recorded{event, durable}); return nil },
		Authority: func(context.Context) ([]byte, []byte, error) {
			return authority.NewIntermediate(tenantCA.cert, tenantCA.key, time.Hour)
		},
		Credential: func(_ context.Context, name string) (wire.Credential, error) {
			return wire.Credential{Value: "real-" + name + "-value"}, nil
		},
	}
	for _, change := range changes {
		change(&config)
	}
	b.Session = w.gateway.Open(config)
	w.t.Cleanup(b.Close)
	if first.Stack != nil {
		b.Apply(first)
	}
	return b
}

func (b *box) lookup(name string) string {
	reply := must(dns.Exchange(new(dns.Msg).SetQuestion(name+".", dns.TypeA), b.config.DNS.LocalAddr().String()))
	return reply.Answer[0].(*dns.A).A.String()
}

func (b *box) dialContext(_ context.Context, _, hostPort string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(hostPort)
	address, err := netip.ParseAddr(host)
	if err != nil {
		address = names.Address(host)
	}
	b.link.dialling.Lock()
	defer b.link.dialling.Unlock()
	b.link.destinations <- net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, uint16(must(strconv.Atoi(port)))))
	return net.Dial("tcp", b.link.Addr().String())
}

func (b *box) dial(hostPort string) net.Conn {
	conn := must(b.dialContext(context.Background(), "tcp", hostPort))
	b.t.Cleanup(func() { conn.Close() })
	require.NoError(b.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (b *box) dialTLS(hostPort, name string) net.Conn {
	return tls.Client(b.dial(hostPort), &tls.Config{ServerName: name, RootCAs: tenantCA.roots})
}

type browser struct {
	*http.Client
	t testing.TB
}

func (b *box) client(http2 bool) browser {
	transport := &http.Transport{
		DialContext: b.dialContext, TLSClientConfig: &tls.Config{RootCAs: tenantCA.roots}, ForceAttemptHTTP2: http2, DisableCompression: true,
	}
	b.t.Cleanup(transport.CloseIdleConnections)
	return browser{&http.Client{Transport: transport, Timeout: patience}, b.t}
}

// answer is a reply that has been read. Its code is the gateway's, if it refused.
type answer struct {
	status     int
	code, body string
	header     http.Header
}

func read(t testing.TB, response *http.Response, err error) answer {
	t.Helper()
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return answer{response.StatusCode, response.Header.Get("Bulkhead-Code"), string(body), response.Header}
}

func (c browser) do(method, url string, body io.Reader, headers ...string) answer {
	c.t.Helper()
	response, err := c.start(method, url, body, headers...)
	return read(c.t, response, err)
}

func (c browser) start(method, url string, body io.Reader, headers ...string) (*http.Response, error) {
	request := must(http.NewRequest(method, url, body))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	return c.Do(request)
}

func (c browser) get(url string, headers ...string) answer {
	c.t.Helper()
	return c.do(http.MethodGet, url, nil, headers...)
}

// stream starts a request and returns the reply's body, still open.
func (c browser) stream(method, url string, body io.Reader, headers ...string) io.ReadCloser {
	c.t.Helper()
	response, err := c.start(method, url, body, headers...)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { response.Body.Close() })
	require.Equal(c.t, http.StatusOK, response.StatusCode)
	return response.Body
}

func send(t testing.TB, conn net.Conn, text string) answer {
	t.Helper()
	must(io.WriteString(conn, text))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	return read(t, response, err)
}

func expect(t testing.TB, from io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(from, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

// expectCut fails on a clean end, and on a time-out, which is no end at all.
func expectCut(t testing.TB, from io.Reader) {
	t.Helper()
	_, err := io.Copy(io.Discard, from)
	require.Error(t, err)
	timeout, ok := errors.AsType[net.Error](err)
	require.False(t, ok && timeout.Timeout(), "%v", err)
}

func (b *box) recorded(kind string) []recorded {
	return slices.DeleteFunc(b.events.all(), func(e recorded) bool { return e.Type != kind })
}

// await returns the nth event of a kind, counting from 1.
func (b *box) await(kind string, n int) recorded {
	b.t.Helper()
	require.Eventually(b.t, func() bool { return len(b.recorded(kind)) >= n }, patience, time.Millisecond, kind)
	return b.recorded(kind)[n-1]
}

func (b *box) last(kind string) recorded { return b.await(kind, max(len(b.recorded(kind)), 1)) }

func bothVersions(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

// hold sends one event and then waits, reading what it is sent.
func hold(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	_, _ = io.WriteString(w, "data: 1\n\n")
	w.(http.Flusher).Flush()
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }
