package templates

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const maxUploads = 1000

type upload struct {
	store.Owned
	Digest    string `gorm:"primaryKey"`
	BlobID    string
	ExpiresAt time.Time
}

func byDigest(digest string) store.Clause { return store.Where("digest = ?", digest) }

// Upload keeps an archive for the builds of the next day.
func (s *Service) Upload(ctx context.Context, caller *tenants.Caller, content io.Reader) (*sdk.Upload, error) {
	holder := tenants.Holder{IdentityID: caller.ID}
	room, err := tenants.Read(ctx, s.DB, caller, sdk.ActionTemplatesWrite, func(tx *store.Tx) (int64, error) { return tenants.RoomForState(tx, holder, sdk.Quota{}, 1) })
	if err != nil {
		return nil, err
	}
	// One byte past the quota is enough to be refused below.
	staged, err := s.Evidence.StageBlob(ctx, caller.TenantID, http.MaxBytesReader(nil, io.NopCloser(io.LimitReader(content, room+1)), s.MaxImageBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, problem.New(sdk.CodeTooLarge, "an upload is at most %d MiB", s.MaxImageBytes>>20)
	} else if err != nil && !errors.As(err, new(*sdk.Problem)) {
		return nil, cmp.Or(context.Cause(ctx), error(problem.Invalid("body", "the upload broke off: %v", err)))
	} else if err != nil {
		return nil, err
	}
	defer s.Evidence.Discard(ctx, caller.TenantID, staged)
	stored := &sdk.Upload{Digest: staged.Digest, Size: staged.Size}
	return stored, s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		errLock, expiresAt := tenants.LockActive(tx), store.Now().Add(unusedTime)
		renewed, err := store.Change[upload](tx, store.Set{"expires_at": expiresAt}, byDigest(staged.Digest))
		if err := cmp.Or(errLock, err); renewed > 0 || err != nil {
			return err
		} else if staged.Size > room {
			return problem.New(sdk.CodeQuotaExceeded, "max_state_bytes leaves room for only %d bytes", room)
		}
		return cmp.Or(store.RequireRoom[upload](tx, "uploads in a day", maxUploads), tenants.Charge(tx, staged.BlobID, holder, sdk.Quota{}, staged.Size),
			evidence.Keep(tx, staged.BlobID), store.Insert(tx, &upload{Digest: staged.Digest, BlobID: staged.BlobID, ExpiresAt: expiresAt}),
			s.Evidence.Append(tx, caller.Deed("upload.create", stored)))
	})
}

// FindUpload returns an upload's blob, or blames the field that named it.
func FindUpload(tx *store.Tx, field, digest string) (blobID string, err error) {
	var found *upload
	if oci.ValidDigest(digest) {
		found, err = store.Maybe[upload](tx, byDigest(digest), store.Where("expires_at > ?", store.Now()))
	}
	if found == nil {
		return "", cmp.Or(err, error(problem.Invalid(field, "there is no upload %.100q; one is kept for a day", digest)))
	}
	return found.BlobID, nil
}

// OpenUpload returns an upload as a plain tar, in a file that goes when it is closed.
func (s *Service) OpenUpload(ctx context.Context, tenantID, field, digest string) (*os.File, error) {
	blobID, err := store.View(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) (string, error) { return FindUpload(tx, field, digest) })
	if err != nil {
		return nil, err
	}
	sealed, err := s.Evidence.OpenBlob(ctx, tenantID, blobID)
	if err != nil {
		return nil, err
	}
	defer sealed.Close()
	buffered := bufio.NewReader(sealed)
	var plain io.Reader = buffered
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		if plain, err = gzip.NewReader(buffered); err != nil {
			return nil, problem.Invalid(field, "%v", err)
		}
	}
	file, err := s.Scratch.Keep(http.MaxBytesReader(nil, io.NopCloser(plain), s.MaxImageBytes))
	if errors.As(err, new(*http.MaxBytesError)) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, problem.Invalid(field, "it is damaged, or unpacks to more than %d MiB", s.MaxImageBytes>>20)
	}
	return file, err
}

// Import makes an image of an uploaded archive.
func (s *Service) Import(ctx context.Context, caller *tenants.Caller, digest string) (*Image, error) {
	file, err := s.OpenUpload(ctx, caller.TenantID, "archive", digest)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	archive, err := oci.ReadArchive(file)
	if err != nil {
		return nil, problem.Invalid("archive", "%.500s", err)
	}
	var layers []*evidence.Staged
	room := s.MaxImageBytes
	for _, layer := range archive.Layers {
		content, err := archive.Blob(layer.Digest)
		if room -= layer.Size; err != nil || room < 0 {
			return nil, problem.Invalid("archive", "%v", cmp.Or(err, errors.New("its layers are over the limit on an image's size")))
		}
		staged, err := s.Evidence.StageBlob(ctx, caller.TenantID, oci.Verified(content, layer))
		if errors.As(err, new(oci.DigestError)) {
			return nil, problem.Invalid("archive", "a layer: %v", err)
		} else if err != nil {
			return nil, err
		}
		defer s.Evidence.Discard(ctx, caller.TenantID, staged)
		layers = append(layers, staged)
	}
	return store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*Image, error) {
		image := &Image{ID: ids.Derive("img", caller.TenantID, "archive", archive.Digest), Digest: archive.Digest, Config: archive.Config, Lineage: Lineage{Uploaded: true}}
		return s.Add(tx, tenants.Holder{IdentityID: caller.ID}, image, layers...)
	})
}
