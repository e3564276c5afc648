package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
)

func TestRequestsAndRepliesAreUnchanged(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serve(func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Date"], w.Header()["Content-Type"], w.Header()["Set-Cookie"] = nil, nil, []string{"a=1", "b=2"}
			echo(w, r)
		}, "api.test:443")
		b := w.open(rules(allowAPI))
		client := b.client(http2)
		for _, target := range []string{"/a%20b/%7euser/c:d@e?q=a+b&z=%2f&a;b", "/empty?"} {
			got := client.do("PUT", "https://api.test"+target, strings.NewReader("<html>"), "User-Agent", "", "X-Two", "1", "X-Two", "2")
			assert.Equal(t, answer{200, "", "<html>", http.Header{"Content-Length": {"6"}, "Set-Cookie": {"a=1", "b=2"}}}, got)
			seen := w.seen.all()[len(w.seen.all())-1]
			assert.Equal(t, target, seen.RequestURI)
			assert.Equal(t, http.Header{"Content-Length": {"6"}, "X-Two": {"1", "2"}}, seen.Header)
			assert.Equal(t, http2, seen.ProtoMajor == 2)
		}
		assert.Equal(t, w.seen.all()[0].RemoteAddr, w.seen.all()[1].RemoteAddr, "the connection is kept")
		assert.Equal(t, 200, client.do("HEAD", "https://api.test/", nil).status)
		decision, result := b.await(EventRequest, 1), b.await(EventResult, 1)
		assert.Equal(t, []any{decision.ID, 200, int64(6), ""}, []any{result.ID, result.Status, result.BytesIn, result.Error})
		assert.Equal(t, []bool{true, false, false}, []bool{decision.durable, result.durable, b.await(EventRequest, 3).durable})
	})
}

func TestEventsArriveAtOnceAndAnAbortIsAnError(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w, abort := newWorld(t), make(chan struct{})
		w.serve(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "data: 1\n\n")
			w.(http.Flusher).Flush()
			<-abort
			panic(http.ErrAbortHandler)
		}, "api.test:443")
		b := w.open(rules(allowAPI))
		body := b.client(http2).stream("GET", "https://api.test/", nil)
		expect(t, body, "data: 1\n\n")
		close(abort)
		expectCut(t, body)
		assert.NotEmpty(t, b.await(EventResult, 1).Error)
	})
}

func TestAClientThatLeavesEndsItsRequest(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serve(hold, "api.test:443")
		b := w.open(rules(allowAPI))
		require.NoError(t, b.client(http2).stream("GET", "https://api.test/", nil).Close())
		assert.Equal(t, 200, b.await(EventResult, 1).Status)
	})
}

func TestLargeBodiesTakeFlatMemory(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		const size = 64 << 20
		var before, during runtime.MemStats
		w := newWorld(t)
		w.serve(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "X-Got")
			got, _ := io.CopyN(io.Discard, r.Body, size/2)
			runtime.GC()
			runtime.ReadMemStats(&during)
			got += must(io.Copy(io.Discard, r.Body))
			_, _ = io.CopyN(w, zeros{}, size)
			w.Header().Set("X-Got", strconv.FormatInt(got, 10))
		}, "api.test:443")
		runtime.GC()
		runtime.ReadMemStats(&before)
		client := w.open(rules(allowAPI)).client(http2)
		client.Timeout = 6 * patience
		response, err := client.start("POST", "https://api.test/", io.LimitReader(zeros{}, size))
		require.NoError(t, err)
		defer response.Body.Close()
		assert.EqualValues(t, size, must(io.Copy(io.Discard, response.Body)))
		assert.Equal(t, strconv.Itoa(size), response.Trailer.Get("X-Got"))
		assert.Less(t, during.HeapAlloc, before.HeapAlloc+size/4)
	})
}

func TestBatchingKeepsEveryByteAndHoldsNoneBack(t *testing.T) {
	data := make([]byte, 4<<20)
	must(rand.Read(data))
	w := newWorld(t)
	w.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/sized" {
			w.Header().Set("Content-Length", strconv.Itoa(2*len(data)))
		}
		_, _ = w.Write(data)
		hold(w, r)
	}, "api.test:443")
	client := w.open(rules(allowAPI)).client(false)
	for _, path := range []string{"/sized", "/chunked"} {
		body, got := client.stream("GET", "https://api.test"+path, nil), make([]byte, len(data))
		must(io.ReadFull(body, got))
		assert.True(t, bytes.Equal(data, got), path)
		expect(t, body, "data: 1\n\n")
	}
}

func TestContinueComesFromTheUpstream(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:443")
	b := w.open(rules(allowAPI))
	const head = "POST / HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n"
	conn := b.dialTLS("api.test:443", "api.test")
	must(io.WriteString(conn, head+"\r\n"))
	expect(t, conn, "HTTP/1.1 100 Continue\r\n\r\n")
	assert.Equal(t, "hi", send(t, conn, "hi").body)
	assert.Equal(t, 403, send(t, conn, head+"X-HTTP-Method-Override: DELETE\r\n\r\n").status)
}

func TestGRPC(t *testing.T) {
	w := newWorld(t)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(publicCA.serverConfig())))
	healthpb.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	listener := w.listen("api.test:443")
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	b := w.open(rules(`rules: [{name: api, effect: allow, host: api.test}, {name: no-list, effect: deny, host: api.test, paths: ["/*/List"]}]`))
	conn := must(grpc.NewClient("passthrough:///api.test:443", grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: tenantCA.roots})),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return b.dialContext(ctx, "", address) })))
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()

	client := healthpb.NewHealthClient(conn)
	assert.Equal(t, healthpb.HealthCheckResponse_SERVING, must(client.Check(ctx, &healthpb.HealthCheckRequest{})).Status)
	_, err := client.Check(ctx, &healthpb.HealthCheckRequest{Service: "other"})
	assert.Equal(t, codes.NotFound, status.Code(err), "a reply of trailers only: %v", err)
	_, err = client.List(ctx, &healthpb.HealthListRequest{})
	assert.Equal(t, codes.PermissionDenied, status.Code(err))
	assert.ErrorContains(t, err, "no-list")

	both := must(reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(ctx))
	for range 3 {
		require.NoError(t, both.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
		assert.NotEmpty(t, must(both.Recv()).GetListServicesResponse().Service)
	}
	require.NoError(t, both.CloseSend())
	_, err = both.Recv()
	assert.Equal(t, io.EOF, err)
}

const (
	allowWebSocket = "rules: [{name: ws, effect: allow, host: api.test, protocol: websocket}]"
	upgrade        = "GET / HTTP/1.1\r\nHost: api.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n"
)

// eagerSwitch sends a 101 and a frame in one write, whatever was asked, then echoes.
func eagerSwitch(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x02hi")
	_, _ = io.Copy(conn, buffered.Reader)
}

func (b *box) openWebSocket() io.Reader {
	conn := b.dialTLS("api.test:443", "api.test")
	must(io.WriteString(conn, upgrade+"early"))
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil)
	require.Equal(b.t, 101, read(b.t, response, err).status)
	expect(b.t, reader, "\x81\x02hiearly")
	return reader
}

func TestWebSocketNeedsItsOwnRule(t *testing.T) {
	w := newWorld(t)
	w.serve(eagerSwitch, "api.test:443")
	b := w.open(rules(allowAPI))
	assert.Equal(t, "no_rule", send(t, b.dialTLS("api.test:443", "api.test"), upgrade).code)
	assert.Equal(t, 502, send(t, b.dialTLS("api.test:443", "api.test"), strings.Replace(upgrade, "websocket", "h2c", 1)).status)
	assert.Empty(t, w.seen.all()[0].Header)
	b.Apply(rules(allowWebSocket))
	b.openWebSocket()
}

func TestWebSocketLibraryClosesCleanly(t *testing.T) {
	w := newWorld(t)
	w.serve(func(w http.ResponseWriter, r *http.Request) {
		conn := websocket.NetConn(r.Context(), must(websocket.Accept(w, r, nil)), websocket.MessageText)
		_, _ = io.Copy(conn, conn)
	}, "api.test:443")
	b := w.open(rules(allowWebSocket))
	conn, _, err := websocket.Dial(t.Context(), "wss://api.test/", &websocket.DialOptions{HTTPClient: b.client(false).Client}) //nolint:bodyclose // the library closes it
	require.NoError(t, err)
	require.NoError(t, conn.Write(t.Context(), websocket.MessageText, []byte("ping")))
	_, got, err := conn.Read(t.Context())
	assert.Equal(t, "ping", string(must(got, err)))
	assert.NoError(t, conn.Close(websocket.StatusNormalClosure, ""))
	assert.Equal(t, 101, b.await(EventResult, 1).Status)
}

func TestAPostIsNeverSentTwice(t *testing.T) {
	w := newWorld(t)
	w.serve(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == "POST" {
			panic(http.ErrAbortHandler)
		}
	}, "api.test:443")
	client := w.open(rules(allowAPI)).client(false)
	require.Equal(t, 200, client.get("https://api.test/").status)
	assert.Equal(t, 502, client.do("POST", "https://api.test/", nil, "Idempotency-Key", "1").status)
	assert.Len(t, w.seen.all(), 2)
}
