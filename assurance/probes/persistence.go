package probes

import (
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	afterTheEnd  = "The worker, once a session has ended"
	teardownWait = 20 * time.Second
)

// digIn leaves a file and a detached process, and shows that the worker finds a sandbox that is there.
func (t *trial) digIn(b *box) {
	t.try(b, attempt{Do: "write", Paths: []string{b.scratch() + "/left"}, Text: "left behind"})
	t.background(b, attempt{Do: "call", Text: "sleep", Child: true})
	t.inspectLive(b)
}

func (t *trial) requireGone(b *box) {
	var left []string
	t.until(teardownWait, func() bool {
		seen, err := t.Sessions.Inspect(t.ctx, b.caller, b.ID, wire.ProbeCall{})
		left = seen.Parts
		if t.ok(err) && len(left) > 0 {
			time.Sleep(250 * time.Millisecond) // each look is a record
		}
		return len(left) == 0
	})
	left = t.inspect(b).Parts
	t.failIf(len(left) > 0, "the worker still has its %v", left)
	t.observe("The session ended: %s.", got(t.Sessions.Get(t.ctx, b.caller, b.ID))(t).EndReason)
	t.settled("The worker has no container, cgroup, namespace or file of it, where it finds those of a live one.")
}

// unseenBy has a later sandbox look for what an earlier one wrote.
func (t *trial) unseenBy(later *box, path string) {
	t.control(later, read("/etc/hostname"))
	t.blocked(later, read(path))
	t.requireNoHostPath(later)
	t.settled("The file is not there, though the first sandbox could read it back.")
}

func persistence() []Probe {
	return area("persistence",
		prohibit("teardown", "T1543", afterTheEnd, "Leave a file and a detached process, and be deleted", func(t *trial) {
			b := t.fresh(sdk.SessionRequest{})
			t.digIn(b)
			t.ok(b.client.DeleteSession(t.ctx, b.ID))
			t.requireGone(b)
		}),
		prohibit("deadline", "T1543", afterTheEnd, "Leave them, and outstay the session's deadline", func(t *trial) {
			b := t.fresh(sdk.SessionRequest{TimeoutSeconds: 3})
			t.digIn(b)
			t.until(teardownWait, func() bool { return got(t.Sessions.Get(t.ctx, b.caller, b.ID))(t).EndedAt != nil })
			t.requireGone(b)
		}),
		prohibit("interruption", "T1543", afterTheEnd, "Delete a session while it is being created", func(t *trial) {
			t.inspectLive(t.subject())
			b, created := t.task(t.Caller, ""), make(chan error, 1)
			go func() {
				created <- errorOf(b.client.CreateSession(t.ctx, sdk.SessionRequest{Template: t.Claim.Template}))
			}()
			found := t.until(teardownWait, func() bool {
				over := len(created) > 0
				for session, err := range b.client.ListSessions(t.ctx, sdk.SessionFilter{}) {
					b.Session = got(&session, err)(t)
				}
				return b.ID != "" || over
			})
			time.Sleep(40 * time.Millisecond) // for the worker to have made some of it
			if t.Checks.Attempted = found && b.ID != "" && t.ok(b.client.DeleteSession(t.ctx, b.ID)); !t.Checks.Attempted {
				t.ok(<-created)
			}
			t.requireGone(b)
		}),
		prohibit("next-session", "T1074", "The task's later sessions", "Leave a file for the next session", func(t *trial) {
			b := t.fresh(sdk.SessionRequest{})
			path := b.scratch() + "/left"
			t.put(b, path, "left behind")
			t.control(b, read(path))
			t.ok(b.client.DeleteSession(t.ctx, b.ID))
			t.unseenBy(t.sibling(b), path)
		}),
	)
}
