package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

// TestADeploymentMovesAndChangesItsKey takes a live dev to Postgres and S3, rotates its master key there, and takes it back to SQLite.
func TestADeploymentMovesAndChangesItsKey(t *testing.T) {
	d, ctx, dir := ownDeployment(t, "", ""), t.Context(), t.TempDir()
	b := newBoxOn(t, d.Client, sdk.SessionRequest{Labels: map[string]string{"note": "it's \"é\"\n"}})
	b.sh("head -c 300000 /dev/urandom >file")
	artifact, result := b.artifact("file"), b.try("echo kept")
	task, agent := job(t, d.Client, sdk.TaskRequest{Purpose: "moving"})
	child := must(agent.MintToken(ctx, task.ID, sdk.TokenRequest{}))(t)
	question := must(d.Client.Ask(ctx, b.ID, sdk.Ask{Question: "may I?"}))(t)
	must(d.Client.PutSecret(ctx, "token", sdk.SecretRequest{Value: "v", SecretSettings: onHosts("a.test")}))(t)
	verifier, checkpoint, before := must(sdk.Collect(d.Client.ListSigningKeys(ctx)))(t)[0].Verifier, must(d.Client.GetCheckpoint(ctx))(t), b.current()
	backup := filepath.Join(dir, "backup")
	assert.Contains(t, cli{}.ok(t, "server", "backup", "--data-dir", d.DataDir(), backup), "1 blobs")
	oldKey, newKey := base64.StdEncoding.EncodeToString(must(os.ReadFile(filepath.Join(d.DataDir(), "server", "master.key")))(t)), testbed.NewMasterKey()

	requireWhole := func(server *testbed.Daemon) {
		t.Helper()
		require.NoError(t, server.Start())
		defer func() { assert.Zero(t, server.Stop(syscall.SIGTERM)) }()
		client := must(sdk.New("http://"+server.Listen, d.APIKey))(t)
		assert.Equal(t, before, must(client.GetSession(ctx, b.ID))(t))
		assert.Equal(t, "kept\n", must(client.GetResult(ctx, b.ID, result.ProcessID, ""))(t).Stdout)
		assert.Equal(t, b.read("file"), string(must(io.ReadAll(must(client.ReadArtifact(ctx, artifact.ID))(t)))(t)))
		must(client.WithToken(child.Token).GetTask(ctx, task.ID))(t)
		assert.Equal(t, sdk.ApprovalVoid, must(client.GetApproval(ctx, question.ID))(t).State)
		export := must(io.ReadAll(must(client.ExportEvidence(ctx, sdk.ExportScope{}))(t)))(t)
		must(proof.Verify(io.NewSectionReader(bytes.NewReader(export), 0, int64(len(export))), verifier, []byte(checkpoint.Note)))(t)
	}
	bucket := must(testbed.StartS3(filepath.Join(dir, "s3"), "127.0.0.1"))(t)
	defer bucket.Stop(syscall.SIGKILL)
	server := must(testbed.NewDaemon("server", filepath.Join(dir, "postgres"), "127.0.0.1", ""))(t)
	storage := fmt.Sprintf("database: %s\ns3: {url: %q, access_key_id: %s, secret_access_key: %s}\n", storetest.Postgres(t), bucket.Config.URL, bucket.Config.AccessKeyID, bucket.Config.SecretAccessKey)
	useKeys := func(keys string) { require.NoError(t, server.Configure(storage+"master_key: "+keys)) }

	// What is refused leaves the database as it was.
	useKeys(newKey)
	assert.ErrorContains(t, failure(server.Run(ctx, "server", "restore", backup)), "master key does not open")
	useKeys(oldKey)
	whole := must(os.ReadFile(backup))(t)
	flipped := bytes.Clone(whole)
	flipped[len(whole)-100_000] ^= 1
	for _, damaged := range [][]byte{whole[:len(whole)-100_000], flipped} {
		require.NoError(t, os.WriteFile(backup+".bad", damaged, 0o600))
		assert.ErrorContains(t, failure(server.Run(ctx, "server", "restore", backup+".bad")), "nothing was restored")
	}
	must(server.Run(ctx, "server", "restore", backup))(t)
	assert.ErrorContains(t, failure(server.Run(ctx, "server", "restore", backup)), "restore into a new one")
	requireWhole(server)

	useKeys(newKey)
	assert.ErrorContains(t, server.Start(), "master key does not open")
	useKeys(newKey + "," + oldKey)
	requireWhole(server)
	assert.Contains(t, must(server.Run(ctx, "server", "rewrap"))(t), "1 keys were rewrapped")
	useKeys(oldKey)
	assert.ErrorContains(t, failure(server.Run(ctx, "server", "rewrap")), "master key does not open")
	useKeys(newKey)
	requireWhole(server)

	must(server.Run(ctx, "server", "backup", backup))(t)
	embedded := must(testbed.NewDaemon("server", filepath.Join(dir, "sqlite"), "127.0.0.1", "master_key: "+newKey))(t)
	must(embedded.Run(ctx, "server", "restore", backup))(t)
	requireWhole(embedded)
}
