package templates

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Run removes what nothing needs, and copies base images, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() { periodic.Run(ctx, s.Log, "copy base images", 5*time.Second, s.copyBases) })
	periodic.Run(ctx, s.Log, "remove unused images", time.Minute, func(ctx context.Context) error {
		return errors.Join(s.collectImages(ctx, store.Platform), s.collectUploads(ctx))
	})
}

func unused() store.Clause {
	return store.Where(`keep_until <= ?
		AND NOT EXISTS (SELECT 1 FROM images AS child WHERE child.tenant_id = images.tenant_id AND child.parent_id = images.id)
		AND NOT EXISTS (SELECT 1 FROM templates WHERE templates.tenant_id = images.tenant_id AND image_id = images.id)
		AND NOT EXISTS (SELECT 1 FROM snapshots WHERE snapshots.tenant_id = images.tenant_id AND image_id = images.id)
		AND NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.tenant_id = images.tenant_id AND image_id = images.id AND image_id <> '' AND ended_at IS NULL)`, store.Now())
}

// collectImages goes round again for the parents of what it has removed. Whatever comes to name an image holds the tenant's lock.
func (s *Service) collectImages(ctx context.Context, scope store.Scope) error {
	for {
		rows, err := store.View(ctx, s.DB, scope, func(tx *store.Tx) ([]Image, error) {
			return store.List[Image](tx, unused(), store.Without("layers, lineage, config"), store.Limit(100))
		})
		for _, row := range rows {
			err = cmp.Or(err, s.DB.Update(ctx, store.Tenant(row.TenantID), func(tx *store.Tx) error {
				errLock := tenants.Lock(tx)
				if deleted, err := store.Delete[Image](tx, store.ByID(row.ID), unused()); deleted == 0 {
					return cmp.Or(errLock, err)
				}
				return cmp.Or(errLock, tenants.Refund(tx, row.ID), evidence.Drop(tx, 0, row.BlobIDs...))
			}))
		}
		if len(rows) == 0 || err != nil {
			return err
		}
	}
}

func (s *Service) collectUploads(ctx context.Context) error {
	due := store.Where("expires_at <= ?", store.Now())
	rows, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]upload, error) { return store.List[upload](tx, due) })
	for _, row := range rows {
		err = errors.Join(err, s.DB.Update(ctx, store.Tenant(row.TenantID), func(tx *store.Tx) error {
			if deleted, err := store.Delete[upload](tx, byDigest(row.Digest), due); deleted == 0 {
				return err
			}
			return cmp.Or(tenants.Refund(tx, row.BlobID), evidence.Drop(tx, 0, row.BlobID))
		}))
	}
	return err
}
