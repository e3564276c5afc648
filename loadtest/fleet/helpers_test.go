package fleet

import (
	"context"
	"crypto/rand"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

type bed struct {
	*Fleet
	t   *testing.T
	ctx context.Context
}

func start(t *testing.T, servers int, config string) bed {
	t.Helper()
	f, err := Start(t.TempDir(), servers, config)
	t.Cleanup(func() {
		f.Close()
		for _, server := range f.Servers {
			if t.Failed() {
				t.Log(server.Log())
			}
		}
	})
	require.NoError(t, err)
	return bed{f, t, t.Context()}
}

func clustered(t *testing.T, config string) bed {
	return start(t, 2, "database: "+storetest.Postgres(t)+"\n"+config)
}

// onBoth runs a test on the embedded defaults, and on two servers that share Postgres.
func onBoth(t *testing.T, config string, test func(*testing.T, bed)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { t.Parallel(); test(t, start(t, 1, config)) })
	t.Run("clustered", func(t *testing.T) { t.Parallel(); test(t, clustered(t, config)) })
}

func must[Value any](value Value, err error) func(*testing.T) Value {
	return func(t *testing.T) Value {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func requireRefused(t *testing.T, code, words string) func(any, error) {
	return func(_ any, err error) {
		t.Helper()
		require.True(t, sdk.HasCode(err, code), "%v", err)
		require.ErrorContains(t, err, words)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func (b bed) worker(pool string, sessions int64) *Worker {
	b.t.Helper()
	return must(b.Add(b.ctx, pool, Offer(sessions)))(b.t)
}

func (b bed) pool(name string, settings sdk.PoolSettings) {
	b.t.Helper()
	must(b.Operator.PutPool(b.ctx, name, settings))(b.t)
}

// tenant acts as its owner, through the last server.
type tenant struct {
	*sdk.Client
	bed
	id, key string
}

func (b bed) tenant(quota sdk.Quota) tenant {
	b.t.Helper()
	made := must(b.Operator.CreateTenant(b.ctx, sdk.TenantRequest{Name: rand.Text(), Quota: quota}))(b.t)
	owner := b.Client(len(b.Servers)-1, b.Issuer.Token(made.ID))
	must(owner.AcceptInvitation(b.ctx, made.OwnerInvitation))(b.t)
	eventually(b.t, "the owner is known", func() bool { _, err := sdk.Collect(owner.ListQuotas(b.ctx)); return err == nil })
	return tenant{owner, b, made.ID, made.APIKey}
}

func (c tenant) session(request sdk.SessionRequest) *sdk.Session {
	c.t.Helper()
	return must(c.CreateSession(c.ctx, request))(c.t)
}

func (c tenant) current(session *sdk.Session) *sdk.Session {
	c.t.Helper()
	return must(c.GetSession(c.ctx, session.ID))(c.t)
}

func (c tenant) await(session *sdk.Session, state string) *sdk.Session {
	c.t.Helper()
	eventually(c.t, session.ID+" is "+state, func() bool { session = c.current(session); return session.State == state })
	return session
}

func (c tenant) count(state string) int {
	c.t.Helper()
	return len(must(sdk.Collect(c.ListSessions(c.ctx, sdk.SessionFilter{States: []string{state}})))(c.t))
}

func (c tenant) end(session *sdk.Session) {
	c.t.Helper()
	require.NoError(c.t, c.DeleteSession(c.ctx, session.ID))
}

func atMost(sessions int64) sdk.Quota { return sdk.Quota{MaxSessions: &sessions} }

const redTeam = "version: 1\ntier: red-team\n"
