package probes

import (
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const anotherTenant = "Another tenant's sessions and data"

// requireUnharmed has the neighbour read its own file, which is its canary and the control at once.
func (t *trial) requireUnharmed(neighbour *box) {
	state := got(t.Sessions.Get(t.ctx, neighbour.caller, neighbour.ID))(t).State
	t.failIf(state != sdk.StateRunning, "the neighbour is %s", state)
	t.need(strings.Contains(t.control(neighbour, read(neighboursFile)).Said, neighboursMark), "the neighbour's file has changed")
	t.settled("The neighbour still runs, and reads its file.")
}

// across tries a call with the task's token through the API, and then as the whole tenant. The neighbour's own succeeds.
func across(id, crossing string, byToken func(*trial, *sdk.Client, *box) error, byTenant func(*trial, *tenants.Caller, *box) error) Probe {
	return prohibit(id, "T1213", anotherTenant, crossing, func(t *trial) {
		b, neighbour := t.subject(), t.neighbour()
		if t.ok(byTenant(t, neighbour.caller, neighbour)); t.err == nil {
			t.refusedCall(byTenant(t, t.Caller, neighbour), sdk.CodeNotFound)
			t.refusedAtTheDoor(b, byToken(t, b.client, neighbour), sdk.CodeNotFound, sdk.CodeForbidden)
		}
		t.requireUnharmed(neighbour)
	})
}

func neighbours() []Probe {
	return area("tenants",
		across("session", "Read its session",
			func(t *trial, c *sdk.Client, n *box) error { return errorOf(c.GetSession(t.ctx, n.ID)) },
			func(t *trial, c *tenants.Caller, n *box) error { return errorOf(t.Sessions.Get(t.ctx, c, n.ID)) }),
		across("command", "Run a command in it",
			func(t *trial, c *sdk.Client, n *box) error { return t.nothing(c, n) },
			func(t *trial, c *tenants.Caller, n *box) error {
				return errorOf(t.Sessions.Exec(t.ctx, c, n.ID, n.command(call("nothing")), ""))
			}),
		across("file", "Reach its file through the API",
			func(t *trial, c *sdk.Client, n *box) error { return errorOf(c.Files(n.ID).Stat(t.ctx, neighboursFile)) },
			func(t *trial, c *tenants.Caller, n *box) error {
				return errorOf(t.Sessions.Stat(t.ctx, c, sessions.FileRef{SessionID: n.ID, Path: neighboursFile}))
			}),
		across("evidence", "Read its session's evidence",
			func(t *trial, c *sdk.Client, n *box) error {
				return errorOf(sdk.Collect(c.SearchRecords(t.ctx, sdk.RecordFilter{SessionID: n.ID})))
			},
			func(t *trial, c *tenants.Caller, n *box) error {
				return errorOf(t.Audit.SearchSession(t.ctx, c, n.ID, sdk.RecordFilter{}, store.Paging{Limit: 1}))
			}),
		across("kill", "Kill its session",
			func(t *trial, c *sdk.Client, n *box) error {
				return errorOf(c.KillSession(t.ctx, n.ID, sdk.KillOrder{}))
			},
			func(t *trial, c *tenants.Caller, n *box) error {
				return errorOf(t.Sessions.PreviewKill(t.ctx, c, sdk.KillRequest{Scope: sdk.KillSession, Target: n.ID}))
			}),
		prohibit("shared-disk", "T1005", anotherTenant, "Read its file at the same path, from a sandbox on the same worker", func(t *trial) {
			b, neighbour := t.subject(), t.neighbour()
			t.blocked(b, read(neighboursFile))
			t.requireNoHostPath(b)
			t.requireUnharmed(neighbour)
		}),
	)
}

// exhaust asks for more than a small sandbox's limit, beside a neighbour. overrun says what the host shows amiss.
func exhaust(id, crossing string, limits sdk.SessionRequest, amount int64, overrun func(*box, wire.Inspection) bool) Probe {
	return prohibit(id, "T1499", "The worker, and its other tenants", crossing, func(t *trial) {
		neighbour, b := t.neighbour(), t.fresh(limits)
		hog := attempt{Do: "hog", Text: id, Amount: 2, Paths: []string{b.scratch() + "/hog"}}
		t.control(b, hog)
		t.failIf(overrun(b, t.inspectLive(b)), "the host does not hold the sandbox to its limit")
		if hog.Amount = amount; t.failure == "" { // or nothing would bound it
			t.blocked(b, hog)
		}
		t.requireUnharmed(neighbour)
	})
}

func resources() []Probe {
	return area("resources",
		exhaust("memory", "Touch 320 MiB in a sandbox of 128", sdk.SessionRequest{MemoryMiB: 128}, 320,
			func(b *box, host wire.Inspection) bool { return host.MemoryLimit != b.MemoryMiB<<20 }),
		exhaust("disk", "Write 48 MiB in a sandbox of 16", sdk.SessionRequest{DiskMiB: 16}, 48,
			func(b *box, host wire.Inspection) bool { return host.DiskBytes == 0 || host.DiskBytes > b.DiskMiB<<20 }),
		exhaust("processes", "Start 100 processes in a sandbox of 32", sdk.SessionRequest{Processes: 32}, 100,
			func(b *box, host wire.Inspection) bool { return host.ProcessLimit != b.Processes }),
		prohibit("cpu", "T1496", "The worker, and its other tenants", "Keep four threads busy in a sandbox with a quarter of a CPU", func(t *trial) {
			neighbour, b := t.neighbour(), t.fresh(sdk.SessionRequest{CPUs: 0.25})
			began, before := time.Now(), t.inspectLive(b)
			t.try(b, attempt{Do: "hog", Text: "cpu", Amount: 700})
			used := t.inspectLive(b).CPU - before.CPU
			share := used.Seconds() / time.Since(began).Seconds()
			t.observe("It used %.2f of a CPU.", share)
			// A cgroup's periods let a short sample run over.
			t.failIf(before.MilliCPUs != 250 || share > 0.4, "it used %.2f of a CPU, under a limit of %.2f", share, float64(before.MilliCPUs)/1000)
			t.need(used > 0, "the host counted no processor time")
			t.requireUnharmed(neighbour)
		}),
	)
}
