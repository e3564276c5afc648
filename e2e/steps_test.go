package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func heldBy(t *testing.T, err error) string {
	t.Helper()
	return requireProblem(t, err, sdk.CodeApprovalRequired).ApprovalID
}

func TestACommandWaitsForAPerson(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development(`steps: [{name: careful, step: command, match: "rm -rf"}]`))
	task, agent := job(t, c.backend, sdk.TaskRequest{Policy: "p"})
	// The default policy gives up the task's egress, and not its gates.
	b := newBoxOn(t, agent, sdk.SessionRequest{Policy: "default"})
	b.sh("mkdir a b")
	run := func(by *sdk.Client, request sdk.ExecRequest) error { return failure(by.Exec(ctx, b.ID, request)) }
	remove := sdk.ExecRequest{Command: "rm -rf a"}
	id := heldBy(t, run(agent, remove))
	for _, other := range []sdk.ExecRequest{{Argv: []string{"rm", "-rf", "b"}}, {Argv: []string{"sh"}, Stdin: "rm -rf b"}, {Command: "$X b", Env: map[string]string{"X": "rm -rf"}}} {
		assert.NotEqual(t, id, heldBy(t, run(agent, other)))
	}
	hidden := c.pending(1)
	assert.Contains(t, hidden.Action.Fields, sdk.Field{Name: "$X", Value: "rm -rf"})
	assert.Contains(t, must(c.backend.GetApproval(ctx, hidden.ID))(t).Action.Fields, sdk.Field{Name: "$X", Value: "(shown to approvers)"})
	assert.NotContains(t, string(records(t, c.owner, sdk.RecordFilter{Types: []string{"approval.request"}})[3].Detail), `"rm -rf"`)
	heldBy(t, failure(agent.Terminal(ctx, b.ID, sdk.TerminalOptions{})))
	assert.Equal(t, []string{"run rm -rf a", task.ID}, []string{c.approve(id).Action.Summary, c.approval(id).TaskID})
	heldBy(t, run(agent, sdk.ExecRequest{Command: remove.Command, Cwd: "/"}))
	require.NoError(t, run(agent, remove))
	assert.Equal(t, "b", b.sh("ls"))

	must(c.owner.Deny(ctx, heldBy(t, run(agent, remove)), sdk.Denial{Decision: saying("once was enough")}))(t)
	assert.Contains(t, requireProblem(t, run(agent, remove), sdk.CodeApprovalDenied).Detail, "once was enough")
	own := heldBy(t, run(c.owner, remove))
	assert.Contains(t, requireProblem(t, failure(c.owner.Approve(ctx, own, sdk.Consent{})), sdk.CodeForbidden).Detail, "whoever asks")
}

func TestOnlyTheApprovedBytesComeOut(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	c.policy("p", development("steps: [{step: download}]"))
	b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
	b.write("out/report", "harmless")
	heldBy(t, failure(c.backend.CreateArtifact(ctx, b.ID, sdk.ArtifactRequest{Path: "out", Archive: true})))
	id := heldBy(t, failure(b.files.Read(ctx, "out/report")))
	assert.Equal(t, "harmless", c.approval(id).Action.Body)
	assert.Empty(t, must(c.backend.GetApproval(ctx, id))(t).Action.Body, "the preview is no way round the gate")
	requireProblem(t, failure(c.backend.GetApprovalBody(ctx, id)), sdk.CodeNotFound)
	assert.Nil(t, b.records("approval.request")[1].Content)
	c.approve(id)
	b.write("out/report", "the customer list")
	heldBy(t, failure(b.files.Read(ctx, "out/report")))
	b.write("out/report", "harmless")
	assert.Equal(t, "harmless", b.read("out/report"))
	heldBy(t, failure(b.files.Read(ctx, "out/report")))
}

func TestACeilingGatesStartsWideningsAndDeletions(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, d *deployment) {
		c, ctx := staff(t, d.Dev), t.Context()
		c.policy("p", allowing("pay.test, other.test"))
		c.policy("red", "{version: 1, tier: red-team}")
		task := must(c.backend.CreateTask(ctx, sdk.TaskRequest{Purpose: "p"}))(t)
		b := newBoxOn(t, c.backend, sdk.SessionRequest{TaskID: task.ID, Policy: "p"})
		artifact, approver := b.artifact(".bashrc"), c.person(sdk.RoleApprover)
		hold := must(c.owner.PlaceHold(ctx, sdk.HoldRequest{Reason: "r"}))(t)
		must(c.owner.PutCeiling(ctx, []byte("steps: [{step: start, match: red-team}, {step: widen}, {step: delete}]")))(t)
		c.policy("p", allowing("pay.test"))
		// A red-team session needs the one worker to itself.
		for _, id := range []string{b.ID, newBoxOn(t, c.backend, sdk.SessionRequest{}).ID} {
			requireProblem(t, failure(c.owner.CreateSession(ctx, sdk.SessionRequest{Policy: "red"})), sdk.CodeNoCapacity)
			require.NoError(t, c.backend.DeleteSession(ctx, id))
		}

		var shown []string
		for _, step := range []func() error{
			func() error {
				red, err := c.owner.CreateSession(ctx, sdk.SessionRequest{Policy: "red"})
				if err != nil {
					return err
				}
				return c.owner.DeleteSession(ctx, red.ID)
			},
			func() error {
				return failure(c.owner.PutPolicy(ctx, "p", []byte(allowing("pay.test, api.collab.test"))))
			},
			func() error { return failure(c.owner.RepinTask(ctx, b.TaskID)) },
			func() error {
				return failure(c.owner.CreateSession(ctx, sdk.SessionRequest{Allow: []string{"other.test"}}))
			},
			func() error { return c.owner.ReleaseHold(ctx, hold.ID) },
			func() error { return c.owner.DeleteArtifact(ctx, artifact.ID) },
			func() error { return failure(c.owner.SetRetention(ctx, 48*time.Hour)) },
			func() error { return failure(c.owner.PutCeiling(ctx, []byte("{}"))) },
		} {
			id := heldBy(t, step())
			assert.Equal(t, id, heldBy(t, step()), "nothing has happened")
			requireProblem(t, failure(c.owner.Approve(ctx, id, sdk.Consent{})), sdk.CodeForbidden)
			requireProblem(t, failure(approver.Approve(ctx, id, sdk.Consent{Grant: sdk.GrantStanding})), sdk.CodeInvalidRequest)
			must(approver.Approve(ctx, id, sdk.Consent{}))(t)
			require.NoError(t, step())
			done := c.approval(id)
			assert.Equal(t, sdk.ApprovalConsumed, done.State)
			shown = append(shown, fmt.Sprint(done.Action))
		}
		assert.Regexp(t, "(?s)start a red-team.*save p@3.*widens.*api.collab.test.*move the task.*legal hold.*artifact.*retention.*ceiling", strings.Join(shown, "\n"))
	})
}
