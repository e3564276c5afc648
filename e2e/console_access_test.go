package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestEachRoleSeesOnlyItsControls(t *testing.T) {
	o := newOffice(t, "")
	pages := o.workday("")
	pages["links"] = pages["timeline"] + "/links"
	const owner, developer, approver, auditor = sdk.RoleOwner, sdk.RoleDeveloper, sdk.RoleApprover, sdk.RoleAuditor
	controls := map[string]map[string][]string{
		"overview":  {"Kill…": {owner, developer, approver}, "Members": {owner, auditor}, "Quotas and usage": {owner, developer, auditor}, "Platform": nil},
		"timeline":  {"Terminal": {owner, developer}, "Files": {owner, developer}, "End": {owner, developer}, "Draft a rule": {owner, developer}, "Pause": {owner, developer}},
		"state":     {"Take a snapshot": {owner, developer}, "Roll back": {owner, developer}, "Start the copies": {owner, developer}},
		"snapshot":  {"Start a session": {owner, developer}, "Delete": {owner, developer}, "/home/user/triage.sh": {owner, developer}},
		"templates": {"Build a template": {owner, developer}}, "volumes": {"Create": {owner, developer}, "Delete": {owner, developer}},
		"commands": {"Run": {owner, developer}, "Code": {owner, developer}}, "tasks": {"Start": {owner, developer}}, "task": {"Mint": nil},
		"links":    {"Open a link": {owner, developer}},
		"approval": {"Approve once": {owner, approver}}, "receipt": {"Lift the kill": {owner}}, "kills": {"Everything in acme": {owner, approver}},
		"editor": {"Save a revision": {owner, developer}}, "secrets": {"Revoke": {owner}}, "findings": {"Acknowledge": {owner, auditor}},
		"assurance": {"Run the probes": {owner, developer}}, "claims": {"Save the claim": {owner}}, "exceptions": {"Ask": {owner, developer}},
		"account": {"Create a key": {owner}}, "members": {"Invite": {owner}}, "issuers": {"Delete": {owner}}, "usage": {"Set": {owner}},
	}
	for _, role := range []string{owner, developer, approver, auditor} {
		b := o.desk(role)
		for name, expected := range controls {
			b.open(pages[name])
			offered := ask[[]string](b, "evaluate", `[...document.querySelectorAll('a, button, option')].map(e => e.textContent.trim())`)
			for control, roles := range expected {
				assert.Equal(t, slices.Contains(roles, role), slices.Contains(offered, control), "%s, %s, %s", role, name, control)
			}
		}
		assert.Equal(t, http.StatusForbidden, ask[int](b, "goto", o.d.URL+"/console/-"))
	}
}

var (
	consoleRoute = regexp.MustCompile(`"(GET|POST) (/[^"]*)":`)
	pageToken    = regexp.MustCompile(`csrf" value="(\w+)`)
	fileLink     = regexp.MustCompile(`href="([^"]*/files\?csrf=\w+)&amp;path=`)
	placeholder  = regexp.MustCompile(`\{[^}]*\}`)
)

func TestTheConsoleTakesOnlyItsOwnPagesWord(t *testing.T) {
	o := newOffice(t, "")
	pages, origin := o.workday(""), o.d.URL
	signIn := func(role string) (visitor, string) {
		v := newVisitor(t)
		return v, pageToken.FindStringSubmatch(v.signIn(loginURL(o.d, "acme", "sso", "/console/acme/evidence"), claimSet{"sub": role, "groups": []string{role}}).body)[1]
	}
	owner, token := signIn(sdk.RoleOwner)
	auditor, auditors := signIn(sdk.RoleAuditor)

	header := owner.open(o.at("")).header
	assert.Regexp(t, `^default-src 'none'; script-src 'self'; style-src 'self';.* frame-ancestors 'none'`, header.Get("Content-Security-Policy"))
	assert.Equal(t, []string{"DENY", "nosniff", "no-store"}, []string{header.Get("X-Frame-Options"), header.Get("X-Content-Type-Options"), header.Get("Cache-Control")})

	routes := consoleRoute.FindAllStringSubmatch(string(must(os.ReadFile("../ui/routes.go"))(t)), -1)
	require.Greater(t, len(routes), 60)
	for _, route := range routes {
		address := o.at(placeholder.ReplaceAllString(strings.TrimSuffix(route[2], "/"), "x"))
		if regexp.MustCompile(`^/(tenants|workers|pools|join-tokens)`).MatchString(route[2]) {
			address = strings.Replace(address, "/acme", "/-", 1)
		}
		assert.Equal(t, "/auth/login", newVisitor(t).until("").send(route[1], address, "", "Authorization", "Bearer "+o.ownerToken).redirect(t).Path, address)
		assert.Equal(t, http.StatusForbidden, owner.send(route[1], strings.Replace(address, "/acme", "/dev", 1), "csrf="+token).status, "another tenant's %s", address)
		if route[1] == http.MethodPost {
			assert.Equal(t, http.StatusForbidden, owner.post(origin, address, url.Values{"csrf": {auditors}}).status, address)
			assert.Equal(t, http.StatusForbidden, owner.post(o.provider.url, address, url.Values{"csrf": {token}}).status, address)
		}
	}

	keyed := newVisitor(t)
	keyed.http.Jar.SetCookies(must(url.Parse(origin))(t), []*http.Cookie{{Name: "bulkhead_sign_in", Value: o.APIKey}})
	assert.Equal(t, "/auth/login", keyed.until("").open(o.at("")).redirect(t).Path, "a key is no sign-in")

	file := origin + fileLink.FindStringSubmatch(owner.open(o.at(pages["files"])).body)[1] + "&path="
	sent := owner.open(file + "triage.sh")
	assert.Contains(t, sent.header.Get("Content-Disposition"), "attachment")
	assert.Contains(t, sent.header.Get("Content-Security-Policy"), "sandbox")
	absent := owner.open(file + "absent")
	assert.Equal(t, []any{http.StatusNotFound, "text/html; charset=utf-8"}, []any{absent.status, absent.header.Get("Content-Type")})
	assert.Equal(t, http.StatusForbidden, owner.open(strings.Replace(file, "/files?", "/files/archive?", 1)+"/tmp").status, "a link's token is for it alone")
	changed := owner.open(origin + fileLink.FindStringSubmatch(owner.open(o.at(pages["snapshot"])).body)[1] + "&path=/home/user/triage.sh")
	assert.Equal(t, []string{sent.body, sent.header.Get("Content-Disposition")}, []string{changed.body, changed.header.Get("Content-Disposition")})
	assert.Equal(t, http.StatusForbidden, auditor.open(file+"triage.sh").status)
	assert.Equal(t, http.StatusForbidden, auditor.open(o.at(pages["files"])).status)
	refusals := must(sdk.Collect(o.owner.SearchRecords(t.Context(), sdk.RecordFilter{SessionID: path.Base(pages["timeline"]), Types: []string{sdk.RecordRefusal}, Text: "/console/"})))(t)
	assert.Len(t, refusals, 1)
	assert.Equal(t, http.StatusBadRequest, owner.open(o.at(pages["files"]+"?path="+strings.Repeat("a/", 3000))).status)
	assert.Equal(t, http.StatusNotFound, owner.open(o.at("/api/members?csrf="+token)).status)

	const form = "--b\r\nContent-Disposition: form-data; name=csrf\r\n\r\n%s\r\n--b\r\nContent-Disposition: form-data; name=file; filename=%s\r\n\r\ncontent%s"
	upload := func(v visitor, token, name, end string) int {
		return v.until("").send(http.MethodPost, o.at(pages["files"]+"?path=/tmp"), fmt.Sprintf(form, token, name, end), "Content-Type", "multipart/form-data; boundary=b").status
	}
	assert.Equal(t, []int{http.StatusForbidden, http.StatusForbidden, http.StatusRequestEntityTooLarge, http.StatusSeeOther}, []int{
		upload(owner, auditors, "forged", "\r\n--b--"), upload(auditor, auditors, "forbidden", "\r\n--b--"),
		upload(owner, strings.Repeat("a", 2<<20), "long", "\r\n--b--"), upload(owner, token, "whole", "\r\n--b--"),
	})
	assert.GreaterOrEqual(t, upload(owner, token, "cut", ""), http.StatusBadRequest)
	assert.Equal(t, "/tmp/whole\n", must(o.owner.Exec(t.Context(), path.Base(pages["timeline"]), sdk.ExecRequest{Command: "grep -ls content /tmp/*"}))(t).Stdout)

	// A form that is slow to arrive does not outlast its sign-in.
	leaver, leavers := signIn(sdk.RoleDeveloper)
	body, rest := io.Pipe()
	go func() {
		whole := fmt.Sprintf(form, leavers, "late", "\r\n--b--")
		_, _ = io.WriteString(rest, whole[:10])
		time.Sleep(300 * time.Millisecond)
		leaver.post(origin, origin+"/auth/logout", nil)
		time.Sleep(time.Second)
		_, _ = io.WriteString(rest, whole[10:])
		_ = rest.Close()
	}()
	late := must(leaver.http.Post(o.at(pages["files"]+"?path=/tmp"), "multipart/form-data; boundary=b", body))(t) //nolint:bodyclose // closed below
	require.NoError(t, late.Body.Close())
	assert.Equal(t, http.StatusUnauthorized, late.StatusCode)

	// The services refuse what a page does not offer.
	approve := url.Values{"csrf": {auditors}, "choice": {"once"}, "digest": {o.approval(path.Base(pages["approval"])).Digest}}
	assert.Equal(t, http.StatusForbidden, auditor.post(origin, o.at(pages["approval"]), approve).status)
	// A kill is of what was shown.
	shown := fmt.Sprintf("%x", sha256.Sum256([]byte("session "+path.Base(pages["timeline"]))))
	assert.Equal(t, http.StatusConflict, owner.post(origin, o.at("/kills"), url.Values{"csrf": {token}, "scope": {"tenant"}, "previewed": {shown}}).status)
	assert.Contains(t, owner.post(origin, o.at("/kills"), url.Values{"csrf": {token}, "scope": {"tenant"}, "target": {"ses_x"}}).body, "must be empty")
}

func TestAFloodOfPagesIsRefused(t *testing.T) {
	const perMinute = 60
	o := newOffice(t, fmt.Sprintf("limits: {requests_per_minute: %d}\n", perMinute))
	signIn := func(role string) visitor {
		v := newVisitor(t)
		v.signIn(loginURL(o.d, "acme", "sso", "/console/acme"), claimSet{"sub": role, "groups": []string{role}})
		return v
	}
	auditor, owner := signIn(sdk.RoleAuditor), signIn(sdk.RoleOwner)
	for range perMinute {
		auditor.open(o.at("/sessions"))
	}
	for _, address := range []string{o.at("/sessions"), o.d.URL + "/console", o.d.URL + "/console/dev", o.d.URL + "/auth/me"} {
		refused := auditor.open(address)
		assert.Equal(t, http.StatusTooManyRequests, refused.status, address)
		assert.Contains(t, refused.body, "limits.requests_per_minute", address)
	}
	assert.Equal(t, http.StatusOK, owner.open(o.at("/sessions")).status)
	assert.Equal(t, http.StatusOK, signIn(sdk.RoleAuditor).open(o.at("/sessions")).status, "the same person's other sign-in")
	assert.Equal(t, http.StatusOK, auditor.open(o.at("/kills")).status)
}
