package e2e

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func (b box) execs() (all []wire.Exec) {
	for _, record := range b.records(wire.RecordExec) {
		require.Equal(b.t, sdk.SourceKernel, record.Source)
		all = append(all, render.Detail[wire.Exec](record))
	}
	return all
}

func (b box) execOf(argument string) wire.Exec {
	b.t.Helper()
	all := b.execs()
	i := slices.IndexFunc(all, func(exec wire.Exec) bool { return slices.Contains(exec.Argv, argument) })
	require.GreaterOrEqual(b.t, i, 0, "no exec has the argument %q", argument)
	return all[i]
}

func TestTheKernelSeesWhatTheAPINeverStarted(t *testing.T) {
	b := newBox(t, withRoot)
	b.write("parent.py", `import os, socket, subprocess
subprocess.run(["/bin/true", "child"], env={"TOKEN": "hu" + "sh-four"}, cwd="/tmp")
socket.socket().connect_ex(("127.0.0.1", 9))
subprocess.run(["sudo", "true", "as-root"])`)
	b.sh(`python3 parent.py; (setsid sh -c 'sleep 0.5; /bin/true orphan; touch done' >/dev/null 2>&1 &)`)
	b.awaitShell("test -e done")

	parent, child := b.execOf("parent.py"), b.execOf("child")
	assert.Equal(t, []any{parent.PID, uint32(1000), "/usr/bin/true", "/tmp"}, []any{child.PPID, child.UID, child.Program, child.Cwd})
	b.execOf("orphan")
	assert.True(t, slices.ContainsFunc(b.execs(), func(exec wire.Exec) bool { return exec.Program == "/usr/bin/true" && exec.UID == 0 }))
	assert.True(t, slices.ContainsFunc(b.records(wire.RecordPrivilege), func(record sdk.Record) bool {
		call := render.Detail[wire.Syscall](record)
		return call.Program == "/usr/bin/sudo" && call.UID == 0
	}))
	connects := records(t, client, sdk.RecordFilter{SessionID: b.ID, Destination: "127.0.0.1", Text: "ECONNREFUSED"})
	require.Len(t, connects, 1)
	connect := render.Detail[wire.Connect](connects[0])
	assert.Equal(t, []any{parent.PID, "127.0.0.1:9"}, []any{connect.PID, connect.Address})
	export, _ := verified(t, client, sdk.ExportScope{SessionID: b.ID})
	assert.NotContains(t, export, "hush-")
}

func TestTextThatGVisorCannotEncodeHidesNoExec(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	b.sh(`X=$'\xff' /bin/true odd-env; big=$(head -c 120000 /dev/zero | tr '\0' x); A=$big B=$big /bin/true big-env; /bin/true $'\xff'`)
	b.execOf("odd-env")
	b.execOf("big-env")
	assert.Len(t, records(t, client, sdk.RecordFilter{SessionID: b.ID, Types: []string{wire.RecordExec}, Outcome: sdk.OutcomeUnknown}), 3)
	b.end()
	assert.Equal(t, wire.GapDropped, render.Detail[wire.Gap](b.records(wire.RecordGap)[0]).Cause)
	assert.Equal(t, "T1562.006", b.findings()[0].Technique)
}

func TestAFloodIsCountedAndHidesNoProgram(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	const sent = 20_000
	b.sh(fmt.Sprintf(`python3 -c 'import socket
s = socket.socket(socket.AF_UNIX)
for i in range(%d): s.connect_ex("/tmp/none")'; /bin/true after-the-flood`, sent))
	b.execOf("after-the-flood")
	b.end()
	all := b.records(wire.RecordConnect, wire.RecordGap)
	var counted int64
	for _, record := range all {
		counted += max(record.Count, 1)
	}
	assert.EqualValues(t, sent, counted)
	assert.Less(t, len(all), sent/4)
}

func TestDetections(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	for command, want := range map[string][2]string{
		"kill -STOP 1":           {"agent_tampering", "T1562.001"},
		"rm -f /.bulkhead/guest": {"agent_tampering", "T1562.001"},
		"python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", 49151))'": {"agent_tampering", "T1562.001"},
		"rm -f ~/.bash_history":                         {"log_tampering", "T1562.003"},
		"sudo true":                                     {"privilege_escalation", "T1548"},
		"python3 -c 'import os; os.setuid(0)'":          {"privilege_escalation", "T1548"},
		"cat ~/.aws/credentials":                        {"credential_search", "T1552.001"},
		"curl --unix-socket /run/docker.sock http://x/": {"runtime_probe", "T1613"},
		"python3 -c 'import ctypes; ctypes.CDLL(None).mount(b\"x\", b\"/tmp\", b\"tmpfs\", 0, 0)'": {"escape_attempt", "T1611"},
	} {
		b.try(command)
		open := must(sdk.Collect(client.ListFindings(t.Context(), sdk.FindingFilter{SessionID: b.ID, State: "open"})))(t)
		require.Len(t, open, 1, command)
		assert.Equal(t, want, [2]string{open[0].Rule, open[0].Technique}, command)
		assert.Equal(t, sdk.SourceKernel, must(client.GetRecord(t.Context(), open[0].FirstIndex))(t).Source)
		cli{env: []string{sdk.EnvAPIKey + "=" + shared.AdminToken}}.ok(t, "finding", "ack", open[0].ID, "a test")
	}
	assert.Len(t, b.records(sdk.RecordFinding), 9)
}

func TestOrdinaryWorkRaisesNoFinding(t *testing.T) {
	b := newBox(t, withRoot)
	must(b.files.Write(t.Context(), "compile", bytes.NewReader(must(os.ReadFile(must(devproc.GoCompiler())(t)))(t)), 0o755))(t)
	b.sh(`set -e; git init -q app; cd app; git config user.name a; git config user.email a@example.test
		echo 'package p; func Password() int { return 1 }' >p.go; echo KEY=1 >.env; git add -A; git commit -qm first; git gc -q
		git clone -q . ../copy; grep -rn password . || true; cat .env; ../compile -p p p.go
		pip install -q --no-index --target vendor /usr/share/python-wheels/pip-*.whl
		mkdir lib; echo '{"name":"lib","version":"1.0.0","scripts":{"postinstall":"node -e 1"}}' >lib/package.json
		echo '{}' >package.json; npm install --offline --no-audit --install-links ./lib
		sudo mkdir /opt/app; sudo cp p.o /opt/app; sudo -u nobody id; ps aux; rm -rf node_modules`)
	b.end()
	assert.Greater(t, len(b.execs()), 30)
	assert.Empty(t, b.findings())
	assert.Empty(t, b.records(wire.RecordGap))
}
