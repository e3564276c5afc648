// Package evidence keeps each tenant's append-only signed log, and the blobs that
// it names. It knows nothing of callers; audit is its door.
//
// A transaction commits its records unsequenced, along with the change that they
// are about. The sequencer then numbers them, hashes them into the tenant's tree
// and runs the detections. Whatever reads the log calls Flush first.
package evidence

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/internal/transient"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// Config is what the log needs.
type Config struct {
	DB  *store.DB
	Log *slog.Logger
	// Key returns the encryption key of the transaction's tenant.
	Key func(*store.Tx) (seal.Key, error)
	// Dir holds the parts of exports that are being made, and the blobs if Blobs is nil.
	Dir   string
	Blobs blobs.Store
	Bus   *transient.Bus
	// Retention is how long payloads are kept, unless a tenant says otherwise.
	Retention time.Duration
}

// Log is every tenant's log.
type Log struct {
	Config
	wake chan struct{}

	mu sync.Mutex
	// late holds what Note could not write, by tenant.
	late map[string][]Draft
}

// New returns the log.
func New(config Config) *Log {
	config.Blobs, config.Bus = cmp.Or[blobs.Store](config.Blobs, blobs.Dir(config.Dir)), cmp.Or(config.Bus, &transient.Bus{})
	return &Log{Config: config, wake: make(chan struct{}, 1), late: map[string][]Draft{}}
}

// Draft is a record that has no place in the tree yet.
type Draft struct {
	sdk.Record
	// The content is here if it is small, and else in a blob.
	Inline []byte
	BlobID string
}

// NewDraft returns the control plane's record of this moment.
func NewDraft(kind, outcome string, detail any) Draft {
	draft := Draft{Record: sdk.Record{Time: store.Now(), Type: kind, Source: sdk.SourceControl, Outcome: outcome}}
	if detail != nil {
		draft.Detail, _ = json.Marshal(detail) // details are plain data
	}
	return draft
}

// With gives the record content, unless that is nil.
func (d Draft) With(content *Staged) Draft {
	if content != nil {
		d.Content, d.Inline, d.BlobID = &content.Content, content.inline, content.BlobID
	}
	return d
}

type pendingBatch struct {
	store.Owned
	ID     string `gorm:"primaryKey"`
	Drafts []byte
}

// Append commits records with the transaction. If it fails, so must the action.
func (l *Log) Append(tx *store.Tx, drafts ...Draft) error { return l.Write(tx, Prepare(drafts...)) }

// Write is the rest of Append, after Prepare.
func (l *Log) Write(tx *store.Tx, batch Batch) error {
	if batch.encoded == nil {
		return nil
	}
	key, err := l.Key(tx)
	for _, id := range batch.blobIDs {
		err = cmp.Or(err, Keep(tx, id))
	}
	if err = cmp.Or(batch.err, err); err == nil {
		id := ids.New("bat")
		err = store.InsertMany[pendingBatch](tx, "id, drafts", [][]any{{id, key.Seal(id, batch.encoded)}})
	}
	if err != nil {
		l.Log.Error("cannot write evidence", "tenant", tx.TenantID(), "error", err)
		return problem.New(sdk.CodeNotRecorded, "this could not be recorded, so it was not done; the server's log has the cause")
	}
	tx.OnCommit(l.wakeSequencer)
	return nil
}

// Record is Append in a transaction of its own.
func (l *Log) Record(ctx context.Context, tenantID string, drafts ...Draft) error {
	batch := Prepare(drafts...)
	return l.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error { return l.Write(tx, batch) })
}

// maxLate bounds what waits in memory for one tenant.
const maxLate = 10_000

// Note is Append for an action that takes authority away, which must happen even
// if it cannot be recorded. Its record is then written as soon as it can be.
func (l *Log) Note(tx *store.Tx, drafts ...Draft) {
	if tx.Try(func(tx *store.Tx) error { return l.Append(tx, drafts...) }) != nil {
		tx.OnCommit(func() { l.Later(tx.TenantID(), drafts...) })
	}
}

// Mention is Note outside a transaction. It waits just long enough that the record
// mostly comes before the action's consequences.
func (l *Log) Mention(ctx context.Context, tenantID string, draft Draft) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if l.Record(context.WithoutCancel(ctx), tenantID, draft) != nil {
			l.Later(tenantID, draft)
		}
	}()
	select {
	case <-done:
	case <-time.After(50 * time.Millisecond):
	}
}

// Later keeps records in memory until they can be written.
func (l *Log) Later(tenantID string, drafts ...Draft) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := append(l.late[tenantID], drafts...)
	if lost := len(waiting) - maxLate; lost > 0 {
		l.Log.Error("records that could not be written are lost", "tenant", tenantID, "records", lost)
	}
	l.late[tenantID] = waiting[:min(len(waiting), maxLate)]
}

func (l *Log) writeLate(ctx context.Context) (err error) {
	l.mu.Lock()
	late := l.late
	l.late = map[string][]Draft{}
	l.mu.Unlock()
	for tenantID, drafts := range late {
		failed := l.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error {
			if _, err := l.Key(tx); err != nil {
				return err
			}
			return l.Append(tx, drafts...)
		})
		if failed != nil && !errors.Is(failed, store.ErrNotFound) { // else the tenant is gone
			err = failed
			l.Later(tenantID, drafts...)
		}
	}
	return err
}

const grownTopic = "evidence"

// Grown returns a channel that closes when a tenant's tree next grows.
func (l *Log) Grown(tenantID string) <-chan struct{} { return l.Bus.Next(grownTopic, tenantID) }

// Run sequences records and applies retention, until ctx ends.
func (l *Log) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	jobs.Go(func() { periodic.Run(ctx, l.Log, "write late records", time.Second, l.writeLate) })
	jobs.Go(func() { periodic.Run(ctx, l.Log, "apply retention", 2*time.Second, l.applyRetention) })
	l.runSequencer(ctx)
	jobs.Wait()
	if err := l.writeLate(context.WithoutCancel(ctx)); err != nil {
		l.Log.Error("records that could not be written are lost", "error", err)
	}
}
