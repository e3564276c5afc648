// Package storetest gives tests real databases: SQLite, and a Postgres that it
// starts itself.
package storetest

import (
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

var cluster struct {
	start sync.Once
	err   error
	*testbed.Postgres
}

// Main runs a package's tests, and then stops Postgres if they used it.
func Main(m *testing.M) int {
	defer Stop()
	return m.Run()
}

// Stop stops Postgres and deletes its files.
func Stop() { cluster.Remove() }

// Each runs a test on an empty database of each kind.
func Each(t *testing.T, test func(*testing.T, *store.DB)) {
	t.Helper()
	t.Run("sqlite", func(t *testing.T) { test(t, Open(t, filepath.Join(t.TempDir(), "test.db"))) })
	t.Run("postgres", func(t *testing.T) { test(t, Open(t, Postgres(t))) })
}

// Open opens a database until the test ends.
func Open(t testing.TB, location string) *store.DB {
	t.Helper()
	db, err := store.Open(t.Context(), location)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// Postgres returns the URL of a new database, for an ordinary role that owns it.
func Postgres(t testing.TB) string {
	t.Helper()
	cluster.start.Do(func() { cluster.Postgres, cluster.err = testbed.StartPostgres("fsync=off") })
	require.NoError(t, cluster.err)
	url, err := cluster.NewDatabase(t.Context())
	require.NoError(t, err)
	return url
}

type tenant struct {
	ID, Name, State, Quota string
	CreatedAt              time.Time
}

// AddTenant adds a bare tenant's row, and returns its ID.
func AddTenant(t testing.TB, db *store.DB) string {
	t.Helper()
	id := ids.New("ten")
	require.NoError(t, db.Update(t.Context(), store.Platform, func(tx *store.Tx) error {
		return store.Insert(tx, &tenant{ID: id, Name: id, State: "active", Quota: "{}"})
	}))
	return id
}
