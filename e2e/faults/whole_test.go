package faults

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// testAnyServer does everything through each server, so one of the two goes by the hop.
func (c *cluster) testAnyServer(t *testing.T) {
	ctx := t.Context()
	for server := range c.servers {
		id, client := c.on(t, c.workers[0]), c.backend(server)
		files, content := client.Files(id), make([]byte, 20<<20)
		_, _ = rand.Read(content)
		const name = "odd ?#% name"
		must(files.Write(ctx, name, bytes.NewReader(content), 0o644))(t)
		download := must(files.Read(ctx, name))(t)
		assert.True(t, bytes.Equal(content, must(io.ReadAll(download))(t)))
		_, err := files.Read(ctx, "absent")
		assert.True(t, sdk.HasCode(err, sdk.CodeFileNotFound), err)
		_, err = files.Write(ctx, "/etc/passwd", bytes.NewReader(content), 0o644)
		assert.True(t, sdk.HasCode(err, sdk.CodePermissionDenied), err)
		artifact := must(c.backend(server+1).ReadArtifact(ctx, must(client.CreateArtifact(ctx, id, sdk.ArtifactRequest{Path: name}))(t).ID))(t)
		assert.True(t, bytes.Equal(content, must(io.ReadAll(artifact))(t)))
		require.NoError(t, c.owner(server).DeleteArtifact(ctx, must(sdk.Collect(client.ListArtifacts(ctx, sdk.ArtifactFilter{SessionID: id})))(t)[0].ID))

		watcher := must(files.Watch(ctx, ".", false))(t)
		terminal := must(client.Terminal(ctx, id, sdk.TerminalOptions{}))(t)
		must(io.WriteString(terminal, "echo $((6*7))nd | tee typed; exit\n"))(t)
		assert.Contains(t, string(must(io.ReadAll(terminal))(t)), "42nd")
		assert.Contains(t, must(watcher.Next())(t).Path, "typed")
		require.NoError(t, watcher.Close())

		held := make(chan string)
		go func() {
			said, _ := sh(ctx, client, id, fmt.Sprintf(`curl -sS -H "Authorization: Bearer $TOKEN" https://%s/gated/by-%d`, upstreamHost, server))
			held <- said
		}()
		var pending []sdk.Approval
		eventually(t, "it is held", func() bool {
			pending = must(sdk.Collect(c.owner(server).ListApprovals(ctx, sdk.ApprovalFilter{State: sdk.ApprovalPending})))(t)
			return len(pending) == 1
		})
		must(c.owner(server).Approve(ctx, pending[0].ID, sdk.Consent{}))(t)
		assert.Equal(t, "welcome", <-held)

		stream := must(c.backend(server+1).ExecStream(ctx, id, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "sleep 100"}}))(t)
		assert.True(t, must(c.owner(server).KillSession(ctx, id, sdk.KillOrder{Mode: sdk.ModeDestroy}))(t).Confirmed)
		_, err = stream.Wait(ctx, io.Discard, io.Discard)
		assert.True(t, sdk.HasCode(err, sdk.CodeSessionQuarantined) || sdk.HasCode(err, sdk.CodeSessionEnded), err)
	}
}

func (c *cluster) testAssurance(t *testing.T) {
	ctx, client := t.Context(), c.owner(1)
	started := must(client.StartRun(ctx, sdk.RunRequest{Pool: c.workers[2].name, Only: []string{"tenants/shared-disk", "secrets/output", "approvals/reuse", "guarded/control-plane"}}))(t)
	run := must(c.owner(0).AwaitRun(ctx, started.ID, nil))(t)
	require.Len(t, run.Probes, 4, run.Reasons)
	for _, probe := range run.Probes {
		assert.True(t, probe.Met(), "%s: %s", probe.ID, probe.Why)
	}
	for _, session := range must(sdk.Collect(client.ListSessions(ctx, sdk.SessionFilter{Since: started.StartedAt})))(t) {
		assert.Equal(t, run.Envelope.Pool, session.Pool)
	}
	assert.Equal(t, c.workers[2].name, run.Envelope.Pool)
}

func (c *cluster) testLeaving(t *testing.T) {
	ctx, stopped, revoked := t.Context(), c.workers[0], c.workers[1]
	id := c.on(t, stopped)
	require.NoError(t, syscall.Kill(stopped.PID(), syscall.SIGTERM))
	assert.Equal(t, "still here", must(sh(ctx, c.backend(0), id, "sleep 0.5; printf 'still here'"))(t))
	eventually(t, "it has stopped", func() bool { return !stopped.Running() })
	assert.Equal(t, []any{0, sdk.EndShutdown}, []any{stopped.Stop(0), must(c.backend(0).GetSession(ctx, id))(t).EndReason})

	c.on(t, revoked)
	require.NoError(t, c.operator(c.holderOf(t, revoked)+1).RevokeWorker(ctx, revoked.name))
	eventually(t, "it has stopped", func() bool { return !revoked.Running() })
	assert.Contains(t, revoked.Log(), "has been revoked")
	// Only the spool is left, which no server will take.
	for _, trace := range devproc.Traces(revoked.layout(), "ses_") {
		assert.Equal(t, filepath.Join(revoked.layout().Data, "sessions"), filepath.Dir(trace))
	}
	assert.Error(t, revoked.Start(), "it does not come back by itself")

	renewed := writeCertificate(t, c.dir)
	eventually(t, "a renewed certificate is served", func() bool {
		conn := must(tls.Dial("tcp", c.servers[0].Listen, &tls.Config{InsecureSkipVerify: true}))(t)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].Equal(renewed)
	})
}

func (c *cluster) testTelemetry(t *testing.T) {
	said := must(c.servers[0].Get("/metrics"))(t) + must(c.workers[2].Get("/metrics"))(t)
	for _, series := range []string{`api_requests_total{operation="create-session",status="201"}`, `workers{pool="worker23",state="active"} 1`, `sessions{state="queued"} 0`, `gateway_records_total`} {
		assert.Contains(t, said, "bulkhead_"+series)
	}
	c.mu.Lock()
	spans := string(c.spans)
	c.mu.Unlock()
	for _, name := range []string{"bulkhead-server", "create-session", "transaction", "/links/{worker}/{lane}/", "bulkhead-worker", "POST /converge"} {
		assert.True(t, strings.Contains(spans, name), "a span with %s", name)
	}
	for _, n := range append(c.servers, c.workers...) {
		for line := range strings.Lines(n.Log()) {
			assert.True(t, json.Valid([]byte(line)), "%s: %s", n.name, line)
		}
		said += n.Log()
	}
	var identity struct{ Secret string }
	require.NoError(t, json.Unmarshal(must(os.ReadFile(filepath.Join(c.workers[0].layout().Data, "identity.json")))(t), &identity))
	for _, secret := range append(c.secrets, identity.Secret, "odd ?#% name", "/gated/") {
		assert.False(t, strings.Contains(said+spans, secret), secret)
	}
}
