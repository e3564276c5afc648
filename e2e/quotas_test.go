package e2e

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

func requireExcess(t *testing.T, err error, name, scope string) sdk.Problem {
	t.Helper()
	problem := requireProblem(t, err, sdk.CodeQuotaExceeded)
	require.Equal(t, []any{429, name, scope}, []any{problem.Status, problem.Quota.Name, problem.Quota.Scope}, problem.Detail)
	return problem
}

func TestParallelCreatesMeetTheQuotaExactly(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, dev *deployment) {
		c := newCompany(t, dev.Dev, sdk.Quota{MaxSessions: new(int64(10))})
		labels := map[string]string{"race": "yes"}
		for range 2 { // the second round shows that each reservation was released, and once
			failures := make([]error, 200)
			var creates sync.WaitGroup
			for i := range failures {
				creates.Go(func() { _, failures[i] = c.backend.CreateSession(t.Context(), sdk.SessionRequest{Labels: labels}) })
			}
			creates.Wait()
			created := 0
			for _, err := range failures {
				if err == nil {
					created++
					continue
				}
				refusal := requireExcess(t, err, "max_sessions", sdk.ScopeTenant)
				assert.Equal(t, []any{10.0, 10.0, true}, []any{refusal.Quota.Limit, refusal.Quota.Used, refusal.Retryable})
			}
			require.Equal(t, 10, created)
			newBoxOn(t, dev.Client, sdk.SessionRequest{}) // another tenant is not held up

			for range 3 {
				creates.Go(func() { assert.NoError(t, failure(c.backend.DeleteSessions(t.Context(), labels))) })
			}
			creates.Wait()
			eventually(t, "all is released", func() bool {
				return must(sdk.Collect(c.owner.ListQuotas(t.Context())))(t)[0].Used == sdk.QuotaUse{}
			})
		}
	})
}

func TestEachQuotaAtEachScope(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, dev *deployment) {
		ctx, c := t.Context(), newCompany(t, dev.Dev, sdk.Quota{})
		delegate := func(scope, subject string, quota sdk.Quota) {
			require.NoError(t, c.owner.SetQuota(ctx, sdk.QuotaRequest{Scope: scope, Subject: subject, Quota: quota}))
		}
		held := newBoxOn(t, c.backend, sdk.SessionRequest{Customer: "c1", TimeoutSeconds: 100})
		another := sdk.SessionRequest{Customer: "c1", TimeoutSeconds: 200}
		for name, quota := range map[string]sdk.Quota{
			"max_sessions": {MaxSessions: new(int64(1))}, "max_cpus": {MaxCPUs: new(1.5)},
			"max_memory_mib": {MaxMemoryMiB: new(int64(1000))}, "max_disk_mib": {MaxDiskMiB: new(int64(8000))},
			"max_session_seconds": {MaxSessionSeconds: new(int64(150))}, "creates_per_minute": {CreatesPerMinute: new(int64(1))},
		} {
			for scope, set := range map[string]func(sdk.Quota){
				sdk.ScopeTenant:   func(q sdk.Quota) { must(c.operator.ChangeTenant(ctx, c.ID, sdk.TenantChange{Quota: &q}))(t) },
				sdk.ScopeAccount:  func(q sdk.Quota) { delegate(sdk.ScopeAccount, "default", q) },
				sdk.ScopeCustomer: func(q sdk.Quota) { delegate(sdk.ScopeCustomer, "c1", q) },
			} {
				set(quota)
				refusal := requireExcess(t, failure(c.backend.CreateSession(ctx, another)), name, scope)
				assert.Equal(t, name != "max_session_seconds", refusal.Retryable && refusal.RetryAfterSeconds > 0, refusal.Detail)
				set(sdk.Quota{})
			}
		}

		delegate(sdk.ScopeCustomer, sdk.EveryCustomer, sdk.Quota{MaxSessions: new(int64(1)), MaxSessionSeconds: new(int64(150))})
		requireExcess(t, failure(c.backend.ExtendSession(ctx, held.ID, time.Hour)), "max_session_seconds", sdk.ScopeCustomer)
		requireExcess(t, failure(c.owner.CreateSession(ctx, sdk.SessionRequest{Customer: "c1"})), "max_sessions", sdk.ScopeCustomer)
		second := newBoxOn(t, c.backend, sdk.SessionRequest{Customer: "c2"})
		assert.Equal(t, 150*time.Second, second.ExpiresAt.Sub(*second.StartedAt), "the default timeout is cut to fit")
		delegate(sdk.ScopeCustomer, "c1", sdk.Quota{MaxSessions: new(int64(2))})
		newBoxOn(t, c.backend, another)

		_, agent := job(t, c.backend, sdk.TaskRequest{Budget: sdk.Quota{MaxMemoryMiB: new(int64(256))}})
		never := requireExcess(t, failure(agent.CreateSession(ctx, sdk.SessionRequest{})), "max_memory_mib", sdk.ScopeTask)
		assert.False(t, never.Retryable)
		newBoxOn(t, agent, sdk.SessionRequest{MemoryMiB: 256})

		delegate(sdk.ScopeAccount, "default", sdk.Quota{MaxStoredBytes: new(int64(1000))})
		fits, overflows := held.try("head -c 900 /dev/zero"), held.try("head -c 900 /dev/zero")
		assert.Len(t, overflows.Stdout, 900)
		assert.False(t, must(c.backend.GetResult(ctx, held.ID, fits.ProcessID, ""))(t).Truncated)
		assert.True(t, must(c.backend.GetResult(ctx, held.ID, overflows.ProcessID, ""))(t).Truncated)
		requireExcess(t, failure(c.backend.Exec(ctx, held.ID, sdk.ExecRequest{Command: strings.Repeat(":;", 50)})), "max_stored_bytes", sdk.ScopeAccount)
	})
}

func TestAFloodSpendsOnlyItsOwnRequests(t *testing.T) {
	ctx, c := t.Context(), newCompany(t, shared, sdk.Quota{RequestsPerMinute: new(int64(30))})
	noisy := c.account(sdk.AccountSettings{})
	require.NoError(t, c.owner.SetQuota(ctx, sdk.QuotaRequest{Scope: sdk.ScopeAccount, Subject: noisy.AccountID, Quota: sdk.Quota{RequestsPerMinute: new(int64(5))}}))
	statuses := map[int]int{}
	var last answer
	for range 100 {
		last = raw(t, "GET", "/v1/sessions", nil, "Authorization", "Bearer "+noisy.Key)
		statuses[last.status]++
	}
	assert.Equal(t, map[int]int{200: 5, 429: 95}, statuses)
	assert.Regexp(t, `^\d+$`, last.header.Get("Retry-After"))
	assert.Regexp(t, "requests_per_minute of account .* is 5: 5 used.*retry in", last.problem(t).Detail)

	var err error
	served := -1
	for ; err == nil && served < 100; served++ {
		_, err = c.backend.GetMe(ctx)
	}
	requireExcess(t, err, "requests_per_minute", sdk.ScopeTenant)
	assert.Equal(t, 30-5-3, served, "all but the noisy account's five and the owner's three")
	requireProblem(t, c.backend.EndTask(ctx, "unknown"), sdk.CodeNotFound)
	require.NoError(t, c.owner.RevokeKey(ctx, noisy.ID), "ending things is never held up")
	must(client.GetMe(ctx))(t)
}

func TestUsage(t *testing.T) {
	for name, database := range map[string]string{"sqlite": "", "postgres": "database: " + storetest.Postgres(t)} {
		t.Run(name, func(t *testing.T) { testUsage(t, ownDeployment(t, "usage_period: 1s\n"+database, "")) })
	}
}

func testUsage(t *testing.T, dev *deployment) {
	ctx, c := t.Context(), newCompany(t, dev.Dev, sdk.Quota{})
	const customer = `=SUM(1,2) "ü"`
	var entries []sdk.UsageEntry
	cursor := ""
	readFeed := func() (sum sdk.Amounts) {
		feed := must(c.backend.UsageFeed(ctx, cursor))(t)
		entries, cursor = append(entries, feed.Items...), feed.NextCursor
		for _, entry := range entries {
			sum.CPUSeconds += entry.CPUSeconds
			sum.BytesOut += entry.BytesOut
		}
		return sum
	}
	totals := func(by string) []sdk.UsageTotal {
		return must(sdk.Collect(c.owner.GetUsage(ctx, sdk.UsageQuery{By: by})))(t)
	}

	b := newBoxOn(t, c.backend, sdk.SessionRequest{Customer: customer, CPUs: 0.5, MemoryMiB: 2048})
	plain := newBoxOn(t, c.owner, sdk.SessionRequest{})
	b.sh("head -c 1000 /dev/zero | tee file")
	b.read("file")
	eventually(t, "a running session is in the feed", func() bool { return readFeed().BytesOut == 2000 })
	dev.crashAndRestart(t)
	assert.Positive(t, totals(sdk.ByTask)[0].CPUSeconds)
	require.NoError(t, c.backend.DeleteSession(ctx, b.ID))
	require.NoError(t, c.backend.DeleteSession(ctx, plain.ID))

	ran := func(b box) float64 {
		return float64(b.current().EndedAt.UnixMilli()-b.StartedAt.UnixMilli()) / 1000
	}
	byTask := totals(sdk.ByTask)
	require.Equal(t, []string{b.TaskID, plain.TaskID}, []string{byTask[0].Key, byTask[1].Key})
	assert.InDelta(t, 0.5*ran(b), byTask[0].CPUSeconds, 1e-6)
	assert.InDelta(t, 2*ran(b), byTask[0].GiBSeconds, 1e-6)
	assert.EqualValues(t, 2000, byTask[0].BytesOut)
	assert.Equal(t, []sdk.UsageTotal{{Amounts: byTask[1].Amounts}, {Key: customer, Amounts: byTask[0].Amounts}}, totals(sdk.ByCustomer))
	assert.Equal(t, sdk.UsageTotal{Key: b.OwnerID, Amounts: byTask[0].Amounts}, totals(sdk.ByIdentity)[0])
	assert.Empty(t, must(sdk.Collect(c.owner.GetUsage(ctx, sdk.UsageQuery{Since: time.Now().Add(time.Hour)})))(t))
	csv := must(io.ReadAll(must(c.owner.GetUsageCSV(ctx, sdk.UsageQuery{By: sdk.ByCustomer}))(t)))(t)
	assert.Regexp(t, `^customer,cpu_seconds,gib_seconds,bytes_out,tokens_in,tokens_out\n,.*\n"'=SUM\(1,2\) ""ü""",[\d.]+,[\d.]+,2000,0,0\n$`, string(csv))
	old := must(net.Dial("tcp", strings.TrimPrefix(shared.URL, "http://")))(t)
	defer old.Close()
	must(io.WriteString(old, "GET /v1/usage/csv HTTP/1.0\r\nAuthorization: Bearer "+shared.APIKey+"\r\n\r\n"))(t)
	assert.Contains(t, string(must(io.ReadAll(old))(t)), "needs HTTP/1.1", "a bill that was cut short would look whole")

	want := byTask[0].CPUSeconds + byTask[1].CPUSeconds
	eventually(t, "the feed catches up", func() bool { return readFeed().CPUSeconds > want-1e-6 })
	assert.InDelta(t, want, readFeed().CPUSeconds, 1e-6, "nothing came twice")
	assert.Equal(t, entries, must(c.backend.UsageFeed(ctx, ""))(t).Items, "and nothing changed after it was read")
	for i, entry := range must(c.operator.TenantUsageFeed(ctx, c.Name, ""))(t).Items {
		assert.Equal(t, []any{int64(i + 1), ""}, []any{entry.Sequence, entry.Customer})
	}
}
