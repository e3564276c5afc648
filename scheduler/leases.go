package scheduler

import (
	"context"
	"encoding/json"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// maxSetup bounds what a worker says of itself, which placements read.
const maxSetup = 256 << 10

// Renew extends a worker's lease and notes what it offers. It goes ahead of other writes.
func (s *Scheduler) Renew(ctx context.Context, workerID string, capacity wire.Capacity) error {
	setup, _ := json.Marshal(capacity.Setup) // it is plain data
	const most = 1 << 40
	if len(setup)+len(capacity.Image) > maxSetup || min(capacity.Sessions, capacity.MemoryMiB) < 0 || capacity.MemoryMiB > most {
		return wire.Errorf(wire.CodeInvalid, "the worker's capacity is out of range")
	}
	return s.db.Update(store.Prompt(ctx), store.Platform, func(tx *store.Tx) error {
		renewed, err := store.Change[worker](tx, store.Set{
			"setup": string(setup), "image": capacity.Image, "build": ids.Hash(capacity.Image + string(setup))[:32],
			"max_sessions": capacity.Sessions, "max_memory_mib": capacity.MemoryMiB,
			"largest_milli_cpus": capacity.LargestMilliCPUs, "largest_memory_mib": capacity.LargestMemoryMiB,
			"lease_expires_at": store.Now().Add(s.Lease),
		}, store.ByID(workerID), store.Where("state <> ?", sdk.WorkerRevoked))
		if err == nil && renewed == 0 {
			return wire.ErrRevoked
		}
		return err
	})
}

// lost is the condition on workers that have been silent for their lease and a
// margin. By then a live one has frozen its sandboxes.
func (s *Scheduler) lost() store.Clause {
	return store.Where("lease_expires_at < ?", store.Now().Add(-s.margin()))
}

func (s *Scheduler) margin() time.Duration { return s.Lease / 2 }

// LostWorkers lists the workers whose sessions are to be given up. After this server
// or the database has been away, each first has a whole lease to come back in.
func (s *Scheduler) LostWorkers(ctx context.Context) ([]sdk.Worker, error) {
	began := time.Now()
	rows, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) ([]worker, error) {
		return store.List[worker](tx, s.lost(), store.Where("reserved_sessions > 0"))
	})
	if err != nil || time.Since(began) > s.margin() {
		s.hearing.Store(new(time.Now()))
	}
	if time.Since(*s.hearing.Load()) < s.Lease+s.margin() {
		return nil, err
	}
	var lost []sdk.Worker
	for _, row := range rows {
		lost = append(lost, *store.ItemOf(&row))
	}
	return lost, err
}

// StillLost checks again, and keeps the worker from renewing until tx ends.
func (s *Scheduler) StillLost(tx *store.Tx, workerID string) (bool, error) {
	found, err := store.List[worker](tx, store.ByID(workerID), s.lost(), store.ForUpdate)
	return len(found) > 0, err
}

// OnWorker is the condition on sessions that a worker may speak of.
func OnWorker(workerID string) store.Clause {
	return store.Where("worker_id = (SELECT id FROM workers WHERE id = ? AND state <> 'revoked')", workerID)
}
