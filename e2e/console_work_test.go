package e2e

import (
	"bytes"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// Each part goes on from the last, so that they share one deployment and one sign-in.
func TestAJobIsDoneFromTheConsole(t *testing.T) {
	o := newOffice(t, "")
	developer := o.desk(sdk.RoleDeveloper)
	b := developer.startTaskAndSession()
	developer.runCommands(b)
	developer.runCells(b)
	developer.changeFiles(b)
	developer.buildFromUploads()
	developer.filterAndEnd(b)
}

func (b tab) choose(field, fileName string, content []byte) {
	b.t.Helper()
	local := filepath.Join(b.t.TempDir(), fileName)
	require.NoError(b.t, os.WriteFile(local, content, 0o600))
	b.do("setInputFiles", `[name="`+field+`"]`, local)
}

func (b tab) startTaskAndSession() box {
	t := b.t
	b.open("/tasks")
	b.click("Start a task")
	b.fill("purpose", "Sort the post", "customer", "retail")
	b.click("Budget")
	b.fill("max_sessions", "2")
	b.follow("Start")
	task := must(b.owner.GetTask(t.Context(), path.Base(ask[string](b, "url"))))(t)
	require.Equal(t, []any{"Sort the post", "retail", int64(2)}, []any{task.Purpose, task.Customer, *task.Budget.MaxSessions})

	b.follow("New session")
	b.click("Size, volumes and more")
	b.fill("env", "GREETING=a=b c", "labels", "desk=post\ndesk=again")
	b.refused("Start", "given twice")
	b.fill("labels", "desk=post", "processes", "100")
	session := b.started()
	require.Equal(t, []any{task.ID, map[string]string{"desk": "post"}, int64(100)}, []any{session.TaskID, session.Labels, session.Processes})

	b.open("/tasks/" + task.ID)
	b.click("Mint a token")
	b.do("uncheck", `[name=actions][value="files:write"]`)
	b.click("Mint")
	holder := b.as(b.text(".result code"))
	assert.Equal(t, "a=b c\n", must(holder.Exec(t.Context(), session.ID, sdk.ExecRequest{Command: "echo $GREETING"}))(t).Stdout)
	requireProblem(t, failure(holder.Files(session.ID).Mkdir(t.Context(), "no")), sdk.CodeForbidden)
	return session
}

func (b tab) runCommands(session box) {
	b.open("/sessions/" + session.ID + "/commands")
	b.refused("Run", "is empty")
	b.click("Variables, user and input")
	b.fill("command", "echo $WHO in $PWD\nread a; echo got $a >&2; exit 3", "env", "WHO=me", "cwd", "/tmp")
	b.do("check", "[name=stdin_open]")
	b.follow("Run")
	eventually(b.t, "a running command's output is shown", func() bool {
		b.follow("Read the output again")
		return strings.Contains(b.text("main"), "me in /tmp")
	})
	b.inspect("running-command")
	b.fill("stdin", "<b>it</b>")
	b.click("Send")
	b.see("exit 3")
	b.see("got <b>it</b>")

	b.follow("Commands")
	b.fill("command", "yes | head -c 3000000; sleep 600")
	b.follow("Run")
	b.fill("signal", "SIGNOPE")
	b.refused("Signal", "signal")
	b.fill("signal", "SIGKILL")
	b.click("Signal")
	b.see("exit 137")
	b.see("only the start")
}

func (b tab) runCells(session box) {
	b.open("/sessions/" + session.ID + "/code")
	b.fill("code", "x = 6\nprint('<i>set</i>')")
	b.click("Run")
	b.see("<i>set</i>")
	b.click("New context")
	b.do("selectOption", "[name=language]", sdk.LanguageBash)
	b.follow("Create")
	b.fill("code", "x * 707")
	b.click("Run")
	b.see("4242")
	b.inspect("cell")
	b.click("Variables and timeout")
	b.fill("code", "import os, time\nopen(os.environ['MARK'], 'w').close()\ntime.sleep(600)", "env", "MARK=asleep", "timeout_seconds", "60")
	b.click("Run")
	session.sh("until [ -e asleep ]; do sleep 0.05; done; rm asleep")
	b.do("click", `tr:has(code:text-is("python")) button:text-is("Interrupt")`)
	b.see("KeyboardInterrupt")
	b.fill("code", "x * 707")
	b.do("click", `tr:has(code:text-is("python")) button:text-is("Restart")`)
	b.see("Done.")
	b.click("Run")
	b.see("NameError")
	b.do("follow", `tr:has-text("bash") button:text-is("Delete")`)
	assert.Len(b.t, must(sdk.Collect(b.owner.ListContexts(b.t.Context(), session.ID)))(b.t), 1)
}

func (b tab) changeFiles(session box) {
	t, large := b.t, strings.Repeat("\x00\xff\r\n--", 1<<20)
	b.open("/sessions/" + session.ID + "/files")
	b.click("New directory")
	b.fill("name", "in box")
	b.follow("Make it")
	b.do("follow", `a:has-text("in box/")`)
	b.click("Upload a file")
	b.choose("file", "naïve letter.bin", []byte(large))
	b.follow("Upload")
	assert.Equal(t, digestOf(large), digestOf(session.read("in box/naïve letter.bin")))

	b.click("Upload a file")
	b.do("check", "[name=unpack]")
	b.choose("file", "more.tar", tarOf("parcel", "heavy"))
	b.follow("Upload")
	b.click("Move or rename")
	b.fill("from", "absent", "to", "../parcel")
	b.refused("Move", "absent")
	b.fill("from", "parcel")
	b.follow("Move")
	assert.Equal(t, "heavy", session.read("parcel"))

	b.open("/sessions/" + session.ID + "/files")
	b.do("follow", `tr:has-text("in box/") button:text-is("Remove")`)
	assert.Equal(t, "parcel", session.sh("ls"))
}

func (b tab) buildFromUploads() {
	t := b.t
	var saved bytes.Buffer
	require.NoError(t, tarball.Write(name.MustParseReference("saved:1"), imageOf(t, unprivileged, busybox(t, "sh cat")), &saved))
	b.open("/builds/new?from=archive")
	b.fill("template", "saved")
	b.choose("archive_file", "saved.tar", saved.Bytes())
	b.follow("Build")
	b.see("It made")

	b.open("/builds/new")
	b.fill("template", "stamped", "dockerfile", "FROM saved\nCOPY stamp /stamp")
	b.choose("context_file", "context.tar", tarOf("stamp", "first class"))
	b.follow("Build")
	b.see("It made")
	assert.Equal(t, "first class", newBoxOn(t, b.backend, sdk.SessionRequest{Template: "stamped"}).sh("cat /stamp"))
}

func (b tab) filterAndEnd(session box) {
	t, tomorrow := b.t, time.Now().UTC().Add(24*time.Hour).Format("2006-01-02T15:04")
	for _, page := range []string{"/sessions", "/evidence", "/usage"} {
		b.open(page)
		b.click("More filters")
		b.fill("since", tomorrow)
		b.follow("Filter")
		b.do("waitForSelector", ".empty:visible")
	}
	b.open("/sessions?until=" + url.QueryEscape(tomorrow) + "&label=desk=post")
	assert.Equal(t, 1, ask[int](b, "evaluate", "document.querySelectorAll('tbody tr').length"))
	b.follow("End all with this label")
	session.awaitEnd(sdk.EndDeleted)
	assert.Len(t, must(sdk.Collect(b.owner.ListSessions(t.Context(), sdk.SessionFilter{States: []string{sdk.StateRunning}, Template: "stamped"})))(t), 1)
}
