package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (b box) warmID() string {
	b.t.Helper()
	var envelope sdk.Envelope
	require.NoError(b.t, json.Unmarshal(b.records(sdk.RecordSessionStart)[0].Detail, &envelope))
	return envelope.WarmSandbox
}

// warmIDs lists the warm sandboxes that exist, claimed or not.
func (d *deployment) warmIDs() (ids []string) {
	dirs, _ := filepath.Glob(filepath.Join(d.Layout().Data, "sandboxes", anyWarm+"*"))
	for _, dir := range dirs {
		ids = append(ids, filepath.Base(dir))
	}
	return ids
}

// warmBox creates sessions until one has claimed a warm sandbox.
func warmBox(t *testing.T, client *sdk.Client, request sdk.SessionRequest) (b box) {
	t.Helper()
	eventually(t, "a session is warm", func() bool {
		if b = newBoxOn(t, client, request); b.warmID() != "" {
			return true
		}
		require.NoError(t, client.DeleteSession(t.Context(), b.ID))
		return false
	})
	return b
}

func TestAWarmSandboxIsClaimedOnceAndGovernedAsAnyOther(t *testing.T) {
	d, ctx := warmDeployment(t, 4, internet.Config, ""), t.Context()
	c, other := staff(t, d.Dev), staff(t, d.Dev)
	internet.serve()
	c.policy("p", development("rules: [{effect: allow, host: other.test}]"))

	first := warmBox(t, c.backend, sdk.SessionRequest{Policy: "p", Env: map[string]string{"WHO": "first"}})
	assert.Equal(t, "first 200", first.sh(`touch /tmp/used; echo $WHO $(curl -so /dev/null -w '%{http_code}' https://other.test/)`))
	eventually(t, "its trace is the session's", func() bool { return len(first.records("process.exec")) >= 2 })
	assert.NotEmpty(t, must(c.backend.GetMetrics(ctx, first.ID))(t).Samples)

	second := warmBox(t, c.backend, sdk.SessionRequest{})
	assert.Empty(t, second.records("process.exec"), "it has run nothing")
	assert.NotZero(t, second.try("curl -fs https://other.test/").ExitCode, "it has its own policy")
	assert.Empty(t, second.sh("ls /tmp; echo $WHO"))
	assert.Len(t, internet.saw(), 1)

	assert.Empty(t, newBoxOn(t, other.backend, sdk.SessionRequest{}).warmID(), "another tenant's are not for it")
	assert.Empty(t, newBoxOn(t, c.backend, sdk.SessionRequest{MemoryMiB: 256}).warmID(), "nor are those of another shape")
	assert.Empty(t, newBoxOn(t, c.backend, sdk.SessionRequest{Sandbox: sdk.SandboxSettings{Writable: []string{"/tmp"}}}).warmID())

	// More at once than the pool holds.
	created := make([]*sdk.Session, 8)
	var creates sync.WaitGroup
	for i := range created {
		creates.Go(func() { created[i], _ = c.backend.CreateSession(ctx, sdk.SessionRequest{}) })
	}
	creates.Wait()
	claimed := []string{first.warmID(), second.warmID()}
	for _, session := range created {
		require.NotNil(t, session)
		b := box{t: t, client: c.backend, Session: session}
		assert.Empty(t, b.sh("ls /tmp; touch /tmp/used"))
		if id := b.warmID(); id != "" {
			assert.NotContains(t, claimed, id)
			claimed = append(claimed, id)
		}
		require.NoError(t, c.backend.DeleteSession(ctx, b.ID))
	}
	assert.Less(t, len(claimed), 2+len(created), "the rest were cold")

	id := first.warmID()
	first.pauseAndResume()
	assert.Equal(t, "used", first.sh("ls /tmp"))
	requireNoTraces(t, d.Dev, id)
	must(c.owner.KillSession(ctx, second.ID, sdk.KillOrder{}))(t)
	assert.True(t, isFrozen(t, d.Dev, second.warmID()))
}

func TestWarmSandboxesGoWithACrashAHaltOrTheirTenant(t *testing.T) {
	d, ctx := warmDeployment(t, 2, "", "lease: 6s"), t.Context()
	b := warmBox(t, d.Client, sdk.SessionRequest{})
	b.sh("touch /tmp/kept")
	unclaimed := func() []string {
		return slices.DeleteFunc(d.warmIDs(), func(id string) bool { return id == b.warmID() })
	}
	eventually(t, "the pool is refilled", func() bool { return len(unclaimed()) > 0 })
	before := unclaimed()
	d.crashAndRestart(t)
	assert.Equal(t, "kept", b.sh("ls /tmp"))
	for _, id := range before {
		requireNoTraces(t, d.Dev, id)
	}

	c := staff(t, d.Dev)
	warmBox(t, c.backend, sdk.SessionRequest{})
	theirs := func() []string {
		found, _ := filepath.Glob(filepath.Join(d.Layout().Run, "runsc", d.Layout().Namespace(c.ID), anyWarm+"*.state"))
		return found
	}
	eventually(t, "one waits beside the one in use", func() bool { return len(theirs()) > 1 })
	require.NoError(t, c.operator.DeleteTenant(ctx, c.ID))
	eventually(t, "none is kept for a deleted tenant", func() bool { return len(theirs()) == 0 })

	eventually(t, "the pool is refilled", func() bool { return len(unclaimed()) > 0 })
	halted := cli{}.ok(t, "worker", "halt", "--data-dir", d.DataDir(), "-r", "smoke")
	assert.Contains(t, halted, b.ID)
	assert.NotContains(t, halted, anyWarm)
	assert.True(t, isFrozen(t, d.Dev, b.warmID()))
	eventually(t, "the pool is empty", func() bool { return len(unclaimed()) == 0 })
}

func TestADeadWarmSandboxIsNotHandedOut(t *testing.T) {
	d := warmDeployment(t, 1, "", "")
	first := warmBox(t, d.Client, sdk.SessionRequest{})
	require.NoError(t, d.Client.DeleteSession(t.Context(), first.ID))
	var doomed string
	eventually(t, "the next one runs", func() bool {
		ids := d.warmIDs()
		if len(ids) == 1 {
			doomed = ids[0]
		}
		_, err := os.Stat(filepath.Join(d.Layout().Run, doomed+".trace")) // it goes when gVisor has connected
		return len(ids) == 1 && err != nil && sandboxCgroup(t, d.Dev, doomed).Populated()
	})
	sandboxCgroup(t, d.Dev, doomed).Kill()
	next := newBoxOn(t, d.Client, sdk.SessionRequest{})
	assert.Equal(t, "alive", next.sh("echo alive"))
	assert.NotEqual(t, doomed, next.warmID())
	requireNoTraces(t, d.Dev, doomed)
}

func TestAStartCommandIsRestoredFromASnapshot(t *testing.T) {
	c, ctx := staff(t, shared), t.Context()
	template := func(name, start string) {
		_, log, err := c.build(name, sdk.BuildRequest{TemplateSource: sdk.TemplateSource{Dockerfile: "FROM base"}, TemplateDefaults: sdk.TemplateDefaults{
			StartCommand: start + `echo $WHO $(cat /proc/sys/kernel/random/uuid) >/tmp/started; exec sleep 1000`, ReadyCommand: "test -s /tmp/started",
		}})
		require.NoError(t, err, log)
		for range 2 {
			assert.Empty(t, newBoxOn(t, c.backend, sdk.SessionRequest{Template: name}).Restored)
		}
		primer := sdk.SessionFilter{Labels: map[string]string{"primer": name}, States: []string{sdk.StateEnded}}
		eventually(t, "its primer has run", func() bool { return len(listIDs(t, c.owner, primer)) == 1 })
	}
	template("served", "")
	one, two := newBoxOn(t, c.backend, sdk.SessionRequest{Template: "served"}), newBoxOn(t, c.backend, sdk.SessionRequest{Template: "served"})
	assert.Equal(t, sdk.RestoredMemory, one.Restored)
	assert.Equal(t, one.sh("touch /tmp/own; cat /tmp/started"), two.sh("cat /tmp/started"), "it ran once")
	assert.Equal(t, "started "+two.TaskID, two.sh("pgrep sleep >/dev/null && echo $(ls /tmp) $BULKHEAD_TASK_ID"))
	assert.Empty(t, must(sdk.Collect(c.owner.ListSnapshots(ctx, "")))(t))
	two.pauseAndResume()

	own := newBoxOn(t, c.backend, sdk.SessionRequest{Template: "served", Env: map[string]string{"WHO": "me"}})
	assert.Regexp(t, "^me ", own.sh("cat /tmp/started"), "its variables reach its start command")
	assert.Empty(t, newBoxOn(t, c.backend, sdk.SessionRequest{Template: "served", Customer: "another"}).Restored)
	c.policy("gated", development(`steps: [{step: command, match: "exec sleep"}]`))
	heldBy(t, failure(c.backend.CreateSession(ctx, sdk.SessionRequest{Template: "served", Policy: "gated"})))

	c.policy("watchful", development("kill: [{after: medium, mode: destroy}]"))
	assert.Empty(t, newBoxOn(t, c.backend, sdk.SessionRequest{Template: "served", Policy: "watchful"}).Restored)
	c.policy("assured", "version: 1\ntier: assurance\n")
	assuring := c.account(sdk.AccountSettings{Tier: "assurance", Policies: []string{"assured"}})
	assert.Empty(t, newBoxOn(t, c.as(assuring.Key), sdk.SessionRequest{Template: "served", Policy: "assured"}).Restored)

	template("caller", "curl -s https://other.test/; ")
	assert.Empty(t, newBoxOn(t, c.backend, sdk.SessionRequest{Template: "caller"}).Restored, "under a session's policy, it may get another answer")
}
