//go:build record

package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var release = flag.String("release", "", "the name of the release to record")

// TestRecordARelease stores one of everything that does not expire. Its image has no program, so that the files stay small.
func TestRecordARelease(t *testing.T) {
	d, ctx, dir := ownDeployment(t, internet.Config, ""), t.Context(), filepath.Join(releases, *release)
	require.FileExists(t, filepath.Join(dir, "openapi.json"))
	require.NoFileExists(t, filepath.Join(dir, "recorded.json"))
	c := &company{t: t, dev: d.Dev, owner: d.Client.WithToken(d.AdminToken), backend: d.Client}
	owner := cli{env: []string{sdk.EnvURL + "=" + d.URL, sdk.EnvAPIKey + "=" + d.AdminToken}}
	must(c.owner.PlaceHold(ctx, sdk.HoldRequest{Reason: "so that retention erases nothing"}))(t)
	c.secret("kept", "a secret's value", onHosts("other.test"))
	c.policy("kept", noEgress)
	c.policy("kept", development("secrets: [kept]\nvolumes: [kept]\nrules: [{effect: allow, host: other.test}]"))
	require.NoError(t, c.owner.SetQuota(ctx, sdk.QuotaRequest{Scope: "customer", Subject: "*", Quota: sdk.Quota{MaxSessions: new(int64(3))}}))
	must(c.owner.CreateVolume(ctx, sdk.VolumeRequest{Name: "kept", SizeMiB: 16}))(t)
	var image bytes.Buffer
	require.NoError(t, tarball.Write(name.MustParseReference("kept"), imageOf(t, unprivileged, layerOf("image", "in an image")), &image))
	c.template("kept", sdk.TemplateSource{Archive: c.upload(image.Bytes())})

	small := newBoxOn(t, c.backend, sdk.SessionRequest{Template: "kept", Policy: "kept", Labels: map[string]string{"note": "it's \"é\""}})
	small.write("/tmp/file", "in a snapshot")
	small.artifact("/tmp/file")
	must(c.backend.CreateSnapshot(ctx, small.ID, sdk.SnapshotRequest{Name: "kept", DiskOnly: true}))(t)
	question := must(c.backend.Ask(ctx, small.ID, sdk.Ask{Question: "may I?"}))(t)
	owner.ok(t, "approvals", "deny", question.ID, "not today")
	kill := must(c.owner.KillSession(ctx, small.ID, sdk.KillOrder{Reason: "for the record", Mode: sdk.ModeDestroy}))(t)

	internet.serve()
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "kept", Volumes: []sdk.Attachment{{Name: "kept", Path: "/kept"}}})
	b.write("/kept/file", "on a volume")
	b.try(`curl -H "Authorization: $KEPT" https://other.test https://pay.test; seq 20000`)
	require.NoError(t, c.backend.DeleteSession(ctx, b.ID))
	must(c.owner.RotateSigningKey(ctx))(t)
	eventually(t, "both sessions are sealed", func() bool {
		return len(records(t, c.owner, sdk.RecordFilter{Types: []string{sdk.RecordSessionSeal}, SessionID: b.ID})) == 1
	})

	then := recorded{APIKey: d.APIKey, VerifierKey: owner.ok(t, "evidence", "key"), Checkpoint: must(c.owner.GetCheckpoint(ctx))(t).Note, Answers: map[string]any{}}
	for _, path := range []string{
		"sessions/" + small.ID, "sessions/" + b.ID, "tasks/" + b.TaskID, "events?session_id=" + small.ID, "events?session_id=" + b.ID, "kills/" + kill.ID,
		"approvals/" + question.ID, "artifacts", "evidence/holds", "evidence/keys", "policies/kept", "policies/kept/revisions", "secrets", "snapshots",
		"templates/kept", "volumes",
	} {
		then.Answers["/v1/"+path] = getJSON(t, d.URL+"/v1/"+path, d.AdminToken)
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "recorded.json"), fmt.Appendln(nil, string(must(json.MarshalIndent(then, "", " "))(t))), 0o644))
	owner.ok(t, "evidence", "export", "-o", filepath.Join(dir, "evidence.tar"))
	require.NoError(t, d.Stop(syscall.SIGTERM))
	cli{}.ok(t, "server", "backup", "--data-dir", d.DataDir(), filepath.Join(dir, "backup.tar.zst"))
	require.Zero(t, finish(t, exec.Command("tar", "--create", "--gzip", "--file", filepath.Join(dir, "data.tar.gz"), "--directory", d.DataDir(), "server")).status)
	require.NoError(t, d.Start())
}
