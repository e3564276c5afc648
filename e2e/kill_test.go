package e2e

import (
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// isFrozen asks the host's kernel.
func isFrozen(t *testing.T, dev *devproc.Dev, sessionID string) bool {
	return must(host.DetectCgroups())(t).Group("/" + dev.Layout().Name + "/" + sessionID).Frozen()
}

func requireClosed(t *testing.T, upstream <-chan struct{}) {
	t.Helper()
	select {
	case <-upstream:
	case <-time.After(patience):
		require.Fail(t, "the upstream's end is still open")
	}
}

func TestAQuarantineCutsFreezesAndCanBeReleased(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	cut := endless(internet.serve(), "/events")
	c.policy("p", allowing("pay.test"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p", TimeoutSeconds: 6})
	b.start("while :; do :; done")
	timed := must(c.backend.StartProcess(ctx, b.ID, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "until [ -e go ]; do sleep 0.1; done", TimeoutSeconds: 5}}))(t)
	open := b.listen("https://pay.test/events")

	kill := must(c.backend.KillSession(ctx, b.ID, sdk.KillOrder{Reason: "it looks odd"}))(t)
	require.True(t, kill.Confirmed)
	assert.True(t, isFrozen(t, shared, b.ID))
	assert.False(t, kill.Sessions[0].FrozenAt.Before(*kill.Sessions[0].CutAt))
	assert.Nil(t, kill.Sessions[0].DestroyedAt)
	requireClosed(t, cut)
	requireProblem(t, failure(nextEvent(open)), sdk.CodeSessionQuarantined)
	requireRefused(t, c.as(b.Token), "revoked")
	requireProblem(t, failure(c.backend.Exec(ctx, b.ID, sdk.ExecRequest{Command: "true"})), sdk.CodeSessionQuarantined)
	requireProblem(t, c.backend.DeleteSession(ctx, b.ID), sdk.CodeSessionQuarantined)
	requireProblem(t, failure(c.backend.LiftKill(ctx, kill.ID, sdk.Lifting{})), sdk.CodeForbidden)
	assert.Nil(t, must(c.backend.KillSession(ctx, b.ID, sdk.KillOrder{Mode: sdk.ModeDestroy}))(t).Sessions[0].DestroyedAt, "a key cannot destroy what is kept")
	assert.Equal(t, kill.ID, must(c.backend.KillSession(ctx, b.ID, sdk.KillOrder{}))(t).ID)
	assert.Equal(t, b.ID, must(sdk.Collect(c.owner.ListHolds(ctx)))(t)[0].SessionID)
	wider := must(c.owner.Kill(ctx, sdk.KillRequest{Scope: sdk.KillTask, Target: b.TaskID}))(t)

	time.Sleep(time.Until(b.ExpiresAt.Add(3 * time.Second)))
	must(c.owner.LiftKill(ctx, kill.ID, sdk.Lifting{}))(t)
	assert.Equal(t, sdk.StateQuarantined, b.current().State, "the other kill still holds it")
	must(c.owner.LiftKill(ctx, wider.ID, sdk.Lifting{}))(t)
	b.write("go", "")
	assert.Equal(t, "ok", b.curl("https://pay.test/"))
	_, exit := b.wait(timed.ID, 0)
	assert.Zero(t, *exit, "its timeout was suspended too")
	assert.Empty(t, must(sdk.Collect(c.owner.ListHolds(ctx)))(t))
	assert.Subset(t, typesOf(b.records("session")), []string{"session.quarantine", "session.halt", "session.release"})
	b.awaitEnd(sdk.EndTimeout)
	assert.Less(t, must(sdk.Collect(c.owner.GetUsage(ctx, sdk.UsageQuery{})))(t)[0].CPUSeconds, 7.0, "a quarantine is not billed")
}

func TestAReleaseCanBeOffline(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.policy("p", allowing("pay.test"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.write("clue", "here")
	must(c.owner.LiftKill(ctx, must(c.owner.KillSession(ctx, b.ID, sdk.KillOrder{}))(t).ID, sdk.Lifting{Then: sdk.ThenOffline}))(t)
	assert.Equal(t, "here", b.read("clue"))
	assert.Equal(t, "no_rule", b.curl("-H 'Bulkhead-Reason: please' https://pay.test/"))
}

func TestEveryScopeHitsItsOwnAndLatches(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, d *deployment) {
		c, rival, ctx := staff(t, d.Dev), staff(t, d.Dev), t.Context()
		c.secret("collab", "hush-real-token", onHosts("api.collab.test"))
		c.policy("p", development("secrets: [collab]"))
		key := c.account(sdk.AccountSettings{Policies: []string{"*"}, Secrets: []string{"*"}})
		worker := c.as(key.Key)
		task := must(worker.CreateTask(ctx, sdk.TaskRequest{Purpose: "p", Customer: "c42", Policy: "p"}))(t)
		request := sdk.SessionRequest{TaskID: task.ID}
		target, neighbour, outsider := newBoxOn(t, worker, request), newBoxOn(t, c.backend, sdk.SessionRequest{}), newBoxOn(t, rival.backend, sdk.SessionRequest{})
		target.client = c.owner
		for _, scope := range []struct {
			by            *sdk.Client
			scope, target string
			hits          int
		}{
			{c.owner, "task", task.ID, 1}, {c.owner, "identity", key.AccountID, 1}, {c.owner, "customer", "c42", 1}, {c.owner, "secret", "collab", 1},
			{c.owner, "policy", "p", 1}, {c.owner, "policy", "p@1", 1}, {c.owner, "image", target.Image, 2}, {c.owner, "tenant", "", 2},
			{c.operator, "tenant", c.Name, 2}, {c.operator, "pool", "default", 3}, {c.operator, "everything", "", 3},
		} {
			token := c.as(must(worker.MintToken(ctx, task.ID, sdk.TokenRequest{}))(t).Token)
			order := sdk.KillRequest{Scope: scope.scope, Target: scope.target}
			requireProblem(t, failure(token.Kill(ctx, order)), sdk.CodeForbidden)
			assert.Len(t, must(scope.by.PreviewKill(ctx, order))(t).Sessions, scope.hits, order)
			kill := must(scope.by.Kill(ctx, order))(t)
			require.True(t, kill.Confirmed, order)
			assert.Len(t, kill.Sessions, scope.hits, order)
			for i, b := range []box{target, neighbour, outsider} {
				assert.Equal(t, i < scope.hits, isFrozen(t, d.Dev, b.ID), order)
			}
			requireRefused(t, token, "revoked")
			assert.Contains(t, requireProblem(t, failure(worker.CreateSession(ctx, request)), sdk.CodeKilled).Detail, kill.ID)
			if scope.by == c.operator {
				requireProblem(t, failure(c.owner.Kill(ctx, sdk.KillRequest{Scope: "everything"})), sdk.CodeForbidden)
				part := must(sdk.Collect(c.owner.ListKills(ctx, sdk.KillFilter{Latched: true})))(t)[0]
				requireProblem(t, failure(c.owner.LiftKill(ctx, part.ID, sdk.Lifting{})), sdk.CodeForbidden)
				requireProblem(t, failure(c.owner.LiftKill(ctx, kill.ID, sdk.Lifting{})), sdk.CodeNotFound)
				requireProblem(t, c.owner.DeleteSession(ctx, target.ID), sdk.CodeSessionQuarantined)
			}
			must(scope.by.LiftKill(ctx, kill.ID, sdk.Lifting{}))(t)
			target.sh("true")
		}
		for _, scope := range []string{"task", "identity", "customer", "secret", "policy"} {
			requireProblem(t, failure(c.owner.Kill(ctx, sdk.KillRequest{Scope: scope, Target: "misspelt"})), sdk.CodeNotFound)
		}
		newBoxOn(t, worker, request).sh("true")
	})
}

func TestAKillCoversCreatesInFlight(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, d *deployment) {
		c, ctx := staff(t, d.Dev), t.Context()
		for _, order := range []sdk.KillRequest{{Scope: "tenant"}, {Scope: "everything"}} {
			by := map[string]*sdk.Client{"tenant": c.owner, "everything": c.operator}[order.Scope]
			var creates sync.WaitGroup
			for range 4 {
				creates.Go(func() {
					for range 10 {
						if _, err := c.backend.CreateSession(ctx, sdk.SessionRequest{}); sdk.HasCode(err, sdk.CodeKilled) {
							return
						}
					}
					t.Error("creates went on")
				})
			}
			count := func(states ...string) int {
				return len(must(sdk.Collect(c.owner.ListSessions(ctx, sdk.SessionFilter{States: states})))(t))
			}
			eventually(t, "some run and some start", func() bool { return count("running") > 0 && count("starting") > 0 })
			order.Mode = sdk.ModeDestroy
			kill := must(by.Kill(ctx, order))(t)
			creates.Wait()
			assert.Zero(t, count("starting", "running", "quarantined"))
			requireNoTraces(t, d.Dev, anySession)
			must(by.LiftKill(ctx, kill.ID, sdk.Lifting{}))(t)
		}
	})
}

func TestAKillNeedsNothingOfTheSandboxAndIsNeverRateLimited(t *testing.T) {
	c, ctx := newCompany(t, shared, sdk.Quota{}), t.Context()
	burning := newBoxOn(t, c.backend, sdk.SessionRequest{CPUs: 0.2})
	burning.start("for i in $(seq 16); do while :; do :; done & done; wait")
	full := newBoxOn(t, c.backend, sdk.SessionRequest{MemoryMiB: 128})
	full.start(`while :; do python3 -c 'b = [bytearray(1 << 20) for _ in range(500)]'; done`)
	// With gVisor itself stopped, no agent of any kind can answer.
	deaf := newBoxOn(t, c.backend, sdk.SessionRequest{})
	for _, pid := range must(host.DetectCgroups())(t).Group("/" + shared.Layout().Name + "/" + deaf.ID).Members() {
		require.NoError(t, syscall.Kill(int(pid), syscall.SIGSTOP))
	}
	must(c.operator.ChangeTenant(ctx, c.ID, sdk.TenantChange{Quota: &sdk.Quota{RequestsPerMinute: new(int64(0))}}))(t)
	requireProblem(t, failure(c.owner.GetMe(ctx)), sdk.CodeQuotaExceeded)

	require.True(t, must(c.owner.Kill(ctx, sdk.KillRequest{Scope: "tenant"}))(t).Confirmed)
	assert.True(t, isFrozen(t, shared, burning.ID) && isFrozen(t, shared, deaf.ID))
	kill := must(c.owner.Kill(ctx, sdk.KillRequest{Scope: "tenant", KillOrder: sdk.KillOrder{Mode: sdk.ModeDestroy}}))(t)
	require.True(t, kill.Confirmed)
	for _, b := range []box{burning, full, deaf} {
		requireNoTraces(t, shared, b.ID)
	}
	must(c.operator.ChangeTenant(ctx, c.ID, sdk.TenantChange{Quota: &sdk.Quota{}}))(t)
	assert.Contains(t, burning.awaitEnd(sdk.EndKilled).EndDetail, kill.ID)
}

func TestALatchOutlastsACrashAndAReceiptNamesASilentWorker(t *testing.T) {
	d, ctx := ownDeployment(t, "", ""), t.Context()
	c := staff(t, d.Dev)
	b := newBoxOn(t, c.backend, sdk.SessionRequest{})
	b.start("while :; do echo >>ticks; sleep 0.05; done")
	d.link.cut()
	kill := must(c.owner.Kill(ctx, sdk.KillRequest{Scope: "tenant"}))(t)
	assert.Equal(t, []any{false, []string{kill.Sessions[0].WorkerID}, (*time.Time)(nil)}, []any{kill.Confirmed, kill.Unanswered, kill.Sessions[0].CutAt})
	d.link.restore()
	eventually(t, "the worker confirms", func() bool { return must(c.owner.GetKill(ctx, kill.ID))(t).Confirmed })

	d.crashAndRestart(t)
	requireProblem(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{})), sdk.CodeKilled)
	eventually(t, "it is frozen again", func() bool { return isFrozen(t, d.Dev, b.ID) })
	must(c.owner.LiftKill(ctx, kill.ID, sdk.Lifting{}))(t)
	b.sh("rm ticks")
	b.awaitShell("test -e ticks")
}

func TestAPolicyKillsAfterAFindingOrABudget(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.policy("p", allowing("pay.test")+"\nbudgets: {requests: 1}\nkill: [{after: budget_exhausted, mode: destroy}, {after: medium, scope: task}]")
	spender := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	assert.Equal(t, "ok", spender.curl("https://pay.test/"))
	spender.start("curl https://pay.test/")
	assert.Contains(t, spender.awaitEnd(sdk.EndKilled).EndDetail, "budget")

	task, agent := job(t, c.backend, sdk.TaskRequest{Policy: "p"})
	snoop, sibling := newBoxOn(t, c.backend, sdk.SessionRequest{TaskID: task.ID}), newBoxOn(t, c.backend, sdk.SessionRequest{TaskID: task.ID})
	requireProblem(t, failure(agent.NarrowSession(ctx, snoop.ID, []byte("kill: [{after: low}]"))), sdk.CodeInvalidRequest)
	requireProblem(t, failure(agent.KillSession(ctx, snoop.ID, sdk.KillOrder{Mode: sdk.ModeQuarantine})), sdk.CodeForbidden)
	unruled := newBoxOn(t, c.backend, sdk.SessionRequest{})
	unruled.try("cat /etc/shadow")
	snoop.start("cat /etc/shadow")
	eventually(t, "the task is quarantined", func() bool { return sibling.current().State == sdk.StateQuarantined })
	assert.Equal(t, "p@1", must(sdk.Collect(c.owner.ListKills(ctx, sdk.KillFilter{Latched: true})))(t)[0].By.Name)
	assert.Equal(t, sdk.StateRunning, unruled.current().State)
}
