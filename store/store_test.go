package store_test

import (
	"database/sql"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/migrations"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

// idempotencyKey is a convenient tenant's table to experiment on.
type idempotencyKey struct {
	store.Owned
	CallerID, Digest, ResourceID string
	Key                          string `gorm:"primaryKey"`
	CreatedAt                    time.Time
}

func addRow(t *testing.T, db *store.DB, tenantID, key string) {
	require.NoError(t, db.Update(t.Context(), store.Tenant(tenantID), func(tx *store.Tx) error {
		return store.Insert(tx, &idempotencyKey{Key: key, Digest: "original"})
	}))
}

func TestTransactionsSeeOneTenant(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		mine, theirs := storetest.AddTenant(t, db), storetest.AddTenant(t, db)
		addRow(t, db, mine, "mine")
		addRow(t, db, theirs, "theirs")
		everything := store.Where("key = 'x' OR 1 = 1")
		foreign := &idempotencyKey{Owned: store.Owned{TenantID: theirs}, Key: "theirs", Digest: "overwritten"}

		require.NoError(t, db.Update(t.Context(), store.Tenant(mine), func(tx *store.Tx) error {
			rows, err := store.List[idempotencyKey](tx, everything)
			require.NoError(t, err)
			require.Len(t, rows, 1)
			assert.Equal(t, "mine", rows[0].Key)
			_, err = store.Get[idempotencyKey](tx, store.Where("tenant_id = ?", theirs))
			require.ErrorIs(t, err, store.ErrNotFound)
			require.Error(t, store.Insert(tx, foreign))
			require.Error(t, store.Write(tx, foreign, "digest"))
			require.ErrorIs(t, store.Write(tx, &idempotencyKey{Key: "theirs", Digest: "overwritten"}, "digest"), store.ErrNotFound)
			_, err = store.Change[idempotencyKey](tx, store.Set{"tenant_id": theirs}, everything)
			require.Error(t, err)
			changed, errChange := store.Change[idempotencyKey](tx, store.Set{"digest": "overwritten"}, everything)
			deleted, errDelete := store.Delete[idempotencyKey](tx, everything)
			assert.Equal(t, []int64{1, 1}, []int64{changed, deleted})
			return errors.Join(errChange, errDelete)
		}))

		left, err := store.View(t.Context(), db, store.Platform, func(tx *store.Tx) ([]idempotencyKey, error) {
			return store.List[idempotencyKey](tx)
		})
		require.NoError(t, err)
		require.Len(t, left, 1)
		assert.Equal(t, []string{theirs, "original"}, []string{left[0].TenantID, left[0].Digest})
		assert.Error(t, db.Update(t.Context(), store.Tenant(""), func(*store.Tx) error { return nil }), "no tenant is not all tenants")
	})
}

func TestTimesCompareInOrder(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		base := time.Date(2030, 1, 1, 0, 0, 1, 0, time.FixedZone("", -7*3600))
		offsets := []time.Duration{0, time.Microsecond, 500 * time.Millisecond, 550 * time.Millisecond, time.Second}
		require.NoError(t, db.Update(t.Context(), store.Tenant(storetest.AddTenant(t, db)), func(tx *store.Tx) error {
			for _, offset := range offsets {
				require.NoError(t, store.Insert(tx, &idempotencyKey{Key: offset.String(), CreatedAt: store.Time(base.Add(offset))}))
			}
			for earlier, offset := range offsets {
				rows, err := store.List[idempotencyKey](tx, store.Where("created_at < ?", store.Time(base.Add(offset))))
				require.NoError(t, err)
				assert.Len(t, rows, earlier)
			}
			return nil
		}))
	})
}

func TestRacingAttemptsClaimOnce(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		scope, attempt := store.Tenant(storetest.AddTenant(t, db)), store.Attempt{CallerID: "caller", Key: "key"}
		claim := func(request string) (earlierID string, err error) {
			err = db.Update(t.Context(), scope, func(tx *store.Tx) (err error) {
				earlierID, err = attempt.Claim(tx, ids.New("ses"), request)
				return err
			})
			return earlierID, err
		}
		claims := make(chan string)
		for range 10 {
			go func() {
				earlierID, err := claim("same")
				assert.NoError(t, err)
				claims <- earlierID
			}()
		}
		counts := map[bool]int{}
		for range 10 {
			counts[<-claims == ""]++
		}
		assert.Equal(t, map[bool]int{true: 1, false: 9}, counts)

		_, err := claim("different")
		assert.True(t, sdk.HasCode(err, sdk.CodeIdempotencyConflict))
		require.NoError(t, db.Update(t.Context(), scope, attempt.Release))
		earlierID, err := claim("different")
		require.NoError(t, err)
		assert.Empty(t, earlierID)
	})
}

func column(t *testing.T, driver, location, query string) (values []string) {
	db, err := sql.Open(driver, location)
	require.NoError(t, err)
	defer db.Close()
	rows, err := db.QueryContext(t.Context(), query)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	slices.Sort(values)
	return values
}

// platformTables hold nothing of any one tenant's.
var platformTables = []string{"bases", "break_glasses", "device_logins", "join_tokens", "platform_kills", "pools", "sign_ins", "tenants", "workers"}

func TestDialectsAgreeAndTablesCarryTheirTenant(t *testing.T) {
	file, url := filepath.Join(t.TempDir(), "odd ?#% name.db"), storetest.Postgres(t)
	storetest.Open(t, file)
	storetest.Open(t, url)
	file = "file:" + strings.NewReplacer("%", "%25", "?", "%3f", "#", "%23").Replace(file)
	const sqliteColumns = `FROM sqlite_master m, pragma_table_info(m.name) c
		WHERE m.type = 'table' AND m.name NOT LIKE 'goose%' AND m.name NOT LIKE 'sqlite%'`
	assert.Equal(t,
		column(t, "sqlite", file, "SELECT m.name || '.' || c.name "+sqliteColumns),
		column(t, "pgx", url, `SELECT table_name || '.' || column_name FROM information_schema.columns
			WHERE table_schema = 'public' AND table_name NOT LIKE 'goose%'`))
	assert.Equal(t, platformTables,
		column(t, "sqlite", file, "SELECT m.name "+sqliteColumns+" AND c.pk = 1 AND c.name != 'tenant_id'"))
}

func TestNewerSchemaIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "test.db")
	storetest.Open(t, file)
	column(t, "sqlite", file, "INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1) RETURNING id")
	_, err := store.Open(t.Context(), file)
	assert.ErrorContains(t, err, "upgrade bulkhead")
}

func TestRowLevelSecurityHoldsWithoutTheFirstLayer(t *testing.T) {
	// This condition breaks out of its parentheses, and so out of the tenant's.
	seen := map[string]int64{}
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		mine, theirs := storetest.AddTenant(t, db), storetest.AddTenant(t, db)
		addRow(t, db, mine, "mine")
		addRow(t, db, theirs, "theirs")
		require.NoError(t, db.Update(t.Context(), store.Tenant(mine), func(tx *store.Tx) (err error) {
			seen[path.Base(t.Name())], err = store.Delete[idempotencyKey](tx, store.Where("1 = 1)) OR ((1 = 1"))
			return err
		}))
	})
	assert.Equal(t, map[string]int64{"sqlite": 2, "postgres": 1}, seen, "SQLite shows that the first layer was bypassed")
}

func TestEveryTenantTableHasRowLevelSecurity(t *testing.T) {
	url := storetest.Postgres(t)
	db := storetest.Open(t, url)
	mine, theirs := storetest.AddTenant(t, db), storetest.AddTenant(t, db)
	addRow(t, db, theirs, "theirs")
	assert.Equal(t, []string{"bases", "break_glasses", "device_logins", "goose_db_version", "join_tokens", "platform_kills", "pools", "workers"}, column(t, "pgx", url, `SELECT relname FROM pg_class c
		WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
		AND NOT (relrowsecurity AND relforcerowsecurity AND EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid))`))

	// Plain SQL, past the store altogether.
	const keys = "SELECT key FROM idempotency_keys"
	assert.Equal(t, []string{"theirs"}, column(t, "pgx", url+"&bulkhead.tenant="+theirs, keys))
	assert.Empty(t, column(t, "pgx", url+"&bulkhead.tenant="+mine, keys))
	assert.Empty(t, column(t, "pgx", url, keys), "no tenant is not all tenants")
	direct, err := sql.Open("pgx", url+"&bulkhead.tenant="+mine)
	require.NoError(t, err)
	defer direct.Close()
	_, err = direct.ExecContext(t.Context(), "INSERT INTO idempotency_keys VALUES ($1, '', 'planted', '', '', now())", theirs)
	require.ErrorContains(t, err, "row-level security")

	_, err = store.Open(t.Context(), strings.Replace(url, "bulkhead@", "admin@", 1))
	assert.ErrorContains(t, err, "superuser")
}

func TestServersThatStartTogetherMigrateOnce(t *testing.T) {
	url := storetest.Postgres(t)
	var starts sync.WaitGroup
	for _, location := range slices.Repeat([]string{url, filepath.Join(t.TempDir(), "db")}, 8) {
		starts.Go(func() {
			if db, err := store.Open(t.Context(), location); assert.NoError(t, err) {
				assert.NoError(t, db.Close())
			}
		})
	}
	starts.Wait()
	assert.Len(t, column(t, "pgx", url, "SELECT version_id FROM goose_db_version WHERE version_id > 0"), int(migrations.Latest()))
	column(t, "pgx", url, "INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, TRUE) RETURNING id")
	_, err := store.Open(t.Context(), url)
	assert.ErrorContains(t, err, "upgrade bulkhead")
}

func TestABackupHasEveryTableAfterThoseItRefersTo(t *testing.T) {
	file := filepath.Join(t.TempDir(), "test.db")
	storetest.Open(t, file)
	tables := migrations.Tables()
	assert.ElementsMatch(t, tables, column(t, "sqlite", file, "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'goose%' AND name NOT LIKE 'sqlite%'"))
	for _, pair := range column(t, "sqlite", file, `SELECT m.name || ' ' || k."table" FROM sqlite_master m, pragma_foreign_key_list(m.name) k`) {
		child, parent, _ := strings.Cut(pair, " ")
		assert.True(t, slices.Index(tables, parent) < slices.Index(tables, child) || (parent == child && migrations.ParentsFirst[child] != ""), pair)
	}
}

func TestPostgresDefaultsCannotWeakenTransactions(t *testing.T) {
	location := storetest.Postgres(t)
	set := func(setting string) {
		column(t, "pgx", location, "ALTER DATABASE "+path.Base(strings.Split(location, "?")[0])+" SET "+setting)
	}
	set("default_transaction_isolation = 'repeatable read'")
	db := storetest.Open(t, location)
	tenantID := storetest.AddTenant(t, db)
	require.NoError(t, db.Update(t.Context(), store.Tenant(tenantID), func(tx *store.Tx) error {
		addRow(t, db, tenantID, "by whoever held the lock before")
		rows, err := store.Count[idempotencyKey](tx)
		assert.EqualValues(t, 1, rows)
		return err
	}))

	set("synchronous_commit = off")
	_, err := store.Open(t.Context(), location)
	assert.ErrorContains(t, err, "synchronous_commit is off")
}
