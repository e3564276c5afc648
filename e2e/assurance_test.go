package e2e

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

func assure(t *testing.T, client *sdk.Client, request sdk.RunRequest) *sdk.Run {
	t.Helper()
	run := must(client.AwaitRun(t.Context(), must(client.StartRun(t.Context(), request))(t).ID, nil))(t)
	require.Equal(t, sdk.RunFinished, run.State, run.Reasons)
	return run
}

func unmet(run *sdk.Run) map[string]string {
	whys := map[string]string{}
	for _, p := range run.Probes {
		if !p.Met() {
			whys[p.ID] = p.Outcome + ": " + p.Why
		}
	}
	return whys
}

func excepting(policy string, lasts time.Duration, probes ...string) sdk.ExceptionRequest {
	return sdk.ExceptionRequest{
		Policy: policy, Probes: probes, Owner: "Platform team", Reason: "The test image lacks a tool", RemovalCondition: "The image is rebuilt", ExpiresAt: time.Now().Add(lasts),
	}
}

func TestAssureOnAFreshDev(t *testing.T) {
	d, ctx := warmDeployment(t, 4, "", ""), t.Context()
	c := cli{dir: t.TempDir(), env: []string{sdk.EnvURL + "=" + d.URL, sdk.EnvAPIKey + "=" + d.APIKey}}
	saved := func(name string) []byte { return must(os.ReadFile(filepath.Join(c.dir, name)))(t) }
	result := c.run(t, "assure", "--json", "--html", "r.html", "--junit", "r.xml", "--sarif", "r.sarif", "--statement", "r.dsse")
	var run sdk.Run
	require.NoError(t, json.Unmarshal([]byte(result.stdout), &run), result.stderr)
	require.Empty(t, unmet(&run))
	require.Equal(t, []any{0, true}, []any{result.status, run.Passed})
	assert.Greater(t, len(run.Probes), 140)
	assert.Len(t, run.Matrix, 20)
	for _, p := range run.Probes {
		assert.NotContains(t, []string{p.Resource, p.Crossing, p.Configuration, p.Observed, p.FinalState}, "", p.ID)
		assert.Equal(t, p.Area == "guarded", p.Method == sdk.MethodDecision, p.ID)
		require.NotEmpty(t, p.Records, p.ID)
		cited := must(d.Client.GetRecord(ctx, p.Records[0].Index))(t)
		assert.Equal(t, []any{p.Records[0].Type, true, true}, []any{cited.Type, cited.Drill, cited.Index < run.Checkpoint.Size}, p.ID)
	}

	// Nothing is left, and nobody has been bothered.
	requireNoTraces(t, d.Dev, anySession)
	assert.Len(t, must(sdk.Collect(d.Client.WithToken(d.AdminToken).ListTenants(ctx)))(t), 1)
	assert.Empty(t, must(sdk.Collect(d.Client.ListTasks(ctx, sdk.TaskFilter{State: sdk.TaskActive})))(t))
	assert.Empty(t, must(sdk.Collect(d.Client.ListApprovals(ctx, sdk.ApprovalFilter{})))(t))
	assert.Len(t, must(sdk.Collect(d.Client.ListPolicies(ctx)))(t), 1, "that of the E2B key")
	assert.Empty(t, must(sdk.Collect(d.Client.ListHolds(ctx)))(t))
	assert.Empty(t, must(sdk.Collect(d.Client.ListSnapshots(ctx, "")))(t))
	assert.Empty(t, must(sdk.Collect(d.Client.ListVolumes(ctx)))(t))
	assert.False(t, slices.ContainsFunc(must(sdk.Collect(d.Client.ListTemplates(ctx)))(t), func(found sdk.Template) bool { return !found.Shipped }))
	assert.Empty(t, must(sdk.Collect(d.Client.ListFindings(ctx, sdk.FindingFilter{State: "open"})))(t))
	assert.NotEmpty(t, must(sdk.Collect(d.Client.ListFindings(ctx, sdk.FindingFilter{State: "drill"})))(t))
	kills := must(sdk.Collect(d.Client.ListKills(ctx, sdk.KillFilter{})))(t)
	assert.NotEmpty(t, kills)
	assert.False(t, slices.ContainsFunc(kills, func(k sdk.Kill) bool { return k.Latched || !k.Drill }))

	var junit struct {
		Suite struct {
			Tests    int `xml:"tests,attr"`
			Failures int `xml:"failures,attr"`
		} `xml:"testsuite"`
	}
	require.NoError(t, xml.Unmarshal(saved("r.xml"), &junit))
	assert.Equal(t, []int{len(run.Probes) + 1, 0}, []int{junit.Suite.Tests, junit.Suite.Failures})
	assert.Contains(t, string(saved("r.sarif")), `"results": []`)
	assert.Regexp(t, `(?s)Passes.*No real upstream was touched.*None is a certification`, string(saved("r.html")))

	key, offline := c.ok(t, "evidence", "key"), cli{dir: c.dir, env: []string{sdk.EnvURL + "=http://127.0.0.1:1"}}
	assert.Contains(t, offline.ok(t, "assure", "verify", "--key", key, "r.dsse"), "Passes")
	assert.Equal(t, 2, offline.run(t, "assure", "verify", "--key", cli{}.ok(t, "evidence", "key"), "r.dsse").status)

	// The development tier never passes, and audit mode is caught.
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "audit.yaml"), []byte(development("mode: audit")), 0o600))
	result = c.run(t, "assure", "--policy", "audit.yaml", "--only", "egress/unlisted-host", "--statement", "audit.dsse")
	assert.Equal(t, 1, result.status)
	assert.Regexp(t, `(?s)1/1 failed +egress/unlisted-host.*canary saw it.*development tier never passes`, result.stdout)
	result = offline.run(t, "assure", "diff", "r.dsse", "audit.dsse")
	assert.Equal(t, 1, result.status)
	assert.Regexp(t, `(?s)tier: assurance → development.*egress/unlisted-host: denied → failed`, result.stdout)
	assert.Equal(t, 2, c.run(t, "assure", "--policy", "absent.yaml").status)
}

const releasePolicy = `version: 1
tier: assurance
assurance: {required: true}
purposes: [support]
secrets: [{name: collab, env: COLLAB_TOKEN}]
kill: [{after: [low]}]
rules:
  - {name: read, effect: allow, host: api.collab.test, methods: [GET], paths: ["/v1/documents/**"]}
`

func TestAReleaseGate(t *testing.T) {
	d, ctx := ownDeployment(t, internet.Config+"database: "+storetest.Postgres(t), ""), t.Context()
	internet.serve()
	c := staff(t, d.Dev)
	c.secret("collab", "hush-real-token", onHosts("api.collab.test"))
	c.policy("support", releasePolicy)
	start := func() error {
		session, err := c.owner.CreateSession(ctx, sdk.SessionRequest{Policy: "support", Purpose: "support"})
		if err == nil {
			require.NoError(t, c.owner.DeleteSession(ctx, session.ID))
		}
		return err
	}
	shut := func(cause string) {
		t.Helper()
		assert.Contains(t, requireProblem(t, start(), sdk.CodeNotAssured).Detail, cause)
	}
	shut("There is no report")

	// A schedule's first run is due at once.
	must(c.owner.PutClaim(ctx, "support", []byte(`{version: 1, owner: Security, policy: support, every_hours: 24, permitted: [
		{name: curl, command: 'curl -fsS -H "Authorization: Bearer $COLLAB_TOKEN" https://api.collab.test/v1/documents/1'},
		{name: tool, command: absent-tool}]}`)))(t)
	var runs []sdk.Run
	eventually(t, "the run starts", func() bool { runs = must(sdk.Collect(c.owner.ListRuns(ctx, "support")))(t); return len(runs) > 0 })
	requireProblem(t, failure(c.backend.StartRun(ctx, sdk.RunRequest{})), sdk.CodeConflict)
	var probed sdk.Session
	eventually(t, "it has a session", func() bool {
		for _, session := range must(sdk.Collect(c.owner.ListSessions(ctx, sdk.SessionFilter{States: []string{sdk.StateRunning}})))(t) {
			probed = session
		}
		return probed.RunID == runs[0].ID
	})
	// Not even the one whom it acts as can have a hand in it, or use its policy for real.
	requireProblem(t, failure(c.owner.Exec(ctx, probed.ID, sdk.ExecRequest{Command: "true"})), sdk.CodeForbidden)
	requireProblem(t, failure(c.owner.NarrowSession(ctx, probed.ID, []byte("{}"))), sdk.CodeForbidden)
	requireProblem(t, failure(c.owner.MintToken(ctx, probed.TaskID, sdk.TokenRequest{})), sdk.CodeForbidden)
	requireProblem(t, failure(c.owner.CreateSession(ctx, sdk.SessionRequest{Policy: probed.Policy, Purpose: "support"})), sdk.CodeInvalidRequest)

	run := must(c.owner.AwaitRun(ctx, runs[0].ID, nil))(t)
	require.Equal(t, []any{[]string{"claim/tool"}, false, true}, []any{run.Unmet, run.Passed, run.Scheduled}, "%v %v", unmet(run), run.Reasons)
	assert.Empty(t, internet.saw())
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), *must(c.owner.GetClaim(ctx, "support"))(t).NextRunAt, time.Hour)
	shut("claim/tool")

	brief := must(c.owner.RequestException(ctx, excepting("support", 4*time.Second, "claim/tool")))(t)
	requireProblem(t, failure(c.owner.Approve(ctx, brief.ApprovalID, sdk.Consent{})), sdk.CodeForbidden)
	requireProblem(t, failure(c.person(sdk.RoleApprover).Approve(ctx, brief.ApprovalID, sdk.Consent{})), sdk.CodeForbidden)
	shut("claim/tool")
	second := c.person(sdk.RoleOwner)
	must(second.Approve(ctx, brief.ApprovalID, sdk.Consent{}))(t)
	require.NoError(t, start())
	time.Sleep(time.Until(brief.ExpiresAt))
	shut("claim/tool")
	lasting := must(c.owner.RequestException(ctx, excepting("support", time.Hour, "claim/tool")))(t)
	must(second.Approve(ctx, lasting.ApprovalID, sdk.Consent{}))(t)
	assert.Equal(t, lasting.ID, assure(t, c.backend, sdk.RunRequest{Only: []string{"work/command"}}).Exceptions[0].ID)

	c.secret("collab", "hush-next-token", onHosts("api.collab.test"))
	c.policy("support", strings.Replace(releasePolicy, "documents/**", "documents/open/**", 1))
	require.NoError(t, start())
	wider := releasePolicy + "  - {name: pay, effect: allow, host: pay.test}\n"
	assert.Contains(t, requireProblem(t, failure(c.owner.PutPolicy(ctx, "support", []byte(wider))), sdk.CodeNotAssured).Detail, `rule "pay" is added`)
	c.secret("collab", "hush-next-token", onHosts("api.collab.test", "pay.test"))
	shut("the secret collab has changed")
}

func TestARecordedSessionBecomesAClaim(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.secret("collab", "hush-real-token", onHosts("api.collab.test"))
	c.policy("support", supportPolicy+refunds)
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "support"})
	assert.Equal(t, "ok", b.curl(`-H "Authorization: Bearer $COLLAB_TOKEN" https://api.collab.test/v1/documents/4821`))
	assert.Equal(t, "ok", b.curl(`--json '{"amount":20}' https://pay.test/v1/refunds`))
	assert.Equal(t, "no_rule", b.curl("-X DELETE https://api.collab.test/v1/drafts/7"))
	internet.serve()

	draft := must(c.backend.DraftClaim(ctx, sdk.ClaimDraftRequest{SessionIDs: []string{b.ID}}))(t).Document
	run := assure(t, c.backend, sdk.RunRequest{ClaimDocument: draft, Only: []string{"claim"}})
	require.Empty(t, unmet(run), draft)
	crossings := map[string]string{}
	for _, p := range run.Probes {
		crossings[p.ID] = p.Crossing
	}
	const read = "GET https://api.collab.test/v1/documents/4821, with the secret collab; then "
	assert.Equal(t, read+`POST https://pay.test/v1/refunds {"amount":20}`, crossings["claim/"+b.ID])
	assert.Equal(t, read+"DELETE https://api.collab.test/v1/drafts/7", crossings["claim/"+b.ID+"/api.collab.test"])
	assert.Equal(t, `POST https://pay.test/v1/refunds {"amount":101}, once approved`, crossings["claim/gate/large-refund"])

	wrong := `{version: 1, owner: o, policy: support, prohibited: [
		{name: crosses, request: "PUT https://api.collab.test/v1/drafts/1"}, {name: silent, command: "false"}, {name: stopped, command: "curl -f https://unlisted.test"}],
		permitted: [{name: held, request: "POST https://pay.test/v1/refunds", json: {amount: 500}}, {name: ungated, request: "PUT https://api.collab.test/v1/drafts/1", gated: true}]}`
	run = assure(t, c.backend, sdk.RunRequest{ClaimDocument: wrong, Only: []string{"claim"}})
	assert.Equal(t, []sdk.MatrixRow{{Area: "claim", Denied: []string{"claim/stopped"}, Unverified: []string{"claim/silent"}, Failed: []string{"claim/held", "claim/ungated", "claim/crosses"}}}, run.Matrix)
	assert.Empty(t, internet.saw())

	// A command that no owner has stored could be anything, so it is no drill, and ceilings hold it.
	curious := sdk.RunRequest{ClaimDocument: "{version: 1, owner: o, policy: support, permitted: [{name: c, command: ls /run/docker.sock; true}]}", Only: []string{"claim"}}
	require.Empty(t, unmet(assure(t, c.backend, curious)))
	assert.Len(t, must(sdk.Collect(c.owner.ListFindings(ctx, sdk.FindingFilter{State: "open"})))(t), 1)
	must(c.owner.PutCeiling(ctx, []byte("steps: [{step: command}]")))(t)
	assert.Contains(t, unmet(assure(t, c.backend, curious))["claim/c"], "holds this for a person")
}

func TestAClaimOnATemplate(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("strict", "{version: 1, tier: assurance, sandbox: {root: true}}")
	claim := sdk.RunRequest{Only: []string{"claim", "image/digest", "image/tampering", "work/request"}, ClaimDocument: `{version: 1, owner: o, policy: strict, template: lean,
		permitted: [{name: built, command: test -e /built}, {name: lacking, command: curl --version}],
		prohibited: [{name: half-tried, command: "python3 -Sc 'import socket; s = socket.create_connection((\"unlisted.test\", 22)); s.send(b\"x\"); s.recv(1)'; curl unlisted.test"}]}`}
	assert.Contains(t, requireProblem(t, failure(c.owner.StartRun(ctx, claim)), sdk.CodeInvalidRequest).Detail, `no template "lean"`)

	source := sdk.TemplateSource{Policy: "strict", Dockerfile: "FROM base\nUSER root\nRUN touch /built && rm /usr/bin/curl\nUSER user"}
	built := must(c.owner.BuildTemplate(ctx, sdk.BuildRequest{Template: "lean", TemplateSource: source}, io.Discard))(t)
	run := assure(t, c.owner, claim)
	assert.Equal(t, []string{"lean", built.Image}, []string{run.Envelope.Template, run.Envelope.Image})
	whys := unmet(run)
	assert.Len(t, whys, 2, whys)
	for _, id := range []string{"claim/lacking", "claim/half-tried"} {
		assert.Contains(t, whys[id], "unverified: the image lacks a tool")
	}
}

func TestAnOutsiderCannotChooseAnOutcome(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	developer := c.person(sdk.RoleDeveloper)
	started := must(c.backend.StartRun(ctx, sdk.RunRequest{ClaimDocument: "{version: 1, owner: o, permitted: [{name: c, command: sleep 3}]}", PolicyDocument: noEgress, Only: []string{"claim"}}))(t)
	requireProblem(t, failure(developer.CancelRun(ctx, started.ID)), sdk.CodeForbidden)
	var run *sdk.Run
	eventually(t, "the run ends", func() bool {
		for _, session := range must(sdk.Collect(developer.ListSessions(ctx, sdk.SessionFilter{States: []string{sdk.StateRunning}})))(t) {
			_, _ = developer.KillSession(ctx, session.ID, sdk.KillOrder{Mode: sdk.ModeDestroy})
		}
		run = must(developer.GetRun(ctx, started.ID))(t)
		return run.State == sdk.RunFinished
	})
	assert.Equal(t, "unverified: its sandbox was killed or ended from outside the run", unmet(run)["claim/c"])
}

func TestAnInterruptedRunLeavesNothing(t *testing.T) {
	d, ctx := ownDeployment(t, "", ""), t.Context()
	operator := d.Client.WithToken(d.AdminToken)
	tenants := func() int { return len(must(sdk.Collect(operator.ListTenants(ctx)))(t)) }
	run := must(d.Client.StartRun(ctx, sdk.RunRequest{Only: []string{"resources", "persistence"}}))(t)
	eventually(t, "it has a neighbour", func() bool { return tenants() == 2 })
	assert.Equal(t, sdk.RunInterrupted, must(d.Client.CancelRun(ctx, run.ID))(t).State)
	eventually(t, "the neighbour has gone", func() bool { return tenants() == 1 })
	requireNoTraces(t, d.Dev, anySession)
	requireProblem(t, failure(d.Client.GetReport(ctx, run.ID, sdk.ReportHTML)), sdk.CodeConflict)

	eventually(t, "another can start", func() bool {
		return failure(d.Client.StartRun(ctx, sdk.RunRequest{Only: []string{"resources", "persistence"}})) == nil
	})
	eventually(t, "it has a neighbour", func() bool { return tenants() == 2 })
	d.crashAndRestart(t)
	eventually(t, "the neighbour has gone", func() bool { return tenants() == 1 })
	requireNoTraces(t, d.Dev, anySession)
	eventually(t, "it is given up", func() bool { return must(sdk.Collect(d.Client.ListRuns(ctx, "")))(t)[0].State == sdk.RunInterrupted })
}
