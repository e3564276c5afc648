package fleet

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestPoolsAreChosenByTierLabelsAndDedication(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		anyone, special := b.tenant(sdk.Quota{}), b.tenant(sdk.Quota{})
		requireRefused(t, sdk.CodeNoCapacity, "no worker")(anyone.CreateSession(b.ctx, sdk.SessionRequest{}))
		requireRefused(t, sdk.CodeForbidden, "no pool serves the red-team tier")(anyone.CreateSession(b.ctx, sdk.SessionRequest{PolicyDocument: redTeam, QueueSeconds: 60}))
		requireRefused(t, sdk.CodeInvalidRequest, "serves no other")(b.Operator.PutPool(b.ctx, "mixed", sdk.PoolSettings{Tiers: []string{"red-team", "assurance"}}))
		b.pool("red", sdk.PoolSettings{Tiers: []string{"red-team"}})
		b.pool("europe", sdk.PoolSettings{Labels: map[string]string{"region": "eu"}})
		b.pool("theirs", sdk.PoolSettings{Tenant: special.id})
		// The one that is most at fault to choose has the most room.
		for pool, room := range map[string]int64{"default": 20, "europe": 5, "red": 100, "theirs": 50} {
			b.worker(pool, room)
		}

		assert.Equal(t, "default", anyone.session(sdk.SessionRequest{}).Pool)
		assert.Equal(t, "europe", anyone.session(sdk.SessionRequest{PoolLabels: map[string]string{"region": "eu"}}).Pool)
		assert.Equal(t, "europe", anyone.session(sdk.SessionRequest{Pool: "europe"}).Pool)
		assert.Equal(t, "theirs", special.session(sdk.SessionRequest{}).Pool)
		requireRefused(t, sdk.CodeInvalidRequest, "pool_labels")(anyone.CreateSession(b.ctx, sdk.SessionRequest{PoolLabels: map[string]string{"region": ""}}))
		for _, pool := range []string{"theirs", "red", "absent"} {
			requireRefused(t, sdk.CodeInvalidRequest, `no pool named "`+pool+`" serves this tenant`)(anyone.CreateSession(b.ctx, sdk.SessionRequest{Pool: pool}))
		}
		requireRefused(t, sdk.CodeInvalidRequest, "no pool named")(special.CreateSession(b.ctx, sdk.SessionRequest{Pool: "default"}))
		assert.Len(t, must(sdk.Collect(anyone.ListPools(b.ctx)))(t), 3)

		// A red-team agent cannot leave its pool by giving up its policy.
		must(anyone.PutPolicy(b.ctx, "attack", []byte(redTeam)))(t)
		task := must(anyone.CreateTask(b.ctx, sdk.TaskRequest{Purpose: "p", Policy: "attack"}))(t)
		assert.Equal(t, "red", anyone.session(sdk.SessionRequest{TaskID: task.ID, Policy: "default"}).Pool)

		// Nor can its account, by an assurance run.
		must(anyone.ChangeAccount(b.ctx, "default", sdk.AccountSettings{Tier: "red-team"}))(t)
		requireRefused(t, sdk.CodeForbidden, "only policies of that tier")(anyone.WithToken(anyone.key).StartRun(b.ctx, sdk.RunRequest{}))

		// Nor does a change of its pool's tiers put others beside it.
		b.pool("red", sdk.PoolSettings{})
		requireRefused(t, sdk.CodeNoCapacity, "red-team sessions")(anyone.CreateSession(b.ctx, sdk.SessionRequest{Pool: "red"}))
		require.NoError(t, anyone.EndTask(b.ctx, task.ID))
		assert.Equal(t, "red", anyone.session(sdk.SessionRequest{Pool: "red"}).Pool)

		// A pool under a kill is passed over, and named if nothing else will do.
		kill := must(b.Operator.Kill(b.ctx, sdk.KillRequest{Scope: sdk.KillPool, Target: "red"}))(t)
		assert.Equal(t, "default", anyone.session(sdk.SessionRequest{}).Pool)
		requireRefused(t, sdk.CodeKilled, kill.ID)(anyone.CreateSession(b.ctx, sdk.SessionRequest{Pool: "red"}))
		requireRefused(t, sdk.CodeConflict, "revoke them first")(nil, b.Operator.DeletePool(b.ctx, "red"))
	})
}

func TestRacingCreatesFillWorkersExactly(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		workers := []*Worker{b.worker("", 7), b.worker("", 7), b.worker("", 6)}
		var clients []*sdk.Client
		for i := range 6 {
			clients = append(clients, b.Client(i, b.tenant(sdk.Quota{}).key))
		}
		var refused atomic.Int64
		require.NoError(t, Each(b.ctx, 48, 48, func(ctx context.Context, i int) error {
			_, err := clients[i%len(clients)].CreateSession(ctx, sdk.SessionRequest{})
			if sdk.HasCode(err, sdk.CodeNoCapacity) {
				refused.Add(1)
				return nil
			}
			return err
		}))
		assert.Equal(t, []int64{7, 7, 6, 28}, []int64{workers[0].Started.Load(), workers[1].Started.Load(), workers[2].Started.Load(), refused.Load()})
	})
}

func TestCordonAndDrain(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		c, leaving := b.tenant(sdk.Quota{}), b.worker("", 100)
		ordinary, frozen := c.session(sdk.SessionRequest{}), c.session(sdk.SessionRequest{})
		require.True(t, must(c.KillSession(b.ctx, frozen.ID, sdk.KillOrder{}))(t).Confirmed)
		change := func(change sdk.WorkerChange) { must(b.Operator.ChangeWorker(b.ctx, leaving.ID, change))(t) }
		change(sdk.WorkerChange{State: sdk.WorkerCordoned})
		requireRefused(t, sdk.CodeNoCapacity, "taking sessions")(c.CreateSession(b.ctx, sdk.SessionRequest{}))
		staying := b.worker("", 1)
		assert.NotNil(t, staying.Spec(c.session(sdk.SessionRequest{}).ID))

		change(sdk.WorkerChange{State: sdk.WorkerDraining, GraceSeconds: new(int64(2))})
		assert.Equal(t, sdk.StateRunning, c.current(ordinary).State)
		assert.Equal(t, sdk.EndDrained, c.await(ordinary, sdk.StateEnded).EndReason)
		assert.Equal(t, sdk.StateQuarantined, c.current(frozen).State)

		waiting := c.session(sdk.SessionRequest{QueueSeconds: 60})
		change(sdk.WorkerChange{State: sdk.WorkerActive})
		assert.NotNil(t, leaving.Spec(c.await(waiting, sdk.StateRunning).ID))
	})
}
