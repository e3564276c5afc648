package sessions

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// artifact goes when its blob does, which is when its record is erased.
type artifact struct {
	store.Owned
	ID        string `gorm:"primaryKey"`
	SessionID string
	tenants.Holder
	Name, Digest string
	Size         int64
	BlobID       string
	CreatedAt    time.Time
}

// View implements store.Listed.
func (a artifact) View() (string, sdk.Artifact) {
	return a.ID, sdk.Artifact{ID: a.ID, Digest: a.Digest, Size: a.Size, Name: a.Name, SessionID: a.SessionID, TaskID: a.TaskID, CreatedAt: a.CreatedAt}
}

// CreateArtifact takes a file out of a sandbox, into the evidence.
func (s *Service) CreateArtifact(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.ArtifactRequest, idempotencyKey string) (*sdk.Artifact, error) {
	fresh, content := &artifact{ID: ids.New("art"), Name: path.Base(request.Path)}, File
	if request.Archive {
		fresh.Name, content = fresh.Name+".tar", Archive
	}
	row, err := s.find(ctx, caller, sdk.ActionFilesRead, sessionID)
	if err != nil {
		return nil, err
	}
	// Each may stage all the room that is left before the quota is checked.
	done, err := s.staging.Take(ctx, row.TenantID, 4)
	if err != nil {
		return nil, err
	}
	defer done()
	room, err := store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (int64, error) { return roomForArtifacts(tx, row) })
	if err != nil {
		return nil, err
	}
	body, err := s.Download(ctx, caller, FileRef{SessionID: sessionID, Path: request.Path, User: request.User}, content)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	// One byte past the quota is enough to be refused below, without filling the disk first.
	source := &watchedReader{Reader: io.LimitReader(body, room+1)}
	staged, err := s.Evidence.StageBlob(ctx, row.TenantID, source)
	if failed := source.failure.Load(); failed != nil {
		return nil, cmp.Or(context.Cause(ctx), error(problem.New(sdk.CodeSandboxError, "the file's transfer broke off: %v", *failed)))
	} else if err != nil {
		return nil, err
	}
	defer s.Evidence.Discard(ctx, row.TenantID, staged)
	fresh.SessionID, fresh.Holder, fresh.Digest, fresh.Size, fresh.BlobID = row.ID, row.Holder, staged.Digest, staged.Size, staged.BlobID
	return store.Show(store.Commit(ctx, s.DB, row.scope(), func(tx *store.Tx) (*artifact, error) {
		fits := s.fitStored(tx, row, fresh.Size)
		if left, err := roomForArtifacts(tx, row); fits == nil && (err != nil || fresh.Size > min(room, left)) {
			fits = cmp.Or(err, error(problem.New(sdk.CodeTooLarge, "a session's artifacts can come to no more than its disk_mib, %d MiB", row.Limits.DiskMiB)))
		}
		return store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, []any{sessionID, request}, func() (*artifact, error) {
			deed := row.deed(caller, sdk.RecordArtifact, map[string]string{"id": fresh.ID, "path": request.Path}).With(staged)
			deed.Outcome = sdk.OutcomeSucceeded
			return fresh, cmp.Or(fits, store.Insert(tx, fresh), s.Evidence.Append(tx, deed))
		})
	}))
}

// readArtifacts is for whoever may read either files or evidence.
func readArtifacts[Result any](ctx context.Context, s *Service, caller *tenants.Caller, read func(*store.Tx, ...store.Clause) (Result, error)) (Result, error) {
	action := sdk.ActionFilesRead
	if caller.Can(sdk.ActionEvidenceRead) {
		action = sdk.ActionEvidenceRead
	}
	return tenants.Read(ctx, s.DB, caller, action, func(tx *store.Tx) (Result, error) {
		return read(tx, caller.Visible()...)
	})
}

func (s *Service) findArtifact(ctx context.Context, caller *tenants.Caller, idOrDigest string) (*artifact, error) {
	return readArtifacts(ctx, s, caller, func(tx *store.Tx, visible ...store.Clause) (*artifact, error) {
		if digest.Digest(idOrDigest).Validate() == nil {
			if found, err := store.Maybe[artifact](tx, append(visible, store.Where("digest = ?", idOrDigest))...); found != nil || err != nil {
				return found, err
			}
		}
		return store.Find[artifact](tx, "artifact", idOrDigest, visible...)
	})
}

// ListArtifacts returns a page of the artifacts that match.
func (s *Service) ListArtifacts(ctx context.Context, caller *tenants.Caller, filter sdk.ArtifactFilter, paging store.Paging) (*sdk.Page[sdk.Artifact], error) {
	return readArtifacts(ctx, s, caller, func(tx *store.Tx, visible ...store.Clause) (*sdk.Page[sdk.Artifact], error) {
		return store.Page[artifact](tx, paging, append(visible,
			store.If(filter.SessionID != "", inSession(filter.SessionID)), store.If(filter.TaskID != "", inTask(filter.TaskID)))...)
	})
}

// GetArtifact returns an artifact by ID or digest.
func (s *Service) GetArtifact(ctx context.Context, caller *tenants.Caller, idOrDigest string) (*sdk.Artifact, error) {
	return store.Show(s.findArtifact(ctx, caller, idOrDigest))
}

func (a *artifact) deed(caller *tenants.Caller, kind string) evidence.Draft {
	deed := caller.Deed(kind, map[string]string{"id": a.ID, "digest": a.Digest})
	deed.SessionID, deed.TaskID, deed.Customer = a.SessionID, a.TaskID, a.Customer
	return deed
}

// OpenArtifact streams an artifact's bytes.
func (s *Service) OpenArtifact(ctx context.Context, caller *tenants.Caller, idOrDigest string) (*sdk.Artifact, io.ReadCloser, error) {
	found, err := s.findArtifact(ctx, caller, idOrDigest)
	if err == nil {
		err = s.Evidence.Record(ctx, found.TenantID, found.deed(caller, "artifact.read"))
	}
	if err != nil {
		return nil, nil, err
	}
	body, err := s.Evidence.OpenBlob(ctx, found.TenantID, found.BlobID)
	return store.ItemOf(found), body, err
}

// DeleteArtifact erases evidence ahead of its time, which takes an owner.
func (s *Service) DeleteArtifact(ctx context.Context, caller *tenants.Caller, id string) error {
	found, err := tenants.Read(ctx, s.DB, caller, sdk.ActionEvidenceManage, func(tx *store.Tx) (*artifact, error) {
		return store.Find[artifact](tx, "artifact", id)
	})
	if err != nil {
		return err
	}
	if err := s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		row, err := store.Get[session](tx, store.ByID(found.SessionID))
		if err != nil {
			return err
		}
		layers, err := row.stepLayersNow(tx)
		return cmp.Or(err, s.Tenants.Pass(tx, caller, tenants.Deletion(fmt.Sprintf("erase the artifact %s, %q", found.ID, found.Name), layers)))
	}); err != nil {
		return err
	}
	return s.Evidence.EraseBlob(ctx, found.TenantID, found.BlobID, found.deed(caller, "artifact.delete"))
}
