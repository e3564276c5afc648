package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestACallersOwnKeyOutlastsAGate(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("steps: [{step: command, match: echo}]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	keyed, command := c.backend.WithIdempotencyKey("once"), sdk.ExecRequest{Command: "echo ran >>log"}
	c.approve(heldBy(t, failure(keyed.Exec(ctx, b.ID, command))))
	for range 2 {
		must(keyed.Exec(ctx, b.ID, command))(t)
	}
	assert.Equal(t, "ran\n", b.read("log"))
	requireProblem(t, failure(keyed.Exec(ctx, b.ID, sdk.ExecRequest{Command: "true"})), sdk.CodeIdempotencyConflict)
}

// echoingBrowser answers one short message with itself, ten thousand times over.
const echoingBrowser = `import base64, hashlib, http.server
class Browser(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/json/version":
            return self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"webSocketDebuggerUrl": "ws://x/1"}')
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n" % accept)
        head = self.rfile.read(6)
        reply = bytes(c ^ head[2 + i % 4] for i, c in enumerate(self.rfile.read(head[1] & 127))) * 10000
        self.wfile.write(b"\x81\x7f" + len(reply).to_bytes(8) + reply)
        self.rfile.read()
http.server.ThreadingHTTPServer(("127.0.0.1", 9222), Browser).serve_forever()
`

func TestGoCarriesCDP(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("ports: [9222]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	requireProblem(t, failure(c.backend.DialCDP(ctx, b.ID)), sdk.CodePortClosed)
	b.write("browser.py", echoingBrowser)
	b.start("python3 browser.py")
	b.awaitShell("curl -s http://127.0.0.1:9222/json/version")
	browser := must(c.backend.DialCDP(ctx, b.ID))(t)
	require.NoError(t, browser.Send(ctx, []byte(`{"id":1}`)))
	assert.Equal(t, digestOf(strings.Repeat(`{"id":1}`, 10000)), digestOf(string(must(browser.Receive(ctx))(t))))
	require.NoError(t, browser.Close())
}
