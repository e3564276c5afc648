// Package scheduler keeps track of pools and workers: who they are, whether their lease
// holds, what is reserved on them, and how to reach them. It places sessions on them.
package scheduler

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// RoomTopic is woken when a session that could not be placed might be.
const RoomTopic = "room"

// Scheduler places sessions on workers.
type Scheduler struct {
	// Lease is how long a worker may go on without hearing from the server.
	Lease time.Duration
	// Peers is nil for a server that is alone.
	Peers *Peers

	db      *store.DB
	log     *slog.Logger
	tenants *tenants.Service
	links   links
	// hearing is since when this server could have renewed a lease.
	hearing atomic.Pointer[time.Time]
}

// New returns a scheduler whose workers hold leases of that length.
func New(identity *tenants.Service, lease time.Duration) *Scheduler {
	s := &Scheduler{Lease: lease, db: identity.DB, log: identity.Log, tenants: identity}
	s.hearing.Store(new(time.Now()))
	identity.Bus.On(revokedTopic, s.links.drop)
	return s
}

func (s *Scheduler) announceRoom(tx *store.Tx) {
	tx.OnCommit(func() { s.tenants.Bus.Wake(RoomTopic, "") })
}

// operate makes an operator's change. It belongs to no tenant's evidence, so it goes to the server's log.
func (s *Scheduler) operate(ctx context.Context, caller *tenants.Caller, what, target string, change func(*store.Tx) error) error {
	if err := caller.RequireOperator(); err != nil {
		return err
	}
	return s.db.Update(ctx, store.Platform, func(tx *store.Tx) error {
		tx.OnCommit(func() { s.log.Info(what, "target", target, "by", caller.Name, "identity", caller.ID) })
		s.announceRoom(tx)
		return change(tx)
	})
}

// oversee runs an operator's query.
func oversee[Result any](ctx context.Context, s *Scheduler, caller *tenants.Caller, read func(*store.Tx) (Result, error)) (none Result, _ error) {
	if err := caller.RequireOperator(); err != nil {
		return none, err
	}
	return store.View(ctx, s.db, store.Platform, read)
}
