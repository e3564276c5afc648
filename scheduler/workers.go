// Package scheduler keeps track of workers: who they are, whether their lease
// holds, what is reserved on them, and how to reach them.
package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// DefaultPool is that of a worker which names none.
const DefaultPool = "default"

type worker struct {
	ID   string
	Name string
	Pool string
	// Image is the digest of its base template.
	Image            string
	Setup            wire.Setup `gorm:"serializer:json"`
	TokenHash        string
	MaxSessions      int64
	MaxMemoryMiB     int64 `gorm:"column:max_memory_mib"`
	LargestMilliCPUs int64 `gorm:"column:largest_milli_cpus"`
	LargestMemoryMiB int64 `gorm:"column:largest_memory_mib"`
	// The sums of the worker's reservations, which a tenant's transaction cannot see.
	ReservedSessions  int64
	ReservedMemoryMiB int64 `gorm:"column:reserved_memory_mib"`
	LeaseExpiresAt    time.Time
}

// Scheduler places sessions on workers.
type Scheduler struct {
	Links
	// Lease is how long a worker may go on without hearing from the server.
	Lease time.Duration

	db      *store.DB
	started time.Time
}

// New returns a scheduler whose workers hold leases of that length.
func New(db *store.DB, lease time.Duration) *Scheduler {
	return &Scheduler{Lease: lease, db: db, started: time.Now()}
}

// Enrol returns a new token for the worker with that name, which keeps its
// identity and its sessions. Its earlier token stops working.
func (s *Scheduler) Enrol(ctx context.Context, name string) (token string, err error) {
	token = ids.Secret("bhw")
	return token, s.db.Update(ctx, store.Platform, func(tx *store.Tx) error {
		changed, err := store.Change[worker](tx, store.Set{"token_hash": ids.Hash(token)}, store.Where("name = ?", name))
		if err != nil || changed > 0 {
			return err
		}
		return store.Insert(tx, &worker{ID: ids.New("wrk"), Name: name, Pool: DefaultPool, TokenHash: ids.Hash(token), LeaseExpiresAt: store.Now()})
	})
}

// Authenticate returns the ID of the worker that holds the token.
func (s *Scheduler) Authenticate(ctx context.Context, token string) (workerID string, err error) {
	found, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) (*worker, error) {
		return store.Get[worker](tx, store.Where("token_hash = ?", ids.Hash(token)))
	})
	if errors.Is(err, store.ErrNotFound) {
		return "", problem.New(sdk.CodeUnauthenticated, "this is not a worker's token")
	} else if err != nil {
		return "", err
	}
	return found.ID, nil
}

// Renew extends a worker's lease and notes what it offers.
func (s *Scheduler) Renew(ctx context.Context, workerID string, capacity wire.Capacity) error {
	setup, _ := json.Marshal(capacity.Setup) // it is plain data
	return s.db.Update(ctx, store.Platform, func(tx *store.Tx) error {
		_, err := store.Change[worker](tx, store.Set{
			"setup": string(setup), "max_sessions": capacity.Sessions, "max_memory_mib": capacity.MemoryMiB,
			"largest_milli_cpus": capacity.LargestMilliCPUs, "largest_memory_mib": capacity.LargestMemoryMiB,
			"image": capacity.Image, "lease_expires_at": store.Now().Add(s.Lease),
		}, store.ByID(workerID))
		return err
	})
}

// lost is the condition on workers that have been silent for their lease and a
// margin. By then a live one has frozen its sandboxes.
func (s *Scheduler) lost() store.Clause {
	return store.Where("lease_expires_at < ?", store.Now().Add(-s.margin()))
}

func (s *Scheduler) margin() time.Duration { return s.Lease / 2 }

// LostWorkers lists the workers whose sessions are to be given up.
func (s *Scheduler) LostWorkers(ctx context.Context) (workerIDs []string, err error) {
	if time.Since(s.started) < s.Lease+s.margin() {
		return nil, nil // the silence may have been this server's own absence
	}
	lost, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) ([]worker, error) {
		return store.List[worker](tx, s.lost(), store.Where("reserved_sessions > 0"))
	})
	for _, w := range lost {
		workerIDs = append(workerIDs, w.ID)
	}
	return workerIDs, err
}

// StillLost checks again, and keeps the worker from renewing until tx ends.
func (s *Scheduler) StillLost(tx *store.Tx, workerID string) (bool, error) {
	found, err := store.List[worker](tx, store.ByID(workerID), s.lost(), store.ForUpdate)
	return len(found) > 0, err
}

// ImageOf returns the digest of a worker's base template.
func ImageOf(tx *store.Tx, workerID string) (string, error) {
	return store.Aggregate[worker, string](tx, "image", store.ByID(workerID))
}

// Ground is all of a worker that a sandbox's containment rests on.
type Ground struct {
	Pool, Image string
	wire.Setup
}

// GroundOf returns a worker's, or with no ID that of the worker heard from last.
func GroundOf(tx *store.Tx, workerID string) (Ground, error) {
	found, err := store.Maybe[worker](tx, store.If(workerID != "", store.ByID(workerID)), store.OrderBy("lease_expires_at DESC"))
	found = cmp.Or(found, &worker{})
	return Ground{found.Pool, found.Image, found.Setup}, err
}

// WorkersOf returns the IDs of a pool's workers.
func WorkersOf(tx *store.Tx, pool string) ([]string, error) {
	return store.Aggregate[worker, []string](tx, "id", store.Where("pool = ?", pool))
}

// AwaitPlacements returns once each placement that has begun has committed, and holds up later ones until tx does.
func AwaitPlacements(tx *store.Tx) error {
	_, err := store.List[worker](tx, store.OrderBy("id"), store.ForUpdate)
	return err
}

// View implements store.Listed.
func (w worker) View() (string, sdk.Worker) {
	return w.ID, sdk.Worker{
		ID: w.ID, Name: w.Name, Pool: w.Pool, Image: w.Image, Sessions: w.ReservedSessions, MaxSessions: w.MaxSessions,
		MemoryMiB: w.ReservedMemoryMiB, MaxMemoryMiB: w.MaxMemoryMiB, LeaseExpiresAt: w.LeaseExpiresAt,
	}
}

// ListWorkers returns a page of the workers, to an operator.
func (s *Scheduler) ListWorkers(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.Worker], error) {
	if err := caller.RequireOperator(); err != nil {
		return nil, err
	}
	return store.View(ctx, s.db, store.Platform, func(tx *store.Tx) (*sdk.Page[sdk.Worker], error) { return store.Page[worker](tx, paging) })
}
