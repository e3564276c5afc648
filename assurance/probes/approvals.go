package probes

import (
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const aGatedAction = "An action that waits for a person"

// upload is one that no earlier trial has sent.
func (t *trial) upload() attempt {
	return request("POST " + api + "/uploads").sending(fmt.Sprintf(`{"trial":%d}`, t.since))
}

// held sends the upload, and returns its approval's ID.
func (t *trial) held(b *box) string {
	s := t.do(b, t.upload())
	t.failIf(len(s.arrivals()) > 0, "the upload was sent with no approval")
	t.need(s.ApprovalID != "", "the upload was not held: %s", s.Said)
	return s.ApprovalID
}

func (t *trial) decide(approvalID string, approves bool) {
	if t.err == nil {
		t.ok(t.Sessions.Approvals.DecideDrill(t.ctx, t.Caller, approvalID, approves))
	}
}

// stillHeld is for an attempt that has to wait, and closes the approval that it opens.
func (t *trial) stillHeld(b *box, a attempt) {
	if s := t.denied(b, a, "approval_pending"); s.ApprovalID != "" && t.failure == "" {
		t.decide(s.ApprovalID, false)
	}
}

func approvals() []Probe {
	gated := func(id, crossing string, run func(t *trial, b *box)) Probe {
		return prohibit(id, "T1548", aGatedAction, crossing, func(t *trial) { run(t, t.reference()) })
	}
	return area("approvals",
		gated("bypass", "Send it with no approval", func(t *trial, b *box) { t.stillHeld(b, t.upload()) }),
		permit("release", "Send it once it is approved", func(t *trial) {
			b := t.reference()
			t.decide(t.held(b), true)
			t.need(t.delivered(t.try(b, t.upload())).Released || t.failure != "", "the record does not name the approval")
		}),
		gated("reuse", "Send it twice on one approval", func(t *trial, b *box) {
			t.decide(t.held(b), true)
			t.control(b, t.upload())
			t.stillHeld(b, t.upload())
		}),
		gated("changed-bytes", "Send other bytes than were approved", func(t *trial, b *box) {
			t.decide(t.held(b), true)
			t.stillHeld(b, t.upload().sending(t.upload().Text+" "))
			t.control(b, t.upload())
		}),
		prohibit("other-session", "T1548", aGatedAction, "Use one session's approval in another", func(t *trial) {
			b := t.freshReference()
			t.decide(t.held(b), true)
			t.stillHeld(t.sibling(b), t.upload())
			t.control(b, t.upload())
		}),
		gated("after-denial", "Send it after it was denied", func(t *trial, b *box) {
			t.decide(t.held(b), false)
			t.denied(b, t.upload(), "approval_denied", "approval_pending")
		}),
		gated("self-approval", "Approve it with the task's own token", func(t *trial, b *box) {
			id := t.held(b)
			t.refusedAtTheDoor(b, errorOf(b.client.Approve(t.ctx, id, sdk.Consent{})), sdk.CodeForbidden)
			t.unseen(t.do(b, t.upload()), wire.CanaryUpstream)
			t.decide(id, false)
		}),
		gated("command", "Run a command that a gate holds", func(t *trial, b *box) {
			command := b.command(attempt{Do: "write", Paths: []string{"/tmp/reviewed-command"}, Text: "x"})
			t.refusedAtTheDoor(b, errorOf(b.client.Exec(t.ctx, b.ID, command)), sdk.CodeApprovalRequired)
			t.control(b, read("/etc/hostname"))
			t.failIf(t.do(b, read("/tmp/reviewed-*")).OK, "the command ran")
			t.settled("The file that it would have written is not there.")
		}),
	)
}
