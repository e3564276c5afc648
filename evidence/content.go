package evidence

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	// MaxInline is the most content that is kept in a record's own row.
	MaxInline = 64 << 10
	// stagingTime is how long a blob may wait for its record.
	stagingTime = 24 * time.Hour
	removalTime = 5 * time.Second
)

// blob is kept in Config.Blobs, sealed with the tenant's key. Its row comes
// first and goes last, so no crash leaves one that nothing knows of.
type blob struct {
	store.Owned
	ID       string `gorm:"primaryKey"`
	Position *int64
	DropAt   *time.Time
}

// Staged is content that is ready for a record to name it.
type Staged struct {
	sdk.Content
	BlobID string
	inline []byte
}

// Digest writes a SHA-256 as records do.
func Digest(sum []byte) string { return "sha256:" + hex.EncodeToString(sum) }

// Stage prepares content that is in memory. It returns nil if there is none.
func (l *Log) Stage(ctx context.Context, tenantID string, content []byte) (*Staged, error) {
	if len(content) == 0 {
		return nil, nil
	} else if len(content) > MaxInline {
		return l.StageBlob(ctx, tenantID, bytes.NewReader(content))
	}
	sum := sha256.Sum256(content)
	return &Staged{Content: sdk.Content{Digest: Digest(sum[:]), Size: int64(len(content))}, inline: content}, nil
}

// StageBlob stores content of any length, durably.
func (l *Log) StageBlob(ctx context.Context, tenantID string, content io.Reader) (*Staged, error) {
	staged := &Staged{BlobID: ids.New("blb")}
	key, err := store.Commit(ctx, l.DB, store.Tenant(tenantID), func(tx *store.Tx) (seal.Key, error) {
		key, err := l.Key(tx)
		return key, cmp.Or(err, store.Insert(tx, &blob{ID: staged.BlobID, DropAt: new(store.Now().Add(stagingTime))}))
	})
	if err != nil {
		return nil, err
	}
	meter := NewMeter(0)
	sealed, sealing := io.Pipe()
	sealErr := make(chan error, 1)
	go func() {
		err := key.SealStream(staged.BlobID, sealing, io.TeeReader(content, meter))
		sealing.CloseWithError(err)
		sealErr <- err
	}()
	err = l.Blobs.Put(ctx, tenantID, staged.BlobID, sealed)
	_ = sealed.Close()
	if failed := <-sealErr; failed != nil && !errors.Is(failed, io.ErrClosedPipe) {
		err = failed
	} else if err != nil && ctx.Err() == nil {
		l.Log.Error("cannot store a blob", "tenant", tenantID, "error", err)
		err = problem.New(sdk.CodeNotRecorded, "its content could not be stored; the server's log has the cause")
	}
	if staged.Content, _ = meter.Result(); err != nil {
		l.Discard(ctx, tenantID, staged)
		return nil, err
	}
	return staged, nil
}

// Discard removes staged content, unless a record has come to name it. If that
// fails, retention does.
func (l *Log) Discard(ctx context.Context, tenantID string, staged *Staged) {
	if staged == nil || staged.BlobID == "" {
		return
	}
	ctx, scope, unnamed := context.WithoutCancel(ctx), store.Tenant(tenantID), store.Where("id = ? AND drop_at IS NOT NULL", staged.BlobID)
	// It is made due first: a commit whose reply was lost can then no longer come to name it.
	due, _ := store.Commit(ctx, l.DB, scope, func(tx *store.Tx) (int64, error) {
		return store.Change[blob](tx, store.Set{"drop_at": store.Now().Add(-stagingTime)}, unnamed)
	})
	if due > 0 {
		_ = l.dropBlobs(ctx, scope, unnamed)
	}
}

// Keep makes staged content stay until it is dropped, or its record erased.
func Keep(tx *store.Tx, id string) error {
	kept, err := store.Change[blob](tx, store.Set{"drop_at": nil}, store.ByID(id), store.Where("drop_at > ?", store.Now()))
	if err == nil && kept == 0 {
		err = fmt.Errorf("the blob %s is no longer staged", id)
	}
	return err
}

// Drop undoes Keep, after a while in which whoever is reading the blobs can finish.
func Drop(tx *store.Tx, after time.Duration, ids ...string) error {
	_, err := store.Change[blob](tx, store.Set{"drop_at": store.Now().Add(after)}, store.Where("id IN ?", append(ids, "")))
	return err
}

// Sweep removes the blobs that are due, ahead of retention's next round.
func (l *Log) Sweep(ctx context.Context, scope store.Scope) error {
	return l.dropBlobs(ctx, scope, dueBlobs())
}

func dueBlobs() store.Clause { return store.Where("drop_at IS NOT NULL AND drop_at <= ?", store.Now()) }

func (l *Log) dropBlobs(ctx context.Context, scope store.Scope, which store.Clause) error {
	doomed, err := store.View(ctx, l.DB, scope, func(tx *store.Tx) ([]blob, error) { return store.List[blob](tx, which) })
	for _, row := range doomed {
		limited, cancel := context.WithTimeout(ctx, removalTime)
		failed := l.Blobs.Remove(limited, row.TenantID, row.ID)
		if cancel(); failed == nil {
			failed = l.DB.Update(ctx, store.Tenant(row.TenantID), func(tx *store.Tx) error {
				_, err := store.Delete[blob](tx, store.ByID(row.ID))
				return err
			})
		}
		err = cmp.Or(err, failed)
	}
	return err
}

// OpenBlob streams a blob. One that was altered gives a read error.
func (l *Log) OpenBlob(ctx context.Context, tenantID, id string) (io.ReadCloser, error) {
	key, err := store.View(ctx, l.DB, store.Tenant(tenantID), l.Key)
	if err != nil {
		return nil, err
	}
	file, err := l.Blobs.Open(ctx, tenantID, id)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{key.OpenStream(id, file), file}, nil
}

// OpenContent streams the content of a record that Search or Get returned.
func (l *Log) OpenContent(ctx context.Context, tenantID string, found Draft) (io.ReadCloser, error) {
	switch {
	case found.Content == nil:
		return nil, problem.New(sdk.CodeNotFound, "the record has no content, or it was erased")
	case found.BlobID != "":
		return l.OpenBlob(ctx, tenantID, found.BlobID)
	default:
		return io.NopCloser(bytes.NewReader(found.Inline)), nil
	}
}

// BlobName is where a blob is in Config.Blobs.
type BlobName struct{ TenantID, ID string }

// KeptBlobs lists those that are kept.
func KeptBlobs(tx *store.Tx) ([]BlobName, error) {
	return store.Aggregate[blob, []BlobName](tx, "tenant_id, id", store.Where("drop_at IS NULL"))
}

// Forget removes a tenant's blobs once tx, which deletes it, has committed.
func (l *Log) Forget(ctx context.Context, tx *store.Tx) error {
	count, err := store.Count[blob](tx)
	tx.OnCommit(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTime+time.Duration(count)*100*time.Millisecond)
		defer cancel()
		if err := l.Blobs.RemoveGroup(ctx, tx.TenantID()); err != nil && count > 0 {
			l.Log.Warn("a deleted tenant's blobs are left, though its key is gone", "tenant", tx.TenantID(), "error", err)
		}
	})
	return err
}
