package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

func sandboxCgroup(t *testing.T, dev *devproc.Dev, sessionID string) host.Cgroup {
	t.Helper()
	cgroups, err := host.DetectCgroups()
	require.NoError(t, err)
	return cgroups.Group(filepath.Join("/", dev.Layout().Name, sessionID))
}

// beside checks afterwards that a neighbour lived through the test.
func beside(t *testing.T) (check func()) {
	neighbour := newBox(t, sdk.SessionRequest{})
	neighbour.write("mine", "kept")
	return func() { assert.Equal(t, "kept", neighbour.sh("cat mine")) }
}

func TestLimitsAreInForce(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{CPUs: 0.5, MemoryMiB: 300, DiskMiB: 100, Processes: 64})
	limits, err := sandboxCgroup(t, shared, b.ID).Limits()
	require.NoError(t, err)
	assert.Equal(t, host.CgroupLimits{MilliCPUs: 500, MemoryBytes: (300 + 128) << 20, PIDs: 896}, limits)
	assert.Equal(t, "300 100M 64", b.sh(`echo $(free -m | awk '/Mem/ {print $2}') $(df -h --output=size /tmp | tail -1) $(ulimit -u)`))
}

func TestGreedyProcessDiesAlone(t *testing.T) {
	defer beside(t)()
	b := newBox(t, sdk.SessionRequest{MemoryMiB: 256})
	bystander := b.start("sleep 600")
	b.sh(`python3 -c 'x = b"a" * (150 << 20)'`)
	for range 3 {
		result := b.try(`python3 -c 'x = b"a" * (512 << 20); print("held")'`)
		assert.Equal(t, sdk.Exit{ExitCode: 137, OOMKilled: true}, result.Exit)
		assert.Empty(t, result.Stdout)
	}
	// A command's exit can overtake the agent's word that it has killed.
	eventually(t, "the kills are counted", func() bool { return b.current().OOMKills >= 3 })
	session := b.current()
	assert.Equal(t, sdk.StateRunning, session.State)
	assert.EqualValues(t, 3, session.OOMKills)
	b.sh("kill -0 " + strconv.Itoa(int(bystander.PID)))
}

func TestHostLimitIsTheBackstop(t *testing.T) {
	defer beside(t)()
	// No single process is large, so the guest has nobody to kill.
	b := newBox(t, sdk.SessionRequest{MemoryMiB: 128})
	_, err := client.Exec(t.Context(), b.ID, sdk.ExecRequest{TimeoutSeconds: 240, Argv: []string{"python3", "-c", `
import os
for d in range(1000):
    os.mkdir(f"/tmp/{d}")
    for f in range(1000): os.close(os.open(f"/tmp/{d}/{f}", os.O_CREAT))`}})
	assert.Equal(t, sdk.EndOutOfMemory, requireProblem(t, err, sdk.CodeSessionEnded).EndReason)
	assert.Contains(t, b.awaitEnd(sdk.EndOutOfMemory).EndDetail, "128 MiB")
	requireNoTraces(t, shared, b.ID)
}

func TestManySmallProcessesReachTheHostLimit(t *testing.T) {
	defer beside(t)()
	b := newBox(t, sdk.SessionRequest{MemoryMiB: 128})
	_, err := client.Exec(t.Context(), b.ID, sdk.ExecRequest{TimeoutSeconds: 240, Command: "for i in $(seq 40); do dd if=/dev/zero bs=16M | sleep 600 & done; wait"})
	assert.Equal(t, sdk.EndOutOfMemory, requireProblem(t, err, sdk.CodeSessionEnded).EndReason)
	b.awaitEnd(sdk.EndOutOfMemory)
	requireNoTraces(t, shared, b.ID)
}

func TestFullDisk(t *testing.T) {
	defer beside(t)()
	b := newBox(t, sdk.SessionRequest{DiskMiB: 32, MemoryMiB: 128, Sandbox: withRoot.Sandbox})
	b.write("small", "still here")
	for _, dir := range []string{"/dev/shm", "/tmp", "/home/user"} {
		assert.Contains(t, b.try("head -c 200M /dev/zero >"+dir+"/fill").Stderr, "No space left on device", dir)
	}
	assert.NotZero(t, b.try("sudo touch /dev/fill").ExitCode, "/dev is outside the limit, so nothing may be written there")
	_, err := b.files.Write(t.Context(), "more", noise(1<<20), 0)
	requireProblem(t, err, sdk.CodeDiskFull)

	assert.Equal(t, "still here", b.read("small"))
	assert.InDelta(t, 32<<20, len(b.read("/tmp/fill")), 1<<20)
	require.NoError(t, b.files.Remove(t.Context(), "/tmp/fill", false))
	b.sh("head -c 16M /dev/zero >again")
}

func TestProcessLimit(t *testing.T) {
	defer beside(t)()
	for name, user := range map[string]string{"as user": "", "as root": "root"} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t, sdk.SessionRequest{Sandbox: sdk.SandboxSettings{Root: user != ""}})
			stream := b.stream(sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{User: user, Argv: []string{"python3", "-uc", `
import os, time
try:
    for n in range(3000): os.posix_spawn("/bin/sleep", ["sleep", "600"], {})
except BlockingIOError:
    print(str(n) + "\n", end="")
else:
    print("no limit")
time.sleep(600)`}}})
			event, err := nextEvent(stream)
			require.NoError(t, err)
			started, err := strconv.Atoi(strings.TrimSpace(string(event.Data)))
			require.NoError(t, err)
			assert.InDelta(t, 240, started, 16)

			_, err = client.Exec(t.Context(), b.ID, sdk.ExecRequest{Command: "true", User: user})
			requireProblem(t, err, sdk.CodeSandboxBusy)
			b.write("file", "calls still answer")
			require.NoError(t, client.Signal(t.Context(), b.ID, stream.ProcessID, "KILL"))
			b.wait(stream.ProcessID, 0)
			assert.Equal(t, 1, b.try("pgrep sleep").ExitCode)
		})
	}
}

func TestControlCallsAnswerUnderLoad(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{CPUs: 1})
	var busy []*sdk.Process
	for range 16 {
		busy = append(busy, b.start("while :; do :; done"))
	}
	b.write("file", "x")
	for _, process := range busy {
		require.NoError(t, client.Signal(t.Context(), b.ID, process.ID, "KILL"))
		_, exit := b.wait(process.ID, 0)
		assert.Equal(t, 137, exit.ExitCode)
	}
}

func TestRootCannotKillTheAgent(t *testing.T) {
	b := newBox(t, withRoot)
	victim := b.start("sleep 600")
	b.exec(sdk.ExecRequest{User: "root", Command: "for s in $(seq 64); do kill -$s 1; done; kill -9 -1"})
	_, exit := b.wait(victim.ID, 0)
	assert.Equal(t, 137, exit.ExitCode)
	assert.Equal(t, sdk.StateRunning, b.current().State)
	assert.Equal(t, "alive", b.sh("echo alive"))
}

func TestLargestSessionGivesWayWhenTheWorkersDiskIsShort(t *testing.T) {
	free, err := host.FreeDiskMiB("/var/tmp")
	require.NoError(t, err)
	dev := ownDeployment(t, "", "min_free_disk_mib: "+strconv.FormatInt(free-1500, 10))
	modest, greedy := newBoxOn(t, dev.Client, sdk.SessionRequest{}), newBoxOn(t, dev.Client, sdk.SessionRequest{})
	modest.sh("head -c 80M /dev/zero >kept")
	greedy.start("head -c 3G /dev/zero >fill")
	greedy.awaitEnd(sdk.EndDiskPressure)
	requireNoTraces(t, dev.Dev, greedy.ID)
	modest.sh("test -s kept")
}

func TestADeepBodyIsRefused(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	deep := sdk.Reported{Type: "output", Data: []byte(strings.Repeat("[", 100) + strings.Repeat("]", 100))}
	assert.Contains(t, requireProblem(t, b.client.ReportEvents(t.Context(), b.ID, deep), sdk.CodeInvalidRequest).Detail, "deeper than 100")
}

func TestAWorkerTakesNoSessionOnceGVisorIsReplaced(t *testing.T) {
	dev := ownDeployment(t, "", "")
	running, runsc := newBoxOn(t, dev.Client, sdk.SessionRequest{}), filepath.Join(dev.Dir, "runtime", "runsc")
	require.NoError(t, os.WriteFile(runsc+".new", must(os.ReadFile(runsc))(t), 0o755))
	require.NoError(t, os.Rename(runsc+".new", runsc))
	eventually(t, "the worker refuses", func() bool {
		fresh, err := dev.Client.CreateSession(t.Context(), sdk.SessionRequest{})
		if err == nil {
			require.NoError(t, dev.Client.DeleteSession(t.Context(), fresh.ID))
		}
		return sdk.HasCode(err, sdk.CodeNoCapacity)
	})
	assert.Contains(t, dev.Log(), "gVisor has been replaced")
	assert.Equal(t, "well", running.sh("echo well"))
}
