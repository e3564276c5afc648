package e2e

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestRun(t *testing.T) {
	assert.Equal(t, cliResult{stdout: "42\n"}, cli{}.run(t, "run", "--", "python3", "-c", "print(6*7)"))
	assert.Equal(t, cliResult{"a,\"b\"\xff\x00", "err\n", 9}, cli{stdin: "\xff\x00"}.run(t,
		"run", "-e", `X=a,"b"`, "sh", "-c", `printf %s "$X"; cat; echo err >&2; exit 9`))

	for status, args := range map[int][]string{
		124: {"run", "--timeout", "500ms", "sleep", "600"},
		125: {"run", "--memory", "1", "true"},
		127: {"run", "no-such-program"},
		137: {"run", "--memory", "128", "python3", "-c", "x = b'a' * (512 << 20)"},
	} {
		result := cli{}.run(t, args...)
		assert.Equal(t, status, result.status, result.stderr)
		assert.Regexp(t, "timed out|memory|no-such-program", result.stderr)
	}
	var result sdk.ExecResult
	require.NoError(t, json.Unmarshal([]byte(cli{}.run(t, "run", "--json", "sh", "-c", "echo hi; exit 2").stdout), &result))
	assert.Equal(t, []any{"hi\n", 2}, []any{result.Stdout, result.ExitCode})
	assert.Empty(t, listIDs(t, client, live))
}

func TestRunEndsItsSessionWhenCutShort(t *testing.T) {
	for status, interrupt := range map[int]bool{130: true, 141: false} {
		cmd := cli{}.command(t, "run", "yes")
		output, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = bufio.NewReader(output).ReadString('\n')
		require.NoError(t, err)
		if interrupt {
			require.NoError(t, cmd.Process.Signal(os.Interrupt))
			_, _ = io.Copy(io.Discard, output)
		}
		require.NoError(t, output.Close())
		_ = cmd.Wait()
		assert.Equal(t, status, cmd.ProcessState.ExitCode())
		assert.Empty(t, listIDs(t, client, live))
	}
}

func TestRunCopiesInAndOut(t *testing.T) {
	c, elsewhere := cli{dir: t.TempDir()}, t.TempDir()
	hostShell(t, c.dir, `mkdir -p data/raw; echo 1 >data/raw/a; printf '#!/bin/sh\ncat "$@"' >tool; chmod +x tool; echo 2 >`+elsewhere+"/b")
	c.ok(t, "run", "--in", "data/raw", "--in", "tool", "--in", elsewhere+"/b", "--out", "out/sum", "--out", "results", "--",
		"sh", "-c", "mkdir -p out results/deep; ./tool data/raw/a b >out/sum; cp -p tool results/deep; ln -s deep results/link")
	assert.Equal(t, "1\n2", hostShell(t, c.dir, "results/link/tool out/sum"))

	failed := c.run(t, "run", "--out", "log", "--out", "missing", "sh", "-c", "echo why >log; exit 3")
	assert.Equal(t, 3, failed.status)
	assert.Contains(t, failed.stderr, "--out missing")
	assert.Equal(t, "why", hostShell(t, c.dir, "cat log"))
	assert.Equal(t, 125, c.run(t, "run", "--out", "missing", "true").status)
	assert.Contains(t, c.run(t, "run", "--in", "missing", "true").stderr, "--in")
}

func TestDownloadsStayInTheirTarget(t *testing.T) {
	parent := t.TempDir()
	hostShell(t, parent, "mkdir work outside work/sibling; echo safe >outside/file; echo safe >work/sibling/file")
	c, b := cli{dir: filepath.Join(parent, "work")}, newBox(t, sdk.SessionRequest{})
	// A first download plants links, and later ones offer files at the same names.
	b.sh("mkdir got; ln -s " + parent + "/outside got/absolute; ln -s ../sibling got/near; ln -s ../../outside/file got/file")
	c.ok(t, "cp", b.ID+":got", ".")
	b.sh("rm got/*; mkdir got/absolute got/near; for f in got/absolute/file got/near/file got/file; do echo owned >$f; done")
	for _, args := range [][]string{{"got", "."}, {"got/near/.", "got/near"}, {"got/near/file", "got/near/file"}, {"got/absolute/file", c.dir + "/got/absolute/file"}} {
		assert.Equal(t, 1, c.run(t, "cp", b.ID+":"+args[0], args[1]).status, args)
	}
	c.ok(t, "cp", b.ID+":got/file", "got/file")
	assert.Equal(t, "safe\nsafe\nowned", hostShell(t, parent, "cat outside/file work/sibling/file work/got/file"))
}

func TestSessionCommands(t *testing.T) {
	c := cli{dir: t.TempDir()}
	id := c.ok(t, "session", "new", "--label", "cli=a,\x1b[31mb", "--timeout", "5m", "--root")
	listing := c.ok(t, "session", "ls")
	assert.Contains(t, listing, id)
	assert.Contains(t, listing, `cli=a,\x1b[31mb`, "control codes are shown, not obeyed")
	assert.Contains(t, c.ok(t, "session", "show", id), "state: running")
	assert.Contains(t, c.ok(t, "session", "extend", id, "1h"), "expires")
	assert.Contains(t, c.ok(t, "__complete", "exec", ""), id)
	assert.Contains(t, c.ok(t, "completion", "bash"), "__start_bulkhead")

	assert.Equal(t, "root", c.ok(t, "exec", id, "-u", "root", "--", "id", "-un"))
	assert.Equal(t, "/usr", c.ok(t, "exec", "-w", "/usr", id, "pwd", "-P"))
	process := c.ok(t, "exec", "-d", id, "sh", "-c", "echo begun; touch begun; sleep 600")
	assert.Contains(t, c.ok(t, "process", "ls", id), process)
	c.ok(t, "exec", id, "sh", "-c", "until [ -e begun ]; do sleep 0.05; done")
	c.ok(t, "process", "kill", id, process)
	assert.Equal(t, cliResult{stdout: "gun\n", status: 137}, c.run(t, "process", "attach", "--offset", "2", id, process))
	assert.Equal(t, cliResult{stdout: "begun\n", status: 137}, c.run(t, "process", "result", id, process))
	assert.Contains(t, c.ok(t, "process", "show", id, process), "exit_code: 137")

	cli{stdin: "piped"}.ok(t, "cp", "-", id+":dir/a")
	c.ok(t, "file", "mkdir", id, "dir/sub")
	c.ok(t, "file", "mv", id, "dir/a", "dir/b")
	assert.Regexp(t, `(?s)file +0644 +5 .* b\n.*directory.* sub`, c.ok(t, "file", "ls", id, "dir"))
	assert.Contains(t, c.ok(t, "file", "stat", id, "dir/b"), "size: 5")
	c.ok(t, "cp", id+":dir", "copy")
	c.ok(t, "cp", "copy/b", id+":/tmp")
	assert.Equal(t, "piped", c.ok(t, "cp", id+":/tmp/b", "-"))
	c.ok(t, "file", "rm", "-r", id, "dir")

	watch := c.command(t, "file", "watch", id, "/tmp")
	events, err := watch.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, watch.Start())
	c.ok(t, "exec", "-d", id, "sh", "-c", "while :; do rm -f /tmp/tick; touch /tmp/tick; sleep 0.1; done")
	event, err := bufio.NewReader(events).ReadString('\n')
	require.NoError(t, err)
	assert.Contains(t, event, " /tmp/tick")

	assert.Equal(t, id, c.ok(t, "session", "rm", "--label", "cli=a,\x1b[31mb"))
	require.Error(t, watch.Wait())
	var sessions []sdk.Session
	require.NoError(t, json.Unmarshal([]byte(c.ok(t, "session", "ls", "--all", "--json")), &sessions))
	assert.Equal(t, []string{id, sdk.EndDeleted}, []string{sessions[0].ID, sessions[0].EndReason})
	var problem sdk.Problem
	require.NoError(t, json.Unmarshal([]byte(c.run(t, "exec", "--json", id, "true").stderr), &problem))
	assert.Equal(t, sdk.CodeSessionEnded, problem.Code)
	assert.Equal(t, 1, c.run(t, "session", "rm", strings.Repeat("x", 28)).status)
	assert.Equal(t, 1, c.run(t, "session", "lst").status)
}
