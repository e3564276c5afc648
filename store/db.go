// Package store opens the database and hands out transactions that are bound to
// one tenant. It also does paging, idempotency keys, and dumps for backup.
//
// GORM stays inside this package. A tenant condition is not isolation when any
// caller can add Or, Raw or Save, so the few functions here are the only way in.
package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/glebarez/sqlite"
	"github.com/gofrs/flock"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
	"github.com/bulkhead-sandbox/bulkhead/migrations"
)

// DB is SQLite or Postgres.
type DB struct {
	// Readers have their own connections, so none waits behind a lock. On SQLite, writers share one.
	writer, reader *gorm.DB
	postgres       bool
	// turns admits ordinary work to the writer. On Postgres it leaves connections spare.
	turns, promptTurns chan struct{}
	// byTenant comes before turns, so that a tenant waits behind few writes of each other, however many that one has waiting.
	byTenant turns.ByKey
}

// Open connects to a postgres:// URL or a SQLite file, and migrates it.
func Open(ctx context.Context, location string) (*DB, error) {
	// goose has a lock for Postgres alone, and a command may open the file while its server starts.
	if !isPostgres(location) {
		// A lock file that root had made would shut the server out.
		opening := flock.New(filepath.Dir(location), flock.SetFlag(os.O_RDONLY))
		if _, err := opening.TryLockContext(ctx, 20*time.Millisecond); err != nil {
			return nil, fmt.Errorf("open the database: %w", err)
		}
		defer opening.Close()
	}
	db, err := dial(ctx, location)
	if err != nil {
		return nil, err
	} else if err := db.migrate(ctx, migrations.Latest()); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open the database: %w", err)
	}
	return db, nil
}

func isPostgres(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}

func dial(ctx context.Context, location string) (*DB, error) {
	db := &DB{postgres: isPostgres(location)}
	var err error
	if db.postgres {
		db.turns, db.promptTurns = make(chan struct{}, 10), make(chan struct{}, 2)
		if db.writer, err = connect(postgres.Open(location), 14); err == nil {
			db.reader, err = connect(postgres.Open(location), 6)
		}
		if err == nil {
			err = cmp.Or(db.requireOrdinaryRole(ctx), db.requireSettings(ctx))
		}
	} else {
		db.turns, db.promptTurns, err = make(chan struct{}, 1), make(chan struct{}, 1), db.openSQLite(location)
	}
	if err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open the database: %w", err)
	}
	return db, nil
}

func (db *DB) requireOrdinaryRole(ctx context.Context) error {
	var exempt bool
	err := db.writer.WithContext(ctx).Raw("SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user").Scan(&exempt).Error
	if err == nil && exempt {
		err = errors.New("the role is a superuser or has BYPASSRLS, which switches row-level security off; " +
			"connect as an ordinary role that owns the database")
	}
	return err
}

func (db *DB) requireSettings(ctx context.Context) error {
	var set struct{ Encoding, Commits string }
	err := db.writer.WithContext(ctx).Raw("SELECT current_setting('server_encoding') AS encoding, current_setting('synchronous_commit') AS commits").Scan(&set).Error
	switch {
	case err != nil:
		return err
	case set.Encoding != "UTF8":
		return fmt.Errorf("its encoding is %s; create it with ENCODING 'UTF8'", set.Encoding)
	case set.Commits == "off":
		return errors.New("synchronous_commit is off, so a crash could undo a kill or lose a record that was acknowledged; set it on for this database")
	}
	return nil
}

// EmptyCache gives back the memory of SQLite's writer, which would otherwise keep 64 MiB for good.
func (db *DB) EmptyCache(ctx context.Context) error {
	if db.postgres {
		return nil
	}
	return db.Update(ctx, Platform, func(tx *Tx) error { return tx.gorm.Exec("PRAGMA shrink_memory").Error })
}

func (db *DB) openSQLite(path string) error {
	// SQLite would create it readable by all.
	file, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_ = file.Close()
	dsn := "file:" + (&url.URL{Path: path}).EscapedPath() +
		"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)" +
		"&_pragma=temp_store(MEMORY)&_pragma=secure_delete(1)" // or an erased payload would stay in a free page
	if db.writer, err = connect(sqlite.Open(dsn+"&_txlock=immediate&_pragma=cache_size(-32768)&_pragma=wal_autocheckpoint(4000)"), 1); err != nil {
		return err
	}
	db.reader, err = connect(sqlite.Open(dsn+"&_pragma=query_only(1)"), 4)
	return err
}

func connect(dialect gorm.Dialector, connections int) (*gorm.DB, error) {
	handle, err := gorm.Open(dialect, &gorm.Config{
		Logger: logger.Discard, SkipDefaultTransaction: true, TranslateError: true, NowFunc: Now,
	})
	if err != nil {
		return nil, err
	}
	pool, err := handle.DB()
	if err == nil {
		pool.SetMaxOpenConns(connections)
		pool.SetMaxIdleConns(connections)
	}
	return handle, err
}

// migrate takes a lock on Postgres, so any number of servers can start at once.
func (db *DB) migrate(ctx context.Context, to int64) error {
	dialect, dir, options := goose.DialectSQLite3, "sqlite", []goose.ProviderOption{}
	if db.postgres {
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 300))
		if err != nil {
			return err
		}
		dialect, dir, options = goose.DialectPostgres, "postgres", append(options, goose.WithSessionLocker(locker))
	}
	files, errFiles := fs.Sub(migrations.Files, dir)
	pool, errPool := db.writer.DB()
	if err := errors.Join(errFiles, errPool); err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, pool, files, options...)
	if err != nil {
		return err
	}
	if _, err := provider.UpTo(ctx, to); err != nil {
		return err
	}
	current, err := provider.GetDBVersion(ctx)
	return cmp.Or(err, requireKnown(current))
}

func requireKnown(schema int64) error {
	if known := migrations.Latest(); schema > known {
		return fmt.Errorf("its schema is version %d, and this bulkhead knows only %d; upgrade bulkhead", schema, known)
	}
	return nil
}

// Ping fails unless the database answers within two seconds.
func (db *DB) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return db.reader.WithContext(ctx).Exec("SELECT 1").Error
}

// Close closes every connection.
func (db *DB) Close() (err error) {
	for _, handle := range []*gorm.DB{db.reader, db.writer} {
		var pool *sql.DB
		if handle != nil {
			pool, _ = handle.DB()
		}
		if pool != nil {
			err = errors.Join(err, pool.Close())
		}
	}
	return err
}

// Now is the time as it reads back from either database.
func Now() time.Time { return Time(time.Now()) }

// Time prepares a time for storing. SQLite compares times as text, so all are UTC.
func Time(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }
