package e2e

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

func TestClaimsAndWorkersAreManagedInTheConsole(t *testing.T) {
	o, ctx := newOffice(t, ""), t.Context()
	owner := o.desk(sdk.RoleOwner)
	o.policy("support", "{version: 1, tier: assurance, rules: [{name: read, effect: allow, host: api.collab.test, methods: [GET]}]}")
	owner.open("/assurance/claims?policy=support")
	assert.Contains(t, ask[string](owner, "inputValue", "[name=source]"), "read/other-method")
	owner.fill("name", "release")
	owner.follow("Save the claim")
	owner.follow("Run")
	owner.follow("Cancel")
	assert.Equal(t, sdk.RunInterrupted, must(sdk.Collect(o.owner.ListRuns(ctx, "support")))(t)[0].State)
	owner.open("/assurance/exceptions?policy=support&probe=egress/udp")
	owner.fill("reason", "r", "removal_condition", "c")
	owner.follow("Ask")
	assert.Equal(t, sdk.ExceptionPending, must(sdk.Collect(o.owner.ListExceptions(ctx)))(t)[0].State)

	operator := o.signIn("sre", o.d.URL+"/console/-/workers", nil)
	operator.click("New pool, or new settings for one")
	operator.fill("name", "europe", "labels", "region")
	operator.refused("Save", "must be NAME=value")
	operator.fill("labels", "region=eu")
	operator.follow("Save")
	operator.see("region=eu")
	operator.click("Add a worker")
	operator.fill("pool", "europe")
	operator.click("Make a join token")
	token := regexp.MustCompile(`bhj_\w+`).FindString(operator.text("form pre"))
	row := "#" + must(tunnel.Dialer{Secret: ids.Secret("bhw")}.Join(ctx, o.d.URL, token, "newcomer"))(t).ID + " "
	operator.do("follow", row+labelled("Drain"))
	assert.Equal(t, sdk.WorkerDraining, must(o.operator.GetWorker(ctx, "newcomer"))(t).State)
	operator.do("follow", row+labelled("Revoke"))
	operator.follow("Delete")
	assert.Len(t, must(sdk.Collect(o.operator.ListPools(ctx)))(t), 1)
}

func TestPoolsAndTheQueueFromTheCommandLine(t *testing.T) {
	d := ownDeployment(t, "", "")
	c := cli{env: []string{sdk.EnvURL + "=" + d.URL, sdk.EnvAPIKey + "=" + d.APIKey, "BULKHEAD_ADMIN_TOKEN=" + d.AdminToken}}
	c.ok(t, "pool", "set", "empty", "--label", "region=eu")
	assert.Regexp(t, `empty +assurance, ?development +- +region=eu`, c.ok(t, "pool", "ls"))
	assert.Regexp(t, `^bhj_`, c.ok(t, "worker", "token", "new", "--pool", "empty", "--uses", "3"))
	assert.Regexp(t, `empty +3 `, c.ok(t, "worker", "token", "ls"))
	assert.Contains(t, c.run(t, "run", "--pool-label", "region=eu", "--queue", "1s", "--", "true").stderr, "queue_timeout")
	c.ok(t, "pool", "rm", "empty")

	running := c.ok(t, "session", "new")
	assert.Equal(t, "dev is drained", c.ok(t, "worker", "drain", "dev", "--grace", "0s"))
	assert.Contains(t, c.ok(t, "worker", "show", "dev"), "state: draining")
	assert.Equal(t, sdk.EndDrained, must(d.Client.GetSession(t.Context(), running))(t).EndReason)
	waiting := c.ok(t, "session", "new", "--queue", "1m", "-d", "-e", "KEPT=yes")
	assert.Regexp(t, waiting+` +queued`, c.ok(t, "session", "ls"))
	c.ok(t, "worker", "uncordon", "dev")
	must(d.Client.AwaitSession(t.Context(), &sdk.Session{ID: waiting, State: sdk.StateQueued}))(t)
	assert.Equal(t, "yes", c.ok(t, "exec", waiting, "--", "printenv", "KEPT"))
}
