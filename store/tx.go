package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
)

const transactionTimeout = 30 * time.Second

// Scope says whose rows a transaction can see.
type Scope struct {
	tenantID string
	platform bool
}

// Tenant is the scope of one tenant's rows, and of the tables that have no tenant.
func Tenant(id string) Scope { return Scope{tenantID: id} }

// Platform is the scope of every row. It is for work that starts without a
// tenant: finding a credential's owner, a worker's sessions, or what has expired.
var Platform = Scope{platform: true}

// Tx is a transaction within one Scope.
type Tx struct {
	scope     Scope
	gorm      *gorm.DB
	committed *[]func()
}

// Within narrows a Platform transaction to one tenant, once that is known.
func (tx *Tx) Within(tenantID string) *Tx {
	if !tx.scope.platform {
		return tx
	}
	return &Tx{scope: Tenant(tenantID), gorm: tx.gorm, committed: tx.committed}
}

// OnCommit runs a function after the transaction has committed.
func (tx *Tx) OnCommit(run func()) { *tx.committed = append(*tx.committed, run) }

// Try runs work whose failure is undone and leaves the transaction usable.
func (tx *Tx) Try(work func(*Tx) error) error {
	return tx.gorm.Transaction(func(nested *gorm.DB) error { return work(&Tx{scope: tx.scope, gorm: nested, committed: tx.committed}) })
}

// TenantID is empty in the Platform scope.
func (tx *Tx) TenantID() string { return tx.scope.tenantID }

// Update runs work in a transaction, and commits unless work fails. Once it has
// begun, it ignores cancellation, so that the caller always knows the outcome.
func (db *DB) Update(ctx context.Context, scope Scope, work func(*Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := db.transact(ctx, db.writer, scope, work)
	var refusal error
	if instead, ok := errors.AsType[Instead](err); ok {
		err = db.transact(ctx, db.writer, scope, func(tx *Tx) (err error) {
			refusal, err = instead(tx)
			return err
		})
	}
	return cmp.Or(err, refusal)
}

// Instead is a failure that has something of its own to commit. Update runs it
// after the rollback, and returns its refusal.
type Instead func(*Tx) (refusal, err error)

func (Instead) Error() string { return "the transaction gave way to another" }

// lane is a context's key, and its value, for writes that are not ordinary.
type lane int

const (
	urgent lane = iota + 1
	prompt
)

// Urgent makes a context's writes wait only for the one that is under way.
func Urgent(ctx context.Context) context.Context { return context.WithValue(ctx, lane(0), urgent) }

// Prompt gives a context's writes a queue of their own. It is for leases, which no tenant's
// load may hold up, and which are too many to be urgent.
func Prompt(ctx context.Context) context.Context { return context.WithValue(ctx, lane(0), prompt) }

// queue keeps other writers out of the pool's own queue, where an urgent one would be behind them.
func (db *DB) queue(ctx context.Context, handle *gorm.DB, scope Scope) (leave func(), _ error) {
	turns, key := db.turns, scope.tenantID
	if chosen := ctx.Value(lane(0)); handle != db.writer || chosen == urgent {
		return func() {}, nil
	} else if chosen == prompt {
		turns, key = db.promptTurns, "prompt"
	}
	done, err := db.byTenant.Take(ctx, key, cap(turns))
	if err != nil {
		return nil, err
	}
	select {
	case turns <- struct{}{}:
		return sync.OnceFunc(func() { <-turns; done() }), nil
	case <-ctx.Done():
		done()
		return nil, ctx.Err()
	}
}

// Commit is Update for work that has a result.
func Commit[Result any](ctx context.Context, db *DB, scope Scope, work func(*Tx) (Result, error)) (result Result, err error) {
	err = db.Update(ctx, scope, func(tx *Tx) (err error) {
		result, err = work(tx)
		return err
	})
	return result, err
}

// View runs work that only reads, and returns its result. Like Update, it does not stop when ctx ends.
func View[Result any](ctx context.Context, db *DB, scope Scope, work func(*Tx) (Result, error)) (result Result, err error) {
	err = db.transact(ctx, db.reader, scope, func(tx *Tx) (err error) {
		result, err = work(tx)
		return err
	})
	return result, err
}

// prelude binds a transaction on Postgres. It also rules out table scans: a plan that is
// made while a table is small stays in use, and a burst outgrows it before statistics catch up.
const prelude = "SELECT set_config('bulkhead.tenant', ?, true), set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"

func (db *DB) transact(ctx context.Context, handle *gorm.DB, scope Scope, work func(*Tx) error) error {
	if scope == (Scope{}) || scope.tenantID == "*" {
		return errors.New("a transaction needs a tenant")
	}
	ctx, end := telemetry.Step(ctx, "transaction")
	defer end()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), transactionTimeout)
	defer cancel()
	leave, err := db.queue(ctx, handle, scope)
	if err != nil {
		return err
	}
	defer leave()
	var committed []func()
	var options sql.TxOptions
	if db.postgres {
		// Whatever the database's default: what is read after taking a lock must show what its last holder wrote.
		options.Isolation = sql.LevelReadCommitted
	}
	err = handle.WithContext(ctx).Transaction(func(begun *gorm.DB) error {
		if db.postgres {
			if err := begun.Exec(prelude, cmp.Or(scope.tenantID, "*")).Error; err != nil {
				return err
			}
		}
		return work(&Tx{scope: scope, gorm: begun, committed: &committed})
	}, &options)
	if leave(); err == nil {
		for _, run := range committed {
			run()
		}
	}
	return err
}

// Owned is embedded in every row that belongs to a tenant.
type Owned struct {
	TenantID string `gorm:"primaryKey"`
}

func (o *Owned) owner() *string { return &o.TenantID }

type owned interface{ owner() *string }
