package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestTasksHoldsAndWebhooksInTheConsole(t *testing.T) {
	o, ctx := newOffice(t, ""), t.Context()
	owner := o.desk(sdk.RoleOwner)
	internet.serve()
	o.policy("both", development("rules: [{effect: allow, hosts: [other.test, pay.test]}]"))
	task, agent := job(t, o.backend, sdk.TaskRequest{Policy: "both"})
	b := newBoxOn(t, o.backend, sdk.SessionRequest{TaskID: task.ID, TimeoutSeconds: 300})

	owner.open("/sessions/" + b.ID + "/controls")
	owner.click("Give it longer")
	owner.fill("minutes", "20")
	owner.follow("Extend")
	assert.Greater(t, time.Until(b.current().ExpiresAt), 15*time.Minute)
	owner.click("Limit its egress")
	owner.fill("source", "rules: [{effect: dney}]")
	owner.refused("Narrow", "dney")
	owner.fill("source", "rules: [{effect: deny, host: pay.test}]")
	owner.follow("Narrow")
	assert.Equal(t, []string{"ok", "denied_by_rule"}, []string{b.curl("https://other.test"), b.curl("https://pay.test")})

	operator := o.signIn("sre", o.d.URL+"/console/-/tenants/acme", nil)
	operator.click("Set its ceiling")
	operator.fill("source", "rules: [{effect: deny, host: other.test}]")
	operator.follow("Set the ceiling")
	assert.Equal(t, "denied_by_rule", b.curl("https://other.test"))

	owner.follow("Draft a policy from its requests")
	owner.see("Drafted from 3 requests")
	assert.Contains(t, ask[string](owner, "inputValue", "textarea[name=source]"), "other.test")

	b.write("report", "kept")
	artifact := b.artifact("report")
	owner.open("/sessions/" + b.ID + "/artifacts")
	owner.follow("Erase")
	owner.see("No artifacts")
	requireProblem(t, failure(o.owner.GetArtifact(ctx, artifact.ID)), sdk.CodeNotFound)

	owner.open("/evidence")
	owner.follow("Signing keys")
	owner.follow("Rotate")
	keys := must(sdk.Collect(o.owner.ListSigningKeys(ctx)))(t)
	require.Len(t, keys, 2)
	for _, key := range keys {
		owner.see(key.Verifier)
	}

	owner.open("/retention")
	owner.click("Change it")
	owner.fill("days", "400")
	owner.follow("Save")
	owner.see("after 400 days")
	owner.click("New hold")
	owner.fill("reason", "a dispute", "on", task.ID)
	owner.follow("Place")
	assert.Equal(t, task.ID, must(sdk.Collect(o.owner.ListHolds(ctx)))(t)[0].TaskID)
	owner.follow("Release")
	owner.see("No holds")

	owner.open("/webhooks")
	owner.click("New webhook")
	owner.fill("url", "ftp://other.test")
	owner.refused("Create", "url")
	owner.fill("url", "https://other.test/hook", "types", "finding")
	owner.click("Create")
	owner.see("whsec_")
	assert.Equal(t, []string{"finding"}, must(sdk.Collect(o.owner.ListWebhooks(ctx)))(t)[0].Types)
	owner.follow("Delete")
	owner.see("No webhooks")

	owner.open("/tasks?state=active")
	owner.see(t.Name())
	owner.open("/tasks/" + task.ID)
	owner.follow("Revoke") // the session's own, which is newer
	require.NoError(t, failure(agent.GetTask(ctx, task.ID)))
	owner.follow("Revoke")
	require.Error(t, failure(agent.GetTask(ctx, task.ID)))
	owner.follow("End task")
	b.awaitEnd(sdk.EndTaskEnded)
}
