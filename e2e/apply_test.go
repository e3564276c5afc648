package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/apply"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// checkout is a directory for `bulkhead apply`.
type checkout struct {
	t   *testing.T
	dir string
}

func (c checkout) write(name, content string) {
	path := filepath.Join(c.dir, name)
	require.NoError(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(c.t, os.WriteFile(path, []byte(content), 0o600))
}

func (c checkout) run(token string, status int, flags ...string) cliResult {
	c.t.Helper()
	result := cliWithKey(token).run(c.t, append([]string{"apply", "-f", c.dir}, flags...)...)
	require.Equal(c.t, status, result.status, result.stdout+result.stderr)
	return result
}

// apply returns the items that are not in step, by state, kind and name.
func (c checkout) apply(token string, status int, flags ...string) map[string]*apply.Item {
	c.t.Helper()
	var report apply.Report
	require.NoError(c.t, json.Unmarshal([]byte(c.run(token, status, append(flags, "--json")...).stdout), &report))
	items := map[string]*apply.Item{}
	for _, item := range report.Items {
		if item.State != apply.Unchanged {
			items[strings.TrimSpace(item.State+" "+item.Kind+" "+item.Name)] = item
		}
	}
	return items
}

func TestApplyMakesATenantMatchADirectory(t *testing.T) {
	c, ctx, repo := newCompany(t, shared, sdk.Quota{}), t.Context(), checkout{t, t.TempDir()}
	repo.write("policies/p.yaml", allowing("pay.test"))
	repo.write("ceiling.yaml", "rules: [{effect: deny, host: db.test}]")
	repo.write("accounts.yaml", "default: {}\nagent: {policies: [p]}")
	repo.write("quotas.yaml", `{accounts: {agent: {max_sessions: 2}}, customers: {"*": {max_cpus: 0.5}}}`)
	repo.write("webhooks.yaml", "- {url: https://other.test/hook, types: kill}")

	assert.Len(t, repo.apply(c.ownerToken, 1, "--dry-run"), 6)
	repo.write("quota.yaml", "{}")
	assert.Contains(t, repo.run(c.ownerToken, 2).stderr, "quota.yaml: this would not be applied")
	require.NoError(t, os.Remove(filepath.Join(repo.dir, "quota.yaml")))
	assert.Empty(t, must(sdk.Collect(c.owner.ListPolicies(ctx)))(t), "neither a dry run nor bad input changes anything")

	assert.Regexp(t, `(?s)whsec_.*6 applied`, repo.run(c.ownerToken, 0).stdout)
	assert.Empty(t, repo.apply(c.ownerToken, 0))
	assert.Empty(t, repo.apply(c.ownerToken, 0, "--dry-run"))

	must(c.owner.ChangeAccount(ctx, "agent", sdk.AccountSettings{Secrets: []string{"*"}}))(t)
	c.policy("stray", noEgress)
	assert.Regexp(t, `(?s)update account agent.*secrets: remove \*.*extra +policy stray`, repo.run(c.ownerToken, 1, "--dry-run").stdout)
	repo.write("webhooks.yaml", "- {url: https://other.test/hook, types: finding}")
	assert.Regexp(t, `(?s)applied +replace webhook records to other.test.*whsec_`, repo.run(c.ownerToken, 0).stdout)
	assert.Empty(t, must(c.owner.GetAccount(ctx, "agent"))(t).Secrets)
	assert.Len(t, must(sdk.Collect(c.owner.ListWebhooks(ctx)))(t), 1)
	must(c.owner.GetPolicy(ctx, "stray"))(t)

	repo.write("accounts.yaml", "default: {}")
	repo.write("quotas.yaml", "{}")
	repo.write("webhooks.yaml", "[]")
	assert.Len(t, repo.apply(c.ownerToken, 0, "--prune"), 5)
	requireProblem(t, failure(c.owner.GetPolicy(ctx, "stray")), sdk.CodeNotFound)
	assert.Empty(t, repo.apply(c.ownerToken, 0, "--dry-run"))
}

func TestApplyWithAKeyTurnsAWideningIntoAnApproval(t *testing.T) {
	c, ctx, repo := newCompany(t, shared, sdk.Quota{}), t.Context(), checkout{t, t.TempDir()}
	key := c.account(sdk.AccountSettings{Tier: "assurance", Policies: []string{"strict", "open"}, Scopes: []string{
		sdk.ActionPoliciesRead, sdk.ActionPoliciesWrite, sdk.ActionAccessRead, sdk.ActionUsageRead, sdk.ActionCustomersWrite, sdk.ActionSessionsRead,
	}}).Key
	strict := func(hosts string) string { return strings.Replace(allowing(hosts), "development", "assurance", 1) }
	revisions := func() (numbers []int64) {
		for _, name := range []string{"strict", "open", "ceiling:tenant"} {
			numbers = append(numbers, must(c.owner.GetPolicy(ctx, name))(t).Revision)
		}
		return numbers
	}
	c.policy("strict", strict("pay.test"))
	c.policy("open", allowing("pay.test"))
	must(c.owner.PutCeiling(ctx, []byte("rules: [{effect: deny, host: db.test}]")))(t)
	repo.write("policies/strict.yaml", strict("pay.test, other.test"))
	repo.write("policies/open.yaml", allowing("pay.test, other.test"))
	repo.write("ceiling.yaml", "{}")
	repo.write("quotas.yaml", "customers: {c42: {max_sessions: 1}}")

	assert.Contains(t, repo.run(key, 1, "--dry-run").stdout, "update policy strict: needs an owner's approval")
	assert.Empty(t, must(sdk.Collect(c.owner.ListApprovals(ctx, sdk.ApprovalFilter{})))(t), "a dry run asks nobody")
	first := repo.apply(key, 3)
	require.Equal(t, []int64{1, 1, 1}, revisions())
	assert.Contains(t, first, "applied quota customer c42")
	require.Contains(t, first, "pending policy strict")
	id := first["pending policy strict"].ApprovalID
	assert.Contains(t, repo.run(key, 3).stdout, id+" "+c.approval(id).URL, "asking again is the same approval")

	second := c.person(sdk.RoleOwner)
	for why, who := range map[string]*sdk.Client{"signed-in person": c.as(key), "owner decide": c.owner, "tenant's owners": c.person(sdk.RoleApprover)} {
		assert.Contains(t, requireProblem(t, failure(who.Approve(ctx, id, sdk.Consent{})), sdk.CodeForbidden).Detail, why)
	}
	for _, name := range []string{"policy strict", "policy open", "ceiling"} {
		require.Contains(t, first, "pending "+name)
		approved := must(second.Approve(ctx, first["pending "+name].ApprovalID, sdk.Consent{}))(t)
		assert.Greater(t, time.Until(approved.ExpiresAt), time.Hour, "it lasts until the pipeline runs again")
	}
	repo.write("policies/strict.yaml", strict("pay.test, db.test"))
	assert.NotContains(t, repo.run(key, 3).stdout, id, "an approval is for one document")
	require.Equal(t, []int64{1, 2, 2}, revisions())
	repo.write("policies/strict.yaml", strict("pay.test, other.test"))
	assert.Contains(t, repo.apply(key, 0), "applied policy strict")

	// A key narrows its policies by itself. The ceiling, other tiers, other names and accounts are not its own.
	repo.write("policies/open.yaml", allowing("pay.test"))
	repo.write("policies/strict.yaml", strict("pay.test"))
	repo.write("policies/unbound.yaml", noEgress)
	repo.write("ceiling.yaml", "rules: [{effect: deny, host: pay.test}]")
	repo.write("accounts.yaml", "default: {tier: red-team}")
	repo.write("webhooks.yaml", "[]")
	last := repo.apply(key, 3)
	require.Equal(t, []int64{3, 2, 2}, revisions())
	require.Subset(t, slices.Collect(maps.Keys(last)), []string{"pending policy open", "pending ceiling", "refused policy unbound", "refused account default"})
	assert.Contains(t, last["refused policy unbound"].Reason, "may not use the policy")
	assert.Contains(t, last["refused account default"].Reason, "signed-in owner")
	must(second.Deny(ctx, last["pending ceiling"].ApprovalID, sdk.Denial{Decision: saying("payments need it")}))(t)
	assert.Contains(t, repo.run(key, 1, "--skip", "policies").stdout, "payments need it")
	assert.Contains(t, repo.apply(key, 4, "--skip", "policies,ceiling,accounts"), "unverified webhooks")
}
