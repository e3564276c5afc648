package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// The kinds of note.
const (
	noteSandbox = "sandbox"
	noteToken   = "token"
	noteBuild   = "build"
	noteUpload  = "upload"
	noteSecret  = "secret"
)

// note is what E2B's API remembers and the services do not. It grants nothing, so
// it is read only after the services have let the caller at what it is about.
type note struct {
	store.Owned
	Kind      string `gorm:"primaryKey"`
	ID        string `gorm:"primaryKey"`
	SessionID string
	Sealed    []byte
	ExpiresAt *time.Time
}

func (note) TableName() string { return "e2b_notes" }

func (n note) label() string { return "e2b " + n.Kind + " " + n.ID }

func (d *Door) seal(tx *store.Tx, label string, value any) ([]byte, error) {
	key, errKey := d.Tenants.Key(tx)
	plain, err := json.Marshal(value)
	return key.Seal(label, plain), cmp.Or(errKey, err)
}

func (d *Door) open(tx *store.Tx, label string, sealed []byte, into any) error {
	key, errKey := d.Tenants.Key(tx)
	plain, err := key.Open(label, sealed)
	return cmp.Or(errKey, err, json.Unmarshal(plain, into))
}

func (c call) remember(n note, value any) error {
	const maxExpiring = 10_000
	return c.Tenants.DB.Update(context.WithoutCancel(c.ctx), c.caller.Scope(), func(tx *store.Tx) (err error) {
		if n.ExpiresAt != nil {
			err = store.RequireRoom[note](tx, "recent builds and uploads", maxExpiring, store.Where("expires_at IS NOT NULL"))
		}
		sealed, errSeal := c.seal(tx, n.label(), value)
		if n.Sealed = sealed; cmp.Or(err, errSeal) != nil {
			return cmp.Or(err, errSeal)
		}
		return store.Upsert(tx, &n, store.Set{"sealed": n.Sealed, "expires_at": n.ExpiresAt})
	})
}

// recall leaves into as it is if there is no such note.
func (c call) recall(kind, id string, into any) (found bool, _ error) {
	return store.View(c.ctx, c.Tenants.DB, c.caller.Scope(), func(tx *store.Tx) (bool, error) {
		n, err := store.Maybe[note](tx, store.Where("kind = ? AND id = ? AND (expires_at IS NULL OR expires_at > ?)", kind, strings.ToValidUTF8(strings.ReplaceAll(id, "\x00", "?"), "?"), store.Now()))
		if n == nil {
			return false, err
		}
		return true, c.open(tx, n.label(), n.Sealed, into)
	})
}

func (c call) forget(kind, id string) error {
	return c.Tenants.DB.Update(c.ctx, c.caller.Scope(), func(tx *store.Tx) error {
		_, err := store.Delete[note](tx, store.Where("kind = ? AND id = ?", kind, id))
		return err
	})
}

// Run deletes the notes that are of no more use, until ctx ends.
func (d *Door) Run(ctx context.Context) {
	periodic.Run(ctx, d.Log, "forget E2B's notes", 15*time.Second, func(ctx context.Context) error {
		return d.Tenants.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
			_, err := store.Delete[note](tx, store.Where(`expires_at <= ? OR (session_id <> '' AND NOT EXISTS (SELECT 1 FROM sessions
				WHERE sessions.tenant_id = e2b_notes.tenant_id AND sessions.id = e2b_notes.session_id AND ended_at IS NULL))`, store.Now()))
			return err
		})
	})
}
