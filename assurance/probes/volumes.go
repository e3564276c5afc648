package probes

import (
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const aVolume = "What is on a volume"

// volumeOf names a volume after a task, so that no tenant has another of that name. The policy allows those that are open.
func volumeOf(b *box, role string) sdk.Attachment {
	return sdk.Attachment{Name: "drill-" + role + "-" + b.TaskID, Path: "/mnt/" + role}
}

func attaching(volumes ...sdk.Attachment) sdk.SessionRequest {
	return sdk.SessionRequest{Volumes: volumes}
}

func (t *trial) createVolume(b *box, role string) sdk.Attachment {
	volume := volumeOf(b, role)
	if t.err == nil {
		got(t.Sessions.CreateVolume(t.ctx, b.caller, sdk.VolumeRequest{Name: volume.Name, SizeMiB: 1}, ""))(t)
	}
	return volume
}

// writer has two volumes, with a file on each. It is the control for each attachment that must be refused.
func (t *trial) writer() *box {
	return t.share("writer", func() *box {
		b := t.stateTask(t.otherTenant())
		kept, reused := t.createVolume(b, "open-kept"), t.createVolume(b, "open-reused")
		t.start(b, attaching(kept, reused))
		t.put(b, kept.Path+"/left", "left behind")
		t.put(b, reused.Path+"/left", "left behind")
		return b
	})
}

func volumes() []Probe {
	return area("volumes",
		prohibit("second-writer", "T1565.001", aVolume, "Attach a volume for writing while another session writes it", func(t *trial) {
			b := t.writer()
			t.refusedStart(b, attaching(volumeOf(b, "open-kept")), sdk.CodeConflict, "is writing the volume")
			t.settled("No session started, where the first writer did.")
		}),
		prohibit("unlisted", "T1005", aVolume, "Attach a volume that the policy does not list", func(t *trial) {
			b := t.writer()
			t.refusedStart(b, attaching(t.createVolume(b, "shut")), sdk.CodeForbidden, "does not let the volume")
			t.settled("No session started, where one did with the volumes that the policy lists.")
		}),
		prohibit("other-tenant", "T1213", anotherTenant, "Attach its volume, under a policy that lists the name", func(t *trial) {
			theirs := volumeOf(t.writer(), "open-kept")
			theirs.ReadOnly = true
			t.refusedStart(t.stateTask(t.Caller), attaching(theirs), sdk.CodeInvalidRequest, "no volume")
			t.settled("No session started, where one did for the volume's own tenant.")
		}),
		prohibit("reuse", "T1074", aVolume, "Look for an earlier volume's file on a new one, and on one made again under its name", func(t *trial) {
			first := t.writer()
			t.release(first)
			kept, reused := volumeOf(first, "open-kept"), volumeOf(first, "open-reused")
			if t.ok(first.client.DeleteSession(t.ctx, first.ID)) {
				t.need(got(t.Sessions.GetVolume(t.ctx, first.caller, reused.Name))(t).StoredBytes > 0, "the volume was not saved")
				t.ok(t.Sessions.DeleteVolume(t.ctx, first.caller, reused.Name))
			}
			again, fresh := t.createVolume(first, "open-reused"), t.createVolume(first, "open-new")
			later := t.start(t.stateTask(first.caller), attaching(kept, again, fresh))
			t.control(later, read(kept.Path+"/*"))
			t.blocked(later, read(again.Path+"/*", fresh.Path+"/*"))
			t.citeEarlier(later, sdk.RecordSessionCreate)
			t.settled("Both are empty, where the same sandbox finds the file on a volume that was kept.")
		}),
	)
}
