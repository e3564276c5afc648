package transient_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/internal/transient"
)

// end is one server's view.
type end struct {
	*transient.Bus
	transient.Limiter
}

func overRedis(t *testing.T) (_ *testbed.Redis, ends [2]end) {
	server, err := testbed.StartRedis(t.TempDir(), "127.0.0.1")
	t.Cleanup(func() { server.Stop(syscall.SIGKILL) })
	require.NoError(t, err)
	for i := range ends {
		shared, err := transient.NewRedis(server.URL, nil, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		go shared.Run(t.Context())
		ends[i] = end{&shared.Bus, shared}
	}
	return server, ends
}

func each(t *testing.T, test func(t *testing.T, here, there end)) {
	t.Run("in one process", func(t *testing.T) {
		only := end{&transient.Bus{}, &transient.Counter{}}
		test(t, only, only)
	})
	t.Run("over Redis", func(t *testing.T) {
		_, ends := overRedis(t)
		test(t, ends[0], ends[1])
	})
}

func woken(next <-chan struct{}) bool {
	select {
	case <-next:
		return true
	default:
		return false
	}
}

// requireWakes tries again and again, since a wake-up is lost until the other has subscribed.
func requireWakes(t *testing.T, here, there end) {
	next := there.Next("kind", "a subject")
	require.Eventually(t, func() bool { here.Wake("kind", "a subject"); return woken(next) }, 30*time.Second, 20*time.Millisecond)
}

func TestAWakeUpReachesItsTopicAlone(t *testing.T) {
	each(t, func(t *testing.T, here, there end) {
		var heard atomic.Value
		there.On("kind", func(subject string) { heard.Store(subject) })
		others := []<-chan struct{}{there.Next("kind", "a"), there.Next("kind a", "subject"), there.Next("other", "a subject")}
		requireWakes(t, here, there)
		assert.Eventually(t, func() bool { return heard.Load() == "a subject" }, 10*time.Second, time.Millisecond)
		assert.False(t, slices.ContainsFunc(others, woken))
	})
}

func TestAllowancesAreSpentTogetherOrNotAtAll(t *testing.T) {
	each(t, func(t *testing.T, here, there end) {
		wide, narrow := transient.Allowance{Key: "wide", Limit: 10, Window: time.Hour}, transient.Allowance{Key: "narrow", Limit: 7, Window: time.Hour}
		spend := func(allowances ...transient.Allowance) int64 {
			var spent atomic.Int64
			var calls sync.WaitGroup
			for _, limiter := range []end{here, there} {
				calls.Go(func() {
					for range 15 {
						if limiter.Spend(context.Background(), allowances) == nil {
							spent.Add(1)
						}
					}
				})
			}
			calls.Wait()
			return spent.Load()
		}
		assert.EqualValues(t, 7, spend(wide, narrow))
		over := here.Spend(t.Context(), []transient.Allowance{wide, narrow})
		assert.Equal(t, []any{1, int64(7), time.Hour}, []any{over.Index, over.Used, over.Left.Round(10 * time.Minute)})
		assert.EqualValues(t, 3, spend(wide))
		assert.Zero(t, spend(transient.Allowance{Key: "none", Window: time.Hour}))

		brief := []transient.Allowance{{Key: "brief", Limit: 1, Window: 100 * time.Millisecond}}
		assert.Nil(t, here.Spend(t.Context(), brief))
		time.Sleep(150 * time.Millisecond)
		assert.Nil(t, there.Spend(t.Context(), brief))
	})
}

func TestLosingRedisLosesOnlyTheSharing(t *testing.T) {
	server, ends := overRedis(t)
	requireWakes(t, ends[0], ends[1])
	server.Stop(syscall.SIGKILL)
	once := []transient.Allowance{{Key: "k", Limit: 1, Window: time.Hour}}
	assert.Nil(t, ends[0].Spend(t.Context(), once))
	assert.NotNil(t, ends[0].Spend(t.Context(), once))
	requireWakes(t, ends[0], ends[0])
	require.NoError(t, server.Start())
	requireWakes(t, ends[0], ends[1])
}
