package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func allowing(hosts string) string {
	return development("rules: [{name: reach, effect: allow, hosts: [" + hosts + "]}]")
}

func denying(host string) []byte { return []byte("rules: [{effect: deny, host: " + host + "}]") }

// reaches returns the hosts, of three, that answer.
func (b box) reaches() string {
	b.t.Helper()
	return b.sh("for host in api.collab pay other; do curl -sf https://$host.test/ >/dev/null && printf '%s ' $host; done; true")
}

func TestANarrowingAppliesAtOnceAndAWideningTakesAPerson(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, d *deployment) {
		c, ctx := staff(t, d.Dev), t.Context()
		cut := endless(internet.serve(), "/events")
		first := c.policy("p", allowing("api.collab.test, pay.test"))
		assert.Equal(t, first.Revision, c.policy("p", "\ufeff"+strings.ReplaceAll(allowing("PAY.test., api.collab.test"), "\n", "\r\n")).Revision)
		b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
		require.Equal(t, "api.collab pay", b.reaches())
		open := b.listen("https://pay.test/events")

		bad := requireProblem(t, failure(c.owner.PutPolicy(ctx, "p", []byte(development("rules:\n- {efect: allow, host: https://pay.test}")))), sdk.CodeInvalidRequest)
		assert.Regexp(t, `(?s)p:4:.*effect`, bad.Detail)
		assert.Equal(t, "api.collab pay", b.reaches(), "the last good one stays")

		assert.EqualValues(t, 2, c.policy("p", allowing("api.collab.test, other.test")).Revision)
		assert.Equal(t, "api.collab", b.reaches())
		requireCut(t, open, cut)
		assert.Equal(t, "p@2", b.records(wire.RecordCut)[0].Policy)
		assert.Equal(t, "api.collab other", newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"}).reaches())

		requireProblem(t, failure(c.backend.RepinTask(ctx, b.TaskID)), sdk.CodeForbidden)
		assert.True(t, must(c.owner.RepinTask(ctx, b.TaskID))(t).Applied)
		assert.Equal(t, "api.collab other", b.reaches())
		assert.True(t, must(c.owner.DeletePolicy(ctx, "p"))(t).Applied)
		assert.Empty(t, b.reaches())
		assert.Equal(t, allowing("api.collab.test, pay.test"), must(c.owner.GetPolicy(ctx, "p@1"))(t).Document)
		assert.Len(t, must(sdk.Collect(c.owner.ListRevisions(ctx, "p")))(t), 2)
	})
}

func TestAChangeIsAppliedOnlyOnceItsWorkerConfirms(t *testing.T) {
	d, ctx := ownDeployment(t, internet.Config, ""), t.Context()
	c := staff(t, d.Dev)
	internet.serve()
	c.policy("p", allowing("api.collab.test, pay.test")+"\nbudgets: {requests: 4}")
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	require.Equal(t, "api.collab pay", b.reaches())
	deleted := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	d.link.cut()
	require.NoError(t, c.backend.DeleteSession(ctx, deleted.ID))
	assert.Equal(t, &sdk.Rollout{Pending: []string{b.ID, deleted.ID}}, must(c.owner.PutPolicy(ctx, "p", []byte(allowing("pay.test"))))(t).Rollout)
	assert.False(t, b.current().RulesApplied)
	d.link.restore()
	eventually(t, "it is applied", func() bool { return must(c.owner.GetPolicy(ctx, "p"))(t).Rollout.Applied })
	assert.Equal(t, "pay", b.reaches())

	d.crashAndRestart(t)
	assert.Equal(t, "pay", b.reaches(), "an adopted sandbox has its gateway again")
	assert.Equal(t, "budget_exhausted", b.curl("https://pay.test/"), "and what it had spent")
}

func TestAWorkerThatLosesItsLeaseCutsItsSandboxesOff(t *testing.T) {
	d := ownDeployment(t, internet.Config, "lease: 2s")
	cut := endless(internet.serve(), "/events")
	newBoxOn(t, d.Client, sdk.SessionRequest{Allow: []string{"pay.test"}}).listen("https://pay.test/events")
	d.link.cut()
	select {
	case <-cut:
	case <-time.After(patience):
		require.Fail(t, "the stream is still open")
	}
}

func TestCeilingsAndNarrowingsOnlyTakeAway(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.policy("p", allowing("api.collab.test, pay.test, other.test"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	narrowed := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p", Narrow: string(denying("pay.test"))})
	assert.Equal(t, "api.collab other", narrowed.reaches())
	assert.True(t, must(c.as(narrowed.Token).NarrowSession(ctx, narrowed.ID, []byte("rules: [{effect: allow, hosts: [pay.test, other.test]}]")))(t).Applied)
	assert.Equal(t, []string{"other", "api.collab pay other"}, []string{narrowed.reaches(), b.reaches()})

	assert.True(t, must(c.operator.PutTenantCeiling(ctx, c.Name, denying("other.test")))(t).Rollout.Applied)
	assert.True(t, must(c.owner.PutCeiling(ctx, denying("pay.test")))(t).Rollout.Applied)
	assert.Equal(t, "api.collab", b.reaches())
	must(c.owner.PutCeiling(ctx, []byte(`rules: [{effect: allow, host: "*"}]`)))(t)
	assert.Equal(t, "api.collab pay", b.reaches(), "the tenant cannot lift the operator's")
	assert.Empty(t, newBoxOn(t, c.backend, sdk.SessionRequest{}).reaches(), "a ceiling grants nothing")
	for _, name := range []string{"ceiling:operator", "default", "inline:1"} {
		requireProblem(t, failure(c.owner.PutPolicy(ctx, name, []byte(noEgress))), sdk.CodeInvalidRequest)
		requireProblem(t, failure(c.owner.DeletePolicy(ctx, name)), sdk.CodeInvalidRequest)
	}
	requireProblem(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Policy: "ceiling:tenant"})), sdk.CodeInvalidRequest)

	must(c.owner.ChangeAccount(ctx, "default", sdk.AccountSettings{Policies: []string{"default"}}))(t)
	eventually(t, "the binding applies", func() bool { return b.current().RulesApplied })
	assert.Empty(t, b.reaches())
}

func TestWhoMayUseAndWriteWhichPolicy(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	strict := func(hosts string) string { return strings.Replace(allowing(hosts), "development", "assurance", 1) }
	c.policy("open", allowing("other.test"))
	c.policy("strict", strict("pay.test, other.test"))
	c.policy("picky", development("purposes: [triage]\nsandbox: {root: true, writable: [/tmp, /home]}"))
	refused := func(client *sdk.Client, request sdk.SessionRequest, says string) {
		t.Helper()
		assert.ErrorContains(t, failure(client.CreateSession(ctx, request)), says)
	}
	refused(c.backend, sdk.SessionRequest{Policy: "strict"}, "bound to the development tier")
	refused(c.backend, sdk.SessionRequest{Policy: "none"}, "there is no policy")
	refused(client, sdk.SessionRequest{Policy: "strict"}, "there is no policy")
	refused(c.backend, sdk.SessionRequest{Allow: []string{"pip"}}, "needs policies:write")
	refused(client, sdk.SessionRequest{PolicyDocument: strict("pay.test")}, "bound to the development tier")
	refused(c.backend, sdk.SessionRequest{Policy: "open", Sandbox: sdk.SandboxSettings{Root: true}}, "does not permit sandbox.root")
	refused(c.backend, sdk.SessionRequest{Policy: "picky", Purpose: "mining"}, "only for the purposes")
	refused(c.backend, sdk.SessionRequest{Policy: "picky", Purpose: "triage", Sandbox: sdk.SandboxSettings{Writable: []string{"/etc"}}}, "writing to /etc")
	assert.Equal(t, "0\nno", newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "picky", Purpose: "triage"}).sh("sudo id -u; sudo touch /etc/x 2>/dev/null || echo no"))

	// A token stays within its task's policy, though its owner could use others.
	_, bare := job(t, c.backend, sdk.TaskRequest{})
	refused(bare, sdk.SessionRequest{Policy: "open"}, "a task token cannot give it one")
	_, agent := job(t, c.backend, sdk.TaskRequest{Policy: "open"})
	refused(agent, sdk.SessionRequest{Policy: "picky"}, "which cannot change")
	assert.Equal(t, "open", newBoxOn(t, agent, sdk.SessionRequest{}).Policy)
	task, _ := job(t, c.backend, sdk.TaskRequest{Policy: "open"})
	refused(c.backend, sdk.SessionRequest{TaskID: task.ID, Policy: "default", Sandbox: sdk.SandboxSettings{Root: true}}, "open@1 does not permit sandbox.root")

	token, _ := c.hire(sdk.RoleDeveloper)
	writer := c.account(sdk.AccountSettings{Scopes: []string{sdk.ActionPoliciesWrite}, Tier: "assurance", Policies: []string{"strict"}})
	for _, who := range []*sdk.Client{c.as(token), c.as(writer.Key)} {
		for _, wider := range []string{strict("pay.test, other.test, db.test"), allowing("pay.test")} {
			requireProblem(t, failure(who.PutPolicy(ctx, "strict", []byte(wider))), sdk.CodeForbidden)
		}
		must(who.PutPolicy(ctx, "strict", []byte(strict("pay.test"))))(t)
	}
	requireProblem(t, failure(c.as(writer.Key).PutPolicy(ctx, "open", []byte(strict("pay.test")))), sdk.CodeForbidden)
	developer := c.as(token)
	must(developer.PutPolicy(ctx, "open", []byte(allowing("other.test, pay.test"))))(t)
	must(developer.DeletePolicy(ctx, "strict"))(t)
	requireProblem(t, failure(developer.PutPolicy(ctx, "strict", []byte(allowing("db.test")))), sdk.CodeForbidden)

	// A developer can use a secret as an owner's policy has it, and write no rules for it.
	c.secret("collab", "hush", onHosts("other.test"))
	keyed := allowing("other.test") + "\nsecrets: [collab]"
	refused(developer, sdk.SessionRequest{PolicyDocument: keyed}, `the secret "collab"`)
	c.policy("keyed", keyed)
	requireProblem(t, failure(developer.PutPolicy(ctx, "keyed", []byte(allowing("other.test")))), sdk.CodeForbidden)
	assert.Equal(t, []string{"collab"}, newBoxOn(t, developer, sdk.SessionRequest{Policy: "keyed"}).Secrets)
	requireProblem(t, failure(client.PutSecret(ctx, "relay", sdk.SecretRequest{SecretSettings: sdk.SecretSettings{
		Kind: sdk.SecretIdentity, Hosts: []string{"pay.test", "other.test"},
	}})), sdk.CodeForbidden)
}

func TestAMarkReachesTheWholeTaskBeforeItsRequestLeaves(t *testing.T) {
	c, mux := staff(t, shared), internet.serve()
	cut := endless(mux, "/events")
	c.policy("p", development(`rules:
- {effect: allow, host: api.collab.test, marks: [private]}
- {effect: allow, host: other.test}
- {effect: deny, host: other.test, when: "'private' in task.marks"}`))
	task, agent := job(t, c.backend, sdk.TaskRequest{Policy: "p"})
	reader, sender := newBoxOn(t, agent, sdk.SessionRequest{}), newBoxOn(t, agent, sdk.SessionRequest{})
	open := sender.listen("https://other.test/events")
	mux.HandleFunc("api.collab.test/private", func(w http.ResponseWriter, r *http.Request) {
		result, err := agent.Exec(r.Context(), sender.ID, sdk.ExecRequest{Command: "curl -sf https://other.test/leak"})
		if marked, errTask := agent.GetTask(r.Context(), task.ID); assert.NoError(t, errors.Join(err, errTask)) {
			fmt.Fprint(w, marked.Marks, result.ExitCode)
		}
	})
	assert.Equal(t, "[private] 22", reader.curl("https://api.collab.test/private"))
	requireCut(t, open, cut)
	assert.Equal(t, "denied_by_rule", newBoxOn(t, agent, sdk.SessionRequest{}).curl("https://other.test/"))
	assert.Equal(t, "ok", newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"}).curl("https://other.test/"), "another task is not marked")
}

func TestLearnBacktestAndExplain(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	as := cli{dir: t.TempDir(), env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}}
	save := func(name, content string) string {
		require.NoError(t, os.WriteFile(filepath.Join(as.dir, name), []byte(content), 0o600))
		return name
	}
	c.secret("collab", "hush-eight", onHosts("api.collab.test"))
	assert.Contains(t, as.ok(t, "policy", "set", "wide", save("wide.yaml", development(withCollab+"]"))), "wide@1 sha256:")
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "wide"})
	const work = "curl -sf " + withToken + "https://api.collab.test/v1/documents/{101,102,103} --next -sf -X PUT -d x https://api.collab.test/v1/drafts/main"
	b.sh(work)
	require.Equal(t, "no_rule", b.curl("https://pay.test/v1/refunds"))

	draft := save("draft.yaml", as.ok(t, "policy", "learn", b.ID))
	assert.Contains(t, as.ok(t, "policy", "diff", "wide.yaml", draft), "does not widen")
	assert.Equal(t, "5 same", as.ok(t, "policy", "backtest", draft, "--policy", "wide"))
	tried := as.run(t, "run", "--policy", draft, "--", "bash", "-c", work+"; curl -s -X DELETE https://api.collab.test/v1/documents/101 >/dev/null")
	assert.Equal(t, "okokokok", tried.stdout)
	assert.Regexp(t, `denied: DELETE .*\n(.*\n)?.*the rule that would allow it: .*DELETE`, tried.stderr)

	assert.Regexp(t, `(?s)now allowed +1 .*pay.test.*now denied +1 .*drafts/main.*1 now allowed, 4 now denied`,
		as.ok(t, "policy", "backtest", save("pay.yaml", allowing("pay.test")), "--session", b.ID))
	assert.Regexp(t, `(?s)widens: true.*pay.test`, as.ok(t, "policy", "set", "--dry-run", "wide", "pay.yaml"))
	as.ok(t, "policy", "set", "wide", "pay.yaml")
	denial := records(t, c.owner, sdk.RecordFilter{SessionID: b.ID, Outcome: sdk.OutcomeDenied})[0]
	assert.Regexp(t, `(?s)^GET https://pay.test/v1/refunds\ndeny, .*wide@1: decided deny.*--allow pay.test`, as.ok(t, "policy", "explain", denial.Cursor()))
	assert.Equal(t, allowing("pay.test"), as.ok(t, "policy", "show", "wide"))

	invalid := as.run(t, "policy", "set", "wide", save("typo.yaml", development("rulez: []")))
	assert.Equal(t, 2, invalid.status)
	assert.Regexp(t, `typo.yaml:3: .*rules`, invalid.stderr)
	assert.JSONEq(t, string(must(os.ReadFile("../docs/policy.schema.json"))(t)), string(raw(t, "GET", "/policy.schema.json", nil).body))
}

func TestTheOperatorsPinsAndProxy(t *testing.T) {
	internet.serve()
	d := ownDeployment(t, internet.Config, "")
	favoured, other := staff(t, d.Dev), staff(t, d.Dev)
	tunnels := make(chan string, 10)
	pinned := regexp.MustCompile(`"other.test:443": "(.*)"`).FindStringSubmatch(internet.Config)[1]
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tunnels <- r.Method + " " + r.Host + " " + r.Header.Get("Proxy-Authorization")
		far, errDial := net.Dial("tcp", pinned)
		near, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, errors.Join(errDial, err)) {
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
			_, _ = io.Copy(near, io.MultiReader(strings.NewReader("HTTP/1.1 200 OK\r\n\r\n"), far))
		}
	}))
	defer proxy.Close()
	// The one name that is not pinned here is localhost, which the worker's hosts file answers.
	require.NoError(t, d.Stop(syscall.SIGTERM))
	d.Config = strings.Replace(d.Config, "  upstreams:\n", fmt.Sprintf("  proxy: http://me:pw@%s\n  grants: {%s: [127.0.0.1/32, '::1/128']}\n  upstreams:\n"+
		"    localhost:8443: {address: %s, tenants: [%[2]s]}\n", proxy.Listener.Addr(), favoured.ID, pinned), 1)
	require.NoError(t, d.Start())
	for c, want := range map[*company]string{favoured: "ok", other: "guarded_address"} {
		c.policy("p", development("rules: [{effect: allow, host: localhost, ports: [443, 8443]}]"))
		b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
		for _, url := range []string{"https://localhost:8443/", "https://localhost/"} {
			assert.Equal(t, want, b.curl("--connect-to ::"+asLocalhost+": "+url), url)
		}
	}
	require.Len(t, tunnels, 1, "a pinned name goes direct, and a guarded one nowhere")
	assert.Equal(t, "CONNECT localhost:443 Basic bWU6cHc=", <-tunnels)
}
