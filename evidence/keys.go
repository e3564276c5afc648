package evidence

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// maxKeys keeps the handovers of an export small.
const maxKeys = 1000

// signingKey loses its private half when it is replaced.
type signingKey struct {
	store.Owned
	ID           string `gorm:"primaryKey"`
	Verifier     string
	SealedSigner []byte
	Handover     string
	CreatedAt    time.Time
}

// View implements store.Listed.
func (k signingKey) View() (string, sdk.SigningKey) {
	return k.ID, sdk.SigningKey{ID: k.ID, Verifier: k.Verifier, Handover: k.Handover, Current: len(k.SealedSigner) > 0, CreatedAt: k.CreatedAt}
}

var isCurrent = store.Where("sealed_signer IS NOT NULL")

func (h *head) newKey(id string) (*signingKey, error) {
	signer, verifier, err := note.GenerateKey(rand.Reader, proof.Origin(h.tx.TenantID()))
	return &signingKey{ID: id, Verifier: verifier, SealedSigner: h.key.Seal(id, []byte(signer))}, err
}

func (h *head) signer(key *signingKey) (note.Signer, error) {
	secret, errOpen := h.key.Open(key.ID, key.SealedSigner)
	signer, err := note.NewSigner(string(secret))
	return signer, cmp.Or(errOpen, err)
}

func (h *head) sign(text string, keys ...*signingKey) (string, error) {
	var signers []note.Signer
	for _, key := range keys {
		signer, err := h.signer(key)
		if err != nil {
			return "", err
		}
		signers = append(signers, signer)
	}
	signed, err := note.Sign(&note.Note{Text: text}, signers...)
	return string(signed), err
}

// currentKey makes the tenant's first key if there is none. The head must be locked.
func (h *head) currentKey() (*signingKey, error) {
	key, err := store.Maybe[signingKey](h.tx, isCurrent)
	if key != nil || err != nil {
		return key, err
	}
	key, err = h.newKey(ids.New("sig"))
	return key, cmp.Or(err, store.Insert(h.tx, key))
}

// withKey runs work on a tenant's whole log, with no rotation in between.
func withKey[Result any](ctx context.Context, l *Log, tenantID string, work func(*head, *signingKey) (Result, error)) (result Result, err error) {
	if err := l.Flush(ctx, tenantID); err != nil {
		return result, err
	}
	return store.Commit(ctx, l.DB, store.Tenant(tenantID), func(tx *store.Tx) (Result, error) {
		h, err := l.lockHead(tx)
		if err != nil {
			return result, err
		}
		key, err := h.currentKey()
		if err != nil {
			return result, err
		}
		return work(h, key)
	})
}

func (h *head) checkpoint(tree tlog.Tree, key *signingKey) (*sdk.Checkpoint, error) {
	signed, err := h.sign(proof.CheckpointText(proof.Origin(h.TenantID), tree), key)
	return &sdk.Checkpoint{Size: tree.N, Root: tree.Hash.String(), Note: signed}, err
}

// Checkpoint signs a tenant's tree as it is now.
func (l *Log) Checkpoint(ctx context.Context, tenantID string) (*sdk.Checkpoint, error) {
	return withKey(ctx, l, tenantID, func(h *head, key *signingKey) (*sdk.Checkpoint, error) { return h.checkpoint(h.frontier.Tree(), key) })
}

// ListKeys returns a page of a tenant's signing keys.
func (l *Log) ListKeys(ctx context.Context, tenantID string, paging store.Paging) (*sdk.Page[sdk.SigningKey], error) {
	return withKey(ctx, l, tenantID, func(h *head, _ *signingKey) (*sdk.Page[sdk.SigningKey], error) {
		return store.Page[signingKey](h.tx, paging)
	})
}

// RotateKey replaces the signing key. Both sign the handover, so whoever trusts
// either can follow it.
func (l *Log) RotateKey(tx *store.Tx, attempt store.Attempt) (*sdk.SigningKey, error) {
	h, err := l.lockHead(tx)
	if err != nil {
		return nil, err
	}
	old, err := h.currentKey()
	if err != nil {
		return nil, err
	}
	id := ids.New("sig")
	return store.Show(store.Once(tx, attempt, id, nil, func() (*signingKey, error) {
		fresh, err := h.newKey(id)
		if err == nil {
			fresh.Handover, err = h.sign(proof.HandoverText(old.Verifier, fresh.Verifier), old, fresh)
		}
		_, errRetire := store.Change[signingKey](tx, store.Set{"sealed_signer": nil}, store.ByID(old.ID))
		return fresh, cmp.Or(err, errRetire, store.RequireRoom[signingKey](tx, "signing keys", maxKeys), store.Insert(tx, fresh))
	}))
}

// Signer returns the tenant's current signing key, for what is signed besides its log.
func (l *Log) Signer(ctx context.Context, tenantID string) (note.Signer, error) {
	return withKey(ctx, l, tenantID, func(h *head, key *signingKey) (note.Signer, error) { return h.signer(key) })
}
