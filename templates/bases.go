package templates

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// baseRetry is how long one server has to copy a base image before another tries.
const baseRetry = 5 * time.Minute

// base is a worker's base image that a template or a snapshot rests on. The blob store
// gets a copy, since other workers can have another, and an upgrade replaces it.
type base struct {
	Digest   string `gorm:"primaryKey"`
	StoredAt *time.Time
	TriedAt  time.Time
}

// TableName is given because GORM would guess another plural.
func (base) TableName() string { return "bases" }

// baseBlob is in a group that is no tenant's. It holds nothing of theirs, so it is not sealed.
func baseBlob(digest string) evidence.BlobName {
	return evidence.BlobName{TenantID: ids.Derive("bas", "bases"), ID: ids.Derive("blb", digest)}
}

// WantBase has a base image copied, unless the digest is empty.
func WantBase(tx *store.Tx, digest string) error {
	if known, err := store.Count[base](tx, byDigest(digest)); digest == "" || known > 0 || err != nil {
		return err
	}
	return store.Upsert(tx, &base{Digest: digest, TriedAt: store.Now().Add(-baseRetry)}, store.Set{"digest": digest})
}

// BaseBlobs lists the copies, for a backup.
func BaseBlobs(tx *store.Tx) (names []evidence.BlobName, _ error) {
	rows, err := store.List[base](tx, store.Where("stored_at IS NOT NULL"))
	for _, row := range rows {
		names = append(names, baseBlob(row.Digest))
	}
	return names, err
}

// OpenBase is for any worker.
func (s *Service) OpenBase(ctx context.Context, digest string) (*blobs.Blob, error) {
	name := baseBlob(digest)
	blob, err := s.Evidence.Blobs.Open(ctx, name.TenantID, name.ID)
	if err != nil {
		return nil, wire.Errorf(wire.CodeFileNotFound, "the server has no copy of it")
	}
	return blob, nil
}

func (s *Service) copyBases(ctx context.Context) error {
	due := store.Where("stored_at IS NULL AND tried_at <= ?", store.Now().Add(-baseRetry))
	rows, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]base, error) { return store.List[base](tx, due) })
	for _, row := range rows {
		workerID, failed := store.Commit(ctx, s.DB, store.Platform, func(tx *store.Tx) (string, error) {
			if claimed, err := store.Change[base](tx, store.Set{"tried_at": store.Now()}, byDigest(row.Digest), due); claimed == 0 {
				return "", err
			}
			return scheduler.WithBase(tx, row.Digest)
		})
		if err = errors.Join(err, failed); workerID != "" {
			err = errors.Join(err, s.copyBase(ctx, workerID, row.Digest))
		}
	}
	return err
}

func (s *Service) copyBase(ctx context.Context, workerID, digest string) error {
	ctx, cancel := context.WithTimeout(ctx, baseRetry)
	defer cancel()
	worker, err := s.Scheduler.Reach(ctx, workerID, tunnel.Data)
	if err != nil {
		return err
	}
	body, err := worker.Open(ctx, http.MethodGet, "/base", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	file, err := s.Scratch.Keep(io.LimitReader(body, oci.MaxBase))
	if err != nil {
		return err
	}
	defer file.Close()
	// A worker is not believed about what others will run.
	if archive, err := oci.ReadArchive(file); err != nil || archive.Digest != digest || archive.Verify() != nil {
		return errors.Join(fmt.Errorf("the worker %s sent something else for the base image %s", workerID, digest), err)
	}
	name := baseBlob(digest)
	_, err = file.Seek(0, io.SeekStart)
	if err := cmp.Or(err, s.Evidence.Blobs.Put(ctx, name.TenantID, name.ID, file)); err != nil {
		return err
	}
	return s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
		_, err := store.Change[base](tx, store.Set{"stored_at": store.Now()}, byDigest(digest))
		return err
	})
}
