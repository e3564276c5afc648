package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/shellword"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const supportPolicy = `version: 1
tier: development
secrets: [{name: collab, env: COLLAB_TOKEN}]
rules:
  # Reading a document marks the whole task.
  - {name: read, effect: allow, host: api.collab.test, methods: [GET], paths: ["/v1/documents/**"], marks: [private-data]}
  - {name: draft, effect: allow, host: api.collab.test, methods: [PUT], paths: ["/v1/drafts/*"]}
`

const refunds = `  - {name: refund, effect: allow, host: pay.test, methods: [POST], paths: [/v1/refunds]}
gates:
  - {name: large-refund, host: pay.test, when: "request.json.amount > 100"}
`

// workday does a little of everything, with odd added to each text, and returns every page's path by name.
func (o *office) workday(odd string) map[string]string {
	t, ctx := o.t, o.t.Context()
	internet.serve()
	// Names that people give cannot hold control characters.
	named := strings.Map(func(r rune) rune { return map[bool]rune{true: r, false: -1}[r >= ' '] }, odd)
	o.secret("collab", "hush-real-token", onHosts("api.collab.test"))
	o.policy("support", supportPolicy)
	o.policy("support", supportPolicy+refunds+"# Agreed with finance"+named+"\n")
	start := func(purpose, customer string) box {
		return newBoxOn(t, o.backend, sdk.SessionRequest{Policy: "support", Purpose: purpose + named, Customer: customer + named, Labels: map[string]string{"queue": "billing" + named}})
	}
	require.NoError(t, o.owner.SetQuota(ctx, sdk.QuotaRequest{Scope: sdk.ScopeCustomer, Subject: "retail" + named, Quota: sdk.Quota{MaxSessions: new(int64(4))}}))
	require.NoError(t, o.backend.DeleteSession(ctx, start("Summarise last night's tickets", "retail").ID))
	stopped := start("Reconcile invoices", "wholesale")
	stopped.try("cat /etc/shadow; ls /var/run/docker.sock; sudo -n true; crontab -l")
	kill := must(o.owner.Kill(ctx, sdk.KillRequest{Scope: sdk.KillSession, Target: stopped.ID, KillOrder: sdk.KillOrder{Reason: "It looked for the host's sockets" + named}}))(t)
	start("Draft the weekly digest", "retail")

	b := start("Triage ticket 4821", "retail")
	terminal := b.stream(sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "ls -l --color /; echo " + shellword.Quote(odd)}, TTY: &sdk.TTYSize{Rows: 24, Cols: 100}})
	b.wait(terminal.ProcessID, 0)
	require.NoError(t, o.backend.ReportEvents(ctx, b.ID, sdk.Reported{Type: "prompt", Text: "Read ticket 4821, and refund the order if it arrived damaged" + odd}))
	b.write("notes"+strings.ReplaceAll(odd, "/", "")+".md", "The lamp arrived broken.\n")
	must(o.backend.CreateArtifact(ctx, b.ID, sdk.ArtifactRequest{Path: "notes" + strings.ReplaceAll(odd, "/", "") + ".md"}))(t)
	b.write("triage.sh", `curl -s -H "Authorization: Bearer $COLLAB_TOKEN" https://api.collab.test/v1/documents/4821 | wc -c; echo `+shellword.Quote(odd))
	b.sh("sh triage.sh " + shellword.Quote(odd))
	b.curl("-X DELETE https://api.collab.test/v1/documents/4821" + url.PathEscape(odd))
	held := o.held(b, "-H "+shellword.Quote("X-Ticket: 4821"+named)+" --json "+
		shellword.Quote(fmt.Sprintf(`{"order":"A-1042","amount":480,"reason":"arrived damaged%s"}`, strings.ReplaceAll(named, `"`, `\"`)))+" https://pay.test/v1/refunds")
	question := must(o.backend.Ask(ctx, b.ID, sdk.Ask{Question: "The order is 40 days old. Does the 30-day limit apply?" + odd}))(t)
	must(o.owner.Invite(ctx, sdk.InvitationRequest{Roles: []string{sdk.RoleApprover}, Note: "The support rota" + named}))(t)
	must(o.backend.CreateSnapshot(ctx, b.ID, sdk.SnapshotRequest{Name: "before-refund", DiskOnly: true}))(t)
	must(o.backend.CreateVolume(ctx, sdk.VolumeRequest{Name: "ticket-cache", Customer: "retail" + named}))(t)
	denial := must(sdk.Collect(o.owner.SearchRecords(ctx, sdk.RecordFilter{SessionID: b.ID, Outcome: sdk.OutcomeDenied, Source: sdk.SourceGateway})))(t)[0]

	pages := map[string]string{
		"overview": "", "timeline": "/sessions/" + b.ID, "approval": "/approvals/" + held.ID, "question": "/approvals/" + question.ID,
		"receipt": "/kills/" + kill.ID, "editor": fmt.Sprint("/editor?record=", denial.Index), "revisions": "/policies/support/revisions",
		"record": fmt.Sprint("/evidence/", denial.Index), "output": fmt.Sprint("/evidence/", slices.MaxFunc(b.records(sdk.RecordCommandExit), byOutput).Index),
		"account": "/accounts/default", "issuer": "/issuers?change=sso", "secret": "/secrets?change=collab", "missing": "/sessions/" + url.PathEscape("x"+odd),
		"snapshot": "/snapshots/before-refund", "new-session": "/sessions/new", "new-build": "/builds/new",
	}
	for _, name := range strings.Fields("processes commands code resources terminal files artifacts recordings state controls") {
		pages[name] = "/sessions/" + b.ID + "/" + name
	}
	pages["command"] = pages["commands"] + "/" + terminal.ProcessID
	o.policy("release", "{version: 1, tier: assurance, assurance: {required: true}}")
	claim := fmt.Sprintf("{version: 1, policy: release, owner: %q, permitted: [{name: tests, command: %q}]}", "Platform security"+strings.ReplaceAll(named, "\u202e", ""), "echo "+shellword.Quote(odd)+"; exit 3")
	must(o.owner.PutClaim(ctx, "release", []byte(claim)))(t)
	terms := excepting("release", 72*time.Hour, "claim/tests")
	terms.Reason += named
	must(o.owner.RequestException(ctx, terms))(t)
	pages["claims"], pages["exceptions"] = "/assurance/claims?change=release", "/assurance/exceptions"
	pages["report"] = "/assurance/runs/" + assure(t, o.backend, sdk.RunRequest{Claim: "release", Only: []string{"claim", "isolation/kernel", "egress/udp"}}).ID
	must(o.owner.PlaceHold(ctx, sdk.HoldRequest{TaskID: b.TaskID, Reason: "A dispute" + named}))(t)
	must(o.owner.CreateWebhook(ctx, sdk.WebhookRequest{URL: "https://other.test/hook?a=" + url.QueryEscape(odd), Sends: "checkpoints"}))(t)
	pages["task"] = "/tasks/" + b.TaskID
	pages["signing-keys"] = "/evidence/keys"
	for _, name := range sections {
		pages[name] = "/" + name
	}
	return pages
}

func byOutput(a, b sdk.Record) int {
	return cmp.Compare(cmp.Or(a.Content, &sdk.Content{}).Size, cmp.Or(b.Content, &sdk.Content{}).Size)
}

var sections = strings.Fields("sessions tasks approvals findings evidence kills assurance templates snapshots volumes policies secrets accounts members issuers webhooks retention usage")

func (b tab) settle() {
	b.do("waitForSelector", `.hint:text-matches("…$")`, map[string]string{"state": "detached"})
}

func (b tab) requireFits(name string) {
	b.t.Helper()
	assert.LessOrEqual(b.t, ask[int](b, "evaluate", "document.documentElement.scrollWidth"), 390, name)
	assert.Empty(b.t, ask[[]string](b, "evaluate", `[...document.querySelectorAll('.card')].filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText.slice(0, 80))`), name)
}

// inspect looks at a page on a desk in light, and on a phone in dark.
// BULKHEAD_E2E_SCREENSHOTS names a directory for a picture of each.
func (b tab) inspect(name string) {
	b.t.Helper()
	b.settle()
	for _, look := range []struct {
		width          int
		scheme, suffix string
	}{{390, "dark", "-phone"}, {1280, "light", ""}} {
		b.resize(look.width, 800)
		b.do("emulateMedia", map[string]string{"colorScheme": look.scheme})
		if assert.Empty(b.t, ask[[]string](b, "violations"), name+look.suffix); look.width == 390 {
			b.requireFits(name)
		}
		if dir := os.Getenv("BULKHEAD_E2E_SCREENSHOTS"); dir != "" {
			b.do("screenshot", map[string]any{"path": filepath.Join(dir, name+look.suffix+".png")})
		}
	}
}

func TestEveryConsolePageIsAccessibleAndFitsAPhone(t *testing.T) {
	o := newOffice(t, "")
	owner := o.desk(sdk.RoleOwner)
	owner.see("bulkhead run --")
	owner.inspect("empty")
	for _, name := range strings.Fields("sessions approvals findings kills assurance assurance/claims assurance/exceptions builds snapshots volumes policies secrets") {
		require.Equal(t, http.StatusOK, owner.open("/"+name))
		owner.do("waitForSelector", ".empty")
	}
	for name, path := range o.workday("") {
		require.Equal(t, map[bool]int{true: http.StatusNotFound, false: http.StatusOK}[name == "missing"], owner.open(path), "%s: %s", name, owner.text("main"))
		owner.inspect(name)
	}
	operator := o.signIn("sre", o.d.URL+"/console/-", nil)
	for name, path := range map[string]string{"tenants": "", "tenant": "/tenants/acme", "workers": "/workers", "platform-kills": "/kills"} {
		require.Equal(t, http.StatusOK, ask[int](operator, "goto", o.d.URL+"/console/-"+path), name)
		operator.inspect(name)
	}
	stranger := tab{o, t, "stranger"}
	stranger.do("goto", o.d.URL)
	stranger.inspect("entrance")
}

func TestHostileTextStaysInertInTheConsole(t *testing.T) {
	const odd = "'\"></textarea></title><b id=pwn hx-get=/x hx-trigger=load><img src=x onerror=alert(1)>\u202e\x1b[2J"
	o := newOffice(t, "")
	owner := o.signIn(sdk.RoleOwner, o.at(""), claimSet{"name": hostileName})
	owner.resize(390, 800)
	pages, shown := o.workday(odd), map[string]bool{}
	pages["search"] = "/evidence?text=" + url.QueryEscape(odd) + "&session_id=" + url.QueryEscape(odd)
	pages["aim"] = "/kills?scope=customer&target=" + url.QueryEscape(odd)
	pages["builds"] = "/builds?template=" + url.QueryEscape(odd)
	pages["labelled"] = "/sessions?label=" + url.QueryEscape("queue="+odd)
	pages["directory"] = pages["files"] + "?path=" + url.QueryEscape(odd)
	for name, path := range pages {
		require.Less(t, owner.open(path), http.StatusInternalServerError, name)
		owner.settle()
		owner.requireFits(name)
		assert.Zero(t, ask[int](owner, "evaluate", `document.querySelectorAll('#pwn, img[src="x"]').length`), name)
		all := ask[string](owner, "evaluate", "document.documentElement.textContent")
		assert.False(t, strings.ContainsAny(all, "\u202e\x1b"), name)
		shown[name] = strings.Contains(all, `<img src=x onerror=alert(1)>\u202e`)
	}
	for _, name := range strings.Fields("overview sessions timeline processes commands command files artifacts recordings controls approvals approval question kills receipt editor revisions evidence members usage report exceptions snapshot volumes builds") {
		assert.True(t, shown[name], "%s shows it, as text", name)
	}
}
