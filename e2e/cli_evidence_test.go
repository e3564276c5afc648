package e2e

import (
	"encoding/csv"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestExportAndVerifyOnTheCommandLine(t *testing.T) {
	c := newCompany(t, shared, sdk.Quota{})
	as := cli{dir: t.TempDir(), env: []string{sdk.EnvAPIKey + "=" + c.ownerToken}}
	offline := cli{dir: as.dir, env: []string{sdk.EnvURL + "=", sdk.EnvAPIKey + "="}}
	key := as.ok(t, "evidence", "key")
	assert.Contains(t, as.ok(t, "evidence", "witness", "--key", key, "seen"), "first checkpoint")
	require.NoError(t, os.WriteFile(filepath.Join(as.dir, "earlier"), []byte(as.ok(t, "evidence", "checkpoint")), 0o600))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{})
	b.sh("echo the-truth")
	b.end()
	require.NotEqual(t, key, as.ok(t, "evidence", "key", "rotate"))
	assert.Contains(t, as.ok(t, "evidence", "witness", "--key", key, "seen"), "only grown")
	start := b.records(sdk.RecordCommandStart)[0].Cursor()
	assert.Contains(t, as.ok(t, "evidence", "prove", "--key", key, start), "is in the signed log")
	assert.Equal(t, 1, as.run(t, "evidence", "witness", "--key", cli{}.ok(t, "evidence", "key"), "seen").status)

	for _, scope := range [][]string{nil, {"--session", b.ID}, {"--task", b.TaskID}} {
		as.ok(t, append([]string{"evidence", "export", "-o", "e.tar", "--since", "earlier"}, scope...)...)
		assert.Contains(t, offline.ok(t, "evidence", "verify", "--key", key, "--since", "earlier", "e.tar"), "extends the earlier checkpoint")
		repack := func(edit string) cliResult {
			cmd := exec.CommandContext(t.Context(), "sh", "-ec", "rm -rf x; mkdir x; tar -xf e.tar -C x; "+edit+"; tar -cf again.tar -C x .")
			cmd.Dir = as.dir
			require.Zero(t, finish(t, cmd).status)
			return offline.run(t, "evidence", "verify", "--key", key, "again.tar")
		}
		assert.Zero(t, repack("true").status)
		altered := repack("sed -i s/the-truth/some-lies/ x/records.jsonl")
		assert.Equal(t, 1, altered.status)
		assert.Contains(t, altered.stderr, "record "+start+" (line")
	}
	assert.Equal(t, 1, as.run(t, "evidence", "export", "-o", "e.tar", "--session", "").status)
}

func TestAWorkloadsTextStaysText(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{Purpose: "=1+1"})
	b.try("=cmd||calc") // the halves of a pipeline would complain in either order, and the rerun differ
	b.try(" @SUM(1)")
	b.exec(sdk.ExecRequest{Argv: []string{"printf", "\x1b[2J\x1b]0;title\a\u202e\r\nforged line"}})
	b.write("\x1b[31mred", "x")
	artifact := b.artifact("\x1b[31mred")
	require.NoError(t, client.ReportEvents(t.Context(), b.ID, sdk.Reported{Type: "output", Text: "\x1b[2J\u009b"}))
	b.end()
	for _, args := range [][]string{
		{"logs", b.ID}, {"replay", b.ID}, {"artifact", "ls", "--session", b.ID}, {"logs", b.ID, "--format", "csv"}, {"replay", "--rerun", b.ID},
		{"logs", b.ID, "--json"}, {"logs", b.ID, "--format", "ocsf"}, {"artifact", "show", artifact.ID},
	} {
		shown := cli{}.ok(t, args...)
		assert.NotRegexp(t, "[\x1b\a\r\u202e\u009b]|\nforged", shown, args)
		assert.Regexp(t, `\\(x1b|u001b|e\[)`, shown, args)
	}
	var summaries []string
	for _, row := range must(csv.NewReader(strings.NewReader(cli{}.ok(t, "logs", b.ID, "--format", "csv"))).ReadAll())(t) {
		for _, cell := range row {
			assert.NotRegexp(t, `^\s*[-=+@]`, cell)
		}
		summaries = append(summaries, row[len(row)-1])
	}
	assert.Contains(t, summaries, "'=cmd||calc")
}

func TestOCSF(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	b.write("a", "x")
	b.try("cat /etc/shadow; curl 127.0.0.1:9")
	b.end()
	required := map[float64][]string{
		1001: {"actor", "device", "file"}, 1007: {"actor", "device", "process"}, 2004: {"finding_info"}, 4001: {"dst_endpoint"}, 6003: {"actor", "api", "src_endpoint"},
	}
	seen := map[float64]bool{}
	lines := slices.Collect(strings.Lines(cli{}.ok(t, "logs", b.ID, "--format", "ocsf")))
	require.Len(t, lines, len(b.records()))
	for _, line := range lines {
		var event map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &event))
		class := event["class_uid"].(float64)
		seen[class] = true
		assert.Equal(t, class*100+event["activity_id"].(float64), event["type_uid"])
		assert.Subset(t, slices.Collect(maps.Keys(event)), append(required[class], "time", "severity_id", "category_uid", "metadata"))
	}
	assert.ElementsMatch(t, slices.Collect(maps.Keys(required)), slices.Collect(maps.Keys(seen)))
}

func TestRerunShowsWhatDiffers(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{Env: map[string]string{"WHO": "world"}})
	b.write("dir/greet.sh", `echo "hello $WHO"`)
	sleeper := b.start("sleep 99")
	b.sh("sh dir/greet.sh | tee greeting")
	require.Equal(t, "fed", cli{stdin: "fed"}.ok(t, "exec", b.ID, "cat"))
	b.read("greeting")
	require.NoError(t, client.Signal(t.Context(), b.ID, sleeper.ID, "TERM"))
	b.wait(sleeper.ID, 0)
	requireProblem(t, failure(client.Exec(t.Context(), b.ID, sdk.ExecRequest{Argv: []string{"no-such-program"}})), sdk.CodeProgramNotFound)
	b.end()

	same := cli{}.ok(t, "replay", "--rerun", "--env", "WHO=world", b.ID)
	assert.NotRegexp(t, "differs|skipped", same)
	assert.Equal(t, 9, strings.Count(same, "\nsame "), same)
	other := cli{}.run(t, "replay", "--rerun", b.ID)
	assert.Equal(t, 1, other.status)
	assert.Regexp(t, `(?s)--env: WHO.*differs +sh dir/greet.sh.*- "hello world".*\+ "hello ".*same +cat.*differs +read greeting`, other.stdout)
	assert.Regexp(t, `(?s)command.start +allowed +sh dir/greet.sh.*process.exec.*tee greeting.*status 0.*\| hello world`, cli{}.ok(t, "replay", b.ID))
	assert.Equal(t, 2, strings.Count(cli{}.ok(t, "logs", "-n", "2", b.ID), "session."))
}
