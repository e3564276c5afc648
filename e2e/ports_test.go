package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// mirror answers with the request that it got, or after an upgrade with whatever it is sent.
const mirror = `import socketserver
class Mirror(socketserver.StreamRequestHandler):
    def handle(self):
        head = b""
        while (line := self.rfile.readline()).strip():
            head += line
        if b"upgrade: websocket" in head.lower():
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        elif b"HTTP/1.1" in head:
            return self.wfile.write(b"HTTP/1.0 200 OK\r\nSet-Cookie: wide=1; Domain=localhost\r\nSet-Cookie: bulkhead_link=x\r\n\r\n" + head)
        while data := self.rfile.read1():
            self.wfile.write(data)
        self.wfile.write(b"bye")
socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Mirror).serve_forever()
`

func (b box) serveMirror() {
	b.t.Helper()
	b.write("mirror.py", mirror)
	b.start("python3 mirror.py")
	b.awaitShell("curl -s http://127.0.0.1:8000")
}

// visit asks the shared deployment for a link's URL. headers are names and values.
func visit(t *testing.T, target string, headers ...string) (*http.Response, io.ReadCloser) {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, target, nil))(t)
	request.URL.Host = strings.TrimPrefix(shared.URL, "http://")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply, err := new(http.Transport).RoundTrip(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = reply.Body.Close() })
	return reply, reply.Body
}

func fetch(t *testing.T, target string, headers ...string) answer {
	t.Helper()
	reply, body := visit(t, target, headers...) //nolint:bodyclose // at the test's end
	return answer{reply.StatusCode, reply.Header, must(io.ReadAll(body))(t)}
}

func requireEcho(t *testing.T, conn io.ReadWriter, send, want string) {
	t.Helper()
	must(io.WriteString(conn, send))(t)
	got := make([]byte, len(want))
	must(io.ReadFull(conn, got))(t)
	require.Equal(t, want, string(got))
}

func requireEnds(t *testing.T, conn io.ReadCloser) {
	t.Helper()
	waiting := time.AfterFunc(patience, func() { _ = conn.Close() })
	_, _ = io.Copy(io.Discard, conn)
	require.True(t, waiting.Stop(), "the connection is still open")
}

func TestALinkIsPrivateAndPassesNoCredential(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("ports: [8000-8001]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.serveMirror()
	open := func(request sdk.LinkRequest) *sdk.Link { return must(c.backend.CreateLink(ctx, b.ID, request))(t) }
	requireProblem(t, failure(c.backend.CreateLink(ctx, b.ID, sdk.LinkRequest{Port: 8002})), sdk.CodeForbidden)
	requireProblem(t, failure(c.backend.CreateLink(ctx, b.ID, sdk.LinkRequest{Port: 8000, Public: true})), sdk.CodeForbidden)
	link, silent, brief := open(sdk.LinkRequest{Port: 8000}), open(sdk.LinkRequest{Port: 8001}), open(sdk.LinkRequest{Port: 8000, TTLSeconds: 1})
	token := must(c.backend.MintToken(ctx, b.TaskID, sdk.TokenRequest{TTLSeconds: 3}))(t)
	agents := must(c.as(token.Token).CreateLink(ctx, b.ID, sdk.LinkRequest{Port: 8000}))(t)
	assert.Equal(t, sdk.CodePortClosed, fetch(t, silent.URL).problem(t).Code)
	for _, token := range []string{"", silent.Token, c.APIKey} {
		assert.Equal(t, 401, fetch(t, link.Origin, sdk.LinkTokenHeader, token, "Authorization", "Bearer "+c.APIKey).status)
	}

	for _, credential := range []string{c.APIKey, c.ownerToken, b.Token} {
		seen := fetch(t, link.Origin+"/v1/me?a=1&bulkhead_token="+link.Token, "Authorization", "Bearer "+credential, "X-Api-Key", c.APIKey,
			"Cookie", "own=1; bulkhead_link="+link.Token, sdk.LinkTokenHeader, link.Token)
		assert.Contains(t, string(seen.body), "GET /v1/me?a=1 HTTP", "nothing of the platform is served on a link's origin")
		assert.Contains(t, string(seen.body), "Cookie: own=1\r\n")
		assert.NotRegexp(t, strings.Join([]string{credential, c.APIKey, link.Token}, "|"), string(seen.body))
		assert.Equal(t, []string{"wide=1"}, seen.header.Values("Set-Cookie"))
	}
	assert.Contains(t, string(fetch(t, link.URL, "Authorization", "Bearer the-apps-own").body), "the-apps-own")

	opened := fetch(t, link.URL, "Sec-Fetch-Mode", "navigate")
	require.Equal(t, 303, opened.status)
	assert.NotContains(t, opened.header.Get("Location"), link.Token)
	cookie, _, _ := strings.Cut(opened.header.Get("Set-Cookie"), ";")
	assert.Equal(t, 200, fetch(t, link.Origin, "Cookie", cookie).status)
	assert.Equal(t, 403, fetch(t, link.Origin, "Cookie", cookie, "Origin", silent.Origin).status)

	b.pause(sdk.PauseRequest{Wake: true})
	upgraded, socket := visit(t, link.URL, "Connection", "Upgrade", "Upgrade", "websocket") //nolint:bodyclose // at the test's end
	require.Equal(t, 101, upgraded.StatusCode, "a request wakes it")
	requireEcho(t, socket.(io.ReadWriter), "ping", "ping")
	require.NoError(t, c.backend.DeleteLink(ctx, link.ID))
	requireEnds(t, socket)
	time.Sleep(time.Until(token.ExpiresAt))
	assert.Equal(t, 404, fetch(t, agents.URL).status, "a link lasts no longer than the token that made it")
	assert.Equal(t, []int{404, 404}, []int{fetch(t, link.URL).status, fetch(t, brief.URL).status})
	assert.Len(t, must(sdk.Collect(c.backend.ListLinks(ctx, b.ID)))(t), 2)

	requests := b.records("port.request")
	assert.Len(t, requests, 7)
	assert.NotContains(t, string(must(json.Marshal(b.records()))(t)), link.Token)
}

func TestATunnelLastsOnlyWhileThePolicyAllowsIt(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("ports: [{port: 8000, public: true}]\nsteps: [{step: port}]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.serveMirror()
	requireProblem(t, failure(c.backend.DialPort(ctx, b.ID, 22)), sdk.CodeForbidden)
	dial := func() sdk.PortConn {
		c.approve(heldBy(t, failure(c.backend.DialPort(ctx, b.ID, 8000))))
		conn := must(c.backend.DialPort(ctx, b.ID, 8000))(t)
		requireEcho(t, conn, "\nping", "ping")
		return conn
	}
	conn, bulk := dial(), strings.Repeat("0123456789abcdef", 1<<17)
	go func() { _, _ = io.WriteString(conn, bulk); _ = conn.CloseWrite() }()
	assert.Equal(t, digestOf(bulk+"bye"), digestOf(readAll(conn, nil)(t)))
	eventually(t, "its bytes are recorded", func() bool { return len(b.records("port.close")) == 1 })
	assert.Contains(t, string(b.records("port.close")[0].Detail), fmt.Sprintf(`"bytes_out":%d`, len(bulk)+7))

	public := sdk.LinkRequest{Port: 8000, Public: true}
	c.approve(heldBy(t, failure(c.backend.CreateLink(ctx, b.ID, public))))
	link := must(c.backend.CreateLink(ctx, b.ID, public))(t)
	assert.Equal(t, 200, fetch(t, link.Origin).status)

	conn = dial()
	must(c.backend.NarrowSession(ctx, b.ID, []byte("ports: []")))(t)
	requireEnds(t, conn)
	assert.Equal(t, 403, fetch(t, link.Origin).status)
}

func TestAKillClosesPorts(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("ports: [8000]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.serveMirror()
	link, conn := must(c.backend.CreateLink(ctx, b.ID, sdk.LinkRequest{Port: 8000}))(t), must(c.backend.DialPort(ctx, b.ID, 8000))(t)
	requireEcho(t, conn, "\nping", "ping")
	kill := must(c.owner.KillSession(ctx, b.ID, sdk.KillOrder{}))(t)
	requireEnds(t, conn)
	requireProblem(t, failure(c.backend.CreateLink(ctx, b.ID, sdk.LinkRequest{Port: 8000})), sdk.CodeSessionQuarantined)
	must(c.owner.LiftKill(ctx, kill.ID, sdk.Lifting{Then: "resume"}))(t)
	assert.Equal(t, 404, fetch(t, link.URL).status)
}

func TestConnectionsToPortsLeaveRoomForCommands(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("ports: [8000]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.start(`python3 -c 'import socket; s = socket.create_server(("", 8000)); open("/tmp/up", "w"); [s.accept() for _ in range(999)]'`)
	b.awaitShell("test -e /tmp/up")
	for range 384 {
		conn := must(c.backend.DialPort(ctx, b.ID, 8000))(t)
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	requireProblem(t, failure(c.backend.DialPort(ctx, b.ID, 8000)), sdk.CodeSandboxBusy)
	assert.Contains(t, b.sh("echo served"), "served")
}
