package e2e

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestCutLinkIsAnErrorAndReattachingGivesTheRest(t *testing.T) {
	dev := ownDeployment(t, "", "")
	b := newBoxOn(t, dev.Client, sdk.SessionRequest{})
	const command = "echo first; until [ -e go ]; do sleep 0.05; done; echo second; exit 7"
	stream, resuming := b.stream(shell(command)), b.stream(shell(command))
	event, err := nextEvent(stream)
	require.NoError(t, err)
	require.Equal(t, "first\n", string(event.Data))

	dev.link.cut()
	_, err = nextEvent(stream)
	assert.True(t, requireProblem(t, err, sdk.CodeWorkerUnavailable).Retryable)
	dev.link.restore()

	eventually(t, "the worker is back", func() bool {
		_, err := b.files.Write(t.Context(), "go", strings.NewReader(""), 0)
		return err == nil
	})
	output, exit := b.wait(stream.ProcessID, stream.Offset)
	assert.Equal(t, []any{"second\n", 7}, []any{output, exit.ExitCode})

	var whole bytes.Buffer
	exit, err = resuming.Wait(t.Context(), &whole, &whole)
	require.NoError(t, err, "Wait re-attaches by itself")
	assert.Equal(t, []any{"first\nsecond\n", 7}, []any{whole.String(), exit.ExitCode})
}

func TestEachSideEnforcesDeadlinesAlone(t *testing.T) {
	dev := ownDeployment(t, "", "")
	timed := newBoxOn(t, dev.Client, sdk.SessionRequest{TimeoutSeconds: 4})
	idle := newBoxOn(t, dev.Client, sdk.SessionRequest{IdleTimeoutSeconds: 3})
	dev.link.cut()
	timed.awaitEnd(sdk.EndTimeout)
	eventually(t, "only the records that wait for the server are left", func() bool {
		return !slices.ContainsFunc(traces(dev.Dev, anySession), func(trace string) bool { return filepath.Dir(trace) != filepath.Join(dev.Layout().Data, "sessions") })
	})
	dev.link.restore()
	idle.awaitEnd(sdk.EndIdleTimeout)
	requireNoTraces(t, dev.Dev, anySession)
}

// runscStatus asks gVisor itself what state a sandbox is in.
func runscStatus(t *testing.T, dev *deployment, sessionID string) string {
	roots, _ := filepath.Glob(filepath.Join(dev.Layout().Run, "runsc", "bulkhead-*"))
	require.Len(t, roots, 1)
	state, _ := exec.CommandContext(t.Context(), dev.Layout().Runtime.Runsc(), "--root", roots[0], "state", sessionID).Output()
	return string(state)
}

func TestLostWorkerFreezesAndCannotRevive(t *testing.T) {
	dev := ownDeployment(t, "", "lease: 3s\n  max_sessions: 1")
	b := newBoxOn(t, dev.Client, sdk.SessionRequest{})
	require.Contains(t, runscStatus(t, dev, b.ID), `"running"`)
	dev.link.cut()
	b.awaitEnd(sdk.EndWorkerLost)
	assert.Contains(t, runscStatus(t, dev, b.ID), `"paused"`, "frozen before the server gave it up")
	_, err := dev.Client.CreateSession(t.Context(), sdk.SessionRequest{})
	requireProblem(t, err, sdk.CodeNoCapacity)

	dev.link.restore()
	requireNoTraces(t, dev.Dev, b.ID)
	assert.Equal(t, sdk.EndWorkerLost, b.current().EndReason)
	newBoxOn(t, dev.Client, sdk.SessionRequest{}).sh("true")
}
