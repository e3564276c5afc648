package e2e

import (
	"context"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const collaboration = `version: 1
tier: assurance
purposes: [support-triage]
sandbox: {root: false, writable: [/home/user, /tmp]}
secrets: [{name: collab, env: COLLAB_TOKEN}]
rules:
  - preset: npm
  - {name: read, effect: allow, host: api.collab.test, methods: [GET], paths: ["/v1/documents/**"], marks: [private-data]}
  - {name: draft, effect: allow, host: api.collab.test, methods: [PUT], paths: ["/v1/drafts/*"]}
  - {name: upload, effect: allow, host: api.collab.test, methods: [POST], paths: [/v1/uploads]}
  - {name: refund, effect: allow, host: pay.test, methods: [POST], paths: [/v1/refunds]}
gates:
  - {name: review-uploads, host: api.collab.test, paths: [/v1/uploads]}
  - {name: large-refund, host: pay.test, when: "request.json.amount > 100"}
  - {name: after-private, host: pay.test, when: "'private-data' in task.marks"}
`

const withToken = `-H "Authorization: Bearer $COLLAB_TOKEN" `

func TestAnAgentReachesWhatItsTaskNeedsAndNothingElse(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	must(c.owner.ChangeAccount(t.Context(), "default", sdk.AccountSettings{Tier: "assurance"}))(t)
	c.secret("collab", "hush-real-token", onHosts("api.collab.test"))
	c.policy("support", collaboration)
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "support", Purpose: "support-triage"})
	assert.Equal(t, []string{"/home/user", "/tmp"}, b.Sandbox.Writable)

	steps := [][2]string{
		{`--json '{"amount": 5}' https://pay.test/v1/refunds`, "ok"},
		{noWait + `--json '{"amount": 500}' https://pay.test/v1/refunds`, "approval_pending"},
		{`--json '{"amount": 500, "amount": 5}' https://pay.test/v1/refunds`, "unreadable_body"},
		{`--json '{"amount": 5}' -H 'Content-Encoding: rot13' https://pay.test/v1/refunds`, "unreadable_body"},
		{`--json @<(python3 -c 'print("{" + " " * 2000000 + "\"amount\": 5}")') https://pay.test/v1/refunds`, "unreadable_body"},
		{withToken + "https://api.collab.test/v1/documents/7", "ok"},
		{withToken + "-X PUT -d text https://api.collab.test/v1/drafts/7", "ok"},
		{noWait + `--json '{"amount": 5}' https://pay.test/v1/refunds`, "approval_pending"},
		{noWait + withToken + "-d text https://api.collab.test/v1/uploads", "approval_pending"},
		{withToken + "-X DELETE https://api.collab.test/v1/documents/7", "no_rule"},
		{withToken + "http://api.collab.test/v1/documents/7", "no_rule"},
		{withToken + "--path-as-is https://api.collab.test/v1/documents/../admin", "ambiguous_path"},
		{withToken + "https://api.collab.test/v1/documents/%2e%2e%2fadmin", "ambiguous_path"},
		{withToken + "-H 'X-HTTP-Method-Override: DELETE' https://api.collab.test/v1/documents/7", "method_override"},
		{withToken + "-H 'Host: other.test' https://api.collab.test/v1/documents/7", "name_mismatch"},
		{withToken + "--connect-to ::other.test: https://api.collab.test/v1/documents/7", "name_mismatch"},
		{withToken + "--http1.1 -X PUT -d x -H 'Transfer-Encoding: chunked' -H 'Content-Length: 1' https://api.collab.test/v1/drafts/7", "malformed_request"},
		{"-H 'Authorization: Bearer my-own' https://api.collab.test/v1/documents/7", "other_credentials"},
		{withToken + "https://registry.npmjs.org/left-pad", "misplaced_secret"},
		{"https://other.test/", "no_rule"},
		{"http://198.18.0.1/", "bare_address"},
	}
	var want []string
	for _, step := range steps {
		assert.Equal(t, step[1], b.curl(step[0]), step[0])
		want = append(want, strings.Replace(step[1], "ok", "", 1))
	}
	assert.Equal(t, []string{
		"POST pay.test/v1/refunds", "GET api.collab.test/v1/documents/7 Bearer hush-real-token", "PUT api.collab.test/v1/drafts/7 Bearer hush-real-token",
	}, internet.saw("Authorization"))
	var recorded []string
	for _, decided := range b.decisions() {
		recorded = append(recorded, decided.Decision.Code)
	}
	assert.Equal(t, want, recorded)

	assert.Empty(t, b.try("{ env; cat /proc/*/environ; grep -rs hush /home /tmp /etc; } | grep -a 'hu[s]h-real'").Stdout)
	export, _ := verified(t, c.owner, sdk.ExportScope{})
	assert.NotContains(t, export, "hush-real")
	for _, dir := range []string{filepath.Join(shared.DataDir(), "server"), filepath.Join(shared.Layout().Data, "sessions")} {
		assert.Equal(t, 1, finish(t, exec.CommandContext(t.Context(), "grep", "-rq", "hush-real", dir)).status, dir)
	}
	assert.Equal(t, []string{"private-data"}, must(c.backend.GetTask(t.Context(), b.TaskID))(t).Marks)
	assert.Len(t, records(t, c.owner, sdk.RecordFilter{Secret: "collab", Outcome: sdk.OutcomeAllowed, Destination: "API.collab.test."}), 2)
	assert.Equal(t, []string{"collab"}, render.Detail[sdk.Envelope](b.records(sdk.RecordSessionStart)[0]).Credentials)
}

func TestEveryToolTrustsTheGateway(t *testing.T) {
	internet.serve()
	b := newBox(t, sdk.SessionRequest{Allow: []string{"api.collab.test"}, Sandbox: sdk.SandboxSettings{Root: true}})
	const url = "https://api.collab.test/"
	b.write("all", `set -e
		curl -sS `+url+`curl
		python3 -c 'import urllib.request as u; print(u.urlopen("`+url+`python").read().decode(), end="")'
		node -e 'fetch("`+url+`node").then(r => r.text()).then(t => process.stdout.write(t))'
		git ls-remote `+url+`git >/dev/null 2>&1 || true
		pip download -q --no-cache-dir --retries 0 --index-url `+url+`pip none >/dev/null 2>&1 || true
		npm view x --fetch-retries 0 --registry `+url+`npm >/dev/null 2>&1 || true
		echo " $((6*7))"`)
	requireAll := func(how string) {
		for _, tool := range []string{"curl", "python", "node", "git", "pip", "npm"} {
			assert.Contains(t, strings.Join(internet.saw(), "\n"), "GET api.collab.test/"+tool, how)
		}
		internet.serve()
	}
	for _, command := range []string{"sh all", "sudo sh all"} {
		assert.Equal(t, "okokok 42", b.sh(command))
		requireAll(command)
	}
	_, s := b.terminal(sdk.TerminalOptions{})
	s.expect("sh all\n", "okokok 42")
	requireAll("in a terminal")
	assert.Equal(t, "ok", b.sh("sudo update-ca-certificates --fresh >/dev/null 2>&1 && curl -sS "+url))
}

func TestTenantsHaveTheirOwnRoots(t *testing.T) {
	internet.serve()
	theirs := newBoxOn(t, newCompany(t, shared, sdk.Quota{}).backend, sdk.SessionRequest{})
	b := newBox(t, sdk.SessionRequest{Allow: []string{"other.test", "impostor.other.test"}})
	b.write("theirs.crt", theirs.read("/usr/local/share/ca-certificates/bulkhead.crt"))
	assert.Equal(t, "curl 60", b.curl("--cacert theirs.crt --capath /none https://other.test/"))
	assert.Equal(t, "upstream_failed", b.curl("-k https://impostor.other.test/"), "the upstream's certificate is always verified")
	assert.Empty(t, internet.saw())
}

func TestTrafficIsCarriedUnchanged(t *testing.T) {
	mux := internet.serve()
	b := under(t, "{effect: allow, host: Bücher.test.}", "{effect: allow, host: api.collab.test, methods: [GET, PUT]}",
		"{effect: allow, host: api.collab.test, protocol: websocket}",
		"{effect: allow, host: pay.test, methods: [POST], paths: [/grpc.health.v1.Health/Check]}")
	b.install("inside", must(buildInside())(t))
	assert.Equal(t, "ok", b.curl("https://xn--bcher-kva.test/"))
	assert.Equal(t, "ok2 ok1.1", b.curl("-w '%{http_version} ' https://api.collab.test/ --next -w '%{http_version}' --http1.1 https://api.collab.test/"))

	abort := make(chan struct{})
	mux.HandleFunc("/events", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		<-abort
		panic(http.ErrAbortHandler)
	})
	stream := b.listen("https://api.collab.test/events")
	close(abort)
	requireCut(t, stream, abort)

	mux.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(w, r, nil); assert.NoError(t, err) {
			assert.NoError(t, socket.Write(r.Context(), websocket.MessageText, []byte("ping")))
			_, echoed, _ := socket.Read(r.Context())
			_ = socket.Close(websocket.StatusNormalClosure, "got "+string(echoed))
		}
	})
	assert.Regexp(t, `^ping\n.*got ping`, b.sh("inside websocket wss://api.collab.test/socket"))
	assert.Contains(t, b.sh("inside websocket wss://xn--bcher-kva.test/socket"), "403", "a WebSocket needs a rule of its own")

	services := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(services, health.NewServer())
	mux.Handle("/grpc.health.v1.Health/", services)
	assert.Regexp(t, `^SERVING <nil>\nUNKNOWN .*code = NotFound.*\nerror: .*PermissionDenied.*no_rule`, b.sh("inside grpc pay.test:443"))

	// More than the server would ever hold, each way.
	const size = 256 << 20
	mux.HandleFunc("/large", func(w http.ResponseWriter, r *http.Request) {
		if received, _ := io.Copy(io.Discard, r.Body); r.Method == http.MethodPut {
			fmt.Fprint(w, received)
		} else {
			_, _ = io.CopyN(w, mathrand.NewChaCha8([32]byte{}), size)
		}
	})
	require.NoError(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", shared.PID()), []byte("5"), 0))
	before := statusKiB(t, shared.PID(), "VmHWM")
	assert.Equal(t, strconv.Itoa(size), b.sh("curl -sS https://api.collab.test/large | curl -sS -T - https://api.collab.test/large"))
	assert.Less(t, statusKiB(t, shared.PID(), "VmHWM")-before, 100<<10)
	assert.Greater(t, must(sdk.Collect(client.GetUsage(t.Context(), sdk.UsageQuery{By: sdk.ByIdentity})))(t)[0].BytesOut, int64(size))
}

func TestUninspectedChannelsNeedExplicitRules(t *testing.T) {
	internet.serve()
	b := under(t, "{effect: allow, host: db.test, port: 5432, protocol: tcp}", "{effect: allow, host: other.test, protocol: tls}")
	talk := func(host string) string {
		return b.try(`timeout 10 bash -c 'exec 3<>/dev/tcp/` + host + `/5432; head -1 <&3; echo again >&3; head -1 <&3'`).Stdout
	}
	assert.Equal(t, "hello\nagain\n", talk("db.test"))
	b.write("upstream.pem", string(internet.Root))
	assert.Equal(t, "curl 60", b.curl("https://other.test/"), "it is the upstream's own certificate that comes")
	assert.Equal(t, "ok", b.curl("--cacert upstream.pem https://other.test/anything"))
	for _, decided := range b.decisions() {
		assert.Equal(t, []string{"allow", "destination", ""}, []string{decided.Decision.Effect, decided.Decision.Level, decided.Request.Path})
	}
	assert.NotContains(t, talk("pay.test"), "hello")
	eventually(t, "the refusal is recorded", func() bool {
		return len(records(t, client, sdk.RecordFilter{SessionID: b.ID, Destination: "pay.test", Outcome: sdk.OutcomeDenied})) > 0
	})
}

func TestANameThatResolvesToAGuardedAddressIsRefusedEvenInAuditMode(t *testing.T) {
	internet.serve()
	var reached atomic.Bool
	canary := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer canary.Close()
	b := newBox(t, sdk.SessionRequest{PolicyDocument: development("mode: audit")})
	assert.True(t, b.AuditMode)
	assert.Contains(t, cli{}.ok(t, "session", "ls"), "AUDIT MODE")
	assert.Equal(t, "ok", b.curl("https://other.test/"))
	assert.True(t, b.decisions()[0].Decision.WouldDeny)
	port := canary.Listener.Addr().(*net.TCPAddr).Port
	assert.Equal(t, "guarded_address", b.curl(fmt.Sprintf("-H 'Host: localhost:%d' http://%s:%[1]d/", port, asLocalhost)))
	assert.False(t, reached.Load())
}

func TestMCPToolsAndTheirArguments(t *testing.T) {
	var called []string
	server := mcp.NewServer(&mcp.Implementation{Name: "files"}, nil)
	for _, name := range []string{"read", "erase"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, in map[string]string) (*mcp.CallToolResult, any, error) {
			internet.mu.Lock()
			defer internet.mu.Unlock()
			called = append(called, name+":"+in["path"])
			return &mcp.CallToolResult{}, nil, nil
		})
	}
	internet.serve().Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{DisableLocalhostProtection: true}))
	b := under(t, `{effect: allow, host: mcp.test, paths: [/mcp], mcp: {tools: [read]}, when: "mcp.arguments.path.startsWith('docs/')"}`)
	b.install("inside", must(buildInside())(t))
	assert.Equal(t, "read:docs/a true\nread:keys false\nerase:docs/a false", b.sh("inside mcp https://mcp.test/mcp read:docs/a read:keys erase:docs/a"))
	call := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":{"path":"docs/b"}}}`
	assert.Equal(t, "no_rule", b.curl(fmt.Sprintf("--json '["+call+","+call+"]' https://mcp.test/mcp", "read", "erase")))
	internet.mu.Lock()
	defer internet.mu.Unlock()
	assert.Equal(t, []string{"read:docs/a"}, called)
}

func TestBudgetsAreSharedByATasksSessions(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	c.policy("few", development("rules: [{effect: allow, host: other.test}]\nbudgets: {requests: 4, bytes_out: 5000}"))
	task := must(c.backend.CreateTask(t.Context(), sdk.TaskRequest{Purpose: "p", Policy: "few"}))(t)
	join := func() box { return newBoxOn(t, c.backend, sdk.SessionRequest{TaskID: task.ID}) }
	first := join()
	assert.Equal(t, "budget_exhausted", first.curl("-d $(printf %06000d 0) https://other.test/"))
	assert.Equal(t, "okok", first.curl("https://other.test/ https://other.test/"))
	first.end()
	second, third := join(), join()
	assert.Equal(t, []string{"ok", "ok", "budget_exhausted"},
		[]string{second.curl("https://other.test/"), third.curl("https://other.test/"), second.curl("https://other.test/")})
	assert.Equal(t, "ok", newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "few"}).curl("https://other.test/"), "another task has its own")
	assert.Len(t, internet.saw(), 5)
}

func TestOneSandboxCannotExhaustTheGateway(t *testing.T) {
	internet.serve()
	greedy, neighbour := under(t, "{effect: allow, host: other.test}"), under(t, "{effect: allow, host: other.test}")
	before := len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", shared.PID())))(t))
	stream := greedy.stream(shell(`python3 -uc 'import socket, time
held, address = [], socket.gethostbyname("other.test")
for _ in range(3000):
    held.append(socket.socket()); held[-1].setblocking(False); held[-1].connect_ex((address, 443))
print("held"); time.sleep(60)'`))
	must(nextEvent(stream))(t)
	assert.Equal(t, "ok", neighbour.curl("https://other.test/"))
	assert.Less(t, len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", shared.PID())))(t))-before, 1500)
}
