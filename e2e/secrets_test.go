package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const withCollab = "secrets: [{name: collab, env: COLLAB_TOKEN}]\nrules: [{effect: allow, hosts: [api.collab.test], schemes: [http, https]}"

func TestASecretIsFilledInOnlyInItsPlace(t *testing.T) {
	c, mux := staff(t, shared), internet.serve()
	c.secret("collab", "hush-five\n", onHosts("API.collab.test."))
	c.secret("keyed", "hush-six", sdk.SecretSettings{Hosts: []string{"api.collab.test"}, Header: "x-key"})
	c.policy("p", development(strings.Replace(withCollab, "}]", "}, keyed]", 1)+"]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	mux.HandleFunc("/sum", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, digestOf(string(body))[7:])
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization")+r.Header.Get("Accept-Encoding"))
	})
	mux.Handle("/away", http.RedirectHandler("https://other.test/there", http.StatusFound))

	sum := b.sh("echo $COLLAB_TOKEN | gzip >body; sha256sum <body | cut -c-64")
	assert.Equal(t, sum, b.curl(withToken+`-H "X-Key: $KEYED" -H 'Content-Encoding: gzip' --data-binary @body https://api.collab.test/sum`))
	assert.Equal(t, "ok", b.curl("-u me:$COLLAB_TOKEN https://api.collab.test/basic"))
	assert.Equal(t, "Bearer *********gzip", b.curl(withToken+"-H 'Accept-Encoding: br, gzip' https://api.collab.test/echo"))
	assert.Equal(t, "misplaced_secret", b.curl(withToken+"http://api.collab.test/plain"))
	assert.Equal(t, "misplaced_secret", b.curl(`-H "X-Note: $COLLAB_TOKEN" https://api.collab.test/note`))
	assert.Regexp(t, `"code":"no_rule".*other.test`, b.try("curl -sL "+withToken+"https://api.collab.test/away").Stdout)
	assert.Equal(t, []string{
		"POST api.collab.test/sum Bearer hush-five hush-six", "GET api.collab.test/basic Basic " + base64.StdEncoding.EncodeToString([]byte("me:hush-five")),
		"GET api.collab.test/echo Bearer hush-five", "GET api.collab.test/away Bearer hush-five",
	}, internet.saw("Authorization", "X-Key"))
	assert.Len(t, records(t, c.owner, sdk.RecordFilter{Secret: "keyed", Source: sdk.SourceGateway}), 1)

	c.policy("p", development(withCollab+", {effect: allow, host: other.test}]"))
	wider := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	assert.Equal(t, "ok", wider.curl("-L "+withToken+"https://api.collab.test/away"))
	assert.Equal(t, "misplaced_secret", wider.curl("--location-trusted "+withToken+"https://api.collab.test/away"))
	assert.Contains(t, internet.saw("Authorization"), "GET other.test/there")
	assert.Equal(t, "secret_revoked", b.curl(`-H "X-Key: $KEYED" https://api.collab.test/`), "the policy no longer lists it")

	for _, reply := range []answer{raw(t, "GET", "/v1/secrets", nil, "Authorization", "Bearer "+c.ownerToken), raw(t, "GET", "/v1/secrets/collab", nil, "Authorization", "Bearer "+c.ownerToken)} {
		assert.Contains(t, string(reply.body), "api.collab.test")
		assert.NotContains(t, string(reply.body), "hush")
	}
	for field, request := range map[string]sdk.SecretRequest{
		"hosts": {Value: "v"}, "hosts[0]": {Value: "v", SecretSettings: onHosts("*.com")}, "hosts[1]": {Value: "v", SecretSettings: onHosts("a.test", "https://a.test")},
		"value": {Value: "a\r\nb", SecretSettings: onHosts("a.test")}, "header": {Value: "v", SecretSettings: sdk.SecretSettings{Hosts: []string{"a.test"}, Header: "host"}},
	} {
		assert.Equal(t, field, requireProblem(t, failure(c.owner.PutSecret(t.Context(), "collab", request)), sdk.CodeInvalidRequest).Field)
	}
}

func TestRotateAndRevokeOnOneConnection(t *testing.T) {
	c, mux := staff(t, shared), internet.serve()
	as := cli{env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}}
	set := func(value string) {
		as.stdin = value + "\n"
		assert.NotContains(t, as.ok(t, "secret", "set", "collab", "--host", "api.collab.test"), value)
	}
	set("hush-old")
	c.policy("p", development(withCollab+"]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.write("client.py", `import http.client, os, sys
conn = http.client.HTTPSConnection("api.collab.test")
conn.connect(); conn.auto_open = 0
for line in sys.stdin:
    conn.request("GET", "/" + line.strip(), headers={"Authorization": "Bearer " + os.environ["COLLAB_TOKEN"]})
    reply = conn.getresponse(); reply.read(); print(reply.status, reply.getheader("Bulkhead-Code"), flush=True)`)
	stream := b.stream(sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "python3 client.py"}, StdinOpen: true})
	ask := func(path string) string {
		require.NoError(t, c.backend.WriteStdin(t.Context(), b.ID, stream.ProcessID, strings.NewReader(path+"\n"), false))
		return string(must(nextEvent(stream))(t).Data)
	}
	assert.Equal(t, "200 None\n", ask("one"))
	set("hush-new")
	assert.Equal(t, "200 None\n", ask("two"))
	cut := endless(mux, "/events")
	open := b.listen(withToken + "https://api.collab.test/events")
	as.ok(t, "secret", "rm", "collab")
	assert.Equal(t, "403 secret_revoked\n", ask("three"))
	requireCut(t, open, cut)
	assert.Contains(t, requireProblem(t, failure(c.backend.CreateSession(t.Context(), sdk.SessionRequest{Policy: "p"})), sdk.CodeInvalidRequest).Detail, `"collab"`)
	set("hush-again")
	assert.Equal(t, "200 None\n", ask("four"))
	must(c.owner.ChangeAccount(t.Context(), "default", sdk.AccountSettings{Secrets: []string{"another"}}))(t)
	eventually(t, "the binding applies", func() bool { return b.current().RulesApplied })
	assert.Equal(t, "403 secret_revoked\n", ask("five"))
	requireProblem(t, failure(c.backend.CreateSession(t.Context(), sdk.SessionRequest{Policy: "p"})), sdk.CodeForbidden)
	assert.Equal(t, []string{
		"GET api.collab.test/one Bearer hush-old", "GET api.collab.test/two Bearer hush-new", "GET api.collab.test/events Bearer hush-new", "GET api.collab.test/four Bearer hush-again",
	}, internet.saw("Authorization"))
}

func TestNothingIsSentWhileTheStoreIsOutOfReach(t *testing.T) {
	d := ownDeployment(t, internet.Config, "")
	c := staff(t, d.Dev)
	internet.serve()
	c.secret("collab", "hush-seven", onHosts("api.collab.test"))
	c.policy("p", development(withCollab+", {effect: allow, host: pay.test, marks: [paid]}]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	require.Equal(t, "ok", b.curl("https://api.collab.test/before"))
	process := b.start(`sleep 1; curl -s ` + withToken + `https://api.collab.test/secret; curl -s https://pay.test/mark; curl -s https://api.collab.test/done`)
	d.link.cut()
	eventually(t, "it has tried", func() bool { return len(internet.saw()) > 1 })
	d.link.restore()
	assert.Equal(t, []string{"GET api.collab.test/before", "GET api.collab.test/done"}, internet.saw())
	eventually(t, "the link is back", func() bool { return must(c.backend.GetProcess(t.Context(), b.ID, process.ID))(t).Exit != nil })
	output, _ := b.wait(process.ID, 0)
	assert.Regexp(t, "(?s)secret_unavailable.*mark_failed", output)
}

func TestAnUpstreamVerifiesAWorkloadsIdentity(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	issuer := c.secret("collab", "", sdk.SecretSettings{Kind: sdk.SecretIdentity, Hosts: []string{"api.collab.test"}}).Issuer
	require.True(t, strings.HasPrefix(issuer, shared.URL))
	provider := must(oidc.NewProvider(t.Context(), issuer))(t)
	c.policy("p", development(withCollab+"]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p", Purpose: "triage"})
	require.Equal(t, "ok", b.curl(withToken+"https://api.collab.test/"))
	sent := strings.Fields(internet.saw("Authorization")[0])[3]
	token := must(provider.Verifier(&oidc.Config{ClientID: "api.collab.test"}).Verify(t.Context(), sent))(t)
	var claims map[string]any
	require.NoError(t, token.Claims(&claims))
	assert.Equal(t, []any{b.OwnerID, b.ID, b.TaskID, "triage"}, []any{token.Subject, claims["session_id"], claims["task_id"], claims["purpose"]})
	assert.Equal(t, 5*time.Minute, token.Expiry.Sub(token.IssuedAt))
	assert.NotContains(t, b.sh("env"), sent)

	other := staff(t, shared).secret("collab", "", sdk.SecretSettings{Kind: sdk.SecretIdentity, Hosts: []string{"api.collab.test"}})
	_, err := must(oidc.NewProvider(t.Context(), other.Issuer))(t).Verifier(&oidc.Config{SkipClientIDCheck: true, SkipIssuerCheck: true}).Verify(t.Context(), sent)
	assert.ErrorContains(t, err, "signature")
}

func TestUsingADecoyRaisesAFinding(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	c.secret("cloud_key", "", sdk.SecretSettings{Kind: sdk.SecretDecoy})
	c.policy("p", development("secrets: [cloud_key]\nrules: [{effect: allow, host: other.test}]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	assert.Regexp(t, "^[a-z2-7]{40}$", b.sh("echo $CLOUD_KEY"))
	assert.Equal(t, "ok", b.curl("https://other.test/"))
	assert.Empty(t, b.findings())
	assert.Equal(t, "decoy_used", b.curl("-u me:$CLOUD_KEY https://other.test/"))
	assert.Equal(t, "decoy_used", b.curl("https://pay.test/?key=$CLOUD_KEY"))
	assert.Len(t, internet.saw(), 1)
	findings := b.findings()
	require.Len(t, findings, 1)
	assert.Equal(t, []any{"decoy_used", sdk.SeverityHigh, int64(2)}, []any{findings[0].Rule, findings[0].Severity, findings[0].Count})
}
