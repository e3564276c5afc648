package scheduler

import (
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

func TestOfTwoForksThatRaceForTheLastRoomOneGetsItAndOneIsRefused(t *testing.T) {
	db := storetest.Open(t, storetest.Postgres(t))
	require.NoError(t, db.Update(t.Context(), store.Platform, func(tx *store.Tx) error {
		err := store.Insert(tx, &pool{Name: DefaultPool, Tiers: OrdinaryTiers, Labels: map[string]string{}})
		for _, id := range []string{"a", "b"} {
			err = errors.Join(err, store.Insert(tx, &worker{
				ID: id, Name: id, TokenHash: id, Pool: DefaultPool, State: sdk.WorkerActive, MaxSessions: 1,
				ControlVia: "here", DataVia: "here", LeaseExpiresAt: store.Now().Add(time.Hour),
			}))
		}
		return err
	}))

	wanted := Wanted{Need: Need{Tier: policy.TierDevelopment}, Accept: func(Ground) error { return nil }}
	var holding sync.WaitGroup
	holding.Add(2)
	outcomes := make(chan error, 2)
	for range 2 {
		tenant := store.Tenant(storetest.AddTenant(t, db))
		go func() {
			outcomes <- db.Update(t.Context(), tenant, func(tx *store.Tx) error {
				_, first := Place(tx, wanted)
				holding.Done()
				holding.Wait()
				_, second := Place(tx, wanted)
				return errors.Join(first, second)
			})
		}()
	}
	first, second := <-outcomes, <-outcomes
	require.NotEqual(t, first == nil, second == nil, "%v, %v", first, second)
	var refusal *sdk.Problem
	require.ErrorAs(t, errors.Join(first, second), &refusal)
	require.Equal(t, sdk.CodeNoCapacity, refusal.Code)
}
