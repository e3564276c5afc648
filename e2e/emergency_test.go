package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestAHaltOnTheHostNeedsNoServerAndIsRecordedAfterwards(t *testing.T) {
	d, ctx := ownDeployment(t, internet.Config, ""), t.Context()
	c := staff(t, d.Dev)
	cut := endless(internet.serve(), "/events")
	c.policy("p", allowing("pay.test"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.listen("https://pay.test/events")
	halt := func() {
		assert.Contains(t, cli{}.ok(t, "worker", "halt", "--data-dir", d.DataDir(), "-r", "smoke"), b.ID)
		assert.True(t, isFrozen(t, d.Dev, b.ID))
	}
	lift := func() {
		eventually(t, "the server learns of it", func() bool { return b.current().State == sdk.StateQuarantined })
		kill := must(sdk.Collect(c.operator.ListKills(ctx, sdk.KillFilter{Platform: true, Latched: true})))(t)[0]
		assert.Regexp(t, "halted on its host at .*: smoke", kill.Reason)
		require.Error(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{})))
		eventually(t, "it is confirmed", func() bool { return must(c.operator.GetKill(ctx, kill.ID))(t).Confirmed })
		must(c.operator.LiftKill(ctx, kill.ID, sdk.Lifting{}))(t)
		eventually(t, "it runs again", func() bool {
			return failure(b.client.Exec(ctx, b.ID, sdk.ExecRequest{Command: "curl -f https://pay.test/"})) == nil
		})
	}
	d.link.cut()
	halt()
	requireClosed(t, cut)
	assert.Equal(t, sdk.StateRunning, b.current().State)
	d.link.restore()
	lift()
	assert.Equal(t, "host", b.records("session.quarantine")[0].Actor.Kind)

	// A worker that is stuck is no obstacle either.
	require.NoError(t, syscall.Kill(d.PID(), syscall.SIGSTOP))
	halt()
	require.NoError(t, syscall.Kill(d.PID(), syscall.SIGCONT))
	lift()
	assert.Equal(t, "ok", b.curl("https://pay.test/"))
}

func TestBreakGlassIsLoudAndNarrow(t *testing.T) {
	d, ctx := ownDeployment(t, "", ""), t.Context()
	c := staff(t, d.Dev)
	b := newBoxOn(t, c.backend, sdk.SessionRequest{})
	mint := func(args ...string) string {
		return cli{}.ok(t, append([]string{"break-glass", "--data-dir", d.DataDir(), "-r", "the provider is down"}, args...)...)
	}
	token := mint("--tenant", c.Name)
	inside, operator := c.as(token), c.as(mint())
	kill := must(inside.KillSession(ctx, b.ID, sdk.KillOrder{}))(t)
	assert.Equal(t, sdk.KindBreakGlass, kill.By.Kind)
	must(inside.LiftKill(ctx, kill.ID, sdk.Lifting{}))(t)
	asked := must(c.backend.Ask(ctx, b.ID, sdk.Ask{Question: "q"}))(t)
	for _, err := range []error{
		failure(inside.Approve(ctx, asked.ID, sdk.Consent{Decision: saying("a")})), failure(inside.Exec(ctx, b.ID, sdk.ExecRequest{Command: "true"})),
		failure(inside.Kill(ctx, sdk.KillRequest{Scope: "everything"})), failure(operator.GetSession(ctx, b.ID)),
	} {
		requireProblem(t, err, sdk.CodeForbidden)
	}
	assert.True(t, must(operator.Kill(ctx, sdk.KillRequest{Scope: "everything", KillOrder: sdk.KillOrder{Mode: sdk.ModeDestroy}}))(t).Confirmed)

	loud := must(sdk.Collect(c.owner.ListFindings(ctx, sdk.FindingFilter{Severity: sdk.SeverityHigh})))(t)
	assert.Len(t, loud, 2)
	assert.Contains(t, records(t, c.owner, sdk.RecordFilter{Types: []string{"person.break_glass"}})[0].Summary, "the provider is down")
	assert.Equal(t, 2, strings.Count(d.Log(), "BREAK-GLASS sign-in"))
	requireRefused(t, client.WithToken(token), "not minted with this server's key")
	require.NoError(t, inside.SignOut(ctx))
	requireRefused(t, inside, "ended")
}

func TestAnOutageLongerThanTheLease(t *testing.T) {
	d, ctx := ownDeployment(t, "", "lease: 2s"), t.Context()
	kept, lost := newBoxOn(t, d.Client, sdk.SessionRequest{}), newBoxOn(t, d.Client, sdk.SessionRequest{})
	must(d.Client.KillSession(ctx, kept.ID, sdk.KillOrder{}))(t)
	d.link.cut()
	cli{}.ok(t, "worker", "halt", "--data-dir", d.DataDir(), "-r", "smoke")
	lost.awaitEnd(sdk.EndWorkerLost)
	d.link.restore()
	eventually(t, "the halt is recorded", func() bool { return len(lost.records("session.halt")) == 1 })
	requireNoTraces(t, d.Dev, lost.ID)
	assert.Equal(t, sdk.StateQuarantined, kept.current().State)
	assert.True(t, isFrozen(t, d.Dev, kept.ID))
}
