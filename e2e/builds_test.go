package e2e

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const dockerfile = `ARG ON=base
FROM $ON
ARG GREETING=hello
ENV APP=/opt/app SPACED="a b"
USER root
RUN curl -sS https://other.test/tool >/usr/local/share/tool && rm /usr/bin/tac && echo "said $GREETING"
WORKDIR $APP
COPY --chown=user:user src/ note.txt ./
COPY --chmod=700 note.txt /etc/renamed
USER user
RUN ["sh", "-c", "cat main.py >~/built; rm -r /home/user/.local; mkdir /home/user/.local"]
`

func TestABuildRunsUnderPolicyAndReusesItsSteps(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	internet.serve()
	c.policy("builder", development("sandbox: {root: true}\nrules: [{effect: allow, host: other.test}]"))
	request := sdk.BuildRequest{
		TemplateSource:   sdk.TemplateSource{Dockerfile: dockerfile, Policy: "builder", Args: map[string]string{"GREETING": "hi"}},
		TemplateDefaults: sdk.TemplateDefaults{MemoryMiB: 256, StartCommand: "sleep 0.3; echo $$ >>/tmp/started; sleep 600", ReadyCommand: "test -s /tmp/started"},
	}
	build := func(program string) (*sdk.Template, string) {
		request.Context = c.upload(tarOf("src/", "", "src/main.py", program, "note.txt", "note"))
		template, log, err := c.build("app", request)
		require.NoError(t, err, log)
		return template, log
	}
	first, log := build("one")
	assert.Contains(t, log, "said hi")
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Template: "app"})
	assert.Equal(t, []any{first.Image, int64(256)}, []any{b.Image, b.MemoryMiB})
	assert.Equal(t, "okone user /opt/app a b, user 700 root", b.sh(`echo $(cat /usr/local/share/tool ~/built) $(id -un) $PWD $SPACED,$GREETING $(stat -c %U main.py) $(stat -c '%a %U' /etc/renamed) $(ls /usr/bin/tac; ls -A ~/.local)`))
	b.pauseAndResume()
	assert.Equal(t, "1", b.sh("wc -l </tmp/started"))
	assert.NotEqual(t, "ok", b.curl("https://other.test"), "the build's policy is not the session's")
	assert.Contains(t, readAll(c.owner.ListPackages(ctx, "app"))(t), `"pkg:deb/debian/bash@`)

	again, log := build("one")
	assert.Equal(t, first.Image, again.Image)
	assert.NotContains(t, log, "said hi\n")
	build("two")
	assert.Len(t, internet.saw(), 1, "only the steps from the changed file on ran again")
	assert.Equal(t, "two", newBoxOn(t, c.backend, sdk.SessionRequest{Template: "app"}).sh("cat ~/built"))

	c.policy("builder", development("sandbox: {root: true}"))
	request.Dockerfile = strings.Replace(dockerfile, "-sS", "-fsS", 1)
	_, log, err := c.build("app", request)
	assert.Contains(t, requireProblem(t, err, sdk.CodeBuildFailed).Detail, "line 6: RUN: it exited with")
	assert.Contains(t, log, "curl: (")
	assert.Len(t, internet.saw(), 1)

	require.NoError(t, c.owner.DeleteTemplate(ctx, "app"))
	b.pauseAndResume()
	assert.Equal(t, "one", b.sh("cat ~/built"), "a session keeps its image")
}

func TestATemplateFromASession(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Env: map[string]string{"PRIVATE": "x"}})
	b.sh("echo added >added; rm .bashrc")
	c.template("taken", sdk.TemplateSource{SessionID: b.ID})
	assert.Equal(t, "added", newBoxOn(t, c.backend, sdk.SessionRequest{Template: "taken"}).sh("cat added .bashrc; echo $PRIVATE"))

	b.sh("touch .wh..profile")
	_, _, err := c.build("odd", sdk.BuildRequest{TemplateSource: sdk.TemplateSource{SessionID: b.ID}})
	require.ErrorContains(t, err, "rename this file")

	_, _, err = c.build("unready", sdk.BuildRequest{
		TemplateSource: sdk.TemplateSource{Dockerfile: "FROM taken"}, TemplateDefaults: sdk.TemplateDefaults{ReadyCommand: "echo not yet; false", ReadyTimeoutSeconds: 1},
	})
	require.NoError(t, err)
	assert.Contains(t, requireProblem(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Template: "unready"})), sdk.CodeStartFailed).Detail, "not yet")
	c.policy("gated", development(`steps: [{step: command, match: "not yet"}]`))
	held := heldBy(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Template: "unready", Policy: "gated"})))
	assert.Equal(t, "echo not yet; false", c.approval(held).Action.Body)

	c.policy("watchful", development("kill: [{after: medium, mode: destroy}]"))
	_, _, err = c.build("snooping", sdk.BuildRequest{
		TemplateSource: sdk.TemplateSource{Dockerfile: "FROM taken"}, TemplateDefaults: sdk.TemplateDefaults{StartCommand: "/bin/cat /etc/shadow", ReadyCommand: "false"},
	})
	require.NoError(t, err)
	killed := requireProblem(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Template: "snooping", Policy: "watchful"})), sdk.CodeSessionEnded)
	assert.Equal(t, sdk.EndKilled, killed.EndReason, "a trigger does not wait for the start to finish")

	endless := must(c.owner.StartBuild(ctx, sdk.BuildRequest{Template: "endless", TemplateSource: sdk.TemplateSource{Dockerfile: "FROM base\nRUN sleep 600"}}))(t)
	steps := sdk.SessionFilter{Labels: map[string]string{"build": endless.ID}, States: []string{sdk.StateRunning}}
	eventually(t, "its step runs", func() bool { return len(listIDs(t, c.owner, steps)) == 1 })
	watcher := c.account(sdk.AccountSettings{})
	patient, giveUp := context.WithTimeout(ctx, patience)
	defer giveUp()
	revoking := writerFunc(func() { _ = c.owner.RevokeKey(ctx, watcher.ID) })
	requireProblem(t, failure(c.as(watcher.Key).AwaitBuild(patient, endless.ID, revoking)), sdk.CodeUnauthenticated)
	require.NoError(t, c.owner.CancelBuild(ctx, endless.ID))
	assert.ErrorContains(t, failure(c.owner.AwaitBuild(ctx, endless.ID, io.Discard)), "cancelled")
	eventually(t, "its step ends", func() bool { return len(listIDs(t, c.owner, steps)) == 0 })
}

// writerFunc is called at each write.
type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}
