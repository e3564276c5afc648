package scheduler

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

type joinToken struct {
	ID, Hash, Pool string
	UsesLeft       int64
	CreatedBy      string
	ExpiresAt      time.Time
}

// View implements store.Listed.
func (t joinToken) View() (string, sdk.JoinToken) {
	return t.ID, sdk.JoinToken{ID: t.ID, Pool: t.Pool, UsesLeft: t.UsesLeft, CreatedBy: t.CreatedBy, ExpiresAt: t.ExpiresAt}
}

func usable() store.Clause { return store.Where("uses_left > 0 AND expires_at > ?", store.Now()) }

// CreateJoinToken returns a token by which workers join a pool. Only its hash is kept.
func (s *Scheduler) CreateJoinToken(ctx context.Context, caller *tenants.Caller, request sdk.JoinTokenRequest) (*sdk.JoinToken, error) {
	secret := ids.Secret("bhj")
	row := &joinToken{
		ID: ids.New("joi"), Hash: ids.Hash(secret), Pool: cmp.Or(request.Pool, DefaultPool), UsesLeft: cmp.Or(request.Uses, 1), CreatedBy: cmp.Or(caller.Name, caller.ID),
		ExpiresAt: store.Now().Add(time.Duration(cmp.Or(request.TTLSeconds, 3600)) * time.Second),
	}
	made := store.ItemOf(row)
	made.Token = secret
	return made, s.operate(ctx, caller, "join token made", row.ID, func(tx *store.Tx) error {
		if _, err := findPool(tx, row.Pool); sdk.HasCode(err, sdk.CodeNotFound) {
			return problem.Invalid("pool", "there is no pool %.100q", row.Pool)
		}
		_, err := store.Delete[joinToken](tx, store.Where("uses_left = 0 OR expires_at <= ?", store.Now()))
		return cmp.Or(err, store.Insert(tx, row))
	})
}

// ListJoinTokens returns a page of those that can still be used.
func (s *Scheduler) ListJoinTokens(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.JoinToken], error) {
	return oversee(ctx, s, caller, func(tx *store.Tx) (*sdk.Page[sdk.JoinToken], error) {
		return store.Page[joinToken](tx, paging, usable())
	})
}

// RevokeJoinToken leaves the workers that have joined with it.
func (s *Scheduler) RevokeJoinToken(ctx context.Context, caller *tenants.Caller, id string) error {
	return s.operate(ctx, caller, "join token revoked", id, func(tx *store.Tx) error {
		if _, err := store.Find[joinToken](tx, "join token", id); err != nil {
			return err
		}
		_, err := store.Delete[joinToken](tx, store.ByID(id))
		return err
	})
}

// Join spends one use of a token on a new worker. The worker chose its own secret, so a
// join whose reply was lost can be sent again.
func (s *Scheduler) Join(ctx context.Context, token string, request wire.Join) (*wire.Joined, error) {
	if err := checkName("name", request.Name, 253); err != nil {
		return nil, err
	} else if len(request.Secret) < 32 {
		return nil, problem.Invalid("secret", "is too short")
	} else if cmp.Or(request.Architecture, runtime.GOARCH) != runtime.GOARCH {
		return nil, problem.Invalid("architecture", "is %.20q, but this server picks images for %s", request.Architecture, runtime.GOARCH)
	}
	fresh := newWorker(request.Name, request.Secret)
	unknown := problem.New(sdk.CodeUnauthenticated, "the join token is unknown, used up or expired; make one with `bulkhead worker token new`")
	byHash := store.Where("hash = ?", ids.Hash(token))
	// A stranger's guess costs only a read.
	joined, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) (*worker, error) {
		if earlier, err := store.Maybe[worker](tx, holding(request.Secret)); earlier != nil || err != nil {
			return earlier, err
		} else if found, err := store.Maybe[joinToken](tx, byHash, usable()); found == nil {
			return nil, cmp.Or(err, error(unknown))
		}
		return nil, nil
	})
	if joined == nil && err == nil {
		joined, err = fresh, s.db.Update(ctx, store.Platform, func(tx *store.Tx) error {
			// The pool is locked first, as its deletion does.
			found, err := store.Maybe[pool](tx, store.Where("name IN (SELECT pool FROM join_tokens WHERE hash = ?)", ids.Hash(token)), store.ForUpdate)
			spent, errSpend := store.Change[joinToken](tx, store.Set{"uses_left": store.Expr("uses_left - 1")}, byHash, usable())
			if found == nil || spent == 0 {
				return cmp.Or(err, errSpend, error(unknown))
			}
			fresh.Pool = found.Name
			tx.OnCommit(func() { s.log.Info("worker joined", "worker", fresh.ID, "name", fresh.Name, "pool", fresh.Pool) })
			return store.Insert(tx, fresh)
		})
	}
	if errors.Is(err, store.ErrDuplicate) {
		return nil, problem.New(sdk.CodeConflict, "there already is a worker named %s; revoke it, or set another worker.name", request.Name)
	} else if err != nil {
		return nil, err
	}
	return &wire.Joined{ID: joined.ID, Pool: joined.Pool}, nil
}

// Enrol returns a new secret for the worker that runs inside a server, which keeps its
// identity and its sessions.
func (s *Scheduler) Enrol(ctx context.Context, name string) (secret string, err error) {
	secret = ids.Secret(wire.WorkerSecretPrefix)
	return secret, s.db.Update(ctx, store.Platform, func(tx *store.Tx) error {
		changed, err := store.Change[worker](tx, store.Set{"token_hash": ids.Hash(secret)}, named(name))
		if err != nil || changed > 0 {
			return err
		}
		return store.Insert(tx, newWorker(name, secret))
	})
}

func newWorker(name, secret string) *worker {
	return &worker{ID: ids.New("wrk"), Name: name, Pool: DefaultPool, State: sdk.WorkerActive, TokenHash: ids.Hash(secret), LeaseExpiresAt: store.Now()}
}

func holding(secret string) store.Clause { return store.Where("token_hash = ?", ids.Hash(secret)) }
