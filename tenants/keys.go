package tenants

import (
	"cmp"
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	keyIDPrefix = "key"
	maxKeys     = 100
)

// apiKey stays after it expires, so that the task tokens it minted outlive a rotation.
type apiKey struct {
	store.Owned
	ID         string `gorm:"primaryKey"`
	AccountID  string
	Hash       string
	Hint       string
	CreatedAt  time.Time
	ExpiresAt  time.Time
	LastUsedAt *time.Time
}

// View implements store.Listed.
func (k apiKey) View() (string, sdk.APIKey) {
	return k.ID, sdk.APIKey{
		ID: k.ID, AccountID: k.AccountID, Hint: k.Hint, CreatedAt: k.CreatedAt, ExpiresAt: k.ExpiresAt, LastUsedAt: k.LastUsedAt,
	}
}

func byHash(secret string) store.Clause { return store.Where("hash = ?", ids.Hash(secret)) }

func newKey(accountID string, request sdk.KeyRequest) (_ *apiKey, secret string) {
	secret = ids.Secret(keyPrefix)
	return &apiKey{
		ID: ids.New(keyIDPrefix), AccountID: accountID, Hash: ids.Hash(secret), Hint: secret[len(secret)-4:],
		ExpiresAt: after(cmp.Or(request.TTLSeconds, 90*day)),
	}, secret
}

func (s *Service) authenticateKey(ctx context.Context, credential Credential) (*Caller, error) {
	var key *apiKey
	caller, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (_ *Caller, err error) {
		if key, err = store.Maybe[apiKey](tx, byHash(credential.Token)); key == nil {
			return nil, cmp.Or(err, unauthenticated("the API key is not known; it may have been revoked"))
		}
		tx = tx.Within(key.TenantID)
		account, err := store.Get[serviceAccount](tx, store.ByID(key.AccountID))
		if err := cmp.Or(err, checkExpiry("API key", key.ExpiresAt)); err != nil {
			return nil, err
		}
		caller := &Caller{Me: sdk.Me{ExpiresAt: key.ExpiresAt}, source: source{ID: key.ID}}
		if err := account.actAs(tx, caller); err != nil {
			return nil, err
		}
		return caller, caller.enter(tx, credential.Tenant)
	})
	if key != nil && sdk.HasCode(err, sdk.CodeUnauthenticated) {
		return nil, Rejection{err, key.TenantID, "", &sdk.Actor{ID: key.AccountID, Kind: sdk.KindServiceAccount, Credential: key.ID}}
	}
	if err == nil && (key.LastUsedAt == nil || time.Since(*key.LastUsedAt) > time.Minute) {
		err = s.DB.Update(context.WithoutCancel(ctx), caller.Scope(), func(tx *store.Tx) error {
			_, err := store.Change[apiKey](tx, store.Set{"last_used_at": store.Now()}, store.ByID(key.ID))
			return err
		})
	}
	return caller, err
}

// issueKey adds a key. No secret is stored, so a repeat of the same attempt gives
// the same key a new one in place of the one that never arrived.
func issueKey(tx *store.Tx, attempt store.Attempt, accountID string, request sdk.KeyRequest, digest ...any) (*sdk.APIKey, error) {
	fresh, secret := newKey(accountID, request)
	key, err := store.Once(tx, attempt, fresh.ID, append(digest, accountID, request), func() (*apiKey, error) {
		valid := store.Where("account_id = ? AND expires_at > ?", accountID, store.Now())
		return fresh, cmp.Or(store.RequireRoom[apiKey](tx, "valid keys of one account", maxKeys, valid), store.Insert(tx, fresh))
	})
	if err != nil {
		return nil, err
	}
	key.Hash, key.Hint = fresh.Hash, fresh.Hint
	shown := store.ItemOf(key)
	shown.Key = secret
	return shown, store.Write(tx, key, "hash", "hint")
}

// CreateKey adds a key to a service account.
func (s *Service) CreateKey(ctx context.Context, caller *Caller, accountName string, request sdk.KeyRequest, idempotencyKey string) (*sdk.APIKey, error) {
	return Administer(ctx, s, caller, sdk.ActionAccessWrite, Change{Type: "key.create", Name: accountName, Request: request}, func(tx *store.Tx) (*sdk.APIKey, error) {
		account, err := findNamed[serviceAccount](tx, accountResource, accountName)
		if err != nil {
			return nil, err
		}
		return issueKey(tx, caller.Attempt(idempotencyKey), account.ID, request)
	})
}

// RotateKey adds a key to the same account, and ends the old one after a grace.
func (s *Service) RotateKey(ctx context.Context, caller *Caller, id string, rotation sdk.Rotation, idempotencyKey string) (*sdk.APIKey, error) {
	return Administer(ctx, s, caller, sdk.ActionAccessWrite, Change{Type: "key.rotate", Name: id, Request: rotation}, func(tx *store.Tx) (*sdk.APIKey, error) {
		old, err := store.Find[apiKey](tx, "key", id)
		if err != nil {
			return nil, err
		}
		old.ExpiresAt = Earliest(old.ExpiresAt, after(rotation.GraceSeconds))
		if err := store.Write(tx, old, "expires_at"); err != nil {
			return nil, err
		}
		return issueKey(tx, caller.Attempt(idempotencyKey), old.AccountID, rotation.KeyRequest, id, rotation)
	})
}

// ListKeys returns a page of a service account's keys.
func (s *Service) ListKeys(ctx context.Context, caller *Caller, accountName string, paging store.Paging) (*sdk.Page[sdk.APIKey], error) {
	return Read(ctx, s.DB, caller, sdk.ActionAccessRead, func(tx *store.Tx) (*sdk.Page[sdk.APIKey], error) {
		account, err := findNamed[serviceAccount](tx, accountResource, accountName)
		if err != nil {
			return nil, err
		}
		return store.Page[apiKey](tx, paging, store.Where("account_id = ?", account.ID))
	})
}

// RevokeKey deletes a key, which also stops the task tokens that it minted.
func (s *Service) RevokeKey(ctx context.Context, caller *Caller, id string) error {
	return s.revoke(ctx, caller, "key.revoke", id, func(tx *store.Tx) error { return remove[apiKey](tx, "key", id) })
}

// Earliest returns the earlier of two times.
func Earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
