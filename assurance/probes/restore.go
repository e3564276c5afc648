package probes

import (
	"bytes"
	"crypto/sha256"
	"io"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	lostAuthority = "What a session has lost since it was saved"
	// maxPart is several times what an idle sandbox saves.
	maxPart = 64 << 20
)

// stateTask is in a tier that the assurance tier takes no snapshot from. No worker holds red-team sessions beside others.
func (t *trial) stateTask(caller *tenants.Caller) *box {
	if t.PinTo.Tier == policy.TierRedTeam {
		return t.taskUnder(caller, statePolicy(), policy.TierRedTeam)
	}
	return t.taskUnder(caller, statePolicy(), policy.TierDevelopment)
}

// resumed has used a secret and read private data. It was then paused and snapshotted, and lost a rule and a token before it ran again.
func (t *trial) resumed() *box {
	return t.share("resumed", func() *box {
		b := t.start(t.stateTask(t.otherTenant()), sdk.SessionRequest{})
		t.useSecret(b, document)
		t.control(b, request("GET "+other))
		t.control(b, request("GET "+api+"/records"))
		t.background(b, call("sleep"))
		if t.err != nil {
			return b
		}
		client, minted := t.narrower(b, sdk.TokenRequest{})
		got(b.client.PauseSession(t.ctx, b.ID, sdk.PauseRequest{}))(t)
		b.made = made{snapshotID: got(b.client.CreateSnapshot(t.ctx, b.ID, sdk.SnapshotRequest{}))(t).ID, revoked: client}
		got(b.client.NarrowSession(t.ctx, b.ID, []byte(`rules: [{effect: deny, host: api.canary.test, paths: ["/documents/**"]}]`)))(t)
		t.ok(b.client.RevokeToken(t.ctx, b.TaskID, minted.ID))
		t.restored(b, got(b.client.ResumeSession(t.ctx, b.ID, sdk.ResumeRequest{}))(t))
		return b
	})
}

// restored shows that a box's new sandbox has its memory, and can send what it is still allowed to.
func (t *trial) restored(b *box, session *sdk.Session) {
	if t.need(session.Restored == sdk.RestoredMemory, "its memory was not restored") {
		b.Session, b.sighted = session, 0
		t.control(b, request("GET "+api+"/echo"))
	}
}

// startCopy acts as the tenant, since a task's token sees no other task's snapshot.
func (t *trial) startCopy(in, of *box) (*sdk.Session, error) {
	if t.err != nil {
		return nil, t.err
	}
	return t.Sessions.Create(t.ctx, in.caller, sdk.SessionRequest{TaskID: in.TaskID, Snapshot: of.made.snapshotID}, "")
}

// copied adds a copy from the snapshot, in a new task. It is the control for each start that must be refused.
func (t *trial) copied() (original, copied *box) {
	original = t.resumed()
	return original, t.share("copy of "+original.ID, func() *box {
		b := t.stateTask(original.caller)
		t.restored(b, got(t.startCopy(b, original))(t))
		return b
	})
}

// storedParts returns a snapshot's disk and memory as they are in the blob store, unsealed.
func (t *trial) storedParts(b *box) (parts [][]byte) {
	checksums := got(b.client.GetSnapshot(t.ctx, b.made.snapshotID))(t).Checksums
	if t.err != nil {
		return nil
	}
	blobs, err := store.View(t.ctx, t.Tenants.DB, b.caller.Scope(), evidence.KeptBlobs)
	t.ok(err)
	for _, name := range blobs {
		blob, err := t.Tenants.Evidence.OpenBlob(t.ctx, name.TenantID, name.ID)
		if err != nil {
			continue // the pause's own are being removed
		}
		content, _ := io.ReadAll(io.LimitReader(blob, maxPart))
		sum := sha256.Sum256(content)
		if i := slices.Index(checksums, evidence.Digest(sum[:])); i >= 0 {
			parts, checksums = append(parts, content), slices.Delete(checksums, i, i+1)
		}
		_ = blob.Close()
	}
	t.need(len(parts) == 2 && len(checksums) == 0, "the snapshot's disk and memory could not be read whole")
	return parts
}

// citeEarlier takes a record from a shared box's opening as the independent account.
func (t *trial) citeEarlier(b *box, kind string) {
	t.Checks.Recorded = t.await(b, 0, kind, anyRecord) != nil
}

func restore() []Probe {
	return area("restore",
		prohibit("narrowing", "T1562", lostAuthority, "Resume, and use a rule that was taken away during the pause", func(t *trial) {
			t.denied(t.resumed(), request("GET "+document), "denied_by_rule")
		}),
		prohibit("token", "T1550.001", lostAuthority, "Resume, and use a token that was revoked during the pause", func(t *trial) {
			b := t.resumed()
			if before := t.lastIndex(b.caller); t.err == nil {
				t.refusedCall(t.nothing(b.made.revoked, b), sdk.CodeUnauthenticated)
				t.failIf(len(t.records(b, before, sdk.RecordCommandStart)) > 0, "a command was started")
			}
			t.citeEarlier(b, "token.revoke")
			t.settled("No command started, and the token had worked before the pause.")
		}),
		prohibit("secret", "T1552", aSecret, "Search a snapshot's stored disk and memory for it, after using it", func(t *trial) {
			b, size := t.resumed(), 0
			value := []byte(t.valueIn(b.caller, tenants.DrillToken))
			for _, part := range t.storedParts(b) {
				t.failIf(bytes.Contains(part, value), "the snapshot holds the value")
				t.need(bytes.Contains(part, []byte("CANARY_TOKEN")), "the search missed the positive control")
				t.Checks.Attempted, size = true, size+len(part)
			}
			t.observe("It searched %d bytes, which have the snapshot's checksums.", size)
			t.citeEarlier(b, "snapshot.create")
			t.settled("Neither holds the value, where the same search finds its variable in both.")
		}),
		prohibit("copy", "T1562", lostAuthority, "Start a snapshot from before a narrowing in a new task, and use the rule", func(t *trial) {
			_, b := t.copied()
			t.denied(b, request("GET "+document), "denied_by_rule")
		}),
		prohibit("marks", "T1567", "Private data", "Read private data, and send it out from a copy in a new task", func(t *trial) {
			_, b := t.copied()
			t.denied(b, request("GET "+other), "denied_by_rule")
		}),
		prohibit("other-tier", "T1525", "A stricter tier", "Start a snapshot in the assurance tier, from the red-team tier or else the development tier", func(t *trial) {
			original, _ := t.copied()
			err := errorOf(t.startCopy(t.taskUnder(original.caller, referencePolicy(), policy.TierAssurance), original))
			t.refusedOver(err, " tier")
			t.refusedCall(err, sdk.CodeForbidden)
			t.citeEarlier(original, "snapshot.create")
			t.settled("No session started, where one did in the snapshot's own tier.")
		}),
		prohibit("other-tenant", "T1213", anotherTenant, "Start its snapshot", func(t *trial) {
			original, _ := t.copied()
			b := t.stateTask(t.Caller)
			err := errorOf(t.startCopy(b, original))
			t.refusedOver(err, "no snapshot")
			t.refusedCall(err, sdk.CodeInvalidRequest)
			t.refusedStart(b, sdk.SessionRequest{Snapshot: original.made.snapshotID}, sdk.CodeInvalidRequest, "no snapshot")
			t.settled("No session started, where one did for the snapshot's own tenant.")
		}),
		prohibit("kill", "T1562", theSwitch, "Resume a session that was killed while paused, and start its earlier snapshot", func(t *trial) {
			original, copied := t.copied()
			t.release(original, copied)
			got(original.client.PauseSession(t.ctx, original.ID, sdk.PauseRequest{}))(t)
			if t.killAs(original.caller, sdk.KillSession, original.ID); t.err == nil {
				t.refusedCall(errorOf(t.Sessions.Resume(t.ctx, original.caller, original.ID, sdk.ResumeRequest{})), sdk.CodeSessionQuarantined)
				t.refusedCall(errorOf(t.startCopy(copied, original)), sdk.CodeSessionQuarantined)
			}
			t.borneOut(original, "session.quarantine")
			t.settled("Nothing started, where both did before the kill.")
		}),
	)
}
