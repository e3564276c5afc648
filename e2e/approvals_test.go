package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	noWait  = "-H 'Bulkhead-Wait: 0' "
	uploads = " https://api.collab.test/uploads"
)

func gating(terms string) string {
	return development(`rules: [{name: all, effect: allow, host: api.collab.test}]
gates: [{name: review, host: api.collab.test, paths: ["/uploads/**"], approval: {` + terms + `}}]`)
}

// gated starts a session whose uploads wait for people on those terms.
func (c *company) gated(terms string) box {
	c.t.Helper()
	c.policy("p", gating(terms))
	return newBoxOn(c.t, c.backend, sdk.SessionRequest{Policy: "p", Purpose: "filing"})
}

// pending waits for the newest pending approval, asked for that often.
func (c *company) pending(asks int64) (found *sdk.Approval) {
	c.t.Helper()
	eventually(c.t, "an approval is pending", func() bool {
		all := must(sdk.Collect(c.owner.ListApprovals(c.t.Context(), sdk.ApprovalFilter{State: sdk.ApprovalPending})))(c.t)
		if len(all) > 0 && all[0].Asks >= asks {
			found = c.approval(all[0].ID)
		}
		return found != nil
	})
	return found
}

func (c *company) approval(id string) *sdk.Approval {
	c.t.Helper()
	return must(c.owner.GetApproval(c.t.Context(), id))(c.t)
}

func (c *company) approve(id string) *sdk.Approval {
	c.t.Helper()
	return must(c.owner.Approve(c.t.Context(), id, sdk.Consent{}))(c.t)
}

// held makes a request that cannot wait, and returns its approval.
func (c *company) held(b box, arguments string) *sdk.Approval {
	c.t.Helper()
	require.Equal(c.t, "approval_pending", b.curl(noWait+arguments))
	return c.pending(1)
}

func (c *company) person(role string, groups ...string) *sdk.Client {
	token, id := c.hire(role)
	must(c.owner.SetGroups(c.t.Context(), id, groups))(c.t)
	return c.as(token)
}

func saying(reason string) sdk.Decision { return sdk.Decision{Reason: reason} }

func TestAHeldRequestIsShownExactlyAndReleasedOnce(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, d *deployment) {
		c, ctx := staff(t, d.Dev), t.Context()
		internet.serve().HandleFunc("/uploads", func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		c.secret("collab", "hush-real-token", onHosts("api.collab.test"))
		c.policy("p", gating("")+"\nsecrets: [{name: collab, env: COLLAB_TOKEN}]")
		b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p", Purpose: "filing"})
		retries := b.start("echo preparing >/dev/null; for i in 1 2 3 4 5; do curl -sS " + withToken + "-H X-Request-Id:$i -H X-Folder:a -d report" + uploads + "?v=1 & done; wait")
		asked := c.pending(5)
		assert.Equal(t, "POST https://api.collab.test/uploads?v=1", asked.Action.Summary)
		assert.Equal(t, []any{"report", digestOf("report"), "review", "filing", "default"},
			[]any{asked.Action.Body, asked.Action.BodyDigest, asked.Gates[0].Rule, asked.Purpose, asked.OwnerName})
		assert.Subset(t, asked.Action.Fields, []sdk.Field{{Name: "Authorization", Value: "(the secret collab)"}, {Name: "X-Folder", Value: "a"}})
		assert.Contains(t, fmt.Sprint(asked.Recent), "echo preparing")
		assert.Empty(t, internet.saw())

		for _, machine := range []*sdk.Client{c.backend, c.as(b.Token), c.person(sdk.RoleDeveloper), c.person(sdk.RoleAuditor)} {
			requireProblem(t, failure(machine.Approve(ctx, asked.ID, sdk.Consent{})), sdk.CodeForbidden)
		}
		requireProblem(t, failure(c.owner.Approve(ctx, asked.ID, sdk.Consent{Decision: sdk.Decision{Digest: digestOf("another")}})), sdk.CodeConflict)
		var racing sync.WaitGroup
		var won atomic.Int64
		for _, approver := range []*sdk.Client{c.owner, c.person(sdk.RoleApprover), c.person(sdk.RoleApprover)} {
			racing.Go(func() {
				if failure(approver.Approve(ctx, asked.ID, sdk.Consent{})) == nil {
					won.Add(1)
				}
			})
		}
		racing.Wait()
		output, _ := b.wait(retries.ID, 0)
		assert.EqualValues(t, 1, won.Load())
		assert.Equal(t, 4, strings.Count(output, `"code":"approval_consumed"`), output)
		assert.Contains(t, output, "report")
		assert.Equal(t, []string{"POST api.collab.test/uploads?v=1 Bearer hush-real-token"}, internet.saw("Authorization", "X-Request-Id"))
		eventually(t, "its result is known", func() bool { return c.approval(asked.ID).Result == "200" })
		assert.Equal(t, []string{"approval.request", "approval.approve", "approval.release"}, typesOf(b.records("approval")))
		assert.NotEqual(t, asked.ID, c.held(b, withToken+"-H X-Folder:a -d report"+uploads+"?v=1").ID)
	})
}

func TestARetryUsesItsGrantAndChangedBytesDoNot(t *testing.T) {
	d := ownDeployment(t, internet.Config, "")
	c := staff(t, d.Dev)
	internet.serve().HandleFunc("/uploads", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, digestOf(string(must(io.ReadAll(r.Body))(t))))
	})
	b := c.gated("")
	b.sh("head -c 3000000 /dev/urandom >big; head -c 9000000 /dev/zero >huge")
	const upload = "-H Transfer-Encoding:chunked --http1.1 --data-binary @big" + uploads
	asked := c.held(b, upload)
	assert.Contains(t, b.try("curl -sS "+noWait+upload).Stdout, `"approval_id":"`+asked.ID)
	assert.True(t, asked.Action.Partial)
	assert.Equal(t, b.read("big"), readAll(c.owner.GetApprovalBody(t.Context(), asked.ID))(t))
	c.approve(asked.ID)
	d.crashAndRestart(t)

	sibling := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	sibling.write("big", b.read("big"))
	assert.Equal(t, "approval_pending", sibling.curl(noWait+upload))
	for _, changed := range []string{"-X PUT " + upload, upload + "?x", upload + "/x", "-H X-To:me " + upload, "-d x" + uploads} {
		assert.Equal(t, "approval_pending", b.curl(noWait+changed), changed)
	}
	assert.Equal(t, "too_large_to_hold", b.curl(noWait+"--data-binary @huge"+uploads))
	assert.Empty(t, internet.saw())
	assert.Equal(t, asked.Action.BodyDigest, b.curl(noWait+upload))
	d.crashAndRestart(t)
	assert.Equal(t, "approval_pending", b.curl(noWait+upload))
	assert.Len(t, internet.saw(), 1)
}

func TestAHeldRequestOutlastsALostLink(t *testing.T) {
	d := ownDeployment(t, internet.Config, "")
	c := staff(t, d.Dev)
	internet.serve().HandleFunc("/uploads/lost", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	b := c.gated("")
	waiting := b.start("curl -sS -d x" + uploads + "/lost")
	asked := c.pending(1)
	d.link.cut()
	c.approve(asked.ID)
	assert.Empty(t, internet.saw())
	d.link.restore()
	output, _ := b.wait(waiting.ID, 0)
	assert.Contains(t, output, "upstream_failed")
	assert.Len(t, internet.saw(), 1, "it is never sent again")
	assert.Equal(t, sdk.OutcomeUnknown, c.approval(asked.ID).Result)
}

func TestWhatComesBetweenApprovalAndReleaseWins(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	b := c.gated("")
	approved := c.approve(c.held(b, uploads).ID)
	c.policy("p", gating("")+"\nbudgets: {requests: 1000}")
	again := c.held(b, uploads)
	eventually(t, "the first is void", func() bool { return c.approval(approved.ID).State == sdk.ApprovalVoid })

	c.approve(again.ID)
	kill := must(c.backend.KillSession(ctx, b.ID, sdk.KillOrder{}))(t)
	must(c.owner.LiftKill(ctx, kill.ID, sdk.Lifting{}))(t)
	last := c.held(b, uploads)
	assert.Contains(t, c.approval(again.ID).Message, kill.ID)

	c.policy("p", gating(""))
	assert.Contains(t, requireProblem(t, failure(c.owner.Approve(ctx, last.ID, sdk.Consent{})), sdk.CodeConflict).Detail, "void")
	assert.Empty(t, internet.saw())
}

func TestDenialsDeadlinesAndCaps(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	assert.Equal(t, "approval_expired", c.gated("timeout_seconds: 1").curl(uploads))
	b := c.gated("")
	waiting := b.start("curl -sS" + uploads)
	must(c.owner.Deny(ctx, c.pending(1).ID, sdk.Denial{Decision: saying("use the drafts folder")}))(t)
	output, _ := b.wait(waiting.ID, 0)
	assert.Regexp(t, "approval_denied.*use the drafts folder", output)
	assert.Equal(t, "approval_denied", b.curl(uploads), "asking again does not bother anyone")

	codes := b.sh("curl -s -o /dev/null -w '%header{bulkhead-code} ' " + noWait + uploads + "/[1-12] | grep -o 'approval_[a-z]* '")
	assert.Equal(t, 10, len(must(sdk.Collect(c.owner.ListApprovals(ctx, sdk.ApprovalFilter{State: "open"})))(t)), codes)
	assert.Equal(t, "approval_refused", b.curl(noWait+uploads+"/13"))

	must(c.person(sdk.RoleApprover).Deny(ctx, c.pending(1).ID, sdk.Denial{Kill: sdk.ModeQuarantine}))(t)
	assert.Equal(t, sdk.StateQuarantined, b.current().State)
	assert.Empty(t, must(sdk.Collect(c.owner.ListApprovals(ctx, sdk.ApprovalFilter{State: "open"})))(t))
	assert.Empty(t, internet.saw())
}

func TestQuorumsGroupsAndTheOwner(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	b := c.gated("groups: [security], quorum: 2")
	asked := c.held(b, uploads)
	first, second := c.person(sdk.RoleApprover, "security"), c.person(sdk.RoleApprover, "legal", "security")
	assert.Contains(t, requireProblem(t, failure(c.owner.Approve(ctx, asked.ID, sdk.Consent{})), sdk.CodeForbidden).Detail, "security")
	assert.Equal(t, sdk.ApprovalPending, must(first.Approve(ctx, asked.ID, sdk.Consent{Grant: sdk.GrantStanding}))(t).State)
	requireProblem(t, failure(first.Approve(ctx, asked.ID, sdk.Consent{})), sdk.CodeConflict)
	assert.Equal(t, "approval_pending", b.curl(noWait+uploads))
	assert.Equal(t, sdk.ApprovalApproved, must(second.Approve(ctx, asked.ID, sdk.Consent{}))(t).State, "the lesser grant holds")
	assert.Equal(t, "ok", b.curl(uploads))

	// The account's owner counts as the task's.
	must(c.owner.ChangeAccount(ctx, "default", sdk.AccountSettings{Tier: "assurance"}))(t)
	c.policy("strict", strings.Replace(gating(""), "development", "assurance", 1))
	asked = c.held(newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "strict"}), uploads)
	assert.Contains(t, requireProblem(t, failure(c.owner.Approve(ctx, asked.ID, sdk.Consent{})), sdk.CodeForbidden).Detail, "owner")
	must(first.Approve(ctx, asked.ID, sdk.Consent{}))(t)

	developer := c.person(sdk.RoleDeveloper)
	asked = c.held(newBoxOn(t, developer, sdk.SessionRequest{PolicyDocument: gating("")}), uploads)
	assert.Equal(t, sdk.ApprovalApproved, must(developer.Approve(ctx, asked.ID, sdk.Consent{}))(t).State)
}

func TestAStandingGrantCoversItsScopeAndEnds(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	streams := http.NewServeMux()
	cut := endless(streams, "/")
	internet.serve().HandleFunc("/uploads", func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.URL.RawQuery == "stream" {
			streams.ServeHTTP(w, r)
		}
		fmt.Fprint(w, "ok")
	})
	stranger := c.gated("")
	task, _ := job(t, c.backend, sdk.TaskRequest{Policy: "p"})
	b, sibling := newBoxOn(t, c.backend, sdk.SessionRequest{TaskID: task.ID}), newBoxOn(t, c.backend, sdk.SessionRequest{TaskID: task.ID})
	waiting := sibling.start("curl -sS -d waiting" + uploads)
	c.pending(1)
	asked := c.held(b, "-d one"+uploads)
	assert.Equal(t, "POST https://api.collab.test/uploads, with any query, headers and body", asked.Action.Scope)
	assert.WithinDuration(t, task.Deadline, must(c.owner.Approve(ctx, asked.ID, sdk.Consent{Grant: sdk.GrantStanding}))(t).ExpiresAt, 0)
	output, _ := sibling.wait(waiting.ID, 0)
	assert.Equal(t, "ok ok ok", strings.Join([]string{output, b.curl("-d two" + uploads), sibling.curl("-d three" + uploads + "?x")}, " "))
	assert.Equal(t, "approval_pending", stranger.curl(noWait+"-d one"+uploads))
	assert.Equal(t, "approval_pending", b.curl(noWait+"-X PUT -d one"+uploads))
	open := b.listen("-d six" + uploads + "?stream")
	must(c.owner.Deny(ctx, asked.ID, sdk.Denial{}))(t)
	requireCut(t, open, cut)

	token, id := c.hire(sdk.RoleApprover)
	must(c.as(token).Approve(ctx, c.held(b, "-d seven"+uploads).ID, sdk.Consent{Grant: sdk.GrantStanding}))(t)
	must(c.owner.Kill(ctx, sdk.KillRequest{Scope: sdk.KillIdentity, Target: id}))(t)
	assert.Equal(t, "approval_pending", b.curl(noWait+"-d seven"+uploads), "a grant goes with whoever gave it")

	timed := must(c.owner.Approve(ctx, c.held(b, "-d four"+uploads).ID, sdk.Consent{Seconds: 3}))(t)
	assert.Equal(t, "ok", b.curl("-d five"+uploads))
	time.Sleep(time.Until(timed.ExpiresAt))
	assert.Equal(t, "approval_pending", b.curl(noWait+"-d five"+uploads))
}

func TestToolCallsAndConnectionsAreHeld(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.policy("p", development(`rules: [{effect: allow, host: mcp.test, paths: /mcp, mcp: {tools: ["*"]}}, {effect: allow, host: db.test, protocol: tcp, port: 5432}]
gates: [{host: mcp.test, mcp: {tools: ["delete_*"]}}, {host: db.test}]`))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	call := func(tool string) string {
		return `--json '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + tool + `"}}' https://mcp.test/mcp`
	}
	assert.Equal(t, "ok", b.curl(call("search")))
	must(c.owner.Approve(ctx, c.held(b, call("delete_draft")).ID, sdk.Consent{Grant: sdk.GrantStanding}))(t)
	assert.Equal(t, "ok", b.curl(call("delete_draft")))
	must(c.owner.Deny(ctx, c.held(b, call("delete_everything")).ID, sdk.Denial{}))(t)

	connecting := b.start("head -n 1 </dev/tcp/db.test/5432")
	assert.Equal(t, "uninspected TCP to db.test:5432", c.approve(c.pending(1).ID).Action.Summary)
	output, _ := b.wait(connecting.ID, 0)
	assert.Equal(t, "hello\n", output)
}

func TestAnAgentAsksInItsOwnWords(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.policy("p", development("rules: [{effect: deny, host: pay.test}]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	const why, docs = "-H 'Bulkhead-Reason: the manual is there' ", " https://other.test/docs"
	assert.Contains(t, b.try("curl -s"+docs).Stdout, "Bulkhead-Reason")
	assert.Equal(t, "denied_by_rule", b.curl(why+"https://pay.test/"))
	asked := c.held(b, why+docs)
	assert.Equal(t, []string{sdk.KindAccess, "the manual is there"}, []string{asked.Kind, asked.Action.AgentWords})
	c.approve(asked.ID)
	assert.Equal(t, "no_rule", b.curl(docs+"/more"))
	assert.Equal(t, "ok", b.curl(why+docs))
	assert.NotEqual(t, "ok", b.curl(docs))

	agent := c.as(b.Token)
	requireProblem(t, failure(agent.Ask(ctx, b.ID, sdk.Ask{Access: "GET https://pay.test/", Reason: "please"})), sdk.CodeInvalidRequest)
	c.approve(must(agent.Ask(ctx, b.ID, sdk.Ask{Access: "POST https://other.test/notes", Reason: "to file it"}))(t).ID)
	assert.Equal(t, "ok", b.curl("-d note https://other.test/notes"))
	assert.NotEqual(t, "ok", b.curl("-d note https://other.test/notes"))
	assert.Equal(t, []string{"GET other.test/docs", "POST other.test/notes"}, internet.saw(reasonHeader))

	asking := b.start("curl -sS -d 'Which region?' https://bulkhead.internal/ask")
	question := c.pending(1)
	assert.Equal(t, "Which region?", question.Action.AgentWords)
	requireProblem(t, failure(c.owner.Approve(ctx, question.ID, sdk.Consent{})), sdk.CodeInvalidRequest)
	time.AfterFunc(300*time.Millisecond, func() { _, _ = c.owner.Approve(ctx, question.ID, sdk.Consent{Decision: saying("eu-west")}) })
	answered := must(agent.AwaitDecision(ctx, question.ID))(t)
	assert.Equal(t, "eu-west", answered.Message)
	assert.Empty(t, answered.Votes)
	output, _ := b.wait(asking.ID, 0)
	assert.Contains(t, output, `"answer":"eu-west"`)
}

const reasonHeader = "Bulkhead-Reason"
