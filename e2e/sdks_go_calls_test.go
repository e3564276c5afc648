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

// echoingBrowser answers one short message with an event, and then with itself and a long result.
const echoingBrowser = `import base64, hashlib, http.server
class Browser(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/json/version":
            return self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"webSocketDebuggerUrl": "ws://x/1"}')
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n" % accept)
        head = self.rfile.read(6)
        reply = bytes(c ^ head[2 + i % 4] for i, c in enumerate(self.rfile.read(head[1] & 127)))[:-1] + b',"result":"%s"}' % (b"a" * 80000)
        self.wfile.write(b'\x81\x0e{"method":"m"}')
        self.wfile.write(b"\x81\x7f" + len(reply).to_bytes(8) + reply)
        self.rfile.read()
http.server.ThreadingHTTPServer(("127.0.0.1", 9222), Browser).serve_forever()
`

func TestGoAndTheCLICarryCDP(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("ports: [9222]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	requireProblem(t, failure(c.backend.CDP(ctx, b.ID)), sdk.CodePortClosed)
	b.write("browser.py", echoingBrowser)
	b.start("python3 browser.py")
	b.awaitShell("curl -s http://127.0.0.1:9222/json/version")
	browser := must(c.backend.CDP(ctx, b.ID))(t)
	require.NoError(t, browser.Send(ctx, []byte(`{"id":1}`)))
	event, reply := `{"method":"m"}`, `{"id":1,"result":"`+strings.Repeat("a", 80000)+`"}`
	assert.Equal(t, event, string(must(browser.Receive(ctx))(t)))
	assert.Equal(t, digestOf(reply), digestOf(string(must(browser.Receive(ctx))(t))))
	require.NoError(t, browser.Close())

	key := []string{sdk.EnvAPIKey + "=" + c.APIKey}
	assert.Equal(t, digestOf(event+"\n"+reply), digestOf(cli{stdin: "\ufeff{\"id\":1}\r\n\r\n", env: key}.ok(t, "cdp", b.ID)))
	assert.Contains(t, cli{stdin: "\n{}", env: key}.run(t, "cdp", b.ID).stderr, "line 2")
	assert.Len(t, must(sdk.Collect(c.backend.ListRecords(ctx, b.ID, sdk.RecordFilter{Types: []string{sdk.RecordSessionStart}})))(t), 1)
}
