package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// cliJSON runs a command that must succeed, with --json.
func cliJSON[Result any](t *testing.T, c cli, args ...string) (result Result) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(c.ok(t, append([]string{"--json"}, args...)...)), &result))
	return result
}

// refused runs a command that the server must refuse.
func (c cli) refused(t *testing.T, args ...string) (problem sdk.Problem) {
	t.Helper()
	result := c.run(t, append([]string{"--json"}, args...)...)
	require.NotZero(t, result.status, args)
	require.NoError(t, json.Unmarshal([]byte(result.stderr), &problem), result.stderr)
	return problem
}

func cliWithKey(key string) cli { return cli{env: []string{sdk.EnvAPIKey + "=" + key}} }

// cliTenant creates a tenant that the built-in person owns until the test ends.
// Its cli has the variables of a dev.env, as if that were the tenant's.
func cliTenant(t *testing.T, name string, flags ...string) (sdk.Tenant, cli) {
	operator := cli{env: []string{"BULKHEAD_ADMIN_TOKEN=" + shared.AdminToken}}
	tenant := cliJSON[sdk.Tenant](t, operator, append([]string{"tenant", "new", name}, flags...)...)
	t.Cleanup(func() { _ = client.WithToken(shared.AdminToken).DeleteTenant(context.Background(), tenant.ID) })
	require.Contains(t, operator.ok(t, "invitation", "accept", tenant.OwnerInvitation), "tenant_id: "+tenant.ID)
	return tenant, cli{env: append(operator.env, sdk.EnvAPIKey+"="+tenant.APIKey, sdk.EnvTenant+"="+name)}
}

func TestAccessCommands(t *testing.T) {
	tenant, c := cliTenant(t, "cli-access", "--max-sessions", "0")
	assert.Equal(t, sdk.Quota{MaxSessions: new(int64(0))}, tenant.Quota)
	assert.Regexp(t, tenant.ID+" +cli-access +active", c.ok(t, "tenant", "ls"))
	assert.NotContains(t, c.ok(t, "tenant", "show", "cli-access"), tenant.APIKey)
	assert.Equal(t, "max_sessions", c.refused(t, "session", "new").Quota.Name)
	assert.Contains(t, c.run(t, "tenant", "quota", "cli-access").stderr, "--none")
	assert.Contains(t, c.run(t, "tenant", "quota", "cli-access", "--max-sessions", "1.5").stderr, "whole number")
	assert.Equal(t, sdk.Quota{MaxCPUs: new(1.5)}, cliJSON[sdk.Tenant](t, c, "tenant", "quota", "cli-access", "--max-cpus", "1.5").Quota)
	assert.Equal(t, sdk.CodeForbidden, cli{}.refused(t, "tenant", "ls").Code)

	me := cliJSON[sdk.Me](t, c, "whoami")
	assert.Equal(t, []string{sdk.KindServiceAccount, tenant.ID}, []string{me.Kind, me.TenantID})
	assert.Contains(t, c.ok(t, "account", "show", "dev", "--tenant", "dev"), "name: dev", "the flag beats the variable")

	code := c.ok(t, "invitation", "new", "auditor", "approver", "--note", "for Ada", "--ttl", "1h")
	assert.Regexp(t, "(auditor,approver|approver,auditor) .* for Ada", c.ok(t, "invitation", "ls"))
	c.ok(t, "invitation", "rm", cliJSON[[]sdk.Invitation](t, c, "invitation", "ls")[0].ID)
	assert.Empty(t, cliJSON[[]sdk.Invitation](t, c, "invitation", "ls"))
	assert.NotEmpty(t, c.refused(t, "invitation", "accept", code).Code)

	member := cliJSON[[]sdk.Member](t, c, "member", "ls")[0]
	assert.Regexp(t, member.ID+" .* owner ", c.ok(t, "member", "ls"))
	assert.ElementsMatch(t, []string{"owner", "auditor"}, cliJSON[sdk.Member](t, c, "member", "roles", member.ID, "owner", "auditor").Roles)
	assert.Equal(t, 1, c.run(t, "member", "roles", member.ID).status)
	assert.Equal(t, sdk.CodeConflict, c.refused(t, "member", "rm", member.ID).Code, "the last owner stays")

	account := c.ok(t, "account", "new", "ci", "--scopes", "sessions:read", "--secrets", "a,b")
	assert.Regexp(t, account+" +ci +"+member.ID, c.ok(t, "account", "ls"))
	c.ok(t, "account", "set", "ci", "--secrets", "")
	settings := cliJSON[sdk.ServiceAccount](t, c, "account", "show", "ci")
	assert.Equal(t, []string{sdk.ActionSessionsRead}, settings.Scopes)
	assert.Empty(t, settings.Secrets)

	first := cliJSON[sdk.APIKey](t, c, "key", "new", "ci", "--ttl", "1h")
	assert.WithinDuration(t, time.Now().Add(time.Hour), first.ExpiresAt, patience)
	assert.Contains(t, c.ok(t, "key", "ls", "ci"), first.ID)
	old, rotated := cliWithKey(first.Key), cliWithKey(c.ok(t, "key", "rotate", first.ID, "--grace", "10m"))
	assert.Contains(t, old.ok(t, "whoami"), account)
	assert.Equal(t, first.ID, c.ok(t, "key", "rm", first.ID))
	assert.Equal(t, sdk.CodeUnauthenticated, old.refused(t, "whoami").Code)
	assert.Contains(t, rotated.ok(t, "whoami"), account)
	c.ok(t, "account", "rm", "ci")
	assert.Equal(t, sdk.CodeUnauthenticated, rotated.refused(t, "whoami").Code)

	assert.Contains(t, c.ok(t, "tenant", "suspend", "cli-access"), "state: suspended")
	assert.Equal(t, sdk.CodeTenantSuspended, c.refused(t, "session", "ls").Code)
	c.ok(t, "tenant", "resume", "cli-access")
	assert.Contains(t, c.run(t, "tenant", "rm", "cli-access").stderr, "--yes")
	c.ok(t, "session", "ls")
	c.ok(t, "tenant", "rm", "cli-access", "--yes")
	eventually(t, "the tenant is gone", func() bool { return !strings.Contains(cliWithKey(shared.AdminToken).ok(t, "tenant", "ls"), tenant.ID) })
}

func TestTaskCommands(t *testing.T) {
	_, c := cliTenant(t, "cli-tasks")
	task := c.ok(t, "task", "new", "fix the build", "--customer", "acme", "--timeout", "10m", "--max-sessions", "1")
	assert.Regexp(t, task+" +active +acme .* fix the build", c.ok(t, "task", "ls", "--customer", "acme"))
	assert.Contains(t, c.ok(t, "task", "show", task), "max_sessions: 1")
	session := c.ok(t, "session", "new", "--task", task)
	assert.Regexp(t, `^ses_\w+$`, session)
	assert.Equal(t, sdk.ScopeTask, c.refused(t, "session", "new", "--task", task).Quota.Scope)
	assert.Contains(t, c.ok(t, "session", "ls", "--task", task), session)
	assert.NotContains(t, c.ok(t, "session", "ls", "--customer", "globex"), session)
	assert.Contains(t, c.ok(t, "session", "ls", "--since", "1h", "--until", "2200-01-01"), session)
	assert.NotContains(t, c.ok(t, "session", "ls", "--until", "1h"), session)
	assert.NotContains(t, c.ok(t, "session", "ls", "--since", "2200-01-01"), session)

	token := cliJSON[sdk.TaskToken](t, c, "token", "new", task, "--actions", "commands:run,commands:read", "--sessions", session, "--ttl", "5m")
	agent := cliWithKey(token.Token)
	assert.Equal(t, "hi", agent.ok(t, "exec", "-n", session, "echo", "hi"))
	assert.Equal(t, sdk.CodeForbidden, agent.refused(t, "session", "rm", session).Code)
	assert.False(t, cliJSON[sdk.TaskToken](t, agent, "token", "renew").ExpiresAt.Before(token.ExpiresAt))
	assert.Regexp(t, token.ID+" .* "+session+" +commands:", c.ok(t, "token", "ls", task))
	assert.Contains(t, c.run(t, "token", "new", task, "--sessions", "").stderr, "cannot be empty")
	c.ok(t, "token", "rm", task, token.ID)
	assert.Equal(t, sdk.CodeUnauthenticated, agent.refused(t, "whoami").Code)

	c.ok(t, "quota", "set", "customer", "acme", "--max-sessions", "3")
	assert.Regexp(t, "customer +acme +1/3 +1/- ", c.ok(t, "quota", "ls"))
	c.ok(t, "quota", "set", "customer", "acme", "--none")
	assert.NotContains(t, c.ok(t, "quota", "ls"), "acme")
	c.ok(t, "task", "rm", task)
	assert.NotContains(t, c.ok(t, "task", "ls"), task)
	assert.Regexp(t, task+" +ended: deleted", c.ok(t, "task", "ls", "--all"))
	eventually(t, "the session ends with its task", func() bool { return len(cliJSON[[]sdk.Session](t, c, "session", "ls")) == 0 })

	// run settles for a shorter session, unless it was told how long to take.
	c.ok(t, "quota", "set", "customer", "globex", "--max-session-seconds", "300")
	assert.Equal(t, "short", c.ok(t, "run", "--customer", "globex", "--purpose", "be brief", "echo", "short"))
	assert.Equal(t, "max_session_seconds", c.refused(t, "run", "--customer", "globex", "--timeout", "1h", "true").Quota.Name)
	assert.Contains(t, c.ok(t, "task", "ls", "--all", "--customer", "globex"), "be brief")

	assert.Contains(t, c.ok(t, "usage", "--since", "2020-01-01"), task)
	totals := cliJSON[[]sdk.UsageTotal](t, c, "usage", "--by", "customer")
	require.Len(t, totals, 2)
	assert.Positive(t, totals[0].CPUSeconds)
	assert.Regexp(t, `(?m)^acme,[0-9.]+,`, c.ok(t, "usage", "--by", "customer", "--csv"))
	assert.Empty(t, cliJSON[[]sdk.UsageTotal](t, c, "usage", "--until", "2020-01-01T00:00:00Z"))
	cursor := cliJSON[sdk.UsageFeed](t, c, "usage", "feed").NextCursor
	require.NotEmpty(t, cursor)
	assert.Regexp(t, `(?s)^SEQUENCE .*\nnext cursor: \S+$`, c.ok(t, "tenant", "feed", "cli-tasks", "--cursor", cursor))
	assert.Equal(t, sdk.CodeInvalidRequest, c.refused(t, "usage", "feed", "--cursor", "!").Code)
}

func TestSavedLogin(t *testing.T) {
	config := t.TempDir()
	path := filepath.Join(config, "bulkhead", "login.json")
	require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
	save := func(url, token string, life time.Duration) {
		login := fmt.Sprintf(`{"url":%q,"token":%q,"tenant":"dev","expires_at":%q}`, url, token, time.Now().Add(life).Format(time.RFC3339))
		require.NoError(t, os.WriteFile(path, []byte(login), 0o600))
	}
	withKey := cli{env: []string{"XDG_CONFIG_HOME=" + config}}
	c := cli{env: []string{"XDG_CONFIG_HOME=" + config, sdk.EnvAPIKey + "="}}

	save(shared.URL, shared.AdminToken, time.Hour)
	assert.Contains(t, c.ok(t, "whoami"), "kind: person")
	assert.Contains(t, withKey.ok(t, "whoami"), "kind: service_account")
	save(shared.URL+"/other", shared.AdminToken, time.Hour)
	assert.Contains(t, c.run(t, "whoami").stderr, "no credential", "neither it nor the local dev's goes to another URL")
	save(shared.URL, shared.AdminToken, -time.Hour)
	assert.Regexp(t, "(?s)has expired.*no credential", c.run(t, "whoami").stderr)

	// Not the shared token, which the other tests still need.
	save(shared.URL, "revoked", time.Hour)
	c.ok(t, "logout")
	assert.NoFileExists(t, path)
	c.ok(t, "logout")
}
