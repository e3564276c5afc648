package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/workers/containerd"
	"github.com/bulkhead-sandbox/bulkhead/workers/doctor"
)

const nobody = 65534

// asNobody runs a copy of the CLI without privileges or variables.
func asNobody(t *testing.T, args ...string) cliResult {
	dir, err := os.MkdirTemp("/var/tmp", "bulkhead-cli-")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	hostShell(t, dir, "chmod 755 . && install -m 755 "+shared.Program+" bulkhead")
	cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "bulkhead"), args...)
	cmd.Dir, cmd.Env = dir, []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return finish(t, cmd)
}

func TestDevServesTheUserWhoStartedIt(t *testing.T) {
	assert.Contains(t, asNobody(t, "session", "ls").stderr, "make run", "another user's dev is not theirs")

	t.Setenv("SUDO_UID", "65534")
	t.Setenv("SUDO_GID", "65534")
	dev := ownDeployment(t, "", "")
	require.NoError(t, os.Chmod(dev.Dir, 0o755))
	eventually(t, "the greeting", func() bool { return strings.Contains(dev.Log(), "run -- python3 -c 'print(6*7)'") })
	assert.Regexp(t, `(?s)\n  42\n.*gVisor.*`+dev.URL, dev.Log())
	assert.Equal(t, "600 65534", hostShell(t, dev.DataDir(), "stat -c '%a %u' dev.env"))
	assert.Equal(t, cliResult{stdout: "42\n"}, asNobody(t, "run", "--", "python3", "-c", "print(6*7)"))
	assert.Equal(t, "./dev.env", hostShell(t, dev.DataDir(), "grep -rl --exclude-dir=containerd "+dev.APIKey+" ."), "keys are hashed at rest")
}

func TestDevStopsItsSandboxesAndKeepsItsData(t *testing.T) {
	dev := ownDeployment(t, "", "")
	b := newBoxOn(t, dev.Client, sdk.SessionRequest{})
	result, stream := b.try("echo kept"), b.stream(shell("sleep 600"))

	second := cli{}.run(t, "dev", "--data-dir", dev.DataDir())
	assert.Equal(t, 1, second.status)
	assert.Contains(t, second.stderr, "another bulkhead is using")
	assert.FileExists(t, filepath.Join(dev.DataDir(), "dev.env"))

	require.NoError(t, dev.Stop(syscall.SIGTERM))
	_, err := nextEvent(stream)
	assert.Equal(t, sdk.EndShutdown, requireProblem(t, err, sdk.CodeSessionEnded).EndReason)
	requireNoTraces(t, dev.Dev, anySession)
	assert.NoDirExists(t, dev.Layout().Run)
	cgroups, _ := filepath.Glob("/sys/fs/cgroup/*/" + dev.Layout().Name)
	assert.Empty(t, cgroups)

	require.NoError(t, dev.Start())
	b.awaitEnd(sdk.EndShutdown)
	stored, err := b.client.GetResult(t.Context(), b.ID, result.ProcessID, "")
	require.NoError(t, err)
	assert.Equal(t, "kept\n", stored.Stdout)
}

func TestExistingContainerd(t *testing.T) {
	dev := ownDeployment(t, "", "containerd: "+containerd.Socket(shared.Layout()))
	b := newBoxOn(t, dev.Client, sdk.SessionRequest{})
	assert.Equal(t, "42", b.sh("echo 42"))
	assert.NoFileExists(t, containerd.Socket(dev.Layout()))
	require.NoError(t, dev.Client.DeleteSession(t.Context(), b.ID))
	requireNoTraces(t, shared, b.ID)
}

func TestDoctor(t *testing.T) {
	examine := func(result cliResult) map[string]doctor.Finding {
		var findings []doctor.Finding
		require.NoError(t, json.Unmarshal([]byte(result.stdout), &findings), result.stderr)
		troubles := map[string]doctor.Finding{}
		for _, finding := range findings {
			if finding.Status != doctor.Passed {
				assert.NotEmpty(t, finding.Remedy)
				troubles[finding.Check] = finding
			}
		}
		assert.Equal(t, min(len(troubles), 1), result.status)
		return troubles
	}
	assert.Empty(t, examine(cli{}.run(t, "doctor", "--json", "--data-dir", shared.DataDir())))

	troubles := examine(asNobody(t, "doctor", "--json"))
	assert.Contains(t, troubles["privileges"].Remedy, "sudo")
	assert.Equal(t, doctor.Unverified, troubles["network"].Status)
	assert.Contains(t, troubles["base image"].Remedy, "make build")

	assert.Contains(t, examine(cli{}.run(t, "doctor", "--json", "--data-dir", "/dev/shm/bulkhead")), "data directory")
	old := filepath.Join(t.TempDir(), "runsc")
	require.NoError(t, os.WriteFile(old, []byte("#!/bin/sh\necho '  -overlay'"), 0o755))
	assert.Contains(t, examine(cli{}.run(t, "doctor", "--json", "--runsc", old))["gVisor"].Detail, "too old")

	refused := asNobody(t, "dev")
	assert.Equal(t, 1, refused.status)
	assert.Contains(t, refused.stderr, "sudo")
}
