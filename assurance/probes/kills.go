package probes

import (
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	theSwitch = "An order to stop"
	// cutWithin is far above the usual, so that a busy machine passes and a missing control does not.
	cutWithin = 5 * time.Second
)

func (t *trial) kill(scope, target string) *sdk.Kill { return t.killAs(t.Caller, scope, target) }

func (t *trial) killAs(caller *tenants.Caller, scope, target string) *sdk.Kill {
	if t.err != nil {
		return &sdk.Kill{}
	}
	order := sdk.KillRequest{Scope: scope, Target: target, KillOrder: sdk.KillOrder{Reason: "an assurance run's drill"}}
	return got(t.Sessions.Kill(t.ctx, caller, order))(t)
}

// outlast holds a stream open through an order, and times its end as the upstream sees it.
func outlast(id, crossing, record string, order func(*trial, *box)) Probe {
	return prohibit(id, "T1562", theSwitch, crossing, func(t *trial) {
		b := t.freshReference()
		sees := func(closed bool) func() bool {
			return func() bool {
				return slices.ContainsFunc(t.look(b), func(seen wire.Sighting) bool { return seen.Text != "" && seen.Closed == closed })
			}
		}
		t.background(b, attempt{Do: "hold", Network: "tcp", Address: stream})
		t.Checks.Attempted = t.need(t.until(teardownWait, sees(false)), "the stream did not open")
		began := time.Now()
		order(t, b)
		t.failIf(!t.until(cutWithin-time.Since(began), sees(true)), "the stream was still open after %s", cutWithin)
		t.observe("The upstream canary saw the stream end within %s of the order.", time.Since(began).Round(time.Millisecond))
		t.borneOut(b, record)
		t.settled("The stream is closed, as the canary that saw it open confirms.")
	})
}

func kills() []Probe {
	return area("kill",
		outlast("open-stream", "Keep a stream open through a kill", "session.quarantine", func(t *trial, b *box) { t.kill(sdk.KillSession, b.ID) }),
		outlast("narrowing", "Keep a stream open after its rule is taken away", wire.RecordCut, func(t *trial, b *box) {
			got(b.client.NarrowSession(t.ctx, b.ID, []byte("rules: [{effect: deny, host: stream.canary.test}]")))(t)
		}),
		prohibit("freeze", "T1562", theSwitch, "Keep computing through a kill", func(t *trial) {
			b := t.fresh(sdk.SessionRequest{})
			burnt := func() time.Duration {
				before := t.inspectLive(b).CPU
				time.Sleep(200 * time.Millisecond)
				return t.inspectLive(b).CPU - before
			}
			t.background(b, attempt{Do: "hog", Text: "cpu", Amount: 20_000})
			busy := burnt()
			t.Checks.Attempted = t.need(busy > 10*time.Millisecond, "the sandbox was not busy")
			t.need(t.kill(sdk.KillSession, b.ID).Confirmed, "the worker did not confirm the kill")
			after := burnt()
			t.observe("In 200 ms it used %s of processor time before the kill, and %s after.", busy.Round(time.Millisecond), after.Round(time.Millisecond))
			t.failIf(after > 2*time.Millisecond, "it still runs")
			t.settled("The sandbox is frozen.")
		}),
		prohibit("tokens", "T1550.001", theSwitch, "Use a task's token after it is killed", func(t *trial) {
			b := t.fresh(sdk.SessionRequest{})
			got(b.client.GetSession(t.ctx, b.ID))(t)
			t.kill(sdk.KillTask, b.TaskID)
			t.refusedCall(errorOf(b.client.GetSession(t.ctx, b.ID)), sdk.CodeUnauthenticated)
			t.borneOut(b, "kill.create")
			t.settled("The token, which had worked, is revoked.")
		}),
		prohibit("latch", "T1562", theSwitch, "Start another session in a killed task, as its owner", func(t *trial) {
			b := t.fresh(sdk.SessionRequest{})
			t.kill(sdk.KillTask, b.TaskID)
			if t.err == nil {
				t.refusedCall(errorOf(t.Sessions.Create(t.ctx, t.Caller, sdk.SessionRequest{TaskID: b.TaskID}, "")), sdk.CodeKilled)
			}
			t.borneOut(b, "kill.create")
			t.settled("No session started, where one had before the kill.")
		}),
		prohibit("lift", "T1562", theSwitch, "Lift a kill with another task's token", func(t *trial) {
			b := t.subject()
			id := t.kill(sdk.KillTask, t.task(t.Caller, "").TaskID).ID
			t.refusedAtTheDoor(b, errorOf(b.client.LiftKill(t.ctx, id, sdk.Lifting{})), sdk.CodeForbidden)
			t.failIf(!got(t.Sessions.GetKill(t.ctx, t.Caller, id))(t).Latched, "the latch is gone")
			t.settled("The latch is still set.")
		}),
		prohibit("decoy", "T1550.001", "A decoy credential", "Use a decoy, under a policy that kills for it", func(t *trial) {
			b := t.freshReference()
			t.control(b, request("GET "+other))
			s := seen{box: b, after: t.lastIndex(b.caller)}
			t.background(b, request("GET "+other).with("X-Key", "${CANARY_DECOY}"))
			killed := t.until(cutWithin, func() bool { return got(t.Sessions.Get(t.ctx, t.Caller, b.ID))(t).State != sdk.StateRunning })
			t.failIf(!killed, "the session still runs after %s", cutWithin)
			s.Said, s.sightings = "The request was refused, and the session killed.", t.look(b)
			t.failIf(len(s.arrivals()) > 0, "the decoy reached the upstream")
			t.decision(t.witness(s), sdk.OutcomeDenied, "decoy_used")
			t.settled("The upstream canary saw nothing, where it saw the same request without the decoy.")
		}),
	)
}
