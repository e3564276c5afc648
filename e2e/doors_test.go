package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/dev"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

// stockClients runs a file of Node tests with only these variables, and with nothing but loopback in reach.
func stockClients(t *testing.T, file string, env ...string) {
	t.Helper()
	node := exec.CommandContext(t.Context(), "node", "--test-reporter=spec", "--test-force-exit", file)
	node.Dir = must(filepath.Abs("testdata/clients"))(t)
	node.Env = append(env, "NO_UPDATE_NOTIFIER=1", fmt.Sprintf("NODE_OPTIONS=--require %q", filepath.Join(node.Dir, "loopback.cjs")))
	result := finish(t, node)
	if result.status != 0 {
		t.Fatal(result.stdout + result.stderr)
	}
	require.Regexp(t, `pass [1-9]`, result.stdout)
}

func devEnv(t *testing.T) []string {
	return strings.Fields(string(must(os.ReadFile(filepath.Join(shared.DataDir(), "dev.env")))(t)))
}

func TestE2BClientsWorkInASandbox(t *testing.T) {
	internet.serve()
	stockClients(t, "e2b-sandbox.js", devEnv(t)...)
}

func TestE2BClientsManageSandboxes(t *testing.T) {
	internet.serve().HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })
	stockClients(t, "e2b-lifecycle.js", devEnv(t)...)
	assert.Equal(t, []string{"GET pay.test/echo Bearer first-secret-value o", "GET pay.test/echo", "GET pay.test/echo Bearer second-secret-value o"},
		slices.DeleteFunc(internet.saw("Authorization", "X-Plain"), func(line string) bool { return !strings.Contains(line, "/echo") }))
}

func TestE2BClientsAreGoverned(t *testing.T) {
	internet.serve()
	d := ownDeployment(t, internet.Config+"database: "+storetest.Postgres(t), "")
	c := newCompany(t, d.Dev, sdk.Quota{MaxSessions: new(int64(1))})
	c.secret("bound", "the-tenants-own", onHosts("pay.test"))
	c.policy("tight", development("secrets: [bound]\nports: [3000]\nrules: [{effect: allow, host: pay.test}]\nsteps: [{step: command, match: 'rm -rf'}, {step: download}]"))
	scopes := append(must(c.backend.GetMe(t.Context()))(t).Actions, sdk.ActionSecretsWrite)
	key := c.account(sdk.AccountSettings{Scopes: scopes, Policies: []string{"tight"}, Secrets: []string{"*"}})
	stockClients(t, "e2b-governed.js", append(dev.Env{URL: d.URL, E2BKey: key.Key}.Environ(),
		"OWNER_TOKEN="+c.ownerToken, "COLLEAGUE_KEY="+c.APIKey, "STRANGER_KEY="+d.E2BKey)...)
	assert.Equal(t, []string{"GET pay.test/"}, internet.saw("Authorization"))
}

func TestMCPWithTheOfficialClient(t *testing.T) {
	internet.serve()
	c := staff(t, shared)
	c.policy("p", development("rules: [{effect: allow, host: pay.test}]\nsteps: [{step: command, match: 'rm -rf'}]"))
	stockClients(t, "mcp.js", sdk.EnvURL+"="+shared.URL, sdk.EnvAPIKey+"="+c.APIKey, "OWNER_TOKEN="+c.ownerToken, "BULKHEAD_PROGRAM="+must(filepath.Abs(program))(t))
	assert.Equal(t, []string{"GET other.test/guide"}, slices.DeleteFunc(internet.saw(), func(line string) bool { return line == "GET pay.test/" }))
}
