package e2e

import (
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// Each part goes on from the last, so that they share one deployment and one sign-in.
func TestTemplatesAndStateAreManagedInTheConsole(t *testing.T) {
	o := newOffice(t, "")
	o.policy("keeper", development("ports: [8000]\nvolumes: [cache]"))
	owner := o.desk(sdk.RoleOwner)
	owner.buildTemplate()
	b := owner.pauseAndRollBack()
	owner.inspectQuarantine(b)
	owner.useVolumeAndLink()
	owner.deleteTemplate()
	owner.readStateRecords()
}

// refused presses a button, and expects the form to say why not.
func (b tab) refused(button, why string) {
	b.t.Helper()
	b.click(button)
	b.do("waitForSelector", `.result [role=alert]:has-text("`+why+`")`)
}

// started presses Start, and returns the session whose page that leads to.
func (b tab) started() box {
	b.t.Helper()
	b.follow("Start")
	return b.boxOf(path.Base(ask[string](b, "url")))
}

func (b tab) boxOf(id string) box {
	return box{must(b.owner.GetSession(b.t.Context(), id))(b.t), b.t, b.owner, b.owner.Files(id)}
}

func (b tab) buildTemplate() {
	t := b.t
	b.open("/builds/new")
	b.fill("template", "tools", "dockerfile", "FROM base\nEXPOSE 80")
	b.refused("Build", "EXPOSE")
	assert.Contains(t, ask[string](b, "inputValue", "[name=dockerfile]"), "EXPOSE 80", "what was typed stays")
	// The line comes in two pieces, the second after the page has loaded.
	const slow = "FROM base\nRUN printf '<b id=pwn>\\033[2Jhalf'; sleep 1; echo way; sleep 60"
	b.fill("dockerfile", slow)
	b.click("Defaults for its sessions")
	b.fill("memory_mib", "256")
	b.follow("Build")
	b.do("waitForSelector", ".log:has-text('halfway')")
	assert.Contains(t, b.text(".log"), `<b id=pwn>\x1b[2Jhalfway`)
	b.follow("Cancel")
	b.see("it was cancelled")

	b.follow("Edit and try again")
	assert.Equal(t, slow, ask[string](b, "inputValue", "[name=dockerfile]"))
	b.fill("dockerfile", "FROM base\nRUN echo built >/home/user/made")
	b.follow("Build")
	b.see("It made")
	b.inspect("build")
	b.follow("See the template")
	assert.Contains(t, b.text("main"), must(b.owner.GetTemplate(t.Context(), "tools"))(t).Image)
	assert.Contains(t, ask[string](b, "download", labelled("Package list")), `"pkg:deb/debian/bash@`)
	b.click("Prefetch")
	b.click("Fetch")
	b.see("now on 1 worker")
	b.inspect("template")
}

func (b tab) pauseAndRollBack() box {
	t := b.t
	b.follow("Start a session")
	s := b.started()
	page := "/sessions/" + s.ID
	assert.EqualValues(t, 256, s.MemoryMiB)
	assert.Equal(t, "built\n", s.read("made"))

	b.follow("State")
	b.fill("name", "be fore")
	b.refused("Take a snapshot", "name: must be")
	b.fill("name", "before")
	b.follow("Take a snapshot")
	s.write("made", "changed")
	b.click("Pause with options")
	b.do("check", "[name=wake]")
	b.follow("Pause the session")
	for _, name := range []string{"files", "terminal", "resources", "links"} {
		require.Equal(t, http.StatusOK, b.open(page+"/"+name), name)
		b.see("The session is paused")
	}
	b.open("")
	b.see("0 running, 1 paused")
	b.open("/sessions?state=paused")
	b.do("follow", "#"+s.ID+" a")
	require.Equal(t, sdk.StatePaused, s.current().State, "looking does not wake it")
	b.follow("Resume")
	assert.Equal(t, "changed", s.read("made"))

	b.follow("State")
	b.follow("Roll back")
	b.see("rolled back to snp_")
	assert.Equal(t, "built\n", s.read("made"))

	b.follow("State")
	b.click("Fork")
	b.fill("count", "0")
	b.refused("Start the copies", "count: must be from 1 to 100")
	b.fill("count", "1")
	b.click("Start the copies")
	b.do("follow", ".result .good a")
	copied := b.boxOf(path.Base(ask[string](b, "url")))
	assert.NotEqual(t, s.ID, copied.ID)
	assert.Equal(t, sdk.RestoredMemory, copied.Restored)
	return copied
}

func (b tab) inspectQuarantine(s box) {
	t := b.t
	const page = "<script>alert(1)</script>"
	s.write("page.html", page)
	s.sh("rm made")
	must(b.owner.Kill(t.Context(), sdk.KillRequest{Scope: sdk.KillSession, Target: s.ID, KillOrder: sdk.KillOrder{Reason: "odd"}}))(t)
	b.open("/sessions/" + s.ID + "/state")
	b.fill("name", "suspect")
	b.do("selectOption", "[name=disk_only]", "1")
	b.follow("Take a snapshot")
	b.follow("suspect")
	assert.Contains(t, b.text("tr:has-text('/home/user/made')"), "deleted")
	assert.Equal(t, page, ask[string](b, "download", "a:has-text('page.html')"))
	assert.Equal(t, sdk.StateQuarantined, s.current().State)
	b.follow("Start a session")
	b.refused("Start", "until a person lifts it")

	b.open("/snapshots/before")
	b.follow("Delete")
	requireProblem(t, failure(b.owner.GetSnapshot(t.Context(), "before")), sdk.CodeNotFound)
}

func (b tab) useVolumeAndLink() {
	t := b.t
	b.open("/volumes")
	must(b.owner.CreateVolume(t.Context(), sdk.VolumeRequest{Name: "spare"}))(t)
	b.click("New volume")
	b.fill("name", "cache", "size_mib", "16")
	b.follow("Create")
	b.do("follow", "tr:has-text('spare') button")
	requireProblem(t, failure(b.owner.GetVolume(t.Context(), "spare")), sdk.CodeNotFound)

	b.open("/sessions/new")
	b.click("Size, volumes and more")
	b.fill("volumes", "cache")
	b.refused("Start", "must be name:/path")
	b.fill("volumes", "cache:/cache")
	b.refused("Start", "does not let the volume cache be written")
	b.do("selectOption", "[name=policy]", "keeper")
	s := b.started()
	s.sh("echo served >/cache/index.html")
	s.start("exec python3 -m http.server -d /cache 8000")
	b.follow("State")
	b.follow("Save volumes")
	assert.NotNil(t, must(b.owner.GetVolume(t.Context(), "cache"))(t).SavedAt)

	b.follow("Links")
	b.fill("port", "73536") // which would wrap around to 8000
	b.refused("Open a link", "port: must be from 1 to 65535")
	b.fill("port", "8000")
	b.click("Open a link")
	link := must(url.Parse(b.text(".result pre")))(t)
	fetch := func() int {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, b.d.URL+link.RequestURI(), nil))(t)
		request.Host = link.Host
		reply, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer reply.Body.Close()
		return reply.StatusCode
	}
	eventually(t, "the link answers", func() bool { return fetch() == http.StatusOK })
	b.inspect("links")
	b.follow("Links")
	assert.NotContains(t, ask[string](b, "content"), link.Hostname(), "it is shown once")
	b.follow("Close")
	assert.Equal(t, http.StatusNotFound, fetch())

	b.open("/volumes")
	assert.Contains(t, ask[string](b, "innerHTML", "tr:has-text('cache')"), s.ID, "its writer")
}

func (b tab) deleteTemplate() {
	b.open("/builds/new?from=image")
	b.fill("template", "tools", "image", "not an image")
	b.refused("Build", "this already exists")
	b.open("/templates/tools")
	b.follow("Delete")
	requireProblem(b.t, failure(b.owner.GetTemplate(b.t.Context(), "tools")), sdk.CodeNotFound)
}

func (b tab) readStateRecords() {
	b.open("/evidence?type=template,session.pause,session.resume,session.fork,snapshot,volume,link,port.request")
	b.settle()
	shown := strings.Join(strings.Fields(b.text(".records")), " ")
	for _, summary := range []string{
		`template.build bld_\w+: tools from a Dockerfile`, `template.build bld_\w+: it was cancelled`, `template.put tools \(sha256:\w+\), built by bld_`,
		`session.pause memory and files, \d+ bytes, kept until 20`, `session.resume with memory and files`, `session.fork into ses_`,
		`snapshot.create suspect \(snp_\w+\): files only, \d+ bytes, taken in quarantine`, `snapshot.read snp_\w+: /home/user/page.html`,
		`volume.create cache \(vol_\w+\): 16 MiB`, `volume.save cache: \d+ bytes, sha256:`,
		`link.create lnk_\w+: port 8000, private, until 20`, `port.request port 8000 by lnk_\w+, from [\d.]+: GET /`,
	} {
		assert.Regexp(b.t, summary, shown)
	}
}
