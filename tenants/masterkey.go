package tenants

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// Key returns the tenant's encryption key.
func (s *Service) Key(tx *store.Tx) (seal.Key, error) {
	if known, ok := s.keys.Load(tx.TenantID()); ok {
		return known.(seal.Key), nil
	}
	row, err := store.Get[tenant](tx, store.ByID(tx.TenantID()))
	if err != nil {
		return seal.Key{}, err
	}
	key, err := row.unwrap(s.MasterKey)
	if err == nil {
		s.keys.Store(row.ID, key)
	}
	return key, err
}

func (t *tenant) unwrap(master seal.Ring) (seal.Key, error) {
	key, err := master.Open(t.ID, t.WrappedKey)
	if err != nil || len(key) != len(seal.Key{}) {
		return seal.Key{}, fmt.Errorf("the master key does not open the key of %s: %w", t.ID, seal.ErrBroken)
	}
	return seal.Key(key), nil
}

// CheckMasterKey fails unless it opens every tenant's key, so that a server with the wrong one does not start.
func CheckMasterKey(tx *store.Tx, master seal.Ring) error {
	rows, err := store.List[tenant](tx)
	for _, row := range rows {
		if _, err := row.unwrap(master); err != nil {
			return err
		}
	}
	return err
}

// Rewrap puts every tenant's key under the first master key, and returns how many were under another.
func Rewrap(ctx context.Context, db *store.DB, master seal.Ring) (changed int, _ error) {
	all, err := store.View(ctx, db, store.Platform, All)
	for i := 0; i < len(all) && err == nil; i++ {
		err = db.Update(ctx, store.Tenant(all[i]), func(tx *store.Tx) error {
			row, err := store.Maybe[tenant](tx, store.ByID(all[i]), store.ForUpdate)
			if row == nil {
				return err
			} else if _, err := row.unwrap(master[:1]); err == nil {
				return nil
			}
			key, err := row.unwrap(master)
			row.WrappedKey = master.Seal(row.ID, key[:])
			tx.OnCommit(func() { changed++ })
			return cmp.Or(err, store.Write(tx, row, "wrapped_key"))
		})
	}
	return changed, err
}
