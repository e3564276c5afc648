// Package daemon puts a server or a worker together from its configuration, and runs it.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
	"github.com/bulkhead-sandbox/bulkhead/internal/config"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// DefaultDataDir holds server/ and worker/.
const DefaultDataDir = "/var/lib/bulkhead"

// Options configure one process. DataDir is absolute.
type Options struct {
	config.Config
	Logger *slog.Logger
}

func (o Options) serverPath(name string) string { return filepath.Join(o.DataDir, "server", name) }

// DatabaseLocation is the Postgres URL, or else the SQLite file.
func (o Options) DatabaseLocation() string { return cmp.Or(o.Database, o.serverPath("bulkhead.db")) }

// Claim keeps a second process out of one part of the data directory.
func (o Options) Claim(part string) (release func(), _ error) {
	// Whoever started `dev` must be able to reach dev.env, and nothing else.
	if err := cmp.Or(os.MkdirAll(o.DataDir, 0o755), os.MkdirAll(filepath.Join(o.DataDir, part), 0o700)); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(o.DataDir, part, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another bulkhead is using %s; stop it, or choose another --data-dir", o.DataDir)
	}
	return func() { _ = lock.Unlock() }, nil
}

// MasterKeys returns those of the configuration, or else the one in the data directory, which must exist.
func (o Options) MasterKeys() (seal.Ring, error) {
	if ring, err := seal.ParseRing(o.MasterKey); ring != nil || err != nil {
		return ring, err
	} else if _, err := os.Stat(o.serverPath("master.key")); err != nil {
		return nil, fmt.Errorf("master_key is not set, and %w", err)
	}
	key, err := seal.LoadKey(o.serverPath("master.key"))
	return seal.Ring{key}, err
}

// OpenBlobs returns the bucket, or else the directory.
func (o Options) OpenBlobs() (blobs.Store, error) {
	if o.S3 == (blobs.S3Config{}) {
		return blobs.Dir(o.serverPath("blobs")), nil
	}
	roots, err := config.Roots("trust", o.Trust)
	if err != nil {
		return nil, err
	}
	return blobs.NewS3(o.S3, roots)
}

// openDatabase also returns the master keys, once they are known to be the database's. It makes one for a new deployment.
func (o Options) openDatabase(ctx context.Context) (*store.DB, seal.Ring, error) {
	db, err := store.Open(ctx, o.DatabaseLocation())
	if err != nil {
		return nil, nil, err
	}
	master, err := store.View(ctx, db, store.Platform, func(tx *store.Tx) (seal.Ring, error) {
		master, err := o.MasterKeys()
		if all, errAll := tenants.All(tx); errors.Is(err, fs.ErrNotExist) && errAll == nil && len(all) == 0 {
			key, err := seal.LoadKey(o.serverPath("master.key"))
			return seal.Ring{key}, err
		} else if err != nil {
			return nil, err
		}
		return master, tenants.CheckMasterKey(tx, master)
	})
	if err != nil {
		_ = db.Close()
		return nil, nil, err
	}
	return db, master, nil
}
