package fleet

import (
	"context"
	"database/sql"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

var patient = sdk.SessionRequest{QueueSeconds: 600}

func TestQueuedSessionsWaitTheirTurn(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		c, w := b.tenant(atMost(1)), b.worker("", 10)
		first := c.session(patient)
		require.Equal(t, sdk.StateRunning, first.State)
		second := c.session(sdk.SessionRequest{QueueSeconds: 600, TimeoutSeconds: 100, Env: map[string]string{"KEPT": "yes"}})
		assert.Equal(t, sdk.StateQueued, second.State)
		assert.Contains(t, second.WaitingFor, "max_sessions")
		requireRefused(t, sdk.CodeSessionStarting, "still queued")(c.WithToken(second.Token).Exec(b.ctx, second.ID, sdk.ExecRequest{Command: "true"}))
		requireRefused(t, sdk.CodeQuotaExceeded, "max_sessions")(c.CreateSession(b.ctx, sdk.SessionRequest{}))
		requireRefused(t, sdk.CodeQuotaExceeded, "will not help")(b.tenant(atMost(0)).CreateSession(b.ctx, patient))

		withdrawn, hasty, third := c.session(patient), c.session(sdk.SessionRequest{QueueSeconds: 1}), c.session(patient)
		request := must(http.NewRequestWithContext(b.ctx, http.MethodPost, b.URL(0)+"/v1/sessions", strings.NewReader(`{"queue_seconds":1}`)))(t)
		request.Header.Set("Authorization", "Bearer "+c.key)
		reply, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		assert.Equal(t, []any{http.StatusAccepted, nil}, []any{reply.StatusCode, reply.Body.Close()})
		c.end(withdrawn)
		requireRefused(t, sdk.CodeSessionEnded, "queue_timeout: when it was queued, max_sessions")(c.AwaitSession(b.ctx, hasty))

		c.end(first)
		started := must(c.AwaitSession(b.ctx, second))(t)
		assert.Equal(t, map[string]string{"KEPT": "yes", "BULKHEAD_TASK_ID": second.TaskID}, w.Spec(second.ID).Env)
		assert.Equal(t, []any{second.Token, 100.0}, []any{started.Token, started.ExpiresAt.Sub(*started.StartedAt).Seconds()})
		assert.Equal(t, sdk.StateQueued, c.current(third).State)
		c.end(second)
		c.await(third, sdk.StateRunning)
		assert.EqualValues(t, 3, w.Started.Load())
		sealed := must(sdk.Collect(c.SearchRecords(b.ctx, sdk.RecordFilter{SessionID: withdrawn.ID})))(t)
		assert.Equal(t, sdk.RecordSessionSeal, sealed[len(sealed)-1].Type)
	})
}

func TestWhatIsTakenAwayWhileASessionWaitsStaysAway(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		c := b.tenant(sdk.Quota{})
		const plain = "version: 1\ntier: development\n"
		for _, name := range []string{"narrowed", "deleted", "gated", "held"} {
			must(c.PutPolicy(b.ctx, name, []byte(plain+"sandbox: {root: true}")))(t)
		}
		must(c.PutPolicy(b.ctx, "gated", []byte("{version: 1, tier: assurance, assurance: {required: true}}")))(t)
		under := func(name string) *sdk.Session { return c.session(sdk.SessionRequest{QueueSeconds: 600, Policy: name}) }
		refusals := map[string]*sdk.Session{"does not permit sandbox.root": under("narrowed"), "has been deleted": under("deleted"), "needs a passing, current report": under("gated")}
		must(c.PutPolicy(b.ctx, "narrowed", []byte(plain)))(t)
		refusals["gates on starting it have changed"] = under("held")
		must(c.PutPolicy(b.ctx, "held", []byte(plain+"sandbox: {root: true}\nsteps: [{step: start}]")))(t)
		refusals["may no longer start"] = must(c.WithToken(c.key).CreateSession(b.ctx, patient))(t)
		must(c.ChangeAccount(b.ctx, "default", sdk.AccountSettings{Scopes: []string{sdk.ActionSessionsRead}}))(t)
		must(c.DeletePolicy(b.ctx, "deleted"))(t)

		killed := c.session(sdk.SessionRequest{QueueSeconds: 600, Customer: "suspect"})
		receipt := must(c.Kill(b.ctx, sdk.KillRequest{Scope: sdk.KillCustomer, Target: "suspect"}))(t)
		assert.Equal(t, []any{true, 1, sdk.EndKilled}, []any{receipt.Confirmed, len(receipt.Sessions), c.current(killed).EndReason})
		requireRefused(t, sdk.CodeKilled, receipt.ID)(c.CreateSession(b.ctx, sdk.SessionRequest{QueueSeconds: 600, Customer: "suspect"}))

		w := b.worker("", 10)
		for why, session := range refusals {
			requireRefused(t, sdk.CodeSessionEnded, why)(c.AwaitSession(b.ctx, session))
		}
		assert.Zero(t, w.Started.Load())
	})
}

func TestOneBlockedCustomerHoldsUpNoOther(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		c := b.tenant(sdk.Quota{})
		require.NoError(t, c.SetQuota(b.ctx, sdk.QuotaRequest{Scope: sdk.ScopeCustomer, Subject: sdk.EveryCustomer, Quota: atMost(1)}))
		for _, customer := range []string{"busy", "busy", "busy", "quiet"} {
			c.session(sdk.SessionRequest{QueueSeconds: 600, Customer: customer})
		}
		b.worker("", 10)
		eventually(t, "each has one", func() bool { return c.count(sdk.StateRunning) == 2 })
		assert.Equal(t, 2, c.count(sdk.StateQueued))
	})
}

func TestTenantsShareWhatComesFree(t *testing.T) {
	t.Parallel()
	b := start(t, 1, "")
	flood, modest := b.tenant(sdk.Quota{}), b.tenant(sdk.Quota{})
	b.worker("", 6)
	var held []*sdk.Session
	for range 30 {
		held = append(held, flood.session(patient))
	}
	for range 5 {
		modest.session(patient)
	}
	for _, session := range held[:6] {
		flood.end(session)
		eventually(t, "its place is taken", func() bool { return flood.count(sdk.StateRunning)+modest.count(sdk.StateRunning) == 6 })
	}
	assert.Equal(t, []int{3, 3}, []int{flood.count(sdk.StateRunning), modest.count(sdk.StateRunning)})
}

func TestAnotherServerFinishesAStart(t *testing.T) {
	t.Parallel()
	database := storetest.Postgres(t)
	b := start(t, 2, "database: "+database)
	c, w := b.tenant(atMost(1)), b.worker("", 10)
	first, second := c.session(patient), c.session(sdk.SessionRequest{QueueSeconds: 600, Env: map[string]string{"KEY": "sensitive"}})
	db := must(sql.Open("pgx", database+"&bulkhead.tenant=*"))(t)
	defer db.Close()
	entries := func(condition string) (count int) {
		require.NoError(t, db.QueryRowContext(b.ctx, "SELECT COUNT(*) FROM queue_entries WHERE "+condition).Scan(&count))
		return count
	}
	assert.Equal(t, 1, entries("position('sensitive' IN sealed_env) = 0"))

	// It is admitted, and the servers die before its worker has heard.
	w.Deaf.Store(true)
	c.end(first)
	c.await(second, sdk.StateStarting)
	for _, server := range b.Servers {
		server.Stop(syscall.SIGKILL)
		require.NoError(t, server.Start())
	}
	w.Deaf.Store(false)
	c.await(second, sdk.StateRunning)
	assert.Equal(t, []any{"sensitive", 0}, []any{w.Spec(second.ID).Env["KEY"], entries("TRUE")})
}

// `make bench` drains 2,000.
func TestABatchDrainsThroughAQuota(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		c, workers := b.tenant(atMost(20)), []*Worker{b.worker("", 15), b.worker("", 15)}
		queued, most, err := Drain(b.ctx, c.Client, 200, func(context.Context, string) error { return nil })
		require.NoError(t, err)
		assert.Equal(t, []int64{180, 200}, []int64{queued, workers[0].Started.Load() + workers[1].Started.Load()})
		assert.LessOrEqual(t, most, 20)
		assert.Equal(t, 200, c.count(sdk.StateEnded))
		assert.Zero(t, must(sdk.Collect(c.ListQuotas(b.ctx)))(t)[0].Used.Sessions)
	})
}
