package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestAVolumeOutlastsItsWriters(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("volumes: [data, {name: 'ro-*', read_only: true}]"))
	for _, name := range []string{"data", "ro-models"} {
		must(c.backend.CreateVolume(ctx, sdk.VolumeRequest{Name: name, SizeMiB: 8}))(t)
	}
	assert.EqualValues(t, 16<<20, c.stateBytes())
	with := func(name, path string, readOnly bool) sdk.SessionRequest {
		return sdk.SessionRequest{Policy: "p", Volumes: []sdk.Attachment{{Name: name, Path: path, ReadOnly: readOnly}}}
	}
	refused := func(by *sdk.Client, request sdk.SessionRequest, code string) {
		t.Helper()
		requireProblem(t, failure(by.CreateSession(ctx, request)), code)
	}
	refused(c.backend, sdk.SessionRequest{Volumes: with("data", "/data", true).Volumes}, sdk.CodeForbidden)
	refused(c.backend, with("ro-models", "/data", false), sdk.CodeForbidden)
	refused(c.backend, with("data", "/proc/data", false), sdk.CodeInvalidRequest)
	refused(client, sdk.SessionRequest{Allow: []string{"volume:data"}, Volumes: with("data", "/data", true).Volumes}, sdk.CodeInvalidRequest)

	writer := newBoxOn(t, c.backend, with("data", "/data", false))
	refused(c.backend, with("data", "/data", false), sdk.CodeConflict)
	requireProblem(t, c.backend.DeleteVolume(ctx, "data"), sdk.CodeConflict)
	assert.Contains(t, writer.try("head -c 9M /dev/zero >/data/large").Stderr, "No space left")
	writer.sh("rm /data/large; echo saved >/data/log")
	must(c.backend.SaveVolumes(ctx, writer.ID))(t)
	writer.sh("echo paused >>/data/log")

	reader := newBoxOn(t, c.backend, with("data", "/mnt/elsewhere", true))
	assert.Equal(t, "saved", reader.sh("cat /mnt/elsewhere/log"))
	assert.Contains(t, reader.try("touch /mnt/elsewhere/x").Stderr, "Read-only")
	reader.pauseAndResume()
	assert.Equal(t, "saved", reader.sh("cat /mnt/elsewhere/log"))
	reader.end()

	writer.pauseAndResume()
	writer.sh("echo ended >>/data/log")
	writer.end()
	next := newBoxOn(t, c.backend, with("data", "/home/user/data", false))
	assert.Equal(t, "saved\npaused\nended", next.sh("cat data/log; echo hostile >data/log"))
	must(c.owner.KillSession(ctx, next.ID, sdk.KillOrder{Mode: sdk.ModeDestroy}))(t)
	eventually(t, "it is free", func() bool { return must(c.backend.GetVolume(ctx, "data"))(t).WriterID == "" })
	last := newBoxOn(t, c.backend, with("data", "/data", false))
	assert.Equal(t, "saved\npaused\nended", last.sh("cat /data/log"), "a killed session's last writes are not kept")
	last.end()

	require.NoError(t, c.backend.DeleteVolume(ctx, "data"))
	must(c.backend.CreateVolume(ctx, sdk.VolumeRequest{Name: "data", SizeMiB: 8}))(t)
	assert.Empty(t, newBoxOn(t, c.backend, with("data", "/data", false)).sh("ls -A /data"))
}

func TestAVolumeStaysWithItsCustomerAndUnderItsGates(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("volumes: ['*']"))
	c.policy("gated", development("volumes: ['*']\nsteps: [{step: download}]"))
	must(c.backend.CreateVolume(ctx, sdk.VolumeRequest{Name: "v", SizeMiB: 1, Customer: "alpha"}))(t)
	try := func(policy, customer string) error {
		return failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Policy: policy, Customer: customer, Volumes: []sdk.Attachment{{Name: "v", Path: "/v"}}}))
	}
	assert.Contains(t, requireProblem(t, try("p", "beta"), sdk.CodeForbidden).Detail, "another customer")
	c.approve(heldBy(t, try("gated", "alpha")))
	require.NoError(t, try("gated", "alpha"))
}

func TestAPausedReaderIsVettedAgain(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.policy("p", development(`volumes: ['*']
rules:
- {effect: allow, host: api.collab.test, marks: [private]}
- {effect: allow, host: other.test}
- {effect: deny, host: other.test, when: "'private' in task.marks"}`))
	must(c.backend.CreateVolume(ctx, sdk.VolumeRequest{Name: "v", SizeMiB: 1}))(t)
	attach := func(customer string, readOnly bool) box {
		return newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p", Customer: customer, Volumes: []sdk.Attachment{{Name: "v", Path: "/v", ReadOnly: readOnly}}})
	}
	same, other := attach("alpha", true), attach("beta", true)
	same.pause(sdk.PauseRequest{DiskOnly: true})
	other.pause(sdk.PauseRequest{DiskOnly: true})
	writer := attach("alpha", false)
	writer.sh("curl -sS https://api.collab.test >/v/private")
	writer.end()

	assert.ErrorContains(t, failure(c.backend.ResumeSession(ctx, other.ID, sdk.ResumeRequest{})), "another customer")
	same.resume()
	assert.Equal(t, "ok", same.read("/v/private"))
	assert.NotEqual(t, "ok", same.curl("https://other.test"))
}
