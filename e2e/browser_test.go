package e2e

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// office is the tenant acme, whose people sign in at a real provider, in a real browser.
type office struct {
	*company
	d        *deployment
	calls    io.Writer
	replies  *bufio.Reader
	provider realProvider
}

func newOffice(t *testing.T, more string) *office {
	provider := startProvider(t)
	pinned := strings.Replace(internet.Config, "  upstreams:\n", strings.TrimPrefix(pinIssuers(provider.url), "gateway:\n"), 1)
	d := ownDeployment(t, pinned+operatorIssuer("ops", provider.url)+more, "")
	provider.register(t, "ops", d.URL+"/auth/callback/platform/ops")
	quota := sdk.Quota{MaxSessions: new(int64(20)), MaxCPUs: new(20.0), MaxMemoryMiB: new(int64(16384))}
	o := &office{company: newNamedCompany(t, d.Dev, "acme", quota), d: d, provider: provider}
	must(o.owner.ChangeAccount(t.Context(), "default", sdk.AccountSettings{Policies: []string{"*"}, Secrets: []string{"*"}}))(t)
	var rules []sdk.ClaimRule
	for _, role := range []string{sdk.RoleOwner, sdk.RoleDeveloper, sdk.RoleApprover, sdk.RoleAuditor} {
		rules = append(rules, roleRule(role, "groups", role))
	}
	provider.connect(t, ownedTenant{o.Tenant, o.owner}, rules...)

	driver := exec.Command("node", "testdata/oidc/driver.js", findChromium(t))
	driver.Stderr = os.Stderr
	calls := must(driver.StdinPipe())(t)
	o.calls, o.replies = calls, bufio.NewReader(must(driver.StdoutPipe())(t))
	require.NoError(t, driver.Start())
	t.Cleanup(func() {
		defer func() { _, _ = calls.Close(), driver.Wait() }()
		assert.Empty(t, ask[[]string](tab{o, t, "last"}, "complaints"))
	})
	return o
}

// tab is one person's browser.
type tab struct {
	*office
	t    *testing.T
	name string
}

// ask makes a call of driver.js.
func ask[Result any](b tab, call string, args ...any) Result {
	b.t.Helper()
	require.NoError(b.t, json.NewEncoder(b.calls).Encode(map[string]any{"tab": b.name, "call": call, "args": append([]any{}, args...)}))
	var reply struct {
		Result Result
		Error  string
	}
	require.NoError(b.t, json.Unmarshal(must(b.replies.ReadBytes('\n'))(b.t), &reply))
	if reply.Error != "" {
		b.t.Fatal(reply.Error)
	}
	return reply.Result
}

func (b tab) do(call string, args ...any) { b.t.Helper(); ask[any](b, call, args...) }

// signIn opens an address, and goes through the provider as a person in that group.
func (o *office) signIn(group, address string, claims claimSet) tab {
	o.t.Helper()
	b, issuer := tab{o, o.t, rand.Text()}, "sso"
	if group == "sre" {
		issuer = "ops"
	}
	all := claimSet{"sub": group, "name": group + "@acme.test", "groups": []string{group}}
	for name, value := range claims {
		all[name] = value
	}
	b.do("goto", address)
	b.do("follow", `a[href*="`+issuer+`"]`)
	b.do("fill", "[name=claims]", string(must(json.Marshal(all))(o.t)))
	b.do("follow", "button")
	return b
}

func (o *office) at(path string) string { return o.d.URL + "/console/acme" + path }

func (o *office) desk(role string) tab { o.t.Helper(); return o.signIn(role, o.at(""), nil) }

func (b tab) open(path string) int { b.t.Helper(); return ask[int](b, "goto", b.at(path)) }

func (b tab) see(words string) {
	b.t.Helper()
	b.do("waitForSelector", ":text("+strconv.Quote(words)+"):visible")
}

func labelled(words string) string { return `:is(button, a, summary):text-is("` + words + `"):visible` }

func (b tab) click(words string) { b.t.Helper(); b.do("click", labelled(words)) }

// follow is click for what leads to a page.
func (b tab) follow(words string) { b.t.Helper(); b.do("follow", labelled(words)) }

// fill takes the names of fields, and their values.
func (b tab) fill(pairs ...string) {
	b.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		b.do("fill", `[name="`+pairs[i]+`"]:visible`, pairs[i+1])
	}
}

func (b tab) text(selector string) string { b.t.Helper(); return ask[string](b, "innerText", selector) }

func (b tab) resize(width, height int) {
	b.do("setViewportSize", map[string]int{"width": width, "height": height})
}

// tabTo moves by keyboard alone to the control with that text or name.
func (b tab) tabTo(words string) {
	b.t.Helper()
	for range 80 {
		b.do("key", "Tab")
		if ask[string](b, "evaluate", "(e => e.innerText.trim() || e.name)(document.activeElement)") == words {
			return
		}
	}
	b.t.Fatalf("Tab never reaches %q", words)
}
