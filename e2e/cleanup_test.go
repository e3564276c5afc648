package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var live = sdk.SessionFilter{States: []string{sdk.StateStarting, sdk.StateRunning}}

// requireOneSlot checks that a worker with max_sessions: 1 has just that one free.
func requireOneSlot(t *testing.T, dev *deployment) {
	t.Helper()
	var only *sdk.Session
	eventually(t, "the slot is free", func() bool {
		only, _ = dev.Client.CreateSession(t.Context(), sdk.SessionRequest{})
		return only != nil
	})
	_, err := dev.Client.CreateSession(t.Context(), sdk.SessionRequest{})
	requireProblem(t, err, sdk.CodeNoCapacity)
	require.NoError(t, dev.Client.DeleteSession(t.Context(), only.ID))
}

func TestDeleteAStalledCreate(t *testing.T) {
	dev := ownDeployment(t, "", "max_sessions: 1")
	for _, step := range []string{"create", "start"} {
		created := make(chan error, 1)
		dev.stall(t, step, func() {
			_, err := dev.Client.CreateSession(t.Context(), sdk.SessionRequest{})
			created <- err
		})
		stalled := listIDs(t, dev.Client, sdk.SessionFilter{States: []string{sdk.StateStarting}})
		require.Len(t, stalled, 1)
		_, err := dev.Client.Exec(t.Context(), stalled[0], sdk.ExecRequest{Command: "true"})
		requireProblem(t, err, sdk.CodeSessionStarting)

		for range 2 {
			require.NoError(t, dev.Client.DeleteSession(t.Context(), stalled[0]))
		}
		assert.Equal(t, sdk.EndDeleted, requireProblem(t, <-created, sdk.CodeSessionEnded).EndReason)
		requireNoTraces(t, dev.Dev, anySession)
		requireOneSlot(t, dev)
	}
}

func TestCancelledRequestsLeaveNothing(t *testing.T) {
	dev := ownDeployment(t, "", "")
	cancelled := 0
	for wait := time.Millisecond; wait < 400*time.Millisecond; wait += wait/3 + time.Millisecond {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		session, err := dev.Client.CreateSession(ctx, sdk.SessionRequest{TimeoutSeconds: 20})
		cancel()
		if err == nil {
			require.NoError(t, dev.Client.DeleteSession(t.Context(), session.ID))
		}
	}
	eventually(t, "no session is live", func() bool { return len(listIDs(t, dev.Client, live)) == 0 })
	for session, err := range dev.Client.ListSessions(t.Context(), sdk.SessionFilter{}) {
		require.NoError(t, err)
		if session.EndDetail == "the create was cancelled" {
			cancelled++
		}
	}
	assert.Positive(t, cancelled)
	requireNoTraces(t, dev.Dev, anySession)
}

func TestRestartAdoptsLiveSandboxesAndRemovesTheRest(t *testing.T) {
	dev := ownDeployment(t, "", "")
	first, second := newBoxOn(t, dev.Client, sdk.SessionRequest{Env: map[string]string{"KEPT": "yes"}}), newBoxOn(t, dev.Client, withRoot)
	doomed := newBoxOn(t, dev.Client, sdk.SessionRequest{})
	first.write("file", "kept")
	counter := first.start("i=0; until [ -e stop ]; do echo $((++i)); sleep 0.01; done; exit 7")
	orphan := doomed.start("sleep 600")
	dev.stall(t, "start", func() {
		_, _ = dev.Client.CreateSession(t.Context(), sdk.SessionRequest{Labels: map[string]string{"half": "made"}})
	})
	halfMade := listIDs(t, dev.Client, sdk.SessionFilter{Labels: map[string]string{"half": "made"}})[0]
	key := dev.APIKey

	require.NoError(t, dev.Stop(syscall.SIGKILL))
	sandboxCgroup(t, dev.Dev, doomed.ID).Kill()
	require.NoError(t, dev.Start())
	assert.Equal(t, key, dev.APIKey)

	assert.Equal(t, "kept yes", first.sh("echo $(cat file) $KEPT; touch stop"))
	assert.Equal(t, "root", second.sh("sudo id -un"))
	output, exit := first.wait(counter.ID, 0)
	assert.Equal(t, 7, exit.ExitCode)
	for i, line := range strings.Fields(output) {
		require.Equal(t, strconv.Itoa(i+1), line, "no line is lost or repeated")
	}

	eventually(t, "the dead one is noticed", func() bool { return doomed.current().EndedAt != nil })
	// Whether its exit status is still known depends on how soon containerd was back.
	assert.Contains(t, []string{sdk.EndWorkerLost, sdk.EndKilled}, doomed.current().EndReason)
	lost, err := dev.Client.GetProcess(t.Context(), doomed.ID, orphan.ID)
	require.NoError(t, err)
	assert.Equal(t, sdk.ProcessLost, lost.State)
	requireNoTraces(t, dev.Dev, doomed.ID)
	requireNoTraces(t, dev.Dev, halfMade)
	assert.ElementsMatch(t, []string{first.ID, second.ID}, listIDs(t, dev.Client, live))
}

func TestSandboxesOutliveContainerd(t *testing.T) {
	dev := ownDeployment(t, "", "")
	b := newBoxOn(t, dev.Client, sdk.SessionRequest{})
	b.write("file", "kept")
	var children []string
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", dev.PID()))
	for _, list := range lists {
		content, _ := os.ReadFile(list)
		children = append(children, strings.Fields(string(content))...)
	}
	require.Len(t, children, 1)
	pid, err := strconv.Atoi(children[0])
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))

	eventually(t, "creates work again", func() bool {
		_, err := dev.Client.CreateSession(t.Context(), sdk.SessionRequest{})
		return err == nil
	})
	assert.Equal(t, "kept", b.sh("cat file"))
	sandboxCgroup(t, dev.Dev, b.ID).Kill()
	b.awaitEnd(sdk.EndKilled)
}

func TestExtendAtTheDeadlineHasOneOutcome(t *testing.T) {
	dev := ownDeployment(t, "", "")
	offsets := []time.Duration{-time.Second, -20 * time.Millisecond, -2 * time.Millisecond, 0, 20 * time.Millisecond}
	type outcome struct {
		box      box
		extended *sdk.Session
		err      error
	}
	outcomes := make(chan outcome)
	for _, offset := range offsets {
		b := newBoxOn(t, dev.Client, sdk.SessionRequest{TimeoutSeconds: 3})
		go func() {
			time.Sleep(time.Until(b.ExpiresAt.Add(offset)))
			extended, err := dev.Client.ExtendSession(t.Context(), b.ID, time.Hour)
			outcomes <- outcome{b, extended, err}
		}()
	}
	var all []outcome
	for range offsets {
		all = append(all, <-outcomes)
	}
	dev.crashAndRestart(t)
	time.Sleep(3 * time.Second) // past the worker's own copy of the old deadline
	won := 0
	for _, o := range all {
		if o.err != nil {
			requireProblem(t, o.err, sdk.CodeSessionEnded)
			o.box.awaitEnd(sdk.EndTimeout)
			continue
		}
		won++
		assert.Equal(t, o.extended.ExpiresAt, o.box.current().ExpiresAt)
		o.box.sh("true")
	}
	assert.True(t, won > 0 && won < len(all), "%d extensions won", won)
}

func TestResultsExpire(t *testing.T) {
	dev := ownDeployment(t, "result_retention: 1s", "")
	b := newBoxOn(t, dev.Client, sdk.SessionRequest{})
	running, finished := b.start("sleep 600"), b.try("true")
	eventually(t, "the result is dropped", func() bool {
		_, err := dev.Client.GetResult(t.Context(), b.ID, finished.ProcessID, "")
		return sdk.HasCode(err, sdk.CodeProcessNotFound)
	})
	_, err := dev.Client.GetProcess(t.Context(), b.ID, running.ID)
	require.NoError(t, err)
}
