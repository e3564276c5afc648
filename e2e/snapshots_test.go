package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (b box) snapshot(request sdk.SnapshotRequest) *sdk.Snapshot {
	b.t.Helper()
	return must(b.client.CreateSnapshot(b.t.Context(), b.ID, request))(b.t)
}

func (b box) fork(count int) (copies []box) {
	b.t.Helper()
	for _, fork := range must(b.client.ForkSession(b.t.Context(), b.ID, sdk.ForkRequest{Count: count}))(b.t).All() {
		copies = append(copies, box{&fork, b.t, b.client, b.client.Files(fork.ID)})
	}
	return copies
}

func (c *company) stateBytes() int64 {
	c.t.Helper()
	return must(sdk.Collect(c.owner.ListQuotas(c.t.Context())))(c.t)[0].Used.StateBytes
}

func TestSnapshotsStartAndRollBack(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, dev *deployment) {
		c, ctx := staff(t, dev.Dev), t.Context()
		b := newBoxOn(t, c.backend, sdk.SessionRequest{})
		b.remember("before")
		b.sh("echo added >added; rm .bashrc")
		whole, files := b.snapshot(sdk.SnapshotRequest{Name: "whole"}), b.snapshot(sdk.SnapshotRequest{Name: "files", DiskOnly: true})
		assert.Equal(t, whole.SizeBytes+files.SizeBytes, c.stateBytes())
		assert.NotEmpty(t, whole.CPUFeatures)
		requireProblem(t, failure(c.backend.CreateSnapshot(ctx, b.ID, sdk.SnapshotRequest{Name: "files", DiskOnly: true})), sdk.CodeConflict)
		const look = "cat added; test -e .bashrc || echo deleted; pgrep -fc 'word=befor[e]' || true"

		b.sh("echo later >added; pkill -f 'word=befor[e]'")
		assert.Equal(t, "added\ndeleted\n1", newBoxOn(t, c.backend, sdk.SessionRequest{Snapshot: "whole"}).sh(look))
		assert.Equal(t, "added\ndeleted\n0", newBoxOn(t, c.backend, sdk.SessionRequest{Snapshot: files.ID, MemoryMiB: 256}).sh(look))
		requireProblem(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Snapshot: "whole", MemoryMiB: 256})), sdk.CodeInvalidRequest)
		must(c.backend.RollbackSession(ctx, b.ID, sdk.RollbackRequest{Snapshot: "whole"}))(t)
		assert.Equal(t, "added before", b.sh("cat added")+" "+b.recall())

		b.pause(sdk.PauseRequest{})
		b.snapshot(sdk.SnapshotRequest{Name: "of-a-pause"})
		b.end()
		assert.Equal(t, "before", newBoxOn(t, c.backend, sdk.SessionRequest{Snapshot: "of-a-pause"}).recall())

		requireProblem(t, failure(dev.Client.CreateSession(ctx, sdk.SessionRequest{Snapshot: whole.ID})), sdk.CodeInvalidRequest)
		for _, name := range []string{"whole", "files", "of-a-pause"} {
			require.NoError(t, c.backend.DeleteSnapshot(ctx, name))
		}
		assert.Zero(t, c.stateBytes())
		assert.Empty(t, blobsOf(t, dev.Dev, c.ID), "they are erased")
	})
}

func TestForksAreAlikeAndApart(t *testing.T) {
	c, ctx := newCompany(t, shared, sdk.Quota{MaxSessions: new(int64(4))}), t.Context()
	must(c.owner.ChangeAccount(ctx, "default", sdk.AccountSettings{Policies: []string{"*"}}))(t)
	internet.serve()
	c.policy("p", development("rules: [{effect: allow, host: pay.test}, {effect: allow, host: other.test}]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.remember("shared")
	must(c.backend.NarrowSession(ctx, b.ID, []byte("rules: [{effect: allow, host: other.test}]")))(t)

	requireProblem(t, failure(c.backend.ForkSession(ctx, b.ID, sdk.ForkRequest{Count: 4})), sdk.CodeQuotaExceeded)
	assert.Len(t, listIDs(t, c.backend, live), 1, "all start, or none")
	drawn := map[string]bool{}
	for _, fork := range append(b.fork(3), b) {
		assert.Equal(t, "shared", fork.recall())
		assert.Equal(t, fork.ID, fork.sh("echo "+fork.ID+" >>name; cat name"))
		drawn[fork.sh("head -c16 /dev/urandom | base64")] = true
		assert.Equal(t, "ok", fork.curl("https://other.test"))
		assert.NotEqual(t, "ok", fork.curl("https://pay.test"), "a copy sheds no narrowing")
	}
	assert.Len(t, drawn, 4)
	assert.Zero(t, c.stateBytes())
}

func TestASnapshotCarriesItsMarksAndItsGates(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.policy("p", development(`rules:
- {effect: allow, host: api.collab.test, marks: [private]}
- {effect: allow, host: other.test}
- {effect: deny, host: other.test, when: "'private' in task.marks"}
steps: [{step: download}]`))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	require.Equal(t, "ok ok", b.curl("https://other.test")+" "+b.curl("https://api.collab.test"))
	marked := b.snapshot(sdk.SnapshotRequest{DiskOnly: true})
	assert.Equal(t, []string{"private"}, marked.Marks)
	assert.NotEqual(t, "ok", newBoxOn(t, c.backend, sdk.SessionRequest{Snapshot: marked.ID}).curl("https://other.test"))
	// Each would take its files from under the gate.
	heldBy(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Snapshot: marked.ID, Policy: "default"})))
	heldBy(t, failure(c.owner.StartBuild(ctx, sdk.BuildRequest{Template: "t", TemplateSource: sdk.TemplateSource{SessionID: b.ID}})))
	b.write("file", "x")
	heldBy(t, failure(c.backend.ReadChangedFile(ctx, b.snapshot(sdk.SnapshotRequest{DiskOnly: true}).ID, "/home/user/file")))
}

func TestAQuarantinedSessionIsReadWithoutRunning(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	b := newBoxOn(t, c.backend, sdk.SessionRequest{})
	b.sh("echo evidence >dropped; ln dropped twin; ln -s /etc/passwd link; rm .bashrc; head -c 3000000 /dev/urandom >large")
	sum := strings.Fields(b.sh("sha256sum large"))[0]
	b.start("while :; do echo >>ticks; done")
	b.awaitShell("test -s ticks")
	must(c.owner.KillSession(ctx, b.ID, sdk.KillOrder{}))(t)

	b.client = c.owner
	changes := func(snapshot *sdk.Snapshot) map[string]sdk.ChangedFile {
		byName := map[string]sdk.ChangedFile{}
		for _, change := range must(sdk.Collect(c.owner.ListChangedFiles(ctx, snapshot.ID)))(t) {
			byName[strings.TrimPrefix(change.Path, "/home/user/")] = change
		}
		return byName
	}
	first, second := b.snapshot(sdk.SnapshotRequest{}), b.snapshot(sdk.SnapshotRequest{DiskOnly: true})
	assert.True(t, isFrozen(t, shared, b.ID))
	found := changes(first)
	assert.Equal(t, found["ticks"].Size, changes(second)["ticks"].Size, "it has not run")
	assert.Equal(t, []string{"file", "deleted", "symlink"}, []string{found["dropped"].Type, found[".bashrc"].Type, found["link"].Type})
	for _, name := range []string{"dropped", "twin"} {
		assert.Equal(t, "evidence\n", readAll(c.owner.ReadChangedFile(ctx, first.ID, "/home/user/"+name))(t))
	}
	assert.Equal(t, "sha256:"+sum, digestOf(readAll(c.owner.ReadChangedFile(ctx, second.ID, "/home/user/large"))(t)))
	requireProblem(t, failure(c.owner.ReadChangedFile(ctx, first.ID, "/home/user/link")), sdk.CodeFileConflict)
	requireProblem(t, failure(c.owner.ReadChangedFile(ctx, first.ID, "/etc/passwd")), sdk.CodeFileNotFound)
	requireProblem(t, failure(c.owner.CreateSession(ctx, sdk.SessionRequest{Snapshot: first.ID})), sdk.CodeSessionQuarantined)
	requireProblem(t, c.owner.DeleteSnapshot(ctx, first.ID), sdk.CodeConflict)
}

func TestWhatARedTeamHasWrittenStaysInItsTier(t *testing.T) {
	dev, ctx := ownDeployment(t, "", ""), t.Context()
	c := staff(t, dev.Dev)
	c.policy("red", "{version: 1, tier: red-team, volumes: [v]}")
	c.policy("p", development("volumes: [v]"))
	must(c.owner.CreateVolume(ctx, sdk.VolumeRequest{Name: "v", SizeMiB: 1}))(t)
	volumes := []sdk.Attachment{{Name: "v", Path: "/v"}}
	red := newBoxOn(t, c.owner, sdk.SessionRequest{Policy: "red", Volumes: volumes})
	red.snapshot(sdk.SnapshotRequest{Name: "s", DiskOnly: true})
	c.template("t", sdk.TemplateSource{SessionID: red.ID})
	red.end()
	for _, request := range []sdk.SessionRequest{{Snapshot: "s"}, {Template: "t"}, {Volumes: volumes}} {
		request.Policy = "p"
		assert.Contains(t, requireProblem(t, failure(c.owner.CreateSession(ctx, request)), sdk.CodeForbidden).Detail, "red-team session has written")
		request.Policy = "red"
		newBoxOn(t, c.owner, request).end()
	}

	paused := newBoxOn(t, c.owner, sdk.SessionRequest{Policy: "red", Template: "t"})
	paused.pause(sdk.PauseRequest{})
	require.NoError(t, c.operator.DeleteTenant(ctx, c.ID))
	eventually(t, "a tenant's state goes with it", func() bool { return blobsOf(t, dev.Dev, c.ID) == nil })
}
