package ui

import (
	"cmp"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

func (v *visit) snapshots() templ.Component {
	return v.snapshotsPage(got(v.Sessions.ListSnapshots(v.ctx, v.caller, "", v.paging()))(v))
}

// snapshot shows one whose files cannot be read too, so that it can be deleted.
func (v *visit) snapshot() templ.Component {
	n := *got(v.Sessions.GetSnapshot(v.ctx, v.caller, v.id()))(v)
	if v.err != nil || !v.can(sdk.ActionFilesRead) {
		return v.snapshotPage(n, nil, nil)
	}
	changes, err := v.Sessions.ListChangedFiles(v.ctx, v.caller, n.ID, store.Paging{Cursor: v.field("cursor"), Limit: 200})
	if err != nil {
		return v.snapshotPage(n, nil, v.Door.Explain(v.ctx, err))
	}
	return v.snapshotPage(n, changes, nil)
}

func (v *visit) takeSnapshot() templ.Component {
	if request := (sdk.SnapshotRequest{Name: v.field("name"), DiskOnly: v.field("disk_only") != "", KeepSeconds: v.number("keep_seconds")}); v.valid(request) {
		got(v.Sessions.CreateSnapshot(v.ctx, v.caller, v.id(), request, ""))(v)
	}
	return v.then("sessions", v.id(), "state")
}

func (v *visit) deleteSnapshot() templ.Component {
	v.ok(v.Sessions.DeleteSnapshot(v.ctx, v.caller, v.id()))
	return v.then("snapshots")
}

func (v *visit) mayStartFrom(n sdk.Snapshot) bool {
	return v.can(sdk.ActionFilesRead) && (!n.Quarantined || v.can(sdk.ActionKillsLift))
}

func snapshotName(n sdk.Snapshot) string { return cmp.Or(n.Name, short(n.ID)) }

func contents(n sdk.Snapshot) string { return either(n.DiskOnly, "files only", "memory and files") }
