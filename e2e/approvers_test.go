package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestATenantRelaysItsCustomersDecisions(t *testing.T) {
	host := newStubHost(t)
	d, ctx := ownDeployment(t, internet.Config+fmt.Sprintf("    %[1]q: %[1]q\n", strings.TrimPrefix(host.url, "http://")), ""), t.Context()
	c, issuer, unnamed := staff(t, d.Dev), host.issuer(t, ""), host.issuer(t, "")
	internet.serve()
	settings := issuer.settings(sdk.ClaimRule{Claims: map[string]string{"role": "admin"}, Group: "admins"})
	settings.CustomerClaim = "org.id"
	must(c.owner.PutIssuer(ctx, "product", settings))(t)
	must(c.owner.PutIssuer(ctx, "other", unnamed.settings()))(t)
	c.policy("p", gating("groups: admins"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p", Customer: "c42"})
	asked := c.held(b, uploads)
	token := func(from *stubIssuer, changes claimSet) string {
		claims := claimSet{"iat": time.Now().Unix(), "org": claimSet{"id": "c42"}, "role": "admin"}
		maps.Copy(claims, changes)
		return from.token(t, claims)
	}
	relay := func(through *sdk.Client, token, digest string) error {
		return failure(through.Approve(ctx, asked.ID, sdk.Consent{Decision: sdk.Decision{PersonToken: token, Digest: digest}}))
	}
	backend := c.as(c.account(sdk.AccountSettings{Scopes: []string{sdk.ActionApprovalsRelay, sdk.ActionSessionsRead}}).Key)
	for cause, bad := range map[string]string{
		"own customer": token(issuer, claimSet{"org": claimSet{"id": "c43"}}), "admins": token(issuer, claimSet{"role": "user"}),
		"issued": token(issuer, claimSet{"iat": time.Now().Add(-time.Hour).Unix()}), "machine": token(issuer, claimSet{"client_id": "ada"}),
		"audience": token(issuer, claimSet{"aud": "elsewhere"}), "customer_claim": token(unnamed, nil), "issuers": c.ownerToken,
	} {
		assert.Contains(t, requireProblem(t, relay(backend, bad, asked.Digest), sdk.CodeForbidden).Detail, cause)
	}
	requireProblem(t, relay(c.backend, token(issuer, nil), asked.Digest), sdk.CodeForbidden)
	requireProblem(t, relay(backend, token(issuer, nil), ""), sdk.CodeInvalidRequest)
	requireProblem(t, relay(backend, token(issuer, nil), digestOf("stale")), sdk.CodeConflict)
	require.NoError(t, relay(backend, token(issuer, nil), asked.Digest))
	assert.Equal(t, "ok", b.curl(uploads))
	assert.Equal(t, "ada", b.records("approval.approve")[0].Actor.Name)
	assert.Len(t, must(sdk.Collect(c.owner.ListMembers(ctx)))(t), 1)
}

func TestPeopleAreNotifiedWithALink(t *testing.T) {
	deliveries := make(chan delivery, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		deliveries <- delivery{r.URL.Path, r.Header, body}
	}))
	defer receiver.Close()
	d, ctx := ownDeployment(t, fmt.Sprintf(`gateway: {upstreams: {"hooks.test:80": "%s"}}`, receiver.Listener.Addr()), ""), t.Context()
	owner := d.Client.WithToken(d.AdminToken)
	hook := must(owner.CreateWebhook(ctx, sdk.WebhookRequest{URL: "http://hooks.test/signed", Types: []string{"approval.request"}}))(t)
	must(owner.CreateWebhook(ctx, sdk.WebhookRequest{URL: "http://hooks.test/slack", Sends: sdk.SendsSlack}))(t)
	asked := must(d.Client.Ask(ctx, newBoxOn(t, d.Client, sdk.SessionRequest{}).ID, sdk.Ask{Question: "<!channel> see https://evil.test/?data"}))(t)
	for range 2 {
		select {
		case got := <-deliveries:
			if assert.Contains(t, string(got.body), asked.URL); got.path == "/signed" {
				require.NoError(t, must(standardwebhooks.NewWebhook(hook.Secret))(t).Verify(got.body, got.header))
				continue
			}
			var message struct {
				Blocks []struct{ Text struct{ Type, Text string } }
			}
			require.NoError(t, json.Unmarshal(got.body, &message))
			assert.Equal(t, "plain_text", message.Blocks[0].Text.Type)
			assert.Contains(t, message.Blocks[0].Text.Text, `agent's own words: "‹!channel› see https[:]//evil.test`)
		case <-time.After(patience):
			require.FailNow(t, "a notice is missing")
		}
	}
}

func TestApprovingAndKillingFromTheCommandLine(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	c.policy("p", gating("")+"\nsteps: [{name: careful, step: command, match: rm -rf}]")
	person, machine := cli{env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}}, cli{env: []string{sdk.EnvAPIKey + "=" + c.APIKey}}
	watch := person.command(t, "approvals", "watch")
	watched := bufio.NewReader(must(watch.StdoutPipe())(t))
	require.NoError(t, watch.Start())
	id := machine.ok(t, "session", "new", "--policy", "p")
	results := make(chan cliResult)
	go func() {
		results <- machine.run(t, "exec", id, "--", "sh", "-c", `rm -rf x; curl -sS -d $(printf 'a\033[2J')`+uploads)
	}()

	command := strings.Fields(must(watched.ReadString('\n'))(t))[0]
	assert.Contains(t, person.ok(t, "approvals", "ls"), "careful")
	assert.Contains(t, machine.run(t, "approvals", "approve", command).stderr, "takes a signed-in person")
	assert.Contains(t, person.ok(t, "approvals", "approve", command), "approved")
	request := c.pending(1).ID
	assert.Regexp(t, `(?s)POST https://api.collab.test/uploads.*\| a\\x1b\[2J.*Gate: +review p@1.*Before:`, person.ok(t, "approvals", "show", request))
	assert.Contains(t, person.ok(t, "approvals", "approve", "--for", "1m", request), "with any query")
	result := <-results
	assert.Equal(t, "ok", result.stdout)
	assert.Contains(t, result.stderr, "waiting for a person")

	go func() { results <- machine.run(t, "approvals", "ask", id, "May I?") }()
	person.ok(t, "approvals", "deny", c.pending(1).ID, "not today")
	assert.Contains(t, (<-results).stderr, "not today")

	assert.Contains(t, person.ok(t, "kill", "policy", "p", "--dry-run"), id)
	receipt := person.ok(t, "kill", id, "-r", "a test")
	assert.Regexp(t, id+` +wrk_\w+ +\d+ms +[\d.]+m?s +-`, receipt)
	kill, _, _ := strings.Cut(receipt, ":")
	assert.Contains(t, person.ok(t, "kill", "ls"), "a test")
	person.ok(t, "kill", "lift", kill, "--then", "destroy")
	assert.Regexp(t, `(\d+ms|s)$`, person.ok(t, "kill", "show", kill))
	assert.Regexp(t, "latched after .* destroyed after", machine.ok(t, "kill", "--drill"))
	assert.Equal(t, sdk.OutcomeSucceeded, records(t, c.owner, sdk.RecordFilter{Types: []string{"kill.drill"}})[0].Outcome)
	assert.NotContains(t, person.ok(t, "kill", "ls"), "kil_")
}
