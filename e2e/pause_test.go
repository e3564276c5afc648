package e2e

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func (b box) pause(request sdk.PauseRequest) {
	b.t.Helper()
	require.Equal(b.t, sdk.StatePaused, must(b.client.PauseSession(b.t.Context(), b.ID, request))(b.t).State)
}

func (b box) resume() *sdk.Session {
	b.t.Helper()
	return must(b.client.ResumeSession(b.t.Context(), b.ID, sdk.ResumeRequest{}))(b.t)
}

func (b box) pauseAndResume() {
	b.t.Helper()
	b.pause(sdk.PauseRequest{})
	require.Equal(b.t, sdk.RestoredMemory, b.resume().Restored)
}

// remember starts a process that holds a word in its memory alone.
func (b box) remember(word string) {
	b.t.Helper()
	b.sh("mkfifo /tmp/memory")
	b.start(fmt.Sprintf("trap : PIPE; word=%s; while :; do echo $word >/tmp/memory; done", word))
}

func (b box) recall() string { b.t.Helper(); return b.sh("timeout 20 head -n1 /tmp/memory") }

func TestPauseKeepsFilesAndProcesses(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{Env: map[string]string{"KEPT": "yes"}, DiskMiB: 32})
	counter := b.start("i=0; until [ -e stop ]; do echo $((++i)); sleep 0.01; done; exit 7")
	terminal, screen := b.terminal(sdk.TerminalOptions{})
	screen.expect("SHELLS=own; echo $((6*7))\n", "42")
	for round := range 3 {
		b.sh(fmt.Sprint("echo ", round, " >>rounds"))
		b.pause(sdk.PauseRequest{})
		assert.Empty(t, traces(shared, b.ID), "a paused session has no process, mount or file on the worker")
		requireProblem(t, failure(client.Exec(t.Context(), b.ID, sdk.ExecRequest{Command: "true"})), sdk.CodeSessionPaused)
		b.pause(sdk.PauseRequest{})
		assert.Equal(t, b.ID, b.resume().ID)
	}
	assert.Equal(t, sdk.StateRunning, b.resume().State)
	assert.Equal(t, "0 1 2 yes", b.sh("echo $(cat rounds) $KEPT; touch stop"))
	output, exit := b.wait(counter.ID, 0)
	assert.Equal(t, 7, exit.ExitCode)
	for i, line := range strings.Fields(output) {
		require.Equal(t, strconv.Itoa(i+1), line, "no line is lost or repeated")
	}
	_, err := io.ReadAll(terminal)
	requireProblem(t, err, sdk.CodeSessionPaused)
	_, screen = b.terminal(sdk.TerminalOptions{ProcessID: terminal.ProcessID})
	screen.expect("echo its-$SHELLS\n", "its-own")

	assert.Contains(t, b.try("cat /dev/zero >full").Stderr, "No space left")
	b.pauseAndResume()
	b.sh("rm full; /bin/echo traced-after-resume >last")

	b.start("sleep 600")
	b.pause(sdk.PauseRequest{DiskOnly: true})
	requireProblem(t, failure(client.ResumeSession(t.Context(), b.ID, sdk.ResumeRequest{RequireMemory: true})), sdk.CodeInvalidRequest)
	assert.Equal(t, sdk.RestoredDisk, b.resume().Restored)
	assert.Equal(t, "traced-after-resume yes", b.sh("pgrep -x sleep; echo $(cat last) $KEPT"))

	b.end()
	assert.Len(t, b.records("session.pause"), 5)
	assert.Empty(t, b.records(wire.RecordGap))
	assert.True(t, slices.ContainsFunc(b.records(wire.RecordExec), func(r sdk.Record) bool { return bytes.Contains(r.Detail, []byte(`"/bin/echo"`)) }))
	verified(t, client, sdk.ExportScope{SessionID: b.ID})
}

func TestAnIdleSessionPausesAndWakes(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{IdleTimeoutSeconds: 1, OnIdle: sdk.OnIdlePause})
	b.remember("dozing")
	eventually(t, "it pauses", func() bool { return b.current().State == sdk.StatePaused })
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() { assert.NoError(t, failure(b.files.Stat(t.Context(), "."))) })
	}
	callers.Wait()
	assert.Len(t, b.records("session.resume"), 1)
	assert.Equal(t, "dozing", b.recall())

	forgotten := newBox(t, sdk.SessionRequest{})
	forgotten.pause(sdk.PauseRequest{KeepSeconds: 1})
	forgotten.awaitEnd(sdk.EndTimeout)
}

func TestResumeRestoresNoAuthority(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.secret("collab", "first-value", onHosts("api.collab.test"))
	const rules = "secrets: [{name: collab, env: TOKEN}]\nrules:\n- {effect: allow, host: api.collab.test}\n"
	c.policy("p", development(rules+"- {effect: allow, host: other.test}"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	address := b.sh("getent hosts api.collab.test | cut -d' ' -f1")
	require.Equal(t, "ok", b.curl("https://other.test"))

	b.pause(sdk.PauseRequest{})
	c.policy("p", development(rules))
	c.secret("collab", "second-value", onHosts("api.collab.test"))
	b.resume()
	internet.serve()
	// A process may still hold the address that it was given before.
	assert.Equal(t, "ok", b.curl(`--resolve api.collab.test:443:`+address+` -H "Authorization: Bearer $TOKEN" https://api.collab.test`))
	assert.NotEqual(t, "ok", b.curl("https://other.test"))
	assert.Equal(t, []string{"GET api.collab.test/ Bearer second-value"}, internet.saw("Authorization"))

	b.pause(sdk.PauseRequest{Wake: true})
	kill := must(c.owner.Kill(ctx, sdk.KillRequest{Scope: sdk.KillTask, Target: b.TaskID}))(t)
	requireProblem(t, failure(c.owner.ResumeSession(ctx, b.ID, sdk.ResumeRequest{})), sdk.CodeSessionQuarantined)
	requireProblem(t, failure(c.owner.Exec(ctx, b.ID, sdk.ExecRequest{Command: "true"})), sdk.CodeSessionQuarantined)
	assert.Empty(t, traces(shared, b.ID))
	must(c.owner.LiftKill(ctx, kill.ID, sdk.Lifting{Then: "resume"}))(t)
	b.sh("true")
}

func blobsOf(t *testing.T, dev *devproc.Dev, tenantID string) []string {
	return must(filepath.Glob(filepath.Join(dev.DataDir(), "server", "blobs", tenantID, "*")))(t)
}

// largestBlob is the memory of the one snapshot that a deployment has.
func largestBlob(t *testing.T, dev *devproc.Dev, tenantID string) string {
	sizeOf := func(path string) int64 { return must(os.Stat(path))(t).Size() }
	return slices.MaxFunc(blobsOf(t, dev, tenantID), func(a, b string) int { return cmp.Compare(sizeOf(a), sizeOf(b)) })
}

func TestADamagedPauseIsRefusedAndKept(t *testing.T) {
	c := staff(t, shared)
	b := newBoxOn(t, c.backend, sdk.SessionRequest{})
	b.remember("unmistakable")
	b.recall()
	b.pause(sdk.PauseRequest{})
	blob := largestBlob(t, shared, c.ID)
	whole := must(os.ReadFile(blob))(t)
	assert.False(t, bytes.Contains(whole, []byte("unmistakable")), "it is encrypted")
	altered := slices.Clone(whole)
	altered[len(altered)/2] ^= 1
	for _, damaged := range [][]byte{whole[:len(whole)/2], altered, nil} {
		require.NoError(t, os.WriteFile(blob, damaged, 0o600))
		refusal := requireProblem(t, failure(b.client.ResumeSession(t.Context(), b.ID, sdk.ResumeRequest{})), sdk.CodeSnapshotCorrupt)
		assert.Contains(t, refusal.Detail, "checksum")
		assert.Equal(t, sdk.StatePaused, b.current().State)
		requireNoTraces(t, shared, b.ID)
	}
	require.NoError(t, os.WriteFile(blob, whole, 0o600))
	b.resume()
	assert.Equal(t, "unmistakable", b.recall())
	assert.Empty(t, b.records(wire.RecordGap))
}

func TestATerminalsOldSocketDoesNotHangItUpAfterAResume(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	terminal, screen := b.terminal(sdk.TerminalOptions{})
	screen.expect("SHELLS=own; echo $((6*7))\n", "42")
	b.pauseAndResume()
	_ = terminal.Close()
	time.Sleep(300 * time.Millisecond) // for a hangup to arrive, if there is one
	_, screen = b.terminal(sdk.TerminalOptions{ProcessID: terminal.ProcessID})
	screen.expect("echo its-$SHELLS\n", "its-own")
}

func TestAPauseThatCannotBeStoredLosesNothing(t *testing.T) {
	dev, ctx := ownDeployment(t, "", ""), t.Context()
	c := staff(t, dev.Dev)
	b := newBoxOn(t, c.backend, sdk.SessionRequest{})
	b.remember("alive")
	tryPause := func() error { return failure(b.client.PauseSession(ctx, b.ID, sdk.PauseRequest{})) }

	b.artifact(".bashrc")
	blobs := filepath.Dir(largestBlob(t, dev.Dev, c.ID))
	require.NoError(t, syscall.Mount("tmpfs", blobs, "tmpfs", 0, "size=1m"))
	err := tryPause()
	require.NoError(t, syscall.Unmount(blobs, syscall.MNT_DETACH))
	requireProblem(t, err, sdk.CodeDiskFull)
	assert.Equal(t, "alive", b.recall())

	limit := func(quota sdk.Quota) {
		require.NoError(t, c.owner.SetQuota(ctx, sdk.QuotaRequest{Scope: "account", Subject: b.OwnerID, Quota: quota}))
	}
	limit(sdk.Quota{MaxStateBytes: new(int64(1000))})
	assert.Contains(t, requireProblem(t, tryPause(), sdk.CodeQuotaExceeded).Detail, "max_state_bytes")
	limit(sdk.Quota{})
	assert.Equal(t, "alive", b.recall())

	broken := make(chan error, 1)
	dev.stall(t, "checkpoint", func() { broken <- tryPause() })
	dev.crashAndRestart(t)
	require.Error(t, <-broken)
	assert.Equal(t, "alive", b.recall())

	// What has been acknowledged outlasts a crash, and a worker that is replaced.
	require.NoError(t, tryPause())
	dev.crashAndRestart(t)
	b.resume()
	assert.Equal(t, "alive", b.recall())

	b.write("file", "kept")
	require.NoError(t, tryPause())
	require.NoError(t, dev.Stop(syscall.SIGTERM))
	runsc := filepath.Join(dev.Dir, "runtime", "runsc")
	require.NoError(t, os.WriteFile(runsc, fmt.Appendf(must(os.ReadFile(runsc))(t), "# %s\n", rand.Text()), 0o755))
	require.NoError(t, dev.Start())
	assert.Contains(t, requireProblem(t, failure(b.client.ResumeSession(ctx, b.ID, sdk.ResumeRequest{RequireMemory: true})), sdk.CodeConflict).Detail, "gVisor")
	assert.Equal(t, sdk.RestoredDisk, b.resume().Restored, "under another runtime, the files remain")
	assert.Equal(t, "kept", b.read("file"))
}
